import functools

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions import constraints
from scipy import optimize, special, stats

import jaxest as jx
from jaxest.engine.status import EstimationWarning
from jaxest.inference import profile_newton

CUTOFF = stats.chi2.isf(0.05, 1) / 2
pytestmark = pytest.mark.filterwarnings("ignore:.*(BOUNDARY|NO_MAXIMUM|NOT_IDENTIFIED|no ordinary answer)")


def assert_covers(ends, truth, level):
    covered = (ends.low <= truth) & (truth <= ends.high)
    assert abs(covered.mean() - level) < 4 * np.sqrt(level * (1 - level) / covered.size)


def lifetimes(count, n, stop, seed=0):
    t = 80 * np.random.default_rng(seed).weibull(1.9, (count, n))
    return np.minimum(t, stop), t > stop


def weibull_loglik(t, censored, shape, log_scale):
    z = shape * (np.log(t) - log_scale)
    with np.errstate(over="ignore"):
        return (np.log(shape / t) + z)[~censored].sum() - np.exp(z).sum()


def highest(function, low, high):
    grid, gap = np.linspace(low, high, 50, retstep=True)
    near = max(grid, key=function)
    return -optimize.minimize_scalar(
        lambda x: -function(x), bounds=(near - gap, near + gap), options={"xatol": 1e-11}
    ).fun


def b10_life(scale, concentration):
    return scale * (-jnp.log(0.9)) ** (1 / concentration)


def test_normal_mean_matches_its_closed_form_at_any_tails():
    y = np.random.default_rng(0).normal(5, 2, (3, 2, 12))
    fit = jx.fit(dist.Normal, y)
    offset = lambda tail: y.std(-1) * np.sqrt(np.expm1(stats.norm.isf(tail) ** 2 / 12))
    ends = fit.interval(tails=(0.01, 0.04))["loc"]
    np.testing.assert_allclose(ends, [y.mean(-1) - offset(0.01), y.mean(-1) + offset(0.04)], rtol=1e-7)
    np.testing.assert_allclose(fit.interval(0.3, side="lower")["loc"].low, y.mean(-1) + offset(0.3), rtol=1e-7)
    np.testing.assert_array_equal(fit.interval(side="upper")["scale"].low, 0)
    np.testing.assert_allclose(fit[1, 0].interval(tails=(0.01, 0.04))["loc"], np.array(ends)[:, 1, 0])


@pytest.mark.parametrize("stop", [100, 25])
def test_weibull_ends_lie_on_the_cutoff_even_with_few_failures(stop):
    t, censored = lifetimes(12, 20, stop)
    t, censored = t[~censored.all(1)], censored[~censored.all(1)]
    fit = jx.fit(dist.Weibull, jx.Data(t, right_censored=censored))
    ends, b10 = fit.interval(), fit.derive(b10=b10_life).interval()["b10"]

    def heights(t, censored, shape, scale, life):
        loglik = functools.partial(weibull_loglik, t, censored)
        return np.array(
            [
                loglik(shape, (special.logsumexp(shape * np.log(t)) - np.log((~censored).sum())) / shape),
                highest(lambda u: loglik(np.exp(u), np.log(scale)), -6, 7),
                highest(lambda u: loglik(np.exp(u), np.log(life) - np.log(-np.log(0.9)) / np.exp(u)), -6, 7),
            ]
        )

    for i in range(len(t)):
        for side in (0, 1):
            found = heights(t[i], censored[i], ends["concentration"][side][i], ends["scale"][side][i], b10[side][i])
            np.testing.assert_allclose(fit.loglik[i] - found, CUTOFF, atol=1e-5)


def test_the_search_agrees_with_newton(monkeypatch):
    t, censored = lifetimes(12, 20, 100)
    fit = jx.fit(dist.Weibull, jx.Data(t, right_censored=censored))
    both = lambda: [*fit.interval().values(), fit.derive(b10=b10_life).interval()["b10"]]
    fast = both()
    nothing = lambda objective, block, request, goal: profile_newton.Ends(request.roots * np.nan, *request[::2])
    monkeypatch.setattr("jaxest.inference.profile.newton_ends", nothing)
    np.testing.assert_allclose(both(), fast, rtol=1e-6)


def test_a_function_that_turns_inside_the_interval():
    fit = jx.fit(dist.Normal, np.random.default_rng(0).normal(0.2, 1, (3, 2, 12)))
    low, high = fit.interval()["loc"]
    expected = [np.where(low * high < 0, 0, np.minimum(low**2, high**2)), np.maximum(low**2, high**2)]
    np.testing.assert_allclose(fit.derive(square=lambda loc: loc**2).interval()["square"], expected, rtol=1e-6)
    assert fit[:0].interval()["loc"].low.shape == (0, 2)


def test_a_reciprocal_gets_the_whole_line_where_its_denominator_may_be_zero():
    fit = jx.fit(dist.Normal, np.add.outer([0.5, -0.5, 3.0], [-1.0, 1.0, -2.0, 2.0]), fixed={"scale": 1.0})
    derived = fit.derive(ratio=lambda loc: 1 / loc, square=lambda loc: 1 / loc**2)
    ends, half = derived.interval(), stats.norm.ppf(0.975) / 2
    expected = [[-np.inf, -np.inf, 1 / (3 + half)], [np.inf, np.inf, 1 / (3 - half)]]
    np.testing.assert_allclose(ends["ratio"], expected, rtol=1e-6)
    np.testing.assert_allclose([end[0] for end in ends["square"]], [(0.5 + half) ** -2, np.inf], rtol=1e-6)
    bound = derived.interval(0.975, side="lower")["ratio"]
    np.testing.assert_allclose(bound, [expected[0], [np.inf] * 3], rtol=1e-6)


def test_coverage():
    fit = jx.fit(dist.Normal, np.random.default_rng(0).normal(5, 2, (4000, 12)))
    # A large-sample interval's own coverage at n = 12 follows from Student's t and from chi-square.
    z = stats.norm.isf(0.05)
    inside = lambda bound: 1 - 2 * stats.t.sf(bound * np.sqrt(11), 11)
    assert_covers(fit.interval(0.9)["loc"], 5, inside(np.sqrt(np.expm1(z**2 / 12))))
    assert_covers(fit.interval(0.9, method="wald")["loc"], 5, inside(z / np.sqrt(12)))
    within = np.diff(stats.chi2.cdf(12 * np.exp(np.array([-2, 2]) * z / np.sqrt(24)), 11))[0]
    assert_covers(fit.interval(0.9, method="wald_unconstrained")["scale"], 2, within)
    assert_covers(fit.derive(log=lambda scale: jnp.log(scale)).interval(0.9, method="wald")["log"], np.log(2), within)


def test_coverage_of_a_weibull_quantile():
    t, censored = lifetimes(2000, 32, 150)
    fit = jx.fit(dist.Weibull, jx.Data(t, right_censored=censored))
    assert_covers(fit.derive(b10=b10_life).interval(0.9)["b10"], b10_life(80, 1.9), 0.9)


def test_boundary_fits_get_one_sided_intervals_on_any_scale():
    fit = jx.fit(dist.Bernoulli, np.array([[0] * 10, [1] * 10, [1] * 8 + [0] * 2]))
    low, high = fit.interval()["probs"]
    inner = np.exp(-CUTOFF / 10)
    np.testing.assert_allclose([low[:2], high[:2]], [[0, inner], [1 - inner, 1]], rtol=1e-6)
    odds = fit.derive(odds=lambda probs: probs / (1 - probs))
    assert odds.params["odds"][2] == pytest.approx(4)
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(odds.interval()["odds"], [low / (1 - low), high / (1 - high)], rtol=1e-6)


def test_relative_likelihood_of_at_most_five_germinating():
    model = jx.Model(lambda p: dist.Binomial(25, p), {"p": constraints.unit_interval})
    fit = jx.fit(model, jx.Data([5], left_censored=[True]))
    np.testing.assert_allclose(fit.likelihood_interval(0.15)["p"], [0, 0.316120], atol=1e-6)


@pytest.mark.parametrize("y", [[2, 3, 3, 4, 4, 5, 1, 6], [0, 1, 3, 4, 4, 5, 2, 8]])
def test_a_nuisance_parameter_leaves_its_edge_and_an_end_reaches_infinity(y):
    fit = jx.fit(dist.NegativeBinomial2, np.array(y))
    ends = fit.interval()
    assert ends["concentration"].high == np.inf
    loglik = lambda mean, size: stats.nbinom.logpmf(y, size, size / (size + mean)).sum()
    drops = [fit.loglik - highest(lambda u, mean=mean: loglik(mean, np.exp(u)), -3, 16) for mean in ends["mean"]]
    np.testing.assert_allclose([*drops, fit.loglik - loglik(np.mean(y), ends["concentration"].low)], CUTOFF, atol=1e-4)


def test_separated_data_bound_the_slope_from_one_side():
    x, y = np.array([-3.0, -1, 0, 1, 2, 4]), np.array([0, 0, 0, 1, 1, 1])
    model = jx.Model(lambda x, a, b: dist.Bernoulli(logits=a + b * x), {"a": constraints.real, "b": constraints.real})
    low, high = jx.fit(model, jx.Data(y, {"x": x})).interval()["b"]
    assert high == np.inf
    assert highest(lambda a: special.log_expit((2 * y - 1) * (a + low * x)).sum(), -9, 9) == pytest.approx(
        -CUTOFF, 1e-5
    )


def test_a_flat_direction_is_unbounded_but_what_is_identified_is_not():
    y = np.array([0.3, 1.2, -0.4, 2.0])
    fit = jx.fit(jx.Model(lambda a, b: dist.Normal(a + b, 1.0), {"a": constraints.real, "b": constraints.real}), y)
    assert fit.interval()["a"] == (-np.inf, np.inf)
    total = fit.derive(total=lambda a, b: a + b).interval()["total"]
    np.testing.assert_allclose(total, stats.norm.interval(0.95, y.mean(), 0.5), atol=1e-6)


def test_entries_of_a_simplex_are_profiled_as_proportions():
    fit = jx.fit(dist.Categorical, np.repeat([0, 1, 2], [5, 12, 3]))
    for ends in fit.interval()["probs"]:
        counts = np.array([5, 12, 3])
        drops = stats.binom.logpmf(counts, 20, counts / 20) - stats.binom.logpmf(counts, 20, ends)
        np.testing.assert_allclose(drops, CUTOFF, atol=1e-6)


def test_kinks_of_a_median_regression():
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 4, 15)
    y = 1 + 2 * x + rng.laplace(0, 1, 15)
    params = {"a": constraints.real, "b": constraints.real, "scale": constraints.positive}
    fit = jx.fit(jx.Model(lambda x, a, b, scale: dist.Laplace(a + b * x, scale), params), jx.Data(y, {"x": x}))
    ends, line = fit.interval(), fit.params["a"] + fit.params["b"] * x
    residuals = [y - b * x - np.median(y - b * x) for b in ends["b"]]
    heights = [stats.laplace.logpdf(r, 0, np.abs(r).mean()).sum() for r in residuals]
    heights += [stats.laplace.logpdf(y, line, scale).sum() for scale in ends["scale"]]
    np.testing.assert_allclose(fit.loglik - np.array(heights), CUTOFF, atol=1e-5)


def test_an_end_of_the_support_gets_its_exact_interval():
    y = np.random.default_rng(2).uniform(0, 3, (4, 6))
    fit, top = jx.fit(dist.Uniform, y, fixed={"low": 0.0}), y.max(1)
    np.testing.assert_allclose(fit.interval()["high"], [top, top / 0.05 ** (1 / 6)], rtol=1e-6)
    unequal = [top / 0.99 ** (1 / 6), top / 0.04 ** (1 / 6)]
    np.testing.assert_allclose(fit.interval(tails=(0.01, 0.04))["high"], unequal, rtol=1e-6)
    np.testing.assert_allclose(
        fit.derive(mean=lambda high: high / 2).interval()["mean"].high, top / 2 / 0.05 ** (1 / 6), rtol=1e-6
    )
    np.testing.assert_array_equal(fit.interval()["low"], 0)


def test_coverage_of_a_pareto_threshold_is_exact_in_small_samples():
    fit = jx.fit(dist.Pareto, 2 * (1 + np.random.default_rng(3).pareto(3, (2000, 4))))
    assert_covers(fit.interval(0.9)["scale"], 2, 0.9)
    with pytest.warns(EstimationWarning, match="support moves.*bootstrap"):
        assert np.isnan(fit[0].derive(mixed=lambda scale, alpha: scale * alpha).interval()["mixed"]).all()


def test_a_better_optimum_is_reported():
    model = jx.Model(lambda loc: dist.Cauchy(loc, 1.0), {"loc": constraints.real})
    fit = jx.fit(model, np.array([-2.5, 2.5, 1.0, -2.6, 2.9]), start={"loc": -2.2}, restarts=0)
    assert fit.params["loc"] < 0
    with pytest.warns(EstimationWarning, match=r"only a local maximum.*start=\{'loc': "):
        assert np.isnan(fit.interval(0.999)["loc"]).all()


def test_an_invalid_dataset_leaves_its_neighbours_alone():
    y = np.random.default_rng(0).normal(5, 2, (3, 12))
    y[1, 0] = np.nan
    with pytest.warns(EstimationWarning, match="1 of 3 datasets have no ordinary answer"):
        low = jx.fit(dist.Normal, y).interval()["loc"].low
    assert np.isnan(low[1])
    assert low[2] == pytest.approx(jx.fit(dist.Normal, y[2]).interval()["loc"].low)


def test_the_natural_scale_and_a_falling_transform_give_the_same_ends():
    y = np.array([0.4, 1.9, 0.7, 3.1])
    usual = jx.fit(dist.Exponential, y).interval(tails=(0.01, 0.04))["rate"]
    natural = jx.fit(dist.Exponential, y, reparameterize=False).interval(tails=(0.01, 0.04))["rate"]
    negated = jx.fit(jx.Model(lambda m: dist.Exponential(-m), {"m": constraints.less_than(0)}), y)
    np.testing.assert_allclose([natural, -np.flip(negated.interval(tails=(0.04, 0.01))["m"])], [usual, usual])


def test_integer_parameters_are_refused():
    tram = jx.Model(lambda lines: dist.DiscreteUniform(1, lines), {"lines": constraints.positive_integer})
    fit = jx.fit(tram, np.array([16]))
    np.testing.assert_allclose(fit.relative_likelihood(lines=[15, 16, 32]), [0, 1, 0.5])
    with pytest.raises(ValueError, match="'lines' is a whole number"):
        fit.interval()


def test_without_failures_a_function_that_is_infinite_at_the_estimate_has_a_lower_bound():
    ages = [np.linspace(500, 6000, n) for n in (10, 40)]
    data = jx.Data(ages, right_censored=[age > 0 for age in ages])
    mean = jx.fit(dist.Exponential, data).derive(mean=lambda rate: 1 / rate).interval()["mean"]
    np.testing.assert_allclose(mean, [[age.sum() / CUTOFF for age in ages], [np.inf] * 2], rtol=1e-6)

    fit = jx.fit(dist.Weibull, data)
    life = fit.derive(b10=lambda scale, concentration: scale * (-jnp.log(0.9)) ** (1 / concentration))
    profile = lambda b10: highest(lambda k: np.log(0.9) * np.sum((ages[1] / b10) ** k), 0.5, 40)
    bound = optimize.brentq(lambda b10: profile(b10) + CUTOFF, 3000, 5900)
    # As the shape vanishes each survivor costs log 0.9, so ten of them rule nothing out.
    np.testing.assert_allclose(life.interval()["b10"], [[0, bound], [np.inf] * 2], rtol=1e-6)
