import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax.scipy.special import gammaln, zeta
from numpyro.distributions import constraints
from scipy import stats

import jaxest as jx
from jaxest.model import inversion
from jaxest.model.datasets import INTERVAL, LEFT, RIGHT, UPPER, WEIGHTS, Y, as_datasets
from jaxest.model.reweighting import one_row_each

real, positive = constraints.real, constraints.positive
NORMAL = jx.Model(
    lambda y, m, s: -(((y - m) / s) ** 2) / 2 - jnp.log(s * jnp.sqrt(2 * jnp.pi)),
    {"m": real, "s": positive},
    support=real,
)
POISSON = jx.Model(
    lambda y, rate: y * jnp.log(rate) - rate - gammaln(y + 1),
    {"rate": positive},
    support=constraints.nonnegative_integer,
)


def columns(data):
    return as_datasets(data, 0).columns


def assert_follows(y, truth):
    """By the DKW inequality a right sampler fails this once in 10,000, discrete or not."""
    y = np.sort(np.ravel(y))
    gap = np.abs(np.searchsorted(y, y, "right") / len(y) - truth(y)).max()
    assert gap < np.sqrt(np.log(2 / 1e-4) / (2 * len(y)))


def test_a_family_gives_a_plain_array_that_depends_on_the_seed_alone():
    draw = lambda seed: jx.simulate(dist.Gamma, {"concentration": 2.0, "rate": 3.0}, 50, datasets=(20, 10), seed=seed)
    assert draw(0).shape == (20, 10, 50)
    assert np.array_equal(draw(0), draw(0))
    assert not np.array_equal(draw(0), draw(1))
    assert_follows(draw(0), stats.gamma(2, scale=1 / 3).cdf)


@pytest.mark.parametrize(
    ("model", "truth"),
    [
        (dist.Poisson, stats.poisson),
        (POISSON, stats.poisson),
        (lambda rate: dist.Binomial(2_000, rate / 2_000), lambda r: stats.binom(2_000, r / 2_000)),
        (lambda rate: dist.Uniform(0, rate), lambda r: stats.uniform(0, r)),
        (lambda rate: dist.Levy(0.0, rate), lambda r: stats.levy(0, r)),
        (lambda rate: dist.TruncatedNormal(0.0, rate, low=0.0), lambda r: stats.halfnorm(0, r)),
        (
            lambda rate: dist.MixtureSameFamily(dist.Categorical(jnp.ones(2) / 2), dist.Normal(rate).expand((2,))),
            stats.norm,
        ),
        (
            jx.Model(lambda y, rate: 0.0, {"rate": positive}, sample=lambda key, rate: rate * jax.random.normal(key)),
            lambda r: stats.norm(0, r),
        ),
    ],
)
def test_each_dataset_has_its_own_parameters(model, truth):
    model = jx.Model(model, {"rate": positive}) if getattr(model, "__name__", "") == "<lambda>" else model
    y = jx.simulate(model, {"rate": [0.7, 1500.0]}, 4_000, datasets=2, seed=0)
    assert_follows(y[0], truth(0.7).cdf)
    assert_follows(y[1], truth(1500.0).cdf)


@pytest.mark.parametrize("model", [NORMAL, jx.Model(lambda m, s: dist.Normal(m, s), {"m": real, "s": positive})])
def test_covariates_enter_row_by_row(model):
    line = jx.Model(
        (lambda y, x, b, s: model.fn({"y": y, "m": b * x, "s": s}))
        if model.is_bare
        else lambda x, b, s: dist.Normal(b * x, s),
        {"b": real, "s": positive},
        support=real,
    )
    x = np.array([-50.0, 0.0, 7.0])
    y = columns(jx.simulate(line, {"b": 2.0, "s": 0.5}, 3, datasets=2_000, shared={"x": x}, seed=0))[Y]
    assert_follows((y - 2 * x) / 0.5, stats.norm.cdf)


def test_vector_observations():
    cov = np.array([[2.0, 1.0], [1.0, 3.0]])
    y = jx.simulate(
        dist.MultivariateNormal, {"loc": [[0, 0], [5, 9]], "covariance_matrix": cov}, 4_000, datasets=2, seed=0
    )
    assert_follows(y[1] @ [1, -1], stats.norm(-4, np.sqrt(3)).cdf)
    y = jx.simulate(dist.Multinomial, {"probs": [0.2, 0.3, 0.5], "total_count": [4, 9]}, 4_000, datasets=2, seed=0)
    assert_follows(y[1, :, 1], stats.binom(9, 0.3).cdf)
    assert_follows(jx.simulate(dist.Categorical, {"probs": [0.25] * 4}, 4_000, seed=0), stats.randint(0, 4).cdf)


@pytest.mark.parametrize(
    "truth",
    [
        stats.norm(1e9, 1),
        stats.norm(0, 1e-30),
        stats.cauchy(-3e20, 1e15),
        stats.gamma(0.05, scale=1e8),
        stats.beta(0.5, 0.5),
        stats.weibull_max(2, 5),
        stats.pareto(0.3),
    ],
)
def test_inversion_is_accurate_in_any_units(truth):
    u = np.linspace(1e-6, 1 - 1e-6, 999)[None]
    y, log_mass = inversion.invert(lambda _, y: truth.logpdf(y), np.array([truth.support()]), u, False, True)
    assert np.abs(truth.cdf(y) - u).max() < 1e-4  # The bound that the table is built to.
    assert abs(log_mass) < 1e-4


def test_inversion_finds_a_moving_end_a_second_mode_and_a_heavy_discrete_tail():
    shifted = jx.Model(lambda y, t: jnp.where(y > t, t - y, -jnp.inf), {"t": real}, support=real)
    assert_follows(jx.simulate(shifted, {"t": 40.0}, 4_000, seed=0), stats.expon(40).cdf)
    two = lambda y, m: jnp.logaddexp(*(NORMAL.fn({"y": y, "m": c, "s": 1.0}) for c in (0.0, m))) - jnp.log(2)
    y = jx.simulate(jx.Model(two, {"m": real}, support=real), {"m": 500.0}, 4_000, seed=0)
    assert_follows(y, lambda y: (stats.norm.cdf(y) + stats.norm.cdf(y, 500)) / 2)
    zipf = jx.Model(
        lambda y, s: -s * jnp.log(y) - jnp.log(zeta(s, 1)), {"s": positive}, support=constraints.positive_integer
    )
    y = jx.simulate(zipf, {"s": 1.5}, 4_000, seed=0)
    assert_follows(y, lambda y: 1 - np.asarray(zeta(1.5, y + 1) / zeta(1.5, 1)))


@pytest.mark.parametrize("low", [-0.5, 30.0])
def test_truncation_however_far_in_the_tail(low):
    for model, params in ((dist.Normal, {"loc": 0, "scale": 1}), (NORMAL, {"m": 0, "s": 1})):
        data = jx.simulate(model, params, 4_000, truncation=(low, low + 2), seed=0)
        assert_follows(columns(data)[Y], stats.truncnorm(low, low + 2).cdf)


@pytest.mark.parametrize("model", [dist.Poisson, POISSON])
def test_a_truncated_count_exceeds_its_lower_limit(model):
    y = columns(jx.simulate(model, {"rate": 0.1}, 4_000, truncation=(0, None), seed=0))[Y]
    assert y.min() == 1
    assert_follows(y, lambda y: 1 - stats.poisson.sf(y, 0.1) / stats.poisson.sf(0, 0.1))


def test_censoring_schemes_record_the_same_complete_values():
    draw = lambda scheme: columns(
        jx.simulate(dist.Exponential, {"rate": 1.0}, 20, datasets=500, censoring=scheme, seed=0)
    )
    y = draw(None)[Y]
    fixed = draw(jx.censoring.Fixed(left=0.1, right=2.0))
    assert np.array_equal(fixed[Y], y.clip(0.1, 2.0))
    assert np.array_equal(fixed[RIGHT], y > 2)
    assert np.array_equal(fixed[LEFT], y <= 0.1)
    stopped = draw(jx.censoring.TypeII(5))
    assert (stopped[RIGHT].sum(axis=1) == 15).all()
    assert np.array_equal(stopped[Y].max(axis=1), np.sort(y)[:, 4])
    competing = draw(jx.censoring.Random(dist.Exponential(3.0)))
    assert_follows(competing[Y], stats.expon(scale=1 / 4).cdf)
    assert_follows(competing[RIGHT].astype(int), stats.bernoulli(3 / 4).cdf)
    seen = draw(jx.censoring.Inspections([0.5, 1.0, 2.0]))
    assert np.array_equal(seen[LEFT], y <= 0.5)
    assert np.array_equal(seen[RIGHT], y > 2)
    assert ((seen[Y] < y) & (y <= seen[UPPER]))[seen[INTERVAL]].all()


def test_frequencies_become_rows():
    data = jx.Data(np.array([[1.0, 2.0], [3.0, 4.0]]), shared={"x": [5.0, 6.0]}, weights=[[2, 1], [0, 1]])
    rows = one_row_each(as_datasets(data, 0))
    assert WEIGHTS not in rows.columns
    assert rows.rows(0)["x"].tolist() == [5, 5, 6]
    assert rows.rows(1)[Y].tolist() == [4]


@pytest.mark.parametrize(
    ("model", "params", "options", "message"),
    [
        (dist.Gamma, {"rate": 1.0}, {}, "parameters are"),
        (dist.Poisson, {"rate": -1.0}, {}, "must be among"),
        (dist.Poisson, {"rate": [1.0, 2.0]}, {"datasets": 3}, r"shape \(2,\)"),
        (dist.Poisson, {"rate": 1.0}, {"seed": -1}, "seed=-1"),
        (dist.Poisson, {"rate": 1.0}, {"censoring": 100}, "must be a scheme"),
        (dist.Poisson, {"rate": 1.0}, {"censoring": jx.censoring.TypeII(6)}, "exceeds the 5 units"),
        (dist.Uniform, {"low": 2.0, "high": 1.0}, {}, "invalid arguments"),
        (dist.Uniform, {"low": 0.0, "high": 1.0}, {"truncation": (2, 3)}, "no probability"),
        (jx.Model(lambda y, m: -(y**2), {"m": real}), {"m": 0.0}, {}, "support="),
        (jx.Model(lambda y, m: -(y**2), {"m": real}, support=real), {"m": 0.0}, {}, "totals 1.772"),
        (jx.Model.joint(lambda y, m: -(y**2), {"m": real}), {"m": 0.0}, {}, "generator="),
    ],
)
def test_what_cannot_be_simulated_is_refused(model, params, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jx.simulate(model, params, 5, **options)
