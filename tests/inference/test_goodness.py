import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax.scipy.special import gammaln
from numpyro.distributions import constraints
from scipy import stats

import jaxest as jx

POLONIUM = np.array([57, 203, 383, 525, 532, 408, 273, 139, 45, 27, 10, 4, 0, 1, 1])
BARE_POISSON = jx.Model(
    lambda y, rate: y * jnp.log(rate) - rate - gammaln(y + 1),
    {"rate": constraints.positive},
    support=constraints.nonnegative_integer,
)


@pytest.mark.parametrize("model", [dist.Poisson, BARE_POISSON])
def test_polonium_counts(model):
    table = jx.fit(model, jx.Data(np.arange(15), weights=POLONIUM)).frequencies()
    np.testing.assert_array_equal(table.observed, POLONIUM)
    np.testing.assert_allclose(table.expected[:5], [54.3, 210.3, 407.1, 525.3, 508.4], atol=0.05)
    merged = [np.append(counts[:11], counts[11:].sum()) for counts in (POLONIUM, table.expected)]
    reference, test = stats.chisquare(*merged, ddof=1), table.test()
    np.testing.assert_allclose([test.statistic, test.df, test.p_value], [reference.statistic, 10, reference.pvalue])
    assert ">= 14" in repr(table)


def test_the_test_holds_its_size():
    y = np.random.default_rng(0).poisson(3.0, (2000, 300))
    rejected = jx.fit(dist.Poisson, y).frequencies().test().p_value < 0.1
    assert abs(rejected.mean() - 0.1) < 4 * np.sqrt(0.09 / len(y))


def test_continuous_cells_follow_covariates_and_truncation():
    rng = np.random.default_rng(1)
    x = rng.uniform(1, 2, 40)
    y = 0.5 + rng.exponential(1 / x, (2, 40))
    model = jx.Model(lambda x, rate: dist.Exponential(rate * x), {"rate": constraints.positive})
    fit = jx.fit(model, jx.Data(y, shared={"x": x}, truncation=(0.5, None)))
    table = fit.frequencies([0.25, 1.0, 2.0])
    cdf = stats.expon.cdf(np.array([0, 0.25, 1, 2, np.inf])[:, None, None], 0.5, 1 / np.outer(fit.params["rate"], x))
    np.testing.assert_allclose(table.expected, np.diff(cdf.sum(-1), axis=0).T)
    np.testing.assert_array_equal(table.observed[1], np.histogram(y[1], [0, 0.25, 1, 2, np.inf])[0])
    with pytest.raises(ValueError, match="needs edges="):
        fit.frequencies()
