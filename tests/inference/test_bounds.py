import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.distributions import constraints
from scipy import special, stats

import jaxest as jx

SCATTER = jx.Model(
    lambda y, theta: jnp.log((1 + theta * y) / 2),
    {"theta": constraints.interval(-1, 1)},
    support=constraints.interval(-1, 1),
)


def test_information_of_one_observation_matches_the_closed_forms():
    p, rate, theta = np.array([1e-6, 0.3]), np.array([1e-3, 4, 70, 1e6]), np.array([0.2003788, -0.99])
    assert_allclose(jx.information(dist.Bernoulli, {"probs": p}).matrix.ravel(), 1 / (p * (1 - p)), rtol=1e-12)
    assert_allclose(jx.information(dist.Poisson, {"rate": rate}).matrix.ravel(), 1 / rate, rtol=1e-8)
    scatter = jx.information(SCATTER, {"theta": theta})
    assert_allclose(scatter.matrix.ravel(), (np.arctanh(theta) - theta) / theta**3, rtol=1e-10)
    assert (round(scatter.matrix[0, 0, 0], 6), scatter.method, scatter.terms) == (0.341601, "quadrature", ["theta"])


def test_gamma_bound_accounts_for_the_other_parameter_in_any_units():
    a, b = np.array([0.05, 2.0, 300.0]), np.array([1.0, 1e-9, 1e12])
    bound = jx.cramer_rao(dist.Gamma, {"concentration": a, "rate": b}, n=30)
    assert_allclose(bound.variance["concentration"], a / (30 * (a * special.polygamma(1, a) - 1)), rtol=1e-8)
    mean = bound.derive(mean=lambda concentration, rate: concentration / rate)
    assert_allclose(mean.variance["mean"], a / b**2 / 30, rtol=1e-8)  # The sample mean attains it.


def test_a_known_parameter_is_left_out_and_may_enter_a_function():
    bound = jx.cramer_rao(dist.Normal, {"scale": 3.0}, n=10, fixed={"loc": 1e6})
    assert list(bound.variance) == ["scale"]
    assert_allclose(bound.derive(v=lambda loc, scale: loc + scale**2).variance["v"], 2 * 9**2 / 10, rtol=1e-8)


def test_censoring_at_a_fixed_limit_scales_exponential_information_by_the_chance_of_failing():
    limits = np.array([10.0, 100.0, np.inf])
    found = jx.information(dist.Exponential, {"rate": 0.01}, censoring=jx.censoring.Fixed(right=limits))
    assert_allclose(found.matrix, [[np.sum(-np.expm1(-0.01 * limits)) / 0.01**2]], rtol=1e-10)


def test_a_test_that_stops_at_a_failure_is_simulated_with_an_honest_error():
    found = jx.information(dist.Exponential, {"rate": 2.0}, n=20, censoring=jx.censoring.TypeII(5))
    assert found.method == "simulation"
    assert abs(found.matrix - 5 / 2.0**2) < 4 * found.mcse < 0.03 * found.matrix


def test_zero_truncated_poisson_information_is_its_variance_over_the_squared_rate():
    mean = 1.5 / -np.expm1(-1.5)
    found = jx.information(dist.Poisson, {"rate": 1.5}, truncation=(0, None))
    assert_allclose(found.matrix, [[mean * (1 + 1.5 - mean) / 1.5**2]], rtol=1e-10)


def test_logistic_information_is_the_weighted_cross_product():
    X, beta = np.random.default_rng(0).normal(size=(50, 2)), np.array([0.5, -1.0])
    model = jx.Model(lambda X, beta: dist.Bernoulli(logits=X @ beta), {"beta": jx.Param(shape=2)})
    found = jx.information(model, {"beta": beta}, covariates={"X": X})
    assert_allclose(found, X.T * stats.logistic.pdf(X @ beta) @ X, rtol=1e-12)
    with pytest.raises(ValueError, match=r"singular.*beta"):
        jx.cramer_rao(model, {"beta": beta}, covariates={"X": X[:, [0, 0]]})


def test_multinomial_bound_is_the_covariance_of_the_proportions():
    p = np.array([0.2, 0.3, 0.5])
    bound = jx.cramer_rao(dist.Multinomial, {"probs": p}, n=4, fixed={"total_count": 5})
    assert np.all(np.abs(bound.variance["probs"] - p * (1 - p) / 20) < 4 * bound.mcse["probs"])
    assert np.all(bound.mcse["probs"] < 0.01 * bound.variance["probs"])


@pytest.mark.parametrize(
    "fn",
    [
        lambda theta: dist.Uniform(0, theta),
        lambda y, theta: jnp.where(jnp.abs(y - theta) < 0.5, 0.0, -jnp.inf),  # Its score is 0 everywhere.
    ],
)
def test_the_bound_is_refused_where_the_support_moves(fn):
    with pytest.raises(ValueError, match="support depends on theta"):
        jx.cramer_rao(jx.Model(fn, {"theta": constraints.positive}), {"theta": 2.0}, n=10)


@pytest.mark.parametrize(
    ("model", "params", "message"),
    [
        (dist.Bernoulli, {"probs": 0.0}, "end of its range"),
        (dist.Binomial, {"probs": 0.5, "total_count": 3}, "total_count.*fixed="),
        (jx.Model.joint(lambda y, mu: -((y - mu) ** 2), {"mu": constraints.real}), {"mu": 0.0}, "Model.joint"),
    ],
)
def test_what_has_no_information_is_refused(model, params, message):
    with pytest.raises(ValueError, match=message):
        jx.information(model, params)


def test_check_model_finds_a_missing_constant():
    model = jx.Model(lambda y, p: y * jnp.log(p), {"p": constraints.unit_interval}, support=constraints.boolean)
    check = jx.check_model(model, {"p": 0.25})
    assert not check
    assert check.mass == pytest.approx(1.25)
    with pytest.raises(ValueError, match=r"totals 1\.25"):
        jx.information(model, {"p": 0.25})


@pytest.mark.parametrize(("power", "is_sound"), [(-1, True), (1, False)])
def test_check_model_finds_a_sampler_that_takes_a_rate_for_a_scale(power, is_sound):
    model = jx.Model(
        lambda y, rate: jnp.log(rate) - rate * y,
        {"rate": constraints.positive},
        support=constraints.positive,
        sample=lambda key, rate: jax.random.exponential(key) * rate**power,
    )
    assert bool(jx.check_model(model, {"rate": 1.02})) == is_sound
