import datetime
import subprocess
import sys

import numpy as np
import pandas as pd
import pint
import pint_xarray  # noqa: F401
import pytest
import xarray as xr

import xned
from tests.samples import assert_same, make_scattered_field, make_stations
from xned.labelled.lengths import read_length
from xned.labelled.units import Unit

Quantity = pint.get_application_registry().Quantity
UNITLESS = make_scattered_field()
DATA = UNITLESS.assign_coords({n: ("station", 1000 * UNITLESS[n].values, {"units": "m"}) for n in "xy"}).assign_attrs(
    units="degC"
)


@pytest.mark.parametrize(
    ("label", "target", "factor", "offset"),
    [
        ("m s-1", "km/h", 3.6, 0), ("ug m-3", "g/m3", 1e-6, 0), ("mS.cm-1", "S m^-1", 0.1, 0),
        ("ppb", "ppm", 1e-3, 0), ("1e-3", "%", 0.1, 0), ("10000.0 Pa", "decibar", 1, 0), ("mb", "hPa", 1, 0),
        ("degrees_east", "rad", np.pi / 180, 0), ("deg C", "K", 1, 273.15), ("C", "degrees_F", 1.8, 32),
        ("Celsius", "degree_Celsius", 1, 0), ("KM", "Meters", 1000, 0), ("days since 2000-01-01", "h", 24, 0),
        ("1/s", "min-1", 60, 0), ("psu", "psu", 1, 0), ("degs", "Degrees", 1, 0), ("mM", "mol m-3", 1, 0),
        ("mph", "km/h", 1.609344, 0), ("Ma", "kyr", 1000, 0), ("degrees K", "K", 1, 0), ("gpm", "km", 1e-3, 0),
    ],
)  # fmt: skip
def test_conversion_reads_common_spellings(label, target, factor, offset):
    assert Unit(label).compute_conversion(Unit(target)) == pytest.approx((factor, offset))


@pytest.mark.parametrize(
    ("label", "target"),
    [
        ("psu", "m"),
        ("degree", "%"),
        ("ppt", "litre"),
        ("m", "s"),
        ("(", "m"),
        ("S", "s"),
        ("H", "h"),
        ("mM", "mm"),
        ("0-1", "%"),
    ],
)
def test_conversion_rejects_incompatible_units(label, target):
    assert Unit(label).compute_conversion(Unit(target)) is None


@pytest.mark.parametrize("bandwidth", [300, "300", "0.3 km", "3e4cm", Quantity(0.3, "km"), {("x", "y"): "0.3 KM"}])
def test_bandwidth_accepts_every_length_type(bandwidth):
    fit = DATA.ned.regress(["x", "y"], bandwidth=bandwidth)
    assert_same(fit.predict(), UNITLESS.ned.regress(["x", "y"], bandwidth=0.3).predict())
    assert fit.bandwidth == pytest.approx(300) and fit.bandwidth.units == "m"


def test_targets_are_converted():
    fit = DATA.ned.regress(["x", "y"], neighbors=20)
    actual = fit.predict(x=Quantity([0.2, 0.4], "km"), y=xr.DataArray(5e4, attrs={"units": "cm"}))
    assert_same(actual, fit.predict(x=[200, 400], y=500))
    assert actual.x.units == "kilometer"


def test_incompatible_predictors_are_scaled_by_standard_deviation():
    data = DATA.assign_coords(y=(7 * UNITLESS.y).assign_attrs(units="hPa"))
    standardized = UNITLESS.assign_coords({name: UNITLESS[name] / UNITLESS[name].std() for name in "xy"})
    assert_same(*(d.ned.regress(["x", "y"], neighbors=20).predict() for d in (data, standardized)))


def test_results_keep_attribute_or_quantity_style():
    fit = DATA.ned.regress(["x", "y"], neighbors=20)
    assert (fit.predict().units, fit.residuals.units, fit.validate().rmse.units) == ("degC", *["K"] * 2)
    assert Quantity(1, fit.gradient().d_x.units).m_as("K/km") == pytest.approx(1000)

    for data in DATA.pint.quantify(), DATA.chunk().pint.quantify(), DATA.pint.quantify().chunk():
        wrapped = data.ned.regress(["x", "y"], neighbors=20)
        assert str(wrapped.predict().pint.units) == "degree_Celsius" and "units" not in wrapped.predict().attrs
        assert str(wrapped.residuals.pint.units) == "delta_degree_Celsius"
        assert_same(wrapped.gradient().d_x.pint.to("K/km").pint.dequantify(), 1000 * fit.gradient().d_x)


def test_undefined_unit_is_preserved():
    fit = DATA.assign_attrs(units="psu").ned.regress(["lon", "lat"], neighbors=20)
    assert (fit.predict().units, fit.gradient().d_lon.units) == ("psu", "psu / km")


def test_custom_registry_converts_index_units():
    registry = pint.UnitRegistry(force_ndarray_like=True)
    registry.define("stage = 5 km")
    data = xr.DataArray(np.arange(9.0), {"x": ("x", np.arange(9.0), {"units": "stage"})}, attrs={"units": "m"})
    fit = data.pint.quantify(unit_registry=registry).ned.regress("x", bandwidth=Quantity(10, "km"))
    assert fit.bandwidth.data == registry.Quantity(2, "stage")
    assert_same(fit.predict(x=Quantity([7.5], "km")).data.magnitude, [1.5])
    assert_same(fit.predict().data.magnitude, data)


def test_temperature_bandwidth_is_a_difference():
    data = make_stations(np.arange(20.0), t=("station", np.arange(20.0), {"units": "degC"}))
    for bandwidth in "2 K", "2 degC", "3.6 degF", Quantity(2, "degC"):
        fit = data.ned.regress("t", bandwidth=bandwidth)
        assert fit.bandwidth == pytest.approx(2) and fit.bandwidth.units == "K"
    assert_same(fit.predict(t=Quantity(280.15, "K")), 7)


DAYS = np.datetime64("2000-02-25") + np.arange(10)


@pytest.mark.parametrize(
    ("times", "target"),
    [
        *[(DAYS.astype(f"M8[{unit}]"), np.datetime64("2000-02-29T12")) for unit in ("D", "s", "us", "ns")],
        (DAYS, "2000-02-29T12:00"),
        (DAYS + np.timedelta64(200_000, "D"), np.datetime64("2000-02-29T12") + np.timedelta64(200_000, "D")),
        (DAYS.astype(object), datetime.datetime(2000, 2, 29, 12)),
        (pd.DatetimeIndex(DAYS).tz_localize("Asia/Tokyo"), pd.Timestamp("2000-02-29T03:00Z")),
        (xr.date_range("2000-02-25", periods=10, calendar="noleap", use_cftime=True), "2000-03-01T12:00"),
        (DAYS - DAYS[0], np.timedelta64(108, "h")),
    ],
)
@pytest.mark.parametrize("bandwidth", ["3 days", np.timedelta64(72, "h"), datetime.timedelta(3)])
def test_regress_accepts_every_time_type(times, target, bandwidth):
    fit = xr.DataArray(10.0 + np.arange(10), {"t": times}, attrs={"units": "m"}).ned.regress("t", bandwidth=bandwidth)
    assert_same(fit.predict(t=[target]), [14.5])
    assert_same(fit.gradient(t=target).d_t, 1)
    grid = fit.grid("36 h")
    assert_same(grid.diff("t"), np.full(grid.size - 1, 1.5))
    assert grid[0] <= 10 + 1e-9 and grid[-1] >= 19 - 1e-9
    assert (float(fit.bandwidth), fit.bandwidth.units, fit.gradient().d_t.units) == (pytest.approx(3), "day", "m / day")


def test_regress_resolves_nanoseconds_and_skips_nat():
    times = np.datetime64("2024-01-01", "ns") + np.arange(10)
    times[3] = np.datetime64("NaT", "ns")
    actual = make_stations(np.arange(10.0), t=times).ned.regress("t", bandwidth="3 ns").predict()
    assert_same(actual, np.where(np.arange(10) == 3, np.nan, np.arange(10)))


@pytest.mark.parametrize("first_module", ["xned", "pint_xarray", "metpy.units"])
def test_import_order_does_not_change_results(first_module):
    if first_module == "metpy.units":
        pytest.importorskip("metpy")
    code = f"""
import {first_module}, xned, pint_xarray, xarray as xr
data = xr.DataArray([1.0, 2, 3], {{"x": ("x", [0, 500, 1000], {{"units": "m"}})}}, attrs={{"units": "degC"}})
fit = data.pint.quantify().ned.regress("x", bandwidth="2 km")
print(fit.predict(x=250).data.m_as("K").round(6), fit.gradient(x=250).d_x.data.m_as("K/km").round(6))
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.stdout.split() == ["274.65", "2.0"], process.stderr


def test_custom_registry_names_may_end_in_digit():
    registry = pint.UnitRegistry()
    for definition in "CO = [co]", "CO2 = [co2]", "hop = 2 km":
        registry.define(definition)
    fit = DATA.copy(data=registry.Quantity(DATA.values, "kg * CO2")).ned.regress("x", bandwidth=300)
    actual = fit.predict(x=registry.Quantity([0.1, 0.2], "hop"))
    assert actual.data.units == registry.Unit("kg * CO2")
    assert_same(actual.data.magnitude, fit.predict(x=[200, 400]).data.magnitude)


def test_bandwidth_accepts_nautical_miles_and_pandas_aliases():
    assert_same(UNITLESS.ned.regress(["lon", "lat"], bandwidth="100 nm").bandwidth, 185.2)
    series = xr.DataArray(np.arange(90.0), {"time": xr.date_range("2020", periods=90)})
    assert_same(series.ned.regress("time", bandwidth="1MS").bandwidth, 30.4375)
    for bandwidth in "2D", "48H", "172800S":
        assert_same(series.ned.regress("time", bandwidth=bandwidth).bandwidth, 2)


def test_predict_accepts_text_and_covariate_raster():
    fit = DATA.ned.regress(["x", "y"], linear="height", bandwidth=300)
    terrain = xr.DataArray([[100.0, 200]], {"y": [500], "x": [400, 600]}, name="dem")
    assert_same(fit.predict(height=terrain)[0, 0], fit.predict(x="0.4 km", y=500, height=100))


def fit_identity(**attrs):
    """Fit y = x on 0 to 500, so that a prediction reveals how its target was read."""
    x = np.arange(0.0, 501, 5)
    return make_stations(x, x=("station", x, attrs)).ned.regress("x", bandwidth=20)


@pytest.mark.parametrize("units", ["degrees", "Degrees", "degs"])
def test_plural_degrees_are_not_degrees_south(units):
    data = UNITLESS.assign_coords({name: UNITLESS[name].assign_attrs(units=units) for name in ("lon", "lat")})
    actual, expected = (d.ned.regress(["lon", "lat"], bandwidth="500 km").grid(shape=4) for d in (data, UNITLESS))
    assert_same(actual, expected)
    assert_same(actual.lat, expected.lat)


@pytest.mark.parametrize(
    ("axis_attrs", "target", "target_attrs", "expected"),
    [
        ({"units": "m"}, 0.1, {"units": "nmile"}, 185.2),
        ({"units": "%"}, 0.5, {"units": "1"}, 50),
        ({"units": "1"}, 5000, {"units": "%"}, 50),
        ({"units": "m"}, 50, {"units": "1"}, 50),
        ({"units": "m", "positive": "down"}, -0.1, {"units": "km", "positive": "UP"}, 100),
        ({"units": "m", "positive": "down"}, 100, {}, 100),
        ({"units": "days since 2000-01-01"}, 240, {"units": "hours since 2001-01-01"}, 376),
        ({"units": "days since 2000-01-01", "calendar": "360_day"}, 240, {"units": "hours since 2001-01-01"}, 370),
        ({"units": "hours since 2000-01-01T00:00:00Z"}, 10, {"units": "hours since 2000-01-01 00:00 +09:00"}, 1),
        ({"units": "degC", "units_metadata": "temperature: difference"}, 10, {"units": "K"}, 10),
        ({"units": "degC", "units_metadata": "temperature: difference"}, 18, {"units": "degF"}, 10),
        ({"units": "degC", "units_metadata": "temperature: on_scale"}, 283.15, {"units": "K"}, 10),
    ],
)
def test_target_metadata_is_converted(axis_attrs, target, target_attrs, expected):
    assert_same(fit_identity(**axis_attrs).predict(x=xr.DataArray(target, attrs=target_attrs)), expected)


@pytest.mark.parametrize(
    "target_attrs",
    [
        {"units": "days since 2000-01-01", "calendar": "360_day"},
        {"units": "months since 2001-01-01"},
        {"units": "days since launch"},
    ],
)
def test_ambiguous_epoch_raises(target_attrs):
    fit = fit_identity(units="days since 2000-01-01", calendar="noleap")
    with pytest.raises(xned.InputError, match="does not convert"):
        fit.predict(x=xr.DataArray(1, attrs=target_attrs))


def test_bandwidth_has_no_epoch():
    assert fit_identity(units="days since 2000-01-01").bandwidth.units == "days"


@pytest.mark.parametrize(
    ("length", "expected"),
    [("1 month", 1), ("2MS", 1), ("1 Years", 12), ("1 kyr", 12000), (np.timedelta64(3, "M"), 1), ("30 days", None)],
)
def test_length_keeps_calendar_unit(length, expected):
    assert read_length(length, "length").unit.month_count == expected


def fit_hourly(time_zone, start="2020-01-01"):
    data = xr.DataArray(np.arange(72.0), {"time": pd.date_range(start, periods=72, freq="h", tz=time_zone)})
    return data, data.ned.regress("time", bandwidth="3 h")


def test_text_targets_are_in_time_zone_of_data():
    data, fit = fit_hourly("Asia/Tokyo")
    assert_same(fit.predict(time="2020-01-02T12:00"), data.sel(time="2020-01-02T12:00"))
    actual = fit.predict(time=["2020-01-02", "2020-01-02T03:00Z", "2020-01-02 04:00+01:00"])
    assert_same(actual, [24, 36, 36])
    assert str(actual.time.dtype.tz) == "Asia/Tokyo"
    for selection in data.time[5], data.time[5:9], data.time.values[5:9]:
        assert_same(fit.predict(time=selection).values.flat[0], 5)


def test_grid_keeps_time_zone():
    data, fit = fit_hourly("Asia/Tokyo")
    assert fit.grid("1 h").indexes["time"].equals(data.indexes["time"])
    assert str(fit.grid("1 h").time.dtype.tz) == "Asia/Tokyo"


def test_repeated_local_time_raises():
    with pytest.raises(xned.InputError, match="repeated or skipped in Europe/Berlin"):
        fit_hourly("Europe/Berlin", "2020-10-24")[1].predict(time="2020-10-25T02:30")


def test_grid_keeps_nanoseconds():
    times = np.datetime64("2024-01-01", "ns") + np.arange(200) * np.timedelta64(10, "ns")
    grid = make_stations(np.arange(200.0), t=times).ned.regress("t", bandwidth="50 ns").grid(shape=50)
    assert np.unique(grid.t).size == 50
    assert_same(grid, np.linspace(0, 199, 50), 0.06)
