"""The directions in which an information matrix is strong or weak, whatever the units of θ."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Spectrum(NamedTuple):
    """Eigenvalues, (m, p) and increasing, and eigenvectors, (m, p, p), of the information with θ in ``units``."""

    values: np.ndarray
    vectors: np.ndarray
    units: np.ndarray

    @classmethod
    def of(cls, information: np.ndarray, reference: np.ndarray | None = None) -> Spectrum:
        """Decompose in units that make each coordinate's own curvature, or the ``reference`` curvature, 1."""
        information = np.nan_to_num(information, posinf=0.0, neginf=0.0)
        own = np.abs(np.diagonal(information, axis1=1, axis2=2))
        curvature = own if reference is None else np.fmax(own, np.nan_to_num(reference, posinf=0.0))
        units = 1 / np.sqrt(np.where(curvature > 0, curvature, 1.0))
        return cls(*np.linalg.eigh(information * units[:, :, None] * units[:, None, :]), units)

    def involves(self, directions: np.ndarray) -> np.ndarray:
        """Return which coordinates move in any of the chosen directions."""
        return np.einsum("mik,mk->mi", self.vectors**2, directions) > 1e-8

    def inverse_without(self, directions: np.ndarray) -> np.ndarray:
        """Return the covariance of θ that the other directions give."""
        vectors = self.vectors * self.units[:, :, None]
        variances = np.where(directions | (self.values <= 0), 0.0, 1 / np.where(self.values > 0, self.values, 1.0))
        return (vectors * variances[:, None, :]) @ vectors.swapaxes(1, 2)
