"""Summaries of a dataset for starting values, made of averages alone and never degenerate."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxest.distributions.family import Mean
from jaxest.numerics.special_logs import polynomial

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


def gumbel_of_minima(x: Array, mean: Mean) -> tuple[Array, Array]:
    """The location and scale that match the mean and the spread of x, such as the logarithm of a Weibull variable."""
    centre, sd = mean_and_sd(x, mean)
    return centre + EULER * sd / GUMBEL_SD, sd / GUMBEL_SD


def close_gumbel_of_minima(x: Array, mean: Mean, is_event: Array | bool) -> tuple[Array, Array]:
    """`gumbel_of_minima`, moved to close to the maximum of the likelihood by one pass over the data.

    With u = (x - mean x) / scale, the best scale is scale / t, where 1 / t + (mean u of the events) = K'(t) and K is
    the cumulant generating function of u. That pass gives K's Taylor series around t = 1.
    """
    (loc, scale), centre = gumbel_of_minima(x, mean), mean(x)
    share = mean(jnp.where(is_event, 1.0, 0.0))
    at_events = mean(jnp.where(is_event, x - centre, 0.0)) / (share * scale)
    weight = jnp.exp((x - centre) * (1 / scale))
    total, *sums = (mean(weight * (x - centre) ** power) * (1 / scale) ** power for power in range(5))
    moments, series = [each / total for each in sums], list[Any]()  # Those of K'(1 + shift), from the cumulants.
    for n, moment in enumerate(moments):
        lower = sum(series[k] * moments[n - 1 - k] / math.factorial(n - k) for k in range(n))
        series.append(moment / math.factorial(n) - lower)
    shift = jnp.zeros_like(scale)
    for _ in range(3):
        miss = 1 / (1 + shift) + at_events - polynomial(shift, series)
        shift += miss / (1 / (1 + shift) ** 2 + jnp.maximum(series[1] + 2 * shift * series[2], 0.0))
        shift = jnp.clip(shift, -0.6, 0.6)  # Where the series still holds.
    level = jnp.log(total / share) + shift * polynomial(shift, [term / n for n, term in enumerate(series, 1)])
    is_sound, closer = jnp.isfinite(level) & (series[1] > 1e-9), scale / (1 + shift)
    return jnp.where(is_sound, centre + closer * level, loc), jnp.where(is_sound, closer, scale)


def gamma_shape(mean_x: Array, mean_log_x: Array) -> Array:
    """Greenwood and Durand's (1960) approximation to the gamma's maximum-likelihood shape; within 0.02% above 0.05."""
    gap = jnp.maximum(jnp.log(mean_x) - mean_log_x, 1e-14)
    large = 0.5000876 + gap * (0.1648852 - gap * 0.0544274)
    small = (8.898919 + gap * (9.059950 + gap * 0.9775373)) / (17.79728 + gap * (11.968477 + gap))
    return jnp.where(gap <= EULER, large, small) / gap


def proportion(successes: Array, trials: Array | float) -> Array:
    """The ratio, moved off 0 and 1."""
    ratio = successes / positive_or(jnp.asarray(trials), 1.0)
    return jnp.where(ratio <= 0, 1e-3, jnp.where(ratio >= 1, 1 - 1e-3, ratio))


def logit(p: Array) -> Array:
    return jnp.log(p) - jnp.log1p(-p)
