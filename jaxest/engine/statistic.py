"""A user's statistic, written with JAX or with NumPy, as a function that returns one flat vector."""

import contextlib
import inspect
import math
import pickle
import random
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxest.engine.traced import Traced

UNNAMED = "statistic"


class Statistic:
    """A function of one dataset's columns, passed by position or, where ``keywords`` has a name, by name.

    Attributes
    ----------
    shapes
        The name and shape of each value that it returns; a bare array is called `UNNAMED`.
    traceable
        Whether it is compiled, rather than called on NumPy arrays.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        keywords: Sequence[str | None],
        datasets: Iterable[Sequence[Any]],
        many_sizes: bool,
    ):
        """Try ``function`` on each of ``datasets`` until one shows what it returns.

        With ``many_sizes``, each of which would compile anew, a NumPy function that takes ``axis`` is not compiled.
        """
        if not callable(function):
            raise TypeError(f"The statistic must be a function such as jnp.mean, not a {type(function).__name__}.")
        self._function, self._keywords = function, keywords
        self._lock = threading.Lock()  # A plain Python function may keep state.
        self._traces: dict[Any, tuple[Traced, list[Any]] | None] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.traceable, self._takes_axis = True, False
        errors = []
        for columns in datasets:
            if (error := self._learn_from(columns)) is None:
                break
            errors.append(error)
        if errors and not self.shapes:
            raise errors[0]
        self.shapes = self.shapes or {UNNAMED: ()}
        self.traceable &= not (many_sizes and self._takes_axis)

    @property
    def size(self) -> int:
        """The length of the flat vector."""
        return sum(map(math.prod, self.shapes.values()))

    def by_name(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        """Split the last axis of ``flat`` into the values that the function returned."""
        parts = np.split(flat, np.cumsum([math.prod(shape) for shape in self.shapes.values()])[:-1], axis=-1)
        named = zip(self.shapes.items(), parts, strict=True)
        return {name: part.reshape((*flat.shape[:-1], *shape)) for (name, shape), part in named}

    def trace(self, shapes: tuple[tuple[int, ...], ...]) -> tuple[Traced, list[Any]] | None:
        """Return the function traced for columns of these shapes, or None if it needs real NumPy arrays."""
        if self.traceable and shapes not in self._traces:
            arguments = [jax.ShapeDtypeStruct(shape, float) for shape in shapes]
            try:
                self._traces[shapes] = self._repeatable_trace(arguments)
            except Exception:  # If the fault is not NumPy's refusal of tracers, calling the function shows it.
                self._traces[shapes] = None
        return self._traces[shapes] if self.traceable else None

    def call_on_each(self, blocks: Sequence[np.ndarray]) -> tuple[np.ndarray, dict[int, str]]:
        """Return the vector for each dataset along the first axis of ``blocks``, and the errors that left NaN."""
        values, errors = np.full((len(blocks[0]), self.size), np.nan), {}
        with self._lock, np.errstate(all="ignore"):
            if self._takes_axis:
                return self._along_rows(blocks).reshape(values.shape), {}
            for row, columns in enumerate(zip(*blocks, strict=True)):
                try:
                    values[row] = self._flat(np, columns)
                except Exception as error:  # One resample must not stop the others; it is counted and shown.
                    errors[row] = f"{type(error).__name__}: {error}"
        return values, errors

    def _repeatable_trace(self, arguments: Sequence[Any]) -> tuple[Traced, list[Any]] | None:
        """Return None if the function draws outside JAX, as a trace would keep one draw for every dataset."""
        before = _random_state(self._function)
        first, second = (Traced.of(lambda *columns: self._flat(jnp, columns), *arguments) for _ in range(2))
        is_same = first[0] == second[0] and all(
            a is b or np.array_equal(a, b, equal_nan=True) for a, b in zip(first[1], second[1], strict=True)
        )
        return first if is_same and _random_state(self._function) == before else None

    def _learn_from(self, columns: Sequence[np.ndarray]) -> Exception | None:
        copies = lambda: [np.array(column, float) for column in columns]
        traced = self.trace(tuple(column.shape for column in columns))
        with np.errstate(all="ignore"):
            try:
                direct = self._numpy_value(copies()) if traced else self._flat(np, copies())
            except Exception as error:
                error.add_note(
                    f"The statistic was given one dataset, with shapes {[column.shape for column in columns]}. "
                    "Leading axes of the data are datasets; to resample the rows of a matrix, pass event_ndim=1."
                )
                return None if traced else error
            if direct is None:
                return None
            self._takes_axis = self._agrees_along_rows(copies(), direct)
            # NumPy code can trace yet mean something else: y.sort() copies.
            self.traceable = traced is not None and _agree(traced[0](traced[1], *copies())[0], direct)
        return None

    def _numpy_value(self, columns: Sequence[np.ndarray]) -> np.ndarray | None:
        """Return the value if NumPy alone computes it; under a trace, JAX code neither runs nor compiles."""
        outputs: list[Any] = []
        jax.make_jaxpr(lambda: outputs.append(self._call(columns)))()
        return (
            None if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(outputs)) else self._join(np, *outputs)
        )

    def _agrees_along_rows(self, columns: Sequence[np.ndarray], direct: np.ndarray) -> bool:
        try:
            return (
                self.shapes == {UNNAMED: ()}
                and all(column.ndim == 1 for column in columns)
                and "axis" in inspect.signature(self._function).parameters
                and _agree(self._along_rows([np.stack([column] * 2) for column in columns]), np.tile(direct, 2))
            )
        except (TypeError, ValueError):
            return False

    def _along_rows(self, blocks: Sequence[np.ndarray]) -> np.ndarray:
        return np.asarray(self._call(blocks, axis=-1), float)

    def _call(self, columns: Sequence[Any], **options: Any) -> Any:
        given = list(zip(self._keywords, columns, strict=True))
        by_name = {name: column for name, column in given if name is not None}
        return self._function(*(column for name, column in given if name is None), **by_name, **options)

    def _flat(self, xp: ModuleType, columns: Sequence[Any]) -> Any:
        return self._join(xp, self._call(columns))

    def _join(self, xp: ModuleType, output: Any) -> Any:
        if hasattr(output, "_fields"):  # A named tuple, as SciPy returns.
            output = dict(zip(output._fields, output, strict=True))
        named = output if isinstance(output, Mapping) else {UNNAMED: output}
        if not named or any(value is None or xp.iscomplexobj(xp.asarray(value)) for value in named.values()):
            raise TypeError(f"The statistic returned {output!r}; return a real number, an array or a dict of them.")
        arrays = {name: xp.asarray(value, float) for name, value in named.items()}
        shapes = {name: array.shape for name, array in arrays.items()}
        self.shapes = self.shapes or shapes
        if shapes != self.shapes:
            raise ValueError(f"The statistic returned shapes {self.shapes} and then {shapes}; they must not vary.")
        return xp.concatenate([arrays[name].ravel() for name in self.shapes])


def _random_state(function: Callable[..., Any]) -> bytes:
    """The state of the global generators and of those that the function names: two coin flips may agree by chance."""
    function = inspect.unwrap(function)
    named = [*getattr(function, "keywords", {}).values(), *(getattr(function, "__defaults__", None) or ())]
    with contextlib.suppress(TypeError, ValueError):  # Only a Python function shows its variables.
        variables = inspect.getclosurevars(getattr(function, "func", function))
        named += [*variables.nonlocals.values(), *variables.globals.values()]
    generators = [value for value in named if isinstance(value, np.random.Generator | np.random.RandomState)]
    return pickle.dumps((np.random.get_state(), random.getstate(), generators))


def _agree(first: Any, second: np.ndarray) -> bool:
    return np.shape(first) == second.shape and np.allclose(first, second, rtol=1e-9, atol=0, equal_nan=True)
