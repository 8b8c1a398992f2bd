"""Neyman's factorisation, read from an objective's graph and written out for people."""

from typing import NamedTuple

from jaxest.engine.staging.emission import computed_from
from jaxest.engine.staging.graph import PARAMETER, ROW, Graph, Node, conjuncts, in_order
from jaxest.engine.staging.relaxing import margin
from jaxest.engine.staging.splitting import Splitter, Terms, is_statistic
from jaxest.engine.staging.staged import Expression
from jaxest.model.datasets import INTERVAL, LEFT, RIGHT, UPPER, Y

_WORDS = {RIGHT: "right-censored", LEFT: "left-censored", INTERVAL: "interval-censored"}
_SYMBOLS = {"gt": " > ", "ge": " >= ", "eq": " == ", "and": " and ", "or": " or ", "div": " / ", "pow": "**"}


class Statistic(NamedTuple):
    """The "sum", "min" or "max" of ``of`` over the rows that ``mask`` picks."""

    summary: str
    of: Node
    mask: Node


class _Expander(Splitter):
    """Multiplies everything out, without the centring and the guards that only serve accuracy."""

    def _split(self, node: Node, within: Node) -> Terms:
        g = self.graph
        if node.op == "add" and node.varies & ROW:
            return self._merged(*(self.terms(term).items() for term in node.args))
        if node.op == "select" and node.args[0].op == "eq" and node.args[1] is g.zero:  # 0 · log 0.
            return self.terms(node.args[2])
        size, powers = node.factors
        sums = {x: n for x, n in powers.items() if node.op == "product" and x.op == "add" and x.varies & ROW and n > 0}
        if not sums:
            return super()._split(node, within)
        terms = self.terms(g.product(size, {x: n for x, n in powers.items() if x not in sums}))
        for x in (x for x, n in sums.items() for _ in range(n)):
            terms = self._times(terms, self.terms(x))
        return terms

    def _centred(self, node: Node, within: Node, is_multiplied: bool) -> Terms:
        return {}


def statistics(graph: Graph, expression: Expression) -> list[Statistic] | None:
    """Return the statistics through which alone the response meets θ, or None if there is no such list."""
    expander, found = _Expander(graph, eagerly=True), []
    for (mask, factor), coefficient in expander.terms(expression.row).items():
        if (coefficient.varies | factor.varies) & PARAMETER and _has_response(factor, mask):
            if not is_statistic((mask, factor)):
                return None
            found.append(Statistic("sum", factor, mask))
    for wall in expression.walls:
        if wall.condition.varies & PARAMETER and _has_response(wall.condition):
            c = margin(graph, wall.condition)
            varying = [] if c is None else [term for term in expander.terms(c).items() if term[0][1] is not graph.one]
            if len(varying) != 1 or not is_statistic(varying[0][0]) or not varying[0][1].is_constant:
                return None
            (_, factor), sign = varying[0]
            found.append(Statistic("min" if sign.setting > 0 else "max", factor, wall.mask))
    return found


def _has_response(*nodes: Node) -> bool:
    leaves = (node for node in in_order(nodes) if node.op == "leaf")
    return any(node.setting[1] in (Y, UPPER, *_WORDS) for node in leaves)


def describe(found: list[Statistic], sizes: dict[str, int]) -> list[str]:
    """Return each statistic as text, such as "sum(log(y))". ``sizes`` has the number of entries of each input."""
    brief = [_describe(statistic, sizes, is_brief=True) for statistic in found]
    return [_describe(statistic, sizes, brief.count(name) == 1) for statistic, name in zip(found, brief, strict=True)]


def _describe(statistic: Statistic, sizes: dict[str, int], is_brief: bool) -> str:
    def text(node: Node, is_nested: bool = False) -> str:
        parts = computed_from(node)
        match node.op:
            case "constant":
                return f"{node.setting:g}"
            case "leaf":
                _, name, position = node.setting
                return _WORDS.get(name, name.lstrip("#")) + (f"[{position}]" if sizes[name] > 1 else "")
            case "select" if is_brief and parts[1].is_constant and not parts[2].is_constant:  # A guard for other rows.
                return text(parts[2], is_nested)
            case "product":
                size, powers = node.factors
                factors = [text(x, True) + ("" if n == 1 else f"**{n}") for x, n in powers.items()]
                return {1: "", -1: "-"}.get(size, f"{size:g} * ") + " * ".join(factors)  # type: ignore[call-overload]
            case "not":
                return f"not {text(parts[0], True)}"
            case op if op in _SYMBOLS or op == "add":
                joined = _SYMBOLS.get(op, " + ").join(text(x, op != "add") for x in parts).replace("+ -", "- ")
                return f"({joined})" if is_nested else joined
        name = node.setting.equation.primitive.name if node.op == "elementwise" else node.op
        return f"{name.replace('select', 'where')}({', '.join(map(text, parts))})"

    kinds = [x for x in conjuncts(statistic.mask) if not x.is_constant and not (is_brief and _is_about_values(x))]
    rows = " and ".join(map(text, kinds))
    if statistic.of.equals(1):
        return f"count({rows or text(statistic.mask)})"
    return f"{statistic.summary}({text(statistic.of)}{' where ' + rows if rows else ''})"


def _is_about_values(condition: Node) -> bool:
    """Whether a mask only guards the ends of the support, which is not worth printing."""
    return any(node.op in ("gt", "ge") for node in in_order([condition]))
