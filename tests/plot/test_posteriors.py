import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import jaxest as jx


@pytest.fixture(scope="module")
def post():
    counts = [[0, 1], [0, 1], [-1, 0]]
    with pytest.warns(jx.EstimationWarning, match="INVALID_DATA"):
        return jx.posterior(dist.Poisson, counts, prior={"rate": dist.Gamma(3, 2)}, method="quadrature")


def test_prior_likelihood_and_posterior_are_the_conjugate_ones(post, ax, drawn):
    jx.plot.posterior(post[1], level=0.9, ax=ax)
    x, density = drawn("posterior").get_data()
    np.testing.assert_allclose(density, stats.gamma.pdf(x, 4, scale=1 / 4), atol=1e-3)
    np.testing.assert_allclose(drawn("prior").get_ydata(), stats.gamma.pdf(x, 3, scale=1 / 2))
    likelihood = x * np.exp(-2 * x)
    np.testing.assert_allclose(drawn("likelihood").get_ydata(), likelihood / likelihood.max() * density.max())
    shaded = drawn("90% highest").get_paths()[0].vertices[:, 0]
    np.testing.assert_allclose([shaded.min(), shaded.max()], np.array([0.937295, 6.946114]) / 4, rtol=1e-3)


def test_a_forest_keeps_and_flags_a_dataset_without_an_answer(post, ax):
    jx.plot.forest(post, ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["0", "1", "2 (INVALID_DATA)"]
    ends = ax.collections[0].get_segments()[0][:, 0]
    np.testing.assert_allclose(ends, stats.gamma.ppf([0.025, 0.975], 4, scale=1 / 4), rtol=1e-4)


def test_a_numpyro_models_prior_is_not_counted_in_its_likelihood(ax, drawn):
    def program(y):
        k = numpyro.sample("k", dist.Binomial(4, 0.3))
        numpyro.sample("obs", dist.Normal(k, 2.0), obs=y)

    y = np.array([1.0, 3.5])
    jx.plot.posterior(jx.posterior(jx.Model.from_numpyro(program, y), y, method="quadrature"), ax=ax)
    prior, likelihood = stats.binom.pmf(range(5), 4, 0.3), stats.norm.pdf(y[:, None], range(5), 2).prod(axis=0)
    masses = prior * likelihood / (prior @ likelihood)
    for label, heights in {
        "prior": prior,
        "post": masses,
        "like": likelihood * masses.max() / likelihood.max(),
    }.items():
        np.testing.assert_allclose(drawn(label).get_ydata(), heights)
