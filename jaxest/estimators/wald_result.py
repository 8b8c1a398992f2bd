"""Results that have a covariance matrix, and functions derived from them."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxest.engine.status import Status
from jaxest.estimators.result import Result, read_only, warn_if_troubled
from jaxest.inference import wald
from jaxest.inference.interval import DEFAULT_LEVEL, Interval, Tails, choose, tail_probabilities
from jaxest.inference.targets import Target
from jaxest.model.param import Param


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class WaldResult(Result):
    """Estimates that are approximately normal, with a covariance matrix.

    Attributes
    ----------
    cov : numpy.ndarray
        The covariance of `terms` on the natural scale, of shape ``(*batch_shape, terms, terms)``. The row of a
        fixed parameter is 0, and that of a parameter without a standard error is NaN.
    ranges : dict of str to Param
        The range and shape of each parameter.
    """

    status: np.ndarray = dataclasses.field()
    ranges: Mapping[str, Param]

    if TYPE_CHECKING:  # A subclass supplies it as a field, or as a cached property.

        @property
        def cov(self) -> np.ndarray: ...

    def interval(
        self,
        level: float = DEFAULT_LEVEL,
        *,
        method: str | None = None,
        side: str = "two-sided",
        tails: Tails | None = None,
    ) -> dict[str, Interval]:
        """Return an interval for each parameter.

        Parameters
        ----------
        level : float
            The coverage.
        method : str, optional
            ``"wald"`` is estimate ± z·se. ``"wald_unconstrained"`` forms that on the log or logit scale, so it
            stays in range. A maximum-likelihood fit has other methods, and another default.
        side : {"two-sided", "lower", "upper"}
            ``"lower"`` gives a lower bound and ``"upper"`` an upper bound.
        tails : (float, float), optional
            The probabilities of missing below and above, in place of ``level`` and ``side``.
        """
        method = choose("method", self._interval_methods[0] if method is None else method, self._interval_methods)
        return self._intervals(method, tail_probabilities(level, side, tails))

    def derive(self, **functions: Callable[..., Any]) -> Derived:
        """Return estimates of functions of the parameters, with standard errors by the delta method.

        Parameters
        ----------
        **functions
            JAX functions that take parameters by name and return a scalar or an array.

        Examples
        --------
        >>> fit.derive(mean=lambda concentration, rate: concentration / rate).interval(0.95)
        """
        return Derived.of(self, functions)

    @property
    def _interval_methods(self) -> tuple[str, ...]:
        """The methods of `interval`, the default first."""
        return ("wald", "wald_unconstrained")

    def _intervals(self, method: str, tails: Tails, derived: Derived | None = None) -> dict[str, Interval]:
        """Return intervals for the parameters, or for the functions in ``derived``."""
        if derived is not None:
            return {name: wald.wald_interval(value, derived.se[name], tails) for name, value in derived.params.items()}
        form = wald.wald_interval if method == "wald" else wald.unconstrained_wald_interval
        return {name: form(value, self.se[name], tails, self.ranges[name]) for name, value in self.params.items()}

    def _fields_at(self, positions: np.ndarray) -> dict[str, Any]:
        return {"cov": self._take(self.cov, positions)}

    def _flat(self, values: Any) -> Any:
        """Give an array that starts with the batch axes, or a dict of them, a single batch axis."""
        if isinstance(values, Mapping):
            return {name: self._flat(value) for name, value in values.items()}
        return np.reshape(values, (math.prod(self.batch_shape), *np.shape(values)[len(self.batch_shape) :]))

    @property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: np.shape(value)[len(self.batch_shape) :] for name, value in self.params.items()}


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Derived(Result):
    """Functions of a result's parameters, estimated by the same functions of its estimates.

    Attributes
    ----------
    source : WaldResult
        The result that they come from.
    targets : dict of str to Target
        The functions.
    """

    status: np.ndarray = dataclasses.field()
    source: WaldResult
    targets: Mapping[str, Target]

    @classmethod
    def of(
        cls,
        source: WaldResult,
        functions: Mapping[str, Callable[..., Any]],
        through: Mapping[str, Target] | None = None,
    ) -> Derived:
        """Apply functions to the parameters of ``source``, or to the targets ``through`` of them."""
        if not functions:
            raise TypeError("derive needs a function under a name, as in derive(odds=lambda p: p / (1 - p)).")
        targets = {name: Target.of(name, function, source._shapes, through) for name, function in functions.items()}
        cov, shape = source._flat(source.cov), source.batch_shape
        linearised = wald.linearise(targets, source._flat(source.params), cov)
        values, se = linearised.values, np.sqrt(linearised.variances(cov))
        is_undefined = (source.status == Status.CONVERGED) & np.isnan(values).any(axis=1).reshape(shape)
        shapes = {name: target.shape for name, target in targets.items()}
        derived = cls(
            params=wald.unflatten(values, shapes, shape),
            se=wald.unflatten(se, shapes, shape),
            status=np.where(is_undefined, np.int8(Status.NOT_CONVERGED), source.status),
            batch_shape=shape,
            labels=source.labels,
            coords=source.coords,
            source=source,
            targets=targets,
        )
        if np.any(is_undefined):
            warn_if_troubled(derived)
        return derived

    @functools.cached_property
    def cov(self) -> np.ndarray:
        """The covariance of `terms` by the delta method, of shape ``(*batch_shape, terms, terms)``."""
        source, cov = self.source, self.source._flat(self.source.cov)
        cov = wald.linearise(self.targets, source._flat(source.params), cov).covariance(cov)
        return read_only(cov.reshape((*self.batch_shape, *cov.shape[1:])))

    def interval(
        self,
        level: float = DEFAULT_LEVEL,
        *,
        method: str | None = None,
        side: str = "two-sided",
        tails: Tails | None = None,
    ) -> dict[str, Interval]:
        """Return an interval for each function: by profile likelihood for a fit, or with ``method="wald"``.

        The other arguments are those of the source's ``interval``.
        """
        allowed = [name for name in self.source._interval_methods if name != "wald_unconstrained"]  # It needs a range.
        method = choose("method", allowed[0] if method is None else method, allowed)
        return self.source._intervals(method, tail_probabilities(level, side, tails), self)

    def derive(self, **functions: Callable[..., Any]) -> Derived:
        """Return estimates of functions that take these functions' values by name."""
        return Derived.of(self.source, functions, self.targets)

    def _reason(self, flat_index: int) -> str:
        if np.ravel(self.status)[flat_index] == np.ravel(self.source.status)[flat_index]:
            return self.source._reason(flat_index)
        name = next(name for name, value in self.source._flat(self.params).items() if np.isnan(value[flat_index]).any())
        return f"The function {name} is NaN at the estimate. Check that it is defined there."

    def _fields_at(self, positions: np.ndarray) -> dict[str, Any]:
        return {"source": self.source[np.unravel_index(positions, self.batch_shape)]}

    def _title(self) -> str:
        return f"Derived from: {self.source._title()}"
