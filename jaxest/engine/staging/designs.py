"""Carry derivatives in a long linear predictor over to its coefficients, by products with its design matrix."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxest.engine.staging.emission import Emitter
from jaxest.engine.staging.graph import Node

_TILE = 1_024


def design_products(emit: Emitter, counted: Node, wanted: Sequence[tuple[Node, Node, Node | None]]) -> list[Array]:
    """Return XᵀWZ, (q, r, B), for each predictor, row value and predictor; or Xᵀw, (q, B), if the last is None.

    Long datasets go a tile of rows at a time, so that X is read once and WX never leaves the cache.
    """
    operands = [
        (_design(emit, left), emit.weighted(*emit([row, counted])), right and _design(emit, right))
        for left, row, right in wanted
    ]
    products = lambda operands: [_product(*own) for own in operands]
    tiles, rest = divmod(emit.block.length, _TILE)
    if tiles < 4 or rest or not wanted:
        return products(operands)

    def add_tile(k: Array, totals: list[Array]) -> list[Array]:
        tile = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, k * _TILE, _TILE, 1), operands)
        return list(map(lax.add, totals, products(tile)))

    return lax.fori_loop(0, tiles, add_tile, [jnp.zeros(x.shape) for x in jax.eval_shape(products, operands)])


def _design(emit: Emitter, predictor: Node) -> Any:
    design = emit([predictor.args[0]])[0]
    # Rows of weight 0 may hold anything, and 0 · NaN would spread it.
    return design if emit.block.frequencies is None else jnp.where(emit.block.counted()[..., None], design, 0.0)


def _product(x: Array, weights: Array, z: Array | None) -> Array:
    if z is None:
        return (weights @ x[0] if len(x) == 1 else jnp.einsum("bl,blq->bq", weights, x)).T
    scaled = x * weights[..., None]
    gram = jnp.einsum("blq,lr->bqr", scaled, z[0]) if len(z) == 1 else jnp.einsum("blq,blr->bqr", scaled, z)
    return gram.transpose(1, 2, 0)
