"""Routes straight to a maximum, for objectives whose graph shows that it is the only one or is at a wall or a kink.

A route leaves what it cannot verify as NOT_CONVERGED, for the next one and in the end for the general search.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxest.engine import corners, crowding, nonsmooth
from jaxest.engine.newton import Solution
from jaxest.engine.objective import Objective
from jaxest.engine.problem import Problem
from jaxest.engine.search import SAME_HEIGHT, Search, climbs
from jaxest.engine.staging import relaxing
from jaxest.engine.staging.concavity import is_concave
from jaxest.engine.staging.graph import CannotStage
from jaxest.engine.status import Status
from jaxest.engine.verdict import Maximum, Role

_STARTS = 4

Route = Callable[[Problem, np.ndarray, np.ndarray], Maximum]  # From the datasets' numbers and their starts.


def routes_for(objective: Objective) -> list[Route]:
    """Return the routes that are worth trying, quickest first."""
    routes: list[Route] = []
    if objective.staged is None:
        return routes
    family = objective.cache["start"]
    if not family.is_unimodal and is_concave(objective.staged.expression):
        return [_by_one_climb]
    if not family.is_unimodal and family.is_scale_family and family.covers.all():
        routes.append(_by_a_good_fit)
    if relaxations := nonsmooth.relaxations(objective):
        with contextlib.suppress(CannotStage):
            if corners.plan_for(objective):
                routes.append(_by_order_statistics)
            if len(relaxations) == 1 and relaxing.is_never_smooth(objective.calculus, objective.staged.expression):
                routes.append(_by_rounding)
    return routes


def _by_one_climb(problem: Problem, index: np.ndarray, start: np.ndarray) -> Maximum:
    return Maximum.of(problem.solve(start, index, steps=40), start, {})


def _by_a_good_fit(problem: Problem, index: np.ndarray, start: np.ndarray) -> Maximum:
    """Climb once, and leave for a search the datasets that may have a rival maximum, unless the start was given."""
    found, floors = _by_one_climb(problem, index, start), problem.family_start.floors
    is_open = (found.status == Status.CONVERGED) & np.isnan(start).any(axis=1)
    if floors is not None and floors.keys() <= problem.given.keys():
        is_open &= np.any([problem.given[name][index] < floor for name, floor in floors.items()], axis=0)
    rows = np.flatnonzero(is_open)
    may_have_rival = ~crowding.can_tell(problem, index[rows]) | crowding.crowds(problem, index[rows], found.theta[rows])
    found.status[rows[may_have_rival]] = Status.NOT_CONVERGED
    return found


def _by_order_statistics(problem: Problem, index: np.ndarray, start: np.ndarray) -> Maximum:
    def climb(start: np.ndarray, free: np.ndarray) -> Solution:
        start = np.where(free | np.isfinite(start), start, 0.0)  # Data that have no such place need no search for one.
        return _agreed(problem, index, _starts(problem, index, start), free=free, steps=40)

    return corners.settle(problem, index, start, climb)


def _by_rounding(problem: Problem, index: np.ndarray, start: np.ndarray) -> Maximum:
    """Follow the rounded objective at once, as Newton's method on the sharp one is bound to fail."""
    (smooths_kinks,), starts = problem.derived(nonsmooth.relaxations), _starts(problem, index, start)
    first = problem.solve(starts[:, 0], index, steps=1)
    found, theta, is_sound = Maximum.of(first, start, {}), first.theta.copy(), np.isfinite(first.value)
    if starts.shape[1] > 1:
        softest = nonsmooth.rounded(problem.take(index), nonsmooth.SOFTEST, theta, smooths_kinks)
        end = _agreed(softest, np.arange(len(index)), starts, steps=200)
        theta, is_sound = end.theta, is_sound & end.converged
    if (rows := np.flatnonzero(is_sound)).size:
        with np.errstate(all="ignore"):
            found.put(rows, nonsmooth.follow(problem, index[rows], found.take(rows), theta[rows], smooths_kinks))
    has_error = np.isfinite(np.diagonal(found.covariance, axis1=1, axis2=2)) | (found.roles == Role.WALL)
    found.status[(found.status > Status.BOUNDARY) | ~has_error.all(axis=1)] = Status.NOT_CONVERGED
    return found


def _starts(problem: Problem, index: np.ndarray, start: np.ndarray) -> np.ndarray:
    """One start, (m, 1, p), if it is given or the family knows that one is enough; otherwise several."""
    family = problem.family_start
    if (~np.isnan(start).any(axis=0) | (family.covers & family.is_unimodal)).all():
        return start[:, None]
    search = Search(problem, index)
    return search.best(search.points(start, 32), np.arange(_STARTS))


def _agreed(problem: Problem, index: np.ndarray, starts: np.ndarray, **options: Any) -> Solution:
    """The highest end of the climbs, which counts as converged only if all that could begin are as high."""
    ends = climbs(problem, index, starts, **options)
    best = Solution(*(x[np.arange(len(index)), ends.value.argmax(axis=1)] for x in ends))
    is_rival = np.isfinite(ends.value) & (ends.value < best.value[:, None] - SAME_HEIGHT)
    return best._replace(converged=best.converged & ~is_rival.any(axis=1))
