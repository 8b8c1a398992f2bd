"""Traced functions that are equal when they compute the same thing, so that compiled code is reused safely."""

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal
from jax.extend.linear_util import WrappedFun

Stage = tuple[list[Any], list[Any], Callable[..., list[Any]]]


@dataclass(frozen=True)
class Traced:
    """A jaxpr without its closed-over arrays, which are passed at each call and so are never stale."""

    jaxpr: Any = field(compare=False)
    structure: Hashable

    @classmethod
    def of(cls, function: Callable[..., Any], *arguments: Any) -> tuple["Traced", list[Any]]:
        """Trace ``function`` as it is now, and return it with copies of the arrays that it closes over."""
        closed = jax.make_jaxpr(lambda *values: function(*values))(*arguments)  # JAX caches by identity.
        constants = [x if isinstance(x, jax.Array) else np.array(x) for x in closed.consts]
        return cls(closed.jaxpr, _structure(closed.jaxpr)), constants

    def __hash__(self) -> int:
        return self._hash

    def __getstate__(self) -> dict[str, Any]:
        return {"jaxpr": self.jaxpr, "structure": self.structure}  # A hash holds in one process only.

    @functools.cached_property
    def _hash(self) -> int:
        return hash(self.structure)

    def __call__(self, constants: Sequence[Any], *arguments: Any) -> list[Any]:
        return jax.core.eval_jaxpr(self.jaxpr, constants, *arguments)

    def run(self, constants: Sequence[Any], *arguments: Any) -> list[np.ndarray]:
        """Evaluate it as one program, for work so short that compiling quickly matters more than compiling well."""
        return [np.asarray(x) for x in _run(self, constants, arguments)]

    @functools.cached_property
    def sorts(self) -> bool:
        """Whether `with_numpy_sorts` has anything to speed up."""
        return any(map(_sorts, self.jaxpr.eqns))


@functools.partial(jax.jit, static_argnums=0, compiler_options={"xla_backend_optimization_level": 0})
def _run(traced: Traced, constants: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
    return traced(constants, *arguments)


def with_numpy_sorts(jaxpr: Any) -> Callable[..., list[Any]]:
    """Compile a jaxpr in stages, with NumPy sorting between them: on a CPU, XLA sorts over ten times slower.

    The function returned takes the jaxpr's constants and then its arguments.
    """
    stages: list[Stage] = []
    for sorts, run in itertools.groupby(jaxpr.eqns, _sorts):
        equations = list(run)
        stages += map(_sorting_stage, equations) if sorts else [_compiled_stage(jaxpr, equations)]

    def evaluate(*arguments: Any) -> list[Any]:
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], arguments, strict=True))
        read = lambda atoms: [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]
        for inputs, outputs, stage in stages:
            values.update(zip(outputs, stage(*read(inputs)), strict=True))
        return read(jaxpr.outvars)

    return evaluate


def _sorts(equation: Any) -> bool:
    if equation.primitive.name == "jit":
        return any(map(_sorts, equation.params["jaxpr"].jaxpr.eqns))
    return equation.primitive.name == "sort" and len(equation.invars) == 1


def _sorting_stage(equation: Any) -> Stage:
    if equation.primitive.name == "sort":
        return equation.invars, equation.outvars, lambda values: [np.sort(values, equation.params["dimension"])]
    closed = equation.params["jaxpr"]
    inner = with_numpy_sorts(closed.jaxpr)
    return equation.invars, equation.outvars, lambda *values: inner(*closed.consts, *values)


def _compiled_stage(jaxpr: Any, equations: list[Any]) -> Stage:
    def variables_read(equations: Sequence[Any], *also: Any) -> dict[Any, None]:
        atoms = [*(atom for equation in equations for atom in equation.invars), *also]
        return dict.fromkeys(atom for atom in atoms if not isinstance(atom, Literal))

    made = dict.fromkeys(variable for equation in equations for variable in equation.outvars)
    inside = set(map(id, equations))
    needed = variables_read([equation for equation in jaxpr.eqns if id(equation) not in inside], *jaxpr.outvars)
    inputs = [variable for variable in variables_read(equations) if variable not in made]
    outputs = [variable for variable in made if variable in needed]
    part = jaxpr.replace(constvars=[], invars=inputs, outvars=outputs, eqns=equations)
    return inputs, outputs, jax.jit(lambda *values: jax.core.eval_jaxpr(part, [], *values))


def _structure(jaxpr: Any) -> Hashable:
    """Describe a jaxpr completely, which its printed form does not: that omits arrays and callbacks."""
    numbers: dict[Any, int] = {}

    def describe(atoms: Sequence[Any]) -> Hashable:
        return tuple(
            (atom.aval, _bytes(atom.val) if isinstance(atom, Literal) else numbers.setdefault(atom, len(numbers)))
            for atom in atoms
        )

    inputs = describe([*jaxpr.constvars, *jaxpr.invars])
    equations = tuple(
        (eqn.primitive, describe(eqn.invars), describe(eqn.outvars), settings_of(eqn)) for eqn in jaxpr.eqns
    )
    return inputs, equations, describe(jaxpr.outvars)


def identity_of(closed: Any) -> Hashable:
    """Describe a closed jaxpr completely, the arrays that it closes over included."""
    return _setting(closed)


def settings_of(equation: Any) -> Hashable:
    """Describe an equation's static arguments completely, the jaxprs among them included."""
    return _setting(sorted(equation.params.items()))


def _setting(value: Any) -> Hashable:
    if hasattr(value, "consts"):
        return _structure(value.jaxpr), tuple(map(_bytes, value.consts))
    if hasattr(value, "eqns"):
        return _structure(value)
    if isinstance(value, tuple | list):
        return tuple(map(_setting, value))
    # A custom derivative is a new object at each trace, and plays no part in the value.
    return None if isinstance(value, WrappedFun) else value


def _bytes(value: Any) -> bytes:
    is_key = isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(value) if is_key else value).tobytes()
