"""The gamma function's logarithm and its derivatives, in plain arithmetic that vectorises.

Arguments below 8 are shifted up by 8, where Stirling's series (Abramowitz and Stegun 6.1.40) is exact to rounding.
"""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxest.numerics.special_logs import LOG_SQRT_2PI, log1p_excess, polynomial
from jaxest.numerics.special_rules import smooth, with_partials

_SHIFT = 8.0
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B₂, B₄, ...


def _series(x: Array, order: int) -> Array:
    """Derivative 0, 1 or 2 of lgamma(x) - (x - 1/2) log x + x - log √(2π), for x >= 8."""
    coefficients = [b / (2 * j * (2 * j - 1), -2 * j, 1)[order] for j, b in enumerate(_BERNOULLI, 1)]
    inverse = 1 / x
    return inverse ** (order + 1) * polynomial(inverse * inverse, coefficients)


def _shift_term(x: Array, order: int) -> Array:
    """Derivative 0, 1 or 2 of log(x (x + 1) ... (x + 7)), with the factors paired to need one division."""
    u = x * (x + 7)
    product = 720 * u + u * u * (252 + u * (28 + u))  # As a sum, or staging would take each factor's log apart.
    if order == 0:
        return jnp.log(product)
    inverse, slope = 1 / product, 2 * x + 7
    first = polynomial(u, (720.0, 504.0, 84.0, 4.0)) * inverse
    if order == 1:
        return slope * first
    second = polynomial(u, (504.0, 168.0, 12.0)) * inverse
    return 2 * first + slope * slope * (second - first * first)


def _shifted(x: Array) -> Array:
    return jnp.where(x < _SHIFT, x + _SHIFT, x)


def _unshift(x: Array, order: int) -> Array:
    return jnp.where(x < _SHIFT, _shift_term(x, order), 0.0)


@with_partials(lambda x: lax.polygamma(2.0, x))
def trigamma(x: Array) -> Array:
    """The second derivative of `log_gamma`, for x > 0."""
    z = _shifted(x)
    return (1 / z) * (1 + 0.5 * (1 / z)) + _series(z, 2) - _unshift(x, 2)


@with_partials(trigamma)
def digamma(x: Array) -> Array:
    """The derivative of `log_gamma`, for x > 0."""
    z = _shifted(x)
    return jnp.log(z) - 0.5 * (1 / z) + _series(z, 1) - _unshift(x, 1)


@with_partials(digamma)
def log_gamma(x: Array) -> Array:
    """log Γ(x) for x > 0. Near its zeros, at 1 and 2, the error is a few units of 1e-15."""
    z = _shifted(x)
    return (z - 0.5) * (jnp.log(z) - 1) + (LOG_SQRT_2PI - 0.5) + _series(z, 0) - _unshift(x, 0)


@smooth
def stirling_remainder(x: Array) -> Array:
    """log Γ(x) - (x - 1/2) log x + x - log √(2π), which tends to 1 / 12x."""
    is_small = x < _SHIFT
    small = jnp.where(is_small, x, 1.0)
    direct = log_gamma(small) - (small - 0.5) * jnp.log(small) + small - LOG_SQRT_2PI
    return jnp.where(is_small, direct, _series(_shifted(x), 0))


def _rising_corrections(y: Array, k: Array, order: int) -> Array:
    """What the series and the shift add to a derivative of lgamma(k + y) - lgamma(k). Only k decides the shift."""
    is_small, z = k < _SHIFT, _shifted(k)
    small = jnp.where(is_small, k, 1.0)
    shift = jnp.where(is_small, _shift_term(small + y, order) - _shift_term(small, order), 0.0)
    return _series(z + y, order) - _series(z, order) - shift


@smooth
def _rising_curvature(y: Array, k: Array) -> Array:
    z = _shifted(k)
    t, inverse = y * (1 / z), 1 / (z + y)
    leading = t * inverse * (t - 0.5 * (1 / z + inverse)) + y * (1 / k - 1 / z) * (1 / k + 1 / z)
    return leading + _rising_corrections(y, k, 2)


@with_partials(lambda y, k: trigamma(k + y) - 1 / k, _rising_curvature)
def _rising_slope(y: Array, k: Array) -> Array:
    z = _shifted(k)
    t, inverse = y * (1 / z), 1 / (z + y)
    leading = log1p_excess(t) + t * inverse * (0.5 - y) + y * (1 / z - 1 / k)
    return leading + _rising_corrections(y, k, 1)


@with_partials(lambda y, k: digamma(k + y) - jnp.log(k), _rising_slope)
def log_rising_ratio(y: Array, k: Array) -> Array:
    """log(Γ(k + y) / (Γ(k) kʸ)) for y >= 0, whose derivatives in k keep their relative accuracy as k grows."""
    z = _shifted(k)
    return (z + y - 0.5) * jnp.log1p(y * (1 / z)) + y * (jnp.log(z / k) - 1) + _rising_corrections(y, k, 0)


def _sin_pi(x: Array) -> Array:
    """|sin(πx)|, by its Taylor series at the distance to the nearest whole number."""
    angle = jnp.pi * jnp.abs(x - jnp.round(x))
    return angle * polynomial(angle * angle, [(-1) ** j / math.factorial(2 * j + 1) for j in range(11)])


def reflected_log_gamma(x: Array, order: int) -> Array:
    """Derivative 0, 1 or 2 of log |Γ(x)| for any x, by Euler's reflection formula where x is not positive."""
    is_positive = x > 0
    direct = (log_gamma, digamma, trigamma)[order](jnp.where(is_positive, x, 1 - x))
    sine = _sin_pi(x)
    if order == 0:
        return jnp.where(is_positive, direct, jnp.log(jnp.pi / sine) - direct)
    if order == 1:
        cotangent = jnp.where(x > jnp.round(x), 1.0, -1.0) * _sin_pi(x + 0.5) / sine
        return jnp.where(is_positive, direct, direct - jnp.pi * cotangent)
    return jnp.where(is_positive, direct, (jnp.pi / sine) ** 2 - direct)
