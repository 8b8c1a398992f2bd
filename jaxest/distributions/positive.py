"""Continuous families on the positive half-line."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.random import Generator
from numpyro.distributions import constraints

from jaxest.distributions.family import Mean, Shape, Univariate
from jaxest.distributions.summaries import (
    EULER,
    LOGISTIC_SD,
    close_gumbel_of_minima,
    gamma_shape,
    gumbel_of_minima,
    mean_and_sd,
    positive_or,
)
from jaxest.numerics.incomplete import log_incomplete_gamma
from jaxest.numerics.special_logs import (
    LOG_2,
    LOG_SQRT_2PI,
    log1mexp,
    log_cdf_from_log_hazard,
    log_expit,
    log_normal_cdf,
    softplus,
)
from jaxest.numerics.special_rules import smooth


class Positive(Univariate):
    is_log_concave = True
    support = constraints.positive

    def log_inside(self, y: Array) -> Array:
        return jnp.log(self.inside(y))


class Exponential(Positive):
    arguments = ("rate",)
    support = constraints.nonnegative

    def log_density(self, y: Array) -> Array:
        (rate,) = self.floats()
        return jnp.log(rate) - rate * y

    def tail_inside(self, y: Array, upper: bool) -> Array:
        (rate,) = self.floats()
        return -rate * y if upper else log_cdf_from_log_hazard(jnp.log(rate) + jnp.log(y))

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        return (1 / positive_or(mean(y), 1.0),)

    def close_start(self, y: Array, mean: Mean, is_event: Array | bool) -> tuple[Array, ...]:
        return (positive_or(mean(jnp.where(is_event, 1.0, 0.0)), 1.0) * self.start(y, mean)[0],)

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        return rng.standard_exponential(shape) / self.concrete()[0]


class Gamma(Positive):
    arguments: tuple[str, ...] = ("concentration", "rate")

    def log_density(self, y: Array) -> Array:
        a, rate = self.floats("concentration", "rate")
        return a * jnp.log(rate) - lax.lgamma(a) + (a - 1) * jnp.log(y) - rate * y

    def tail_inside(self, y: Array, upper: bool) -> Array:
        a, rate = self.floats("concentration", "rate")
        return log_incomplete_gamma(a, jnp.log(rate) + jnp.log(y), upper=upper)

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        a = gamma_shape(mean(y), mean(jnp.log(y)))
        return a, a / mean(y)

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        a, rate = self.concrete("concentration", "rate")
        return rng.standard_gamma(a, shape) / rate


class Chi2(Gamma):
    arguments = ("df",)

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        # Minka's (2000) inverse of the digamma function.
        target = mean(jnp.log(y)) - LOG_2
        return (2 * jnp.where(target > -2.22, jnp.exp(target) + 0.5, -1 / (target + EULER)),)


class InverseGamma(Positive):
    arguments = ("concentration", "rate")

    def log_density(self, y: Array) -> Array:
        a, rate = self.floats()
        return a * jnp.log(rate) - lax.lgamma(a) - (a + 1) * jnp.log(y) - rate * (1 / y)

    def tail_inside(self, y: Array, upper: bool) -> Array:
        a, rate = self.floats()
        return log_incomplete_gamma(a, jnp.log(rate) - jnp.log(y), upper=not upper)

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        a = gamma_shape(mean(1 / y), -mean(jnp.log(y)))
        return a, a / mean(1 / y)

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        a, rate = self.concrete()
        return rate / rng.standard_gamma(a, shape)


class LogNormal(Positive):
    arguments = ("loc", "scale")

    def _standardise(self, log_y: Array) -> Array:
        loc, scale = self.floats()
        return (log_y - loc) * (1 / scale)

    def log_density(self, y: Array) -> Array:
        log_y = self.log_inside(y)
        return -0.5 * self._standardise(log_y) ** 2 - jnp.log(*self.floats("scale")) - log_y - LOG_SQRT_2PI

    def tail_inside(self, y: Array, upper: bool) -> Array:
        z = self._standardise(jnp.log(y))
        return log_normal_cdf(-z if upper else z)

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        return mean_and_sd(self.log_inside(y), mean)

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        loc, scale = self.concrete()
        return np.exp(loc + scale * rng.standard_normal(shape))


class PowerOfScaled(Positive):
    """Families in which (y / scale) ** concentration has a fixed distribution."""

    arguments = ("scale", "concentration")

    def log_power(self, log_y: Array) -> Array:
        scale, concentration = self.floats()
        return concentration * (log_y - jnp.log(scale))


class Weibull(PowerOfScaled):
    def log_density(self, y: Array) -> Array:
        log_y = self.log_inside(y)
        log_hazard = self.log_power(log_y)
        return jnp.log(*self.floats("concentration")) - log_y + log_hazard - jnp.exp(log_hazard)

    def tail_inside(self, y: Array, upper: bool) -> Array:
        log_hazard = self.log_power(jnp.log(y))
        return -jnp.exp(log_hazard) if upper else log_cdf_from_log_hazard(log_hazard)

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        loc, scale = gumbel_of_minima(self.log_inside(y), mean)
        return jnp.exp(loc), 1 / scale

    def close_start(self, y: Array, mean: Mean, is_event: Array | bool) -> tuple[Array, ...]:
        loc, scale = close_gumbel_of_minima(self.log_inside(y), mean, is_event)
        return jnp.exp(loc), 1 / scale

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        scale, concentration = self.concrete()
        return scale * rng.standard_exponential(shape) ** (1 / concentration)


class LogLogistic(PowerOfScaled):
    def log_density(self, y: Array) -> Array:
        log_y = self.log_inside(y)
        log_odds = self.log_power(log_y)
        return jnp.log(*self.floats("concentration")) - log_y + log_expit(log_odds) - softplus(log_odds)

    def tail_inside(self, y: Array, upper: bool) -> Array:
        log_odds = self.log_power(jnp.log(y))
        return -softplus(log_odds) if upper else log_expit(log_odds)

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        centre, sd = mean_and_sd(self.log_inside(y), mean)
        return jnp.exp(centre), LOGISTIC_SD / sd

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        scale, concentration = self.concrete()
        return scale * np.exp(rng.logistic(size=shape) / concentration)


@smooth
def _half_normal_log_cdf(z: Array) -> Array:
    near, far = jnp.where(z < 1, z, 1.0), jnp.where(z < 1, 1.0, z)
    return jnp.where(z < 1, jnp.log(lax.erf(near * math.sqrt(0.5))), log1mexp(LOG_2 + log_normal_cdf(-far)))


class HalfNormal(Positive):
    arguments = ("scale",)
    support = constraints.nonnegative

    def log_density(self, y: Array) -> Array:
        (scale,) = self.floats()
        return -0.5 * (1 / scale) ** 2 * y**2 - jnp.log(scale) + (LOG_2 - LOG_SQRT_2PI)

    def tail_inside(self, y: Array, upper: bool) -> Array:
        z = y / self.floats()[0]
        return LOG_2 + log_normal_cdf(-z) if upper else _half_normal_log_cdf(z)

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        return (jnp.sqrt(positive_or(mean(y**2), 1.0)),)

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        return self.concrete()[0] * np.abs(rng.standard_normal(shape))


class HalfCauchy(Positive):
    arguments = ("scale",)
    support = constraints.nonnegative

    def log_density(self, y: Array) -> Array:
        (scale,) = self.floats()
        return -jnp.log1p((1 / scale) ** 2 * y**2) - jnp.log(0.5 * math.pi * scale)

    def tail_inside(self, y: Array, upper: bool) -> Array:
        (scale,) = self.floats()
        return jnp.log(jnp.arctan(scale / y if upper else y / scale) * (2 / math.pi))

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        return (jnp.exp(mean(jnp.log(positive_or(y, positive_or(mean(y), 1.0))))),)

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        return self.concrete()[0] * np.abs(rng.standard_cauchy(shape))
