"""`Objective`: a traced function of one row, as sums and derivatives over a block of datasets."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxest.engine.block import Block
from jaxest.engine.newton import EPSILON, Local
from jaxest.engine.staging import arrays
from jaxest.engine.staging.calculus import Calculus
from jaxest.engine.staging.emission import Emitter, worth_keeping
from jaxest.engine.staging.entries import together
from jaxest.engine.staging.graph import DATASET, PARAMETER, ROW, CannotStage, Graph, Node
from jaxest.engine.staging.reading import Reader
from jaxest.engine.staging.staged import Expression, Staged

_NANOSECONDS_PER_STEP, _UNSTAGED_ROW_COST, _FEWEST_LANES = 50_000, 40.0, 4


class Signature(NamedTuple):
    """The shapes of θ, and by name of one dataset's given values and of one row's columns and shared covariates."""

    theta: Any
    given: dict[str, Any]
    columns: dict[str, Any]
    shared: dict[str, Any]

    def trace(self, function: Callable[[Array, dict[str, Array], dict[str, Array]], Any]) -> Any:
        """Return the closed jaxpr of ``function(theta, given, row)``."""
        return jax.make_jaxpr(lambda *values: function(*values))(self.theta, self.given, self.columns | self.shared)


class Prepared(NamedTuple):
    """What is left of a block once everything that does not depend on θ has been done."""

    block: Block
    values: dict[int, Array]
    masks: frozenset[int]  # These are held as floats, which vectors of floats write and read faster than bytes.

    def emitter(self, theta: Any = None) -> Emitter:
        """Return what evaluates further nodes at θ, (p, B)."""
        return Emitter(self.block, self.values | {k: lax.gt(self.values[k], 0.0) for k in self.masks}, theta)


class Objective:
    """A sum over rows plus a term per dataset, to be maximised in θ.

    It is staged where a graph of scalars can express it. Otherwise JAX differentiates it as it stands.

    Parameters
    ----------
    traced
        The closed jaxpr of a function that returns a row's term and the dataset's own.
    is_joint
        Whether the one "row" is the whole dataset.
    """

    def __init__(self, traced: Any, signature: Signature, is_joint: bool = False) -> None:
        self.traced, self.signature, self.is_joint = traced, signature, is_joint
        self.size = signature.theta.size
        self.graph = Graph()
        self.calculus = Calculus(Reader(self.graph))
        self.staged: Staged | None = None
        self.cache: dict[Any, Any] = {}  # Kernels and whatever else is made from the objective live as long as it does.
        if not is_joint:
            with contextlib.suppress(CannotStage):
                row, once = (output.item() for output in self.read(traced))
                self.staged = Staged(self.calculus, Expression.of(self.graph, row, once), self.size)

    def rewritten(self, rewrite: Callable[..., Expression], *options: Hashable) -> Objective:
        """Return the staged objective whose expression is ``rewrite(graph, expression, *options)``."""
        if (rewrite, options) not in self.cache:
            assert self.staged is not None
            other = copy.copy(self)
            other.staged = Staged(self.calculus, rewrite(self.graph, self.staged.expression, *options), self.size)
            other.cache, self.cache[rewrite, options] = {}, other
        return self.cache[rewrite, options]

    def lanes(self, length: int) -> int:
        """Return how many datasets make a step's work outweigh its overhead; more would only slow a small batch."""
        cost = max(self.staged.row_cost, 1e-3) if self.staged else _UNSTAGED_ROW_COST
        return max(_FEWEST_LANES, 1 << int(_NANOSECONDS_PER_STEP / (cost * length)).bit_length())

    def read(self, traced: Any) -> list[np.ndarray]:
        """Return the outputs of a function traced by this objective's signature, as arrays of nodes."""

        def leaves(source: str, name: str, spec: Any, varies: int) -> np.ndarray:
            nodes = [self.graph.leaf(source, name, position, varies) for position in range(spec.size)]
            return arrays.of_nodes(nodes).reshape(spec.shape)

        theta, given, columns, shared = self.signature
        row = {name: leaves("columns", name, spec, ROW | DATASET) for name, spec in columns.items()}
        row |= {name: leaves("shared", name, spec, ROW) for name, spec in shared.items()}
        known = {name: leaves("given", name, spec, DATASET) for name, spec in given.items()}
        inputs = [
            leaves("theta", "", theta, PARAMETER | DATASET),
            *(x[name] for x in (known, row) for name in sorted(x)),
        ]
        return self.calculus.reader.read(traced.jaxpr, traced.consts, inputs)

    def terms(self, theta: Array, given: Mapping[str, Array], row: Mapping[str, Array]) -> list[Array]:
        """Return one row's term and the dataset's own, unstaged."""
        inputs = jax.tree.leaves((theta, dict(given), dict(row)))
        return jax.core.eval_jaxpr(self.traced.jaxpr, self.traced.consts, *inputs)

    def row(self, theta: Array, given: Mapping[str, Array], row: Mapping[str, Array]) -> Array:
        """Return one row's term, unstaged and unweighted."""
        return self.terms(theta, given, row)[0]

    def prepare(self, block: Block, also: Sequence[Node] = ()) -> Prepared:
        """Do the work that does not depend on θ, and in the same passes that for the nodes in ``also``."""
        kept = worth_keeping([*(self.staged.roots() if self.staged else ()), *also])
        g, emit = self.graph, Emitter(block)
        masks = frozenset(node.number for node in kept if node.op in ("and", "or"))
        stored = [g.select(node, g.one, g.zero) if node.number in masks else node for node in kept]
        emit.store(stored)
        values = dict(zip((node.number for node in kept), emit(stored), strict=True))
        return Prepared(block.rows_only() if self.staged else _without_ignored_rows(block), values, masks)

    def value(self, theta: Array, prepared: Prepared) -> Array:
        """Return the value, (B,), at θ, (p, B)."""
        return self.local(theta, prepared, order=0).value

    def local(self, theta: Array, prepared: Prepared, order: int = 2) -> Local:
        """Return the value and the derivatives up to ``order``, with the datasets on the last axis."""
        return together(self.local_entries(theta, prepared, order))

    def local_entries(self, theta: Array, prepared: Prepared, order: int = 2) -> Local:
        """Return `local`, with derivatives left as `Entries` where they were computed so."""
        if self.staged:
            return self.staged.local(prepared.emitter(theta), order)
        block = prepared.block
        one = functools.partial(self._unstaged, shared=block.shared, order=order)
        return jax.vmap(one, (1, 0, 0, 0), -1)(theta, block.given, block.columns, block.weights())

    def _unstaged(self, theta: Array, given: Any, columns: Any, weights: Array, shared: Any, order: int) -> Local:
        def total(theta: Array) -> tuple[Array, Array]:
            if self.is_joint:
                value, once = self.terms(theta, given, columns | shared)
                return value + once, jnp.abs(value) + len(weights)
            rows, once = jax.vmap(self.terms, (None, None, 0), [0, None])(theta, given, columns | shared)
            rows = jnp.where(weights != 0, weights * rows, 0.0)
            return jnp.sum(rows) + once, jnp.sum(jnp.abs(rows) + weights)

        # Forward mode passes through loops and ignores a NaN in a branch not taken, but costs p² against p.
        def slope(theta: Array) -> tuple[Array, Any]:
            with_value = lambda theta: (lambda answer: (answer[0], answer))(total(theta))
            score, answer = (jax.jacfwd if self.size <= 4 else jax.grad)(with_value, has_aux=True)(theta)
            return score, (score, answer)

        score = information = None
        if order == 0:
            value, size = total(theta)
        elif order == 1:
            score, (value, size) = slope(theta)[1]
        else:
            hessian, (score, (value, size)) = jax.jacfwd(slope, has_aux=True)(theta)
            information = -hessian
        return Local(value, score, information, 2 * EPSILON * size)


def _without_ignored_rows(block: Block) -> Block:
    """Put a row that counts in the place of each that does not, whose NaN would reach the derivatives."""
    if block.frequencies is None:
        return block
    counted = block.counted()
    source = jnp.where(counted, jnp.arange(block.length), jnp.argmax(counted, axis=1)[:, None])
    columns = {
        name: x if x is block.frequencies else jax.vmap(lambda x, rows: x[rows])(x, source)
        for name, x in block.columns.items()
    }
    return Block(
        columns | {name: x[source] for name, x in block.shared.items()}, {}, block.given, block.lengths, block.length
    )
