"""Location-scale families on the whole line, and the von Mises on the circle."""

import math
from types import MappingProxyType

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.random import Generator
from numpyro.distributions import constraints

from jaxest.distributions.family import Family, Mean, Shape, Univariate
from jaxest.distributions.summaries import (
    LOGISTIC_SD,
    close_gumbel_of_minima,
    gumbel_of_minima,
    mean_and_sd,
    positive_or,
    reweighted,
)
from jaxest.numerics.incomplete import log_incomplete_beta
from jaxest.numerics.special import log_rising_ratio
from jaxest.numerics.special_logs import (
    LOG_2,
    LOG_SQRT_2PI,
    log1mexp,
    log_cdf_from_log_hazard,
    log_expit,
    log_normal_cdf,
    scaled_log1p,
    softplus,
)
from jaxest.numerics.special_rules import smooth


class LocationScale(Univariate):
    """loc + scale Z, described by the standard variable Z, which is symmetric unless `standard_tail` is replaced."""

    arguments: tuple[str, ...] = ("loc", "scale")
    is_log_concave = True

    def standard_log_density(self, z: Array) -> Array:
        raise NotImplementedError

    def standard_log_cdf(self, z: Array) -> Array:
        raise NotImplementedError

    def standard_draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        raise NotImplementedError

    def standard_tail(self, z: Array, upper: bool) -> Array:
        return self.standard_log_cdf(-z if upper else z)

    def standardise(self, y: Array) -> Array:
        loc, scale = self.floats("loc", "scale")
        return (y - loc) * (1 / scale)

    def log_density(self, y: Array) -> Array:
        return self.standard_log_density(self.standardise(y)) - jnp.log(*self.floats("scale"))

    def tail_inside(self, y: Array, upper: bool) -> Array:
        return self.standard_tail(self.standardise(y), upper)

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        loc, scale = self.concrete("loc", "scale")
        return loc + scale * self.standard_draw(rng, shape)


class Normal(LocationScale):
    def standard_log_density(self, z: Array) -> Array:
        return -0.5 * z**2 - LOG_SQRT_2PI

    def standard_log_cdf(self, z: Array) -> Array:
        return log_normal_cdf(z)

    def standard_draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        return rng.standard_normal(shape)

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        return mean_and_sd(y, mean)


class Logistic(LocationScale):
    def standard_log_density(self, z: Array) -> Array:
        return log_expit(z) - softplus(z)

    def standard_tail(self, z: Array, upper: bool) -> Array:
        return -softplus(z) if upper else log_expit(z)

    def standard_draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        return rng.logistic(size=shape)

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        centre, sd = mean_and_sd(y, mean)
        return centre, sd / LOGISTIC_SD


class Gumbel(LocationScale):
    def standard_log_density(self, z: Array) -> Array:
        return -z - jnp.exp(-z)

    def standard_tail(self, z: Array, upper: bool) -> Array:
        return log_cdf_from_log_hazard(-z) if upper else -jnp.exp(-z)

    def standard_draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        return rng.gumbel(size=shape)

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        loc, scale = gumbel_of_minima(-y, mean)
        return -loc, scale

    def close_start(self, y: Array, mean: Mean, is_event: Array | bool) -> tuple[Array, ...]:
        loc, scale = close_gumbel_of_minima(-y, mean, True)
        return -loc, scale


@smooth
def _laplace_log_cdf(z: Array) -> Array:
    return jnp.where(z > 0, jnp.log1p(-0.5 * jnp.exp(-jnp.where(z > 0, z, 0.0))), z - LOG_2)


class Laplace(LocationScale):
    def log_density(self, y: Array) -> Array:
        loc, scale = self.floats()
        return -jnp.abs(y - loc) * (1 / scale) - jnp.log(2 * scale)

    def standard_log_cdf(self, z: Array) -> Array:
        return _laplace_log_cdf(z)

    def standard_draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        return rng.laplace(size=shape)

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        centre, sd = mean_and_sd(y, mean)
        loc, _ = reweighted(y, mean, centre, 0.5 * sd, 1.0, steps=2)
        return loc, positive_or(mean(jnp.abs(y - loc)), sd)


@smooth
def _cauchy_log_cdf(z: Array) -> Array:
    is_far = jnp.abs(z) > 1
    far = jnp.where(is_far, z, 1.0)
    angle = jnp.arctan(jnp.where(is_far, 1 / far, z)) / math.pi
    lower = jnp.log(jnp.where(z < -1, -angle, 0.5 + angle))
    return jnp.where(z > 1, jnp.log1p(-angle), lower)


class Cauchy(LocationScale):
    is_log_concave = False
    floors_for_one_maximum = MappingProxyType({})  # Copas (1975).

    def standard_log_density(self, z: Array) -> Array:
        return -jnp.log1p(z**2) - math.log(math.pi)

    def standard_log_cdf(self, z: Array) -> Array:
        return _cauchy_log_cdf(z)

    def standard_draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        return rng.standard_cauchy(shape)

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        centre, sd = mean_and_sd(y, mean)
        return reweighted(y, mean, centre, 0.5 * positive_or(mean(jnp.abs(y - centre)), sd), 1.0, steps=4)


@smooth
def _finite(df: Array) -> Array:
    return jnp.where(df > 1e100, 1e100, df)  # The normal limit itself would give inf * 0.


def _t_log_peak(df: Array) -> Array:
    return log_rising_ratio(jnp.full_like(df, 0.5), 0.5 * df) - LOG_SQRT_2PI


@smooth
def _t_log_cdf(df: Array, z: Array) -> Array:
    # The incomplete beta is a function of log |z|, so a Taylor series carries the derivatives across zero.
    is_central = z * z * (1 + 1 / df) < 1e-4
    near, far = jnp.where(is_central, z, 0.0), jnp.where(is_central, 1.0, z)
    bend = near * near * (1 + 1 / df)
    series = near * (1 - bend / 6 * (1 - 0.15 * near * near * (1 + 3 / df)))
    central = jnp.log(0.5 + jnp.exp(_t_log_peak(df)) * series)
    logit = jnp.log(df) - 2 * jnp.log(jnp.abs(far))
    outer = log_incomplete_beta(0.5 * df, 0.5, logit, upper=False, free_shapes=1) - LOG_2
    return jnp.where(is_central, central, jnp.where(z < 0, outer, log1mexp(outer)))


class StudentT(LocationScale):
    arguments = ("df", "loc", "scale")
    is_log_concave = False
    floors_for_one_maximum = MappingProxyType({"df": 1.0})  # Kent and Tyler (1991).

    def standard_log_density(self, z: Array) -> Array:
        df = _finite(*self.floats("df"))
        return _t_log_peak(df) - 0.5 * (1 + 1 / df) * scaled_log1p(z**2, df)

    def standard_log_cdf(self, z: Array) -> Array:
        return _t_log_cdf(_finite(*self.floats("df")), z)

    def standard_draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        (df,) = self.concrete("df")
        return rng.standard_t(np.minimum(df, 1e300), shape)  # NumPy gives NaN at the normal limit itself.

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        centre, sd = mean_and_sd(y, mean)
        deviation = positive_or(mean(jnp.abs(y - centre)), sd)
        # As 1 / df rises, Geary's ratio falls from √(2/π) and the mean deviation grows; the constants fit df 1 to 10.
        shortfall = jnp.maximum(math.sqrt(2 / math.pi) - deviation / sd, 0.005)
        heaviness = 1.5 * shortfall**0.72
        df = 1 / heaviness
        return df, *reweighted(y, mean, centre, deviation / (0.8 + 0.9 * heaviness), df, steps=2)


class VonMises(Family):
    arguments = ("loc", "concentration")
    common_arguments = arguments  # A regression line may wind round the circle any number of times.
    is_log_concave = True
    support = constraints.interval(-math.pi, 2 * math.pi)

    def describe_support(self) -> str:
        return "angles in radians, from -π to π or from 0 to 2π"

    def log_density(self, y: Array) -> Array:
        loc, concentration = self.floats()
        alignment = concentration * jnp.cos(loc) * jnp.cos(y) + concentration * jnp.sin(loc) * jnp.sin(y)
        return alignment - concentration - jnp.log(2 * math.pi * lax.bessel_i0e(concentration))

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        cosine, sine = mean(jnp.cos(y)), mean(jnp.sin(y))
        length = jnp.clip(jnp.sqrt(cosine**2 + sine**2), 1e-3, 1 - 1e-12)
        return jnp.arctan2(sine, cosine), length * (2 - length**2) / (1 - length**2)  # Banerjee et al. (2005)

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        loc, concentration = self.concrete()
        return rng.vonmises(loc, concentration, shape)
