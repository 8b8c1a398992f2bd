"""Maxima at order statistics and other corners: found without the general search, and never wrongly."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions import constraints
from scipy import optimize

import jaxest as jx
from jaxest import Status
from jaxest.engine import corners, maximum, shortcuts
from jaxest.engine.problem import Problem

pytestmark = pytest.mark.filterwarnings("ignore::jaxest.EstimationWarning")

REAL, POSITIVE = constraints.real, constraints.positive
Y = 1 + np.random.default_rng(0).exponential(size=(40, 20))


@pytest.fixture
def no_general_search(monkeypatch):
    monkeypatch.setattr(maximum, "_by_climbing", lambda *_: pytest.fail("Some dataset needed the general search."))


def held(model, data=Y):
    plan = corners.plan_for(Problem.of(model, data).objective)
    return plan and plan.is_held.tolist()


def settled(model, data):
    problem = Problem.of(model, data)
    count, size = problem.datasets.count, problem.space.size
    outcome = shortcuts._by_order_statistics(problem, np.arange(count), np.full((count, size), np.nan))
    return outcome.status != Status.NOT_CONVERGED


def test_the_graph_says_which_coordinates_to_hold():
    assert (held(dist.Uniform), held(dist.Pareto), held(dist.Laplace)) == ([True, True], [True, False], [True, False])
    shared = jx.Model(lambda mid, half: dist.Uniform(mid - half, mid + half), {"mid": REAL, "half": POSITIVE})
    vanishing = jx.Model(lambda y, low: jnp.where(y > low, jnp.log(y - low) - (y - low), -jnp.inf), {"low": REAL})
    cusp = jx.Model(lambda y, loc: -jnp.sqrt(jnp.abs(y - loc)), {"loc": REAL})
    assert not any(map(held, (dist.Normal, shared, vanishing, cusp)))


def test_medians_of_tied_and_of_wild_data(no_general_search):
    rng = np.random.default_rng(1)
    y = np.vstack([rng.integers(-3, 4, (30, 20)), rng.standard_cauchy((30, 20)) ** 3, 1e-30 * Y, 1e6 + Y])
    fit, median = jx.fit(dist.Laplace, y), np.median(y, axis=1)
    scale = np.abs(y - median[:, None]).mean(axis=1)
    np.testing.assert_allclose(fit.params["loc"], median, rtol=1e-14)
    np.testing.assert_allclose(fit.params["scale"], scale, rtol=1e-8)
    np.testing.assert_allclose(fit.loglik, -20 * (1 + np.log(2 * scale)), rtol=1e-9)


def test_a_weighted_quantile(no_general_search):
    model = jx.Model(lambda y, q: (y - q) * ((y < q) - 0.25), {"q": REAL})
    weights = np.random.default_rng(2).integers(0, 3, Y.shape)
    fit = jx.fit(model, jx.Data(np.where(weights > 0, Y, np.nan), weights=weights))
    expected = [
        np.quantile(np.repeat(y, w), 0.25, method="averaged_inverted_cdf") for y, w in zip(Y, weights, strict=True)
    ]
    np.testing.assert_allclose(fit.params["q"], expected, rtol=1e-14)


def test_the_slope_chooses_between_two_walls(no_general_search):
    y = [2 + np.random.default_rng(n).random(n) for n in (1, 5, 30)]
    fit = jx.fit(jx.Model(lambda low: dist.Uniform(low, 2 * low), {"low": POSITIVE}), y)
    assert (fit.status == Status.BOUNDARY).all()
    np.testing.assert_allclose(fit.params["low"], [own.max() / 2 for own in y], rtol=1e-14)


def test_doubtful_datasets_are_left_to_the_general_search():
    weights = np.ones((5, 20))
    weights[1, 3], weights[2] = -1, 0
    y = np.vstack([Y[:3], np.full(20, 3.7), np.r_[np.nan, Y[0, 1:]]])
    assert settled(dist.Uniform, jx.Data(y, weights=weights)).tolist() == [True, False, False, False, False]


def test_a_wall_that_does_not_bind_is_no_answer():
    model = jx.Model(lambda y, loc: jnp.where(y >= loc - 1, -((y - loc) ** 2), -jnp.inf), {"loc": REAL})
    binds = Y.mean(axis=1) > Y.min(axis=1) + 1
    assert 0 < binds.sum() < len(Y)
    np.testing.assert_array_equal(settled(model, Y), binds)


def test_a_jump_is_not_taken_for_a_kink():
    model = jx.Model(lambda y, loc: jnp.where(y > loc, 3 + loc - y, y - loc), {"loc": REAL})
    assert held(model) and not settled(model, Y).any()


def test_a_median_that_other_parameters_tilt_is_no_answer():
    assert held(dist.AsymmetricLaplace) and not settled(dist.AsymmetricLaplace, Y).any()


def test_uniform_data_far_from_zero_are_no_pole():
    fit = jx.fit(dist.Uniform, 1e11 + Y)
    assert (fit.status == Status.BOUNDARY).all()
    np.testing.assert_array_equal(fit.params["high"], 1e11 + Y.max(axis=1))
    np.testing.assert_allclose(fit.loglik, -20 * np.log(np.ptp(1e11 + Y, axis=1)), atol=1e-5)
    assert np.isin(jx.fit(dist.Uniform, 1e12 + Y).status, [Status.BOUNDARY, Status.NOT_CONVERGED]).all()


def test_a_flat_top_that_ends_at_a_censored_value_has_its_midpoint():
    y = np.array([1.35401004, 1.30711114, 2.49221941, 1.0370042, 1.13533081, 2.03019811, 1.77454822, 2.73767851])
    units, weights = np.arange(1, 41), np.ones((40, 8))
    weights[-1] = 0.015 * (y == y[0])  # One light row has no maximum, though its likelihood rises slowly.
    fit = jx.fit(dist.Laplace, jx.Data(np.outer(units, y), weights=weights, right_censored=np.tile(y == y[6], (40, 1))))
    assert fit.status.tolist() == 39 * [Status.CONVERGED] + [Status.NO_MAXIMUM]
    np.testing.assert_allclose(fit.params["loc"][:-1], units[:-1] * (y[0] + y[6]) / 2, rtol=1e-6)


def test_a_frontier_far_from_zero_is_found_or_left_open():
    def log_density(y, x, a, b, rate):
        return jnp.where(y >= a + b * x, jnp.log(rate) - rate * (y - a - b * x), -jnp.inf)

    X = np.column_stack([np.ones(20), np.linspace(-1, 2, 20)])
    lines = np.array([optimize.linprog(-X.sum(axis=0), X, y, bounds=(None, None)).x for y in Y])
    model = jx.Model(log_density, {"a": REAL, "b": REAL, "rate": POSITIVE})
    for offset, share in (-1e6, 1), (1e9, 0.9):  # At 1e9, floats are too coarse to verify them all.
        fit = jx.fit(model, jx.Data(offset + Y, shared={"x": X[:, 1]}))
        is_found = fit.status == Status.BOUNDARY
        assert is_found.mean() >= share and (fit.status[~is_found] == Status.NOT_CONVERGED).all()
        assert np.abs(1 / fit.params["rate"] - (Y - lines @ X.T).mean(axis=1)).max(where=is_found, initial=0) < 1e-4


def test_a_median_regression_reaches_the_optimum_of_linear_programming(no_general_search):
    rng = np.random.default_rng(3)
    X = np.column_stack([np.ones(25), rng.normal(size=(25, 2))])
    y = X @ [1, 2, -1] + rng.laplace(size=25)
    model = jx.Model(
        lambda X, beta, scale: dist.Laplace(X @ beta, scale), {"beta": jx.Param(shape=3), "scale": POSITIVE}
    )
    fit = jx.fit(model, jx.Data(y, covariates={"X": X}))
    dual = optimize.linprog(-y, A_eq=X.T, b_eq=np.zeros(3), bounds=(-1, 1))
    assert 25 * fit.params["scale"] == pytest.approx(-dual.fun, rel=1e-9)
