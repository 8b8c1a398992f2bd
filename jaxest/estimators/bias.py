"""Maximum likelihood without its first-order bias: Cox and Snell's correction, and Firth's adjusted score."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxest.engine.block import Block
from jaxest.engine.newton import Controls, Local, Solution, maximise
from jaxest.engine.objective import Objective
from jaxest.engine.status import Status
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


def firth(fit: Fit, start: np.ndarray | None) -> EquationResult:
    """Return the roots of Firth's adjusted score, starting from the maximum where there is one."""
    problem, maximum, purpose = fit.problem, fit.maximum, "method='firth'"
    cumulants.refuse_unsuitable(problem, purpose)
    plain = completed_start(problem, start)
    near = np.where((maximum.status == Status.CONVERGED)[:, None], maximum.theta, plain)
    is_hopeless = np.isin(maximum.status, (Status.INVALID_DATA, Status.NOT_IDENTIFIED))
    status = np.where(is_hopeless, maximum.status, Status.NOT_CONVERGED)
    theta, covariance = np.full(near.shape, np.nan), np.full(maximum.covariance.shape, np.nan)
    source, hopeful = Parametrised(problem.model, problem.space), np.flatnonzero(~is_hopeless)
    needed = cumulants.cumulants(problem, near[hopeful], hopeful, purpose, with_bias=True).resolution
    for resolution in np.unique(needed).tolist():
        index = hopeful[needed == resolution]
        for from_maximum, shortening in _ATTEMPTS:
            if index.size:
                inputs = (near if from_maximum else plain)[index], np.full(len(index), shortening)
                found = problem.run(_solve, inputs, index, (source, resolution), lanes=1, fast_sums=False)
                solved, index = index[found.converged], index[~found.converged]
                theta[solved], covariance[solved] = found.theta[found.converged], found.covariance[found.converged]
                status[solved] = Status.CONVERGED
    estimates, covariance = problem.space.natural(theta), problem.space.natural_covariance(theta, covariance)
    explain = functools.partial(_explain_firth, fit, status)
    return EquationResult.of(problem, estimates, covariance, status, explain, f"Firth fit of {problem.model.name}")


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


def _explain_firth(fit: Fit, status: np.ndarray, index: int) -> str:
    if status[index] == Status.CONVERGED:
        return "A root of Firth's adjusted score, which has no bias of order 1/n."
    if status[index] == Status.NOT_CONVERGED:
        return "No root of Firth's adjusted score was found in range; the sample may be too small. Try a prior."
    return fit._reason(index)
