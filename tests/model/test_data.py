"""Arrays in all their forms, and the errors for those that cannot be read."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from scipy import stats

from jaxest import Data
from jaxest.model.datasets import HIGH, INTERVAL, LEFT, LOW, RIGHT, UPPER, WEIGHTS, Y, as_datasets

inf, nan = np.inf, np.nan
VALUES = [1, 0, 1, 1]
ONES = np.ones((3, 4))


@pytest.mark.parametrize(
    "y",
    [
        VALUES,
        tuple(VALUES),
        *(np.array(VALUES, dtype) for dtype in (np.int8, np.uint64, np.float32, bool, object, ">f8")),
        *(pd.Series(VALUES, dtype=dtype) for dtype in ("Int64", "Float32", "boolean", "category", object)),
        pd.array(VALUES),
        xr.DataArray(VALUES),
        np.ma.array(VALUES),
        stats.CensoredData(VALUES),
    ],
)
def test_every_container_gives_the_same_dataset(y):
    datasets = as_datasets(y, 0)
    assert (datasets.batch_shape, datasets.count, list(datasets.columns)) == ((), 1, [Y])
    assert datasets.rows(0)[Y].dtype == np.float64
    assert_array_equal(datasets.rows(0)[Y], VALUES)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_jax_arrays(dtype):
    assert_array_equal(as_datasets(jnp.asarray(np.array(VALUES, dtype)), 0).rows(0)[Y], VALUES)


def test_large_inputs_are_views(tmp_path):
    y = np.memmap(tmp_path / "y", np.float32, "w+", shape=(2, 3, 4))
    X, flags, design = np.ones((2, 3, 4, 5), np.int8), np.zeros(y.shape, bool), np.ones((4, 2))
    datasets = as_datasets(Data(y, {"X": X}, {"Z": design}, right_censored=flags), 0)
    assert datasets.batch_shape == (2, 3)
    assert datasets.columns["X"].shape == (6, 4, 5)
    for ours, theirs in zip(datasets.columns.values(), (y, flags, X), strict=True):
        assert np.shares_memory(ours, theirs)
        assert ours.dtype == theirs.dtype
    assert datasets.shared["Z"] is design
    assert np.shares_memory(as_datasets(ONES, 0).columns[Y], ONES)


@pytest.mark.parametrize(("event_ndim", "batch", "event"), [(0, (2, 3), ()), (1, (2,), (4,)), (2, (), (3, 4))])
def test_the_model_decides_the_axes(event_ndim, batch, event):
    datasets = as_datasets(np.ones((2, 3, 4)), event_ndim)
    assert (datasets.batch_shape, datasets.event_shape) == (batch, event)


def test_ragged_lists_with_their_options():
    X = [np.ones((2, 2)), [], np.zeros((1, 2))]
    data = Data([[1, 2], [], [3]], {"X": X}, weights=[[2, 3], [], [1]], truncation=(np.array([[0], [1], [2]]), 9))
    datasets = as_datasets(data, 0)
    assert_array_equal(datasets.offsets, [0, 2, 2])
    assert_array_equal(datasets.n_obs, [5, 0, 1])
    assert_array_equal(datasets.columns["X"], [[1, 1], [1, 1], [0, 0]])
    assert_array_equal(datasets.columns[LOW], [0, 0, 2])
    assert_array_equal(datasets.columns[HIGH], [9, 9, 9])


def test_intervals_become_the_kinds_that_occur():
    rows = as_datasets(Data.intervals([1, 2, -inf, 4, -inf], [1, inf, 3, 5, inf]), 0).rows(0)
    assert_array_equal(rows[Y][:4], [1, 2, 3, 4])
    assert_array_equal(rows[UPPER][:4], [1, 2, 3, 5])
    assert_array_equal(rows[WEIGHTS], [1, 1, 1, 1, 0])
    assert [np.flatnonzero(rows[key]).tolist() for key in (RIGHT, LEFT, INTERVAL)] == [[1], [2], [3]]
    assert set(as_datasets(Data.intervals([1, 2], [1, inf], truncation=(-inf, None)), 0).columns) == {Y, RIGHT}


def test_scipy_censored_data():
    sample = stats.CensoredData([1], left=[2], right=[3], interval=[[4, 5]])
    rows = as_datasets([sample, stats.CensoredData([7])], 0).rows(0)
    assert_array_equal(rows[Y], [1, 2, 3, 4])
    assert_array_equal(rows[UPPER], [1, 2, 3, 5])
    assert [np.flatnonzero(rows[key]).tolist() for key in (LEFT, RIGHT, INTERVAL)] == [[1], [2], [3]]


@pytest.mark.parametrize("wrap", [lambda y: y, list, lambda y: [y[0], y[1, :2]]])
def test_masked_entries_are_left_out_and_counted(wrap):
    datasets = as_datasets(wrap(np.ma.masked_equal([[1, -99, 3], [-99, -99, -99]], -99)), 0)
    assert_array_equal(datasets.rows(0)[WEIGHTS], [1, 0, 1])
    assert_array_equal(datasets.dropped, [1, datasets.lengths[1]])
    assert_array_equal(datasets.faulty(), [False, True])


def test_drop_leaves_out_rows_with_anything_missing():
    y, X, flags = np.ones((2, 5)), np.ones((2, 5, 2)), np.zeros((2, 5))
    y[0, 0] = X[0, 1, 1] = flags[1, 2] = nan
    datasets = as_datasets(Data(y, {"X": X}, {"t": [1, 1, 1, 1, None]}, 2, flags, missing="drop"), 0)
    assert_array_equal(datasets.columns[WEIGHTS], [[0, 0, 2, 2, 0], [2, 2, 0, 2, 0]])
    assert_array_equal(datasets.dropped, [3, 2])
    assert not datasets.faulty().any()
    assert WEIGHTS not in as_datasets(Data(ONES, missing="drop"), 0).columns


def test_a_dataframe_covariate_keeps_its_names():
    X = pd.DataFrame({"a": [1, 2], "b": [True, False]})
    assert as_datasets(Data([1, 2], shared={"X": X}), 0).column_names == {"X": ("a", "b")}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [1, 2, "x"], r"y\[2\] = 'x' is text"),
        (lambda: [[1, 2], [3, "1,5"]], r"y\[1\]\[1\] = '1,5' is text.*decimal"),
        (lambda: np.array(["1", "2"]), r"y\[0\] = '1' is text.*to_numeric"),
        (lambda: "data.csv", "y = 'data.csv' is text"),
        (lambda: [1j, 2], "not a real number"),
        (lambda: np.array([1, 2], "m8[D]"), "duration.*Choose a unit"),
        (lambda: {"a": [1]}, "got a dict"),
        (lambda: 3.0, r"shape \(\).*\[y\]"),
        (lambda: np.ones((0, 3)), "no datasets"),
        (lambda: np.ones((5, 1)), r"\(5, 1\) is ambiguous.*ravel.*jx.Data"),
        (lambda: pd.DataFrame(ONES), "from_frame"),
        (lambda: pd.DataFrame(ONES).groupby(0)[1], "each group.*from_frame"),
        (lambda: xr.DataArray(ONES), "from_xarray"),
        (lambda: [[1, 2], 3], r"y\[1\] has shape \(\)"),
        (lambda: [ONES, ONES.T], r"\(4, 3\).*\(3, 4\)"),
        (lambda: [ONES, ONES[:2]], r"observation in y has shape \(4,\)"),
        (lambda: Data(ONES, {"x": np.ones(4)}), r"x has shape \(4,\), but y has shape \(3, 4\).*shared="),
        (lambda: Data(ONES, weights=np.ones(3)), r"weights\[..., None\]"),
        (lambda: Data(ONES[0], weights=np.ones((4, 1))), r"weights has shape \(4, 1\)"),
        (lambda: Data(ONES, shared={"x": ONES}), "first axis must have length 4"),
        (lambda: Data([[1], [2, 3]], shared={"x": [1]}), "cannot be shared"),
        (lambda: Data([[1], [2, 3]], {"x": [[1, 2], [3]]}), r"x\[0\] has 2 rows, but y\[0\] has 1"),
        (lambda: Data(ONES, ONES), "covariates must map"),
        (lambda: Data(ONES, {"y": ONES}), "'y' cannot name"),
        (lambda: Data(ONES[0], {"x": 1}, {"x": 1}), "both covariates and shared"),
        (lambda: Data([1, 2], right_censored=[1, 2]), r"right_censored\[1\] = 2 is not a flag"),
        (lambda: Data([[1], [2, 3]], left_censored=[[0], [1, nan]]), r"left_censored\[1\]\[1\] is missing"),
        (lambda: Data([1, 2], right_censored=[0, 1], left_censored=True), "both right- and left-censored"),
        (lambda: Data([1, 2], truncation=0), "pair"),
        (lambda: Data([1, 2], missing="omit"), "'raise' or 'drop', got 'omit'"),
        (lambda: Data(pd.Series([1, 2]), weights=pd.Series([1, 2], index=[1, 0])), "different indexes"),
        (lambda: Data.intervals([1, 2], [1, 2, 3]), r"upper has shape \(3,\)"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        as_datasets(make(), 0)


def test_multivariate_observations_cannot_be_censored():
    with pytest.raises(ValueError, match="need scalar observations"):
        as_datasets(Data(ONES, right_censored=[0, 1, 0]), 1)


def test_repr():
    assert repr(Data([1, 2], {"x": [3, 4]}, weights=2)) == "Data(2 observations, weighted, covariates=['x'])"
    assert repr(Data([[1], [2, 3]])) == "Data(2 datasets of 1 to 2 observations)"


def test_the_response_can_be_read_but_not_changed():
    y = np.arange(3.0)
    assert Data(y, right_censored=y > 1).y.tolist() == [0, 1, 2]
    assert [part.tolist() for part in Data([y, [], y[1:]]).y] == [[0, 1, 2], [], [1, 2]]
    with pytest.raises(ValueError, match="read-only"):
        Data(y).y[0] = 1
    assert y.flags.writeable
