"""`measurement_error=`, `robust=`, `climatology=` and `season=`."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import signal

import xned
from tests.kriging.dense import compute_posterior, label_sites, simulate_field

RNG = np.random.default_rng(2)
POINTS, ON = RNG.uniform(0, 100, (120, 2)), ["x", "y"]
FIELD = label_sites(simulate_field(POINTS, 25, RNG), POINTS, "temperature", units="degC")
MODEL, GRID = xned.Dependence("exponential", sill=1, range=25, nugget=0.1), {"x": [10, 50, 90], "y": [30, 70]}


def test_measurement_errors_are_added_to_nugget_and_converted():
    errors = FIELD[:80].copy(data=RNG.uniform(0.1, 2, 80))
    in_fahrenheit = (1.8 * errors).assign_attrs(units="degF")
    band = FIELD[:80].ned.krige(ON, dependence=MODEL, measurement_error=in_fahrenheit).interval(FIELD[80:])
    mean, covariance = compute_posterior(POINTS[:80], FIELD.values[:80], POINTS[80:], 25, 0.1 + errors.values**2)
    np.testing.assert_allclose([band.estimate, band.stderr**2], [mean, np.diag(covariance)], atol=1e-6)


def test_zero_measurement_error_interpolates_and_nan_omits():
    np.testing.assert_allclose(FIELD.ned.krige(ON, measurement_error=0).predict(), FIELD, atol=1e-4)
    data = FIELD.assign_coords(error=("site", np.where(np.arange(120) < 100, 0.5, np.nan)))
    expected = FIELD[:100].ned.krige(ON, dependence=MODEL, measurement_error="500 mK").predict(GRID)
    xr.testing.assert_allclose(data.ned.krige(ON, dependence=MODEL, measurement_error="error").predict(GRID), expected)


@pytest.mark.parametrize("dependence", [None, MODEL])
def test_robust_fit_resists_and_reveals_outliers(dependence):
    spoiled = FIELD.copy()
    spoiled[[3, 40, 77]] += [-9999, 15, -8]
    fit, expected = (
        spoiled.ned.krige(ON, robust=True, dependence=dependence),
        FIELD.ned.krige(ON, dependence=dependence),
    )
    np.testing.assert_allclose(fit.predict(GRID), expected.predict(GRID), atol=0.2)
    assert np.flatnonzero(abs(fit.predict_held_out("loo").z) > 5).tolist() == [3, 40, 77]


def build_network():
    """Stations with their own levels, under one warming; the warm ones open as the cold ones close."""
    times, levels = pd.date_range("2000", periods=96, freq="MS"), 3 * FIELD[:40]
    shared = xr.DataArray(np.arange(96) / 48 + 8 * np.cos(np.arange(96) * np.pi / 6), {"time": times})
    years = xr.DataArray(np.arange(96) // 12, {"time": times})
    return (shared + levels).where(xr.where(levels > levels.median(), years >= 3, years < 5)), shared


def test_climatology_keeps_real_change_and_removes_that_of_network():
    data, shared = build_network()
    residuals = data.ned.krige(ON, climatology="time.month").predict(GRID) - shared
    assert residuals.std("time").max() < 1e-3
    assert (data.ned.krige(ON, dependence=MODEL).predict(GRID) - shared).std("time").max() > 0.3


def test_climatology_limits_fields_and_chunks_agree():
    data = build_network()[0][::8] + RNG.normal(0, 0.5, (12, 40))
    fit, lazy = (d.ned.krige(ON, climatology="time", dependence=MODEL) for d in (data, data.chunk(time=5)))
    band, fields = fit.interval(GRID), fit.simulate_fields(GRID, n=1500)
    xr.testing.assert_allclose(lazy.interval(GRID), band, rtol=1e-4)
    np.testing.assert_allclose(fields.std("realization"), band.stderr, rtol=0.08)
    np.testing.assert_allclose(fields.mean(ON).std("realization"), fit.predict_block_mean(GRID).stderr, rtol=0.08)
    assert xr.corr(fields[:, 0], fields[:, 1], "realization").min() > 0.5  # the normal's error is shared
    assert fit.validate().coverage.mean() > 0.85


def build_series(amplitude, step="D", period=365.25, count=1500):
    cycle = amplitude * np.sin(2 * np.pi * np.arange(count) / period)
    noise = signal.lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=count))
    return xr.DataArray(cycle + noise, {"time": pd.date_range("2000", periods=count, freq=step)}), cycle


@pytest.mark.parametrize(("step", "period", "name"), [("D", 365.25, "annual"), ("h", 24, "daily")])
def test_season_continues_cycle_across_gap(step, period, name):
    series, cycle = build_series(10, step, period)
    series[600:800] = np.nan
    fit = series.ned.krige("time")
    assert name in repr(fit) and fit.grid(shape=5, max_distance=False).notnull().all()
    assert abs(fit.predict()[620:780] - cycle[620:780]).max() < 1


def test_season_is_omitted_unless_shown_or_stated():
    series, cycle = build_series(10)
    assert "season" not in repr((series - cycle).ned.krige("time"))
    series = series.assign_coords(time=np.arange(1500)).where(abs(np.arange(1500) - 700) > 100).chunk()
    model = xned.Dependence("exponential", sill=3, range=5)
    estimate = series.ned.krige("time", dependence=model, season=365.25).predict(time=[650])
    assert estimate.chunks and abs(estimate - cycle[650]) < 1


@pytest.mark.parametrize(
    "options",
    [
        {"measurement_error": -1},
        {"measurement_error": np.nan},
        {"measurement_error": "2 m"},
        {"measurement_error": "unknown"},
        {"robust": "huber"},
        {"climatology": "site"},
        {"climatology": "time.month"},
        {"season": "1 year"},
    ],
)
def test_invalid_option_is_refused_by_name(options):
    with pytest.raises(xned.InputError, match=next(iter(options))):
        FIELD.ned.krige(ON, **options)
