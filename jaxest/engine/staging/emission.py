"""Turn graph nodes into JAX operations on a block: (B, L) for rows, (B, 1) for datasets, (1, L) for shared rows."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxest.engine.block import Block
from jaxest.engine.staging.graph import PARAMETER, ROW, Node, in_order
from jaxest.numerics import elementary


def _fast_in_rows(builtin: Callable[[Array], Array], fast: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Once per dataset, the time to compile a function matters more than the time to run it."""
    traced_once = jax.jit(fast)
    return lambda x: traced_once(x) if np.ndim(x) and x.shape[1] > 1 else builtin(x)


_OPERATIONS: dict[str, Callable[..., Array]] = {
    "add": lax.add,
    "deviation": lax.sub,
    "div": lax.div,
    "pow": lax.pow,
    "sqrt": lax.sqrt,
    "hypot": lambda a, b: lax.sqrt(a * a + b * b),
    "hypot_slope": lambda a, size, _: lax.div(a, size),
    "abs": lax.abs,
    "max": lax.max,
    "min": lax.min,
    "gt": lax.gt,
    "ge": lax.ge,
    "eq": lax.eq,
    "not": lax.bitwise_not,
    "and": lambda *conditions: functools.reduce(lax.bitwise_and, conditions),
    "or": lambda *conditions: functools.reduce(lax.bitwise_or, conditions),
    "truncate": jnp.trunc,
    "exp": _fast_in_rows(lax.exp, elementary.exp),
    "log": _fast_in_rows(lax.log, elementary.log),
    "log1p": _fast_in_rows(lax.log1p, elementary.log1p),
}
WRAPPERS = ("custom", "log_gamma", "frozen", "linearised")  # Their value is their first argument.
_CHEAP = ("add", "deviation", "abs", "gt", "ge", "eq", "not")
_LONGEST_PRODUCT = 2_048  # Mantissas lie within √2 of 1, so this many can neither overflow nor underflow.


def computed_from(node: Node) -> Sequence[Node]:
    """Return the arguments that are needed for a node's value."""
    if node.op in WRAPPERS:
        return node.args[:1]
    return () if node.op == "design" and _whole_input(node) else node.args


def _whole_input(design: Node) -> tuple[Any, Any] | None:
    """The input that a design matrix is, entry for entry."""
    source, name, _ = design.args[0].setting if design.args[0].op == "leaf" else (None, None, None)
    is_whole = all(x.op == "leaf" and x.setting == (source, name, k) for k, x in enumerate(design.args))
    return (source, name) if is_whole and source in ("columns", "shared") else None


def worth_keeping(roots: Iterable[Node]) -> list[Node]:
    """Return the parameter-free nodes to compute once. Cheap ones are redone at each step, to spare the cache."""

    def is_redone(node: Node) -> bool:
        is_cheap = node.op in _CHEAP or (node.op == "product" and min(node.setting[1]) > 0)
        return bool(node.varies & PARAMETER) or not node.varies or bool(node.varies & ROW and is_cheap)

    reached = in_order(roots, lambda node: computed_from(node) if is_redone(node) else ())
    return [node for node in reached if not is_redone(node)]


class Emitter:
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
        self.block, self.theta = rows, theta
        self.values: dict[int, Any] = dict(known or {})
        self._shared_work: dict[tuple[str, Any], Array] = {}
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
        position = lambda node: (rounds[node], node.op == "sum")
        for (_, are_sums), group in itertools.groupby(sorted(nodes, key=position), position):
            if are_sums:
                self._sum_together(list(group))
            else:
                for node in group:
                    self.values[node.number] = self._evaluate(node)
        return [self.values[root.number] for root in roots]

    def per_dataset(self, roots: Sequence[Node]) -> list[Array]:
        """Return values that no row affects, each as (B,)."""
        return [_broadcast(value, (self.block.size, 1)).reshape(-1) for value in self(roots)]

    def weighted(self, value: Any, mask: Any) -> Array:
        """Return a row value times its weight as (B, L), with zeros where ``mask`` fails."""
        weights = self.block.frequencies
        return self._on_rows(value if weights is None else lax.mul(value, weights), mask, otherwise=0.0)

    def _on_rows(self, value: Any, mask: Any, otherwise: float) -> Array:
        return lax.select(mask, _broadcast(value, mask.shape), lax.full(mask.shape, otherwise))

    def _sum_together(self, sums: list[Node]) -> None:
        if self.block.frequencies is None:
            for node in [node for node in sums if node.args[0].equals(1) and node.args[1].op == "counted"]:
                self.values[node.number] = self.block.lengths[:, None]
                sums.remove(node)
        if sums:
            self._reduce(sums)

    def _reduce(self, sums: list[Node]) -> None:
        """Make one pass over the rows. A sum of logarithms is the logarithm of a product, with its exponent apart."""
        is_log = lambda x: x.op == "log" and x.varies & ROW and x.number not in self._needed_per_row
        can_multiply = self.block.frequencies is None and self.block.length <= _LONGEST_PRODUCT
        logs = [node for node in sums if can_multiply and is_log(node.args[0])]
        added, multiplied = [self._summand(node) for node in sums if node not in logs], []
        for node in logs:
            x, mask = self.values[node.args[0].args[0].number], self.values[node.args[1].number]
            mantissa, exponent = elementary.split_for_log(self._on_rows(x, mask, otherwise=1.0))
            added.append(exponent)
            multiplied.append(mantissa)
        combine = [lax.add] * len(added) + [lax.mul] * len(logs)
        reducer = lambda a, b: [operation(x, y) for operation, x, y in zip(combine, a, b, strict=True)]
        totals = lax.reduce(added + multiplied, [0.0] * len(added) + [1.0] * len(logs), reducer, (1,))
        for k, product in enumerate(totals[len(added) :], len(added) - len(logs)):
            totals[k] = lax.add(lax.mul(totals[k], math.log(2)), lax.log(product))
        for node, total in zip([node for node in sums if node not in logs] + logs, totals, strict=False):
            self.values[node.number] = lax.expand_dims(total, (1,))

    def _summand(self, node: Node) -> Array:
        expression, mask = node.args
        size, powers = expression.factors
        data = [x for x, n in powers.items() if x.op == "leaf" and x.varies & ROW and n > 0 for _ in range(n)]
        rest = [(x, n) for x, n in powers.items() if x not in data]
        if self.block.frequencies is not None or mask.op != "counted" or size != 1 or len(rest) > 1 or not data:
            return self.weighted(self.values[expression.number], self.values[mask.number])
        # Padding is as finite as the first row, so it is enough to zero what the entries of XᵀWX have in common.
        common = lambda: lax.integer_pow(self.values[rest[0][0].number], rest[0][1]) if rest else 1.0
        shared = lambda: self.weighted(common(), self.values[mask.number])
        total = self._once("weighted", tuple(rest), shared)
        for k, x in enumerate(data, 1):
            total = self._once("weighted", (*rest, *data[:k]), functools.partial(lax.mul, total, self.values[x.number]))
        return total

    def _evaluate(self, node: Node) -> Any:
        inputs = [self.values[argument.number] for argument in computed_from(node)]
        if node.op in _OPERATIONS:
            return _OPERATIONS[node.op](*inputs)
        match node.op:
            case "constant":
                return node.setting
            case "counted":
                return self.block.counted()
            case "leaf":
                return self._leaf(*node.setting)
            case "product":
                return self._product(node)
            case "select":
                return lax.select(*_broadcast_together(inputs))
            case "softplus" | "logistic":
                return self._logistic_function(node, inputs[0])
            case "elementwise":
                return node.setting(*_broadcast_together(inputs))[0]
            case "design":
                return self._design(node, inputs)
            case "predictor":
                beta = self.theta[np.array(node.setting)].T
                return beta @ inputs[0][0].T if len(inputs[0]) == 1 else jnp.einsum("blq,bq->bl", inputs[0], beta)
            case "call":
                return _call(node, inputs)
            case "output":
                return inputs[0][node.setting]
        return inputs[0]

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
        return jnp.stack(_broadcast_together(entries), axis=-1)

    def _product(self, node: Node) -> Array:
        size, powers = node.factors
        total: Any = None if size == 1 else size
        for factor in sorted(powers, key=lambda factor: (factor.varies & ROW, factor.varies & PARAMETER)):
            base, exponent = self.values[factor.number], powers[factor]
            if exponent < 0:
                base = self._once("reciprocal", factor, functools.partial(lax.div, 1.0, base))
            value = base if abs(exponent) == 1 else lax.integer_pow(base, abs(exponent))
            total = value if total is None else lax.mul(total, value)
        return total

    def _logistic_function(self, node: Node, x: Any) -> Array:
        size, powers = node.args[0].factors
        key = (abs(size), *powers.items())  # One exponential serves x and -x.
        decay = self._once("decay", key, lambda: _OPERATIONS["exp"](lax.neg(lax.abs(x))))
        if node.op == "softplus":
            return lax.add(lax.max(x, 0.0), self._once("log1p", key, lambda: _OPERATIONS["log1p"](decay)))
        larger = self._once("larger", key, lambda: lax.div(1.0, lax.add(decay, 1.0)))
        return lax.select(lax.gt(x, 0.0), larger, lax.mul(decay, larger))

    def _once(self, purpose: str, key: Any, compute: Callable[[], Array]) -> Array:
        if (purpose, key) not in self._shared_work:
            self._shared_work[purpose, key] = compute()
        return self._shared_work[purpose, key]


def _broadcast(value: Any, shape: tuple[int, ...]) -> Array:
    return value if np.shape(value) == shape else lax.broadcast_in_dim(value, shape, tuple(range(np.ndim(value))))


def _broadcast_together(values: Sequence[Any]) -> list[Array]:
    shape = np.broadcast_shapes(*map(np.shape, values))
    return [_broadcast(value, shape) for value in values]


def _call(node: Node, scalars: list[Any]) -> list[Array]:
    """Map an operation that the graph keeps whole over rows and datasets; return its outputs' entries."""
    shape = np.broadcast_shapes((1, 1), *map(np.shape, scalars))
    entries, arguments, axes = iter(scalars), [], []
    for aval in node.setting.inputs:
        own = list(itertools.islice(entries, aval.size))
        is_mapped = any(np.ndim(entry) for entry in own)
        stacked = jnp.stack([_broadcast(entry, shape) for entry in own], axis=-1) if is_mapped else jnp.asarray(own)
        arguments.append(stacked.reshape((-1,) * is_mapped + aval.shape).astype(aval.dtype))
        axes.append(0 if is_mapped else None)
    outputs = jax.vmap(node.setting, tuple(axes), axis_size=shape[0] * shape[1])(*arguments)
    flat = [output.reshape(*shape, -1).astype(bool if output.dtype == bool else float) for output in outputs]
    return [output[..., k] for output in flat for k in range(output.shape[-1])]
