"""A distribution known by its density at evenly spaced nodes, and interpolated between them."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxest.inference.marginals import Loss, Marginal, expected_loss, padded

_DEGREE = 5
_FINE_NODES = 2049
_SETTLED = 1e-9  # Of a cell. After a Newton step this short, only rounding error is left.
_NEGLIGIBLE_AT_AN_END = 1e-2
_TAIL_PROBABILITIES, _INDEX_SLACK = np.array([1e-5, 10**-3.5, 1e-2]), 0.06


class Smooth(Marginal):
    """The distribution of an increasing function of a position t, which runs from 0 to ``nodes - 1``.

    Parameters
    ----------
    masses
        The probability at each whole t, of shape ``(row, nodes)``; it has faded at both ends.
    natural
        Maps positions ``(row, k)`` to the term's values and the log of their derivative.
    """

    def __init__(self, masses: np.ndarray, natural: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]) -> None:
        self.masses, self.natural = masses, natural
        self.nodes = np.arange(masses.shape[1], dtype=float)
        self.rows = np.arange(len(masses))

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and standard deviation: infinite or NaN where a tail is too heavy for them to exist."""
        values = np.where(self.masses > 0, self.natural(self.nodes[None])[0], 0.0)
        with np.errstate(over="ignore", invalid="ignore"):
            mean = np.sum(self.masses * values, axis=1)
            spread = self.masses * np.abs(values - mean[:, None])
            variance = spread * np.abs(values - mean[:, None])
            offsets = np.abs(values - values[self.rows, self.masses.argmax(axis=1), None])
            below, above = _unfaded(self.masses * offsets)
            lower, upper = (_tail_index(self.masses[:, ::way], offsets[:, ::way], variance) for way in (1, -1))
            below, above = below | (lower < 1 + _INDEX_SLACK), above | (upper < 1 + _INDEX_SLACK)
            mean = mean + np.where(above, np.inf, 0.0) - np.where(below, np.inf, 0.0)
            is_wide = np.logical_or(*_unfaded(variance)) | below | above | (np.minimum(lower, upper) < 2 + _INDEX_SLACK)
            return mean, np.where(is_wide, np.inf, np.sqrt(variance.sum(axis=1)))

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        positions = np.linspace(0, self.nodes[-1], max(_FINE_NODES, len(self.nodes)))
        # The spline ripples in the far tails, where a loss may be huge.
        is_live = self.masses[:, np.round(positions).astype(int)] > 1e-14
        weights = np.maximum(self._spline(positions).T, 0.0) * is_live
        return self.natural(positions[None])[0], weights / weights.sum(axis=1, keepdims=True)

    def quantile(self, probability: Any) -> np.ndarray:
        probability = np.broadcast_to(probability, self.rows.shape)
        cumulative = self._taylor[0]
        cell = np.clip(np.sum(cumulative < probability, axis=0) - 1, 0, len(self.nodes) - 2)
        series, offset = self._taylor[:, cell, self.rows], np.full(len(cell), 0.5)
        slope = series[1:] * np.arange(1, len(series))[:, None]
        low, high = np.zeros(len(cell)), np.ones(len(cell))
        for _ in range(8):
            excess = _evaluate(series, offset) - probability
            low, high = np.where(excess < 0, offset, low), np.where(excess < 0, high, offset)
            with np.errstate(all="ignore"):
                newton = offset - excess / _evaluate(slope, offset)
            last, offset = offset, np.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
            if np.abs(offset - last).max(initial=0) < _SETTLED:
                break
        position = np.select([probability <= 0, probability >= 1], [0.0, self.nodes[-1]], cell + offset)
        return self.natural(position[:, None])[0][:, 0]

    def rank(self, value: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        position, step = np.zeros((len(value), 1)), self.nodes[-1]
        for _ in range(45):
            step /= 2
            position += step * (self.natural(position + step)[0] < value[:, None])
        return self._cdf(position, self.rows[:, None])[:, 0].clip(0, 1)

    def best_estimate(self, loss: Loss) -> np.ndarray:
        # A kink in the loss draws the minimum to a node; the parabola through the nodes around it does not.
        values, weights = self.points()
        nearest = np.abs(values - super().best_estimate(loss)[:, None]).argmin(axis=1).clip(1, values.shape[1] - 2)
        x = values[self.rows, nearest + np.array([[-1], [0], [1]])]
        with np.errstate(all="ignore"):
            before, after = np.diff([expected_loss(loss, values, weights, at) for at in x], axis=0) / np.diff(x, axis=0)
            vertex = (x[0] + x[1] + (x[2] - x[0]) * before / (before - after)) / 2
        return np.where(after > before, vertex.clip(x[0], x[2]), x[1])

    def pieces(self, level: float) -> np.ndarray:
        with np.errstate(divide="ignore"):
            heights = np.log(self.masses).clip(-700) - self.natural(self.nodes[None])[1]
        heights = np.where(self.masses > 0, heights, heights.min(axis=1, keepdims=True))
        low, high = heights.min(axis=1) - 1, heights.max(axis=1)
        for _ in range(50):
            middle = (low + high) / 2
            rows, positions = self._crossings(heights - middle[:, None])
            held = np.bincount(rows[::2], np.diff(self._cdf(positions, rows))[::2], len(heights))
            low, high = np.where(held >= level, middle, low), np.where(held >= level, high, middle)
        rows, positions = self._crossings(heights - low[:, None])
        counts = np.bincount(rows)
        table = np.zeros((len(heights), counts.max()))
        table[np.arange(counts.max()) < counts[:, None]] = positions
        ends = self.natural(table)[0]
        ends[counts == 2, :2] = np.transpose(self.shortest(level))[counts == 2]  # The same, to more digits.
        return np.stack([padded(row[:count].reshape(-1, 2)) for row, count in zip(ends, counts, strict=True)])

    def _crossings(self, excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row and position of each point where ``excess`` becomes positive, and then of where it ceases to be."""
        excess = np.pad(excess, ((0, 0), (1, 1)), constant_values=-1e300)
        rows, cells = np.nonzero(np.diff(excess > 0, axis=1))
        before, after = excess[rows, cells], excess[rows, cells + 1]
        return rows, (cells - 1 + before / (before - after)).clip(0, self.nodes[-1])

    def _cdf(self, positions: np.ndarray, rows: np.ndarray) -> np.ndarray:
        cell = np.minimum(positions.astype(int), len(self.nodes) - 2)
        return _evaluate(self._taylor[:, cell, rows], positions - cell)

    @functools.cached_property
    def _spline(self) -> Any:
        from scipy.interpolate import make_interp_spline

        return make_interp_spline(self.nodes, self.masses.T, k=_DEGREE)

    @functools.cached_property
    def _taylor(self) -> np.ndarray:
        """The distribution function's polynomial in each cell: ``(power, node, row)``."""
        integral = self._spline.antiderivative()
        series = np.stack([integral(self.nodes, power) / math.factorial(power) for power in range(_DEGREE + 2)])
        return series / series[0, -1]


def _evaluate(series: np.ndarray, offset: np.ndarray) -> np.ndarray:
    return functools.reduce(lambda total, coefficient: total * offset + coefficient, series[::-1])


def _tail_index(masses: np.ndarray, offsets: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The power at which the tail at the first nodes falls, or inf if it follows none.

    The grid's other coordinates end somewhere, and cut off even a Cauchy tail before its last node.
    """
    tail, index = np.cumsum(masses, axis=1) - masses / 2, np.full(len(masses), np.inf)
    far_spread = np.sum(masses * offsets**2, axis=1, where=tail < _TAIL_PROBABILITIES[1])
    for row in np.flatnonzero(far_spread > 0.05 * variance.sum(axis=1)):
        is_used = (tail[row] > 0) & (offsets[row] > 0) & (tail[row] < 0.5)
        reach = np.interp(np.log(_TAIL_PROBABILITIES), np.log(tail[row, is_used]), np.log(offsets[row, is_used]))
        outer, inner = -np.diff(reach) / np.diff(np.log(_TAIL_PROBABILITIES))
        if outer > 0.9 * inner > 0:
            index[row] = 1 / outer
    return index


def _unfaded(integrand: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether an integrand is still large at the first node, and at the last."""
    limit = _NEGLIGIBLE_AT_AN_END * integrand.max(axis=1)
    return ~(integrand[:, 0] <= limit), ~(integrand[:, -1] <= limit)
