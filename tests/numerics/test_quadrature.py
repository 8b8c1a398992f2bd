import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import jaxest  # noqa: F401
from jaxest.numerics.quadrature import integration_rule, summation_rule

SHAPES = {
    "cauchy": (lambda z: -jnp.log1p(z * z), -np.inf, np.inf, np.pi),
    "singular end": (lambda z: -0.9 * jnp.log(z) - z, 0.0, np.inf, special.gamma(0.1)),
    "upper end": (lambda z: jnp.log(-z) + z, -np.inf, 0.0, 1.0),
    "two kinks": (lambda z: jnp.logaddexp(-jnp.abs(z), -jnp.abs(z - 3)), -np.inf, np.inf, 4.0),
    "hidden ends": (lambda z: jnp.where(jnp.abs(z) < 1, z, -jnp.inf), -np.inf, np.inf, 2 * np.sinh(1)),
    "finite range": (lambda z: 0.5 * jnp.log(z * (1 - z)), 0.0, 1.0, np.pi / 8),
}


@jax.jit
def integral(which, low, high, origin, scale):
    log_f = lambda y: jnp.stack([shape[0]((y - origin) / scale) for shape in SHAPES.values()])[which]
    rule = integration_rule(log_f, origin + scale * low, origin + scale * high, jnp.array([origin]), 32)
    return rule.weights @ jnp.exp(log_f(rule.nodes)) / scale


@pytest.mark.parametrize("scale", [1e-20, 1.0, 1e15])
@pytest.mark.parametrize("name", SHAPES)
def test_integrals_do_not_depend_on_units_or_origin(name, scale):
    _, low, high, expected = SHAPES[name]
    origin = 0.0 if name == "singular end" else 1e3 * scale  # Only zero can be approached closely enough for that one.
    assert integral(list(SHAPES).index(name), low, high, origin, scale) == pytest.approx(expected, rel=1e-9)


def test_a_sum_is_whole_when_wide_and_says_when_its_terms_run_out():
    @jax.jit
    def total(centre, width):
        log_f = lambda y: -(((y - centre) / width) ** 2) / 2
        rule = summation_rule(log_f, 0.0, jnp.inf, jnp.zeros(1), 256)
        terms = rule.weights * jnp.exp(log_f(rule.nodes))
        return terms.sum(), terms @ rule.is_remote

    for centre, width in [(100.0, 3.0), (1e9, 1e4)]:
        assert total(centre, width) == pytest.approx((width * np.sqrt(2 * np.pi), 0), rel=1e-12, abs=1e-12)
    assert total(0.0, 1e4)[1] > 1
