"""Targets in another CRS, and geometries as sites and targets."""

import numpy as np
import pytest
import xarray as xr

import xned
from tests.labelled.test_geographic import assign_crs, build_rotated_pole
from xned.labelled.crs import GridMapping
from xned.labelled.geometries import discretize_polygons

pyproj = pytest.importorskip("pyproj")


def parse_crs(crs):
    return pyproj.CRS.from_cf(crs) if isinstance(crs, dict) else pyproj.CRS(crs)


def transform_points(source, destination, x, y):
    return pyproj.Transformer.from_crs(parse_crs(source), parse_crs(destination), always_xy=True).transform(x, y)


def make_sites(crs):
    lon, lat = np.random.default_rng(0).uniform([[8], [49]], [[10], [51]], (2, 200))
    x, y = transform_points(4326, crs, lon, lat)
    data = xr.DataArray(np.sin(3 * lon) + lat, {"x": ("site", x), "y": ("site", y)}, "site", "height")
    return assign_crs(data, crs)


def make_raster(crs):
    x, y = transform_points(4326, crs, [8.6, 9.4], [50.4, 49.6])
    return assign_crs(xr.DataArray(np.zeros((4, 3)), {"y": np.linspace(*y, 4), "x": np.linspace(*x, 3)}), crs)


@pytest.mark.parametrize(
    ("site_crs", "target_crs"),
    [(32632, 3857), (32632, 4326), (4326, 32632), (23032, 32632), (2263, 32632)]
    + [(build_rotated_pole(39.25), crs) for crs in (build_rotated_pole(40.0), 4326)],
)
def test_reprojected_targets_agree_with_pyproj(site_crs, target_crs):
    fit, raster = make_sites(site_crs).ned.regress(["x", "y"], neighbors=20), make_raster(target_crs)
    x, y = transform_points(target_crs, site_crs, *np.meshgrid(raster.x, raster.y))
    expected = fit.predict(x=xr.DataArray(x), y=xr.DataArray(y))
    for targets in raster, raster.to_dataset(name="z").reset_coords(), {"y": raster.y, "x": raster.x}:
        actual = fit.predict(targets)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-9)
        xr.testing.assert_equal(actual.coords.to_dataset(), raster.coords.to_dataset())
        assert GridMapping(actual.spatial_ref.attrs).is_equivalent(GridMapping(raster.spatial_ref.attrs))


def test_plain_lon_lat_and_other_length_units_are_reprojected():
    data = make_sites(32632)
    expected = data.ned.regress(["x", "y"], neighbors=20).predict(make_raster(4326))
    data = data.assign_coords({name: (data[name] / 1000).assign_attrs(units="km") for name in "xy"})
    actual = data.ned.regress(["x", "y"], neighbors=20).predict(lat=expected.y.values, lon=expected.x.values)
    np.testing.assert_allclose(actual, expected, atol=1e-9)
    assert actual.dims == ("lat", "lon") and actual.spatial_ref.grid_mapping_name == "latitude_longitude"


def test_unreadable_crs_is_refused_by_name():
    raster = make_raster(3857).assign_coords(spatial_ref=((), 0, {"crs_wkt": 'PROJCS["damaged"'}))
    for data in make_sites(32632), make_sites(4326):
        with pytest.raises(xned.InputError, match="'x' and 'y' have the CRS 'damaged'"):
            data.ned.regress(["x", "y"], neighbors=20).predict(raster)


def test_raster_result_is_written_in_the_right_position(tmp_path):
    rioxarray = pytest.importorskip("rioxarray")
    raster = make_raster(3857).rio.write_transform()
    make_sites(32632).ned.regress(["x", "y"], neighbors=20).predict(raster).rio.to_raster(tmp_path / "map.tif")
    with rioxarray.open_rasterio(tmp_path / "map.tif") as written:
        assert written.rio.crs.to_epsg() == 3857
        np.testing.assert_allclose(written.rio.bounds(), raster.rio.bounds())


@pytest.mark.parametrize("crs", [32632, 4326])
def test_geometries_serve_as_sites_and_targets(crs, tmp_path):
    geopandas, _ = pytest.importorskip("geopandas"), pytest.importorskip("xvec")
    data = make_sites(crs)
    expected = data.ned.regress(["x", "y"], bandwidth="40 km" if crs == 4326 else 4e4).predict()
    points = geopandas.points_from_xy(data.x, data.y, crs=crs)
    frame = geopandas.GeoDataFrame({"height": data.values}, geometry=points)
    cube = xr.DataArray(data.values, {"station": np.asarray(points)}).xvec.set_geom_indexes("station", crs=crs)
    other_frame, other_cube = frame.to_crs(3857), cube.xvec.to_crs(station=3857)
    table = frame.to_xarray().set_coords("geometry")
    for sites, on in (frame.height.to_xarray(), frame), (cube, "station"), (table.height, "geometry"):
        fit = sites.ned.regress(on, bandwidth="40 km")
        for targets in None, other_frame, other_frame.geometry, other_cube, data:
            np.testing.assert_allclose(fit.predict(targets), expected, atol=1e-6)
        assert pyproj.CRS.from_cf(fit.grid(shape=3).spatial_ref.attrs).to_epsg() == crs
    assert fit.predict(other_cube).xindexes["station"].crs.to_epsg() == 3857
    fit.predict(other_frame).to_netcdf(tmp_path / "points.nc")
    assert pyproj.CRS.from_cf(xr.load_dataarray(tmp_path / "points.nc").spatial_ref.attrs).to_epsg() == 3857


def test_polygons_are_filled_with_points_that_have_their_area_and_centroid():
    geopandas, shapely = pytest.importorskip("geopandas"), pytest.importorskip("shapely")
    polygons = [shapely.box(0, 0, 2000, 1000), shapely.Polygon([(0, 0), (3000, 0), (0, 900)])]
    frame = geopandas.GeoDataFrame({"basin": ["a", "b"], "slope": [1.0, 2]}, geometry=polygons, crs=32632)
    points, labels, areas = discretize_polygons(frame, "basin")
    np.testing.assert_allclose(areas.groupby(labels).sum(), frame.area)
    np.testing.assert_allclose(points.x.groupby(labels).mean(), frame.centroid.x, rtol=0.02)
    assert points.slope.groupby(labels).mean().values.tolist() == [1, 2]
    assert discretize_polygons(frame.centroid, None) is None
