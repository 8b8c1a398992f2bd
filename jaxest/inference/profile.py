"""Profile-likelihood intervals for parameters and for functions of them."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from jaxest.engine.problem import Problem
from jaxest.engine.status import Status
from jaxest.engine.verdict import Maximum, Role
from jaxest.inference import constrained, wald, walls
from jaxest.inference.constrained import Point
from jaxest.inference.goals import Coordinates, Functions, Goal
from jaxest.inference.interval import Tails
from jaxest.inference.profile_newton import Request, newton_ends
from jaxest.inference.profile_search import BETTER_BY, Aim, Marks, Outcome, Search
from jaxest.inference.targets import Target
from jaxest.model.space import Space

_AT_THE_EDGE = 15.0  # A log or logit beyond this, where a search stalls, was heading for its edge.
_OUT_OF_REACH = 250.0  # The solver follows a log or logit little further.
_PAST_A_POLE = 1e-3  # A share of the distance from the estimate; a search ends much nearer to its pole than this.

NO_MAXIMUM = "The fit has no finite maximum of the log-likelihood to measure from; see .reason()."
LOST = (
    "The other parameters could not be maximised out along the profile, as happens where it meets an end of the "
    "support. Use fit.bootstrap(), or hold some of them with fixed=."
)


class Profiler:
    """Finds where profiles cross a cutoff, for a flat batch of fits.

    A cutoff is a pair of signed roots of twice the drop in log-likelihood, one for each end: ``(-1.96, 1.96)``, or
    infinite for an open end. Ends that cannot be found are NaN, and `troubles` says why.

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

    def parameter_ends(self, roots: Tails, tails: Tails | None = None) -> dict[str, np.ndarray]:
        """Return the ends ``(2, count, *shape)`` of each estimated parameter; see `walls.roots` for ``tails``."""
        space, ends = self.space, {}
        entrywise = Space({name: param for name, param in space.params.items() if param.is_interval})
        if entrywise.params:
            entries = np.concatenate([np.arange(space.size)[space.slices[name]] for name in entrywise.params])
            units = np.broadcast_to(np.eye(space.size), (len(self.is_usable), space.size, space.size))
            turns = np.zeros(space.size)  # -1 where a parameter falls as its coordinate rises.
            at_zero, at_one = wald.flatten(entrywise.natural(np.outer([0.0, 1.0], np.ones(len(entries)))))
            turns[entries] = np.sign(at_one - at_zero)
            wanted = self._roots(roots, tails, lambda index: units[index] * turns, space.size)
            wanted *= np.where(turns == 0, np.nan, turns)[:, None]
            found = self._ends(Coordinates(), wanted, self.maximum.theta)[:, entries]
            low, high = (entrywise.natural(found[..., side]) for side in (0, 1))
            ends = {name: np.stack([low[name], high[name]]) for name in entrywise.params}
        shapes = {name: param.shape for name, param in space.params.items() if not param.is_interval}
        if shapes:
            itself = {name: Target.of(name, lambda key=name, **params: params[key], shapes) for name in shapes}
            estimates = wald.flatten({name: space.natural(self.maximum.theta)[name] for name in shapes})
            for name, found in self.function_ends(itself, estimates, roots, tails).items():
                ends[name] = np.clip(found, *wald.entry_ends(space.params[name]))
        for found in ends.values():
            found[:, self.is_spoiled] = np.nan
        return ends

    def function_ends(
        self, targets: Mapping[str, Target], estimates: np.ndarray, roots: Tails, tails: Tails | None = None
    ) -> dict[str, np.ndarray]:
        """Return the ends ``(2, count, *shape)`` of each target, whose ``estimates`` are laid end to end."""
        goal = Functions.of(targets, self.problem)
        wanted = self._roots(
            roots, tails, lambda index: goal.slopes_at(self.problem, index, self.interior[index]), estimates.shape[1]
        )
        # An open side is searched too, since a pole there takes away the bound on the other side.
        mirrored = -wanted[..., ::-1]
        is_open = np.isinf(wanted) & (np.sign(mirrored) == np.sign(wanted)) & self.is_regular[:, None, None]
        found = np.where(is_open, wanted, self._ends(goal, np.where(is_open, mirrored, wanted), estimates))
        self.troubles = {
            row: why for row, why in self.troubles.items() if np.isnan(found[row]).any() or not is_open[row].any()
        }
        found = found.transpose(2, 0, 1)
        return wald.unflatten(found, {name: target.shape for name, target in targets.items()}, found.shape[:2])

    def held_maximum(self, index: np.ndarray, held: np.ndarray, values: np.ndarray) -> Point:
        """Maximise with the coordinates ``held``, a mask of length p, at ``values``, one row per entry of ``index``."""
        anchor, mask = self.maximum.anchor[index], np.broadcast_to(held, (len(index), len(held)))
        target = anchor.copy()
        target[:, held] = constrained.near_edge(values)
        starts = [target, np.where(held, target, self.interior[index])]
        if self.is_regular[index].any():  # Where the quadratic approximation has the maximum.
            cov = np.where(self.is_regular[index, None, None], self.maximum.covariance[index], np.eye(len(held)))
            pull = np.linalg.solve(cov[:, held][:, :, held], (target - anchor)[:, held, None])
            starts.append(np.where(held, target, anchor + (cov[:, :, held] @ pull)[..., 0]))
        point = constrained.hold(self.problem, self.maximum, index, mask, starts)
        rows = np.flatnonzero(~point.is_sure & self.is_usable[index])
        if rows.size:  # Small moves keep the other parameters feasible.
            theta = anchor[rows]
            for share in np.linspace(0, 1, 17)[1:]:
                start = np.where(held, share * target[rows] + (1 - share) * anchor[rows], theta)
                reached = constrained.hold(self.problem, self.maximum, index[rows], mask[rows], [start])
                theta = reached.theta
            for whole, part in zip(point, reached, strict=True):
                whole[rows] = part
        if (rows := np.flatnonzero(np.isinf(values).any(axis=1))).size:
            theta = point.theta[rows]
            theta[:, held] = values[rows]
            vanishes = rows[np.isneginf(constrained.values_or_limits(self.problem, theta, index[rows]))]
            point.value[vanishes], point.is_sure[vanishes] = -np.inf, True
        self.note(index[~point.is_sure], LOST)
        self._note_better(index, point.theta, point.value)
        is_known = point.is_sure & self.is_usable[index] & ~self.is_spoiled[index]
        return Point(point.theta, np.where(is_known, point.value, np.nan), is_known)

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

    def _roots(self, roots: Tails, tails: Tails | None, slopes_at: walls.Slopes, size: int) -> np.ndarray:
        wanted = np.empty((len(self.is_usable), size, 2))
        wanted[:] = roots
        wanted[~self.is_usable] = np.nan
        index = np.flatnonzero((self.maximum.roles == Role.WALL).any(axis=1) & self.is_usable)
        if index.size:
            wanted[index] = walls.roots(self.problem, self.maximum, index, slopes_at(index), roots, tails)
            self.note(index[np.isnan(wanted[index]).any(axis=(1, 2))], walls.IRREGULAR)
        return wanted

    def _ends(self, goal: Goal, roots: np.ndarray, estimates: np.ndarray) -> np.ndarray:
        """Return the goal's entries at ``roots``, of shape ``(count, entries, 2)``."""
        maximum, estimates = self.maximum, np.broadcast_to(estimates[..., None], roots.shape)
        ends = np.where(np.isinf(roots), roots, np.nan)
        is_estimate = (roots == 0) | (np.isinf(estimates) & (np.sign(estimates) == np.sign(roots)))
        ends[is_estimate] = estimates[is_estimate]
        roots = np.where(np.isnan(ends), roots, np.nan)
        if self.is_regular.any():
            index = None if self.is_regular.all() else np.flatnonzero(self.is_regular)
            rows = slice(None) if index is None else index
            request = Request(maximum.theta[rows], maximum.covariance[rows], maximum.value[rows], roots[rows])
            found = self.problem.run(newton_ends, request, index, static=(goal,), label="profiling")
            ends[rows] = np.where(np.isnan(request.roots), ends[rows], found.values)
            self._note_better(np.arange(len(ends))[rows], found.best_theta, found.best_value)
        left = np.nonzero(np.isnan(ends) & ~np.isnan(roots) & ~self.is_spoiled[:, None, None])
        if left[0].size:
            index, entry, _ = left
            if isinstance(goal, Functions):
                search = self._search_functions(goal, index, entry, roots[left])
            else:
                search = self._search_coordinates(index, entry, roots[left], self.interior)
            # The search starts a rounding error away from an estimate at an edge.
            ends[left] = np.where(search.sign * (search.ends - estimates[left]) < 0, estimates[left], search.ends)
            self.note(index[search.outcome == Outcome.LOST], LOST)
            if isinstance(goal, Functions):
                wraps = self._passes_pole(goal, search, index, entry, estimates[left])
                ends[index[wraps], entry[wraps]] = -np.inf, np.inf
        ends[self.is_spoiled] = np.nan
        return ends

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


def roots_of(tails: Tails) -> Tails:
    """Return the cutoff that the chi-square approximation gives for these tail probabilities."""
    return float(special.ndtri(tails[0])), float(-special.ndtri(tails[1]))
