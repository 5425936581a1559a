"""Degenerate, directional and oversized input to the diagnostics."""

import numpy as np
import pint
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import xned
from tests.diagnostics.fields import XY, make_site_array, simulate_site_field


def make_directions(values, **attrs):
    points = np.random.default_rng(0).random((np.shape(values)[-1], 2))
    return make_site_array(points, np.asarray(values), standard_name="wind_from_direction", **attrs)


def make_noise(size):
    rng = np.random.default_rng(0)
    return make_site_array(rng.random((size, 2)), rng.normal(size=size))


@pytest.mark.parametrize("options", [{}, {"method": "independent"}, {"cutoff": 0.01}])
def test_mean_of_directions_wraps_around_north(options):
    data = make_directions([350, 10, 355, 5])
    mean = data.ned.mean(XY, **options)
    assert_allclose(mean.estimate, 0, atol=1e-9)
    assert -45 < mean.lower < 0 < mean.upper < 45
    assert_allclose(data.ned.mean(XY, transform=None, **options).estimate, 180)


def test_circular_mean_keeps_unit_convention_and_laziness(scheduler):
    radians = np.random.default_rng(0).vonmises(-3, 5, (2, 80))
    expected = stats.circmean(radians, np.pi, -np.pi, axis=1)
    data = make_directions(radians, units="rad")
    lazy = data.chunk(site=30, run=1).ned.mean(XY)
    assert scheduler.computes == 0
    assert_allclose(lazy.estimate, expected)
    quantified = data.drop_attrs().copy(data=pint.Quantity(np.degrees(radians) % 360, "degree"))
    mean = quantified.ned.mean(XY, transform="direction")
    assert_allclose(mean.estimate.data.m_as("degree"), np.degrees(expected) % 360)
    assert_allclose(mean.stderr.data.m_as("rad"), lazy.stderr)


@pytest.mark.parametrize(("std", "length"), [(30, 1e-6), (120, 1e-6), (40, 0.06)])
def test_circular_interval_has_nominal_coverage(std, length):
    data = (std * simulate_site_field(150, 400, length=length) % 360).assign_attrs(standard_name="wind_from_direction")
    mean = data.ned.mean(XY)
    assert (abs((mean.estimate + 180) % 360 - 180) <= mean.upper - mean.estimate).mean() > 0.91


def test_uniform_directions_have_uninformative_limits():
    mean = make_directions(np.r_[0:360:10, 5]).ned.mean(XY)
    assert_allclose(mean.upper - mean.lower, 360)


@pytest.mark.parametrize(("name", "on"), [("variogram", XY), ("moran", XY), ("memory", "site")])
def test_linear_diagnostics_reject_directions(name, on):
    with pytest.raises(xned.InputError, match=f"{name} does not support directions"):
        getattr(make_directions(np.arange(50) * 7).ned, name)(on)


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize(("name", "options"), [("mean", {}), ("mean", {"cutoff": 0.1}), ("moran", {})])
def test_single_site_is_rejected_alone_and_masked_in_a_cube(name, options, is_lazy):
    data = simulate_site_field(100, 2)
    data = data.assign_coords(x=data.x.where(data.site >= 50, 0.1), y=data.y.where(data.site >= 50, 0.7))
    data[0, 50:], data[1, :50] = np.nan, np.nan
    data = data.chunk(site=30) if is_lazy else data
    with pytest.raises(xned.InputError, match=r"at one site of on=\['x', 'y'\]"):
        getattr(data[0].ned, name)(XY, **options).compute()
    with pytest.warns(xned.XnedWarning, match="at one site"):
        cube = getattr(data.ned, name)(XY, **options).compute()
    assert cube.stderr.isnull().values.tolist() == [True, False]
    assert name == "moran" or cube.estimate.notnull().all()
    assert data[0].ned.mean(XY, method="independent").stderr > 0


@pytest.mark.parametrize("name", ["variogram", "mean", "moran"])
def test_station_without_data_changes_no_result(name):
    data = simulate_site_field(100)
    empty_station = make_site_array([[50, 50]], np.full((3, 1), np.nan))
    actual = getattr(xr.concat([data, empty_station], "site").ned, name)(XY)
    xr.testing.assert_allclose(actual, getattr(data.ned, name)(XY))


@pytest.mark.parametrize(
    ("name", "options"), [("variogram", {"direction": [0, 60]}), ("geometry", {}), ("moran", {}), ("mean", {})]
)
def test_order_of_x_and_y_changes_no_result(name, options):
    call = getattr(simulate_site_field(100, length=0.01).ned, name)
    xr.testing.assert_identical(call(["y", "x"], **options), call(XY, **options))


@pytest.mark.parametrize(
    ("name", "on", "dim"),
    [
        ("mean", XY, "estimate"),
        ("variogram", XY, "count"),
        ("moran", XY, "z"),
        ("geometry", XY, "n"),
        ("memory", "site", "d"),
    ],
)
def test_dimension_named_like_a_result_is_rejected(name, on, dim):
    data = simulate_site_field(30).rename("value")
    with pytest.raises(xned.InputError, match=f"adds '{dim}'"):
        getattr(data.rename(run=dim).ned, name)(on)
    assert dim in getattr(data.assign_coords({dim: -1}).ned, name)(on).data_vars


def test_row_order_changes_no_result_with_near_duplicates_and_lattices():
    rng = np.random.default_rng(0)
    lattice = np.stack(np.meshgrid(*[np.arange(45) / 7] * 2), -1).reshape(-1, 2)
    for points in lattice, np.repeat(lattice[::5], 4, axis=0) + rng.normal(0, 1e-9, (1620, 2)):
        data = make_site_array(points, rng.normal(size=len(points)))
        order = rng.permutation(data.size)
        xr.testing.assert_allclose(data[order].ned.moran(XY, neighbors=2), data.ned.moran(XY, neighbors=2))
        xr.testing.assert_identical(data[order].ned.geometry(XY), data.ned.geometry(XY).isel(site=order))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("variogram", {"direction": np.arange(360), "cutoff": 2}, "pairs of observations"),
        ("variogram", {"bins": np.geomspace(1e-3, 2, 3000)}, "pairs of observations"),
        ("moran", {"neighbors": 100_000}, "links"),
        ("moran", {"bandwidth": 2}, "links"),
        ("moran", {"permutations": 10**7}, "draws"),
    ],
)
def test_oversized_request_is_rejected(name, options, message):
    with pytest.raises(xned.InputError, match=message):
        getattr(make_noise(200_000).ned, name)(XY, **options)


def test_limits_count_actual_pairs_and_links(monkeypatch):
    monkeypatch.setattr("xned.diagnostics.pair_counts.MAX_PAIR_EVALUATIONS", 10**6)
    data = make_noise(5000)
    assert data.ned.variogram(XY, cutoff=0.1)["count"].sum() < 10**6
    with pytest.raises(xned.InputError, match="pairs of observations"):
        data.ned.mean(XY, cutoff=0.3)
    with pytest.raises(xned.InputError, match="evaluations"):
        make_noise(1500).ned.moran(XY, neighbors=500, permutations=10**7)
