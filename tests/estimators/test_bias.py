import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.distributions import constraints
from scipy import special

import jaxest as jx
from jaxest import Status
from jaxest.engine.problem import Problem
from jaxest.engine.status import EstimationWarning
from jaxest.inference.cumulants import cumulants

Y = np.random.default_rng(0).gamma(2.0, size=12)


def test_both_corrections_of_an_exponential_rate_are_the_unbiased_estimate():
    assert jx.fit(dist.Exponential, Y).bias_corrected().params["rate"] == pytest.approx(11 / Y.sum(), rel=1e-9)
    assert jx.fit(dist.Exponential, Y, method="firth").params["rate"] == pytest.approx(11 / Y.sum(), rel=1e-8)


def test_the_correction_of_a_normal_variance_is_on_the_declared_scale():
    params = {"mu": constraints.real, "v": constraints.positive}
    model = jx.Model(lambda mu, v: dist.Normal(mu, jnp.sqrt(v)), params)
    assert jx.fit(model, Y, method="cox_snell").params["v"] == pytest.approx(Y.var() * (1 + 1 / 12), rel=1e-9)


def test_cox_snell_matches_the_formula_for_a_gamma_shape_and_flags_what_it_cannot_correct():
    weights = np.stack([np.ones(12), np.arange(12) < 2])
    fit = jx.fit(dist.Gamma, jx.Data(np.stack([Y, Y]), weights=weights))
    with pytest.warns(EstimationWarning, match="out of its range"):
        corrected = fit.bias_corrected()
    a = fit.params["concentration"][0]
    first, second = special.polygamma([1, 2], a)
    bias = (a * (first - a * second) - 2) / (2 * 12 * (a * first - 1) ** 2)
    assert_allclose(corrected.params["concentration"], [a - bias, np.nan], rtol=1e-9)
    assert_array_equal(corrected.status, [Status.CONVERGED, Status.NOT_CONVERGED])


def test_firth_adds_one_half_to_each_cell_of_a_table_even_if_some_are_empty():
    model = jx.Model(lambda x, a, b: dist.Bernoulli(logits=a + b * x), dict.fromkeys("ab", constraints.real))
    cells = np.array([[7, 3, 2, 9], [5, 0, 0, 6], [1, 0, 0, 1]])
    data = jx.Data(np.tile([0, 1, 0, 1], (3, 1)), shared={"x": np.array([0.0, 0, 1, 1])}, weights=cells)
    found, odds = jx.fit(model, data, method="firth"), (cells[:, 1::2] + 0.5) / (cells[:, ::2] + 0.5)
    assert_allclose(found.params["b"], np.log(odds[:, 1] / odds[:, 0]), rtol=1e-7)
    assert_allclose(found.se["a"] ** -2, cells[:, :2].sum(1) * odds[:, 0] / (1 + odds[:, 0]) ** 2, rtol=1e-7)


def test_firth_flags_collinear_and_invalid_datasets():
    model = jx.Model(lambda x, a, b: dist.Bernoulli(logits=a + b * x), dict.fromkeys("ab", constraints.real))
    y, weights = np.array([[0, 1, 0, 1], [0, 1, 0, 2]]), np.array([[2, 3, 0, 0], [1, 1, 1, 1]])
    with pytest.warns(EstimationWarning, match="singular"):
        found = jx.fit(model, jx.Data(y, shared={"x": np.array([0.3, 0.3, 1, 1])}, weights=weights), method="firth")
    assert_array_equal(found.status, [Status.NOT_IDENTIFIED, Status.INVALID_DATA])


def test_a_moving_support_has_no_correction():
    with pytest.raises(ValueError, match="support depends on a parameter"):
        cumulants(Problem.of(dist.Pareto, Y), np.zeros((1, 2)), np.arange(1), "A bias correction")
