"""What the results of the bootstrap and of the jackknife share."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.engine.statistic import UNNAMED
from jaxest.engine.status import Status
from jaxest.estimators.result import Result, read_only
from jaxest.inference.interval import DEFAULT_LEVEL, Interval, Tails
from jaxest.model.functions import arguments_of

Values = Mapping[str, np.ndarray]
Functions = Mapping[str, Callable[..., Any]]


class LeftOut(NamedTuple):
    """The jackknife of one sample.

    Attributes
    ----------
    values : dict of str to numpy.ndarray
        The estimates without each observation, of shape ``(*batch, observation, *shape)``.
    weights : numpy.ndarray
        Each observation's frequency, of shape ``(*batch, observation)``; 0 pads a short dataset.
    """

    values: Values
    weights: np.ndarray

    def of(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return one parameter's values with observations on the last axis, and weights that broadcast with them."""
        rank = self.weights.ndim - 1
        values = np.moveaxis(self.values[name], rank, -1)
        return values, np.expand_dims(self.weights, tuple(range(rank, values.ndim - 1)))

    def derive(self, functions: Functions) -> "LeftOut":
        """Return the jackknife of functions of the parameters."""
        return LeftOut(apply_each(functions, self.values, self.weights.shape), self.weights)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Resampled(Result):
    """Estimates whose errors come from recomputing them on altered data.

    Attributes
    ----------
    bias : dict of str to numpy.ndarray
        The estimated bias, laid out like ``params``.
    estimate_status, notes : numpy.ndarray
        Each dataset's status before any resampling, and a sentence on it or on its first failure, or "".
    """

    bias: Values
    estimate_status: np.ndarray
    notes: np.ndarray

    @functools.cached_property
    def status(self) -> np.ndarray:
        """One `Status` code per dataset."""
        status = np.array(self.estimate_status, np.int8)
        for holds, verdict, _ in self._verdicts:
            status[holds & (status == 0)] = verdict
        return read_only(status)

    def interval(
        self,
        level: float = DEFAULT_LEVEL,
        *,
        method: str | None = None,
        side: str = "two-sided",
        tails: Tails | None = None,
    ) -> Any:
        """Return an `Interval` if the statistic is one array, and otherwise one for each name.

        Parameters
        ----------
        level : float
            The coverage.
        method : str, optional
            One of those that the result's class describes.
        side : {"two-sided", "lower", "upper"}
            ``"lower"`` gives a lower bound and ``"upper"`` an upper bound.
        tails : (float, float), optional
            The probabilities of missing below and above, in place of ``level`` and ``side``.
        """
        intervals = self._intervals_by_name(level, method=method, side=side, tails=tails)
        return intervals[UNNAMED] if list(intervals) == [UNNAMED] else intervals

    @abc.abstractmethod
    def _intervals_by_name(self, level: float, **options: Any) -> dict[str, Interval]: ...

    @abc.abstractmethod
    def _troubles(self) -> list[tuple[np.ndarray, Status, str]]:
        """Return which datasets meet each kind of trouble, with its status and its reason; the first counts."""

    @functools.cached_property
    def _verdicts(self) -> list[tuple[np.ndarray, Status, str]]:
        undefined = self._in_any_term({name: ~np.isfinite(value) for name, value in self.params.items()})
        reason = "The statistic is NaN or infinite on the data themselves. Check that it is defined for them."
        return [(undefined, Status.NOT_CONVERGED, reason), *self._troubles()]

    def _reason(self, flat_index: int) -> str:
        note = str(np.ravel(self.notes)[flat_index])
        if np.ravel(self.estimate_status)[flat_index]:
            return note
        reasons = (reason for holds, _, reason in self._verdicts if np.ravel(holds)[flat_index])
        return f"{next(reasons, 'The estimate and its standard error are defined.')} {note}".strip()

    def _fields_at(self, positions: np.ndarray) -> dict[str, Any]:
        return {name: self._take(getattr(self, name), positions) for name in ("bias", "estimate_status", "notes")}

    def _left_out_at(self, positions: np.ndarray, sample: LeftOut) -> LeftOut:
        return LeftOut(*(read_only(self._take(part, positions)) for part in sample))

    def _columns(self) -> dict[str, Values]:
        return {**super()._columns(), "bias": self.bias}

    def _in_any_term(self, flags: Values, leading: tuple[int, ...] = ()) -> np.ndarray:
        """Reduce flags laid out like ``params``, with ``leading`` more axes after the batch's, over all terms."""
        rank = len(self.batch_shape) + len(leading)
        return np.asarray(np.any([flag.any(axis=tuple(range(rank, flag.ndim))) for flag in flags.values()], axis=0))

    def _origin(self) -> dict[str, Any]:
        """Return the fields that a derived result inherits."""
        return {name: getattr(self, name) for name in ("batch_shape", "labels", "coords", "estimate_status", "notes")}


def apply_each(functions: Functions, values: Values, leading: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Apply functions that take parameters by name at each position of the ``leading`` axes; NaN stays NaN."""
    if not functions:
        raise TypeError("derive needs a function under a name, as in derive(odds=lambda p: p / (1 - p)).")
    count = math.prod(leading)
    flat = {name: np.reshape(value, (count, *value.shape[len(leading) :])) for name, value in values.items()}
    derived = {name: _apply(name, function, flat) for name, function in functions.items()}
    return {name: value.reshape((*leading, *value.shape[1:])) for name, value in derived.items()}


def _apply(name: str, function: Callable[..., Any], values: Values) -> np.ndarray:
    names, required, takes_all = arguments_of(function)
    needed = [key for key in names if key in values or key in required]
    if not takes_all and not (needed and set(needed) <= set(values)):
        raise ValueError(f"{name}= takes {needed}, but the parameters are {list(values)}; use those names.")
    used = dict(values) if takes_all else {key: values[key] for key in needed}
    result = np.array(jax.vmap(lambda point: jnp.asarray(function(**point), float))(used))
    # A comparison would turn a failure into an ordinary 0.
    result[np.all([np.isnan(value).all(axis=tuple(range(1, value.ndim))) for value in used.values()], axis=0)] = np.nan
    return result
