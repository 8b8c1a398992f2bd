"""Families of counts."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import xlog1py, xlogy
from numpy.random import Generator
from numpyro.distributions import constraints

from jaxest.distributions.family import Chances, Family, Mean, Shape, Univariate
from jaxest.distributions.summaries import logit, positive_or, proportion
from jaxest.numerics.incomplete import log_incomplete_beta, log_incomplete_gamma
from jaxest.numerics.special import log_rising_ratio
from jaxest.numerics.special_logs import log1mexp, log_expit, scaled_log1p, softplus

_SMALL_MEAN = 1e-3  # Where counts that are all zero start.


def _log_choose(n: Array, y: Array) -> Array:
    return lax.lgamma(n + 1) - lax.lgamma(y + 1) - lax.lgamma(n - y + 1)


class Poisson(Univariate):
    arguments = ("rate",)
    is_log_concave = True

    def log_density(self, y: Array) -> Array:
        (rate,) = self.floats()
        return xlogy(y, rate) - rate - lax.lgamma(y + 1)

    def tail_inside(self, y: Array, upper: bool) -> Array:
        return log_incomplete_gamma(y + 1, jnp.log(*self.floats()), upper=not upper, free_shapes=0)

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        return (positive_or(mean(y), _SMALL_MEAN),)

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        return rng.poisson(self.concrete()[0], shape)


class Trials(Chances, Univariate):
    """Families made of independent trials that succeed or fail."""

    def log_chance(self, successes: Array | float, failures: Array | float) -> Array:
        """The log-probability of one sequence of trials."""
        (chance,) = self.floats()
        if self.has_logits:
            return successes * log_expit(chance) - failures * softplus(chance)
        return xlogy(successes, chance) + xlog1py(failures, -chance)

    def from_proportion(self, successes: Array, trials: Array | float) -> tuple[Array, ...]:
        p = proportion(successes, trials)
        return (logit(p) if self.has_logits else p,)

    def concrete_probs(self) -> np.ndarray:
        (chance,) = self.concrete()
        return np.exp(-np.logaddexp(0.0, -chance)) if self.has_logits else chance


class Bernoulli(Trials):
    support = constraints.integer_interval(0, 1)

    def describe_support(self) -> str:
        return "the values 0 and 1"

    def log_density(self, y: Array) -> Array:
        return self.log_chance(y, 1 - y)

    def tail_inside(self, y: Array, upper: bool) -> Array:
        return self.log_chance(float(upper), float(not upper))

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        return self.from_proportion(mean(y), 1.0)

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        return (rng.random(shape) < self.concrete_probs()).astype(np.int64)


class Binomial(Trials):
    def log_density(self, y: Array) -> Array:
        (n,) = self.floats("total_count")
        return self.log_chance(y, n - y) + _log_choose(n, y)

    def tail_inside(self, y: Array, upper: bool) -> Array:
        n, chance = self.floats("total_count", *self.arguments)
        failures = jnp.where(n > y, n - y, 1.0)  # With no trials at all, even `interior` is not inside.
        logits = chance if self.has_logits else logit(chance)
        return log_incomplete_beta(y + 1, failures, logits, upper=not upper, free_shapes=0)

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        return self.from_proportion(mean(y), mean(*self.floats("total_count")))

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        return rng.binomial(np.asarray(self.d.total_count, np.int64), self.concrete_probs(), shape)


class Geometric(Trials):
    def log_density(self, y: Array) -> Array:
        return self.log_chance(1.0, y)

    def tail_inside(self, y: Array, upper: bool) -> Array:
        log_survival = self.log_chance(0.0, y + 1)
        return log_survival if upper else log1mexp(log_survival)

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        return self.from_proportion(jnp.ones_like(mean(y)), 1 + mean(y))

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        return rng.geometric(self.concrete_probs(), shape) - 1


class GammaPoisson(Univariate):
    """The negative binomial, in terms of its mean and size. Subclasses are NumPyro's other spellings."""

    arguments = ("concentration", "rate")
    is_log_concave = True

    def mean_and_size(self) -> tuple[Array, Array]:
        size, rate = self.floats("concentration", "rate")
        return size / rate, size

    def from_mean_and_size(self, mean: Array, size: Array) -> tuple[Array, ...]:
        return size, size / mean

    def log_density(self, y: Array) -> Array:
        mean, size = self.mean_and_size()
        limit = xlogy(y, mean) - lax.lgamma(y + 1)
        return limit + log_rising_ratio(y, size) - (1 + y * (1 / size)) * scaled_log1p(mean, size)

    def tail_inside(self, y: Array, upper: bool) -> Array:
        mean, size = self.mean_and_size()
        return log_incomplete_beta(size, y + 1, jnp.log(size) - jnp.log(mean), upper=upper, free_shapes=1)

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        centre = positive_or(mean(y), _SMALL_MEAN)
        excess = jnp.maximum(mean((y - mean(y)) ** 2) / centre - 1, 0.02)
        return self.from_mean_and_size(centre, centre / excess)

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        size, rate = self.concrete("concentration", "rate")
        return rng.poisson(rng.standard_gamma(size, shape) / rate)


class NegativeBinomial2(GammaPoisson):
    arguments = ("mean", "concentration")

    def from_mean_and_size(self, mean: Array, size: Array) -> tuple[Array, ...]:
        return mean, size


class NegativeBinomialProbs(GammaPoisson):
    arguments = ("total_count", "probs")

    def mean_and_size(self) -> tuple[Array, Array]:
        size, probs = self.floats()
        return size * probs / (1 - probs), size

    def from_mean_and_size(self, mean: Array, size: Array) -> tuple[Array, ...]:
        return size, mean / (mean + size)


class NegativeBinomialLogits(GammaPoisson):
    arguments = ("total_count", "logits")

    def mean_and_size(self) -> tuple[Array, Array]:
        size, logits = self.floats()
        return size * jnp.exp(logits), size

    def from_mean_and_size(self, mean: Array, size: Array) -> tuple[Array, ...]:
        return size, jnp.log(mean / size)


class BetaBinomial(Family):
    arguments = ("concentration1", "concentration0")
    is_log_concave = True

    def log_density(self, y: Array) -> Array:
        a, b, n = self.floats(*self.arguments, "total_count")
        limit = _log_choose(n, y) - y * jnp.log1p(b / a) - (n - y) * jnp.log1p(a / b)
        return limit + log_rising_ratio(y, a) + log_rising_ratio(n - y, b) - log_rising_ratio(n, a + b)

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        (n,) = self.floats("total_count")
        p = proportion(mean(y), mean(n))
        excess = mean((y - n * p) ** 2) / (p * (1 - p)) - mean(n)
        correlation = jnp.clip(excess / positive_or(mean(n * (n - 1)), 1.0), 0.02 / positive_or(mean(n), 1.0), 0.9)
        total = 1 / correlation - 1
        return p * total, (1 - p) * total

    def draw(self, rng: Generator, shape: Shape) -> np.ndarray:
        a, b = self.concrete()
        return rng.binomial(np.asarray(self.d.total_count, np.int64), rng.beta(a, b, shape))
