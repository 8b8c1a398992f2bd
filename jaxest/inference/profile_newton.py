"""The fast route to the ends of profile intervals: Newton's method on the equations that define an end.

At an end the log-likelihood is at the cutoff and the score is a multiple of the goal's gradient (Venzon and
Moolgavkar, 1988). Solving for both at once takes three or four evaluations, where a search takes dozens.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxest.engine.block import Block
from jaxest.engine.newton import Local
from jaxest.engine.objective import Objective
from jaxest.inference.goals import Goal, Shape
from jaxest.numerics.linalg import solve_positive

_MAX_STEPS = 12
_STIFFNESS = 100.0  # Along the goal's gradient, so that only the curvature across it has to be positive.
# The last step is still taken, so the error of an end is about the square of these, in standard errors.
_ROOT_TOLERANCE = 1e-4
_GAIN_TOLERANCE = 1e-8


class Request(NamedTuple):
    """Each dataset's maximum, and the signed likelihood roots ``(B, goals, 2)`` to solve for; NaN skips one."""

    theta: Any
    covariance: Any
    value: Any
    roots: Any


class Ends(NamedTuple):
    """The verified ends, NaN elsewhere, and the highest point that was met."""

    values: Any
    best_theta: Any
    best_value: Any


class _State(NamedTuple):
    base: Array
    step: Array
    end: Array
    is_open: Array
    best_theta: Array
    best_value: Array
    count: Any


def newton_ends(objective: Objective, block: Block, request: Request, goal: Goal) -> Ends:
    """Solve for every end in a block of datasets; a kernel for ``Problem.run``."""
    prepared = objective.prepare(block)
    estimate, covariance = request.theta.T, request.covariance.transpose(1, 2, 0)

    def solve(best: tuple[Array, Array], wanted: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        entry, root = wanted
        centre = goal.shape_at(block.given, entry, estimate, None)

        def advance(state: _State) -> _State:
            theta = state.base + state.step
            local = objective.local(theta, prepared)
            shape = goal.shape_at(block.given, entry, theta, local.information)
            move, end, is_sound, is_verified = _newton_step(local, shape, covariance, request.value, root, centre.value)
            is_best = state.is_open & (local.value - local.noise > state.best_value)
            is_finished = state.is_open & is_verified
            return _State(
                base=jnp.where(is_sound, theta, state.base),
                step=jnp.where(is_sound, move, state.step / 2),
                end=jnp.where(is_finished, end, state.end),
                is_open=state.is_open & ~is_verified,
                best_theta=jnp.where(is_best, theta, state.best_theta),
                best_value=jnp.where(is_best, local.value - local.noise, state.best_value),
                count=state.count + 1,
            )

        lean = _times(covariance, centre.gradient)
        wald_step = root * lean * jax.lax.rsqrt((lean * centre.gradient).sum(0))
        start = _State(estimate, wald_step, jnp.full_like(root, jnp.nan), jnp.isfinite(wald_step).all(0), *best, 0)
        last = jax.lax.while_loop(lambda state: state.is_open.any() & (state.count < _MAX_STEPS), advance, start)
        return (last.best_theta, last.best_value), last.end

    roots = request.roots.reshape(len(request.roots), -1).T
    best, ends = jax.lax.scan(solve, (estimate, request.value), (jnp.arange(len(roots)) // 2, roots))
    return Ends(ends.T.reshape(request.roots.shape), best[0].T, best[1])


def _newton_step(
    local: Local, shape: Shape, covariance: Array, top: Array, root: Array, estimate: Array
) -> tuple[Array, Array, Array, Array]:
    """Return the step, the end that it predicts, whether the point is fit to step from, and whether it is an end."""
    score, gradient = local.score, shape.gradient
    lean = _times(covariance, gradient)
    variance = (lean * gradient).sum(0)
    multiplier = (lean * score).sum(0) / variance
    stiffening = _STIFFNESS / variance * gradient[:, None] * gradient
    solved = solve_positive(local.information + multiplier * shape.hessian + stiffening, score)

    # The ridge is the direction that moves the goal by 1; the climb reaches it without moving the goal.
    ridge = _times(solved.inverse, gradient)
    ridge = ridge / (ridge * gradient).sum(0)
    slope = (score * ridge).sum(0)
    across = score - slope * gradient
    climb = _times(solved.inverse, across)
    gain = (across * climb).sum(0) / 2

    # Halley's step on the signed root, which is nearly linear in the goal.
    here = jnp.sign(root) * jnp.sqrt(2 * (top - local.value - gain))
    miss, rate = root - here, -slope / here
    bend = ((ridge * _times(local.information, ridge)).sum(0) - rate**2) / here
    distance = (shape.value - estimate) * jnp.sign(root)
    along = jnp.clip(miss / rate / jnp.clip(1 + miss * bend / (2 * rate**2), 0.5, 2), -2 * distance, 2 * distance)

    move = climb + along * ridge
    is_sound = solved.is_positive & (rate > 0) & (distance > 0) & jnp.isfinite(move).all(0) & jnp.isfinite(here)
    is_verified = is_sound & (jnp.abs(miss) < _ROOT_TOLERANCE * jnp.fmin(jnp.abs(root), 1)) & (gain < _GAIN_TOLERANCE)
    return move, shape.value + along, is_sound, is_verified


def _times(matrix: Array, vector: Array) -> Array:
    return (matrix * vector).sum(1)
