"""Prove that an objective is concave in θ, by the composition rules of disciplined convex programming."""

import functools
from typing import NamedTuple

from jaxest.engine.staging.graph import PARAMETER, Node
from jaxest.engine.staging.staged import Expression


class _Shape(NamedTuple):
    is_convex: bool
    is_concave: bool


_STRAIGHT, _UNKNOWN = _Shape(True, True), _Shape(False, False)


def is_concave(expression: Expression) -> bool:
    """Return whether the expression is smooth and concave whatever the data, so that any maximum is the highest."""

    @functools.cache
    def shape_of(node: Node) -> _Shape:
        if not node.varies & PARAMETER or node.op in ("leaf", "predictor"):
            return _STRAIGHT
        if node.op == "add" or (node.op == "select" and not node.args[0].varies & PARAMETER):
            a, b = map(shape_of, node.args[-2:])
            return _Shape(a.is_convex and b.is_convex, a.is_concave and b.is_concave)
        if node.op in ("exp", "softplus"):
            return _Shape(shape_of(node.args[0]).is_convex, False)
        return of_product(*node.factors) if node.op == "product" else _UNKNOWN

    def of_product(size: float, powers: dict[Node, int]) -> _Shape:
        (factor, exponent), *others = ((x, n) for x, n in powers.items() if x.varies & PARAMETER)
        shape = shape_of(factor)
        if others or exponent != 1:
            shape = _Shape(not others and exponent == 2 and shape == _STRAIGHT, False)
        if shape != _STRAIGHT and not all(x is factor or x.is_positive or n % 2 == 0 for x, n in powers.items()):
            return _UNKNOWN
        return shape if size > 0 else _Shape(*shape[::-1])

    has_walls = any((wall.mask.varies | wall.condition.varies) & PARAMETER for wall in expression.walls)
    return not has_walls and shape_of(expression.row).is_concave and shape_of(expression.once).is_concave
