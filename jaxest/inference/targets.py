"""Functions of the parameters, about which inference is wanted."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxest.engine.traced import Traced
from jaxest.model.fingerprint import fingerprint, remembered
from jaxest.model.functions import ByName

_MAX_BLOCK = 1024
_BLOCK_ENTRIES = 1 << 20


@partial(jax.tree_util.register_dataclass, data_fields=["constants"], meta_fields=["traced", "names", "shape"])
@dataclass(frozen=True, eq=False)
class Target:
    """A user's function as it was when given: later changes to what it closes over do not reach it.

    It is a pytree whose structure depends only on what is computed, and targets that compute the same thing are
    equal, so a re-made lambda compiles nothing.

    Attributes
    ----------
    names
        The parameters that it takes.
    shape
        The shape of its value.
    """

    traced: Traced
    constants: list[Any]
    names: tuple[str, ...]
    shape: tuple[int, ...]

    @classmethod
    def of(
        cls,
        name: str,
        function: Callable[..., Any],
        shapes: Mapping[str, tuple[int, ...]],
        through: Mapping[str, Target] | None = None,
    ) -> Target:
        """Trace a function of parameters with these ``shapes``, or of the targets ``through`` of such parameters."""
        details = cls, tuple(shapes.items()), tuple((through or {}).items())
        return remembered(fingerprint(function), details, lambda: cls._trace(name, function, shapes, through))

    @classmethod
    def _trace(cls, name: str, function: Callable[..., Any], shapes: Mapping[str, Any], through: Any) -> Target:
        by_name, available = ByName(function, name), list(through or shapes)
        taken = [key for key in available if by_name.takes_all or key in by_name.names]
        if not taken or set(by_name.required) - set(taken):
            raise ValueError(f"{name}= takes {list(by_name.names)}, but the parameters are {available}; use those.")
        names = tuple(key for key in shapes if any(key in (through[t].names if through else [t]) for t in taken))

        def evaluate(*values: Array) -> Array:
            params = dict(zip(names, values, strict=True))
            return jnp.asarray(by_name({key: through[key](params) if through else params[key] for key in taken}), float)

        traced, constants = Traced.of(evaluate, *(np.zeros(shapes[key]) for key in names))
        return cls(traced, constants, names, traced.jaxpr.outvars[0].aval.shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Target) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @cached_property
    def _identity(self) -> Hashable:
        return self.traced, self.names, *(np.asarray(constant).tobytes() for constant in self.constants)

    @property
    def size(self) -> int:
        """The number of entries in its value."""
        return math.prod(self.shape)

    def __call__(self, params: Mapping[str, Any]) -> Array:
        return self.traced(self.constants, *(jnp.asarray(params[name], float) for name in self.names))[0]

    def evaluate(self, params: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the values ``(count, size)`` for a flat batch."""
        return self._in_blocks(_evaluate, params)[0]

    def linearise(self, params: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """Return values ``(count, size)`` and slopes ``(count, size, entries of names)`` for a flat batch."""
        return self._in_blocks(_linearise, params)

    def _in_blocks(self, compiled: Callable[..., Any], params: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        points = {name: np.asarray(params[name], float) for name in self.names}
        count, width = len(points[self.names[0]]), sum(math.prod(value.shape[1:]) for value in points.values())
        # One block size for each function, so that a new batch size compiles nothing.
        work = width * max(self.size, width, *(constant.size for constant in self.constants))
        block = min(max(_BLOCK_ENTRIES // work, 1), _MAX_BLOCK)

        def padded(part: np.ndarray) -> np.ndarray:
            filler = part[:1] if len(part) else np.zeros((1, *part.shape[1:]))
            return np.concatenate([part, np.repeat(filler, block - len(part), axis=0)])

        parts = [
            compiled(self, {name: padded(value[start : start + block]) for name, value in points.items()})
            for start in range(0, max(count, 1), block)
        ]
        return [np.concatenate(outputs)[:count] for outputs in zip(*parts, strict=True)]


@jax.jit
@partial(jax.vmap, in_axes=(None, 0))
def _evaluate(target: Target, params: dict[str, Array]) -> tuple[Array]:
    return (target(params).ravel(),)


@jax.jit
@partial(jax.vmap, in_axes=(None, 0))
def _linearise(target: Target, params: dict[str, Array]) -> tuple[Array, Array]:
    # One parameter at a time, or an infinite slope in one would make the others' NaN.
    slope = lambda name: jax.jacfwd(lambda value: target({**params, name: value}))(params[name])
    return target(params).ravel(), jnp.hstack([slope(name).reshape(target.size, -1) for name in target.names])
