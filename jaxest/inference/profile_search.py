"""The careful route to the ends of profile intervals: walk out along the profile, bracket the cutoff, close in."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from jaxest.inference.constrained import Point

BETTER_BY = 1e-5  # A log-likelihood this far above the fit's is a better optimum, not rounding.

_MAX_PROBES = 150
_ROOT_TOLERANCE = 1e-7
_ROUGH_TOLERANCE = 1e-4  # Accepted when rounding error leaves no room to do better.
_LEVEL = 1e-4  # A change in log-likelihood that counts as none.
_FAR = 1e5  # In first steps: a profile that is level this far out stays level.
_LOG_LIMIT = 700.0  # Beyond it, exp overflows.


class Outcome(enum.IntEnum):
    """How the search for one end finished."""

    SEARCHING = 0
    FOUND = 1
    STALLED = 2  # The goal can go no further: the end is the edge of its range.
    BETTER = 3
    LOST = 4


class Aim(NamedTuple):
    """Where each probe should put the goal, how far that is, and the profile's slope there."""

    goal: np.ndarray
    reach: np.ndarray
    slope: np.ndarray


Probe = Callable[[np.ndarray, Aim, list[np.ndarray]], tuple[np.ndarray, Point]]


@dataclass
class Marks:
    """A point for each search: θ, the goal there, and how far the log-likelihood is below its maximum."""

    theta: np.ndarray
    goal: np.ndarray
    drop: np.ndarray

    def copy(self) -> "Marks":
        return Marks(self.theta.copy(), self.goal.copy(), self.drop.copy())

    def at(self, rows: np.ndarray) -> "Marks":
        return Marks(self.theta[rows], self.goal[rows], self.drop[rows])

    def put(self, rows: np.ndarray, marks: "Marks") -> None:
        for field in fields(self):
            getattr(self, field.name)[rows] = getattr(marks, field.name)


class Search:
    """Many searches in step, each for the value of a goal at which its profile has a given signed root.

    Parameters
    ----------
    probe
        Maximises the likelihood with the goal at or near its aim, for some of the searches and from several starts.
        It returns the goal's values and the points.
    first
        A point inside each interval.
    roots
        The signed roots of twice the drop at the ends.
    step
        The size of the first step.
    is_log
        Whether the goal is a log or a logit.

    Attributes
    ----------
    ends, outcome, last
        The results of `run`; ``last`` is the point at which each search finished.
    """

    def __init__(self, probe: Probe, first: Marks, roots: np.ndarray, step: np.ndarray, is_log: np.ndarray) -> None:
        self.probe, self.is_log, goal = probe, is_log, first.goal
        self.sign, self.root = np.sign(roots), np.abs(roots)
        self.origin, self.first_step, self.step = goal, step, step.copy()
        self.inner = first.copy()
        self.behind, self.outer, self.last = self.inner.copy(), self.inner.copy(), self.inner.copy()
        self.outer.goal[:] = np.nan
        self.caution = np.ones_like(goal)  # The share of a step to take, after probes that failed.
        self.streak = np.zeros(len(goal), int)  # Successive probes inside (positive) or outside (negative).
        self.level_steps = np.zeros(len(goal), int)
        self.ends = np.full(len(goal), np.nan)
        self.outcome = np.where(np.isfinite(goal) & (step > 0), Outcome.SEARCHING, Outcome.LOST)

    def run(self, top: np.ndarray) -> None:
        """Probe until every search has finished; ``top`` is each one's greatest log-likelihood."""
        with np.errstate(all="ignore"):
            for _ in range(_MAX_PROBES):
                rows = np.flatnonzero(self.outcome == Outcome.SEARCHING)
                if not rows.size:
                    break
                self._advance(rows, top[rows])
        self.outcome[self.outcome == Outcome.SEARCHING] = Outcome.LOST

    def _advance(self, rows: np.ndarray, top: np.ndarray) -> None:
        inner, is_bracketed = self.inner.at(rows), ~np.isnan(self.outer.goal[rows])
        other = self.behind.at(rows)
        other.put(is_bracketed, self.outer.at(rows[is_bracketed]))
        width = other.goal - inner.goal
        move = self.caution[rows] * np.where(is_bracketed, self._share(rows) * width, self.sign[rows] * self.step[rows])
        along_line = inner.theta + np.nan_to_num(move / width, posinf=0, neginf=0)[:, None] * (
            other.theta - inner.theta
        )

        slope = np.where(is_bracketed, np.nan_to_num((inner.drop - other.drop) / width, posinf=0, neginf=0), 0)
        # Within a bracket, the natural unit is the distance over which the log-likelihood falls by about 1.
        is_near = is_bracketed & (np.abs(slope * width) < 1)
        reach = np.where(is_near, np.fmin(1 / np.abs(slope), 1e3 * np.abs(move)), np.abs(move))
        reach = np.where(is_near, np.fmax(reach, 0.1 / np.abs(slope)), reach)
        goal, point = self.probe(rows, Aim(inner.goal + move, reach, slope * is_near), [inner.theta, along_line])

        found = Marks(point.theta, goal, top - point.value)
        miss = _root(found.drop) - self.root[rows]
        # Any point above the cutoff is inside, whether or not the solver finished.
        has_advanced = (goal - inner.goal) / move > 0.5
        is_inside, is_outside = (
            (miss < 0) & (point.is_sure | has_advanced) & np.isfinite(goal),
            (miss >= 0) & point.is_sure,
        )
        self.last.put(rows, found)
        self._finish(rows, found.drop < -BETTER_BY - 1e-12 * np.abs(top), Outcome.BETTER, np.nan)
        self._finish(rows, point.is_sure & (np.abs(miss) < _ROOT_TOLERANCE), Outcome.FOUND, goal)
        self.caution[rows] = np.where(
            is_inside | is_outside, np.fmin(2 * self.caution[rows], 1), self.caution[rows] / 4
        )
        self._finish(rows, self.caution[rows] < 1e-6, Outcome.LOST, np.nan)

        side = is_inside.astype(int) - is_outside
        self.streak[rows] = np.where(side * self.streak[rows] > 0, self.streak[rows], 0) + side
        self.behind.put(rows[is_inside], inner.at(is_inside))
        self.inner.put(rows[is_inside], found.at(is_inside))
        self.outer.put(rows[is_outside], found.at(is_outside))
        self._walk_on(rows[is_inside & ~is_bracketed], np.abs(move)[is_inside & ~is_bracketed])
        self._check_bracket(rows[is_bracketed], point.is_sure[is_bracketed])

    def _share(self, rows: np.ndarray) -> np.ndarray:
        """Return how far across the bracket to probe: false position on the root, pushed off an end that sticks."""
        short = self.root[rows] - _root(self.inner.drop[rows])
        over = np.fmin(_root(self.outer.drop[rows]) - self.root[rows], 4 * self.root[rows])
        streak = self.streak[rows]
        odds = short / over * 2.0 ** (streak - np.sign(streak))
        return np.where(np.isinf(self.outer.drop[rows]), 0.5, odds / (1 + odds))

    def _walk_on(self, rows: np.ndarray, asked: np.ndarray) -> None:
        """After a step that stayed inside, decide whether the profile ever reaches the cutoff, and go further."""
        inner, behind, sign, is_log = self.inner.at(rows), self.behind.at(rows), self.sign[rows], self.is_log[rows]
        moved, change = sign * (inner.goal - behind.goal), np.abs(inner.drop - behind.drop)
        is_full_step = (moved > asked / 2) & (self.caution[rows] == 1)
        is_far = np.abs(inner.goal - self.origin[rows]) > _FAR * self.first_step[rows]
        # A profile that has not fallen yet may be leaving an edge, and fall later.
        has_levelled = (change < np.fmin(_LEVEL, inner.drop / 100)) & (inner.drop > 1e-9)
        is_level = is_full_step & np.where(is_log, has_levelled, is_far & (has_levelled | (change < 1e-7)))
        self.level_steps[rows] = np.where(is_level, self.level_steps[rows] + 1, 0)
        is_flat_log = is_log & (sign * inner.goal > 30) & (moved > 3) & (np.abs(inner.drop) < _LEVEL)
        overflows = sign * inner.goal > np.where(is_log, _LOG_LIMIT, 1e150)
        self._finish(rows, (self.level_steps[rows] >= 2) | is_flat_log | overflows, Outcome.FOUND, sign * np.inf)
        resolution = 1e-14 * np.abs(inner.goal) + 1e-40 * self.first_step[rows]
        is_stalled = (moved <= resolution) | ((change < 1e-9) & (moved < 1e-9 * self.first_step[rows]))
        self._finish(rows, is_stalled & (self.caution[rows] == 1), Outcome.STALLED, inner.goal)

        # Logs advance gently, as many densities lose their accuracy far out.
        longer = np.where(change < 0.2, 4, 2) * moved
        self.step[rows] = np.where(is_log, np.fmin(2 * moved, np.fmax(4, np.abs(inner.goal) / 4)), longer)

    def _check_bracket(self, rows: np.ndarray, is_sure: np.ndarray) -> None:
        """Settle brackets that have closed without the profile meeting the cutoff."""
        inner, outer = self.inner.at(rows), self.outer.at(rows)
        width = self.sign[rows] * (outer.goal - inner.goal)
        is_closed = width <= 1e-13 * np.abs(inner.goal) + 1e-9 * np.fmin(self.first_step[rows], np.abs(inner.goal))
        is_close = self.root[rows] - _root(inner.drop) < _ROUGH_TOLERANCE
        self._finish(rows, is_closed & is_sure & (is_close | np.isinf(outer.drop)), Outcome.FOUND, inner.goal)
        # Otherwise the outer point was a lower local maximum, and the profile goes on.
        self.outer.goal[rows[is_closed]] = np.nan
        self.step[rows[is_closed]] = np.abs(inner.goal - self.origin[rows])[is_closed] / 8

    def _finish(self, rows: np.ndarray, where: np.ndarray, outcome: Outcome, ends: np.ndarray | float) -> None:
        where = where & (self.outcome[rows] == Outcome.SEARCHING)
        self.outcome[rows[where]] = outcome
        self.ends[rows[where]] = np.broadcast_to(ends, rows.shape)[where]


def _root(drop: np.ndarray) -> np.ndarray:
    return np.sqrt(2 * np.maximum(drop, 0))
