"""Carry what the solver found over to the parameters as the user declared them."""

import numpy as np

from jaxest.engine.limits import natural_limits
from jaxest.engine.problem import Problem
from jaxest.engine.search import for_responses
from jaxest.engine.status import Status
from jaxest.engine.verdict import Maximum, Role
from jaxest.model.devices import library_of

_SNAP = 1e-7  # As a share of the range of the data.


def natural_estimates(problem: Problem, maximum: Maximum) -> dict[str, np.ndarray]:
    """Return every parameter, held ones included, as (count, *shape)."""
    space = problem.space
    estimates = natural_limits(space, maximum)
    if maximum.has_trouble():
        for name, param in space.params.items():
            if param.is_interval:
                roles, flat = maximum.roles[:, space.slices[name]], estimates[name].reshape(len(maximum.theta), -1)
                # Running away towards zero is no estimate of zero.
                flat[(roles == Role.RUNAWAY) & np.isfinite(flat)] = np.nan
                _snap_to_data(problem, flat, (roles == Role.WALL) | (roles == Role.KINK))
                estimates[name] = flat.reshape(estimates[name].shape)
    return {name: estimates[name] if name in estimates else maximum.given[name] for name in problem.model.params}


def _snap_to_data(problem: Problem, values: np.ndarray, is_pressed: np.ndarray) -> None:
    """A wall or a kink that lies at an observation is that observation, to the last digit."""
    index, entries = np.nonzero(is_pressed)
    if not index.size:
        return

    def snap(positions: np.ndarray, y: np.ndarray) -> None:
        where = index[positions], entries[positions]
        xp = library_of(y)
        gaps = xp.fmin(abs(y - values[where][:, None]), np.inf)
        nearest = np.asarray(y[np.arange(len(y)), gaps.argmin(axis=1)])
        gap, size = np.abs(nearest - values[where]), np.abs(nearest)
        is_there = gap <= 1e-14 * size
        if not is_there.all():
            spread = np.asarray(xp.nanmax(y, axis=1) - xp.nanmin(y, axis=1))
            is_close = gap <= _SNAP * np.where(spread > 0, spread, size) + 1e-12 * size
            # Beside a wild outlier, the middle of a flat top is close to both of its ends.
            is_there |= is_close & (gap < 0.1 * np.asarray(xp.where(y == nearest[:, None], np.inf, gaps).min(axis=1)))
        values[where] = np.where(is_there, nearest, values[where])

    for_responses(problem, index, snap)


def natural_errors(problem: Problem, maximum: Maximum, covariance: np.ndarray) -> np.ndarray:
    """Return the roots of `natural_covariance`'s diagonal, without the rest of it if each term is one coordinate."""
    space = problem.space
    with np.errstate(invalid="ignore"):
        if len(space.params) < len(problem.model.params) or not space.is_entrywise:
            return np.sqrt(np.diagonal(natural_covariance(problem, maximum, covariance), axis1=1, axis2=2))
        errors = np.sqrt(covariance.diagonal(0, 1, 2))
        for where, slope in zip(space.slices.values(), space.slopes(maximum.anchor), strict=True):
            errors[:, where] *= slope
    return np.abs(errors, out=errors)


def natural_covariance(problem: Problem, maximum: Maximum, covariance: np.ndarray) -> np.ndarray:
    """Return the covariance of every term: 0 for those that are held, and NaN for those without a standard error."""
    space, params = problem.space, problem.model.params
    if not space.is_entrywise and maximum.has_trouble():
        # A coordinate at an edge is held there, and the entries that it shares with others keep their errors.
        is_edge = maximum.roles == Role.EDGE
        is_held = is_edge[:, :, None] | is_edge[:, None, :]
        is_lost = np.isnan(np.diagonal(covariance, axis1=1, axis2=2)) & ~is_edge
        reach = space.natural_covariance(np.nan_to_num(maximum.anchor), is_lost[:, :, None] * np.eye(space.size))
        own = space.natural_covariance(np.nan_to_num(maximum.anchor), np.nan_to_num(np.where(is_held, 0.0, covariance)))
        variances = np.diagonal(own, axis1=1, axis2=2)
        has_error = (np.diagonal(reach, axis1=1, axis2=2) == 0) & (
            (variances > 1e-24) | ~is_edge.any(axis=1, keepdims=True)
        )
        limits = natural_estimates(problem, maximum)
        has_error &= np.isfinite(np.hstack([limits[name].reshape(len(own), -1) for name in space.params]))
        own = np.where(has_error[:, :, None] & has_error[:, None, :], own, np.nan)
    else:
        own = space.natural_covariance(maximum.anchor, covariance)
    if len(space.params) == len(params):
        return own
    sizes = [param.size for param in params.values()]
    is_estimated, is_integer = (
        np.repeat([name in names for name in params], sizes) for names in (space.params, problem.integers)
    )
    whole = np.zeros((len(own), len(is_estimated), len(is_estimated)))
    whole[np.ix_(np.arange(len(own)), is_estimated, is_estimated)] = own
    whole[:, is_integer] = whole[:, :, is_integer] = whole[maximum.status == Status.INVALID_DATA] = np.nan
    return whole
