"""Measures of an estimator's performance, each with its Monte Carlo standard error."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxest.inference.interval import Interval, choose

Loss = Callable[[np.ndarray, np.ndarray], Any]

_LOSSES: dict[str, Loss] = {
    "squared": lambda estimate, truth: (estimate - truth) ** 2,
    "absolute": lambda estimate, truth: np.abs(estimate - truth),
}


class Measure(NamedTuple):
    """A value and its Monte Carlo standard error."""

    value: float
    mcse: float


UNKNOWN = Measure(math.nan, math.nan)


class Averager:
    """Averages over the replications that are ``used``. With ``probabilities`` they are outcomes, and it is exact."""

    def __init__(self, used: np.ndarray, probabilities: np.ndarray | None) -> None:
        used = used if probabilities is None else used & (probabilities > 0)
        self._used = None if used.all() else used
        self._weights = None if probabilities is None else self.select(probabilities)
        self.count = int(np.count_nonzero(used))

    @property
    def denominator(self) -> float:
        """The number of replications used, or the probability of the outcomes used."""
        return self.count if self._weights is None else float(self._weights.sum())

    def select(self, values: np.ndarray) -> np.ndarray:
        """Return the used ones of values with one entry per replication."""
        return values if self._used is None else values[self._used]

    def mean(self, selected: np.ndarray) -> Measure:
        """Return the mean of selected values."""
        if not self.count:
            return UNKNOWN
        if self._weights is not None:
            return Measure(float(self._weights @ selected / self.denominator), 0.0)
        mean = selected.mean()
        deviations = selected - mean
        squares = np.einsum("i,i", deviations, deviations)
        return Measure(
            float(mean), math.sqrt(squares / (self.count * (self.count - 1))) if self.count > 1 else math.nan
        )

    def variance(self, selected: np.ndarray, mean: float) -> Measure:
        """Return the variance of selected values. Its error comes from their fourth moment, not from normality."""
        spread = self.mean((selected - mean) ** 2)
        factor = 1.0 if self._weights is not None else self.count / (self.count - 1) if self.count > 1 else math.nan
        return Measure(spread.value * factor, spread.mcse * factor)

    def ratio(self, numerators: np.ndarray, denominators: np.ndarray) -> Measure:
        """Return the ratio of the means of paired values, with its error by the delta method."""
        below = np.float64(self.mean(denominators).value)
        ratio = self.mean(numerators).value / below
        return Measure(float(ratio), float(self.mean(numerators - ratio * denominators).mcse / abs(below)))


def accuracy(over: Averager, errors: np.ndarray) -> dict[str, Measure]:
    """Return the bias, variance and mean squared error of selected errors."""
    bias = over.mean(errors)
    return {"bias": bias, "variance": over.variance(errors, bias.value), "mse": over.mean(errors**2)}


def coverage(over: Averager, interval: Interval, truth: np.ndarray) -> dict[str, Measure]:
    """Return how often intervals hold the truth, lie wholly below or above it, and how wide they are."""
    low, high, truth = map(over.select, (*interval, truth))
    is_below, is_above = high < truth, low > truth
    return {
        "coverage": over.mean(~(is_below | is_above)),
        "too_low": over.mean(is_below),
        "too_high": over.mean(is_above),
        "width": over.mean(high - low),
    }


def efficiency(bound: float, mse: Measure) -> Measure:
    """Return the Cramér-Rao bound over the mean squared error."""
    if not mse.value > 0:
        return UNKNOWN
    return Measure(bound / mse.value, bound / mse.value * mse.mcse / mse.value)


def losses(loss: str | Loss, estimates: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return the loss of each estimate."""
    function = loss if callable(loss) else _LOSSES[choose("loss", loss, _LOSSES)]
    values = np.asarray(function(estimates, truth), float)
    if values.shape != estimates.shape:
        raise ValueError(
            f"loss returned shape {values.shape} for {len(estimates)} estimates. It takes arrays of estimates and "
            "truths, and returns one loss for each."
        )
    return values


def as_columns(measures: dict[str, Measure]) -> dict[str, float]:
    """Return ``name`` and ``name_mcse`` for each measure."""
    return {
        name + suffix: x for name, measure in measures.items() for suffix, x in zip(("", "_mcse"), measure, strict=True)
    }
