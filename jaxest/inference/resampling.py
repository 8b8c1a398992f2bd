"""Standard errors and intervals from replicates of an estimate.

Replicates lie along the last axis, and NaN marks one that failed. Other axes are datasets and terms.
"""

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from jaxest.inference.interval import Interval, Tails
from jaxest.inference.standard_pivots import location_interval

# Values this close, relatively, differ only by the order in which a sum was taken.
_ROUNDING = 16 * np.finfo(float).eps


class Doubt(enum.IntEnum):
    """Why an interval is missing or too short."""

    NONE = 0
    TOO_FEW = 1
    ONE_SIDED = 2
    NO_ACCELERATION = 3
    TOO_SKEWED = 4
    NO_SE = 5


DOUBTS = {
    Doubt.TOO_FEW: "an end lies beyond the most extreme replicate, which stands in for it. Use more resamples.",
    Doubt.ONE_SIDED: "every replicate is on one side of the estimate, so the ends are NaN. Try method='percentile'.",
    Doubt.NO_ACCELERATION: "the jackknife is constant or failed, so the ends are NaN. Try method='percentile'.",
    Doubt.TOO_SKEWED: "the acceleration is too large for this level, so the ends are NaN. Try method='percentile'.",
    Doubt.NO_SE: "a standard error is missing, infinite or 0, so the ends are NaN. Try method='percentile'.",
}

Answer = tuple[Interval, np.ndarray]
"""An interval, and a `Doubt` for each of its entries."""


def mean_and_sd(replicates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and standard deviation of the replicates that did not fail."""
    known = ~np.isnan(replicates)
    count = known.sum(axis=-1)
    with np.errstate(all="ignore"):
        mean = replicates.sum(axis=-1, where=known) / count
        sd = np.sqrt(((replicates - mean[..., None]) ** 2).sum(axis=-1, where=known) / np.maximum(count - 1, 0))
    return mean, np.where(np.isinf(replicates).any(axis=-1), np.inf, sd)


def is_constant(replicates: np.ndarray) -> np.ndarray:
    """Return whether the replicates that did not fail are equal but for rounding."""
    return _tied(np.fmin.reduce(replicates, axis=-1), np.fmax.reduce(replicates, axis=-1))


def percentile_interval(replicates: np.ndarray, tails: Tails) -> Answer:
    """Return the (B + 1)p-th smallest and largest of B replicates, interpolating between neighbours."""
    return _order_statistics(replicates, [tail or None for tail in tails])


def basic_interval(estimate: np.ndarray, replicates: np.ndarray, tails: Tails) -> Answer:
    """Return the interval that takes replicate − estimate to be distributed as estimate − θ."""
    return _reflect(estimate, 1.0, replicates - estimate[..., None], tails)


def normal_interval(estimate: np.ndarray, replicates: np.ndarray, tails: Tails) -> Answer:
    """Return the normal interval about the estimate less its bias."""
    mean, sd = mean_and_sd(replicates)
    usable = np.isfinite(sd)
    return location_interval(np.where(usable, 2 * estimate - mean, np.nan), sd, tails), np.where(
        usable, Doubt.NONE, Doubt.NO_SE
    )


def studentized_interval(
    estimate: np.ndarray, se: np.ndarray, replicates: np.ndarray, replicate_se: np.ndarray, tails: Tails
) -> Answer:
    """Return the bootstrap-t interval, which takes (replicate − estimate)/its se to be a pivot."""
    with np.errstate(all="ignore"):
        pivots = np.where(_tied(replicates, estimate[..., None]), 0, (replicates - estimate[..., None]) / replicate_se)
    usable = (se > 0) & np.isfinite(se)
    interval, doubt = _reflect(np.where(usable, estimate, np.nan), se, pivots, tails)
    return interval, np.where(usable, doubt, Doubt.NO_SE)


def bca_interval(estimate: np.ndarray, replicates: np.ndarray, acceleration: np.ndarray, tails: Tails) -> Answer:
    """Return Efron's bias-corrected and accelerated interval; replicates tied with the estimate count as half below."""
    with np.errstate(all="ignore"):
        below = np.where(_tied(replicates, estimate[..., None]), 0.5, replicates < estimate[..., None])
        bias = special.ndtri(below.sum(axis=-1) / (~np.isnan(replicates)).sum(axis=-1))
        adjusted = []
        skewed = np.zeros(bias.shape, bool)
        for tail, sign in zip(tails, (1, -1), strict=True):
            z = bias + sign * special.ndtri(tail)
            skewed |= (tail > 0) & (acceleration * z >= 1)
            adjusted.append(np.fmax(special.ndtr(sign * (bias + z / (1 - acceleration * z))), 0) if tail else None)
    interval, doubt = _order_statistics(replicates, adjusted)
    doubt[skewed] = Doubt.TOO_SKEWED
    doubt[np.isnan(acceleration)] = Doubt.NO_ACCELERATION
    doubt[np.isinf(bias)] = Doubt.ONE_SIDED
    return Interval(*(np.where(doubt > Doubt.TOO_FEW, np.nan, end) for end in interval)), doubt


def jackknife_errors(
    estimate: np.ndarray, samples: Sequence[tuple[np.ndarray, np.ndarray]]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the standard error (NaN for 0), bias and degrees of freedom; ``samples`` are as for `acceleration`."""
    variances, biases, dfs = [], [], []
    with np.errstate(all="ignore"):
        for values, weights in samples:
            n = weights.sum(axis=-1)
            variances.append(n / (n - 1) * (weights * _influences(values, weights) ** 2).sum(axis=-1))
            biases.append((n - 1) / n * np.where(weights > 0, weights * (values - estimate[..., None]), 0).sum(axis=-1))
            dfs.append(n - 1)
        variance = np.sum(variances, axis=0)
        df = 1 / np.sum([(part / variance) ** 2 / own for part, own in zip(variances, dfs, strict=True)], axis=0)
        return np.sqrt(np.where(variance > 0, variance, np.nan)), np.sum(biases, axis=0), df


def acceleration(samples: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Return BCa's acceleration from the jackknife values and frequencies of each independent sample."""
    pulls = np.concatenate([_influences(*sample) for sample in samples], axis=-1)
    weights = np.concatenate([np.broadcast_to(weights, values.shape) for values, weights in samples], axis=-1)
    with np.errstate(all="ignore"):
        pulls = pulls / np.abs(pulls).max(axis=-1, keepdims=True)  # Cubes must neither overflow nor underflow.
        return (weights * pulls**3).sum(axis=-1) / (6 * (weights * pulls**2).sum(axis=-1) ** 1.5)


def _influences(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each observation's pull on the estimate, from the estimates without it and its frequency."""
    n = weights.sum(axis=-1, keepdims=True)
    values = np.where(weights > 0, values, np.nan)
    with np.errstate(all="ignore"):
        mean = np.where(weights > 0, weights * values, 0).sum(axis=-1, keepdims=True) / n
        pull = (n - 1) / n * (mean - values)
    return np.where((weights == 0) | (is_constant(values)[..., None] & ~np.isnan(mean)), 0, pull)


def _tied(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return (first == second) | (np.abs(first - second) < _ROUNDING * np.abs(second))


def _order_statistics(replicates: np.ndarray, tails: Sequence[Any]) -> Answer:
    """Cut off each tail, which may vary by entry; None is an open end."""
    ordered = np.sort(replicates, axis=-1)
    count = (~np.isnan(ordered)).sum(axis=-1)
    ends, beyond = [], np.zeros(count.shape, bool)
    for tail, sign in zip(tails, (-1, 1), strict=True):
        if tail is None:
            ends.append(np.where(count > 0, sign * np.inf, np.nan))
            continue
        rank = (count + 1) * (tail if sign < 0 else 1 - tail)
        beyond |= (rank < 1 - 1e-9) | (rank > count + 1e-9)
        ends.append(_at_rank(ordered, np.maximum(np.minimum(rank, count), 1)))
    return Interval(*ends), np.where(beyond & (count > 0), Doubt.TOO_FEW, Doubt.NONE)


def _at_rank(ordered: np.ndarray, rank: np.ndarray) -> np.ndarray:
    starts = np.arange(0, ordered.size, ordered.shape[-1]).reshape(ordered.shape[:-1]) - 1
    below, above = (ordered.flat[starts + whole(rank).astype(int)] for whole in (np.floor, np.ceil))
    with np.errstate(invalid="ignore"):
        between = below + rank % 1 * (above - below)
    return np.where(np.isinf(below), below, between)


def _reflect(estimate: np.ndarray, scale: float | np.ndarray, pivots: np.ndarray, tails: Tails) -> Answer:
    (low, high), doubt = percentile_interval(pivots, (tails[1], tails[0]))
    return Interval(estimate - scale * high, estimate - scale * low), doubt
