"""The keys of a dataset's columns, and the way back from a cell to the user's own name for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

import numpy as np

# No Python argument starts with "#", so these keys cannot clash with a covariate.
Y: Final = "y"
WEIGHTS: Final = "#weights"
RIGHT: Final = "#right"
LEFT: Final = "#left"
INTERVAL: Final = "#interval"
UPPER: Final = "#upper"
LOW: Final = "#low"
HIGH: Final = "#high"
MASKS: Final = (RIGHT, LEFT, INTERVAL)

ARGUMENTS: Final = {
    WEIGHTS: "weights",
    RIGHT: "right_censored",
    LEFT: "left_censored",
    UPPER: "upper",
    LOW: "truncation[0]",
    HIGH: "truncation[1]",
}


def show(value: Any) -> str:
    """Return a value as the user would type it, without NumPy's wrapping."""
    if isinstance(value, np.floating):
        return str(value)
    return repr(value.tolist() if isinstance(value, np.generic | np.ndarray) else value)


def subscript(name: str, position: Sequence[Any]) -> str:
    """Return ``name[i, j]``, or the bare name of a scalar."""
    return f"{name}[{', '.join(map(str, position))}]" if len(position) else name


def table_cell(column: Any, row_label: Any) -> str:
    """Return the words for one cell of a table."""
    return f"column {show(column)}, row {show(row_label)}"


@dataclass(frozen=True, eq=False)
class Origin:
    """Where the values came from, kept only to word messages.

    Attributes
    ----------
    batch_shape
        The batch as the user gave it.
    arguments
        The argument that each key came from, where it is not the usual one.
    columns
        For a table, the column or columns that each key came from.
    row_labels, row_offsets
        The index of the table or Series in order of dataset, and each dataset's first place in it.
    is_nested
        Whether the datasets came as a list of arrays.
    """

    batch_shape: tuple[int, ...] = ()
    arguments: Mapping[str, str] = field(default_factory=dict)
    columns: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    row_labels: Any = None
    row_offsets: np.ndarray | None = None
    is_nested: bool = False

    def argument(self, key: str) -> str:
        """Return the name of the argument that `key` came from."""
        return self.arguments.get(key) or ARGUMENTS.get(key, key)

    def cell(self, key: str, dataset: int | None, row: int, entry: tuple[int, ...] = ()) -> str:
        """Name `entry` of one row of a column; `dataset` is a flat index, or None for a shared covariate."""
        name = self.argument(key)
        if self.row_labels is not None:
            first = 0 if self.row_offsets is None or dataset is None else self.row_offsets[dataset]
            label = self.row_labels[first + row]
            columns = self.columns.get(key, ())
            if entry and columns:
                return table_cell(columns[entry[0]], label)
            if columns:
                return table_cell(columns[0] if len(columns) == 1 else list(columns), label)
            return f"{subscript(name, entry)}, row {show(label)}"
        if dataset is None:
            return subscript(name, (row, *entry))
        if self.is_nested:
            return subscript(f"{name}[{dataset}]", (row, *entry))
        return subscript(name, (*np.unravel_index(dataset, self.batch_shape), row, *entry))
