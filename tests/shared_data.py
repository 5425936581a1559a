"""Real data sets that cannot be redistributed, and their train/test splits. Tests skip if one is absent."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

DATA_DIRECTORY = Path(os.environ.get("XNED_DATA", Path(__file__).parents[2] / "shared" / "data"))


def load_shared_dataset(name):
    path = DATA_DIRECTORY / name
    if not path.exists():
        pytest.skip(f"{name} is not in XNED_DATA")
    return xr.load_dataset(path) if path.suffix == ".nc" else pd.read_csv(path).to_xarray()


def _split_train_test(data, held_out):
    held_out, dim = np.asarray(held_out), next(d for d in data.dims if d != "time")
    return data.isel({dim: ~held_out}), data.isel({dim: held_out})


def sic97():
    table = load_shared_dataset("sic97.csv").set_coords(["x", "y"])
    return _split_train_test(table.rainfall, table.split != "train")


def pm10():
    cube = load_shared_dataset("de_pm10_2005.nc").pm10
    return _split_train_test(cube, np.arange(cube.sizes["station"]) % 5 == 0)


def colorado():
    july = load_shared_dataset("colorado_monthly.nc").tmax.sel(time="1990-07").squeeze("time").dropna("station")
    return _split_train_test(july, np.arange(july.size) % 5 == 0)


def rio():
    anomaly = load_shared_dataset("rio_magnetic.csv").set_coords(["lon", "lat", "line"]).anomaly
    return _split_train_test(anomaly, np.isin(anomaly.line, np.unique(anomaly.line)[::5]))


def compute_held_out_rmse(fit, held_out):
    errors = (fit.predict(held_out) - held_out).where(held_out.notnull(), 0)
    return float(np.sqrt((errors**2).sum(skipna=False) / held_out.count()))
