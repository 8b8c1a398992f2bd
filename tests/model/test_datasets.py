"""The engine's view: selecting, filling blocks, and the faults of single datasets."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from jaxest import Data
from jaxest.model import datasets as module
from jaxest.model.datasets import WEIGHTS, Y, as_datasets

inf, nan = np.inf, np.nan


def sample(lengths):
    rng = np.random.default_rng(0)
    y, X = [rng.integers(1, 99, n) for n in lengths], [rng.random((n, 2)) for n in lengths]
    return {Y: y, "X": X}, as_datasets(Data(y, {"X": X}), 0)


@pytest.mark.parametrize("lengths", [[3, 3, 3, 3], [2, 5, 1, 0], [0, 0, 0, 0]])
@pytest.mark.parametrize("indices", [slice(1, 9), np.array([3, 0, 0])])
@pytest.mark.parametrize("name", [Y, "X"])
def test_fill_pads_with_the_first_row(lengths, indices, name):
    arrays, datasets = sample(lengths)
    out = np.full((4, 6, *arrays[name][0].shape[1:]), -1.0)
    datasets.fill(name, indices, out)
    for block, i in zip(out[:3], np.arange(4)[indices], strict=True):
        assert_array_equal(block[: lengths[i]], arrays[name][i])
        assert (block[lengths[i] :] == (arrays[name][i][0] if lengths[i] else 0)).all()
    assert (out[3] == -1).all()


@pytest.mark.parametrize("lengths", [[3, 3, 3, 3], [2, 5, 1, 0]])
def test_take_repeats_and_remembers_where_rows_came_from(lengths):
    arrays, datasets = sample(lengths)
    taken = datasets.take([3, 1, 1, 0]).take([1, 0, 2, -1])
    assert taken.batch_shape == (4,)
    for position, i in enumerate([1, 3, 1, 0]):
        assert_array_equal(taken.rows(position)["X"], arrays["X"][i])
    assert re.fullmatch(rf"y\[1(, |\]\[)2\] = {arrays[Y][1][2]}.0", taken.describe_row(0, 2))
    assert datasets.take([]).faulty().shape == (0,)


def test_copies_of_one_dataset_share_its_memory_and_take_their_own_weights():
    y = np.array([1.0, 2.0, -0.3])
    resamples = as_datasets(y, 0).take([0, 0]).with_columns({WEIGHTS: np.array([[3, 0, 0], [1, 1, 2]])})
    assert np.shares_memory(resamples.columns[Y], y)
    assert_array_equal(resamples.n_obs, [3, 4])
    assert resamples.describe_row(1, 2) == "y[2] = -0.3"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([1, None], r"y\[1\] = nan is missing.*missing='drop'"),
        (pd.Series([1, pd.NA], index=["a", "b"], dtype="Int64"), "y, row 'b' = nan is missing"),
        ([1, inf], r"y\[1\] = inf is not finite"),
        ([], "empty"),
        (Data([nan], missing="drop"), "all of its 1 rows are missing"),
        (Data([1, 2], weights=0), "weight 0"),
        (Data([1, 2], weights=[1, -2]), r"weights\[1\] = -2.0 is negative"),
        (Data([1, 2], weights=[nan, 1]), r"weights\[0\] = nan is missing"),
        (Data([1, 2], {"X": [[1, 1], [1, -inf]]}), r"X\[1, 1\] = -inf is not finite"),
        (Data([1, 2], shared={"t": [0, nan]}), r"t\[1\] = nan is missing"),
        (Data([1, nan], right_censored=[0, nan]), r"y\[1\] = nan is missing"),
        (Data([1, 2], truncation=(1.5, None)), r"y\[0\] = 1.0 is below the truncation point.*1.5"),
        (Data([1, 2], truncation=(None, 1.5)), r"y\[1\] = 2.0 is above the truncation point"),
        (Data([1, 2], truncation=(3, 0)), r"truncation=\(low, high\)"),
        (Data([1, 2], truncation=([0, nan], None)), "missing.*open end"),
        (Data.intervals([1, 3], [2, 2]), r"lower\[1\] = 3.0 is above upper\[1\] = 2.0"),
        (Data.intervals([1, 3], [2, nan]), r"upper\[1\] = nan is missing.*open end"),
        (Data.intervals([1, -inf], [2, nan]), r"upper\[1\] = nan is missing"),
        (Data.intervals([1, nan], [2, inf]), r"lower\[1\] = nan is missing"),
        (Data.intervals([1, inf], [2, inf]), r"lower\[1\] = inf is not finite"),
    ],
)
def test_a_fault_names_the_row_and_the_value(data, message):
    datasets = as_datasets(data, 0)
    assert datasets.faulty().tolist() == [True]
    assert re.search(message, datasets.fault(0))


def test_rows_of_weight_zero_may_hold_anything():
    datasets = as_datasets(Data([1, nan, -5], {"x": [0, inf, 0]}, weights=[1, 0, 0], truncation=(0, None)), 0)
    assert datasets.fault(0) is None
    assert not datasets.faulty()[0]


@pytest.mark.parametrize("is_ragged", [False, True])
def test_a_fault_belongs_to_one_dataset(is_ragged, monkeypatch):
    monkeypatch.setattr(module, "_SCAN_ROWS", 16)
    rng = np.random.default_rng(1)
    y = [np.where(rng.random(n) < 0.1, nan, 1) for n in (rng.integers(0, 9, 50) if is_ragged else [4] * 50)]
    expected = [len(values) == 0 or bool(np.isnan(values).any()) for values in y]
    datasets = as_datasets(y, 0)
    assert datasets.faulty().tolist() == expected
    assert [datasets.fault(i) is not None for i in range(50)] == expected


def test_a_cell_of_a_grid_is_named_by_all_its_axes():
    y = np.ones((2, 3, 4, 2))
    y[1, 0, 2, 1] = nan
    assert as_datasets(y, 1).fault(3).startswith("y[1, 0, 2, 1] = nan")
