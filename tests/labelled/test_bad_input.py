import numpy as np
import pytest
import xarray as xr

import xned
from tests.samples import assert_same, make_scattered_field

DATA = make_scattered_field(50).assign_coords(date=("station", np.datetime64("2020-01-01") + np.arange(50)))
XY = ["x", "y"]


@pytest.mark.parametrize(
    ("data", "on", "options", "message"),
    [
        (DATA.astype(str), XY, {}, "'z' holds text.*astype"),
        (DATA.astype(str).astype(object), XY, {}, "'z' holds text"),
        (DATA.assign_coords(x=DATA.x.astype(str)), XY, {}, "'x' holds text"),
        (DATA + 1j, XY, {}, "complex"),
        (DATA.where(DATA.x < 0.5, np.inf), XY, {}, "'z' holds infinite"),
        (DATA.assign_coords(x=DATA.x / 0), XY, {}, "'x' holds infinite"),
        (DATA, ["lon", "Lat"], {}, "'Lat' is not among.*Did you mean 'lat'"),
        (DATA.rename(lon="lat", lat="lon"), ["lon", "lat"], {}, "'lat' reaches.*swapped"),
        (DATA, "station", {}, "no coordinate"),
        (DATA, [], {}, "on is empty"),
        (DATA, ["x", "x"], {}, "twice"),
        (DATA, DATA.x.values, {}, "not ndarray"),
        (DATA, xr.DataArray(DATA.x.variable), {}, "without a name"),
        (DATA, DATA.x[:9], {}, "9 entries"),
        (DATA, DATA.x.rename(station="site"), {}, "dimensions \\['site'\\]"),
        (DATA.assign_coords(station=range(50)), DATA.x.assign_coords(station=range(1, 51)), {}, "different labels"),
        (DATA[:0], XY, {}, "no observations"),
        (DATA[0], XY, {}, "does not vary"),
        (DATA, XY, {"dim": "stations"}, "Did you mean 'station'"),
        (DATA, XY, {"degree": 4}, "degree=4"),
        (DATA, XY, {"kernel": "cosine"}, "kernel='cosine'"),
        (DATA, XY, {"kernel": xned.Kernel("uniform", order=4)}, "degree=0"),
        (DATA, XY, {"bandwidth": 1, "neighbors": 5}, "Both"),
        *[(DATA, XY, {"bandwidth": value}, "bandwidth=") for value in (0, -1, np.nan, np.inf, "wide", [1, 2], True)],
        *[(DATA, XY, {"neighbors": value}, "neighbors=") for value in (0, 2.5, "5", True, 51)],
        (DATA, XY, {"bandwidth": "5 km"}, "'x' has no units"),
        (DATA, XY, {"bandwidth": {"x": 1}}, "one length for each"),
        (DATA, ["lon", "lat"], {"bandwidth": 50}, "ambiguous"),
        (DATA, ["lon", "lat"], {"bandwidth": {"lon": "1 km", "lat": "2 km"}}, "one length"),
        (DATA, "date", {"bandwidth": 5}, "ambiguous"),
        (DATA, ["lon", "lat", "date"], {"bandwidth": "5 km"}, "mapping"),
        (DATA.assign_coords(x=DATA.x.assign_attrs(units="m")), XY, {"bandwidth": 1}, "units differ"),
        (DATA, XY, {"weights": -DATA.x}, "negative"),
        (DATA, XY, {"select": "aic"}, "select='aic'"),
        (DATA, XY, {"select": xned.Folds(block=9)}, "one fold"),
        (DATA, "x", {"sphere": True}, "longitude and a latitude"),
    ],
)
def test_regress_error_names_cause(data, on, options, message):
    with pytest.raises(xned.InputError, match=message):
        data.ned.regress(on, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.predict(x=[0.5]), "lack 'date'"),
        (lambda fit: fit.predict(x=0.5, date="2020-01-05", y=1), "'y' is neither"),
        (lambda fit: fit.predict(x=0.5, date=3), "plain numbers"),
        (lambda fit: fit.predict(x=0.5, date="01/02/2020"), "cannot be read as times"),
        (lambda fit: fit.predict(x=np.inf, date="2020-01-05"), "infinite"),
        (lambda fit: fit.predict(x=np.ones((2, 2)), date="2020-01-05"), "without names"),
        (lambda fit: fit.predict(np.ones(3)), "not ndarray"),
        (lambda fit: fit.predict(chunks={"depth": 3}), "chunks names"),
        (lambda fit: fit.predict(chunks=np.ones(2)), "chunks="),
        (lambda fit: fit.grid(shape=10**5, chunks=1), "over the limit"),
        (lambda fit: fit.interval(x=np.ones(15_000), date=np.repeat(DATA.date.values, 300)), "GB"),
        (lambda fit: fit.predict(max_distance=3), "max_distance=3"),
        (lambda fit: fit.grid(shape=(2, 3, 4)), "shape"),
        (lambda fit: fit.grid(region=(0, 1)), "region"),
        (lambda fit: fit.grid(region={"x": (1, 0)}), "backwards"),
        (lambda fit: fit.validate("line"), "Folds"),
    ],
)
def test_fit_method_error_names_cause(call, message):
    with pytest.raises(xned.InputError, match=message):
        call(DATA.ned.regress(["x", "date"], neighbors=9))


def test_unsupported_requests_raise_input_error():
    with pytest.raises(xned.InputError, match="degree 0"):
        DATA.ned.regress(XY, degree=0, neighbors=9).gradient()
    with pytest.raises(xned.InputError, match="height"):
        DATA.ned.regress(XY, linear="height", neighbors=9).grid()
    with pytest.raises(xned.InputError, match="one of by and block"):
        xned.Folds()


@pytest.mark.parametrize("longitude", [1e30, 9.96921e36, -9999, -999])
def test_sentinel_longitude_raises(longitude):
    data = DATA.assign_coords(lon=DATA.lon.where(DATA.x != DATA.x[0], longitude))
    for call in (
        lambda: data.ned.regress(["lon", "lat"], neighbors=9),
        lambda: data.chunk(20).ned.regress(["lon", "lat"], neighbors=9).predict().compute(),
        lambda: data.ned.variogram(["lon", "lat"]),
        lambda: DATA.ned.regress(["lon", "lat"], neighbors=9).predict(lon=longitude, lat=55),
    ):
        with pytest.raises(xned.InputError, match="the longitude 'lon' reaches"):
            call()


def test_overflowing_predictor_raises():
    with pytest.raises(xned.InputError, match=r"'x' holds 1e\+200"):
        DATA.assign_coords(x=DATA.x.where(DATA.x != DATA.x[0], 1e200)).ned.regress(XY, neighbors=9)
    with pytest.raises(xned.InputError, match=r"'x' holds -1e\+200"):
        DATA.ned.regress(XY, neighbors=9).predict(x=-1e200, y=0)


@pytest.mark.parametrize("date_format", ["%Y%m", "%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M%S"])
def test_dates_encoded_as_integers_raise(date_format):
    data = DATA.assign_coords(date=DATA.date.dt.strftime(date_format).astype(int))
    with pytest.raises(xned.InputError, match=f"'date' holds dates encoded as numbers.*{date_format}"):
        data.ned.regress("date", neighbors=9)


@pytest.mark.parametrize("start", [2020, 200_001, 20_201_201, 1_800_000_000, 2_459_000])
def test_counters_are_not_mistaken_for_dates(start):
    data = xr.DataArray(np.arange(50.0), {"time": start + np.arange(50)})
    assert_same(data.ned.regress("time", bandwidth=5).predict(time=start + 3), 3)


@pytest.mark.parametrize("cells", [np.array([1.5, None, "<0.01", 2], object), np.array(["1.5", "3", "<0.01", "2"])])
def test_error_quotes_text_cell(cells):
    with pytest.raises(xned.InputError, match=r"such as '<0\.01'"):
        xr.DataArray(cells, {"x": range(4)}).ned.mean("x")


def test_oversized_broadcast_view_raises():
    with pytest.raises(xned.InputError, match="5,000,000,000 values"):
        DATA.expand_dims(member=10**8).ned.regress(XY, neighbors=9)
