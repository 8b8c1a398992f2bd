"""Simulation studies: any estimators on the same simulated datasets, block by block."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxest.engine.threads import run_each
from jaxest.inference.interval import DEFAULT_LEVEL, Tails, choose
from jaxest.model.arguments import check_count, seed_sequence
from jaxest.model.censoring import Scheme
from jaxest.model.datasets import Datasets
from jaxest.model.simulation import as_data
from jaxest.studies import plain
from jaxest.studies.estimates import Collector, Estimates, Values
from jaxest.studies.grid import Point, design_points, terms_of
from jaxest.studies.procedures import DEFAULT, Procedure, procedures_for
from jaxest.studies.result import Study

if TYPE_CHECKING:
    import pandas as pd

MOST_ESTIMATES = 250_000_000  # Each is kept with its standard error and an interval: 8 GB.
_BLOCK_OBSERVATIONS = 1 << 20
_FEWEST_BLOCKS, _SMALLEST_BLOCK = 8, 64


def study(
    model: Any,
    *,
    truth: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    n: int | Sequence[int],
    estimators: Mapping[str, Callable[..., Any]],
    replications: int = 1_000,
    seed: int | None = None,
    intervals: Any = DEFAULT,
    level: float = DEFAULT_LEVEL,
    side: str = "two-sided",
    tails: Tails | None = None,
    fixed: Mapping[str, Any] | None = None,
    derive: Mapping[str, Callable[..., Any]] | None = None,
    covariates: Mapping[str, Any] | Callable[[int], Mapping[str, Any]] | None = None,
    censoring: Scheme | None = None,
    truncation: tuple[Any, Any] | None = None,
    generator: Callable[..., Any] | None = None,
    client: Any = None,
) -> SimulatedStudy:
    """Simulate datasets over a grid of truths and sample sizes, and run every estimator on each.

    Parameters
    ----------
    model : Model or NumPyro distribution class
        It makes the data, and is passed to the estimators. With a ``generator`` and plain functions it may be None.
    truth : dict or list of dict
        Each parameter's value. Lists of values are crossed into a grid. A NumPyro distribution, or a dict of
        values and their probabilities, is a prior, from which each replication draws its own truth.
    n : int or list of int
        The sample sizes.
    estimators : dict of str to callable
        Each takes ``(model, data)`` for a whole batch, as `fit`, `moments` and `posterior` do (give options with
        ``functools.partial``), or is a JAX or NumPy function of one dataset ``y``. That may also name covariates,
        ``right_censored`` and ``left_censored``. It returns a value, or a dict such as ``{"loc": m, "loc_se": s}``.
    replications : int
        The number of datasets at each point. Failed ones are counted, and never redrawn.
    seed : int, optional
        The same seed gives the same datasets, whatever the estimators and the number of cores. They differ between
        a CPU and an accelerator, where JAX draws them.
    intervals : optional
        A method's name, a function of one dataset that returns ``(low, high)``, a list of these, or None.
        A dict gives them for each estimator. The default is each result's own default method.
    level, side, tails
        As for a result's ``interval``.
    fixed : dict, optional
        Parameters that the estimators know. They need not be in ``truth``, and are not scored.
    derive : dict of str to callable, optional
        JAX functions of the parameters to estimate and score as well.
    covariates : dict or callable, optional
        Arrays with ``n`` rows that every replication shares, or a function of ``n`` that returns them.
    censoring, truncation
        As for `simulate`.
    generator : callable, optional
        Makes the data in the model's place. It takes a NumPy ``rng`` and any true values and covariates by name, and
        either ``n``, to return one dataset, or ``size``, which is ``(datasets, n)``, to return a batch or its `Data`.
    client : dask.distributed.Client, optional
        Share the replications among a cluster's workers, which get seeds and no data. The answers are the same.

    Examples
    --------
    >>> jx.study(dist.Gamma, truth={"concentration": 2.0, "rate": 1.0}, n=[10, 30, 100],
    ...          estimators={"moments": jx.moments, "mle": jx.fit}, replications=10_000, seed=0).summary()
    """
    check_count("replications", replications, least=2)
    fixed, derive = dict(fixed or {}), dict(derive or {})
    options = {"level": level, "side": side, "tails": tails}
    procedures = procedures_for(model, estimators, intervals, options, fixed, derive)
    points = design_points(
        model,
        truth,
        n,
        fixed=fixed,
        derive=derive,
        covariates=covariates,
        truncation=truncation,
        censoring=censoring,
        generator=generator,
    )
    _check_size(points, len(procedures), replications)
    entropy = seed_sequence(seed).entropy
    blocks = [_blocks(point, place, procedures, replications, entropy) for place, point in enumerate(points)]
    # One block of each point goes first: it shows a faulty estimator at once, and compiles for the rest.
    first, later = [own[0] for own in blocks], [block for own in blocks for block in own[1:]]
    ordered, alone = first + later, len(first) if client is None else 0
    run = lambda number: ordered[number].run()
    spread = run_each(run, range(alone, len(ordered)), "Simulating", client)
    answers = itertools.chain(map(run, range(alone)), spread)
    collectors = [{name: Collector(replications) for name in estimators} for _ in points]
    drawn: list[list[Values]] = [[] for _ in points]
    for block, (block_truth, found) in zip(ordered, answers, strict=True):
        drawn[block.key[0]].append(block_truth)
        for name, part in found.items():
            collectors[block.key[0]][name].add(part)
    truths = list(map(_joined_truth, points, drawn))
    estimates = [{name: collector.estimates for name, collector in own.items()} for own in collectors]
    result = SimulatedStudy(points, procedures, estimates, truths, replications, entropy)
    result.warn_if_troubled()
    return result


@dataclass(frozen=True)
class Block:
    """Some replications of one point. It holds seeds and no data, so that it can be sent to another process."""

    point: Point
    procedures: Sequence[Procedure]
    count: int
    entropy: Any
    key: tuple[int, int]

    def simulate(self) -> tuple[Values, Datasets, int]:
        """Return the truth, the data, and a seed for the estimators."""
        rng = np.random.Generator(np.random.SFC64(np.random.SeedSequence(self.entropy, spawn_key=self.key)))
        return *self.point.simulate(self.count, rng), int(rng.integers(2**62))

    def run(self) -> tuple[Values, dict[str, Estimates]]:
        """Return the truth, and each estimator's answers."""
        truth, datasets, seed = self.simulate()
        return truth, {procedure.name: procedure.run(datasets, truth, seed) for procedure in self.procedures}


def _blocks(point: Point, place: int, procedures: Sequence[Procedure], replications: int, entropy: Any) -> list[Block]:
    size = max(1, min(_BLOCK_OBSERVATIONS // point.n, max(_SMALLEST_BLOCK, -(-replications // _FEWEST_BLOCKS))))
    size = 1 << (size.bit_length() - 1)
    counts = [size] * (replications // size - 1)
    counts.append(replications - sum(counts))  # The last takes the remainder too, so that none is tiny.
    procedures = [replace(procedure, wants_ranks=point.has_prior) for procedure in procedures]
    return [Block(point, procedures, count, entropy, (place, number)) for number, count in enumerate(counts)]


def _check_size(points: Sequence[Point], estimators: int, replications: int) -> None:
    terms = sum(np.size(value) for point in points for value in point.truth.values())
    if terms * estimators * replications > MOST_ESTIMATES:
        raise ValueError(
            f"replications={replications:,} would keep {terms * estimators * replications:,} estimates, and the limit "
            f"is {MOST_ESTIMATES:,}. Use fewer, or split the grid over several studies."
        )


def _joined_truth(point: Point, parts: Sequence[Values]) -> Values:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]} if point.has_prior else parts[0]


class Replay(NamedTuple):
    """One replication: its true values, its dataset, and what each estimator returned for it."""

    truth: Values
    data: Any
    results: dict[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class SimulatedStudy(Study):
    """A `Study` by simulation.

    Attributes
    ----------
    replications : int
    seed : int
        The seed that repeats the study, also where none was given.
    """

    replications: int
    seed: Any

    def replay(self, replication: int, *, point: int = 0) -> Replay:
        """Make one replication's dataset again and rerun the estimators, to see a full result or an exception."""
        block, index = self._locate(replication, point)
        truth, datasets, seed = block.simulate()
        results = {}
        for procedure in self.procedures:
            if not procedure.takes_batches:
                try:
                    results[procedure.name] = plain.call_on(procedure.estimator, datasets, index)
                except Exception as error:  # It is this replication's answer, and must not hide the others.
                    results[procedure.name] = error
                continue
            # A random estimator gives each dataset a stream that depends on its place in the batch.
            size = procedure.batch_size or 1
            number, place = divmod(index, size)
            batch = datasets.take(np.arange(number * size, min((number + 1) * size, datasets.count)))
            results[procedure.name] = procedure.result(batch, seed + number)[place]
        data = as_data(replace(datasets.take([index]).on_host(), batch_shape=()))
        return Replay({name: value[index % len(value)] for name, value in truth.items()}, data, results)

    def running(self, replication: int = 0, *, point: int = -1, sizes: Sequence[int] | None = None) -> pd.DataFrame:
        """Return the estimates from the first ``n`` observations of one dataset, as ``n`` grows.

        By default the dataset is from the last point, and there are up to 20 sizes, evenly spaced in log n.
        """
        import pandas as pd

        block, index = self._locate(replication, point)
        truth, datasets, seed = block.simulate()
        truth = {name: value[[index % len(value)]] for name, value in truth.items()}
        dataset = datasets.take([index]).on_host()
        most, rows = block.point.n, []
        for size in np.unique(np.geomspace(min(2, most), most, 20).round().astype(int)) if sizes is None else sizes:
            if size not in range(1, most + 1):
                raise ValueError(f"sizes holds {size!r}, but the dataset has {most} observations. Use 1 to {most}.")
            first = dataset.excerpt(0, np.arange(size))
            for procedure in self.procedures:
                found = replace(procedure, intervals={}).run(first, truth, seed)
                for term, name, entry in terms_of(found.params):
                    values = {"truth": truth[name][entry][0], "estimate": found.params[name][entry][0]}
                    rows.append({"estimator": procedure.name, "term": term, "n": int(size)} | values)
        return pd.DataFrame(rows)

    def calibration(self, bins: int = 10) -> pd.DataFrame:
        """Return a histogram of each posterior's ranks, which is flat if the posterior is right.

        Returns
        -------
        pandas.DataFrame
            ``counts`` in equal bins of the posterior probability below the truth, and ``p_value``, from the
            chi-square test that they are equally likely.
        """
        import pandas as pd
        from scipy.special import chdtrc

        check_count("bins", bins, least=2)
        rows = []
        for series in self._series():
            if series.rank is not None:
                counts = np.histogram(series.rank[~np.isnan(series.rank)], bins, (0, 1))[0]
                p_value = chdtrc(bins - 1, bins * counts.var() / counts.mean()) if counts.any() else np.nan
                rows.append(series.keys | {"counts": counts, "p_value": p_value, "used": counts.sum()})
        if not rows:
            raise ValueError(
                "Calibration needs jx.posterior among the estimators, and a truth drawn from its prior, as in "
                "truth={'rate': dist.Gamma(2, 1)}."
            )
        return pd.DataFrame(rows)

    def _locate(self, replication: int, point: int) -> tuple[Block, int]:
        point = choose("point", point, range(-len(self.points), len(self.points))) % len(self.points)
        if replication not in range(self.replications):
            raise IndexError(f"replication={replication!r} must be a whole number from 0 to {self.replications - 1}.")
        blocks = _blocks(self.points[point], point, self.procedures, self.replications, self.seed)
        number = min(int(replication) // blocks[0].count, len(blocks) - 1)
        return blocks[number], int(replication) - number * blocks[0].count

    def _title(self) -> str:
        return f"Simulation study: {self.replications:,} replications"
