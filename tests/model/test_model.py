"""A model that is written wrongly is refused with the remedy, before anything is compiled."""

import math

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions import constraints
from scipy import stats

import jaxest as jx

Y = np.array([0.5, 1.5, 2.0, 4.0])
RATE = {"rate": constraints.positive}


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda y, rate: np.log(rate) - rate * y, TypeError, "jax.numpy"),
        (lambda y, rate: math.log(rate) - rate * y, TypeError, "jax.numpy"),
        (lambda y, rate: stats.expon.logpdf(y, scale=1 / rate), TypeError, "jax.scipy"),
        (lambda y, rate: jnp.log(rate) - rate * y if y > 0 else -jnp.inf, TypeError, "jnp.where"),
        (lambda y, rate: jnp.log(rate) - rate * y * np.ones(4), ValueError, r"shape \(4,\).*scalar"),
        (lambda y, rate: dist.Exponential(rate), TypeError, "drop `y`"),
        (lambda y, rate: jnp.array([rate, 1])[y], TypeError, r"y of shape \(\).*astype\(int\)"),
        (lambda y, rate: None, TypeError, "must return a log-density"),
        (lambda rate: jnp.log(rate), TypeError, "argument `y`"),
        (lambda rate: dist.Exponential(rate * np.ones(4)), ValueError, r"shape \(4,\).*one observation"),
        (lambda dose, rate: dist.Exponential(rate * dose), ValueError, "takes 'dose'.*covariates="),
    ],
)
def test_a_faulty_function(function, error, message):
    with pytest.raises(error, match=message):
        jx.fit(jx.Model(function, RATE), Y)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: jx.Model(lambda rate: 0, {"scale": constraints.positive}), ValueError, "names 'scale'"),
        (lambda: jx.Model(lambda rate: 0, {"rate": (0, None)}), TypeError, "NumPyro constraint"),
        (lambda: jx.Model(lambda rate: 0, ["rate"]), TypeError, "must map"),
        (lambda: jx.Model(lambda y: 0, {"y": constraints.real}), ValueError, "the observation"),
        (lambda: jx.Model("rate * y", RATE), TypeError, "must be a function"),
        (lambda: jx.Model(lambda y, rate: 0, RATE, support=(0, 1)), TypeError, "support="),
        (lambda: jx.Model.joint(lambda rate: 0, RATE), ValueError, "whole dataset"),
        (lambda: jx.Param(3), TypeError, "shape=3"),
        (lambda: jx.Param(shape=0), ValueError, "positive sizes"),
        (lambda: jx.Param(constraints.simplex), ValueError, "Give the shape"),
    ],
)
def test_a_faulty_declaration(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize(
    ("model", "data", "error", "message"),
    [
        (dist.Exponential(1.0), Y, TypeError, "not an instance"),
        (stats.expon, Y, TypeError, "NumPyro distribution class"),
        (dist.Binomial, [1, 2], ValueError, "total_count.*fixed="),
        (dist.Exponential, jx.Data(Y, {"dose": Y}), ValueError, "would ignore"),
        (jx.Model(lambda rate: dist.Exponential(rate), RATE), jx.Data(Y, {"rate": Y}), ValueError, "both"),
        (jx.Model.joint(lambda y, rate: -rate * y, RATE), jx.Data(Y, weights=Y), ValueError, "whole datasets"),
        (jx.Model(lambda y, rate: 0, RATE, event_shape=3), np.ones((5, 2)), ValueError, r"\(3,\).*\(2,\)"),
        (jx.Model(lambda y, b: 0, {"b": jx.Param(shape=5_000)}), Y, ValueError, "5,000 free parameters"),
    ],
)
def test_a_model_that_does_not_suit_its_data(model, data, error, message):
    with pytest.raises(error, match=message):
        jx.fit(model, data)
