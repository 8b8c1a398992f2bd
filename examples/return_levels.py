"""The 100-year rainfall in each cell of a grid, from 70 annual maxima. The data are simulated.

Run: python examples/return_levels.py [folder for the figure]
"""

import sys

import numpy as np
import xarray as xr
from scipy import stats

import jaxest as jx
from jaxest.distributions import GeneralizedExtremeValue

# Rain grows heavier to the east. The south-west corner is sea, with no records.
lat, lon = np.linspace(45, 50, 16), np.linspace(0, 8, 24)
maxima = stats.genextreme(-0.1, loc=40 + 3 * lon, scale=8 + lon).rvs((70, 16, 24), random_state=0)
rain = xr.DataArray(maxima, {"year": np.arange(1951, 2021), "lat": lat, "lon": lon})
rain = rain.where(rain.lat + rain.lon > 47)

fit = jx.fit(GeneralizedExtremeValue, jx.Data.from_xarray(rain, dim="year", missing="drop"))
century = fit.derive(mm=lambda **params: GeneralizedExtremeValue(**params).icdf(1 - 1 / 100))
levels = century.to_xarray(0.95).sel(term="mm")
print(fit, levels.sel(lat=48, lon=4, method="nearest"), sep="\n")

if len(sys.argv) > 1:
    ends = levels[["low", "estimate", "high"]].to_dataarray("end", "100-year rainfall (mm)")
    maps = ends.plot(col="end", robust=True)
    maps.set_titles("{value}")
    maps.fig.savefig(f"{sys.argv[1]}/return_levels.png")
