"""Figures are held to 4 of the study's own Monte Carlo errors, which are themselves checked against formulas."""

import pickle
from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions import constraints
from scipy import stats

import jaxest as jx
from jaxest.engine import threads
from jaxest.engine.status import EstimationWarning
from jaxest.studies.simulated import _blocks

pytestmark = pytest.mark.filterwarnings("error")

UNIFORM = jx.Model(lambda theta: dist.Uniform(0, theta), {"theta": constraints.positive})
R = 20_000


def rows(table, *keys):
    return table.set_index(["estimator", *keys])


def assert_near(row, measure, expected):
    assert abs(row[measure] - expected) < 4 * row[f"{measure}_mcse"], (measure, row[measure], expected)


@pytest.fixture(scope="module")
def normal_means():
    return jx.study(
        dist.Normal,
        truth={"loc": 5.0},
        fixed={"scale": 2.0},
        n=9,
        estimators={
            "mean": lambda y: {"loc": y.mean(), "loc_se": y.std(ddof=1) / 3},
            "first": lambda y: y[0],
            "blend": lambda y: (y[0] + jnp.mean(y)) / 2,
        },
        intervals={"mean": {"wald": "wald", "t": jx.intervals.mean, "z": partial(jx.intervals.mean, sd=2.0)}},
        replications=R,
        seed=0,
    )


def test_three_unbiased_estimators_of_a_normal_mean(normal_means):
    table = rows(normal_means.summary(loss="absolute", efficiency=False).drop_duplicates("estimator"))
    for name, variance in {"mean": 4 / 9, "first": 4.0, "blend": 4 * (9 + 3) / 36}.items():
        row = table.loc[name]
        assert_near(row, "bias", 0)
        assert_near(row, "variance", variance)
        assert_near(row, "risk", np.sqrt(2 * variance / np.pi))
        assert row.bias_mcse == pytest.approx(np.sqrt(variance / R), rel=0.03)
        assert row.mse_mcse == pytest.approx(variance * np.sqrt(2 / R), rel=0.06)
        assert (row.used, row.converged, row.replications, row.truth) == (R, R, R, 5.0)


def test_the_normal_quantile_undercovers_at_nine_observations(normal_means):
    table = rows(normal_means.summary(efficiency=False), "interval").loc["mean"]
    for method, expected in {"wald": 0.914342, "t": 0.95, "z": 0.95}.items():
        assert_near(table.loc[method], "coverage", expected)
        assert_near(table.loc[method], "too_low", (1 - expected) / 2)
    assert table.width["z"] == pytest.approx(2 * 1.959964 * 2 / 3)
    assert_near(table.loc["t"], "mean_se", 2 / 3 * stats.chi(8).mean() / np.sqrt(8))
    studentized = normal_means.to_frame("mean").query("interval == 't'").studentized
    assert stats.kstest(studentized, stats.t(8).cdf).pvalue > 1e-4


def test_paired_comparison(normal_means):
    row = rows(normal_means.compare("mean")).loc["first"]
    assert_near(row, "relative_efficiency", 1 / 9)
    assert_near(row, "risk_difference", 4 - 4 / 9)
    # The ratio of two mean squares whose correlation is ρ² = 1/9 has relative variance 4(1 − ρ²)/R.
    assert row.relative_efficiency_mcse == pytest.approx(np.sqrt(4 * 8 / 9 / R) / 9, rel=0.1)


def test_estimators_of_a_uniform_end_over_a_grid():
    estimators = {"twice": lambda y: 2 * y.mean(), "max": np.max, "scaled": lambda y: (len(y) + 1) / len(y) * y.max()}
    study = jx.study(UNIFORM, truth={"theta": [1.0, 3.0]}, n=[5, 50], estimators=estimators, replications=4_000, seed=1)
    table = rows(study.summary(efficiency=False), "true_theta", "n")
    misses = rows(study.consistency(0.1), "true_theta", "n")
    for theta, n in [(1.0, 5), (1.0, 50), (3.0, 5), (3.0, 50)]:
        assert_near(table.loc["twice", theta, n], "variance", theta**2 / (3 * n))
        assert_near(table.loc["max", theta, n], "bias", -theta / (n + 1))
        assert_near(table.loc["scaled", theta, n], "variance", theta**2 / (n * (n + 2)))
        assert_near(misses.loc["max", theta, n], "probability", (1 - 0.1 / theta) ** n)
    y = study.replay(7, point=-1).data
    running = study.running(7, sizes=[5, 50]).query("estimator == 'max'")
    assert running.estimate.tolist() == [y[:5].max(), y.max()]


def test_the_bound_does_not_apply_to_a_moving_support():
    study = jx.study(UNIFORM, truth={"theta": 1.0}, n=5, estimators={"max": np.max}, replications=10, seed=0)
    assert study.summary()[["bound", "efficiency"]].isna().all(axis=None)
    assert "support depends on" in study.bound_notes[0]


def test_efficiency_of_exponential_estimators():
    n, rate = 12, 2.0
    estimators = {
        "mle": lambda y: {"rate": 1 / y.mean(), "mean": y.mean()},
        "corrected": lambda y: {"rate": (n - 1) / y.sum()},
    }
    options = {"derive": {"mean": lambda rate: 1 / rate}, "replications": R, "seed": 0}
    table = rows(
        jx.study(dist.Exponential, truth={"rate": rate}, n=n, estimators=estimators, **options).summary(), "term"
    )
    assert table.bound["mle", "mean"] == pytest.approx(1 / rate**2 / n)
    assert_near(table.loc["mle", "mean"], "efficiency", 1)
    assert_near(table.loc["mle", "rate"], "bias", rate / (n - 1))
    assert_near(table.loc["corrected", "rate"], "variance", rate**2 / (n - 2))
    assert_near(table.loc["corrected", "rate"], "efficiency", (n - 2) / n)


def test_two_divisors_for_a_normal_variance():
    estimators = {"n": lambda y: {"v": y.var()}, "n - 1": lambda y: {"v": y.var(ddof=1)}}
    options = {"derive": {"v": lambda scale: scale**2}, "replications": R, "seed": 0}
    table = rows(jx.study(dist.Normal, truth={"loc": 1, "scale": 2}, n=8, estimators=estimators, **options).summary())
    assert_near(table.loc["n"], "bias", -4 / 8)
    assert_near(table.loc["n - 1"], "variance", 2 * 16 / 7)
    assert_near(table.loc["n - 1"], "efficiency", 1 - 1 / 8)


def test_a_log_density_is_simulated_by_inversion():
    shifted = jx.Model(
        lambda y, theta: jnp.where(y > theta, theta - y, -jnp.inf),
        {"theta": constraints.real},
        support=constraints.real,
    )
    study = jx.study(shifted, truth={"theta": 2.0}, n=10, estimators={"mean": np.mean}, replications=2_000, seed=0)
    assert_near(study.summary(efficiency=False).iloc[0], "bias", 1)


def test_a_generator_makes_a_misspecified_truth():
    expected = (9 - 3) / 10 + 2 / 9  # Var S² = (μ₄ − 3μ₂²)/n + 2μ₂²/(n − 1), for an exponential.
    for generator in (lambda rng, n, v: rng.exponential(v, n), lambda rng, size, v: rng.exponential(v, size)):
        options = {"n": 10, "estimators": {"s2": partial(np.var, ddof=1)}, "replications": R, "seed": 0}
        row = jx.study(None, truth={"v": 1.0}, generator=generator, **options).summary().iloc[0]
        assert_near(row, "variance", expected)
        assert np.isnan(row.bound)


def test_covariates_and_censoring_reach_a_plain_function():
    model = jx.Model(lambda x, rate: dist.Exponential(rate * x), {"rate": constraints.positive})
    study = jx.study(
        model,
        truth={"rate": 0.5},
        n=[400],
        covariates=lambda n: {"x": np.linspace(1, 2, n)},
        censoring=jx.censoring.TypeII(200),
        estimators={"rate": lambda y, x, right_censored: ((~right_censored).sum() - 1) / (x @ y)},
        replications=2_000,
        seed=0,
    )
    row = study.summary(efficiency=False).iloc[0]  # rate × Σxy is gamma with shape 200.
    assert_near(row, "bias", 0)
    assert_near(row, "variance", 0.25 / 198)


def test_a_truth_from_a_prior_gives_the_bayes_risk():
    estimators = {"bayes": lambda y: y.sum() / 5, "mean": np.mean}
    options = {"fixed": {"scale": 1.0}, "n": 4, "estimators": estimators, "replications": 5_000, "seed": 0}
    table = rows(jx.study(dist.Normal, truth={"loc": dist.Normal()}, **options).summary(efficiency=False))
    assert_near(table.loc["bayes"], "mse", 1 / 5)
    assert_near(table.loc["mean"], "mse", 1 / 4)
    hypotheses = jx.study(dist.Normal, truth={"loc": {0: 0.8, 5: 0.2}}, **options)
    assert_near(rows(hypotheses.summary(efficiency=False)).loc["bayes"], "bias", -0.2)


def test_failures_are_counted_once_and_can_be_replayed():
    def fragile(y):
        if y[0] > 0.75:
            raise ArithmeticError("too large")
        return y[0]

    with pytest.warns(EstimationWarning, match="ArithmeticError: too large") as caught:
        study = jx.study(UNIFORM, truth={"theta": 1.0}, n=2, estimators={"f": fragile}, replications=1_000, seed=0)
    assert len(caught) == 1
    row, frame = study.summary(efficiency=False).iloc[0], study.to_frame()
    assert row.used + row.not_converged == 1_000
    assert abs(row.not_converged - 250) < 4 * np.sqrt(1_000 * 3 / 16)
    assert_near(row, "bias", 0.375 - 1)
    assert_near(study.consistency(5.0).iloc[0], "probability", 0.25)
    assert isinstance(study.replay(frame.estimate.isna().idxmax()).results["f"], ArithmeticError)
    last = frame.estimate.last_valid_index()
    assert study.replay(last).data[0] == frame.estimate[last]


def test_the_seed_alone_sets_the_datasets(monkeypatch):
    run = partial(jx.study, dist.Poisson, truth={"rate": 3.0}, n=5, replications=700)
    first = run(estimators={"mean": np.mean})
    monkeypatch.setattr(threads, "core_count", lambda: 1)
    second = run(estimators={"max": np.max, "mean": np.mean}, seed=first.seed)
    assert first.to_frame().equals(second.to_frame("mean"))
    assert not first.to_frame().equals(run(estimators={"mean": np.mean}, seed=0).to_frame())


def test_a_block_travels_as_seeds():
    cloudpickle = pytest.importorskip("cloudpickle")
    study = jx.study(UNIFORM, truth={"theta": 1.0}, n=100, estimators={"f": lambda y: y[3]}, replications=4_000, seed=0)
    block = _blocks(study.points[0], 0, study.procedures, 4_000, 0)[0]
    message = cloudpickle.dumps(block)
    assert len(message) < 20_000
    found = pickle.loads(message).run()[1]["f"].params["theta"]
    assert np.array_equal(found, study.estimates[0]["f"].params["theta"][: block.count])


def test_the_overview_escapes_names():
    study = jx.study(UNIFORM, truth={"theta": 1.0}, n=2, estimators={"<b>": np.max}, replications=10, seed=0)
    assert "10 replications" in repr(study)
    assert "&lt;b&gt;" in study._repr_html_()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"truth": {"loc": 0.0}}, "parameters are"),
        ({"truth": {"loc": 0.0, "scale": [1.0, -1.0]}}, "must be among"),
        ({"n": [5, 2.5]}, "n=2.5"),
        ({"replications": 10**10}, "the limit is"),
        ({"level": 95}, "level=95"),
        ({"estimators": [np.mean]}, "dict of functions"),
        ({"estimators": {"mean": np.mean}}, "bare value"),
        ({"estimators": {"mean": lambda y: {"mu": y.mean()}}}, "returns 'mu'"),
        ({"estimators": {"mean": lambda y: {"loc": y}}}, "shape"),
        ({"estimators": {"mle": lambda m, d: jx.fit(m, d)}}, r"name its arguments \(model, data\)"),
        ({"intervals": {"other": "wald"}}, "intervals names 'other'"),
        ({"intervals": "profile"}, "no interval method 'profile'"),
        ({"covariates": {"x": np.ones(3)}}, "function of n"),
        ({"generator": lambda rng, n: rng.random(n + 1)}, "were wanted"),
    ],
)
def test_a_faulty_design_is_refused(options, message):
    sound = {"truth": {"loc": 0.0, "scale": 1.0}, "n": 5, "estimators": {"mean": lambda y: {"loc": y.mean()}}}
    with pytest.raises((ValueError, TypeError), match=message):
        jx.study(dist.Normal, **sound | options)
