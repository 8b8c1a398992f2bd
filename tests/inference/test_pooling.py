import numpy as np
import pytest
from statsmodels.stats.meta_analysis import combine_effects

import jaxest as jx


def test_pooling_matches_a_fixed_effect_meta_analysis():
    estimates, se = np.array([1.0, 2.5, 4.0]), np.array([0.5, 1.0, 2.0])
    pooled, expected = jx.pool(estimates, se), combine_effects(estimates, se**2)
    np.testing.assert_allclose(pooled.weights, np.array([16, 4, 1]) / 21)
    assert (pooled.se, pooled.heterogeneity) == pytest.approx((np.sum(se**-2) ** -0.5, expected.q))
    np.testing.assert_allclose(pooled.interval(), expected.conf_int(use_t=False)[0])


def test_pooling_biased_estimates_keeps_their_mean_bias():
    biases = np.array([0.0, 0.5, 1.0, 2.5])
    squared_errors = jx.pool(np.random.default_rng(0).normal(biases, 2, (20_000, 4)), 2).estimate ** 2
    assert squared_errors.mean() == pytest.approx(4 / 4 + 1, abs=4 * squared_errors.std() / np.sqrt(20_000))


def test_pooled_sd():
    np.testing.assert_allclose(jx.pooled_sd([[1, 3], [2, 2]], df=[3, 1]), [3**0.5, 2])


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match=r"se\[1\] = 0 must be a positive"):
        jx.pool([1, 2], [1, 0])
    with pytest.raises(ValueError, match="last axis"):
        jx.pool([], [])
