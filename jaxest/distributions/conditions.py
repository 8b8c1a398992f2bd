"""NumPyro's constraints, taken apart into simple comparisons and put into words."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints
from numpyro.distributions.constraints import Constraint


class _End(NamedTuple):
    symbol: str
    compare: Callable[[Any, Any], Array]
    bound: Any


_OPEN = (constraints.open_interval, constraints.greater_than, constraints.less_than)
_CLOSED = (constraints.greater_than_eq, constraints.less_than_eq)
_RANGES = (*_OPEN, *_CLOSED, constraints.interval, constraints.integer_interval, constraints.integer_greater_than)


def _ends(constraint: Constraint) -> list[_End]:
    is_open = isinstance(constraint, _OPEN) and not isinstance(constraint, _CLOSED)
    low, high = getattr(constraint, "lower_bound", -math.inf), getattr(constraint, "upper_bound", math.inf)
    if is_open:
        ends = [_End(">", operator.gt, low), _End("<", operator.lt, high)]
    else:
        ends = [_End(">=", operator.ge, low), _End("<=", operator.le, high)]
    return [end for end in ends if not (isinstance(end.bound, float) and math.isinf(end.bound))]


def _as_range(constraint: Constraint) -> Constraint:
    return constraints.integer_interval(0, 1) if isinstance(constraint, type(constraints.boolean)) else constraint


def all_over(conditions: list[Array], ndim: int) -> list[Array]:
    """Each condition, required of every entry along its last `ndim` axes."""
    return [jnp.all(c, axis=tuple(range(-min(ndim, jnp.ndim(c)), 0))) if ndim else c for c in conditions]


def comparisons(constraint: Constraint, x: Array) -> list[Array]:
    """Conditions that all hold if and only if the finite value `x` meets `constraint`."""
    constraint = _as_range(constraint)
    if isinstance(constraint, constraints.independent):
        return all_over(comparisons(constraint.base_constraint, x), constraint.reinterpreted_batch_ndims)
    if isinstance(constraint, type(constraints.real)) or constraints.is_dependent(constraint):
        return []
    if isinstance(constraint, constraints.multinomial):
        counts = all_over(comparisons(constraints.nonnegative_integer, x), 1)
        return [*counts, jnp.sum(x, axis=-1) == constraint.upper_bound]
    if not isinstance(constraint, _RANGES):
        return [jnp.asarray(constraint(x))]
    whole = [x == jnp.floor(x)] if constraint.is_discrete else []
    return [end.compare(x, end.bound) for end in _ends(constraint)] + whole


def describe(constraint: Constraint) -> str:
    """The values that meet `constraint`, as a plural noun phrase."""
    constraint = _as_range(constraint)
    if isinstance(constraint, constraints.independent):
        return f"arrays of {describe(constraint.base_constraint)}"
    if isinstance(constraint, type(constraints.real)):
        return "finite numbers"
    if isinstance(constraint, type(constraints.simplex)):
        return "vectors of positive numbers that sum to 1"
    if isinstance(constraint, constraints.multinomial):
        return f"vectors of counts that sum to {_describe_bound(constraint.upper_bound, 'total_count')}"
    if not isinstance(constraint, _RANGES):
        return f"values that meet NumPyro's {type(constraint).__name__.lstrip('_')} constraint"
    unknown = {">": "the distribution's lower end", "<": "the distribution's upper end"}
    ends = [f"{end.symbol} {_describe_bound(end.bound, unknown[end.symbol[0]])}" for end in _ends(constraint)]
    return f"{'whole numbers' if constraint.is_discrete else 'numbers'} {' and '.join(ends)}".strip()


def _describe_bound(bound: Any, unknown: str) -> str:
    return unknown if isinstance(bound, jax.core.Tracer) or np.size(bound) != 1 else f"{np.asarray(bound).item():.12g}"
