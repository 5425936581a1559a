"""The nodes and the extent of `Fit.grid`."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xned
from tests import reference
from tests.samples import assert_same, make_scattered_field, make_stations

DATA = make_scattered_field()
LON_LAT = ["lon", "lat"]


def fit_series(times, **options):
    return xr.DataArray(np.arange(len(times), dtype=float), {"time": times}).ned.regress("time", neighbors=6, **options)


def make_colorado_sites(lon, lat):
    """Return 400 sites in Colorado, and one at (`lon`, `lat`)."""
    rng = np.random.default_rng(0)
    lons, lats = np.r_[rng.uniform(-109, -102, 400), lon], np.r_[rng.uniform(37, 41, 400), lat]
    return make_stations(rng.normal(size=401), lon=lons, lat=lats, station=[f"s{index}" for index in range(401)])


def test_cells_have_the_requested_size_across_the_antimeridian():
    fit = DATA.ned.regress(LON_LAT, neighbors=30)
    grid = fit.grid("50 km")
    assert grid.dims == ("lat", "lon")
    assert 169 < grid.lon.min() < grid.lon.max() < 191
    row = grid.sizes["lat"] // 2
    corner = [grid.lon[0], grid.lat[row]]
    steps = reference.sphere(np.array([[grid.lon[1], grid.lat[row]], [grid.lon[0], grid.lat[row + 1]]]), corner)[1]
    np.testing.assert_allclose(steps, 50, rtol=0.02)
    assert_same(grid, fit.predict(grid).where(grid.notnull()))


@pytest.mark.parametrize("shift", [0, 80])
def test_longitude_convention_does_not_change_the_grid(shift):
    signed, positive = (
        DATA.assign_coords(lon=(DATA.lon + shift + offset) % 360 - offset).ned.regress(LON_LAT, neighbors=30)
        for offset in (180, 0)
    )
    assert_same(signed.grid("50 km").values, positive.grid("50 km").values)


def test_shape_and_region_set_the_nodes():
    fit = DATA.ned.regress(["x", "y"], neighbors=30)
    assert fit.grid(shape=(4, 7)).sizes == {"y": 4, "x": 7}
    grid = fit.grid(0.25, region=(0, 1, 0.6, 1.2))
    assert_same(grid.x, [0, 0.25, 0.5, 0.75, 1])
    assert_same(grid.y, [0.6, 0.85, 1.1])
    wrapped = DATA.ned.regress(LON_LAT, neighbors=30).grid(shape=3, region={"lon": (175, -175)})
    assert_same(wrapped.lon, [175, 180, 185])


def test_region_does_not_depend_on_the_order_of_on():
    grids = [DATA.ned.regress(on, neighbors=30).grid(0.1, region=(0, 1, 0.2, 0.5)) for on in (["x", "y"], ["y", "x"])]
    xr.testing.assert_allclose(*grids)


@pytest.mark.parametrize("spacing", ["1 deg", "60 arcmin", {"lon": "1 deg", "lat": "1 deg"}])
def test_spacing_in_degrees_applies_to_both_axes(spacing):
    grid = DATA.ned.regress(LON_LAT, neighbors=30).grid(spacing, region=(-70, -10, 30, 60))
    np.testing.assert_array_equal(grid.lon, np.arange(-70, -9))
    np.testing.assert_array_equal(grid.lat, np.arange(30, 61))


def test_spacing_may_differ_between_longitude_and_latitude():
    grid = DATA.ned.regress(LON_LAT, neighbors=30).grid({"lon": "2.5 deg", "lat": "2 deg"})
    np.testing.assert_array_equal(grid.lon, np.arange(170, 191, 2.5))
    np.testing.assert_array_equal(grid.lat, np.arange(50, 63, 2))


def test_nodes_are_exact_multiples_of_the_spacing():
    grid = DATA.ned.regress(["x", "y"], neighbors=30).grid(0.1)
    np.testing.assert_array_equal(grid.x, np.arange(11) / 10)


def test_nodes_stay_on_the_globe():
    data = DATA.assign_coords(lon=360 * DATA.x, lat=90 * DATA.y)
    grid = data.ned.regress(LON_LAT, neighbors=30).grid("7 deg")
    assert grid.lat.max() <= 90 and np.ptp(grid.lon.values) <= 360


def test_longitude_alone_is_gridded():
    lon = np.arange(0.0, 360, 5)
    data = make_stations(np.sin(np.radians(lon)), lon=lon, depth=np.arange(72) % 4)
    assert_same(data.ned.regress("lon", bandwidth=12).grid("90 deg").values, [0, 1, 0, -1, 0], 0.01)
    assert data.ned.regress(["lon", "depth"], neighbors=12).grid().notnull().mean() > 0.95


def test_grids_of_groups_share_their_nodes():
    data = make_scattered_field(900).assign_coords(day=("station", np.arange(900) % 3))
    cube = data.groupby("day").map(lambda group: group.ned.regress(LON_LAT, neighbors=20).grid("1 deg"))
    assert cube.sizes == {"day": 3, "lat": 13, "lon": 21}
    assert cube.notnull().mean() > 0.95


def test_region_may_be_dates():
    grid = fit_series(xr.date_range("2020-01-01", periods=10)).grid("12 hours", region=("2020-01-02", "2020-01-03"))
    assert grid.time[1] == np.datetime64("2020-01-02T12")
    assert_same(grid, [1, 1.5, 2])


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_daily_nodes_are_at_midnight(calendar):
    grid = fit_series(xr.date_range("2020-01-01T00:06", periods=50, freq="5h", calendar=calendar)).grid("1 day")
    assert list(grid.indexes["time"]) == list(xr.date_range("2020-01-01", periods=12, calendar=calendar))


@pytest.mark.parametrize("calendar", ["standard", "360_day", "noleap", "all_leap", "julian"])
@pytest.mark.parametrize(
    ("spacing", "frequency", "start"),
    [
        ("1 year", "YS", "2001-01-01"),
        ("10 years", "10YS", "2000-01-01"),
        ("1 month", "MS", "2001-02-01"),
        ("0.25 year", "3MS", "2001-01-01"),
        (np.timedelta64(1, "M"), "MS", "2001-02-01"),
    ],
)
def test_months_and_years_follow_the_calendar(calendar, spacing, frequency, start):
    times = xr.date_range("2001-02-06", periods=200, freq="50D", calendar=calendar)
    nodes = fit_series(times).grid(spacing).indexes["time"]
    assert list(nodes) == list(xr.date_range(start, periods=len(nodes), freq=frequency, calendar=calendar))
    assert nodes[-2] < times[-1] <= nodes[-1]


def test_years_of_a_model_run_start_at_year_one():
    nodes = fit_series(xr.date_range("0001-03-01", periods=40, freq="YS", calendar="julian")).grid("10 years").time
    assert nodes.dt.year.values.tolist() == [1, 10, 20, 30, 40, 50]


def test_monthly_nodes_start_at_the_region():
    grid = fit_series(xr.date_range("2020-01-01", periods=200)).grid("1 month", region=("2020-01-31", "2020-04-29"))
    assert list(grid.indexes["time"]) == list(pd.to_datetime(["2020-01-31", "2020-02-29", "2020-03-31"]))


def test_durations_have_nodes_on_multiples():
    grid = fit_series((np.arange(20) * 5 + 1).astype("m8[h]")).grid("1 day")
    np.testing.assert_array_equal(grid.time, np.arange(5).astype("m8[D]"))


@pytest.mark.parametrize(("spacing", "frequency"), [("1 day", "D"), ("1 month", "MS")])
def test_nodes_are_at_local_midnight_in_the_time_zone(spacing, frequency):
    times = pd.date_range("2020-03-01T05:00", periods=300, freq="7h", tz="Europe/Berlin")
    nodes = fit_series(times).grid(spacing).indexes["time"]
    assert str(nodes.tz) == "Europe/Berlin"
    assert list(nodes) == list(pd.date_range("2020-03-01", periods=len(nodes), freq=frequency, tz="Europe/Berlin"))


def test_nanosecond_dates_give_distinct_nodes():
    grid = fit_series(np.datetime64("2020-01-01", "ns") + 10 * np.arange(200)).grid(shape=50)
    assert np.unique(grid.time).size == 50
    np.testing.assert_allclose(grid, np.linspace(0, 199, 50), atol=0.1)


def test_rotated_pole_grid_is_in_degrees():
    data = make_stations(
        DATA.values,
        rlon=("station", 10 * DATA.x.values, {"standard_name": "grid_longitude", "units": "degrees"}),
        rlat=("station", 10 * DATA.y.values, {"standard_name": "grid_latitude", "units": "degrees"}),
    )
    grid = data.ned.regress(["rlon", "rlat"], neighbors=30).grid("1 deg")
    assert {grid.rlon.units, grid.rlat.units} <= {"degree", "degrees"}


@pytest.mark.parametrize("chunks", [None, 150])
@pytest.mark.parametrize(("lon", "lat"), [(0, 0), (105, 39), (-105, -39)])
def test_remote_site_is_excluded_with_a_warning(lon, lat, chunks):
    data = make_colorado_sites(lon, lat)
    fit = (data if chunks is None else data.chunk(chunks)).ned.regress(LON_LAT, neighbors=20)
    with pytest.warns(xned.XnedWarning, match=rf"station=s400 \(lon={lon}.0, lat={lat}.0\)") as record:
        grid = fit.grid()
    assert record[0].filename == __file__
    assert grid.lon.max() < -101 and grid.lat.min() > 36
    assert grid.notnull().mean() > 0.95


def test_remote_site_is_kept_inside_a_region():
    grid = make_colorado_sites(0, 0).ned.regress(LON_LAT, neighbors=20).grid("10 deg", region=(-110, 0, 0, 40))
    assert grid.sel(lon=0, lat=0).notnull()


def test_second_cluster_is_not_an_outlier():
    data = DATA.assign_coords(x=DATA.x + 50 * (np.arange(300) < 30))
    assert data.ned.regress(["x", "y"], neighbors=20).grid().x.max() > 50


def test_remote_date_is_excluded_with_a_warning():
    times = pd.date_range("2020-01-01", periods=100).insert(0, pd.Timestamp("1970-01-01"))
    with pytest.warns(xned.XnedWarning, match="1970-01-01"):
        assert fit_series(times).grid().time.min() == np.datetime64("2020-01-01")


@pytest.mark.parametrize("on", [["x", "y"], ["x", "height"]])
@pytest.mark.parametrize(
    "options",
    [{"spacing": 1e-5}, {"spacing": 1e-12}, {"spacing": 1e-300}, {"shape": 10**5}, {"shape": 10**30}],
    ids=str,
)
def test_oversized_grid_is_refused_before_it_is_allocated(on, options):
    fit = DATA.ned.regress(on, neighbors=30)
    tracemalloc.start()
    try:
        with pytest.raises(xned.InputError, match=r"coarser|too extreme"):
            fit.grid(**options)
        assert tracemalloc.get_traced_memory()[1] < 5e7
    finally:
        tracemalloc.stop()


def test_predictors_and_covariates_may_be_fixed():
    data = make_scattered_field(600)
    data = data.assign_coords(time=("station", np.datetime64("2020-01-01") + np.arange(600) % 20))
    fit = data.ned.regress(["lon", "lat", "time"], linear="height", neighbors=60)
    grid = fit.grid("100 km", time="2020-01-10", height=0)
    assert grid.dims == ("lat", "lon") and grid.notnull().mean() > 0.9
    assert_same(grid, fit.predict(lat=grid.lat, lon=grid.lon, time="2020-01-10", height=0).where(grid.notnull()))
    assert fit.grid("1 day", lon=180, lat=55, height=0).notnull().sum() == 20
    with pytest.raises(xned.InputError, match="nothing to grid"):
        fit.grid(lon=180, lat=55, time="2020-01-10", height=0)


def test_remote_site_without_values_does_not_extend_the_grid():
    data = xr.DataArray([[1.0, 2, 3, np.nan]] * 2, {"x": [0.0, 1, 2, 50]}, ("time", "x"))
    assert data.ned.regress("x", bandwidth=2).grid(1).x.values.tolist() == [0, 1, 2]
