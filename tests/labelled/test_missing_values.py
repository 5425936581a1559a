"""Missing values are those that netCDF4 masks, and a fit does not share memory with its input."""

import netCDF4
import numpy as np
import pint
import pytest
import xarray as xr

import xned
from tests.samples import assert_same, make_scattered_field, make_stations
from xned.labelled.units import compute_magnitudes


def compute_average(data):
    fit = data.assign_coords(x=(data.dims, np.arange(data.size))).ned.regress(
        "x", bandwidth=99, degree=0, kernel="uniform"
    )
    return compute_magnitudes(fit.predict(x=1))


@pytest.mark.parametrize(
    "variable",
    [
        xr.Variable("station", pint.Quantity(np.ma.masked_equal([1.0, -999, 1, 1], -999), "K")),
        xr.Variable("station", [1.0, -999, 1, 1], {"_FillValue": -999}),
        xr.Variable("station", np.int16([1, -999, 1, 1]), {"missing_value": [-1, -999], "scale_factor": 1.0}),
        xr.Variable("station", np.float32([1, -999.9, 1, 1]), {"missing_value": -999.9}),
        xr.Variable("station", [1.0, 9.96921e36, 1, 1]),
        xr.Variable("station", [1.0, -999, 1, 1], {"valid_range": [0, 100]}),
        xr.Variable("station", np.int16([1, -32768, 1, 1]), {"nodata": -32768}),
    ],
)
def test_declared_missing_values_are_excluded(variable):
    assert_same(compute_average(xr.DataArray(variable)), 1, 1e-6)


@pytest.mark.parametrize("chunks", [None, 2])
@pytest.mark.parametrize(
    ("dtype", "stored_values", "attrs"),
    [
        ("f4", [1, 2, 6], {}),
        ("f8", [1, 2, 6], {"valid_min": "0"}),
        ("i2", [1, 2, 6], {}),
        ("i2", [1, 2, 6], {"scale_factor": np.float32(0.01), "add_offset": np.float32(273.15)}),
        ("f4", [0.1, 2, -999.5, 40.5], {"valid_min": np.float32(0.1), "valid_max": np.float32(40)}),
        ("u2", [7500, 7499, 15000], {"scale_factor": 0.02, "valid_range": np.uint16([7500, 65000])}),
        ("i2", [5, 11, -3, 0], {"scale_factor": -0.5, "valid_range": np.int16([0, 10])}),
        ("i2", [5, -9, -3], {"_Unsigned": "true", "_FillValue": np.int16(-1), "valid_range": np.int16([0, -6])}),
    ],
)
@pytest.mark.filterwarnings("ignore:WARNING. valid_min not used")
def test_missing_values_match_netcdf4(tmp_path, dtype, stored_values, attrs, chunks):
    path, attrs = tmp_path / "data.nc", dict(attrs)
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("station", len(stored_values) + 1)  # the last cell is never written
        variable = file.createVariable("z", dtype, "station", fill_value=attrs.pop("_FillValue", None))
        variable[: len(stored_values)] = stored_values
        variable.setncatts(attrs)
    with netCDF4.Dataset(path) as file:
        expected = file["z"][:].mean()
    for mask_and_scale in [True] if "scale_factor" in attrs else [True, False]:
        with xr.open_dataarray(path, mask_and_scale=mask_and_scale, chunks=chunks) as data:
            assert_same(compute_average(data), expected, 1e-6)


@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_undecoded_packing_raises(dtype):
    with pytest.raises(xned.InputError, match=r"scale_factor=0\.01.*decode_cf"):
        make_scattered_field(20).astype(dtype).assign_attrs(scale_factor=0.01).ned.mean("x")


def test_outdated_valid_range_raises():
    anomaly = xr.DataArray([-1.5, 0.25, 1.25], attrs={"valid_min": 0.0})
    with pytest.raises(xned.InputError, match=r"holds -1\.5.*valid_min"):
        compute_average(anomaly)


def test_packed_valid_range_is_ignored_without_encoding():
    assert_same(compute_average(xr.DataArray([299.5, 300.5], attrs={"valid_range": np.uint16([7500, 65535])})), 300)


def test_longitude_convention_may_contradict_valid_range():
    data = make_scattered_field(50)
    shifted = data.assign_coords(lon=(data.lon % 360).assign_attrs(valid_min=-180.0, valid_max=180.0))
    assert_same(*(d.ned.regress(["lon", "lat"], bandwidth="900 km").predict() for d in (shifted, data)))


def test_fill_value_in_longitude_without_units_is_excluded():
    data = make_stations([1.0, 50, 1], lon=("station", [0.0, -99, 1], {"_FillValue": -99.0}), lat=[0.0, 0, 0])
    assert_same(data.ned.regress(["lon", "lat"], neighbors=2, degree=0).predict(lon=-99, lat=0, max_distance=False), 1)


def test_nodata_in_target_raster_gives_nan():
    raster = xr.DataArray(np.int16([[800, -32768]]), {"y": [0.5], "x": [0.4, 0.6]}, attrs={"nodata": -32768})
    estimate = make_scattered_field().ned.regress(["x", "y"], linear="height", bandwidth=0.3).predict(height=raster)
    assert estimate.isnull().values.tolist() == [[False, True]]


@pytest.mark.parametrize("name", ["z", "x", "height", "weight"])
def test_fit_is_unchanged_when_input_is_modified(name):
    data = make_scattered_field(80).assign_coords(weight=("station", np.linspace(1, 2, 80)))
    fits = [d.ned.regress(["x", "y"], linear="height", weights="weight", bandwidth=0.4) for d in (data, data.copy())]
    (data if name == "z" else data[name]).values[::2] += 10
    assert_same(*(fit.predict(x=0.5, y=0.5, height=800) for fit in fits))
