"""Line the inputs up with the response, and turn flags, intervals and missing values into the engine's columns."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from jaxest.model.arrays import Ragged, any_in_row, check_flags, first_rows, first_true
from jaxest.model.devices import as_column, library_of, on_one_device
from jaxest.model.inputs import Inputs
from jaxest.model.origin import HIGH, INTERVAL, LEFT, LOW, RIGHT, UPPER, WEIGHTS, Origin, Y

Columns = dict[str, np.ndarray]


def constant(value: Any, *shape: int) -> np.ndarray:
    """Return a number or an array repeated along leading axes, as ``broadcast_to`` does at several times the cost."""
    entry = np.asarray(value, order="C")
    return np.ndarray(shape + entry.shape, entry.dtype, entry.tobytes(), 0, (0,) * len(shape) + entry.strides)


def sum_by_dataset(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Add up one value per row within each dataset, whether they are rectangular or stored end to end."""
    if values.ndim == 2:
        return np.asarray(values.sum(axis=1, dtype=float))
    return np.bincount(np.repeat(np.arange(len(lengths)), lengths), values, minlength=len(lengths)).astype(float)


@dataclass(frozen=True, eq=False)
class Layout:
    """How the observations are stored: `rows_shape` is ``(count, n)``, or ``(total_rows,)`` if they are ragged."""

    batch_shape: tuple[int, ...]
    event_shape: tuple[int, ...]
    lengths: np.ndarray
    rows_shape: tuple[int, ...]

    @classmethod
    def of(cls, inputs: Inputs, event_ndim: int) -> Layout:
        """Split the response's axes into batch, observations and event."""
        y = inputs.roles[Y]
        if isinstance(y, Ragged):
            _check_event(y.values.shape[1:], event_ndim)
            count, longest = len(y.lengths), int(y.lengths.max())
            rows_shape = (count, longest) if count * longest == len(y.values) else (len(y.values),)
            return cls((count,), y.values.shape[1:], y.lengths, rows_shape)
        if inputs.batch_shape is not None:
            _check_event(y.shape[len(inputs.batch_shape) + 1 :], event_ndim)
        axis = y.ndim - event_ndim - 1
        if axis < 0:
            raise ValueError(
                f"y has shape {y.shape}, but needs an axis of observations"
                + (f" before the {event_ndim} of each observation" if event_ndim else "")
                + ". For a single observation pass [y]."
            )
        count = math.prod(y.shape[:axis])
        if count == 0:
            raise ValueError(f"y has shape {y.shape}, which holds no datasets. Pass at least one.")
        return cls(y.shape[:axis], y.shape[axis + 1 :], constant(y.shape[axis], count), (count, y.shape[axis]))

    def align(self, value: np.ndarray | Ragged, name: str, has_own_axes: bool) -> np.ndarray:
        """Return `value` with one entry per stored row."""
        if isinstance(value, Ragged):
            self._check_lengths(value.lengths, name)
            array, trailing = value.values, value.values.shape[1:]
        else:
            array = self._spread(value, name)
            trailing = value.shape[len(self.batch_shape) + 1 :]
        if trailing and not has_own_axes:
            raise ValueError(f"{name} has shape {array.shape}, but {self._expected()}. Pass one value per observation.")
        return array.reshape(self.rows_shape + trailing)

    def align_shared(self, value: np.ndarray, name: str) -> np.ndarray:
        """Return a shared covariate with one entry per observation."""
        if len(self.rows_shape) == 1:
            raise ValueError(
                f"{name} cannot be shared, because {self._expected()}. Pass one array per dataset in covariates=."
            )
        n = self.rows_shape[1]
        if value.ndim and len(value) != n:
            raise ValueError(
                f"shared {name} has shape {value.shape}, but {self._expected()}, so its first axis must have length "
                f"{n}. What differs between datasets belongs in covariates=."
            )
        return value if value.ndim else np.broadcast_to(value, (n,))

    def find(self, position: tuple[int, ...]) -> tuple[int, int]:
        """Return the dataset and the row at a position in a column."""
        if len(self.rows_shape) == 2:
            return position[0], position[1]
        dataset = int(np.searchsorted(np.cumsum(self.lengths), position[0], side="right"))
        return dataset, int(position[0] - self.lengths[:dataset].sum())

    def _spread(self, array: np.ndarray, name: str) -> np.ndarray:
        is_ragged = len(self.rows_shape) == 1
        leading = (*self.batch_shape, 1 if is_ragged else self.rows_shape[1])
        given, trailing = array.shape[: len(leading)], array.shape[len(leading) :]
        if given != leading:
            stretches = len(given) == len(leading) > 1 and all(g in (1, n) for g, n in zip(given, leading, strict=True))
            if array.ndim and not stretches:
                raise ValueError(f"{name} has shape {array.shape}, but {self._expected()}. {self._remedy(array, name)}")
            array = np.broadcast_to(array, leading + trailing)
        return np.repeat(np.asarray(array)[:, 0], self.lengths, axis=0) if is_ragged else array

    def _expected(self) -> str:
        if len(self.rows_shape) == 1:
            return f"y has {len(self.lengths)} datasets of {self.lengths.min()} to {self.lengths.max()} observations"
        return f"y has shape {(*self.batch_shape, self.rows_shape[1], *self.event_shape)}"

    def _remedy(self, array: np.ndarray, name: str) -> str:
        if len(self.rows_shape) == 1:
            return f"Pass a list of arrays as long as y's or, for one value per dataset, {name}[:, None]."
        remedy = f"Its leading axes must be {(*self.batch_shape, self.rows_shape[1])}."
        if self.batch_shape and len(array) == self.rows_shape[1]:
            remedy += f" For the same values in every dataset, pass {name}[{'None, ' * len(self.batch_shape)}...]"
            remedy += " or, for a covariate, use shared=."
        if self.batch_shape and array.shape == self.batch_shape:
            remedy += f" For one value per dataset, pass {name}[..., None]."
        return remedy

    def _check_lengths(self, lengths: np.ndarray, name: str) -> None:
        if (len(lengths),) != self.batch_shape:
            raise ValueError(f"{name} is a list of {len(lengths)} arrays, but {self._expected()}. Make them match.")
        if (differs := lengths != self.lengths).any():
            (i,) = first_true(differs)
            raise ValueError(
                f"{name}[{i}] has {lengths[i]} rows, but y[{i}] has {self.lengths[i]}. Pass one per observation."
            )


def _check_event(event_shape: tuple[int, ...], event_ndim: int) -> None:
    if len(event_shape) != event_ndim:
        raise ValueError(
            f"Each observation in y has shape {event_shape}, but the model's have {event_ndim} axes. A univariate "
            "model takes one number per observation; a multivariate one takes a list of columns, or event_dims=."
        )


def origin_of(inputs: Inputs, layout: Layout) -> Origin:
    """Collect what is needed to name a cell of `inputs`."""
    is_ragged = isinstance(inputs.roles[Y], Ragged)
    return Origin(
        batch_shape=layout.batch_shape,
        arguments={Y: "lower"} if UPPER in inputs.roles else {},
        columns=inputs.table_columns,
        row_labels=inputs.row_labels,
        row_offsets=first_rows(layout.lengths) if is_ragged else None,
        is_nested=is_ragged,
    )


def build_columns(inputs: Inputs, layout: Layout, origin: Origin) -> tuple[Columns, Columns, np.ndarray]:
    """Return the columns, the shared covariates and the number of rows dropped from each dataset."""
    if layout.event_shape and inputs.roles.keys() - {Y, WEIGHTS}:
        raise ValueError(
            f"Censoring and truncation need scalar observations, but the model's have shape {layout.event_shape}. "
            "Write them into the log-density instead."
        )
    columns, shared, gaps = _align_all(inputs, layout, origin)
    is_dropped: Any = np.False_
    if gaps:
        is_dropped = library_of(*gaps).broadcast_to(reduce(operator.or_, gaps), layout.rows_shape)
    _read_flags(columns, is_dropped, layout, origin)
    is_ignored = _split_intervals(columns, is_dropped) if UPPER in columns else is_dropped
    if is_ignored.any():
        # Booleans serve as weights of 0 and 1, in an eighth of the memory.
        columns[WEIGHTS] = _where(is_ignored, 0, columns[WEIGHTS]) if WEIGHTS in columns else ~is_ignored
    columns = {key: as_column(column) for key, column in columns.items()}
    if gaps:
        return columns, shared, sum_by_dataset(is_dropped, layout.lengths).astype(np.int64)
    return columns, shared, constant(0, len(layout.lengths))


def _align_all(inputs: Inputs, layout: Layout, origin: Origin) -> tuple[Columns, Columns, list[np.ndarray]]:
    """Return the aligned columns and shared covariates, and the masks of the rows to drop."""
    columns, shared, gaps = {}, {}, []
    for key, value in on_one_device(inputs.roles | inputs.covariates).items():
        align = partial(layout.align, name=origin.argument(key), has_own_axes=key == Y or key in inputs.covariates)
        values = value.values if isinstance(value, Ragged) else value
        parts = [_unmasked(values), *_gaps(values, inputs.missing)]
        columns[key], *masks = (align(Ragged(p, value.lengths) if isinstance(value, Ragged) else p) for p in parts)
        gaps += [any_in_row(mask, len(layout.rows_shape)) for mask in masks]
    for name, array in inputs.shared.items():
        shared[name] = layout.align_shared(_unmasked(array), name)
        gaps += [any_in_row(layout.align_shared(mask, name), 1) for mask in _gaps(array, inputs.missing)]
    # An end that is open in every row would only make the model evaluate tails for nothing.
    for key, open_end in ((LOW, -np.inf), (HIGH, np.inf)):
        end = inputs.roles.get(key)
        if isinstance(end, np.ndarray) and end.ndim == 0 and end == open_end:
            del columns[key]
    return columns, shared, gaps


def _unmasked(array: np.ndarray) -> np.ndarray:
    return array.data if isinstance(array, np.ma.MaskedArray) else array


def _is_nan(array: np.ndarray) -> np.ndarray:
    return library_of(array).isnan(array)


def _where(*arrays: Any) -> np.ndarray:
    return library_of(*arrays).where(*arrays)


def _gaps(array: np.ndarray, missing: str) -> list[np.ndarray]:
    masks = [np.ma.getmaskarray(array)] if isinstance(array, np.ma.MaskedArray) else []
    if missing == "drop" and array.dtype.kind == "f":
        masks.append(_is_nan(_unmasked(array)))
    return [mask for mask in masks if mask.any()]


def _read_flags(columns: Columns, is_dropped: Any, layout: Layout, origin: Origin) -> None:
    """Replace the censoring flags by boolean masks."""

    def locate(key: str, position: tuple[int, ...]) -> str:
        return origin.cell(key, *layout.find(position))

    for key in (RIGHT, LEFT):
        if key not in columns or columns[key].dtype == bool:
            continue
        flags = _where(is_dropped, 0, columns[key])
        check_flags(flags, partial(locate, key))
        # Where the response is missing too, that is the fault, and it is one dataset's alone.
        if (is_missing := _is_nan(flags)).any() and (is_missing := is_missing & ~_is_nan(columns[Y])).any():
            raise ValueError(
                f"{locate(key, first_true(is_missing))} is missing, so it is not known whether that observation is "
                "censored. Fill it in, or pass missing='drop' to leave such rows out."
            )
        columns[key] = flags == 1
    if RIGHT in columns and LEFT in columns and (is_both := columns[RIGHT] & columns[LEFT] & ~is_dropped).any():
        position = first_true(is_both)
        raise ValueError(
            f"{locate(RIGHT, position)} and {locate(LEFT, position)} make one observation both right- and "
            "left-censored. Keep one, or use lower and upper ends for an interval."
        )


def _split_intervals(columns: Columns, is_dropped: Any) -> np.ndarray:
    """Replace interval ends by the kinds of censoring that occur, and return the rows that say nothing."""
    lower, upper = columns[Y], columns.pop(UPPER)
    open_below, open_above = lower == -np.inf, upper == np.inf
    is_ignored = (open_below & open_above) | is_dropped
    kinds = {
        RIGHT: open_above & ~is_ignored,
        LEFT: open_below & ~is_ignored,
        INTERVAL: (lower != upper) & ~(open_below | open_above | is_ignored | _is_nan(lower)),
    }
    columns.update({key: mask for key, mask in kinds.items() if mask.any()})
    if open_below.any():
        columns[Y] = _where(open_below, upper, lower)
    if INTERVAL in columns:
        columns[UPPER] = _where(columns[INTERVAL], upper, columns[Y])
    return is_ignored
