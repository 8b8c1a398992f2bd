"""exp and log in plain arithmetic, which XLA vectorises inside a fused sum where its own versions are slow.

They are within a few units in the last place for moderate arguments, flush denormals to zero as XLA does, and stay so
when the compiler reassociates. They are written in `lax`, which traces several times faster than `jax.numpy`.
"""

import math
import sys

import numpy as np
from jax import Array, lax

_LOG_2_HIGH, _LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_MANTISSA_BITS, _EXPONENT_BIAS = np.int64(52), 1023
_SQRT_HALF_BITS = np.float64(math.sqrt(0.5)).view(np.int64)

# Chebyshev interpolants of (exp(r) - 1 - r) / r² on |r| <= log(2) / 2, and of (2 atanh(s) - 2s) / s³ in s² <= 0.0295.
_EXP_SERIES = (
    0.5000000000000001,
    0.16666666666666669,
    0.041666666666624164,
    0.008333333333330065,
    0.0013888888917196719,
    0.00019841269863040545,
    2.4801521322368692e-05,
    2.7557268480310024e-06,
    2.7620075879983367e-07,
    2.5100375832561234e-08,
)
_LOG_SERIES = (
    0.666666666666667,
    0.3999999999989819,
    0.28571428626570206,
    0.2222221103781659,
    0.18182896183483085,
    0.15331487235865734,
    0.14619343453512615,
)


def _polynomial(x: Array, coefficients: tuple[float, ...]) -> Array:
    """Estrin's scheme, whose independent products keep the processor busier than Horner's chain."""
    terms: list = list(coefficients)
    while len(terms) > 1:
        pairs = [lax.add(low, lax.mul(high, x)) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], lax.mul(x, x)
    return terms[0]


def _where(condition: Array, value: float, otherwise: Array) -> Array:
    return lax.select(condition, lax.full_like(otherwise, value), otherwise)


def exp(x: Array) -> Array:
    """Return exp(x)."""
    # At these limits the exponent's bits spell zero and infinity.
    x = _where(lax.lt(x, -709.0), -709.0, _where(lax.gt(x, 709.9), 709.9, x))
    k = lax.round(lax.mul(x, 1 / math.log(2)), lax.RoundingMethod.TO_NEAREST_EVEN)
    r = lax.sub(lax.sub(x, lax.mul(k, _LOG_2_HIGH)), lax.mul(k, _LOG_2_LOW))
    exponent = lax.bitcast_convert_type(lax.add(k, 2.0**52 + _EXPONENT_BIAS), np.int64)
    power_of_two = lax.bitcast_convert_type(lax.shift_left(exponent, _MANTISSA_BITS), np.float64)
    return lax.mul(_polynomial(r, (1.0, 1.0, *_EXP_SERIES)), power_of_two)


def log(x: Array) -> Array:
    """Return log(x)."""
    return _log(x, None)


def log1p(x: Array) -> Array:
    """Return log(1 + x)."""
    return _log(lax.add(x, 1.0), x)


def split_for_log(x: Array) -> tuple[Array, Array]:
    """Return m between √½ and √2, and the integer k, with x = m·2ᵏ. Where log x is not finite, m is NaN."""
    mantissa, biased = _split(x)
    is_sound = lax.bitwise_and(lax.gt(x, 0.0), is_below_infinity(x))
    return lax.select(is_sound, mantissa, lax.full_like(x, math.nan)), lax.sub(biased, np.int64(_EXPONENT_BIAS))


def is_below_infinity(x: Array) -> Array:
    """Return x < inf. Written so, the compiler would merge it with other tests into slower ones on the bits."""
    return lax.le(x, sys.float_info.max)


def _split(x: Array) -> tuple[Array, Array]:
    bits = lax.bitcast_convert_type(x, np.int64)
    # The bias keeps the shifted bits positive: few processors shift signed 64-bit vectors, or convert them.
    biased = lax.shift_right_logical(lax.add(bits, (_EXPONENT_BIAS << 52) - _SQRT_HALF_BITS), _MANTISSA_BITS)
    mantissa = lax.sub(lax.add(bits, np.int64(_EXPONENT_BIAS << 52)), lax.shift_left(biased, _MANTISSA_BITS))
    return lax.bitcast_convert_type(mantissa, np.float64), biased


def _log(x: Array, exact_excess: Array | None) -> Array:
    mantissa, biased = _split(x)
    k = lax.convert_element_type(lax.sub(lax.convert_element_type(biased, np.int32), np.int32(_EXPONENT_BIAS)), float)
    excess = lax.sub(mantissa, 1.0)
    if exact_excess is not None:
        excess = lax.select(lax.eq(k, 0.0), exact_excess, excess)
    s = lax.div(excess, lax.add(excess, 2.0))
    value = lax.add(lax.mul(s, _polynomial(lax.mul(s, s), (2.0, *_LOG_SERIES))), lax.mul(k, math.log(2)))
    value = lax.select(lax.lt(x, math.inf), value, x)
    return _where(lax.eq(x, 0.0), -math.inf, _where(lax.lt(x, 0.0), math.nan, value))
