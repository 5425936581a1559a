"""`group_by` in the calls that reduce the sample."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xned


@pytest.mark.parametrize("chunks", [None, 50])
def test_mean_of_each_group_equals_the_group_alone(chunks):
    rng = np.random.default_rng(0)
    labels = pd.Categorical(rng.choice(["a", "c"], 150), ["a", "b", "c"])
    data = xr.DataArray(rng.normal(size=150), {"x": ("site", rng.uniform(size=150)), "kind": ("site", labels)}, "site")
    result = xned.mean(
        data.copy(data=data.variable.chunk(chunks).data) if chunks else data, "x", group_by="kind"
    ).compute()
    assert result.n.sel(kind="b") == 0 and result.estimate.sel(kind="b").isnull()
    for label in "ac":
        for name, expected in data[np.asarray(labels == label)].ned.mean("x").items():
            np.testing.assert_allclose(result[name].sel(kind=label), expected, rtol=1e-9)


def test_grouped_mean_of_a_grid_is_weighted_by_area():
    grid = xr.DataArray(np.zeros((18, 12)), {"lat": np.arange(-85.0, 90, 10), "lon": np.arange(0.0, 360, 30)})
    data = grid + np.cos(np.radians(grid.lat)) + np.random.default_rng(0).normal(0, 0.01, grid.shape)
    zone = ((data.lat > 30) | (data.lon > 200)).rename("zone")
    expected = [data.where(zone == label).weighted(np.cos(np.radians(data.lat))).mean() for label in (False, True)]
    np.testing.assert_allclose(data.ned.mean(["lon", "lat"], group_by=zone).estimate, expected, rtol=1e-9)


def test_date_component_groups_a_series():
    times = pd.date_range("2000-01-01", periods=240, freq="MS", tz="Asia/Tokyo")
    data = xr.DataArray(np.random.default_rng(0).normal(size=240), {"time": times})
    np.testing.assert_allclose(
        data.ned.mean("time", group_by="time.month").estimate, data.values.reshape(20, 12).mean(axis=0)
    )
