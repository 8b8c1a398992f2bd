"""Posteriors of one to three continuous parameters, without Monte Carlo error."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from jaxest.estimators.bayes import grids
from jaxest.estimators.bayes.belief import Belief, Points, Term, Values, chunks
from jaxest.estimators.bayes.grids import Frame, Integral
from jaxest.estimators.bayes.landscape import Landscape, survey
from jaxest.estimators.bayes.target import Target, log_slope
from jaxest.inference.smooth_marginal import Smooth
from jaxest.model.param import Param
from jaxest.model.space import Space

MAX_ERROR = 5e-3
_LATTICE_POINTS = {1: 1 << 14, 2: 1 << 14, 3: 1 << 16}


class Gridded(Belief):
    """A posterior whose coordinates' marginal distributions are tabulated, in one `Integral` each."""

    landscape: Landscape
    integrals: list[Integral]

    def terms(self, rows: np.ndarray) -> Iterator[Term]:
        space = self.target.space
        for name, param in space.params.items():
            if param.is_interval:
                for entry in range(param.size):
                    yield from self._tabulated(rows, name, entry)
        # The entries of a simplex, say, are not coordinates.
        if others := [name for name, param in space.params.items() if not param.is_interval]:
            for points in self.points(rows):
                yield from self._terms_of(points._replace(values={name: points.values[name] for name in others}))

    def mode(self, rows: np.ndarray) -> Values:
        return self.landscape.mode(rows)[0]

    def _tabulated(self, rows: np.ndarray, name: str, entry: int) -> Iterator[Term]:
        param, coordinate = self.target.space.params[name], self.target.space.slices[name].start + entry
        low, high = (np.broadcast_to(end, param.shape).flat[entry] for end in param.ends)
        scalar = Param.between(low, high)
        for sheet in self.integrals[coordinate].sheets:
            for places in chunks(np.flatnonzero(np.isin(rows, sheet.rows)), 4 * sheet.masses.shape[1]):
                masses = sheet.masses[np.searchsorted(sheet.rows, rows[places])]
                natural = functools.partial(self._natural, rows[places], coordinate, scalar, masses.shape[1] - 1)
                masses = masses[:, ::-1] if _falls(scalar) else masses
                yield Term(places, name, entry, Smooth(masses, natural))

    def _natural(
        self, rows: np.ndarray, coordinate: int, param: Param, last: int, positions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        frame: Frame = self.integrals[coordinate].frame.at(rows)
        whitened, stretch = frame.along(0, 1 - positions / last if _falls(param) else positions / last)
        free = frame.centre[:, coordinate, None] + frame.root[:, coordinate, :1] * whitened
        theta, squeeze = self.landscape.box.at((rows, coordinate, None)).to_theta(free)
        values = Space({"term": param}).natural(theta.reshape(-1, 1))["term"].reshape(theta.shape)
        return values, stretch + squeeze + log_slope(param, theta, np)


class Quadrature(Gridded):
    """One adaptive grid for each coordinate."""

    method = "quadrature"

    def __init__(self, target: Target, chains: int, draws: int, streams: np.ndarray) -> None:
        super().__init__(target, chains, draws, streams)
        self.landscape = survey(target)
        rows = np.flatnonzero(self.landscape.has_answer)
        centre, covariance = grids.location_and_spread(self.landscape, rows)
        self.integrals = [
            grids.integrate(self.landscape, rows, centre, covariance, lead) for lead in range(target.space.size)
        ]
        totals = np.array([integral.log_total for integral in self.integrals])
        self.log_evidence = totals[0] + target.prior.log_constant
        self.log_total, self.has_answer = totals[0], np.isfinite(totals).all(axis=0)
        self.error = np.max([*(integral.error for integral in self.integrals), np.ptp(totals, axis=0)], axis=0)
        self.known = self.landscape.verdicts.at(np.arange(target.count))
        self.known.fail(
            ~(self.error < MAX_ERROR),
            lambda row: (
                f"The finest grid leaves an error of about {np.fmin(self.error[row], 1):.1g} in probabilities: the "
                "posterior has narrow ridges, distant modes or a tail that hardly fades. Use method='nuts'."
            ),
        )
        self.known.reasons[self.known.status == 0] = "The grid covers the posterior, and halving it changes little."

    def points(self, rows: np.ndarray, least: int | None = None) -> Iterator[Points]:
        size, first = self.target.space.size, self.integrals[0]
        counts = np.full(len(rows), least) if least else np.maximum(first.nodes[rows] ** size, _LATTICE_POINTS[size])
        for count in np.unique(counts):
            group = np.flatnonzero(counts == count)
            for places, free, weights in grids.lattice(self.landscape, first.frame, rows[group], count):
                yield Points(group[places], self.landscape.natural(free, rows[group[places]]), weights)


def _falls(param: Param) -> bool:
    """Whether a scalar parameter decreases with its coordinate, as one with only an upper end does."""
    return bool(np.isinf(param.ends[0]) and np.isfinite(param.ends[1]))
