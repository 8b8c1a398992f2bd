import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.distributions import constraints

import jaxest as jx
from jaxest import Status
from jaxest.engine.status import EstimationWarning


def test_gamma_estimates_and_errors_match_the_formulas_in_any_units():
    y = np.random.default_rng(0).gamma(2.0, size=(3, 30)) * np.array([[1e-9], [1.0], [1e9]])
    found, mean, variance = jx.moments(dist.Gamma, y), y.mean(1, keepdims=True), y.var(1, keepdims=True)
    assert_allclose(found.params["concentration"], (mean**2 / variance).ravel(), rtol=1e-10)
    assert_allclose(found.params["rate"], (mean / variance).ravel(), rtol=1e-10)
    influence = (y - mean) / variance - mean / variance**2 * ((y - mean) ** 2 - variance)
    assert_allclose(found.se["rate"], influence.std(1) / np.sqrt(30), rtol=1e-8)
    derived = found.derive(mean=lambda concentration, rate: concentration / rate)
    assert_allclose(derived.se["mean"], y.std(1) / np.sqrt(30), rtol=1e-8)


def test_pareto_samples_with_tails_of_any_weight_are_solved():
    y = np.random.default_rng(0).random((200, 30)) ** -np.geomspace(0.01, 2, 200)[:, None]
    with pytest.warns(EstimationWarning, match="BOUNDARY"):  # The estimated threshold is often above the least value.
        found = jx.moments(dist.Pareto, y)
    assert_allclose(found.params["alpha"], 1 + np.sqrt(1 + y.mean(1) ** 2 / y.var(1)), rtol=1e-9)


def test_bad_datasets_are_flagged_and_leave_the_others_alone():
    y = np.random.default_rng(1).gamma(2.0, size=(4, 30))
    y[1, 2], y[2, 0], y[3] = -1.0, np.nan, 2.0
    with pytest.warns(EstimationWarning, match="3 of 4"):
        found = jx.moments(dist.Gamma, y)
    assert_array_equal(found.status, [Status.CONVERGED, Status.INVALID_DATA, Status.INVALID_DATA, Status.NO_MAXIMUM])
    assert_allclose(found.params["rate"], [y[0].mean() / y[0].var(), np.nan, np.nan, np.nan])
    assert found[1:].reason(0) == found.reason(1)
    with pytest.raises(ValueError, match=r"y\[2\] = -1"):
        jx.moments(dist.Gamma, y[1])


def test_normal_far_from_zero_with_frequency_weights():
    y, weights = 1e9 + np.array([0.0, 1.0, 2.5, 7.0]), np.array([3, 1, 0, 2])
    found, expanded = jx.moments(dist.Normal, jx.Data(y, weights=weights)), np.repeat(y, weights)
    assert found.params["loc"] == pytest.approx(expanded.mean(), abs=1e-6)
    assert_allclose([found.params["scale"], found.se["loc"]], expanded.std() / np.sqrt([1, 6]), rtol=1e-7)


def test_a_known_mean_is_the_centre_of_the_second_moment():
    y = np.array([0.5, 1.0, 4.0])
    found = jx.moments(dist.Normal, y, fixed={"loc": 1.0})
    assert found.params["scale"] == pytest.approx(np.sqrt(np.mean((y - 1) ** 2)))
    assert (found.params["loc"], found.se["loc"]) == (1, 0)


@pytest.mark.parametrize(
    "fn",
    [
        lambda theta: dist.Uniform(0, theta),
        lambda y, theta: jnp.where((y >= 0) & (y <= theta), -jnp.log(theta), -jnp.inf),
    ],
)
def test_uniform_gives_twice_the_mean_and_flags_data_above_it(fn):
    y = np.array([[1.0, 2.0, 3.0], [1.0, 1.0, 10.0]])
    with pytest.warns(EstimationWarning, match="impossible under this estimate"):
        found = jx.moments(jx.Model(fn, {"theta": constraints.positive}), y)
    assert_allclose(found.params["theta"], 2 * y.mean(1), rtol=1e-9)
    assert_allclose(found.se["theta"], 2 * y.std(1) / np.sqrt(3), rtol=1e-6)
    assert_array_equal(found.status, [Status.CONVERGED, Status.BOUNDARY])


def test_a_bare_density_gives_three_times_the_mean_or_the_edge():
    unit = constraints.interval(-1, 1)
    model = jx.Model(lambda y, theta: jnp.log((1 + theta * y) / 2), {"theta": unit}, support=unit)
    y = np.array([0, 0.23, -0.05, 0.01, -0.89, 0.19, 0.28, 0.51, -0.25, 0.27])
    with pytest.warns(EstimationWarning, match="theta is not inside its range"):
        found = jx.moments(model, np.stack([y, y + 0.4]))
    assert_allclose(found.params["theta"], [0.09, 1.0], rtol=1e-10)
    assert_allclose(found.se["theta"], [3 * y.std() / np.sqrt(10), np.nan])


def test_student_t_skips_the_third_moment_and_is_normal_without_excess_kurtosis():
    rng = np.random.default_rng(2)
    y = np.stack([5 + 2 * rng.standard_t(3, 200), rng.random(200)])
    with pytest.warns(EstimationWarning, match="df is not inside"):
        found = jx.moments(dist.StudentT, y)
    df = 4 + 6 / (np.mean((y[0] - y[0].mean()) ** 4) / y[0].var() ** 2 - 3)
    assert_allclose(found.params["df"], [df, np.inf], rtol=1e-6)
    assert_allclose(found.params["scale"], y.std(1) * np.sqrt([1 - 2 / df, 1]), rtol=1e-6)


def test_multivariate_normal_gives_the_sample_covariance():
    y = np.random.default_rng(3).normal(size=(20, 2)) @ np.array([[1.0, 0.5], [0.0, 2.0]])
    found = jx.moments(dist.MultivariateNormal, y)
    assert_allclose(found.params["covariance_matrix"], np.cov(y.T, bias=True), rtol=1e-10)


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (dist.Cauchy, [1.0, 2.0], "do not determine"),
        (dist.Exponential, jx.Data([1.0, 2.0], right_censored=[False, True]), "Censored"),
        (dist.Exponential, jx.Data([1.0, 2.0], truncation=([0.0, 0.5], None)), "truncation differs"),
        (dist.Binomial, jx.Data([1, 2], covariates={"total_count": [3, 4]}), "jx.gmm"),
    ],
)
def test_what_has_no_moments_to_match_is_refused(model, data, message):
    with pytest.raises(ValueError, match=message):
        jx.moments(model, data)
