import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import xned
from tests.kriging.fields import LONLAT, MODEL, XY, make_tracks, simulate_observations
from tests.samples import assert_same, make_scattered_field, make_stations

TARGETS = make_scattered_field(60, seed=1)


def compute_interval(data, on=XY, targets=TARGETS, max_distance=None, **options):
    return data.ned.krige(on, **options).interval(targets, kind="prediction", max_distance=max_distance)


@pytest.mark.parametrize("count", [200, 3000])
def test_invariant_to_units_offsets_and_order(count):
    def transform_coordinates(data):
        return data.assign_coords(x=data.x * 1000 + 5e6, y=data.y * 1000)

    data = make_scattered_field(count)
    other = compute_interval(
        transform_coordinates(data)[np.random.default_rng(0).permutation(count)] * 1e-3 + 10,
        targets=transform_coordinates(TARGETS),
    )
    assert_same((other.upper - 10) * 1e3, compute_interval(data).upper, 1e-6)


def test_invariant_to_longitude_convention():
    data = make_scattered_field(300)
    assert_same(compute_interval(data.assign_coords(lon=data.lon % 360), LONLAT), compute_interval(data, LONLAT), 1e-7)


@pytest.mark.parametrize("chunks", [{"time": 7}, {"station": 70}, {"time": 16, "station": 150}])
def test_chunked_cubes(chunks):
    data = make_scattered_field(200, 24, 0.1)
    lazy = compute_interval(data.chunk(chunks), targets=TARGETS[:8], linear="height")
    assert lazy.estimate.chunks
    assert_same(lazy.compute(), compute_interval(data, targets=TARGETS[:8], linear="height"), 1e-7)


@pytest.mark.parametrize("layout", ["scatter", "tracks", "repeats"])
def test_tiles_hold_every_neighbour(layout, scheduler):
    rng = np.random.default_rng(0)
    x, y = {
        "scatter": rng.random((2, 40_000)),
        "tracks": make_tracks(40, 1000),
        "repeats": np.tile(rng.random((2, 4000)), 10),
    }[layout]
    data = make_stations(rng.normal(size=40_000), x=x, y=y)
    lazy, repeated = (data.chunk(9000).ned.krige(XY, dependence=MODEL).predict(TARGETS) for _ in range(2))
    assert scheduler.computes == 0 and lazy.data.name == repeated.data.name
    assert_same(lazy.compute(), data.ned.krige(XY, dependence=MODEL).predict(TARGETS))


def test_choosing_computes_once(scheduler):
    make_scattered_field(200, 5).chunk(time=2).ned.krige(XY, transform=None, value_range=None).predict(TARGETS)
    assert scheduler.computes == 1


def test_sites_that_differ_between_slices():
    profiles = [make_scattered_field(100, seed=seed) for seed in range(3)]
    data = xr.concat(profiles, "cast", coords="all")
    actual = compute_interval(data, dim="station", dependence=MODEL)
    assert_same(actual.isel(cast=2), compute_interval(profiles[2], dependence=MODEL))
    assert_same(compute_interval(data.chunk(cast=1), dim="station").compute(), compute_interval(data, dim="station"))


@pytest.mark.parametrize("dependence", [None, xned.Dependence("exponential", sill=1, range=1)])
def test_duplicate_sites_are_averaged(dependence):
    data = make_stations([1.0, 3, 2, 2], x=[0, 0, 1, 0], y=[0, 0, 0, 1])
    assert float(data.ned.krige(XY, dependence=dependence).predict(x=0, y=0)) == pytest.approx(2)


@pytest.mark.parametrize("count", [3, 300])
def test_constant_data(count):
    actual = compute_interval(xr.full_like(make_scattered_field(count), 7.3), linear="height")
    assert_same(actual.estimate, np.full(60, 7.3))
    assert_same(actual.stderr, np.zeros(60))


def test_constant_empty_and_single_value_slices():
    data = make_scattered_field(100, 4)
    data[:, 0], data[:, 1], data[1:, 2] = 0, np.nan, np.nan
    fit = data.ned.krige(XY)
    constant, empty, single_value, regular = (fit.interval(TARGETS).isel(time=i) for i in range(4))
    assert (constant.estimate == 0).all() and empty.estimate.isnull().all() and (regular.stderr > 0).all()
    assert np.allclose(single_value.estimate, data[0, 2]) and (single_value.stderr > regular.stderr).all()
    assert_same(compute_interval(data, dependence=fit.dependence).estimate, fit.predict(TARGETS))


@pytest.mark.parametrize("on", [XY, LONLAT, "x"])
def test_zero_or_one_distinct_site(on):
    data = make_scattered_field(5)
    assert compute_interval(data * np.nan, on).estimate.isnull().all()
    assert np.allclose(compute_interval(data[:1], on, max_distance=False).estimate, data[0])
    assert np.allclose(compute_interval(data[[0] * 5].copy(data=np.arange(5.0)), on, max_distance=False).estimate, 2)


def test_sites_on_one_line_and_missing_coordinates():
    x = np.linspace(0, 1, 500)
    data = make_stations(np.sin(5 * x), x=np.where(x == 0, np.nan, x), y=2 * x, height=np.ones(500))
    fit = data.ned.krige(XY, linear="height")
    assert float(fit.predict(x=0.5, y=1, height=1)) == pytest.approx(np.sin(2.5), abs=1e-3)
    assert abs(fit.predict(TARGETS)).max() < 3 and fit.predict(x=np.nan, y=1, height=1).isnull()


def test_fit_methods_and_attributes(tmp_path):
    data = (
        simulate_observations(*np.random.default_rng(0).random((2, 200))).astype("float32").assign_attrs(units="degC")
    )
    fit = data.ned.krige(XY)
    grid, limits = fit.grid(shape=12), fit.interval(x=[0.5], y=[0.2, 0.4])
    assert isinstance(fit, xned.Fit) and fit.neighbors == 32 and fit.bandwidth is None and fit.scores is None
    assert grid.shape == (12, 12) and grid.dtype == "float32" and grid.units == "degC" and limits.stderr.units == "K"
    limits.to_netcdf(tmp_path / "limits.nc")
    assert_same(fit.residuals, data - fit.predict(), 1e-5)
    assert 0.9 < fit.validate().coverage < 0.99
    assert fit.validate(xned.Folds(block=0.3)).rmse > fit.validate().rmse
    assert fit.predict(x=3, y=3, max_distance=0.5).isnull()
    assert_same(pickle.loads(pickle.dumps(fit)).grid(shape=12), grid)
    assert "kriging" in repr(fit) and "kriging" in fit._repr_html_()
    plt.switch_backend("agg")
    assert len(fit.plot()) == 2
    plt.close("all")
    with pytest.raises(xned.InputError, match="regress"):
        fit.gradient()
    with pytest.raises(xned.InputError, match="interval"):
        fit.bernstein(None, xned.NED.independent(std=1, bound=1))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"neighbors": 0}, "neighbors"), ({"neighbors": 2500}, "limit"), ({"dependence": "linear"}, "Dependence")],
)
def test_invalid_options_raise_input_error(options, message):
    with pytest.raises(xned.InputError, match=message):
        make_scattered_field(3000).ned.krige(XY, **options)
