import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions import constraints
from scipy import stats

import jaxest as jx
from jaxest.engine.status import EstimationWarning

pytestmark = pytest.mark.filterwarnings("error")

B = 4_000
LIVES = np.random.default_rng(0).exponential(2.0, 25)


def assert_same_law(replicates, cdf):
    """By the DKW inequality right replicates fail this once in 10,000."""
    values = np.sort(replicates)
    gap = np.abs(np.searchsorted(values, values * (1 + 1e-6), "right") / len(values) - cdf(values)).max()
    assert gap < np.sqrt(np.log(2 / 1e-4) / (2 * len(values)))


def test_resampled_refits_match_scipy():
    boot = jx.fit(dist.Exponential, LIVES).bootstrap(B, seed=0)
    rate = lambda y, axis: 1 / y.mean(axis=axis)
    theirs = stats.bootstrap((LIVES,), rate, n_resamples=200_000, rng=0)
    law = stats.ecdf(theirs.bootstrap_distribution).cdf.evaluate
    assert_same_law(boot.replicates["rate"], law)
    for ours, expected in zip(boot.interval()["rate"], theirs.confidence_interval, strict=True):
        p = law(expected)
        assert abs(law(ours) - p) < 6 * np.sqrt(p * (1 - p) / B)  # 4 errors, and half again for the bias correction's.
    assert np.array_equal(
        boot.replicates["rate"], jx.fit(dist.Exponential, LIVES).bootstrap(B, seed=0).replicates["rate"]
    )


@pytest.mark.parametrize("method", ["nonparametric", "parametric"])
def test_weights_are_frequencies_and_an_edge_is_no_failure(method):
    fit = jx.fit(dist.Bernoulli, jx.Data([0, 1], weights=[97, 3]))
    boot = fit.bootstrap(B, method=method, seed=0)
    assert boot.failures == 0
    assert_same_law(boot.replicates["probs"], lambda p: stats.binom.cdf(np.round(100 * p), 100, 0.03))


def test_a_ragged_batch_with_an_invalid_dataset():
    with pytest.warns(EstimationWarning):
        fit = jx.fit(dist.Exponential, [LIVES[:6], np.array([1.0, -1.0]), LIVES])
    with pytest.warns(EstimationWarning, match="1 of 3"):
        boot = fit.bootstrap(B, method="parametric", seed=0)
    assert boot.status.tolist() == [jx.Status.CONVERGED, jx.Status.INVALID_DATA, jx.Status.CONVERGED]
    for position, n in ((0, 6), (2, 25)):
        assert_same_law(
            boot.replicates["rate"][position], stats.invgamma(n, scale=n * fit.params["rate"][position]).cdf
        )
    ends = fit[[0, 2]].bootstrap(999, seed=0).interval()["rate"]
    assert (ends.low < fit.params["rate"][[0, 2]]).all()
    assert (ends.high > fit.params["rate"][[0, 2]]).all()


def test_the_parametric_bootstrap_keeps_covariates_truncation_and_a_censoring_scheme():
    model = jx.Model(lambda x, rate: dist.Exponential(rate * x), {"rate": constraints.positive})
    scheme, design = jx.censoring.TypeII(8), {"shared": {"x": np.linspace(1, 9, 20)}, "truncation": (3.0, None)}
    fit = jx.fit(model, jx.simulate(model, {"rate": 0.5}, 20, censoring=scheme, seed=0, **design))
    with pytest.raises(ValueError, match="give the scheme"):
        fit.bootstrap(method="parametric")
    boot = fit.bootstrap(B, method="parametric", censoring=scheme, seed=0)
    assert_same_law(boot.replicates["rate"], stats.invgamma(8, scale=8 * fit.params["rate"]).cdf)


def test_refits_without_a_maximum_are_counted():
    fit = jx.fit(dist.Normal, np.array([1.0, 2.0, 4.0]))
    with pytest.warns(EstimationWarning, match="resamples failed"):
        boot = fit.bootstrap(900, seed=0)
    assert abs(boot.failures - 100) < 4 * np.sqrt(900 * 8 / 81)  # One resample in nine is constant.
    assert boot.status == jx.Status.NOT_CONVERGED


@pytest.mark.parametrize(("kind", "method", "n"), [("parametric", "studentized", 5), ("nonparametric", "bca", 60)])
def test_coverage(kind, method, n):
    y = np.random.default_rng(1).normal(3.0, 2.0, (500, n))
    ends = jx.fit(dist.Normal, y).bootstrap(199, method=kind, seed=0).interval(0.8, method=method)["loc"]
    assert abs(np.mean((ends.low <= 3) & (ends.high >= 3)) - 0.8) < 4 * np.sqrt(0.8 * 0.2 / 500)


def test_what_cannot_be_bootstrapped_is_refused():
    series = jx.fit(jx.Model.joint(lambda y, m: -jnp.sum((jnp.diff(y) - m) ** 2), {"m": constraints.real}), LIVES)
    fit = jx.fit(dist.Exponential, LIVES)
    for refused, options, message in [
        (series, {}, "depend on each other"),
        (series, {"method": "parametric"}, "no sampler"),
        (fit, {"method": "wild"}, "'nonparametric', 'parametric'"),
        (fit, {"resamples": 10**9}, "the limit is"),
        (fit, {"censoring": jx.censoring.TypeII(2)}, "keep their own censoring"),
        (jx.fit(dist.Exponential, jx.Data(LIVES, weights=0.5)), {}, "not a frequency"),
    ]:
        with pytest.raises(ValueError, match=message):
            refused.bootstrap(**options)
