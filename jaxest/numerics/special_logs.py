"""Compositions of log and exp whose values and derivatives stay accurate where the plain formulas cancel."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import zip_longest

import jax.numpy as jnp
from jax import Array, lax

from jaxest.numerics.special_rules import Function, smooth, with_partials

LOG_2 = math.log(2)
LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def polynomial(x: Array, coefficients: Sequence[Array | float]) -> Array:
    """Horner's rule, unrolled, with the constant coefficient first."""
    total = coefficients[-1] * x
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


# The logistic functions are all written in exp(-|x|), so that one exponential serves every one of them.
def _decay(x: Array) -> Array:
    return jnp.exp(-jnp.abs(x))


def _larger_probability(x: Array) -> Array:
    return 1 / (1 + _decay(x))


@with_partials(lambda x: _logistic_density(x) * (expit_complement(x) - expit(x)))
def _logistic_density(x: Array) -> Array:
    return _decay(x) * _larger_probability(x) * _larger_probability(x)


@with_partials(_logistic_density)
def expit(x: Array) -> Array:
    """1 / (1 + exp(-x))."""
    return jnp.where(x > 0, _larger_probability(x), _decay(x) * _larger_probability(x))


@with_partials(lambda x: -_logistic_density(x))
def expit_complement(x: Array) -> Array:
    """1 - expit(x)."""
    return jnp.where(x > 0, _decay(x) * _larger_probability(x), _larger_probability(x))


@with_partials(expit)
def softplus(x: Array) -> Array:
    """log(1 + exp(x)), which is -log(1 - expit(x))."""
    return jnp.maximum(x, 0.0) + jnp.log1p(_decay(x))


@with_partials(expit_complement)
def log_expit(x: Array) -> Array:
    """log(expit(x))."""
    return jnp.minimum(x, 0.0) - jnp.log1p(_decay(x))


@with_partials(lambda x: -jnp.exp(x - log1mexp(x)))
def log1mexp(x: Array) -> Array:
    """log(1 - exp(x)) for x <= 0: the log of the other tail."""
    return jnp.where(x > -LOG_2, jnp.log(-jnp.expm1(x)), jnp.log1p(-jnp.exp(x)))


@smooth
def log_cdf_from_log_hazard(x: Array) -> Array:
    """log(1 - exp(-exp(x))), for x the log of a cumulative hazard, also where exp(x) underflows."""
    hazard = jnp.exp(jnp.where(x > 7, 7.0, x))  # From here on the result is zero.
    is_small = hazard < 0.01
    series = x + polynomial(hazard, (0.0, -1 / 2, 1 / 24, 0.0, -1 / 2880))
    return jnp.where(is_small, series, log1mexp(-jnp.where(is_small, 1.0, hazard)))


@smooth
def log_weighted_sum_exp(weights: Array, x: Array) -> Array:
    """log(sum(weights * exp(x))) over the last axis; weights may be zero and x may be -inf."""
    top = lax.stop_gradient(jnp.max(x + jnp.log(weights), axis=-1))
    top = jnp.where(jnp.isfinite(top), top, 0.0)
    # Only a term of weight zero can be that far above the top.
    excess = x - top[..., None]
    total = jnp.sum(weights * jnp.exp(jnp.where(excess > 700, 700.0, excess)), axis=-1)
    return jnp.where(total == 0, -jnp.inf, top + jnp.log(jnp.where(total == 0, 1.0, total)))


@with_partials(lambda t: t * (1 / (1 + t)) ** 2)
def log1p_excess(t: Array) -> Array:
    """log(1 + t) - t / (1 + t), which is of order t² near zero, for t >= 0."""
    w = t * (1 / (1 + t))
    return jnp.where(t < 1e-3, w * w * polynomial(w, (1 / 2, 1 / 3, 1 / 4, 1 / 5)), jnp.log1p(t) - w)


@with_partials(lambda x, k: 1 / (1 + x * (1 / k)), lambda x, k: log1p_excess(x * (1 / k)))
def scaled_log1p(x: Array, k: Array) -> Array:
    """k log(1 + x / k) for x >= 0, whose derivatives in k keep their relative accuracy as it tends to x."""
    return k * jnp.log1p(x * (1 / k))


def _log1p_ratio_derivative(order: int, t: Array) -> Array:
    if order == 0:
        return jnp.where(t == 0, 1.0, jnp.log1p(t) * (1 / t))
    # Leibniz's rule on t * ratio = log1p(t) cancels near zero, where the Taylor series takes over.
    of_log1p = -math.factorial(order - 1) * (-1 / (1 + t)) ** order
    recurrence = (of_log1p - order * _log1p_ratio_derivative(order - 1, t)) * (1 / t)
    series = [(-1) ** j * math.perm(j, order) / (j + 1) for j in range(order, order + 8)]
    return jnp.where(jnp.abs(t) < 0.02, polynomial(t, series), recurrence)


@cache
def _log1p_ratio(order: int) -> Function:
    def log1p_ratio_derivative(t: Array) -> Array:
        return _log1p_ratio_derivative(order, t)

    return with_partials(lambda t: _log1p_ratio(order + 1)(t))(log1p_ratio_derivative)


@with_partials(lambda x, rate: 1 / (1 + rate * x), lambda x, rate: x * x * _log1p_ratio(1)(rate * x))
def log1p_over_rate(x: Array, rate: Array) -> Array:
    """log(1 + rate x) / rate, smooth through rate = 0, where it is x."""
    return x * _log1p_ratio_derivative(0, rate * x)


@smooth
def expm1_ratio(t: Array) -> Array:
    """(exp(t) - 1) / t, smooth through zero."""
    is_small = jnp.abs(t) < 0.01
    away = jnp.where(is_small, 1.0, t)
    series = polynomial(jnp.where(is_small, t, 0.0), [1 / math.factorial(j) for j in range(1, 9)])
    return jnp.where(is_small, series, jnp.expm1(away) / away)


_NORMAL_FAR_TAIL = -6.0


def _far_hazard_excess(z: Array) -> Array:
    """φ(z) / Φ(z) + z far below zero: Laplace's fraction 1 / (x + 2 / (x + 3 / ...)) at x = -z, multiplied out."""
    inverse = -1 / jnp.where(z < _NORMAL_FAR_TAIL, z, _NORMAL_FAR_TAIL)
    top, bottom = [1.0], [1.0]  # Polynomials in 1 / x².
    for k in range(22, 1, -1):
        top, bottom = bottom, [a + k * b for a, b in zip_longest(bottom, [0.0, *top], fillvalue=0.0)]
    return inverse * polynomial(inverse * inverse, top) / polynomial(inverse * inverse, bottom)


def _smaller_normal_tail(z: Array) -> Array:
    return 0.5 * lax.erfc(jnp.abs(z) * math.sqrt(0.5))


def _reversed_hazard_slope(z: Array) -> Array:
    hazard = _normal_reversed_hazard(z)
    return -hazard * jnp.where(z < _NORMAL_FAR_TAIL, _far_hazard_excess(z), hazard + z)


@with_partials(_reversed_hazard_slope)
def _normal_reversed_hazard(z: Array) -> Array:
    tail = _smaller_normal_tail(z)
    near = jnp.exp(-0.5 * z * z - LOG_SQRT_2PI) / jnp.where(z > 0, 1 - tail, tail)
    return jnp.where(z < _NORMAL_FAR_TAIL, _far_hazard_excess(z) - z, near)


@with_partials(_normal_reversed_hazard)
def log_normal_cdf(z: Array) -> Array:
    """log Φ(z), with derivatives that stay accurate in both tails."""
    tail, is_far = _smaller_normal_tail(z), z < _NORMAL_FAR_TAIL
    logged = jnp.log(jnp.where(is_far, _far_hazard_excess(z) - z, tail))
    return jnp.where(z > 0, jnp.log1p(-tail), jnp.where(is_far, -0.5 * z * z - LOG_SQRT_2PI - logged, logged))
