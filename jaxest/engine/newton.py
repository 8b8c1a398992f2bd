"""The one solver: Newton's method on a block of datasets, with the datasets on the last axis."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxest.engine.staging.arithmetic import broadcast
from jaxest.engine.staging.entries import Entries, by_dataset, copied, is_fused, rows_of, together
from jaxest.numerics.linalg import diagonal_of, solve_positive

EPSILON = float(np.finfo(float).eps)
# The squared distance to the maximum in standard errors, before a last step that squares it again.
TOLERANCE = 1e-8
LEVEL = 1e-6
FARTHEST_CURVED = 300.0
_LONGEST_CURVED_STEP = 3.0
_LEAST_DAMPING = 1e-12
_BOLD_AFTER = 10  # Steps after which the basin is chosen, so that damping need not begin high.
_NEARLY_THERE = 1e-6  # A decrement from which one more turn is cheaper than a fresh start.
_COARSEST = 0.05
_LARGEST_INFLATION = 1e9


class Local(NamedTuple):
    """An objective at one θ each. ``information`` is minus the Hessian; ``noise`` bounds the value's rounding."""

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

    value: Any
    noise: Any
    decrement: Any
    shrink: Any  # The fraction of the Newton step that is being tried.
    damping: Any
    verdict: Any
    iterations: Any
    turns: Any


class _State(NamedTuple):
    theta: Any
    trial: Any
    score: Any
    information: Any
    inverse: Any
    pivots: Any
    progress: Any


_CLIMBING, _CONVERGED, _STOPPED = 0.0, 1.0, 2.0


def maximise(local: Callable[[Array], Local], start: Array, controls: Controls = Controls()) -> Solution:  # noqa: B008
    """Climb from ``start``, (p, B). Each turn evaluates once; a rejected step is shortened in the next.

    Every test is in units of the log-likelihood or of standard errors, so none depends on the units of θ.
    """
    return together(climb(local, start, controls, _unchanged))


def _unchanged(solution: Solution) -> Solution:
    return solution


def climb(local: Callable[[Array], Local], start: Any, controls: Controls, report: Callable, *extras: Array) -> Any:
    """Return ``report(solution, *extras)`` for `maximise`'s solution, computed in the same loop.

    If θ is short, that is `Entries`, and ``start`` and the derivatives from ``local`` may be too.
    """
    size, lanes = together(start).shape
    is_curved = tuple(np.broadcast_to(controls.is_curved, size).tolist())
    settings = Controls(*(broadcast(jnp.asarray(x, float), (lanes,)) for x in controls._replace(free=0, is_curved=0)))
    settings = settings._replace(free=jnp.broadcast_to(controls.free, (size, lanes)), is_curved=None)
    first, settings = by_dataset(_first, size)(start, settings)

    def goes_on(state: _State) -> Array:
        now = _Progress(*rows_of(state.progress))
        is_climbing = now.verdict == _CLIMBING
        may_leave = (together(settings.is_hurried) > 0) & ~(now.decrement < _NEARLY_THERE)
        counts = [x.astype(float) for x in (is_climbing, is_climbing & ~may_leave)]
        climbing, unhurried = lax.reduce(counts, [0.0, 0.0], lambda a, b: [a[0] + b[0], a[1] + b[1]], (0,))
        return (unhurried > 0) | (climbing > lanes // 8)

    def turn(state: _State) -> _State:
        there = local(together(state.trial))
        if is_fused(size):  # A turn cannot overwrite its inputs. XLA would copy each entry apart, on other threads.
            state = copied(state._replace(inverse=None))
        if not (is_fused(size) and isinstance(there.information, Entries)):
            there = lax.optimization_barrier(together(there))  # Else each reader evaluates it again.
        return _traced_turn(is_curved, state, there, settings)

    last = lax.while_loop(goes_on, turn, first)
    reported = lambda last, free, *extras: report(_solution(last, free), *extras)
    return by_dataset(reported, size)(last, settings.free, *extras)


@functools.partial(jax.jit, static_argnums=0)  # Traced once for all models with such coordinates.
def _traced_turn(is_curved: tuple[bool, ...], *arguments: Any) -> _State:
    return by_dataset(functools.partial(_turn, np.array(is_curved, bool)[:, None]), len(is_curved))(*arguments)


def _first(start: Array, controls: Controls) -> tuple[_State, Controls]:
    """The state before any evaluation, and the controls as floats, which the same loop takes out of their tables."""
    vector, matrix = np.zeros(start.shape), np.zeros((len(start), *start.shape))
    progress = _Progress(-np.inf, 0, np.inf, shrink=1, damping=0, verdict=_CLIMBING, iterations=0, turns=0)
    state = _State(start, start, vector, matrix, matrix, vector, np.outer(progress, np.ones(start.shape[1])))
    return state, jax.tree.map(lambda x: x.astype(float), controls)


def _turn(is_curved: np.ndarray, state: _State, there: Local, controls: Controls) -> _State:
    past, free, identity = _Progress(*state.progress), controls.free > 0, np.eye(len(is_curved))[:, :, None]
    # A coordinate that is not free has no score and unit curvature.
    there = there._replace(
        score=jnp.where(free, there.score, 0.0),
        information=jnp.where(free[:, None] & free[None], there.information, identity),
    )
    is_climbing = past.verdict == _CLIMBING
    accept = is_climbing & _is_acceptable(there, past.value, past.decrement)
    before = Local(past.value, state.score, state.information, past.noise)
    theta, here = jax.tree.map(functools.partial(jnp.where, accept), (state.trial, there), (state.theta, before))

    may_damp = controls.damping > 0
    damping = jnp.where(is_climbing & may_damp, _adapted(past, accept, controls.damping), past.damping)
    curvature = jnp.abs(diagonal_of(here.information))
    ridge = identity * (damping * jnp.where(curvature > 0, curvature, 1.0))
    newton = solve_positive(here.information + ridge, here.score, unroll=is_fused(len(is_curved)))
    # A cautious climb stands still until the damping has made the curvature that of a maximum.
    is_damped = (damping > 0) | (past.damping == 0) & (past.iterations < _BOLD_AFTER)
    shorter = past.shrink * jnp.where(past.shrink > 0.2, 0.5, jnp.maximum(past.shrink, 1e-4))
    shrink = jnp.where(accept | ~is_climbing | (damping > 0), 1.0, shorter)
    shrink = jnp.where(may_damp & is_damped & ~newton.is_positive, 0.0, shrink)
    reach = _largest(jnp.where(is_curved, jnp.abs(newton.solution), 0.0)) * (1 / _LONGEST_CURVED_STEP)
    step = newton.solution * (shrink / jnp.maximum(reach, 1.0))
    decrement, resolution = _total(here.score * newton.solution), _resolution(theta, here.information, free)

    is_plain_step = accept & (damping == 0)
    drift = _largest(jnp.abs(newton.pivots - state.pivots) / newton.pivots)
    is_at_top = newton.is_positive & _is_at_top(decrement, past.decrement, drift, resolution, controls.tolerance)
    level = controls.level + 4 * here.noise * (controls.level > 0)
    is_closing_in = decrement < 1e-3 * past.decrement  # As Newton's method does near a maximum, and only there.
    is_level = is_plain_step & (jnp.maximum(decrement, past.decrement) < level) & ~is_closing_in
    can_move = (shrink > 1e-40) & (_largest(jnp.abs(step) - EPSILON * jnp.abs(theta)) > 0)
    is_stuck = ~accept & (shrink > 0) & ~can_move
    is_far = _largest(jnp.where(is_curved & free, jnp.abs(theta), 0.0)) > FARTHEST_CURVED
    is_lost = is_far | (here.value == -np.inf) | ((resolution > 100 * _COARSEST) & (past.iterations > 3))
    stops = is_level | is_stuck | is_lost | (past.turns + 1 >= controls.steps)
    verdict = jnp.where(is_plain_step & is_at_top, _CONVERGED, jnp.where(stops, _STOPPED, _CLIMBING))

    verdict, iterations = jnp.where(is_climbing, verdict, past.verdict), past.iterations + accept
    now = _Progress(here.value, here.noise, decrement, shrink, damping, verdict, iterations, past.turns + 1)
    return _State(theta, theta + step, here.score, here.information, newton.inverse, newton.pivots, jnp.stack(now))


def _solution(last: _State, free: Array) -> Solution:
    end, free = _Progress(*last.progress), free > 0
    converged = end.verdict == _CONVERGED
    inflation = _largest(jnp.abs(diagonal_of(last.information)) * diagonal_of(last.inverse))
    return Solution(
        theta=jnp.where(converged, last.trial, last.theta),
        value=jnp.where(converged, end.value + end.decrement / 2, end.value),
        covariance=jnp.where(free[:, None] & free[None], last.inverse, 0.0),
        iterations=end.iterations,
        decrement=end.decrement,
        noise=end.noise,
        converged=converged,
        is_cut_short=end.verdict == _CLIMBING,
        is_collinear=inflation > _LARGEST_INFLATION,
        is_exhausted=_resolution(last.theta, last.information, free) > _COARSEST,
    )


def _resolution(theta: Array, information: Array, free: Array) -> Array:
    """The squared spacing of floats at θ, in standard errors."""
    return _total(jnp.where(free, jnp.abs(diagonal_of(information)) * (2 * EPSILON * theta) ** 2, 0.0))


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


def _total(x: Array) -> Array:
    return jnp.sum(x, axis=0)


def _largest(x: Array) -> Array:
    return jnp.max(x, axis=0, initial=0.0)
