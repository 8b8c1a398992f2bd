"""Users' functions, which take parameters and covariates by name."""

import inspect
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxest.model.fingerprint import remembered


class Arguments(NamedTuple):
    """The names that a function takes, those of them without a default, and whether it takes any other name too."""

    names: tuple[str, ...]
    required: tuple[str, ...]
    takes_all: bool


def arguments_of(function: Callable[..., Any]) -> Arguments:
    """Return a function's arguments. Those of a plain function are read once, however often it is made again."""
    if type(function) is not types.FunctionType or vars(function):
        return _read_arguments(function)
    details = Arguments, len(function.__defaults__ or ()), tuple(function.__kwdefaults__ or ())
    return remembered(function.__code__, details, lambda: _read_arguments(function))


def _read_arguments(function: Callable[..., Any]) -> Arguments:
    arguments = inspect.signature(function).parameters.values()
    named = [argument for argument in arguments if argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)]
    return Arguments(
        tuple(argument.name for argument in named),
        tuple(argument.name for argument in named if argument.default is argument.empty),
        any(argument.kind is argument.VAR_KEYWORD for argument in arguments),
    )


class ByName:
    """A function that is called with those of the available values that it names."""

    def __init__(self, function: Callable[..., Any], role: str) -> None:
        if not callable(function):
            raise TypeError(f"{role}={function!r} must be a function that takes parameters and covariates by name.")
        self.function, self.role = function, role
        self.names, self.required, self.takes_all = arguments_of(function)

    def __call__(self, values: Mapping[str, Any]) -> Any:
        if missing := [name for name in self.required if name not in values]:
            raise ValueError(
                f"{self.role} takes {missing[0]!r}, which is not among {', '.join(map(repr, values))}. "
                "Declare it as a parameter, or give it in jx.Data(..., covariates=) or shared=."
            )
        chosen = {name: value for name, value in values.items() if self.takes_all or name in self.names}
        try:
            return self.function(**chosen)
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
            raise TypeError(
                f"{self.role} uses NumPy, SciPy, math or a Python `if` on a parameter or on the data, which JAX cannot "
                "differentiate. Write it with jax.numpy and jax.scipy, and jnp.where in place of `if`."
            ) from error
        except (TypeError, ValueError, IndexError) as error:  # JAX's own messages name none of the user's arguments.
            shapes = ", ".join(f"{name} of shape {jnp.shape(value)}" for name, value in chosen.items())
            hint = " Data arrive as floats, so index with .astype(int)." if "Indexer" in str(error) else ""
            error.add_note(f"{self.role} was given {shapes}.{hint}")
            raise
