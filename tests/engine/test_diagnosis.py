"""Every status, on problems whose answers are known in closed form."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax.scipy.special import gammaln
from numpyro.distributions import constraints
from scipy import optimize, special, stats

import jaxest as jx
from jaxest import Status
from jaxest.distributions import GeneralizedExtremeValue, GeneralizedPareto
from jaxest.engine.poles import has_pole

pytestmark = pytest.mark.filterwarnings("ignore::jaxest.EstimationWarning")

REAL, POSITIVE = constraints.real, constraints.positive
LOGISTIC = jx.Model(lambda X, beta: dist.Bernoulli(logits=X @ beta), {"beta": jx.Param(shape=3)})
LINEAR = jx.Model(lambda X, beta, sd: dist.Normal(X @ beta, sd), {"beta": jx.Param(shape=3), "sd": POSITIVE})


def design(*columns):
    return {"X": np.column_stack([np.ones(len(columns[0])), *columns])}


def test_no_counts_put_the_rate_at_zero():
    fit = jx.fit(dist.Poisson, np.zeros(12))
    assert (fit.status, fit.params["rate"]) == (Status.BOUNDARY, 0)
    assert np.isnan(fit.se["rate"]) and abs(fit.loglik) < 1e-9
    assert "rate = 0" in fit.reason()


def test_at_most_five_of_25_seeds_germinate():
    fit = jx.fit(dist.Binomial, jx.Data([5], left_censored=[True]), fixed={"total_count": 25})
    assert (fit.status, fit.params["probs"]) == (Status.BOUNDARY, 0)
    assert fit.loglik_at(probs=0.3) == pytest.approx(stats.binom.logcdf(5, 25, 0.3))


def test_all_successes_put_the_chance_at_one():
    fit = jx.fit(dist.Bernoulli, [np.ones(9), np.zeros(9), np.arange(9) % 3 == 0])
    assert fit.status.tolist() == [Status.BOUNDARY, Status.BOUNDARY, Status.CONVERGED]
    assert fit.params["probs"].tolist() == pytest.approx([1, 0, 1 / 3], abs=1e-12)


@pytest.mark.parametrize("is_written_plainly", [False, True])
def test_underdispersed_counts_are_poisson(is_written_plainly):
    def plain(y, mean, concentration):
        k = concentration
        return (
            gammaln(y + k) - gammaln(k) - gammaln(y + 1) + k * jnp.log(k / (k + mean)) + y * jnp.log(mean / (k + mean))
        )

    model = (
        jx.Model(plain, {"mean": POSITIVE, "concentration": POSITIVE}) if is_written_plainly else dist.NegativeBinomial2
    )
    y = np.array([7, 8, 6, 7, 9, 7, 8, 6, 7, 7, 5, 8])
    fit = jx.fit(model, y)
    assert (fit.status, fit.params["concentration"]) == (Status.BOUNDARY, np.inf)
    assert fit.params["mean"] == pytest.approx(y.mean(), rel=1e-6)
    assert fit.se["mean"] == pytest.approx(np.sqrt(y.mean() / len(y)), rel=1e-4)
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(y, y.mean()).sum(), abs=1e-5)
    batch = np.random.default_rng(0).binomial(10, 0.7, (300, 12))  # Rounding misleads only a few climbs.
    assert (jx.fit(model, batch[batch.var(axis=1) < 0.9 * batch.mean(axis=1)]).status == Status.BOUNDARY).all()


def test_light_tails_make_a_t_normal():
    y = np.linspace(-2, 3, 21)
    fit = jx.fit(dist.StudentT, y)
    assert (fit.status, fit.params["df"]) == (Status.BOUNDARY, np.inf)
    assert (fit.params["loc"], fit.params["scale"]) == pytest.approx((y.mean(), y.std()))


def best_of_starts(loglik, starts):
    with np.errstate(all="ignore"):
        return max(-optimize.minimize(lambda x: -loglik(*x), start, method="Nelder-Mead").fun for start in starts)


@pytest.mark.parametrize(("n", "place", "width"), [(21, 30.0, 1.0), (200, 3.0, 0.003)], ids=["cluster", "spike"])
def test_a_t_finds_the_higher_maximum_with_heavy_tails(n, place, width):
    scores = lambda count: stats.norm.ppf((np.arange(count) + 0.5) / count)
    y = np.r_[stats.t.ppf(stats.norm.cdf(scores(n - 2 * n // 5)), 3), place + width * scores(2 * n // 5)]
    loglik = lambda log_df, loc, log_scale: stats.t.logpdf(y, np.exp(log_df), loc, np.exp(log_scale)).sum()
    broad = best_of_starts(loglik, [[2, y.mean(), np.log(y.std())]])
    narrow = best_of_starts(loglik, [[-1, place, np.log(width)], [-1, 0, 0]])
    assert narrow > broad + 1
    fit = jx.fit(dist.StudentT, y)
    assert fit.status == Status.CONVERGED
    assert fit.loglik == pytest.approx(narrow, abs=1e-3)


def test_groups_with_one_mean_and_unequal_spreads_have_rival_maxima():
    group, rng = np.arange(20) >= 9, np.random.default_rng(0)
    y = rng.normal(6.0 * group, 1 + 0.5 * group, size=(30, 20))
    params = dict.fromkeys(("mean", "level", "change"), constraints.real)
    model = jx.Model(lambda group, mean, level, change: dist.Normal(mean, jnp.exp(level + change * group)), params)
    means = np.linspace(-2, 8, 2_001)[:, None, None]
    profile = lambda y: -y.shape[1] / 2 * (np.log(2 * np.pi * np.mean((y - means) ** 2, axis=2)) + 1)
    highest = (profile(y[:, group]) + profile(y[:, ~group])).max(axis=0)
    assert jx.fit(model, jx.Data(y, shared={"group": group})).loglik == pytest.approx(highest, abs=1e-3)


def test_a_circular_regression_finds_its_slope():
    rng, slopes = np.random.default_rng(0), np.linspace(-3, 3, 12)
    x = rng.normal(size=20)
    y = np.angle(np.exp(1j * rng.vonmises(1 + slopes[:, None] * x, 20)))
    params = {"a": constraints.real, "b": constraints.real, "k": constraints.positive}
    fit = jx.fit(jx.Model(lambda x, a, b, k: dist.VonMises(a + b * x, k), params), jx.Data(y, shared={"x": x}))
    assert np.all(np.abs(fit.params["b"] - slopes) < 4 * fit.se["b"])


def test_an_empty_category_has_probability_zero():
    fit = jx.fit(dist.Categorical, [0, 0, 2, 2, 2, 3, 0, 2])
    assert fit.status == Status.BOUNDARY
    assert fit.params["probs"] == pytest.approx([3 / 8, 0, 4 / 8, 1 / 8], abs=1e-9)
    assert fit.params["probs"][1] == 0 and np.isnan(fit.se["probs"][1])
    assert fit.se["probs"][2] == pytest.approx(np.sqrt(0.25 / 8), rel=1e-5)


def test_a_uniform_ends_at_the_extremes_exactly():
    y = np.random.default_rng(0).uniform(0, 7, (20, 15))
    fit = jx.fit(jx.Model(lambda theta: dist.Uniform(0.0, theta), {"theta": POSITIVE}), y)
    assert (fit.status == Status.BOUNDARY).all() and np.isnan(fit.se["theta"]).all()
    np.testing.assert_array_equal(fit.params["theta"], y.max(axis=1))
    np.testing.assert_allclose(fit.loglik, -15 * np.log(y.max(axis=1)), atol=1e-7)
    both = jx.fit(dist.Uniform, y + 1e6)
    np.testing.assert_array_equal(
        [both.params["low"], both.params["high"]], [(y + 1e6).min(axis=1), (y + 1e6).max(axis=1)]
    )


def test_a_support_written_with_where():
    density = lambda y, theta: jnp.where(y >= theta, theta - y, -jnp.inf)
    y = 3 + np.random.default_rng(1).exponential(size=9)
    fit = jx.fit(jx.Model(density, {"theta": REAL}), y)
    assert (fit.status, fit.params["theta"]) == (Status.BOUNDARY, y.min())


def test_a_wall_that_two_parameters_share():
    model = jx.Model(
        lambda centre, half: dist.Uniform(centre - half, centre + half), {"centre": REAL, "half": POSITIVE}
    )
    y = np.random.default_rng(2).uniform(2, 5, 12)
    fit = jx.fit(model, y)
    assert fit.status == Status.BOUNDARY
    assert (fit.params["centre"], fit.params["half"]) == pytest.approx(
        ((y.max() + y.min()) / 2, np.ptp(y) / 2), rel=1e-9
    )


def test_pareto_keeps_the_error_of_its_other_parameter():
    y = 2 * (1 + np.random.default_rng(3).pareto(3, (10, 25)))
    fit, alpha = jx.fit(dist.Pareto, y), 1 / np.log(y / y.min(axis=1, keepdims=True)).mean(axis=1)
    assert (fit.status == Status.BOUNDARY).all()
    np.testing.assert_array_equal(fit.params["scale"], y.min(axis=1))
    np.testing.assert_allclose([fit.params["alpha"], fit.se["alpha"]], [alpha, alpha / 5], rtol=1e-6)


@pytest.mark.parametrize("n", [20, 21])
def test_laplace_is_the_median(n):
    y = np.random.default_rng(n).laplace(50, 3, (10, n))
    fit, median = jx.fit(dist.Laplace, y), np.median(y, axis=1)
    scale = np.abs(y - median[:, None]).mean(axis=1)
    assert (fit.status == Status.CONVERGED).all()
    np.testing.assert_allclose([fit.params["loc"], fit.params["scale"]], [median, scale], rtol=1e-9)
    np.testing.assert_allclose([fit.se["loc"], fit.se["scale"]], [scale / np.sqrt(n)] * 2, rtol=0.03)


def test_least_absolute_deviations_match_linear_programming():
    rng = np.random.default_rng(4)
    X = design(*rng.normal(size=(2, 25)))["X"]
    y = X @ [1, 2, -1] + rng.laplace(size=25)
    fit = jx.fit(
        jx.Model(lambda X, beta, scale: dist.Laplace(X @ beta, scale), {"beta": jx.Param(shape=3), "scale": POSITIVE}),
        jx.Data(y, covariates={"X": X}),
    )
    program = optimize.linprog(
        np.r_[0, 0, 0, np.ones(50)],
        A_eq=np.c_[X, np.eye(25), -np.eye(25)],
        b_eq=y,
        bounds=[(None, None)] * 3 + [(0, None)] * 50,
    )
    assert fit.status == Status.CONVERGED and np.isfinite(fit.se["beta"]).all()
    np.testing.assert_allclose(fit.params["beta"], program.x[:3], atol=1e-6)


def test_one_tram_numbered_16():
    fit = jx.fit(jx.Model(lambda lines: dist.DiscreteUniform(1, lines), {"lines": constraints.positive_integer}), [16])
    assert (fit.status, fit.params["lines"]) == (Status.BOUNDARY, 16)
    assert fit.loglik == pytest.approx(-np.log(16)) and "lines = 16" in fit.reason()


def test_an_integer_beside_a_continuous_parameter():
    model = jx.Model(
        lambda size, p: dist.Binomial(size, p), {"size": constraints.positive_integer, "p": constraints.unit_interval}
    )
    y = np.array([[16, 18, 22, 25, 27], [1, 2, 9, 20, 3]])
    sizes = np.arange(27, 2_000)
    best = sizes[stats.binom.logpmf(y[0], sizes[:, None], y[0].mean() / sizes[:, None]).sum(axis=1).argmax()]
    fit = jx.fit(model, y)
    assert fit.status.tolist() == [Status.CONVERGED, Status.NO_MAXIMUM]
    assert fit.params["size"].tolist() == [best, np.inf]
    assert fit.params["p"][0] == pytest.approx(y[0].mean() / best) and np.isnan(fit.params["p"][1])


def test_separation_has_no_maximum():
    rng = np.random.default_rng(5)
    x, z = rng.normal(size=(2, 40, 30))
    fit = jx.fit(LOGISTIC, jx.Data(x + z > 0.3, covariates={"X": np.stack([np.ones_like(x), x, z], axis=-1)}))
    assert (fit.status == Status.NO_MAXIMUM).all() and not np.isfinite(fit.params["beta"]).any()
    np.testing.assert_allclose(fit.loglik, 0, atol=1e-8)


def test_quasi_separation_keeps_what_is_determined():
    arm, x = np.repeat([0.0, 1.0], 15), np.tile([0.0, 1.0, 1.0], 10)
    y = np.where(arm == 1, 0, np.arange(30) % 2)
    fit = jx.fit(LOGISTIC, jx.Data(y, covariates=design(arm, x)))
    chance = [y[(arm == 0) & (x == level)].mean() for level in (0, 1)]
    assert fit.status == Status.NO_MAXIMUM and "beta[1] goes to -inf" in fit.reason()
    assert fit.params["beta"] == pytest.approx([special.logit(chance[0]), -np.inf, np.diff(special.logit(chance))[0]])
    assert fit.se["beta"][0] == pytest.approx(1 / np.sqrt(5 * chance[0] * (1 - chance[0])), rel=1e-5)


def test_lifetimes_that_cannot_be_estimated():
    times = np.tile([120.0, 340, 560, 800, 1000], (3, 1))
    fit = jx.fit(
        dist.Weibull, jx.Data(times, right_censored=np.array([[1, 1, 1, 1, 1], [1, 1, 1, 1, 0], [1, 1, 0, 1, 1]], bool))
    )
    assert fit.status.tolist() == [Status.NO_MAXIMUM, Status.NO_MAXIMUM, Status.CONVERGED]
    assert fit.params["scale"][0] == np.inf and fit.params["concentration"][1] == np.inf
    assert not np.isfinite([fit.params["concentration"][0], fit.params["scale"][1]]).any()
    assert abs(fit.loglik[0]) < 1e-9 and fit.loglik[1] == np.inf and "no failures" in fit.reason(0)


def test_a_supremum_that_rounding_reaches_is_still_no_maximum():
    fit = jx.fit(dist.LogNormal, jx.Data(np.full(9, 30.0), right_censored=np.ones(9, bool)))
    assert fit.status == Status.NO_MAXIMUM and not np.isfinite(list(fit.params.values())).any()
    x = np.linspace(-2, 2, 30)
    deep = jx.fit(LOGISTIC, jx.Data(x > 0, covariates=design(x, np.cos(9 * x))), start={"beta": [0, 3e3, 0]})
    assert deep.status == Status.NO_MAXIMUM and not np.isfinite(deep.params["beta"]).any()


@pytest.mark.parametrize("family", [dist.Normal, dist.Gamma, dist.Weibull, dist.Laplace])
def test_constant_data_are_unbounded(family):
    fit = jx.fit(family, np.repeat([[3.7], [1.0], [0.1], [2e9]], 7, axis=1))
    assert (fit.status == Status.NO_MAXIMUM).all() and (fit.loglik == np.inf).all()
    assert not any(np.isfinite(value).any() for value in fit.params.values())


def test_a_perfect_line_is_unbounded():
    x = np.linspace(0.1, 3, 9)
    assert jx.fit(LINEAR, jx.Data(0.3 + 1.7 * x, covariates=design(x, x**2))).status == Status.NO_MAXIMUM


def test_collinear_columns_are_named():
    x, rng = np.linspace(0.3, 9, 20), np.random.default_rng(6)
    y = 1 + x + rng.normal(size=20)
    fit, line = jx.fit(LINEAR, jx.Data(y, covariates=design(x, x / 3))), stats.linregress(x, y)
    assert fit.status == Status.NOT_IDENTIFIED and "beta[1] and beta[2]" in fit.reason()
    assert np.isnan(fit.se["beta"][1:]).all() and fit.params["beta"][0] == pytest.approx(line.intercept)
    assert fit.se["beta"][0] == pytest.approx(line.intercept_stderr * np.sqrt(18 / 20))


def test_a_product_of_parameters_is_not_identified():
    model = jx.Model(lambda a, b, sd: dist.Normal(a * b, sd), {"a": REAL, "b": REAL, "sd": POSITIVE})
    y = np.random.default_rng(7).normal(4, 2, (10, 30))
    fit = jx.fit(model, y)
    assert (fit.status == Status.NOT_IDENTIFIED).all()
    np.testing.assert_allclose(
        [fit.params["a"] * fit.params["b"], fit.params["sd"]], [y.mean(axis=1), y.std(axis=1)], rtol=1e-6
    )


@pytest.mark.parametrize("origin", [2e3, 1e6, 1.7e9])
def test_an_ill_conditioned_design_is_not_flagged(origin):
    rng = np.random.default_rng(8)
    x, z = rng.integers(-20, 20, 30) * 1.0, rng.normal(size=30)
    y = 0.1 * x + z + rng.normal(size=30)
    near, far = (jx.fit(LINEAR, jx.Data(y, covariates=design(x + shift, z))) for shift in (0, origin))
    assert far.status == Status.CONVERGED
    np.testing.assert_allclose(
        [far.params["beta"][1:], far.se["beta"][1:]], [near.params["beta"][1:], near.se["beta"][1:]], rtol=1e-5
    )


def test_cauchy_location_is_the_global_maximum():
    y = np.random.default_rng(9).standard_cauchy((300, 5)) * 6
    fit = jx.fit(dist.Cauchy, y, fixed={"scale": 1.0})
    grid = (y[:, :, None] + np.linspace(-1, 1, 201)).reshape(300, -1)
    assert (fit.status == Status.CONVERGED).all()
    assert (fit.loglik >= stats.cauchy.logpdf(y[:, None], grid[..., None]).sum(axis=2).max(axis=1) - 1e-9).all()


def test_modes_lists_the_rivals():
    fit = jx.fit(dist.Cauchy, [-30.0, 0.0, 0.2, 25.0], fixed={"scale": 1.0})
    modes = fit.modes()
    assert modes["loglik"].iloc[0] == pytest.approx(fit.loglik) and modes["loglik"].is_monotonic_decreasing
    assert sorted(modes["loc"].round()) == [-30, 0, 25]


def test_a_mixture_reports_its_interior_maximum():
    def mixture(y, w, mu1, sd1, mu2, sd2):
        return jnp.logaddexp(
            jnp.log(w) + dist.Normal(mu1, sd1).log_prob(y), jnp.log1p(-w) + dist.Normal(mu2, sd2).log_prob(y)
        )

    rng = np.random.default_rng(10)
    groups = rng.normal(100, 1, (10, 30)), rng.normal(130, 2, (10, 60))
    fit = jx.fit(
        jx.Model(mixture, {"w": constraints.unit_interval, "mu1": REAL, "sd1": POSITIVE, "mu2": REAL, "sd2": POSITIVE}),
        np.hstack(groups),
    )
    assert (fit.status == Status.CONVERGED).all()  # So far apart, each group is fitted by itself.
    np.testing.assert_allclose(
        np.sort([fit.params["mu1"], fit.params["mu2"]], axis=0), [y.mean(axis=1) for y in groups], rtol=1e-8
    )


def test_extreme_values_match_scipy():
    y = stats.genextreme.rvs(np.array([[-0.4], [0.0], [0.3]]), 10, 2, size=(3, 60), random_state=11)
    fit = jx.fit(GeneralizedExtremeValue, y)
    best = [stats.genextreme.logpdf(row, *stats.genextreme.fit(row, 0, loc=10, scale=2)).sum() for row in y]
    assert (fit.status == Status.CONVERGED).all()
    np.testing.assert_allclose(fit.loglik, best, atol=1e-5)


def test_a_shape_of_minus_one_is_no_maximum_but_a_shallow_one_before_it_is():
    y = stats.genpareto.rvs(0.1, size=(1_000, 9), random_state=1)[[80, 93]]
    shapes, scales = np.linspace(-0.99, 3, 200)[:, None, None], np.geomspace(0.01, 10, 4_000)[:, None]
    falling, humped = (stats.genpareto.logpdf(row, shapes, scale=scales).sum(axis=2).max(axis=1) for row in y)
    assert (np.diff(falling) < 0).all() and humped.argmax() > 10
    fit = jx.fit(GeneralizedPareto, y)
    assert fit.status.tolist() == [Status.NO_MAXIMUM, Status.CONVERGED]
    assert fit.loglik == pytest.approx([np.inf, humped.max()], abs=1e-3)


def test_a_wall_of_finite_height_is_no_pole():
    fit = jx.fit(dist.Pareto, 2 * (1 + np.random.default_rng(3).pareto(3, (10, 25))))
    assert not has_pole(fit.problem, np.arange(10), fit.maximum.anchor).any()


def test_a_single_failure_at_the_last_time_is_unbounded_for_a_gamma():
    times = np.arange(1.0, 13)
    fit = jx.fit(dist.Gamma, jx.Data(times, right_censored=times < 12))
    assert (fit.status, fit.loglik) == (Status.NO_MAXIMUM, np.inf)


def test_two_adjacent_bins_leave_no_room_for_a_spread():
    fit = jx.fit(dist.Normal, jx.Data.intervals([1.0] * 5 + [2.0] * 7, [2.0] * 5 + [3.0] * 7))
    assert fit.status == Status.NO_MAXIMUM and not np.isfinite(fit.params["scale"])
    assert fit.loglik == pytest.approx(5 * np.log(5 / 12) + 7 * np.log(7 / 12))


def test_a_censored_pareto_passes_the_kink_at_a_censored_value():
    y = np.array([1613.3, 1687.3, 1644.1, 1589.0, 1691.7, 1688.2, 1597.8, 1695.5, 1594.5, 1672.8, 1586.1, 1616.0])
    fit = jx.fit(dist.Pareto, jx.Data(y, right_censored=~np.isin(y, (1613.3, 1589.0))))
    assert (fit.status, fit.params["scale"]) == (Status.BOUNDARY, 1589.0)
    assert fit.params["alpha"] == pytest.approx(2 / np.log(np.maximum(y / 1589, 1)).sum(), rel=1e-6)


def test_an_unseen_end_category_sends_only_its_own_cut_to_infinity():
    model = jx.Model(lambda cuts: dist.OrderedLogistic(0.0, cuts), {"cuts": jx.Param(constraints.ordered_vector, 3)})
    y = np.array([0, 1, 1, 0, 2, 1])
    fit, cuts = jx.fit(model, [y, y + 1]), special.logit([2 / 6, 5 / 6])
    assert (fit.status == Status.BOUNDARY).all()
    np.testing.assert_allclose(fit.params["cuts"], [[*cuts, np.inf], [-np.inf, *cuts]], rtol=1e-6)
    errors = np.sqrt([6 / (2 * 4), 6 / (5 * 1)])
    np.testing.assert_allclose(fit.se["cuts"], [[*errors, np.nan], [np.nan, *errors]], rtol=1e-5)


def test_either_of_two_cuts_goes_to_infinity_alone():
    model = jx.Model(lambda cuts: dist.OrderedLogistic(0.0, cuts), {"cuts": jx.Param(constraints.ordered_vector, 2)})
    y = np.array([0, 1, 1, 0, 1, 1])
    fit, cut, error = jx.fit(model, [y, y + 1]), special.logit(1 / 3), np.sqrt(6 / (2 * 4))
    assert (fit.status == Status.BOUNDARY).all()
    np.testing.assert_allclose(fit.params["cuts"], [[cut, np.inf], [-np.inf, cut]], rtol=1e-6)
    np.testing.assert_allclose(fit.se["cuts"], [[error, np.nan], [np.nan, error]], rtol=1e-5)


def test_a_maximum_very_near_an_edge_is_told_from_one_on_it():
    model = jx.Model(lambda effect: dist.Normal(effect, 1.0), {"effect": constraints.nonnegative})
    y = np.vstack([[-1, 1, 3e-4], [-1, 1, -3e-4], np.random.default_rng(12).normal(size=(5_000, 3))])
    fit, mean = jx.fit(model, y), y.mean(axis=1)
    np.testing.assert_array_equal(fit.status, np.where(mean > 0, Status.CONVERGED, Status.BOUNDARY))
    np.testing.assert_allclose(fit.params["effect"], np.maximum(mean, 0), rtol=1e-6)


def test_a_ridge_that_ends_in_a_needle_is_not_called_unbounded():
    fit = jx.fit(dist.Cauchy, [1.0] * 5 + [4.0] * 5)
    assert fit.status == Status.NOT_IDENTIFIED and fit.loglik == pytest.approx(-10 * np.log(3 * np.pi))


def test_the_search_follows_the_units_of_rates():
    density = lambda y, w, a, b: jnp.log(w * a * jnp.exp(-a * y) + (1 - w) * b * jnp.exp(-b * y))
    model = jx.Model(density, {"w": constraints.unit_interval, "a": POSITIVE, "b": POSITIVE})
    y = 1e3 * np.random.default_rng(13).exponential(np.repeat([1, 30], [20, 10]), (100, 30))
    assert (jx.fit(model, y).loglik >= density(y, 2 / 3, 1e-3, 1e-3 / 30).sum(axis=1)).all()


def test_an_integer_parameter_does_not_shift_the_blame():
    model = jx.Model(lambda lines: dist.DiscreteUniform(1, lines), {"lines": constraints.positive_integer})
    with pytest.raises(ValueError, match=r"y\[1\] = 0"):
        jx.fit(model, [5, 0, 77])


def test_a_sum_of_exponentials_keeps_the_order_of_its_start():
    curve = lambda x, b: b[0] * jnp.exp(-b[1] * x) + b[2] * jnp.exp(-b[3] * x)
    model = jx.Model(lambda x, b, sd: dist.Normal(curve(x, b), sd), {"b": jx.Param(shape=4), "sd": POSITIVE})
    x, truth = np.linspace(0, 2, 25), np.array([1.0, 1.5, 2.0, 4.0])
    y = np.asarray(curve(x, truth)) + 1e-5 * np.random.default_rng(14).normal(size=25)
    best = optimize.least_squares(lambda b: np.asarray(curve(x, b)) - y, truth, xtol=1e-15, ftol=1e-15, gtol=1e-15).x
    fit = jx.fit(model, jx.Data(y, covariates={"x": x}), start={"b": [5.0, 0.2, 8.0, 9.0]})
    assert fit.status == Status.CONVERGED
    np.testing.assert_allclose(fit.params["b"], best, rtol=1e-6)


def test_a_bent_plateau_is_not_taken_for_a_flat_direction():
    fit = jx.fit(dist.LogNormal, jx.Data.intervals([4.36] * 11 + [5.837], [5.837] * 11 + [np.inf]))
    assert fit.status == Status.NO_MAXIMUM
    assert fit.loglik == pytest.approx(11 * np.log(11 / 12) + np.log(1 / 12))
