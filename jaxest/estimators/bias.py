"""Maximum likelihood without its first-order bias: Cox and Snell's correction, and Firth's adjusted score."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxest.engine.block import Block
from jaxest.engine.maximum import find_maximum
from jaxest.engine.newton import Controls, Local, Solution, maximise
from jaxest.engine.objective import Objective
from jaxest.engine.parts import solved_on
from jaxest.engine.problem import Problem
from jaxest.engine.status import Status
from jaxest.engine.validity import explain_invalid
from jaxest.estimators.equation_result import EquationResult
from jaxest.estimators.scoring import completed_start
from jaxest.inference import cumulants, wald
from jaxest.inference.information import Parametrised

if TYPE_CHECKING:
    from jaxest.estimators.fit_result import Fit

_STEPS = 300
_TOLERANCE = 1e-16  # Scoring converges only linearly, so its last step does not square the error.
# Where each attempt starts (at the maximum, if there is one), and by how much it shortens the steps.
_ATTEMPTS = ((True, 1.0), (True, 2.0), (False, 2.0), (False, 6.0))


def cox_snell(fit: Fit) -> EquationResult:
    """Return a fit's estimates less their first-order bias, with its standard errors."""
    problem, space, status = fit.problem, fit.problem.space, fit.maximum.status.copy()
    index = np.flatnonzero(status == Status.CONVERGED)
    theta = fit.maximum.theta[index]
    bias = cumulants.cumulants(problem, theta, index, "A bias correction", with_bias=True).bias
    entries = np.full((len(status), bias.shape[1]), np.nan)
    entries[index] = wald.flatten(space.natural(theta)) - bias
    estimates = wald.unflatten(entries, {name: param.shape for name, param in space.params.items()}, status.shape)
    is_inside = np.isfinite(np.hstack([space.free(name, value) for name, value in estimates.items()])).all(axis=1)
    status[index[~is_inside[index]]] = Status.NOT_CONVERGED
    estimated = wald.entry_positions(fit._flat(fit.params), tuple(space.params))
    covariance = fit._flat(fit.cov)[:, estimated[:, None], estimated]
    for array in (*estimates.values(), covariance):
        array[status != Status.CONVERGED] = np.nan
    explain = functools.partial(_explain_cox_snell, fit, status)
    return EquationResult.of(problem, estimates, covariance, status, explain, f"Cox-Snell fit of {problem.model.name}")


def _explain_cox_snell(fit: Fit, status: np.ndarray, index: int) -> str:
    if fit.maximum.status[index] == Status.INVALID_DATA:
        return fit._reason(index)
    if fit.maximum.status[index] != Status.CONVERGED:
        return f"Only an ordinary maximum can be corrected. {fit._reason(index)}"
    if status[index] != Status.CONVERGED:
        return "The first-order bias is undefined, or takes an estimate out of its range. Try method='firth'."
    return "The maximum-likelihood estimate, less its bias of order 1/n."


def firth(problem: Problem, start: np.ndarray | None, restarts: int | None, client: Any) -> EquationResult:
    """Return the roots of Firth's adjusted score, starting from the maximum where there is one."""
    cumulants.refuse_unsuitable(problem, "method='firth'")
    theta, covariance, status = solved_on(client, _roots, problem, start, restarts)
    estimates, covariance = problem.space.natural(theta), problem.space.natural_covariance(theta, covariance)
    explain = functools.partial(_explain_firth, problem, status)
    return EquationResult.of(problem, estimates, covariance, status, explain, f"Firth fit of {problem.model.name}")


def _roots(problem: Problem, start: np.ndarray | None, restarts: int | None) -> tuple[np.ndarray, ...]:
    plain = completed_start(problem, start)
    near, status = _near_maximum(problem, plain, start, restarts)
    valid = np.flatnonzero(status != Status.INVALID_DATA)
    expected = cumulants.cumulants(problem, near[valid], valid, "method='firth'", with_bias=True)
    is_singular = np.isnan(expected.covariance[:, 0, 0]) & np.isfinite(expected.information).all(axis=(1, 2))
    status[valid[is_singular]] = Status.NOT_IDENTIFIED

    theta, covariance = np.full(near.shape, np.nan), np.full((*near.shape, near.shape[1]), np.nan)
    for resolution in np.unique(expected.resolution).tolist():
        index = valid[(expected.resolution == resolution) & ~is_singular]
        static = Parametrised(problem.model, problem.space), resolution
        for from_maximum, shortening in _ATTEMPTS:
            if index.size:
                inputs = (near if from_maximum else plain)[index], np.full(len(index), shortening)
                found = problem.run(_solve, inputs, index, static, lanes=1, fast_sums=False)
                is_root = found.converged & ~found.is_collinear
                solved, index = index[is_root], index[~is_root]
                theta[solved], covariance[solved] = found.theta[is_root], found.covariance[is_root]
                status[solved] = Status.CONVERGED
    return theta, covariance, status


def _near_maximum(
    problem: Problem, plain: np.ndarray, start: np.ndarray | None, restarts: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each ordinary maximum, or else ``plain``; and a status that is INVALID_DATA or NOT_CONVERGED."""
    if problem.family_start.is_unimodal and not restarts:  # Why there is no maximum is not worth a diagnosis.
        found = problem.solve(plain)
        theta, is_maximum, is_invalid = found.theta, found.converged, np.isnan(found.value) | problem.datasets.faulty()
    else:
        maximum = find_maximum(problem, start, restarts)
        theta, is_maximum = maximum.theta, maximum.status == Status.CONVERGED
        is_invalid = maximum.status == Status.INVALID_DATA
    return np.where(is_maximum[:, None], theta, plain), np.where(is_invalid, Status.INVALID_DATA, Status.NOT_CONVERGED)


def _solve(
    objective: Objective, block: Block, inputs: tuple[Array, Array], source: Parametrised, resolution: int
) -> Solution:
    """The adjusted score is in general no gradient, so there is no height by which to judge a step."""
    prepared, (start, shortening) = objective.prepare(block), inputs

    def local(theta: Array) -> Local:
        expected = cumulants.in_block(block, theta.T, source, resolution, True)
        plain, information = objective.local(theta, prepared, order=1), jnp.moveaxis(expected.information, 0, -1)
        level = jnp.where(jnp.isfinite(plain.value), 0.0, -jnp.inf)
        return Local(level, plain.score + expected.adjustment.T, shortening * information, jnp.zeros(block.size))

    controls = Controls(_STEPS, is_curved=source.space.is_curved, tolerance=_TOLERANCE, level=0.0)
    found = maximise(local, start.T, controls)
    return Solution(*(jnp.moveaxis(x, -1, 0) for x in found._replace(covariance=shortening * found.covariance)))


def _explain_firth(problem: Problem, status: np.ndarray, index: int) -> str:
    if status[index] == Status.CONVERGED:
        return "A root of Firth's adjusted score, which has no bias of order 1/n."
    if status[index] == Status.NOT_CONVERGED:
        return "No root of Firth's adjusted score was found in range; the sample may be too small. Try a prior."
    if status[index] == Status.NOT_IDENTIFIED:
        return "The expected information is singular. Remove a redundant parameter or covariate, or use fixed=."
    return explain_invalid(problem, index)
