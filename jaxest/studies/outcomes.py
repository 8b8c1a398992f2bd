"""Number every possible dataset of discrete observations, and give the probability of each."""

import functools
import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Sequences:
    """Every sequence of ``n`` observations that each take one of ``size`` values."""

    size: int
    n: int

    @property
    def count(self) -> int:
        """The number of datasets."""
        return self.size**self.n

    @property
    def log_count(self) -> float:
        """The log of `count`, which is quick to find however large that is."""
        return self.n * math.log(self.size)

    def datasets(self, numbers: np.ndarray) -> np.ndarray:
        """Return which value each observation takes in the datasets with these numbers."""
        return numbers[:, None] // self.size ** np.arange(self.n)[::-1] % self.size

    def probabilities(self, log_chances: np.ndarray) -> np.ndarray:
        """Return each dataset's probability, from the log-probabilities of shape ``(n or 1, size)``."""
        rows = np.broadcast_to(log_chances, (self.n, self.size))
        return np.exp(functools.reduce(lambda earlier, row: np.add.outer(earlier, row).ravel(), rows))


@dataclass(frozen=True)
class Multisets:
    """Like `Sequences`, with one sorted dataset standing for all its orders.

    They are numbered by their largest value first, so those with values up to j are a prefix of the list.
    """

    size: int
    n: int

    @property
    def count(self) -> int:
        return math.comb(self.size + self.n - 1, self.n)

    @property
    def log_count(self) -> float:
        return math.lgamma(self.size + self.n) - math.lgamma(self.n + 1) - math.lgamma(self.size)

    @functools.cached_property
    def _prefixes(self) -> list[np.ndarray]:
        """Entry [k][j] is the number of multisets of k observations with values up to j."""
        prefixes = [np.ones(self.size, int)]
        for _ in range(self.n):
            prefixes.append(np.cumsum(prefixes[-1]))
        return prefixes

    def datasets(self, numbers: np.ndarray) -> np.ndarray:
        values = np.empty((len(numbers), self.n), int)
        for length in range(self.n, 0, -1):
            values[:, length - 1] = largest = np.searchsorted(self._prefixes[length], numbers, "right")
            numbers = numbers - np.append(0, self._prefixes[length])[largest]
        return values

    def probabilities(self, log_chances: np.ndarray) -> np.ndarray:
        logs, largest, ties = np.zeros(1), np.full(1, -1), np.zeros(1)
        for length, counts in enumerate(self._prefixes[:-1], start=1):
            added = np.repeat(np.arange(self.size), counts)
            shorter = np.arange(len(added)) - np.repeat(np.cumsum(counts) - counts, counts)
            largest, ties = added, np.where(largest[shorter] == added, ties[shorter], 0) + 1
            logs = logs[shorter] + log_chances[0, added] + np.log(length / ties)  # The multinomial coefficient grows.
        return np.exp(logs)
