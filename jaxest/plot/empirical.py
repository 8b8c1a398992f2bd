"""The distribution of a sample without a model, allowing for censoring and truncation."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from jaxest.engine.warning import warn
from jaxest.model.datasets import HIGH, LEFT, LOW, RIGHT, UPPER, WEIGHTS, Y

_MOST_ITERATIONS = 20_000
_SETTLED = 1e-7


class Cells(NamedTuple):
    """Probability ``mass`` lies somewhere in ``lower < Y <= upper``, or at ``upper`` if the ends are equal."""

    lower: np.ndarray
    upper: np.ndarray
    mass: np.ndarray


class Sample(NamedTuple):
    """Rows with ``lower < Y <= upper``, or ``Y = upper`` if the ends are equal, seen only if ``low < Y <= high``."""

    lower: np.ndarray
    upper: np.ndarray
    low: np.ndarray
    high: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, rows: Mapping[str, np.ndarray]) -> Sample:
        """Read one dataset's columns."""
        y = rows[Y]
        column = lambda key, default: np.broadcast_to(rows.get(key, default), y.shape)
        lower = np.where(column(LEFT, False), -np.inf, y)
        upper = np.where(column(RIGHT, False), np.inf, column(UPPER, y))
        return cls(lower, upper, column(LOW, -np.inf), column(HIGH, np.inf), column(WEIGHTS, 1.0))

    @property
    def is_exact(self) -> np.ndarray:
        return self.lower == self.upper

    @property
    def finite_ends(self) -> np.ndarray:
        """The values and the censoring limits."""
        ends = np.concatenate([self.lower, self.upper])
        return ends[np.isfinite(ends)]

    @property
    def estimator(self) -> str:
        """The name of what `cells` computes for this sample."""
        if self.is_exact.all() and np.ptp(np.nan_to_num([self.low, self.high]) / 2, axis=1).max() == 0:
            return "data"
        is_one_sided = np.all(self.is_exact | (self.upper == np.inf)) and np.all(self.high == np.inf)
        return "Kaplan–Meier" if is_one_sided else "Turnbull"

    def through(self, increasing: Callable[[np.ndarray], np.ndarray]) -> Sample:
        """Return the sample of a function of each row's value."""
        lower, upper, low, high = map(increasing, self[:4])
        return Sample(lower, upper, low, high, self.weights)

    def cells(self) -> Cells:
        """Return the nonparametric maximum-likelihood estimate, in increasing order."""
        if self.estimator == "data":
            values, places = np.unique(self.upper, return_inverse=True)
            return Cells(values, values, np.bincount(places, self.weights) / self.weights.sum())
        cells = _product_limit(self) if self.estimator == "Kaplan–Meier" else _turnbull(self)
        return Cells(*(part[cells.mass > _SETTLED / len(cells.mass)] for part in cells))


def _product_limit(sample: Sample) -> Cells:
    times, places = np.unique(sample.lower[sample.is_exact], return_inverse=True)

    def weight_before(values: np.ndarray) -> np.ndarray:
        order = np.argsort(values)
        return np.append(0, np.cumsum(sample.weights[order]))[np.searchsorted(values[order], times)]

    at_risk = weight_before(sample.low) - weight_before(np.maximum(sample.lower, sample.low))
    hazard = np.bincount(places, sample.weights[sample.is_exact]) / at_risk
    survival = np.cumprod(np.append(1.0, 1 - np.minimum(hazard, 1)))
    mass = -np.diff(survival, append=0.0)
    return Cells(np.append(times, sample.lower.max()), np.append(times, np.inf), mass)


def _turnbull(sample: Sample) -> Cells:
    """Share each row among the cells that it may lie in, with the rows that truncation hid, until nothing moves."""
    # With the ranks of the ends doubled, an exact value is the interval from just below itself.
    values, ranks = np.unique(np.stack(sample[:4]), return_inverse=True)
    lower, upper, low, high = 2 * ranks.reshape(4, -1)
    lower, upper = np.maximum(lower - sample.is_exact, low), np.minimum(upper, high)
    # Only a stretch from an opening end to the closing end next after it can hold mass.
    opening, closing = np.union1d(lower, high), np.union1d(upper, low)
    ends = np.union1d(opening, closing)
    is_cell = np.isin(ends[:-1], opening) & np.isin(ends[1:], closing)
    starts, stops = ends[:-1][is_cell], ends[1:][is_cell]
    own, seen = (np.searchsorted(stops, pair, side="right") for pair in ([lower, upper], [low, high]))

    def spread(spans: np.ndarray, below: np.ndarray) -> np.ndarray:
        """For each cell, the sum of weight / probability over the spans that contain it."""
        share = sample.weights / (below[spans[1]] - below[spans[0]])
        first, last = (np.bincount(end, share, len(below)) for end in spans)
        return np.cumsum(first - last)[:-1]

    mass = (spread(own, np.arange(len(stops) + 1.0)) > _SETTLED / len(stops)).astype(float)
    below = np.append(0, np.cumsum(mass / mass.sum()))
    for _ in range(_MOST_ITERATIONS):
        everywhere = np.sum(sample.weights / (below[seen[1]] - below[seen[0]]))
        mass = np.diff(below) * np.maximum(spread(own, below) + everywhere - spread(seen, below), 0)
        before, below = below, np.append(0, np.cumsum(mass / mass.sum()))
        if np.abs(below - before).max() < _SETTLED:
            break
    else:
        warn("Turnbull's estimate has not settled, so the plotted distribution of the data is approximate.")
    return Cells(values[(starts + 1) // 2], values[stops // 2], np.diff(below))
