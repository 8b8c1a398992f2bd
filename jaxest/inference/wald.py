"""Inference from an estimate and its covariance: Wald intervals and the delta method."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpyro.distributions import constraints
from scipy import special

from jaxest.inference.interval import Interval, Tails
from jaxest.inference.standard_pivots import location_interval
from jaxest.inference.targets import Target
from jaxest.model.param import Param

_POSITIVE_DIAGONAL = (constraints.positive_definite, constraints.positive_semidefinite, constraints.lower_cholesky)
_CORRELATIONS = (constraints.corr_matrix, constraints.corr_cholesky)
_ORDINARY_VALUE = 0.3719  # Inside most ranges, and special to no function.


def entry_ends(param: Param) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the greatest value of each entry of a parameter."""
    low, high = param.ends
    if param.constraint in _POSITIVE_DIAGONAL:
        low = np.where(np.eye(param.shape[-1]), 0.0, -np.inf)
    elif param.constraint in _CORRELATIONS:
        low, high = -1.0, 1.0
    elif param.constraint == constraints.positive_ordered_vector:
        low = 0.0
    return np.broadcast_to(low, param.shape), np.broadcast_to(high, param.shape)


def wald_interval(estimate: Any, se: Any, tails: Tails, param: Param | None = None) -> Interval:
    """Return estimate ± z·se, which may leave the parameter's range; an open end is the edge of that range."""
    ends = location_interval(estimate, se, tails)
    if all(tails):
        return ends
    edges = (-np.inf, np.inf) if param is None else entry_ends(param)
    open_end = lambda end, edge: np.where(np.isnan(end), np.nan, np.where(se == 0, estimate, edge))[()]
    return Interval(*(end if tail else open_end(end, edge) for end, edge, tail in zip(ends, edges, tails, strict=True)))


def unconstrained_wald_interval(estimate: Any, se: Any, tails: Tails, param: Param) -> Interval:
    """Return the Wald interval formed on the log or logit scale of each entry, which stays in range."""
    low, high = entry_ends(param)
    has_low, has_high = np.isfinite(low), np.isfinite(high)
    kinds = [has_low & has_high, has_low, has_high]
    with np.errstate(all="ignore"):
        above, below = np.where(has_low, estimate - low, 1.0), np.where(has_high, high - estimate, 1.0)
        free = np.where(has_low | has_high, np.log(above) - np.log(below), estimate)
        slope = np.where(has_low | has_high, has_low / above + has_high / below, 1.0)
        ends = (
            np.select(kinds, [low + (high - low) * special.expit(end), low + np.exp(end), high - np.exp(-end)], end)
            for end in location_interval(free, se * slope, tails)
        )
        return Interval(*(np.where(se == 0, estimate, end)[()] for end in ends))


def entry_positions(params: Mapping[str, np.ndarray], names: tuple[str, ...]) -> np.ndarray:
    """Return where the entries of some parameters of a flat batch lie among those of all."""
    sizes = [math.prod(value.shape[1:]) for value in params.values()]
    return np.array([name in names for name in params]).repeat(sizes).nonzero()[0]


def flatten(params: Mapping[str, np.ndarray]) -> np.ndarray:
    """Lay the parameters of a flat batch end to end, in an array of shape ``(count, entries)``."""
    return np.concatenate([value.reshape(len(value), math.prod(value.shape[1:])) for value in params.values()], axis=1)


def unflatten(entries: np.ndarray, shapes: Mapping[str, tuple[int, ...]], leading: tuple[int, ...]) -> dict[str, Any]:
    """Invert `flatten`, and give the batch the shape ``leading``."""
    parts, start = {}, 0
    for name, shape in shapes.items():
        stop = start + math.prod(shape)
        parts[name], start = entries[..., start:stop].reshape((*leading, *shape))[()], stop
    return parts


class Linearised(NamedTuple):
    """Functions' values ``(count, size)`` and slopes ``(count, size, entries)``; NaN slopes mean no standard error."""

    values: np.ndarray
    slopes: np.ndarray

    def variances(self, cov: np.ndarray) -> np.ndarray:
        """Return the delta method's variances, without forming the covariances."""
        return np.maximum(np.einsum("mqi,mqi->mq", self.slopes @ _known_part(cov), self.slopes), 0)

    def covariance(self, cov: np.ndarray) -> np.ndarray:
        """Return the delta method's covariance matrices."""
        return self.slopes @ _known_part(cov) @ self.slopes.swapaxes(1, 2)


def linearise(targets: Mapping[str, Target], params: Mapping[str, np.ndarray], cov: np.ndarray) -> Linearised:
    """Evaluate the targets at a flat batch of estimates whose entries have the covariance ``cov``."""
    variances = np.einsum("mii->mi", cov)
    values, slopes = [], []
    for target in targets.values():
        taken = entry_positions(params, target.names)
        value, slope = _linearise_one(target, {name: params[name] for name in target.names}, variances[:, taken])
        values.append(value)
        slopes.append(np.zeros((*value.shape, cov.shape[-1])))
        slopes[-1][..., taken] = slope
    return Linearised(np.hstack(values), np.hstack(slopes))


def _linearise_one(target: Target, params: Mapping[str, np.ndarray], variances: np.ndarray) -> Linearised:
    values, slopes = target.linearise(params)
    rows = np.flatnonzero(~np.isfinite(variances).all(axis=1))
    if rows.size:
        # A zero slope at an edge (p² at 0) does not show that an entry is unused; one at an ordinary value does.
        unknown, point = ~np.isfinite(variances[rows]), flatten(params)[rows]
        ordinary = np.where(unknown, _ORDINARY_VALUE / np.sqrt(1 + np.arange(point.shape[1])), point)
        shapes = {name: value.shape[1:] for name, value in params.items()}
        other_values, other_slopes = target.linearise(unflatten(ordinary, shapes, rows.shape))
        moves = (other_slopes != 0) | (np.abs(slopes[rows]) > 0)
        uses_unknown = (moves & unknown[:, None]).any(axis=2)
        values[rows] = np.where(np.isnan(values[rows]) & ~uses_unknown, other_values, values[rows])
        # A comparison would turn a missing estimate into an ordinary 0.
        values[rows[np.isnan(point).all(axis=1)]] = np.nan
        slopes[rows] = np.where(uses_unknown[..., None], np.nan, other_slopes)
    slopes = np.where(variances[:, None] == 0, 0.0, slopes)
    slopes[~np.isfinite(values) | ~np.isfinite(slopes).all(axis=2)] = np.nan
    return Linearised(values, slopes)


def _known_part(cov: np.ndarray) -> np.ndarray:
    is_known = np.isfinite(np.einsum("mii->mi", cov))
    return cov if is_known.all() else np.where(is_known[:, :, None] & is_known[:, None, :], cov, 0.0)
