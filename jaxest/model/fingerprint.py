"""Recognise a function that must compute what it did before, without the cost of tracing it."""

import dataclasses
import dis
import functools
import hashlib
import sys
import types
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

import jax
import numpy as np

Answer = TypeVar("Answer")

_LIBRARIES = {"jax", "jaxlib", "jaxest", "numpy", "numpyro", "scipy", "math", "operator", "_operator", "builtins"}
_STATE_IN_ATTRIBUTES = {"jaxest", "numpyro"}
# Names through which a function reaches what its variables do not show.
_UNSEEN = {"eval", "exec", "globals", "getattr", "__import__", "random", "rvs", "input", "open"}
_UNSEEN |= {"load", "loadtxt", "genfromtxt", "fromfile", "memmap", "pure_callback", "io_callback"}
_SCALARS = {type(None), bool, int, float, str}
_DEEPEST = 20
_LARGEST_HASHED_BYTES = 1 << 20
_KEPT_ANSWERS = 128


class _Opaque(Exception):
    """Something that could change without its fingerprint changing."""


def fingerprint(value: Any) -> Hashable | None:
    """Return a key that covers a function's code and all that it refers to, or None if that cannot be promised."""
    try:
        return _describe(value, 0)
    except _Opaque:
        return None


def remembered(code: Hashable | None, details: tuple, compute: Callable[[], Answer]) -> Answer:
    """Return ``compute()``, or its last answer for this fingerprint and these details; None matches nothing.

    The answer is shared, so it must not refer to anything that can still be changed.
    """
    slot = [] if code is None else _slot(code, details)
    if not slot:
        slot.append(compute())
    return slot[0]


def jitted(function: Callable[..., Any], model: Any) -> Callable[..., Any]:
    """Return ``function(model, *arrays)`` compiled, once for all models with one ``fingerprint()``."""
    code = model.fingerprint()
    if code is None:
        return jax.jit(functools.partial(function, model))
    return functools.partial(_call, function, _Known(model, code))


@dataclasses.dataclass(frozen=True)
class _Known:
    model: Any = dataclasses.field(compare=False)
    code: Hashable


@functools.partial(jax.jit, static_argnums=(0, 1))
def _call(function: Callable[..., Any], known: _Known, *arrays: Any) -> Any:
    return function(known.model, *arrays)


@functools.lru_cache(maxsize=_KEPT_ANSWERS)
def _slot(code: Hashable, details: Any) -> list[Any]:
    return []


def _describe(value: Any, depth: int) -> Any:
    kind: Any = type(value)
    if kind in _SCALARS or isinstance(value, np.number | np.bool_):
        return kind, repr(value)
    if kind is tuple or kind is list:
        return kind, _each(value, depth)
    if kind is dict:
        return kind, _each((*value, *value.values()), depth)
    if (derived := _derived_attributes(kind)) is not None:
        state = {name: part for name, part in vars(value).items() if name not in derived}
        return kind, tuple(state), _each(state.values(), depth)
    if kind is np.ndarray or isinstance(value, jax.Array):
        return _describe_array(value)
    if _belongs_to_library(value):
        return value
    if kind is types.FunctionType:
        try:
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
        except ValueError:  # A variable that has no value yet.
            raise _Opaque from None
        names = tuple(name for name in _names_in(value.__code__) if name in value.__globals__)
        settings = value.__defaults__, value.__kwdefaults__, vars(value)
        return value.__code__, names, _each((*settings, *cells, *map(value.__globals__.get, names)), depth)
    if kind is functools.partial:
        return kind, _each((value.func, value.args, value.keywords), depth)
    raise _Opaque


def _each(items: Iterable[Any], depth: int) -> tuple:
    if depth > _DEEPEST:
        raise _Opaque
    return tuple([_describe(item, depth + 1) for item in items])


def _describe_array(array: Any) -> tuple:
    is_plain = isinstance(array.dtype, np.dtype) and not (array.dtype.hasobject or isinstance(array, jax.core.Tracer))
    if not is_plain or array.nbytes > _LARGEST_HASHED_BYTES:
        raise _Opaque
    digest = hashlib.blake2b(np.asarray(array).tobytes()).digest()
    return type(array), array.shape, array.dtype, getattr(array, "weak_type", False), digest


def _belongs_to_library(value: Any) -> bool:
    """Whether it is a module, class or function that a library publishes, rather than one that borrows its name."""
    if isinstance(value, types.ModuleType):
        path = value.__name__.split(".")
    elif isinstance(value, np.ufunc):
        return "(vectorized)" not in value.__name__  # As those that wrap a Python function are called.
    elif callable(value) and isinstance(name := getattr(value, "__name__", None), str):
        module = str(getattr(value, "__module__", None))
        path = [*module.split("."), name] if getattr(sys.modules.get(module), name, None) is value else [""]
    else:
        return False
    return path[0] in _LIBRARIES and _UNSEEN.isdisjoint(path)


@functools.lru_cache(maxsize=_KEPT_ANSWERS)
def _derived_attributes(kind: type) -> set[str] | None:
    """The cached properties of a class whose instances are their attributes and no more; None for any other class."""
    is_known = kind.__module__.partition(".")[0] in _STATE_IN_ATTRIBUTES and kind.__dictoffset__
    if not is_known or issubclass(kind, type | Iterable):
        return None
    return {name for name in dir(kind) if isinstance(getattr(kind, name, None), functools.cached_property)}


@functools.lru_cache(maxsize=_KEPT_ANSWERS)
def _names_in(code: types.CodeType) -> tuple[str, ...]:
    names = set(code.co_names).union(
        *(_names_in(inner) for inner in code.co_consts if isinstance(inner, types.CodeType))
    )
    if names & _UNSEEN or dis.opmap["IMPORT_NAME"] in code.co_code[::2]:
        raise _Opaque
    return tuple(sorted(names))
