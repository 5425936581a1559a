"""Results are independent of the layout, dtype and labelling of the observations."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.samples import assert_same, make_point_targets, make_scattered_field, make_stations

DATA = make_scattered_field(240, slices=3, gaps=0.2).assign_coords(time=[10, 20, 30])
AXIS = np.linspace(0.1, 0.9, 5)


def predict_on_grid(data, on=("x", "y"), **options):
    return data.ned.regress(list(on), neighbors=25, **options).predict(x=AXIS, y=AXIS)


def test_slices_are_independent():
    result = predict_on_grid(DATA)
    assert result.dims == ("time", "x", "y") and list(result.time) == [10, 20, 30]
    for time in DATA.time:
        assert_same(result.sel(time=time), predict_on_grid(DATA.sel(time=time).dropna("station")))


def test_dimension_and_row_order_do_not_change_the_result():
    cube = xr.concat([DATA, 2 * DATA], "member").transpose("time", "station", "member")
    shuffled = cube.isel(station=np.random.default_rng(0).permutation(240))
    assert_same(predict_on_grid(shuffled).isel(member=1), 2 * predict_on_grid(DATA))


def test_swath_with_transposed_coordinates_matches_points():
    dims = ("scan", "pixel")
    x, y = (xr.DataArray(DATA[name].values.reshape(12, 20), dims=dims, name=name) for name in "xy")
    swath = xr.DataArray(DATA.values.reshape(12, 20, 3), {"x": x.T, "y": y}, (*dims, "time"))
    assert_same(predict_on_grid(swath), predict_on_grid(DATA))
    at_sites = swath.ned.regress(["x", "y"], neighbors=25).predict()
    assert at_sites.dims == swath.dims
    assert_same(at_sites.values.reshape(240, 3), DATA.ned.regress(["x", "y"], neighbors=25).predict())


def test_stacked_index_matches_regular_grid():
    axis = np.linspace(0, 1, 12)
    field = xr.DataArray(np.random.default_rng(0).normal(size=(12, 12)), {"y": axis, "x": axis})
    stacked = field.stack(site=["x", "y"])
    assert_same(predict_on_grid(stacked), predict_on_grid(field))
    assert_same(predict_on_grid(stacked, ["site"]), predict_on_grid(field))
    assert_same(*(d.ned.regress(["x", "y"], neighbors=25).predict().unstack() for d in (stacked, field)))
    assert field.ned.regress(["x", "y"], neighbors=25).predict(stacked).indexes["site"].equals(stacked.indexes["site"])


def test_predictors_as_arrays_are_aligned_by_label():
    data = DATA.assign_coords(station=[f"s{i}" for i in range(240)])
    unlabelled = data.drop_vars(["x", "y"])
    assert_same(predict_on_grid(unlabelled, [data.x[::-1], data.y]), predict_on_grid(DATA))


def test_predictors_may_vary_by_slice():
    rng = np.random.default_rng(0)
    depth = xr.DataArray(rng.random((7, 30)), dims=("cast", "level"), name="depth").where(rng.random((7, 30)) > 0.2)
    depth[3] = np.nan
    values = xr.DataArray(rng.normal(size=(30, 2, 7)), dims=("level", "sensor", "cast"))
    result = values.ned.regress(depth, dim="level", neighbors=9).predict(depth=AXIS)
    assert result.dims == ("sensor", "cast", "depth") and result.isel(cast=3).isnull().all()
    for cast in 0, 4, 6:
        assert_same(result.isel(cast=cast), values[..., cast].ned.regress(depth[cast], neighbors=9).predict(depth=AXIS))


def test_dim_can_pool_replicates():
    pooled = DATA.ned.regress(["x", "y"], dim=["station", "time"], neighbors=60)
    assert_same(pooled.predict().stack(row=["station", "time"]).values, fit_stacked_data().predict())
    assert_same(pooled.grid(0.2), fit_stacked_data().grid(0.2))


def fit_stacked_data():
    return DATA.stack(row=["station", "time"]).ned.regress(["x", "y"], neighbors=60)


def test_targets_may_vary_by_slice():
    fit = DATA.ned.regress(["x", "y"], neighbors=25)
    track = xr.DataArray([0.2, 0.5, 0.8], {"time": DATA.time})
    assert_same(fit.predict(x=track[::-1], y=0.3), [fit.predict(x=float(x), y=0.3).sel(time=x.time) for x in track])


def test_target_containers_are_equivalent():
    fit = DATA.ned.regress(["x", "y"], neighbors=25, linear="height")
    columns = {"x": AXIS, "y": AXIS[::-1], "height": 1000 * AXIS}
    expected = fit.predict(make_point_targets(**columns))
    assert expected.dims == ("time", "point") and expected.x.dims == ("point",)
    assert_same(fit.predict(pd.DataFrame(columns)).values, expected)
    assert_same(fit.predict(xr.Dataset(make_point_targets(**columns))), expected)
    terrain = xr.DataArray(np.tile(1000 * AXIS, (5, 1)), {"Y": AXIS[::-1], "X": AXIS}, name="height")
    result = fit.predict(terrain)
    assert result.dims == ("time", "Y", "X")
    assert_same(np.einsum("tii->ti", result.values), expected)


@pytest.mark.parametrize("dtype", ["i2", "u1", ">f8", "f2", "f4", object])
def test_numeric_dtypes_match_float64(dtype):
    rng = np.random.default_rng(0)
    values, x = rng.integers(0, 200, (2, 60))
    expected = make_stations(values * 1.0, x=x * 1.0).ned.regress("x", bandwidth=30).predict()
    result = make_stations(values.astype(dtype), x=x.astype(dtype)).ned.regress("x", bandwidth=30).predict()
    assert result.dtype == ("f4" if dtype in ("f2", "f4") else "f8")
    assert_same(result, expected, 1e-6 if result.dtype == "f4" else 1e-12)


def test_nullable_pandas_columns_are_accepted():
    table = pd.DataFrame({"x": [0, 1, 2, None, 4], "z": [0, 1, None, 3, 4]}, dtype="Int64").to_xarray()
    assert_same(table.z.ned.regress(table.x, bandwidth=9).predict(), [0, 1, 2, np.nan, 4])


@pytest.mark.parametrize(
    ("names", "attrs"),
    [
        (("LONGITUDE", "Latitude"), ({}, {})),
        (("a", "b"), ({"units": "degrees_east"}, {"units": "degree_N"})),
        (("a", "b"), ({"standard_name": "longitude"}, {"standard_name": "latitude", "units": "degrees"})),
    ],
)
def test_lon_and_lat_are_recognised(names, attrs):
    renamed = DATA.rename(dict(zip(("lon", "lat"), names, strict=True)))
    for name, coordinate_attrs in zip(names, attrs, strict=True):
        renamed[name].attrs = coordinate_attrs
    result = renamed.ned.regress(list(names)[::-1], bandwidth="3 deg").predict(DATA.isel(time=0, drop=True))
    assert_same(result, DATA.ned.regress(["lon", "lat"], bandwidth="333.58524070059874 km").predict())


def test_units_and_sphere_option_override_names():
    expected = DATA.ned.regress(["x", "y"], neighbors=25).predict()
    in_metres = DATA.assign_coords(lon=DATA.x.assign_attrs(units="m"), lat=DATA.y.assign_attrs(units="m"))
    assert_same(in_metres.ned.regress(["lon", "lat"], neighbors=25).predict(), expected)
    plain = DATA.assign_coords(lon=DATA.x * 200, lat=DATA.y * 200)
    assert_same(plain.ned.regress(["lon", "lat"], neighbors=25, sphere=False).predict(), expected)
    on_sphere = DATA.ned.regress(["lon", "lat"], neighbors=25).predict()
    assert_same(DATA.rename(lon="u", lat="v").ned.regress(["u", "v"], neighbors=25, sphere=True).predict(), on_sphere)
    radians = DATA.assign_coords({n: np.radians(DATA[n]).assign_attrs(units="rad") for n in ("lon", "lat")})
    assert_same(radians.ned.regress(["lon", "lat"], neighbors=25).predict(), on_sphere)


def test_inputs_are_unmodified_and_results_are_serialisable(tmp_path):
    data = DATA.assign_attrs(units="degC", long_name="<b>heat</b>", valid_max=3).rename("<i>t</i>")
    data.encoding = {"dtype": "int16", "scale_factor": 0.1}
    before = data.copy(deep=True)
    fit = pickle.loads(pickle.dumps(data.ned.regress(["lon", "lat"])))
    assert "<i>" not in fit._repr_html_() and "<i>t</i>" in repr(fit)
    assert fit.predict().attrs == {"long_name": "<b>heat</b>", "units": "degC", "estimand": "field"}
    assert not fit.predict().encoding
    results = [fit.grid("200 km"), fit.residuals, fit.scores, fit.gradient(), fit.validate()]
    for i, result in enumerate(results):
        result = result if isinstance(result, xr.Dataset) else result.to_dataset(name="z")
        result.to_netcdf(tmp_path / f"{i}.nc")
        result.to_zarr(tmp_path / f"{i}.zarr", zarr_format=2)
        xr.testing.assert_identical(xr.load_dataset(tmp_path / f"{i}.nc"), result)
        xr.testing.assert_identical(xr.open_zarr(tmp_path / f"{i}.zarr").load(), result)
    xr.testing.assert_identical(data, before)
