import numpy as np
from scipy import stats
from statsmodels.duration.survfunc import SurvfuncRight

from jaxest.plot import empirical
from jaxest.plot.empirical import Sample

rng = np.random.default_rng(0)


def sample(lower, upper, low=-np.inf, high=np.inf, weights=1.0):
    return Sample(*np.broadcast_arrays(*(np.asarray(x, float) for x in (lower, upper, low, high, weights))))


def test_ties_and_weights_give_scipys_kaplan_meier():
    t, censored, weights = rng.integers(1, 12, 40), rng.random(40) < 0.4, rng.integers(1, 4, 40)
    cells = sample(t, np.where(censored, np.inf, t), weights=weights).cells()
    theirs = stats.ecdf(stats.CensoredData.right_censored(t.repeat(weights), censored.repeat(weights))).cdf
    seen = np.isfinite(cells.upper)
    np.testing.assert_allclose(cells.mass.cumsum()[seen], theirs.evaluate(cells.upper[seen]))


def test_delayed_entry_matches_statsmodels_by_both_routes():
    entry = rng.uniform(0, 1, 200) * (rng.random(200) < 0.7)
    t, failed = entry + rng.exponential(size=200), rng.random(200) < 0.7
    late, theirs = sample(t, np.where(failed, t, np.inf), low=entry), SurvfuncRight(t, failed, entry=entry)
    for cells in (late.cells(), empirical._turnbull(late)):
        below = (cells.upper <= theirs.surv_times[:, None]) @ cells.mass
        np.testing.assert_allclose(below, 1 - theirs.surv_prob, atol=1e-4)


def test_one_inspection_each_gives_the_isotonic_regression():
    inspected = sample(
        [-np.inf, 1, -np.inf, 2, -np.inf, 3], [1, np.inf, 2, np.inf, 3, np.inf], weights=[4, 6, 2, 8, 7, 3]
    )
    cells = inspected.cells()
    assert inspected.estimator == "Turnbull"
    np.testing.assert_allclose([cells.mass[cells.upper <= t].sum() for t in (1, 2, 3)], [0.3, 0.3, 0.7], atol=1e-5)
