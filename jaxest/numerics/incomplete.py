"""Logs of the regularised incomplete gamma and beta functions, differentiable in every argument.

The smaller tail is a closed-form kernel over a continued fraction. One loop evaluates the fraction together with its
derivatives in the shapes; the derivatives in the other argument follow from the density.
"""

import math
from collections.abc import Callable
from functools import cache, partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxest.numerics.special import stirling_remainder
from jaxest.numerics.special_logs import (
    LOG_SQRT_2PI,
    expit,
    expit_complement,
    log1mexp,
    log_expit,
    scaled_log1p,
    softplus,
)
from jaxest.numerics.special_rules import Function, smooth, with_partials
from jaxest.numerics.taylor import Taylor

# At the centre of the distribution the fractions take about 10 shape^(1/3) terms; past this limit the result is NaN.
_MAX_TERMS = 20_000
_TOLERANCE = 2e-15


def _log_fraction(head: Taylor, terms: Callable[[Array], tuple[Taylor, Taylor]]) -> Taylor:
    """log(head + a₁ / (b₁ + a₂ / (b₂ + ...))) by Steed's algorithm, where `terms(m)` is (aₘ, bₘ)."""

    def advance(state: tuple) -> tuple:
        m, total, ratio, carried, _ = state
        numerator, denominator = terms(m)
        ratio = (denominator + numerator * ratio).reciprocal()
        change = numerator * ratio * carried
        total = total + change
        # The derivatives are tested too: at a whole shape the value's fraction ends early, and theirs do not.
        return m + 1, total, ratio, -(ratio * change), change.exceeds(_TOLERANCE * total)

    zero = head.zeros_like()
    start = (jnp.ones(()), zero + head, zero, zero + 1.0, jnp.ones(head.value.shape, bool))
    _, total, _, _, is_open = lax.while_loop(lambda s: jnp.any(s[-1]) & (s[0] < _MAX_TERMS), advance, start)
    return (total * jnp.where(is_open, jnp.nan, 1.0)).log()


@partial(jax.jit, static_argnums=0)
def _gamma_fraction(degree: int, shape: Array, log_x: Array, side: Array) -> Taylor:
    """Legendre's fraction for the upper tail (side -1), and a limit of the beta's for the lower (side 1)."""
    (a,) = Taylor.variables(degree, shape)
    x = jnp.exp(log_x)
    gap = a - x

    def terms(m: Array) -> tuple[Taylor, Taylor]:
        step = (a + (2 * m - 1)).reciprocal() * x
        lower = (a + (m - 1)) * step * step * m, step * m + m + (a + m) * (gap + (2 * m + 1)) / (a + (2 * m + 1))
        upper = (a - m) * m, (2 * m + 1) - gap
        return lower[0].where(side > 0, upper[0]), lower[1].where(side > 0, upper[1])

    return _log_fraction((a * (gap + 1.0) / (a + 1.0)).where(side > 0, 1.0 - gap), terms)


@partial(jax.jit, static_argnums=0)
def _beta_fraction(degree: int, first: Array, second: Array, logit: Array) -> Taylor:
    """The fraction of DiDonato and Morris (1992, equation 40), which never subtracts x from 1."""
    a, b = Taylor.variables(degree, first, second)
    x = expit(logit)
    gap = a * expit_complement(logit) - b * x + 1.0

    def terms(m: Array) -> tuple[Taylor, Taylor]:
        step = (a + (2 * m - 1)).reciprocal() * x
        shared = (b - m) * step * m
        numerator = (a + (m - 1)) * (a + b + (m - 1)) * step * shared
        return numerator, shared + m + (a + m) * (gap + m * (2 - x)) / (a + (2 * m + 1))

    return _log_fraction(a * gap / (a + 1.0), terms)


def _differentiable(fraction: Callable[..., Taylor], shapes: int, slopes: tuple[Function, ...]) -> Function:
    """The value of `fraction`, with derivatives in its first `shapes` arguments from the loop, and `slopes` after."""

    def raised(orders: tuple[int, ...], i: int, by: int) -> tuple[int, ...]:
        return (*orders[:i], orders[i] + by, *orders[i + 1 :])

    def mixed(slope: Function, orders: tuple[int, ...], *args: Array) -> Array:
        if not any(orders):
            return slope(*args)
        i = orders.index(max(orders))
        lower = lambda shape: mixed(slope, raised(orders, i, -1), *args[:i], shape, *args[i + 1 :])
        return jax.jvp(lower, (args[i],), (jnp.ones_like(args[i]),))[1]

    @cache
    def derivative(orders: tuple[int, ...]) -> Function:
        def log_fraction(*args: Array) -> Array:
            # The value, score and Hessian all ask for degree 2, so that they share one loop.
            return fraction(max(2, sum(orders)), *args).coefficients[orders] * math.prod(map(math.factorial, orders))

        in_shapes = [lambda *args, i=i: derivative(raised(orders, i, 1))(*args) for i in range(shapes)]
        return with_partials(*in_shapes, *(partial(mixed, slope, orders) for slope in slopes))(log_fraction)

    return derivative((0,) * shapes)


def _gamma_slope(a: Array, log_x: Array, side: Array) -> Array:
    return a - jnp.exp(log_x) - side * jnp.exp(_log_gamma_fraction(a, log_x, side))


def _beta_slope(a: Array, b: Array, logit: Array) -> Array:
    return a * expit_complement(logit) - b * expit(logit) - jnp.exp(_log_beta_fraction(a, b, logit))


_log_gamma_fraction = _differentiable(_gamma_fraction, 1, (_gamma_slope, lambda a, log_x, side: jnp.zeros_like(a)))
_log_beta_fraction = _differentiable(_beta_fraction, 2, (_beta_slope,))


def _itself_or_complement(is_wanted: Array, log_tail: Array) -> Array:
    return jnp.where(is_wanted, log_tail, log1mexp(jnp.where(is_wanted, -1.0, log_tail)))


def _log_gamma_tail(upper: bool, a: Array, log_x: Array) -> Array:
    is_lower = jnp.exp(log_x) < a + 2
    # log(xᵃ exp(-x) / Γ(a)), arranged so that nothing of size a log a cancels.
    log_ratio = log_x - jnp.log(a)
    kernel = a * (log_ratio - jnp.expm1(log_ratio)) + 0.5 * jnp.log(a) - LOG_SQRT_2PI - stirling_remainder(a)
    log_tail = kernel - _log_gamma_fraction(a, log_x, jnp.where(is_lower, 1.0, -1.0))
    return _itself_or_complement(is_lower != upper, log_tail)


@smooth
def _log_lower_gamma(a: Array, log_x: Array) -> Array:
    return _log_gamma_tail(False, a, log_x)


@smooth
def _log_upper_gamma(a: Array, log_x: Array) -> Array:
    return _log_gamma_tail(True, a, log_x)


@smooth
def _log_lower_beta(a: Array, b: Array, logit: Array) -> Array:
    powers = (a * log_expit(logit) + scaled_log1p(b, a)) + (scaled_log1p(a, b) - b * softplus(logit))
    remainders = stirling_remainder(a + b) - stirling_remainder(a) - stirling_remainder(b)
    kernel = powers - 0.5 * jnp.log(1 / a + 1 / b) - LOG_SQRT_2PI + remainders  # log(xᵃ (1 - x)ᵇ / B(a, b))
    is_lower = logit < jnp.log((a + 1) / (b + 1))
    mirrored = (jnp.where(is_lower, own, other) for own, other in ((a, b), (b, a), (logit, -logit)))
    return _itself_or_complement(is_lower, kernel - _log_beta_fraction(*mirrored))


def _as_floats(*args: Array | float) -> list[Array]:
    return jnp.broadcast_arrays(*(jnp.asarray(arg, float) for arg in args))


def log_incomplete_gamma(a: Array | float, log_x: Array, *, upper: bool) -> Array:
    """log P(a, x), or log Q(a, x) = log(1 - P(a, x)) if `upper`, from the log of x."""
    return (_log_upper_gamma if upper else _log_lower_gamma)(*_as_floats(a, log_x))


def log_incomplete_beta(a: Array | float, b: Array | float, logit: Array, *, upper: bool) -> Array:
    """log Iₓ(a, b), or log(1 - Iₓ(a, b)) if `upper`, from the logit of x, which tells x from 1 however close."""
    return _log_lower_beta(*(_as_floats(b, a, -logit) if upper else _as_floats(a, b, logit)))
