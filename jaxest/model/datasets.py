"""`Datasets`: the engine's view of the data, as a flat batch of named columns."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from jaxest.model import faults
from jaxest.model.arrays import first_rows
from jaxest.model.data import Data
from jaxest.model.devices import DeviceColumn, as_column, as_stored
from jaxest.model.layout import Layout, build_columns, constant, origin_of, sum_by_dataset
from jaxest.model.origin import HIGH, INTERVAL, LEFT, LOW, MASKS, RIGHT, UPPER, WEIGHTS, Origin, Y, show

__all__ = ["HIGH", "INTERVAL", "LEFT", "LOW", "MASKS", "RIGHT", "UPPER", "WEIGHTS", "Datasets", "Y", "as_datasets"]

# Rows scanned for faults at a time, which bounds the memory that the scan takes.
_SCAN_ROWS = 1 << 18


@dataclass(frozen=True, eq=False, repr=False)
class Datasets:
    """A batch of datasets, numbered flat. Columns keep the user's dtype and are views of the user's arrays.

    Attributes
    ----------
    batch_shape, count, event_shape
        The shape of the batch, its size, and the shape of one observation.
    lengths
        The number of rows in each dataset, those of weight 0 included.
    offsets
        None if the batch is rectangular. Otherwise datasets are stored end to end, and start at these rows.
    columns
        Arrays of shape ``(count, n, ...)``, or ``(total_rows, ...)`` in a ragged batch: the covariates, `Y`, and
        where needed `WEIGHTS`, the masks `RIGHT`, `LEFT` and `INTERVAL`, `UPPER`, and the truncation ends `LOW` and
        `HIGH`. `Y` is a censored row's finite end, or an interval's lower one; `UPPER` equals `Y` outside intervals.
        Rows of weight 0 may hold anything. A column on an accelerator is a `DeviceColumn`.
    shared
        Covariates of shape ``(n, ...)`` that all datasets use.
    dropped
        The number of rows in each dataset whose weight was set to 0 because they were missing or masked.
    labels, coords
        A pandas Index with one label per dataset, and each batch axis's xarray dimension and coordinate, if any.
    column_names
        The names along a covariate's last axis, where it had them.
    origin, positions
        For messages: the user's names for cells, and each dataset's place in the user's batch if it has moved.
    """

    batch_shape: tuple[int, ...]
    count: int
    event_shape: tuple[int, ...]
    lengths: np.ndarray
    offsets: np.ndarray | None
    columns: dict[str, np.ndarray]
    shared: dict[str, np.ndarray]
    dropped: np.ndarray
    labels: Any = None
    coords: dict[Hashable, Any] | None = None
    column_names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    origin: Origin | None = None
    positions: np.ndarray | None = None

    @property
    def n_obs(self) -> np.ndarray:
        """The sum of each dataset's weights."""
        if WEIGHTS in self.columns:
            return sum_by_dataset(as_stored(self.columns[WEIGHTS]), self.lengths)
        return self.lengths.astype(float)

    def rows(self, index: int) -> dict[str, np.ndarray]:
        """Return one dataset's columns and the shared covariates, as float64 apart from the boolean masks."""
        where: int | slice = index
        if self.offsets is not None:
            where = slice(self.offsets[index], self.offsets[index] + self.lengths[index])
        arrays = {key: column[where] for key, column in self.columns.items()} | self.shared
        return {key: np.asarray(array, bool if key in MASKS else float) for key, array in arrays.items()}

    def take(self, indices: Any) -> Datasets:
        """Return the datasets at these flat indices, which may repeat, as a one-dimensional batch."""
        indices = np.asarray(indices, np.intp).reshape(-1)
        lengths = self.lengths[indices]
        indices = indices % max(self.count, 1)
        if self.offsets is None:
            offsets = None
            columns = {key: _take_rectangular(column, indices) for key, column in self.columns.items()}
        else:
            offsets = first_rows(lengths)
            rows = np.repeat(self.offsets[indices] - offsets, lengths) + np.arange(lengths.sum())
            columns = {key: column[rows] for key, column in self.columns.items()}
        return replace(
            self,
            batch_shape=indices.shape,
            count=len(indices),
            lengths=lengths,
            offsets=offsets,
            columns=columns,
            dropped=self.dropped[indices],
            labels=None if self.labels is None else self.labels[indices],
            coords=None,
            origin=self.origin or Origin(self.batch_shape),
            positions=indices if self.positions is None else self.positions[indices],
        )

    def with_columns(self, columns: Mapping[str, np.ndarray]) -> Datasets:
        """Return the same datasets with columns added or replaced; they must be laid out as `columns` are."""
        return replace(self, columns=self.columns | {key: as_column(column) for key, column in columns.items()})

    def excerpt(self, index: int, rows: np.ndarray) -> Datasets:
        """Return some rows of one dataset of a rectangular batch, as a batch of one."""
        return replace(
            self,
            batch_shape=(1,),
            count=1,
            lengths=np.array([len(rows)]),
            columns={key: as_column(_one(column, index)[:, rows]) for key, column in self.columns.items()},
            shared={name: array[rows] for name, array in self.shared.items()},
        )

    def on_host(self) -> Datasets:
        """Return the datasets with NumPy columns, for work that would otherwise fetch them again and again."""
        fetched = {key: np.asarray(column) for key, column in self.columns.items() if isinstance(column, DeviceColumn)}
        return self.with_columns(fetched) if fetched else self

    def filled(self, name: str, indices: slice | np.ndarray, out: np.ndarray) -> Any:
        """Return ``out`` after `fill` or, for a column on an accelerator, an array like it that is made there."""
        if isinstance(column := self.columns[name], DeviceColumn):
            return column.select(indices).padded(len(out), out.shape[1], out.dtype)
        self.fill(name, indices, out)
        return out

    def fill(self, name: str, indices: slice | np.ndarray, out: np.ndarray) -> None:
        """Copy a column of k datasets into ``out[:k]``, of shape ``(k, padded_length, ...)``, converting its dtype.

        A dataset is padded with copies of its first row, or with zeros if it has none.
        """
        column = self.columns[name]
        if self.offsets is None:
            block = column[_as_slice(indices)]
            k, n = block.shape[:2]
            np.copyto(out[:k, :n], block, casting="unsafe")
            if n < out.shape[1]:
                np.copyto(out[:k, n:], block[:, :1] if n else 0, casting="unsafe")
            return
        lengths = self.lengths[indices]
        filled = out[: len(lengths)]
        if len(column):
            steps = np.arange(out.shape[1])
            rows = steps * (steps < lengths[:, None])
            rows += self.offsets[indices][:, None]
            # An empty last dataset starts past the end, hence the clipping.
            np.copyto(filled, column.take(rows, axis=0, mode="clip"), casting="unsafe")
        filled[lengths == 0] = 0

    def faulty(self) -> np.ndarray:
        """Return which datasets have a `fault`."""
        is_faulty = np.empty(self.count, bool)
        step = max(1, _SCAN_ROWS * self.count // max(1, int(self.lengths.sum())))
        shared = {name: array[None] for name, array in self.shared.items()}
        for start in range(0, self.count, step):
            block = where = slice(start, start + step)
            lengths = self.lengths[block]
            if self.offsets is not None:
                where = slice(self.offsets[start], self.offsets[start] + lengths.sum())
            columns = {key: column[where] for key, column in self.columns.items()} | shared
            rows_shape = columns[Y].shape[: 2 if self.offsets is None else 1]
            broken = sum_by_dataset(faults.broken_rows(columns, rows_shape), lengths)
            counted = sum_by_dataset(faults.counted_rows(columns, rows_shape), lengths)
            is_faulty[block] = (broken > 0) | (counted == 0)
        return is_faulty

    def fault(self, index: int) -> str | None:
        """Return what makes a dataset invalid for any model, with the row, the value and the remedy, or None."""
        rows, length, dropped = self.rows(index), self.lengths[index], self.dropped[index]
        if length == 0:
            return "The dataset is empty. Pass at least one observation."
        if dropped == length:
            return f"The dataset is empty: all of its {length} rows are missing. Pass at least one complete row."
        if not faults.counted_rows(rows, (length,)).any():
            return "The dataset is empty: every row has weight 0, is missing or is open at both ends. Add observations."
        return faults.explain(rows, partial(self._cell, index, rows), self._has_intervals)

    def describe_row(self, index: int, row: int) -> str:
        """Return an observation as the user knows it: "y[2] = -0.3" or "column 'hours', row 17 = -0.3"."""
        rows = self.rows(index)
        return f"{self._cell(index, rows, Y, row)} = {show(rows[Y][row])}"

    @property
    def _has_intervals(self) -> bool:
        return self.origin is not None and Y in self.origin.arguments

    def _cell(self, index: int, rows: Mapping[str, np.ndarray], key: str, row: int, entry: tuple[int, ...] = ()) -> str:
        if key == Y and self._has_intervals and LEFT in rows and rows[LEFT][row]:
            key = UPPER
        dataset = index % self.count if self.positions is None else self.positions[index]
        return (self.origin or Origin(self.batch_shape)).cell(key, None if key in self.shared else dataset, row, entry)


def _as_slice(indices: slice | np.ndarray) -> slice | np.ndarray:
    """A long run of consecutive datasets is read without a copy."""
    if isinstance(indices, slice) or len(indices) < 64 or indices[0] < 0 or (np.diff(indices) != 1).any():
        return indices
    return slice(indices[0], indices[-1] + 1)


def _one(column: np.ndarray, index: int) -> Any:
    return column.select(index).gathered() if isinstance(column, DeviceColumn) else column[index, None]


def _take_rectangular(column: np.ndarray, indices: np.ndarray) -> Any:
    if isinstance(column, DeviceColumn):
        return column.select(indices)
    if len(column) == 1 or (len(column) and column.strides[0] == 0):  # All datasets are alike: nothing to copy.
        return np.broadcast_to(column[0], (len(indices), *column.shape[1:]))
    return column[indices]


def as_datasets(data: Any, event_ndim: int) -> Datasets:
    """Lay out `data` for a model whose observations have `event_ndim` axes.

    `data` is a `Data`, a bare response or a `Datasets`. Shapes are checked here; the values of `y` and of the
    covariates are not read, unless missing ones are to be dropped or they are interval ends.
    """
    if isinstance(data, Datasets):
        return data
    if type(data) is np.ndarray and event_ndim == 0 and data.dtype.kind == "f" and data.ndim in (1, 2):
        # The commonest call has nothing to line up, and a small fit is short enough to notice the general path.
        count, n = len(data) if data.ndim == 2 else 1, data.shape[-1]
        if count and n > 1:
            columns = {Y: data.reshape(count, n)}
            return Datasets(data.shape[:-1], count, (), constant(n, count), None, columns, {}, constant(0, count))
    inputs = (data if isinstance(data, Data) else Data(data)).inputs
    layout = Layout.of(inputs, event_ndim)
    if (
        not isinstance(data, Data)
        and event_ndim == 0
        and len(layout.batch_shape) == 1
        and layout.rows_shape[1:] == (1,)
    ):
        raise ValueError(
            f"y of shape {layout.rows_shape} is ambiguous. Pass np.ravel(y) for one dataset of {layout.rows_shape[0]} "
            "observations, or jx.Data(y) for that many datasets of one observation."
        )
    origin = origin_of(inputs, layout)
    columns, shared, dropped = build_columns(inputs, layout, origin)
    return Datasets(
        batch_shape=layout.batch_shape,
        count=len(layout.lengths),
        event_shape=layout.event_shape,
        lengths=layout.lengths,
        offsets=origin.row_offsets if len(layout.rows_shape) == 1 else None,
        columns=columns,
        shared=shared,
        dropped=dropped,
        labels=inputs.labels,
        coords=inputs.coords,
        column_names=inputs.column_names,
        origin=origin,
    )
