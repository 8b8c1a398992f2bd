import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions import constraints
from scipy import special, stats

import jaxest as jx
from jaxest.estimators.bayes import jeffreys
from jaxest.model.datasets import as_datasets
from jaxest.model.space import Space

CASES = [
    (dist.BernoulliLogits(0.4), lambda x: stats.bernoulli(special.expit(x))),
    (dist.BernoulliProbs(0.3), stats.bernoulli),
    (dist.Beta(4.0, 3.0), stats.beta),
    (dist.BinomialLogits(0.4, 7), lambda x: stats.binom(7, special.expit(x))),
    (dist.BinomialProbs(0.3, 7), lambda p: stats.binom(7, p)),
    (dist.Cauchy(1.0, 2.0), stats.cauchy),
    (dist.Exponential(2.0), lambda rate: stats.expon(scale=1 / rate)),
    (dist.Gamma(3.0, 2.0), lambda shape, rate: stats.gamma(shape, scale=1 / rate)),
    (dist.GeometricProbs(0.3), stats.geom),
    (dist.Gumbel(1.0, 2.0), stats.gumbel_r),
    (dist.Laplace(1.0, 2.0), stats.laplace),
    (dist.Logistic(1.0, 2.0), stats.logistic),
    (dist.LogNormal(1.0, 2.0), lambda loc, scale: stats.lognorm(scale, scale=np.exp(loc))),
    (dist.Normal(1.0, 2.0), stats.norm),
    (dist.Poisson(2.0), stats.poisson),
    (dist.Uniform(0.0, 2.0), lambda width: stats.uniform(0, width)),
    (dist.Weibull(2.0, 3.0), lambda shape, scale: stats.weibull_min(shape, scale=scale)),
]


@pytest.mark.parametrize(("d", "family"), CASES, ids=[type(d).__name__ for d, _ in CASES])
def test_a_closed_form_is_the_mean_square_of_the_score(d, family):
    arguments, information = (np.array(part, float) for part in jeffreys.CLOSED_FORMS[type(d)](d))
    exact, steps = family(*arguments), 1e-6 * np.eye(len(arguments))
    if d.support.is_discrete:
        y = np.arange(exact.ppf(1e-12), exact.ppf(1 - 1e-12) + 1)
        weights, log_density = exact.pmf(y), lambda at: family(*at).logpmf(y)
    else:
        z = np.arange(-4.7975, 4.8, 0.005)
        y = exact.ppf(stats.norm.cdf(z))
        weights, log_density = 0.005 * stats.norm.pdf(z), lambda at: family(*at).logpdf(y)
    scores = np.array([log_density(arguments + step) - log_density(arguments - step) for step in steps]) / 2e-6
    # The part of the tails that is left out holds 2e-6 of the probability, and scores of about 10.
    np.testing.assert_allclose(information, scores * weights @ scores.T, rtol=1e-3, atol=1e-6)


def test_a_regression_averages_over_its_own_rows():
    model = jx.Model(lambda X, beta: dist.Poisson(jnp.exp(X @ beta)), {"beta": jx.Param(shape=2)})
    X, beta = np.random.default_rng(0).normal(size=(5, 2)), np.array([0.3, -0.5])
    designs = jeffreys.designs(as_datasets(jx.Data([np.ones(3), np.ones(5)], {"X": [X[:3], X]}), 0))
    density = jax.jit(lambda design: jeffreys.log_density(model, Space(model.params), beta, {}, design))
    information = X[:3].T * np.exp(X[:3] @ beta) @ X[:3] / 3
    assert density({name: x[0] for name, x in designs.items()}) == pytest.approx(np.log(np.linalg.det(information)) / 2)


def test_a_plain_log_density_gets_a_numerical_expectation():
    within = constraints.interval(-1, 1)
    model = jx.Model(lambda y, theta: jnp.log((1 + theta * y) / 2), {"theta": within}, support=within)
    space = Space(model.params, reparameterize=False)
    density = jax.jit(lambda theta: jeffreys.log_density(model, space, theta, {}, {}))(jnp.array([0.2003788]))
    assert np.exp(2 * density) == pytest.approx(0.341601, abs=1e-6)
