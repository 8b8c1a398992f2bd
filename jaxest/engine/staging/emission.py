"""Turn graph nodes into JAX operations on a block: (B, L) for rows, (B, 1) for datasets, (1, L) for shared rows."""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxest.engine.block import Block
from jaxest.engine.staging.arithmetic import Arithmetic, broadcast, broadcast_together, is_straight, operands_of
from jaxest.engine.staging.graph import DATASET, PARAMETER, ROW, Node, in_order
from jaxest.numerics.sums import row_sums

_CHEAP = ("add", "deviation", "abs", "gt", "ge", "eq", "not")
_TRUTHS = ("gt", "ge", "eq", "not", "and", "or")
_INPUTS, _PER_DATASET, _PER_ROW, _SUMS = range(4)  # The order of work in one round.
_FEWEST_FUSED = 4


def computed_from(node: Node) -> Sequence[Node]:
    """Return the arguments that are needed for a node's value."""
    return () if node.op == "design" and _whole_input(node) else operands_of(node)


def _whole_input(design: Node) -> tuple[Any, Any] | None:
    """The input that a design matrix is, entry for entry."""
    source, name, _ = design.args[0].setting if design.args[0].op == "leaf" else (None, None, None)
    is_whole = all(x.op == "leaf" and x.setting == (source, name, k) for k, x in enumerate(design.args))
    return (source, name) if is_whole and source in ("columns", "shared") else None


def worth_keeping(roots: Iterable[Node]) -> list[Node]:
    """Return the parameter-free nodes to compute once. Cheap ones are redone at each step, to spare the cache."""

    def is_redone(node: Node) -> bool:
        is_cheap = node.op in _CHEAP or (node.op == "product" and min(node.setting[1]) > 0)
        is_cheap = is_cheap if node.varies & ROW else node.op in _TRUTHS
        return bool(node.varies & PARAMETER) or not node.varies or is_cheap

    reached = in_order(roots, lambda node: computed_from(node) if is_redone(node) else ())
    return [node for node in reached if not is_redone(node)]


def _stage(node: Node) -> int:
    if node.op == "sum":
        return _SUMS
    return _PER_ROW if node.varies & ROW else _PER_DATASET if node.varies and node.op != "leaf" else _INPUTS


class Emitter(Arithmetic):
    """Evaluates nodes for one block, sharing what they have in common.

    Parameters
    ----------
    rows
        A block; or, if ``known`` holds everything that the data decide, its `Block.rows_only`.
    known
        Values computed earlier, by node number.
    theta
        The coordinates, (p, B).
    """

    def __init__(self, rows: Block, known: Mapping[int, Array] | None = None, theta: Any = None) -> None:
        super().__init__(known)
        self.block, self.theta = rows, theta
        self._needed_per_row = set(self.values)

    def __call__(self, roots: Sequence[Node]) -> list[Any]:
        """Return the value of each root."""
        nodes = in_order(roots, lambda node: () if node.number in self.values else computed_from(node))
        nodes = [node for node in nodes if node.number not in self.values]
        self._needed_per_row.update(x.number for node in nodes if node.op != "sum" for x in computed_from(node))
        self._needed_per_row.update(root.number for root in roots)
        # Sums that do not wait for each other make one pass over the rows, and come after all else in their round.
        rounds: dict[Node, int] = {}
        for node in nodes:
            rounds[node] = max(
                (rounds.get(x, 0) + (x.op == "sum" and x in rounds) for x in computed_from(node)), default=0
            )
        position = lambda node: (rounds[node], _stage(node))
        for (_, stage), members in itertools.groupby(sorted(nodes, key=position), position):
            group = list(members)
            if stage == _SUMS:
                self._sum_together(group)
            elif stage == _PER_DATASET and len(group) >= _FEWEST_FUSED and all(map(is_straight, group)):
                inside = set(group)
                used = {*roots, *(x for node in nodes if node not in inside for x in computed_from(node))}
                self.evaluate_together(group, [node for node in group if node in used])
            else:
                for node in group:
                    self.values[node.number] = self._evaluate(node)
        return [self.values[root.number] for root in roots]

    def store(self, roots: Sequence[Node]) -> None:
        """Compute in one loop those of ``roots`` that are elementwise in a block's rows, if it has few inputs."""
        is_inner = lambda node: node.varies & ROW and is_straight(node) and node.number not in self.values
        wanted = [node for node in roots if node.varies & DATASET and is_inner(node)]
        nodes = in_order(wanted, lambda node: operands_of(node) if is_inner(node) else ())
        inputs = [node for node in nodes if not is_inner(node)]
        arrays = [node for node in inputs if node.varies]
        # The loop writes as many arrays as it reads, and a sum among them would take a pass of its own.
        if wanted and len(arrays) <= len(wanted) + 1 and all(node.op in ("leaf", "counted") for node in arrays):
            self(inputs)
            self.evaluate_together(list(filter(is_inner, nodes)), wanted)
            self._needed_per_row.update(node.number for node in wanted)

    def per_dataset(self, roots: Sequence[Node]) -> list[Array]:
        """Return values that no row affects, each as (B,)."""
        return [broadcast(value, (self.block.size, 1)).reshape(-1) for value in self(roots)]

    def weighted(self, value: Any, mask: Any) -> Array:
        """Return a row value times its weight as (B, L), with zeros where ``mask`` fails."""
        weights = self.block.frequencies
        return self._on_rows(value if weights is None else lax.mul(value, weights), mask, otherwise=0.0)

    def _on_rows(self, value: Any, mask: Any, otherwise: float) -> Array:
        return lax.select(mask, broadcast(value, mask.shape), lax.full(mask.shape, otherwise))

    def _sum_together(self, sums: list[Node]) -> None:
        if self.block.frequencies is None:
            for node in [node for node in sums if node.args[0].equals(1) and node.args[1].op == "counted"]:
                self.values[node.number] = self.block.lengths[:, None]
                sums.remove(node)
        if sums:
            self._reduce(sums)

    def _reduce(self, sums: list[Node]) -> None:
        """Make one pass over the rows, without a logarithm that nothing else needs."""
        is_log = lambda x: x.op == "log" and x.varies & ROW and x.number not in self._needed_per_row
        logs = [node for node in sums if self.block.frequencies is None and is_log(node.args[0])]
        plain = [node for node in sums if node not in logs]
        factors = [(self.values[node.args[0].args[0].number], self.values[node.args[1].number]) for node in logs]
        totals = row_sums(list(map(self._summand, plain)), [self._on_rows(*pair, otherwise=1.0) for pair in factors])
        for node, total in zip(plain + logs, totals, strict=True):
            self.values[node.number] = lax.expand_dims(total, (1,))

    def _summand(self, node: Node) -> Array:
        expression, mask = node.args
        size, powers = expression.factors
        is_data = lambda x: x.op in ("leaf", "add") and x.varies & ROW and not x.is_mixed
        data = [x for x, n in powers.items() if is_data(x) and n > 0 for _ in range(n)]
        rest = [(x, n) for x, n in powers.items() if x not in data]
        if self.block.frequencies is not None or mask.op != "counted" or size != 1 or len(rest) > 1 or not data:
            return self.weighted(self.values[expression.number], self.values[mask.number])
        # Padding is as finite as the first row, so it is enough to zero what the entries of XᵀWX have in common.
        common = lambda: lax.integer_pow(self.values[rest[0][0].number], rest[0][1]) if rest else 1.0
        shared = lambda: self.weighted(common(), self.values[mask.number])
        total = self.once("weighted", tuple(rest), shared)
        for k, x in enumerate(data, 1):
            total = self.once("weighted", (*rest, *data[:k]), functools.partial(lax.mul, total, self.values[x.number]))
        return total

    def _evaluate(self, node: Node) -> Any:
        inputs = [self.values[argument.number] for argument in computed_from(node)]
        match node.op:
            case "counted":
                return self.block.counted()
            case "leaf":
                return self._leaf(*node.setting)
            case "design":
                return self._design(node, inputs)
            case "predictor":
                beta = self.theta[np.array(node.setting)].T
                return beta @ inputs[0][0].T if len(inputs[0]) == 1 else jnp.einsum("blq,bq->bl", inputs[0], beta)
            case "call":
                return _call(node, inputs)
            case "output":
                return inputs[0][node.setting]
        return self.evaluate(node)

    def _leaf(self, source: str, name: str, position: int) -> Array:
        if source == "theta":
            return lax.expand_dims(lax.index_in_dim(self.theta, position, keepdims=False), (1,))
        array = self._input(source, name)
        return array.reshape(array.shape[:2]) if array.shape[2] == 1 else lax.index_in_dim(array, position, 2, False)

    def _input(self, source: str, name: str) -> Array:
        array = getattr(self.block, source)[name]
        array = {"columns": array, "shared": array[None], "given": array[:, None]}[source]
        return array.reshape(*array.shape[:2], -1)

    def _design(self, node: Node, entries: list[Any]) -> Array:
        if whole := _whole_input(node):
            return self._input(*whole)[..., : len(node.args)]
        return jnp.stack(broadcast_together(entries), axis=-1)


def _call(node: Node, scalars: list[Any]) -> list[Array]:
    """Map an operation that the graph keeps whole over rows and datasets; return its outputs' entries."""
    shape = np.broadcast_shapes((1, 1), *map(np.shape, scalars))
    entries, arguments, axes = iter(scalars), [], []
    for aval in node.setting.inputs:
        own = list(itertools.islice(entries, aval.size))
        is_mapped = any(np.ndim(entry) for entry in own)
        stacked = jnp.stack([broadcast(entry, shape) for entry in own], axis=-1) if is_mapped else jnp.asarray(own)
        arguments.append(stacked.reshape((-1,) * is_mapped + aval.shape).astype(aval.dtype))
        axes.append(0 if is_mapped else None)
    outputs = jax.vmap(node.setting, tuple(axes), axis_size=shape[0] * shape[1])(*arguments)
    flat = [output.reshape(*shape, -1).astype(bool if output.dtype == bool else float) for output in outputs]
    return [output[..., k] for output in flat for k in range(output.shape[-1])]
