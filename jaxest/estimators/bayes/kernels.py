"""The compiled block functions of a posterior: its density at many points, and a Markov chain."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxest.engine.block import Block
from jaxest.engine.objective import Objective, Prepared
from jaxest.engine.problem import Problem
from jaxest.estimators.bayes.chain import Layout, Path, Plan, Schedule, run_chain

_POINTS_PER_LANE, _LANES = 512, 8
_ROWS_AT_ONCE = 1 << 19


def values(problem: Problem, theta: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Like `Problem.values`, for grids: the data are prepared once for hundreds of points, which are vectorised."""
    count, points, size = theta.shape
    if not size:
        return problem.run(_value_without_coordinates, np.zeros(count), rows)[:, None]
    pieces = -(-points // _POINTS_PER_LANE)
    padded = np.zeros((count, size, pieces * _POINTS_PER_LANE))
    padded[:, :, :points] = theta.swapaxes(1, 2)
    used = np.minimum(points - _POINTS_PER_LANE * np.arange(pieces), _POINTS_PER_LANE)
    inputs = (
        padded.reshape(count, size, pieces, -1).swapaxes(1, 2).reshape(-1, size, _POINTS_PER_LANE),
        np.tile(used, count),
    )
    found = problem.run(_values, inputs, np.repeat(rows, pieces), lanes=_LANES if is_on_cpu() else None)
    return found.reshape(count, -1)[:, :points]


def sample(problem: Problem, plan: Plan, schedule: Schedule, layout: Layout, rows: np.ndarray, lanes: int) -> Path:
    """Run one chain for each of ``rows``, so many in step with each other."""
    each = Schedule(*(np.broadcast_to(part, (len(rows), *np.shape(part))) for part in schedule))
    return problem.run(_chains, (plan, each), rows, (layout,), label="sampling", lanes=lanes)


def is_on_cpu() -> bool:
    """Return whether the kernels run on a CPU."""
    return jax.default_backend() == "cpu"


def _value_without_coordinates(objective: Objective, block: Block, _: Array) -> Array:
    return objective.value(jnp.zeros((0, block.size)), objective.prepare(block))


def _values(objective: Objective, block: Block, inputs: tuple[Array, Array]) -> Array:
    theta, used = inputs
    prepared = objective.prepare(block)
    step = 1 << min(6, max(1, _ROWS_AT_ONCE // (block.length * block.size)).bit_length() - 1)

    def add(i: Array, found: Array) -> Array:
        some = lax.dynamic_slice_in_dim(theta, i * step, step, axis=2)
        heights = jax.vmap(lambda point: objective.value(point.T, prepared), 2, 1)(some)
        return lax.dynamic_update_slice_in_dim(found, heights, i * step, axis=1)

    return lax.fori_loop(0, -(-used.max() // step), add, jnp.zeros((block.size, _POINTS_PER_LANE)))


def _chains(objective: Objective, block: Block, inputs: tuple[Plan, Schedule], layout: Layout) -> Path:
    schedule = Schedule(*(part[0] for part in inputs[1]))

    def run(parts: tuple[Any, Any, Array], plan: Plan) -> Path:
        columns, given, lengths = jax.tree.map(lambda x: x[None], parts)
        prepared = objective.prepare(Block(columns, block.shared, given, lengths, block.length))
        return run_chain(_differentiable(objective, prepared), plan, schedule, layout)

    lanes = (block.columns, block.given, block.lengths), inputs[0]
    if block.size > 1:
        return jax.vmap(run)(*lanes)
    return jax.tree.map(lambda x: x[None], run(*jax.tree.map(lambda x: x[0], lanes)))  # Branches stay branches.


def _differentiable(objective: Objective, prepared: Prepared) -> Callable[[Array], Array]:
    """One dataset's objective with its own score as its derivative; they are -inf and NaN outside the support."""

    def local(theta: Array) -> tuple[Array, Array]:
        found = objective.local(theta[:, None], prepared, order=1)
        is_inside = jnp.isfinite(found.value[0])
        return jnp.where(is_inside, found.value[0], -jnp.inf), jnp.where(is_inside, found.score[:, 0], jnp.nan)

    log_density = jax.custom_vjp(lambda theta: local(theta)[0])
    log_density.defvjp(local, lambda score, weight: (weight * score,))
    return log_density
