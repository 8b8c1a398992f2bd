"""What a study keeps of each replication."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from jaxest.inference.interval import Interval

Values = dict[str, np.ndarray]

_ARRAYS = ("params", "se", "status", "intervals", "ranks")


@dataclass(frozen=True)
class Estimates:
    """One estimator's answers at one design point. Every array starts with an axis of replications.

    Attributes
    ----------
    params, se : dict of str to numpy.ndarray
    status : numpy.ndarray
    intervals : dict
        Each interval method's label to an `Interval` by parameter.
    ranks : dict of str to numpy.ndarray
        For a posterior of a truth drawn from a prior, the posterior probability below the truth.
    seconds : float
        The time for one estimate, without its intervals.
    error : str
        The first exception that a plain function raised.
    """

    params: Values
    se: Values
    status: np.ndarray
    intervals: dict[str, dict[str, Interval]]
    ranks: Values = field(default_factory=dict)
    seconds: float = 0.0
    error: str = ""


class Collector:
    """Lays blocks' `Estimates` end to end as they arrive, so that memory never holds them twice."""

    estimates: Estimates

    def __init__(self, count: int) -> None:
        self._count, self._filled, self._timed = count, 0, 0

    def add(self, part: Estimates) -> None:
        """Append the next block. The first one's time counts only if it is alone, as it includes compilation."""
        size = len(part.status)
        if not self._filled:
            self.estimates = replace(part, **{name: self._allocate(getattr(part, name)) for name in _ARRAYS})
        else:
            self._timed += size
            seconds = self.estimates.seconds + (part.seconds - self.estimates.seconds) * size / self._timed
            self.estimates = replace(self.estimates, seconds=seconds, error=self.estimates.error or part.error)
        for name in _ARRAYS:
            jax.tree.map(self._put, getattr(self.estimates, name), getattr(part, name))
        self._filled += size

    def _allocate(self, like: Any) -> Any:
        if isinstance(like, dict):  # JAX's own tree map would sort the names.
            return {name: self._allocate(value) for name, value in like.items()}
        return jax.tree.map(lambda array: np.empty((self._count, *array.shape[1:]), array.dtype), like)

    def _put(self, whole: np.ndarray, part: np.ndarray) -> None:
        np.copyto(whole[self._filled : self._filled + len(part)], part, casting="safe")
