"""`Study`: estimates over a grid of design points, and the tables that score them."""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxest.engine.status import Status
from jaxest.engine.warning import warn
from jaxest.estimators import rendering
from jaxest.inference.interval import Interval, choose
from jaxest.studies import measures
from jaxest.studies.bound import Bounds, bounds_at
from jaxest.studies.estimates import Estimates, Values
from jaxest.studies.grid import Point, grid_columns, terms_of
from jaxest.studies.measures import Averager, Loss
from jaxest.studies.procedures import Procedure

if TYPE_CHECKING:
    import pandas as pd

ANSWERS = (Status.CONVERGED, Status.BOUNDARY)
_SHOWN_MEASURES = ("bias", "variance", "mse", "coverage", "used")
_MOST_ROWS_SHOWN = 40


class Series(NamedTuple):
    """One estimator's answers for one term at one point, with one entry per replication."""

    keys: dict[str, Any]
    truth: np.ndarray
    estimate: np.ndarray
    se: np.ndarray
    status: np.ndarray
    intervals: dict[str | None, Interval]
    rank: np.ndarray | None
    probabilities: np.ndarray | None

    def is_used(self, statuses: Sequence[Status]) -> np.ndarray:
        """Return which replications have a finite estimate and one of these statuses."""
        return np.isin(np.arange(len(Status)), statuses)[self.status] & np.isfinite(self.estimate)


@dataclass(frozen=True, eq=False, repr=False)
class Study(abc.ABC):
    """How estimators perform over a grid of truths and sample sizes.

    Every table has the columns ``estimator``, ``term``, ``point`` (the place in the grid), ``n``, and
    ``true_<term>`` for each term that the grid varies.

    Attributes
    ----------
    estimates : list of dict
        For each point, each estimator's `Estimates`: arrays with one entry per replication.
    truths : list of dict
        For each point, the true values, with a leading axis of replications if they come from a prior, else of 1.
    """

    points: Sequence[Point]
    procedures: Sequence[Procedure]
    estimates: Sequence[dict[str, Estimates]]
    truths: Sequence[Values]

    def summary(
        self, *, loss: str | Loss | None = None, statuses: Sequence[Status] = ANSWERS, efficiency: bool = True
    ) -> pd.DataFrame:
        """Return one row per estimator, term, design point and interval method.

        Parameters
        ----------
        loss : {"squared", "absolute"} or callable, optional
            Adds ``risk``, the mean of ``loss(estimate, truth)``. With a prior as the truth it is the Bayes risk.
        statuses : sequence of Status
            The replications whose estimates count, if they are finite.
        efficiency : bool
            Whether to work out ``bound``, the Cramér-Rao bound, and ``efficiency``, the bound over ``mse``.
            They are NaN where the bound does not apply; `bound_notes` says why.

        Returns
        -------
        pandas.DataFrame
            ``bias``, ``variance`` and ``mse`` over the ``used`` replications; ``mean_se`` over ``se_used``;
            ``coverage``, ``too_low``, ``too_high`` and ``width`` over ``intervals_used``. Each has its Monte Carlo
            error, as ``bias_mcse``. Then ``seconds`` per fit, ``replications``, and a count for each status.
        """
        rows = []
        for series in self._series():
            point, name, term = (series.keys[key] for key in ("point", "estimator", "term"))
            bound = self._bounds[name][point].variances.get(term, math.nan) if efficiency else None
            rows += _score(series, statuses, loss, bound, self.estimates[point][name].seconds)
        return _frame(rows)

    def compare(
        self, baseline: str, *, loss: str | Loss = "squared", statuses: Sequence[Status] = ANSWERS
    ) -> pd.DataFrame:
        """Compare each other estimator with ``baseline``, on the datasets that both answered.

        Pairing removes most of the Monte Carlo error. ``loss`` and ``statuses`` are as for `summary`.

        Returns
        -------
        pandas.DataFrame
            ``risk_difference`` (negative where the estimator is the better), ``relative_efficiency`` (the baseline's
            risk over the estimator's) and ``wins`` (the chance of a smaller loss), with their errors, and ``used``.
        """
        choose("baseline", baseline, [procedure.name for procedure in self.procedures])
        place = lambda series: (series.keys["point"], series.keys["term"])
        baselines = {place(series): series._replace(probabilities=None) for series in self._series(baseline)}
        rows = []
        for series in self._series():
            if (other := baselines.get(place(series))) is None or series.keys["estimator"] == baseline:
                continue
            over = Averager(series.is_used(statuses) & other.is_used(statuses), series.probabilities)
            own, theirs = (
                measures.losses(loss, over.select(s.estimate), over.select(s.truth)) for s in (series, other)
            )
            with np.errstate(all="ignore"):
                found = {
                    "risk_difference": over.mean(own - theirs),
                    "relative_efficiency": over.ratio(theirs, own),
                    "wins": over.mean(own < theirs),
                }
            rows.append(series.keys | {"baseline": baseline} | measures.as_columns(found) | {"used": over.denominator})
        return _frame(rows)

    def consistency(self, epsilon: float | Sequence[float], *, statuses: Sequence[Status] = ANSWERS) -> pd.DataFrame:
        """Return ``probability``, P(|estimate − truth| > ε), for each ε. A failed replication counts as a miss."""
        distances = np.ravel(epsilon).astype(float)
        if not (distances.size and (distances > 0).all()):
            raise ValueError(f"epsilon={epsilon!r} must be a positive distance, or a list of them.")
        rows = []
        for series in self._series():
            over = Averager(np.ones(len(series.status), bool), series.probabilities)
            errors = over.select(np.where(series.is_used(statuses), np.abs(series.estimate - series.truth), np.inf))
            for distance in distances:
                found = measures.as_columns({"probability": over.mean(errors > distance)})
                rows.append(series.keys | {"epsilon": distance} | found)
        return _frame(rows)

    def to_frame(self, estimator: str | None = None, *, point: int | None = None) -> pd.DataFrame:
        """Return every replication's answers, of one estimator or one point if they are given.

        Returns
        -------
        pandas.DataFrame
            A row per replication, term and interval method: ``truth``, ``estimate``, ``se``, ``studentized``
            (the error over ``se``), ``interval``, ``low``, ``high`` and ``status``; for a posterior under a prior,
            ``rank``; for an exact study, each outcome's ``probability``.
        """
        import pandas as pd

        frames = []
        for series in self._series(estimator, point):
            with np.errstate(all="ignore"):
                studentized = (series.estimate - series.truth) / series.se
            columns = series.keys | {"replication": np.arange(len(series.status)), "truth": series.truth}
            columns |= {"estimate": series.estimate, "se": series.se, "studentized": studentized}
            extras = {"rank": series.rank, "probability": series.probabilities}
            last = {"status": pd.Categorical.from_codes(series.status, [status.name for status in Status])}
            last |= {name: column for name, column in extras.items() if column is not None}
            for label, ends in series.intervals.items():
                frames.append(pd.DataFrame(columns | {"interval": label} | ends._asdict() | last))
        return pd.concat(frames, ignore_index=True)

    @property
    def bound_notes(self) -> list[str]:
        """Why the summary has no Cramér-Rao bound, where it has none."""
        return list(dict.fromkeys(at.note for bounds in self._bounds.values() for at in bounds if at.note))

    def warn_if_troubled(self) -> None:
        """Issue one warning if any estimate or interval is left out of the measures."""
        troubles: dict[str, str] = {}
        for series in self._series():
            name = series.keys["estimator"]
            if name not in troubles and (trouble := _trouble(series, self.estimates[series.keys["point"]][name].error)):
                troubles[name] = f"{name!r} has {trouble}"
        if troubles:
            warn(f"{'; '.join(troubles.values())}. The summary counts these, and its measures leave them out.")

    def __repr__(self) -> str:
        return rendering.as_text(self._overview())

    def _repr_html_(self) -> str:
        return rendering.as_html(self._overview())

    @abc.abstractmethod
    def _title(self) -> str: ...

    def _probabilities(self, point: int) -> np.ndarray | None:
        """Return the probability of each replication, where they are not equally likely."""
        return None

    def _overview(self) -> rendering.Summary:
        table = self.summary(efficiency=False)
        keys = [name for name in table.columns[: table.columns.get_loc("truth")] if name != "point"]
        several = any(len(procedure.intervals) > 1 for procedure in self.procedures)
        shown = table[[*keys, *["interval"] * several, *_SHOWN_MEASURES]].head(_MOST_ROWS_SHOWN)
        cell = lambda value: f"{value:.4g}" if isinstance(value, float) else str(value)
        rows = [list(shown.columns), *([*map(cell, row)] for row in shown.itertuples(index=False))]
        hidden = f"and {len(table) - len(shown):,} more rows; " if len(table) > len(shown) else ""
        return rendering.Summary(self._title(), rows, [f"{hidden}.summary() has every measure."])

    @functools.cached_property
    def _bounds(self) -> dict[str, list[Bounds]]:
        knowing = functools.cache(functools.partial(bounds_at, self.points))
        return {procedure.name: knowing(frozenset(procedure.fixed)) for procedure in self.procedures}

    def _series(self, estimator: str | None = None, point: int | None = None) -> Iterator[Series]:
        names = [procedure.name for procedure in self.procedures]
        names = names if estimator is None else [choose("estimator", estimator, names)]
        places = range(len(self.points))
        columns = grid_columns(self.points)
        for place in places if point is None else [choose("point", point, places)]:
            probabilities = self._probabilities(place)
            for name in names:
                found = self.estimates[place][name]
                missing = np.broadcast_to(np.nan, len(found.status))
                for term, key, entry in terms_of(found.params):
                    intervals: dict[str | None, Interval] = {
                        label: Interval(*(end[entry] for end in ends[key]))
                        for label, ends in found.intervals.items()
                        if key in ends
                    }
                    yield Series(
                        {"estimator": name, "term": term} | columns[place],
                        np.broadcast_to(self.truths[place][key][entry], missing.shape),
                        found.params[key][entry],
                        found.se[key][entry] if key in found.se else missing,
                        found.status,
                        intervals or {None: Interval(missing, missing)},
                        found.ranks[key][entry] if key in found.ranks else None,
                        probabilities,
                    )


def _trouble(series: Series, error: str) -> str:
    """Describe the first kind of answer that some replications lack."""
    lacking = {"usable estimate": ~series.is_used(ANSWERS)}
    lacking |= {f"{label} interval": _is_missing(ends) for label, ends in series.intervals.items() if label}
    for kind, is_lacking in lacking.items():
        if (over := Averager(is_lacking, series.probabilities)).count:
            causes = rendering.count_by_status(over.select(series.status)) + (error and f"; it raised {error}")
            return (
                f"no {kind} for {series.keys['term']} in {over.count:,} of {len(series.status):,} datasets at "
                f"n={series.keys['n']} ({causes})"
            )
    return ""


def _is_missing(ends: Interval) -> np.ndarray:
    return np.isnan(ends.low) | np.isnan(ends.high)


@np.errstate(all="ignore")
def _score(
    series: Series, statuses: Sequence[Status], loss: str | Loss | None, bound: float | None, seconds: float
) -> list[dict[str, Any]]:
    """Return the summary's row for each interval method."""
    is_used = series.is_used(statuses)
    over, over_se = (Averager(used, series.probabilities) for used in (is_used, is_used & np.isfinite(series.se)))
    estimate, truth = over.select(series.estimate), over.select(series.truth)
    found = measures.accuracy(over, estimate - truth)
    if loss is not None:
        found["risk"] = over.mean(measures.losses(loss, estimate, truth))
    found["mean_se"] = over_se.mean(over_se.select(series.se))
    is_constant = series.truth.strides == (0,) or np.ptp(series.truth) == 0
    first = series.keys | {"truth": series.truth[0] if is_constant else math.nan} | measures.as_columns(found)
    if bound is not None:
        first |= {"bound": bound} | measures.as_columns({"efficiency": measures.efficiency(bound, found["mse"])})
    counts = np.bincount(series.status, series.probabilities, len(Status))
    last = {"seconds": seconds, "replications": len(series.status)}
    last |= {status.name.lower(): counts[status] for status in Status}
    rows = []
    for label, ends in series.intervals.items():
        over_ends = Averager(~_is_missing(ends), series.probabilities)
        used = {"used": over.denominator, "se_used": over_se.denominator, "intervals_used": over_ends.denominator}
        covered = measures.as_columns(measures.coverage(over_ends, ends, series.truth))
        rows.append(first | {"interval": label} | covered | used | last)
    return rows


def _frame(rows: list[dict[str, Any]]) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(rows)
