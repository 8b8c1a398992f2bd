"""The route for data on an accelerator, taken on CPU devices that are declared to be accelerators."""

import os
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.distributions import constraints
from numpyro.infer.util import log_density
from scipy import stats

import jaxest as jx
from jaxest.distributions import catalogue
from jaxest.model import devices, sampling
from jaxest.model.datasets import Y, as_datasets
from jaxest.model.simulation import checked_values, design_for, redraw

RNG = np.random.default_rng(0)
TIMES = RNG.exponential(2.0, size=(600, 30))
WEIGHTS = RNG.integers(0, 4, TIMES.shape)
GAPS = np.where(WEIGHTS == 0, np.nan, TIMES)
RATE = {"rate": constraints.positive}
PRIOR = {"rate": dist.Gamma(2.0, 1.0)}
EXPOSED = jx.Model(lambda x, rate: dist.Exponential(rate * x), RATE)


@pytest.fixture
def fetched(monkeypatch):
    """Declare the CPU an accelerator, and list the size of each array that then comes to the host with rows of 30."""
    sizes, kind = [], type(jnp.zeros(1))

    def fetch(array, *arguments, own=kind.__array__, **options):
        sizes.extend([array.size] * (array.shape[1:2] in ((30,), (32,)) or array.shape[-1:] == (30,)))
        return own(array, *arguments, **options)

    def no_view(array, flags):
        raise BufferError

    monkeypatch.setattr(devices, "is_accelerator", lambda device: True)
    monkeypatch.setattr(kind, "__array__", fetch)
    if sys.version_info >= (3, 12):  # Before, NumPy's own view of a CPU array cannot be intercepted.
        monkeypatch.setattr(kind, "__buffer__", no_view)
        np.isnan(jnp.asarray(TIMES))
        assert sizes.pop() == TIMES.size
    return sizes


def test_a_cpu_array_is_viewed_by_numpy():
    y = jnp.asarray(TIMES)
    assert np.shares_memory(as_datasets(y, 0).columns[Y], np.asarray(y))


CLEAN_FITS = {
    "bare": lambda put: (dist.Exponential, put(TIMES)),
    "one dataset": lambda put: (dist.Exponential, put(TIMES[0])),
    "two batch axes": lambda put: (dist.Exponential, put(TIMES.reshape(20, 30, 30).astype(np.float32))),
    "bfloat16": lambda put: (dist.Exponential, put(TIMES.astype(jnp.bfloat16))),
    "weights": lambda put: (dist.Exponential, jx.Data(put(TIMES), weights=put(WEIGHTS))),
    "weights on the host": lambda put: (dist.Exponential, jx.Data(put(TIMES), weights=WEIGHTS)),
    "missing": lambda put: (dist.Exponential, jx.Data(put(GAPS), missing="drop")),
    "masks": lambda put: (dist.Exponential, jx.Data(put(TIMES), right_censored=put(WEIGHTS == 0))),
    "flags": lambda put: (dist.Exponential, jx.Data(put(TIMES), right_censored=put(1.0 * (WEIGHTS == 0)))),
    "ends": lambda put: (dist.Exponential, jx.Data.intervals(put(TIMES), put(np.where(WEIGHTS, TIMES, np.inf)))),
    "covariates": lambda put: (EXPOSED, jx.Data(put(TIMES), {"x": put(WEIGHTS + 1)})),
    "a search for starts": lambda put: (jx.Model(lambda y, rate: jnp.log(rate) - rate * y, RATE), put(TIMES)),
    "the model's start": lambda put: (
        jx.Model(lambda rate: dist.Exponential(rate), RATE, start=lambda y: {"rate": 1 / jnp.median(y)}),
        put(TIMES),
    ),
    "walls": lambda put: (dist.Uniform, put(TIMES)),
}


@pytest.mark.filterwarnings("ignore:.*BOUNDARY")
@pytest.mark.parametrize("case", CLEAN_FITS.values(), ids=CLEAN_FITS)
def test_a_clean_fit_fetches_no_data(fetched, case):
    expected, found = jx.fit(*case(np.asarray)), jx.fit(*case(jnp.asarray))
    assert isinstance(found.problem.datasets.columns[Y], devices.DeviceColumn)
    for name in ("params", "se", "status", "loglik", "n_obs"):
        jax.tree.map(lambda x, y: assert_allclose(x, y, rtol=1e-12), getattr(found, name), getattr(expected, name))
    assert not fetched


def test_only_the_datasets_at_fault_are_fetched(fetched):
    y = TIMES.copy()
    y[7, 3], y[500, 29] = np.nan, -1.0
    with pytest.warns(jx.EstimationWarning):
        expected, found = jx.fit(dist.Exponential, y), jx.fit(dist.Exponential, jnp.asarray(y))
    assert_array_equal(found.status, expected.status)
    assert [found.reason(k) for k in (7, 500)] == [expected.reason(k) for k in (7, 500)]
    assert 0 < max(fetched) <= 2 * 30


def test_a_wrong_flag_is_named(fetched):
    with pytest.raises(ValueError, match=r"right_censored\[1, 2\] = 2 is not a flag"):
        as_datasets(jx.Data(TIMES, right_censored=jnp.zeros(TIMES.shape, int).at[1, 2].set(2)), 0)


def test_a_column_reads_as_a_numpy_array(fetched):
    some = np.array([5, 599, 5, 0])
    column = as_datasets(jnp.asarray(TIMES), 0).take(some).columns[Y]
    for read in (np.asarray, np.ravel, lambda x: x[-1], lambda x: x[1:3], lambda x: x[:, :2], lambda x: (x > 1).sum()):
        assert_array_equal(read(column), read(TIMES[some]), strict=True)
    assert_array_equal(pickle.loads(pickle.dumps(column)), TIMES[some], strict=True)
    assert max(fetched) <= TIMES[some].size


@pytest.mark.parametrize(
    "use",
    [
        lambda y: jx.fit(dist.Exponential, y).interval(0.95, method="profile")["rate"],
        lambda y: jx.fit(dist.Exponential, y).bootstrap(20, seed=0).se["rate"],
        lambda y: jx.fit(dist.Exponential, y).bootstrap(20, method="parametric", seed=0).se["rate"],
        lambda y: jx.posterior(dist.Exponential, y, prior=PRIOR, method="quadrature").params["rate"],
        lambda y: jx.intervals.mean(y),
        lambda y: jx.Data(y).y,
    ],
)
def test_other_methods_agree_with_the_host(fetched, use):
    assert_allclose(use(jnp.asarray(TIMES[:3])), use(TIMES[:3]), rtol=1e-12)


def test_a_traced_numpyro_model_observes_such_data(fetched):
    y, x = jnp.asarray(TIMES[0]), jnp.ones(30)
    model = lambda rate: EXPOSED.observe("y", jx.Data(y, {"x": x}), rate=rate)
    found = jax.jit(lambda rate: log_density(model, (rate,), {}, {})[0])(0.5)
    assert found == pytest.approx(stats.expon(scale=2).logpdf(TIMES[0]).sum())


ON_ANOTHER_DEVICE = """
import jax, numpy as np, numpyro.distributions as dist
import jaxest as jx
from jaxest.model import devices

devices.is_accelerator = lambda device: True
y = np.random.default_rng(0).exponential(size=(5_000, 20))
_, second, third = jax.local_devices()
data = jx.Data(jax.device_put(y, second), weights=jax.device_put(np.full(y.shape, 2), third))
fit = jx.fit(dist.Exponential, data)
np.testing.assert_allclose(fit.params["rate"], 1 / y.mean(axis=1), rtol=1e-12)
assert {column.gathered().device for column in fit.problem.datasets.columns.values()} == {second}
"""


def test_data_are_fitted_on_the_device_of_the_response():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    subprocess.run([sys.executable, "-c", ON_ANOTHER_DEVICE], env=environment, check=True)


def study(**options):
    options = {"estimators": {"mle": jx.fit}, "intervals": "wald", "replications": 600, "seed": 0} | options
    return jx.study(dist.Exponential, truth={"rate": 0.5}, n=30, **options)


def test_a_study_fetches_no_data_and_can_be_replayed(fetched):
    found = study()
    assert not fetched
    rates = found.estimates[0]["mle"].params["rate"]
    assert len(set(rates)) == 600
    assert stats.kstest(30 / rates, stats.gamma(30, scale=2).cdf).pvalue > 1e-4
    assert rates[345] == pytest.approx(1 / found.replay(345).data.mean())
    again = study(estimators={"plain": lambda y: 1 / jnp.mean(y)}, intervals=None)
    assert_allclose(again.estimates[0]["plain"].params["rate"], rates, rtol=1e-9)


def test_a_study_is_replayed_alike_without_the_accelerator(fetched, monkeypatch):
    found = study()
    data = found.replay(5).data
    monkeypatch.undo()
    assert_array_equal(found.replay(5).data, data)
    assert not np.array_equal(study().replay(5).data, data)


def drawn(model, truth, on_device, truncation=None):
    model, design = design_for(model, truth, 30, (600,), truncation=truncation)
    values = checked_values(model, truth, (), "truth")
    return redraw(model, values, design, np.random.default_rng(0), None, on_device).columns[Y]


SCALAR_FAMILIES = sorted((family for family in sampling.SOUND_IN_JAX if not catalogue.event_ndim(family)), key=str)


@pytest.mark.parametrize("family", SCALAR_FAMILIES, ids=lambda family: family.__name__)
def test_jax_draws_what_numpy_does(fetched, family):
    truth = {
        name: [0.2, 0.3, 0.5] if constraint.event_dim else 0.3 + 0.4 * k
        for k, (name, constraint) in enumerate(catalogue.signature(family).items())
    }
    found, expected = drawn(family, truth, True), drawn(family, truth, False)
    assert isinstance(found, devices.DeviceColumn)
    assert stats.ks_2samp(np.ravel(found), np.ravel(expected), method="asymp").pvalue > 1e-5


def test_truncated_draws_stay_on_the_device(fetched):
    y = drawn(dist.Exponential, {"rate": 0.5}, True, (0.2, 6.0))
    assert not fetched
    assert stats.kstest(np.ravel(y), stats.truncexpon(2.9, 0.2, 2).cdf).pvalue > 1e-4


def test_an_unsound_sampler_is_left_to_numpy(fetched):
    assert_array_equal(drawn(dist.Poisson, {"rate": 1e8}, True), drawn(dist.Poisson, {"rate": 1e8}, False), strict=True)


@pytest.mark.parametrize(
    "scheme",
    [
        jx.censoring.Fixed(left=0.1, right=np.linspace(2, 3, 30)),
        jx.censoring.TypeII(20),
        jx.censoring.Random(dist.Uniform(0, 5)),
        jx.censoring.Inspections([1, 2, 3]),
    ],
)
def test_censoring_stays_on_the_device(fetched, scheme):
    found, expected = (scheme.record(y, np.random.default_rng(0)) for y in (jnp.asarray(TIMES), TIMES))
    assert not fetched
    assert all(isinstance(column, jax.Array) for column in found.values())
    jax.tree.map(assert_array_equal, found, expected)
