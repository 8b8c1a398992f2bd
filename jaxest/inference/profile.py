"""Profile-likelihood intervals for parameters and for functions of them."""

from collections.abc import Mapping

import numpy as np
from scipy import special

from jaxest.engine.limits import natural_limits
from jaxest.engine.verdict import Role
from jaxest.inference import constrained, wald, walls
from jaxest.inference.constrained import Point
from jaxest.inference.goals import Coordinates, Functions, Goal
from jaxest.inference.interval import Tails
from jaxest.inference.profile_newton import Request, newton_ends
from jaxest.inference.profile_search import Outcome
from jaxest.inference.profile_walker import Walker
from jaxest.inference.targets import Target
from jaxest.model.space import Space

LOST = (
    "The other parameters could not be maximised out along the profile, as happens where it meets an end of the "
    "support. Use fit.bootstrap(), or hold some of them with fixed=."
)


class Profiler(Walker):
    """Finds where profiles cross a cutoff, for a flat batch of fits.

    A cutoff is a pair of signed roots of twice the drop in log-likelihood, one for each end: ``(-1.96, 1.96)``, or
    infinite for an open end. Ends that cannot be found are NaN, and `troubles` says why.
    """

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
            limits = natural_limits(space, self.maximum)
            estimates = wald.flatten({name: limits[name] for name in shapes})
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


def roots_of(tails: Tails) -> Tails:
    """Return the cutoff that the chi-square approximation gives for these tail probabilities."""
    return float(special.ndtri(tails[0])), float(-special.ndtri(tails[1]))
