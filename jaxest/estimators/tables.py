"""Results as pandas and xarray tables."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxest.engine.status import Status
from jaxest.estimators.selection import dataset_labels
from jaxest.model.cells import Cells

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from jaxest.estimators.result import Result

Columns = Mapping[str, Mapping[str, np.ndarray]]

_STATUS_NAMES = [status.name for status in Status]


def by_term(result: Result, values: Mapping[str, np.ndarray]) -> np.ndarray:
    """Lay out arrays shaped like ``result.params`` as one row per dataset and one column per term."""
    count, rank = math.prod(result.batch_shape), len(result.batch_shape)
    blocks = [np.reshape(values[name], (count, math.prod(like.shape[rank:]))) for name, like in result.params.items()]
    return np.hstack(blocks or [np.empty((count, 0))])


def tidy_frame(result: Result, columns: Columns) -> pd.DataFrame:
    """Return one row per dataset and term."""
    import pandas as pd

    terms, status = result.terms, np.ravel(result.status)
    table = {
        "term": pd.Categorical.from_codes(np.tile(np.arange(len(terms)), status.size), terms),
        **{name: by_term(result, values).ravel() for name, values in columns.items()},
        "status": pd.Categorical.from_codes(status.repeat(len(terms)), _STATUS_NAMES),
    }
    keys = {name: values.repeat(len(terms)) for name, values in _key_columns(result, [*table, "estimator"]).items()}
    return pd.DataFrame(keys | table, copy=False)


def labelled_arrays(result: Result, columns: Columns) -> xr.Dataset:
    """Return each column over the batch's dimensions and ``term``, and the status codes."""
    import xarray as xr

    terms, shape = result.terms, result.batch_shape
    keys = _key_columns(result, [*columns, "term", "status"])
    dims: list[Any]
    if result.coords:
        dims, coords = list(result.coords), dict(result.coords)
        if isinstance(result.coords, Cells):
            taken = {*columns, "term", "status"}
            named = result.coords.coordinates.coords.items()
            coords = {f"group_{name}" if name in taken else name: values.variable for name, values in named}
    else:
        dims = list(keys) if len(keys) == len(shape) == 1 else _axis_names(len(shape))
        labelled = {} if result.labels is None else keys
        coords = {name: (dims, np.reshape(np.asarray(values), shape)) for name, values in labelled.items()}
    arrays: dict[str, Any] = {
        name: ([*dims, "term"], by_term(result, values).reshape(*shape, len(terms))) for name, values in columns.items()
    }
    flags = {"flag_values": [int(status) for status in Status], "flag_meanings": " ".join(_STATUS_NAMES)}
    return xr.Dataset({**arrays, "status": (dims, result.status, flags)}, {**coords, "term": terms})


def _axis_names(rank: int) -> list[str]:
    return ["dataset"] if rank == 1 else [f"dataset_{axis}" for axis in range(rank)]


def _key_columns(result: Result, taken: list[str]) -> dict[Any, Any]:
    """Return the columns that tell datasets apart; a label named like another column gets a prefix."""
    labels, shape = dataset_labels(result), result.batch_shape
    if labels is None:
        return {name: axis.ravel() for name, axis in zip(_axis_names(len(shape)), np.indices(shape), strict=True)}
    unnamed = ["group"] if labels.nlevels == 1 else [f"group_{level}" for level in range(labels.nlevels)]
    names = [default if name is None else name for name, default in zip(labels.names, unnamed, strict=True)]
    return {
        f"group_{name}" if name in taken else name: labels.get_level_values(level) for level, name in enumerate(names)
    }
