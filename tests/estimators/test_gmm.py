import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.distributions import constraints
from scipy import optimize
from statsmodels.sandbox.regression.gmm import LinearIVGMM

import jaxest as jx
from jaxest import Status
from jaxest.engine.status import EstimationWarning

BETA = {"beta": jx.Param(shape=2)}


def instrumental(y, X, Z, beta):
    return Z * (y - X @ beta)


def endogenous_sample():
    rng = np.random.default_rng(0)
    Z, shock = np.c_[np.ones(100), rng.normal(size=(100, 3))], rng.normal(size=100)
    X = np.c_[np.ones(100), Z[:, 1:].sum(1) + shock]
    return X @ [1.0, 2.0] + shock * (1 + Z[:, 1] ** 2), X, Z


@pytest.mark.parametrize(("method", "rounds"), [("one_step", 1), ("two_step", 2), ("iterated", 100)])
def test_instrumental_variables_match_statsmodels(method, rounds):
    y, X, Z = endogenous_sample()
    found = jx.gmm(instrumental, jx.Data(y, covariates={"X": X, "Z": Z}), params=BETA, method=method)
    options = {"inv_weights": np.eye(4), "wargs": {"centered": False}, "has_optimal_weights": False}
    expected = LinearIVGMM(y, X, Z).fit(np.zeros(2), maxiter=rounds, **options)
    assert_allclose(found.params["beta"], expected.params, rtol=1e-6)
    assert_allclose(found.se["beta"], expected.bse, rtol=1e-5)
    test = [np.nan, np.nan, 2] if method == "one_step" else expected.jtest()
    assert_allclose([found.j_statistic, found.j_pvalue, found.j_df], test, rtol=1e-5)


def test_a_first_weight_gives_two_stage_least_squares():
    y, X, Z = endogenous_sample()
    data, fitted = jx.Data(y, covariates={"X": X, "Z": Z}), Z @ np.linalg.lstsq(Z, X)[0]
    found = jx.gmm(instrumental, data, params=BETA, method="one_step", weight=np.linalg.inv(Z.T @ Z))
    assert_allclose(found.params["beta"], np.linalg.lstsq(fitted, y)[0], rtol=1e-10)


def test_redundant_instruments_collinear_covariates_and_missing_values_are_told_apart():
    y, X, Z = endogenous_sample()
    covariates = {"X": np.stack([X, X, X[:, [1, 1]], X]), "Z": np.stack([Z, Z[:, [0, 1, 2, 2]], Z, Z])}
    with pytest.warns(EstimationWarning, match="3 of 4"):
        found = jx.gmm(instrumental, jx.Data(np.stack([y, y, y, y * np.nan]), covariates), params=BETA)
    assert_array_equal(found.status, [0, Status.NOT_IDENTIFIED, Status.NOT_IDENTIFIED, Status.INVALID_DATA])
    assert "singular covariance" in found.reason(1)
    assert "collinear" in found.reason(2)
    assert np.isnan(found.params["beta"][1:]).all()
    assert found[0].j_statistic > 0


def test_line_through_the_origin_has_whites_error_in_any_units_and_fits_exact_data():
    x = np.arange(1.0, 9.0)
    y = np.stack([1e-9 * np.sin(x), 1e9 * (x + np.cos(x)), 0.3 * x])
    found = jx.gmm(lambda y, x, b: x * (y - b * x), jx.Data(y, shared={"x": x}), params={"b": constraints.real})
    slope = y @ x / (x @ x)
    assert_allclose(found.params["b"], slope, rtol=1e-12)
    assert_allclose(found.se["b"][:2], np.linalg.norm(x * (y - np.outer(slope, x)), axis=1)[:2] / (x @ x), rtol=1e-9)
    assert np.isnan(found.j_pvalue).all()


@pytest.mark.parametrize(
    ("conditions", "options", "message"),
    [
        (lambda y, beta: y - beta[0], {}, "1 conditions for 2 parameters"),
        (lambda x, beta: x - beta, {}, "observation as `y`"),
        (lambda y, beta: y - beta, {"weight": -np.eye(2)}, "positive definite"),
        (lambda y, beta: y - beta, {"method": "twostep"}, "two_step"),
    ],
)
def test_misuse_is_refused(conditions, options, message):
    with pytest.raises(ValueError, match=message):
        jx.gmm(conditions, [1.0, 2.0], params=BETA, **options)


def test_nonlinear_conditions_that_cannot_all_hold_still_settle():
    y = np.random.default_rng(0).gamma(2, size=(200, 60))
    conditions = lambda y, mean: [y - mean, y * y - mean - mean * mean]
    found = jx.gmm(conditions, y, params={"mean": constraints.real}, method="one_step")
    assert (found.status == Status.CONVERGED).all()
    slope = lambda mean, y: np.mean(conditions(y, mean), axis=1) @ [1, 1 + 2 * mean]
    assert_allclose(found.params["mean"], [optimize.brentq(slope, 0.5, 5, (row,)) for row in y], rtol=1e-8)
    assert (jx.gmm(conditions, y, params={"mean": constraints.real}).status == Status.CONVERGED).all()
