"""Rewrite a row's value so that its logarithms can be summed as one product, which spares a logarithm per row."""

from jaxest.engine.staging import functions
from jaxest.engine.staging.graph import ROW, Graph, Node

# Forming 1 + x costs one rounding error, which the value's noise allows for. A large coefficient would magnify it.
_LARGEST_COEFFICIENT = 4.0

Combination = dict[Node, float]  # A sum of nodes, each times a number.


def with_logs_apart(graph: Graph, value: Node) -> Node:
    """Return ``value`` with each term c·log1p(x) as c·log(1 + x), if c comes to a small number over all its places.

    A Bernoulli's value, for one, has the same logarithm once with y and once with 1 - y.
    """
    rest, logs = _Separator(graph).split(value)
    sizes = {x: own.get(graph.one, 0.0) for x, own in logs.items()}
    is_number = all(size == 0 or factor is graph.one for own in logs.values() for factor, size in own.items())
    if not logs or not is_number or max(map(abs, sizes.values())) > _LARGEST_COEFFICIENT:
        return value
    return graph.add(rest, *(graph.scale(c, graph.node("log", (graph.add(graph.one, x),))) for x, c in sizes.items()))


class _Separator:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def split(self, node: Node) -> tuple[Node, dict[Node, Combination]]:
        """Return the node without its terms c·log1p(x), and the c for each x."""
        g = self.graph
        if not node.is_mixed:
            return node, {}
        match node.op:
            case "log1p":
                return g.zero, {node.args[0]: {g.one: 1.0}}
            case "softplus":
                x = node.args[0]
                decay = g.node("decay", (g.negate(x) if x.factors[0] < 0 else x,))
                return functions.maximum(g, x, g.zero), {decay: {g.one: 1.0}}
            case "custom":
                rest, logs = self.split(node.args[0])
                return (rest, logs) if logs else (node, {})
            case "add":
                (a, logs), (b, more) = map(self.split, node.args)
                return g.add(a, b), {x: _added(logs.get(x, {}), more.get(x, {})) for x in logs | more}
            case "product":
                return self._split_product(node)
        return node, {}

    def _split_product(self, node: Node) -> tuple[Node, dict[Node, Combination]]:
        g, mixed = self.graph, {factor: n for factor, n in node.factors[1].items() if factor.is_mixed}
        if list(mixed.values()) != [1]:
            return node, {}
        (inner,) = mixed
        coefficient, (rest, logs) = g.divide(node, inner), self.split(inner)
        times = lambda own: _added(*(self._expanded(g.scale(c, g.multiply(coefficient, x))) for x, c in own.items()))
        return g.multiply(coefficient, rest), {x: times(own) for x, own in logs.items()}

    def _expanded(self, node: Node) -> Combination:
        size, powers = node.factors
        bare = self.graph.product(1.0, powers)
        if bare.op != "add" or not bare.varies & ROW:
            return {bare: size}
        return _added(*(self._expanded(self.graph.scale(size, term)) for term in bare.args))


def _added(*combinations: Combination) -> Combination:
    return {x: sum(own.get(x, 0.0) for own in combinations) for some in combinations for x in some}
