"""Which rows make up each resample.

Rows are a pure function of a dataset's stream and the resample's number, in integer arithmetic that NumPy
and JAX share. So the answer depends neither on how the work is split nor on how the statistic is written.
"""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import jax
import numpy as np

from jaxest.model.arguments import seed_sequence
from jaxest.numerics.splitmix import INCREMENT, split_mix

_LOW_HALF = np.uint64(0xFFFFFFFF)
_MOST_ROWS_FOR_HALF_WORDS = 1 << 16


def streams_for(seed: Any, count: int) -> np.ndarray:
    """Return where each dataset's random stream starts; a longer batch begins with the same streams."""
    return seed_sequence(seed).generate_state(count, np.uint64)


@dataclass(frozen=True)
class Redraw:
    """``count`` resamples, each drawing every sample's rows with replacement."""

    sizes: tuple[int, ...]
    count: int

    @property
    def lengths(self) -> tuple[int, ...]:
        """The number of rows of each sample in a resample."""
        return self.sizes

    def keys(self, streams: Any, resamples: Any) -> Any:
        """Return what `rows` needs to know of each resample: the state at which its part of the stream starts."""
        return streams + resamples.astype(np.uint64) * np.uint64(sum(self.sizes)) * INCREMENT

    def rows(self, xp: ModuleType, keys: Any) -> list[Any]:
        """Return each sample's rows, with shape ``(resample, row)``."""
        return [_draw(xp, keys, sum(self.sizes[:sample]), size) for sample, size in enumerate(self.sizes)]


@dataclass(frozen=True)
class LeaveOut:
    """One resample for each run of ``removed`` rows of one sample; with none removed, the data themselves."""

    sizes: tuple[int, ...]
    sample: int = 0
    removed: int = 0

    @property
    def count(self) -> int:
        """The number of resamples. The last run overlaps the one before it if the rows do not divide evenly."""
        return -(-self.sizes[self.sample] // self.removed) if self.removed else 1

    @property
    def lengths(self) -> tuple[int, ...]:
        """The number of rows of each sample in a resample."""
        return tuple(size - self.removed * (sample == self.sample) for sample, size in enumerate(self.sizes))

    def keys(self, streams: Any, resamples: Any) -> Any:
        """Return what `rows` needs to know of each resample: the first row that it leaves out."""
        return (resamples * self.removed).clip(max=self.lengths[self.sample])

    def rows(self, xp: ModuleType, keys: Any) -> list[Any]:
        """Return each sample's rows, with shape ``(resample, row)``."""
        rows = [xp.broadcast_to(xp.arange(length), (len(keys), length)) for length in self.lengths]
        rows[self.sample] = rows[self.sample] + self.removed * (rows[self.sample] >= keys[:, None])
        return rows


Scheme = Redraw | LeaveOut


def _draw(xp: ModuleType, keys: Any, first_word: int, n: int) -> Any:
    """Draw n of n rows by scaling random bits. Each row's chance is 1/n to within a factor 1 ± 2⁻¹⁶, at worst."""
    halves = n <= _MOST_ROWS_FOR_HALF_WORDS
    counters = xp.arange(first_word, first_word + ((n + 1) // 2 if halves else n), dtype=np.uint64)
    words = split_mix(keys[:, None] + counters * INCREMENT)
    if xp is not np:
        words = jax.lax.optimization_barrier(words)  # Or XLA mixes the bits again for each half.
    high, low = (words >> 32) * np.uint64(n), (words & _LOW_HALF) * np.uint64(n) >> 32
    if not halves:
        return ((high + low) >> 32).astype(np.uint32)
    return xp.concatenate([(high >> 32).astype(np.uint32), low[:, : n // 2].astype(np.uint32)], axis=1)
