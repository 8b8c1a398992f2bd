import os
from functools import partial

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.distributions import constraints

import jaxest as jx
from jaxest.engine.threads import run_each

COUNTS = np.random.default_rng(0).poisson(4.0, (3, 5, 20)).astype(float)
PRIOR = {"rate": dist.Gamma(2.0, 1.0)}


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "silence_logs": 50}
    servers = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(**options, **servers) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def test_pieces_run_in_other_processes_in_float64_and_come_back_in_order(client):
    work = lambda task: (task, os.getpid(), jax.dtypes.canonicalize_dtype(float))
    tasks, processes, dtypes = zip(*run_each(work, range(50), "", client), strict=True)
    assert tasks == tuple(range(50))
    assert os.getpid() not in processes
    assert set(dtypes) == {np.dtype(np.float64)}


def test_a_workers_error_is_raised_here(client):
    with pytest.raises(ZeroDivisionError):
        list(run_each(lambda task: 1 / task, [2, 1, 0], "", client))


def test_a_client_must_be_a_client():
    with pytest.raises(TypeError, match=r"client='cluster' must be a dask\.distributed\.Client"):
        jx.fit(dist.Poisson, COUNTS, client="cluster")


def test_fit_of_a_lambda_keeps_each_datasets_own_values(client):
    x, y = np.linspace(1, 2, 20), COUNTS.copy()
    y[1, 2, 7] = -1
    model = jx.Model(lambda x, a, b: dist.Poisson(a * b * x), {"a": constraints.positive, "b": constraints.positive})
    b = np.arange(1.0, 16).reshape(3, 5)
    fit = partial(jx.fit, model, jx.Data(y, shared={"x": x}), fixed={"b": b}, start={"a": 4 / b})
    with pytest.warns(jx.EstimationWarning, match="1 of 15"):
        here, there = fit(), fit(client=client)
    assert_allclose(there.params["a"], np.where(y.min(axis=-1) < 0, np.nan, y.sum(axis=-1) / x.sum() / b), rtol=1e-9)
    assert_array_equal(there.cov, here.cov)
    assert_array_equal(there.status, here.status)
    assert there.reason((1, 2)) == here.reason((1, 2))


def test_refits_are_the_same(client):
    fit = jx.fit(dist.Poisson, COUNTS)
    here, there = fit.bootstrap(50, seed=1), fit.bootstrap(50, seed=1, client=client)
    assert_array_equal(there.replicates["rate"], here.replicates["rate"])


@pytest.mark.parametrize("y", [COUNTS[0, 0], COUNTS[0, :2], COUNTS], ids=["one", "few", "many"])
def test_bootstrap_is_the_same(client, y):
    bootstrap = partial(jx.bootstrap, lambda y: float(np.var(y)), y, resamples=101, seed=2)
    here, there = bootstrap(), bootstrap(client=client)
    assert_array_equal(there.replicates["statistic"], here.replicates["statistic"])
    assert_array_equal(there.interval(0.5, method="bca"), here.interval(0.5, method="bca"))


def test_nuts_draws_are_the_same(client):
    posterior = partial(jx.posterior, dist.Poisson, COUNTS[0], prior=PRIOR, seed=3)
    assert_array_equal(posterior(client=client).draws["rate"], posterior().draws["rate"])


def test_integrated_posteriors_are_the_same(client):
    posterior = partial(jx.posterior, dist.Poisson, COUNTS, prior=PRIOR, method="quadrature", seed=3)
    here, there = posterior(), posterior(client=client)
    for question in (
        lambda post: post.params["rate"],
        lambda post: post.log_marginal_likelihood,
        lambda post: post[::-1, 3].interval()["rate"],
        lambda post: post[1:, :2].draws["rate"],
        lambda post: post[2].derive(wait=lambda rate: 1 / rate).se["wait"],
    ):
        assert_allclose(question(there), question(here), rtol=1e-12)
    assert_array_equal(there.status, here.status)


def test_a_study_loses_nothing_when_a_worker_dies(client, tmp_path):
    home, tombstone = os.getpid(), tmp_path / "died"

    def generator(rng, rate, size):
        if os.getpid() != home and rng.bit_generator.seed_seq.spawn_key == (0, 5) and not tombstone.exists():
            tombstone.touch()
            os._exit(1)
        return rng.poisson(rate, size)

    options = {"truth": {"rate": 4.0}, "n": 20, "replications": 1_024, "intervals": "wald", "seed": 4}
    study = partial(jx.study, dist.Poisson, estimators={"mle": jx.fit}, generator=generator, **options)
    here, there = study().to_frame("mle"), study(client=client).to_frame("mle")
    assert tombstone.exists()
    assert len(there) == 1_024
    assert there.equals(here)
