"""What is known of a distribution: by default, only what NumPyro itself says."""

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints
from numpyro.distributions.constraints import Constraint

from jaxest.distributions.conditions import comparisons, describe
from jaxest.numerics.special_logs import log1mexp
from jaxest.numerics.special_rules import smooth

Mean = Callable[[Array], Array]
Shape = tuple[int, ...]


class Family:
    """A view of the NumPyro distribution `d`. Subclasses replace what they know better."""

    arguments: tuple[str, ...] = ()  # Those that `start` estimates.
    is_log_concave = False
    floors_for_one_maximum: Mapping[str, float] | None = None
    has_tails = False

    def __init__(self, d: Any) -> None:
        self.d = d

    def floats(self, *names: str) -> list[Array]:
        """Arguments of `d` as float64: JAX takes the log of an int32 in single precision."""
        return [jnp.asarray(getattr(self.d, name), float) for name in names or self.arguments]

    @property
    def common_arguments(self) -> tuple[str, ...]:
        """Those that set the spread. If it differs by row, each group of rows may pull a maximum towards itself."""
        spreads = ("scale",) if "loc" in self.arguments else ("concentration", "concentration0", "concentration1")
        return tuple(name for name in self.arguments if name in spreads and len(self.arguments) > 1)

    @property
    def support(self) -> Constraint:
        return self.d.support

    def support_conditions(self, y: Array) -> list[Array]:
        return comparisons(self.support, y)

    def describe_support(self) -> str:
        return describe(self.support)

    def interior(self, y: Array) -> Array:
        """A point at which density and tails are harmless, to stand in for a `y` outside the support."""
        return jnp.asarray(self.support.feasible_like(y), float)

    def _declared_constraints(self) -> dict[str, Constraint]:
        declared = [vars(cls).get("arg_constraints") for cls in reversed(type(self.d).__mro__)]
        return {name: c for own in declared if isinstance(own, dict) for name, c in own.items()}

    def argument_values(self) -> dict[str, Array]:
        return dict(zip(self.arguments, self.floats(), strict=True))

    def argument_constraints(self) -> dict[str, Constraint]:
        declared = self._declared_constraints()
        return {
            name: constraints.real if constraints.is_dependent(declared[name]) else declared[name]
            for name in self.arguments
        }

    def argument_conditions(self) -> list[Array]:
        # Alternative arguments are lazy properties, and only the one given is among the instance's attributes.
        given = [
            name for name in self.d.arg_constraints if name in self.arguments or vars(self.d).get(name) is not None
        ]
        return [c for name in given for c in comparisons(self.d.arg_constraints[name], *self.floats(name))]

    def log_density(self, y: Array) -> Array:
        unchecked = copy.copy(self.d)
        unchecked._validate_args = False
        return unchecked.log_prob(y.astype(int) if self.support.is_discrete else y)

    def log_tail(self, y: Array, upper: bool) -> Array:
        """log P(Y > y) if `upper`, else log P(Y <= y)."""
        raise ValueError(
            f"Censoring and truncation need the tails of {type(self.d).__name__}, which jaxest does not have. "
            "Supply them as jx.Model(..., logcdf=, logsf=): functions of y and the parameters that return "
            "log P(Y <= y) and log P(Y > y)."
        )

    def log_probability_between(self, low: Array, high: Array) -> Array:
        """log P(low < Y <= high)."""
        return log_tail_difference(*(self.log_tail(end, upper) for upper in (False, True) for end in (low, high)))

    def start(self, y: Array, mean: Mean) -> tuple[Array, ...]:
        """Starting values for `arguments`, from averages over the dataset of expressions in the observation `y`."""
        return ()

    def close_start(self, y: Array, mean: Mean, is_event: Array | bool) -> tuple[Array, ...]:
        """`start`, with whatever more it pays to do for the family alone. Rows that are no event are right-censored."""
        return self.start(y, mean)

    def draw(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        """Independent draws of shape `shape + event_shape`."""
        return np.asarray(self.d.expand(shape).sample(jax.random.key(rng.integers(2**63))))

    def concrete(self, *names: str) -> list[np.ndarray]:
        """Arguments of `d` as NumPy arrays, for drawing."""
        return [np.asarray(getattr(self.d, name), float) for name in names or self.arguments]


class Chances(Family):
    """A family that NumPyro spells both with `probs` and with `logits`."""

    is_log_concave = True

    def __init__(self, d: Any) -> None:
        super().__init__(d)
        self.has_logits = "logits" in self._declared_constraints()
        self.arguments = ("logits" if self.has_logits else "probs",)


class Univariate(Family):
    """A scalar family whose tails are known on the inside of its support, which is a range."""

    has_tails = True

    def tail_inside(self, y: Array, upper: bool) -> Array:
        """`log_tail` for a `y` at which neither tail is empty."""
        raise NotImplementedError

    def beyond(self, y: Array) -> tuple[Array, Array]:
        """Whether the lower tail at `y` is empty, and whether the upper is."""
        low, high = getattr(self.support, "lower_bound", -math.inf), getattr(self.support, "upper_bound", math.inf)
        return (y < low if self.support.is_discrete else y <= low), y >= high

    def interior(self, y: Array) -> Array:
        return jnp.asarray(0.0 if self.support.is_discrete else 0.5)

    def inside(self, y: Array) -> Array:
        """`y`, or `interior` where a tail is empty. A density written in this shares its work with the tails."""
        return jnp.where(jnp.logical_or(*self.beyond(y)), self.interior(y), y)

    def log_tail(self, y: Array, upper: bool) -> Array:
        y = jnp.floor(y) if self.support.is_discrete else y
        below, above = self.beyond(y)
        limit = jnp.where(above if upper else below, -jnp.inf, 0.0)
        return jnp.where(jnp.logical_or(below, above), limit, self.tail_inside(self.inside(y), upper))


@smooth
def log_tail_difference(cdf_low: Array, cdf_high: Array, survival_low: Array, survival_high: Array) -> Array:
    """log P(low < Y <= high) from both log-tails at both ends, by the pair that does not cancel."""
    is_left = cdf_high < survival_low
    larger, smaller = jnp.where(is_left, cdf_high, survival_low), jnp.where(is_left, cdf_low, survival_high)
    is_empty = smaller >= larger
    return jnp.where(is_empty, -jnp.inf, larger + log1mexp(jnp.where(is_empty, -1.0, smaller - larger)))
