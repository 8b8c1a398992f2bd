"""Distributions of one scalar term, one per row, and the credible regions that follow from them."""

import abc
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxest.inference.interval import Interval

Loss = Callable[[Any, Any], Any]

MOST_PIECES = 10
_GOLDEN = (math.sqrt(5) - 1) / 2


class Marginal(abc.ABC):
    """Methods return arrays whose first axis is the rows."""

    @abc.abstractmethod
    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """Return values and their probabilities, over which to take expectations."""

    @abc.abstractmethod
    def quantile(self, probability: Any) -> np.ndarray:
        """Return the quantile at one probability, or at one for each row."""

    @abc.abstractmethod
    def rank(self, value: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """Return P(X < value) plus the share ``uniform`` of P(X = value)."""

    @abc.abstractmethod
    def pieces(self, level: float) -> np.ndarray:
        """Return the ends of the pieces of the highest-density region: ``(row, MOST_PIECES, 2)``, padded with NaN."""

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation."""
        values, weights = self.points()
        values = np.where(weights > 0, values, 0.0)
        mean = np.sum(weights * values, axis=1)
        return mean, np.sqrt(np.sum(weights * (values - mean[:, None]) ** 2, axis=1))

    def shortest(self, level: float) -> Interval:
        """Return the shortest interval that has this probability."""
        width = lambda below: self.quantile(below + level) - self.quantile(below)
        below = _minimise(width, np.linspace(0, 1 - level, 9)[:, None])
        return Interval(self.quantile(below), self.quantile(below + level))

    def best_estimate(self, loss: Loss) -> np.ndarray:
        """Return the estimate with the least expected ``loss(estimate, truth)``."""
        values, weights = self.points()
        risk = functools.partial(expected_loss, loss, values, weights)
        candidates = [self.quantile(probability) for probability in np.linspace(1e-9, 1 - 1e-9, 65)]
        heaviest = np.take_along_axis(values, weights.argmax(axis=1)[:, None], axis=1)[:, 0]
        return _minimise(risk, np.sort([*candidates, heaviest], axis=0))


class Draws(Marginal):
    """Random draws of shape ``(row, draw)``; ArviZ finds the regions."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        return self.values, np.broadcast_to(1 / self.values.shape[1], self.values.shape)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self.values.mean(axis=1), self.values.std(axis=1, ddof=1)

    def quantile(self, probability: Any) -> np.ndarray:
        return _arviz().quantile(self.values, probability, axis=-1)

    def rank(self, value: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        below, tied = (np.sum(compare(self.values, value[:, None]), axis=1) for compare in (np.less, np.equal))
        return (below + uniform * (tied + 1)) / (self.values.shape[1] + 1)

    def shortest(self, level: float) -> Interval:
        low, high = np.moveaxis(_arviz().hdi(self.values, level, axis=-1, method="nearest"), -1, 0)
        return Interval(low, high)

    def pieces(self, level: float) -> np.ndarray:
        if np.all(self.values == np.round(self.values)):
            return Atoms(*self.points()).pieces(level)
        # The method "multimodal" misses most of the probability when a tail is heavy.
        found = _arviz().hdi(self.values, level, axis=-1, method="multimodal_sample", max_modes=self.values.shape[1])
        return np.stack([padded(_without_slivers(*row)) for row in zip(found, self.values, strict=True)])


class Weighted(Marginal):
    """A continuous distribution known by the many nodes of a quadrature rule, of shape ``(row, node)``."""

    def __init__(self, values: np.ndarray, weights: np.ndarray) -> None:
        self.values, self.weights = values, weights

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        return self.values, self.weights

    @functools.cached_property
    def _sorted(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each row's values that have any weight, in order, and their weights."""
        rows = [(values[weights > 0], weights[weights > 0]) for values, weights in zip(*self.points(), strict=True)]
        return [(values[order], weights[order]) for values, weights in rows for order in [np.argsort(values)]]

    @functools.cached_property
    def _cumulative(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(values, np.cumsum(weights) - weights / 2) for values, weights in self._sorted]

    def quantile(self, probability: Any) -> np.ndarray:
        rows = zip(np.broadcast_to(probability, len(self.values)), self._cumulative, strict=True)
        return np.array([np.interp(p, cumulative, values) for p, (values, cumulative) in rows])

    def rank(self, value: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        shares = (self.values < value[:, None]) + uniform[:, None] * (self.values == value[:, None])
        return np.sum(self.weights * shares, axis=1)

    def pieces(self, level: float) -> np.ndarray:
        evenly = (np.arange(4096) + 0.5) / 4096
        return Draws(np.stack([np.interp(evenly, below, values) for values, below in self._cumulative])).pieces(level)


class Atoms(Weighted):
    """A discrete distribution. Its regions hold at least the level asked for.

    ``is_cut`` marks the rows whose values go on, with some probability, beyond those listed.
    """

    is_cut: Any = False

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and standard deviation, infinite where the last doubling of a cut range still adds 1%."""
        mean, sd = super().moments()
        if not np.any(self.is_cut):
            return mean, sd
        sizes = np.abs(self.values)
        outer = self.weights * (sizes >= sizes.max(axis=1, keepdims=True) / 2)
        grows = lambda power: self.is_cut & (np.sum(outer * power, 1) > 0.01 * np.sum(self.weights * power, 1))
        below, above = (np.where(grows(np.maximum(side * self.values, 0)), np.inf, 0.0) for side in (-1, 1))
        with np.errstate(invalid="ignore"):
            return mean + above - below, np.where(grows(sizes**2), np.inf, sd)

    @functools.cached_property
    def _cumulative(self) -> list[tuple[np.ndarray, np.ndarray]]:
        merged = [(np.unique(values, return_inverse=True), weights) for values, weights in self._sorted]
        return [(values, np.cumsum(np.bincount(places, weights))) for (values, places), weights in merged]

    def quantile(self, probability: Any) -> np.ndarray:
        rows = zip(np.broadcast_to(probability, len(self.values)), self._cumulative, strict=True)
        return np.array([values[min(_reaching(cumulative, p), len(values) - 1)] for p, (values, cumulative) in rows])

    def shortest(self, level: float) -> Interval:
        ends = []
        for values, cumulative in self._cumulative:
            before = np.concatenate([[0.0], cumulative[:-1]])
            last = _reaching(cumulative, before + level)
            first = np.flatnonzero(last < len(values))
            last = last[first]
            best = np.lexsort([before[first] - cumulative[last], values[last] - values[first]])[0]
            ends.append((values[first[best]], values[last[best]]))
        return Interval(*np.transpose(ends))

    def pieces(self, level: float) -> np.ndarray:
        regions = []
        for values, cumulative in self._cumulative:
            masses = np.diff(cumulative, prepend=0.0)
            order = np.argsort(-masses, kind="stable")
            kept = np.sort(order[: _reaching(np.cumsum(masses[order]), level) + 1])
            runs = np.split(kept, np.flatnonzero(np.diff(kept) > 1) + 1)
            regions.append(padded(np.array([values[run[[0, -1]]] for run in runs])))
        return np.stack(regions)


def expected_loss(loss: Loss, values: np.ndarray, weights: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    """Return the mean loss of each row's estimate over its weighted values."""
    losses = np.asarray(loss(estimate[:, None], values), float)
    return np.sum(weights * np.where(weights > 0, losses, 0.0), axis=1)


def _arviz() -> Any:
    from arviz_stats.base import array_stats

    return array_stats


def _reaching(cumulative: np.ndarray, probability: Any) -> Any:
    """The first position at which a cumulative probability reaches ``probability``, but for rounding."""
    return np.searchsorted(cumulative, probability - 1e-12)


def _without_slivers(pieces: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Join each piece that holds under 1% of the draws to its nearest neighbour: it is the density estimate's noise."""
    pieces = pieces[~np.isnan(pieces[:, 0])]
    pieces, draws = pieces[np.argsort(pieces[:, 0])], np.sort(draws)
    while len(pieces) > 1:
        held = np.searchsorted(draws, pieces[:, 1], side="right") - np.searchsorted(draws, pieces[:, 0])
        least = held.argmin()
        if held[least] >= 0.01 * len(draws):
            break
        gaps = np.concatenate([[np.inf], pieces[1:, 0] - pieces[:-1, 1], [np.inf]])
        pieces = _joined(pieces, least - (gaps[least] < gaps[least + 1]))
    return pieces


def _joined(pieces: np.ndarray, first: int) -> np.ndarray:
    return np.delete(pieces, [2 * first + 1, 2 * first + 2]).reshape(-1, 2)


def padded(pieces: np.ndarray) -> np.ndarray:
    """Exactly `MOST_PIECES` rows: the narrowest gaps are closed, or NaN is added."""
    while len(pieces) > MOST_PIECES:
        pieces = _joined(pieces, int(np.argmin(pieces[1:, 0] - pieces[:-1, 1])))
    return np.pad(pieces, ((0, MOST_PIECES - len(pieces)), (0, 0)), constant_values=np.nan)


def _minimise(function: Callable[[np.ndarray], np.ndarray], candidates: np.ndarray) -> np.ndarray:
    """Minimise for each row, by golden section around the best of the ordered ``(candidate, row)`` values."""
    heights = np.stack([function(candidate) for candidate in candidates])
    candidates, rows = np.broadcast_to(candidates, heights.shape), np.arange(heights.shape[1])
    best = candidates[np.where(np.isnan(heights), np.inf, heights).argmin(axis=0), rows]
    low = np.max(candidates, axis=0, where=candidates < best, initial=-np.inf).clip(candidates[0])
    high = np.min(candidates, axis=0, where=candidates > best, initial=np.inf).clip(max=candidates[-1])
    inner = low + _GOLDEN * (high - low)
    height = function(inner)
    for _ in range(36):  # `inner` stays nearer to `high`, so the two ends trade places as they close in.
        trial = high + _GOLDEN * (low - high)
        trial_height = function(trial)
        is_better = trial_height < height
        low, high = np.where(is_better, low, high), np.where(is_better, inner, trial)
        inner, height = np.where(is_better, trial, inner), np.where(is_better, trial_height, height)
    return np.where(height < np.fmin.reduce(heights, axis=0), inner, best)
