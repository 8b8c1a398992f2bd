"""Small symmetric systems, solved for a whole block at once with the datasets on the last axis."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# With a unit diagonal, a pivot below this is rounding error.
SMALLEST_PIVOT = 4e-15
_STAND_IN_PIVOT = 1e-8


class Inverse(NamedTuple):
    """The answer of `solve_positive`.

    Attributes
    ----------
    solution, inverse
        Of shape (p, B) and (p, p, B).
    pivots
        Each coordinate's curvature given those before it, (p, B).
    is_positive
        Whether the matrix is positive definite beyond rounding, (B,).
    """

    solution: Array
    inverse: Array
    pivots: Array
    is_positive: Array


def solve_positive(matrix: Array, vector: Array, unroll: bool = False) -> Inverse:
    """Solve ``matrix @ x = vector`` and invert ``matrix``, by the sweep operator.

    A pivot that is not positive is replaced by one that is, so ``x`` always points uphill when ``vector`` is a
    gradient. The result does not depend on the units of the coordinates.
    """
    size = len(vector)
    positions = np.arange(size + 1)
    diagonal = jnp.abs(diagonal_of(matrix))

    @jax.jit
    def sweep(k: Array | int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        table, pivots, is_positive = state
        row = lax.dynamic_index_in_dim(table, k, keepdims=False)
        raw, scale = (lax.dynamic_index_in_dim(x, k, keepdims=False) for x in (row, diagonal))
        is_sound = raw > SMALLEST_PIVOT * scale
        stand_in = jnp.maximum(jnp.abs(raw), _STAND_IN_PIVOT * scale)
        pivot = lax.select(is_sound, raw, lax.select(stand_in > 0, stand_in, jnp.ones_like(raw)))
        is_k = (positions == k)[:, None]
        row = jnp.where(is_k, -1.0, row) * lax.sqrt(1 / pivot)  # Its square neither overflows nor loses symmetry.
        table = jnp.where(is_k[:size, None] | is_k[None], 0.0, table) - row[:size, None] * row[None]
        return table, jnp.where(is_k[:size], pivot, pivots), is_positive & is_sound

    state = jnp.concatenate([matrix, vector[:, None]], axis=1), diagonal, jnp.ones(vector.shape[1:], bool)
    if unroll or not size:
        table, pivots, is_positive = functools.reduce(lambda state, k: sweep(k, state), range(size), state)
    else:
        table, pivots, is_positive = lax.fori_loop(0, size, sweep, state)
    return Inverse(table[:, size], -table[:, :size], pivots, is_positive)


def diagonal_of(matrix: Array) -> Array:
    """Return the diagonal, (p, B), of a block of matrices, (p, p, B)."""
    size = len(matrix)
    return lax.slice_in_dim(matrix.reshape(size * size, matrix.shape[-1]), 0, size * size, size + 1)
