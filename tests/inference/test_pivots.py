import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions import constraints
from scipy import stats

import jaxest as jx
from jaxest.engine.status import EstimationWarning

Y = np.random.default_rng(0).exponential(2.0, (3, 8))


def rate_pivot(y, rate):
    return 2 * rate * y.sum()


@pytest.mark.parametrize("options", [{}, {"side": "upper"}, {"tails": (0.01, 0.04)}])
def test_both_routes_give_the_classical_interval_for_an_exponential_rate(options):
    below, above = jx.inference.interval.tail_probabilities(**options)
    exact = np.outer([stats.chi2.ppf(below, 16), stats.chi2.isf(above, 16)], 1 / (2 * Y.sum(1)))
    own = jx.intervals.pivot(rate_pivot, Y, stats.chi2(16), constraint=constraints.positive, **options)
    survival = jx.intervals.cdf_pivot(dist.Exponential, Y, method="survival", **options)
    np.testing.assert_allclose([own, survival], [exact, exact], rtol=1e-10)


def test_a_falling_pivot_on_ragged_data_far_from_zero():
    samples = [1e6 + Y[0], 1e6 + Y[1, :5]]
    student = lambda y, mean: (y.mean() - mean) / jnp.std(y, ddof=1) * jnp.sqrt(len(y))
    ends = jx.intervals.pivot(student, samples, stats.t(np.array([7, 4])), tails=(0.01, 0.04))
    np.testing.assert_allclose(ends, jx.intervals.mean(samples, tails=(0.01, 0.04)), rtol=0, atol=1e-6)


def test_coverage_is_exact_in_each_tail():
    y = np.random.default_rng(1).gumbel(3.0, 1.0, (4000, 3))
    low, high = jx.intervals.cdf_pivot(dist.Gumbel, y, fixed={"scale": 1.0}, tails=(0.02, 0.1))
    for misses, tail in ((low > 3, 0.02), (high < 3, 0.1)):
        assert abs(misses.mean() - tail) < 4 * np.sqrt(tail * (1 - tail) / len(y))


def test_weights_are_frequencies():
    weighted = jx.intervals.cdf_pivot(dist.Exponential, jx.Data(Y[0, :3], weights=[2, 0, 1]))
    np.testing.assert_allclose(weighted, jx.intervals.cdf_pivot(dist.Exponential, Y[0, [0, 0, 2]]))


def test_ends_reach_the_edge_and_an_empty_set_is_explained():
    model = jx.Model(lambda effect: dist.Normal(effect, 1.0), {"effect": constraints.positive})
    with pytest.warns(EstimationWarning, match="1 of 2 datasets the confidence set is empty"):
        low, high = jx.intervals.cdf_pivot(model, jx.Data([[0.5], [-4.0]]))
    np.testing.assert_allclose([low, high], [[0, np.nan], [0.5 + stats.norm.isf(0.025), np.nan]])


@pytest.mark.parametrize(
    ("model", "y", "fixed", "message"),
    [
        (dist.Normal, [-1.0, 2.0], {"loc": 0.0}, "not monotone in scale"),
        (dist.Normal, [-1.0, 2.0], None, "Hold the others"),
        (dist.Poisson, [1, 2], None, "discrete"),
        (dist.Exponential, [1.0, -2.0], None, "outside the support"),
        (dist.Exponential, jx.Data([1.0, 2.0], right_censored=[True, False]), None, "censored"),
    ],
)
def test_what_is_no_pivot_is_refused(model, y, fixed, message):
    with pytest.raises(ValueError, match=message):
        jx.intervals.cdf_pivot(model, y, fixed=fixed)
