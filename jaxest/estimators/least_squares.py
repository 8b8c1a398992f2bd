"""Estimating equations as a sum of squares for the Newton solver. Datasets are on the last axis."""

import jax.numpy as jnp
from jax import Array

from jaxest.engine.newton import EPSILON, Local

_UNROLLED = 8


def product(left: Array, right: Array) -> Array:
    """Multiply two blocks of matrices. Small ones are added up term by term, which fuses with what surrounds it."""
    if len(right) > _UNROLLED:
        return jnp.einsum("ikb,kjb->ijb", left, right)
    terms = [left[:, k, None] * right[k] for k in range(len(right))]
    return sum(terms[1:], terms[0])


def sandwich(bread: Array, meat: Array) -> Array:
    """Return ``bread @ meat @ bread.T``."""
    return product(product(bread, meat), bread.swapaxes(0, 1))


def gauss_newton(residuals: Array, slopes: Array, sizes: Array, weight: Array | None = None) -> Local:
    """Return minus half the weighted sum of squares of ``residuals``, (q, B), whose ``slopes`` are (q, p, B).

    ``sizes`` are those of the numbers whose differences the residuals are, and so set their rounding error.
    """
    weighted = residuals[:, None] if weight is None else product(weight, residuals[:, None])
    transposed = slopes.swapaxes(0, 1)
    information = product(transposed, slopes if weight is None else product(weight, slopes))
    noise = 8 * EPSILON * product((sizes + jnp.abs(residuals))[None], jnp.abs(weighted))[0, 0]
    return Local(
        -product(residuals[None], weighted)[0, 0] / 2, -product(transposed, weighted)[:, 0], information, noise
    )
