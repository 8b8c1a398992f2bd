"""The highest-density region of two terms."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxest.inference.marginals import Weighted

_CELLS = 200


@dataclass(frozen=True, eq=False, repr=False)
class CredibleRegion:
    """The points at which a smoothed joint density reaches a threshold.

    ``matplotlib.pyplot.contour(region.x, region.y, region.density, [region.threshold])`` draws its outline.

    Attributes
    ----------
    terms, level
        The two terms, and the probability inside the region.
    x, y, density
        A mesh of their values, sheared to follow their correlation, and the density on it.
    threshold
        The density on the region's outline.
    """

    terms: tuple[str, str]
    level: float
    x: np.ndarray
    y: np.ndarray
    density: np.ndarray
    threshold: float

    @classmethod
    def of(cls, terms: tuple[str, str], level: float, values: np.ndarray, weights: np.ndarray) -> "CredibleRegion":
        """Find the region from ``(2, point)`` values and their probabilities."""
        from scipy.ndimage import gaussian_filter

        values, weights = values[:, weights > 0], weights[weights > 0]
        tail = (1 - level) / 50
        clipped = np.clip(values, *_ends(values, weights, tail)[..., None])
        covariance = np.cov(clipped, aweights=weights)
        if not np.linalg.det(covariance) > 1e-14 * np.prod(np.diag(covariance)):
            raise ValueError(f"{terms[0]} and {terms[1]} do not vary apart, so they have no joint region.")
        shear = covariance[0, 1] / covariance[0, 0]
        upright = np.stack([values[0], values[1] - shear * values[0]])
        low, high = _ends(upright, weights, tail)
        masses, *edges = np.histogram2d(upright[0], upright[1], _CELLS, np.transpose([low, high]), weights=weights)
        steps = (high - low) / _CELLS
        spread = np.diff(_ends(upright, weights, 0.16), axis=0)[0] / 2
        bandwidth = spread * np.sum(weights**2) ** (1 / 6)  # Scott's rule.
        density = gaussian_filter(masses, bandwidth / steps, mode="reflect") / steps.prod()
        x, rest = np.meshgrid(*((edge[1:] + edge[:-1]) / 2 for edge in edges), indexing="ij")
        heights = cls(terms, level, x, rest + shear * x, density, 0.0).density_at(*values)
        threshold = Weighted(heights[None], weights[None]).quantile(1 - level)[0]
        return cls(terms, level, x, rest + shear * x, density, float(threshold))

    @property
    def area(self) -> float:
        """The region's area."""
        return float(np.linalg.det(self._steps) * np.count_nonzero(self.density >= self.threshold))

    def contains(self, x: Any, y: Any) -> np.ndarray:
        """Return whether each point lies in the region."""
        return self.density_at(x, y) >= self.threshold

    def density_at(self, x: Any, y: Any) -> np.ndarray:
        """Return the smoothed density at each point; it is 0 outside the mesh."""
        from scipy.ndimage import map_coordinates

        offsets = np.stack(np.broadcast_arrays(np.asarray(x) - self.x[0, 0], np.asarray(y) - self.y[0, 0]))
        cells = np.linalg.solve(self._steps, offsets.reshape(2, -1))
        is_covered = np.all(np.abs(cells - (_CELLS - 1) / 2) <= _CELLS / 2, axis=0)
        return (map_coordinates(self.density, cells, order=1, mode="nearest") * is_covered).reshape(offsets.shape[1:])

    def __repr__(self) -> str:
        return f"CredibleRegion({self.level:.4g} for {' and '.join(self.terms)}, area {self.area:.4g})"

    @property
    def _steps(self) -> np.ndarray:
        return np.array([[mesh[1, 0] - mesh[0, 0], mesh[0, 1] - mesh[0, 0]] for mesh in (self.x, self.y)])


def _ends(values: np.ndarray, weights: np.ndarray, tail: float) -> np.ndarray:
    marginal = Weighted(values, np.broadcast_to(weights, values.shape))
    return np.stack([marginal.quantile(tail), marginal.quantile(1 - tail)])
