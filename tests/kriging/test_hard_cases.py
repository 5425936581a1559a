"""Sampling designs and data on which automatic kriging is easily wrong."""

import numpy as np
import pytest
import xarray as xr

import xned
from tests.kriging.fields import (
    LONLAT,
    MODEL,
    XY,
    build_section,
    compute_coverage,
    compute_section,
    load_glider,
    simulate_boreholes,
    simulate_observations,
    solve_reference_kriging,
)
from tests.samples import assert_same, make_scattered_field, make_stations
from tests.shared_data import compute_held_out_rmse, load_shared_dataset


def test_section_is_more_accurate_than_interpolation_and_fills_its_grid():
    section, targets = build_section(), {"x": np.arange(10.0, 280, 20), "depth": np.arange(0.0, 500, 5)}
    fit = section.ned.krige(["x", "depth"])
    kriged, linear = (
        (e - compute_section(e.x, e.depth)).std() for e in (fit.predict(targets), section.interp(targets))
    )
    grid = fit.grid()
    assert kriged < 0.4 * linear and min(grid.shape) > 20 and grid.notnull().mean() > 0.98


@pytest.mark.parametrize("on", [["x", "y", "z"], ["z", "y", "x"]])
def test_boreholes_are_nearly_as_accurate_as_under_the_true_model(on):
    train, test, model = simulate_boreholes(0)
    fitted, true = (compute_held_out_rmse(train.ned.krige(on, dependence=m), test) for m in (None, model))
    assert fitted < 1.12 * true


def test_glider_section_has_the_surface_temperature_between_surfacings():
    data = load_glider()
    fit = data.ned.krige(["precise_time", "depth"])
    grid = fit.grid()
    surface = fit.predict(precise_time=grid.precise_time, depth=5)
    assert abs(surface - 14.3).max() < 0.6 and grid.where(grid.depth < 20, drop=True).notnull().mean() > 0.95


def test_copies_in_single_precision_change_no_limits():
    lon, lat, noise = np.random.default_rng(0).random((3, 400))
    data = make_stations(np.sin(4 * lon) + 0.35 * noise, lon=10 + lon, lat=50 + lat)
    copies = data.assign_coords({name: data[name].astype("float32").astype(float) for name in LONLAT})
    fit, targets = xr.concat([data, copies], "station").ned.krige(LONLAT), {"lon": [10.3, 10.6], "lat": [50.5]}
    expected = data.ned.krige(LONLAT, dependence=fit.dependence).interval(targets)
    xr.testing.assert_allclose(fit.interval(targets), expected, rtol=1e-3)
    assert fit.dependence.nugget.item() == pytest.approx(0.35**2 / 12, rel=0.2)
    assert fit.validate().rmse > 0.095


def test_thin_slice_borrows_a_variance():
    cube = load_shared_dataset("colorado_monthly.nc").tmax.sel(time="1990").transpose("time", ...)
    thinned = cube.copy()
    thinned[0, np.flatnonzero(cube[0].notnull())[2:]] = np.nan
    limits = thinned.ned.krige(LONLAT, linear="elevation").interval(kind="prediction").isel(time=0)
    assert compute_coverage(limits, cube[0]) > 0.85 and limits.stderr.median() < 20


@pytest.mark.parametrize("site_count", [12, 20])
def test_maps_of_few_sites_are_neither_flat_nor_wild(site_count):
    for seed in range(8):
        generator = np.random.default_rng(seed)
        x, y = 100 * generator.random((2, site_count))
        data = make_stations(np.sin(x / 20) + np.cos(y / 25) + 0.2 * generator.standard_normal(site_count), x=x, y=y)
        estimate = data.ned.krige(XY).predict(x=np.linspace(0, 100, 20), y=np.linspace(0, 100, 20))
        assert 0.5 < np.ptp(estimate.values) / np.ptp(data.values) < 1.5


def test_prediction_error_follows_the_noise_with_depth():
    depth = np.linspace(0, 2000, 600)
    noise = (1.5 * np.exp(-depth / 300) + 0.02) * np.random.default_rng(0).standard_normal(600)
    fit = make_stations(15 * np.exp(-depth / 500) - 3 + noise, depth=depth).ned.krige("depth")
    shallow, deep = fit.interval(depth=[50, 1900], kind="prediction").stderr
    assert 0.9 < shallow < 1.8 and 0.012 < deep < 0.04


def test_fitted_dependence_reproduces_the_limits():
    x, y, noise = np.random.default_rng(0).random((3, 1500))
    data, targets = simulate_observations(x, y) + 4 * x**3 * (noise - 0.5), make_scattered_field(50)
    fit = data.ned.krige(XY)
    limits = fit.interval(targets, kind="prediction")
    assert "local scale" in repr(fit) and ((limits.upper - limits.estimate) / limits.stderr).max() < 2.1
    assert_same(data.ned.krige(XY, dependence=fit.dependence).interval(targets, kind="prediction"), limits)


def test_krige_and_dependence_recover_the_same_covariance():
    data = simulate_observations(*np.random.default_rng(0).random((2, 800)), length=0.1)
    model, expected = data.ned.krige(XY).dependence, data.ned.dependence(XY)
    assert 0.6 < model.sill < 1.6
    assert_same(model.sill, expected.sill, 1e-3)
    assert_same(model.range, expected.range, 1e-3)


@pytest.mark.parametrize("family", ["spherical", "Gaussian"])
def test_named_family_is_fitted(family):
    data = simulate_observations(*np.random.default_rng(0).random((2, 200)))
    assert data.ned.krige(XY, dependence=family).dependence.family == family.lower()


@pytest.mark.parametrize("site_count", [30, 1500])
def test_predictors_as_covariates_extrapolate_a_plane(site_count):
    x, y = np.random.default_rng(0).random((2, site_count))
    fit = make_stations(1 + 2 * x + 3 * y, x=x, y=y).ned.krige(XY, linear=XY)
    assert fit.predict(x=3, y=3, max_distance=False).item() == pytest.approx(16)


def test_long_gap_is_bridged_from_both_sides():
    x = np.r_[np.linspace(0, 1, 1500), np.linspace(2, 3, 1500)]
    data, targets = make_stations(np.sin(x), x=x), np.linspace(1.2, 1.8, 7)
    actual = data.ned.krige("x", dependence=xned.Dependence("exponential", sill=1, range=30)).predict(x=targets)
    assert abs(actual - np.interp(targets, x, data)).max() < 1e-3


@pytest.mark.parametrize("gaps", [0.2, 0.7])
def test_network_with_gaps_matches_reference_on_each_day(gaps):
    data, targets = make_scattered_field(60, 12, gaps), make_scattered_field(20, seed=1)
    limits = data.ned.krige(XY, dependence=MODEL, linear="height").interval(targets)
    for time in range(data.sizes["time"]):
        day = data.isel(time=time).dropna("station")
        estimate, variance = solve_reference_kriging(
            np.c_[day.x, day.y],
            day.values,
            np.c_[targets.x, targets.y],
            lambda r: np.exp(-r / 0.3),
            0.1,
            day.height,
            targets.height,
        )
        assert_same(limits.estimate.isel(time=time), estimate, 1e-8)
        assert_same(limits.stderr.isel(time=time) ** 2, variance, 1e-8)


@pytest.mark.parametrize("site_count", [300, 1500])
def test_known_errors_are_not_counted_in_the_nugget(site_count):
    generator = np.random.default_rng(0)
    data = simulate_observations(*generator.random((2, site_count)), noise=0.0)
    deviations = data.copy(data=generator.choice([0.05, 2.0], site_count))
    noisy = data + deviations * generator.standard_normal(site_count)
    fit = noisy.ned.krige(XY, measurement_error=deviations)
    assert fit.dependence.nugget < 0.05 and 0.9 < compute_coverage(fit.interval(), data) < 0.995
    assert compute_held_out_rmse(fit, data) < 0.7 * compute_held_out_rmse(noisy.ned.krige(XY), data)
    assert_same(noisy.ned.krige(XY, measurement_error=0).predict(), noisy)


def test_effect_of_a_rare_class_uses_all_its_sites():
    x, y, noise = np.random.default_rng(0).random((3, 40_000))
    data = make_stations(noise + 2.0 * (np.arange(x.size) < 100), x=x, y=y, urban=1.0 * (np.arange(x.size) < 100))
    model = xned.Dependence("exponential", sill=1e-4, range=0.1, nugget=1 / 12)
    limits = data.ned.krige(XY, dependence=model, linear="urban").interval(x=0.5, y=0.5, urban=1)
    assert abs(limits.estimate - data[:100].mean()) < 0.015 and limits.stderr < 0.035
