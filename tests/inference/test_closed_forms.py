import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.proportion import proportion_confint
from statsmodels.stats.rates import confint_poisson

import jaxest as jx
from jaxest.engine.status import EstimationWarning

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

intervals = jx.intervals
X, Y, Z = np.random.default_rng(0).normal(3, 2, size=(3, 4, 12))
SIDES = [("two-sided", "two-sided"), ("lower", "greater"), ("upper", "less")]


def assert_close(interval, expected, rtol=1e-9):
    np.testing.assert_allclose(interval, tuple(expected), rtol=rtol)


def test_worked_examples():
    assert_close(intervals.proportion(3, 100, method="clopper_pearson"), (0.00622997, 0.08517605), 1e-6)
    assert_close(intervals.proportion(3, 100), (0.01025452, 0.08451936), 1e-6)
    assert_close(intervals.poisson_rate(240, 30, level=0.9, method="wald"), (7.150601, 8.849399), 1e-6)


def test_tabled_quantiles_of_the_normal_pivots():
    standard = lambda n: stats.zscore(np.arange(n), ddof=1)
    assert_close(20 / np.array(intervals.variance(standard(21))), (34.169607, 9.590777), 1e-6)
    assert_close(30 / np.array(intervals.variance(standard(31))), (46.979242, 16.790772), 1e-6)
    assert_close(31**0.5 * np.array(intervals.mean(standard(31))), (-2.042272, 2.042272), 1e-6)
    assert_close(1 / np.array(intervals.variance_ratio(standard(25), standard(13))), (3.018711, 0.393523), 2e-6)


@pytest.mark.parametrize(("side", "alternative"), SIDES)
def test_t_intervals_match_scipy(side, alternative):
    ours, theirs, short = {"level": 0.9, "side": side}, {"axis": -1, "alternative": alternative}, Y[:, :7]
    for interval, test in [
        (intervals.mean(X, **ours), stats.ttest_1samp(X, 0, **theirs)),
        (intervals.mean_difference(X, short, **ours), stats.ttest_ind(X, short, equal_var=False, **theirs)),
        (intervals.mean_difference(X, short, method="pooled", **ours), stats.ttest_ind(X, short, **theirs)),
        (intervals.mean_difference(X, Y, method="paired", **ours), stats.ttest_rel(X, Y, **theirs)),
    ]:
        assert_close(interval, test.confidence_interval(0.9))


@pytest.mark.parametrize(("method", "theirs"), [("wilson", "wilson"), ("clopper_pearson", "beta"), ("wald", "normal")])
def test_proportions_match_statsmodels(method, theirs):
    interval = intervals.proportion(np.arange(21), 20, level=0.9, method=method)
    np.testing.assert_allclose(interval, proportion_confint(np.arange(21), 20, 0.1, theirs), atol=1e-12)


def test_proportions_reach_the_edges_exactly():
    trials = np.arange(1, 200)
    assert np.all(intervals.proportion(0, trials).low == 0) and np.all(intervals.proportion(trials, trials).high == 1)


@pytest.mark.parametrize(("method", "theirs"), [("exact", "exact-c"), ("score", "score"), ("wald", "wald")])
def test_poisson_rates_match_statsmodels(method, theirs):
    expected = np.transpose([confint_poisson(count, 2.5, theirs) for count in range(12)])
    np.testing.assert_allclose(intervals.poisson_rate(range(12), 2.5, method=method), expected.clip(0), atol=1e-12)


def test_a_rate_ratio_is_the_odds_of_an_exact_proportion():
    low, high = stats.binomtest(11, 34).proportion_ci()
    assert_close(intervals.poisson_rate_ratio((11, 23), (2, 6)), (3 * low / (1 - low), 3 * high / (1 - high)))
    assert intervals.poisson_rate_ratio((0, 0)) == (0, np.inf)


def test_each_tail_of_the_exact_intervals_holds_its_probability():
    count, tails = 20_000, np.array([0.02, 0.08])
    rng, options = np.random.default_rng(1), {"tails": tuple(tails)}
    x, same, wide = rng.normal(3, 2, (count, 5)), rng.normal(1, 2, (count, 8)), rng.normal(1, 4, (count, 8))
    for number, (truth, (low, high)) in enumerate(
        [
            (3, intervals.mean(x, **options)),
            (3, intervals.mean(x, sd=2, **options)),
            (4, intervals.variance(x, **options)),
            (4, intervals.variance(x, mean=3, **options)),
            (4, intervals.pooled_variance(x, same, **options)),
            (1 / 4, intervals.variance_ratio(x, wide, **options)),
            (2, intervals.mean_difference(x, same, method="pooled", **options)),
            (2, intervals.mean_difference(x, wide, sd=(2, 4), **options)),
            (2, intervals.mean_difference(x, wide, **options)),  # Welch's error is far below the simulation's.
            (0, intervals.mean_difference(same, same + wide - 1, method="paired", **options)),
            (2, intervals.exponential_rate(rng.exponential(1 / 2, (count, 5)), **options)),
        ]
    ):
        misses = np.array([np.mean(low > truth), np.mean(high < truth)])
        assert np.all(abs(misses - tails) < 4 * np.sqrt(tails / count)), number


def test_coverage_for_counts_by_enumeration():
    def coverage(interval, truth, chances):
        return np.sum(chances * ((interval.low <= truth) & (truth <= interval.high)), axis=-1)

    counts, p, rate = np.arange(201), np.linspace(0.2, 0.8, 61)[:, None], np.linspace(40, 100, 61)[:, None]
    binomial, poisson = stats.binom.pmf(counts, 200, p), stats.poisson.pmf(counts, rate)
    assert coverage(intervals.proportion(counts, 200, method="clopper_pearson"), p, binomial).min() >= 0.95
    assert coverage(intervals.poisson_rate(counts), rate, poisson).min() >= 0.95
    for approximate in [
        *(coverage(intervals.proportion(counts, 200, method=method), p, binomial) for method in ("wilson", "wald")),
        *(coverage(intervals.poisson_rate(counts, method=method), rate, poisson) for method in ("score", "wald")),
    ]:
        assert approximate.mean() == pytest.approx(0.95, abs=0.005)


def test_ragged_weighted_and_distant_data():
    assert_close(np.array(intervals.mean([X[0], Y[0, :5]]))[:, 1], intervals.mean(Y[0, :5]))
    assert_close(intervals.variance(jx.Data([1, 2, 4], weights=[2, 0, 3])), intervals.variance([1, 1, 4, 4, 4]))
    assert_close(intervals.variance(1e9 + np.array([1, 2, 4])), intervals.variance([1, 2, 4]))


def test_an_invalid_dataset_in_a_batch_gets_nan_and_a_reason():
    with pytest.warns(EstimationWarning, match="1 of 2 datasets get NaN.*dataset 1.*At least 2"):
        low, high = intervals.mean([X[0], [1.0]], side="lower")
    assert (low[0], high[0]) == intervals.mean(X[0], side="lower") and np.isnan([low[1], high[1]]).all()
    with pytest.warns(EstimationWarning, match="at least successes=11"):
        assert np.isnan(intervals.proportion([3, 11], 10, method="clopper_pearson").low).tolist() == [False, True]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: intervals.mean([1, 2], level=95), "such as 0.95"),
        (lambda: intervals.mean([1]), "At least 2"),
        (lambda: intervals.mean([1, np.nan, 2]), r"y\[1\]"),
        (lambda: intervals.mean([0.1] * 7), "constant"),
        (lambda: intervals.mean([1, 2], sd=-1), "positive"),
        (lambda: intervals.mean([1, 2], sd=[1, 2]), "one per dataset"),
        (lambda: intervals.mean_difference([1, 2], [1, 2, 3], method="paired"), "2 and 3"),
        (lambda: intervals.mean_difference(X, Z[0]), "batch shapes"),
        (lambda: intervals.proportion(0.3, 10), "whole number"),
        (lambda: intervals.proportion(3, 10, method="exact"), "'clopper_pearson'"),
        (lambda: intervals.poisson_rate([1, 2], [1, 2, 3]), "do not line up"),
        (lambda: intervals.exponential_rate([3, -1]), "1 negative"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
