import itertools
import pickle
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxest as jx
from jaxest.engine import threads
from jaxest.engine.status import EstimationWarning
from jaxest.engine.traced import Traced

pytestmark = pytest.mark.filterwarnings("error::jaxest.engine.status.EstimationWarning", "error::RuntimeWarning")

Y = np.array([8, 6, 5, 10, 8, 12, 9, 9, 8, 11, 7, 3, 6, 7, 5, 8, 10, 7, 8, 8, 10, 8, 5, 10, 8, 6, 10, 6, 8, 14.0])
SKEWED = np.random.default_rng(0).lognormal(size=30)


def se_of_mean(y):
    return y.std(ddof=1) / len(y) ** 0.5


def replicates(statistic, data=SKEWED, resamples=199, **options):
    return jx.bootstrap(statistic, data, resamples=resamples, seed=0, **options).replicates["statistic"]


def test_the_mean_reaches_its_ideal_bootstrap():
    result = jx.bootstrap(jnp.mean, Y, resamples=200_000, seed=0)
    ideal_se = Y.std() / 30**0.5
    assert result.interval(method="percentile") == pytest.approx((7.2, 8.8333), abs=1 / 30 + 1e-4)  # One step.
    assert result.se["statistic"] == pytest.approx(ideal_se, rel=4 / np.sqrt(2 * 200_000))
    assert abs(result.bias["statistic"]) < 4 * ideal_se / np.sqrt(200_000)


def test_every_ordered_resample_is_equally_likely():
    counts = np.unique(replicates(lambda y: y @ jnp.array([9, 3, 1]), [0, 1, 2], 27_000), return_counts=True)[1]
    assert len(counts) == 27 and stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("method", ["percentile", "basic", "bca"])
@pytest.mark.parametrize(("side", "alternative"), [("two-sided", "two-sided"), ("lower", "greater"), ("upper", "less")])
def test_intervals_match_scipy_on_the_same_replicates(method, side, alternative):
    samples = (SKEWED, Y[:11])
    result = jx.bootstrap(lambda x, y: x.mean() / y.mean(), samples, seed=0)
    ours = result.replicates["statistic"]
    expected = stats.bootstrap(
        samples,
        lambda x, y, axis: x.mean(axis) / y.mean(axis),
        n_resamples=0,
        bootstrap_result=type("Earlier", (), {"bootstrap_distribution": ours}),
        confidence_level=0.9,
        method=method,
        alternative=alternative,
    ).confidence_interval
    # SciPy's quantile rule differs from ours by under one order statistic.
    np.testing.assert_allclose(result.interval(0.9, method=method, side=side), expected, atol=0.01 * ours.std())


def test_coverage_of_every_method():
    datasets, n = 1_500, 60
    y = np.random.default_rng(1).normal(size=(datasets, n))
    result = jx.bootstrap(jnp.mean, y, resamples=399, seed=0, se=se_of_mean)
    # All but the studentized interval behave like a z interval with variance divisor n.
    of_z = stats.t.sf(stats.norm.isf([0.05, 0.15]) * np.sqrt(1 - 1 / n), n - 1)
    for method in ["percentile", "basic", "normal", "bca", "studentized"]:
        low, high = result.interval(method=method, tails=(0.05, 0.15))
        expected = np.array([0.05, 0.15]) if method == "studentized" else of_z
        misses = np.array([np.mean(low > 0), np.mean(high < 0)])
        assert np.all(abs(misses - expected) < 4 * np.sqrt(expected * (1 - expected) / datasets)), method


def test_studentized_and_normal_intervals_follow_their_definitions():
    result = jx.bootstrap(jnp.mean, SKEWED, resamples=199, seed=0, se=se_of_mean)
    drawn = replicates(lambda y: y)
    pivots = np.sort((drawn.mean(1) - SKEWED.mean()) / stats.sem(drawn, 1))
    expected = SKEWED.mean() - stats.sem(SKEWED) * pivots[[194, 4]]
    np.testing.assert_allclose(result.interval(method="studentized"), expected)
    expected = stats.norm.interval(0.95, 2 * SKEWED.mean() - drawn.mean(), drawn.mean(1).std(ddof=1))
    np.testing.assert_allclose(result.interval(method="normal"), expected)


def sort_in_place(y):
    y.sort()
    return y[14:16].mean()


@pytest.mark.parametrize("median", [jnp.median, np.median, lambda y: pd.Series(y).median(), sort_in_place])
def test_jax_and_numpy_statistics_see_the_same_resamples(median):
    np.testing.assert_allclose(replicates(median), np.median(replicates(lambda y: y), axis=1))


def test_sorted_data_do_not_hide_a_sort_in_place():
    ordered = np.sort(SKEWED)
    np.testing.assert_allclose(replicates(sort_in_place, ordered), np.median(replicates(lambda y: y, ordered), axis=1))


def test_the_answer_depends_on_neither_cores_nor_neighbours(monkeypatch):
    batch = np.stack([SKEWED, SKEWED, Y])
    expected = replicates(jnp.mean, batch, 30_000)
    monkeypatch.setattr(threads, "core_count", lambda: 1)
    np.testing.assert_array_equal(replicates(jnp.mean, batch, 30_000), expected)
    np.testing.assert_allclose(replicates(jnp.mean), expected[0, :199])
    np.testing.assert_allclose(replicates(np.mean, [SKEWED, Y[:5], Y], 30_000)[::2], expected[::2])
    assert abs(np.corrcoef(expected[:2])[0, 1]) < 4 / np.sqrt(30_000)


def test_a_statistic_that_draws_outside_jax_draws_for_each_resample():
    rng = np.random.default_rng(0)
    coins = [lambda y: 0 * y.mean() + rng.integers(2)] * 8  # One trace would match a direct call half of the time.
    for statistic in (*coins, lambda y: 0 * jnp.mean(y) + np.random.default_rng().random()):
        assert len(np.unique(jx.bootstrap(statistic, np.arange(5.0), resamples=50, seed=0).replicates["statistic"])) > 1


def test_a_new_closure_compiles_nothing_and_is_never_stale():
    shift, power = np.zeros(2), 1
    statistic = lambda y: jnp.mean(y) ** power + shift
    before, compilations = replicates(statistic), []
    listener = lambda event, *_, **__: compilations.append("backend_compile" in event)
    jax.monitoring.register_event_duration_secs_listener(listener)
    shift[1] = 5
    after = replicates(statistic)
    jax.monitoring.unregister_event_duration_listener(listener)
    assert not any(compilations)
    np.testing.assert_allclose(after, before + shift)
    power = 2
    np.testing.assert_allclose(replicates(statistic), before**2 + shift)


def test_a_known_statistic_is_not_traced_again_and_keeps_no_link_to_its_closure(monkeypatch):
    shifted = lambda shift: lambda y: jnp.mean(y) ** 1 + shift
    changed = np.zeros(2)
    before = replicates(shifted(changed))
    changed += 5
    monkeypatch.setattr(Traced, "of", None)
    np.testing.assert_array_equal(replicates(shifted(np.zeros(2))), before)
    assert np.ptp(before) > 0


def test_a_statistic_that_passes_axis_to_some_steps_only_is_called_on_each_resample():
    spread = lambda y, axis=None: np.mean((np.asarray(y) - np.mean(y)) ** 2, axis=axis)
    batch = np.stack([np.ones_like(SKEWED), SKEWED])
    with pytest.warns(EstimationWarning, match="NOT_IDENTIFIED"):
        np.testing.assert_allclose(replicates(spread, batch), replicates(lambda y: np.asarray(y), batch).var(axis=-1))
    np.testing.assert_allclose(replicates(spread), replicates(lambda y: y).var(axis=1))


def test_a_statistic_that_counts_or_indexes_gets_integers_and_booleans():
    counts, resamples = Y.astype(np.uint8), replicates(lambda y: y, Y)
    np.testing.assert_array_equal(replicates(lambda y: np.bincount(y).argmax(), counts), stats.mode(resamples, 1).mode)
    masked = replicates(lambda y, kept: y[kept].sum(), (Y / 2, Y > 7), paired=True)
    np.testing.assert_allclose(masked, (resamples / 2).sum(axis=1, where=resamples > 7))
    np.testing.assert_allclose(replicates(lambda y: np.asarray(y**3).sum(), counts), (resamples**3).sum(axis=1))


def test_memory_does_not_grow_with_resamples_times_n():
    y = np.arange(70_000.0)
    tracemalloc.start()
    result = jx.bootstrap(lambda y: float(y.mean()), y, resamples=400, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * y.nbytes / 10
    assert result.se["statistic"] == pytest.approx(stats.sem(y), rel=4 / np.sqrt(2 * 400))


def test_a_grouped_jackknife_keeps_the_acceleration():
    y = np.sort(np.random.default_rng(0).lognormal(0, 2, size=3_001))
    (groups,) = jx.bootstrap(jnp.mean, y, resamples=10, seed=0).jackknife()
    pulls = y.mean() - groups.values["statistic"]
    assert stats.skew(pulls) / np.sqrt(len(pulls)) / 6 == pytest.approx(stats.skew(y) / np.sqrt(len(y)) / 6, abs=0.005)


def test_every_way_to_give_paired_rows():
    expected = replicates(lambda x, y: (x * y).mean(), (SKEWED, Y), paired=True)
    frame = pd.DataFrame({"y": Y, "x": SKEWED})
    np.testing.assert_allclose(replicates(lambda x, y: (x * y).mean(), dict(frame), paired=True), expected)
    np.testing.assert_allclose(replicates(lambda y, x: (x * y).mean(), jx.Data(Y, {"x": SKEWED})), expected)
    np.testing.assert_allclose(replicates(lambda rows: rows.prod(1).mean(), frame.to_numpy(), event_ndim=1), expected)
    assert not replicates(lambda x, y: jnp.stack([(x - y).mean(), x.mean()]), (Y, Y), paired=True)[:, 0].any()
    assert replicates(lambda x, y: (x - y).mean(), (Y, Y), paired=False).any()


def test_weights_are_frequencies():
    values, counts = np.unique(Y, return_counts=True)
    np.testing.assert_allclose(replicates(jnp.mean, jx.Data(values, weights=counts)), replicates(jnp.mean, np.sort(Y)))


def test_named_values_groups_selection_and_derive():
    frame = pd.DataFrame({"y": np.r_[Y, SKEWED[:20]], "site": ["a"] * 30 + ["b"] * 20})
    data = jx.Data.from_frame(frame, y="y", by="site")
    result = jx.bootstrap(lambda y: {"sd": y.std(), "mean": y.mean()}, data, resamples=999, seed=0)
    direct = jx.bootstrap(lambda y: y.std() / y.mean(), data, resamples=999, seed=0)
    derived = pickle.loads(pickle.dumps(result["b"])).derive(cv=lambda sd, mean: sd / mean)
    np.testing.assert_allclose(derived.interval(0.8)["cv"], np.array(direct.interval(0.8))[:, 1])
    table = result.to_frame(0.8)
    assert table[["site", "term"]].values.tolist() == list(map(list, itertools.product("ab", ["sd", "mean"])))
    with pytest.raises(ValueError, match=r"takes \['mu'\]"):
        result.derive(twice=lambda mu: 2 * mu)


def test_failed_resamples_are_counted_and_shown():
    def picky(y):
        if y.max() < 14:
            raise ArithmeticError("no extreme")
        return y.mean()

    failed = np.sum(replicates(lambda y: y, Y).max(axis=1) < 14)
    with pytest.warns(EstimationWarning, match=f"{failed} of 199 resamples failed.*ArithmeticError: no extreme"):
        result = jx.bootstrap(picky, Y, resamples=199, seed=0)
    assert (result.failures, result.status) == (failed, jx.Status.NOT_CONVERGED)
    assert f"failed {failed}" in repr(result)
    with pytest.warns(EstimationWarning, match="resamples failed"):
        result = jx.bootstrap(lambda y: jnp.log(y.mean() - 6.9), Y, seed=0)
    assert 0 < result.failures < 100 and result.status == jx.Status.CONVERGED


def test_one_bad_dataset_leaves_the_others_alone():
    batch = np.stack([np.r_[np.nan, Y[1:]], np.full(30, 0.1), Y])
    with pytest.warns(EstimationWarning, match="2 of 3 datasets"):
        result = jx.bootstrap(jnp.mean, batch, resamples=999, seed=0)
    assert list(result.status) == [jx.Status.INVALID_DATA, jx.Status.NOT_IDENTIFIED, jx.Status.CONVERGED]
    assert "y[0, 0]" in result.reason(0) and "constant" in result.reason(1)
    assert np.isnan(result.interval().low).tolist() == [True, True, False]


def test_doubtful_intervals_give_a_reason():
    with pytest.warns(EstimationWarning, match="jackknife is constant"):
        assert np.isnan(jx.bootstrap(np.median, Y, resamples=199, seed=0).interval(method="bca").low)
    with pytest.warns(EstimationWarning, match="one side of the estimate"):
        jx.bootstrap(lambda y: len(set(y)), SKEWED, resamples=199, seed=0).interval(method="bca")
    with pytest.warns(EstimationWarning, match="more resamples"):
        jx.bootstrap(jnp.mean, SKEWED, resamples=199, seed=0).interval(0.999, method="percentile")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([1.0], {}, "at least 2 observations"),
        ([1.0, np.nan], {}, r"y\[1\]"),
        (Y[:, None], {}, "ambiguous"),
        (pd.DataFrame({"y": Y}), {}, "ambiguous"),
        ((Y, Y), {}, "paired=True"),
        ((Y, Y[:5]), {"paired": True}, "30 and 5"),
        (jx.Data(Y, right_censored=Y > 10), {}, "need a model"),
        (jx.Data(Y, weights=Y / 3), {}, "not a frequency"),
        (Y, {"resamples": 0.95}, "resamples=0.95"),
        (Y, {"seed": -1}, "seed=-1"),
    ],
)
def test_bad_input_is_refused(data, options, message):
    with pytest.raises(ValueError, match=message):
        jx.bootstrap(jnp.mean, data, **options)


def test_bad_statistics_and_methods_are_refused():
    with pytest.raises(TypeError, match="returned None"):
        jx.bootstrap(lambda y: None, Y)
    with pytest.raises(AttributeError, match="maen"):
        jx.bootstrap(lambda y: y.maen(), Y)
    with pytest.raises(IndexError, match="event_ndim=1"):
        jx.bootstrap(lambda rows: rows[:, 0].mean(), np.c_[Y, Y])
    result = jx.bootstrap(jnp.mean, Y, resamples=199, seed=0)
    with pytest.raises(ValueError, match="'bca', 'percentile'"):
        result.interval(method="abc")
    with pytest.raises(ValueError, match="Pass se="):
        result.interval(method="studentized")


def test_a_named_tuple_and_a_matrix_with_fixed_entries():
    named = jx.bootstrap(stats.pearsonr, (SKEWED, Y), paired=True, resamples=99, seed=0).interval(0.8)
    matrix = jx.bootstrap(lambda rows: jnp.corrcoef(rows.T), np.c_[SKEWED, Y], event_ndim=1, resamples=99, seed=0)
    np.testing.assert_allclose(np.array(matrix.interval(0.8))[:, 0].T, [(1, 1), named["statistic"]])
