"""`fit`: maximum likelihood for one dataset or a batch."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxest.engine.maximum import find_maximum
from jaxest.engine.parts import solved_on
from jaxest.engine.problem import Problem
from jaxest.engine.starts import given_start
from jaxest.engine.status import Status
from jaxest.engine.validity import explain_invalid
from jaxest.engine.verdict import Maximum
from jaxest.estimators import bias, scoring
from jaxest.estimators.equation_result import EquationResult
from jaxest.estimators.fit_result import Fit
from jaxest.estimators.result import warn_if_troubled
from jaxest.inference.interval import choose

MAX_RESTARTS = 10_000


def fit(
    model: Any,
    data: Any,
    *,
    start: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    method: str = "newton",
    restarts: int | None = None,
    reparameterize: bool = True,
    covariance: str = "observed",
    client: Any = None,
) -> Fit | EquationResult:
    """Estimate a model's parameters by maximum likelihood, separately for each dataset.

    Parameters
    ----------
    model : Model or NumPyro distribution class
        The arguments of a class, such as ``dist.Gamma``, are its parameters.
    data : array, list of arrays or Data
        The response, of shape ``(n,)`` or ``(*batch, n)`` and then the shape of one observation.
    start, fixed : dict, optional
        Starting values, which are rarely needed, and values to hold. Each may name only some parameters, and give one
        value for all datasets or, with the shape ``(*batch, *shape)``, one for each.
    method : {"newton", "scoring", "cox_snell", "firth"}
        Newton-Raphson on the observed information, or Fisher scoring on the expected. The last two remove the bias of
        order 1/n, and return a result with Wald intervals: by `Fit.bias_corrected`, or by solving Firth's adjusted
        score, which stays finite under separation and has standard errors from the expected information.
    restarts : int, optional
        The number of further starts to try. By default a few are tried, unless the model is of a kind that has one
        maximum or ``start`` names every parameter.
    reparameterize : bool
        Whether to step on the unconstrained (log, logit) scale. The estimates do not depend on it.
    covariance : {"observed", "expected", "sandwich"}
        The inverse of the observed or the expected information, or Huber and White's estimate, which survives a wrong
        model.
    client : dask.distributed.Client, optional
        Share the datasets among a cluster's workers. The answers are those of a local run.

    Returns
    -------
    Fit
        Check its ``status``: one warning counts the datasets that have no ordinary maximum.

    Raises
    ------
    ValueError
        If a single dataset is invalid. In a batch it gets the status INVALID_DATA instead.

    Examples
    --------
    >>> fit = jx.fit(dist.Gamma, y)
    >>> fit.params["concentration"], fit.se["concentration"], fit.interval(0.95)
    """
    choose("method", method, ("newton", "scoring", "cox_snell", "firth"))
    choose("covariance", covariance, ("observed", "expected", "sandwich"))
    if method == "firth" and covariance == "sandwich":
        raise ValueError("method='firth' has no covariance='sandwich'. Leave it out, or use method='cox_snell'.")
    if restarts is not None and not (isinstance(restarts, numbers.Integral) and 0 <= restarts <= MAX_RESTARTS):
        raise ValueError(f"restarts={restarts!r} must be a whole number from 0 to {MAX_RESTARTS:,}, or None.")
    problem = Problem.of(model, data, fixed, reparameterize)
    if covariance == "sandwich" and problem.model.is_joint:
        raise ValueError(
            "covariance='sandwich' needs independent observations, unlike a Model.joint's. Use 'observed'."
        )
    first = given_start(problem, start)
    if method == "firth":
        return bias.firth(problem, first, restarts, client)
    maximise = scoring.by_scoring if method == "scoring" else find_maximum
    maximum = Maximum(**solved_on(client, lambda *arguments: vars(maximise(*arguments)), problem, first, restarts))
    if not problem.datasets.batch_shape and maximum.status[0] == Status.INVALID_DATA:
        raise ValueError(explain_invalid(problem, 0))
    if problem.integers:
        problem = problem.on(problem.datasets, maximum.given)
    other = {"expected": scoring.expected_covariance, "sandwich": _sandwich}.get(covariance)
    matrices = other(problem, maximum) if other else maximum.covariance
    result = Fit.of(problem, maximum, matrices, covariance, is_scored=method == "scoring")
    if method == "cox_snell":
        return result.bias_corrected()
    warn_if_troubled(result)
    return result


def _sandwich(problem: Problem, maximum: Maximum) -> np.ndarray:
    has_error = ~np.isnan(maximum.covariance)
    bread = np.where(has_error, maximum.covariance, 0.0)
    meat = np.where(has_error, problem.score_products(maximum.anchor), 0.0)
    return np.where(has_error, bread @ meat @ bread, np.nan)
