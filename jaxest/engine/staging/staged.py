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
from jaxest.engine.staging.emission import Emitter, computed_from
from jaxest.engine.staging.entries import Entries, positions, together
from jaxest.engine.staging.graph import PARAMETER, ROW, CannotStage, Graph, Node, in_order
from jaxest.engine.staging.logarithms import with_logs_apart
from jaxest.engine.staging.splitting import Splitter, Wall, splitter_for, sums_over_rows, without_walls

# The information has the square of this many entries, and each is compiled on its own.
_MOST_SCALARS = 16
_TILE = 1_024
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

        score: Any = None
        information: Any = None
        if order > 0:
            score = of_order(1)
            if self.predictors:
                score = jnp.zeros((self.size, lanes)).at[own].set(together(score))
            for eta, slope in self.slopes.items():
                score = score.at[np.array(eta.setting)].add(_project(emit, eta, slope, self.counted))
        if order > 1:
            information = of_order(2)
            if self.predictors:
                information = jnp.zeros((self.size, self.size, lanes)).at[np.ix_(own, own)].set(together(information))
            for (eta, other), curvature in self.curvatures.items():
                if not curvature.equals(0):
                    is_scalar = other.op == "leaf"
                    part = (
                        _project(emit, eta, curvature, self.counted)[:, None]
                        if is_scalar
                        else _gram(emit, eta, other, curvature, self.counted)
                    )
                    rows, columns = eta.setting, other.setting[2:] if is_scalar else other.setting
                    information = information.at[np.ix_(rows, columns)].add(part)
                    if other is not eta:
                        information = information.at[np.ix_(columns, rows)].add(part.swapaxes(0, 1))
        value, noise = emit.per_dataset([self.totals[()], self.noise]) if with_value else (None, None)
        return Local(value, score, information, noise)


def _is_broken(graph: Graph, walls: list[Wall]) -> Node:
    """Whether any row fails a condition."""
    failures = [graph.logical_and(wall.mask, graph.logical_not(wall.condition)) for wall in walls]
    count = graph.sum(graph.one, graph.logical_or(*(node for node in failures if node.varies & ROW)))
    in_rows = graph.logical_not(graph.compare("eq", count, graph.zero))
    return graph.logical_or(in_rows, *(node for node in failures if not node.varies & ROW))


def _design(emit: Emitter, predictor: Node) -> Any:
    design = emit([predictor.args[0]])[0]
    # Rows of weight 0 may hold anything, and 0 · NaN would spread it.
    return design if emit.block.frequencies is None else jnp.where(emit.block.counted()[..., None], design, 0.0)


def _project(emit: Emitter, predictor: Node, row: Node, counted: Node) -> Array:
    """Xᵀv, as (q, B)."""
    design, values = _design(emit, predictor), emit.weighted(*emit([row, counted]))
    return (values @ design[0] if len(design) == 1 else jnp.einsum("bl,blq->bq", values, design)).T


def _gram(emit: Emitter, left: Node, right: Node, row: Node, counted: Node) -> Array:
    """XᵀWZ, as (q, r, B). Long datasets go a tile of rows at a time, so that WX never leaves the cache."""
    operands = _design(emit, left), _design(emit, right), emit.weighted(*emit([row, counted]))

    def product(x: Array, z: Array, weights: Array) -> Array:
        scaled = x * weights[..., None]
        return jnp.einsum("blq,lr->bqr", scaled, z[0]) if len(z) == 1 else jnp.einsum("blq,blr->bqr", scaled, z)

    tiles, rest = divmod(emit.block.length, _TILE)
    if tiles < 4 or rest:
        return product(*operands).transpose(1, 2, 0)
    add_tile = lambda k, total: total + product(*(lax.dynamic_slice_in_dim(x, k * _TILE, _TILE, 1) for x in operands))
    return lax.fori_loop(
        0, tiles, add_tile, jnp.zeros((emit.block.size, len(left.setting), len(right.setting)))
    ).transpose(1, 2, 0)
