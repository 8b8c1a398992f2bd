"""Bisection over all the floats."""

from collections.abc import Callable

import numpy as np


def first_float_where(holds: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Return where a condition turns true for good. It bisects the ranks of the floats, so units do not matter."""
    as_float = lambda rank: np.copysign(np.abs(rank).view(float), rank)
    high = np.full(shape, np.inf).view(np.int64)
    low = -high
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        is_past = holds(as_float(middle))
        low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)
    return as_float(high)
