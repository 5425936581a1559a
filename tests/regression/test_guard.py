"""Estimates beyond the sites and in gaps between them."""

import numpy as np
import pytest

import xned
from tests import reference
from tests.samples import assert_same, make_scattered_field, make_stations
from xned.engine.local import wide

YEARS = np.arange(1940.0, 1961)
GAPPED_SITES = np.r_[0.0:60, 180:240]
GAP_TARGETS = np.arange(55, 185, 0.5)
UNMASKED = {"max_distance": False}


def draw_noise(shape, scale):
    return np.random.default_rng(0).normal(0, scale, shape)


@pytest.mark.parametrize("kernel", reference.PROFILES)
@pytest.mark.parametrize("neighbors", [10, 21])
@pytest.mark.parametrize("degree", [1, 2, 3])
def test_line_levels_off_monotonically_beyond_record(kernel, neighbors, degree):
    fit = make_stations(0.1 * YEARS, x=YEARS).ned.regress("x", neighbors=neighbors, kernel=kernel, degree=degree)
    for edge, sign in (1960, 1), (1940, -1):
        estimates = fit.predict(x=edge + sign * np.geomspace(0.1, 1e3, 200), **UNMASKED)
        rise = sign * (estimates.values - 0.1 * edge)
        assert (rise > 0.95 * np.maximum.accumulate(rise)).all()  # the kernel weights drift slightly
        assert 0.2 < rise[-1] < 2


@pytest.mark.parametrize("options", [{"neighbors": 15}, {"bandwidth": 99}, {"neighbors": 21, "robust": "huber"}])
def test_noisy_line_does_not_turn_back(options):
    fit = make_stations(0.1 * YEARS + draw_noise(21, 0.2), x=YEARS).ned.regress("x", **options)
    assert (fit.predict(x=[1960, 1965, 1970, 1999], **UNMASKED).diff("x") > 0).all()


def test_parabola_does_not_turn_back():
    fit = make_stations((YEARS - 1940) ** 2, x=YEARS).ned.regress("x", neighbors=15, degree=2)
    assert (fit.predict(x=np.arange(1960, 2000), **UNMASKED).diff("x") > 0).all()


@pytest.mark.parametrize("kernel", reference.PROFILES)
@pytest.mark.parametrize("degree", [1, 2, 3])
def test_gap_in_line_is_filled_by_line(kernel, degree):
    fit = make_stations(0.1 * GAPPED_SITES, x=GAPPED_SITES).ned.regress("x", neighbors=20, kernel=kernel, degree=degree)
    assert_same(fit.predict(x=GAP_TARGETS), 0.1 * GAP_TARGETS, 1e-7)
    assert_same(fit.gradient(x=GAP_TARGETS).d_x, 0.1, 1e-7)


@pytest.mark.parametrize("options", [{}, {"robust": "huber"}])
def test_gap_in_noisy_line_is_interpolated(options):
    data = make_stations(0.1 * GAPPED_SITES + draw_noise(120, 0.3), x=GAPPED_SITES)
    estimates = data.ned.regress("x", neighbors=20, **options).predict(x=GAP_TARGETS)
    assert_same(estimates - 0.1 * GAP_TARGETS, 0, 0.6)


def test_estimate_is_continuous_across_gap():
    fit = make_stations(np.sin(GAPPED_SITES / 30), x=GAPPED_SITES).ned.regress("x", neighbors=20)
    coarse, fine = (abs(fit.predict(x=np.linspace(55, 185, count)).diff("x")).max() for count in (20_000, 200_000))
    assert fine < 0.2 * coarse


def test_standard_error_in_gap_matches_weights_of_estimate():
    weights = make_stations(np.eye(120), x=GAPPED_SITES).ned.regress("x", neighbors=20).predict(x=GAP_TARGETS)
    model = xned.Dependence("exponential", sill=0, range=1, nugget=1)
    fit = make_stations(0.1 * GAPPED_SITES, x=GAPPED_SITES).ned.regress("x", neighbors=20, dependence=model)
    assert_same(fit.interval(x=GAP_TARGETS).stderr, np.sqrt((weights**2).sum("time")), 1e-7)


@pytest.mark.parametrize(("on", "tolerance"), [(["x", "y"], 1e-8), (["lon", "lat"], 0.01)])
def test_gap_in_plane_is_filled_by_plane(on, tolerance):
    """Latitude is only approximately linear in the tangent plane."""
    data = make_scattered_field(1000)
    data = data.copy(data=data.y.values).where(abs(data.y - 0.5) > 0.2)
    y = np.linspace(0.3, 0.7, 41)
    estimates = data.ned.regress(on, neighbors=30).predict({"x": 0.5, "y": y, "lon": 180, "lat": 50 + 12 * y})
    assert_same(estimates, y, tolerance)


def test_gaps_of_each_slice_are_bridged_in_cube():
    x = np.arange(300.0)
    values = np.sin(x / 50)[:, None] + draw_noise((300, 20), 0.1) + 100
    values[abs(x[:, None] - 100 - 5 * np.arange(20)) < 50] = np.nan
    data = make_stations(values, x=x, weight=1 + x % 3)
    estimates = data.ned.regress("x", neighbors=15, weights="weight").predict(x=x)
    for time in 0, 19:
        assert_same(estimates[time], data[:, time].ned.regress("x", neighbors=15, weights="weight").predict(x=x))


def test_gap_is_bridged_in_wide_windows(monkeypatch):
    monkeypatch.setattr(wide, "_MIN_PAIR_COUNT", 0)
    x, targets = np.r_[0:60:0.02, 180:240:0.02], np.linspace(55, 185, 2000)
    assert_same(make_stations(0.1 * x, x=x).ned.regress("x", neighbors=1000).predict(x=targets), 0.1 * targets, 1e-7)


def test_chunks_and_row_order_do_not_change_estimate_in_gap():
    x = np.random.default_rng(0).permutation(np.r_[0.0:40_000, 44_000:84_000])
    data, targets = make_stations(np.sin(x / 5000), x=x), np.linspace(39_000, 41_000, 50)
    expected = data.sortby("x").ned.regress("x", neighbors=500).predict(x=targets)
    assert_same(data.chunk(station=10_000).ned.regress("x", neighbors=500).predict(x=targets), expected)


@pytest.mark.parametrize("slices", [1, 20])
@pytest.mark.parametrize(
    "options",
    [
        {"neighbors": 20},
        {"neighbors": 20, "robust": "bisquare"},
        {"bandwidth": 0.1, "kernel": "gaussian"},
        {"bandwidth": 0.1, "kernel": "gaussian", "degree": 0, "binned": True},
        {"bandwidth": 0.2, "binned": True},
    ],
)
def test_floating_point_traps_do_not_change_result(slices, options):
    data, axis = make_scattered_field(3000, slices=slices, gaps=0.2), np.linspace(-1, 2, 16)
    expected = data.ned.regress(["x", "y"], **options).predict(x=axis, y=axis)
    with np.errstate(all="raise"), xned.set_options(threads=1):
        estimates = data.ned.regress(["x", "y"], **options).predict(x=axis, y=axis)
    assert_same(estimates, expected)


@pytest.mark.parametrize("binned", [False, True])
@pytest.mark.parametrize("bandwidth", [1e-100, 1e100])
def test_extreme_bandwidth_gives_limiting_estimate(bandwidth, binned):
    data = make_stations(np.arange(1000.0), x=np.arange(1000.0))
    estimates = data.ned.regress("x", bandwidth=bandwidth, degree=0, binned=binned).predict(x=[0, 1, 2])
    assert_same(estimates, [0, 1, 2] if bandwidth < 1 else 499.5)
