"""Find each dataset's maximum: a fast pass for all, more starts where there may be several, care for the rest."""

from __future__ import annotations

from typing import Any

import numpy as np

from jaxest.engine import crowding, integers, nonsmooth, poles, shortcuts
from jaxest.engine.diagnosis import Diagnosis
from jaxest.engine.newton import Solution
from jaxest.engine.problem import Problem
from jaxest.engine.search import SAME_HEIGHT, Search, climbs
from jaxest.engine.staging import relaxing
from jaxest.engine.staging.calculus import coordinates_of
from jaxest.engine.status import Status
from jaxest.engine.validity import impossible_rows
from jaxest.engine.verdict import Maximum, Role
from jaxest.model.layout import constant

_FAST_STEPS = 40
_FEWEST_HURRIED = 512
_LONG = 1 << 17
_CAUTIOUS: dict[str, Any] = {"damping": 100.0, "steps": 3_000}
_FIRST_STARTS, _FURTHER_STARTS = 4, 24
_COORDINATES_AT_ONCE = 1 << 15


def find_maximum(problem: Problem, start: np.ndarray | None = None, restarts: int | None = None) -> Maximum:
    """Return the maximum of every dataset, or what there is instead.

    ``start``, (count, p), has NaN for the coordinates that are not given. ``restarts`` is the number of further starts
    to try; by default a few are tried, unless the model is known to have one maximum or a whole start is given.
    """
    if problem.integers:
        return integers.maximise(
            problem, lambda held, index: find_maximum(held, None if start is None else start[index], restarts)
        )
    if restarts or not (routes := problem.derived(shortcuts.routes_for)):
        return _by_climbing(problem, start, restarts)
    count, size = problem.datasets.count, problem.space.size
    found = Maximum.empty(count, size, problem.given)
    for index in _slabs(problem, np.arange(count)):
        for route in routes:
            own = np.full((len(index), size), np.nan) if start is None else start[index]
            found.put(index, route(problem, index, own))
            if (undefined := index[~np.isfinite(found.value[index])]).size:
                _settle_invalid(found, undefined[problem.datasets.take(undefined).faulty()])
            if not (index := index[found.status[index] == Status.NOT_CONVERGED]).size:
                break
    for index in _slabs(problem, np.flatnonzero(found.status == Status.NOT_CONVERGED)):
        found.put(index, _by_climbing(problem.take(index), None if start is None else start[index], restarts))
    return found


def _by_climbing(problem: Problem, start: np.ndarray | None, restarts: int | None) -> Maximum:
    count, family = problem.datasets.count, problem.family_start
    is_given = np.zeros(problem.space.size, bool) if start is None else ~np.isnan(start).any(axis=0)
    start = constant(np.nan, count, problem.space.size) if start is None else start
    needs_one_climb = family.is_unimodal or all(is_given) or restarts == 0
    if not (needs_one_climb and all(family.covers | is_given)) or restarts:
        found = Maximum.empty(count, problem.space.size, problem.given)
        for index in _slabs(problem, np.arange(count)):
            found.put(
                index, _searched(problem, index, start[index], 1 if needs_one_climb else _FIRST_STARTS, restarts or 0)
            )
        return found
    if family.is_unimodal and not any(is_given):
        start = _from_a_sample(problem, start)
    solution = _fast_pass(problem, start, {} if family.is_unimodal else _CAUTIOUS)
    found = Maximum.of(solution, start, problem.given)
    for index in _slabs(problem, found.status.nonzero()[0]):
        first = _diagnosed(problem, index, start[index], Solution(*(x[index] for x in solution)))
        found.put(index, _retried(problem, index, start[index], first))
    return found


def wide_starts(search: Search, anchor: np.ndarray, count: int) -> np.ndarray:
    """Return ``count`` further starts for each dataset: the best of many, and some near ``anchor``."""
    unknown = np.full(anchor.shape, np.nan)
    # The best points are often those where part of the model is switched off, so lower ranks get their turn.
    ranks = np.arange(count)
    best = search.best(search.points(unknown, 16 * max(8, count // 2)), np.maximum(ranks, 2 * ranks - 4))
    best[:, count // 2] = search.swept(best[:, 0], unknown)
    jolts = np.random.default_rng(0).normal(size=(count // 6, anchor.shape[1]))
    near = np.where(search.problem.space.is_curved, anchor[:, None] + jolts, anchor[:, None] * np.exp(jolts))
    best[:, count - count // 6 :] = np.where(np.isfinite(near), near, best[:, count - count // 6 :])
    return best


def _slabs(problem: Problem, index: np.ndarray) -> list[np.ndarray]:
    """Split datasets into groups small enough for many points each to fit in memory."""
    most = max(1, _COORDINATES_AT_ONCE // max(1, problem.space.size) ** 2)
    return np.array_split(index, -(-len(index) // most)) if len(index) else []


def _from_a_sample(problem: Problem, start: np.ndarray) -> np.ndarray:
    """Take the first steps for very long datasets on evenly spaced rows, at a small part of the cost."""
    datasets, staged = problem.datasets, problem.objective.staged
    if (
        datasets.offsets is not None
        or datasets.lengths[0] < _LONG
        or problem.model.is_joint
        or (staged and staged.is_collapsed)
    ):
        return start
    sampled = 1 << int(datasets.lengths[0]).bit_length() - 4  # From a sixteenth to an eighth.
    rows = np.linspace(0, datasets.lengths[0] - 1, sampled).astype(int)
    found = np.empty(start.shape)
    for k in range(datasets.count):
        sample = datasets.excerpt(k, rows)
        end = problem.on(sample, {name: x[k : k + 1] for name, x in problem.given.items()}).solve(
            start[:1], steps=_FAST_STEPS
        )
        found[k] = end.theta[0] if end.converged[0] else np.nan
    return found


def _fast_pass(problem: Problem, start: np.ndarray, options: dict[str, Any]) -> Solution:
    """Blocks do not wait for stragglers, which start again together and so take the same path as they would alone."""
    options = {"steps": _FAST_STEPS} | options
    solution = problem.solve(start, is_hurried=len(start) > _FEWEST_HURRIED, **options)
    if (late := solution.is_cut_short.nonzero()[0]).size:
        for array, new in zip(solution, problem.solve(start[late], late, **options), strict=True):
            array[late] = new
    return solution


def _diagnosed(problem: Problem, index: np.ndarray, start: np.ndarray, solution: Solution) -> Maximum:
    found = Maximum.of(solution, start, {})
    is_invalid = np.isnan(solution.value)
    if (undefined := np.flatnonzero(np.isneginf(solution.value))).size:
        is_invalid[undefined] = problem.datasets.take(index[undefined]).faulty()
    Diagnosis(problem, index, found, solution).run()
    _settle_invalid(found, is_invalid)
    found.covariance[found.status == Status.NOT_CONVERGED] = np.nan
    return found


def _settle_invalid(found: Maximum, rows: np.ndarray) -> None:
    found.status[rows], found.iterations[rows], found.roles[rows] = Status.INVALID_DATA, 0, Role.REGULAR
    for array in (found.theta, found.value, found.covariance):
        array[rows] = np.nan


def _searched(problem: Problem, index: np.ndarray, start: np.ndarray, tries: int, restarts: int) -> Maximum:
    """Climb from the most promising points. Where they end at different heights, there are rivals, so look further."""
    family, search = problem.family_start, Search(problem, index)
    known = start
    if family.covers.any():
        known = np.where(family.covers, problem.solve(start, index, steps=1).theta, start)
    is_collapsed = problem.objective.staged is not None and problem.objective.staged.is_collapsed
    starts = search.best(
        search.points(start if tries > 1 else known, 32), np.arange(min(tries, 2) if is_collapsed else tries)
    )
    if family.covers.any() and tries > 1:
        starts = np.concatenate([search.best(search.points(known, 16), np.arange(1)), starts[:, :-1]], axis=1)
    if family.is_scale_family and tries > 1:
        crowded = search.best(search.points(crowding.at_the_crowd(problem, index, start), 16), np.arange(1))
        starts = np.concatenate([starts[:, :-1], crowded], axis=1)
    is_guided = not np.isnan(start).all()
    if is_guided or (tries == 1 and not is_collapsed):
        starts[:, 0] = search.swept(starts[:, 0], known, sweeps=1)
    found, has_rivals = _best_of(problem, index, starts, **_CAUTIOUS if is_guided and not family.is_unimodal else {})
    if family.is_scale_family and tries > 1:
        has_rivals |= crowding.crowds(problem, index, found.anchor)
    if restarts:
        _improve(problem, index, found, np.arange(len(index)), wide_starts(search, found.anchor, restarts))
    return _retried(problem, index, start, found, has_rivals)


def _best_of(problem: Problem, index: np.ndarray, starts: np.ndarray, **options: Any) -> tuple[Maximum, np.ndarray]:
    """Return the best outcome of several starts, the earliest among equals, and whether any ended elsewhere."""
    all_ends, rows = climbs(problem, index, starts, **{"steps": 2 * _FAST_STEPS} | options), np.arange(len(index))
    is_sound = all_ends.converged & ~all_ends.is_collinear & ~all_ends.is_exhausted
    with np.errstate(invalid="ignore"):  # A climb that strays where the formula cancels is high only by its rounding.
        heights = np.nan_to_num(all_ends.value - all_ends.noise, nan=-np.inf, neginf=-np.inf)

    def highest(among: np.ndarray) -> np.ndarray:
        scores = np.where(among, heights, -np.inf)
        return np.argmax(scores >= scores.max(axis=1, keepdims=True) - SAME_HEIGHT, axis=1)

    def outcome(rows: np.ndarray, picks: np.ndarray) -> Maximum:
        return _diagnosed(problem, index[rows], starts[rows, picks], Solution(*(x[rows, picks] for x in all_ends)))

    # A climb that did not converge may have found an edge or a wall that is higher still.
    other = highest(~is_sound & ~all_ends.is_exhausted)
    has_sound = is_sound.any(axis=1)
    found = outcome(rows, np.where(has_sound, highest(is_sound), highest(np.ones_like(is_sound))))
    is_higher = heights[rows, other] > found.value + SAME_HEIGHT
    if (some := np.flatnonzero(has_sound & is_higher & ~all_ends.is_exhausted[rows, other])).size:
        _keep_better(found, some, outcome(some, other[some]))
    at_most = heights + 2 * np.nan_to_num(all_ends.noise, posinf=0.0) * ~all_ends.is_exhausted
    return found, (at_most < heights.max(axis=1, keepdims=True) - SAME_HEIGHT).any(axis=1)


def _keep_better(found: Maximum, rows: np.ndarray, other: Maximum) -> None:
    """Take a higher outcome, except that a sound maximum stands against one that is unbounded or unexplained."""
    old = found.take(rows)
    is_explained = lambda outcome: (outcome.status < Status.INVALID_DATA) & np.isfinite(outcome.value)
    with np.errstate(invalid="ignore"):
        gain = other.value - old.value
    is_interior = other.status == Status.CONVERGED
    is_better = np.where(
        is_explained(old),
        is_explained(other) & (gain > SAME_HEIGHT),
        np.where(np.isposinf(old.value), is_interior, gain > np.where(is_explained(other), -SAME_HEIGHT, SAME_HEIGHT)),
    )
    found.put(rows[is_better], other.take(np.flatnonzero(is_better)))


def _improve(
    problem: Problem, index: np.ndarray, found: Maximum, rows: np.ndarray, starts: np.ndarray, **options: Any
) -> None:
    if rows.size:
        _keep_better(found, rows, _best_of(problem, index[rows], starts, **options)[0])


def _by_gauss_newton(problem: Problem, index: np.ndarray, found: Maximum, rows: np.ndarray) -> None:
    """Climb a nonlinear regression again by Gauss and Newton's steps, which large residuals do not lead astray.

    Of two maxima of one height, such as a sum of exponentials in either order, the one nearer the start is meant.
    """
    staged = problem.objective.staged
    if not rows.size or staged is None or not (residuals := relaxing.residuals(staged.expression)):
        return
    start = problem.solve(found.origin[rows], index[rows], steps=1).theta
    easier = problem.with_objective(lambda objective: objective.rewritten(relaxing.linearised), {})
    is_free = coordinates_of(residuals, problem.space.size)
    eased = easier.solve(start, index[rows], is_free, **_CAUTIOUS).theta
    other = _best_of(problem, index[rows], eased[:, None], **_CAUTIOUS)[0]
    distance = lambda theta: np.sum(((theta - start) / np.where(start == 0, 1.0, start)) ** 2, axis=1, where=is_free)
    with np.errstate(invalid="ignore"):
        is_twin = (np.abs(other.value - found.value[rows]) <= SAME_HEIGHT) & (other.status == found.status[rows])
    is_nearer = is_twin & (distance(other.anchor) < distance(found.anchor[rows]))
    found.put(rows[is_nearer], other.take(np.flatnonzero(is_nearer)))
    _keep_better(found, rows, other)


def _retried(
    problem: Problem, index: np.ndarray, start: np.ndarray, found: Maximum, has_rivals: np.ndarray | bool = False
) -> Maximum:
    """Where the outcome may be the start's fault, try damped steps and then other starts."""
    family, is_given = problem.family_start, not np.isnan(start).all()
    is_odd = lambda: (found.status != Status.CONVERGED) & (found.status != Status.INVALID_DATA)
    if family.is_unimodal and family.covers.all():
        if is_given:
            rows = np.flatnonzero(is_odd())
            _improve(problem, index, found, rows, np.full((len(rows), 1, start.shape[1]), np.nan))
        is_doubtful = lambda: found.status == Status.NOT_CONVERGED
    else:
        is_doubtful = lambda: is_odd() & (found.status != Status.BOUNDARY)
    if not family.is_unimodal:
        has_wandered = is_given & (found.iterations > _FAST_STEPS)
        _by_gauss_newton(
            problem, index, found, np.flatnonzero((is_doubtful() | has_wandered) & np.isfinite(found.value))
        )
    if family.is_unimodal or not is_given:  # Otherwise the first climb was a cautious one.
        rows = np.flatnonzero(is_doubtful() & np.isfinite(found.value))
        _improve(problem, index, found, rows, found.origin[rows, None], **_CAUTIOUS | {"steps": 5 * _FAST_STEPS})
    rows = np.flatnonzero(is_doubtful() | (has_rivals & (found.status != Status.INVALID_DATA)))
    if rows.size and start.shape[1]:
        starts = wide_starts(Search(problem, index[rows]), found.origin[rows], _FURTHER_STARTS)
        _improve(problem, index, found, rows, starts)
        if (undefined := np.flatnonzero(np.isneginf(found.value[rows]))).size:
            is_blamed = impossible_rows(problem, index[rows[undefined]], starts[undefined]) >= 0
            _settle_invalid(found, rows[undefined[is_blamed]])
    _settle_poles(problem, index, found)
    found.theta[np.isneginf(found.value)] = np.nan
    return found


def _settle_poles(problem: Problem, index: np.ndarray, found: Maximum) -> None:
    """If no start has led to a maximum, the best is stuck at a wall, and the value is infinite there, there is none."""
    rows = np.flatnonzero((found.status == Status.NOT_CONVERGED) & np.isfinite(found.value))
    if not rows.size or False not in problem.derived(nonsmooth.relaxations):
        return
    if (rows := rows[poles.is_beside_a_wall(problem, index[rows], found.anchor[rows])]).size:
        rows = rows[poles.has_pole(problem, index[rows], found.anchor[rows])]
        found.settle(rows, Status.NO_MAXIMUM, Role.FLAT)
        found.value[rows] = np.inf
