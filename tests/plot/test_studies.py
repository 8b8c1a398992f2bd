import subprocess
import sys

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import jaxest as jx


@pytest.fixture(scope="module")
def study():
    estimators = {"_mean": lambda y: {"loc": y.mean(), "loc_se": len(y) ** -0.5}}
    design = {"truth": {"loc": 1.0}, "fixed": {"scale": 1.0}, "n": [4, 25]}
    return jx.study(dist.Normal, **design, estimators=estimators, level=0.8, replications=400, seed=0)


def test_risk_is_drawn_with_its_band_and_the_bound(study, ax, drawn):
    jx.plot.performance(study, ax=ax)
    np.testing.assert_allclose(drawn("Cramér").get_data(), [[4, 25], [1 / 4, 1 / 25]], rtol=1e-6)
    squares = (study.to_frame(point=0).estimate - 1) ** 2
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(
        squares.mean() + stats.norm.isf(0.025) * squares.sem()
    )
    assert ax.get_legend().get_texts()[0].get_text().endswith("_mean")


def test_coverage_is_held_against_the_studys_own_level(study, ax, drawn):
    jx.plot.performance(study, measure="coverage", ax=ax)
    np.testing.assert_allclose(drawn("nominal").get_ydata(), 0.8)


def test_the_ladder_marks_the_misses(study, ax):
    jx.plot.ladder(study, point=0, replications=40, ax=ax)
    misses = np.flatnonzero(np.abs(study.to_frame(point=0).estimate[:40] - 1) > stats.norm.isf(0.1) / 2)
    np.testing.assert_array_equal([segment[0, 1] for segment in ax.collections[1].get_segments()], misses)
    assert ax.get_ylabel() == f"{40 - len(misses)} of 40 intervals cover"
    with pytest.raises(ValueError, match="Give point="):
        jx.plot.ladder(study)


def test_an_exact_sampling_distribution_is_its_atoms(ax, drawn):
    exact = jx.exact_study(dist.Bernoulli, truth={"probs": 0.3}, n=3, estimators={"proportion": np.mean})
    jx.plot.sampling(exact, ax=ax)
    np.testing.assert_allclose(drawn("proportion").get_data(), [np.arange(4) / 3, stats.binom.pmf(range(4), 3, 0.3)])


def test_bootstrap_bars_line_up_with_the_means_of_counts(ax, drawn):
    result = jx.bootstrap(np.mean, np.arange(10), resamples=999, seed=0)
    jx.plot.bootstrap(result, level=0.9, method="percentile", ax=ax)
    heights, edges, _ = drawn("999 resamples").get_data()
    assert heights @ np.diff(edges) == pytest.approx(1)
    np.testing.assert_allclose(10 * edges % 1, 0.5, atol=1e-6)
    np.testing.assert_allclose(drawn("90% percentile").get_xdata(), result.interval(0.9, method="percentile"))


def test_importing_jaxest_does_not_import_matplotlib():
    code = "import sys, jaxest; jaxest.plot.forest; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
