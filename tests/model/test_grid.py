"""DataArrays, matched by the names of their dimensions."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from jaxest import Data
from jaxest.model.datasets import LOW, RIGHT, Y, as_datasets

RAIN = xr.DataArray(
    np.arange(24.0).reshape(4, 2, 3), dims=("year", "lat", "lon"), coords={"year": [1, 2, 3, 4], "lat": [10, 20]}
)


def test_each_cell_is_a_dataset():
    design = xr.DataArray(np.arange(8).reshape(2, 4), dims=("term", "year"), coords={"term": ["a", "b"]})
    data = Data.from_xarray(
        RAIN,
        "year",
        covariates={"t": "year", "X": design, "north": "lat"},
        right_censored=(RAIN > 20).T,
        truncation=(RAIN.min("year").T, None),
    )
    datasets = as_datasets(data, 0)
    assert datasets.batch_shape == (2, 3)
    assert {dim: values.tolist() for dim, values in datasets.coords.items()} == {"lat": [10, 20], "lon": [0, 1, 2]}
    assert np.shares_memory(datasets.columns[Y], RAIN.values)
    assert set(datasets.shared) == {"t", "X"}
    assert datasets.column_names == {"X": ("a", "b")}
    expected = {Y: [4, 10, 16, 22], RIGHT: [0, 0, 0, 1], LOW: 4, "north": 20, "t": [1, 2, 3, 4], "X": design.T}
    for key, values in expected.items():
        assert_array_equal(datasets.rows(4)[key], values)


def test_a_cell_that_is_all_missing_is_a_fault_of_its_own():
    datasets = as_datasets(Data.from_xarray(RAIN.where(RAIN.lat == 10), "year", missing="drop"), 0)
    assert datasets.faulty().tolist() == [False] * 3 + [True] * 3


def test_event_dimensions():
    datasets = as_datasets(Data.from_xarray(RAIN, "year", event_dims=["lat"]), 1)
    assert (datasets.batch_shape, datasets.event_shape) == ((3,), (2,))


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (RAIN, {"dim": "time"}, r"dim='time'.*\('year', 'lat', 'lon'\)"),
        (RAIN.to_dataset(name="rain"), {}, "got a Dataset"),
        (RAIN, {"weights": np.ones(4)}, "no dimension names"),
        (RAIN, {"weights": RAIN[::-1]}, "weights has other coordinates"),
        (RAIN, {"covariates": {"t": "time"}}, "coordinate 'time'"),
    ],
)
def test_bad_grids_are_named(array, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Data.from_xarray(array, **{"dim": "year"} | options)
