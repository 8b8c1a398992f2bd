"""Sum row expressions over a dataset with as little work per step as possible.

A row expression is taken apart into terms, each a coefficient that no row affects times a factor. A factor of the
data alone sums to a sufficient statistic, once. The other factors remain, and are summed at every step.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jaxest.engine.staging.graph import PARAMETER, ROW, Graph, Node, conjuncts

Terms = dict[tuple[Node, Node], Node]  # (the rows that count, factor) -> coefficient

_MOST_EXPANDED_TERMS = 64


class Wall(NamedTuple):
    """A condition that the rows picked by ``mask`` must meet, or the likelihood is zero."""

    mask: Node
    condition: Node


def without_walls(graph: Graph, node: Node, mask: Node) -> tuple[Node, list[Wall]]:
    """Return an expression without its choices of -inf, and those choices."""
    if not node.varies:
        return node, []
    size, powers = node.factors
    if node.op == "add":
        (a, walls_a), (b, walls_b) = (without_walls(graph, term, mask) for term in node.args)
        return graph.add(a, b), walls_a + walls_b
    if node.op == "product" and size > 0 and list(powers.values()) == [1]:
        inner, walls = without_walls(graph, node.args[0], mask)
        return graph.scale(size, inner), walls
    if node.op != "select":
        return node, []
    condition, a, b = node.args
    if a.equals(-math.inf):
        condition, a, b = graph.logical_not(condition), b, a
    if b.equals(-math.inf):
        inner, walls = without_walls(graph, a, mask)
        return inner, [*walls, *(Wall(mask, part) for part in conjuncts(condition))]
    if condition.varies & PARAMETER:
        return node, []
    a, walls_a = without_walls(graph, a, graph.logical_and(mask, condition))
    b, walls_b = without_walls(graph, b, graph.logical_and(mask, graph.logical_not(condition)))
    return graph.select(condition, a, b), walls_a + walls_b


def is_statistic(key: tuple[Node, Node]) -> bool:
    """Whether a term's sum over rows is free of the parameters."""
    return not key[1].varies & PARAMETER


class Splitter:
    """Takes expressions apart into terms.

    Multiplying out a residual such as y - a·t - b costs digits, so it is done only ``eagerly``, when it leaves no work
    per row. A difference y - μ is always multiplied out around the mean of y, which costs none.
    """

    def __init__(self, graph: Graph, eagerly: bool) -> None:
        self.graph, self.eagerly = graph, eagerly
        self._known: dict[tuple[Node, Node], Terms] = {}
        self._deviations: set[tuple[Node, Node]] = set()

    def terms(self, node: Node, within: Node | None = None) -> Terms:
        """Return the terms of ``node``, which will be used only on the rows that ``within`` picks."""
        key = node, within or self.graph.true
        if key not in self._known:
            self._known[key] = self._split(*key)
        return self._known[key]

    def _split(self, node: Node, within: Node) -> Terms:
        g = self.graph
        if not node.varies & ROW:
            return {} if node is g.zero else {(g.true, g.one): node}
        if node.op == "add" and node.varies & PARAMETER:
            return self._merged(*(self.terms(term, within).items() for term in node.args))
        if node.op == "select" and node.varies & PARAMETER and not node.args[0].varies & PARAMETER:
            return self._split_choice(node, within)
        return self._split_product(node, within) if node.op == "product" else {(g.true, node): g.one}

    def _split_choice(self, node: Node, within: Node) -> Terms:
        g = self.graph
        masks = node.args[0], g.logical_not(node.args[0])
        a, b = (
            self.terms(branch, g.logical_and(within, mask)) for branch, mask in zip(node.args[1:], masks, strict=True)
        )
        # A term that both branches have, such as a cumulative hazard, is summed once over the rows of both.
        rows_of: dict[tuple[Node, Node], list[Node]] = {}
        for terms, mask in zip((a, b), masks, strict=True):
            for (own_mask, factor), coefficient in terms.items():
                rows_of.setdefault((factor, coefficient), []).append(g.logical_and(mask, own_mask))
        either = lambda parts: g.true if set(parts) == set(masks) else g.logical_or(*parts)
        return self._merged(((either(parts), factor), coefficient) for (factor, coefficient), parts in rows_of.items())

    def _split_product(self, node: Node, within: Node) -> Terms:
        g, (size, powers) = self.graph, node.factors
        coefficient = g.product(size, {factor: n for factor, n in powers.items() if not factor.varies & ROW})
        data = g.product(
            1.0, {factor: n for factor, n in powers.items() if factor.varies & ROW and not factor.is_mixed}
        )
        mixed = {factor: n for factor, n in powers.items() if factor.is_mixed}
        outside: Terms = {(g.true, data): coefficient}
        whole: Terms = {(g.true, g.multiply(data, g.product(1.0, mixed))): coefficient}
        centred = {factor: self._centred(factor, within, sum(mixed.values()) > 1) for factor in mixed}
        if all(centred[factor] and n > 0 for factor, n in mixed.items()):
            for factor, n in mixed.items():
                for _ in range(n):
                    outside = self._times(outside, centred[factor])
                    if len(outside) > _MOST_EXPANDED_TERMS:
                        return whole
            return outside
        if list(mixed.values()) != [1]:
            return whole
        inner = self.terms(next(iter(mixed)), within)
        is_residual = all(map(is_statistic, inner)) and not coefficient.is_constant
        return self._times(outside, inner) if self.eagerly or (data is g.one and not is_residual) else whole

    def _centred(self, node: Node, within: Node, is_multiplied: bool) -> Terms:
        """The terms of a·T + b as a·(T - mean T) + (a·mean T + b); none if the node has another form."""
        g, terms = self.graph, self.terms(node, within) if node.op == "add" else {}
        varying = [key for key in terms if key != (g.true, g.one)]
        if not terms or not all(is_statistic(key) and key[0] is g.true for key in varying):
            return {}
        if all(self._is_deviation(key[1]) for key in varying):
            return terms
        if len(varying) > 1:
            return {}
        (key,), constant = varying, terms.get((g.true, g.one), g.zero)
        if not is_multiplied and (key[1], within) not in self._deviations:  # Alone, it is not worth a second pass.
            return terms
        self._deviations.add((key[1], within))
        centre = g.mean(key[1], within)
        deviation = g.node("deviation", (key[1], centre))
        return {(g.true, deviation): terms[key], (g.true, g.one): g.add(g.multiply(terms[key], centre), constant)}

    def _is_deviation(self, factor: Node) -> bool:
        return all(part.op == "deviation" for part in factor.factors[1])

    def _times(self, a: Terms, b: Terms) -> Terms:
        g = self.graph
        return self._merged(
            ((g.logical_and(mask_a, mask_b), g.multiply(factor_a, factor_b)), g.multiply(coefficient_a, coefficient_b))
            for (mask_a, factor_a), coefficient_a in a.items()
            for (mask_b, factor_b), coefficient_b in b.items()
        )

    def _merged(self, *collections: Iterable[tuple[tuple[Node, Node], Node]]) -> Terms:
        merged: Terms = {}
        for collection in collections:
            for key, coefficient in collection:
                merged[key] = self.graph.add(merged.get(key, self.graph.zero), coefficient)
        return {key: coefficient for key, coefficient in merged.items() if coefficient is not self.graph.zero}


def splitter_for(graph: Graph, value: Node) -> Splitter:
    """Return the splitter that suits an objective and its derivatives."""
    eager = Splitter(graph, eagerly=True)
    return eager if all(map(is_statistic, eager.terms(value))) else Splitter(graph, eagerly=False)


def sums_over_rows(splitter: Splitter, expressions: Sequence[Node]) -> list[list[Node]]:
    """Return, for each row expression, the parts that add up to its weighted sum over a dataset."""
    g = splitter.graph
    split = [splitter.terms(expression) for expression in expressions]
    remaining = [[key for key in terms if not is_statistic(key)] for terms in split]
    # Outputs often share factors: a Weibull's six come from three sums. If not, one sum each is fewer.
    is_shared = len({key for keys in remaining for key in keys}) <= sum(map(bool, remaining))

    def part(key: tuple[Node, Node], coefficient: Node) -> Node:
        total = g.sum(key[1], key[0])
        if (
            key == (g.true, g.one)
            or (coefficient.is_constant and math.isfinite(coefficient.setting))
            or not is_statistic(key)
        ):
            return g.multiply(coefficient, total)
        # Rows that do not occur add nothing, even at an edge where their coefficient is infinite.
        return g.select(g.compare("eq", total, g.zero), g.zero, g.multiply(coefficient, total))

    def parts(terms: Terms, keys: list[tuple[Node, Node]]) -> list[Node]:
        if is_shared or len(keys) < 2:
            return [part(*term) for term in terms.items()]
        rest = g.add(*(g.select(key[0], g.multiply(terms[key], key[1]), g.zero) for key in keys))
        return [g.sum(rest), *(part(key, terms[key]) for key in terms if key not in keys)]

    # The first expression is the value. Its parts stay apart, as their sizes tell its rounding error.
    return list(map(parts, split, [[], *remaining[1:]]))
