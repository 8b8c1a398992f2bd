"""Easier versions of an objective: with residuals taken as linear, or with walls and kinks rounded off.

A wall, c(θ) >= 0, becomes the barrier ε·log c. A kink at c(θ) = 0 is rounded over ε times the usual size of c.
"""

from collections.abc import Mapping

from jaxest.engine.staging import functions
from jaxest.engine.staging.arithmetic import WRAPPERS
from jaxest.engine.staging.calculus import Calculus, differentiable_arguments, variables_of
from jaxest.engine.staging.emission import computed_from
from jaxest.engine.staging.graph import DATASET, PARAMETER, ROW, Graph, Node, in_order
from jaxest.engine.staging.splitting import Wall
from jaxest.engine.staging.staged import Expression
from jaxest.model.datasets import Y

# The names of the given values that a relaxed objective reads.
SOFTNESS, ANCHOR = "#softness", "#anchor"


def margin(graph: Graph, condition: Node) -> Node | None:
    """Return c, where the condition is c > 0 or c >= 0 and depends on θ."""
    is_negated = condition.op == "not"
    comparison = condition.args[0] if is_negated else condition
    if comparison.op not in ("gt", "ge") or not comparison.varies & PARAMETER:
        return None
    if any(x.is_constant and abs(x.setting) > 1e30 for x in comparison.args):  # A guard against overflow.
        return None
    return graph.subtract(*comparison.args[:: -1 if is_negated else 1])


def moving_walls(graph: Graph, expression: Expression) -> list[tuple[Wall, Node]]:
    """Return the walls that move with θ, each with its margin."""
    margins = ((wall, margin(graph, wall.condition)) for wall in expression.walls)
    return [(wall, c) for wall, c in margins if c is not None and c.varies & PARAMETER]


def kinks(graph: Graph, expression: Expression) -> dict[Node, Node]:
    """Return the nodes that switch between branches as θ moves, each with the value whose sign decides."""
    found = {}
    for node in in_order([expression.row, expression.once], differentiable_arguments):
        if node.varies & PARAMETER and node.op in ("abs", "max", "min"):
            found[node] = node.args[0] if node.op == "abs" else graph.subtract(*node.args)
        elif node.op == "select" and (c := margin(graph, node.args[0])) is not None:
            found[node] = c
    return found


def is_never_smooth(calculus: Calculus, expression: Expression) -> bool:
    """Whether a maximum can only be at a wall or a kink: they are all that bends some direction, or all that sees y."""
    g, total = calculus.graph, calculus.graph.add(expression.row, expression.once)
    walls = [c for _, c in moving_walls(g, expression) if c.varies & ROW]
    if walls and not any(node.op == "leaf" and node.setting[1] == Y for node in in_order([total])):
        return True
    variables = variables_of([*walls, *kinks(g, expression).values()])
    return any(calculus.derivative(calculus.derivative(total, x), x) is g.zero for x in variables)


def relaxed(graph: Graph, expression: Expression, smooths_kinks: bool) -> Expression:
    """Return the expression with barriers at its walls and, if asked, with its kinks rounded."""
    g, softness = graph, graph.leaf("given", SOFTNESS, 0, DATASET)
    row, once = expression.row, expression.once
    if smooths_kinks:
        switches = kinks(g, expression)
        new: dict[Node, Node] = {}
        for node in in_order([row, once], differentiable_arguments):
            new[node] = _rebuilt(g, node, new)
            if node in switches:
                arguments = [new.get(x, x) for x in node.args]
                c = {"abs": arguments[0], "select": switches[node]}.get(node.op) or g.subtract(*arguments)
                usual = g.mean(functions.absolute(g, _at_anchor(g, switches[node])))
                width = g.multiply(softness, g.select(g.compare("gt", usual, g.zero), usual, g.one))
                new[node] = _rounded(g, node.op, arguments, c, width)
        row, once = new[row], new[once]
    barriers = (g.select(wall.mask, functions.log(g, c), g.zero) for wall, c in moving_walls(g, expression))
    return Expression(g.add(row, g.multiply(softness, g.add(*barriers))), once, expression.walls)


def residuals(expression: Expression) -> set[Node]:
    """Return the differences between data and a function of θ that the expression squares."""
    products = (node for node in in_order([expression.row], differentiable_arguments) if node.op == "product")
    squared = (factor for node in products for factor, exponent in node.factors[1].items() if exponent == 2)
    return {x for x in squared if x.op == "add" and sorted(term.is_mixed for term in x.args) == [False, True]}


def linearised(graph: Graph, expression: Expression) -> Expression:
    """Return the expression with the same value and score, and Gauss and Newton's curvature for its residuals."""
    new: dict[Node, Node] = {}
    chosen = residuals(expression)
    for node in in_order([expression.row], differentiable_arguments):
        new[node] = graph.node("linearised", (node,)) if node in chosen else _rebuilt(graph, node, new)
    return expression._replace(row=new[expression.row])


def _rounded(g: Graph, op: str, arguments: list[Node], c: Node, width: Node) -> Node:
    size = g.node("hypot", (c, width), is_positive=True)
    if op == "abs":
        return size
    a, b = arguments[-2:]
    if op == "select":
        step = g.multiply(c, g.power(size, -1))
        gap = g.multiply(g.subtract(a, b), step)
    else:
        gap = size if op == "max" else g.negate(size)
    return g.scale(0.5, g.add(a, b, gap))


def _rebuilt(g: Graph, node: Node, new: Mapping[Node, Node]) -> Node:
    arguments = tuple(new.get(x, x) for x in node.args)
    if arguments == node.args:
        return node
    if node.op in ("custom", "log_gamma"):  # Its value, too, is a function of the arguments that have changed.
        arguments = (substituted(g, node.args[0], {x: new[x] for x in node.args[1:] if x in new}), *arguments[1:])
    if node.op == "product":
        return g.multiply(g.constant(node.setting[0]), *map(g.power, arguments, node.setting[1]))
    return g.node(node.op, arguments, node.setting, is_positive=node.is_positive)


def substituted(g: Graph, root: Node, replacements: Mapping[Node, Node]) -> Node:
    """Return the value of ``root`` with other nodes in the place of some."""
    new = dict(replacements)
    for node in in_order([root], lambda node: () if node in replacements else computed_from(node)):
        if node not in new:
            new[node] = new[node.args[0]] if node.op in WRAPPERS else _rebuilt(g, node, new)
    return new[root]


def _at_anchor(g: Graph, root: Node) -> Node:
    anchor = lambda position: g.leaf("given", ANCHOR, position, DATASET)
    replacements = {}
    for node in in_order([root]):
        if node.op == "leaf" and node.varies & PARAMETER:
            replacements[node] = anchor(node.setting[2])
        elif node.op == "predictor":
            replacements[node] = g.add(
                *(g.multiply(x, anchor(k)) for x, k in zip(node.args[0].args, node.setting, strict=True))
            )
    return substituted(g, root, replacements)
