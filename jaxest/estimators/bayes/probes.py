"""Look along lines through a posterior, at distances that double."""

from typing import NamedTuple

import numpy as np

from jaxest.estimators.bayes.box import Box
from jaxest.estimators.bayes.target import Target

_RUNGS = 2.0 ** np.arange(-1, 25)
_NEGLIGIBLE = 25.0  # A fall in log-density past which a wall does not matter.
_OVERSHOOT = 16.0  # In standard deviations.
_SATURATED = 30.0  # Logs and logits beyond this may be rounded to the end of their range.


class Tails(NamedTuple):
    """How the density ends along each coordinate; all but ``has_loose_walls`` are ``(dataset, coordinate)``."""

    box: Box
    has_loose_walls: np.ndarray
    is_level: np.ndarray
    is_cut_by_rounding: np.ndarray


def cholesky(covariance: np.ndarray) -> np.ndarray:
    """Return lower Cholesky factors, with NaN for a matrix that has none."""
    root = np.zeros_like(covariance)
    with np.errstate(all="ignore"):
        for j in range(covariance.shape[-1]):
            column = covariance[..., j:, j] - np.einsum("...ik,...k->...i", root[..., j:, :j], root[..., j, :j])
            root[..., j:, j] = column / np.sqrt(column[..., :1])
    return root


def ladder(origin: np.ndarray, direction: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return the points ``(dataset, step, coordinate)`` along one line for each dataset."""
    return origin[:, None] + steps[..., None] * direction[:, None]


def typical_point(
    target: Target, rows: np.ndarray, start: np.ndarray, fallback: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a point amid the mass, NaN if none is found, and each coordinate's spread given the others.

    It takes a few sweeps of a coarse Gibbs sampler, which needs no curvature and knows no scale.
    """
    size, rng = start.shape[1], np.random.default_rng(0)
    candidates = np.stack([start + rng.uniform(-0.5, 0.5, size), start, fallback], axis=1)
    is_feasible = np.isfinite(target.log_density(candidates, rows))
    point, spread = candidates[np.arange(len(rows)), is_feasible.argmax(axis=1)], np.ones_like(start)
    distances = 2.0 ** np.arange(-55, 55, 0.5)
    steps = np.concatenate([-distances[::-1], [0.0], distances])
    for _, coordinate in np.ndindex(3, size):
        direction = np.broadcast_to(np.eye(size)[coordinate], point.shape)
        heights = target.log_density(ladder(point, direction, steps), rows) + np.log(np.gradient(steps))
        with np.errstate(invalid="ignore"):
            cumulative = np.cumsum(np.exp(heights - heights.max(axis=1, keepdims=True)), axis=1)
        low, chosen, high = (
            steps[np.argmax(cumulative >= share * cumulative[:, -1:], axis=1)]
            for share in (0.16, rng.uniform(0.35, 0.65), 0.84)
        )
        is_found = np.isfinite(cumulative[:, -1])
        point += np.where(is_found, chosen, 0.0)[:, None] * direction
        spread[:, coordinate] = np.where(is_found, np.maximum((high - low) / 2, np.abs(chosen) / 4 + distances[0]), 1)
    point[~np.isfinite(target.log_density(point[:, None], rows)[:, 0])] = np.nan
    return point, spread


def follow_axes(target: Target, rows: np.ndarray, centre: np.ndarray, root: np.ndarray) -> Tails:
    """Follow each coordinate both ways from the centre, until the density fades or stops."""
    count, size = centre.shape
    sd = np.linalg.norm(root, axis=2)
    spread = 1 / np.linalg.norm(np.linalg.inv(root), axis=1)  # With the other coordinates held.
    tails = Tails(Box.open(count, size)._replace(scale=sd), np.zeros(count, bool), *np.zeros((2, count, size), bool))
    steps = np.append(0.0, _RUNGS)
    for j in range(size):
        direction, is_curved = spread * np.eye(size)[j], target.space.is_curved[j]
        both = target.log_density(ladder(centre, direction, np.append(steps, -steps)), rows)
        for sign, heights, walls in zip((1, -1), np.split(both, 2, axis=1), tails.box[1::-1], strict=True):
            last = np.cumprod(np.isfinite(heights), axis=1).sum(axis=1) - 1
            at_last, before = heights[np.arange(count), last], heights[np.arange(count), last - 1]
            is_far = (last == len(_RUNGS)) | (is_curved & (steps[last] * spread[:, j] > _SATURATED / 2))
            tails.is_level[:, j] |= is_far & (last > 1) & _is_level(before, at_last)
            is_reached = (last < len(_RUNGS)) & (at_last > heights[:, 0] - _NEGLIGIBLE)
            # A density that fades just before its wall needs no change of coordinates, but steps will overshoot it.
            tails.has_loose_walls[:] |= ~is_reached & (steps[last] <= _OVERSHOOT)
            if not (near := np.flatnonzero(is_reached)).size:
                continue
            bracket = centre[near, j] + sign * spread[near, j] * steps[[last[near], last[near] + 1]]
            inside, outside, height = _bisect(target, rows[near], centre[near], j, *bracket)
            is_rounding = is_curved & (np.abs(inside) > _SATURATED) & (np.abs(inside - centre[near, j]) > 10)
            tails.is_cut_by_rounding[near, j] |= is_rounding & (height > heights[near, 0] - 9)
            is_square = _is_square(target, rows[near], centre[near], sd[near], j, outside)
            walls[near, j] = np.where(is_square & ~is_rounding, inside, walls[near, j])
            tails.has_loose_walls[near] |= ~is_square & ~is_rounding
    return tails


def along_ridges(target: Target, rows: np.ndarray, centre: np.ndarray, anchor: np.ndarray) -> np.ndarray:
    """Return the coordinates of a slanted line along which the density does not fade, if one is found.

    The lines tried are the one of least curvature, and the one that the search for the mode took.
    """
    if centre.shape[1] == 1:
        return np.zeros(centre.shape, bool)
    information = np.nan_to_num(target.density.local(centre, rows).information, posinf=0, neginf=0)
    unit = np.sqrt(np.abs(np.diagonal(information, axis1=1, axis2=2)))
    unit = np.where(unit > 0, unit, 1.0)
    curvatures, axes = np.linalg.eigh(information / unit[:, :, None] / unit[:, None, :])
    flattest = axes[np.arange(len(rows)), :, np.abs(curvatures).argmin(axis=1)]
    found = np.zeros(centre.shape, bool)
    for scaled in (flattest, -flattest, anchor * unit):
        with np.errstate(invalid="ignore"):
            scaled = scaled / np.linalg.norm(scaled, axis=1, keepdims=True)
        heights = target.log_density(ladder(centre, scaled / unit, np.array([0.0, 2.0**15, 2.0**16])), rows)
        is_level = (heights[:, 2] > heights[:, 0] - _NEGLIGIBLE) & _is_level(heights[:, 1], heights[:, 2])
        found |= is_level[:, None] & (np.abs(scaled) > 0.01)
    return found


def _is_level(near: np.ndarray, twice_as_far: np.ndarray) -> np.ndarray:
    """Whether a log-density falls no faster than that of 1/x, whose integral diverges."""
    return twice_as_far + np.log(2) >= near - 0.01


def _bisect(
    target: Target, rows: np.ndarray, centre: np.ndarray, j: int, inside: np.ndarray, outside: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Close in on a wall from both sides; also return the log-density just inside it."""
    points, each = np.repeat(centre[:, None], 32, axis=1), np.arange(len(rows))
    for _ in range(11):
        points[:, :, j] = trials = np.linspace(inside, outside, 32, axis=1)
        heights = target.log_density(points, rows)
        last = (np.cumprod(np.isfinite(heights), axis=1).sum(axis=1) - 1).clip(0, 30)
        inside, outside = trials[each, last], trials[each, last + 1]
    return inside, outside + (outside - inside), heights[each, last]


def _is_square(
    target: Target, rows: np.ndarray, centre: np.ndarray, sd: np.ndarray, j: int, outside: np.ndarray
) -> np.ndarray:
    """Whether a point just beyond a wall stays impossible however the other coordinates move."""
    size = centre.shape[1]
    moves = np.random.default_rng(0).normal(size=(16, size)) * np.geomspace(0.1, 100, 16)[:, None]
    points = centre[:, None] + np.concatenate([moves, -moves]) * sd[:, None]
    points[:, :, j] = (outside + 1e-9 * (outside - centre[:, j]))[:, None]
    return ~np.isfinite(target.log_density(points, rows)).any(axis=1)
