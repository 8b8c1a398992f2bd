"""`fit`: maximum likelihood for one dataset or a batch."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxest.engine.maximum import find_maximum
from jaxest.engine.problem import Problem
from jaxest.engine.starts import given_start
from jaxest.engine.status import Status
from jaxest.engine.validity import explain_invalid
from jaxest.engine.verdict import Maximum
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
) -> Fit:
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
    method : {"newton"}
        Newton-Raphson on the observed information.
    restarts : int, optional
        The number of further starts to try. By default a few are tried, unless the model is of a kind that has one
        maximum or ``start`` names every parameter.
    reparameterize : bool
        Whether to step on the unconstrained (log, logit) scale. The estimates do not depend on it.
    covariance : {"observed", "sandwich"}
        The inverse of the observed information, or Huber and White's estimate, which survives a wrong model.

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
    choose("method", method, ("newton",))
    choose("covariance", covariance, ("observed", "sandwich"))
    if restarts is not None and not (isinstance(restarts, numbers.Integral) and 0 <= restarts <= MAX_RESTARTS):
        raise ValueError(f"restarts={restarts!r} must be a whole number from 0 to {MAX_RESTARTS:,}, or None.")
    problem = Problem.of(model, data, fixed, reparameterize)
    if covariance == "sandwich" and problem.model.is_joint:
        raise ValueError(
            "covariance='sandwich' needs independent observations, unlike a Model.joint's. Use 'observed'."
        )
    maximum = find_maximum(problem, given_start(problem, start), restarts)
    if not problem.datasets.batch_shape and maximum.status[0] == Status.INVALID_DATA:
        raise ValueError(explain_invalid(problem, 0))
    if problem.integers:
        problem = problem.on(problem.datasets, maximum.given)
    result = Fit.of(
        problem, maximum, _sandwich(problem, maximum) if covariance == "sandwich" else maximum.covariance, covariance
    )
    warn_if_troubled(result)
    return result


def _sandwich(problem: Problem, maximum: Maximum) -> np.ndarray:
    has_error = ~np.isnan(maximum.covariance)
    bread = np.where(has_error, maximum.covariance, 0.0)
    meat = np.where(has_error, problem.score_products(maximum.anchor), 0.0)
    return np.where(has_error, bread @ meat @ bread, np.nan)
