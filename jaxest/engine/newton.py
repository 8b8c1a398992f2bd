"""The one solver: Newton's method on a block of datasets, with the datasets on the last axis."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxest.numerics.linalg import diagonal_of, solve_positive

EPSILON = float(np.finfo(float).eps)
# The squared distance to the maximum in standard errors, before a last step that squares it again.
TOLERANCE = 1e-8
LEVEL = 1e-6
FARTHEST_CURVED = 300.0
_LONGEST_CURVED_STEP = 3.0
_LEAST_DAMPING = 1e-12
_COARSEST = 0.05
_LARGEST_INFLATION = 1e9


class Local(NamedTuple):
    """An objective at one θ per dataset. ``information`` is minus the Hessian; ``noise`` bounds the value's rounding."""

    value: Any
    score: Any
    information: Any
    noise: Any


class Controls(NamedTuple):
    """How to climb. Each may be traced, and all but ``is_curved`` may differ by dataset.

    Attributes
    ----------
    steps
        The most evaluations of the objective.
    free
        Which coordinates may move, (p, B).
    is_curved
        Which are free of units, (p,). Steps in them are kept short, as their curvature changes quickly.
    tolerance
        See `TOLERANCE`.
    level
        Give up once two steps in a row promise less than this without converging.
    damping
        If positive, Levenberg and Marquardt's initial factor, for narrow bent valleys.
    is_hurried
        Whether to give up on the last few datasets of a block rather than have the others wait.
    """

    steps: Any = 100
    free: Any = True
    is_curved: Any = False
    tolerance: Any = TOLERANCE
    level: Any = LEVEL
    damping: Any = 0.0
    is_hurried: Any = False


class Solution(NamedTuple):
    """Where the solver stopped.

    ``converged`` is verified: the curvature is that of a maximum, the distance left is within the tolerance, and the
    curvature has settled, which it never does on a slope that only flattens out. ``covariance`` is the inverse
    information, with zeros for coordinates that were not free. ``decrement`` is twice the gain that another step
    promises. ``is_cut_short`` marks those that a hurried block left behind, ``is_collinear`` an information matrix too
    near singular to be trusted, and ``is_exhausted`` a peak narrower than floating point can resolve.
    """

    theta: Any
    value: Any
    covariance: Any
    iterations: Any
    decrement: Any
    noise: Any
    converged: Any
    is_cut_short: Any
    is_collinear: Any
    is_exhausted: Any


class _State(NamedTuple):
    theta: Array
    here: Local
    step: Array
    inverse: Array
    pivots: Array
    decrement: Array
    shrink: Array  # The fraction of the Newton step that is being tried.
    damping: Array
    verdict: Array
    iterations: Array
    turn: Array
    waited: Array


_CLIMBING, _CONVERGED, _STOPPED = 0.0, 1.0, 2.0


def maximise(local: Callable[[Array], Local], start: Array, controls: Controls = Controls()) -> Solution:  # noqa: B008
    """Climb from ``start``, (p, B). Each turn evaluates once; a rejected step is shortened in the next.

    Every test is in units of the log-likelihood or of standard errors, so none depends on the units of θ.
    """
    size, lanes = start.shape
    free = jnp.broadcast_to(controls.free, start.shape)
    both_free, identity = free[:, None] & free[None], np.eye(size)[:, :, None]
    is_curved = np.broadcast_to(controls.is_curved, size)[:, None]

    def resolution_at(theta: Array, curvature: Array) -> Array:
        """The squared spacing of floats at θ, in standard errors."""
        return _total(jnp.where(free, curvature * (2 * EPSILON * theta) ** 2, 0.0))

    def turn(state: _State) -> _State:
        trial = state.theta + state.step
        there = local(trial)
        there = there._replace(
            score=jnp.where(free, there.score, 0.0), information=jnp.where(both_free, there.information, identity)
        )
        is_climbing = state.verdict == _CLIMBING
        is_finite = jnp.isfinite(there.value + _total(there.score) + _total(diagonal_of(there.information)))
        # So near the top, a gain is smaller than the error of a value; the score is the better judge.
        slack = 2 * there.noise + jnp.where(state.decrement < 1e-6, 1e-9, 0.0)
        accept = is_climbing & is_finite & (there.value >= state.here.value - jnp.minimum(slack, 0.1))
        theta = jnp.where(accept, trial, state.theta)
        here = Local(*(jnp.where(accept, new, old) for new, old in zip(there, state.here, strict=True)))

        damping = _adapted(state, accept, controls.damping)
        curvature = jnp.abs(diagonal_of(here.information))
        newton = solve_positive(here.information + identity * (damping * curvature), here.score)
        decrement = _total(here.score * newton.solution)
        drift = _largest(jnp.abs(newton.pivots - state.pivots) / newton.pivots)
        resolution = resolution_at(theta, curvature)
        is_near = decrement <= controls.tolerance + resolution
        # The curvature is taken one step before the end, so it must change too little in that step to matter.
        is_settled = (drift < 0.1) & (
            drift * drift * decrement <= 1e-4 * controls.tolerance * state.decrement + resolution * 1e-8
        )
        converged = accept & newton.is_positive & (damping == 0) & is_near & is_settled

        shrink = jnp.where(
            accept | ~is_climbing,
            1.0,
            state.shrink * jnp.where(state.shrink > 0.2, 0.5, jnp.maximum(state.shrink, 1e-4)),
        )
        reach = _largest(jnp.where(is_curved, jnp.abs(newton.solution), 0.0)) * (1 / _LONGEST_CURVED_STEP)
        step = newton.solution * (jnp.where(damping > 0, 1.0, shrink) / jnp.maximum(reach, 1.0))
        is_level = accept & (damping == 0) & (jnp.maximum(decrement, state.decrement) < controls.level)
        is_stuck = ~accept & ~(_largest(jnp.abs(step) - EPSILON * jnp.abs(theta)) > 0) | (shrink < 1e-40)
        is_lost = ~jnp.isfinite(here.value) | (
            _largest(jnp.where(is_curved & free, jnp.abs(theta), 0.0)) > FARTHEST_CURVED
        )
        stopped = (
            is_level
            | is_stuck
            | is_lost
            | (accept & (resolution > 100 * _COARSEST) & (state.turn > 3))
            | (state.turn + 1 >= controls.steps)
        )
        verdict = jnp.where(
            is_climbing, jnp.where(converged, _CONVERGED, jnp.where(stopped, _STOPPED, _CLIMBING)), state.verdict
        )
        # A start that is impossible keeps its value, for the caller to see.
        here = here._replace(value=jnp.where(state.turn == 0, there.value, here.value))
        climbing = jnp.sum(verdict == _CLIMBING)
        waited = jnp.where(climbing == 0, 9, state.waited + (jnp.all(controls.is_hurried) & (climbing <= lanes // 8)))
        return _State(
            theta,
            here,
            step,
            newton.inverse,
            newton.pivots,
            decrement,
            shrink,
            damping,
            verdict,
            state.iterations + accept,
            state.turn + 1,
            waited,
        )

    scalar = lambda value: lax.full((lanes,), value, float)
    vector, matrix = lax.full(start.shape, 0.0), lax.full((size, size, lanes), 0.0)
    nowhere = Local(scalar(-np.inf), vector, matrix, scalar(0))
    first = _State(
        start,
        nowhere,
        vector,
        matrix,
        vector,
        scalar(np.inf),
        scalar(1),
        scalar(0) + controls.damping,
        scalar(_CLIMBING),
        scalar(0),
        np.int64(0),
        np.int64(0),
    )  # type: ignore[arg-type]
    last = lax.while_loop(lambda state: state.waited < 3, turn, first)
    converged, curvature = last.verdict == _CONVERGED, jnp.abs(diagonal_of(last.here.information))
    return Solution(
        theta=jnp.where(converged, last.theta + last.step, last.theta),
        value=jnp.where(converged, last.here.value + last.decrement / 2, last.here.value),
        covariance=jnp.where(both_free, last.inverse, 0.0),
        converged=converged,
        iterations=last.iterations,
        decrement=last.decrement,
        noise=last.here.noise,
        is_cut_short=last.verdict == _CLIMBING,
        is_collinear=_largest(curvature * diagonal_of(last.inverse)) > _LARGEST_INFLATION,
        is_exhausted=resolution_at(last.theta, curvature) > _COARSEST,
    )


def _adapted(state: _State, accept: Array, initial: Any) -> Array:
    """The damping falls after a step that gains and rises after one that does not; it is off unless asked for."""
    lowered = jnp.where(state.damping > _LEAST_DAMPING, state.damping * (1 / 3), 0.0)
    adapted = jnp.where(accept, lowered, jnp.maximum(state.damping * 4, _LEAST_DAMPING))
    return jnp.where((state.verdict == _CLIMBING) & (initial > 0), adapted, state.damping)


def _total(x: Array) -> Array:
    """The sum over coordinates. A few are added one by one, which fuses with its neighbours where a reduction would not."""
    return sum(x[1:], x[0]) if 0 < len(x) <= 8 else jnp.sum(x, axis=0)


def _largest(x: Array) -> Array:
    if not 0 < len(x) <= 8:
        return jnp.max(x, axis=0, initial=0.0)
    largest = x[0]
    for row in x[1:]:
        largest = lax.max(largest, row)
    return largest
