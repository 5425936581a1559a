"""Summer rainfall over North America from 1720 stations: a map, and the error of a prediction from it."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import xned  # noqa: F401

stations = pd.read_csv(Path(__file__).parent / "data" / "north_american_rainfall.csv").to_xarray()
rain = (stations.set_coords(["lon", "lat"]).precip / 10).assign_attrs(units="mm", long_name="June to August rainfall")

fit = rain.ned.krige(["lon", "lat"])
grid = fit.grid("25 km")
band = fit.interval(grid, kind="prediction")
print(fit, fit.validate(), sep="\n")

figure, (left, right) = plt.subplots(1, 2, figsize=(13, 3.4), layout="constrained")
grid.plot(ax=left, cmap="YlGnBu", vmin=0, vmax=600)
band.stderr.plot(ax=right, cmap="magma_r", robust=True)
right.plot(rain.lon, rain.lat, "k.", markersize=1)
for ax in (left, right):
    ax.set(aspect=1 / np.cos(np.radians(40)), xlabel="longitude [°]", ylabel="latitude [°]")
figure.savefig("rainfall_map.png", dpi=90)
print("Wrote rainfall_map.png")
