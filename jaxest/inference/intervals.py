"""Intervals that need no fit, available as ``jx.intervals``: closed forms, and exact intervals from pivots.

Each function takes one dataset or a batch and returns an `Interval` of the batch's shape. A sample is an
array of shape ``(*batch, n)``, a list of arrays of unequal length, or a `Data` with weights or groups.
``level`` is the coverage; ``side="lower"`` or ``"upper"`` gives one bound, and ``tails`` gives two unequal
tail probabilities. Invalid data raise an error, or in a batch get NaN and a warning.
"""

from jaxest.inference.closed_forms import (
    exponential_rate,
    mean,
    mean_difference,
    poisson_rate,
    poisson_rate_ratio,
    pooled_variance,
    proportion,
    variance,
    variance_ratio,
)
from jaxest.inference.pivots import cdf_pivot, pivot

__all__ = [
    "cdf_pivot",
    "exponential_rate",
    "mean",
    "mean_difference",
    "pivot",
    "poisson_rate",
    "poisson_rate_ratio",
    "pooled_variance",
    "proportion",
    "variance",
    "variance_ratio",
]
