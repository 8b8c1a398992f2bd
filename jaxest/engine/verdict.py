"""`Maximum`: where each dataset's objective is greatest, and what kind of place that is."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxest.engine.newton import Solution
from jaxest.engine.status import Status

_NOT_CONVERGED = np.int8(Status.NOT_CONVERGED)


class Role(enum.IntEnum):
    """What became of one coordinate."""

    REGULAR = 0
    EDGE = 1  # At an end of its constraint.
    WALL = 2  # At an end of the support, which it moves.
    KINK = 3
    RUNAWAY = 4
    FLAT = 5


@dataclasses.dataclass(frozen=True, eq=False)
class Maximum:
    """The outcome for each dataset of a problem. Its arrays lead with the datasets, and are filled in as work goes on.

    Attributes
    ----------
    theta
        Infinite at an edge or where it runs away, and NaN where it is undetermined.
    anchor
        The last iterate, which is finite, and whose value is within rounding of a finite supremum.
    origin
        Where the climb to it began; NaN stands for the family's own start.
    value
        The supremum.
    covariance
        Of θ, with NaN for coordinates that have no standard error.
    given
        The problem's given values, with the integer estimates among them.
    """

    theta: np.ndarray
    anchor: np.ndarray
    origin: np.ndarray
    value: np.ndarray
    covariance: np.ndarray
    status: np.ndarray
    roles: np.ndarray
    iterations: np.ndarray
    given: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, solution: Solution, origin: np.ndarray, given: Mapping[str, np.ndarray]) -> Maximum:
        """Accept what the solver verified; the rest is NOT_CONVERGED until more is known."""
        status = (~solution.converged | solution.is_collinear | solution.is_exhausted) * _NOT_CONVERGED
        theta, roles = solution.theta, np.zeros(solution.theta.shape, np.int8)
        arrays = solution.value, solution.covariance, status, roles, solution.iterations
        return cls(theta, theta.copy("K"), origin.copy("F"), *arrays, given)

    @classmethod
    def empty(cls, count: int, size: int, given: Mapping[str, np.ndarray]) -> Maximum:
        """Return room for outcomes, to be filled by `put`."""
        theta, anchor, origin = np.empty((3, count, size))
        status, roles = np.empty(count, np.int8), np.empty((count, size), np.int8)
        return cls(
            theta, anchor, origin, np.empty(count), np.empty((count, size, size)), status, roles, np.empty(count), given
        )

    def has_trouble(self) -> bool:
        """Return whether any outcome is other than a smooth maximum in the interior."""
        return bool(np.count_nonzero(self.status) or np.count_nonzero(self.roles))

    def take(self, index: Any) -> Maximum:
        """Return the outcome for some of the datasets."""
        index = np.ravel(index)
        arrays = {name: array[index] for name, array in vars(self).items() if name != "given"}
        return Maximum(**arrays, given={name: array[index] for name, array in self.given.items()})

    def put(self, index: np.ndarray, other: Maximum) -> None:
        """Overwrite the outcome at ``index``, but for the given values."""
        for name, array in vars(self).items():
            if name != "given":
                array[index] = getattr(other, name)

    def settle(self, index: np.ndarray, status: Any, roles: Any, direction: Any = 0.0) -> None:
        """Record a verdict. Coordinates at an edge or running away go to infinity in ``direction``."""
        roles = np.broadcast_to(roles, self.theta[index].shape)
        is_gone = (roles == Role.EDGE) | (roles == Role.RUNAWAY)
        theta = np.where(is_gone, np.copysign(np.inf, direction), self.anchor[index])
        self.status[index], self.roles[index] = status, roles
        # On a flat ridge any point is as good as another. Beside one that runs away, there is no such point.
        self.theta[index] = np.where(
            (roles == Role.FLAT) & (self.status[index, None] == Status.NO_MAXIMUM), np.nan, theta
        )
        has_error = (roles == Role.REGULAR) | (roles == Role.KINK)
        self.covariance[index] = np.where(has_error[:, :, None] & has_error[:, None, :], self.covariance[index], np.nan)
