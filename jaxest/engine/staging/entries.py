"""Small arrays of a block, held entry by entry, so that a function of them runs as one loop over the datasets."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxest.engine.staging import arrays
from jaxest.engine.staging.arithmetic import Arithmetic, operands_of
from jaxest.engine.staging.graph import DATASET, Graph, Node, in_order
from jaxest.engine.staging.reading import Reader
from jaxest.numerics.one_loop import in_one_loop

_LARGEST_FUSED = 6  # The code grows as the cube of a matrix's side, and so does the time to compile it.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Entries:
    """An array of shape (*shape, B), as one array of shape (B,) for each of `positions`."""

    values: list[Array]
    shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})


def is_fused(size: int) -> bool:
    """Return whether vectors and matrices of this size are best held as `Entries`."""
    return 0 < size <= _LARGEST_FUSED


def positions(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Return the indices that `Entries` holds. A matrix is symmetric, so its lower triangle is enough."""
    return [index for index in np.ndindex(shape) if len(shape) != 2 or index[1] <= index[0]]


def _arranged(values: list[Any], shape: tuple[int, ...]) -> np.ndarray:
    whole = np.empty(shape, object)
    for index, value in zip(positions(shape), values, strict=True):
        whole[index] = whole[index[::-1]] = value
    return whole


def _is_entries(x: Any) -> bool:
    return isinstance(x, Entries)


def apart(tree: Any) -> Any:
    """Return each array of a pytree, with the datasets on its last axis, as `Entries`."""

    def split(x: Any) -> Entries:
        if isinstance(x, Entries):
            return x
        return Entries([_entry(x, index) for index in positions(x.shape[:-1])], x.shape[:-1])

    return jax.tree.map(split, tree, is_leaf=_is_entries)


def _entry(x: Array, index: tuple[int, ...]) -> Array:
    return lax.slice(x, (*index, 0), (*(i + 1 for i in index), x.shape[-1])).reshape(-1) if index else x


def together(tree: Any) -> Any:
    """Invert `apart`."""

    def join(x: Any) -> Array:
        if not isinstance(x, Entries):
            return x
        return jnp.stack(list(_arranged(x.values, x.shape).flat)).reshape(*x.shape, -1) if x.shape else x.values[0]

    return jax.tree.map(join, tree, is_leaf=_is_entries)


def copied(tree: Any) -> Any:
    """Return a copy of the `Entries` in a pytree, made in one loop."""
    leaves, layout = jax.tree.flatten(tree)
    return jax.tree.unflatten(layout, in_one_loop(list, leaves, len(leaves)))


def rows_of(vector: Any) -> list[Array]:
    """Return the entries of a vector, however it is held."""
    return apart(vector).values


class _Verbatim(Graph):
    """Keeps products as they are written, as another order may overflow."""

    def product(self, size: float, powers: dict[Node, int]) -> Node:
        node = super().product(size, powers)
        return self.node("frozen", (node,)) if node.op == "product" and len(node.args) > 1 else node


def by_dataset(function: Callable[..., Any], size: int) -> Callable[..., Any]:
    """Return a function of vectors and matrices of this size as one loop that returns `Entries`, if they are small.

    Arguments and results are pytrees of arrays, or of `Entries`, that have the datasets on their last axis. The
    function must treat each dataset alone and close over no traced value.
    """
    return lambda *arguments: _fused(function, arguments) if is_fused(size) else function(*together(arguments))


def _fused(function: Callable[..., Any], arguments: tuple) -> Any:
    leaves, layout = jax.tree.flatten(apart(arguments), is_leaf=_is_entries)
    specs = [jax.ShapeDtypeStruct((*x.shape, 1), x.values[0].dtype) for x in leaves]
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*jax.tree.unflatten(layout, specs))
    graph, known, numbers = _Verbatim(), {}, itertools.count()

    def node_for(value: Array) -> Node:
        node = graph.leaf("entries", "", next(numbers), DATASET)
        known[node.number] = value
        return node

    inputs = [_arranged(list(map(node_for, x.values)), x.shape)[..., None] for x in leaves]
    outputs = [arrays.of_nodes(x[..., 0]) for x in Reader(graph).read(traced.jaxpr, traced.consts, inputs)]
    roots = [[x[index] for index in positions(x.shape)] for x in outputs]
    wanted = list(itertools.chain(*roots))
    nodes = [node for node in in_order(wanted, operands_of) if node.number not in known]
    values = iter(Arithmetic(known).evaluate_together(nodes, wanted))
    results = [Entries([next(values) for _ in own], x.shape) for own, x in zip(roots, outputs, strict=True)]
    return jax.tree.unflatten(jax.tree.structure(shapes), results)
