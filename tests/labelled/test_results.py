"""The metadata of a result are true of it."""

import numpy as np
import pytest
import xarray as xr

import xned
from tests.samples import make_scattered_field


@pytest.fixture
def raster():
    pytest.importorskip("rioxarray")
    coords = {"y": 5_000_000 - 30 * (np.arange(20) + 0.5), "x": 500_000 + 30 * (np.arange(24) + 0.5)}
    raster = xr.DataArray(np.random.default_rng(0).normal(size=(20, 24)), coords, name="z")
    return raster.rio.write_crs(32632).rio.write_transform().rio.write_coordinate_system()


def test_transform_describes_the_result(raster):
    original = raster.copy(deep=True)
    fit = raster.ned.regress(["x", "y"], bandwidth=100)
    grid = fit.grid(90)
    assert grid.rio.resolution() == (90, 90)
    assert grid.rio.transform() @ (0.5, 0.5) == (grid.x[0], grid.y[0])
    assert fit.predict(raster[::2, ::2]).rio.resolution() == (60, -60)
    assert fit.residuals.spatial_ref.identical(raster.spatial_ref)
    xr.testing.assert_identical(raster, original)


@pytest.mark.parametrize("decode_coords", [True, "all"])
def test_crs_survives_netcdf(raster, tmp_path, decode_coords):
    fit = raster.rename(spatial_ref="crs").ned.regress(["x", "y"], bandwidth=100)
    for index, result in enumerate([fit.grid(90).to_dataset(), fit.interval(fit.grid(90))]):
        result.to_netcdf(tmp_path / f"{index}.nc")
        for variable in xr.load_dataset(tmp_path / f"{index}.nc", decode_coords=decode_coords).values():
            assert variable.rio.crs == raster.rio.crs


def test_lon_lat_grid_has_no_projected_crs(raster):
    raster = raster.assign_coords(lon=("x", np.linspace(9, 9.01, 24)), lat=("y", np.linspace(45.01, 45, 20)))
    assert raster.ned.regress(["lon", "lat"], neighbors=20).grid(shape=5).rio.crs is None


def test_attributes_name_no_absent_variable():
    data = make_scattered_field(slices=3).assign_coords(
        time=("time", [1, 2, 3], {"bounds": "time_bnds", "long_name": "day"})
    )
    data.time.encoding["climatology"] = "climatology_bounds"
    targets = xr.Dataset(coords={"x": ("x", [0.5], {"actual_range": [0, 1], "bounds": "x_bnds"}), "y": [0.5]})
    for result in data.ned.regress(["x", "y"], neighbors=20).predict(targets), data.ned.variogram(["x", "y"]):
        assert result.time.attrs == {"long_name": "day"} and not result.time.encoding
        assert "x" not in result.dims or not result.x.attrs
    assert data.time.bounds == "time_bnds" and targets.x.bounds == "x_bnds"


def test_dimension_with_the_name_of_a_result_is_refused():
    fit = make_scattered_field(slices=2).rename(time="estimate").ned.regress(["x", "y"], neighbors=20)
    with pytest.raises(xned.InputError, match=r"'estimate'.*Rename"):
        fit.interval(x=0.5, y=0.5)
