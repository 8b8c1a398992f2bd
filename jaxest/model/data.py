"""`Data`: the response, with its covariates, weights, censoring and truncation."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from jaxest.model.arrays import Ragged, as_array, as_numbers, is_pandas, is_table
from jaxest.model.devices import is_resident
from jaxest.model.inputs import Inputs
from jaxest.model.origin import ARGUMENTS, HIGH, LEFT, LOW, RIGHT, UPPER, WEIGHTS, Y

Missing = Literal["raise", "drop"]


class Data:
    """One dataset or a batch of them, with all that is known about each observation.

    Arrays are neither copied nor scanned here, so they may be memory maps, or JAX arrays on an accelerator.

    Parameters
    ----------
    y
        The response. Leading axes are datasets, then comes one axis of observations, then the event's own axes.
        A list of arrays of unequal length is a ragged batch. Masked entries of a masked array are left out and
        counted. SciPy's ``CensoredData``, or a list of them, brings its own censoring.
    covariates
        Name to an array with `y`'s dataset and observation axes, then any of its own.
    shared
        Name to an array with the observation axis first, used by every dataset and never copied.
    weights
        Frequencies: a weight of 3 is the same as three copies of the observation.
    right_censored, left_censored
        True or 1 where it is known only that Y > y, or that Y ≤ y.
    truncation
        ``(low, high)``: an observation could be seen only if low < Y ≤ high. Either end may be None.
    missing
        With "raise", a missing value makes its dataset invalid. With "drop", its row is left out and counted.

    Notes
    -----
    Covariates, weights, flags and truncation ends may also be scalars or, in a batch, have axes of length 1.
    """

    __slots__ = ("inputs",)
    inputs: Inputs

    def __init__(
        self,
        y: Any,
        covariates: Mapping[str, Any] | None = None,
        shared: Mapping[str, Any] | None = None,
        weights: Any = None,
        right_censored: Any = None,
        left_censored: Any = None,
        truncation: tuple[Any, Any] | None = None,
        missing: Missing = "raise",
    ) -> None:
        response = _censored_data_ends(y) or {Y: y}
        options = _options(weights, truncation, right_censored, left_censored)
        self.inputs = _read(response | options, covariates, shared, missing)

    @classmethod
    def intervals(
        cls,
        lower: Any,
        upper: Any,
        covariates: Mapping[str, Any] | None = None,
        shared: Mapping[str, Any] | None = None,
        weights: Any = None,
        truncation: tuple[Any, Any] | None = None,
        missing: Missing = "raise",
    ) -> Data:
        """Describe observations known only to satisfy lower < Y ≤ upper.

        Parameters
        ----------
        lower, upper
            The ends, shaped like a response. ±inf is an open end, and equal ends are an exact value.
        covariates, shared, weights, truncation, missing
            As for `Data`.
        """
        return cls._of(_read({Y: lower, UPPER: upper} | _options(weights, truncation), covariates, shared, missing))

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        y: Any = None,
        *,
        by: Any = None,
        covariates: Mapping[str, Any] | Sequence[str] | None = None,
        weights: Hashable | None = None,
        event: Hashable | None = None,
        right_censored: Hashable | None = None,
        left_censored: Hashable | None = None,
        lower: Hashable | None = None,
        upper: Hashable | None = None,
        truncation: tuple[Any, Any] | None = None,
        missing: Missing = "raise",
    ) -> Data:
        """Read a long table: one row per observation, one dataset per group. Wholly empty rows are ignored.

        Parameters
        ----------
        frame
            A pandas DataFrame.
        y
            The response's column, or a list of columns for a multivariate one.
        by
            A column or index level, or a list of them. The datasets are the groups, in sorted order.
            Without it the table is one dataset.
        covariates
            Name to a column, a list of columns or a formula such as ``"~ age + C(ward)"``. A list of columns alone
            makes each a covariate of its own name.
        weights, right_censored, left_censored
            Columns, with the meanings that `Data` gives them.
        event
            A column that is true where the event was seen: the opposite of `right_censored`.
        lower, upper
            In place of `y`, the columns of interval ends, as for `Data.intervals`.
        truncation
            ``(low, high)``, each a column, a number or None.
        missing
            As for `Data`. A missing group is always an error.
        """
        from jaxest.model.frame import read_frame

        if (y is None) == (lower is None) or (lower is None) != (upper is None):
            raise TypeError(
                f"Name the response's column with y=, or the ends of its intervals with both lower= and upper=; "
                f"got y={y!r}, lower={lower!r}, upper={upper!r}."
            )
        if event is not None and right_censored is not None:
            raise TypeError("event= is the opposite of right_censored=. Pass only one of them.")
        response = {Y: y} if y is not None else {Y: lower, UPPER: upper}
        options = _options(weights, truncation, right_censored if event is None else event, left_censored)
        return cls._of(read_frame(frame, response | options, covariates, by, event is not None, missing))

    @classmethod
    def from_xarray(
        cls,
        array: Any,
        dim: Hashable,
        *,
        event_dims: Sequence[Hashable] = (),
        covariates: Mapping[str, Any] | None = None,
        weights: Any = None,
        right_censored: Any = None,
        left_censored: Any = None,
        truncation: tuple[Any, Any] | None = None,
        missing: Missing = "raise",
    ) -> Data:
        """Read a DataArray as one dataset per cell, with the observations along `dim`.

        Parameters
        ----------
        array
            The response. It is loaded into memory if it is lazy; `jx.map_chunks` works a chunk at a time instead.
        dim
            The dimension of observations.
        event_dims
            The dimensions of one multivariate observation. All remaining dimensions are the batch.
        covariates, weights, right_censored, left_censored, truncation
            As for `Data`, each a DataArray, the name of a coordinate or a scalar. They are matched to `array` by
            dimension name, and a covariate without batch dimensions is shared.
        missing
            As for `Data`.
        """
        from jaxest.model.grid import read_grid

        options = _options(weights, truncation, right_censored, left_censored)
        return cls._of(read_grid(array, dim, event_dims, options, _named(covariates, "covariates"), missing))

    @property
    def y(self) -> np.ndarray | list[np.ndarray]:
        """The response, read-only: an array, or a list of them for a ragged batch.

        A censored observation has the value at which it was censored, and an interval has its lower end.
        """
        y = self.inputs.roles[Y]
        values = np.asanyarray(y.values if isinstance(y, Ragged) else y).view()
        values.flags.writeable = False
        return np.split(values, np.cumsum(y.lengths)[:-1]) if isinstance(y, Ragged) else values

    @classmethod
    def _of(cls, inputs: Inputs) -> Data:
        data = cls.__new__(cls)
        data.inputs = inputs
        return data

    def __repr__(self) -> str:
        return f"Data({self.inputs.summary()})"


def _options(weights: Any, truncation: Any, right_censored: Any = None, left_censored: Any = None) -> dict[str, Any]:
    if truncation is None:
        truncation = (None, None)
    elif not isinstance(truncation, tuple | list) or len(truncation) != 2:
        raise TypeError(f"truncation must be a pair (low, high), got {truncation!r}. Use None for an open end.")
    options = {WEIGHTS: weights, RIGHT: right_censored, LEFT: left_censored, LOW: truncation[0], HIGH: truncation[1]}
    return {key: value for key, value in options.items() if value is not None}


def _censored_data_ends(y: Any) -> dict[str, Any] | None:
    """Return the interval ends of SciPy's ``CensoredData`` or a list of them, and None for anything else."""
    if isinstance(y, list | tuple):
        if not y or not hasattr(y[0], "num_censored"):
            return None
        parts = [_censored_data_ends(item) or {Y: item, UPPER: item} for item in y]
        return {key: [part[key] for part in parts] for key in (Y, UPPER)}
    if not hasattr(type(y), "num_censored"):
        return None
    # SciPy has no public way to read these back.
    return {
        Y: np.concatenate([y._uncensored, np.full(len(y._left), -np.inf), y._right, y._interval[:, 0]]),
        UPPER: np.concatenate([y._uncensored, y._left, np.full(len(y._right), np.inf), y._interval[:, 1]]),
    }


def _named(arrays: Any, argument: str) -> dict[str, Any]:
    if arrays is None:
        return {}
    if not isinstance(arrays, Mapping):
        raise TypeError(
            f"{argument} must map the model's argument names to arrays, got a {type(arrays).__name__}. "
            f"Pass {argument}={{'X': X}}."
        )
    return dict(arrays)


def _refuse_ambiguous(y: Any) -> None:
    if is_table(y):
        raise TypeError(
            f"A DataFrame of shape {y.shape} can be read in several ways. Pass jx.Data.from_frame(frame, y=..., by=...)"
            " for a long table, frame[column] for one dataset, frame.to_numpy().T for one dataset per column, or "
            "frame.to_numpy() for one dataset, or one multivariate observation, per row."
        )
    if hasattr(type(y), "ngroups"):
        raise TypeError(f"y is a {type(y).__name__}. To fit each group, pass jx.Data.from_frame(frame, y=..., by=...).")
    if hasattr(type(y), "dims") and len(y.dims) > 1:
        raise TypeError(
            f"A DataArray with dimensions {tuple(y.dims)} does not say which holds the observations. "
            "Pass jx.Data.from_xarray(array, dim=...)."
        )


def _common_index(values: Mapping[str, Any], names: Mapping[str, str]) -> Any:
    """Return the index of the pandas inputs. Rows are matched by position, so they must agree on it."""
    indexes = [(names.get(key, key), value.index) for key, value in values.items() if is_pandas(value)]
    for name, index in indexes[1:]:
        first_name, first = indexes[0]
        if len(index) == len(first) and not index.equals(first):
            raise ValueError(
                f"{name} and {first_name} have different indexes, so their rows may not belong together. "
                f"Align them with reindex, or pass {name}.to_numpy() to match rows by position."
            )
    return indexes[0][1] if is_pandas(values[Y]) else None


def _read(roles: dict[str, Any], covariates: Any, shared: Any, missing: str) -> Inputs:
    _refuse_ambiguous(roles[Y])
    covariates, shared = _named(covariates, "covariates"), _named(shared, "shared")
    names = ARGUMENTS | {Y: "lower" if UPPER in roles else "y"}
    numbers = lambda value, name: value if is_resident(value) else as_numbers(value, name)
    inputs = Inputs(
        roles={key: numbers(value, names[key]) for key, value in roles.items()},
        covariates={name: numbers(value, name) for name, value in covariates.items()},
        shared={name: as_array(value, name) for name, value in shared.items()},
        missing=missing,
    )
    inputs.row_labels = _common_index(covariates | shared | roles, names)
    inputs.column_names = {
        name: tuple(map(str, value.columns)) for name, value in (covariates | shared).items() if is_table(value)
    }
    return inputs
