"""Set up the searches along the profiles of a batch of fits: where they start, how they move, and what they met."""

from functools import cached_property
from typing import Any

import numpy as np

from jaxest.engine.problem import Problem
from jaxest.engine.status import Status
from jaxest.engine.verdict import Maximum, Role
from jaxest.inference import constrained
from jaxest.inference.constrained import Point
from jaxest.inference.goals import Functions
from jaxest.inference.profile_search import BETTER_BY, Aim, Marks, Outcome, Search

_AT_THE_EDGE = 15.0  # A log or logit beyond this, where a search stalls, was heading for its edge.
_OUT_OF_REACH = 250.0  # The solver follows a log or logit little further.
_PAST_A_POLE = 1e-3  # A share of the distance from the estimate; a search ends much nearer to its pole than this.

NO_MAXIMUM = "The fit has no finite maximum of the log-likelihood to measure from; see .reason()."


class Walker:
    """Walks out from each fit's maximum, along a coordinate or a function of the parameters.

    Attributes
    ----------
    troubles : dict of int to str
        A reason for each dataset that has one so far.
    """

    def __init__(self, problem: Problem, maximum: Maximum) -> None:
        self.problem, self.maximum, self.space = problem, maximum, problem.space
        self.is_usable = np.isfinite(maximum.value) & (maximum.status < Status.INVALID_DATA)
        self.is_regular = (maximum.status == Status.CONVERGED) & (maximum.roles == Role.REGULAR).all(axis=1)
        self.is_spoiled = np.zeros_like(self.is_usable)
        is_valid = maximum.status != Status.INVALID_DATA  # The others have no estimates either, as the fit has said.
        self.troubles = dict.fromkeys(np.flatnonzero(is_valid & ~self.is_usable).tolist(), NO_MAXIMUM)

    def note(self, index: np.ndarray, reason: str) -> None:
        """Give a reason to those of the datasets that have none yet."""
        self.troubles = dict.fromkeys(index.tolist(), reason) | self.troubles

    @cached_property
    def interior(self) -> np.ndarray:
        """The estimates, drawn back from edges: there the likelihood is too level for the solver to leave."""
        maximum, interior = self.maximum, self.maximum.anchor.copy()
        interior[self._is_adrift] = 0.0
        index, entry = np.nonzero(np.isinf(maximum.theta) & self.is_usable[:, None])
        if index.size:
            roots = -np.sign(maximum.theta[index, entry])
            ends = self._search_coordinates(index, entry, roots, maximum.anchor, at_zero=self._is_adrift[index]).ends
            interior[index, entry] = np.where(np.isfinite(ends), ends, 0.0)
        return interior

    @cached_property
    def _is_adrift(self) -> np.ndarray:
        """Which coordinates a runaway has left undetermined, and so far out that the solver cannot bring them back."""
        return np.isnan(self.maximum.theta) & self.space.is_curved & (np.abs(self.maximum.anchor) > _AT_THE_EDGE)

    def _passes_pole(
        self, goal: Functions, search: Search, index: np.ndarray, entry: np.ndarray, estimates: np.ndarray
    ) -> np.ndarray:
        """Return the searches that reached infinity where the function changes sign, as a ratio's does at zero.

        Just beyond, it is as likely and infinite the other way, so only the whole line holds its confidence set.
        """
        rows = np.flatnonzero(np.isinf(search.ends) & np.isfinite(estimates))
        if not rows.size:
            return rows
        last = search.last.theta[rows]
        beyond = last + _PAST_A_POLE * (last - self.maximum.anchor[index[rows]])
        values = goal.at(self.problem, index[rows], beyond)[np.arange(rows.size), entry[rows]]
        return rows[search.sign[rows] * (values - estimates[rows]) < 0]

    def _search_coordinates(
        self, index: np.ndarray, entry: np.ndarray, roots: np.ndarray, spare: np.ndarray, at_zero: Any = False
    ) -> Search:
        """Search along one coordinate for each entry of ``index``; ``spare`` holds another start for each dataset."""
        maximum, held = self.maximum, np.eye(self.space.size, dtype=bool)[entry]
        pinned = held | at_zero

        def probe(rows: np.ndarray, aim: Aim, starts: list[np.ndarray]) -> tuple[np.ndarray, Point]:
            values = np.where(held[rows], aim.goal[:, None], 0.0)
            starts = [np.where(pinned[rows], values, start) for start in (*starts, spare[index[rows]])]
            return aim.goal, constrained.hold(self.problem, maximum, index[rows], pinned[rows], starts)

        anchor, is_log = maximum.anchor[index], self.space.is_curved[entry]
        with np.errstate(invalid="ignore"):
            step = np.abs(roots) * np.sqrt(maximum.covariance[index, entry, entry])
        guess = np.where(is_log, 1.0, np.fmax(np.abs(anchor[held]) / 8, 1))
        step = np.where((step > 0) & (maximum.roles[index, entry] == Role.REGULAR), step, guess)
        step = np.where(is_log, np.fmin(step, 2), step)
        return self._run(Search(probe, Marks(anchor, anchor[held], np.zeros(len(index))), roots, step, is_log), index)

    def _search_functions(self, goal: Functions, index: np.ndarray, entry: np.ndarray, roots: np.ndarray) -> Search:
        first, step, moves = self._first_step(goal, index, entry, roots)

        def probe(rows: np.ndarray, aim: Aim, starts: list[np.ndarray]) -> tuple[np.ndarray, Point]:
            pull = constrained.Pull(goal, entry[rows], *aim)
            starts = [*starts, self.interior[index[rows]]]
            return constrained.pull(self.problem, self.maximum, index[rows], pull, moves[rows], starts)

        search = self._run(Search(probe, first, roots, step, is_log=np.zeros(len(index), bool)), index)
        is_constant = step == 0
        search.ends[is_constant], search.outcome[is_constant] = first.goal[is_constant], Outcome.FOUND
        rows = np.flatnonzero(search.outcome == Outcome.STALLED)
        if rows.size:
            theta = search.last.theta[rows]
            theta = np.where(self.space.is_curved & (np.abs(theta) > _AT_THE_EDGE), np.copysign(np.inf, theta), theta)
            edge = goal.at(self.problem, index[rows], theta)[np.arange(rows.size), entry[rows]]
            is_edge = np.abs(edge - search.ends[rows]) < 1e-6 * step[rows]
            ends = np.where(is_edge, edge, search.ends[rows])
            search.ends[rows] = np.where(np.abs(ends) < 1e-15 * step[rows], 0.0, ends)
        # Still inside at the limit of the solver's reach, a function that is vanishing or exploding ends at its edge.
        inner, is_lost = search.inner, search.outcome == Outcome.LOST
        is_spent = is_lost & (self.space.is_curved & (np.abs(inner.theta) > _OUT_OF_REACH)).any(axis=1)
        vanishes = is_spent & (search.sign * inner.goal < 0) & (np.abs(inner.goal) < np.abs(search.origin) / 100)
        explodes = is_spent & (search.sign * inner.goal > 1e50)
        search.ends[vanishes], search.ends[explodes] = 0.0, search.sign[explodes] * np.inf
        search.outcome[vanishes | explodes] = Outcome.FOUND
        return search

    def _first_step(
        self, goal: Functions, index: np.ndarray, entry: np.ndarray, roots: np.ndarray
    ) -> tuple[Marks, np.ndarray, np.ndarray]:
        """Return where to start each function's search, how far to go at first, and which coordinates it uses."""
        datasets, place = np.unique(index, return_inverse=True)
        points, drops = self._scout(datasets, np.abs(roots).min() / 2)
        values = goal.at(self.problem, np.repeat(datasets, points.shape[1]), np.concatenate(points))
        values = values.reshape(*drops.shape, -1)[place, :, entry]
        values[~np.isfinite(values)] = np.nan
        best = np.argmax(np.nan_to_num(np.sign(roots)[:, None] * values, nan=-np.inf), axis=1)
        start = values[np.arange(len(index)), best]
        # A function that is huge near an edge varies on the scale of its value here, not of its whole spread.
        gaps = np.abs(values - start[:, None])
        step = np.fmin.reduce(np.where(gaps > 1e-6 * np.abs(start[:, None]), gaps, np.nan), axis=1)
        step = np.fmax(step, np.fmin(np.fmax.reduce(gaps, axis=1) / 2, np.abs(start)))
        slopes = goal.slopes_at(self.problem, datasets, self.interior[datasets])[place, entry]
        curvatures = np.einsum("mii->mi", self.problem.local(self.interior[datasets], datasets).information)[place]
        with np.errstate(divide="ignore", invalid="ignore"):  # Scouts learn nothing of it along a flat ridge.
            errors = np.where((slopes != 0) & (curvatures > 0), np.abs(slopes) / np.sqrt(curvatures), np.nan)
        step = np.fmax(step, np.fmin.reduce(errors, axis=1))
        # The gap to an estimate at an edge, where the function is infinite, says nothing of its scale here.
        is_infinite = np.isinf(self.maximum.theta[index]).any(axis=1) & (np.abs(start) < np.nan_to_num(step) / 1e6)
        has_left = (points[place, best] != self.maximum.anchor[index]).any(axis=1) & (start != 0)
        step = np.where(is_infinite & has_left, np.abs(start) / 2, step)
        return Marks(points[place, best], start, drops[place, best]), step, slopes != 0

    def _scout(self, index: np.ndarray, root: float) -> tuple[np.ndarray, np.ndarray]:
        """Return points spread through the likelihood region, ``(datasets, 2p + 1, p)``, and their drops."""
        maximum, size = self.maximum, self.space.size
        points, drops = np.repeat(maximum.anchor[index, None], 2 * size + 1, 1), np.zeros((len(index), 2 * size + 1))
        sign = np.tile([-1.0, 1.0], size)
        row, slot = np.nonzero(np.repeat(maximum.theta[index], 2, axis=1) != sign * np.inf)
        search = self._search_coordinates(index[row], slot // 2, root * sign[slot], self.interior)
        is_found = np.isfinite(search.ends) & np.isfinite(search.last.drop)
        points[row[is_found], slot[is_found]] = search.last.theta[is_found]
        drops[row[is_found], slot[is_found]] = search.last.drop[is_found]
        if (rows := np.flatnonzero(self._is_adrift[index].any(axis=1))).size:
            inner = self.interior[index[rows]]
            drop = maximum.value[index[rows]] - self.problem.values(inner[:, None], index[rows])[:, 0]
            is_inside = drop < 2 * root**2
            points[rows[is_inside], -1], drops[rows[is_inside], -1] = inner[is_inside], drop[is_inside]
        return points, drops

    def _run(self, search: Search, index: np.ndarray) -> Search:
        search.run(self.maximum.value[index])
        self._note_better(index, search.last.theta, self.maximum.value[index] - search.last.drop)
        return search

    def _note_better(self, index: np.ndarray, theta: np.ndarray, value: np.ndarray) -> None:
        """Give up on datasets whose fit proves not to be the highest maximum, and say where a higher point is."""
        top = self.maximum.value[index]
        with np.errstate(invalid="ignore"):
            rows = np.flatnonzero(self.is_usable[index] & (value - top > BETTER_BY + 1e-12 * np.abs(top)))
        if not rows.size:
            return
        params = self.space.natural(theta[rows])
        self.is_spoiled[index[rows]] = True
        for place, row in enumerate(rows):
            start = {name: values[place].tolist() for name, values in params.items()}
            self.troubles[int(index[row])] = (
                f"The profile met a log-likelihood of {value[row]:.8g}, above the fit's {top[row]:.8g}, so the fit is "
                f"only a local maximum. Fit again with start={start}."
            )
