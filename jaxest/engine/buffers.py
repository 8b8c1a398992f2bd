"""Host memory for a call's inputs. It is kept between calls, as fresh pages cost more than the copy into them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from jaxest.engine.threads import core_count, run_all

BYTES_PER_CALL = 12 << 20
_ALIGNMENT = 64  # XLA reads a host array in place if it starts at a multiple of this.
_KEPT_BYTES, _PAGE_BYTES = 2 * BYTES_PER_CALL, 1 << 12


class Memory(NamedTuple):
    """Pages, with each borrower's arrays in them, so that both are freed if a call fails and never gives them back."""

    pages: np.ndarray
    views: WeakKeyDictionary[Buffers, list[np.ndarray]]


_spare: list[Memory] = []


class Buffers:
    """Lends sets of arrays, each with ``count`` rows of one of ``specs``."""

    def __init__(self, count: int, specs: Sequence[Any]) -> None:
        self._layouts = [((count, *spec.shape), spec.dtype) for spec in specs]
        sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in self._layouts]
        *self._starts, end = np.cumsum([0, *(size + -size % _ALIGNMENT for size in sizes)]).tolist()
        self._bytes = end + _ALIGNMENT

    def borrow(self) -> tuple[Memory, list[np.ndarray]]:
        """Return some memory that no other call is using, and the arrays in it."""
        try:
            memory = _spare.pop() if self._bytes <= _KEPT_BYTES else Memory(_mapped(self._bytes), WeakKeyDictionary())
        except IndexError:
            memory = Memory(np.empty(_KEPT_BYTES, np.uint8), WeakKeyDictionary())
        if self not in memory.views:
            memory.views[self] = self._arrays_in(memory.pages)
        return memory, memory.views[self].copy()

    def give_back(self, memory: Memory) -> None:
        """Let other calls have memory that XLA has finished reading."""
        if self._bytes <= _KEPT_BYTES:
            _spare.append(memory)

    def _arrays_in(self, memory: np.ndarray) -> list[np.ndarray]:
        first = -memory.ctypes.data % _ALIGNMENT
        return [np.ndarray(*layout, memory, first + at) for layout, at in zip(self._layouts, self._starts, strict=True)]


def _mapped(size: int) -> np.ndarray:
    """Have all cores touch the fresh pages."""
    memory = np.empty(size, np.uint8)
    run_all(lambda pages: pages.fill(0), np.array_split(memory[::_PAGE_BYTES], core_count()), "allocating")
    return memory
