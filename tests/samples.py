"""Small labelled inputs."""

import numpy as np
import xarray as xr


def make_stations(values, **coords):
    """Build a DataArray on (station,) or (station, time), with `coords` along station."""
    values = np.asarray(values)
    coords = {name: c if isinstance(c, tuple) else ("station", np.asarray(c)) for name, c in coords.items()}
    return xr.DataArray(values, coords, ("station", "time")[: values.ndim], name="z")


def make_point_targets(**coords):
    return {name: xr.DataArray(np.asarray(values), dims="point") for name, values in coords.items()}


def make_scattered_field(count=300, slices=None, gaps=0.0, seed=0):
    """Sample a noisy smooth field in the unit square, with lon/lat coordinates across the antimeridian."""
    rng = np.random.default_rng(seed)
    x, y = rng.random((2, count))
    shape = (count,) if slices is None else (count, slices)
    signal = np.sin(4 * x) * np.cos(3 * y)
    values = signal.reshape(-1, *[1] * (len(shape) - 1)) + 0.2 * rng.standard_normal(shape)
    values[rng.random(shape) < gaps] = np.nan
    lon = (170 + 20 * x + 180) % 360 - 180
    return make_stations(values, x=x, y=y, lon=lon, lat=50 + 12 * y, height=rng.gamma(4, 200, count))


def assert_same(first, second, tolerance=1e-9):
    """Assert equal values and NaN positions, ignoring labels. `first` must have a finite value."""
    if isinstance(first, xr.Dataset):
        for name in first.data_vars:
            assert_same(first[name], second[name], tolerance)
        return
    if isinstance(first, xr.DataArray) and isinstance(second, xr.DataArray) and set(first.dims) == set(second.dims):
        second = second.transpose(*first.dims)
    assert np.isfinite(np.asarray(first, float)).any()
    np.testing.assert_allclose(first, second, rtol=tolerance, atol=tolerance)
