"""Probe the ends of constraints: does the likelihood hold up all the way out, and fall away on the way back?"""

from typing import NamedTuple

import numpy as np

from jaxest.engine.problem import Problem

NEGLIGIBLE_DROP, CLEAR_DROP = 1e-7, 1e-4
_RUNGS = np.array([4.0, 16.0, 60.0, 200.0])  # How far a coordinate is pushed towards an edge.
_DEPTHS = np.array([0.0, 4.0, 16.0])  # And how far back past its start.


class Edges(NamedTuple):
    """For each dataset and coordinate, (m, p): whether its edge is open, and two moves towards it.

    ``near`` leaves room for derivatives; ``far`` is as far as values can be trusted.
    """

    is_open: np.ndarray
    direction: np.ndarray
    near: np.ndarray
    far: np.ndarray


def open_edges(
    problem: Problem, index: np.ndarray, theta: np.ndarray, direction: np.ndarray, value: np.ndarray, noise: np.ndarray
) -> Edges:
    """Push each constrained coordinate in its ``direction``, and find those that lose nothing by it."""
    curved, size = np.flatnonzero(problem.space.is_curved), theta.shape[1]
    steps = direction[:, curved, None, None] * _RUNGS[:, None] * np.eye(size)[curved][:, None, :]
    points = (theta[:, None, None] + steps).reshape(len(theta), -1, size)
    values, noises = (x.reshape(steps.shape[:3]) for x in problem.values_and_noise(points, index))
    value, noise = value[:, None, None], noise[:, None, None]
    # A formula that cancels far out, as a plainly written negative binomial does, is believed only while it is clean.
    is_clean = np.isfinite(values) & (noises < 4 * noise + 1e-9)
    holds = np.isfinite(values) & (values >= value - NEGLIGIBLE_DROP - 4 * (noises + noise))
    is_open, reach = np.zeros(theta.shape, bool), np.zeros((*theta.shape, len(_RUNGS)))
    is_open[:, curved] = holds[..., 0] & (holds | ~is_clean).all(axis=2)
    reach[:, curved] = np.where(is_clean & is_open[:, curved, None], _RUNGS, 0.0)
    return Edges(is_open, direction, direction * reach[..., :-1].max(axis=2), direction * reach.max(axis=2))


def with_gap_scaled(theta: np.ndarray, k: int, factors: np.ndarray) -> np.ndarray:
    """Return points, (m, factors, p), in which the ordered pair at coordinate k moves only its lower entry."""
    points = np.repeat(theta[:, None], len(factors), axis=1)
    points[..., k] -= np.exp(points[..., k + 1]) * (factors - 1)
    points[..., k + 1] += np.log(factors)
    return points


def falls_inward(
    problem: Problem, index: np.ndarray, theta: np.ndarray, start: np.ndarray, value: np.ndarray, edges: Edges
) -> np.ndarray:
    """Return which coordinates the likelihood still holds at their edge once the other edges are reached.

    A lone edge may look further back for that fall, as the climb may have begun close to it.
    """
    curved, size, direction = np.flatnonzero(problem.space.is_curved), theta.shape[1], edges.direction
    inward = direction * (np.minimum(direction * start, direction * theta - 3) - 1)
    depths = (edges.is_open.sum(axis=1) == 1)[:, None] * _DEPTHS
    points = np.tile((theta + edges.far)[:, None, None], (1, len(_DEPTHS), len(curved), 1))
    points[..., np.arange(len(curved)), curved] = (inward[:, None] - direction[:, None] * depths[..., None])[
        ..., curved
    ]
    values = problem.values(points.reshape(len(theta), -1, size), index).reshape(points.shape[:3])
    falls = np.zeros(theta.shape, bool)
    falls[:, curved] = values.min(axis=1) < value[:, None] - CLEAR_DROP
    return falls
