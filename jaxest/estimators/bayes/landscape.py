"""A survey of each posterior before it is integrated: where its mass lies, its walls, and whether its tails fade."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jaxest.engine.maximum import find_maximum
from jaxest.engine.starts import given_start
from jaxest.engine.status import Status
from jaxest.engine.verdict import Role
from jaxest.estimators.bayes import probes
from jaxest.estimators.bayes.belief import Verdicts
from jaxest.estimators.bayes.box import Box
from jaxest.estimators.bayes.modes import MOST_MODES, Modes, find_modes
from jaxest.estimators.bayes.target import Target

_MOST_FOR_RESTARTS = 8
_MOST_LEFT_OUT = 1e-3  # Of the mass.


@dataclass(frozen=True)
class Landscape:
    """What the survey found. Arrays have one row per dataset.

    Attributes
    ----------
    box
        The walls that are at right angles to a coordinate. ``modes`` are in the free coordinates that it defines.
    modes
        Gaussian approximations, the heaviest first. Unless ``is_regular``, they are rough guesses.
    is_regular
        Whether the density has a smooth maximum, away from any wall.
    is_unbounded
        Whether it rises without end somewhere, as it does in the neck of a funnel.
    has_loose_walls
        Whether the mass is near a wall that the box does not remove.
    """

    target: Target
    box: Box
    modes: Modes
    is_regular: np.ndarray
    is_unbounded: np.ndarray
    has_loose_walls: np.ndarray
    verdicts: Verdicts

    @property
    def has_answer(self) -> np.ndarray:
        """Which datasets have a posterior to compute."""
        return self.verdicts.status == Status.CONVERGED

    def looks_gaussian(self) -> np.ndarray:
        """Return which datasets have one smooth mode, and fall about as a Gaussian does at three deviations."""
        is_gaussian = self.is_regular & (self.modes.counts == 1)
        if (rows := np.flatnonzero(is_gaussian)).size:
            centre, root, _ = self.modes.at((rows, 0))
            moves = 3 * root.swapaxes(1, 2)
            heights = self.log_density(
                centre[:, None] + np.concatenate([0 * moves[:, :1], moves, -moves], axis=1), rows
            )
            ratios = (heights[:, :1] - heights[:, 1:]) / 4.5
            is_gaussian[rows] = ((ratios > 0.6) & (ratios < 2)).all(axis=1)
        return is_gaussian

    def mode(self, rows: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return `Target.mode`, climbing from the highest of the modes on the θ scale."""
        centres, roots, log_masses = self.modes.at(rows)
        highest = np.argmax(log_masses - np.linalg.slogdet(roots)[1], axis=1)
        return self.target.take(rows).mode(self.box.at(rows).to_theta(centres[np.arange(len(rows)), highest])[0])

    def log_density(self, free: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the unnormalised log-density at ``(dataset, point, coordinate)`` in free coordinates."""
        theta, log_slopes = self.box.at((rows, None)).to_theta(free)
        return self.target.log_density(theta, rows) + log_slopes.sum(axis=-1)

    def natural(self, free: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return the parameters at such points."""
        return self.target.natural(self.box.at((rows, None)).to_theta(free)[0])


def survey(target: Target) -> Landscape:
    """Find the mode of each posterior on the θ scale, and test what its curvature suggests."""
    count, size = target.count, target.space.size
    restarts = 0 if size > _MOST_FOR_RESTARTS else None  # Other modes are looked for below in any case.
    maximum = find_maximum(target.density, given_start(target.problem, None), restarts)
    verdicts = Verdicts.fine(count)
    verdicts.fail(maximum.status == Status.INVALID_DATA, target.explain_invalid, Status.INVALID_DATA)
    is_regular = (maximum.status == Status.CONVERGED) & (maximum.roles == Role.REGULAR).all(axis=1)
    centre, root = np.array(maximum.anchor), np.tile(np.eye(size), (count, 1, 1))
    root[is_regular] = probes.cholesky(maximum.covariance[is_regular])
    is_regular &= np.isfinite(root).all(axis=(1, 2))
    if (rows := np.flatnonzero(~is_regular & (verdicts.status == 0))).size:
        # A search that ran away ended where no mass is, such as the neck of a funnel.
        ran_away = ~np.isin(maximum.status[rows], (Status.CONVERGED, Status.BOUNDARY))
        starts = np.where(ran_away[:, None], target.first_guess(rows), centre[rows])
        centre[rows], spread = probes.typical_point(target, rows, starts, centre[rows])
        root[rows] = spread[:, :, None] * np.eye(size)
        verdicts.fail(~np.isfinite(centre).all(axis=1), target.explain_invalid, Status.INVALID_DATA)

    box, has_loose_walls = Box.open(count, size), np.zeros(count, bool)
    if (rows := np.flatnonzero(verdicts.status == 0)).size:
        tails = probes.follow_axes(target, rows, centre[rows], root[rows])
        box.low[rows], box.high[rows], box.scale[rows] = tails.box
        has_loose_walls[rows] = tails.has_loose_walls
        _judge_tails(target, verdicts, rows, tails, centre, maximum.anchor)

    is_regular &= (verdicts.status == 0) & ~box.has_walls
    may_have_more = (verdicts.status == 0) & (maximum.status != Status.NO_MAXIMUM)
    modes, left_out = find_modes(
        target, Modes.single(centre, root, maximum.value), np.flatnonzero(may_have_more), is_regular
    )
    verdicts.fail(
        left_out > _MOST_LEFT_OUT,
        f"The posterior has more than {MOST_MODES} modes, too many to weigh against each other. Rule out the copies "
        "with a narrower prior, or with a constraint such as an order.",
    )
    # The walls of one mode would shut out the others.
    is_opened = (modes.counts > 1) & ~is_regular
    box.low[is_opened], box.high[is_opened], has_loose_walls[is_opened] = -np.inf, np.inf, True
    if (rows := np.flatnonzero(box.has_walls)).size:
        walled = box.at((rows, None))
        modes.centres[rows] = walled.to_free(modes.centres[rows])
        modes.roots[rows] /= np.exp(walled.to_theta(modes.centres[rows])[1])[..., None]
    return Landscape(target, box, modes, is_regular, maximum.status == Status.NO_MAXIMUM, has_loose_walls, verdicts)


def _judge_tails(
    target: Target, verdicts: Verdicts, rows: np.ndarray, tails: probes.Tails, centre: np.ndarray, anchor: np.ndarray
) -> None:
    def spread(flags: np.ndarray) -> np.ndarray:
        every = np.zeros(centre.shape, bool)
        every[rows] = flags
        return every

    if not target.is_proper:
        is_level = spread(tails.is_level | probes.along_ridges(target, rows, centre[rows], anchor[rows]))
        verdicts.fail(
            is_level.any(axis=1),
            lambda row: (
                f"The posterior is improper: its density does not fade towards an end of the range of "
                f"{target.describe(is_level[row])}. Give it a proper prior."
            ),
            Status.NO_MAXIMUM,
        )
    is_cut = spread(tails.is_cut_by_rounding)
    verdicts.fail(
        is_cut.any(axis=1),
        lambda row: (
            f"Part of the posterior of {target.describe(is_cut[row])} is nearer to an end of its range than floating "
            "point can tell. Use a less diffuse prior, or a model in its log or logit."
        ),
    )
