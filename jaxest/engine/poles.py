"""Find where a likelihood is infinite on a wall, as an extreme-value law's is for a shape below -1.

A climb towards such a place gets caught in the narrow gap beside the wall, long before its value shows the cause.
"""

import numpy as np

from jaxest.engine.problem import Problem
from jaxest.engine.search import Search

_POINTS, _SEGMENTS, _HALVINGS = 256, 64, 50
_DISTANCES = np.array([1e-5, 1e-8, 1e-11, 1e-14])  # From the wall, as shares of a segment.
_CLEAR_RISE = 0.1


def is_beside_a_wall(problem: Problem, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """Return whether a tiny move in some coordinate makes the data impossible."""
    nudges = np.where(problem.space.is_curved, 1e-4, 1e-9 * np.abs(theta))[:, None] * np.eye(theta.shape[1])
    return np.isinf(problem.values(theta[:, None] + np.hstack([nudges, -nudges]), index)).any(axis=1)


def has_pole(problem: Problem, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """Return whether the value rises like a logarithm, and so without bound, at a wall near θ or far from it."""
    rng, shape = np.random.default_rng(0), (_POINTS, theta.shape[1])
    jolts = rng.normal(size=shape) * rng.choice([0.0, 0.3, 1.0], shape)
    near = theta[:, None] + np.where(problem.space.is_curved, 1.0, np.abs(theta))[:, None] * jolts
    far = Search(problem, index).points(np.full(theta.shape, np.nan), _POINTS) * rng.uniform(0.5, 3, shape)
    return _diverges(problem, index, near) | _diverges(problem, index, far)


def _diverges(problem: Problem, index: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Join possible points to impossible ones, and approach the wall on each segment between them."""
    order = np.argsort(np.isinf(problem.values(points, index)), axis=1, kind="stable")[..., None]
    inside, outside = (np.take_along_axis(points, x, axis=1) for x in (order[:, :_SEGMENTS], order[:, -_SEGMENTS:]))
    at = lambda share: problem.values(inside + share[..., None] * (outside - inside), index)
    reach = np.zeros(inside.shape[:2])
    for step in 0.5 ** np.arange(1, _HALVINGS):
        reach += step * np.isfinite(at(reach + step))
    with np.errstate(invalid="ignore"):
        first, second, last = np.diff([at(reach * (1 - distance)) for distance in _DISTANCES], axis=0)
        # The last rise is blurred by rounding, but tells a pole from data that are merely close together.
        return ((first > _CLEAR_RISE) & (second > 0.9 * first) & (last > 0.5 * first) & np.isfinite(last)).any(axis=1)
