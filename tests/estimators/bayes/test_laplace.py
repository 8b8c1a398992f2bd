import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import jaxest as jx
from jaxest.engine.status import EstimationWarning

close = np.testing.assert_allclose


def test_it_is_exact_for_a_normal_mean():
    y = np.array([0.3, 1.9, 1.1])
    post = jx.posterior(dist.Normal, y, prior={"loc": dist.Normal(0.0, 2.0)}, fixed={"scale": 1.0}, method="laplace")
    exact = stats.norm(y.sum() / 3.25, 3.25**-0.5)
    assert post.status == jx.Status.CONVERGED
    close([post.params["loc"], post.se["loc"]], [exact.mean(), exact.std()], rtol=1e-8)
    close(post.interval(0.9, method="hpd")["loc"], exact.interval(0.9), atol=1e-6)
    close(post.log_marginal_likelihood, stats.multivariate_normal(cov=np.eye(3) + 4).logpdf(y))
    assert stats.kstest(post.draws["loc"].ravel(), exact.cdf).pvalue > 1e-6


def test_it_knows_when_a_gamma_posterior_is_too_skewed():
    with pytest.warns(EstimationWarning, match="rate is not near enough to Gaussian"):
        post = jx.posterior(dist.Poisson, [[0, 1], [200, 199]], prior={"rate": dist.Gamma(0.5, 2.0)}, method="laplace")
    assert post.status.tolist() == [jx.Status.NOT_CONVERGED, jx.Status.CONVERGED]
    close(post[1].interval(0.9)["rate"], stats.gamma(399.5, scale=1 / 4).interval(0.9), rtol=1 / 399.5)


def test_beta_binomial_with_many_trials():
    prior = {"probs": dist.Beta(1.0, 1.0)}
    post = jx.posterior(dist.Binomial, [300], prior=prior, fixed={"total_count": 1000}, method="laplace")
    close(post.interval(0.9)["probs"], stats.beta(301, 701).interval(0.9), rtol=1 / 300)


def test_it_gives_no_answer_at_a_wall():
    with pytest.warns(EstimationWarning, match="no smooth peak"):
        post = jx.posterior(
            dist.Uniform, [1.0, 2.5, 0.4], prior={"high": dist.Pareto(0.5, 2.0)}, fixed={"low": 0.0}, method="laplace"
        )
    assert np.isnan(post.params["high"])
