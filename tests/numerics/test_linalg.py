"""Blocks of small symmetric systems, against LAPACK."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxest.numerics.linalg import solve_positive


def solve(matrices, vectors):
    answer = jax.jit(solve_positive)(np.moveaxis(matrices, 0, -1), vectors.T)
    return jax.tree.map(lambda x: np.moveaxis(np.asarray(x), -1, 0), answer)


@pytest.mark.parametrize("size", [1, 3, 12])
def test_positive_systems_in_any_units(size):
    rng = np.random.default_rng(0)
    factors, vectors = rng.normal(size=(5, size, 3 * size)), rng.normal(size=(5, size))
    matrices, units = factors @ factors.swapaxes(1, 2), 10.0 ** rng.integers(-30, 30, size=(5, size))
    squared = units[:, :, None] * units[:, None, :]
    answer = solve(matrices * squared, vectors * units)
    assert answer.is_positive.all()
    assert_allclose(answer.solution * units, np.linalg.solve(matrices, vectors[..., None])[..., 0], rtol=1e-10)
    assert_allclose(answer.inverse * squared, np.linalg.inv(matrices), rtol=1e-10)
    assert_allclose(np.prod(answer.pivots / units**2, axis=1), np.linalg.det(matrices), rtol=1e-10)


def test_other_systems_are_flagged_and_still_point_uphill():
    rng = np.random.default_rng(1)
    indefinite, singular = np.array([[1.0, 2, 0], [2, 1, 0], [0, 0, 1]]), np.outer([1.0, 2, 3], [1.0, 2, 3])
    vectors = rng.normal(size=(5, 3))
    answer = solve(np.stack([indefinite, singular, -np.eye(3), np.zeros((3, 3)), np.eye(3)]), vectors)
    assert answer.is_positive.tolist() == [False, False, False, False, True]
    assert np.all(np.sum(answer.solution * vectors, axis=1) > 0)
    assert_allclose(answer.solution[-1], vectors[-1])
