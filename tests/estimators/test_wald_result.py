import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.distributions import constraints
from scipy import special, stats

import jaxest as jx
from jaxest.engine.status import EstimationWarning
from jaxest.estimators.wald_result import WaldResult
from jaxest.inference import targets

Z = stats.norm.isf(0.025)
COV = np.array([[0.04, 0.01, 0.0], [0.01, 0.09, 0.02], [0.0, 0.02, 0.01]])


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Given(WaldResult):
    cov: np.ndarray

    def _reason(self, flat_index):
        return "As given."


def given(shape=(), beta=(1.0, 2.0), p=0.2, cov=COV):
    spread = lambda value: np.broadcast_to(value, (*shape, *np.shape(value)))
    se = np.sqrt(np.diag(cov))
    return Given(
        params={"beta": spread(beta), "p": spread(p)},
        se={"beta": spread(se[:2]), "p": spread(se[2])},
        cov=spread(cov),
        status=np.zeros(shape, np.int8),
        batch_shape=shape,
        ranges={"beta": jx.Param(shape=2), "p": jx.Param(constraints.unit_interval)},
    )


def with_row(entry, value):
    cov = COV.copy()
    cov[entry] = cov[:, entry] = value
    return cov


def test_wald_intervals_on_both_scales():
    np.testing.assert_allclose(given().interval()["p"], [0.2 - Z * 0.1, 0.2 + Z * 0.1])
    ends = given().interval(method="wald_unconstrained")
    np.testing.assert_allclose(ends["p"], special.expit(special.logit(0.2) + np.array([-Z, Z]) * 0.1 / 0.16))
    np.testing.assert_allclose(ends["beta"].low, [1 - Z * 0.2, 2 - Z * 0.3])
    np.testing.assert_allclose(given().interval(0.975, side="upper")["p"], [0, 0.2 + Z * 0.1])
    with pytest.raises(ValueError, match="'wald', 'wald_unconstrained'"):
        given().interval(method="profile")


@pytest.mark.parametrize("shape", [(), (2, 3), (0,)])
def test_delta_method(shape):
    derived = given(shape).derive(odds=lambda p: p / (1 - p), scaled=lambda beta, p: beta * p)
    slopes = np.array([[0, 0, 1 / 0.64], [0.2, 0, 1], [0, 0.2, 2]])
    cov = np.broadcast_to(slopes @ COV @ slopes.T, (*shape, 3, 3))
    np.testing.assert_allclose(derived.params["odds"], np.full(shape, 0.25))
    np.testing.assert_allclose(derived.cov, cov)
    np.testing.assert_allclose(derived.se["scaled"][..., 1] ** 2, cov[..., 2, 2])
    np.testing.assert_allclose(derived.derive(back=lambda odds: odds / (1 + odds)).se["back"], np.full(shape, 0.1))


def test_derived_results_can_be_selected_and_shown():
    derived = given((2, 3)).derive(total=lambda beta: beta.sum())
    np.testing.assert_allclose(derived[1].cov, np.full((3, 1, 1), 0.15))
    np.testing.assert_allclose(derived[1, 2].interval()["total"].low, 3 - Z * np.sqrt(0.15))
    assert "total" in repr(derived)


def test_missing_errors_reach_only_the_functions_that_use_them():
    derived = given(beta=(1.0, np.inf), cov=with_row(1, np.nan)).derive(
        first=lambda beta: jnp.array([2.0, 0.0]) @ beta, chance=lambda beta: jax.nn.sigmoid(beta)
    )
    np.testing.assert_allclose([derived.params["first"], derived.se["first"]], [2, 0.4])
    assert derived.params["chance"][1] == 1
    np.testing.assert_array_equal(np.isnan(derived.se["chance"]), [False, True])


def test_a_fixed_parameter_adds_no_error_even_where_the_slope_is_infinite():
    result = given(p=0.0, cov=with_row(2, 0.0))
    np.testing.assert_allclose(result.derive(g=lambda beta, p: beta[0] + jnp.sqrt(p)).se["g"], 0.2)
    assert result.interval(method="wald_unconstrained")["p"] == (0, 0)


def test_a_remade_function_compiles_nothing_and_is_never_stale():
    weights, sizes = np.array([1.0, 0.0]), []
    for count in (1, 7, 3000):
        weights[0] = count
        assert (given((count,)).derive(g=lambda beta: beta @ weights).params["g"] == count).all()
        sizes.append(targets._linearise._cache_size())
    assert len(set(sizes)) == 1
    assert [given().derive(g=lambda p, k=k: k * p).params["g"] for k in (1, 2)] == [0.2, 0.4]


def test_faulty_functions_are_explained():
    with pytest.raises(ValueError, match=r"takes \['q'\].*\['beta', 'p'\]"):
        given().derive(g=lambda q: q)
    with pytest.raises(TypeError, match=r"jax\.numpy"):
        given().derive(g=lambda p: np.log(p))
    with pytest.warns(EstimationWarning, match="g is NaN at the estimate"):
        assert given().derive(g=lambda p: jnp.log(-p)).status == jx.Status.NOT_CONVERGED
