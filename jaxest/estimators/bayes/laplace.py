"""The Gaussian approximation at the mode, on the unconstrained scale, checked by importance sampling."""

import functools
import math
from collections.abc import Iterator

import numpy as np
from scipy import special

from jaxest.estimators.bayes.belief import Points, Values, blank_draws, chunks
from jaxest.estimators.bayes.grids import STRETCH, Frame, Integral, Sheet
from jaxest.estimators.bayes.landscape import survey
from jaxest.estimators.bayes.quadrature import Gridded
from jaxest.estimators.bayes.target import Target

MAX_ERROR = 0.2  # In posterior standard deviations, for the mean and for the standard deviation itself.
_CHECK_POINTS, _POINTS, _NODES = 1 << 9, 1 << 13, 129


class Laplace(Gridded):
    """``error`` is how far reweighting to the true posterior moves a coordinate's mean or standard deviation."""

    method = "laplace"

    def __init__(self, target: Target, chains: int, draws: int, streams: np.ndarray) -> None:
        super().__init__(target, chains, draws, streams)
        self.landscape = landscape = survey(target)
        self.centre, self.root, log_mass = landscape.modes.at((slice(None), 0))
        self.known = landscape.verdicts.at(np.arange(target.count))
        self.known.fail(
            ~landscape.is_regular,
            "The posterior has no smooth peak for a Gaussian to match: its mode is at an end of the support, at a "
            "kink, or in a funnel. Use method='quadrature' or 'nuts'.",
        )
        self.has_answer = self.known.status == 0
        self.log_evidence = np.where(self.has_answer, log_mass + target.prior.log_constant, np.nan)
        rows = np.flatnonzero(self.has_answer)
        self.integrals = [self._tabulate(rows, coordinate) for coordinate in range(target.space.size)]
        errors = np.full(self.centre.shape, np.nan)
        for part in chunks(rows, _CHECK_POINTS * target.space.size):
            errors[part] = self._errors(part)
        self.error = errors.max(axis=1)
        self.known.fail(
            landscape.modes.shares[:, 0] < 0.999,
            "The posterior has several modes, and the Gaussian covers one. Use method='quadrature' or 'nuts'.",
        )
        self.known.fail(
            ~(self.error < MAX_ERROR),
            lambda row: (
                f"The posterior of {target.describe(~(errors[row] < MAX_ERROR))} is not near enough to Gaussian: its "
                f"mean or spread is off by {self.error[row]:.2g} standard deviations. "
                "Use method='quadrature' or 'nuts'."
            ),
        )
        self.known.reasons[self.known.status == 0] = "Importance sampling confirms the Gaussian approximation."

    def points(self, rows: np.ndarray) -> Iterator[Points]:
        normals = _normal_points(_POINTS, self.target.space.size)
        for places in chunks(np.arange(len(rows)), normals.size):
            values = self.target.natural(self._theta(rows[places], normals))
            yield Points(places, values, np.broadcast_to(1 / _POINTS, (len(places), _POINTS)))

    def draws(self, rows: np.ndarray) -> Values:
        draws = blank_draws(len(rows), self.draws_shape, self.shapes)
        shape = (math.prod(self.draws_shape), self.target.space.size)
        for places in chunks(np.arange(len(rows)), math.prod(shape)):
            normals = np.stack(
                [np.random.default_rng(stream).normal(size=shape) for stream in self.streams[rows[places]]]
            )
            for name, values in self.target.natural(self._theta(rows[places], normals)).items():
                draws[name][places] = values.reshape(len(places), *draws[name].shape[1:])
        return draws

    def _theta(self, rows: np.ndarray, normals: np.ndarray) -> np.ndarray:
        return self.centre[rows, None] + normals @ self.root[rows].swapaxes(1, 2)

    def _tabulate(self, rows: np.ndarray, coordinate: int) -> Integral:
        count = len(self.centre)
        sd = np.broadcast_to(np.linalg.norm(self.root[:, coordinate], axis=1)[:, None, None], (*self.centre.shape, 1))
        frame = Frame(self.centre, sd, np.broadcast_to(np.arcsinh(np.array([-16, 16]) / STRETCH), (count, 1, 2)))
        whitened, stretch = frame.at(slice(1)).along(0, np.linspace(0, 1, _NODES))
        masses = np.broadcast_to(special.softmax(stretch - whitened**2 / 2), (len(rows), _NODES))
        return Integral(frame, [Sheet(rows, masses)], np.full(count, _NODES), *np.zeros((2, count)))

    def _errors(self, rows: np.ndarray) -> np.ndarray:
        size = self.target.space.size
        # Wider than the Gaussian, so that heavier tails show; less so in many dimensions, where weights degenerate.
        widening = 1 + 0.5 / size
        normals = widening * _normal_points(_CHECK_POINTS, size)
        theta, squares = self._theta(rows, normals), np.sum(normals**2, axis=1) / 2
        scores = (theta - self.centre[rows, None]) / np.linalg.norm(self.root[rows], axis=2)[:, None]

        def moments(heights: np.ndarray) -> np.ndarray:
            weights = special.softmax(heights + squares / widening**2, axis=-1)[..., None]
            mean = np.sum(weights * scores, axis=1, keepdims=True)
            return np.stack([mean[:, 0], np.sqrt(np.sum(weights * (scores - mean) ** 2, axis=1))])

        return np.abs(moments(self.target.log_density(theta, rows)) - moments(-squares[None])).max(axis=0)


@functools.lru_cache(maxsize=8)
def _normal_points(count: int, size: int) -> np.ndarray:
    """Evenly spread standard normal points, in mirror pairs."""
    from scipy.stats import qmc

    half = special.ndtri(qmc.Sobol(size, rng=0).random(count // 2).clip(1e-12))
    return np.concatenate([half, -half])
