"""NumPyro models as `Model`s, and the other way round."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.distributions import constraints
from numpyro.infer import Predictive
from numpyro.infer.util import log_density
from scipy import stats

import jaxest as jx
from jaxest.engine.status import EstimationWarning

close = np.testing.assert_allclose
X = np.linspace(-1, 2, 12)
Y = 1.5 * X + np.random.default_rng(0).normal(size=(3, 12))
EFFECTS, ERRORS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def line(x, y=None):
    slope = numpyro.sample("slope", dist.Normal(0, 0.5))
    sd = numpyro.sample("sd", dist.HalfNormal(0.5))
    with numpyro.plate("rows", len(x)):
        numpyro.sample("obs", dist.Normal(slope * x, sd), obs=y)


def schools(errors, y=None, is_centred=True):
    mean, spread = numpyro.sample("mean", dist.Normal(0, 5)), numpyro.sample("spread", dist.HalfCauchy(5))
    with numpyro.plate("schools", 8):
        effect = numpyro.sample("effect", dist.Normal(mean, spread) if is_centred else dist.Normal())
        numpyro.sample("obs", dist.Normal(effect if is_centred else mean + spread * effect, errors), obs=y)


def test_a_fit_drops_the_priors_and_the_jacobian():
    fit = jx.fit(jx.Model.from_numpyro(line, X, y=Y[0]), Y)
    slope = Y @ X / (X @ X)
    close(fit.params["slope"], slope, rtol=1e-7)
    close(fit.params["sd"], np.sqrt(np.mean((Y - slope[:, None] * X) ** 2, axis=1)), rtol=1e-7)


def test_other_arguments_are_replaced_by_name_or_kept():
    model = jx.Model.from_numpyro(line, X, y=Y[0])
    close(jx.fit(model, jx.Data(Y[1, :5], {"x": X[:5]})).params["slope"], Y[1, :5] @ X[:5] / (X[:5] @ X[:5]), rtol=1e-7)
    with pytest.raises(ValueError, match="y has 5 observations, but 'x' from the example call has 12"):
        jx.fit(model, Y[1, :5])
    with pytest.raises(ValueError, match="observes nothing"):
        jx.Model.from_numpyro(line, X)


def test_scales_masks_factors_and_supports():
    weights, is_kept = np.arange(1.0, 13), X < 1.5

    def model(y):
        mean = numpyro.sample("mean", dist.Uniform(-5, 1))
        numpyro.factor("ridge", -(mean**2) / 2)
        with numpyro.handlers.scale(scale=weights), numpyro.handlers.mask(mask=is_kept):
            numpyro.sample("obs", dist.Normal(mean), obs=y)

    with pytest.warns(EstimationWarning):
        fit = jx.fit(jx.Model.from_numpyro(model, Y[0]), np.stack([Y[0] - 2, Y[0] + 5]))
    kept = weights * is_kept
    close(fit.params["mean"], [kept @ (Y[0] - 2) / (kept.sum() + 1), 1], rtol=1e-7)
    assert fit.status.tolist() == [jx.Status.CONVERGED, jx.Status.BOUNDARY]
    summary = " ".join(repr(fit).split())
    assert "mean, numbers >= -5 and <= 1" in summary
    assert "likelihood: ridge" in summary


def test_a_posterior_keeps_the_priors():
    model = jx.Model.from_numpyro(line, X, y=Y[0])
    post = jx.posterior(model, Y, fixed={"sd": 1.0}, method="quadrature", draws=100, seed=0)
    close(post.params["slope"], Y @ X / (X @ X + 4), rtol=1e-7)
    pointwise = post[0].to_arviz(log_likelihood=True).log_likelihood["y"]
    close(pointwise, stats.norm(post[0].draws["slope"][..., None] * X).logpdf(Y[0]))
    residuals = post.predictive(seed=0) - post.draws["slope"][..., None] * X
    assert stats.kstest(residuals.ravel(), "norm").pvalue > 1e-3


def test_a_fit_refuses_hierarchical_variables():
    with pytest.raises(ValueError, match="hierarchical latent variables 'effect'"):
        jx.fit(jx.Model.from_numpyro(schools, ERRORS, y=EFFECTS), EFFECTS)


def test_a_fit_refuses_non_centred_variables():
    def with_log_scale(errors, y):
        log_spread = numpyro.sample("log_spread", dist.Normal(0, 1))
        z = numpyro.sample("z", dist.Normal(0, 1).expand([len(errors)]))
        numpyro.sample("y", dist.Normal(jnp.exp(log_spread) * z, errors), obs=y)

    for model, options in ((schools, {"is_centred": False}), (with_log_scale, {})):
        with pytest.raises(ValueError, match="hierarchical latent variables"):
            jx.fit(jx.Model.from_numpyro(model, ERRORS, y=EFFECTS, **options), EFFECTS)


def test_a_funnel_is_sampled_right_or_reported():
    spread = np.tan((np.arange(4000) + 0.5) / 4000 * np.pi / 2) * 5  # Quantiles of the prior.
    likelihood = [stats.multivariate_normal(cov=np.diag(ERRORS**2 + s**2) + 25).pdf(EFFECTS) for s in spread[:-20:10]]
    exact = np.average(spread[:-20:10], weights=likelihood)
    short = {"chains": 1, "warmup": 300, "seed": 0}
    post = jx.posterior(jx.Model.from_numpyro(schools, ERRORS, y=EFFECTS, is_centred=False), EFFECTS, **short)
    assert post.status == jx.Status.CONVERGED
    assert abs(post.params["spread"] - exact) < 4 * post.se["spread"] / np.sqrt(post.ess_bulk["spread"])
    # Which sign of trouble a chain shows depends on its path, and so on the processor's rounding.
    with pytest.warns(EstimationWarning, match="diverged|not mixed"):
        centred = jx.posterior(jx.Model.from_numpyro(schools, ERRORS, y=EFFECTS), EFFECTS, **short)
    assert centred.status == jx.Status.NOT_CONVERGED


def test_a_model_inside_numpyro():
    lifetimes = jx.Model(lambda rate: dist.Exponential(rate), {"rate": constraints.positive})
    t, weights = np.array([1.0, 4.0, 9.0]), np.array([1, 2, 3])

    def model(data):
        lifetimes.observe("t", data, rate=numpyro.sample("rate", dist.Gamma(2.0, 1.0)))

    data = jx.Data(t, right_censored=t == 9, weights=weights)
    value = jax.jit(lambda rate: log_density(model, (data,), {}, {"rate": rate})[0])(0.3)
    close(value, stats.gamma(2).logpdf(0.3) + 3 * np.log(0.3) - 0.3 * weights @ t)
    drawn = Predictive(model, {"rate": jnp.full(500, 2.0)})(jax.random.key(0), 3)["t"]
    assert stats.kstest(np.ravel(drawn), stats.expon(scale=0.5).cdf).pvalue > 1e-3
    with pytest.raises(ValueError, match="needs a value for the parameter 'rate'"):
        lifetimes.observe("t", t)


def test_a_model_that_transforms_its_data_does_so_for_every_dataset():
    def logged(income):
        numpyro.sample("obs", dist.Normal(numpyro.sample("mu", dist.Normal(0, 10.0)), 1.0), obs=jnp.log(income))

    y = np.random.default_rng(0).lognormal(1, 1, (2, 8))
    np.testing.assert_allclose(jx.fit(jx.Model.from_numpyro(logged, y[0]), y).params["mu"], np.log(y).mean(axis=1))
