"""An interval's two ends, and the options that every kind of interval takes."""

import math
import numbers
from collections.abc import Collection
from typing import Any, NamedTuple, TypeVar

import numpy as np

Option = TypeVar("Option")
Tails = tuple[float, float]

DEFAULT_LEVEL = 0.95


class Interval(NamedTuple):
    """The ends of an interval, or of one interval per dataset.

    Attributes
    ----------
    low, high : numpy.ndarray
        Each has the shape of the estimate. An open end is infinite, or the edge of the parameter's range.
    """

    low: np.ndarray
    high: np.ndarray

    def __repr__(self) -> str:
        low, high = (repr(end) if np.ndim(end) else repr(float(end)) for end in self)
        return f"Interval(low={low}, high={high})"


def choose(argument: str, value: Option, allowed: Collection[Option]) -> Option:
    """Return ``value``, or raise an error that lists what is allowed for the argument."""
    if value not in list(allowed):
        raise ValueError(f"{argument}={value!r} is not known; use one of {', '.join(map(repr, allowed))}.")
    return value


def tail_probabilities(level: float = DEFAULT_LEVEL, side: str = "two-sided", tails: Tails | None = None) -> Tails:
    """Return the probabilities of missing below and above an interval; 0 is an open end.

    Parameters
    ----------
    level : float
        The coverage, strictly between 0 and 1.
    side : {"two-sided", "lower", "upper"}
        ``"lower"`` gives a lower bound and ``"upper"`` an upper bound.
    tails : (float, float), optional
        The two probabilities themselves, in place of ``level`` and ``side``.
    """
    if not (_is_number(level) and 0 < level < 1):
        meant = level / 100 if _is_number(level) and 1 < level < 100 else DEFAULT_LEVEL
        raise ValueError(f"level={level!r} must be a number strictly between 0 and 1, such as {meant:g}.")
    choose("side", side, ("two-sided", "lower", "upper"))
    if tails is None:
        miss = 1 - float(level)
        return {"two-sided": (miss / 2, miss / 2), "lower": (miss, 0.0), "upper": (0.0, miss)}[side]
    is_pair = np.iterable(tails) and len(tails) == 2 and all(map(_is_number, tails))
    if not (is_pair and min(tails) >= 0 and 0 < sum(tails) < 1):
        raise ValueError(
            f"tails={tails!r} must be two probabilities whose sum is strictly between 0 and 1, such as (0.01, 0.04)."
        )
    if side != "two-sided":
        raise ValueError(f"tails={tails!r} and side={side!r} both place the ends; give only one of them.")
    if level != DEFAULT_LEVEL and not math.isclose(1 - level, sum(tails)):
        raise ValueError(f"tails={tails!r} mean a level of {1 - sum(tails):g}, not level={level!r}; give only one.")
    return float(tails[0]), float(tails[1])


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) or (getattr(value, "shape", None) == () and value.dtype.kind == "f")
