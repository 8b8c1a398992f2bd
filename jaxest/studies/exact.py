"""The exact sampling distribution of estimators and intervals, by enumerating small discrete samples."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxest.engine.threads import run_each
from jaxest.inference.interval import DEFAULT_LEVEL, Tails
from jaxest.model.datasets import Y
from jaxest.model.expectation import declared_ends
from jaxest.model.fingerprint import jitted
from jaxest.model.likelihood import covariates_of, row_loglik
from jaxest.model.model import Model
from jaxest.model.sampling import over_grid
from jaxest.studies import plain
from jaxest.studies.estimates import Collector, Estimates, Values
from jaxest.studies.grid import Point, design_points
from jaxest.studies.outcomes import Multisets, Sequences
from jaxest.studies.procedures import DEFAULT, Procedure, procedures_for
from jaxest.studies.result import Study

if TYPE_CHECKING:
    import pandas as pd

MOST_OUTCOMES = 10_000_000
_MOST_OBSERVATIONS = 1_000_000_000  # Over all the outcomes of one sample size.
_BLOCK_OBSERVATIONS = 1 << 19
_WINDOWS = (256, 4_096, 65_536, 1 << 20)
_NEGLIGIBLE = 1e-15  # The probability of each tail of an unbounded support that is left out, per observation.
_ROUNDING = 1e-9

Outcomes = Sequences | Multisets


def exact_study(
    model: Any,
    *,
    truth: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    n: int | Sequence[int],
    estimators: Mapping[str, Callable[..., Any]],
    intervals: Any = DEFAULT,
    level: float = DEFAULT_LEVEL,
    side: str = "two-sided",
    tails: Tails | None = None,
    fixed: Mapping[str, Any] | None = None,
    derive: Mapping[str, Callable[..., Any]] | None = None,
    covariates: Mapping[str, Any] | Callable[[int], Mapping[str, Any]] | None = None,
    truncation: tuple[Any, Any] | None = None,
    symmetric: bool | None = None,
) -> ExactStudy:
    """Run estimators on every possible dataset of a discrete model, and weigh each by its probability.

    The estimators run once for all truths, so a fine grid of truths costs little. An unbounded support is cut where
    the tail's probability is 10⁻¹⁵. Past ten million outcomes the call is refused: use `study`.

    Parameters
    ----------
    model, truth, n, estimators, intervals, level, side, tails, fixed, derive, covariates, truncation
        As for `study`, without priors.
    symmetric : bool, optional
        Whether the estimators and intervals ignore the order of the observations, which leaves far fewer outcomes.
        That is assumed only of jaxest's own.

    Returns
    -------
    ExactStudy
        In its tables Monte Carlo errors are 0, and counts of replications are probabilities.

    Examples
    --------
    >>> jx.exact_study(dist.Bernoulli, truth={"probs": np.linspace(0.01, 0.99, 99)}, n=20,
    ...                estimators={"mle": jx.fit}, intervals=["wald", "profile"]).summary()
    """
    fixed, derive = dict(fixed or {}), dict(derive or {})
    options = {"level": level, "side": side, "tails": tails}
    procedures = procedures_for(model, estimators, intervals, options, fixed, derive)
    points = design_points(model, truth, n, fixed=fixed, derive=derive, covariates=covariates, truncation=truncation)
    if any(point.has_prior for point in points):
        raise ValueError("An exact study needs values as the truth, not a prior. Give a grid of them, or use jx.study.")
    truths = [point.draw_truth(1, np.random.default_rng(0)) for point in points]
    functions = [f for p in procedures for f in (p.estimator, *p.intervals.values()) if callable(f)]
    is_symmetric = all(map(plain.is_ours, functions)) if symmetric is None else symmetric
    groups = {size: [place for place, point in enumerate(points) if point.n == size] for size in {p.n for p in points}}
    tables = {}
    log_chances: dict[int, np.ndarray] = {}
    for size, places in groups.items():
        values, chances = _possible_values(points[places[0]], [truths[place] for place in places])
        tables[size] = values, _outcomes(len(values), size, is_symmetric, is_alike=chances.shape[1] == 1)
        log_chances |= dict(zip(places, chances, strict=True))
    found = {size: _estimate(points[at[0]], truths[at[0]], procedures, *tables[size]) for size, at in groups.items()}
    weighing = [(tables[point.n][1], log_chances[place]) for place, point in enumerate(points)]
    result = ExactStudy(points, procedures, [found[point.n] for point in points], truths, weighing)
    result.warn_if_troubled()
    return result


def _log_chances(model: Model, cells: Any, values: jax.Array) -> jax.Array:
    return over_grid(lambda one: jax.vmap(lambda y: row_loglik(model, one[0], {**one[1], Y: y}))(values), cells)


def _possible_values(point: Point, truths: Sequence[Values]) -> tuple[np.ndarray, np.ndarray]:
    """Return the values that an observation can take, and their log-probabilities as (truths, n or 1, values)."""
    model, design = point.model, point.design
    assert model is not None and design is not None
    params = {name: np.concatenate([truth[name] for truth in truths]) for name in model.params}
    rows = {key: column for key, column in design.rows(0).items() if key != Y}
    if all((column == column[:1]).all() for column in rows.values()):
        rows = {key: column[:1] for key, column in rows.items()}
    first = {name: column[0] for name, column in (params | covariates_of(rows)).items()}
    if model.is_joint or model.event_shape or not model.is_discrete(first):
        raise ValueError(
            "An exact study needs independent observations that are single whole numbers; for a log-density, declare "
            "that with support=. Use jx.study for other models."
        )
    cells = {name: value[:, None] for name, value in params.items()}, {key: row[None] for key, row in rows.items()}
    low = np.min(over_grid(lambda one: declared_ends(model, one[0] | covariates_of(one[1]))[0], cells))
    for window in _WINDOWS:
        values = np.arange(window, dtype=float) + (low if np.isfinite(low) else -window // 2)
        logs = np.asarray(jitted(_log_chances, model)(cells, values))
        chances = np.exp(logs)
        is_found = np.abs(chances.sum(axis=-1) - 1) < _ROUNDING
        if is_found.all() and (chances[..., -1] < _NEGLIGIBLE / window).all():
            tails = np.minimum(chances.cumsum(axis=-1), chances[..., ::-1].cumsum(axis=-1)[..., ::-1])
            is_last_empty = (chances[..., -1] == 0).all() and np.isneginf(logs[..., -1]).all()
            is_kept = (chances > 0) & (tails > (0 if is_last_empty else _NEGLIGIBLE))
            kept = is_kept.any(axis=(0, 1))
            return values[kept], logs[..., kept]
        if 16 * logs.size > 4 * MOST_OUTCOMES:
            break
    raise ValueError(
        f"The probabilities of the values up to {values[-1]:,.0f} total {chances.sum(axis=-1).min():.9g}, so the "
        "outcomes cannot all be listed. Check that the model's probabilities sum to 1, or use jx.study."
    )


def _outcomes(size: int, n: int, is_symmetric: bool, is_alike: bool) -> Outcomes:
    outcomes: Outcomes = Multisets(size, n) if is_symmetric and is_alike else Sequences(size, n)
    limit = min(MOST_OUTCOMES, _MOST_OBSERVATIONS // n)
    if outcomes.log_count > math.log(2 * limit + 1) or outcomes.count > limit:
        fewer = " If the order of the observations is immaterial, pass symmetric=True." * (
            is_alike and not is_symmetric
        )
        raise ValueError(
            f"n={n} gives about 10^{outcomes.log_count / math.log(10):.1f} outcomes, and at most {limit:,} are "
            f"enumerated. Simulate with jx.study instead.{fewer}"
        )
    return outcomes


def _estimate(
    point: Point, truth: Values, procedures: Sequence[Procedure], values: np.ndarray, outcomes: Outcomes
) -> dict[str, Estimates]:
    size = max(1, _BLOCK_OBSERVATIONS // point.n)

    def run(start: int) -> dict[str, Estimates]:
        y = values[outcomes.datasets(np.arange(start, min(start + size, outcomes.count)))]
        datasets = point.blank(len(y)).with_columns({Y: y})
        return {procedure.name: procedure.run(datasets, truth, seed=start) for procedure in procedures}

    collectors = {procedure.name: Collector(outcomes.count) for procedure in procedures}
    for found in run_each(run, range(0, outcomes.count, size), "Enumerating"):
        for name, part in found.items():
            collectors[name].add(part)
    return {name: collector.estimates for name, collector in collectors.items()}


@dataclass(frozen=True, eq=False, repr=False)
class ExactStudy(Study):
    """A `Study` whose replications are all the possible datasets, each with its probability."""

    chances: Sequence[tuple[Outcomes, np.ndarray]]

    def distribution(self, estimator: str | None = None, *, point: int | None = None) -> pd.DataFrame:
        """Return the sampling distribution: each distinct ``estimate``, to 12 digits, and its ``probability``."""
        import pandas as pd

        frames = []
        for series in self._series(estimator, point):
            order = np.argsort(series.estimate)
            estimates = series.estimate[order]
            is_repeat = np.isclose(estimates[1:], estimates[:-1], rtol=1e-12, atol=0, equal_nan=True)
            starts = np.flatnonzero(np.append(True, ~is_repeat))
            probabilities = np.add.reduceat(np.asarray(series.probabilities)[order], starts)
            frames.append(pd.DataFrame(series.keys | {"estimate": estimates[starts], "probability": probabilities}))
        return pd.concat(frames, ignore_index=True)

    def _probabilities(self, point: int) -> np.ndarray:
        outcomes, log_chances = self.chances[point]
        return outcomes.probabilities(log_chances)

    def _title(self) -> str:
        return "Exact sampling distributions"
