"""Checks of the counts and seeds that many functions take."""

import numbers
from typing import Any

import numpy as np


def check_count(argument: str, value: Any, least: int = 1) -> None:
    """Raise unless ``value`` is a whole number that is large enough."""
    if not isinstance(value, numbers.Integral) or value < least:
        raise ValueError(f"{argument}={value!r} must be a whole number, {least} or more.")


def seed_sequence(seed: Any) -> np.random.SeedSequence:
    """Return the root of the random streams for a user's ``seed``, which is None for a fresh one."""
    if seed is not None:
        check_count("seed", seed, least=0)
    return np.random.SeedSequence(seed)
