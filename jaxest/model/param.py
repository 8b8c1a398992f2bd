"""`Param`: the range and shape of one parameter."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpyro.distributions import constraints
from numpyro.distributions.constraints import Constraint

_INTERVALS = (constraints.interval, constraints.greater_than, constraints.less_than, type(constraints.real))


@dataclass(frozen=True, init=False)
class Param:
    """A parameter with a shape.

    Parameters
    ----------
    constraint : numpyro.distributions.constraints.Constraint
        The values that it may take. A scalar constraint applies to every entry.
    shape : int or tuple of int
        Its shape in one dataset.
    """

    constraint: Constraint
    shape: tuple[int, ...]

    def __init__(self, constraint: Constraint = constraints.real, shape: int | Sequence[int] = ()) -> None:
        if not isinstance(constraint, Constraint):
            raise TypeError(
                f"constraint={constraint!r} is not a NumPyro constraint. Use one such as constraints.positive, "
                "and give a shape by name, as in jx.Param(shape=3)."
            )
        sizes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else (shape,)))
        if min(sizes, default=1) < 1:
            raise ValueError(f"shape={shape!r} must hold positive sizes.")
        if len(sizes) < constraint.event_dim:
            raise ValueError(
                f"{constraint} constrains arrays with {constraint.event_dim} axes, but shape={shape!r}. "
                f"Give the shape, as in jx.Param(constraint, shape={(3,) * constraint.event_dim})."
            )
        while isinstance(constraint, constraints.independent):
            constraint = constraint.base_constraint
        object.__setattr__(self, "constraint", constraint)
        object.__setattr__(self, "shape", sizes)

    @classmethod
    def between(cls, low: Any, high: Any, shape: Sequence[int] = (), is_integer: bool = False) -> "Param":
        """Return the parameter with these `ends`."""
        has_low, has_high = np.isfinite(low).all(), np.isfinite(high).all()
        if is_integer:
            return cls(constraints.integer_interval(low, high), shape)
        if has_low and has_high:
            return cls(constraints.interval(low, high), shape)
        one_sided = constraints.greater_than(low) if has_low else constraints.less_than(high)
        return cls(one_sided if has_low or has_high else constraints.real, shape)

    @property
    def size(self) -> int:
        """The number of entries."""
        return math.prod(self.shape)

    @property
    def is_integer(self) -> bool:
        """Whether it takes whole numbers only."""
        return bool(self.constraint.is_discrete)

    @cached_property
    def is_interval(self) -> bool:
        """Whether each entry ranges over an interval, whatever the others are."""
        return isinstance(self.constraint, _INTERVALS)

    @property
    def is_ordered(self) -> bool:
        """Whether it is an increasing vector of real numbers."""
        return isinstance(self.constraint, type(constraints.ordered_vector))

    @cached_property
    def ends(self) -> tuple[Any, Any]:
        """The least and greatest value of each entry, which may be infinite."""
        if isinstance(self.constraint, type(constraints.simplex) | type(constraints.boolean)):
            return 0.0, 1.0
        low, high = getattr(self.constraint, "lower_bound", -np.inf), getattr(self.constraint, "upper_bound", np.inf)
        return np.asarray(low, float)[()], np.asarray(high, float)[()]

    @cached_property
    def has_ends(self) -> tuple[bool, bool]:
        """Whether every entry is bounded below, and whether above."""
        low, high = self.ends
        return bool(np.isfinite(low).all()), bool(np.isfinite(high).all())
