import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.random import default_rng, normal
from scipy import stats

import jaxest as jx
from jaxest.model.fingerprint import fingerprint, jitted, remembered


class Settings:
    scale = 1.0


class OwnFamily(Settings, dist.Normal):
    pass


def imports_inside(y):
    import os

    return y * len(os.environ)


@pytest.mark.parametrize(
    "holding",
    [
        lambda x: lambda y: jnp.mean(y) * x,
        lambda x: lambda y, scales=np.full(3, x): y * scales,  # noqa: B008
        lambda x: functools.partial(np.quantile, q=x),
        lambda x: functools.wraps(jnp.mean)(lambda y: x),
        lambda x: {"prior": dist.LogNormal(0, x)},
        lambda x: jx.Param(dist.constraints.interval(0, x)),
        lambda x: jx.Model(lambda loc: dist.Normal(loc, x), {"loc": jx.Param()}),
    ],
)
def test_keys_are_equal_exactly_when_the_contents_are(holding):
    assert fingerprint(holding(0.5)) == fingerprint(holding(0.5)) != fingerprint(holding(0.75))


@pytest.mark.parametrize(
    "function",
    [
        lambda y: y * Settings.scale,
        lambda y: y + normal(),
        lambda y: y + default_rng().normal(),
        lambda y: y + stats.norm.rvs(),
        lambda y: y + np.loadtxt("offsets.txt"),
        np.frompyfunc(abs, 1, 1),
        imports_inside,
        OwnFamily,
    ],
)
def test_what_can_change_unseen_has_no_key(function):
    assert fingerprint(function) is None


def test_a_tracer_has_no_key():
    keys = []
    jax.make_jaxpr(lambda x: keys.append(fingerprint(lambda: x)))(1.0)
    assert keys == [None]


def test_an_answer_is_reused_only_under_the_same_key_and_details():
    code = object()
    first = remembered(code, (1,), object)
    assert remembered(code, (1,), object) is first
    assert remembered(code, (2,), object) is not first
    assert remembered(None, (1,), object) is not remembered(None, (1,), object)


def test_a_shared_compilation_traces_the_model_that_calls_it():
    def times(factor):
        return jx.Model(lambda y, loc: y * factor[0], {"loc": jx.Param()})

    log_density = lambda model, y: model.log_density(y.mean(), {"loc": 0.0})
    changed = np.array([2.0])
    assert jitted(log_density, times(changed))(np.ones(1)) == 2
    changed[0] = 3.0
    assert jitted(log_density, times(changed))(np.ones(1)) == 3
    assert jitted(log_density, times(np.array([2.0])))(np.ones(2)) == 2
