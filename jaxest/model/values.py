"""Values that users give for parameters: `fixed`, `start`, and points at which to evaluate."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxest.distributions.conditions import describe
from jaxest.model.datasets import Datasets
from jaxest.model.model import Model
from jaxest.model.param import Param


def per_dataset(model: Model, batch_shape: tuple[int, ...], values: Any, argument: str) -> dict[str, np.ndarray]:
    """Return each named parameter's value for each dataset, (count, *shape), once it has been checked."""
    if values is None:
        return {}
    if not isinstance(values, Mapping):
        raise TypeError(
            f"{argument}={values!r} must be a dict of values by name; the parameters are {list(model.params)}."
        )
    found = {}
    for name, value in values.items():
        if name not in model.params:
            raise ValueError(f"{argument} names {name!r}, which is not a parameter. Choose from {list(model.params)}.")
        param, where = model.params[name], f"{argument}[{name!r}]"
        try:
            array = np.asarray(value, float)
        except (TypeError, ValueError):
            raise TypeError(f"{where}={value!r} must be a number or an array of numbers.") from None
        if array.shape not in (param.shape, batch_shape + param.shape):
            each = f", or {batch_shape + param.shape} for a value per dataset" if batch_shape else ""
            raise ValueError(f"{where} has shape {array.shape}; give it the shape {param.shape}{each}.")
        if not (is_allowed := _is_allowed(param, array)).all():
            raise ValueError(
                f"{where} holds {array[~is_allowed][0]}, but must be among the {describe(param.constraint)}."
            )
        found[name] = np.broadcast_to(array, batch_shape + param.shape).reshape(-1, *param.shape)
    return found


def fixed_values(model: Model, datasets: Datasets, fixed: Any) -> dict[str, np.ndarray]:
    """Return the values of the parameters that are held."""
    return per_dataset(model, datasets.batch_shape, fixed, "fixed")


def _is_allowed(param: Param, values: np.ndarray) -> np.ndarray:
    """The ends of an interval are allowed, so that an estimate on the boundary can be given back."""
    if not (param.is_interval or param.is_integer):
        return np.asarray(param.constraint(values))
    low, high = param.ends
    return np.asarray((values >= low) & (values <= high) & (values == np.floor(values) if param.is_integer else True))
