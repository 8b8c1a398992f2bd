"""Many results from one loop, against the same arithmetic in NumPy."""

import jax
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

from jaxest.numerics.one_loop import in_one_loop

X = np.random.default_rng(0).normal(size=(2, 11))


def three_results(inputs):
    x, is_chosen = inputs
    return [lax.select(is_chosen, x, 2 * x), x > 0, 1.5]


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_floats_truths_and_constants_also_under_vmap(backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    found = jax.jit(jax.vmap(lambda x: in_one_loop(three_results, [x, x < 1], 3)))(X)
    for result, expected in zip(found, [np.where(X < 1, X, 2 * X), X > 0, np.full(X.shape, 1.5)], strict=True):
        assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("used", [0, 1], ids=["none", "one"])
def test_results_may_go_unused_after_many_shared_steps(used):
    def shared_steps(inputs):
        a, b = inputs
        for _ in range(60):
            a, b = (a + b) / 2, (a + 3 * b) / 4
        return [a, b]

    def turn(_, x):
        return sum(in_one_loop(shared_steps, [x[0], x[1]], 2)[:used], x)

    assert_allclose(jax.jit(lambda x: lax.fori_loop(0, 1, turn, x))(X), X + used * shared_steps(X)[0])
