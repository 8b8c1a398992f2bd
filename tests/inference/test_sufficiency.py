import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions import constraints

import jaxest as jx

Y = np.array([1.0, 0, 1, 4, 2])
POSITIVE = constraints.positive


@pytest.mark.parametrize(
    ("model", "y", "expected"),
    [
        (dist.Poisson, Y, {"sum(y)": 8}),
        (dist.Bernoulli, Y > 0, {"sum(y)": 4}),
        (dist.Normal, Y, {"sum(y)": 8, "sum(y**2)": 22}),
        (dist.Gamma, Y + 1, {"sum(y)": 13, "sum(log(y))": np.log(60)}),
        (jx.Model(lambda theta: dist.Uniform(0.0, theta), {"theta": POSITIVE}), Y, {"max(y)": 4}),
        (jx.Model(lambda y, a: jnp.where(y >= a, a - y, -jnp.inf), {"a": constraints.real}), Y + 2, {"min(y)": 2}),
    ],
)
def test_textbook_statistics(model, y, expected):
    assert jx.sufficient_statistics(model, y).values == pytest.approx(expected)


def test_a_censored_exponential_needs_its_failures_and_exposure():
    values = jx.sufficient_statistics(dist.Exponential, jx.Data(Y + 1, right_censored=Y > 1)).values
    exposures = {"sum(y where not right-censored)": 5, "sum(y where right-censored)": 8}
    assert values == pytest.approx({"count(not right-censored)": 3, **exposures})


def test_a_poisson_regression_given_its_design():
    model = jx.Model(lambda X, beta: dist.Poisson(jnp.exp(X @ beta)), {"beta": jx.Param(shape=2)})
    X, y = np.column_stack([np.ones(5), np.arange(5.0)]), np.stack([Y, 2 * Y])
    values = jx.sufficient_statistics(model, jx.Data(y, shared={"X": X})).values
    np.testing.assert_allclose(np.column_stack(list(values.values())), y @ X)


def test_none_is_found_for_a_cauchy():
    result = jx.sufficient_statistics(dist.Cauchy, Y)
    assert not result.found and "No sufficient statistics were found" in repr(result)


def test_invalid_data_are_refused():
    with pytest.raises(ValueError, match="outside the support"):
        jx.sufficient_statistics(dist.Poisson, -Y)
