"""Read an xarray DataArray into one dataset per cell."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from jaxest.model.arrays import as_array
from jaxest.model.cells import Cells
from jaxest.model.inputs import Inputs
from jaxest.model.origin import ARGUMENTS, Y


def read_grid(
    array: Any,
    dim: Hashable,
    event_dims: Sequence[Hashable],
    options: Mapping[str, Any],
    covariates: Mapping[str, Any],
    missing: str,
) -> Inputs:
    """Order the axes of `array` as batch, `dim`, event, and match the options and covariates to them by name."""
    batch_dims, named = split_dims(array, dim, event_dims)
    leading = (*batch_dims, dim)
    roles = {Y: as_array(array.transpose(*batch_dims, *named), "y")}
    for key, value in options.items():
        roles[key] = _ordered(_matched(value, array, ARGUMENTS[key]), leading, ARGUMENTS[key])
    own, shared, column_names = {}, {}, {}
    for name, value in covariates.items():
        covariate = _matched(value, array, name)
        if dim in covariate.dims and set(covariate.dims).isdisjoint(batch_dims):
            shared[name] = _ordered(covariate, (dim,), name)
        else:
            own[name] = _ordered(covariate, leading, name)
        own_dims = [other for other in covariate.dims if other not in leading]
        if len(own_dims) == 1 and own_dims[0] in covariate.coords:
            column_names[name] = tuple(map(str, covariate[own_dims[0]].to_numpy()))
    return Inputs(
        roles={**roles},
        covariates={**own},
        shared=shared,
        missing=missing,
        batch_shape=tuple(array.sizes[name] for name in batch_dims),
        coords=Cells.of(array, batch_dims) or None,
        column_names=column_names,
    )


def split_dims(array: Any, dim: Hashable, event_dims: Sequence[Hashable]) -> tuple[tuple, tuple]:
    """Return the dimensions of the batch, and those of one dataset."""
    if not isinstance(array, xr.DataArray):
        raise TypeError(
            f"array must be an xarray DataArray, got a {type(array).__name__}. Of a Dataset, pass dataset['variable']."
        )
    event_dims = (event_dims,) if isinstance(event_dims, str) else tuple(event_dims)
    named = (dim, *event_dims)
    if any(not isinstance(name, Hashable) or name not in array.dims for name in named) or len(set(named)) < len(named):
        raise ValueError(
            f"dim={dim!r} and event_dims={event_dims} must be different dimensions of the array. "
            f"Choose from {array.dims}, or join several into one with array.stack(...)."
        )
    return tuple(name for name in array.dims if name not in named), named


def _matched(value: Any, array: xr.DataArray, name: str) -> xr.DataArray:
    """Return `value` as a DataArray whose coordinates are those of `array`."""
    if isinstance(value, str):
        if value not in array.coords:
            raise ValueError(f"{name} names the coordinate {value!r}, but the array has only {list(array.coords)}.")
        return array.coords[value]
    if not isinstance(value, xr.DataArray) and np.ndim(value):
        raise TypeError(
            f"{name} has shape {np.shape(value)} but no dimension names to match with {array.dims}. "
            "Pass xarray.DataArray(values, dims=...)."
        )
    try:
        return xr.align(array, xr.DataArray(value), join="exact", copy=False)[1]
    except ValueError as error:
        raise ValueError(
            f"{name} has other coordinates than the array: {error}. Match them with {name}.reindex_like(array)."
        ) from error


def _ordered(value: xr.DataArray, leading: tuple[Hashable, ...], name: str) -> np.ndarray:
    """Return the values with the `leading` dimensions first, of length 1 where `value` does not vary along them."""
    if value.ndim:
        value = value.expand_dims([dim for dim in leading if dim not in value.dims]).transpose(*leading, ...)
    return as_array(value, name)
