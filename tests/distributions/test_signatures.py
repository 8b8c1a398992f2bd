"""NumPyro's classes and factories as bare models, and the families added to them."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions import constraints
from scipy import stats

from jaxest.distributions import GeneralizedExtremeValue, GeneralizedPareto, LogLogistic, catalogue


def test_alternatives_and_dependent_constraints():
    assert catalogue.signature(dist.Binomial) == {
        "probs": constraints.unit_interval,
        "total_count": constraints.nonnegative_integer,
    }
    assert catalogue.signature(dist.Uniform) == {"low": constraints.real, "high": constraints.real}
    assert catalogue.parameter_shapes(dist.MultivariateNormal, (3,)) == {"loc": (3,), "covariance_matrix": (3, 3)}
    assert catalogue.parameter_shapes(dist.Multinomial, (3,)) == {"probs": (3,), "total_count": ()}
    assert catalogue.parameter_shapes(dist.Categorical, (), categories=4) == {"probs": (4,)}


@pytest.mark.parametrize("name", [name for name in dist.__all__ if catalogue.is_family(getattr(dist, name))])
def test_every_family_is_built_as_described_or_refused_with_a_remedy(name):
    maker = getattr(dist, name)
    try:
        event_shape = (3,) * catalogue.event_ndim(maker)
        shapes = catalogue.parameter_shapes(maker, event_shape, categories=3)
    except ValueError as error:
        assert "jx." in str(error)
        return

    def log_density(values, y):
        d = catalogue.build(maker, values)
        assert (d.batch_shape, d.event_shape) == ((), event_shape)
        assert all(c.shape == () for c in catalogue.argument_conditions(d) + catalogue.support_conditions(d, y))
        return catalogue.log_density(d, y)

    values = {parameter: jax.ShapeDtypeStruct(shape, float) for parameter, shape in shapes.items()}
    assert jax.eval_shape(log_density, values, jax.ShapeDtypeStruct(event_shape, float)).shape == ()


SHAPES = np.array([-0.4, 0.0, 0.001, 0.01, 0.3])


@pytest.mark.parametrize(
    ("make", "truth"),
    [
        (lambda: GeneralizedExtremeValue(1.0, 2.0, SHAPES), stats.genextreme(-SHAPES, 1, 2)),
        (lambda: GeneralizedPareto(2.0, SHAPES), stats.genpareto(SHAPES, scale=2)),
        (lambda: LogLogistic(2.0, 3 + SHAPES), stats.fisk(3 + SHAPES, scale=2)),
    ],
)
def test_added_families_are_numpyro_distributions(make, truth):
    y, q = np.array([[-20.0], [0.5], [3], [20]]), np.array([[0], [0.01], [0.7], [1]])

    @jax.jit
    def evaluate(d):
        below_median = jnp.mean(d.sample(jax.random.key(0), (10_000,)) < truth.median(), axis=0)
        return (d.log_prob(y), d.cdf(y), d.icdf(q), d.mean, d.variance), d.support(jnp.tile(y, 5)), below_median

    found, is_inside, below_median = evaluate(make())
    expected = truth.logpdf(y), truth.cdf(y), truth.ppf(q), truth.mean(), truth.var()
    for actual, desired in zip(found, expected, strict=True):
        np.testing.assert_allclose(actual, desired, rtol=1e-9)
    np.testing.assert_array_equal(is_inside, expected[0] > -np.inf)
    np.testing.assert_allclose(below_median, 0.5, atol=0.02)  # Four standard errors.
