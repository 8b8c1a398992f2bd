"""Counter-based random bits, in integer arithmetic that NumPy and JAX share."""

from typing import Any

import numpy as np

INCREMENT = np.uint64(0x9E3779B97F4A7C15)  # From one state to the next.


def split_mix(words: Any) -> Any:
    """Turn evenly spaced states into random bits, in place: SplitMix64 (Steele, Lea and Flood, 2014)."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= words >> shift
        words *= np.uint64(multiplier)
    words ^= words >> 31
    return words
