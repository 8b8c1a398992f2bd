"""The vectorisable exp and log, against NumPy's, with and without reassociation."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxest.engine.compiler import FAST_SUMS
from jaxest.numerics import elementary

EPSILON = np.finfo(float).eps
WIDE, NEAR_ZERO = np.geomspace(1e-300, 1e300, 4001), np.geomspace(1e-20, 0.999, 2001)
SPECIAL = [0.0, -1.0, -2.0, np.inf, -np.inf, np.nan]
POINTS = {
    "exp": np.concatenate([np.linspace(-700, 709, 4001), NEAR_ZERO, -NEAR_ZERO, SPECIAL, [-1e4, 710, 1e300]]),
    "log": np.concatenate([WIDE, 1 + NEAR_ZERO, 1 - NEAR_ZERO, SPECIAL]),
    "log1p": np.concatenate([WIDE, NEAR_ZERO, -NEAR_ZERO, SPECIAL]),
}


@pytest.mark.parametrize("options", [None, FAST_SUMS], ids=["strict", "reassociated"])
@pytest.mark.parametrize("name", POINTS)
def test_values_and_special_points(name, options):
    x = POINTS[name]
    found = np.asarray(jax.jit(getattr(elementary, name), compiler_options=options)(x))
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x)
    is_finite = np.isfinite(expected) & np.isfinite(x)
    assert_allclose(found[~is_finite], expected[~is_finite])
    x, found, expected = x[is_finite], found[is_finite], expected[is_finite]
    units = 4 + np.abs(x) * (name == "exp")  # One rounding of x moves exp(x) by |x| units in the last place.
    assert np.all(np.abs(found - expected) <= units * EPSILON * np.abs(expected))
