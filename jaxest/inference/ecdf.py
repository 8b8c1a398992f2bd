"""The empirical distribution function."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxest.inference.interval import choose
from jaxest.inference.summaries import summarise
from jaxest.model.datasets import WEIGHTS, Y
from jaxest.model.samples import read_sample


@dataclass(frozen=True, eq=False)
class Ecdf:
    """A step function for each dataset; call it to evaluate it.

    Attributes
    ----------
    values, probabilities : numpy.ndarray of shape (*batch, n)
        The sorted observations and the height reached at each. Tied observations take a step each.
        A dataset with fewer than n ends in NaN values, and an invalid one is NaN throughout.
    """

    values: np.ndarray
    probabilities: np.ndarray

    def __call__(self, points: Any) -> np.ndarray:
        """Return the share of observations at or below each point, with shape ``(*batch, *points.shape)``."""
        points = np.asarray(points, float)
        heights = np.empty((*self.values.shape[:-1], *points.shape))
        for dataset in np.ndindex(self.values.shape[:-1]):
            steps = np.append(0 * self.probabilities[dataset][0], self.probabilities[dataset])
            heights[dataset] = steps[np.searchsorted(self.values[dataset], points, side="right")]
        return np.where(np.isnan(points), np.nan, heights)[()]


def ecdf(data: Any, *, steps: str = "1/n") -> Ecdf:
    """Return the empirical cumulative distribution function of a sample, or of each in a batch.

    Parameters
    ----------
    data : array of shape (*batch, n), list of arrays, or Data
        Weights count as frequencies.
    steps : {"1/n", "1/(n+1)"}
        The rise at each observation. With 1/(n + 1) the height at the k-th is the expected value of the true
        cdf there, and stays below 1, as a probability plot needs.

    Examples
    --------
    >>> jx.ecdf([3, 1, 2, 2])([0, 2, 5])
    array([0.  , 0.75, 1.  ])
    """
    choose("steps", steps, ("1/n", "1/(n+1)"))
    sample = read_sample(data)
    n = summarise(sample, "data", at_least=1).n.reshape(-1, 1)
    present = np.arange(sample.lengths.max(initial=1)) < sample.lengths[:, None]
    values, weights = np.zeros((2, *present.shape))
    values[present] = np.ravel(sample.columns[Y])
    weights[present] = np.ravel(sample.columns.get(WEIGHTS, 1))
    values[(weights == 0) | np.isnan(n)] = np.nan
    order = np.argsort(values, axis=-1)
    heights = np.take_along_axis(weights, order, -1).cumsum(axis=-1) / (n if steps == "1/n" else n + 1)
    shape = (*sample.batch_shape, present.shape[1])
    return Ecdf(np.take_along_axis(values, order, -1).reshape(shape), heights.reshape(shape))
