"""Regressions, arrays of parameters, multivariate observations and dependent data."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from numpyro.distributions import constraints
from scipy import stats

import jaxest as jx


@pytest.mark.parametrize(("covariance", "cov_type"), [("observed", "nonrobust"), ("sandwich", "HC0")])
def test_a_poisson_regression_from_a_formula_matches_statsmodels(covariance, cov_type):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.uniform(20, 80, 90), "ward": rng.choice(list("abc"), 90)})
    table["visits"] = rng.negative_binomial(2, 2 / (2 + np.exp(0.02 * table["age"])))
    model = jx.Model(lambda X, beta: dist.Poisson(jnp.exp(X @ beta)), {"beta": jx.Param(shape=4)})
    data = jx.Data.from_frame(table, y="visits", covariates={"X": "~ age + C(ward)"})
    fit = jx.fit(model, data, covariance=covariance)
    expected = smf.poisson("visits ~ age + C(ward)", table).fit(disp=False, cov_type=cov_type)
    found = fit.to_frame().set_index("term").loc[[f"beta[{name}]" for name in expected.params.index]]
    assert_allclose(found["estimate"], expected.params, rtol=1e-7)
    assert_allclose(found["se"], expected.bse, rtol=1e-5)
    assert_allclose([fit.loglik, fit.aic, fit.bic], [expected.llf, expected.aic, expected.bic])


def test_a_multivariate_normal_has_the_sample_covariance():
    y = np.random.default_rng(1).multivariate_normal([5, -100], [[2, -3], [-3, 9]], size=(3, 30))
    fit = jx.fit(dist.MultivariateNormal, y)
    covariance = np.stack([np.cov(dataset.T, bias=True) for dataset in y])
    variance = np.diagonal(covariance, axis1=1, axis2=2)
    assert np.all(fit.status == jx.Status.CONVERGED)
    assert_allclose(fit.params["loc"], y.mean(axis=1), rtol=1e-9)
    assert_allclose(fit.params["covariance_matrix"], covariance, rtol=1e-8)
    assert_allclose(fit.se["loc"] ** 2, variance / 30, rtol=1e-5)
    wishart = (covariance**2 + variance[:, :, None] * variance[:, None, :]) / 30
    assert_allclose(fit.se["covariance_matrix"] ** 2, wishart, rtol=1e-5)


def test_probabilities_on_a_simplex_are_the_proportions():
    p = np.array([12, 5, 3, 10]) / 30
    fit = jx.fit(dist.Categorical, np.repeat(np.arange(4), [12, 5, 3, 10]))
    assert_allclose(fit.params["probs"], p, rtol=1e-9)
    assert_allclose(fit.cov, (np.diag(p) - np.outer(p, p)) / 30, rtol=1e-5)


def test_a_joint_model_of_series_of_two_lengths():
    def autoregression(y, level, slope, sd):
        return dist.Normal(level + slope * y[:-1], sd).log_prob(y[1:])

    params = {"level": constraints.real, "slope": constraints.real, "sd": constraints.positive}
    noise = np.random.default_rng(2).normal(size=70)
    series = np.split(3 + np.convolve(noise, 0.6 ** np.arange(70))[:70], [30])
    fit = jx.fit(jx.Model.joint(autoregression, params), series)
    assert np.all(fit.status == jx.Status.CONVERGED)
    for k, y in enumerate(series):
        line, n = stats.linregress(y[:-1], y[1:]), len(y) - 1
        assert_allclose([fit.params["level"][k], fit.params["slope"][k]], [line.intercept, line.slope], rtol=1e-7)
        assert fit.se["slope"][k] == pytest.approx(line.stderr * np.sqrt((n - 2) / n), rel=1e-5)
