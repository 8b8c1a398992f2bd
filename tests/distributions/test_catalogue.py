"""Supports, closed ends, wrappers, starts and samplers, against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions.transforms import AffineTransform
from scipy import stats

from jaxest.distributions import GeneralizedExtremeValue, GeneralizedPareto, LogLogistic, catalogue

SCALAR = {
    "normal": (lambda: dist.Normal(3.0, 2.0), stats.norm(3, 2)),
    "logistic": (lambda: dist.Logistic(3.0, 2.0), stats.logistic(3, 2)),
    "laplace": (lambda: dist.Laplace(3.0, 2.0), stats.laplace(3, 2)),
    "gumbel": (lambda: dist.Gumbel(3.0, 2.0), stats.gumbel_r(3, 2)),
    "cauchy": (lambda: dist.Cauchy(3.0, 2.0), stats.cauchy(3, 2)),
    "student_t": (lambda: dist.StudentT(5.0, 3.0, 2.0), stats.t(5, 3, 2)),
    "exponential": (lambda: dist.Exponential(2.0), stats.expon(scale=0.5)),
    "gamma": (lambda: dist.Gamma(3.0, 2.0), stats.gamma(3, scale=0.5)),
    "chi2": (lambda: dist.Chi2(5.0), stats.chi2(5)),
    "inverse_gamma": (lambda: dist.InverseGamma(3.0, 2.0), stats.invgamma(3, scale=2)),
    "lognormal": (lambda: dist.LogNormal(1.0, 0.5), stats.lognorm(0.5, scale=np.e)),
    "weibull": (lambda: dist.Weibull(3.0, 2.0), stats.weibull_min(2, scale=3)),
    "log_logistic": (lambda: LogLogistic(2.0, 3.0), stats.fisk(3, scale=2)),
    "half_normal": (lambda: dist.HalfNormal(2.0), stats.halfnorm(scale=2)),
    "half_cauchy": (lambda: dist.HalfCauchy(2.0), stats.halfcauchy(scale=2)),
    "beta": (lambda: dist.Beta(2.0, 5.0), stats.beta(2, 5)),
    "beta_proportion": (lambda: dist.BetaProportion(0.25, 8.0), stats.beta(2, 6)),
    "uniform": (lambda: dist.Uniform(2.0, 3.0), stats.uniform(2, 1)),
    "pareto": (lambda: dist.Pareto(2.0, 3.0), stats.pareto(3, scale=2)),
    "gev": (lambda: GeneralizedExtremeValue(3.0, 2.0, 0.1), stats.genextreme(-0.1, 3, 2)),
    "gpd": (lambda: GeneralizedPareto(2.0, -0.1), stats.genpareto(-0.1, scale=2)),
    "poisson": (lambda: dist.Poisson(3.0), stats.poisson(3)),
    "bernoulli": (lambda: dist.Bernoulli(0.3), stats.bernoulli(0.3)),
    "binomial": (lambda: dist.Binomial(3, logits=np.log(3.0)), stats.binom(3, 0.75)),
    "geometric": (lambda: dist.Geometric(logits=-np.log(3.0)), stats.geom(0.25, loc=-1)),
    "negative_binomial": (lambda: dist.NegativeBinomial(3.0, 0.6), stats.nbinom(3, 0.4)),
    "negative_binomial_2": (lambda: dist.NegativeBinomial2(4.5, 3.0), stats.nbinom(3, 0.4)),
    "beta_binomial": (lambda: dist.BetaBinomial(2.0, 3.0, 10), stats.betabinom(10, 2, 3)),
    "categorical": (lambda: dist.Categorical(np.array([0.25, 0.5, 0.25])), stats.binom(2, 0.5)),
    "von_mises": (lambda: dist.VonMises(0.0, 2.0), stats.vonmises(2)),
    "truncated": (lambda: dist.TruncatedNormal(2.0, 2.0, low=1.0), stats.truncnorm(-0.5, np.inf, 2, 2)),
    "shifted": (
        lambda: dist.TransformedDistribution(dist.Exponential(1.0), AffineTransform(2.0, 3.0)),
        stats.expon(2, 3),
    ),
    "log_uniform": (lambda: dist.LogUniform(0.25, 4.0), stats.loguniform(0.25, 4)),
    "unknown_to_the_catalogue": (lambda: dist.Gompertz(2.0, 0.5), stats.gompertz(2, scale=2)),
}


def quickly(function, *args):
    """One unoptimised compilation, in place of one for each operation."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})(*args)


def in_support(d, y):
    return jnp.all(jnp.array([jnp.ones_like(y, bool), *catalogue.support_conditions(d, y)]), axis=0)


def starts(d, *datasets):
    """The starting arguments for each dataset, computed one observation at a time as the engine does."""
    of_one = lambda y: catalogue.starting_arguments(d, y, lambda x: jax.lax.pmean(x, "rows"))
    found = quickly(jax.vmap(jax.vmap(of_one, axis_name="rows", out_axes=None)), np.array(datasets, float))
    return [{name: np.asarray(value)[i] for name, value in found.items()} for i in range(len(datasets))]


@pytest.mark.parametrize("name", [name for name in SCALAR if name != "von_mises"])
def test_support_density_and_tails_everywhere(name):
    d, truth = SCALAR[name][0](), SCALAR[name][1]
    y = np.array([-30.0, -1, 0, 0.5, 1, 2, 2.5, 3, 21])
    ends = np.array([-np.inf, *y, np.inf])

    def evaluate(y, ends):
        tails = [catalogue.log_cdf(d, ends), catalogue.log_survival(d, ends)] if catalogue.has_tails(d) else []
        return in_support(d, y), catalogue.log_density(d, y), tails

    is_inside, log_density, tails = quickly(evaluate, y, ends)
    expected = truth.logpmf(y) if catalogue.is_discrete(d) else truth.logpdf(y)
    is_open_end = (y == 0) & (name == "unknown_to_the_catalogue")
    np.testing.assert_array_equal(is_inside, (expected > -np.inf) & ~is_open_end)
    np.testing.assert_allclose(log_density[is_inside], expected[np.asarray(is_inside)], rtol=1e-12, atol=1e-14)
    for found, tail in zip(tails, (truth.cdf, truth.sf), strict=False):
        np.testing.assert_allclose(np.exp(found), tail(ends), atol=1e-14)


@pytest.mark.parametrize("name", SCALAR)
def test_draws_follow_the_distribution_and_starts_are_near_it_and_feasible_for_constant_data(name):
    d, truth = SCALAR[name][0](), SCALAR[name][1]
    y = catalogue.draw(d, np.random.default_rng(0), (40_000,))
    grid = np.quantile(y, np.linspace(0.01, 0.99, 50), method="lower")
    # By the Dvoretzky-Kiefer-Wolfowitz inequality, a right sampler exceeds this with probability 2e-5.
    np.testing.assert_allclose(np.mean(y[:, None] <= grid, axis=0), truth.cdf(grid), atol=0.012)
    may_be_zero = catalogue.is_discrete(d) or name in ("normal", "exponential", "student_t")
    found, degenerate = starts(d, y, np.full(y.shape, 0.0 if may_be_zero else truth.median()))
    values, constraints = catalogue.argument_values(d), catalogue.argument_constraints(d)
    assert found.keys() == values.keys() == constraints.keys()
    for argument, value in values.items():
        if name != "truncated":  # Whose start ignores the truncation.
            np.testing.assert_allclose(found[argument], value, rtol=0.2, atol=0.12, err_msg=argument)
        low, high = (getattr(constraints[argument], end, np.nan) for end in ("lower_bound", "upper_bound"))
        start = degenerate[argument]
        assert np.all(np.isfinite(start) & ~(start <= low) & ~(start >= high)), argument


def test_draws_from_a_truncation_far_in_the_tail():
    y = catalogue.draw(dist.TruncatedNormal(-40.0, 1.0, low=0.0), np.random.default_rng(0), (2_000,))
    assert stats.kstest(y, stats.truncnorm(40, np.inf, -40).cdf).pvalue > 1e-3


def test_the_cauchy_start_ignores_a_wild_value():
    y = np.append(stats.cauchy.ppf(np.linspace(0.01, 0.99, 99), 5), 1e6)
    assert starts(dist.Cauchy(), y)[0]["loc"] == pytest.approx(5, abs=0.5)


def test_places_where_numpyro_is_wrong():
    score = jax.grad(lambda logits: catalogue.log_density(dist.Binomial(10, logits=logits), 3))
    assert quickly(score, 0.0) == -2
    assert catalogue.log_density(dist.Bernoulli(0.0), 1) == -np.inf
    assert catalogue.log_density(dist.Poisson(0.0), 0) == 0
    large = dist.Binomial(jnp.int32(200_000), 0.3)
    assert catalogue.log_density(large, 60_000) == pytest.approx(stats.binom.logpmf(60_000, 200_000, 0.3), abs=1e-8)
    assert quickly(lambda gate: catalogue.log_density(dist.ZeroInflatedPoisson(gate, 800.0), 0), 0.0) == -800
    assert quickly(lambda p: catalogue.log_cdf(dist.Binomial(25, p), 5), 0.0) == 0
    assert quickly(lambda df: catalogue.log_density(dist.StudentT(df), 1), np.inf) == pytest.approx(
        stats.norm.logpdf(1)
    )


def test_angles_are_accepted_in_both_conventions():
    d, y = dist.VonMises(1.0, 2.0), np.array([-3.2, -3, 6.2, 6.3])
    np.testing.assert_array_equal(in_support(d, y), [False, True, True, False])
    np.testing.assert_allclose(catalogue.log_density(d, y), stats.vonmises.logpdf(y, 2, 1))


@pytest.mark.parametrize(
    "make",
    [
        dist.Poisson,
        dist.Bernoulli,
        lambda x: dist.Gamma(x, 1.0),
        lambda x: dist.Uniform(0.0, x),
        lambda x: dist.NegativeBinomial2(x, 1.0),
        lambda x: dist.ZeroInflatedPoisson(x, 1.0),
        lambda x: dist.Normal(0.0, x).expand((2,)).to_event(),
        lambda x: dist.MultivariateNormal(jnp.zeros(2), x * jnp.eye(2)),
        lambda x: dist.Gompertz(x),
    ],
)
def test_invalid_arguments_are_told_under_tracing(make):
    is_valid = jax.vmap(lambda x: jnp.all(jnp.array(catalogue.argument_conditions(make(x)))))
    np.testing.assert_array_equal(quickly(is_valid, np.array([0.5, -0.5])), [True, False])


COVARIANCE = np.array([[2.0, 0.6], [0.6, 1.0]])
SHARES = np.array([0.2, 0.3, 0.5])


@pytest.mark.parametrize(
    ("make", "log_density"),
    [
        (lambda: dist.MultivariateNormal(np.ones(2), COVARIANCE), stats.multivariate_normal([1, 1], COVARIANCE).logpdf),
        (lambda: dist.Dirichlet(5 * SHARES), stats.dirichlet(5 * SHARES).logpdf),
        (lambda: dist.Multinomial(7, SHARES), stats.multinomial(7, SHARES).logpmf),
        (lambda: dist.Multinomial(7, logits=np.log(SHARES)), stats.multinomial(7, SHARES).logpmf),
        (lambda: dist.Gamma(5 * SHARES, np.ones(3)).to_event(), lambda y: stats.gamma.logpdf(y, 5 * SHARES).sum()),
    ],
)
def test_vector_observations(make, log_density):
    d = make()
    y = catalogue.draw(d, np.random.default_rng(0), (40_000,))
    found, conditions = quickly(lambda y: (catalogue.log_density(d, y), catalogue.support_conditions(d, y)), y[0])
    assert found == pytest.approx(log_density(y[0]), rel=1e-12)
    assert all(condition.shape == () and condition for condition in conditions)
    for argument, start in starts(d, y)[0].items():
        np.testing.assert_allclose(start, catalogue.argument_values(d)[argument], rtol=0.06)


def test_a_mixture_of_different_supports_has_a_gradient_outside_one_of_them():
    def mixture(shape):
        parts = [dist.Gamma(shape, 1.0), dist.Uniform(-2.0, 2.0)]
        return dist.MixtureGeneral(dist.Categorical(np.array([0.25, 0.75])), parts, support=dist.constraints.real)

    value, slope = quickly(jax.value_and_grad(lambda shape: catalogue.log_density(mixture(shape), -1.0)), 2.0)
    assert (value, slope) == pytest.approx((np.log(0.75 / 4), 0))
    np.testing.assert_array_equal(in_support(mixture(2.0), np.array([-3.0, -1, 5])), [False, True, True])
    assert np.mean(catalogue.draw(mixture(2.0), np.random.default_rng(0), (40_000,)) < 0) == pytest.approx(
        0.375, abs=0.012
    )


def test_a_mixture_starts_with_its_components_apart():
    d = dist.MixtureSameFamily(dist.Categorical(np.array([0.3, 0.7])), dist.Normal(np.array([10.0, 20.0]), 1.0))
    y = catalogue.draw(d, np.random.default_rng(0), (4_000,))
    (found,) = starts(d, y)
    np.testing.assert_allclose(found["0.probs"], [0.3, 0.7], atol=0.15)
    np.testing.assert_allclose(found["1.loc"], [10, 20], atol=3)


def test_an_interval_with_an_empty_tail_has_a_gradient():
    def log_probability(scale):
        d = dist.MixtureSameFamily(dist.Categorical(np.array([0.5, 0.5])), dist.Exponential(jnp.ones(2) / scale))
        return jnp.sum(catalogue.log_probability_between(d, np.array([-1.0, 900]), np.array([np.inf, np.inf])))

    assert quickly(jax.value_and_grad(log_probability), 1.0) == pytest.approx((-900, 900))


def test_a_masked_observation_counts_for_nothing():
    d = dist.Gamma(2.0, 1.0).mask(np.array([True, False]))
    y = np.array([1.0, -1.0])
    np.testing.assert_allclose(catalogue.log_density(d, y), [-1, 0])
    assert in_support(d, y).all()


def test_a_subclass_keeps_its_own_density_and_loses_the_tails():
    class Tempered(dist.Normal):
        def log_prob(self, value):
            return 0.5 * super().log_prob(value)

    assert catalogue.log_density(Tempered(), 1.0) == pytest.approx(0.5 * stats.norm.logpdf(1))
    assert not catalogue.has_tails(Tempered())
    with pytest.raises(ValueError, match=r"Tempered.*logcdf=, logsf="):
        catalogue.log_cdf(Tempered(), 1.0)


def test_censoring_wrappers_are_refused_with_the_remedy():
    with pytest.raises(ValueError, match="right_censored="):
        catalogue.log_density(dist.RightCensoredDistribution(dist.Normal(), True), 1.0)
    with pytest.raises(ValueError, match=r"Data\.intervals"):
        catalogue.signature(dist.IntervalCensoredDistribution)


def test_supports_in_words():
    assert catalogue.describe_support(dist.Gamma(1.0)) == "numbers > 0"
    assert catalogue.describe_support(dist.Binomial(25, 0.5)) == "whole numbers >= 0 and <= 25"
