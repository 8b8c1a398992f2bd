"""A graph of scalar operations that shares equal nodes and simplifies as it is built."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

# What a value varies with, as bits.
PARAMETER, ROW, DATASET = 1, 2, 4

_MAX_NODES = 60_000
_COMPARISONS = {"gt": operator.gt, "ge": operator.ge, "eq": operator.eq}


class CannotStage(Exception):
    """The function is too large for scalar operations, or uses one that they cannot differentiate."""


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """One scalar, a float or a truth value. ``setting`` holds what is not an argument, such as a constant's value."""

    op: str
    args: tuple[Node, ...]
    setting: Any
    varies: int
    number: int
    is_positive: bool

    @property
    def is_constant(self) -> bool:
        return self.op == "constant"

    @property
    def is_mixed(self) -> bool:
        """Whether it must be computed for every row at every step."""
        return self.varies & (PARAMETER | ROW) == PARAMETER | ROW

    def equals(self, value: float) -> bool:
        return self.op == "constant" and self.setting == value

    @property
    def factors(self) -> tuple[float, dict[Node, int]]:
        """The node as a number times a product of powers."""
        if self.op == "product":
            return self.setting[0], dict(zip(self.args, self.setting[1], strict=True))
        return (self.setting, {}) if self.is_constant else (1.0, {self: 1})


def in_order(roots: Iterable[Node], arguments: Callable[[Node], Iterable[Node]] = lambda node: node.args) -> list[Node]:
    """Return the nodes that ``roots`` reach through ``arguments``, each after those that it uses."""
    seen, stack = set(), list(roots)
    while stack:
        if (node := stack.pop()) not in seen:
            seen.add(node)
            stack.extend(arguments(node))
    return sorted(seen, key=lambda node: node.number)


def conjuncts(condition: Node) -> Iterator[Node]:
    """Yield the conditions that must all hold for ``condition`` to."""
    if condition.op == "and":
        for part in condition.args:
            yield from conjuncts(part)
    else:
        yield condition


class Graph:
    """The nodes of one objective, and the algebra of sums, products and choices."""

    def __init__(self) -> None:
        self._nodes: dict[Hashable, Node] = {}
        self.zero, self.one = self.constant(0.0), self.constant(1.0)
        self.true, self.false = self.constant(True), self.constant(False)
        self.counted = self.node("counted", (), varies=ROW | DATASET)  # Neither padding nor of weight 0.

    def node(
        self,
        op: str,
        args: tuple[Node, ...],
        setting: Hashable = None,
        *,
        varies: int | None = None,
        is_positive: bool = False,
    ) -> Node:
        """Return the node as it is given, without simplifying."""
        key = op, args, repr(setting) if op == "constant" else setting
        if key not in self._nodes:
            if len(self._nodes) >= _MAX_NODES:
                raise CannotStage
            if varies is None:
                varies = 0
                for argument in args:
                    varies |= argument.varies
            self._nodes[key] = Node(op, args, setting, varies, len(self._nodes), is_positive)
        return self._nodes[key]

    def constant(self, value: float | bool) -> Node:
        value = value if isinstance(value, bool) else float(value) + 0.0
        return self.node("constant", (), value, is_positive=value > 0)

    def leaf(self, source: str, name: str, position: int, varies: int) -> Node:
        """Return an input: entry ``position`` of θ, of a column, of a shared covariate or of a given value."""
        return self.node("leaf", (), (source, name, position), varies=varies)

    def add(self, *terms: Node) -> Node:
        total = self.zero
        for term in terms:
            total = self._add(total, term)
        return total

    def _add(self, a: Node, b: Node) -> Node:
        if a is self.zero or b is self.zero:
            return b if a is self.zero else a
        (size_a, powers_a), (size_b, powers_b) = a.factors, b.factors
        if powers_a == powers_b:
            return self.product(size_a + size_b, powers_a)
        for one, size, powers in ((a, size_b, powers_b), (b, size_a, powers_a)):
            if one is self.one and size == -1 and [(f.op, n) for f, n in powers.items()] == [("logistic", 1)]:
                return self.logistic(self.negate(next(iter(powers)).args[0]))  # Exact where p rounds to 1.
        a, b = sorted((a, b), key=lambda node: node.number)
        return self.node("add", (a, b), is_positive=a.is_positive and b.is_positive)

    def subtract(self, a: Node, b: Node) -> Node:
        return self.add(a, self.negate(b))

    def negate(self, a: Node) -> Node:
        return self.scale(-1.0, a)

    def scale(self, size: float, a: Node) -> Node:
        return self.multiply(self.constant(size), a)

    def multiply(self, *nodes: Node) -> Node:
        size, powers = 1.0, dict[Node, int]()
        for node in nodes:
            if node is self.zero:
                return node
            own_size, own_powers = node.factors
            size *= own_size
            for factor, exponent in own_powers.items():
                powers[factor] = powers.get(factor, 0) + exponent
        return self.product(size, powers)

    def divide(self, a: Node, b: Node) -> Node:
        return self.multiply(a, self.power(b, -1))

    def power(self, a: Node, exponent: int) -> Node:
        size, powers = a.factors
        size = (
            math.inf
            if size == 0 and exponent < 0
            else math.prod([size if exponent > 0 else 1 / (size or 1)] * abs(exponent))
        )
        return self.product(size, {factor: own * exponent for factor, own in powers.items()})

    def product(self, size: float, powers: dict[Node, int]) -> Node:
        """Return ``size`` times each factor to its power."""
        factors = tuple(sorted((factor for factor in powers if powers[factor]), key=lambda node: node.number))
        exponents = tuple(powers[factor] for factor in factors)
        if size == 0 or not factors:
            return self.constant(size)
        if size == 1 and exponents == (1,):
            return factors[0]
        is_positive = size > 0 and all(factor.is_positive for factor in factors)
        return self.node("product", factors, (float(size), exponents), is_positive=is_positive)

    def logistic(self, a: Node) -> Node:
        return self.node("logistic", (a,), is_positive=True)

    def select(self, condition: Node, a: Node, b: Node) -> Node:
        """Return ``a`` where the condition holds and ``b`` elsewhere; a NaN on the other side does not leak."""
        if condition.is_constant or a is b:
            return a if a is b or condition.setting else b
        if condition.op == "not":
            return self.select(condition.args[0], b, a)
        a = a.args[1] if a.op == "select" and a.args[0] is condition else a
        b = b.args[2] if b.op == "select" and b.args[0] is condition else b
        return self.node("select", (condition, a, b), is_positive=a.is_positive and b.is_positive)

    def compare(self, op: str, a: Node, b: Node) -> Node:
        """Return a > b, a >= b or a == b, for ``op`` "gt", "ge" or "eq"."""
        if a.is_constant and b.is_constant:
            return self.constant(bool(_COMPARISONS[op](a.setting, b.setting)))
        for low, high, holds in ((b, a, op != "eq"), (a, b, False)):
            if self._is_below(low, high):
                return self.constant(holds)
        if self.zero in (a, b):  # Positive factors leave a sign alone, so z > 0 need not depend on a scale.
            a, b = map(self._without_positive_factors, (a, b))
        return self.node(op, (a, b))

    def _is_below(self, low: Node, high: Node) -> bool:
        if low.is_constant and low.setting <= 0 and high.is_positive:
            return True
        return low.op == "logistic" and high.is_constant and high.setting >= 1

    def _without_positive_factors(self, node: Node) -> Node:
        size, powers = node.factors
        return self.product(size, {factor: exponent for factor, exponent in powers.items() if not factor.is_positive})

    def logical_not(self, a: Node) -> Node:
        if a.is_constant:
            return self.constant(not a.setting)
        if a.op == "or":
            return self.logical_and(*map(self.logical_not, a.args))
        return a.args[0] if a.op == "not" else self.node("not", (a,))

    def logical_and(self, *conditions: Node) -> Node:
        return self._join("and", self.true, self.false, conditions)

    def logical_or(self, *conditions: Node) -> Node:
        return self._join("or", self.false, self.true, conditions)

    def _join(self, op: str, neutral: Node, decisive: Node, conditions: Iterable[Node]) -> Node:
        parts = sorted(set(conditions) - {neutral}, key=lambda node: node.number)
        if decisive in parts:
            return decisive
        return neutral if not parts else parts[0] if len(parts) == 1 else self.node(op, tuple(parts))

    def sum(self, expression: Node, mask: Node | None = None) -> Node:
        """Return the weighted sum over a dataset's rows, or over those that ``mask`` picks."""
        if mask is self.false or expression is self.zero:
            return self.zero
        varies = (expression.varies | (mask or self.true).varies | DATASET) & ~ROW
        return self.node("sum", (expression, self.logical_and(self.counted, mask or self.true)), varies=varies)

    def mean(self, expression: Node, mask: Node | None = None) -> Node:
        """Return the weighted average over rows; 0 where there are none."""
        if not expression.varies & ROW:
            return expression
        count = self.sum(self.one, mask)
        return self.select(
            self.compare("gt", count, self.zero), self.divide(self.sum(expression, mask), count), self.zero
        )
