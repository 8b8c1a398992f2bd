"""Quadrature against closed forms."""

import functools

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions import constraints
from scipy import integrate, special, stats

import jaxest as jx
from jaxest.engine.status import EstimationWarning

close = np.testing.assert_allclose


def quadrature(model, data, prior, **options):
    return jx.posterior(model, data, prior=prior, method="quadrature", **options)


def check_against(post, name, exact, rtol=1e-6):
    assert np.all(post.status == jx.Status.CONVERGED)
    close(post.params[name], exact.mean(), rtol=rtol)
    close(post.se[name], exact.std(), rtol=10 * rtol)
    close(post.interval(0.9)[name], exact.interval(0.9), rtol=10 * rtol)


@pytest.fixture(scope="module")
def gamma_4_1():
    """A Gamma(1, 1/2) prior and a count of 3 in half a unit of time."""
    model = jx.Model(lambda rate: dist.Poisson(rate / 2), {"rate": constraints.positive})
    return quadrature(model, [3], {"rate": dist.Gamma(1.0, 0.5)}, seed=0)


def test_regions_of_a_gamma_posterior(gamma_4_1):
    close(gamma_4_1.interval(0.9, method="equal_tailed")["rate"], (1.366318, 7.753657), atol=1e-6)
    close(gamma_4_1.interval(0.9, method="hpd")["rate"], (0.937295, 6.946114), atol=1e-6)
    close(np.ravel(gamma_4_1.region(0.9)["rate"]), (0.937295, 6.946114), atol=1e-6)
    close(gamma_4_1.interval(0.9, side="upper")["rate"], (0, stats.gamma(4).ppf(0.9)), atol=1e-6)


def test_a_prior_has_the_same_regions():
    close(jx.prior({"rate": dist.Gamma(4.0, 1.0)}).interval(0.9, method="hpd")["rate"], (0.937295, 6.946114), atol=1e-6)


def test_losses_give_the_mean_the_median_and_the_mode(gamma_4_1):
    estimate, median = lambda loss: gamma_4_1.estimate(loss)["rate"], stats.gamma(4).median()
    close([estimate(loss) for loss in ("quadratic", "absolute", "zero_one")], [4, median, 3], rtol=1e-6)
    close(estimate(lambda guess, truth: (guess - truth) ** 2), 4, rtol=1e-4)
    close(estimate(lambda guess, truth: jnp.abs(guess - truth)), median, rtol=1e-4)
    close(estimate(lambda guess, truth: (guess - truth) ** 2 / truth), 3, rtol=1e-4)  # 1 / E(1/θ).


def test_derived_posteriors(gamma_4_1):
    derived = gamma_4_1.derive(wait=lambda rate: 1 / rate, is_fast=lambda rate: rate > 5)
    check_against(derived, "wait", stats.invgamma(4), rtol=1e-5)
    close(derived.params["is_fast"], stats.gamma(4).sf(5), atol=3e-4)
    with pytest.raises(ValueError, match="median"):
        derived.estimate("zero_one")


def test_draws_and_predictive_draws(gamma_4_1):
    assert stats.kstest(gamma_4_1.draws["rate"].ravel(), stats.gamma(4).cdf).pvalue > 1e-3
    new, exact = gamma_4_1.predictive(2, seed=0), stats.nbinom(4, 2 / 3)
    assert new.shape == (4, 1000, 2)
    assert abs(new[..., 0].mean() - exact.mean()) < 4 * exact.std() / np.sqrt(4000)


def test_gamma_poisson_in_a_ragged_batch_with_an_invalid_dataset():
    data = [np.array([0, 0]), np.array([3, 1, 4, 1, 5]), np.array([2, -1]), np.full(30, 120)]
    with pytest.warns(EstimationWarning, match="1 INVALID_DATA"):
        post = quadrature(dist.Poisson, data, {"rate": dist.Gamma(0.5, 2.0)})
    assert np.isnan(post.params["rate"][2])
    assert np.isnan(post.interval()["rate"].low[2])
    assert np.isnan(post.draws["rate"][2]).all()
    assert np.isfinite(post[:3].predictive(seed=0)).sum(axis=-1)[:, 0, 0].tolist() == [2, 5, 0]
    shape, rate = 0.5 + np.array([0, 14, 3600]), 2.0 + np.array([2, 5, 30])
    check_against(post[[0, 1, 3]], "rate", stats.gamma(shape, scale=1 / rate))
    evidence = special.gammaln(shape) - shape * np.log(rate) + 0.5 * np.log(2) - special.gammaln(0.5)
    evidence -= [special.gammaln(data[i] + 1).sum() for i in (0, 1, 3)]
    close(post.log_marginal_likelihood[[0, 1, 3]], evidence, rtol=1e-8)


def test_beta_binomial_with_jeffreys_prior():
    successes = np.array([0, 3, 10])
    post = quadrature(dist.Binomial, jx.Data(successes[:, None]), "jeffreys", fixed={"total_count": 10})
    check_against(post, "probs", stats.beta(successes + 0.5, 10.5 - successes), rtol=1e-5)


def test_pareto_uniform():
    y = np.random.default_rng(0).uniform(0, 3, (3, 6))
    post = quadrature(dist.Uniform, y, {"high": dist.Pareto(0.5, 2.0)}, fixed={"low": 0.0})
    exact = stats.pareto(8, scale=y.max(axis=1))
    check_against(post, "high", exact)
    close(post.interval(0.9, method="hpd")["high"], (y.max(axis=1), exact.ppf(0.9)), rtol=1e-6)
    close(post.mode["high"], y.max(axis=1), rtol=1e-9)


def test_normal_with_the_reference_prior_gives_students_t():
    y = 1e6 + np.random.default_rng(1).normal(size=8)
    post = quadrature(dist.Normal, y, lambda loc, scale: -jnp.log(scale), seed=0)
    exact = stats.t(7, y.mean(), stats.sem(y))
    close(np.array(post.interval(0.9)["loc"]), exact.interval(0.9), rtol=0, atol=1e-4)
    close(post.se["loc"], exact.std(), rtol=1e-4)
    variance = stats.invgamma(3.5, scale=3.5 * y.var(ddof=1))
    close(post.interval(0.9)["scale"], np.sqrt(variance.interval(0.9)), rtol=1e-4)
    rng = np.random.default_rng(2)
    scale = np.sqrt(variance.rvs(20_000, rng))
    held = post.joint_region("loc", "scale", 0.8).contains(rng.normal(y.mean(), scale / np.sqrt(8)), scale)
    assert abs(held.mean() - 0.8) < 4 * np.sqrt(0.16 / 20_000)


def test_a_wall_that_slants():
    y = np.array([2.1, 4.9, 3.0, 3.3, 4.0, 2.6])
    params = {"middle": constraints.real, "half": constraints.positive}
    model = jx.Model(lambda middle, half: dist.Uniform(middle - half, middle + half), params)
    post = quadrature(model, y, lambda middle, half: -jnp.log(half))
    assert post.status == jx.Status.CONVERGED
    close([post.params["middle"], post.params["half"]], [3.5, 1.4 * 6 / 4], rtol=5e-3)  # The stated accuracy.


def test_censored_exponential():
    t = np.array([12.0, 40, 100, 100, 71])
    post = quadrature(dist.Exponential, jx.Data(t, right_censored=t == 100), {"rate": dist.Gamma(2.0, 50.0)})
    check_against(post, "rate", stats.gamma(5, scale=1 / (50 + t.sum())))


def test_a_region_in_two_pieces():
    model = jx.Model(lambda root: dist.Normal(root**2, 1.0), {"root": constraints.real})
    post = quadrature(model, np.full(20, 9.0), {"root": dist.Normal(1.0, 3.0)})
    density = lambda x: np.exp(-10 * (x**2 - 9) ** 2 - (x - 1) ** 2 / 18)
    low, high = post.region(0.9)["root"]
    assert low[0] < -3 < high[0] < low[1] < 3 < high[1]
    total = integrate.quad(density, -4, 4, points=[-3, 3])[0]
    close(sum(integrate.quad(density, *ends)[0] for ends in zip(low, high, strict=True)) / total, 0.9, rtol=1e-5)
    close(density(np.append(low, high)), density(low[0]), rtol=0.02)


def test_a_finite_set_of_hypotheses():
    values, prior = np.array([0.2, 0.5, 0.9]), np.array([0.5, 0.3, 0.2])
    post = quadrature(dist.Bernoulli, [1, 1, 0, 1], {"probs": dict(zip(values, prior, strict=True))})
    joint = prior * values**3 * (1 - values)
    close(post.derive(which=lambda probs: probs == values).params["which"], joint / joint.sum())
    close(post.log_marginal_likelihood, np.log(joint.sum()))
    assert post.mode["probs"] == post.median["probs"] == 0.5


def test_an_integer_without_an_upper_end():
    trams = jx.Model(lambda lines: dist.DiscreteUniform(1, lines), {"lines": constraints.positive_integer})
    post = quadrature(trams, [16, 3, 9, 11], lambda lines: -jnp.log(lines))
    close(post.params["lines"], special.zeta(4, 16) / special.zeta(5, 16), rtol=1e-8)
    assert post.mode["lines"] == post.interval(0.9, method="hpd")["lines"].low == 16
    one = quadrature(trams, [16], lambda lines: -jnp.log(lines))  # The posterior falls as 1/N², so it has no mean.
    assert (one.params["lines"], one.median["lines"]) == (np.inf, 31)


def test_an_integer_with_distant_modes():
    model = jx.Model(lambda k: dist.Normal(jnp.abs(k - 100.0)), {"k": constraints.integer_interval(0, 200)})
    post = quadrature(model, [90.0], {"k": dist.DiscreteUniform(0, 200)})
    close(post.params["k"], 100)
    close(post.region(0.8)["k"], ([9, 189], [11, 191]))


def test_an_integer_with_a_continuous_parameter():
    y, counts = np.array([4, 6, 3, 5]), np.arange(6, 31)
    post = quadrature(dist.Binomial, y, {"total_count": dist.DiscreteUniform(1, 30), "probs": dist.Beta(2.0, 2.0)})
    a, b = 2 + y.sum(), 2 + 4 * counts - y.sum()
    weights = special.softmax(np.log(special.comb(counts[:, None], y)).sum(axis=1) + special.betaln(a, b))
    close([post.params["total_count"], post.params["probs"]], [weights @ counts, weights @ (a / (a + b))], rtol=1e-6)


def test_an_improper_posterior_is_reported():
    with pytest.warns(EstimationWarning, match="improper.*rate"):
        post = quadrature(dist.Poisson, [[0, 0, 0], [0, 2, 0]], lambda rate: -jnp.log(rate))
    assert post.status.tolist() == [jx.Status.NO_MAXIMUM, jx.Status.CONVERGED]
    close(post.params["rate"], [np.nan, 2 / 3], rtol=1e-6)


def test_a_mean_that_does_not_exist_is_not_a_number():
    post = jx.prior({"x": dist.Cauchy(0.0, 1.0)})
    assert np.isnan(post.params["x"])
    assert np.isinf(post.se["x"])
    close(post.interval(0.5)["x"], (-1, 1), rtol=1e-6)


def test_the_posterior_approaches_the_normal_law_of_the_mle():
    frequencies = np.array([[1], [100], [10_000]]) * [1, 2, 4, 3]
    y, prior = jx.Data(np.tile([0, 2, 3, 5], (3, 1)), weights=frequencies), {"rate": dist.Gamma(0.5, 2.0)}
    fit, post = jx.fit(dist.Poisson, y), quadrature(dist.Poisson, y, prior)
    gaps = np.abs(np.subtract(post.interval()["rate"], fit.interval(method="wald")["rate"])).max(0) / fit.se["rate"]
    assert np.all(gaps[1:] < gaps[:-1] / 5)
    table = jx.compare(mle=fit, bayes=post)
    close(table[table.estimator == "bayes"].estimate, post.params["rate"])


def test_a_study_gives_the_bayes_risk():
    prior = {"rate": dist.Gamma(0.5, 2.0)}
    estimator = functools.partial(jx.posterior, prior=prior, method="quadrature")
    study = jx.study(dist.Poisson, truth=prior, n=6, estimators={"bayes": estimator}, replications=2000, seed=0)
    errors = study.to_frame().eval("(estimate - truth) ** 2")
    assert abs(errors.mean() - 0.25 / 8) < 4 * errors.sem()  # The mean posterior variance.
    assert stats.kstest(study.to_frame()["rank"], "uniform").pvalue > 1e-3


def test_moments_that_a_t_posterior_lacks_are_not_reported():
    y = [np.array([1.0, 2.0, 4.0, 3.0, 7.0])[:n] for n in (2, 3, 5)]
    post = jx.posterior(dist.Normal, y, prior=lambda loc, scale: -jnp.log(scale), method="quadrature")
    # loc is t on n - 1 degrees of freedom: no mean at 1, no variance at 2, and twice the squared scale at 4.
    assert not np.isfinite(post.params["loc"][0]) and (post.se["loc"][:2] == np.inf).all()
    assert post.params["loc"][1:] == pytest.approx([y[1].mean(), y[2].mean()], rel=1e-3)
    assert post.se["loc"][2] == pytest.approx(np.sqrt(2 * y[2].var(ddof=1) / 5), rel=1e-3)


def test_a_mirror_mode_at_a_kink_is_found():
    model = jx.Model(lambda r: dist.Laplace(r**2, 1.0), {"r": constraints.real})
    y = np.random.default_rng(0).laplace(25, 1, 21)
    post = jx.posterior(model, y, prior={"r": dist.Normal(0, 10.0)}, method="quadrature")
    assert abs(post.params["r"]) < 0.05  # The modes, at -5 and 5, have equal mass.
    assert post.se["r"] == pytest.approx(np.sqrt(np.median(y)), rel=0.01)
