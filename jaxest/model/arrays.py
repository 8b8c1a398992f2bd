"""Turn whatever holds the user's numbers into NumPy arrays, without copying those that already are."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jaxest.model.devices import library_of
from jaxest.model.origin import show, subscript, table_cell

Locate = Callable[[tuple[int, ...]], str]
"""Gives the user's name for a position in an array."""

_WRITTEN_NUMBER = re.compile(r"[\s$€£(]*[-+−]?[\s$€£]*[.,]?\d[\d\s.,'’]*([eE][-+]?\d+)?[\s$€£%)-]*")
_NUMBER_KINDS = "fiub"


@dataclass(frozen=True, eq=False)
class Ragged:
    """Datasets of any lengths, stored end to end."""

    values: np.ndarray
    lengths: np.ndarray


def first_rows(lengths: np.ndarray) -> np.ndarray:
    """Return where each dataset starts when they are stored end to end."""
    return np.cumsum(lengths) - lengths


def first_true(mask: np.ndarray) -> tuple[int, ...]:
    """Return the position of the first true entry."""
    return tuple(int(i) for i in np.unravel_index(np.argmax(mask), np.shape(mask)))


def any_in_row(mask: np.ndarray, leading_ndim: int) -> Any:
    """Reduce a mask over the axes that belong to one observation."""
    return mask if mask.ndim == leading_ndim else mask.any(axis=tuple(range(leading_ndim, mask.ndim)))


def is_table(value: Any) -> bool:
    """Tell a DataFrame without importing pandas."""
    return hasattr(type(value), "columns")


def is_pandas(value: Any) -> bool:
    """Tell a Series or DataFrame without importing pandas."""
    return hasattr(type(value), "iloc")


def looks_like_number(text: str) -> bool:
    """Return whether text is a number in some locale's spelling, such as "1,5" or "$1,200"."""
    return _WRITTEN_NUMBER.fullmatch(text) is not None


def as_numbers(value: Any, name: str) -> np.ndarray | Ragged:
    """Return `value` as a real or boolean array, masked if it was, or as `Ragged` if its rows differ in length.

    Missing values become NaN. Anything else that is not a number is an error that names its place in `name`.
    """
    if type(value) is np.ndarray and value.dtype.kind in _NUMBER_KINDS:
        return value
    if is_pandas(value):
        return table_numbers(value, name)
    if isinstance(value, Mapping | Set | Iterator):
        raise TypeError(f"{name} must be an array or a list of numbers, got a {type(value).__name__}. Pass a list.")
    if isinstance(value, list | tuple):
        if any(map(_is_container, set(map(type, value)))):
            return _stack(value, name)
        array = np.asarray(value)
        if array.dtype.kind in "US":  # NumPy would spell the numbers as text too, hiding which entry was.
            array = np.asarray(value, dtype=object)
    else:
        array = value if isinstance(value, np.ma.MaskedArray) else np.asarray(value)
    if array.dtype == object and array.ndim == 1 and any(map(_is_container, set(map(type, array)))):
        return _stack(array, name)
    return _real(array, partial(subscript, name))


def as_array(value: Any, name: str) -> np.ndarray:
    """Like `as_numbers`, for a value that cannot be ragged."""
    array = as_numbers(value, name)
    if isinstance(array, Ragged):
        raise ValueError(
            f"{name} holds arrays of unequal length. Only y and what goes with each dataset may be ragged."
        )
    return array


def table_numbers(table: Any, name: str) -> np.ndarray:
    """Return a Series as a vector, or a DataFrame as a matrix, of numbers."""
    if table.ndim == 2:
        columns = [table_numbers(column, name) for _, column in table.items()]
        return np.column_stack(columns) if columns else np.empty(table.shape)

    def locate(position: tuple[int, ...]) -> str:
        label = table.index[position[0]]
        return f"{name}, row {show(label)}" if table.name is None else table_cell(table.name, label)

    array = table.to_numpy()
    if array.dtype == object:
        array = np.where(table.isna().to_numpy(), np.nan, array)
    return _real(array, locate)


def _is_container(kind: type) -> bool:
    return hasattr(kind, "__len__") and not issubclass(kind, str | bytes)


def _stack(items: Any, name: str) -> np.ndarray | Ragged:
    parts: list[np.ndarray] = []
    for i, item in enumerate(items):
        part = as_numbers(item, f"{name}[{i}]")
        if isinstance(part, Ragged):
            raise ValueError(
                f"{name}[{i}] holds arrays of unequal length, but only whole datasets may differ in length. "
                "Pass one flat list of datasets."
            )
        parts.append(part)
    join = np.ma.concatenate if any(isinstance(part, np.ma.MaskedArray) for part in parts) else np.concatenate
    if len({part.shape for part in parts}) == 1:
        return join([part[None] for part in parts])
    # An empty list has no event axes to compare.
    filled = [(i, part) for i, part in enumerate(parts) if part.shape != (0,)]
    first, model = filled[0]
    for i, part in enumerate(parts):
        if part.ndim == 0 or (part.shape != (0,) and part.shape[1:] != model.shape[1:]):
            other = first if i != first else next(j for j, item in enumerate(parts) if item.shape != part.shape)
            raise ValueError(
                f"{name}[{i}] has shape {part.shape} but {name}[{other}] has shape {parts[other].shape}. "
                "Pass one array per dataset; they may differ only in their first axis."
            )
    return Ragged(join([part for _, part in filled]), np.array([len(part) for part in parts]))


def _real(array: np.ndarray, locate: Locate) -> np.ndarray:
    kind = array.dtype.kind
    if kind in _NUMBER_KINDS:
        return array
    if array.dtype.names:
        raise TypeError(f"{locate(())} is a record array with fields {array.dtype.names}. Pass one field.")
    if kind == "V" or array.size == 0:  # JAX's narrow floats, such as bfloat16, are of kind "V".
        return array.astype(float)
    if isinstance(array, np.ma.MaskedArray):
        return np.ma.array(_real(np.ma.filled(array.astype(object), np.nan), locate), mask=array.mask)
    if kind in "mMc":
        raise _not_a_number(array, (0,) * array.ndim, locate)
    numbers = np.empty(array.shape)
    first_text = None
    for position, item in np.ndenumerate(array):
        try:
            numbers[position] = np.nan if _is_missing(item) else float(item)
        except (TypeError, ValueError):
            raise _not_a_number(array, position, locate) from None
        if first_text is None and isinstance(item, str | bytes) and item.strip():
            first_text = position
    # Reported last: the cell that made a whole column text is the one that the user must see.
    if first_text is not None:
        raise _not_a_number(array, first_text, locate)
    return numbers


def _is_missing(item: Any) -> bool:
    return item is None or type(item).__name__ == "NAType" or (isinstance(item, str) and not item.strip())


def _not_a_number(array: np.ndarray, position: tuple[int, ...], locate: Locate) -> Exception:
    item = array[position]
    if isinstance(item, str | bytes):
        return ValueError(f"{locate(position)} = {show(item)} is text, not a number. {_text_remedy(str(item))}")
    if array.dtype.kind in "mM" or hasattr(item, "isoformat") or hasattr(item, "total_seconds"):
        return ValueError(
            f"{locate(position)} = {item} is a date or a duration, not a number. "
            "Choose a unit, as in (end - start) / np.timedelta64(1, 'D')."
        )
    return ValueError(f"{locate(position)} = {show(item)} is not a real number. Pass real numbers.")


def _text_remedy(text: str) -> str:
    if looks_like_number(text):
        return (
            "Convert it with pandas.to_numeric, or read the file with the right decimal= and thousands=, "
            "as in pandas.read_csv(..., decimal=',')."
        )
    return (
        "If it marks a missing value, read the file with na_values=. If it is a category, compare with it to get "
        f"True and False (column == {text!r}) or, for a covariate, use a formula such as '~ C(column)'. "
        "Otherwise correct or remove it."
    )


def check_flags(flags: np.ndarray, locate: Locate) -> None:
    """Refuse flags other than 0, 1 and NaN."""
    if flags.dtype != bool:
        is_other = (flags != 0) & (flags != 1) & ~library_of(flags).isnan(flags)
        if is_other.any():
            position = first_true(is_other)
            value = flags.dtype.type(flags[position])
            raise ValueError(
                f"{locate(position)} = {show(value)} is not a flag. Pass True and False, or 1 and 0, "
                "for each observation: a comparison such as status == 2 makes them from other codes."
            )
