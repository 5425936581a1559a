"""Which cells of a simulated ocean drive the rain? 1000 candidates, 400 months, and a response that is not linear."""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import xned  # noqa: F401

rng = np.random.default_rng(0)
grid = {"lat": np.arange(-19, 20, 2), "lon": np.arange(130, 280, 3)}
sst = xr.DataArray(rng.normal(size=(400, 20, 50)), grid, ("time", "lat", "lon"), attrs={"units": "K"})
contrast = (sst.sel(lat=1, lon=241) + sst.sel(lat=-3, lon=250) - sst.sel(lat=5, lon=139)).reset_coords(drop=True)
rain = (80 + 40 * np.sin(contrast) + rng.normal(0, 8, 400)).rename("rain").assign_attrs(units="mm")

fit = rain.ned.regress_sparse(sst, ["lat", "lon"])
print(fit)

figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4), layout="constrained")
fit.directions.isel(direction=0).plot(ax=left)
fit.plot(ax=right)
figure.savefig("variable_selection.png", dpi=90)
