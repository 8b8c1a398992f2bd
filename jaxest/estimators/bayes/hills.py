"""Find and measure a posterior's hills by their heights alone, which works at kinks and walls too."""

import numpy as np
from scipy import special

from jaxest.estimators.bayes.probes import ladder
from jaxest.estimators.bayes.target import Target

_ACROSS_PRIOR, _AROUND_CENTRE, _DRAWS_PER_QUANTILE = 384, 128, 16
_DEEP = 5.0  # A fall in log-density that a sampler seldom crosses.
_DISTANCES = 2.0 ** np.arange(-50, 30, 0.5)


def peaks_on_axes(target: Target, rows: np.ndarray, centre: np.ndarray, sd: np.ndarray, most: int) -> np.ndarray:
    """Return ``(dataset, most, coordinate)``: the highest other peaks on the axes through the centre, padded by NaN."""
    count, size = centre.shape
    quantiles, around = _prior_quantiles(target), np.sinh(np.linspace(-10, 10, _AROUND_CENTRE))
    peaks, peak_heights = [], []
    for j, axis in enumerate(np.eye(size)):
        steps = np.sort(np.hstack([quantiles[:, j] - centre[:, j, None], around * sd[:, j, None]]), axis=1)
        points = ladder(centre, np.broadcast_to(axis, centre.shape), steps)
        heights = target.log_density(points, rows)
        is_peak = (heights[:, 1:-1] > heights[:, :-2]) & (heights[:, 1:-1] >= heights[:, 2:])
        is_peak &= np.abs(steps[:, 1:-1]) > sd[:, j, None]
        peaks.append(points[:, 1:-1])
        peak_heights.append(np.where(is_peak, heights[:, 1:-1], -np.inf))
    heights = np.hstack(peak_heights)
    best = np.arange(count)[:, None], np.argpartition(-heights, most, axis=1)[:, :most]
    return np.where(np.isfinite(heights[best])[..., None], np.hstack(peaks)[best], np.nan)


def is_beyond_a_valley(target: Target, rows: np.ndarray, origins: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return whether the density falls far below that at both ends, on the way from each origin to its point."""
    heights = target.log_density(ladder(origins, points - origins, np.linspace(0, 1, 17)), rows)
    return heights.min(axis=1) < heights[:, [0, -1]].min(axis=1) - _DEEP


def measure(target: Target, rows: np.ndarray, tops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a rough centre and standard deviations for each hill, from where its log-density has fallen by 1."""
    count, size = tops.shape
    reach, steps = np.empty((count, size, 2)), np.concatenate([[0.0], -_DISTANCES, _DISTANCES])
    for j, axis in enumerate(np.eye(size)):
        heights = target.log_density(ladder(tops, np.broadcast_to(axis, tops.shape), steps), rows)
        has_fallen = (heights[:, 1:] < heights[:, :1] - 1).reshape(count, 2, -1)
        reach[:, j] = _DISTANCES[has_fallen.argmax(axis=2)]
    return tops + np.diff(reach)[..., 0] / (2 * size), reach.sum(axis=2) / 3


def _prior_quantiles(target: Target) -> np.ndarray:
    """Each coordinate's values at even steps of prior probability; without prior draws, of its range if it has one."""
    quantiles = np.tile(special.logit(np.linspace(0, 1, _ACROSS_PRIOR + 2)[1:-1, None]), target.space.size)
    for where, free in target.prior_examples(_ACROSS_PRIOR * _DRAWS_PER_QUANTILE):
        quantiles[:, where] = np.sort(free, axis=0)[_DRAWS_PER_QUANTILE // 2 :: _DRAWS_PER_QUANTILE]
    return np.where(np.isfinite(quantiles), quantiles, 0.0)
