"""Logs of the regularised incomplete gamma and beta functions, differentiable in every argument.

The smaller tail is a closed-form kernel over a continued fraction. One loop evaluates the fraction together with its
derivatives in the shapes; the derivatives in the other argument follow from the density.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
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
from jaxest.numerics.taylor import Powers, Taylor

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


@partial(jax.jit, static_argnums=(0, 1))
def _gamma_fraction(count: int, degree: int, shape: Array, log_x: Array, side: Array) -> Taylor:
    """Legendre's fraction for the upper tail (side -1), and a limit of the beta's for the lower (side 1)."""
    (a,) = Taylor.variables(count, degree, shape)
    x = jnp.exp(log_x)
    gap = a - x

    def terms(m: Array) -> tuple[Taylor, Taylor]:
        step = (a + (2 * m - 1)).reciprocal() * x
        lower = (a + (m - 1)) * step * step * m, step * m + m + (a + m) * (gap + (2 * m + 1)) / (a + (2 * m + 1))
        upper = (a - m) * m, (2 * m + 1) - gap
        return lower[0].where(side > 0, upper[0]), lower[1].where(side > 0, upper[1])

    return _log_fraction((a * (gap + 1.0) / (a + 1.0)).where(side > 0, 1.0 - gap), terms)


@partial(jax.jit, static_argnums=(0, 1))
def _beta_fraction(count: int, degree: int, first: Array, second: Array, logit: Array, side: Array) -> Taylor:
    """The fraction of DiDonato and Morris (1992, equation 40), which never subtracts x from 1; mirrored for side -1."""
    p, q = Taylor.variables(count, degree, first, second)
    a, b = p.where(side > 0, q), q.where(side > 0, p)
    x = expit(side * logit)
    gap = a * expit_complement(side * logit) - b * x + 1.0

    def terms(m: Array) -> tuple[Taylor, Taylor]:
        step = (a + (2 * m - 1)).reciprocal() * x
        shared = (b - m) * step * m
        numerator = (a + (m - 1)) * (a + b + (m - 1)) * step * shared
        return numerator, shared + m + (a + m) * (gap + m * (2 - x)) / (a + (2 * m + 1))

    return _log_fraction(a * gap / (a + 1.0), terms)


def _raised(orders: Powers, i: int, by: int) -> Powers:
    return (*orders[:i], orders[i] + by, *orders[i + 1 :])


@dataclass(frozen=True)
class _Fraction:
    """The log of the continued fraction that divides a kernel to give a tail: a function of (*shapes, u, side)."""

    evaluate: Callable[..., Taylor]
    kernel_slope: Function  # The derivative of the log-kernel in u; the kernel is the density of u.
    shapes: int
    free_shapes: int

    def __call__(self, *args: Array) -> Array:
        return _derivative(self, (0,) * self.shapes)(*args)

    def in_shapes(self, orders: Powers, *args: Array) -> Array:
        # The value, score and Hessian ask for the same polynomial, so that they share one loop.
        count = max([self.free_shapes] + [i + 1 for i, order in enumerate(orders) if order])
        coefficients = self.evaluate(count, max(2, sum(orders)), *args).coefficients
        return coefficients[orders[:count]] * math.prod(map(math.factorial, orders))

    def in_shapes_and_u(self, orders: Powers, *args: Array) -> Array:
        if not any(orders):
            return self.kernel_slope(*args[:-1]) - args[-1] * jnp.exp(self(*args))
        i = orders.index(max(orders))
        lower = lambda shape: self.in_shapes_and_u(_raised(orders, i, -1), *args[:i], shape, *args[i + 1 :])
        return jax.jvp(lower, (args[i],), (jnp.ones_like(args[i]),))[1]


@cache
def _derivative(fraction: _Fraction, orders: Powers) -> Function:
    """One derivative of `fraction` in its shapes, as a function that can be differentiated further."""

    def log_fraction(*args: Array) -> Array:
        return fraction.in_shapes(orders, *args)

    in_shapes = [lambda *args, i=i: _derivative(fraction, _raised(orders, i, 1))(*args) for i in range(len(orders))]
    in_side = lambda *args: jnp.zeros_like(args[0])
    return with_partials(*in_shapes, partial(fraction.in_shapes_and_u, orders), in_side)(log_fraction)


def _tail(fraction: _Fraction, upper: bool, log_kernel: Array, is_lower: Array, *args: Array) -> Array:
    """The wanted tail, from the one whose fraction converges quickly."""
    direct, is_wanted = log_kernel - fraction(*args, jnp.where(is_lower, 1.0, -1.0)), is_lower != upper
    return jnp.where(is_wanted, direct, log1mexp(jnp.where(is_wanted, -1.0, direct)))


def _gamma_kernel_slope(a: Array, log_x: Array) -> Array:
    return a - jnp.exp(log_x)


def _beta_kernel_slope(a: Array, b: Array, logit: Array) -> Array:
    return a * expit_complement(logit) - b * expit(logit)


def _as_floats(*args: Array | float) -> list[Array]:
    return list(jnp.broadcast_arrays(*(jnp.asarray(arg, float) for arg in args)))


def log_incomplete_gamma(a: Array | float, log_x: Array, *, upper: bool, free_shapes: int = 1) -> Array:
    """log P(a, x), or log Q(a, x) = log(1 - P(a, x)) if `upper`, from the log of x.

    `free_shapes=0` is faster where no derivative in `a` will be taken; it does not change any result.
    """

    @smooth
    def log_gamma_tail(a: Array, log_x: Array) -> Array:
        # log(xᵃ exp(-x) / Γ(a)), arranged so that nothing of size a log a cancels.
        log_ratio = log_x - jnp.log(a)
        kernel = a * (log_ratio - jnp.expm1(log_ratio)) + 0.5 * jnp.log(a) - LOG_SQRT_2PI - stirling_remainder(a)
        fraction = _Fraction(_gamma_fraction, _gamma_kernel_slope, 1, free_shapes)
        return _tail(fraction, upper, kernel, jnp.exp(log_x) < a + 2, a, log_x)

    return log_gamma_tail(*_as_floats(a, log_x))


def log_incomplete_beta(
    a: Array | float, b: Array | float, logit: Array, *, upper: bool, free_shapes: int = 2
) -> Array:
    """log Iₓ(a, b), or log(1 - Iₓ(a, b)) if `upper`, from the logit of x, which tells x from 1 however close.

    `free_shapes=1` is faster where no derivative in `b` will be taken, and 0 where none in `a` either.
    """

    @smooth
    def log_beta_tail(a: Array, b: Array, logit: Array) -> Array:
        # log(xᵃ (1 - x)ᵇ / B(a, b)), by Stirling's formula with its remainders.
        powers = (a * log_expit(logit) + scaled_log1p(b, a)) + (scaled_log1p(a, b) - b * softplus(logit))
        remainders = stirling_remainder(a + b) - stirling_remainder(a) - stirling_remainder(b)
        kernel = powers - 0.5 * jnp.log(1 / a + 1 / b) - LOG_SQRT_2PI + remainders
        fraction = _Fraction(_beta_fraction, _beta_kernel_slope, 2, free_shapes)
        return _tail(fraction, upper, kernel, logit < jnp.log((a + 1) / (b + 1)), a, b, logit)

    return log_beta_tail(*_as_floats(a, b, logit))
