"""The entries of a simplex, an ordered vector or a matrix as some of its coordinates go to infinity."""

import numpy as np

from jaxest.engine.verdict import Maximum, Role
from jaxest.model.space import Space


def natural_limits(space: Space, maximum: Maximum) -> dict[str, np.ndarray]:
    """Return the parameters at each maximum, with the limits of entries that share an infinite coordinate."""
    estimates = space.natural(maximum.theta)
    for name in (name for name, param in space.params.items() if not param.is_interval):
        if (rows := np.flatnonzero(~np.isfinite(maximum.theta[:, space.slices[name]]).all(axis=1))).size:
            estimates[name][rows] = _limits(space, name, maximum.take(rows)).reshape(-1, *space.params[name].shape)
    return estimates


def _limits(space: Space, name: str, maximum: Maximum) -> np.ndarray:
    def at(distance: float, wobble: float = 0.0) -> np.ndarray:
        theta = np.where(np.isinf(maximum.theta), maximum.anchor + np.copysign(distance, maximum.theta), maximum.anchor)
        theta = np.where(np.isnan(maximum.theta), maximum.anchor + wobble, theta)
        return space.natural(theta)[name].reshape(len(theta), -1)

    near, far = at(0.0), at(40.0)
    with np.errstate(all="ignore"):
        is_steady = np.abs(far - near) <= 1e-6 * (1 + np.abs(near))
        is_vanishing = np.abs(far) < np.maximum(1e-6 * np.abs(near), 4e-16 * (np.abs(near) < 1e-6))
        limits = np.where(is_vanishing, 0.0, np.where(is_steady, far, np.copysign(np.inf, far)))
    if space.params[name].is_ordered:  # The first coordinate is at an edge only for the lower of a pair.
        is_alone = maximum.roles[:, space.slices[name].start] == Role.EDGE
        limits[is_alone, 1:] = near[is_alone, 1:]
    is_running = (maximum.roles[:, space.slices[name]] == Role.RUNAWAY).sum(axis=1, keepdims=True) > 1
    is_unknown = (at(0.0, wobble=1.0) != near) | (is_running & ~is_steady) | ~np.isfinite(maximum.value[:, None])
    return np.where(is_unknown, np.nan, limits)
