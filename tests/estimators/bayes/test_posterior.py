"""What `jx.posterior` refuses."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import jaxest as jx

Y = np.array([1.0, 2.0, 4.0])
WIDE = dist.LogNormal(0.0, 2.0)


@pytest.mark.parametrize(
    ("prior", "error", "message"),
    [
        (None, ValueError, "No prior was given for 'concentration', 'rate'"),
        ({"rate": WIDE}, ValueError, "No prior was given for 'concentration'"),
        (lambda rate: -jnp.log(rate), ValueError, "No prior was given for 'concentration'"),
        ({"rate": WIDE, "shape": WIDE}, ValueError, "prior names 'shape'"),
        (WIDE, TypeError, "Give a dict"),
        ("flat", TypeError, "'jeffreys'"),
        ({"rate": WIDE, "concentration": dist.Gamma}, TypeError, "must be a NumPyro distribution"),
        ({"rate": WIDE, "concentration": dist.Uniform(-2.0, -1.0)}, ValueError, "concentration takes numbers > 0"),
        ({"rate": WIDE, "concentration": WIDE.expand([3])}, ValueError, r"has shape \(3,\)"),
        ({"rate": WIDE, "concentration": {1: 0.5, 2: 0.6}}, ValueError, "sum to 1"),
        ({"rate": WIDE, "concentration": {-1: 0.5, 2: 0.5}}, ValueError, "has the value -1"),
        ({"rate": WIDE, "concentration": {1: 0.5, 2: 0.5}}, ValueError, "Use method='quadrature'"),
    ],
)
def test_a_faulty_prior(prior, error, message):
    with pytest.raises(error, match=message):
        jx.posterior(dist.Gamma, Y, prior=prior)


@pytest.mark.parametrize("option", [{"method": "gibbs"}, {"chains": 0}, {"draws": 2.5}, {"warmup": 1}, {"seed": -1}])
def test_a_faulty_option(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))}="):
        jx.posterior(dist.Exponential, Y, prior={"rate": WIDE}, **option)


def test_quadrature_over_too_many_terms():
    model = jx.Model(lambda beta: dist.Normal(beta.sum()), {"beta": jx.Param(shape=4)})
    with pytest.raises(ValueError, match="at most 3 terms, and the model has 4"):
        jx.posterior(model, Y, prior={"beta": dist.Normal()}, method="quadrature")


def test_draws_that_would_not_fit():
    with pytest.raises(MemoryError, match=r"32,000.0 GB.*draws="):
        jx.posterior(dist.Exponential, np.ones((10_000, 2)), prior={"rate": WIDE}, draws=10**8)


def test_a_single_invalid_dataset():
    with pytest.raises(ValueError, match=r"y\[1\] = -2"):
        jx.posterior(dist.Poisson, [1, -2], prior={"rate": dist.Gamma(0.5, 2.0)}, method="quadrature")
