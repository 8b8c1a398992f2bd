"""Test a null hypothesis, given as values or as a smaller fit, against a fit."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from jaxest.engine.problem import Problem
from jaxest.engine.status import Status
from jaxest.engine.verdict import Role
from jaxest.estimators.calibration import Calibration
from jaxest.estimators.selection import dataset_labels
from jaxest.inference.hypotheses import HypothesisTest
from jaxest.inference.interval import choose
from jaxest.inference.null_tests import AT_A_WALL, ON_AN_EDGE, Null, p_value_at_edge
from jaxest.inference.profile import Profiler
from jaxest.inference.profile_search import BETTER_BY
from jaxest.inference.profile_walker import NO_MAXIMUM
from jaxest.model.arguments import check_count
from jaxest.model.binding import covariate_names

if TYPE_CHECKING:
    from jaxest.estimators.likelihood_result import LikelihoodResult

_TITLES = {"likelihood_ratio": "Likelihood-ratio test", "score": "Score test", "wald": "Wald test"}
_SAME_FIT = 1e-5  # A likelihood-ratio statistic below this does not tell two fits apart.
_NOT_NESTED = "The null fits better than the full model, so it is not a special case, or the full fit needs restarts=."


def compare(fit: LikelihoodResult, null: Any, method: str, calibration: Calibration | None) -> HypothesisTest:
    """Return the test that `LikelihoodResult.test` describes."""
    title = _TITLES[choose("method", method, _TITLES)]
    if calibration:
        check_count("resamples", calibration.resamples)
        choose("With resamples=, method", method, ("likelihood_ratio",))
        title += f", calibrated by {calibration.resamples:,} simulated datasets"
    if isinstance(null, type(fit)):
        _check_comparable(fit, null)
        null = _as_values(fit.problem, null) or null
    if isinstance(null, Mapping) and null:
        df, statistic, p_value, troubles = _test_values(fit, null, method, calibration)
    elif isinstance(null, type(fit)):
        choose("For two different models, method", method, ("likelihood_ratio",))
        df, statistic, p_value, troubles = _test_nested(fit, null, calibration)
    else:
        raise TypeError(f"null={null!r} must be a dict of values, such as {{{fit.terms[0]!r}: 1.0}}, or another fit.")
    fit._report(
        {row: troubles.get(row, NO_MAXIMUM) for row in np.flatnonzero(np.isnan(p_value)).tolist()}, "the p-value"
    )
    shape = fit.batch_shape
    columns = statistic.reshape(shape)[()], np.full(shape, df)[()], p_value.reshape(shape)[()]
    return HypothesisTest(title, *columns, labels=dataset_labels(fit))


def _test_values(
    fit: LikelihoodResult, values: Mapping[str, Any], method: str, calibration: Calibration | None
) -> tuple[int, np.ndarray, np.ndarray, dict[int, str]]:
    held, index = fit._read(values, fit.problem.space.params)
    if index.shape != fit.batch_shape:
        raise ValueError(f"null has values of shape {index.shape}; give one, or one per dataset, {fit.batch_shape}.")
    null = Null(fit._profiler(), held)
    if method == "wald":
        statistic, p_value = null.wald(fit._flat(fit.params), fit._flat(fit.cov))
    elif calibration is None:
        statistic, p_value = null.score() if method == "score" else null.likelihood_ratio()
    else:
        theta, statistic = null.fit()
        p_value = calibration.of_values(null, theta, statistic)
    return null.df, statistic, p_value, null.profiler.troubles


def _test_nested(
    fit: LikelihoodResult, null: LikelihoodResult, calibration: Calibration | None
) -> tuple[int, np.ndarray, np.ndarray, dict[int, str]]:
    full, small = fit.maximum, null.maximum
    is_usable = (np.maximum(full.status, small.status) < Status.INVALID_DATA) & np.isfinite(
        [full.value, small.value]
    ).all(0)
    with np.errstate(invalid="ignore"):
        gain = np.where(is_usable, full.value - small.value, np.nan)
    is_worse = gain < -BETTER_BY - 1e-12 * np.abs(full.value)
    statistic, df = np.where(is_worse, np.nan, np.maximum(2 * gain, 0)), fit.n_params - null.n_params
    troubles = dict.fromkeys(np.flatnonzero(is_worse).tolist(), _NOT_NESTED)
    if calibration:
        return df, statistic, calibration.of_fits(fit.problem, null.problem, small, statistic), troubles
    walls = [(maximum.roles == Role.WALL).sum(axis=1) for maximum in (full, small)]
    is_irregular = (walls[0] != walls[1]) | (len(fit.problem.integers) != len(null.problem.integers))
    troubles = dict.fromkeys(np.flatnonzero(is_irregular & is_usable).tolist(), AT_A_WALL) | troubles
    p_value = special.chdtrc(df, statistic)
    if _lies_on_edge(fit, small.value, np.where(is_irregular, np.nan, statistic)):
        # If one edge removes several parameters, the null leaves the others unidentified.
        p_value = p_value_at_edge(df, statistic) if df == 1 else np.full_like(statistic, np.nan)
        troubles = dict.fromkeys(np.flatnonzero(is_usable).tolist(), ON_AN_EDGE) | troubles
    return df, statistic, np.where(is_irregular, np.nan, p_value), troubles


def _lies_on_edge(fit: LikelihoodResult, null_value: np.ndarray, statistic: np.ndarray) -> bool:
    """Whether the full model, with a coordinate held at an edge, has the null's maximum.

    That is a property of the two models, so it is tried on the one dataset that tells them apart best.
    """
    if fit.problem.integers or not (statistic > _SAME_FIT).any():
        return False
    index, space = np.array([np.nanargmax(statistic)]), fit.problem.space
    for held, edge in itertools.product(np.eye(space.size, dtype=bool)[space.is_curved], (-np.inf, np.inf)):
        value = Profiler(fit.problem, fit.maximum).held_maximum(index, held, np.array([[edge]])).value
        if np.isclose(value, null_value[index], rtol=1e-12, atol=_SAME_FIT / 4).all():
            return True
    return False


def _check_comparable(fit: LikelihoodResult, null: LikelihoodResult) -> None:
    ours, theirs = fit.problem.datasets, null.problem.datasets
    responses = [
        {key: column for key, column in datasets.columns.items() if key not in covariate_names(datasets)}
        for datasets in (ours, theirs)
    ]
    is_same = ours.batch_shape == theirs.batch_shape and np.array_equal(ours.lengths, theirs.lengths)
    is_same = is_same and responses[0].keys() == responses[1].keys()
    if not (
        is_same and all(np.array_equal(x.ravel(), responses[1][key].ravel(), True) for key, x in responses[0].items())
    ):
        raise ValueError("null must be fitted to the same data: the same rows, weights, censoring and truncation.")
    if null.n_params >= fit.n_params:
        raise ValueError(
            f"null must have fewer parameters than the fit, but has {null.n_params} against {fit.n_params}. Call "
            "larger.test(smaller), or compare models that are not nested by their .aic."
        )


def _as_values(problem: Problem, null: LikelihoodResult) -> dict[str, np.ndarray]:
    """Return what ``null`` holds fixed, if that is all that sets it apart, so that the held values can be examined."""
    other = null.problem
    covariates = [{**p.datasets.columns, **p.datasets.shared} for p in (problem, other)]
    if other.model is not problem.model or problem.integers or covariates[0].keys() != covariates[1].keys():
        return {}
    pairs = [(x, covariates[1][name]) for name, x in covariates[0].items()]
    pairs += [(x, other.given.get(name, np.empty(0))) for name, x in problem.given.items()]
    if not all(np.array_equal(ours, theirs, equal_nan=True) for ours, theirs in pairs):
        return {}
    return {name: null.params[name] for name in other.given if name not in problem.given}
