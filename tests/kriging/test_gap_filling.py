"""`fill_gaps`."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xned
from tests.kriging.dense import simulate_field

RNG = np.random.default_rng(3)
ON = ["x", "y", "time"]


def build_network():
    """Each station has its own level and gain, and station 0 shares an error with the distant station 1."""
    points, twin_errors = RNG.uniform(0, 100, (15, 2)), RNG.normal(size=150)
    values = 3 * simulate_field(points, 400, RNG, 150) * RNG.uniform(0.7, 1.3, 15) + RNG.normal(0, 5, 15)
    values += RNG.normal(0, 0.2, values.shape) + np.outer(twin_errors, np.arange(15) < 2) * 2
    coords = {
        "time": pd.date_range("2020", periods=150),
        "x": ("station", points[:, 0]),
        "y": ("station", points[:, 1]),
    }
    return xr.DataArray(values, coords, ("time", "station"), "temperature", {"units": "degC", "source": "gauges"})


def test_network_outage_uses_own_level_and_own_neighbor():
    truth = build_network()
    data = truth.copy()
    data[40:90, 0] = data[100:140, 5] = data[145] = data[:, 14] = np.nan
    filled = xned.fill_gaps(data, ON, confidence=0.95)
    errors = filled.estimate - truth
    assert errors[40:90, 0].std() < 1.2 and abs(errors[100:140, 5].mean()) < 0.5
    assert filled.estimate.notnull().all() and (filled.stderr.where(data.notnull(), 0) == 0).all()
    assert ((filled.lower <= truth) & (truth <= filled.upper)).where(data.isnull())[:, :14].mean() > 0.88
    shuffled = data.T.isel(time=RNG.permutation(150)).chunk(time=50)
    np.testing.assert_allclose(xned.fill_gaps(shuffled, ON).sortby("time").T, filled.estimate, atol=0.3)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_image_keeps_observed_values_type_and_labels(is_lazy):
    axis = np.arange(20.0)
    truth = xr.DataArray(np.sin(axis / 4)[:, None] * np.cos(axis / 5), {"y": axis, "x": axis}, name="a").astype("f4")
    data = truth.where((abs(truth.x - 9) > 1) | (abs(truth.y - 9) > 2)).assign_attrs(units="K", source="satellite")
    model = xned.Dependence("gaussian", sill=1, range=8, nugget=1e-4)
    filled = xned.fill_gaps(data.chunk(x=7) if is_lazy else data, ["x", "y"], dependence=model)
    assert filled.dtype == np.float32 and bool(filled.chunks) == is_lazy
    xr.testing.assert_identical(filled.where(data.notnull()), data)
    np.testing.assert_allclose(filled, truth, atol=0.01)


def test_max_distance_leaves_middle_of_long_gap():
    series = xr.DataArray(np.sin(np.arange(60) / 6), {"x": np.arange(60)})
    filled = xned.fill_gaps(series.where((series.x < 20) | (series.x > 40)), "x", max_distance=3.5)
    assert np.flatnonzero(filled.isnull()).tolist() == list(range(23, 38))


def test_unknown_option_is_refused():
    with pytest.raises(xned.InputError, match="bandwidth"):
        xned.fill_gaps(build_network(), ON, bandwidth=3)
