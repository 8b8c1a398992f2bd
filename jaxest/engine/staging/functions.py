"""Transcendental functions of graph nodes, with the identities that separate data from parameters."""

import math

import numpy as np

from jaxest.engine.staging.graph import PARAMETER, Graph, Node

_LARGEST_UNROLLED_POWER = 16


def _folded(graph: Graph, function: np.ufunc, *constants: Node) -> Node:
    with np.errstate(all="ignore"):
        return graph.constant(function(*(constant.setting for constant in constants)).item())


def exp(graph: Graph, x: Node) -> Node:
    return _folded(graph, np.exp, x) if x.is_constant else graph.node("exp", (x,), is_positive=True)


def log(graph: Graph, x: Node) -> Node:
    if x.is_constant:
        return _folded(graph, np.log, x)
    if x.op == "exp":
        return x.args[0]
    if x.op == "logistic":
        return graph.negate(softplus(graph, graph.negate(x.args[0])))
    if x.op == "select" and graph.zero in x.args[1:]:  # A density that is zero outside its support.
        return graph.select(x.args[0], log(graph, x.args[1]), log(graph, x.args[2]))
    size, powers = x.factors
    unsigned = {factor: n for factor, n in powers.items() if not (factor.is_positive or _is_indicator(graph, factor))}
    if len(unsigned) == len(powers) and (size <= 0 or size == 1 or len(powers) > 1):
        return graph.node("log", (x,))
    if x.op != "product":
        return graph.node("log", (x,))
    logs = [graph.scale(n, log(graph, factor)) for factor, n in powers.items() if factor not in unsigned]
    rest = graph.product(math.copysign(1.0, size), unsigned)
    return graph.add(graph.constant(math.log(abs(size))), *logs, log(graph, rest))


def _is_indicator(graph: Graph, x: Node) -> bool:
    return x.op == "select" and set(x.args[1:]) == {graph.zero, graph.one}


def log1p(graph: Graph, x: Node) -> Node:
    if x.is_constant:
        return _folded(graph, np.log1p, x)
    if x.op == "exp":
        return softplus(graph, x.args[0])
    if graph.negate(x).op == "logistic":
        return log(graph, graph.add(graph.one, x))
    return graph.node("log1p", (x,))


def softplus(graph: Graph, x: Node) -> Node:
    """log(1 + exp(x))."""
    return graph.node("softplus", (x,), is_positive=True)


def sqrt(graph: Graph, x: Node) -> Node:
    if x.is_constant:
        return _folded(graph, np.sqrt, x)
    return (
        exp(graph, graph.scale(0.5, x.args[0]))
        if x.op == "exp"
        else graph.node("sqrt", (x,), is_positive=x.is_positive)
    )


def power(graph: Graph, x: Node, exponent: Node) -> Node:
    if x.is_constant and exponent.is_constant:
        return _folded(graph, np.power, x, exponent)
    if exponent.is_constant and exponent.setting.is_integer() and abs(exponent.setting) <= _LARGEST_UNROLLED_POWER:
        return graph.power(x, int(exponent.setting))
    through_log = exp(graph, graph.multiply(exponent, log(graph, x)))
    if x.is_positive:
        return through_log
    if not exponent.varies & PARAMETER:
        return graph.node("pow", (x, exponent))
    at_zero = graph.select(graph.compare("gt", exponent, graph.zero), graph.zero, graph.constant(math.inf))
    return graph.select(graph.compare("eq", x, graph.zero), at_zero, through_log)


def times_log(graph: Graph, x: Node, logarithm: Node) -> Node:
    """x times a logarithm, with 0 · log 0 = 0."""
    value = graph.multiply(x, logarithm)
    if x.varies & PARAMETER:  # Its derivative in x does not vanish at x = 0.
        is_limit = graph.logical_and(
            graph.compare("eq", x, graph.zero), graph.compare("eq", logarithm, graph.constant(-math.inf))
        )
        return value if logarithm.varies & PARAMETER == 0 else graph.select(is_limit, graph.zero, value)
    return graph.select(graph.compare("eq", x, graph.zero), graph.zero, value)


def absolute(graph: Graph, x: Node) -> Node:
    if x.is_constant or x.is_positive:
        return _folded(graph, np.abs, x) if x.is_constant else x
    size, powers = x.factors
    signed = graph.product(1.0, {factor: n for factor, n in powers.items() if not factor.is_positive})
    outside = graph.product(abs(size), {factor: n for factor, n in powers.items() if factor.is_positive})
    return graph.multiply(outside, graph.node("abs", (signed,)))


def maximum(graph: Graph, a: Node, b: Node, op: str = "max") -> Node:
    """The larger of two values, or with ``op="min"`` the smaller."""
    a, b = (b, a) if a.is_constant else (a, b)  # A constant comes second, so that ties break as they do in `abs`.
    if b.equals(-math.inf if op == "max" else math.inf):
        return a
    is_larger = graph.compare("ge", a, b)
    if is_larger.is_constant:
        return a if is_larger.setting == (op == "max") else b
    return graph.node(op, (a, b), is_positive=(any if op == "max" else all)((a.is_positive, b.is_positive)))
