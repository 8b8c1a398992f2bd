import dataclasses
import functools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxest as jx
from jaxest.engine.status import EstimationWarning
from jaxest.estimators.result import Result, warn_if_troubled
from jaxest.inference.interval import Interval, tail_probabilities


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Numbered(Result):
    """Dataset i has mean i, and every third after the first has no maximum."""

    number: np.ndarray

    @functools.cached_property
    def status(self):
        return np.where(self.number % 3 == 2, jx.Status.NO_MAXIMUM, jx.Status.CONVERGED).astype(np.int8)

    def interval(self, level=0.95, *, method=None, side="two-sided", tails=None):
        below, above = stats.norm.isf(tail_probabilities(level, side, tails))
        return {k: Interval(v - below * self.se[k], v + above * self.se[k]) for k, v in self.params.items()}

    def derive(self, **functions):
        raise NotImplementedError

    def _reason(self, flat_index):
        return f"It is <number> {np.ravel(self.number)[flat_index]}."

    def _fields_at(self, positions):
        return {"number": self._take(self.number, positions)}

    def _facts(self):
        return {"number": self.number}


def numbered(*shape, **names):
    number = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    params = {"mean": number * 1.0, "beta": number[..., None] + np.array([0.25, 0.5])}
    se = {name: np.full(np.shape(value), 0.5) for name, value in params.items()}
    return Numbered(params=params, se=se, batch_shape=shape, number=number, **names)


def grid():
    return numbered(2, 3, coords={"lat": np.array([10, 20]), "lon": np.array([0.5, 1.5, 2.5])})


def test_results_are_immutable():
    result = numbered(3)
    with pytest.raises(ValueError, match="read-only"):
        result.params["mean"][0] = 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.se = {}


@pytest.mark.parametrize(
    "index", [1, -1, (1, 2), np.s_[:, 1:], np.s_[..., 0], [1, 0], [], np.arange(6).reshape(2, 3) % 2 == 0]
)
@pytest.mark.parametrize("result", [numbered(2, 3), grid()])
def test_selection_follows_numpy(result, index):
    selected = result[index]
    assert selected.batch_shape == result.number[index].shape
    np.testing.assert_array_equal(selected.status, result.status[index])
    np.testing.assert_array_equal(selected.params["beta"][..., 0], result.number[index] + 0.25)
    assert len(selected.to_frame()) == 3 * selected.number.size
    assert "beta[1]" in repr(selected)


def test_integers_are_positions_and_loc_takes_labels():
    result = numbered(3, labels=pd.Index([2, 0, 2024], name="year"))
    assert (result[0].number, result.loc[0].number) == (0, 1)
    assert list(result.loc[[2024, 2]].labels) == [2024, 2]
    assert "group 2024" in repr(result[2])
    with pytest.raises(IndexError, match=r"\.loc\[label\]"):
        result[2024]


def test_selection_by_label():
    result = numbered(4, labels=pd.MultiIndex.from_product([["a", "b"], [7, 8]], names=["site", "status"]))
    assert result["b", 8].number == 3
    assert list(result["b"].number) == [2, 3]
    assert result.reason(("b", 7)) == result.reason(2) == "It is <number> 2."
    assert list(result.to_frame()) == ["site", "group_status", "term", "estimate", "se", "status"]
    assert result.to_xarray()["site"].values.tolist() == ["a", "a", "b", "b"]
    assert grid().loc[20, 1.5].number == 4
    with pytest.raises(KeyError, match="No dataset has the label 'c'"):
        result["c"]
    with pytest.raises(IndexError, match="one at a time"):
        result.reason("b")


def test_frame_is_tidy():
    frame = numbered(3, term_names={"beta": ["Intercept", "age"]}).to_frame(0.9, side="lower")
    row = frame.iloc[-1]
    assert list(frame) == ["dataset", "term", "estimate", "se", "low", "high", "status"]
    assert (row.dataset, row.term, row.estimate, row.high, row.status) == (2, "beta[age]", 2.5, np.inf, "NO_MAXIMUM")
    assert row.low == pytest.approx(2.5 - 0.5 * 1.2815516)
    assert list(numbered().to_frame()) == ["term", "estimate", "se", "status"]


def test_coordinates_reach_tables_and_survive_selection():
    result = grid()
    assert result.to_xarray()["estimate"].sel(lat=20, lon=1.5, term="beta[1]") == 4.5
    assert result[:, 1].to_xarray()["estimate"].sel(lat=20, term="mean") == 4
    troubled = result[result.status != jx.Status.CONVERGED].to_frame().query("term == 'mean'")
    assert troubled[["lat", "lon", "estimate"]].values.tolist() == [[10, 2.5, 2], [20, 2.5, 5]]
    assert numbered().to_xarray()["se"].dims == ("term",)


def test_summaries():
    result = numbered(6, term_names={"beta": ["<b>", "x"]})
    title, _, mean, *_ = repr(result).splitlines()
    assert title == "Numbered, 6 datasets: 4 CONVERGED, 2 NO_MAXIMUM"
    assert mean.split()[1::4] == ["0", "4"]  # The least and greatest of those with an answer.
    page = result[2]._repr_html_()
    assert "beta[&lt;b&gt;]" in page and "It is &lt;number&gt; 2." in page


def test_summary_shows_the_digits_that_the_error_supports():
    result = dataclasses.replace(numbered(), params={"mean": np.array(1e9 + 0.25)}, se={"mean": np.array(0.1)})
    assert "1000000000.25" in repr(result)


def test_one_warning_points_at_the_caller():
    with pytest.warns(EstimationWarning, match="2 of 6 datasets.*2 NO_MAXIMUM.*dataset 2: It is") as caught:
        warn_if_troubled(numbered(6))
        warn_if_troubled(numbered(2))
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(EstimationWarning, match="NO_MAXIMUM: It is <number> 5"):
        warn_if_troubled(numbered(6)[5])


def test_compare_puts_the_estimators_of_a_term_together():
    table = jx.compare(mle=numbered(2), bayes=numbered(2)[::-1], level=0.9)
    assert table[["dataset", "term", "estimator", "estimate"]].values.tolist()[:3] == [
        [0, "mean", "mle", 0],
        [0, "mean", "bayes", 1],
        [0, "beta[0]", "mle", 0.25],
    ]
    np.testing.assert_allclose(table.high - table.low, 1.6448536)
    with pytest.raises(ValueError, match="batch shape"):
        jx.compare(a=numbered(2), b=numbered(3))
    with pytest.raises(ValueError, match="label their datasets differently"):
        jx.compare(a=grid(), b=grid()[::-1])
