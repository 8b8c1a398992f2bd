"""Censoring schemes: what is recorded of simulated values. Public as ``jx.censoring``."""

import abc
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpyro.distributions import Distribution

from jaxest.distributions import catalogue
from jaxest.model.arguments import check_count
from jaxest.model.devices import library_of
from jaxest.model.origin import INTERVAL, LEFT, RIGHT, UPPER, Y

__all__ = ["Fixed", "Inspections", "Random", "Scheme", "TypeII"]

Columns = dict[str, np.ndarray]


class Scheme(abc.ABC):
    """A rule that turns complete values into censored ones."""

    @abc.abstractmethod
    def record(self, y: np.ndarray, rng: np.random.Generator) -> Columns:
        """Return the response and censoring columns for a NumPy or JAX array of shape ``(datasets, n)``."""


@dataclass(frozen=True, kw_only=True)
class Fixed(Scheme):
    """Censoring at limits known beforehand (type I).

    Parameters
    ----------
    right : float or array of shape (n,), optional
        The end of the test: larger values are right-censored there.
    left : float or array of shape (n,), optional
        A detection limit: values up to it are left-censored there.
    """

    right: Any = None
    left: Any = None

    def __post_init__(self) -> None:
        low, high = -np.inf if self.left is None else self.left, np.inf if self.right is None else self.right
        if (self.left is None and self.right is None) or not np.all(np.less(low, high)):
            raise ValueError(f"{self!r} needs a number for right=, for left=, or for both with left below right.")

    def record(self, y: np.ndarray, rng: np.random.Generator) -> Columns:
        columns = {Y: y}
        for key, limit, is_beyond in ((RIGHT, self.right, operator.gt), (LEFT, self.left, operator.le)):
            if limit is None:
                continue
            if np.shape(limit) not in ((), y.shape[1:]):
                raise ValueError(
                    f"The censoring limits have shape {np.shape(limit)}, but a dataset has {y.shape[1]} observations. "
                    "Give one number, or one per observation."
                )
            columns[key] = is_beyond(y, np.asarray(limit))
            columns[Y] = library_of(y).where(columns[key], np.asarray(limit), columns[Y])
        return columns


@dataclass(frozen=True)
class TypeII(Scheme):
    """A test that stops at a given failure; the units still running are right-censored then.

    Parameters
    ----------
    failures : int
        The number of failures to wait for. Values that tie with the last are seen too.
    """

    failures: int

    def __post_init__(self) -> None:
        check_count("failures", self.failures)

    def record(self, y: np.ndarray, rng: np.random.Generator) -> Columns:
        if self.failures > y.shape[1]:
            raise ValueError(f"failures={self.failures} exceeds the {y.shape[1]} units on test. Wait for fewer.")
        return _ended(y, library_of(y).partition(y, self.failures - 1, axis=1)[:, self.failures - 1, None])


@dataclass(frozen=True)
class Random(Scheme):
    """Right-censoring at an independent random time for each observation.

    Parameters
    ----------
    times : numpyro.distributions.Distribution
        The distribution of the censoring times, such as ``dist.Uniform(0, 200)``.
    """

    times: Distribution

    def __post_init__(self) -> None:
        if not isinstance(self.times, Distribution) or self.times.shape():
            raise TypeError(
                f"times={self.times!r} must be a scalar NumPyro distribution, such as dist.Uniform(0, 200)."
            )

    def record(self, y: np.ndarray, rng: np.random.Generator) -> Columns:
        return _ended(y, catalogue.draw(self.times, rng, y.shape))


@dataclass(frozen=True)
class Inspections(Scheme):
    """Interval censoring: it is known only between which two inspections each value lies.

    Parameters
    ----------
    times : sequence of float
        Increasing times. Values up to the first are left-censored, and values past the last right-censored.
    """

    times: Any

    def __post_init__(self) -> None:
        times = np.asarray(self.times, float)
        if times.ndim != 1 or not times.size or not np.isfinite(times).all() or (np.diff(times) <= 0).any():
            raise ValueError(f"times={self.times!r} must be a list of finite, increasing inspection times.")

    def record(self, y: np.ndarray, rng: np.random.Generator) -> Columns:
        xp = library_of(y)
        times = xp.asarray(np.asarray(self.times, float))
        following = xp.searchsorted(times, y)
        is_left, is_right = following == 0, following == len(times)
        lower, upper = times[xp.maximum(following - 1, 0)], times.take(following, mode="clip")
        return {Y: lower, UPPER: upper, LEFT: is_left, RIGHT: is_right, INTERVAL: ~(is_left | is_right)}


def _ended(y: np.ndarray, end: np.ndarray) -> Columns:
    return {Y: library_of(y).minimum(y, end), RIGHT: y > end}
