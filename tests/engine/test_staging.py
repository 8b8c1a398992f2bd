"""The staged value, score and information are those that JAX finds for the log-density as it was written."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
import statsmodels.api as sm
from jax.scipy.special import erfc, gammaln, i0e, xlogy
from numpy.testing import assert_allclose
from numpyro.distributions import constraints

import jaxest as jx
from jaxest.engine.problem import Problem
from jaxest.engine.staging.concavity import is_concave

REAL, POSITIVE = constraints.real, constraints.positive
RNG = np.random.default_rng(0)
Y, COUNTS = RNG.gamma(3.0, 0.5, size=(3, 21)), RNG.poisson(3.0, size=(3, 21))
WEIGHTS, X = RNG.integers(0, 4, size=(3, 21)), RNG.normal(size=(3, 21, 12)) / 3


def located(function):
    return jx.Model(function, {"loc": REAL, "scale": POSITIVE})


def positive(function):
    return jx.Model(function, {"a": POSITIVE, "b": POSITIVE})


NORMAL = located(lambda y, loc, scale: -jnp.log(scale) - 0.5 * ((y - loc) / scale) ** 2)
GAMMA = positive(lambda y, a, b: jnp.log(b**a) + (a - 1) * jnp.log(y) - b * y - gammaln(a))
INVERSE_GAUSSIAN = positive(lambda y, a, b: 0.5 * jnp.log(b / y**3) - b * (y - a) ** 2 / (2 * a**2 * y))
POISSON = jx.Model(lambda y, rate: xlogy(y, rate) - rate - gammaln(y + 1), {"rate": POSITIVE})
HUBER = located(
    lambda y, loc, scale: -jnp.log(scale) - jnp.where((z := jnp.abs(y - loc) / scale) < 1, z**2 / 2, z - 0.5)
)
BUMP = located(lambda y, loc, scale: jnp.logaddexp(-y, dist.Normal(loc, scale).log_prob(y)) + jnp.sin(loc * y))
LOOKUP = jx.Model(lambda group, rates: dist.Poisson(rates[group.astype(int)]), {"rates": jx.Param(POSITIVE, shape=4)})
NAN_BRANCH = positive(lambda y, a, b: jnp.where(y > 0, jnp.log(a) - b * y, jnp.nan))
REGRESSION = jx.Model(
    lambda X, beta, size: dist.NegativeBinomial2(jnp.exp(X @ beta), size),
    {"beta": jx.Param(shape=12), "size": POSITIVE},
)
LOGITS = located(lambda x, loc, scale: dist.Bernoulli(logits=loc + scale * x))
OWN_LOGITS = located(lambda y, x, loc, scale: y * (loc + scale * x) - jax.nn.softplus(loc + scale * x))
BINARY = jx.Data(COUNTS % 2, {"x": 30 * X[..., 0]})
SPECIALS = (jnp.sin, jnp.tan, jnp.arcsin, jnp.arctan, jnp.sinh, jnp.tanh, jnp.arctanh, jnp.expm1, jnp.cbrt, erfc, i0e)
SPECIAL = located(lambda y, loc, scale: y * scale * sum(f(jax.nn.sigmoid(loc)) for f in SPECIALS))


def assert_agrees_with_jax(problem, theta, rtol=1e-10):
    datasets = problem.datasets

    def total(theta, rows):
        terms = jax.vmap(problem.objective.row, (None, None, 0))(theta, {}, rows)
        return jnp.sum(rows.get("#weights", 1.0) * terms)

    with_score = lambda theta, rows: (lambda both: (both[1], both))(jax.value_and_grad(total)(theta, rows))
    unstaged = jax.jit(jax.jacfwd(with_score, has_aux=True))
    assert problem.objective.staged is not None
    local = problem.local(theta)
    for k in range(datasets.count):
        rows = {name: x if x.dtype == bool else x.astype(float) for name, x in datasets.rows(k).items()}
        hessian, (value, score) = unstaged(theta[k], rows)
        assert np.isfinite(value)
        for found, expected in zip(local[:3], (value, score, -hessian), strict=True):
            assert_allclose(found[k], expected, rtol=0, atol=rtol * np.abs(expected).max())


@pytest.mark.parametrize(
    ("model", "data", "must_collapse"),
    [
        pytest.param(dist.Gamma, jx.Data(Y, weights=WEIGHTS), True, id="weighted gamma"),
        pytest.param(dist.Beta, Y / 9, True, id="beta"),
        pytest.param(dist.Exponential, jx.Data(Y, right_censored=Y > 2), True, id="censored exponential"),
        pytest.param(POISSON, COUNTS, True, id="own Poisson"),
        pytest.param(INVERSE_GAUSSIAN, Y, True, id="own inverse Gaussian"),
        pytest.param(GAMMA, Y, True, id="own gamma"),
        pytest.param(LOOKUP, jx.Data(COUNTS, {"group": WEIGHTS}), False, id="own lookup"),
        pytest.param(NAN_BRANCH, Y, True, id="own NaN branch"),
        pytest.param(dist.StudentT, Y, False, id="Student t"),
        pytest.param(
            dist.Weibull,
            jx.Data(Y, weights=WEIGHTS, right_censored=Y > 2, left_censored=Y < 0.8, truncation=(0.05, None)),
            False,
            id="censored and truncated Weibull",
        ),
        pytest.param(LOGITS, BINARY, False, id="logits"),
        pytest.param(OWN_LOGITS, BINARY, False, id="own logits"),
        pytest.param(SPECIAL, Y, True, id="own special functions"),
        pytest.param(dist.Cauchy, np.tile(Y**9, 200), False, id="a product too long for one float"),
        pytest.param(dist.MultivariateNormal, X[..., :2], False, id="covariance matrix"),
        pytest.param(HUBER, Y, False, id="own branches"),
        pytest.param(BUMP, Y, False, id="own mixture"),
        pytest.param(REGRESSION, jx.Data(COUNTS, {"X": X}, weights=WEIGHTS), False, id="long design"),
        pytest.param(REGRESSION, jx.Data(COUNTS, shared={"X": X[0]}), False, id="long shared design"),
    ],
)
def test_staging_changes_no_value_or_derivative(model, data, must_collapse):
    problem = Problem.of(model, data)
    assert_agrees_with_jax(problem, np.random.default_rng(1).normal(size=(3, problem.space.size)) / 2)
    if must_collapse:
        assert problem.objective.staged.is_collapsed


@pytest.mark.parametrize("model", [NORMAL, dist.Normal])
@pytest.mark.parametrize("distance", [0.3, 1e6])
def test_sufficient_statistics_do_not_cancel_far_from_zero(model, distance):
    origins = np.array([0.0, -1e5, 1e9])
    problem = Problem.of(model, Y + origins[:, None])
    assert_agrees_with_jax(problem, np.column_stack([origins + distance, np.zeros(3)]))
    assert problem.objective.staged.is_collapsed


def test_a_loop_in_the_log_density_is_differentiated():
    def newtons_root(y, variance):
        sd = jax.lax.fori_loop(0, 30, lambda _, root: (root + variance / root) / 2, 1.0 + variance)
        return -jnp.log(sd) - (y / sd) ** 2 / 2

    local = Problem.of(jx.Model(newtons_root, {"variance": POSITIVE}), Y).local(np.full((3, 1), np.log(2)))
    squares = np.sum(Y**2, axis=1) / 4
    assert_allclose(local.value, -21 * np.log(2) / 2 - squares)
    assert_allclose([local.score[:, 0], local.information[:, 0, 0]], [squares - 21 / 2, squares])


@pytest.mark.parametrize(
    ("log_density", "is_proved"),
    [
        (lambda y, a, b: y * (a + b * y) - jax.nn.softplus(a + b * y), True),
        (lambda y, a, b: jnp.where(y > 1, jax.nn.log_sigmoid(a), -((y - a - b) ** 2) / y**2), True),
        (lambda y, a, b: y * a - jnp.exp(jnp.exp(a) - b), True),
        (lambda y, a, b: -y * jnp.exp(a + b), False),  # Convex where y is negative.
        (lambda y, a, b: -jnp.exp(-jnp.exp(a) - b), False),
        (lambda y, a, b: -((y - a * b) ** 2), False),
        (lambda y, a, b: -((y - jnp.exp(a)) ** 2) - b**2, False),
        (lambda y, a, b: jnp.where(y > a, -(a**2), -(b**2)), False),
        (lambda y, a, b: jnp.where(y > a, -(b**2), -jnp.inf), False),
    ],
)
def test_concavity_is_claimed_only_where_it_holds_for_any_data(log_density, is_proved):
    objective = Problem.of(jx.Model(log_density, {"a": REAL, "b": REAL}), Y).objective
    assert is_concave(objective.staged.expression) == is_proved


def test_a_concave_log_density_is_fitted_from_the_origin_or_else_by_the_search():
    model = jx.Model(lambda y, x, a, b: y * (a + b * x) - jnp.exp(a + b * x) - gammaln(y + 1), {"a": REAL, "b": REAL})
    x = X[..., 0]
    counts = np.random.default_rng(2).poisson(np.array([[3.0], [1e4], [1e10]]) * np.exp(x))
    fit = jx.fit(model, jx.Data(counts, {"x": x}))
    expected = [
        sm.GLM(*pair, sm.families.Poisson()).fit().params for pair in zip(counts, map(sm.add_constant, x), strict=True)
    ]
    assert not fit.status.any()
    assert_allclose(np.column_stack([fit.params["a"], fit.params["b"]]), expected, rtol=1e-7)


def test_complex_numbers_and_random_keys_are_left_to_jax():
    shift = lambda: jax.random.normal(jax.random.key(0))
    for centre, expected in [
        (lambda m: m + shift(), Y[0].mean() - shift()),
        (lambda m: ((m + 1j) * 2).real, Y[0].mean() / 2),
    ]:
        model = jx.Model(lambda y, m, centre=centre: -((y - centre(m)) ** 2), {"m": REAL})
        assert jx.fit(model, Y[0], start={"m": 0.0}).params["m"] == pytest.approx(expected)
