"""The careful pass: find out why the solver could not verify a maximum, by general means alone.

Each check looks at the datasets that are still NOT_CONVERGED and settles those that it recognises. All of them use the
kernels that a fit has compiled already, or small ones that are compiled when first needed.
"""

from typing import Any

import numpy as np

from jaxest.engine import nonsmooth
from jaxest.engine.curvature import Spectrum
from jaxest.engine.edges import CLEAR_DROP, NEGLIGIBLE_DROP, Edges, falls_inward, open_edges, with_gap_scaled
from jaxest.engine.newton import FARTHEST_CURVED, LEVEL, Solution
from jaxest.engine.problem import Problem
from jaxest.engine.status import Status
from jaxest.engine.verdict import Maximum, Role

_LONG_CLIMB = 400
_LEVEL_AT_LAST = 1e-13
_NOISY_TOLERANCE = 1e-4
_ALONG_RAY = np.array([0.5, 1.0, 4.0, 30.0])
_GAP_FACTORS = np.array([1e-3, 4.0, 100.0])


class Diagnosis:
    """Settles the outcomes in ``found``, whose rows are the datasets at ``index`` and whose climbs have begun."""

    def __init__(self, problem: Problem, index: np.ndarray, found: Maximum, so_far: Solution) -> None:
        self.problem, self.index, self.found = problem, index, found
        self.is_curved = problem.space.is_curved
        self.last = Solution(*(np.array(x) for x in so_far))
        self.start = found.origin.copy()
        self.first_value = np.full(len(index), np.nan)
        self.midway = found.anchor.copy()

    def run(self) -> None:
        """Apply every check."""
        for check in (
            self._climb_on,
            self._beyond_precision,
            self._edges,
            self._edges_of_pairs,
            self._runaways,
            self._nonsmooth,
            self._plateaus,
            self._flats,
        ):
            rows = np.flatnonzero((self.found.status == Status.NOT_CONVERGED) & np.isfinite(self.found.value))
            if rows.size:
                with np.errstate(all="ignore"):
                    check(rows)

    def _is_level(self, rows: np.ndarray) -> np.ndarray:
        return self.last.decrement[rows] < LEVEL + 4 * self.last.noise[rows]

    def _climb(self, rows: np.ndarray, **options: Any) -> np.ndarray:
        """Go on from the last iterate, and return the rows that still have not converged."""
        if rows.size:
            self._adopt(rows, self.problem.solve(self.found.anchor[rows], self.index[rows], **options))
        return rows[self.found.status[rows] == Status.NOT_CONVERGED]

    def _adopt(self, rows: np.ndarray, solution: Solution) -> None:
        solution = solution._replace(iterations=solution.iterations + self.found.iterations[rows] - 1)
        for array, new in zip(self.last, solution, strict=True):
            array[rows] = new
        self.found.put(rows, Maximum.of(solution, self.found.origin[rows], {}))

    def _climb_on(self, rows: np.ndarray) -> None:
        """Climb until the ground is level, then on until it is level to rounding. What moves meanwhile runs away."""
        first = self.problem.solve(self.start[rows], self.index[rows], steps=1)
        self.start[rows], self.first_value[rows] = first.theta, first.value
        steep = rows
        for steps in (_LONG_CLIMB // 6, _LONG_CLIMB):
            steep = self._climb(
                steep[~self._is_level(steep) & ~self._is_unbounded(steep, steps == _LONG_CLIMB)], steps=steps
            )
        self.midway[rows] = self.found.anchor[rows]
        is_level = self._is_level(rows) & (self.found.status[rows] == Status.NOT_CONVERGED)
        if (rows := rows[is_level & ~self.last.is_exhausted[rows]]).size:
            end = self.problem.solve(self.midway[rows], self.index[rows], steps=_LONG_CLIMB // 4, level=_LEVEL_AT_LAST)
            # Where a formula cancels, a climb may wander on rounding errors, and gain nothing beyond them.
            is_noisier = end.noise > np.maximum(2 * self.last.noise[rows], LEVEL)
            has_strayed = is_noisier & (end.value - end.noise < self.found.value[rows])
            self._adopt(rows[~has_strayed], Solution(*(x[~has_strayed] for x in end)))

    def _is_unbounded(self, rows: np.ndarray, has_had_time: bool = True) -> np.ndarray:
        """Whether a peak has sharpened past what floats resolve, or still rises absurdly far from where it began."""
        theta, family = self.found.anchor[rows], self.problem.family_start
        travel = np.abs(theta - self.start[rows])
        # A start that the family took from the data is not off by a factor of a billion.
        is_informed = np.isnan(self.found.origin[rows]) & family.is_unimodal
        is_far = np.where(is_informed, travel > 20, (np.abs(theta) > FARTHEST_CURVED / 3) & (travel > 60))
        still_rises = has_had_time & (self.is_curved & is_far).any(axis=1) & ~self._is_level(rows)
        # A flat ridge, too, may end in a needle; but nothing is gained on the way there.
        way = np.max(travel, axis=1, where=self.is_curved, initial=0.0)
        is_idle = (way > 10) & (self.found.value[rows] - self.first_value[rows] < 0.05 * way)
        return (self.last.is_exhausted[rows] | still_rises) & ~is_idle

    def _beyond_precision(self, rows: np.ndarray) -> None:
        self._settle_unbounded(rows[self._is_unbounded(rows)])

    def _settle_unbounded(self, rows: np.ndarray) -> None:
        travel = self.found.anchor[rows] - self.start[rows]
        self.found.settle(
            rows, Status.NO_MAXIMUM, np.where(self.is_curved & (np.abs(travel) > 10), Role.RUNAWAY, Role.FLAT), travel
        )
        self.found.value[rows] = np.inf

    def _edges(self, rows: np.ndarray) -> None:
        """Pin the coordinates that lose nothing at their edge, and see whether the others are determined."""
        if not self.is_curved.any():
            return
        theta = self.found.anchor[rows]
        drift, travel = theta - self.midway[rows], theta - self.start[rows]
        heading = np.where(np.abs(drift) > 1, drift, np.where(np.abs(travel) > 1, travel, theta))
        direction, noise = np.where(heading > 0, 1.0, -1.0), self.last.noise[rows]
        edges = open_edges(self.problem, self.index[rows], theta, direction, self.found.value[rows], noise)
        if not (some := edges.is_open.any(axis=1)).any():
            return
        rows, theta, edges = rows[some], theta[some], Edges(*(x[some] for x in edges))
        index, value = self.index[rows], self.found.value[rows]
        is_held = edges.is_open & falls_inward(self.problem, index, theta, self.start[rows], value, edges)
        pinned = self.problem.solve(theta + edges.near, index, ~edges.is_open, tolerance=_tolerance(noise[some]))
        is_sound = (
            pinned.converged & ~pinned.is_exhausted & (pinned.value >= value - NEGLIGIBLE_DROP - 8 * pinned.noise)
        )
        is_boundary = is_sound & (is_held == edges.is_open).all(axis=1) & (pinned.value < value + 1)
        is_known = is_boundary | (is_sound & is_held.any(axis=1) & self._is_level(rows))

        status = np.where(is_boundary, Status.BOUNDARY, Status.NO_MAXIMUM)
        gone = np.where(is_boundary[:, None], Role.EDGE, np.where(is_held, Role.RUNAWAY, Role.FLAT))
        roles = np.where(edges.is_open, gone, Role.REGULAR)
        self._adopt(rows[is_known], Solution(*(x[is_known] for x in pinned)))
        self.found.settle(rows[is_known], status[is_known], roles[is_known], edges.direction[is_known])

    def _edges_of_pairs(self, rows: np.ndarray) -> None:
        """The lower entry of an ordered pair takes both coordinates to its edge, as the gap must grow to match."""
        space = self.problem.space
        for k in (space.slices[name].start for name, p in space.params.items() if p.is_ordered and p.shape == (2,)):
            points, value = with_gap_scaled(self.found.anchor[rows], k, _GAP_FACTORS), self.found.value[rows]
            drops = value[:, None] - self.problem.values(points, self.index[rows])
            is_open = (drops[:, 0] > CLEAR_DROP) & (np.abs(drops[:, 1:]) < CLEAR_DROP).all(axis=1)
            if (some := rows[is_open]).size:
                is_free = np.arange(space.size) != k
                pinned = self.problem.solve(points[is_open, 1], self.index[some], is_free)
                is_sound = Maximum.of(pinned, self.start[some], {}).status == Status.CONVERGED
                self._adopt(some[is_sound], Solution(*(x[is_sound] for x in pinned)))
                self.found.settle(some[is_sound], Status.BOUNDARY, np.where(is_free, Role.REGULAR, Role.EDGE), -1.0)

    def _runaways(self, rows: np.ndarray) -> None:
        """Estimates that kept moving after the likelihood had stopped rising have no finite limit."""
        rows = rows[self._is_level(rows)]
        theta = self.found.anchor[rows]
        drift, travel = theta - self.midway[rows], theta - self.start[rows]
        is_steady = (np.abs(drift) > 0.1 * np.abs(travel)) & (drift * travel > 0)
        has_moved = is_steady | (self.is_curved & (np.abs(drift) > 1))
        rows, drift, has_moved = (x[has_moved.any(axis=1)] for x in (rows, drift, has_moved))
        if not rows.size:
            return
        at_first, spectrum = self._curvature(rows)
        has_moved &= np.abs(drift) > 0.1 * np.where(self.is_curved, 1.0, spectrum.units)
        # Along the way out the curvature has vanished, though it was there at the start.
        was_bent = np.abs(np.einsum("mi,mij,mj->m", drift, at_first, drift)) > 1e-3
        runs = has_moved.any(axis=1) & was_bent & (spectrum.values[:, 0] < 1e-6)
        self._settle_runaways(rows[runs], Spectrum(*(x[runs] for x in spectrum)), (has_moved * drift)[runs])

    def _plateaus(self, rows: np.ndarray) -> None:
        """A climb may reach the supremum to rounding and stop. Then some ray stays level for ever, and falls behind."""
        if not (rows := rows[self._is_level(rows)]).size:
            return
        theta, size = self.found.anchor[rows], len(self.is_curved)
        travel = theta - self.start[rows]
        lengths = np.where(self.is_curved, 1.0, np.where(theta == 0, 1.0, np.fmax(np.abs(theta), np.abs(travel))))
        slanted = np.stack([travel * ~self.is_curved, theta * ~self.is_curved, travel], axis=1)
        rays = np.concatenate([lengths[:, None] * np.eye(size), slanted], axis=1)
        points = theta[:, None, None] + rays[:, :, None] * np.concatenate([_ALONG_RAY, -_ALONG_RAY])[:, None]
        values, noise = self.problem.values_and_noise(points.reshape(len(rows), -1, size), self.index[rows])
        drops, noise = (
            x.reshape(len(rows), -1, 2, len(_ALONG_RAY)) for x in (self.found.value[rows, None] - values, noise)
        )
        is_level = (drops < NEGLIGIBLE_DROP + np.minimum(4 * noise, CLEAR_DROP)).all(axis=3)
        is_level &= (drops > -CLEAR_DROP / 10 - 4 * noise).all(axis=3)  # A slope, however gentle, may end at a wall.
        falls = (np.isfinite(drops) & (drops > CLEAR_DROP + 4 * noise)).any(axis=3)
        signs = (is_level & falls[..., ::-1]) @ np.array([1.0, -1.0])
        by_axis = np.einsum("mr,mrp->mp", signs[:, :-3], rays[:, :-3])
        first = np.argmax(signs[:, -3:] != 0, axis=1) - 3
        slant = (signs[:, :, None] * rays)[np.arange(len(rows)), first]
        direction = np.where(by_axis.any(axis=1, keepdims=True), by_axis, slant)
        if (runs := direction.any(axis=1)).any():
            self._settle_runaways(rows[runs], self._curvature(rows[runs])[1], direction[runs])

    def _curvature(self, rows: np.ndarray) -> tuple[np.ndarray, Spectrum]:
        """The information at the start, and in its units the spectrum of that at the last iterate."""
        points = np.concatenate([self.start[rows], self.found.anchor[rows]])
        at_first, at_last = np.split(self.problem.local(points, np.tile(self.index[rows], 2)).information, 2)
        return at_first, Spectrum.of(at_last, np.abs(np.diagonal(at_first, axis1=1, axis2=2)))

    def _settle_runaways(self, rows: np.ndarray, spectrum: Spectrum, direction: np.ndarray) -> None:
        """Another coordinate keeps its estimate only if a standard error's move along it costs what it should."""
        is_null = spectrum.values < 1e-9
        is_null[:, :1] = True
        covariance = spectrum.inverse_without(is_null)
        errors = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
        is_regular = (direction == 0) & ~spectrum.involves(is_null)
        row, k = np.nonzero(is_regular)
        if row.size:
            move = 0.3 * covariance[row, k] / errors[row, k, None]
            points = self.found.anchor[rows[row], None] + np.stack([move, -move], axis=1)
            drops = self.found.value[rows[row], None] - self.problem.values(points, self.index[rows[row]])
            is_regular[row, k] = ((drops > 0.005) & (drops < 0.5)).all(axis=1)
        self.found.covariance[rows] = covariance
        roles = np.where(direction != 0, Role.RUNAWAY, np.where(is_regular, Role.REGULAR, Role.FLAT))
        self.found.settle(rows, Status.NO_MAXIMUM, roles, direction)

    def _nonsmooth(self, rows: np.ndarray) -> None:
        for smooths_kinks in self.problem.derived(nonsmooth.relaxations):
            rows = rows[self.found.status[rows] == Status.NOT_CONVERGED]
            if rows.size:
                outcome = nonsmooth.follow(
                    self.problem, self.index[rows], self.found.take(rows), self.start[rows], smooths_kinks
                )
                self.found.put(rows, outcome)

    def _flats(self, rows: np.ndarray) -> None:
        """Tell a flat direction from a weak one by moving along it, with the other coordinates free to follow."""
        rows = rows[self.last.decrement[rows] < _NOISY_TOLERANCE]
        if not rows.size:
            return
        theta, index = self.found.anchor[rows], self.index[rows]
        spectrum = Spectrum.of(self.problem.local(theta, index).information)
        is_weak = np.abs(spectrum.values) < 1e-5
        is_null = np.zeros_like(is_weak)
        for k in np.flatnonzero(is_weak.any(axis=0)):
            some = np.flatnonzero(is_weak[:, k])
            # A constrained coordinate leads if it can, as a step of 1 in it is neither tiny nor huge.
            lead = (np.abs(spectrum.vectors[some, :, k]) * np.where(self.is_curved, 3, 1)).argmax(axis=1)
            along = (spectrum.vectors[:, :, k] * spectrum.units)[some]
            own = theta[some, lead]
            distance = np.where(
                self.is_curved[lead],
                1.0,
                np.copysign(np.maximum(np.abs(own), 1e3 * spectrum.units[some, lead]), own) / 2,
            )
            shift = along * (distance / along[np.arange(len(some)), lead])[:, None]
            free = np.arange(len(self.is_curved)) != lead[:, None]
            starts = np.concatenate([theta[some] + shift, theta[some] + np.where(free, 0.0, shift)])
            moved = self.problem.solve(starts, np.tile(index[some], 2), np.tile(free, (2, 1)), level=_LEVEL_AT_LAST)
            drop = self.found.value[rows[some]] - moved.value.reshape(2, -1).max(axis=0)
            is_null[some, k] = np.abs(drop) < 1e-9 + 4 * (self.last.noise[rows[some]] + moved.noise[: len(some)])
        is_saddle = (spectrum.values < -1e-5).any(axis=1)
        is_flat = is_null.any(axis=1) & ~is_saddle
        self.found.covariance[rows[is_flat]] = spectrum.inverse_without(is_null)[is_flat]
        self.found.settle(
            rows[is_flat], Status.NOT_IDENTIFIED, np.where(spectrum.involves(is_null), Role.FLAT, Role.REGULAR)[is_flat]
        )

        self._bent_plateaus(rows[is_flat], Spectrum(*(x[is_flat] for x in spectrum)))

        is_narrow = ~is_flat & (np.abs(spectrum.values[:, 0]) < 1e-9)
        self._along_own_axes(rows[is_narrow], Spectrum(*(x[is_narrow] for x in spectrum)))
        if (rows := rows[~is_flat & (spectrum.values[:, 0] >= 1e-9)]).size:  # Noisy, but perhaps a maximum.
            again = self.problem.solve(
                self.found.anchor[rows], self.index[rows], tolerance=_NOISY_TOLERANCE, level=0.0, steps=20
            )
            self._adopt(rows, again._replace(is_collinear=np.zeros(len(rows), bool)))

    def _bent_plateaus(self, rows: np.ndarray, spectrum: Spectrum) -> None:
        """A flat stretch is a runaway if the profile stays level further out, but was clearly lower at the start."""
        travel = (self.found.anchor[rows] - self.start[rows]) * (self.is_curved & (self.found.roles[rows] == Role.FLAT))
        if not (some := np.flatnonzero(np.abs(travel).max(axis=1, initial=0) > 1)).size:
            return
        is_lead = np.arange(travel.shape[1]) == np.abs(travel[some]).argmax(axis=1)[:, None]
        rows, move = rows[some], travel[some] * is_lead
        starts = np.concatenate([self.start[rows], self.found.anchor[rows] + 0.5 * np.sign(move)])
        ends = self.problem.solve(starts, np.tile(self.index[rows], 2), np.tile(~is_lead, (2, 1)), level=_LEVEL_AT_LAST)
        behind, ahead = self.found.value[rows] - ends.value.reshape(2, -1)
        runs = ends.converged[: len(rows)] & (behind > CLEAR_DROP) & (ahead < NEGLIGIBLE_DROP)
        self._settle_runaways(rows[runs], Spectrum(*(x[some[runs]] for x in spectrum)), move[runs])

    def _along_own_axes(self, rows: np.ndarray, spectrum: Spectrum) -> None:
        """Climb a very narrow ridge in coordinates that follow it, where rounding no longer hides its curvature."""
        if not rows.size:
            return
        origin = self.found.anchor[rows]
        axes = (
            spectrum.units[:, :, None] * spectrum.vectors / np.sqrt(np.maximum(np.abs(spectrum.values), 1e-15))[:, None]
        )
        turned = self.problem.take(self.index[rows]).rebased(origin, axes)
        end = turned.solve(np.zeros(origin.shape), tolerance=1e-6, level=0.0, steps=50)
        # Columns that differ by rounding alone would still show next to no curvature.
        is_sound = end.converged & (np.diagonal(end.covariance, axis1=1, axis2=2).max(axis=1) < 1e8)
        end = end._replace(
            theta=origin + np.einsum("mij,mj->mi", axes, end.theta),
            covariance=axes @ end.covariance @ axes.swapaxes(1, 2),
        )
        is_sound &= (np.diagonal(end.covariance, axis1=1, axis2=2)[:, self.is_curved] < 1e10).all(axis=1)
        self._adopt(rows[is_sound], Solution(*(x[is_sound] for x in end)))


def _tolerance(noise: np.ndarray) -> np.ndarray:
    """The solver's tolerance, widened to what rounding allows."""
    return np.clip(100 * noise, 1e-8, _NOISY_TOLERANCE)
