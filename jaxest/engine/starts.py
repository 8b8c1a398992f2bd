"""Starting values that the user gives, on the solver's scale."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxest.engine.blocks import buckets
from jaxest.engine.problem import Problem
from jaxest.model.datasets import Y
from jaxest.model.functions import ByName
from jaxest.model.likelihood import covariates_of
from jaxest.model.values import per_dataset

_INSIDE = 20.0  # A start at an end of its range, such as an earlier estimate, begins this far out instead.


def given_start(problem: Problem, start: Mapping[str, Any] | None) -> np.ndarray | None:
    """Return θ, (count, p), from ``start`` and then the model's own, with NaN for what neither gives."""
    model, space, shape = problem.model, problem.space, problem.datasets.batch_shape
    if start is None and model.start is None:
        return None
    own = (
        _from_function(problem, model.start)
        if isinstance(model.start, ByName)
        else per_dataset(model, shape, model.start, "The model's start")
    )
    theta = np.full((problem.datasets.count, space.size), np.nan)
    for name, values in (own | per_dataset(model, shape, start, "start")).items():
        if name in space.params:
            free = space.free(name, values)
            theta[:, space.slices[name]] = np.where(np.isinf(free), np.copysign(_INSIDE, free), free)
    return theta


def _from_function(problem: Problem, function: ByName) -> dict[str, np.ndarray]:
    datasets, params = problem.datasets, problem.model.params
    found: dict[str, np.ndarray] = {}
    for length, index in buckets(datasets, None, is_padded=False):
        index = np.arange(datasets.count) if index is None else index
        rows = 1 + (datasets.offsets is None)
        columns = {
            name: datasets.filled(name, index, np.empty((len(index), length, *x.shape[rows:])))
            for name, x in {Y: datasets.columns[Y], **covariates_of(datasets.columns)}.items()
        }
        values = jax.vmap(lambda own: function(own | datasets.shared))(columns)
        if not isinstance(values, Mapping) or not values.keys() <= params.keys():
            raise ValueError(f"The model's start must return a dict of values for some of {list(params)}.")
        for name, value in values.items():
            found.setdefault(name, np.empty((datasets.count, *params[name].shape)))[index] = value
    return found
