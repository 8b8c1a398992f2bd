"""Derivatives of graph nodes, in forward mode. Operations without a rule here take JAX's own."""

from collections.abc import Iterable

import jax
import numpy as np

from jaxest.engine.staging import functions
from jaxest.engine.staging.graph import PARAMETER, ROW, CannotStage, Node, in_order
from jaxest.engine.staging.reading import Call, Reader
from jaxest.model.datasets import Y

_PIECEWISE_CONSTANT = ("frozen", "truncate", "gt", "ge", "eq", "and", "or", "not", "predictor")


def differentiable_arguments(node: Node) -> Iterable[Node]:
    """Return the arguments through which a node varies smoothly with θ."""
    if node.op in _PIECEWISE_CONSTANT:
        return ()
    # The first argument of these is a condition, or the value as it is computed.
    arguments = node.args[1:] if node.op in ("select", "custom", "log_gamma") else node.args
    return [argument for argument in arguments if argument.varies & PARAMETER]


def variables_of(roots: Iterable[Node]) -> list[Node]:
    """Return the entries of θ and the linear predictors through which ``roots`` vary."""
    nodes = in_order(roots, differentiable_arguments)
    return [node for node in nodes if node.op in ("leaf", "predictor") and node.varies & PARAMETER]


def coordinates_of(roots: Iterable[Node], size: int) -> np.ndarray:
    """Return which of the ``size`` entries of θ the ``roots`` vary with."""
    is_used = np.zeros(size, bool)
    for variable in variables_of(roots):
        is_used[list(variable.setting[2:] if variable.op == "leaf" else variable.setting)] = True
    return is_used


class Calculus:
    """Differentiates the nodes of one graph, and remembers what it has found."""

    def __init__(self, reader: Reader) -> None:
        self.reader, self.graph = reader, reader.graph
        self._derivatives: dict[Node, dict[Node, Node]] = {}
        self._jacobian_columns: dict[tuple, list[Node]] = {}

    def derivative(self, root: Node, variable: Node) -> Node:
        """Return the partial derivative of ``root``."""
        known = self._derivatives.setdefault(variable, {variable: self.graph.one})
        for node in in_order([root], lambda node: () if node in known else differentiable_arguments(node)):
            if node not in known:
                moving = set(differentiable_arguments(node))
                changes = [known[argument] if argument in moving else self.graph.zero for argument in node.args]
                is_still = all(change is self.graph.zero for change in changes)
                known[node] = self.graph.zero if is_still else self._chain(node, changes, known)
        return known[root]

    def _chain(self, node: Node, changes: list[Node], known: dict[Node, Node]) -> Node:
        g, x = self.graph, node.args[0]
        match node.op:
            case "select":
                common, rests = self._factored(changes[1:])
                return g.multiply(common, g.select(x, *rests))
            case "max":
                return g.select(g.compare("ge", *node.args), *changes)
            case "min":
                return g.select(g.compare("ge", *node.args), *changes[::-1])
            case "hypot_slope":  # The quotient rule would cancel far from the kink.
                return g.multiply(g.power(node.args[2], 2), g.power(node.args[1], -3), changes[0])
            case "linearised":
                return g.node("frozen", (changes[0],))
            case "call":
                return g.one  # Its outputs ask for the derivatives of its arguments themselves.
            case "output":
                return self._chain_through_call(node, known)
        first = 1 if node.op in ("custom", "log_gamma") else 0
        moving = [i for i in range(first, len(changes)) if changes[i] is not g.zero]
        common, rests = self._factored([g.multiply(self._partial(node, i), changes[i]) for i in moving])
        return g.multiply(common, g.add(*rests))

    def _factored(self, terms: list[Node]) -> tuple[Node, list[Node]]:
        """Take out the covariates that all terms have, so that a regression's derivatives share the rest."""
        g, powers = self.graph, [term.factors[1] for term in terms if term is not self.graph.zero]
        is_covariate = lambda x: x.op == "leaf" and x.varies & ROW and x.setting[1] != Y and x.setting[1][0] != "#"
        least = {x: min(own.get(x, 0) for own in powers) for x in (powers[0] if powers else ()) if is_covariate(x)}
        common = g.product(1.0, {x: n for x, n in least.items() if n > 0})
        return common, [g.divide(term, common) for term in terms]

    def _partial(self, node: Node, i: int) -> Node:
        g, x = self.graph, node.args[i]
        match node.op:
            case "add":
                return g.one
            case "product":
                return g.scale(node.setting[1][i], g.divide(node, x))
            case "exp":
                return node
            case "log":
                return g.power(x, -1)
            case "log1p":
                return g.power(g.add(g.one, x), -1)
            case "sqrt":
                return g.scale(0.5, g.power(node, -1))
            case "hypot":
                return g.node("hypot_slope", (x, node, node.args[1]))
            case "softplus":
                return g.logistic(x)
            case "logistic":
                return g.multiply(node, g.logistic(g.negate(x)))
            case "abs":
                return g.select(g.compare("ge", x, g.zero), g.one, g.constant(-1.0))
            case "pow":
                return g.multiply(node.args[1], functions.power(g, x, g.subtract(node.args[1], g.one)))
            case "log_gamma" if node.setting < 2:
                return self.reader.log_gamma(node.setting + 1, x)
            case "custom":
                call, position = node.setting
                return self._column(call, node.args[1:], i - 1)[position]
            case "elementwise":
                return self._column(node.setting, node.args, i, is_elementwise=True)[0]
        raise CannotStage

    def _chain_through_call(self, node: Node, known: dict[Node, Node]) -> Node:
        g, whole = self.graph, node.args[0]
        if any(aval.shape for aval in whole.setting.inputs):
            raise CannotStage  # JAX differentiates arrays as a whole far better than entry by entry.
        changes = {i: known[x] for i, x in enumerate(whole.args) if x.varies & PARAMETER and known[x] is not g.zero}
        return g.add(
            *(g.multiply(self._column(whole.setting, whole.args, i)[node.setting], changes[i]) for i in changes)
        )

    def _column(self, call: Call, arguments: tuple[Node, ...], i: int, is_elementwise: bool = False) -> list[Node]:
        """The derivatives of all of a call's outputs in one scalar of its inputs, by reading JAX's rule."""
        if (call, arguments, i) not in self._jacobian_columns:
            avals = [jax.ShapeDtypeStruct(() if is_elementwise else a.shape, a.dtype) for a in call.inputs]
            stops = np.cumsum([aval.size for aval in avals])
            moved = int(np.searchsorted(stops, i, side="right"))
            if avals[moved].dtype.kind != "f":
                return [self.graph.zero] * sum(variable.aval.size for variable in call.equation.outvars)

            def tangents(direction: jax.Array, *inputs: jax.Array) -> list[jax.Array]:
                along = lambda x: [jax.numpy.asarray(y, float) for y in call(*inputs[:moved], x, *inputs[moved + 1 :])]
                return jax.jvp(along, [inputs[moved]], [direction])[1]

            unit = np.full(len(arguments), self.graph.zero, object)
            unit[i] = self.graph.one
            split = lambda flat: [
                part.reshape(a.shape) for part, a in zip(np.split(flat, stops[:-1]), avals, strict=True)
            ]
            closed = jax.make_jaxpr(tangents)(avals[moved], *avals)
            outputs = self.reader.read(
                closed.jaxpr, closed.consts, [split(unit)[moved], *split(np.array(arguments, object))]
            )
            self._jacobian_columns[call, arguments, i] = [node for output in outputs for node in output.flat]
        return self._jacobian_columns[call, arguments, i]
