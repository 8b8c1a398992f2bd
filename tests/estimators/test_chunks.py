import dask
import numpy as np
import numpyro.distributions as dist
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import jaxest as jx

pytestmark = pytest.mark.filterwarnings("ignore::jaxest.EstimationWarning")

VALUES = np.random.default_rng(0).exponential(size=(30, 4, 5))
VALUES[:, :2, :2] = VALUES[:5, 3, 3] = np.nan
LATITUDE = xr.Variable(("row", "column"), np.arange(20.0).reshape(4, 5), {"units": "degrees_north"})
RAIN = xr.DataArray(
    VALUES, {"year": range(30), "row": list("abcd"), "lat": LATITUDE, "height": 2.0}, ("year", "row", "column")
)


def fit(data):
    return jx.fit(dist.Exponential, data)


def refuse_to_compute(*_, **__):
    raise AssertionError("The data were read too early.")


def test_a_result_and_its_selections_keep_the_coordinates_of_their_cells():
    result = fit(jx.Data.from_xarray(RAIN, "year", missing="drop"))
    assert result.to_xarray().lat.variable.identical(LATITUDE)
    assert result.to_xarray().height == 2
    assert "year" not in result.to_xarray().coords
    assert result[2, 1:].to_xarray().lat.variable.identical(LATITUDE[2, 1:])


@pytest.mark.parametrize("chunks", [{"row": 2, "column": 2}, {"year": 7}], ids=["cells", "observations"])
def test_chunks_are_fitted_lazily_and_agree_with_the_whole(chunks):
    analyse = lambda data: fit(data).to_xarray(0.9, method="wald")
    with dask.config.set(scheduler=refuse_to_compute):
        lazy = jx.map_chunks(analyse, RAIN.chunk(chunks), "year", missing="drop")
    assert lazy.estimate.chunks is not None
    found = lazy.compute()
    whole = analyse(jx.Data.from_xarray(RAIN, "year", missing="drop"))
    xr.testing.assert_allclose(found, whole, rtol=1e-9)
    assert found.coords.identical(whole.coords)
    assert found.status.attrs == whole.status.attrs
    assert_allclose(found.estimate.sel(term="rate"), 1 / RAIN.mean("year"), rtol=1e-9)
    assert_array_equal(found.status == jx.Status.INVALID_DATA, RAIN.isnull().all("year"))


def test_options_follow_their_cells():
    weights = (RAIN.lat + RAIN.year).drop_vars(["lat", "height"])
    found = jx.map_chunks(fit, RAIN.chunk(column=3), "year", weights=weights, missing="drop")
    assert_allclose(found.estimate.sel(term="rate"), 1 / RAIN.weighted(weights).mean("year"), rtol=1e-9)


def test_an_array_in_memory_is_analysed_at_once():
    assert jx.map_chunks(fit, RAIN, "year", missing="drop").estimate.chunks is None


def test_mistakes_show_before_anything_is_computed():
    lazy = RAIN.chunk(row=2)
    with pytest.raises(ValueError, match="dim='time'"):
        jx.map_chunks(fit, lazy, "time")
    with pytest.raises(TypeError, match="analyse returned a dict"):
        jx.map_chunks(lambda data: {}, lazy, "year")
    with pytest.raises(ValueError, match="different coordinates"):
        jx.map_chunks(fit, lazy, "year", weights=RAIN.assign_coords(row=list("dcba")))
    with pytest.raises(ValueError, match="Keep the dimensions"):
        jx.map_chunks(lambda data: fit(data).to_xarray().mean("row"), lazy, "year", missing="drop")
