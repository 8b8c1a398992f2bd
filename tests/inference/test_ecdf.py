import numpy as np
import pytest
from scipy import stats

import jaxest as jx
from jaxest.engine.status import EstimationWarning


def test_a_ragged_batch_matches_scipy():
    samples, points = [[3, 1, 2, 2], [5, 0.5]], [-np.inf, 0.5, 2, 2.5, 5, np.inf]
    np.testing.assert_allclose(jx.ecdf(samples)(points), [stats.ecdf(y).cdf.evaluate(points) for y in samples])


def test_weights_and_steps_that_stay_below_one():
    ecdf = jx.ecdf(jx.Data([2, 1, 7], weights=[3, 1, 0]), steps="1/(n+1)")
    np.testing.assert_allclose(ecdf([0, 1, 2, 9, np.nan]), [0, 0.2, 0.8, 0.8, np.nan])


def test_missing_values_are_not_dropped():
    with pytest.raises(ValueError, match=r"y\[1\]"):
        jx.ecdf([1, np.nan])
    with pytest.warns(EstimationWarning, match="dataset 0"):
        np.testing.assert_array_equal(jx.ecdf([[1, np.nan], [1, 2]])(1), [np.nan, 0.5])
