"""Turn the graph's elementwise nodes into JAX operations, one by one or as one fused loop."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxest.engine.staging.graph import PARAMETER, ROW, Node
from jaxest.numerics import elementary
from jaxest.numerics.one_loop import in_one_loop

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
    "exp": lax.exp,
    "log": lax.log,
    "log1p": lax.log1p,
    "select": lambda *inputs: lax.select(*broadcast_together(inputs)),
}
# Once per dataset, the time to compile a function matters more than the time to run it.
_IN_ROWS = _OPERATIONS | {name: jax.jit(getattr(elementary, name)) for name in ("exp", "log", "log1p")}
WRAPPERS = ("custom", "log_gamma", "frozen", "linearised")  # Their value is their first argument.
_OTHERS = ("constant", "product", "decay", "softplus", "logistic", *WRAPPERS)
_ITERATIVE = ("igamma", "igammac", "igamma_grad_a", "regularized_incomplete_beta", "zeta", "polygamma")


def operands_of(node: Node) -> Sequence[Node]:
    """Return the arguments that are needed for an elementwise node's value."""
    return node.args[:1] if node.op in WRAPPERS else node.args


def is_straight(node: Node) -> bool:
    """Return whether a node is elementwise and needs no loop of its own."""
    if node.op == "elementwise":
        return node.setting.equation.primitive.name not in _ITERATIVE
    return node.op in _OPERATIONS or node.op in _OTHERS


def _operations_for(node: Node) -> dict[str, Callable[..., Array]]:
    return _IN_ROWS if node.varies & ROW else _OPERATIONS


class Arithmetic:
    """Evaluates elementwise nodes from ``known`` values, by node number, sharing what they have in common."""

    def __init__(self, known: Mapping[int, Any] | None = None) -> None:
        self.values: dict[int, Any] = dict(known or {})
        self._shared_work: dict[tuple[str, Any], Array] = {}

    def evaluate(self, node: Node) -> Any:
        """Return the value of a node whose operands are known."""
        inputs = [self.values[operand.number] for operand in operands_of(node)]
        if node.op == "gt" and node.args[0].equals(math.inf):
            return elementary.is_below_infinity(inputs[1])
        if node.op in _OPERATIONS:
            return _operations_for(node)[node.op](*inputs)
        match node.op:
            case "constant":
                return node.setting
            case "product":
                return self._product(node)
            case "decay" | "softplus" | "logistic":
                return self._logistic_function(node, inputs[0])
            case "elementwise":
                return node.setting(*broadcast_together(inputs))[0]
        return inputs[0]

    def evaluate_together(self, nodes: Sequence[Node], wanted: Sequence[Node]) -> list[Array]:
        """Evaluate straight nodes, which are in order, in one loop; keep and return the values of those ``wanted``."""
        used = [*wanted, *(x for node in nodes for x in operands_of(node))]
        outside = {x.number for x in used} - {node.number for node in nodes}
        sources = sorted(number for number in outside if isinstance(self.values[number], Array))

        def of_scalars(scalars: list[Any]) -> list[Any]:
            inner = Arithmetic({number: self.values[number] for number in outside})
            inner.values.update(zip(sources, scalars, strict=True))
            for node in nodes:
                inner.values[node.number] = inner.evaluate(node)
            return [inner.values[node.number] for node in wanted]

        results = in_one_loop(of_scalars, broadcast_together([self.values[k] for k in sources]), len(wanted))
        self.values.update(zip((node.number for node in wanted), results, strict=True))
        return results

    def once(self, purpose: str, key: Any, compute: Callable[[], Array]) -> Array:
        """Return what ``compute`` gave when this purpose and key were first met."""
        if (purpose, key) not in self._shared_work:
            self._shared_work[purpose, key] = compute()
        return self._shared_work[purpose, key]

    def _product(self, node: Node) -> Array:
        size, powers = node.factors
        total: Any = None if size == 1 else size
        for factor in sorted(powers, key=lambda factor: (factor.varies & ROW, factor.varies & PARAMETER)):
            base, exponent = self.values[factor.number], powers[factor]
            if exponent < 0:
                base = self.once("reciprocal", factor, functools.partial(lax.div, 1.0, base))
            value = base if abs(exponent) == 1 else lax.integer_pow(base, abs(exponent))
            total = value if total is None else lax.mul(total, value)
        return total

    def _logistic_function(self, node: Node, x: Any) -> Array:
        (size, powers), operations = node.args[0].factors, _operations_for(node)
        key = (abs(size), *powers.items())  # One exponential serves x and -x.
        decay = self.once("decay", key, lambda: operations["exp"](lax.neg(lax.abs(x))))
        if node.op == "decay":
            return decay
        if node.op == "softplus":
            return lax.add(lax.max(x, 0.0), self.once("log1p", key, lambda: operations["log1p"](decay)))
        larger = self.once("larger", key, lambda: lax.div(1.0, lax.add(decay, 1.0)))
        return lax.select(lax.gt(x, 0.0), larger, lax.mul(decay, larger))


def broadcast(value: Any, shape: tuple[int, ...]) -> Array:
    """Return a scalar, or an array of as many axes, in this shape."""
    return value if np.shape(value) == shape else lax.broadcast_in_dim(value, shape, tuple(range(np.ndim(value))))


def broadcast_together(values: Sequence[Any]) -> list[Array]:
    """Return the values in their common shape."""
    shape = np.broadcast_shapes(*map(np.shape, values))
    return [broadcast(value, shape) for value in values]
