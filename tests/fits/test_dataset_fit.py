"""`Dataset.ned`: each variable's result is that of its DataArray, and all are merged into one CF Dataset."""

import pickle

import numpy as np
import pytest
import xarray as xr

import xned
from tests.shared_data import load_shared_dataset

ON = ["x", "y"]
TARGETS = {"y": [0.3, 0.7], "x": [0.2, 0.5, 0.8]}
MODEL = xned.Dependence("exponential", sill=1, range=0.3, nugget=0.1)


def make_stations(count=80):
    rng = np.random.default_rng(0)
    x, y, elevation = rng.uniform(size=(3, count))
    tmax, noise = np.sin(3 * x) + elevation + rng.normal(0, 0.2, (2, count)), rng.normal(size=(2, count))
    ppt = np.where(rng.uniform(size=(2, count)) < 0.2, np.nan, noise.clip(0)).astype(np.float32)
    variables = {
        "tmax": (("time", "station"), tmax, {"units": "degC", "standard_name": "air_temperature"}),
        "ppt": (("time", "station"), ppt, {"units": "mm", "standard_name": "lwe_thickness_of_precipitation_amount"}),
        "wind_direction": (("time", "station"), 20 * noise % 360, {"units": "degree"}),
        "quality": ("station", np.zeros(count, int), {"flag_values": [0, 1]}),
        "operator": ("station", np.where(x < 0.5, "a", "b")),
        "index": ("time", [0.3, -0.1]),
    }
    sites = {"x": ("station", x), "y": ("station", y), "elevation": ("station", elevation)}
    return xr.Dataset(variables | sites, {"time": [2000, 2001]})


def get_array(dataset, name):
    return dataset.set_coords([*ON, "elevation"])[name]


@pytest.mark.parametrize("chunks", [None, 30])
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("regress", {"bandwidth": 0.4}),
        ("regress", {"neighbors": 15, "dependence": MODEL}),
        ("krige", {"dependence": MODEL}),
    ],
)
def test_each_variable_equals_its_data_array(method, options, chunks):
    dataset, targets = make_stations(), TARGETS | {"elevation": 0.5}
    fits = getattr((dataset.chunk(station=chunks) if chunks else dataset).ned, method)(
        ON, linear="elevation", **options
    )
    result = fits.predict(targets)
    assert list(fits) == ["tmax", "ppt", "wind_direction"] and list(result) == [*fits, "index"]
    assert bool(result.tmax.chunks) == bool(chunks)
    for name in fits:
        expected = getattr(xned, method)(get_array(dataset, name), ON, linear="elevation", **options).predict(targets)
        xr.testing.assert_allclose(result[name].compute(), expected, rtol=1e-9, atol=1e-9)
        assert (result[name].attrs, result[name].dtype) == (expected.attrs, expected.dtype)


def test_variables_with_a_given_window_share_one_index(monkeypatch):
    calls, build_index = [], xned.labelled.sample.build_index
    monkeypatch.setattr(xned.labelled.sample, "build_index", lambda *a: calls.append(a) or build_index(*a))
    make_stations()[["tmax", "ppt", *ON]].ned.regress(ON, bandwidth=0.4).predict(TARGETS)
    assert len(calls) == 1


def test_intervals_form_a_cf_dataset_that_files_store_unchanged(tmp_path):
    dataset = make_stations()[["tmax", "ppt", *ON, "elevation"]]
    fits = dataset.drop_vars("elevation").ned.regress(ON)
    result, expected = fits.interval(TARGETS), get_array(dataset, "tmax").ned.regress(ON).interval(TARGETS)
    for suffix in "stderr", "lower", "upper":
        xr.testing.assert_allclose(result[f"tmax_{suffix}"], expected[suffix], rtol=1e-9)
    assert result.tmax.ancillary_variables == "tmax_stderr tmax_lower tmax_upper tmax_n_eff"
    assert result.tmax_stderr.standard_name == "air_temperature standard_error" and result.confidence == 0.95
    result.to_netcdf(tmp_path / "result.nc")
    result.to_zarr(tmp_path / "result.zarr", consolidated=False)
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "result.nc"), result)
    xr.testing.assert_identical(xr.open_zarr(tmp_path / "result.zarr", consolidated=False).load(), result)


def test_dataset_fit_has_the_members_of_a_fit():
    dataset = make_stations().drop_vars("elevation")
    fits = dataset.ned.regress(ON, neighbors=15)
    expected = fits.predict(TARGETS)
    dataset["tmax"] += 10
    assert isinstance(fits["tmax"], xned.Fit) and fits.neighbors["ppt"] == 15 and "tmax [degC], ppt" in repr(fits)
    xr.testing.assert_allclose(fits["tmax"].predict(TARGETS), expected.tmax)
    xr.testing.assert_allclose(pickle.loads(pickle.dumps(fits)).predict(TARGETS), expected)
    xr.testing.assert_allclose(fits.sel(time=2001).predict(TARGETS), expected.sel(time=2001))
    xr.testing.assert_allclose(fits.residuals.ppt, fits["ppt"].residuals)
    scores = fits["tmax"].validate(xned.Folds(by=dataset.operator))
    xr.testing.assert_allclose(fits.validate(xned.Folds(by="operator")).tmax_rmse, scores.rmse)


def test_fill_gaps_keeps_the_whole_dataset():
    dataset = make_stations()[["tmax", "ppt", "operator", *ON]]
    filled, expected = (
        dataset.ned.fill_gaps(ON, dependence=MODEL),
        dataset.set_coords(ON).ppt.ned.fill_gaps(ON, dependence=MODEL),
    )
    xr.testing.assert_identical(filled.drop_vars("ppt"), dataset.drop_vars("ppt"))
    np.testing.assert_allclose(filled.ppt, expected)
    assert filled.ppt.count() > dataset.ppt.count()


def test_grid_covers_all_variables_and_keeps_each_mask():
    x = np.arange(40.0)
    dataset = xr.Dataset({"u": ("x", np.where(x < 8, x, np.nan)), "v": ("x", np.where(x > 9, x, np.nan))}, {"x": x})
    for fits in dataset.ned.regress("x", bandwidth=3), dataset.ned.krige("x", dependence=MODEL):
        grid = fits.grid(3)
        assert grid.x.values.tolist() == list(range(0, 40, 3)) and grid.u[-1].isnull() and grid.v[0].isnull()
        xr.testing.assert_equal(fits.predict(grid).isnull(), grid.isnull())


@pytest.mark.filterwarnings("ignore:The range cannot be told")
def test_diagnostics_apply_to_each_variable():
    dataset = make_stations()[["tmax", "ppt", *ON]]
    arrays = dataset.set_coords(ON)
    means, variograms = dataset.ned.mean(ON), dataset.ned.variogram(ON, bins=4)
    models = dataset.ned.dependence(ON)
    for name in "tmax", "ppt":
        xr.testing.assert_allclose(means[f"{name}_stderr"], arrays[name].ned.mean(ON).stderr)
        np.testing.assert_allclose(
            variograms[f"{name}_semivariance"], arrays[name].ned.variogram(ON, bins=4).semivariance
        )
        assert dataset.ned.krige(ON, dependence=models)[name].dependence is models[name]


@pytest.mark.parametrize("is_curvilinear", [False, True])
def test_mean_is_weighted_by_cf_cell_bounds(is_curvilinear):
    lat_edges, lon_edges = np.array([0.0, 1, 5, 6]), np.array([356.0, 359, 1, 2])
    values = xr.DataArray(np.random.default_rng(0).normal(size=(3, 3)), dims=("j", "i"))
    lon, lat = xr.DataArray([357.0, 0, 1.5], dims="i"), xr.DataArray([0.5, 2, 5.5], dims="j")
    lon_bounds, lat_bounds = (
        xr.DataArray(np.c_[edges[:-1], edges[1:]], dims=(dim, "nv"))
        for dim, edges in (("i", lon_edges), ("j", lat_edges))
    )
    if is_curvilinear:
        lon, lat = xr.broadcast(lon, lat)
        lon_bounds, lat_bounds = xr.broadcast(lon_bounds[:, [0, 1, 1, 0]], lat_bounds[:, [0, 0, 1, 1]])
    dataset = xr.Dataset({"tas": values, "lon_bnds": lon_bounds, "lat_bnds": lat_bounds})
    dataset = dataset.assign_coords(lon=lon.assign_attrs(bounds="lon_bnds"), lat=lat.assign_attrs(bounds="lat_bnds"))
    expected = np.average(values, weights=np.outer(np.diff(np.sin(np.radians(lat_edges))), [3, 2, 1]))
    result = dataset.ned.mean(["lon", "lat"], method="independent")
    assert float(result.tas) == pytest.approx(expected, abs=1e-3 if is_curvilinear else 1e-12)
    assert "lat_bnds" not in result


def make_casts():
    """As in the World Ocean Database: each variable has its own sample dimension, and the second cast no salinity."""
    z = np.tile([0.0, 10, 20, 30], 3)
    cast = np.repeat([0, 1, 2], 4)
    variables = {
        "z": ("z_obs", z),
        "salinity": ("s_obs", (30 + cast + z / 10)[cast != 1]),
        "z_size": ("cast", [4, 4, 4], {"sample_dimension": "z_obs"}),
        "s_size": ("cast", [4, np.nan, 4], {"sample_dimension": "s_obs"}),
        "cast_id": ("cast", [71, 72, 73], {"cf_role": "profile_id"}),
        "distance": ("cast", [0.0, 1, 2]),
        "cruise_index": ("cast", [1, 0, 1], {"instance_dimension": "cruise"}),
        "ship": ("cruise", ["a", "b"]),
    }
    return xr.Dataset(variables)


@pytest.mark.parametrize("group_by", ["z_size", "s_size", "cast", "cast_id"])
def test_variables_with_their_own_counts_meet_their_depths(group_by):
    for dataset in make_casts(), make_casts().chunk():
        fits = dataset.ned.regress("z", group_by=group_by, bandwidth=25)
        result = fits.predict(z=[5, 25])
        np.testing.assert_allclose(result.salinity, [[30.5, 32.5], [np.nan, np.nan], [32.5, 34.5]])
        assert result.cast_id.values.tolist() == [71, 72, 73] and result.distance.values.tolist() == [0, 1, 2]
        assert float(fits.predict(z=5, cast_id=73).salinity) == pytest.approx(32.5)


def test_instance_variables_serve_as_predictors_and_labels():
    for group_by, dim in ("cruise_index", "cruise"), ("ship", "ship"):
        fits = make_casts().ned.regress(["distance", "z"], group_by=group_by, bandwidth={"distance": 9, "z": 90})
        result = fits.predict(distance=1, z=15).salinity
        assert result.dims == (dim,)
        np.testing.assert_allclose(result, [np.nan, 32.5])


def test_invalid_datasets_are_refused_by_name():
    dataset = make_casts()
    with pytest.raises(xned.InputError, match="'s_size' and 'z_size' disagree at index 0 of 'cast': 3 and 4"):
        dataset.assign(s_size=dataset.s_size.copy(data=[3, 1, 4])).ned.regress("z", group_by="z_size")
    with pytest.raises(xned.InputError, match=r"on: 'zz' is not in the Dataset\. Did you mean 'z'"):
        dataset.ned.regress("zz")
    with pytest.raises(xned.InputError, match="No numeric variable"):
        dataset[["z", "ship"]].ned.mean("z")


@pytest.mark.parametrize(
    ("file_name", "name", "on", "options"),
    [
        ("seaglider_ragged.nc", "temperature", "depth", {"group_by": "rowSize"}),
        ("wod_osd_ragged.nc", "Salinity", "z", {"group_by": "z_row_size"}),
        ("argo_5900446_prof.nc", "TEMP", "PRES", {"dim": "N_LEVELS"}),
    ],
)
def test_real_profiles_equal_each_profile_alone(file_name, name, on, options):
    dataset, depths = load_shared_dataset(file_name), [10.0, 30, 75]
    result = dataset.ned.regress(on, neighbors=4, **options).predict({on: depths})[name]

    def select_profile(variable, index):
        if "dim" in options:
            return dataset[variable].values[index]
        counts = next(v for v in dataset.values() if v.attrs.get("sample_dimension") in dataset[variable].dims)
        return np.split(dataset[variable].values, counts.fillna(0).cumsum().values.astype(int))[index]

    indices = [index for index in range(len(result)) if len(select_profile(name, index)) >= 4]
    for index in indices[:3] + indices[-3:]:
        alone = xr.DataArray(select_profile(name, index), {on: ("level", select_profile(on, index))}, "level")
        np.testing.assert_allclose(result[index], alone.ned.regress(on, neighbors=4).predict({on: depths}), rtol=1e-6)


def test_many_sites_without_gaps_equal_each_data_array():
    rng = np.random.default_rng(0)
    coords = {name: ("site", rng.uniform(size=20_000)) for name in ON}
    dataset = xr.Dataset({name: ("site", 50 + rng.normal(size=20_000)) for name in "abcdefg"}, coords)
    result = dataset.ned.regress(ON, bandwidth=0.03).predict(TARGETS)
    for name, array in dataset.items():
        xr.testing.assert_allclose(result[name], array.ned.regress(ON, bandwidth=0.03).predict(TARGETS), rtol=1e-12)
