import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose

import jaxest as jx


def test_scoring_for_a_cauchy_location_takes_the_textbook_steps():
    y, fixed = np.array([-1.9, -0.2, 0.1, 0.6, 1.3, 8.0]), {"scale": 1.0}
    fit = jx.fit(dist.Cauchy, y, fixed=fixed, start={"loc": 1.0}, method="scoring", covariance="expected")
    path = fit.history()["loc"][:4]
    scores = np.sum(2 * (y - path[:, None]) / (1 + (y - path[:, None]) ** 2), axis=1)
    assert path[0] == 1
    assert_allclose(np.diff(path), scores[:-1] / (6 / 2), rtol=1e-9)  # One observation's information is 1/2.
    assert fit.params["loc"] == pytest.approx(jx.fit(dist.Cauchy, y, fixed=fixed).params["loc"], abs=1e-8)
    assert fit.se["loc"] == pytest.approx(np.sqrt(2 / 6), rel=1e-9)


def test_expected_errors_use_a_common_censoring_limit_and_refuse_unknown_ones():
    hours, running = np.array([12.0, 55, 80, 100, 100]), np.arange(5) >= 3
    fit = jx.fit(dist.Exponential, jx.Data(hours, right_censored=running), covariance="expected")
    rate = 3 / hours.sum()
    assert fit.se["rate"] == pytest.approx(rate / np.sqrt(5 * -np.expm1(-100 * rate)), rel=1e-8)
    with pytest.raises(ValueError, match="censoring limit"):
        jx.fit(dist.Exponential, jx.Data(hours, right_censored=running[::-1]), covariance="expected")
