"""`sufficient_statistics`: what of the data a model's likelihood depends on."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxest.engine.block import Block
from jaxest.engine.objective import Objective
from jaxest.engine.problem import Problem
from jaxest.engine.staging import factorisation
from jaxest.engine.staging.emission import Emitter
from jaxest.engine.validity import explain_invalid
from jaxest.engine.warning import warn


@dataclasses.dataclass(frozen=True, repr=False)
class SufficientStatistics:
    """The factorisation of a likelihood.

    Attributes
    ----------
    found : bool
        Whether one was found. If not, a reduction may still exist.
    values : dict of str to numpy.ndarray
        Each statistic by its formula, with the batch's shape. They are sufficient given the number of observations,
        the covariates and any truncation limits, but need not be minimal.
    """

    found: bool
    values: Mapping[str, np.ndarray]

    def __repr__(self) -> str:
        if not self.found:
            return "No sufficient statistics were found: the likelihood does not factorise into sums over the data."
        lines = [f"  {name} = {np.array2string(value, threshold=6)}" for name, value in self.values.items()]
        return "\n".join(["Sufficient statistics, given n and any covariates:", *lines])


def sufficient_statistics(model: Any, data: Any, *, fixed: Mapping[str, Any] | None = None) -> SufficientStatistics:
    """Return the sums, and for a moving support the extremes, through which alone the data enter the likelihood.

    Parameters
    ----------
    model, data, fixed
        As for `fit`.

    Examples
    --------
    >>> jx.sufficient_statistics(dist.Gamma, y).values
    {'sum(log(y))': ..., 'sum(y)': ...}
    """
    problem = Problem.of(model, data, fixed)
    objective, shape = problem.objective, problem.datasets.batch_shape
    found = factorisation.statistics(objective.graph, objective.staged.expression) if objective.staged else None
    if found is None or problem.integers:
        return SufficientStatistics(False, {})
    values, is_impossible = problem.run(_evaluate, (), static=tuple(found))
    if (invalid := np.flatnonzero(is_impossible | problem.datasets.faulty())).size:
        if not shape:
            raise ValueError(explain_invalid(problem, 0))
        warn(f"{invalid.size:,} datasets are invalid, and get NaN. The first: {explain_invalid(problem, invalid[0])}")
    sizes = {name: spec.size for part in objective.signature[1:] for name, spec in part.items()}
    for value in values:
        value[invalid] = np.nan
    names = factorisation.describe(found, sizes)
    return SufficientStatistics(True, {name: x.reshape(shape) for name, x in zip(names, values, strict=True)})


def _evaluate(
    objective: Objective, block: Block, _: tuple, *found: factorisation.Statistic
) -> tuple[list[Array], Array]:
    assert objective.staged is not None
    emit, graph = Emitter(block), objective.graph

    def value_of(statistic: factorisation.Statistic) -> Array:
        if statistic.summary == "sum":
            return emit.per_dataset([graph.sum(statistic.of, statistic.mask)])[0]
        rows, mask = emit([statistic.of, graph.logical_and(graph.counted, statistic.mask)])
        sign = 1.0 if statistic.summary == "max" else -1.0
        return sign * jnp.max(jnp.where(mask, sign * rows, -jnp.inf), axis=1)

    return list(map(value_of, found)), emit.per_dataset([objective.staged.is_impossible])[0]
