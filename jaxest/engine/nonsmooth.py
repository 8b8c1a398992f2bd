"""Maxima at a wall, where the support ends, or at a kink: follow the maximum of a rounded objective as it sharpens."""

import numpy as np

from jaxest.engine.curvature import Spectrum
from jaxest.engine.newton import Solution
from jaxest.engine.problem import Problem
from jaxest.engine.search import Search
from jaxest.engine.staging import relaxing
from jaxest.engine.staging.calculus import coordinates_of
from jaxest.engine.status import Status
from jaxest.engine.verdict import Maximum, Role

_SOFTNESSES = 10.0 ** -np.arange(1, 11)
_SOFTEST_TRUSTED = 1e-4
_POINTS = 16


def relaxations(problem: Problem) -> list[bool]:
    """Return the values of ``smooths_kinks`` that are worth trying."""
    objective = problem.objective
    if objective.staged is None:
        return []
    if "relaxations" not in objective.cache:
        arguments = objective.graph, objective.staged.expression
        has_walls, has_kinks = bool(relaxing.moving_walls(*arguments)), bool(relaxing.kinks(*arguments))
        objective.cache["relaxations"] = [False] * has_walls + [True] * has_kinks
    return objective.cache["relaxations"]


def rounded(problem: Problem, softness: float, anchor: np.ndarray, smooths_kinks: bool) -> Problem:
    """Return the problem with its walls, and perhaps its kinks, rounded on a scale measured at ``anchor``."""
    given = {relaxing.SOFTNESS: np.full(len(anchor), softness), relaxing.ANCHOR: anchor}
    return problem.with_objective(lambda objective: objective.rewritten(relaxing.relaxed, smooths_kinks), given)


def follow(problem: Problem, index: np.ndarray, found: Maximum, start: np.ndarray, smooths_kinks: bool) -> Maximum:
    """Return ``found``, the outcomes for the datasets at ``index``, with those settled that end at a wall or a kink."""
    problem = problem.take(index)
    last, before, softness, is_unbounded = _sharpened(problem, start, smooths_kinks)
    found.settle(np.flatnonzero(is_unbounded), Status.NO_MAXIMUM, Role.FLAT)
    found.value[is_unbounded] = np.inf
    rows = np.flatnonzero((softness <= _SOFTEST_TRUSTED) & ~is_unbounded)
    if not rows.size:
        return found
    last, before = (Solution(*(x[rows] for x in solution)) for solution in (last, before))
    plain = problem.solve(last.theta, rows, steps=8)
    outcome = Maximum.of(plain, found.origin[rows], {})  # Some climbs had only been stopped on their way.
    outcome.iterations[:] = found.iterations[rows] + last.iterations
    # Rounding sets the variance of a coordinate that it holds in place, so that variance changes with the softness.
    ratio = np.diagonal(last.covariance, axis1=1, axis2=2) / np.diagonal(before.covariance, axis1=1, axis2=2)
    is_pressed, is_loose = ratio < 0.5, ratio > 2
    odd = np.flatnonzero(outcome.status != Status.CONVERGED)
    outcome.anchor[odd], outcome.covariance[odd] = last.theta[odd], last.covariance[odd]
    outcome.value[odd] = problem.values(last.theta[odd, None], rows[odd])[:, 0]
    if smooths_kinks:
        _settle_kinks(problem, rows[odd], outcome, odd)
    else:
        flat, pressed = odd[is_loose[odd].any(axis=1)], odd[is_pressed[odd].any(axis=1) & ~is_loose[odd].any(axis=1)]
        roles = np.where(is_loose, Role.FLAT, np.where(is_pressed, Role.WALL, Role.REGULAR))
        outcome.settle(flat, Status.NOT_IDENTIFIED, roles[flat])
        outcome.settle(pressed, Status.BOUNDARY, roles[pressed])
        # The path is straight in the softness at its end, and each softness is a tenth of the one before.
        outcome.theta[pressed] += (last.theta - before.theta)[pressed] / 9
    is_settled = (outcome.status != Status.NOT_CONVERGED) & (
        outcome.value >= found.value[rows] - 1e-6 - 1e3 * softness[rows]
    )
    found.put(rows[is_settled], outcome.take(np.flatnonzero(is_settled)))
    return found


def _sharpened(
    problem: Problem, start: np.ndarray, smooths_kinks: bool
) -> tuple[Solution, Solution, np.ndarray, np.ndarray]:
    """The last two maxima on the path, the last one's softness, and whether the path rose without bound."""
    count = len(start)
    soft = lambda softness, anchor: rounded(problem, softness, anchor, smooths_kinks)
    last = soft(_SOFTNESSES[0], start).solve(start, steps=200)
    if (rows := np.flatnonzero(~last.converged | last.is_exhausted)).size:  # A barrier needs a start clear of its wall.
        points = Search(problem, rows).points(np.full((len(rows), start.shape[1]), np.nan), 4 * _POINTS)
        first = soft(_SOFTNESSES[0], start)
        heights = first.solve(points.reshape(-1, start.shape[1]), np.repeat(rows, 4 * _POINTS), steps=1)
        best = np.where(heights.is_exhausted, -np.inf, heights.value).reshape(len(rows), -1).argmax(axis=1)
        for array, new in zip(last, first.solve(points[np.arange(len(rows)), best], rows, steps=200), strict=True):
            array[rows] = new
    anchor, before = last.theta.copy(), Solution(*(np.array(x) for x in last))
    reached, is_unbounded = np.ones(count), last.is_exhausted.copy()
    rows = np.flatnonzero(np.isfinite(last.value) & ~is_unbounded)
    for softness in _SOFTNESSES:
        if not rows.size:
            break
        new = soft(softness, anchor).solve(
            last.theta[rows], rows, steps=200, tolerance=min(1e-8, 1e-3 * softness), level=0.0
        )
        # A barrier's curvature is bounded by the spacing of floats only when the softness is tiny.
        is_unbounded[rows] = new.is_exhausted & (softness >= _SOFTEST_TRUSTED) & (new.value > last.value[rows] + 1)
        # A soft barrier may push the maximum onto some other kink, which it leaves again as the barrier hardens.
        is_good = (new.converged | (softness > _SOFTEST_TRUSTED)) & np.isfinite(new.value) & ~new.is_exhausted
        rows = rows[is_good]
        for older, old, array in zip(before, last, new, strict=True):
            older[rows], old[rows] = old[rows], array[is_good]
        reached[rows] = np.where(before.converged[rows] & last.converged[rows], softness, 1.0)
    # A bounded objective has all but stopped changing with the softness by now.
    keeps_rising = (reached <= 1e-2 * _SOFTEST_TRUSTED) & (
        last.value > before.value + 1 + 1e2 * reached * problem.datasets.n_obs
    )
    return last, before, reached, is_unbounded | keeps_rising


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
        theta[:, k] = sum(_end_of_top(problem, index, theta, k, side * reach) for side in (-1, 1)) / 2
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
