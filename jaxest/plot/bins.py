"""The range and the bars of a histogram."""

import math
from typing import Any

import numpy as np

from jaxest.model.arguments import check_count

_FAR = 1.0  # Values are off the plot when they lie this many widths of the central 95% beyond it.


def extent(values: np.ndarray, weights: np.ndarray | None = None) -> tuple[float, float]:
    """Return the range of finite values, without outliers so far off that they would squeeze the rest together."""
    low, high = np.quantile(values, [0.025, 0.975], weights=weights, method="inverted_cdf")
    reach = _FAR * (high - low) or np.inf
    near = values[(low - reach <= values) & (values <= high + reach)]
    return float(near.min()), float(near.max())


def edges_for(low: float, high: float, count: float, bins: Any, is_whole: bool = False) -> np.ndarray:
    """Return the edges that ``bins`` asks for; by default, Rice's number of bars for ``count`` values."""
    if np.ndim(bins):
        edges = np.asarray(bins, float)
        if edges.ndim > 1 or len(edges) < 2 or not (np.isfinite(edges).all() and (np.diff(edges) > 0).all()):
            raise ValueError(f"bins={bins!r} must be a number of bars, or their finite edges in increasing order.")
        return edges
    if bins is None:
        bins = min(max(math.ceil(2 * count ** (1 / 3)), 3), 80)
    check_count("bins", bins)
    if is_whole:  # Bars that held unequal numbers of counts would show a false ripple.
        width = math.ceil((high - low + 1) / bins)
        return np.arange(low - 0.5, high + width, width)
    margin = 0.0 if high > low else abs(high) / 100 or 0.5
    return np.linspace(low - margin, high + margin, bins + 1)
