"""Distributions built from others, which inherit their parts' densities, tails and samplers."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator
from numpyro.distributions import constraints
from numpyro.distributions.constraints import Constraint

from jaxest.distributions.conditions import all_over
from jaxest.distributions.family import Family, Mean, Shape, Univariate
from jaxest.distributions.summaries import logit, weighted
from jaxest.numerics.bisection import first_float_where
from jaxest.numerics.special_logs import expit, expit_complement, log_weighted_sum_exp, softplus
from jaxest.numerics.special_rules import smooth

Resolve = Callable[[Any], Family]

_REJECTION_ROUNDS = 40


class Composite(Family):
    """A family that looks up those of its parts with `resolve`."""

    def __init__(self, d: Any, resolve: Resolve) -> None:
        super().__init__(d)


class Wrapper(Composite):
    """A distribution that is its `base_dist` in all but what a subclass changes."""

    def __init__(self, d: Any, resolve: Resolve) -> None:
        super().__init__(d, resolve)
        self.base = resolve(d.base_dist)
        self.arguments = self.base.arguments
        self.is_log_concave = self.base.is_log_concave
        self.has_tails = self.base.has_tails

    @property
    def common_arguments(self) -> tuple[str, ...]:
        return self.base.common_arguments

    def support_conditions(self, y: Array) -> list[Array]:
        return self.base.support_conditions(y)

    def describe_support(self) -> str:
        return self.base.describe_support()

    def interior(self, y: Array) -> Array:
        return self.base.interior(y)

    def argument_values(self) -> dict[str, Array]:
        return self.base.argument_values()

    def argument_constraints(self) -> dict[str, Constraint]:
        return self.base.argument_constraints()

    def argument_conditions(self) -> list[Array]:
        return self.base.argument_conditions()

    def log_density(self, y: Array) -> Array:
        return self.base.log_density(y)

    def log_tail(self, y: Array, upper: bool) -> Array:
        return self.base.log_tail(y, upper)

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        return self.base.start(y, mean)

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        return self.base.draw(rng, shape)


class Independent(Wrapper):
    def __init__(self, d: Any, resolve: Resolve) -> None:
        super().__init__(d, resolve)
        self.ndim = d.reinterpreted_batch_ndims
        self.has_tails = self.has_tails and self.ndim == 0

    def support_conditions(self, y: Array) -> list[Array]:
        return all_over(self.base.support_conditions(y), self.ndim)

    def log_density(self, y: Array) -> Array:
        terms = self.base.log_density(y)
        terms = jnp.broadcast_to(terms, jnp.broadcast_shapes(terms.shape, self.d.base_dist.batch_shape))
        return jnp.sum(terms, axis=tuple(range(-self.ndim, 0)))

    def log_tail(self, y: Array, upper: bool) -> Array:
        return Family.log_tail(self, y, upper) if self.ndim else self.base.log_tail(y, upper)

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        return self.base.draw(rng, shape + self.d.event_shape[: self.ndim])


def _where_kept(family: Family, is_kept: Array, y: Array, otherwise: float) -> Array:
    """The log-density where `is_kept`; elsewhere it is not even evaluated at `y`, lest NaN reach the gradient."""
    per_entry = jnp.reshape(is_kept, jnp.shape(is_kept) + (1,) * len(family.d.event_shape))
    return jnp.where(is_kept, family.log_density(jnp.where(per_entry, y, family.interior(y))), otherwise)


def log_density_everywhere(family: Family, y: Array) -> Array:
    """The log-density, with -inf outside the support."""
    conditions = family.support_conditions(y)
    return (
        _where_kept(family, reduce(jnp.logical_and, conditions), y, -jnp.inf) if conditions else family.log_density(y)
    )


class Masked(Wrapper):
    def support_conditions(self, y: Array) -> list[Array]:
        return [c | jnp.logical_not(self.d._mask) for c in self.base.support_conditions(y)]

    def log_density(self, y: Array) -> Array:
        return _where_kept(self.base, jnp.asarray(self.d._mask), y, 0.0)

    def log_tail(self, y: Array, upper: bool) -> Array:
        return jnp.where(self.d._mask, self.base.log_tail(y, upper), 0.0)


class ZeroInflated(Wrapper):
    def __init__(self, d: Any, resolve: Resolve) -> None:
        super().__init__(d, resolve)
        self.has_logits = "gate_logits" in vars(d)
        self.gate = "gate_logits" if self.has_logits else "gate"
        # A gate inside a gate would need the same name twice.
        self.arguments = () if self.gate in self.base.arguments else (self.gate, *self.base.arguments)
        self.is_log_concave = False

    def argument_values(self) -> dict[str, Array]:
        return {self.gate: self.floats(self.gate)[0]} | self.base.argument_values() if self.arguments else {}

    def argument_constraints(self) -> dict[str, Constraint]:
        own = constraints.real if self.has_logits else constraints.unit_interval
        return {self.gate: own} | self.base.argument_constraints() if self.arguments else {}

    def argument_conditions(self) -> list[Array]:
        (gate,) = self.floats(self.gate)
        return ([] if self.has_logits else [gate >= 0, gate <= 1]) + self.base.argument_conditions()

    def _inflate(self, has_zero: Array, log_with_zero: Array, log_without: Array) -> Array:
        """The log-probability of an event, from its log-probability under the base and whether it holds zero."""
        (gate,) = self.floats(self.gate)
        shares = (expit(gate), expit_complement(gate)) if self.has_logits else (gate, 1 - gate)
        logs = jnp.stack([jnp.zeros_like(log_with_zero), log_with_zero], axis=-1)
        log_open = -softplus(gate) if self.has_logits else jnp.log1p(-gate)
        return jnp.where(has_zero, log_weighted_sum_exp(jnp.stack(shares, axis=-1), logs), log_open + log_without)

    def log_density(self, y: Array) -> Array:
        return self._inflate(y == 0, self.base.log_density(jnp.zeros(())), self.base.log_density(y))

    def log_tail(self, y: Array, upper: bool) -> Array:
        tail = self.base.log_tail(y, upper)
        return self._inflate((y < 0) == upper, tail, tail)

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        if not self.arguments:
            return ()
        # Two thirds of the zeros are put down to the gate, and the base is started from the rest of the data.
        gate = jnp.clip(mean(jnp.where(y == 0, 2 / 3, 0.0)), 0.01, 0.9)
        weight = jnp.where(y == 0, 1 / 3, 1.0)
        return logit(gate) if self.has_logits else gate, *self.base.start(y, weighted(mean, weight))

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        return np.where(rng.random(shape) < self.concrete("gate")[0], 0, self.base.draw(rng, shape))


class Truncated(Wrapper, Univariate):
    def __init__(self, d: Any, resolve: Resolve) -> None:
        super().__init__(d, resolve)
        self.low, self.high = (self.floats(name)[0] if name in vars(d) else None for name in ("low", "high"))

    def _log_mass(self, low: Any, high: Any) -> Array:
        """The base's log-probability of an interval, where `None` is an open end."""
        if low is None or high is None:
            return self.base.log_tail(high if low is None else low, upper=high is None)
        return self.base.log_probability_between(low, high)

    def support_conditions(self, y: Array) -> list[Array]:
        return Family.support_conditions(self, y) + self.base.support_conditions(y)

    def describe_support(self) -> str:
        return Family.describe_support(self)

    def argument_conditions(self) -> list[Array]:
        ordered = [] if self.low is None or self.high is None else [self.low < self.high]
        return ordered + self.base.argument_conditions()

    def _ends(self) -> tuple[Any, Any]:
        return -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high

    def interior(self, y: Array) -> Array:
        return _point_between(*self._ends())

    def log_density(self, y: Array) -> Array:
        if not self.has_tails:
            return Family.log_density(self, y)
        return self.base.log_density(y) - self._log_mass(self.low, self.high)

    def log_tail(self, y: Array, upper: bool) -> Array:
        return Univariate.log_tail(self, y, upper)

    def tail_inside(self, y: Array, upper: bool) -> Array:
        part = self._log_mass(y, self.high) if upper else self._log_mass(self.low, y)
        return part - self._log_mass(self.low, self.high)

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        if not self.has_tails:
            return Family.draw(self, rng, shape)
        low, high = (np.asarray(end) for end in self._ends())
        y = np.full(shape, np.nan)
        for _ in range(_REJECTION_ROUNDS):
            proposal = self.base.draw(rng, shape)
            y = np.where(np.isnan(y) & (proposal >= low) & (proposal <= high), proposal, y)
            if not np.isnan(y).any():
                return y
        # Little of the base is left, and NumPyro's inversion would overflow: invert the log-survival function.
        target = -rng.standard_exponential(shape)
        inverted = first_float_where(lambda x: np.asarray(self.log_tail(jnp.asarray(x), upper=True)) <= target, shape)
        return np.where(np.isnan(y), inverted, y)


@smooth
def _point_between(low: Array, high: Array) -> Array:
    """A point strictly inside an interval with perhaps an infinite end; positive if the interval reaches above zero."""
    low = jnp.where(high > 0, jnp.maximum(low, 0.0), jnp.maximum(low, 2 * high - 1))
    return 0.5 * (low + jnp.minimum(high, 1 + 2 * jnp.abs(low)))
