"""Turn positions, masks and labels into positions in a result's flattened batch."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxest.model.cells import Cells

if TYPE_CHECKING:
    import pandas as pd

    from jaxest.estimators.result import Result


@dataclasses.dataclass(frozen=True)
class ByLabel:
    """Select a result's datasets by label: one, a list, or a slice that includes both its ends."""

    result: Result

    def __getitem__(self, label: Any) -> Any:
        positions = _labelled_positions(self.result, label)
        return self.result[np.unravel_index(positions, self.result.batch_shape)]


def positions_of(result: Result, index: Any) -> np.ndarray:
    """Return the flat position of each selected dataset, in an array with the selection's batch shape."""
    shape = result.batch_shape
    if not shape:
        raise IndexError(f"This result is for a single dataset, so there is no {index!r} to select; see .params.")
    parts = _parts(index)
    if not all(map(_is_positional, parts)):
        return _labelled_positions(result, index)
    # Broadcast views cost nothing, so one dataset of a million is found without touching the rest.
    axes = [np.broadcast_to(axis, shape) for axis in np.indices(shape, sparse=True)]
    try:
        return np.asarray(np.ravel_multi_index([axis[parts] for axis in axes], shape))
    except IndexError as error:
        remedy = "" if dataset_labels(result) is None else " Integers are positions; for a label use .loc[label]."
        raise IndexError(f"{index!r} does not fit a batch of shape {shape}: {error}.{remedy}") from None


def names_at(
    result: Result, index: Any, positions: np.ndarray
) -> tuple[pd.Index | None, Mapping[Hashable, Any] | None]:
    """Return the labels and coords of a selection; one that is no longer a grid is labelled by its cells."""
    parts = _parts(index)
    if result.coords and positions.ndim and all(_is_positional(part) and _keeps_grid(part) for part in parts):
        parts += (slice(None),) * (len(result.coords) - len(parts))
        if isinstance(result.coords, Cells):
            return None, result.coords.at(parts)
        kept = zip(result.coords.items(), parts, strict=True)
        return None, {dim: values[part] for (dim, values), part in kept if isinstance(part, slice)}
    labels = dataset_labels(result)
    return (None if labels is None else labels.take(positions.ravel())), None


def dataset_labels(result: Result) -> pd.Index | None:
    """Return the label of each dataset in the flattened batch, if the data had labels or coordinates."""
    if result.labels is not None or not result.coords:
        return result.labels
    import pandas as pd

    axes = [pd.Index(np.asarray(values), name=dim) for dim, values in result.coords.items()]
    return axes[0] if len(axes) == 1 else pd.MultiIndex.from_product(axes)


def describe(result: Result, flat_index: int) -> str:
    """Name one dataset for a message."""
    labels = dataset_labels(result)
    if labels is not None:
        return f"group {labels[[flat_index]].tolist()[0]!r}"
    position = tuple(map(int, np.unravel_index(flat_index, result.batch_shape)))
    return f"dataset {position[0] if len(position) == 1 else position}"


def _parts(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def _keeps_grid(part: Any) -> bool:
    return isinstance(part, slice | int | np.integer)


def _is_positional(part: Any) -> bool:
    if isinstance(part, slice):
        return all(end is None or _is_positional(end) for end in (part.start, part.stop))
    if isinstance(part, bool | np.bool_):  # A lone True names a group; as a mask it would select everything.
        return False
    return part is Ellipsis or np.asarray(part).dtype.kind in "biu" or np.size(part) == 0


def _labelled_positions(result: Result, label: Any) -> np.ndarray:
    import pandas as pd

    labels = dataset_labels(result)
    if labels is None:
        raise KeyError(f"{label!r} is no position, and the datasets have no labels; estimates are in .params.")
    try:
        return np.asarray(pd.Series(np.arange(math.prod(result.batch_shape)), index=labels).loc[label])
    except (KeyError, TypeError):
        raise KeyError(f"No dataset has the label {label!r}; the labels begin {labels[:5].tolist()}.") from None
