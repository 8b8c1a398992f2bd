import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxest as jx
from jaxest.engine.status import EstimationWarning

X, Y = np.split(np.random.default_rng(0).lognormal(size=25), [10])


def test_the_mean_has_its_t_interval_and_the_variance_its_exact_bias():
    result = jx.jackknife(lambda y: {"mean": y.mean(), "variance": y.var()}, [X, Y])
    for index, sample in enumerate([X, Y]):
        one = result[index]
        np.testing.assert_allclose(one.interval(0.9)["mean"], stats.ttest_1samp(sample, 0).confidence_interval(0.9))
        assert one.params["variance"] - one.bias["variance"] == pytest.approx(sample.var(ddof=1))


def test_two_means_have_welchs_interval():
    result = jx.jackknife(lambda x, y: {"x": x.mean(), "y": y.mean()}, (X, Y)).derive(gap=lambda x, y: x - y)
    np.testing.assert_allclose(result.interval()["gap"], stats.ttest_ind(X, Y, equal_var=False).confidence_interval())


def test_values_leave_out_each_observation_in_turn():
    values = jx.jackknife(stats.skew, X).left_out[0].values["statistic"]
    np.testing.assert_allclose(values, [stats.skew(np.delete(X, row)) for row in range(10)])


def test_no_variation_gives_a_reason():
    with pytest.warns(EstimationWarning, match="NOT_IDENTIFIED.*not smooth"):
        result = jx.jackknife(jnp.max, [1, 2, 2])
    assert np.isnan(result.se["statistic"])
