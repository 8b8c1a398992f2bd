import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.distributions import constraints
from scipy import stats

import jaxest as jx
from jaxest.engine.status import EstimationWarning

Y = np.random.default_rng(0).normal(5, 2, (3, 12))
EIGHT_OF_TEN = np.array([1] * 8 + [0] * 2)
TWO_ARMS = jx.Model(lambda X, beta: dist.Poisson(jnp.exp(X @ beta)), {"beta": jx.Param(shape=2)})
ARMS = np.column_stack([np.ones(8), np.repeat([0, 1], 4)])
pytestmark = pytest.mark.filterwarnings("ignore:.*(BOUNDARY|NO_MAXIMUM|no ordinary answer)")


def assert_size(p_values, size=0.1):
    assert abs(np.mean(p_values <= size) - size) < 4 * np.sqrt(size * (1 - size) / len(p_values))


def test_the_likelihood_ratio_is_the_same_on_any_scale():
    by_odds = jx.Model(lambda odds: dist.Bernoulli(odds / (1 + odds)), {"odds": constraints.positive})
    ratios = [
        1 / jx.fit(dist.Bernoulli, EIGHT_OF_TEN).relative_likelihood(probs=0.3),
        1 / jx.fit(by_odds, EIGHT_OF_TEN).relative_likelihood(odds=3 / 7),
    ]
    np.testing.assert_allclose(ratios, 208.7439, atol=1e-4)


def test_the_likelihood_at_an_edge_is_its_limit():
    fit = jx.fit(dist.Bernoulli, np.stack([EIGHT_OF_TEN, np.ones(10)]))
    np.testing.assert_allclose(fit.loglik_at(probs=[[0], [1]]), [[-np.inf, -np.inf], [-np.inf, 0]], atol=1e-12)
    np.testing.assert_allclose(fit.test({"probs": 1}).statistic, [np.inf, 0], atol=1e-12)


def test_loglik_score_and_information_at_any_point():
    fit, loc, scale = jx.fit(dist.Normal, Y), np.array([[4.0], [6.0]]), 1.5
    residuals = Y - loc[..., None]
    first, second = residuals.sum(-1), (residuals**2).sum(-1)
    np.testing.assert_allclose(fit.loglik_at(loc=loc, scale=scale), stats.norm.logpdf(residuals, 0, scale).sum(-1))
    np.testing.assert_allclose(fit.score(loc=loc, scale=scale)["scale"], second / scale**3 - 12 / scale)
    information = fit.information(loc=loc, scale=scale)
    np.testing.assert_allclose(information[..., 0, 1], 2 * first / scale**3)
    np.testing.assert_allclose(information[..., 1, 1], 3 * second / scale**4 - 12 / scale**2)
    np.testing.assert_allclose(np.linalg.inv(fit.information()), fit.cov, atol=1e-9)
    np.testing.assert_allclose(fit.loglik_at(), fit.loglik)


@pytest.mark.parametrize(
    ("point", "message"),
    [({"sd": 1}, "not an estimated"), ({"scale": -1}, "out of range"), ({"loc": [1, 2]}, "do not broadcast")],
)
def test_faulty_points_are_explained(point, message):
    with pytest.raises(ValueError, match=message):
        jx.fit(dist.Normal, Y).loglik_at(**point)


def test_profile_curves_and_regions():
    fit = jx.fit(dist.Normal, Y)
    curve = fit.profile("loc")
    np.testing.assert_allclose(curve.relative_likelihood, (1 + (curve.values - Y.mean(1)) ** 2 / Y.var(1)) ** -6)
    np.testing.assert_allclose(fit.profile("loc", curve.values[:, 0]).loglik[:, 0], curve.loglik[:, 0])
    region = fit[0].region("loc", "scale", 0.9)
    drop = fit.loglik[0] - stats.norm.logpdf(Y[0][:, None, None], region.x, region.y).sum(0)
    np.testing.assert_array_equal(region.inside, 2 * drop <= stats.chi2.ppf(0.9, 2))
    assert region.inside.any()
    assert not region.inside[[0, -1]].any() | region.inside[:, [0, -1]].any()


def test_the_three_tests_of_a_proportion():
    fit = jx.fit(dist.Bernoulli, EIGHT_OF_TEN)
    expected = {"likelihood_ratio": 2 * np.log(208.7439), "score": 0.25 / 0.021, "wald": 0.25 / 0.016}
    for method, statistic in expected.items():
        test = fit.test({"probs": 0.3}, method=method)
        np.testing.assert_allclose([test.statistic, test.p_value], [statistic, stats.chi2.sf(statistic, 1)], rtol=1e-5)


def test_a_nuisance_parameter_is_fitted_under_the_null_however_it_is_given():
    fit, null = jx.fit(dist.Normal, Y), jx.fit(dist.Normal, Y, fixed={"loc": 4.0})
    excess = (Y.mean(1) - 4) ** 2 / Y.var(1)
    for given in ({"loc": 4.0}, null):
        np.testing.assert_allclose(fit.test(given).statistic, 12 * np.log1p(excess))
        np.testing.assert_allclose(fit.test(given, method="score").statistic, 12 * excess / (1 + excess), rtol=1e-6)
        np.testing.assert_allclose(fit.test(given, method="wald").statistic, 12 * excess)


def test_the_likelihood_ratio_survives_an_infinite_estimate():
    y = np.array([7, 5, 9, 6, 0, 0, 0, 0])
    fit = jx.fit(TWO_ARMS, jx.Data(y, shared={"X": ARMS}))
    for null in ({"beta[1]": 0}, jx.fit(dist.Poisson, y)):
        assert fit.test(null).statistic == pytest.approx(2 * 27 * np.log(2))
    assert fit.test({"beta[1]": 0}, method="score").statistic == pytest.approx(27, rel=1e-5)
    with pytest.warns(EstimationWarning, match="no standard error"):
        assert np.isnan(fit.test({"beta[1]": 0}, method="wald").p_value)


def test_a_null_on_the_edge_halves_the_p_value():
    model = jx.Model(lambda effect: dist.Normal(effect, 1.0), {"effect": constraints.nonnegative})
    y = np.array([[0.5, 1.0, 0.2, 1.3], [-0.5, -1.0, 0.2, 0.3]])
    np.testing.assert_allclose(jx.fit(model, y).test({"effect": 0}).p_value, [stats.norm.sf(1.5), 1])


def test_a_smaller_model_on_the_edge_halves_the_p_value_or_is_refused():
    y = np.array([[0.5, 1.0, 0.2, 1.3], [-0.5, -1.0, 0.2, 0.3]])
    params = {"effect": constraints.nonnegative, "sd": constraints.positive}
    full = jx.fit(jx.Model(lambda effect, sd: dist.Normal(effect, sd), params), y)
    none = jx.fit(dist.Normal, y, fixed={"loc": 0.0})
    statistic = 4 * np.log(np.mean(y[0] ** 2) / y[0].var())
    np.testing.assert_allclose(full.test(none).p_value, [stats.chi2.sf(statistic, 1) / 2, 1], rtol=1e-6)

    def mixture(y, share, a, b):
        return jnp.logaddexp(jnp.log1p(-share) - (y - a) ** 2 / 2, jnp.log(share) - (y - b) ** 2 / 2)

    model = jx.Model(mixture, {"share": constraints.unit_interval, "a": constraints.real, "b": constraints.real})
    y = np.array([-0.5, 0.1, 0.4, 3.9, 4.2])
    one_component = jx.fit(jx.Model(lambda y, loc: -((y - loc) ** 2) / 2, {"loc": constraints.real}), y)
    with pytest.warns(EstimationWarning, match="on an edge"):
        assert np.isnan(jx.fit(model, y, start={"share": 0.5, "a": 0.0, "b": 4.0}).test(one_component).p_value)


def test_a_null_at_the_end_of_the_support_is_exact():
    fit = jx.fit(dist.Uniform, np.array([0.3, 1.4, 2.0]), fixed={"low": 0.0})
    np.testing.assert_allclose([fit.test({"high": high}).p_value for high in (4, 1)], [1 / 8, 0])


def test_the_bootstrap_recovers_the_t_test():
    y = Y[:, :4]
    fit, exact = jx.fit(dist.Normal, y), stats.ttest_1samp(y, 4.0, axis=1).pvalue
    smaller = jx.fit(jx.Model(lambda sd: dist.Normal(4.0, sd), {"sd": constraints.positive}), y)
    for null in ({"loc": 4.0}, smaller):
        error = fit.test(null, resamples=3999, seed=0).p_value - exact
        assert (np.abs(error) < 4 * np.sqrt(exact * (1 - exact) / 3999)).all()


def test_a_sandwich_makes_wald_the_default():
    fit = jx.fit(dist.Normal, Y, covariance="sandwich")
    np.testing.assert_allclose(fit.interval()["scale"].high, fit.params["scale"] + 1.959964 * fit.se["scale"])
    assert "Wald" in repr(fit.test({"scale": 2.0}))


def test_a_batch_of_tests_is_a_table_by_group():
    frame = pd.DataFrame({"site": np.repeat(["north", "south"], Y.shape[1]), "y": Y[:2].ravel()})
    test = jx.fit(dist.Normal, jx.Data.from_frame(frame, y="y", by="site")).test({"loc": 4.0}, method="wald")
    squares = (Y[:2].mean(axis=1) - 4) ** 2 / Y[:2].var(axis=1) * Y.shape[1]
    np.testing.assert_allclose(test.to_frame().loc[["north", "south"], "statistic"], squares)
    assert repr(test).splitlines()[-1].split() == ["south", f"{squares[1]:.4g}", "1", f"{test.p_value[1]:.4g}"]


def test_the_tests_hold_their_size():
    fit = jx.fit(TWO_ARMS, jx.Data(np.random.default_rng(1).poisson(40, (2000, 8)), shared={"X": ARMS}))
    for method in ("likelihood_ratio", "wald"):
        assert_size(fit.test({"beta[1]": 0}, method=method).p_value)


def test_fits_that_cannot_be_compared_are_refused():
    fit = jx.fit(dist.Normal, Y)
    with pytest.raises(ValueError, match="same data"):
        fit.test(jx.fit(dist.Normal, Y + 1, fixed={"loc": 4.0}))
    with pytest.raises(ValueError, match="fewer parameters"):
        jx.fit(dist.Normal, Y, fixed={"loc": 4.0}).test(fit)
    with pytest.raises(ValueError, match="'likelihood_ratio', 'score', 'wald'"):
        fit.test({"loc": 4.0}, method="lr")
