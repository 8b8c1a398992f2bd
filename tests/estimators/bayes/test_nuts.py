"""NUTS against closed forms and quadrature. A test of a mean allows four Monte Carlo standard errors."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.distributions import constraints
from scipy import stats

import jaxest as jx
from jaxest.engine import threads
from jaxest.engine.status import EstimationWarning
from jaxest.estimators.bayes.diagnostics import diagnose, looks_doubtful

POISSON_PRIOR = {"rate": dist.Gamma(2.0, 1.0)}


def check_against(post, name, exact):
    assert np.all(post.status == jx.Status.CONVERGED)
    assert np.all(np.abs(post.params[name] - exact.mean()) < 4 * exact.std() / np.sqrt(post.ess_bulk[name]))
    for end, tail in zip(post.interval(0.9)[name], (0.05, 0.95), strict=True):
        assert np.all(np.abs(exact.cdf(end) - tail) < 4 * np.sqrt(0.05 * 0.95 / post.ess_tail[name]))


@pytest.fixture(scope="module")
def counts():
    return np.random.default_rng(0).poisson(3.0, (20, 12))


@pytest.fixture(scope="module")
def poisson(counts):
    return jx.posterior(dist.Poisson, counts, prior=POISSON_PRIOR, seed=0)


def test_gamma_poisson(poisson, counts):
    exact = stats.gamma(2 + counts.sum(axis=1), scale=1 / 13)
    check_against(poisson, "rate", exact)
    assert poisson.draws["rate"].shape == (20, 4, 1000)
    np.testing.assert_allclose(poisson.mode["rate"], (1 + counts.sum(axis=1)) / 13, rtol=1e-7)
    low, high = poisson.interval(0.8, method="hpd")["rate"]
    assert abs(np.mean(exact.cdf(high) - exact.cdf(low)) - 0.8) < 4 * np.sqrt(0.16 / poisson.ess_tail["rate"].sum())


def test_draws_depend_on_the_seed_and_not_on_the_batch_or_the_cores(poisson, counts, monkeypatch):
    monkeypatch.setattr(threads, "core_count", lambda: 1)
    again = jx.posterior(dist.Poisson, counts[:11], prior=POISSON_PRIOR, seed=0)
    np.testing.assert_array_equal(again.draws["rate"], poisson.draws["rate"][:11])
    # So many chains may run in step, and the twins among them must still be independent.
    many = jx.posterior(dist.Poisson, counts[[0] * 32], prior=POISSON_PRIOR, seed=0).draws["rate"]
    np.testing.assert_allclose(many[0], poisson.draws["rate"][0], rtol=1e-4)
    assert np.abs(np.corrcoef(many.reshape(128, -1)) - np.eye(128)).max() < 0.25


def test_selection_and_derived_draws(poisson):
    one = poisson[3].derive(none=lambda rate: jnp.exp(-rate))
    np.testing.assert_allclose(one.draws["none"], np.exp(-poisson.draws["rate"][3]))
    assert one.status == jx.Status.CONVERGED
    assert "R-hat" in repr(one)


def test_arviz_summarises_and_cross_validates(counts):
    import arviz_stats

    frame = pd.DataFrame({"site": np.repeat(list("abcdefghijklmnopqrst"), 12), "count": counts.ravel()})
    post = jx.posterior(dist.Poisson, jx.Data.from_frame(frame, y="count", by="site"), prior=POISSON_PRIOR, seed=0)
    tree = post[:2].to_arviz(log_likelihood=True)
    assert tree.posterior["rate"].sel(dataset="b").shape == tree.sample_stats["diverging"].shape[:2] == (4, 1000)
    np.testing.assert_allclose(arviz_stats.summary(tree, round_to="none")["mean"], post.params["rate"][:2])
    y = counts[1]
    exact = stats.nbinom(2 + y.sum() - y, 12 / 13).logpmf(y).sum()
    assert arviz_stats.loo(post.loc["b"].to_arviz(log_likelihood=True)).elpd == pytest.approx(exact, abs=0.15)


def test_beta_binomial():
    successes = np.array([0, 3, 10])
    data, prior = jx.Data(successes[:, None]), {"probs": dist.Beta(1.0, 1.0)}
    post = jx.posterior(dist.Binomial, data, prior=prior, fixed={"total_count": 10}, seed=0)
    check_against(post, "probs", stats.beta(successes + 1, 11 - successes))


def test_normal():
    y = 1e6 + np.random.default_rng(1).normal(size=8)
    post = jx.posterior(dist.Normal, y, prior=lambda loc, scale: -jnp.log(scale), seed=0)
    check_against(post, "loc", stats.t(7, y.mean(), stats.sem(y)))


def test_pareto_uniform():
    y = np.random.default_rng(0).uniform(0, 3, (3, 6))
    post = jx.posterior(dist.Uniform, y, prior={"high": dist.Pareto(0.5, 2.0)}, fixed={"low": 0.0}, seed=0)
    check_against(post, "high", stats.pareto(8, scale=y.max(axis=1)))


def test_distant_modes_get_their_right_shares():
    model = jx.Model(lambda root: dist.Normal(root**2, 1.0), {"root": constraints.real})
    post = jx.posterior(model, np.full(20, 9.0), prior={"root": dist.Normal(1.0, 3.0)}, seed=0)
    share, is_positive = 1 / (1 + np.exp(-12 / 18)), post.derive(up=lambda root: root > 0)
    assert post.status == jx.Status.CONVERGED
    assert abs(is_positive.params["up"] - share) < 4 * np.sqrt(share * (1 - share) / is_positive.ess_bulk["up"])
    assert post.region(0.9)["root"].low.shape == (2,)


def test_calibration_ranks_are_uniform_without_conjugacy():
    rng = np.random.default_rng(2)
    truth = {"concentration": rng.lognormal(0.5, 0.5, 120), "rate": rng.lognormal(0, 1, 120)}
    y = rng.gamma(truth["concentration"][:, None], 1 / truth["rate"][:, None], (120, 5))
    prior = {"concentration": dist.LogNormal(0.5, 0.5), "rate": dist.LogNormal(0.0, 1.0)}
    for method in ("nuts", "quadrature"):
        post = jx.posterior(dist.Gamma, y, prior=prior, method=method, chains=1, seed=0)
        for ranks in post.ranks(truth, seed=0).values():
            assert stats.kstest(ranks, "uniform").pvalue > 1e-3


def test_too_few_draws_are_not_converged(counts):
    with pytest.warns(EstimationWarning, match="not mixed for rate"):
        post = jx.posterior(dist.Poisson, counts[0], prior=POISSON_PRIOR, chains=1, draws=30, seed=0)
    assert post.status == jx.Status.NOT_CONVERGED


def test_diagnostics_see_through_constant_tiny_and_single_chains():
    noise = np.random.default_rng(0).normal(size=(1, 1000))
    draws = np.stack([noise, np.ones_like(noise), 1e-18 * noise.cumsum(axis=1)])
    r_hat, ess, _ = diagnose(draws)
    assert r_hat[0] < 1.01
    assert np.isnan(r_hat[1])
    assert ess[2] < 50
    assert looks_doubtful(draws[..., None]).tolist() == [False, True, True]
