"""Continuous families on the unit interval, or with an end that moves with the parameters."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.random import Generator
from numpyro.distributions import constraints
from numpyro.distributions.constraints import Constraint

from jaxest.distributions.family import Mean, Shape, Univariate
from jaxest.distributions.real_line import Gumbel
from jaxest.distributions.summaries import logit, mean_and_sd, positive_or
from jaxest.numerics.incomplete import log_incomplete_beta
from jaxest.numerics.special_logs import log1mexp, log1p_over_rate, log_cdf_from_log_hazard


def _beyond_largest(x: Array, mean: Mean) -> Array:
    """A margin above an average that is tilted towards the largest value: above it, if the data end abruptly."""
    centre, sd = mean_and_sd(x, mean)
    z = (x - centre) * (1 / sd)
    weight = jnp.exp(jnp.minimum(8 * z, 600.0))
    return centre + sd * (mean(weight * z) / mean(weight) + 0.5)


class Beta(Univariate):
    arguments = ("concentration1", "concentration0")
    is_log_concave = True
    support = constraints.open_interval(0.0, 1.0)

    def log_density(self, y: Array) -> Array:
        a, b = self.floats("concentration1", "concentration0")
        return (a - 1) * jnp.log(y) + (b - 1) * jnp.log1p(-y) + (lax.lgamma(a + b) - lax.lgamma(a) - lax.lgamma(b))

    def tail_inside(self, y: Array, upper: bool) -> Array:
        a, b = self.floats("concentration1", "concentration0")
        return log_incomplete_beta(a, b, logit(y), upper=upper)

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        # The closed-form estimators of Tamae, Irie and Kubokawa (2020), which are almost efficient.
        centre = mean(y)
        total = 1 / jnp.maximum(mean((y - centre) * logit(y)), 1e-14)
        return centre * total, (1 - centre) * total

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        a, b = self.concrete("concentration1", "concentration0")
        return rng.beta(a, b, shape)


class BetaProportion(Beta):
    arguments = ("mean", "concentration")

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        a, b = super().start(y, mean)
        return a / (a + b), a + b


class Uniform(Univariate):
    arguments = ("low", "high")
    is_log_concave = True

    def argument_conditions(self) -> list[Array]:
        low, high = self.floats()
        return [low < high]

    def interior(self, y: Array) -> Array:
        low, high = self.floats()
        return 0.5 * (low + high)

    def log_density(self, y: Array) -> Array:
        low, high = self.floats()
        return -jnp.log(high - low)

    def tail_inside(self, y: Array, upper: bool) -> Array:
        low, high = self.floats()
        return jnp.log(high - y if upper else y - low) - jnp.log(high - low)

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        return -_beyond_largest(-y, mean), _beyond_largest(y, mean)

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        low, high = self.concrete()
        return low + (high - low) * rng.random(shape)


class Pareto(Univariate):
    arguments = ("scale", "alpha")
    is_log_concave = True

    @property
    def support(self) -> Constraint:
        return constraints.greater_than_eq(self.d.scale)

    def support_conditions(self, y: Array) -> list[Array]:
        return [y > 0, *super().support_conditions(y)]  # No scale can rescue a y that fails the first.

    def interior(self, y: Array) -> Array:
        return 2 * self.floats("scale")[0]

    def log_density(self, y: Array) -> Array:
        scale, alpha = self.floats()
        return jnp.log(alpha) - alpha * (jnp.log(y) - jnp.log(scale)) - jnp.log(y)

    def tail_inside(self, y: Array, upper: bool) -> Array:
        scale, alpha = self.floats()
        if upper:
            return -(alpha * (jnp.log(y) - jnp.log(scale)))
        return log_cdf_from_log_hazard(jnp.log(alpha) + jnp.log(jnp.log1p((y - scale) / scale)))

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        return jnp.exp(-_beyond_largest(-jnp.log(y), mean)), 1 / mean_and_sd(jnp.log(y), mean)[1]

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        scale, alpha = self.concrete()
        return scale * np.exp(rng.standard_exponential(shape) / alpha)


def _bend(reduced: np.ndarray, concentration: np.ndarray) -> np.ndarray:
    """The inverse of `log1p_over_rate`."""
    is_zero = concentration == 0
    return np.where(is_zero, reduced, np.expm1(concentration * reduced) / np.where(is_zero, 1.0, concentration))


class GeneralizedExtremeValue(Gumbel):
    """log(1 + concentration z) / concentration has the standard Gumbel distribution."""

    arguments = ("loc", "scale", "concentration")
    is_log_concave = False

    def _stretch(self, y: Array) -> Array:
        return 1 + self.floats("concentration")[0] * self.standardise(y)

    def support_conditions(self, y: Array) -> list[Array]:
        return [self._stretch(y) > 0]

    def describe_support(self) -> str:
        return "numbers with 1 + concentration * (y - loc) / scale > 0"

    def beyond(self, y: Array) -> tuple[Array, Array]:
        is_outside, (loc,) = (self._stretch(y) <= 0) | jnp.isinf(y), self.floats("loc")
        return is_outside & (y < loc), is_outside & (y > loc)

    def interior(self, y: Array) -> Array:
        return self.floats("loc")[0]

    def standard_log_density(self, z: Array) -> Array:
        (concentration,) = self.floats("concentration")
        reduced = log1p_over_rate(z, concentration)
        return -(1 + concentration) * reduced - jnp.exp(-reduced)

    def standard_tail(self, z: Array, upper: bool) -> Array:
        return super().standard_tail(log1p_over_rate(z, *self.floats("concentration")), upper)

    def standard_draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        return _bend(super().standard_draw(rng, shape), *self.concrete("concentration"))

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        # The Gumbel is the one member whose support holds any data. Its scale is taken from the mean deviation, which
        # a heavy tail inflates less than the variance, and its location is then the best for that scale.
        centre, sd = mean_and_sd(y, mean)
        scale = positive_or(mean(jnp.abs(y - centre)), sd)
        loc = centre - scale * jnp.log(mean(jnp.exp(jnp.minimum((centre - y) * (1 / scale), 600.0))))
        return loc, scale, jnp.zeros_like(loc)

    def close_start(self, y: Array, mean: Mean, is_event: Array | bool) -> tuple[Array, ...]:
        return self.start(y, mean)


class GeneralizedPareto(Univariate):
    """log(1 + concentration y / scale) / concentration has the standard exponential distribution."""

    arguments = ("scale", "concentration")

    def _stretch(self, y: Array) -> Array:
        scale, concentration = self.floats()
        return 1 + concentration * (y * (1 / scale))

    def _hazard(self, y: Array) -> Array:
        scale, concentration = self.floats()
        return log1p_over_rate(y * (1 / scale), concentration)

    def support_conditions(self, y: Array) -> list[Array]:
        return [y >= 0, self._stretch(y) > 0]

    def describe_support(self) -> str:
        return "numbers >= 0 with 1 + concentration * y / scale > 0"

    def beyond(self, y: Array) -> tuple[Array, Array]:
        return y <= 0, (y > 0) & ((self._stretch(y) <= 0) | jnp.isinf(y))

    def interior(self, y: Array) -> Array:
        scale, concentration = self.floats()
        return scale / (1 + concentration**2)

    def log_density(self, y: Array) -> Array:
        scale, concentration = self.floats()
        return -jnp.log(scale) - (1 + concentration) * self._hazard(y)

    def tail_inside(self, y: Array, upper: bool) -> Array:
        return -self._hazard(y) if upper else log1mexp(-self._hazard(y))

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        # The method of moments, except that a negative concentration might put data outside the support.
        centre, sd = mean_and_sd(y, mean)
        concentration = jnp.maximum(0.5 * (1 - (centre / sd) ** 2), 0.0)
        return positive_or(centre, 1.0) * (1 - concentration), concentration

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        scale, concentration = self.concrete()
        return scale * _bend(rng.standard_exponential(shape), concentration)
