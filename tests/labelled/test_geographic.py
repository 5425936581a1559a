"""Detection of longitude and latitude, rotated poles, and coordinate reference systems."""

import numpy as np
import pytest
import xarray as xr

import xned
from tests.samples import assert_same, make_scattered_field, make_stations

UNIT_AXIS = np.linspace(0.1, 0.9, 4)


def build_antimeridian_pair(names, attrs=({}, {})):
    """The nearest site to 179.5 E has the value 1 on the sphere, and 9 in the plane."""
    columns = [-179.5, 170.0], [0.0, 0.0]
    return make_stations([1.0, 9.0], **{n: ("station", c, a) for n, c, a in zip(names, columns, attrs, strict=True)})


def predict_nearest(data, names, **options):
    fit = data.ned.regress(list(names)[::-1], degree=0, kernel="uniform", neighbors=1, **options)
    return float(fit.predict(dict(zip(names, (179.5, 0.0), strict=True)), max_distance=False))


def assign_crs(data, crs):
    """Attach `crs`, an authority code or a mapping of CF attributes, as a grid mapping."""
    pyproj = pytest.importorskip("pyproj")
    return data.assign_coords(spatial_ref=((), 0, crs if isinstance(crs, dict) else pyproj.CRS(crs).to_cf()))


def build_raster(crs):
    return assign_crs(xr.DataArray(np.zeros((4, 4)), {"y": UNIT_AXIS, "x": UNIT_AXIS}), crs)


@pytest.mark.parametrize(
    "names",
    [
        ("long", "lat"),
        ("lng", " lat"),
        ("lons", "lats"),
        ("lon_dd", "lat_dd"),
        ("nav_lon", "nav_lat"),
        ("decimalLongitude", "decimalLatitude"),
        ("Lon (deg)", "Lat (deg)"),
        ("XLONG", "XLAT"),
        ("lon_rho", "lat_rho"),
        ("LONGITUDE [°E]", "LATITUDE [°N]"),
        ("start_long", "start_lat"),
    ],
)
def test_names_select_the_sphere(names):
    data = build_antimeridian_pair(names)
    assert predict_nearest(data, names) == 1
    assert predict_nearest(data, names, sphere=False) == 9


def test_long_names_select_the_sphere():
    data = build_antimeridian_pair("xy", ({"long_name": "Longitude"}, {"long_name": "Latitude"}))
    assert predict_nearest(data, "xy") == 1


@pytest.mark.parametrize(("crs", "expected"), [(4326, 1), ("OGC:CRS84", 1), (32632, 9), (3857, 9)])
def test_crs_decides_whether_x_and_y_are_on_the_sphere(crs, expected):
    data = build_antimeridian_pair("xy")
    assert predict_nearest(assign_crs(data, crs), "xy") == expected
    assert predict_nearest(data.assign_attrs(crs=crs), "xy") == expected


@pytest.mark.parametrize(
    ("names", "units"),
    [("xy", "degree"), ("uv", "deg"), (("lon", "y"), "1"), (("x", "lat"), "1"), (("lon", "lat"), "WGS84")],
)
def test_ambiguous_coordinates_require_the_sphere_option(names, units):
    data = build_antimeridian_pair(names, [{"units": units}] * 2)
    with pytest.raises(xned.InputError, match="sphere="):
        predict_nearest(data, names)
    assert predict_nearest(data, names, sphere=False) == 9


@pytest.mark.parametrize(
    ("names", "units"),
    [("xy", "1"), (("along", "plateau"), "1"), (("long_term", "age"), "1"), (("slope", "aspect"), "deg")],
)
def test_other_coordinates_are_planar(names, units):
    assert predict_nearest(build_antimeridian_pair(names, [{"units": units}] * 2), names) == 9


@pytest.mark.parametrize("names", [("Lon (deg)", "Lat (deg)"), ("x", "y")])
def test_names_decide_which_coordinate_is_latitude(names):
    data = make_stations([0.0, 1.0], **dict(zip(names, ([0.0, 10.0], [60.0, 60.0]), strict=True)))
    variogram = data.ned.variogram(list(names)[::-1], sphere=True, bins=["550 km", "560 km"])
    assert variogram["count"].item() == 1


def test_targets_match_by_geographic_role():
    fit = make_scattered_field(80).ned.regress(["lon", "lat"], neighbors=20)
    expected = fit.predict(lon=[175.0], lat=[55.0]).item()
    assert fit.predict({"lon_error": [1.0], "nav_lon": [175.0], "nav_lat": [55.0]}).item() == expected


def test_rotated_coordinates_are_not_mixed_with_true_ones():
    data = make_scattered_field(80)
    true_fit = data.ned.regress(["lon", "lat"], neighbors=20)
    rotated = data.drop_vars(["lon", "lat"]).rename(x="rlon", y="rlat")
    for name, standard_name in ("rlon", "grid_longitude"), ("rlat", "grid_latitude"):
        rotated[name].attrs = {"standard_name": standard_name, "units": "degrees"}
    fit = rotated.ned.regress(["rlon", "rlat"], neighbors=20)
    with pytest.raises(xned.InputError, match="rotated"):
        fit.predict(lon=[0.5], lat=[0.5])
    with pytest.raises(xned.InputError, match="rotated"):
        true_fit.predict(rotated)
    assert_same(fit.predict(rotated.assign_coords(lon=data.lon, lat=data.lat)), fit.predict())
    grid = fit.grid(shape=4)
    assert (grid.rlat.units, grid.rlat.standard_name) == ("degrees", "grid_latitude")
    assert_same(fit.predict(grid).where(grid.notnull()), grid)


def build_rotated_pole(latitude):
    return {
        "grid_mapping_name": "rotated_latitude_longitude",
        "grid_north_pole_latitude": latitude,
        "grid_north_pole_longitude": -162.0,
    }


@pytest.mark.parametrize(
    ("site_crs", "target_crs"),
    [
        (32632, "+proj=utm +zone=32 +datum=WGS84"),
        (32632, "+proj=tmerc +lon_0=9 +k=0.9996 +x_0=500000 +ellps=WGS84"),
        (4326, "OGC:CRS84"),
        (4326, {"grid_mapping_name": "latitude_longitude"}),
        (build_rotated_pole(39.25), build_rotated_pole(39.25) | {"long_name": "pole"}),
    ],
)
def test_equal_crs_with_another_spelling_is_accepted(site_crs, target_crs):
    fit = assign_crs(make_scattered_field(80), site_crs).ned.regress(["x", "y"], neighbors=20)
    assert_same(fit.predict(build_raster(target_crs)), fit.predict(y=UNIT_AXIS, x=UNIT_AXIS))


def test_auxiliary_lon_lat_of_a_projected_raster_are_accepted():
    fit = assign_crs(make_scattered_field(80), 32632).ned.regress(["lon", "lat"], neighbors=20)
    raster = build_raster(3857)
    raster = raster.assign_coords(lon=170 + 9 * raster.x + raster, lat=50 + 12 * raster.y + raster)
    result = fit.predict(raster)
    assert result.notnull().all()
    assert result.spatial_ref.crs_wkt == raster.spatial_ref.crs_wkt


def build_zonal_wave():
    lon = np.arange(1.0, 360, 2)
    return xr.DataArray(np.sin(np.radians(lon)), {"lon": lon})


@pytest.mark.parametrize("window", [{"bandwidth": 6}, {"bandwidth": "6 deg"}, {"neighbors": 6}, {}])
def test_longitude_alone_is_periodic(window):
    fit = build_zonal_wave().ned.regress("lon", **window)
    np.testing.assert_allclose(fit.predict(lon=[0, 360, -90]), [0, 0, -1], atol=5e-3)


def test_longitude_alone_reports_degrees():
    fit = build_zonal_wave().ned.regress("lon", bandwidth=6)
    assert float(fit.bandwidth) == pytest.approx(6) and fit.bandwidth.units.startswith("degree")
    with pytest.raises(xned.InputError, match="angle"):
        build_zonal_wave().ned.regress("lon", bandwidth="100 km")


def test_longitude_is_periodic_beside_other_predictors():
    data = build_zonal_wave() + xr.DataArray([0.0, 1, 2], {"depth": [0.0, 10, 20]})
    fit = data.ned.regress(["depth", "lon"], bandwidth={"lon": 6, "depth": 30})
    np.testing.assert_allclose(fit.predict(lon=[0, -90], depth=5), [0.5, -0.5], atol=5e-3)
