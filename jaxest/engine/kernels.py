"""The block functions that every fit uses. Each takes and returns arrays that lead with the datasets."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxest.engine.block import Block
from jaxest.engine.newton import Controls, Local, Solution, climb
from jaxest.engine.objective import Objective
from jaxest.engine.staging.entries import apart, is_fused, together

_FLAGS = 4  # The last fields of a Solution, which travel as the bits of one number.
_BITS = 1 << np.arange(_FLAGS, dtype=np.uint8)[:, None]
_NOISIEST_ROW = 1e-4


def solve(objective: Objective, block: Block, inputs: tuple[Array, ...], is_curved: tuple[bool, ...]) -> Array:
    """Climb from a start whose NaN entries the family fills in, and return the solution as one table."""
    start, free, tolerance, (steps, level, damping, is_hurried) = (x.T for x in inputs)
    family = objective.cache.get("start")
    impossible = [objective.staged.is_impossible] if objective.staged else []
    prepared = objective.prepare(block, [*(family.roots if family else ()), *impossible])
    if family:
        held = apart if is_fused(objective.size) else together
        filled = lambda: jax.tree.map(_unless_given, held(start), held(family(prepared)))
        start = lax.cond(jnp.isnan(start).any(), filled, lambda: held(start)) if family.is_costly else filled()
    controls = Controls(steps, free, np.array(is_curved, bool), tolerance, level, damping, is_hurried > 0)
    is_invalid = block.lengths == 0
    for flag in prepared.emitter().per_dataset(impossible):
        is_invalid |= flag
    if block.frequencies is not None:
        is_invalid |= jnp.any(block.frequencies < 0, axis=1) | ~jnp.any(block.counted(), axis=1)
    local = lambda theta: objective.local_entries(theta, prepared)
    return together(climb(local, start, controls, _packed, is_invalid, block.total_weight())).T


def _unless_given(given: Array, otherwise: Array) -> Array:
    return lax.select(lax.ne(given, given), otherwise, given)


def _packed(solution: Solution, is_invalid: Array, total_weight: Array) -> Array:
    is_noisy = solution.noise > _NOISIEST_ROW * total_weight
    solution = solution._replace(
        value=jnp.where(is_invalid, jnp.nan, jnp.where(jnp.isfinite(solution.value), solution.value, -jnp.inf)),
        converged=solution.converged & ~is_invalid,
        is_exhausted=solution.is_exhausted | (is_noisy & ~(solution.converged & ~solution.is_collinear)),
    )
    flags = sum(jnp.where(flag, 2.0**bit, 0.0) for bit, flag in enumerate(solution[-_FLAGS:]))
    return jnp.concatenate([jnp.reshape(x, (-1, len(is_invalid))) for x in (*solution[:-_FLAGS], flags)])


def unpack(table: np.ndarray, size: int) -> Solution:
    """Return the solution that `solve` packed, as views of its table."""
    end = size + 1 + size * size
    covariance = table[:, size + 1 : end].reshape(len(table), size, size)
    flags = (table[:, -1].astype(np.uint8) & _BITS).astype(bool)
    return Solution(table[:, :size], table[:, size], covariance, *table.T[end:-1], *flags)


def values(objective: Objective, block: Block, inputs: tuple[Array, Array]) -> Array:
    """The value and its noise, (B, 2, K), at as many of K points, (B, K, p), as are wanted."""
    theta, wanted = inputs
    prepared, points = objective.prepare(block), theta.transpose(1, 2, 0)

    def fill(k: Array, table: Array) -> Array:
        at = objective.local(points[k], prepared, order=0)
        pair = jnp.stack([jnp.where(jnp.isfinite(at.value), at.value, -jnp.inf), at.noise])
        return lax.dynamic_update_index_in_dim(table, pair, k, 0)

    return lax.fori_loop(0, wanted[0], fill, jnp.zeros((len(points), 2, block.size))).T


def local(objective: Objective, block: Block, theta: Array) -> Local:
    """The value and two derivatives."""
    return Local(*(jnp.moveaxis(x, -1, 0) for x in objective.local(theta.T, objective.prepare(block))))


def score_products(objective: Objective, block: Block, theta: Array) -> Array:
    """The weighted sum of each row's score times its transpose."""

    def of_dataset(theta: Array, given: dict[str, Array], columns: dict[str, Array], weights: Array) -> Array:
        score_of = (jax.jacfwd if objective.size <= 8 else jax.grad)(objective.row)
        scores = jax.vmap(score_of, (None, None, 0))(theta, given, columns | block.shared)
        scores = jnp.where(weights[:, None] != 0, scores, 0.0)
        return (weights[:, None] * scores).T @ scores

    return jax.vmap(of_dataset)(theta, block.given, block.columns, block.weights())
