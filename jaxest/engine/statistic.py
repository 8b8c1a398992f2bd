"""A user's statistic, written with JAX or with NumPy, as a function that returns one flat vector."""

import contextlib
import inspect
import itertools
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
from jaxest.model.fingerprint import fingerprint, remembered
from jaxest.model.functions import arguments_of

UNNAMED = "statistic"

Shapes = tuple[tuple[int, ...], ...]
_WHOLE_TYPES = {"i": int, "u": int, "b": bool}
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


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
        self._code = fingerprint((function, list(keywords)))
        self._types: tuple[type | None, ...] = (None,) * len(keywords)  # Of the columns that it needs whole.
        self._traces: dict[Any, tuple[Traced, list[Any]] | None] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.traceable, self._takes_axis = True, False
        errors = []
        for columns in datasets:
            if (error := self._learn_types_from(columns)) is None:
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
        stops = itertools.accumulate(map(math.prod, self.shapes.values()))
        return {
            name: flat[..., stop - math.prod(shape) : stop].reshape((*flat.shape[:-1], *shape))
            for (name, shape), stop in zip(self.shapes.items(), stops, strict=True)
        }

    def trace(self, shapes: Shapes) -> tuple[Traced, list[Any]] | None:
        """Return the function traced for columns of these shapes, or None if it needs real NumPy arrays."""
        if self.traceable and shapes not in self._traces:
            self._traces[shapes], outputs = self._recall(self._repeatable_trace, shapes)
            self.shapes = dict(outputs)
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

    def _recall(self, find: Callable[..., Any], shapes: Shapes, *arguments: Any) -> Any:
        """Return ``find(shapes, *arguments)``, a fact of the function that does not depend on the data's values."""
        details = find.__qualname__, shapes, self._types, tuple(self.shapes.items())
        return remembered(self._code, details, lambda: find(shapes, *arguments))

    def _repeatable_trace(self, shapes: Shapes) -> tuple[tuple[Traced, list[Any]] | None, dict[str, tuple[int, ...]]]:
        """Return a trace and `shapes`. A function that draws outside JAX has none, as it would keep one draw."""
        before, arguments = _random_state(self._function), [jax.ShapeDtypeStruct(shape, float) for shape in shapes]
        try:
            first, second = (Traced.of(lambda *columns: self._flat(jnp, columns), *arguments) for _ in range(2))
        except Exception:  # If the fault is not NumPy's refusal of tracers, calling the function shows it.
            return None, self.shapes
        is_same = first[0] == second[0] and all(
            a is b or np.array_equal(a, b, equal_nan=True) for a, b in zip(first[1], second[1], strict=True)
        )
        is_repeatable = is_same and _random_state(self._function) == before
        return (first[0], jax.device_put(first[1])) if is_repeatable else None, self.shapes

    def _learn_types_from(self, columns: Sequence[np.ndarray]) -> Exception | None:
        """Floats come first, as integers overflow silently. A function that counts or indexes refuses them."""
        error, types = self._learn_from(columns), tuple(_WHOLE_TYPES.get(column.dtype.kind) for column in columns)
        if isinstance(error, TypeError | IndexError) and types != self._types:
            self._types, self._traces = types, {}
            return self._learn_from(columns)
        return error

    def _learn_from(self, columns: Sequence[np.ndarray]) -> Exception | None:
        copies = lambda: [np.array(column, float) for column in columns]
        traced = self.trace(shapes := tuple(column.shape for column in columns))
        with np.errstate(all="ignore"):
            try:
                if traced and self._recall(self._uses_jax, shapes, copies()):
                    return None
                with contextlib.suppress(Exception):  # Called on each dataset, it shows its own errors.
                    self._takes_axis = self._recall(self._agrees_along_rows, shapes, columns)
                if self._takes_axis and not traced:
                    self.traceable = False
                    return None
                direct = self._flat(np, copies())
                self.traceable = traced is not None and self._trace_agrees(traced, columns, direct)
            except Exception as error:
                error.add_note(
                    f"The statistic was given one dataset, with shapes {list(shapes)}. "
                    "Leading axes of the data are datasets; to resample the rows of a matrix, pass event_ndim=1."
                )
                return None if traced else error
        return None

    def _trace_agrees(self, traced: tuple[Traced, list[Any]], columns: Sequence[np.ndarray], direct: Any) -> bool:
        """NumPy code can trace yet mean something else: y.sort() copies, which sorted data would not show."""
        run = lambda columns: traced[0].run(traced[1], *(np.asarray(column, float) for column in columns))[0]
        others = [_made_up(column.shape, k) for k, column in enumerate(columns)]
        return _agree(run(columns), direct) and _agree(run(others), self._flat(np, others))

    def _uses_jax(self, shapes: Shapes, columns: Sequence[np.ndarray]) -> bool:
        """Return whether NumPy alone does not compute it; under a trace, JAX code neither runs nor compiles."""
        outputs: list[Any] = []
        jax.make_jaxpr(lambda: outputs.append(self._call(columns)))()
        return any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(outputs))

    def _agrees_along_rows(self, shapes: Shapes, columns: Sequence[np.ndarray]) -> bool:
        """Try ``axis`` on rows that differ widely, as a function may pass it to some of its steps only."""
        if any(len(shape) != 1 for shape in shapes) or "axis" not in arguments_of(self._function).names:
            return False
        blocks = [_trial_block(column, k) for k, column in enumerate(columns)]
        together = self._along_rows([block.copy() for block in blocks])
        singly = np.concatenate([self._flat(np, rows) for rows in zip(*blocks, strict=True)])
        return self.shapes == {UNNAMED: ()} and _agree(together, singly)

    def _along_rows(self, blocks: Sequence[np.ndarray]) -> np.ndarray:
        return np.asarray(self._call(blocks, axis=-1), float)

    def _call(self, columns: Sequence[Any], **options: Any) -> Any:
        typed = (column.astype(kind) if kind else column for column, kind in zip(columns, self._types, strict=True))
        given = list(zip(self._keywords, typed, strict=True))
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


def _made_up(shape: tuple[int, ...], position: int) -> np.ndarray:
    """Distinct numbers between 0 and 1, not sorted, and different for each argument's ``position``."""
    return (np.arange(1, math.prod(shape) + 1) * (position + 1) * _GOLDEN_RATIO % 1).reshape(shape)


def _trial_block(column: np.ndarray, position: int) -> np.ndarray:
    """The data, a resample from each half, and made-up rows: on constant data alone, any function would agree."""
    halves, other = np.arange(len(column)) // 2, _made_up(column.shape, position)
    rows = [column, column[halves], column[::-1][halves], other, 1e3 * other]
    return np.array(rows + rows[:1] * (len(column) == len(rows)), float)  # Never square, to tell the axes apart.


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
