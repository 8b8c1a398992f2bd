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
        If positive, a failed step or a curvature that is not a maximum's turns on Levenberg and Marquardt's damping
        at this factor. That keeps the path near the steepest one, and so in the basin where it began.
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


class _Progress(NamedTuple):
    """The scalars that each dataset carries from turn to turn, as the rows of one array."""

    decrement: Any
    shrink: Any  # The fraction of the Newton step that is being tried.
    damping: Any
    verdict: Any
    iterations: Any


class _State(NamedTuple):
    """Each array costs a compiled loop of its own, so what changes together is stacked."""

    theta: Array
    here: Array  # A `Local` at theta.
    step: Array
    inverse: Array
    pivots: Array
    progress: Array
    turns: Array


_CLIMBING, _CONVERGED, _STOPPED = 0.0, 1.0, 2.0
_BOLD_AFTER = 10  # Steps after which the basin is chosen, so that damping need not begin high.


def maximise(local: Callable[[Array], Local], start: Array, controls: Controls = Controls()) -> Solution:  # noqa: B008
    """Climb from ``start``, (p, B). Each turn evaluates once; a rejected step is shortened in the next.

    Every test is in units of the log-likelihood or of standard errors, so none depends on the units of θ.
    """
    size, lanes = start.shape
    free = jnp.broadcast_to(controls.free, start.shape)
    both_free, identity = free[:, None] & free[None], np.eye(size)[:, :, None]
    is_curved = np.broadcast_to(controls.is_curved, size)[:, None]

    def stacked(at: Local) -> Array:
        information = jnp.where(both_free, at.information, identity).reshape(size * size, lanes)
        return jnp.concatenate([at.value[None], at.noise[None], jnp.where(free, at.score, 0.0), information])

    def unstacked(table: Array) -> Local:
        return Local(table[0], table[2 : size + 2], table[size + 2 :].reshape(size, size, lanes), table[1])

    def resolution_at(theta: Array, at: Local) -> Array:
        """The squared spacing of floats at θ, in standard errors."""
        return _total(jnp.where(free, jnp.abs(diagonal_of(at.information)) * (2 * EPSILON * theta) ** 2, 0.0))

    def turn(state: _State) -> _State:
        past = _Progress(*state.progress)
        trial = state.theta + state.step
        table = _materialised(stacked(local(trial)))
        is_climbing = past.verdict == _CLIMBING
        accept = _materialised(
            is_climbing & _is_acceptable(unstacked(table), unstacked(state.here).value, past.decrement)
        )
        theta, table = jnp.where(accept, trial, state.theta), _materialised(jnp.where(accept, table, state.here))
        here = unstacked(table)

        damping = jnp.where(
            is_climbing & (controls.damping > 0), _adapted(past, accept, controls.damping), past.damping
        )
        newton = solve_positive(
            here.information + identity * (damping * jnp.abs(diagonal_of(here.information))), here.score
        )
        # Damped steps wait until the damping has made the curvature that of a maximum.
        shorter = past.shrink * jnp.where(past.shrink > 0.2, 0.5, jnp.maximum(past.shrink, 1e-4))
        is_refused = (
            (controls.damping > 0)
            & ~newton.is_positive
            & ((damping > 0) | (past.damping == 0) & (past.iterations < _BOLD_AFTER))
        )
        shrink = jnp.where(is_refused, 0.0, jnp.where(damping > 0, 1.0, jnp.where(accept | ~is_climbing, 1.0, shorter)))
        reach = _largest(jnp.where(is_curved, jnp.abs(newton.solution), 0.0)) * (1 / _LONGEST_CURVED_STEP)
        step = newton.solution * (shrink / jnp.maximum(reach, 1.0))

        decrement, resolution = _total(here.score * newton.solution), resolution_at(theta, here)
        drift = _largest(jnp.abs(newton.pivots - state.pivots) / newton.pivots)
        is_plain_step = accept & (damping == 0)
        converged = (
            is_plain_step
            & newton.is_positive
            & _is_at_top(decrement, past.decrement, drift, resolution, controls.tolerance)
        )
        is_level = is_plain_step & (
            jnp.maximum(decrement, past.decrement) < controls.level + 4 * here.noise * (controls.level > 0)
        )
        is_stuck = (
            ~accept & (shrink > 0) & ((shrink < 1e-40) | ~(_largest(jnp.abs(step) - EPSILON * jnp.abs(theta)) > 0))
        )
        is_far = _largest(jnp.where(is_curved & free, jnp.abs(theta), 0.0)) > FARTHEST_CURVED
        is_lost = is_far | (here.value == -np.inf) | ((resolution > 100 * _COARSEST) & (past.iterations > 3))
        stopped = is_level | is_stuck | is_lost | (state.turns + 1 >= controls.steps)
        verdict = jnp.where(
            is_climbing, jnp.where(converged, _CONVERGED, jnp.where(stopped, _STOPPED, _CLIMBING)), past.verdict
        )
        progress = _materialised(jnp.stack(_Progress(decrement, shrink, damping, verdict, past.iterations + accept)))

        return _State(theta, table, step, newton.inverse, newton.pivots, progress, state.turns + 1)

    def goes_on(state: _State) -> Array:
        # A dataset that is not hurried counts for the whole block.
        waiting = jnp.where(
            _Progress(*state.progress).verdict == _CLIMBING, jnp.where(controls.is_hurried, 1.0, lanes), 0.0
        )
        return waiting @ np.ones(lanes) > lanes // 8

    rows = lambda values: np.repeat(np.array(values, float)[:, None], lanes, axis=1)
    nowhere, vector = rows([-np.inf, *[0] * (1 + size + size * size)]), np.zeros(start.shape)
    progress = rows(_Progress(np.inf, 1, 0, _CLIMBING, 0))
    first = _State(start, nowhere, vector, np.zeros((size, size, lanes)), vector, progress, np.float64(0))  # type: ignore[arg-type]
    last = lax.while_loop(goes_on, turn, first)
    here, end = unstacked(last.here), _Progress(*last.progress)
    converged = end.verdict == _CONVERGED
    return Solution(
        theta=jnp.where(converged, last.theta + last.step, last.theta),
        value=jnp.where(converged, here.value + end.decrement / 2, here.value),
        covariance=jnp.where(both_free, last.inverse, 0.0),
        iterations=end.iterations,
        decrement=end.decrement,
        noise=here.noise,
        converged=converged,
        is_cut_short=end.verdict == _CLIMBING,
        is_collinear=_largest(jnp.abs(diagonal_of(here.information)) * diagonal_of(last.inverse)) > _LARGEST_INFLATION,
        is_exhausted=resolution_at(last.theta, here) > _COARSEST,
    )


def _is_acceptable(there: Local, value: Array, decrement: Array) -> Array:
    """Whether a trial point is finite and no lower. Near the top a gain is below a value's error, so it is trusted."""
    slack = jnp.minimum(2 * there.noise + jnp.where(decrement < 1e-6, 1e-9, 0.0), 0.1)
    is_finite = jnp.isfinite(there.value + _total(there.score) + _total(diagonal_of(there.information)))
    return is_finite & (there.value >= value - slack)


def _is_at_top(decrement: Array, previous: Array, drift: Array, resolution: Array, tolerance: Any) -> Array:
    """Whether the last step is short, and too short to change the curvature, given its ``drift`` in the one before."""
    is_settled = (drift < 0.1) & (drift * drift * decrement <= 1e-4 * tolerance * previous + 1e-8 * resolution)
    return is_settled & (decrement <= tolerance + resolution)


def _adapted(past: _Progress, accept: Array, initial: Any) -> Array:
    """The damping falls after a step that gains, quickly near the top, and rises after any other."""
    lowered = jnp.where(
        past.damping > _LEAST_DAMPING, past.damping * jnp.where(past.decrement < 1e-3, 0.01, 1 / 3), 0.0
    )
    raised = jnp.maximum(
        past.damping * 4, jnp.where((past.damping == 0) & (past.iterations < _BOLD_AFTER), initial, _LEAST_DAMPING)
    )
    return jnp.where(accept & (past.shrink > 0), lowered, raised)


def _materialised(x: Array) -> Array:
    """Keep XLA from computing ``x`` again in each loop that reads it."""
    return lax.optimization_barrier(x)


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
