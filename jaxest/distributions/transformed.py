"""Monotone functions of a scalar variable. NumPyro's own support for these forgets that of the base."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator
from numpyro.distributions import constraints
from numpyro.distributions.transforms import AffineTransform, ExpTransform, PowerTransform, SigmoidTransform

from jaxest.distributions.composite import Composite, Resolve
from jaxest.distributions.conditions import comparisons
from jaxest.distributions.family import Family, Shape

# The values that each transform can take, and the attribute whose sign is its direction.
_MONOTONE = {
    AffineTransform: (constraints.real, "scale"),
    ExpTransform: (constraints.positive, None),
    PowerTransform: (constraints.positive, "exponent"),
    SigmoidTransform: (constraints.open_interval(0.0, 1.0), None),
}


def is_monotone(d: Any) -> bool:
    """Whether `Transformed` can describe the transformed distribution `d`."""
    known = all(type(transform) in _MONOTONE for transform in d.transforms)
    return known and not d.event_shape and not d.base_dist.support.is_discrete


class Transformed(Composite):
    def __init__(self, d: Any, resolve: Resolve) -> None:
        super().__init__(d, resolve)
        self.base = resolve(d.base_dist)
        self.has_tails = self.base.has_tails

    def _forward(self, x: Any) -> Array:
        for transform in self.d.transforms:
            x = transform(x)
        return x

    def _backward(self, y: Array) -> tuple[Array, Array, list[Array]]:
        """The base's value, the log of its derivative in `y`, and the conditions for it to exist."""
        log_slope, conditions = jnp.zeros(()), []
        for transform in reversed(self.d.transforms):
            conditions += comparisons(_MONOTONE[type(transform)][0], y)
            x = transform.inv(y)
            y, log_slope = x, log_slope - transform.log_abs_det_jacobian(x, y)
        return y, log_slope, conditions

    def support_conditions(self, y: Array) -> list[Array]:
        x, _, conditions = self._backward(y)
        return conditions + self.base.support_conditions(x)

    def describe_support(self) -> str:
        return f"values that the distribution's transforms make from {self.base.describe_support()}"

    def interior(self, y: Array) -> Array:
        return self._forward(self.base.interior(y))

    def argument_conditions(self) -> list[Array]:
        return Family.argument_conditions(self) + self.base.argument_conditions()

    def log_density(self, y: Array) -> Array:
        x, log_slope, _ = self._backward(y)
        return self.base.log_density(x) + log_slope

    def log_tail(self, y: Array, upper: bool) -> Array:
        is_upper: Any = upper
        for transform in reversed(self.d.transforms):
            values, direction = _MONOTONE[type(transform)]
            is_rising = getattr(transform, direction) > 0 if direction else True
            below = y <= getattr(values, "lower_bound", -jnp.inf)
            above = y >= getattr(values, "upper_bound", jnp.inf)
            end = jnp.where(above == is_rising, jnp.inf, -jnp.inf)
            y = jnp.where(below | above, end, transform.inv(jnp.where(below | above, 0.5, y)))
            is_upper = is_upper == is_rising
        if isinstance(is_upper, jax.Array) or np.ndim(is_upper):
            return jnp.where(is_upper, self.base.log_tail(y, True), self.base.log_tail(y, False))
        return self.base.log_tail(y, bool(is_upper))

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        return np.asarray(self._forward(self.base.draw(rng, shape)))
