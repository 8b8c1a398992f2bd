"""Combine independent estimates of one quantity."""

from typing import Any, NamedTuple

import numpy as np

from jaxest.inference.interval import DEFAULT_LEVEL, Interval, Tails, tail_probabilities
from jaxest.inference.standard_pivots import location_interval
from jaxest.inference.summaries import checked, line_up


class Pooled(NamedTuple):
    """An inverse-variance weighted mean.

    Attributes
    ----------
    estimate, se : numpy.ndarray
        The weighted mean and its standard error.
    weights : numpy.ndarray
        The share of each estimate; they sum to 1 along the last axis.
    heterogeneity : numpy.ndarray
        Cochran's Q. If the k estimates do estimate one quantity, it is chi-square on k − 1.
    """

    estimate: np.ndarray
    se: np.ndarray
    weights: np.ndarray
    heterogeneity: np.ndarray

    def interval(
        self, level: float = DEFAULT_LEVEL, *, side: str = "two-sided", tails: Tails | None = None
    ) -> Interval:
        """Return the normal interval, which treats the standard errors as known."""
        return location_interval(self.estimate, self.se, tail_probabilities(level, side, tails))


def pool(estimates: Any, se: Any) -> Pooled:
    """Average independent estimates with weights proportional to 1/se², which gives the least variance.

    Parameters
    ----------
    estimates, se : array of shape (*batch, k)
        The k estimates and their standard errors, such as ``fit.params["rate"]`` and ``fit.se["rate"]``.
    """
    estimates, se = _along_last_axis(estimates=(estimates, "finite"), se=(se, "positive"))
    least = se.min(axis=-1, keepdims=True)  # Relative precisions cannot overflow.
    precisions = (least / se) ** 2
    total = precisions.sum(axis=-1, keepdims=True)
    weights = precisions / total
    estimate = (weights * estimates).sum(axis=-1)
    heterogeneity = (((estimates - estimate[..., None]) / se) ** 2).sum(axis=-1)
    return Pooled(estimate, (least / np.sqrt(total))[..., 0][()], weights, heterogeneity)


def pooled_sd(sd: Any, df: Any) -> np.ndarray:
    """Return the standard deviation that several samples share, √(Σ df·sd² / Σ df).

    Parameters
    ----------
    sd, df : array of shape (*batch, k)
        Each sample's standard deviation and its degrees of freedom, usually n − 1.
    """
    sd, df = _along_last_axis(sd=(sd, "non-negative"), df=(df, "positive"))
    return np.sqrt(np.average(sd**2, axis=-1, weights=df))


def _along_last_axis(**inputs: tuple[Any, str]) -> tuple[np.ndarray, ...]:
    arrays = line_up(**{name: checked(name, *value, pooled=True) for name, value in inputs.items()})
    if not arrays[0].ndim or not arrays[0].shape[-1]:
        raise ValueError(
            f"{' and '.join(inputs)} have shape {arrays[0].shape}; list the values to pool on the last axis."
        )
    return arrays
