"""Compiled code is reused whenever it can be, and never when it would be stale."""

from collections import UserDict
from types import SimpleNamespace

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.distributions import constraints

import jaxest as jx
from jaxest.engine.blocks import padded_length
from jaxest.engine.problem import Problem

Y = np.random.default_rng(0).exponential(2.0, size=(9_000, 30))
PARAMS = {"rate": constraints.positive}


@pytest.fixture
def compilations():
    events = []

    def record(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(record)
    jax.jit(lambda x: x + 1)(0.0)
    assert events, "The listener must see a compilation, or the tests that count them would pass unseen."
    events.clear()
    yield events
    jax.monitoring.unregister_event_duration_listener(record)


def test_another_batch_size_or_a_nearby_length_compiles_nothing(compilations):
    jx.fit(dist.Exponential, Y[:3]), jx.fit(dist.Exponential, Y[0])
    compilations.clear()
    batches = Y[:1], Y[:129], Y, Y[:50, :27], Y[:12].reshape(3, 4, 30), Y[:5].astype(np.float32), Y.T[:7, :25]
    for y in (*batches, Y[1, :27]):
        assert_allclose(jx.fit(dist.Exponential, y).params["rate"], 1 / y.mean(axis=-1, dtype=float), rtol=1e-9)
    assert not compilations


def test_a_reason_an_expected_covariance_or_an_exact_study_asked_for_again_compiles_nothing(compilations):
    def ask(bad):
        with pytest.raises(ValueError, match=rf"y\[30\] = {bad} is outside .* numbers >= 0"):
            jx.fit(dist.Exponential, np.append(Y[0], bad))
        jx.fit(dist.Exponential, Y[0], covariance="expected")
        coin = jx.Model(lambda probs: dist.Bernoulli(probs), {"probs": constraints.unit_interval})
        jx.exact_study(coin, truth={"probs": 0.3}, n=3, estimators={"share": np.mean})

    ask(-1.5)
    compilations.clear()
    ask(-2.5)
    assert not compilations


@pytest.mark.parametrize("settings", [{"unit": 1.0}, UserDict(unit=1.0)], ids=["known by its code", "by its trace"])
def test_a_model_made_again_compiles_nothing(compilations, settings):
    model = lambda: jx.Model(lambda rate: dist.Exponential(rate * settings["unit"]), PARAMS)
    jx.fit(model(), Y[:3])
    compilations.clear()
    jx.fit(model(), Y[3:9])
    assert not compilations


def test_a_closed_over_value_that_changes_is_never_stale():
    number, array, settings = 1.0, np.ones(2), SimpleNamespace(unit=1.0)
    plain = jx.Model(lambda rate: dist.Exponential(rate * number * array[1]), PARAMS)
    opaque = jx.Model(lambda rate: dist.Exponential(rate * settings.unit), PARAMS)

    def assert_rate_is(model, rate):
        found = Problem.of(model, Y[0]).local(np.zeros((1, 1))).value
        assert found == pytest.approx(30 * np.log(rate) - rate * Y[0].sum())

    assert_rate_is(plain, 1.0)
    number = 2.0
    assert_rate_is(plain, 2.0)
    array[1] = 3.0
    assert_rate_is(plain, 6.0)
    assert_rate_is(opaque, 1.0)
    settings.unit = 5.0
    assert_rate_is(opaque, 5.0)


@pytest.mark.parametrize(("is_ragged", "most_buckets", "most_waste"), [(False, 110, 1.34), (True, 7, 4)])
def test_buckets_are_few_and_waste_little(is_ragged, most_buckets, most_waste):
    lengths = np.arange(1, 100_001)
    padded = np.array([padded_length(n, is_ragged) for n in lengths.tolist()])
    assert np.all(padded >= lengths)
    assert len(set(padded)) <= most_buckets
    assert np.max((padded / lengths)[48:]) <= most_waste
