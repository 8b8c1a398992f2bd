"""`moments`: the method of moments for any model."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxest.engine.problem import Problem
from jaxest.engine.starts import given_start
from jaxest.engine.status import Status
from jaxest.engine.validity import explain_invalid
from jaxest.estimators import moment_equations
from jaxest.estimators.equation_result import EquationResult, refuse_unless_continuous
from jaxest.estimators.moment_equations import Equations, Matched
from jaxest.model.binding import covariate_names
from jaxest.model.datasets import HIGH, LOW, MASKS
from jaxest.model.expectation import RESOLUTIONS, method_of
from jaxest.model.layout import constant

_RAN_AWAY = 12.0  # A log or logit that has moved this far without settling is on its way to an edge.
_NEAR_EDGE, _AT_EDGE = 20.0, 28.0
_LIGHTER_TAILS = (1.0, 3.0)  # Shifts of a log shape: under a heavy-tailed start the moments may not exist.
_CONTINUATIONS = 3


def moments(
    model: Any, data: Any, *, start: Mapping[str, Any] | None = None, fixed: Mapping[str, Any] | None = None
) -> EquationResult:
    """Estimate parameters by matching the model's mean and central moments to the sample's, with divisor n.

    The lowest moments that determine the parameters are used: for a Student t, the first, second and fourth.
    Standard errors are by the delta method from the sample's higher moments.

    Parameters
    ----------
    model : Model or NumPyro distribution class
        Its moments come from the family's formulas, or else from its density by summation or quadrature.
    data : array or Data
        One dataset or a batch, without covariates or censoring.
    start, fixed : dict, optional
        As for `fit`.

    Returns
    -------
    EquationResult
        The status is ``BOUNDARY`` where the solution lies outside a parameter's range, whose edge is then reported,
        and where the data are impossible under the estimate. Where there is no solution the estimates are NaN.

    Examples
    --------
    >>> jx.moments(dist.Gamma, y).params
    """
    problem = Problem.of(model, data, fixed)
    _refuse_unsuitable(problem)
    equations, first = moment_equations.choose(problem), given_start(problem, start)
    first = constant(np.nan, problem.datasets.count, problem.space.size) if first is None else first
    found = _solve(problem, equations, first)
    status = np.zeros(problem.datasets.count, np.int8)
    troubled = np.flatnonzero(~(found.converged & np.isfinite(found.loglik)))
    if troubled.size:
        status[troubled] = _resolve(problem, equations, found, first, troubled)
    estimates = problem.space.natural(found.theta)
    covariance = problem.space.natural_covariance(found.theta, found.covariance)
    explain = functools.partial(_explain, problem, equations, status, found.theta)
    return EquationResult.of(
        problem, estimates, covariance, status, explain, f"Method of moments: {problem.model.name}"
    )


def _refuse_unsuitable(problem: Problem) -> None:
    datasets = problem.datasets
    if problem.model.is_joint or covariate_names(datasets):
        raise ValueError(
            "The method of moments needs independent observations with one distribution, so no covariates and no "
            "Model.joint. Give your own moment conditions to jx.gmm, or use jx.fit."
        )
    if any(datasets.columns[mask].any() for mask in MASKS if mask in datasets.columns):
        raise ValueError("Censored data have no sample moments. Use jx.fit, which takes the censoring into account.")
    for ends in (datasets.columns[name] for name in (LOW, HIGH) if name in datasets.columns):
        firsts = ends[:, :1] if datasets.offsets is None else ends[np.repeat(datasets.offsets, datasets.lengths)]
        if ((ends < firsts) | (ends > firsts)).any():
            raise ValueError("truncation differs between rows, so they have no common moments. Use jx.fit.")
    refuse_unless_continuous(problem, "The method of moments")


def _solve(
    problem: Problem, equations: Equations, start: np.ndarray, index: np.ndarray | None = None, free: Any = True
) -> Matched:
    lanes = None if equations.by_formula else 4 if equations.resolution == 1 else 1
    inputs = start, np.broadcast_to(free, start.shape)
    return problem.run(moment_equations.solve, inputs, index, (equations,), lanes=lanes, fast_sums=equations.by_formula)


def _resolve(
    problem: Problem, equations: Equations, found: Matched, first: np.ndarray, troubled: np.ndarray
) -> np.ndarray:
    """Try harder on the troubled datasets, correct them in ``found``, and return their status."""
    is_curved = problem.space.is_curved
    likeliest = problem.solve(first[troubled], troubled, steps=30)
    is_invalid = np.isnan(likeliest.value) | problem.datasets.take(troubled).faulty()

    def retry(equations: Equations, start: np.ndarray, is_wanted: Any = True) -> None:
        is_open = (
            is_wanted & ~is_invalid & ~found.converged[troubled] & ~_runaways(found, troubled, is_curved).any(axis=1)
        )
        if is_open.any():
            again = _solve(problem, equations, start[is_open], troubled[is_open])
            is_better = again.converged | (again.misfit < np.nan_to_num(found.misfit[troubled[is_open]], nan=np.inf))
            for old, new in zip(found, again, strict=True):
                old[troubled[is_open][is_better]] = new[is_better]

    retry(equations, likeliest.theta)
    for shift, coordinate in itertools.product(_LIGHTER_TAILS, np.eye(len(is_curved))[is_curved]):
        retry(equations, likeliest.theta + shift * coordinate)
    for _ in range(_CONTINUATIONS):
        retry(equations, found.theta[troubled], np.isfinite(found.misfit[troubled]))
    if not equations.by_formula:
        is_sum = method_of(problem.model, _example(problem)) == "summation"
        for resolution in RESOLUTIONS[1:]:
            finer = dataclasses.replace(equations, resolution=resolution)
            retry(finer, likeliest.theta, is_sum | ~np.isfinite(found.misfit[troubled]))

    directions = _runaways(found, troubled, is_curved) * ~is_invalid[:, None]
    status = np.where(directions.any(axis=1), Status.NO_MAXIMUM, Status.NOT_CONVERGED)
    is_solved = found.converged[troubled]
    status[is_solved] = np.where(np.isfinite(found.loglik[troubled[is_solved]]), Status.CONVERGED, Status.BOUNDARY)
    if (is_single := np.count_nonzero(directions, axis=1) == 1).any():
        status[is_single] = _hold_at_edge(problem, equations, found, troubled[is_single], directions[is_single])
    status[is_invalid] = Status.INVALID_DATA
    unsolved = troubled[~np.isin(status, (Status.CONVERGED, Status.BOUNDARY))]
    found.theta[unsolved] = found.covariance[unsolved] = np.nan
    return status


def _runaways(found: Matched, index: np.ndarray, is_curved: np.ndarray) -> np.ndarray:
    """Return 1 or -1 for each coordinate that is on its way to its upper or lower edge, and otherwise 0."""
    beyond = lambda x, limit: np.where(is_curved & ~found.converged[index, None] & (np.abs(x) > limit), np.sign(x), 0)
    travelled = beyond(found.travelled[index], _RAN_AWAY)
    # For constant data the family's start is already at the edge.
    return np.where(travelled.any(axis=1, keepdims=True), travelled, beyond(found.theta[index], _AT_EDGE))


def _hold_at_edge(
    problem: Problem, equations: Equations, found: Matched, index: np.ndarray, direction: np.ndarray
) -> np.ndarray:
    """Put one coordinate of each dataset at its edge, and match the lower moments with the others."""
    at_edge, is_solved = direction != 0, np.ones(len(index), bool)
    if at_edge.shape[1] > 1:
        start = found.theta[index] - found.travelled[index] + direction * _NEAR_EDGE
        held = _solve(problem, equations, start, index, ~at_edge)
        found.theta[index], found.covariance[index], is_solved = held.theta, held.covariance, held.converged
    found.theta[index] = np.where(at_edge, np.copysign(np.inf, direction), found.theta[index])
    found.covariance[index] = np.where(at_edge[:, None] | at_edge[:, :, None], np.nan, found.covariance[index])
    return np.where(is_solved & problem.space.is_entrywise, Status.BOUNDARY, Status.NO_MAXIMUM)


def _example(problem: Problem) -> dict[str, Any]:
    return {name: value[0] for name, value in problem.given.items()} | problem.space.constrain(
        np.arange(problem.space.size) / 10
    )


def _explain(problem: Problem, equations: Equations, status: np.ndarray, theta: np.ndarray, index: int) -> str:
    orders = ", ".join(map(str, sorted({len(moment) for moment in equations.moments})))
    if status[index] == Status.CONVERGED:
        return f"The model's moments of order {orders} equal the sample's."
    if status[index] == Status.INVALID_DATA:
        return explain_invalid(problem, index)
    if status[index] == Status.NOT_CONVERGED:
        return f"No parameters were found whose moments of order {orders} equal the sample's. Try start=, or jx.fit."
    if status[index] == Status.NO_MAXIMUM:
        return f"No parameters in range have the sample's moments of order {orders}. Try another model, or jx.fit."
    if edges := [name for name, where in problem.space.slices.items() if np.isinf(theta[index, where]).any()]:
        return (
            f"The moment estimate of {edges[0]} is not inside its range. The nearest edge is reported, and any other "
            "parameters match the lower moments. Consider jx.fit."
        )
    return "The moments match, but some of the data are impossible under this estimate. Consider jx.fit."
