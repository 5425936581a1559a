"""Predictors that wrap: by `period`, or as a component of a date."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xned


def make_cycle(count=300):
    rng = np.random.default_rng(0)
    doy, lon, lat = rng.uniform(0, [[365], [20], [20]], (3, count))
    columns = {"doy": doy, "lon": lon, "lat": lat, "x": lon, "y": lat}
    values = np.sin(2 * np.pi * doy / 365) + rng.normal(0, 0.1, count)
    return xr.DataArray(values, {name: ("obs", column) for name, column in columns.items()}, "obs")


def make_daily_series(calendar="standard"):
    times = xr.date_range("2001-01-01", periods=4 * 365, calendar=calendar)
    series = xr.DataArray(np.random.default_rng(0).normal(0, 0.2, len(times)), {"time": times})
    return series + np.sin(2 * np.pi * series["time.dayofyear"] / series.time.dt.days_in_year)


def test_local_mean_uses_the_circular_distance():
    data, targets = make_cycle(), np.array([0.0, 3, 180, 364, -1, 733])
    distances = abs((targets[:, None] - data.doy.values + 182.5) % 365 - 182.5)
    weights = np.clip(1 - (distances / 30) ** 2, 0, None) ** 2
    fit = data.ned.regress("doy", period={"doy": 365}, bandwidth=30, degree=0)
    np.testing.assert_allclose(fit.predict(doy=targets), weights @ data.values / weights.sum(axis=1), rtol=1e-9)
    assert float(fit.bandwidth) == pytest.approx(30)


@pytest.mark.parametrize("method", ["regress", "krige"])
@pytest.mark.parametrize("others", [[], ["lon", "lat"], ["x", "y"]])
def test_default_fit_is_continuous_and_accurate_at_the_seam(method, others):
    fit = getattr(xned, method)(make_cycle(), [*others, "doy"], period={"doy": 365})
    band = fit.interval(doy=[365 - 1e-6, 1e-6, 91, 91 + 365], **dict.fromkeys(others, 10))
    for array in band.estimate, band.stderr:
        np.testing.assert_allclose(array[::2], array[1::2], atol=1e-4)
    np.testing.assert_allclose(band.estimate, [0, 0, 1, 1], atol=0.12)
    grid = fit.grid(shape=5)
    assert set(grid.dims) == {*others, "doy"} and 0 <= grid.doy.min() < 10 and 355 < grid.doy.max() <= 365


def test_window_beside_a_place_does_not_depend_on_the_phase_origin():
    data, bandwidth = make_cycle(), {("lon", "lat"): "1500 km", "doy": 60}
    options = {"on": ["lon", "lat", "doy"], "period": {"doy": 365}, "bandwidth": bandwidth, "degree": 0}
    fit, shifted = (array.ned.regress(**options) for array in (data, data.assign_coords(doy=data.doy + 100)))
    np.testing.assert_allclose(fit.predict(), shifted.predict(), rtol=1e-9)
    assert fit.bandwidth.keys() == bandwidth.keys()


@pytest.mark.parametrize("others", [[], ["x", "y"]])
def test_gradient_is_along_the_predictor(others):
    data = make_cycle(2000)
    data = data.copy(data=np.sin(2 * np.pi * data.doy.values / 365))
    fit = data.ned.regress([*others, "doy"], period={"doy": 365}, bandwidth=dict.fromkeys([*others, "doy"], 20))
    slopes = fit.gradient(doy=[0, 120], **dict.fromkeys(others, 10))
    assert {name.removesuffix("_stderr") for name in slopes} == {f"d_{name}" for name in [*others, "doy"]}
    np.testing.assert_allclose(slopes.d_doy, 2 * np.pi / 365 * np.cos(2 * np.pi * slopes.doy / 365), rtol=0.02)


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_day_of_year_wraps_and_targets_may_be_dates(calendar):
    data = make_daily_series(calendar)
    fit = data.ned.regress("time.dayofyear", bandwidth="30 days")
    year_length = 360 if calendar == "360_day" else 365.25
    np.testing.assert_allclose(fit.predict(dayofyear=1 + year_length), fit.predict({"time.dayofyear": 1}))
    np.testing.assert_allclose(fit.predict(time=["2030-01-05"]), fit.predict(dayofyear=[5]))
    xr.testing.assert_allclose(fit.predict(data).drop_vars("dayofyear", errors="ignore"), fit.predict())
    assert "location: time" in " ".join(repr(fit).split())


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_year_on_dates_follows_the_calendar(calendar):
    fit = make_daily_series(calendar).ned.regress("time", period={"time": "1 year"}, bandwidth="30 days")
    first, later = fit.predict(time=["2001-04-02", "2041-04-02"]).values
    assert first == pytest.approx(later) and first == pytest.approx(1, abs=0.06)
    assert (float(fit.bandwidth), fit.bandwidth.units) == (pytest.approx(30), "day")
    assert fit.grid("1 month").size in (13, 14)


def test_hour_wraps_and_month_is_a_class_as_a_covariate():
    times = pd.date_range("2000-01-01", periods=3000, freq="h")
    data = xr.DataArray(np.cos(2 * np.pi * times.hour / 24) + 10 * (times.month == 2), {"time": times})
    fit = data.chunk(1000).ned.regress("time.hour", bandwidth=1.5, linear="time.month")
    np.testing.assert_allclose(fit.predict(hour=[23.5, -0.5], month=2), 10.98, atol=0.02)


@pytest.mark.parametrize(
    ("on", "period", "message"),
    [
        ("doy", {"day": 365}, "period names 'day'"),
        ("doy", {"doy": -1}, r"period\['doy'\]=-1"),
        (["doy", "x"], 365, "which of"),
        ("doy.month", None, "'doy' holds no dates"),
    ],
)
def test_invalid_period_is_refused(on, period, message):
    with pytest.raises(xned.InputError, match=message):
        make_cycle().ned.regress(on, period=period)
