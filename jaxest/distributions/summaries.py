"""Summaries of a dataset for starting values, made of averages alone and never degenerate."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxest.distributions.family import Mean

EULER = float(np.euler_gamma)
GUMBEL_SD = math.pi / math.sqrt(6)
LOGISTIC_SD = math.pi / math.sqrt(3)


def positive_or(value: Array, fallback: Array | float) -> Array:
    return jnp.where(value > 0, value, fallback)


def weighted(mean: Mean, weight: Array) -> Mean:
    """The average with a further weight on each observation."""
    return lambda x: mean(weight * x) / mean(weight)


def mean_and_sd(x: Array, mean: Mean) -> tuple[Array, Array]:
    """The mean and the standard deviation; constant data get their own size as a spread."""
    centre = mean(x)
    sd, size = jnp.sqrt(mean((x - centre) ** 2)), jnp.abs(centre)
    return centre, jnp.where(sd > 1e-15 * size, sd, positive_or(size, 1.0))


def reweighted(y: Array, mean: Mean, loc: Array, scale: Array, df: Array | float, steps: int) -> tuple[Array, Array]:
    """Steps of the accelerated EM algorithm for the location and scale of a t (Kent, Tyler and Vardi 1994)."""
    for _ in range(steps):
        z = (y - loc) * (1 / scale)
        weight = 1 / (df + z * z)
        total = mean(weight)
        shift = mean(weight * z) / total
        variance = mean(weight * z * z) / total - shift * shift
        loc, scale = loc + scale * shift, scale * jnp.sqrt(positive_or(variance, 1.0))
    return loc, scale


def gamma_shape(mean_x: Array, mean_log_x: Array) -> Array:
    """Minka's (2002) approximation to the gamma's maximum-likelihood shape, which is within 1.5% of it."""
    gap = jnp.maximum(jnp.log(mean_x) - mean_log_x, 1e-14)
    return (3 - gap + jnp.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)


def proportion(successes: Array, trials: Array | float) -> Array:
    """The ratio, moved off 0 and 1."""
    ratio = successes / positive_or(jnp.asarray(trials), 1.0)
    return jnp.where(ratio <= 0, 1e-3, jnp.where(ratio >= 1, 1 - 1e-3, ratio))


def logit(p: Array) -> Array:
    return jnp.log(p) - jnp.log1p(-p)
