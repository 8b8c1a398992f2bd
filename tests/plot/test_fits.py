import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.distributions import constraints
from scipy import stats

import jaxest as jx

rng = np.random.default_rng(0)
Y = rng.normal(3, 2, 20)
LIVES = rng.exponential(50, 30)
HOURS, RUNNING = np.minimum(LIVES, 60), LIVES > 60


@pytest.fixture(scope="module")
def normal():
    return jx.fit(dist.Normal, Y, start={"loc": 1.0, "scale": 3.0})


@pytest.fixture(scope="module")
def censored():
    return jx.fit(dist.Exponential, jx.Data(HOURS, right_censored=RUNNING))


def test_the_profile_of_a_normal_mean_and_its_interval(normal, ax, drawn):
    assert jx.plot.likelihood(normal, "loc", level=0.999, ax=ax) is ax
    x, height = ax.lines[0].get_data()
    np.testing.assert_allclose(height, (1 + (x - Y.mean()) ** 2 / Y.var()) ** -10, rtol=1e-6)
    half = Y.std() * np.sqrt(np.expm1(stats.chi2.ppf(0.999, 1) / 20))
    shaded = drawn("99.9% interval").get_paths()[0].vertices[:, 0]
    np.testing.assert_allclose([shaded.min(), shaded.max()], [Y.mean() - half, Y.mean() + half], rtol=1e-6)


def test_a_contour_is_where_the_likelihood_ratio_is_chi_square(normal, ax, drawn):
    jx.plot.contour(normal, levels=[0.9], ax=ax)
    loc, scale = ax.collections[-1].get_paths()[0].to_polygons(closed_only=False)[0].T
    ratio = 2 * (normal.loglik - stats.norm.logpdf(Y[:, None], loc, scale).sum(axis=0))
    np.testing.assert_allclose(ratio, stats.chi2.ppf(0.9, 2), rtol=0.01)
    np.testing.assert_allclose(drawn("Newton").get_xydata()[[0, -1]], [[1, 3], [Y.mean(), Y.std()]], rtol=1e-4)


def test_a_complete_sample_against_its_quantiles(normal, ax, drawn):
    jx.plot.qq(normal, ax=ax)
    expected = stats.norm.ppf((np.arange(20) + 0.5) / 20, Y.mean(), Y.std())
    np.testing.assert_allclose(drawn("data").get_data(), [expected, np.sort(Y)], atol=1e-6)


def test_survivors_are_not_drawn_as_failures(censored, ax, drawn):
    jx.plot.density(censored, bins=[0, 30, 60], ax=ax)
    shares = np.histogram(LIVES, [0, 30, 60])[0] / 30
    np.testing.assert_allclose([bar.get_height() * 30 for bar in ax.patches], shares)
    assert f"{RUNNING.mean():.1%} off the plot" in ax.containers[0].get_label()
    x, height = drawn("fit").get_data()
    np.testing.assert_allclose(height, stats.expon.pdf(x, scale=HOURS.sum() / (~RUNNING).sum()))


def test_the_ecdf_stops_at_the_share_that_failed(censored, ax, drawn):
    jx.plot.ecdf(censored, ax=ax)
    np.testing.assert_allclose(drawn("Kaplan").get_xydata()[-1], [60, 1 - RUNNING.mean()])


def test_a_log_density_without_tails_is_integrated(ax, drawn):
    unit = constraints.interval(-1, 1)
    model = jx.Model(lambda y, theta: jnp.log((1 + theta * y) / 2), {"theta": unit}, support=unit)
    fit = jx.fit(model, [0, 0.23, -0.05, 0.01, -0.89, 0.19, 0.28, 0.51, -0.25, 0.27])
    jx.plot.ecdf(fit, ax=ax)
    x, height = drawn("fit").get_data()
    np.testing.assert_allclose(height, (x + 1) / 2 + 0.2003788 * (x**2 - 1) / 4, atol=1e-4)


def test_counts_with_covariates_become_residuals_within_their_steps(ax, drawn):
    table = pd.DataFrame({"g": ["a", "$b_$"] * 100, "y": rng.poisson([2, 9] * 100)})
    model = jx.Model(lambda X, beta: dist.Poisson(jnp.exp(X @ beta)), {"beta": jx.Param(shape=2)})
    fit = jx.fit(model, jx.Data.from_frame(table, y="y", covariates={"X": "~ 0 + g"}))
    jx.plot.qq(fit, ax=ax)
    uniform, means = stats.norm.cdf(drawn("data").get_ydata()), table.groupby("g").y.transform("mean")
    assert np.all(np.sort(stats.poisson.cdf(table.y - 1, means)) < uniform)
    assert np.all(uniform < np.sort(stats.poisson.cdf(table.y, means)))
    ax.clear()
    jx.plot.forest(fit, method="wald", ax=ax)  # As mathematics, $b_$ would fail to draw.
    assert [label.get_text() for label in ax.get_yticklabels()] == [r"beta[g[\$b_\$]]", "beta[g[a]]"]


def test_what_cannot_be_drawn_is_refused(normal):
    with pytest.raises(ValueError, match="Give term=, one of 'loc', 'scale'"):
        jx.plot.likelihood(normal)
    with pytest.raises(ValueError, match="Select one"):
        jx.plot.qq(jx.fit(dist.Normal, [Y, Y]))
    with pytest.raises(TypeError, match=r"result of jx\.fit, not a ndarray"):
        jx.plot.ecdf(Y)
    with pytest.raises(ValueError, match="bins="):
        jx.plot.density(normal, bins=[2, 1])
