"""`group_by`: each group is its own sample, whether a label or a CF ragged array defines it."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xned

COUNTS = np.array([30, 0, 12, 45])
DEPTHS = [10.0, 40, 70]
MODEL = xned.Dependence("exponential", sill=1, range=20, nugget=0.1)
FITS = {
    "bandwidth": lambda data, **options: data.ned.regress("depth", bandwidth=35, dependence=MODEL, **options),
    "neighbors": lambda data, **options: data.ned.regress("depth", neighbors=8, dependence=MODEL, **options),
    "kriging": lambda data, **options: data.ned.krige("depth", dependence=MODEL, **options),
}


def make_profiles(*, shuffle=False):
    rng = np.random.default_rng(0)
    cast = np.repeat(np.arange(len(COUNTS)), COUNTS)
    cast, depth = rng.permutation(cast) if shuffle else cast, rng.uniform(0, 100, len(cast))
    values = 5 * cast + np.sin(depth / 20) + rng.normal(0, 0.3, (2, len(cast)))
    values[1, ::7] = np.nan
    coords = {"depth": ("obs", depth), "cast": ("obs", cast), "run": ["a", "b"]}
    return xr.DataArray(values, coords, ("run", "obs"), "temperature", {"units": "degC"})


def make_counts(counts=COUNTS):
    return xr.DataArray(counts, dims="profile", name="row_size", attrs={"sample_dimension": "obs"})


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("chunks", [None, 17])
@pytest.mark.parametrize("kind", FITS)
def test_each_group_equals_the_group_alone(kind, chunks):
    data = make_profiles(shuffle=True)
    fit = FITS[kind](data.chunk(obs=chunks) if chunks else data, group_by="cast")
    band, residuals = fit.interval(depth=DEPTHS).compute(), fit.residuals.compute()
    assert band.cast.values.tolist() == [0, 2, 3] and band.estimate.dims == ("run", "cast", "depth")
    assert residuals.coords.to_dataset().identical(data.coords.to_dataset())
    for cast in band.cast.values:
        alone = FITS[kind](data.isel(obs=data.cast == cast))
        for name, expected in alone.interval(depth=DEPTHS).items():
            assert_close(band[name].sel(cast=cast), expected)
        assert_close(residuals.isel(obs=data.cast == cast), alone.residuals)


def test_count_and_index_variables_give_the_instance_dimension():
    data = make_profiles()
    expected = FITS["bandwidth"](data, group_by="cast").predict(depth=DEPTHS)
    counts = make_counts(np.where(COUNTS, COUNTS, np.nan)).assign_coords(lat=("profile", [1.0, 2, 3, 4]))
    indices = data.cast.assign_attrs(instance_dimension="profile")
    for group_by in counts, indices:
        actual = FITS["bandwidth"](data, group_by=group_by).predict(depth=DEPTHS)
        assert actual.isel(profile=1).isnull().all()
        assert_close(actual.isel(profile=[0, 2, 3]), expected)
    fit = FITS["bandwidth"](data, group_by=counts)
    assert fit.grid(25).lat.values.tolist() == [1, 2, 3, 4]
    assert_close(fit.predict(xr.Dataset({"row_size": counts, "depth": data.depth})), fit.predict())
    assert_close(fit.predict(depth=DEPTHS, profile=2), expected.sel(cast=2))
    assert_close(fit.isel(profile=[3, 2]).predict(depth=DEPTHS, profile=2), expected.sel(cast=2))


@pytest.mark.parametrize("chunks", [None, 2])
def test_labelled_targets_use_their_own_group(chunks):
    data = make_profiles()
    data["cast"] = "obs", np.array([b"w ", b"x", b"y", b"z"])[data.cast]
    fit = FITS["bandwidth"](data, group_by="cast")
    everywhere = fit.predict(depth=DEPTHS)
    points = pd.DataFrame({"depth": [40.0, 10, 70, 10, 10], "cast": ["z", "w", "z", "unknown", None]})
    actual = fit.predict(points, chunks=chunks)
    assert actual.dims == ("run", "index") and actual[:, 3:].isnull().all()
    assert_close(actual[:, :3].T, [everywhere.sel(cast=c, depth=d) for d, c in points.values[:3]])
    xr.testing.assert_allclose(fit.predict(depth=DEPTHS, cast="y"), everywhere.sel(cast="y"))
    xr.testing.assert_allclose(fit.predict(everywhere), everywhere)
    subset = everywhere.sel(cast=["z", "w"])
    xr.testing.assert_allclose(fit.predict(subset).transpose(*subset.dims), subset)


@pytest.mark.parametrize("chunks", [None, 100])
def test_grid_mask_and_covariate_scales_are_those_of_each_group_alone(chunks):
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat([0, 1, 2], [9, 50, 200]))
    coords = {name: ("site", rng.uniform(0, 10, len(labels))) for name in ("x", "y", "u", "v")}
    data = xr.DataArray(rng.normal(size=len(labels)), coords | {"label": ("site", labels)}, "site")

    def compute_grid(array, **options):
        fit = array.ned.regress(["x", "y"], neighbors=8, linear=["u", "v"], **options)
        return fit.grid(1, region=(-5, 15, -5, 15), u=3, v=4)

    grid = compute_grid(data.chunk(chunks) if chunks else data, group_by="label").compute()
    for label in range(3):
        np.testing.assert_allclose(grid.sel(label=label), compute_grid(data[labels == label]), atol=1e-8)


def test_label_raster_keeps_each_side_of_a_barrier():
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, 200))
    coords = {"x": ("site", x), "y": ("site", y), "basin": ("site", np.where(x < 0, "west", "east"))}
    data = xr.DataArray(np.where(x < 0, 15.0, 25.0), coords, "site")
    raster = xr.Dataset(coords={"y": [-0.5, 0.5], "x": [-0.5, -0.01, 0.01]})
    raster["basin"] = ("y", "x"), [["west", "west", "east"], ["", "west", "east"]]
    fit = data.ned.krige(["x", "y"], group_by="basin", dependence=xned.Dependence("exponential", sill=1, range=1))
    assert_close(fit.predict(raster), [[15, 15, 25], [np.nan, 15, 25]])


def test_block_means_of_labelled_targets_equal_those_of_each_group_alone():
    lon, lat = np.random.default_rng(0).uniform([[0], [0]], [[40], [80]], (2, 120))
    coords = {"lon": ("site", lon), "lat": ("site", lat), "basin": ("site", np.where(lon < 20, "west", "east"))}
    data, model = (
        xr.DataArray(lat + 100 * (lon < 20), coords, "site"),
        xned.Dependence("exponential", sill=1, range="900 km"),
    )
    raster = xr.Dataset(coords={"lat": np.arange(5.0, 80, 10), "lon": [5.0, 15, 25, 35]})
    raster["basin"] = xr.where(raster.lon + 0 * raster.lat < 20, "west", "east")
    raster["zone"] = xr.where(raster.basin == "west", 1, 2)
    fit = data.ned.krige(["lon", "lat"], group_by="basin", dependence=model)
    alone = data[data.basin == "west"].ned.krige(["lon", "lat"], dependence=model)
    expected = alone.predict_block_mean(raster.sel(lon=[5, 15]))
    for regions, label in ("basin", "west"), ("zone", 1):
        actual = fit.predict_block_mean(raster, regions=regions).sel({regions: label})
        assert_close([actual.estimate, actual.stderr], [expected.estimate, expected.stderr])


def test_grouped_fit_is_a_fit_with_all_its_members():
    data = make_profiles()
    fit = data.ned.regress("depth", neighbors=10, robust="huber", weights=data.depth + 1, group_by="cast")
    alone = data[:, :30].ned.regress("depth", neighbors=10, robust="huber", weights=data.depth[:30] + 1)
    assert isinstance(fit, xned.Fit) and fit.neighbors == 10 and "group of cast" in repr(fit)
    assert_close(fit.robustness[:, :30], alone.robustness)
    folds = xr.DataArray(np.arange(data.sizes["obs"]) % 3, dims="obs", name="fold")
    assert_close(fit.validate(xned.Folds(by=folds)).rmse[:, 0], alone.validate(xned.Folds(by=folds[:30])).rmse)
    assert_close(pickle.loads(pickle.dumps(fit)).predict(), fit.predict())


def test_selection_of_groups_keeps_only_their_observations():
    data = make_profiles()
    fit = FITS["bandwidth"](data, group_by="cast")
    xr.testing.assert_allclose(fit.sel(cast=2).predict(depth=DEPTHS), fit.predict(depth=DEPTHS).sel(cast=2))
    xr.testing.assert_allclose(fit.sel(cast=2, run="b").residuals, fit.residuals.sel(run="b")[30:42])
    xr.testing.assert_allclose(fit.grid(25, cast=2), fit.grid(25).sel(cast=2))
    selected = fit.sel(cast=[3, 2]).predict(data)
    assert selected[:, :30].isnull().all()
    assert_close(selected[:, 30:], fit.predict()[:, 30:])


def test_quantities_keep_their_unit():
    pytest.importorskip("pint_xarray")
    data = make_profiles()
    actual = data.pint.quantify().ned.regress("depth", bandwidth=35, group_by="cast").predict()
    assert_close(actual.data.m_as("degC"), data.ned.regress("depth", bandwidth=35, group_by="cast").predict())


def test_given_window_and_loaded_labels_compute_nothing(scheduler):
    data = make_profiles()
    assert FITS["bandwidth"](data.chunk(obs=20), group_by=make_counts()).predict().chunks
    assert scheduler.computes == 0


@pytest.mark.parametrize(
    ("group_by", "message"),
    [
        (make_counts([30, 0, 12, 44]), "'row_size' adds up to 86, but 'obs' has 87"),
        (make_counts([31, -1, 12, 45]), "'row_size' holds -1"),
        (make_counts().assign_attrs(sample_dimension="z_obs"), "'row_size' describes the dimension 'z_obs'"),
        ("basin", "group_by: 'basin' is not among"),
        ("run", "'run' varies along"),
        ("depth", "'depth' is already a predictor"),
        (xr.DataArray(np.full(87, np.nan), dims="obs", name="float"), "'float' assigns no observation"),
    ],
)
def test_invalid_groups_are_refused_by_name(group_by, message):
    with pytest.raises(xned.InputError, match=message):
        make_profiles().ned.regress("depth", bandwidth=35, group_by=group_by)
