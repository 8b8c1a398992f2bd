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
_BOLD_AFTER = 10  # Steps after which the basin is chosen, so that damping need not begin high.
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

    decrement: Any
    shrink: Any  # The fraction of the Newton step that is being tried.
    damping: Any
    verdict: Any
    iterations: Any


class _State(NamedTuple):
    """Each array costs a compiled loop of its own, so what changes together is stacked."""

    theta: Any
    here: Any  # A `Local` at theta.
    step: Any
    inverse: Any
    pivots: Any
    progress: Any
    turns: Any


_CLIMBING, _CONVERGED, _STOPPED = 0.0, 1.0, 2.0


def maximise(local: Callable[[Array], Local], start: Array, controls: Controls = Controls()) -> Solution:  # noqa: B008
    """Climb from ``start``, (p, B). Each turn evaluates once; a rejected step is shortened in the next.

    Every test is in units of the log-likelihood or of standard errors, so none depends on the units of θ.
    """
    climb = _Climb(local, controls, *start.shape)
    return climb.solution(lax.while_loop(climb.goes_on, climb.turn, climb.first(start)))


class _Climb:
    def __init__(self, local: Callable[[Array], Local], controls: Controls, size: int, lanes: int) -> None:
        self.local, self.controls, self.size, self.lanes = local, controls, size, lanes
        self.free = jnp.broadcast_to(controls.free, (size, lanes))
        self.is_curved = np.broadcast_to(controls.is_curved, size)[:, None]
        self.identity = np.eye(size)[:, :, None]

    def first(self, start: Array) -> _State:
        rows = lambda values: np.repeat(np.array(values, float)[:, None], self.lanes, axis=1)
        nowhere, vector = rows([-np.inf, *[0] * (1 + self.size + self.size**2)]), np.zeros(start.shape)
        progress = rows(_Progress(decrement=np.inf, shrink=1, damping=0, verdict=_CLIMBING, iterations=0))
        return _State(start, nowhere, vector, np.zeros((self.size, *start.shape)), vector, progress, np.float64(0))

    def goes_on(self, state: _State) -> Array:
        weight = jnp.where(self.controls.is_hurried, 1.0, self.lanes)  # The unhurried count for a whole block.
        waiting = jnp.where(_Progress(*state.progress).verdict == _CLIMBING, weight, 0.0)
        return waiting @ np.ones(self.lanes) > self.lanes // 8

    def turn(self, state: _State) -> _State:
        past, trial = _Progress(*state.progress), state.theta + state.step
        table = lax.optimization_barrier(self._stacked(self.local(trial)))  # Else each reader evaluates it again.
        is_climbing = past.verdict == _CLIMBING
        accept = is_climbing & _is_acceptable(self._unstacked(table), self._unstacked(state.here).value, past.decrement)
        theta, table = jnp.where(accept, trial, state.theta), jnp.where(accept, table, state.here)
        here = self._unstacked(table)

        may_damp = self.controls.damping > 0
        damping = jnp.where(is_climbing & may_damp, _adapted(past, accept, self.controls.damping), past.damping)
        curvature = jnp.abs(diagonal_of(here.information))
        ridge = self.identity * (damping * jnp.where(curvature > 0, curvature, 1.0))
        newton = solve_positive(here.information + ridge, here.score)
        # A cautious climb stands still until the damping has made the curvature that of a maximum.
        is_damped = (damping > 0) | (past.damping == 0) & (past.iterations < _BOLD_AFTER)
        shorter = past.shrink * jnp.where(past.shrink > 0.2, 0.5, jnp.maximum(past.shrink, 1e-4))
        shrink = jnp.where(accept | ~is_climbing | (damping > 0), 1.0, shorter)
        shrink = jnp.where(may_damp & is_damped & ~newton.is_positive, 0.0, shrink)
        reach = _largest(jnp.where(self.is_curved, jnp.abs(newton.solution), 0.0)) * (1 / _LONGEST_CURVED_STEP)
        step = newton.solution * (shrink / jnp.maximum(reach, 1.0))

        now = _Progress(_total(here.score * newton.solution), shrink, damping, past.verdict, past.iterations + accept)
        after = _State(theta, table, step, newton.inverse, newton.pivots, now, state.turns + 1)
        verdict = jnp.where(is_climbing, self._verdict(state, after, accept, newton.is_positive), past.verdict)
        return after._replace(progress=jnp.stack(now._replace(verdict=verdict)))

    def _verdict(self, before: _State, after: _State, accept: Array, is_positive: Array) -> Array:
        past, now, here = _Progress(*before.progress), after.progress, self._unstacked(after.here)
        controls, resolution = self.controls, self._resolution(after.theta, here)
        is_plain_step = accept & (now.damping == 0)
        drift = _largest(jnp.abs(after.pivots - before.pivots) / after.pivots)
        is_at_top = _is_at_top(now.decrement, past.decrement, drift, resolution, controls.tolerance)

        level = controls.level + 4 * here.noise * (controls.level > 0)
        is_closing_in = now.decrement < 1e-3 * past.decrement  # As Newton's method does near a maximum, and only there.
        is_level = is_plain_step & (jnp.maximum(now.decrement, past.decrement) < level) & ~is_closing_in
        can_move = (now.shrink > 1e-40) & (_largest(jnp.abs(after.step) - EPSILON * jnp.abs(after.theta)) > 0)
        is_stuck = ~accept & (now.shrink > 0) & ~can_move
        is_far = _largest(jnp.where(self.is_curved & self.free, jnp.abs(after.theta), 0.0)) > FARTHEST_CURVED
        is_lost = is_far | (here.value == -np.inf) | ((resolution > 100 * _COARSEST) & (past.iterations > 3))
        stops = is_level | is_stuck | is_lost | (after.turns >= controls.steps)
        return jnp.where(is_plain_step & is_positive & is_at_top, _CONVERGED, jnp.where(stops, _STOPPED, _CLIMBING))

    def solution(self, last: _State) -> Solution:
        here, end = self._unstacked(last.here), _Progress(*last.progress)
        converged = end.verdict == _CONVERGED
        inflation = _largest(jnp.abs(diagonal_of(here.information)) * diagonal_of(last.inverse))
        return Solution(
            theta=jnp.where(converged, last.theta + last.step, last.theta),
            value=jnp.where(converged, here.value + end.decrement / 2, here.value),
            covariance=jnp.where(self.free[:, None] & self.free[None], last.inverse, 0.0),
            iterations=end.iterations,
            decrement=end.decrement,
            noise=here.noise,
            converged=converged,
            is_cut_short=end.verdict == _CLIMBING,
            is_collinear=inflation > _LARGEST_INFLATION,
            is_exhausted=self._resolution(last.theta, here) > _COARSEST,
        )

    def _stacked(self, at: Local) -> Array:
        """The objective as one array, in which a coordinate that is not free has no score and unit curvature."""
        score = jnp.where(self.free, at.score, 0.0)
        information = jnp.where(self.free[:, None] & self.free[None], at.information, self.identity)
        return jnp.concatenate([at.value[None], at.noise[None], score, information.reshape(self.size**2, self.lanes)])

    def _unstacked(self, table: Array) -> Local:
        information = table[self.size + 2 :].reshape(self.size, self.size, self.lanes)
        return Local(table[0], table[2 : self.size + 2], information, table[1])

    def _resolution(self, theta: Array, at: Local) -> Array:
        """The squared spacing of floats at θ, in standard errors."""
        return _total(jnp.where(self.free, jnp.abs(diagonal_of(at.information)) * (2 * EPSILON * theta) ** 2, 0.0))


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
    """The sum over coordinates. A few are added one by one, which fuses where a reduction would not."""
    return sum(x[1:], x[0]) if 0 < len(x) <= 8 else jnp.sum(x, axis=0)


def _largest(x: Array) -> Array:
    if not 0 < len(x) <= 8:
        return jnp.max(x, axis=0, initial=0.0)
    largest = x[0]
    for row in x[1:]:
        largest = lax.max(largest, row)
    return largest
