"""Recognise a function that must compute what it did before, without the cost of tracing it."""

import hashlib
import types
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np
from numpyro.distributions.constraints import Constraint

_LIBRARIES = ("jax", "jaxlib", "numpy", "numpyro", "scipy", "math", "operator", "_operator", "builtins")
_DEEPEST = 12
_LARGEST_HASHED_BYTES = 1 << 20


class _Opaque(Exception):
    """Something that could change without its fingerprint changing."""


def fingerprint(value: Any) -> Hashable | None:
    """Return a key that covers a function's code and all that it refers to, or None if that cannot be promised."""
    try:
        return _describe(value, 0)
    except _Opaque:
        return None


def _describe(value: Any, depth: int) -> Any:
    each = lambda items: tuple(_describe(item, depth + 1) for item in items)
    if depth > _DEEPEST:
        raise _Opaque
    if value is None or type(value) in (bool, int, float, str) or isinstance(value, np.generic):
        return type(value), repr(value)
    if type(value) in (tuple, list, dict):
        return type(value), each(value.items() if type(value) is dict else value)
    if isinstance(value, Constraint) and _is_library(type(value).__module__):
        return type(value), each(vars(value).items())
    if type(value) is np.ndarray or (isinstance(value, jax.Array) and isinstance(value.dtype, np.dtype)):
        if value.nbytes > _LARGEST_HASHED_BYTES or value.dtype.hasobject:
            raise _Opaque
        return value.shape, value.dtype, hashlib.blake2b(np.asarray(value).tobytes()).digest()
    if isinstance(value, types.ModuleType) and _is_library(value.__name__):
        return value
    if isinstance(value, types.FunctionType):
        names = sorted(_names_in(value.__code__) & value.__globals__.keys())
        if _is_library(value.__globals__.get("__name__")) and value.__closure__ is None:
            return value
        try:
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
        except ValueError:  # A variable that has no value yet.
            raise _Opaque from None
        settings = value.__defaults__, value.__kwdefaults__, vars(value)
        return value.__code__, each((*settings, *cells, *(value.__globals__[name] for name in names)))
    if isinstance(value, type | np.ufunc | types.BuiltinFunctionType) and _is_library(
        getattr(value, "__module__", None)
    ):
        return value
    raise _Opaque


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _names_in(code: types.CodeType) -> set[str]:
    names = set(code.co_names).union(
        *(_names_in(inner) for inner in code.co_consts if isinstance(inner, types.CodeType))
    )
    if names & {"eval", "exec", "globals", "getattr", "open", "random", "load", "__import__"}:
        raise _Opaque
    return names
