"""Calibrate the likelihood ratio for a parameter that is an end of the support, as θ is in U(0, θ).

The drop in log-likelihood at the true value is then a unit exponential, not half a chi-square on 1 degree of freedom.
With k other parameters, scaling it by (n − k)/n is exact for the uniform, the Pareto and the shifted exponential,
and in general right as n grows.
"""

from collections.abc import Callable

import numpy as np

from jaxest.engine.problem import Problem
from jaxest.engine.verdict import Maximum, Role
from jaxest.inference.constrained import neighbours
from jaxest.inference.interval import Tails
from jaxest.model.binding import covariate_names

Slopes = Callable[[np.ndarray], np.ndarray]  # From datasets to the gradients (datasets, goals, p) of some goals.

IRREGULAR = (
    "The support moves with the parameters, so the likelihood ratio is not chi-square, and it has a known law only "
    'for an end of the support on its own. Use fit.bootstrap(method="parametric"), or jx.intervals.cdf_pivot.'
)


def open_sides(problem: Problem, maximum: Maximum, index: np.ndarray) -> np.ndarray:
    """Return which way each coordinate can leave its wall: ±1, 0 if it has none, and NaN if the law does not hold."""
    is_wall = maximum.roles[index] == Role.WALL
    is_possible = np.isfinite(neighbours(problem, maximum.anchor[index], index))
    sides = np.where(is_possible.sum(axis=2) == 1, np.where(is_possible[..., 1], 1.0, -1.0), np.nan)
    # Each end of the support must have one coordinate to itself.
    is_simple = is_wall.sum(axis=1) <= (1 if covariate_names(problem.datasets) else 2)
    is_simple &= ~(is_wall & np.isnan(sides)).any(axis=1) & (shrinkage(problem, index) > 0)
    return np.where(is_wall, np.where(is_simple[:, None], sides, np.nan), 0.0)


def shrinkage(problem: Problem, index: np.ndarray) -> np.ndarray:
    """Return the factor that makes the drop a unit exponential."""
    return 1 - (problem.space.size - 1) / problem.datasets.n_obs[index]


def roots(
    problem: Problem, maximum: Maximum, index: np.ndarray, slopes: np.ndarray, regular: Tails, tails: Tails | None
) -> np.ndarray:
    """Return the cutoffs ``(datasets, goals, 2)`` for goals with these ``slopes``; NaN where none is valid.

    Without ``tails``, the ``regular`` cutoff is a height that needs no calibration.
    """
    sides, moves = open_sides(problem, maximum, index)[:, None], slopes != 0
    direction = np.where(moves & (sides != 0), np.sign(slopes) * sides, 0).sum(axis=2)
    direction[(moves & (sides != 0)).any(axis=2) & (moves.sum(axis=2) > 1)] = np.nan

    def pair(side: int) -> np.ndarray:
        if tails is None:
            return np.where(np.sign(regular) == side, regular, 0.0)
        near, far = tails[::side]
        if near == far:  # The truth is never past the estimate, so a two-sided interval starts there.
            near, far = 0.0, near + far
        with np.errstate(divide="ignore", invalid="ignore"):
            drops = -np.array([np.log1p(-near), np.log(far)])[::side] / shrinkage(problem, index)[:, None, None]
            return side * np.sqrt(2 * drops)

    direction = direction[..., None]
    return np.select([direction == 0, direction > 0, direction < 0], [np.array(regular), pair(1), pair(-1)], np.nan)
