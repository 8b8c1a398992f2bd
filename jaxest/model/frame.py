"""Read a long table into one dataset per group."""

from __future__ import annotations

import difflib
from collections.abc import Hashable, Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from jaxest.model.arrays import Ragged, check_flags, first_true, table_numbers
from jaxest.model.cleaning import stripped, with_stripped_headings, without_empty_rows
from jaxest.model.formula import design_matrix
from jaxest.model.inputs import Inputs
from jaxest.model.origin import ARGUMENTS, HIGH, LEFT, LOW, RIGHT, UPPER, Y, table_cell

_COLUMNS_SHOWN = 20


def read_frame(
    frame: Any, roles: Mapping[str, Any], covariates: Any, by: Any, flags_events: bool, missing: str
) -> Inputs:
    """Gather the columns that `roles` and `covariates` name; with `flags_events`, `RIGHT` names its opposite."""
    if not isinstance(frame, pd.DataFrame):
        kind = f"{type(frame).__module__.partition('.')[0]}.{type(frame).__name__}"
        raise TypeError(f"frame must be a pandas DataFrame, got a {kind}. Use pandas.DataFrame(...) or .to_pandas().")
    keys = [] if by is None else _as_list(by)
    table = without_empty_rows(_with_index_levels(with_stripped_headings(frame), keys))
    if len(table) == 0:
        raise ValueError(
            f"The table of shape {frame.shape} has no rows with values. Check how it was read or filtered."
        )
    order, lengths, labels = _group(table, keys, had_empty_rows=len(table) < len(frame))

    def arrange(values: np.ndarray) -> np.ndarray | Ragged:
        return values if lengths is None or values.ndim == 0 else Ragged(values[order], lengths)

    arguments = ARGUMENTS | {Y: "lower" if UPPER in roles else "y"} | ({RIGHT: "event"} if flags_events else {})
    values, sources = {}, {}
    for key, spec in roles.items():
        if key in (LOW, HIGH) and isinstance(spec, Real):
            values[key] = np.asarray(float(spec))
            continue
        values[key] = _numbers(table, spec, arguments[key], allows_list=key == Y)
        sources[key] = tuple(_as_list(spec))
        if key in (RIGHT, LEFT):
            check_flags(values[key], partial(_cell, table, spec))
    if flags_events:
        values[RIGHT] = ~values[RIGHT] if values[RIGHT].dtype == bool else 1 - values[RIGHT]

    regressors, column_names = {}, {}
    for name, spec in _covariate_specs(covariates).items():
        if isinstance(spec, str) and "~" in spec and spec not in table.columns:
            regressors[name], column_names[name] = design_matrix(table, spec, name)
            sources[name] = column_names[name]
            continue
        regressors[name] = _numbers(table, spec, f"covariates[{name!r}]", allows_list=True)
        sources[name] = tuple(_as_list(spec))
        if regressors[name].ndim == 2:
            column_names[name] = tuple(map(str, sources[name]))

    return Inputs(
        roles={key: arrange(array) for key, array in values.items()},
        covariates={name: arrange(array) for name, array in regressors.items()},
        missing=missing,
        batch_shape=() if lengths is None else lengths.shape,
        labels=labels,
        row_labels=table.index[order],
        column_names=column_names,
        table_columns=sources,
    )


def _cell(table: Any, column: Any, position: tuple[int, ...]) -> str:
    return table_cell(column, table.index[position[0]])


def _as_list(spec: Any) -> list[Any]:
    return list(spec) if isinstance(spec, list | pd.Index) else [spec]


def _covariate_specs(covariates: Any) -> Mapping[str, Any]:
    if covariates is None:
        return {}
    if isinstance(covariates, Mapping):
        return covariates
    if isinstance(covariates, list | tuple | pd.Index):
        return {column: column for column in covariates}
    raise TypeError(
        f"covariates must map the model's argument names to columns or formulas, got {covariates!r}. "
        "Pass covariates={'X': '~ age + C(ward)'}, or a list of columns."
    )


def _column(table: pd.DataFrame, name: Any, argument: str) -> pd.Series:
    if not isinstance(name, Hashable):
        raise TypeError(
            f"{argument} must name a column, got a {type(name).__name__}. "
            "Add the values to the table with frame.assign(...), and pass that column's name."
        )
    if name not in table.columns:
        raise ValueError(f"{argument} names the column {name!r}, which is not in the table. {_hint(table, name)}")
    if (column := table[name]).ndim > 1:
        raise ValueError(f"{argument} names {name!r}, but {column.shape[1]} columns have that name. Rename them.")
    return column


def _hint(table: pd.DataFrame, name: Any) -> str:
    headers = [str(column) for column in table.columns]
    listing = f"Its columns are {list(table.columns[:_COLUMNS_SHOWN])}{' and more' * (len(headers) > _COLUMNS_SHOWN)}."
    if any(separator in header and str(name) in header for header in headers for separator in ",;\t|"):
        return f"{listing} The header was not split: read the file with the right sep=."
    folded = {header.strip().casefold(): header for header in headers}
    if close := difflib.get_close_matches(str(name).casefold(), folded, n=1, cutoff=0.7):
        return f"{listing} Did you mean {folded[close[0]]!r}?"
    return f"{listing} If these are not the file's headings, read it with the right skiprows=, header= and sep=."


def _numbers(table: pd.DataFrame, spec: Any, argument: str, allows_list: bool) -> np.ndarray:
    if allows_list and isinstance(spec, list | pd.Index) and len(spec):
        return np.column_stack([table_numbers(_column(table, name, argument), argument) for name in spec])
    return table_numbers(_column(table, spec, argument), argument)


def _with_index_levels(frame: pd.DataFrame, keys: list[Any]) -> pd.DataFrame:
    """Copy into columns the index levels that `keys` name."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    wanted = [key for key in keys if isinstance(key, Hashable) and key in levels]
    return frame.reset_index(wanted).set_axis(frame.index) if wanted else frame


def _group(table: pd.DataFrame, keys: list[Any], had_empty_rows: bool) -> tuple[Any, np.ndarray | None, Any]:
    """Return the order that brings each group's rows together, the groups' sizes and their labels."""
    if not keys:
        return slice(None), None, None
    columns = [_group_column(_column(table, key, "by"), had_empty_rows) for key in keys]
    groups = columns[0].groupby(columns, sort=True, observed=True)
    sizes = groups.size()
    return np.argsort(groups.ngroup().to_numpy(), kind="stable"), sizes.to_numpy(np.int64), sizes.index


def _group_column(column: pd.Series, had_empty_rows: bool) -> pd.Series:
    column = stripped(column)
    if (is_missing := column.isna().to_numpy()).any():
        raise ValueError(
            f"{_cell(column, column.name, first_true(is_missing))} is missing, so the row belongs to no "
            "group. Fill it in (with ffill() if each group is named only on its first row), or remove the row."
        )
    column = column.reset_index(drop=True)
    # One empty row is enough for pandas to read whole numbers as floats.
    if had_empty_rows and column.dtype.kind == "f" and (column % 1 == 0).all():
        return column.astype(np.int64)
    return column
