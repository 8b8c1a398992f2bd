"""Find data that crowd where their fitted density does not. A rival maximum would have to gain its height there."""

import dataclasses

import jax
import numpy as np
from jax import Array
from scipy import special

from jaxest.engine.block import Block
from jaxest.engine.objective import Objective
from jaxest.engine.problem import Problem
from jaxest.engine.search import response_quantiles
from jaxest.model.datasets import Y, as_datasets

_WINDOWS, _FEWEST_ROWS = 10, 60
_LEVELS = np.linspace(0, 1, _WINDOWS + 1)
_FALSE_ALARMS = 1e-5  # The chance of one in each window, if the model is true.
_LEAST_EXCESS = 1.5  # Long real data fit no model exactly.


def can_tell(problem: Problem, index: np.ndarray) -> np.ndarray:
    """Return which datasets are plain samples, long enough for crowding to show."""
    datasets = problem.datasets
    return (datasets.lengths[index] >= _FEWEST_ROWS) & ([*datasets.columns, *datasets.shared] == [Y])


def crowds(problem: Problem, index: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """Return whether a tenth of a dataset is seen to lie far closer together than the model at θ allows."""
    datasets, is_crowded = problem.datasets, can_tell(problem, index) & np.isfinite(theta).all(axis=1)
    if not (rows := np.flatnonzero(is_crowded)).size:
        return is_crowded
    index = index[rows]
    deciles = response_quantiles(problem, index, _LEVELS)
    given = {name: x[index] for name, x in problem.given.items()}
    at_deciles = dataclasses.replace(problem, datasets=as_datasets(deciles, 0), given=given)
    logs = at_deciles.run(_log_densities, theta[rows])
    lengths, which = np.unique(datasets.lengths[index], return_inverse=True)
    # Under the model, n times the probability between order statistics k apart is near a gamma variable of shape k.
    least = np.minimum(special.gammaincinv(lengths / _WINDOWS, _FALSE_ALARMS) / lengths, 1 / _WINDOWS / _LEAST_EXCESS)
    with np.errstate(all="ignore"):
        chances = np.diff(deciles) * np.exp(np.maximum(logs[:, 1:], logs[:, :-1]))
    is_crowded[rows] = ~(chances > least[which, None]).all(axis=1)
    return is_crowded


def at_the_crowd(problem: Problem, index: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Return ``start`` with the location and scale, if it lacks them, of each dataset's densest fifth."""
    deciles = response_quantiles(problem, index, _LEVELS)
    rows, first = np.arange(len(index)), (deciles[:, 2:] - deciles[:, :-2]).argmin(axis=1)
    found = {"loc": deciles[rows, first + 1], "scale": deciles[rows, first + 2] - deciles[rows, first]}
    theta = start.copy()
    for name in found.keys() & problem.space.params.keys():
        theta[:, problem.space.slices[name]] = problem.space.free(name, found[name])
    return np.where(np.isnan(start) & np.isfinite(theta), theta, start)


def _log_densities(objective: Objective, block: Block, theta: Array) -> Array:
    deciles = {Y: block.columns[Y][:, : _WINDOWS + 1]}
    return jax.vmap(jax.vmap(objective.row, (None, None, 0)))(theta, block.given, deciles)
