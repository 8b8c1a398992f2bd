"""What the result of every estimator has in common."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from jaxest.engine.status import Status
from jaxest.engine.warning import warn
from jaxest.estimators import rendering, selection, tables
from jaxest.inference.interval import DEFAULT_LEVEL, Interval, Tails

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_MUTABLE = dict, np.ndarray


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result(abc.ABC):
    """Estimates for one dataset or a batch, with a verdict on each.

    ``result[index]`` selects datasets by position, slice, mask or group label. An integer is always
    a position, as it is in ``params``; ``result.loc[label]`` always means a label.

    Attributes
    ----------
    params, se : dict of str to numpy.ndarray
        Estimates and standard errors, of shape ``(*batch_shape, *parameter shape)``.
    status : numpy.ndarray
        One `Status` code per dataset; `reason` says more.
    batch_shape : tuple of int
        ``()`` for a single dataset.
    labels : pandas.Index or None
        The group label of each dataset.
    coords : dict or None
        The name and the coordinate values of each batch axis, for data from xarray.
    term_names : dict of str to sequence of str
        The names of a vector parameter's entries, such as the columns of a formula.
    """

    params: Mapping[str, np.ndarray]
    se: Mapping[str, np.ndarray]
    batch_shape: tuple[int, ...]
    labels: pd.Index | None = None
    coords: Mapping[Hashable, Any] | None = None
    term_names: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)

    if TYPE_CHECKING:  # A subclass supplies it as a field, or as a cached property where it is costly.

        @property
        def status(self) -> np.ndarray: ...

    def __post_init__(self) -> None:
        fields = vars(self)
        for name, value in fields.items():
            if isinstance(value, _MUTABLE) and name != "coords":
                fields[name] = read_only(value)

    @property
    def terms(self) -> list[str]:
        """The name of each scalar entry of each parameter, such as ``"beta[0]"``."""
        terms = []
        for name, value in self.params.items():
            shape = value.shape[len(self.batch_shape) :]
            entries = self.term_names.get(name) or [", ".join(map(str, entry)) for entry in np.ndindex(shape)]
            terms += [f"{name}[{entry}]" for entry in entries] if shape else [name]
        return terms

    @abc.abstractmethod
    def interval(
        self,
        level: float = DEFAULT_LEVEL,
        *,
        method: str | None = None,
        side: str = "two-sided",
        tails: Tails | None = None,
    ) -> dict[str, Interval]:
        """Return an interval for each parameter."""

    @abc.abstractmethod
    def derive(self, **functions: Callable[..., Any]) -> Result:
        """Return a result for functions that take the parameters by name."""

    def reason(self, index: Any = None) -> str:
        """Say why a dataset has its status, and what to try.

        Parameters
        ----------
        index : int, tuple or label, optional
            One dataset of a batch. Without it, a batch reports its troubled datasets.
        """
        if index is None:
            return self._report_on_batch() if self.batch_shape else self._reason(0)
        positions = selection.positions_of(self, index)
        if positions.ndim:
            raise IndexError(f"index={index!r} selects {positions.size} datasets; reason takes one at a time.")
        return self._reason(int(positions))

    def __getitem__(self, index: Any) -> Self:
        positions = selection.positions_of(self, index)
        labels, coords = selection.names_at(self, index, positions)
        core = [field.name for field in dataclasses.fields(self) if field.name in ("params", "se", "status")]
        fields = {name: self._take(getattr(self, name), positions) for name in core} | self._fields_at(positions)
        return dataclasses.replace(self, batch_shape=positions.shape, labels=labels, coords=coords, **fields)

    def __iter__(self) -> Iterator[Self]:
        if not self.batch_shape:
            raise TypeError("The result of a single dataset cannot be iterated over; its estimates are in .params.")
        return (self[position] for position in range(self.batch_shape[0]))

    @property
    def loc(self) -> selection.ByLabel:
        """Select datasets by group label, integer labels included: ``result.loc[2024]``."""
        return selection.ByLabel(self)

    def to_frame(self, level: float | None = None, **interval_options: Any) -> pd.DataFrame:
        """Return a tidy table with one row per dataset and term.

        Parameters
        ----------
        level : float, optional
            Add the ends of an interval at this level.
        **interval_options
            ``method``, ``side`` or ``tails``, as for `interval`.

        Returns
        -------
        pandas.DataFrame
            The group labels (or ``dataset``, the position in a batch), ``term``, ``estimate``, ``se``,
            ``low`` and ``high`` if asked for, and ``status``.
        """
        return tables.tidy_frame(self, self._columns_with_interval(level, interval_options))

    def to_xarray(self, level: float | None = None, **interval_options: Any) -> xr.Dataset:
        """Return the columns of `to_frame` as labelled arrays over the batch's dimensions and ``term``."""
        return tables.labelled_arrays(self, self._columns_with_interval(level, interval_options))

    def __repr__(self) -> str:
        return rendering.as_text(rendering.summarise(self))

    def _repr_html_(self) -> str:
        return rendering.as_html(rendering.summarise(self))

    # What a subclass supplies.

    @abc.abstractmethod
    def _reason(self, flat_index: int) -> str:
        """Return the reason for the dataset at this position of the flattened batch."""

    @abc.abstractmethod
    def _fields_at(self, positions: np.ndarray) -> dict[str, Any]:
        """Return the subclass's own per-dataset fields at flat ``positions``, whose shape is the new batch's."""

    def _title(self) -> str:
        """Return the heading of the summary."""
        return type(self).__name__

    def _facts(self) -> Mapping[str, Any]:
        """Return the summary's footer: text, numbers, or arrays with one number per dataset."""
        return {}

    def _columns(self) -> dict[str, Mapping[str, np.ndarray]]:
        """Return the per-term columns of tables, each laid out like ``params``."""
        return {"estimate": self.params, "se": self.se}

    def _intervals_by_name(self, level: float, **options: Any) -> Mapping[str, Interval]:
        return self.interval(level, **options)

    # What a subclass may use.

    def _take(self, values: Any, positions: np.ndarray) -> Any:
        """Select flat ``positions`` from an array that starts with the batch axes, or from a dict of them."""
        if isinstance(values, Mapping):
            return {name: self._take(value, positions) for name, value in values.items()}
        if values is None:
            return None
        return np.reshape(values, (math.prod(self.batch_shape), *values.shape[len(self.batch_shape) :]))[positions]

    def _columns_with_interval(
        self, level: float | None, options: Mapping[str, Any]
    ) -> dict[str, Mapping[str, np.ndarray]]:
        columns = self._columns()
        if level is not None or options:
            intervals = self._intervals_by_name(DEFAULT_LEVEL if level is None else level, **options)
            columns["low"] = {name: ends.low for name, ends in intervals.items()}
            columns["high"] = {name: ends.high for name, ends in intervals.items()}
        return columns

    def _report_on_batch(self) -> str:
        troubled = np.flatnonzero(self.status != Status.CONVERGED)
        if not troubled.size:
            return "Every dataset has status CONVERGED."
        counts = rendering.count_by_status(np.ravel(self.status)[troubled])
        first = int(troubled[0])
        return (
            f"{troubled.size:,} of {self.status.size:,} datasets have no ordinary answer: {counts}. "
            f"See .status and .reason(index). The first is {selection.describe(self, first)}: {self._reason(first)}"
        )


def read_only(value: Any) -> Any:
    """Return a read-only view of an array (a NumPy scalar if it has no axes), or of each array in a dict."""
    if type(value) is dict:
        return {name: read_only(entry) for name, entry in value.items()}
    if not isinstance(value, np.ndarray):
        return value
    if value.ndim == 0:
        return value[()]
    view = value.view()
    view.setflags(write=False)
    return view


def warn_if_troubled(result: Result) -> None:
    """Issue one warning that counts a batch's troubled datasets, or gives a single dataset's reason."""
    if np.count_nonzero(result.status):  # CONVERGED is 0.
        warn(result.reason() if result.batch_shape else f"{Status(int(result.status)).name}: {result.reason()}")
