"""Maxima at a wall, where the support ends, or at a kink: follow the maximum of a rounded objective as it sharpens."""

from typing import NamedTuple

import numpy as np

from jaxest.engine.curvature import Spectrum
from jaxest.engine.newton import EPSILON, Solution
from jaxest.engine.objective import Objective
from jaxest.engine.problem import Problem
from jaxest.engine.search import Search, climbs
from jaxest.engine.staging import relaxing
from jaxest.engine.staging.calculus import coordinates_of
from jaxest.engine.status import Status
from jaxest.engine.verdict import Maximum, Role

SOFTEST = 0.1
_SHARPEST, _SHARPEST_IF_STRAIGHT = 1e-10, 1e-8  # Rounding slows the last steps, which a straight path can do without.
_SOFTEST_STRAIGHT, _SOFTEST_TRUSTED = 1e-3, 1e-4
_FEW_STEPS, _STEPS_FROM_A_GUESS = 4, 12
_POINTS = 16


class _Path(NamedTuple):
    """The last two maxima on the way to a softness of zero, with their softnesses."""

    last: Solution
    before: Solution
    softness: np.ndarray
    earlier: np.ndarray

    def take(self, rows: np.ndarray) -> "_Path":
        last, before = (Solution(*(x[rows] for x in solution)) for solution in self[:2])
        return _Path(last, before, self.softness[rows], self.earlier[rows])

    def at(self, softness: np.ndarray | float) -> np.ndarray:
        """Extend the path, which is straight in the softness at its end."""
        share = (self.softness - softness) / (self.earlier - self.softness)
        return self.last.theta + share[:, None] * (self.last.theta - self.before.theta)


def relaxations(objective: Objective) -> list[bool]:
    """Return the values of ``smooths_kinks`` that are worth trying."""
    if objective.staged is None:
        return []
    arguments = objective.graph, objective.staged.expression
    return [False] * bool(relaxing.moving_walls(*arguments)) + [True] * bool(relaxing.kinks(*arguments))


def rounded(problem: Problem, softness: np.ndarray | float, anchor: np.ndarray, smooths_kinks: bool) -> Problem:
    """Return the problem with its walls, and perhaps its kinks, rounded on a scale measured at ``anchor``."""
    given = {relaxing.SOFTNESS: np.full(len(anchor), softness), relaxing.ANCHOR: anchor}
    return problem.with_objective(lambda objective: objective.rewritten(relaxing.relaxed, smooths_kinks), given)


def follow(problem: Problem, index: np.ndarray, found: Maximum, start: np.ndarray, smooths_kinks: bool) -> Maximum:
    """Return ``found``, the outcomes for the datasets at ``index``, with those settled that end at a wall or a kink."""
    problem = problem.take(index)
    path, is_unbounded = _sharpened(problem, start, smooths_kinks)
    found.settle(np.flatnonzero(is_unbounded), Status.NO_MAXIMUM, Role.FLAT)
    found.value[is_unbounded] = np.inf
    is_trusted = _is_trusted(path, _SOFTEST_TRUSTED) & ~_still_rises(problem, path)
    if (rows := np.flatnonzero(~is_trusted & ~is_unbounded & np.isfinite(path.last.value))).size:
        _move_up(problem, found, rows, path.last.theta[rows])
    if not (rows := np.flatnonzero(is_trusted & ~is_unbounded)).size:
        return found
    path = path.take(rows)
    last, before, _, _ = path
    # Where floats are coarse, rounding may put the nearer of these past a wall.
    ends = np.stack([path.at(x) for x in (_SHARPEST, path.softness / 30, path.softness)], axis=1)
    heights = climbs(problem, rows, ends, steps=1).value
    end = ends[np.arange(len(rows)), heights.argmax(axis=1)]
    plain = problem.solve(end, rows, steps=8)
    outcome = Maximum.of(plain, found.origin[rows], {})  # Some climbs had only been stopped on their way.
    outcome.iterations[:] = found.iterations[rows] + last.iterations
    # Rounding sets the variance of a coordinate that it holds in place, so that variance changes with the softness.
    ratio = _variances(last) / _variances(before)
    is_pressed, is_loose = ratio < 0.5, ratio > 2
    odd = np.flatnonzero(outcome.status != Status.CONVERGED)
    outcome.anchor[odd], outcome.covariance[odd] = end[odd], last.covariance[odd]
    outcome.value[odd] = heights[odd].max(axis=1)
    if smooths_kinks:
        _settle_kinks(problem, rows[odd], outcome, odd)
    else:
        flat, pressed = odd[is_loose[odd].any(axis=1)], odd[is_pressed[odd].any(axis=1) & ~is_loose[odd].any(axis=1)]
        roles = np.where(is_loose, Role.FLAT, np.where(is_pressed, Role.WALL, Role.REGULAR))
        outcome.settle(flat, Status.NOT_IDENTIFIED, roles[flat])
        outcome.settle(pressed, Status.BOUNDARY, roles[pressed])
        outcome.theta[pressed] = path.at(0.0)[pressed]
    is_settled = (outcome.status != Status.NOT_CONVERGED) & (
        outcome.value >= found.value[rows] - 1e-6 - 1e3 * path.softness
    )
    found.put(rows[is_settled], outcome.take(np.flatnonzero(is_settled)))
    return found


def _move_up(problem: Problem, found: Maximum, rows: np.ndarray, theta: np.ndarray) -> None:
    """A path that is not verified may still end far higher. No verdict must then be read from the lower place."""
    value = problem.solve(theta, rows, steps=1).value
    rows, theta, value = (x[value > found.value[rows] + 1] for x in (rows, theta, value))
    found.theta[rows], found.anchor[rows], found.value[rows] = theta, theta, value


def _is_trusted(path: _Path, softest: float) -> np.ndarray:
    return path.last.converged & path.before.converged & (path.softness < 2 * softest)


def _still_rises(problem: Problem, path: _Path) -> np.ndarray:
    """A bounded objective changes only in proportion to the softness."""
    allowed = 1e-2 + 100 * path.earlier * (problem.datasets.n_obs + np.abs(path.last.value))
    return path.last.value > path.before.value + allowed


def _coarseness(solution: Solution) -> np.ndarray:
    """The squared length of several floats, in standard errors.

    No climb can come nearer to the top than this. Where it passes the softness, a corner's curvature is an accident.
    """
    return np.max((8 * EPSILON * solution.theta) ** 2 / _variances(solution), axis=1)


def _variances(solution: Solution) -> np.ndarray:
    return np.diagonal(solution.covariance, axis1=1, axis2=2)


def _first_maximum(problem: Problem, start: np.ndarray, smooths_kinks: bool) -> Solution:
    softest = rounded(problem, SOFTEST, start, smooths_kinks)
    end = softest.solve(start, steps=200)
    if (rows := np.flatnonzero(~end.converged | end.is_exhausted)).size:  # A barrier needs a start clear of its wall.
        unknown = np.full((len(rows), start.shape[1]), np.nan)
        points = Search(problem, rows).points(unknown, 4 * _POINTS)
        if (blocked := np.isneginf(end.value[rows])).any():  # So may nearly all of these points be.
            points[blocked, -1] = Search(softest, rows[blocked]).swept(points[blocked, 0], unknown[blocked])
        heights = climbs(softest, rows, points, steps=1)
        best = np.where(heights.is_exhausted, -np.inf, heights.value).argmax(axis=1)
        for array, new in zip(end, softest.solve(points[np.arange(len(rows)), best], rows, steps=200), strict=True):
            array[rows] = new
    return end


def _sharpened(problem: Problem, start: np.ndarray, smooths_kinks: bool) -> tuple[_Path, np.ndarray]:
    """Follow the path, and return its end and whether it rose without bound.

    Each step begins where the path so far points, and is longer where that has been a good guess. If it fails, it is
    tried again from the last maximum, with the softness only a tenth of what it was there.
    """
    last, count = _first_maximum(problem, start, smooths_kinks), len(start)
    path = _Path(last, Solution(*(np.array(x) for x in last)), *np.full((2, count), SOFTEST))
    anchor, is_unbounded = last.theta.copy(), last.is_exhausted.copy()
    softest_variances = _variances(last).copy()
    softness = np.full(count, SOFTEST)  # The first step only moves the anchor.
    is_going, may_guess = np.isfinite(last.value) & ~is_unbounded, np.zeros(count, bool)
    while is_going.any():
        guesses = may_guess[is_going].all()
        rows = np.flatnonzero(is_going & (may_guess == guesses))
        now = softness[rows]
        new = rounded(problem, softness, anchor, smooths_kinks).solve(
            path.take(rows).at(now) if guesses else last.theta[rows],
            rows,
            steps=_STEPS_FROM_A_GUESS if guesses else 200,
            tolerance=np.minimum(1e-8, 1e-3 * now),
            level=0.0,
        )
        coarseness = _coarseness(new)
        new = new._replace(converged=new.converged | ((new.decrement < coarseness) & (coarseness < now)))
        # On a top that is flat to rounding, the solver's last step, which it does not check, may go anywhere.
        is_anchored = ~(new.decrement[:, None] * _variances(new) > 1e-6 * softest_variances[rows]).any(axis=1)
        is_resolved = (now > _SOFTEST_TRUSTED / 2) | ((coarseness < now) & is_anchored)
        is_good = np.isfinite(new.value) & ~new.is_exhausted & is_resolved
        # A soft barrier may push the maximum onto some other kink, which it leaves again as the barrier hardens.
        is_good &= new.converged | ((now > 2 * _SOFTEST_TRUSTED) & ~guesses)
        if not guesses:  # A barrier's curvature is bounded by the spacing of floats only when the softness is tiny.
            is_unbounded[rows] = new.is_exhausted & (now > _SOFTEST_TRUSTED / 2) & (new.value > last.value[rows] + 1)
        good = rows[is_good]
        for older, old, array in zip((*path.before, path.earlier), (*last, path.softness), (*new, now), strict=True):
            older[good], old[good] = old[good], array[is_good]
        may_guess[rows] = is_good & _is_trusted(path, _SOFTEST_STRAIGHT)[rows]
        is_straight = guesses & is_good & (new.iterations <= _FEW_STEPS)
        reached, goal = path.softness[rows], np.where(is_straight, _SHARPEST_IF_STRAIGHT, _SHARPEST)
        softness[rows] = np.maximum(reached * np.where(is_straight, 1e-3, 0.1), goal)
        is_going[rows] = (is_good | guesses) & (reached > 2 * goal)
    return path, is_unbounded | (_is_trusted(path, 1e-2 * _SOFTEST_TRUSTED) & _still_rises(problem, path))


def _settle_kinks(problem: Problem, index: np.ndarray, outcome: Maximum, rows: np.ndarray) -> None:
    """At a kink the Hessian misses the curvature that the jump in slope stands for; the scores' products have it."""
    if not rows.size:
        return
    objective = problem.objective
    assert objective.staged is not None
    is_kinked = coordinates_of(relaxing.kinks(objective.graph, objective.staged.expression).values(), objective.size)
    theta = outcome.anchor[rows]
    products = problem.score_products(theta, index)
    if np.count_nonzero(is_kinked) == 1:
        k = int(np.argmax(is_kinked))
        unit = 1 / np.sqrt(products[:, k, k])
        reach = np.where(np.isfinite(unit), unit, 1e-3 * (1 + np.abs(theta[:, k])))
        ends = _end_of_top(problem, np.tile(index, 2), np.tile(theta, (2, 1)), k, np.r_[-reach, reach])
        theta[:, k] = ends.reshape(2, -1).mean(axis=0)
    smooth = problem.solve(theta, index, np.broadcast_to(~is_kinked, theta.shape))
    information = np.where(np.outer(is_kinked, is_kinked), products, problem.local(smooth.theta, index).information)
    spectrum = Spectrum.of(information)
    is_null = spectrum.values < 1e-12
    covariance = spectrum.inverse_without(is_null)
    outcome.anchor[rows], outcome.value[rows] = smooth.theta, smooth.value
    outcome.covariance[rows] = np.where(spectrum.involves(is_null)[:, :, None], np.nan, covariance)
    outcome.settle(
        rows[smooth.converged & np.isfinite(smooth.theta).all(axis=1)],
        Status.CONVERGED,
        np.where(is_kinked, Role.KINK, Role.REGULAR),
    )


def _end_of_top(problem: Problem, index: np.ndarray, theta: np.ndarray, k: int, reach: np.ndarray) -> np.ndarray:
    """How far coordinate k can go one way before the value falls: to the end of a flat top, such as a median's."""
    (top,), (noise,) = (x.T for x in problem.values_and_noise(theta[:, None], index))
    rows, points = np.arange(len(theta)), np.repeat(theta[:, None], _POINTS, axis=1)
    inner, offsets = np.zeros(len(theta)), reach[:, None] * 4.0 ** np.arange(-10, _POINTS - 10)
    for _ in range(12):
        points[:, :, k] = theta[:, k, None] + offsets
        is_level = problem.values(points, index) >= (top - noise)[:, None]
        is_level[:, -1] = False
        first = np.argmin(is_level, axis=1)
        inner = np.where(first > 0, offsets[rows, first - 1], inner)
        offsets = np.linspace(inner, offsets[rows, first], _POINTS + 1)[1:].T
    return theta[:, k] + inner
