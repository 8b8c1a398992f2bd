"""Censoring and truncation in any mix, against a likelihood assembled from SciPy."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.distributions import constraints
from scipy import optimize, stats
from statsmodels.tools.numdiff import approx_hess3

import jaxest as jx

RAYLEIGH = {
    "fn": lambda y, scale: jnp.log(y / scale**2) - (y / scale) ** 2 / 2,
    "params": {"scale": constraints.positive},
    "support": constraints.positive,
}
CASES = {
    "continuous": (dist.LogNormal, lambda loc, scale: stats.lognorm(scale, scale=np.exp(loc)), (1.7, 0.5)),
    "discrete": (dist.Poisson, stats.poisson, (6.0,)),
    "own tails": (
        jx.Model(**RAYLEIGH, logsf=lambda y, scale: -((y / scale) ** 2) / 2),
        lambda scale: stats.rayleigh(scale=scale),
        (5.0,),
    ),
}


def mixed_sample(truth):
    """Exact, right-, left- and interval-censored rows, crossed with truncation on neither, either or both sides."""
    rng, rows = np.random.default_rng(0), np.arange(32)
    low, high = np.where(rows % 2, 2.0, -np.inf), np.where(rows // 2 % 2, 11.0, np.inf)
    y, kind = truth.ppf(rng.uniform(truth.cdf(low), truth.cdf(high))), rows // 4 % 4
    below, above = np.ceil(y) - 1, np.minimum(np.ceil(y) + 1, high)
    lower, upper = np.choose(kind, [y, below, -np.inf, below]), np.choose(kind, [y, np.inf, above, above])
    return lower, upper, low, high, rng.integers(1, 4, size=32)


@pytest.mark.parametrize("case", CASES)
def test_any_mix_of_censoring_and_truncation(case):
    model, family, truth = CASES[case]
    lower, upper, low, high, weights = mixed_sample(family(*truth))

    def loglik(params):
        d = family(*params)
        density = d.pmf(lower) if case == "discrete" else d.pdf(lower)
        between = d.cdf(np.minimum(upper, high)) - d.cdf(np.maximum(lower, low))
        return weights @ np.log(np.where(lower == upper, density, between) / (d.cdf(high) - d.cdf(low)))

    best = optimize.minimize(lambda x: -loglik(x), truth, method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-12})
    fit = jx.fit(model, jx.Data.intervals(lower, upper, weights=weights, truncation=(low, high)))
    assert fit.status == jx.Status.CONVERGED
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-9)
    assert_allclose(list(fit.params.values()), best.x, rtol=1e-6)
    assert_allclose(fit.cov, np.linalg.inv(-approx_hess3(best.x, loglik)), rtol=1e-4)


def test_a_batch_of_censored_cauchy_samples():
    rng = np.random.default_rng(2)
    y, limit = rng.standard_cauchy((2, 100)), rng.normal(1, 1, (2, 100))
    seen, is_censored = np.minimum(y, limit), y > limit
    fit = jx.fit(dist.Cauchy, jx.Data(seen, right_censored=is_censored))
    for k in range(2):
        loc, scale = stats.cauchy.fit(stats.CensoredData.right_censored(seen[k], is_censored[k]))
        assert_allclose([fit.params["loc"][k], fit.params["scale"][k]], [loc, scale], atol=2e-4)  # SciPy's is 1e-4.


def test_censoring_far_into_the_tail_is_not_floored():
    y = np.append(np.random.default_rng(1).normal(size=19), 60.0)
    loglik = lambda loc: stats.norm.logpdf(y[:-1], loc).sum() + stats.norm.logsf(60, loc)
    best = optimize.minimize_scalar(lambda loc: -loglik(loc))
    fit = jx.fit(dist.Normal, jx.Data(y, right_censored=y == 60), fixed={"scale": 1.0})
    assert_allclose([fit.params["loc"], fit.loglik], [best.x, -best.fun], rtol=1e-6)


def test_a_log_density_without_tails_says_what_to_supply():
    with pytest.raises(ValueError, match="logcdf=, logsf="):
        jx.fit(jx.Model(**RAYLEIGH), jx.Data([1.0, 2.0], right_censored=[False, True]))


def test_numpyros_own_censoring_is_refused():
    model = jx.Model(
        lambda rate: dist.RightCensoredDistribution(dist.Exponential(rate), censored=True),
        {"rate": constraints.positive},
    )
    with pytest.raises(ValueError, match="right_censored"):
        jx.fit(model, [1.0, 2.0])
