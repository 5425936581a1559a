"""Which targets get NaN: beyond a record, far from the sites, or masked in a grid."""

import numpy as np
import pytest
import xarray as xr

from tests import reference
from tests.samples import assert_same, make_scattered_field, make_stations
from tests.shared_data import load_shared_dataset

DATA = make_scattered_field()
FIT_FUNCTIONS = {
    "neighbors": lambda data, on: data.ned.regress(on, neighbors=11),
    "default": lambda data, on: data.ned.regress(on),
    "krige": lambda data, on: data.ned.krige(on),
}


def make_record(count=21):
    x = np.linspace(1940, 1960, count)
    return xr.DataArray(0.1 * (x - 1950) + np.random.default_rng(0).normal(0, 0.1, count), {"x": x}, name="y")


def make_casts():
    """Return three casts on common levels, which end at 100, 50 and 20."""
    z = xr.DataArray(np.arange(101.0), dims="z")
    return (20 - 0.1 * z).where(z <= xr.DataArray([100, 50, 20], dims="cast")).assign_coords(z=z)


@pytest.mark.parametrize("kind", FIT_FUNCTIONS)
@pytest.mark.filterwarnings("ignore:The trend and dependence cannot be told apart")
def test_targets_far_beyond_a_record_are_masked(kind):
    fit, targets = FIT_FUNCTIONS[kind](make_record(), "x"), {"x": [1901, 1939.5, 1950, 1960.5, 1999]}
    expected = [False, True, True, True, False]
    for result in fit.predict(targets), *fit.interval(targets).values():
        assert result.notnull().values.tolist() == expected
    assert fit.predict(targets, max_distance=False).notnull().all()


def test_limit_is_the_span_of_the_window():
    fit = make_record().ned.regress("x", neighbors=11)  # the outer 11 observations span 10
    assert fit.predict(x=[1929.9, 1930, 1970, 1970.1]).notnull().values.tolist() == [False, True, True, False]
    assert fit.gradient(x=1971).d_x.isnull()
    fit = make_record().ned.regress("x", bandwidth=8)  # the window at 1964 holds 1956 to 1960
    assert fit.predict(x=[1963.9, 1964.1]).notnull().values.tolist() == [True, False]
    fit = make_record().ned.regress("x", bandwidth=1000)
    assert fit.predict(x=[1980, 1980.1]).notnull().values.tolist() == [True, False]


@pytest.mark.parametrize("chunks", [None, {"cast": 1}, {"z": 30}])
@pytest.mark.parametrize("window", [{"neighbors": 11}, {"bandwidth": 20}])
def test_each_slice_has_its_own_limit(chunks, window, scheduler):
    casts = make_casts() if chunks is None else make_casts().chunk(chunks)
    fit = casts.ned.regress("z", **window)
    at_targets, at_observations = fit.predict(z=np.arange(200.0)), fit.predict()
    assert scheduler.computes == 0
    assert at_targets.count("z").values.tolist() == [111, 61, 31]
    assert at_observations.count("z").values.tolist() == [101, 61, 31]


def test_record_mask_is_the_same_in_tiles():
    record, x = make_record(70_000), np.linspace(1939.9, 1960.1, 2001)
    expected = record.ned.regress("x", neighbors=200).predict(x=x)
    assert 0 < expected.isnull().sum() < 20
    assert_same(record.chunk(20_000).ned.regress("x", neighbors=200).predict(x=x), expected)


def test_record_mask_of_a_huge_result_keeps_the_chunks():
    fit = DATA.ned.regress(["x", "height"], bandwidth={"x": 0.5, "height": 500})
    result = fit.predict(x=np.linspace(-2, 2, 30_000), height=np.linspace(-2e3, 2e3, 30_000), chunks=1000)
    assert result.data.chunksize == (1000, 1000) and result.data.numblocks == (30, 30)
    assert result[0, 0].isnull() and result[18_000, 20_000].notnull()


def test_gap_inside_a_record_is_filled():
    record = make_record(200)
    record[20:180] = np.nan
    assert record.ned.regress("x", neighbors=10).predict(record).notnull().all()


def test_only_time_is_limited_in_place_and_time():
    data = DATA.assign_coords(time=("station", np.datetime64("2020-01-01") + np.arange(300) % 20))
    fit = data.ned.regress(["lon", "lat", "time"], neighbors=40)
    assert fit.predict(lon=0, lat=0, time="2020-01-10").notnull()
    assert fit.predict(lon=180, lat=55, time="2020-01-21").notnull()
    assert fit.predict(lon=180, lat=55, time="2020-03-01").isnull()
    assert fit.predict(lon=180, lat=55, time="2020-03-01", max_distance="500 km").isnull()
    assert fit.predict(lon=180, lat=55, time="2020-03-01", max_distance="1 year").notnull()


def test_single_level_may_be_given_in_another_dtype():
    data = DATA.assign_coords(depth=("station", np.full(300, 0.1, np.float32)))
    result = data.ned.regress(["x", "y", "depth"], neighbors=30).predict(x=0.5, y=0.5, depth=[0.1, 0.2])
    assert result.notnull().values.tolist() == [True, False]


def test_short_argo_cast_is_masked_at_depth():
    argo = load_shared_dataset("argo_5900446_prof.nc")
    result = argo.TEMP.ned.regress(argo.PRES, dim="N_LEVELS", neighbors=8).predict(PRES=2000)
    last_pressure = argo.PRES.where(argo.TEMP.notnull()).max("N_LEVELS")
    assert result[last_pressure < 200].size and result[last_pressure < 200].isnull().all()
    assert result[last_pressure > 1900].notnull().all()


@pytest.mark.filterwarnings("ignore:The trend and dependence cannot be told apart")
def test_grid_of_padded_casts_ends_near_each_cast():
    wod = load_shared_dataset("wod_osd_ragged.nc")
    counts = wod.z_row_size.fillna(0).values.astype(int)
    z, temperature = np.full((2, len(counts), counts.max()), np.nan)
    is_sampled = np.arange(counts.max()) < counts[:, None]
    z[is_sampled], temperature[is_sampled] = wod.z, wod.Temperature
    casts = xr.DataArray(temperature, {"z": (("cast", "level"), z)}, ("cast", "level"))
    grid = casts.ned.regress("z", dim="level").grid()
    assert grid.where(grid.z > 2.001 * casts.z.max("level")).isnull().all()
    assert grid.where(grid.z <= casts.z.max("level")).count() > 1000


def test_holes_are_masked_in_each_slice_and_random_gaps_are_not():
    data = make_scattered_field(2000, slices=3)
    data[(data.x > 0.5).values, 1] = np.nan
    data[100:, 2] = np.nan
    fit = data.ned.regress(["x", "y"], neighbors=30)
    grid = fit.grid(shape=50)
    assert grid.isel(time=0).notnull().mean() > 0.999
    assert grid.isel(time=1).sel(x=slice(0.7, 1)).isnull().all()
    assert grid.isel(time=2).notnull().mean() > 0.98
    assert fit.grid(shape=50, max_distance=False).notnull().all()


@pytest.mark.parametrize("lazy", [False, True])
def test_slice_with_fewer_observations_never_covers_more(lazy):
    data = make_scattered_field(400, slices=4).where(
        lambda data: data.station < xr.DataArray([400, 100, 20, 1], dims="time")
    )
    fit = (data.chunk(time=1) if lazy else data).ned.regress(["x", "y"], neighbors=8)
    is_filled = fit.grid(0.05, region=(-1, 2, -1, 2)).notnull().compute()
    assert (is_filled <= is_filled.isel(time=0)).all()
    assert 0 < is_filled.isel(time=3).sum() < 0.05 * is_filled.isel(time=0).sum()


def test_level_with_one_cast_fills_under_a_quarter():
    temperature = load_shared_dataset("bering_ctd_profiles.nc").temperature
    grid = temperature.ned.regress(["longitude", "latitude"], neighbors=8).grid(shape=30)
    coverage = grid.notnull().mean(["longitude", "latitude"])[temperature.count("profile") == 1]
    assert coverage.size and (coverage < 0.25).all()


def test_continent_is_masked_in_a_fit_of_place_and_time():
    fit = load_shared_dataset("argo2016_global.nc").temp100.ned.regress(["lon", "lat", "time"], neighbors=30)
    grid = fit.grid("5 deg", time="2016-02-15")
    assert grid.sel(lon=135, lat=-25).isnull()
    assert grid.sel(lon=slice(180, 230), lat=slice(-50, 45)).notnull().all()


def test_space_between_dense_tracks_is_filled():
    x, y = np.tile(np.linspace(0, 1, 1000), 21), np.repeat(np.linspace(0, 1, 21), 1000)
    assert make_stations(x, x=x, y=y).ned.regress(["x", "y"], neighbors=30).grid().notnull().all()


def test_max_distance_masks_by_the_nearest_observation():
    fit = DATA.ned.regress(["lon", "lat"], neighbors=30)
    targets = make_scattered_field(200, seed=3)
    distances = [reference.sphere(np.c_[DATA.lon, DATA.lat], t)[1].min() for t in np.c_[targets.lon, targets.lat]]
    expected = fit.predict(targets).where(np.array(distances) <= 40)
    assert 0.2 < expected.isnull().mean() < 0.8
    assert_same(fit.predict(targets, max_distance="40 km"), expected)
    assert (fit.gradient(targets, max_distance="40 km").d_lon.isnull() == expected.isnull()).all()


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("kind", ["neighbors", "krige"])
def test_grid_keeps_its_mask_as_targets(kind, lazy):
    data = make_scattered_field(slices=2).assign_coords(time=[10, 20])
    data[(data.x > 0.5).values, 1] = np.nan
    fit = FIT_FUNCTIONS[kind](data.chunk(time=1) if lazy else data, ["x", "y"])
    grid = fit.grid(0.1, region=(0, 2, 0, 1))
    is_masked = grid.isnull().compute()
    assert 0.3 < is_masked.sel(time=10).mean() < is_masked.sel(time=20).mean()
    assert (fit.interval(grid).stderr.isnull() == is_masked).all()
    for targets in grid.T, grid.sortby("time", ascending=False), grid.to_dataset():
        assert (fit.predict(targets).isnull() == is_masked).all()
    assert (fit.predict(grid.isel(time=[0])).isnull() == is_masked.isel(time=0, drop=True)).all()
    assert fit.predict(grid, max_distance=False).notnull().all()
    assert fit.predict(xr.DataArray(grid.values, grid.coords)).notnull().all()
