"""Two ways to give a special function its derivatives, to any order and in either mode."""

from collections.abc import Callable
from functools import reduce, wraps
from operator import add
from typing import Any

import jax
from jax import Array
from jax.custom_derivatives import SymbolicZero

Function = Callable[..., Array]


def with_partials(*partials: Function) -> Callable[[Function], Function]:
    """Differentiate an elementwise function by `partials`, one per argument, each a function of all arguments."""

    def decorate(function: Function) -> Function:
        wrapped = jax.custom_jvp(function)

        def rule(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
            pairs = zip(partials, tangents, strict=True)
            terms = [partial(*primals) * dot for partial, dot in pairs if not isinstance(dot, SymbolicZero)]
            value = wrapped(*primals)
            return value, reduce(add, terms) if terms else jax.numpy.zeros_like(value)

        wrapped.defjvp(rule, symbolic_zeros=True)
        return jax.jit(wrapped)  # Traced and differentiated once, however often it is called.

    return decorate


def smooth(function: Function) -> Function:
    """Declare that the branches inside `function` are numerical devices, which join without a kink or a wall."""
    wrapped = jax.custom_jvp(function)

    def rule(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        moving = [i for i, dot in enumerate(tangents) if not isinstance(dot, SymbolicZero)]

        @wraps(function)
        def of_moving(*values: Any) -> Array:
            given = dict(zip(moving, values, strict=True))
            return function(*(given.get(i, primal) for i, primal in enumerate(primals)))

        return jax.jvp(of_moving, [primals[i] for i in moving], [tangents[i] for i in moving])

    wrapped.defjvp(rule, symbolic_zeros=True)
    return jax.jit(wrapped)
