"""Fit again, from the estimate, to resampled or simulated datasets: the bootstrap of a fit."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxest.engine.maximum import find_maximum
from jaxest.engine.problem import Problem
from jaxest.engine.status import Status
from jaxest.engine.threads import run_each
from jaxest.engine.verdict import Maximum
from jaxest.estimators.bootstrap_result import Bootstrap
from jaxest.estimators.natural import natural_errors, natural_estimates
from jaxest.estimators.resampled import LeftOut
from jaxest.inference import wald
from jaxest.inference.interval import choose
from jaxest.model import reweighting, simulation
from jaxest.model.arguments import check_count, seed_sequence
from jaxest.model.censoring import Scheme
from jaxest.model.datasets import MASKS, Datasets

if TYPE_CHECKING:
    from jaxest.estimators.likelihood_result import LikelihoodResult

# Takes some resamples and the dataset that each came from, and returns a row of numbers for each.
Analysis = Callable[[Datasets, np.ndarray], np.ndarray]

MOST_REPLICATES = 500_000_000  # Each is kept with its standard error: 8 GB.
_TASK_VALUES = 1 << 19
_JACKKNIFE_GROUPS = 1_000  # As for any statistic: the acceleration's error is then far below the bootstrap's own.
_AT_BOUNDARY = "The bootstrap is unreliable for an estimate on a boundary; prefer fit.interval()."


class Maker(NamedTuple):
    """``make(index, numbers, rng)`` returns those resamples of those datasets, with at most ``longest`` rows each."""

    make: Callable[[np.ndarray, np.ndarray, np.random.Generator], Datasets]
    longest: int


def bootstrap_fit(
    fit: LikelihoodResult, resamples: int, method: str, censoring: Scheme | None, seed: int | None, client: Any
) -> Bootstrap:
    """Do the work of ``Fit.bootstrap``."""
    check_count("resamples", resamples, least=2)
    choose("method", method, ("nonparametric", "parametric"))
    problem, maximum, shapes = fit.problem, fit.maximum, fit._shapes
    if (kept := problem.datasets.count * resamples * len(fit.terms)) > MOST_REPLICATES:
        raise ValueError(
            f"resamples={resamples:,} would keep {kept:,} estimates, and the limit is {MOST_REPLICATES:,}. "
            "Use fewer, or bootstrap part of the batch at a time, as in fit[:1000].bootstrap()."
        )
    index = np.flatnonzero(maximum.status <= Status.BOUNDARY)
    if method == "parametric":
        maker, jackknife = simulator(problem, maximum, index, censoring), None
    else:
        maker, jackknife = _resampler(problem, index, censoring), functools.partial(_jackknife, fit, index)
    size = len(fit.terms)
    rows = over_resamples(problem, index, resamples, maker, functools.partial(_estimate, fit), 2 * size, seed, client)
    status, notes = maximum.status.reshape(fit.batch_shape), np.full(problem.datasets.count, "", object)
    for position in np.flatnonzero(maximum.status):
        advice = _AT_BOUNDARY if maximum.status[position] == Status.BOUNDARY else "There is no estimate to bootstrap."
        notes[position] = _Note(fit, int(position), advice)
    own_se = _table(problem, maximum)[:, size:]  # Found as the replicates' are, even if the fit's is robust.
    unflatten = lambda part: wald.unflatten(part.reshape(-1, size), shapes, (*fit.batch_shape, resamples))
    result = Bootstrap.from_replicates(
        dict(fit.params),
        unflatten(rows[..., :size]),
        batch_shape=fit.batch_shape,
        estimate_status=status,
        notes=notes.reshape(fit.batch_shape),
        labels=fit.labels,
        coords=fit.coords,
        term_names=fit.term_names,
        estimate_se=wald.unflatten(np.where(own_se > 0, own_se, np.nan), shapes, fit.batch_shape),
        replicate_se=unflatten(rows[..., size:]),
        jackknife=jackknife,
    )
    result.warn_if_troubled()
    return result


class _Note:
    """A fit's reason, worked out only if it is read."""

    def __init__(self, fit: LikelihoodResult, position: int, advice: str) -> None:
        self._fit, self._position, self._advice = fit, position, advice

    def __str__(self) -> str:
        return f"{self._fit._reason(self._position)} {self._advice}"


def over_resamples(
    problem: Problem,
    index: np.ndarray,
    resamples: int,
    maker: Maker,
    analyse: Analysis,
    width: int,
    seed: int | None,
    client: Any = None,
) -> np.ndarray:
    """Analyse resamples of the datasets at ``index``, a block at a time: (count, resamples, width), NaN for others."""
    datasets, entropy = problem.datasets, seed_sequence(seed).entropy
    rows = np.full((datasets.count, resamples, width), np.nan)
    row_values = sum(math.prod(column.shape[1 + (datasets.offsets is None) :]) for column in datasets.columns.values())
    step = max(1, _TASK_VALUES // (maker.longest * row_values + width**2))

    starts = range(0, len(index) * resamples, step)

    def locate(start: int) -> tuple[np.ndarray, np.ndarray]:
        which, numbers = np.divmod(np.arange(start, min(start + step, starts.stop)), resamples)
        return index[which], numbers

    def work(start: int) -> np.ndarray:
        sources, numbers = locate(start)
        rng = np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=(start,)))
        return analyse(maker.make(sources, numbers, rng), sources)

    for start, found in zip(starts, run_each(work, starts, "Refitting", client), strict=True):
        rows[locate(start)] = found
    return rows


def simulator(problem: Problem, maximum: Maximum, index: np.ndarray, censoring: Scheme | None) -> Maker:
    """Return what draws datasets from the fits at ``index``, with their own covariates, truncation and sizes."""
    datasets = problem.datasets
    if problem.model.is_joint:
        raise ValueError("A Model.joint has no sampler. Simulate datasets yourself, and fit them as one batch.")
    simulation.check_scheme(censoring, len(datasets.event_shape))
    if censoring is None and any(datasets.columns[mask].any() for mask in MASKS if mask in datasets.columns):
        raise ValueError(
            "The data are censored, and do not say by what rule. To simulate, give the scheme, as in "
            "censoring=jx.censoring.Fixed(right=100); the nonparametric bootstrap needs none."
        )
    params = {**maximum.given, **problem.space.natural(maximum.anchor)}

    def make(index: np.ndarray, numbers: np.ndarray, rng: np.random.Generator) -> Datasets:
        sources = index[:1] if index[0] == index[-1] else index  # One fit's sampler is set up once.
        values = {name: params[name][sources] for name in problem.model.params}
        distinct, places = np.unique(index, return_inverse=True)
        design = reweighting.one_row_each(datasets.take(distinct)).take(places)
        return simulation.redraw(problem.model, values, design, rng, censoring)

    return Maker(make, int(datasets.n_obs[index].max(initial=1)))


def refit(problem: Problem, maximum: Maximum, datasets: Datasets, index: np.ndarray) -> tuple[Problem, Maximum]:
    """Maximise the problem on other datasets, each from the estimate of the dataset at ``index``."""
    given = {name: value[index] for name, value in problem.given.items()}
    # The likelihood is flat near an edge, which is no place to start from.
    start = np.where(np.isfinite(maximum.theta[index]), maximum.theta[index], np.nan)
    problem = problem.on(datasets, given)
    return problem, find_maximum(problem, start)


def _resampler(problem: Problem, index: np.ndarray, censoring: Scheme | None) -> Maker:
    if problem.model.is_joint:
        raise ValueError(
            "The rows of a Model.joint depend on each other, so resampling them would give intervals that are too "
            "short. Use fit.interval(), or simulate datasets yourself and fit them as one batch."
        )
    if censoring is not None:
        raise ValueError("Resampled rows keep their own censoring. Leave out censoring=, or pass method='parametric'.")
    datasets = problem.datasets
    return Maker(
        lambda index, _, rng: reweighting.resampled(datasets, index, rng), int(datasets.lengths[index].max(initial=1))
    )


def _jackknife(fit: LikelihoodResult, index: np.ndarray) -> list[LeftOut]:
    datasets, size = fit.problem.datasets, len(fit.terms)
    longest = int(datasets.lengths[index].max(initial=1))
    count = min(longest, _JACKKNIFE_GROUPS)
    maker = Maker(functools.partial(reweighting.left_out, datasets, count), longest)
    rows = over_resamples(fit.problem, index, count, maker, functools.partial(_estimate, fit), 2 * size, seed=0)
    frequencies = np.zeros((datasets.count, count))
    for position in index:
        own = reweighting.frequencies(datasets, position)
        frequencies[position, : len(own)] = own if len(own) <= count else 1
    shape = (*fit.batch_shape, count)
    return [LeftOut(wald.unflatten(rows[..., :size].reshape(-1, size), fit._shapes, shape), frequencies.reshape(shape))]


def _estimate(fit: LikelihoodResult, datasets: Datasets, index: np.ndarray) -> np.ndarray:
    problem, found = refit(fit.problem, fit.maximum, datasets, index)
    return np.where(found.status[:, None] <= Status.BOUNDARY, _table(problem, found), np.nan)


def _table(problem: Problem, found: Maximum) -> np.ndarray:
    """Return each term's estimate and then its standard error, which is 0 where it has none, lest it seem failed."""
    se = natural_errors(problem, found, found.covariance)
    return np.hstack([wald.flatten(natural_estimates(problem, found)), np.where(np.isnan(se), 0.0, se)])
