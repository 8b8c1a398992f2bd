"""The gamma function's relatives, and the incomplete gamma and beta functions, at extreme arguments."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from scipy import special as scipy_special

from jaxest.numerics import special
from jaxest.numerics.incomplete import log_incomplete_beta, log_incomplete_gamma


@pytest.mark.parametrize(
    ("function", "truth"),
    [(special.log_gamma, mp.loggamma), (special.digamma, mp.digamma), (special.trigamma, lambda x: mp.psi(1, x))],
)
def test_gamma_relatives_from_tiny_to_infinite_arguments(function, truth):
    x = np.concatenate([np.logspace(-150, 300, 46), np.linspace(0.05, 12, 120), [np.nextafter(8, 0), 8]])
    found = jax.jit(function)(np.append(x, np.inf))
    with mp.workdps(30):
        np.testing.assert_allclose(found[:-1], [float(truth(mp.mpf(v))) for v in x], rtol=3e-15, atol=1e-14)
    assert found[-1] == (0 if function is special.trigamma else np.inf)


def test_the_incomplete_gamma_at_a_shape_of_a_million():
    a, x = 1e6, 1e6 + np.array([-8000.0, -500, 0, 3, 500, 8000])

    def log_upper(a, x):
        # The series for the lower tail has positive terms only, and 60 digits leave room for the complement.
        lower = mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1)) * mp.hyp1f1(1, a + 1, x, maxterms=10**6)
        return mp.log1p(-lower)

    function = lambda a: log_incomplete_gamma(a, jnp.log(x), upper=True)
    found = jax.jit(lambda a: (function(a), jax.jacfwd(function)(a), jax.jacfwd(jax.jacfwd(function))(a)))(a)
    with mp.workdps(60):
        h = mp.mpf(10) ** -6
        below, at, above = (np.array([log_upper(a + step, mp.mpf(v)) for v in x]) for step in (-h, 0 * h, h))
        expected = np.array([at, (above - below) / (2 * h), (above - 2 * at + below) / h**2], float)
    np.testing.assert_allclose(found[:2], expected[:2], rtol=1e-9)
    np.testing.assert_allclose(found[2], expected[2], rtol=1e-8)  # At the centre, a thousand terms add their rounding.


def test_the_incomplete_beta_over_a_wide_range_of_shapes():
    rng = np.random.default_rng(0)
    a, b = 10 ** rng.uniform(-1, 6, (2, 300))
    x = np.clip(scipy_special.betaincinv(a, b, rng.random(300)), 1e-12, 1 - 1e-6)
    found = log_incomplete_beta(a, b, scipy_special.logit(x), upper=True, free_shapes=0)
    np.testing.assert_allclose(np.exp(found), scipy_special.betaincc(a, b, x), rtol=2e-9)


def test_a_third_derivative_in_a_shape_that_was_not_declared_free():
    function = lambda a: log_incomplete_gamma(a, jnp.log(5.0), upper=True, free_shapes=0)
    with mp.workdps(30):
        expected = mp.diff(lambda a: mp.log(mp.gammainc(a, 5, mp.inf, regularized=True)), 2, 3)
    assert jax.jit(jax.grad(jax.grad(jax.grad(function))))(2.0) == pytest.approx(float(expected), rel=1e-11)
