"""What the compiler is told changes no answer, whatever a kernel holds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

from jaxest.engine.compiler import jit_for_cpu
from jaxest.engine.staging.reading import ELEMENTWISE

X = np.random.default_rng(0).uniform(0.1, 0.9, 9_000)
FUNCTIONS = [*ELEMENTWISE, "exp", "log", "log1p", "logistic", "sqrt", "lgamma", "digamma"]
ARGUMENTS = {"atan2": 2, "rem": 2, "igamma": 2, "igammac": 2, "igamma_grad_a": 2, "zeta": 2, "betainc": 3}


def applied(primitive, x):
    name = primitive.replace("regularized_incomplete_beta", "betainc")
    return getattr(lax, name)(*[x + 1] * (ARGUMENTS.get(name, 1) - 1), x + (name == "acosh"))


def assert_is_plain(kernel, lanes):
    compiled = jit_for_cpu(kernel, jax.make_jaxpr(kernel)(X, X).jaxpr, fast_sums=True, lanes=lanes, blocks=64)
    expected = jax.jit(kernel)(X, X)
    for found, value in zip(compiled(X, X)[: len(expected)], expected, strict=True):
        assert_allclose(found, value, rtol=1e-11)


KERNELS = {
    "every special function": lambda x, _: [applied(name, x[0]) for name in FUNCTIONS],
    "an unread argument": lambda x, unread: [2 * x[:3]],
    "one that the compiler stops reading": lambda x, other: [jnp.where(jnp.zeros(3, bool), other[:3], x[:3])],
    "long sums and short products": lambda x, _: [x.sum(), x.max(), (m := x[:900].reshape(30, 30)) @ m, x[x.argmax()]],
    "library calls": lambda x, _: [jnp.sort(x[:9]), jnp.linalg.inv(x[:4].reshape(2, 2)), x[:3].at[1].add(1.0)],
}


@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
def test_a_kernel_of_one_lane(kernel):
    assert_is_plain(kernel, lanes=1)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_special_function_across_a_block(name):
    assert_is_plain(lambda x, _: [applied(name, x[:120])], lanes=120)
