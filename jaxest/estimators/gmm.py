"""`gmm`: the generalised method of moments, from the user's own conditions."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpyro.distributions.constraints import Constraint
from scipy import special

from jaxest.engine.problem import Problem
from jaxest.engine.starts import given_start
from jaxest.engine.status import Status
from jaxest.estimators import gmm_equations
from jaxest.estimators.equation_result import EquationResult, refuse_unless_continuous
from jaxest.estimators.gmm_equations import Conditions, Outcome
from jaxest.inference.information import Parametrised
from jaxest.inference.interval import choose
from jaxest.model.datasets import WEIGHTS
from jaxest.model.param import Param

_LANES = 8  # Datasets in a block. More gain nothing, as the rows are what vectorises.
_REWEIGHTINGS = {"one_step": 0, "two_step": 1, "iterated": 200}
_VERDICTS = {
    Outcome.SOLVED: (Status.CONVERGED, "The weighted sum of squares of the mean conditions is at a minimum."),
    Outcome.UNDEFINED: (Status.NOT_CONVERGED, "The conditions are not finite at the start. Give another start=."),
    Outcome.FLAT: (
        Status.NOT_IDENTIFIED,
        "The conditions' slopes do not determine every parameter where the search ended. Check for collinear "
        "covariates and for conditions that are step functions, or give another start=.",
    ),
    Outcome.REDUNDANT: (
        Status.NOT_IDENTIFIED,
        "The conditions have a singular covariance, so there is no optimal weight. Drop those that repeat others, "
        "or use method='one_step'.",
    ),
    Outcome.UNSETTLED: (
        Status.NOT_CONVERGED,
        "The estimates did not settle; the conditions may have no solution in range. Give another start=.",
    ),
}


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GMMResult(EquationResult):
    """Estimates from `gmm`, with sandwich standard errors.

    Attributes
    ----------
    j_statistic, j_pvalue : numpy.ndarray
        Hansen's test that all the conditions hold. NaN unless the weight is optimal and ``j_df`` is positive.
    j_df : int
        The number of conditions less the number of parameters.
    """

    j_statistic: np.ndarray
    j_df: int

    @property
    def j_pvalue(self) -> np.ndarray:
        return special.chdtrc(self.j_df, self.j_statistic)

    def _fields_at(self, positions: np.ndarray) -> dict[str, Any]:
        return super()._fields_at(positions) | {"j_statistic": self._take(self.j_statistic, positions)}

    def _facts(self) -> Mapping[str, Any]:
        test = {"Hansen's J": self.j_statistic, "df": self.j_df, "p-value": self.j_pvalue}
        return {**super()._facts(), **(test if np.isfinite(self.j_statistic).any() else {})}


def gmm(
    conditions: Callable[..., Any],
    data: Any,
    *,
    params: Mapping[str, Constraint | Param],
    method: str = "two_step",
    weight: Any = None,
    start: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    event_shape: int | Sequence[int] = (),
) -> GMMResult:
    """Estimate parameters from conditions that have mean zero at the truth, for independent observations.

    Parameters
    ----------
    conditions : callable
        A smooth JAX function of one observation ``y``, its covariates and the parameters, by name. It returns a
        number, an array or a list: at least as many conditions as there are parameters.
    data : array or Data
        One dataset or a batch.
    params, event_shape
        As for `Model`.
    method : {"two_step", "one_step", "iterated"}
        How often the weight is replaced by the inverse of the conditions' mean outer product: once, never, or until
        the estimates settle. With as many conditions as parameters all agree.
    weight : array, optional
        The first weight matrix, positive definite, for all datasets or for each. The identity by default.
    start, fixed : dict, optional
        As for `fit`. The default start is 0, or the like on the log or logit scale.

    Examples
    --------
    >>> instrumental = lambda y, X, Z, beta: Z * (y - X @ beta)
    >>> jx.gmm(instrumental, jx.Data(y, covariates={"X": X, "Z": Z}), params={"beta": jx.Param(shape=2)}).j_pvalue
    """
    reweightings = _REWEIGHTINGS[choose("method", method, tuple(_REWEIGHTINGS))]
    problem = Problem.of(Conditions(conditions, params, event_shape), data, fixed)
    datasets, space = problem.datasets, problem.space
    if any(name.startswith("#") and name != WEIGHTS for name in datasets.columns):
        raise ValueError("jx.gmm does not take censoring or truncation. Pass them as covariates to your conditions.")
    refuse_unless_continuous(problem, "jx.gmm")
    count = gmm_equations.count_conditions(problem)
    if count < space.size:
        raise ValueError(f"There are {count} conditions for {space.size} parameters. Add some, or use fixed=.")
    reweightings *= count > space.size
    first = given_start(problem, start)
    inputs = (
        np.nan_to_num(np.zeros((datasets.count, space.size)) if first is None else first),
        _checked_weight(weight, count, datasets.batch_shape),
        np.full(datasets.count, reweightings),
    )
    static = (Parametrised(problem.model, space),)
    found = problem.run(gmm_equations.solve, inputs, None, static, lanes=_LANES, fast_sums=False)
    theta, covariance, j_statistic, outcome = found

    status = np.array([_VERDICTS[code][0] for code in Outcome])[outcome]
    status[datasets.faulty()] = Status.INVALID_DATA
    is_troubled = status != Status.CONVERGED
    theta[is_troubled] = covariance[is_troubled] = j_statistic[is_troubled | (reweightings == 0)] = np.nan
    return GMMResult.of(
        problem,
        space.natural(theta),
        space.natural_covariance(theta, covariance),
        status,
        functools.partial(_explain, problem, outcome),
        f"Generalised method of moments, {method.replace('_', '-')}",
        j_statistic=j_statistic,
        j_df=count - space.size,
    )


def _checked_weight(weight: Any, count: int, batch_shape: tuple[int, ...]) -> np.ndarray:
    if weight is None:
        return np.broadcast_to(np.eye(count), (math.prod(batch_shape), count, count))
    shape, matrix = (count, count), np.asarray(weight, float)
    if matrix.shape not in (shape, batch_shape + shape):
        raise ValueError(f"weight has shape {matrix.shape}, but there are {count} conditions. Give it shape {shape}.")
    with np.errstate(all="ignore"):
        roots = np.sqrt(np.einsum("...ii->...i", matrix))
        scaled = matrix / roots[..., None] / roots[..., None, :]
    if not (np.allclose(scaled, scaled.mT, atol=1e-6) and (np.linalg.eigvalsh(scaled) > 0).all()):
        raise ValueError("weight must be symmetric and positive definite, as the inverse of a covariance matrix is.")
    return np.broadcast_to(matrix, batch_shape + shape).reshape(-1, *shape)


def _explain(problem: Problem, outcome: np.ndarray, index: int) -> str:
    return problem.datasets.fault(index) or _VERDICTS[Outcome(outcome[index])][1]
