"""Maxima at an order statistic, such as a minimum or a median: hold the coordinate there, and solve for the rest.

Each answer is verified by the slopes on either side. What this does not settle is left as NOT_CONVERGED.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxest.engine.block import Block
from jaxest.engine.newton import Solution
from jaxest.engine.objective import Objective
from jaxest.engine.problem import Problem
from jaxest.engine.staging import crossings
from jaxest.engine.staging.crossings import Crossing, Kinked, Slope, Walled
from jaxest.engine.staging.emission import Emitter
from jaxest.engine.status import Status
from jaxest.engine.verdict import Maximum, Role

_LEVEL = 1e-10  # A slope this small, beside the sizes of its terms, is rounding.
_COSTLIEST_SLACK = 1e-6  # Per observation. Where rounding matters more, as for constant data, nothing is verified.
_MOST_HALVINGS = 200
_NEARLY_HALF = 0.4987654321  # Data on a grid would often have a row at exactly a half.


class Plan(NamedTuple):
    """The coordinates whose best place may be an order statistic: those with walls, or else the one with kinks."""

    is_held: np.ndarray
    walled: list[Walled]
    kinked: Kinked | None


class _Corner(NamedTuple):
    """θ with its held coordinates at their best, given the others; ``anchor`` is within rounding, on one side.

    For a kink, ``ends`` are those of the top, ``balance`` has the relative slopes just outside them, and
    ``information`` is the coordinate's row of that matrix. ``value`` is what the objective gains from ``anchor`` to
    ``theta``; or all of it, if every coordinate is held.
    """

    theta: Any
    anchor: Any
    is_top: Any
    value: Any
    ends: Any = None
    balance: Any = None
    information: Any = None


class _Wall(NamedTuple):
    """Where the tightest wall on one ``side`` is, and a place that is ``safe`` from rounding; infinite for none."""

    exact: Any
    safe: Any
    side: Any


def plan_for(objective: Objective) -> Plan | None:
    """Return which coordinates to hold, if the graph shows any."""
    assert objective.staged is not None
    arguments = objective.calculus, objective.staged.expression, objective.cache["start"].is_unimodal
    walled = crossings.walled(*arguments)
    kinked = None if walled else crossings.kinked(*arguments)
    held = [kinked.position] if kinked else [x.position for x in walled]
    return Plan(np.isin(np.arange(objective.size), held), walled, kinked) if held else None


def settle(
    problem: Problem, index: np.ndarray, start: np.ndarray, climb: Callable[[np.ndarray, np.ndarray], Solution]
) -> Maximum:
    """Return the outcomes for the datasets at ``index``. ``climb(start, free)`` maximises over the free coordinates."""
    plan: Plan = problem.derived(plan_for)
    (count, size), is_held = start.shape, plan.is_held
    # The best place must not depend on the other coordinates, so any values will do that are not special.
    anywhere = np.tile(0.3 + 0.4 * np.sin(np.arange(1.0, size + 1)) ** 2, (count, 1))
    unknown = np.tile([-np.inf, np.inf], (count, 1))
    corner = first = problem.run(_place, (anywhere, unknown), index)
    if is_held.all():
        found = Maximum.empty(count, size, {})
        found.origin[:], found.iterations[:], found.value[:], found.covariance[:] = start, 1, 0, 0
        is_settled = first.is_top
    else:
        found = Maximum.of(climb(np.where(is_held, first.anchor, start), ~is_held), start, {})
        corner = problem.run(_place, (found.theta, first.ends if plan.kinked else unknown), index)
        has_stayed = (corner.theta == first.theta)[:, is_held].all(axis=1)
        is_settled = corner.is_top & has_stayed & (found.status == Status.CONVERGED)
    with np.errstate(all="ignore"):
        found.anchor[:], found.value[:] = corner.anchor, found.value + corner.value
        if plan.kinked:
            # If the other coordinates tilt the slopes, as a free asymmetry does, each row may be a local maximum.
            is_settled &= (np.abs(corner.balance - first.balance) < 10 * _LEVEL).all(axis=1)
            is_settled &= _widen(found.covariance, corner.information, plan.kinked.position)
    status, role = (Status.CONVERGED, Role.KINK) if plan.kinked else (Status.BOUNDARY, Role.WALL)
    found.settle(np.arange(count), status, np.where(is_held, role, Role.REGULAR))
    found.theta[:], found.status[~is_settled] = corner.theta, Status.NOT_CONVERGED
    return found


def _widen(covariance: np.ndarray, information: np.ndarray, k: int) -> np.ndarray:
    """Free coordinate k, given its row of the information; return where that leaves the matrix clearly positive."""
    follows = np.einsum("mij,mj->mi", covariance, information)
    left = information[:, k] - np.einsum("mi,mi->m", follows, information)
    follows[:, k] = -1
    covariance += follows[:, :, None] * (follows / left[:, None])[:, None]
    return left > 1e-6 * information[:, k]


def _place(objective: Objective, block: Block, inputs: tuple[Array, Array]) -> _Corner:
    plan, (theta, ends) = objective.cache[plan_for], (x.T for x in inputs)
    corner = _at_kink(plan.kinked, block, theta, ends) if plan.kinked else _at_walls(plan.walled, block, theta)
    # The slack shifts the other coordinates in proportion; the value, which is corrected for it, only by its square.
    costliest = _COSTLIEST_SLACK**0.5 if plan.is_held.all() else _COSTLIEST_SLACK
    is_top = corner.is_top & (corner.value < costliest * block.total_weight())
    if plan.is_held.all():  # The solver, which would check the data, need not even be compiled.
        corner = corner._replace(value=corner.value + objective.value(corner.anchor, objective.prepare(block)))
        is_top &= jnp.isfinite(corner.value)
        if block.frequencies is not None:
            is_top &= jnp.all(block.weights() >= 0, axis=1)
    return _Corner(*(x if x is None else x.T for x in corner._replace(is_top=is_top)))


def _at_walls(walled: list[Walled], block: Block, theta: Array) -> _Corner:
    """Put each coordinate at the wall towards which the objective rises, from the far wall too if it has two."""
    emit = Emitter(block, None, theta)
    pairs = [[_tightest(emit, rows, side) for rows, side in ((x.below, -1), (x.above, 1)) if rows] for x in walled]
    moved = lambda places: _with(theta, {x.position: place for x, place in zip(walled, places, strict=True)})

    def slopes(walls: list[_Wall]) -> list[list[Array]]:
        there = Emitter(block, None, moved(wall.safe for wall in walls))
        return [there.per_dataset(x.slope) for x in walled]

    rises = [slope > 0 for slope, _ in slopes([_either(pair, False) for pair in pairs])]
    near = [_either(pair, up) for pair, up in zip(pairs, rises, strict=True)]
    far = [_either(pair, ~up) for pair, up in zip(pairs, rises, strict=True)]
    is_top, gain = jnp.ones(block.size, bool), jnp.zeros(block.size)
    for wall, (slope, size), (far_slope, _) in zip(near, slopes(near), slopes(far), strict=True):
        is_top &= (wall.side * slope > _LEVEL * size) & (wall.side * far_slope > 0)
        gain += slope * (wall.exact - wall.safe)
    return _Corner(moved(wall.exact for wall in near), moved(wall.safe for wall in near), is_top, gain)


def _tightest(emit: Emitter, walls: list[Crossing], side: int) -> _Wall:
    rows = [(mask, side * place, slack) for mask, place, slack in map(emit, walls)]
    least = [_least((mask, place), (mask, place - slack)) for mask, place, slack in rows]
    exact, safe = (side * functools.reduce(lax.min, values) for values in zip(*least, strict=True))
    return _Wall(exact, safe, side)


def _either(walls: list[_Wall], prefers_upper: Any) -> _Wall:
    """The preferred of a lower and an upper wall, or the only one that there is."""
    if len(walls) == 1:
        return walls[0]
    lower, upper = walls
    takes_upper = jnp.isinf(lower.exact) | (jnp.isfinite(upper.exact) & prefers_upper)
    return _Wall(*(jnp.where(takes_upper, a, b) for a, b in zip(upper, lower, strict=True)))


def _at_kink(kinked: Kinked, block: Block, theta: Array, ends: Array) -> _Corner:
    """Halve the rows' kinks between ``ends`` by the sign of the slope, until one is left or the slope is zero."""
    k, emit = kinked.position, Emitter(block, None, theta)
    mask, place, slack = emit(kinked.crossing)
    at = lambda x: Emitter(block, None, _with(theta, {k: x}))

    def halve(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        low, high, is_open, turns = state
        x = low + _NEARLY_HALF * (high - low)
        slope = _relative(at(x), kinked.slope)
        above, below = _least((mask & (place >= x[:, None]), place), (mask & (place <= x[:, None]), -place))
        rises, falls = slope > _LEVEL, slope < -_LEVEL
        new_low = jnp.where(is_open & ~falls, jnp.where(rises, above, -below), low)
        new_high = jnp.where(is_open & ~rises, jnp.where(falls, -below, above), high)
        return new_low, new_high, is_open & (rises | falls) & (new_low < new_high), turns + 1

    least, most = _least((mask, place), (mask, -place))
    low, high = lax.max(ends[0], least), lax.min(ends[1], -most)
    goes_on = lambda state: jnp.any(state[2]) & (state[3] < _MOST_HALVINGS)
    low, high, *_ = lax.while_loop(goes_on, halve, (low, high, jnp.isinf(ends[0]) & (low < high), jnp.zeros(())))
    gap = -_least((mask & (place >= low[:, None]) & (place <= high[:, None]), -slack))[0]

    before, after, *inside = (_relative(at(x), kinked.slope) for x in (low - gap, high + gap, low + gap, high - gap))
    is_point, middle = low == high, low + (high - low) / 2
    is_flat = (jnp.abs(inside[0]) <= _LEVEL) & (jnp.abs(inside[1]) <= _LEVEL)
    is_top = (before > _LEVEL) & (after < -_LEVEL) & (is_point | is_flat) & emit.per_dataset([kinked.is_concave])[0]
    anchor = middle + jnp.where(is_point, jnp.where(before < -after - _LEVEL, -gap, gap), 0.0)  # The gentler side.
    there = at(anchor)
    entries = dict(zip(kinked.information, there.per_dataset(list(kinked.information.values())), strict=True))
    gain = there.per_dataset(kinked.slope)[0] * (middle - anchor)
    extras = jnp.stack([low, high]), jnp.stack([before, after]), _with(jnp.zeros_like(theta), entries)
    return _Corner(_with(theta, {k: middle}), _with(theta, {k: anchor}), is_top, gain, *extras)


def _relative(emit: Emitter, slope: Slope) -> Array:
    return lax.div(*emit.per_dataset(slope))


def _least(*pairs: tuple[Array, Array]) -> list[Array]:
    """The least of each array of values over the rows that its mask picks, all in one pass."""
    arrays = [jnp.where(mask, values, jnp.inf) for mask, values in pairs]
    lesser = lambda a, b: [lax.select(x < y, x, y) for x, y in zip(a, b, strict=True)]
    return lax.reduce(arrays, [np.inf] * len(arrays), lesser, (1,))


def _with(theta: Array, entries: dict[int, Array]) -> Array:
    return jnp.stack([entries[k] if k in entries else theta[k] for k in range(len(theta))])
