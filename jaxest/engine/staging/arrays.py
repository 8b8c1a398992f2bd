"""JAX's array operations, carried out on NumPy arrays of graph nodes."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxest.engine.staging import functions
from jaxest.engine.staging.graph import PARAMETER, ROW, CannotStage, Graph, Node

# From this length on, X @ beta stays one node, whose derivatives are matrix products.
_LONG_PREDICTOR = 10
_LARGEST_FACTORISED = 3  # The derivatives of a larger one take half a minute to compile.


def of_nodes(value: Any) -> np.ndarray:
    return np.asarray(value, object)


def each(rule: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    """Apply a rule for scalars to arrays that broadcast."""
    with np.errstate(all="ignore"):
        return of_nodes(np.frompyfunc(rule, len(arrays), 1)(*arrays))


def numbered(rule: Callable[[Any, int], Node], arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Apply ``rule(entry, position)`` to several arrays, with positions counted through them all."""
    positions = itertools.count()
    return [of_nodes([rule(entry, next(positions)) for entry in array.flat]).reshape(array.shape) for array in arrays]


def rearranged(graph: Graph, name: str, settings: Mapping[str, Any], inputs: list[np.ndarray]) -> list | None:
    """Return the outputs of a primitive that moves, reduces or contracts entries; None for any other."""
    x = inputs[0] if inputs else of_nodes(())
    folds: dict[str, tuple[Callable[[Node, Node], Node], Node]] = {
        "sum": (graph.add, graph.zero),
        "prod": (graph.multiply, graph.one),
        "and": (graph.logical_and, graph.true),
        "or": (graph.logical_or, graph.false),
        "max": (functools.partial(functions.maximum, graph), graph.constant(-math.inf)),
        "min": (functools.partial(functions.maximum, graph, op="min"), graph.constant(math.inf)),
    }
    match name:
        case "reshape" if settings.get("dimensions") is None:
            return [x.reshape(settings["new_sizes"])]
        case "squeeze":
            return [x.squeeze(tuple(settings["dimensions"]))]
        case "transpose":
            return [x.transpose(settings["permutation"])]
        case "rev":
            return [np.flip(x, settings["dimensions"])]
        case "concatenate":
            return [np.concatenate(inputs, settings["dimension"])]
        case "stack":
            return [np.stack(inputs, settings["axis"])]
        case "unstack":
            return list(np.moveaxis(x, settings["axis"], 0))
        case "split":
            return np.split(x, np.cumsum(settings["sizes"])[:-1], settings["axis"])
        case "slice":
            strides = settings["strides"] or [1] * x.ndim
            return [x[tuple(map(slice, settings["start_indices"], settings["limit_indices"], strides))]]
        case "dynamic_slice" if all(start.item().is_constant for start in inputs[1:]):
            sizes = settings["slice_sizes"]
            starts = np.clip([int(start.item().setting) for start in inputs[1:]], 0, np.subtract(x.shape, sizes))
            return [x[tuple(map(slice, starts, starts + sizes))]]
        case "broadcast_in_dim":
            new_axes = [axis for axis in range(len(settings["shape"])) if axis not in settings["broadcast_dimensions"]]
            return [np.broadcast_to(np.expand_dims(x, new_axes), settings["shape"])]
        case "iota":
            return [each(graph.constant, np.indices(settings["shape"])[settings["dimension"]].astype(object))]
        case "pad" if all(low >= 0 and high >= 0 and not inner for low, high, inner in settings["padding_config"]):
            widths = [config[:2] for config in settings["padding_config"]]
            return [np.pad(x, widths, constant_values=inputs[1][()]) if x.ndim else x]
        case "reduce_sum" | "reduce_prod" | "reduce_and" | "reduce_or" | "reduce_max" | "reduce_min":
            fold, neutral = folds[name.removeprefix("reduce_")]
            for axis in sorted(settings["axes"], reverse=True):
                x = of_nodes(np.frompyfunc(fold, 2, 1).reduce(x, axis, initial=neutral))
            return [x]
        case "cumsum" | "cumprod" if not settings["reverse"]:
            return [np.frompyfunc(folds[name.removeprefix("cum")][0], 2, 1).accumulate(x, settings["axis"])]
        case "scatter" | "scatter-add" if (places := _places(x.shape, inputs[1], settings)) is not None:
            x = x.copy()
            for place, update in zip(places, inputs[2].flat, strict=True):
                x[place] = update if name == "scatter" else graph.add(x[place], update)
            return [x]
        case "dot_general":
            return [_contract(graph, *inputs, *settings["dimension_numbers"])]
        case "cholesky" if x.ndim == 2 and len(x) <= _LARGEST_FACTORISED:
            return [_cholesky(graph, x)]
        case "triangular_solve" if x.ndim == 2 and len(x) <= _LARGEST_FACTORISED:
            return [_triangular_solve(graph, x, inputs[1], settings)]
    return None


def _places(shape: tuple[int, ...], indices: np.ndarray, settings: Mapping[str, Any]) -> list[tuple[int, ...]] | None:
    """The entries that a scatter updates, if it takes them one by one and they are known and inside the array."""
    layout = settings["dimension_numbers"]
    is_by_entry = not layout.update_window_dims and layout.scatter_dims_to_operand_dims == tuple(range(len(shape)))
    if not (is_by_entry and all(index.is_constant for index in indices.flat)):
        return None
    places = np.array([int(index.setting) for index in indices.flat], int).reshape(-1, len(shape))
    return list(map(tuple, places)) if ((places >= 0) & (places < shape)).all() else None


def _contract(graph: Graph, a: np.ndarray, b: np.ndarray, contracted: Any, batched: Any) -> np.ndarray:
    def arrange(x: np.ndarray, batch: Sequence[int], summed: Sequence[int]) -> tuple[np.ndarray, list[int], list[int]]:
        kept = [axis for axis in range(x.ndim) if axis not in (*batch, *summed)]
        shapes = [[x.shape[axis] for axis in axes] for axes in (batch, kept, summed)]
        return x.transpose(*batch, *kept, *summed).reshape(*map(math.prod, shapes)), shapes[0], shapes[1]

    (a, batch, kept_a), (b, _, kept_b) = map(arrange, (a, b), batched, contracted)
    products = [
        _dot(graph, left, right) for rows, columns in zip(a, b, strict=True) for left in rows for right in columns
    ]
    return of_nodes(products).reshape((*batch, *kept_a, *kept_b))


def _dot(graph: Graph, a: np.ndarray, b: np.ndarray) -> Node:
    if len(a) < _LONG_PREDICTOR:
        return graph.add(*map(graph.multiply, a, b))
    for design, coefficients in ((a, b), (b, a)):
        is_design = not any(x.varies & PARAMETER for x in design) and any(x.varies & ROW for x in design)
        if is_design and all(beta.op == "leaf" and beta.varies & PARAMETER for beta in coefficients):
            positions = tuple(beta.setting[2] for beta in coefficients)
            if len(set(positions)) == len(positions):
                matrix = graph.node("design", tuple(design))
                return graph.node("predictor", (matrix,), positions, varies=matrix.varies | coefficients[0].varies)
    if len(a) > 8 * _LONG_PREDICTOR:
        raise CannotStage
    return graph.add(*map(graph.multiply, a, b))


def _cholesky(graph: Graph, matrix: np.ndarray) -> np.ndarray:
    lower = np.full(matrix.shape, graph.zero, object)
    for i, j in zip(*np.tril_indices(len(matrix)), strict=True):
        rest = graph.subtract(matrix[i, j], _dot(graph, lower[i, :j], lower[j, :j]))
        lower[i, j] = functions.sqrt(graph, rest) if i == j else graph.divide(rest, lower[j, j])
    return lower


def _triangular_solve(graph: Graph, a: np.ndarray, b: np.ndarray, settings: Mapping[str, Any]) -> np.ndarray:
    is_transposed = settings["transpose_a"] == settings["left_side"]
    a, b = a.T if is_transposed else a, b if settings["left_side"] else b.T
    x = np.full(b.shape, graph.zero, object)
    order = list(range(len(a)))[:: 1 if settings["lower"] != is_transposed else -1]
    for (done, i), j in itertools.product(enumerate(order), range(b.shape[1])):
        rest = graph.subtract(b[i, j], _dot(graph, a[i, order[:done]], x[order[:done], j]))
        x[i, j] = rest if settings["unit_diagonal"] else graph.divide(rest, a[i, i])
    return x if settings["left_side"] else x.T
