"""Compute many elementwise results in one compiled loop.

On a CPU, XLA gives each result a loop of its own, which repeats whatever the results share and takes some 20 ms to
compile. Only a reduction may have several results, so the work is handed over as a reducer that forgets its total.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, lax


def in_one_loop(function: Callable[[list[Any]], Sequence[Any]], inputs: Sequence[Array], count: int) -> list[Array]:
    """Return the ``count`` results of an elementwise function of ``inputs``: floats or truths, all of one shape."""
    if jax.default_backend() != "cpu" or inputs[0].size == 1:
        return [lax.broadcast(x, inputs[0].shape) if np.ndim(x) == 0 else x for x in function(list(inputs))]
    width, types = max(len(inputs), count), list[Any]()

    # StableHLO looks for unused results along every path through a reducer, and crashes if there are no others.
    # Inside a call of its own, the reducer has one path, and the reduction has readers.
    @jax.jit
    def reducer(_: Any, entries: list[Array]) -> list[Any]:
        results = function([_as_type(entry, x.dtype) for entry, x in zip(entries, inputs, strict=False)])
        types.extend(map(jax.dtypes.result_type, results))
        return [*(_as_type(x, float) for x in results), *[np.float64(0)] * (width - count)]

    @jax.jit
    def reduction(*inputs: Array) -> list[Array]:
        operands = [lax.broadcast(_as_type(x, float), (2,)) for x in inputs]  # XLA would drop a reduction of one entry.
        return lax.reduce(operands + operands[:1] * (width - len(inputs)), [np.float64(0)] * width, reducer, (0,))

    return [_as_type(x, dtype) for x, dtype in zip(reduction(*inputs), types, strict=False)]


def _as_type(x: Any, dtype: Any) -> Any:
    if not isinstance(x, Array):
        return np.dtype(dtype).type(x)
    return x if x.dtype == dtype else lax.convert_element_type(x, dtype)
