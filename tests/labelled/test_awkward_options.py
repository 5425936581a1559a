import numpy as np
import pint
import pytest
import xarray as xr

import xned
from tests.samples import assert_same, make_scattered_field

DATA, ON = make_scattered_field(80), ["x", "y"]
RAGGED, ARRAY = [[1], [2, 3]], np.array([1.0, 2.0])
FIELD = xned.NED(std=0.6, bound=1, decay=xned.Geometric(0.6, 2))
UNITS = pint.UnitRegistry()


def build_fit():
    return DATA.ned.regress(ON, bandwidth=0.4)


def build_batch(name, slices=2):
    return make_scattered_field(20, slices).rename(time=name)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DATA.ned.regress(ON, bandwidth=RAGGED), "bandwidth"),
        (lambda: DATA.ned.regress(ON, bandwidth=np.timedelta64(4)), "bandwidth.*not a positive"),
        (lambda: DATA.ned.regress(["lon", "lat"], bandwidth="5 kn0ts"), "'kn0ts' is unknown"),
        (lambda: DATA.ned.regress(ON, dim=ARRAY), "dim"),
        (lambda: DATA.ned.regress(ON, sphere=ARRAY), "sphere"),
        (lambda: DATA.ned.dependence(ON, anisotropy=ARRAY), "anisotropy"),
        (lambda: DATA.ned.bernstein(ON, confidence=RAGGED), "confidence"),
        (lambda: build_fit().predict(x=RAGGED, y=0), "'x'"),
        (lambda: build_fit().grid(shape=RAGGED), "shape"),
        (lambda: xned.Kernel("uniform", product=ARRAY), "product"),
        (lambda: xned.Dependence("matern", sill=1, range=1, shape=ARRAY), "shape"),
        (lambda: xned.Dependence("matern", sill=RAGGED, range=1), "sill"),
        (lambda: xned.NED(std=1, influence="strong"), "influence"),
        (lambda: xned.Theorem(FIELD, n=100, min_distance=1, sides=99).tail([]), "t is empty"),
        (lambda: xned.Geometric(1, 1e300), "length.*extreme"),
        (lambda: DATA.ned.variogram(ON, bins=range(10**9)), "1,000,000,000 edges"),
        (lambda: DATA.ned.variogram(ON, direction=range(10**5)), "100,000 angles"),
        (lambda: build_batch("day", 20_000).ned.variogram(ON, bins=10_000), "200,000,000 cells"),
        (lambda: make_scattered_field(10_000).ned.moran(ON, permutations=10**7), "100,000,000,000 draws"),
        (lambda: build_batch("direction").ned.variogram(ON, direction=45), "'direction'.*Rename"),
        (lambda: build_batch("confidence").ned.bernstein(ON), "'confidence'.*Rename"),
        (lambda: build_batch("lag_bin").ned.dependence(ON), "'lag_bin'.*Rename"),
    ],
)
def test_error_names_invalid_option(call, message):
    with pytest.raises(xned.InputError, match=message):
        call()


@pytest.mark.parametrize("unit", ["decimal degrees", "Decimal_Degrees", "DD", "unknown", "none", "-", " "])
def test_nonstandard_degree_spellings_select_sphere(unit):
    relabelled = DATA.assign_coords({name: DATA[name].assign_attrs(units=unit) for name in ("lon", "lat")})
    assert_same(relabelled.ned.variogram(["lon", "lat"]), DATA.ned.variogram(["lon", "lat"]))


def test_degrees_west_are_negated():
    west = DATA.assign_coords(lon=(-DATA.lon).assign_attrs(units="degrees_west"))
    fits = [data.ned.regress(["lon", "lat"], bandwidth="500 km") for data in (west, DATA)]
    assert_same(*(fit.grid(shape=4) for fit in fits))
    assert_same(fits[0].predict(lon=-175, lat=55), fits[1].predict(lon=175, lat=55))
    assert_same(*(data.ned.regress("lon", bandwidth=h).predict() for data, h in [(west, "3 deg"), (DATA, 3)]))


def test_unit_with_zero_scale_does_not_convert():
    with pytest.raises(xned.InputError, match="'0 m'"):
        DATA.ned.regress(DATA.x.assign_attrs(units="0 m"), bandwidth="1 m")


def test_predict_accepts_tuple_and_list_of_quantities():
    fit = DATA.ned.regress(DATA.x.assign_attrs(units="m"), bandwidth=0.3)
    assert_same(fit.predict(x=(0.2, 0.5)), fit.predict(x=[0.2, 0.5]))
    assert_same(fit.predict(x=[20 * UNITS.cm, 0.5 * UNITS.m]).values, fit.predict(x=[0.2, 0.5]).values)


def test_direction_accepts_quantity():
    assert_same(DATA.ned.variogram(ON, direction=45 * UNITS.degree), DATA.ned.variogram(ON, direction=45))


def test_sample_dimension_may_share_name_with_result_dimension():
    assert_same(DATA.rename(station="lag").ned.variogram(ON), DATA.ned.variogram(ON))


@pytest.mark.filterwarnings("ignore::xned.XnedWarning")
def test_plot_converts_cftime_dates_and_durations():
    figure = pytest.importorskip("matplotlib.figure")
    dates = xr.date_range("2000", periods=80, freq="MS", calendar="360_day", use_cftime=True)
    for times, label, midpoint in [(dates, "time [year]", 2003.3), (np.arange(80).astype("m8[D]"), "time [day]", 39.5)]:
        ax = xr.DataArray(DATA.values, {"time": times}).ned.regress("time").plot(ax=figure.Figure().subplots())
        assert ax.get_xlabel() == label
        assert np.mean(ax.get_xlim()) == pytest.approx(midpoint, abs=0.1)
    assert len(build_batch("count").ned.dependence(ON).plot(figure.Figure().subplots()).collections) == 2


@pytest.mark.filterwarnings("error::pint.UnitStrippedWarning")
def test_plot_accepts_lazy_quantities():
    figure, data = pytest.importorskip("matplotlib.figure"), DATA.chunk()
    data = data.copy(data=UNITS.Quantity(data.data, "m"))
    for result in data.ned.mean(ON), data.ned.memory("station"), data.ned.geometry(ON):
        assert xned.plot(result, ax=figure.Figure().subplots()).has_data()
