"""Read from a graph where each row's wall or kink lies, when one coordinate alone decides it.

The margin c(θ) of such a wall or kink is solved for that coordinate. The answer is a function of the row, such as y or
log y, and a maximum at the wall or the kink is one of its order statistics.
"""

import math
from typing import NamedTuple

from jaxest.engine.newton import EPSILON
from jaxest.engine.staging import functions
from jaxest.engine.staging.calculus import Calculus, differentiable_arguments, variables_of
from jaxest.engine.staging.graph import PARAMETER, ROW, Graph, Node, in_order
from jaxest.engine.staging.relaxing import kinks, moving_walls, substituted
from jaxest.engine.staging.staged import Expression

_SMALLEST_SLACK = 1e-150  # At zero, a float's neighbour is too small to compute with.


class Crossing(NamedTuple):
    """The ``place`` of a coordinate at which a row's margin is zero, in the rows that ``mask`` picks.

    ``slack`` is the distance from it beyond which rounding cannot change the margin's sign.
    """

    mask: Node
    place: Node
    slack: Node


class Slope(NamedTuple):
    """The objective's slope in one coordinate, and the sum of the sizes of its terms."""

    total: Node
    size: Node


class Walled(NamedTuple):
    """A coordinate that rows bound from ``below``, from ``above`` or both."""

    position: int
    slope: Slope
    below: list[Crossing]
    above: list[Crossing]


class Kinked(NamedTuple):
    """The one coordinate in which rows have a kink.

    ``is_concave`` says that no row jumps or bends upwards there. ``information`` is the coordinate's row of that
    matrix, with the sum of squared scores on the diagonal.
    """

    position: int
    slope: Slope
    crossing: Crossing
    is_concave: Node
    information: dict[int, Node]


def walled(calculus: Calculus, expression: Expression, is_unimodal: bool) -> list[Walled]:
    """Return the coordinates that the data bound; none unless every such wall has one to itself."""
    g, found = calculus.graph, dict[Node, Walled]()
    for wall, margin in moving_walls(g, expression):
        if not margin.varies & ROW:
            continue
        if (x := _only_coordinate([margin])) is None or (crossing := _crossing(calculus, margin, x)) is None:
            return []
        # Rows that curve each in its own way may make several maxima, or vanish at the wall.
        curvature = calculus.derivative(calculus.derivative(expression.row, x), x)
        if not is_unimodal and (curvature.varies & ROW or _switches(expression)):
            return []
        own = found.setdefault(x, Walled(x.setting[2], _slope(calculus, expression, x), [], []))
        size, powers = calculus.derivative(margin, x).factors
        sign = g.product(size, {factor: n for factor, n in powers.items() if not factor.is_positive})
        for side, rate in ((own.below, sign), (own.above, g.negate(sign))):
            if (mask := g.logical_and(crossing.mask, wall.mask, g.compare("gt", rate, g.zero))) is not g.false:
                side.append(crossing._replace(mask=mask))
    return [own for own in found.values() if own.below or own.above]


def kinked(calculus: Calculus, expression: Expression, is_unimodal: bool) -> Kinked | None:
    """Return the coordinate that has kinks, if it is the only one and each row has one kink."""
    g, margins = calculus.graph, kinks(calculus.graph, expression)
    x, variables = _only_coordinate(list(margins.values())), variables_of([expression.row, expression.once])
    if x is None or any(variable.op != "leaf" for variable in variables):
        return None
    crossings = [_crossing(calculus, margin, x) for margin in margins.values()]
    first = crossings[0]
    if first is None or not first.place.varies & ROW or any(not c or c.place is not first.place for c in crossings):
        return None
    slope = calculus.derivative(expression.row, x)
    if not is_unimodal:  # Straight pieces that meet in a peak are concave, and so is their sum.
        rate = calculus.derivative(next(iter(margins.values())), x)
        bends = calculus.derivative(g.divide(slope, rate), x), calculus.derivative(expression.once, x)
        if any(bend is not g.zero for bend in bends) or _switches(expression) - margins.keys():
            return None
    total = _slope(calculus, expression, x)
    across = lambda other: _slope(calculus, Expression(slope, calculus.derivative(expression.once, x), []), other)
    information = {other.setting[2]: g.negate(across(other).total) for other in variables if other is not x}
    information[x.setting[2]] = g.sum(g.power(slope, 2))
    is_concave = g.true if is_unimodal else _peaks(g, expression.row, slope, x, first)
    return Kinked(x.setting[2], total, first, is_concave, information)


def _only_coordinate(roots: list[Node]) -> Node | None:
    inputs = [node for node in in_order(roots) if node.op in ("leaf", "predictor") and node.varies & PARAMETER]
    return inputs[0] if len(inputs) == 1 and inputs[0].op == "leaf" else None


def _switches(expression: Expression) -> set[Node]:
    """Every node that changes its branch as θ moves, whether or not it has a margin."""
    nodes = in_order([expression.row, expression.once], differentiable_arguments)
    deciding = lambda node: node.args[0] if node.op == "select" else node
    return {node for node in nodes if node.op in ("select", "abs", "max", "min") and deciding(node).varies & PARAMETER}


def _slope(calculus: Calculus, expression: Expression, x: Node) -> Slope:
    g = calculus.graph
    row, once = (calculus.derivative(part, x) for part in (expression.row, expression.once))
    total = lambda node: g.sum(node) if node.varies & ROW else g.multiply(node, g.sum(g.one))
    return Slope(g.add(total(row), once), g.add(total(functions.absolute(g, row)), functions.absolute(g, once)))


def _crossing(calculus: Calculus, margin: Node, x: Node) -> Crossing | None:
    g = calculus.graph
    if (place := _solved(g, margin, g.zero)) is None:
        return None
    blur = g.divide(_magnitude(g, margin), functions.absolute(g, calculus.derivative(margin, x)))
    size = g.add(functions.absolute(g, place), substituted(g, blur, {x: place}))
    is_finite = g.compare("gt", g.constant(math.inf), functions.absolute(g, place))
    slack = g.add(g.scale(2 * EPSILON, size), g.constant(_SMALLEST_SLACK))
    return Crossing(g.logical_and(g.counted, is_finite), place, slack)


def _solved(g: Graph, node: Node, value: Node) -> Node | None:
    """The coordinate at which ``node`` has this value, by undoing one operation after another."""
    if node.op == "leaf":
        return value
    moving = [argument for argument in node.args if argument.varies & PARAMETER]
    if len(moving) != 1:
        return None
    (inner,), log = moving, lambda x: functions.log(g, x)
    match node.op:
        case "add":
            return _solved(g, inner, g.subtract(value, node.args[node.args[0] is inner]))
        case "product" if abs(exponent := node.factors[1][inner]) == 1:
            rest = g.divide(node, g.power(inner, exponent))
            return _solved(g, inner, g.power(g.divide(value, rest), exponent))
        case "exp":
            return _solved(g, inner, log(value))
        case "log":
            return _solved(g, inner, functions.exp(g, value))
        case "logistic":
            return _solved(g, inner, g.subtract(log(value), functions.log1p(g, g.negate(value))))
    return None


def _magnitude(g: Graph, node: Node) -> Node:
    """The sum of the sizes of a node's terms, which sets its rounding error."""
    if node.op == "add":
        return g.add(*(_magnitude(g, term) for term in node.args))
    if node.op == "product" and node.setting[1] == (1,):
        return g.scale(abs(node.setting[0]), _magnitude(g, node.args[0]))
    return functions.absolute(g, node)


def _peaks(g: Graph, row: Node, slope: Node, x: Node, crossing: Crossing) -> Node:
    """Whether every row is continuous at its kink, and has a lower slope beyond it."""
    sides = [{x: g.add(crossing.place, g.scale(side, crossing.slack))} for side in (-1, 1)]
    (before, after), (rise, fall) = ([substituted(g, node, side) for side in sides] for node in (row, slope))
    allowed = g.add(g.multiply(g.scale(4, crossing.slack), _magnitude(g, g.subtract(rise, fall))), g.constant(1e-9))
    jump = functions.absolute(g, g.subtract(after, before))
    peaks = g.logical_and(g.compare("ge", rise, fall), g.compare("ge", allowed, jump))
    return g.compare("eq", g.sum(g.one, g.logical_and(crossing.mask, g.logical_not(peaks))), g.zero)
