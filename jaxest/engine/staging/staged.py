"""An objective as graph nodes: its value, score and information, summed over a dataset."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxest.engine.newton import EPSILON, Local
from jaxest.engine.staging import functions
from jaxest.engine.staging.calculus import Calculus, variables_of
from jaxest.engine.staging.designs import design_products
from jaxest.engine.staging.emission import Emitter, computed_from
from jaxest.engine.staging.entries import Entries, positions, together
from jaxest.engine.staging.graph import PARAMETER, ROW, CannotStage, Graph, Node, in_order
from jaxest.engine.staging.logarithms import with_logs_apart
from jaxest.engine.staging.splitting import Splitter, Wall, splitter_for, sums_over_rows, without_walls

# The information has the square of this many entries, and each is compiled on its own.
_MOST_SCALARS = 16
_COSTS = {"call": 300, "elementwise": 5, "pow": 10, "exp": 0.8, "decay": 0.8, "log": 1, "log1p": 1, "softplus": 1.5}


class Expression(NamedTuple):
    """What each row adds to an objective, what the dataset adds once, and the conditions for it to be finite."""

    row: Node
    once: Node
    walls: list[Wall]

    @classmethod
    def of(cls, graph: Graph, row: Node, once: Node) -> Expression:
        (row, walls), (once, more) = (without_walls(graph, node, graph.true) for node in (row, once))
        return cls(row, once, list(dict.fromkeys(walls + more)))


class Staged:
    """The nodes of an objective and its derivatives.

    Derivatives are taken in scalar entries of θ and in long linear predictors. Those in a predictor stay row values
    until `local` multiplies them by its design matrix. ``is_rough`` gives up digits for less work per row.
    """

    def __init__(self, calculus: Calculus, expression: Expression, size: int, is_rough: bool = False) -> None:
        g = calculus.graph
        self.expression, self.size, self.counted, self._zero = expression, size, g.counted, g.zero
        variables = variables_of([expression.row, expression.once])
        self.scalars = {node.setting[2]: node for node in variables if node.op == "leaf"}
        self.predictors = [node for node in variables if node.op == "predictor"]
        if len(self.scalars) > _MOST_SCALARS:
            raise CannotStage

        def derivatives(root: Node) -> dict[tuple[int, ...], Node]:
            first = {i: calculus.derivative(root, variable) for i, variable in self.scalars.items()}
            second = {(i, j): calculus.derivative(first[i], self.scalars[j]) for i in first for j in first if j <= i}
            return {
                (): root,
                **{(i,): node for i, node in first.items()},
                **{ij: g.negate(node) for ij, node in second.items()},
            }

        by_row, once = derivatives(expression.row), derivatives(expression.once)
        by_row[()] = with_logs_apart(g, expression.row)
        splitter = Splitter(g, eagerly=True) if is_rough else splitter_for(g, expression.row)
        parts = sums_over_rows(splitter, list(by_row.values()))
        self.totals = {key: g.add(*own, once[key]) for key, own in zip(by_row, parts, strict=True)}
        sizes = (functions.absolute(g, part) for part in (*parts[0], expression.once, g.sum(g.one)))
        self.noise = g.scale(2 * EPSILON, g.add(*sizes))

        is_data = lambda wall: not (wall.mask.varies | wall.condition.varies) & PARAMETER
        self.is_impossible = _is_broken(g, [wall for wall in expression.walls if is_data(wall)])
        is_broken = g.logical_or(
            self.is_impossible, _is_broken(g, [wall for wall in expression.walls if not is_data(wall)])
        )
        self.totals[()] = g.select(is_broken, g.constant(-math.inf), self.totals[()])

        self.slopes = {eta: calculus.derivative(expression.row, eta) for eta in self.predictors}
        self.curvatures = {
            (eta, other): g.negate(calculus.derivative(slope, other))
            for k, (eta, slope) in enumerate(self.slopes.items())
            for other in (*self.predictors[: k + 1], *self.scalars.values())
        }

    def roots(self, order: int = 2, with_value: bool = True) -> list[Node]:
        """Return the nodes that `local` evaluates."""
        by_row = [*self.slopes.values(), *(x for eta in self.predictors for x in (eta.args[0], self.counted))] * (
            order > 0
        ) + [*self.curvatures.values()] * (order > 1)
        totals = [node for key, node in self.totals.items() if (not with_value) <= len(key) <= order]
        return [self.noise] * with_value + totals + by_row

    @functools.cached_property
    def is_collapsed(self) -> bool:
        """Whether sufficient statistics leave nothing to do per row."""
        return not any(node.is_mixed for node in in_order([self.totals[()]]))

    @functools.cached_property
    def row_cost(self) -> float:
        """Roughly the nanoseconds that one row takes at each step."""
        return sum(_COSTS.get(node.op, 0.06) for node in in_order(self.roots(), computed_from) if node.is_mixed)

    def local(self, emit: Emitter, order: int, with_value: bool = True) -> Local:
        """Return the value and the derivatives up to ``order``, which may be `Entries`; the others are None."""
        emit(self.roots(order, with_value))
        lanes = emit.block.size
        # Beside a long predictor, only the few scalars are gathered, and then put in their places.
        own = np.array(sorted(self.scalars) if self.predictors else range(self.size), int)

        def of_order(order: int) -> Any:
            shape = (len(own),) * order
            keys = [tuple(own[list(index)]) for index in positions(shape)]
            values = emit.per_dataset([self.totals.get(key, self._zero) for key in keys])
            return Entries(values, shape) if values else lax.full((*shape, lanes), 0.0)

        score, information = (of_order(k) if k <= order else None for k in (1, 2))
        if self.predictors and order > 0:
            score, information = self._with_predictors(emit, own, *together((score, information)))
        value, noise = emit.per_dataset([self.totals[()], self.noise]) if with_value else (None, None)
        return Local(value, score, information, noise)

    def _with_predictors(self, emit: Emitter, own: np.ndarray, in_scalars: Array, curvature: Any) -> tuple[Array, Any]:
        """The whole score, and the information if ``curvature`` has its part in the scalars at ``own``."""
        pairs = [] if curvature is None else [pair for pair, node in self.curvatures.items() if not node.equals(0)]
        wanted: list[Any] = [(eta, slope, None) for eta, slope in self.slopes.items()]
        wanted += [(eta, self.curvatures[eta, other], None if other.op == "leaf" else other) for eta, other in pairs]
        products = iter(design_products(emit, self.counted, wanted))
        score = jnp.zeros((self.size, emit.block.size)).at[own].set(in_scalars)
        for eta in self.slopes:
            score = score.at[np.array(eta.setting)].add(next(products))
        if curvature is None:
            return score, None
        information = jnp.zeros((self.size, *score.shape)).at[np.ix_(own, own)].set(curvature)
        for (eta, other), product in zip(pairs, products, strict=True):
            part, columns = (product[:, None], other.setting[2:]) if other.op == "leaf" else (product, other.setting)
            information = information.at[np.ix_(eta.setting, columns)].add(part)
            if other is not eta:
                information = information.at[np.ix_(columns, eta.setting)].add(part.swapaxes(0, 1))
        return score, information


def _is_broken(graph: Graph, walls: list[Wall]) -> Node:
    """Whether any row fails a condition."""
    failures = [graph.logical_and(wall.mask, graph.logical_not(wall.condition)) for wall in walls]
    count = graph.sum(graph.one, graph.logical_or(*(node for node in failures if node.varies & ROW)))
    in_rows = graph.logical_not(graph.compare("eq", count, graph.zero))
    return graph.logical_or(in_rows, *(node for node in failures if not node.varies & ROW))
