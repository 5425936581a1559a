import numpy as np
import pytest
import xarray as xr

import xned
from tests import shared_data
from tests.kriging.fields import LONLAT, XY, compute_coverage, make_tracks, simulate_field, simulate_observations
from tests.samples import assert_same, make_stations
from tests.shared_data import compute_held_out_rmse

X, Y = np.random.default_rng(0).random((2, 2000))


@pytest.mark.parametrize(
    ("split", "on", "options", "limit"),
    [
        ("sic97", XY, {}, 55.5),
        ("pm10", XY, {}, 5.6),
        ("pm10", LONLAT, {}, 5.6),
        ("colorado", LONLAT, {"linear": "elevation"}, 1.1),
        ("rio", LONLAT, {}, 38),
    ],
)
def test_held_out_error_and_coverage_on_real_data(split, on, options, limit):
    train, test = getattr(shared_data, split)()
    fit = train.ned.krige(on, **options)
    assert compute_held_out_rmse(fit, test) < limit
    assert 0.91 < compute_coverage(fit.interval(test, kind="prediction"), test) < 0.98


def test_fitted_model_matches_true_error_and_nugget():
    data = simulate_observations(X, Y)
    train, test = data[:1000], data[1000:]
    fit, true_model = train.ned.krige(XY), xned.Dependence("exponential", sill=1, range=0.2, nugget=0.09)
    assert compute_held_out_rmse(fit, test) < 1.02 * compute_held_out_rmse(
        train.ned.krige(XY, dependence=true_model), test
    )
    assert 0.05 < fit.dependence.nugget < 0.14 and (fit.dependence.anisotropy or [1])[0] > 0.75
    assert 0.9 < compute_coverage(fit.interval(test), test.truth) < 0.985
    assert 0.93 < compute_coverage(fit.interval(test, kind="prediction"), test) < 0.97
    assert compute_coverage(fit.interval(test, kind="simultaneous"), test.truth) > 0.997
    assert_same(train.ned.krige(XY, dependence=fit.dependence).predict(test), fit.predict(test))


def test_finds_anisotropy():
    data = simulate_observations(X, Y).copy(data=simulate_field(0.2 * (X + Y), X - Y, 0.2))
    ratio, azimuth, _ = data.ned.krige(XY).dependence.anisotropy
    assert 0.12 < ratio < 0.35 and abs(azimuth - 45) < 8


def test_a_smooth_field_gets_a_smooth_model():
    data = make_stations(np.sin(6 * X) * np.cos(4 * Y), x=X, y=Y)
    fit = data[:500].ned.krige(XY)
    assert fit.dependence.family == "matern" and compute_held_out_rmse(fit, data[500:]) < 0.004


def test_pure_noise_is_averaged():
    data = make_stations(np.random.default_rng(1).normal(size=2000), x=X, y=Y)
    assert data[:1000].ned.krige(XY).predict(data[1000:]).std() < 0.25


def test_intervals_hold_between_tracks():
    x, y = make_tracks()
    data = simulate_observations(np.r_[x, X], np.r_[y, Y], noise=0.1)
    test = data[len(x) :]
    assert 0.91 < compute_coverage(data[: len(x)].ned.krige(XY).interval(test, kind="prediction"), test) < 0.98


def test_slices_share_a_model_but_not_its_variance():
    cube = xr.concat(
        [simulate_observations(X[:300], Y[:300], seed=s).drop_vars("truth") * 10.0**s for s in range(4)], "time"
    )
    model = cube.ned.krige(XY).dependence
    assert np.ptp(model.range.values) == 0
    np.testing.assert_allclose(model.sill / model.sill[0], 100.0 ** np.arange(4), rtol=0.4)


def test_dissimilar_slices_get_separate_models():
    cube = xr.concat([simulate_observations(X, Y, noise=noise) for noise in (0.0, 3.0)], "time")
    train, test = cube[:, :1000], cube[:, 1000:]
    fit = train.ned.krige(XY)
    errors = ((fit.predict(test) - test) ** 2).mean("station") ** 0.5
    assert all(errors[i] < 1.03 * compute_held_out_rmse(train[i].ned.krige(XY), test[i]) for i in range(2))


def test_range_is_fitted_per_kind_of_predictor():
    data = simulate_observations(X, Y, noise=0.1).copy(data=simulate_field(X, Y / 20, 0.1))
    time = np.datetime64("2020-01-01") + (Y * 1e6).astype("timedelta64[s]")
    fit = data.assign_coords(time=("station", time))[:1000].ned.krige(["x", "time"])
    ranges = fit.dependence.range
    assert 10 < float(ranges["time"]) * 0.0864 / float(ranges["x"]) < 40


def test_drift_extrapolates_where_covariate_is_locally_constant():
    height = np.where(X < 0.5, 100.0, 100 + 2000 * np.random.default_rng(2).random(2000))
    data = (simulate_observations(X, Y, noise=0.1) - 0.0065 * height).assign_coords(height=("station", height))
    actual = data.ned.krige(XY, linear="height").predict(x=0.1, y=0.5, height=[100, 3100])
    assert float(actual[1] - actual[0]) == pytest.approx(-19.5, abs=1)


def test_time_predictor_does_not_degrade_spatial_prediction():
    train, test = (subset.isel(time=slice(120)) for subset in shared_data.pm10())
    fit = train.ned.krige([*LONLAT, "time"])
    assert compute_held_out_rmse(fit, test) < 1.08 * compute_held_out_rmse(train.ned.krige(LONLAT), test)
    assert compute_coverage(fit.interval(test, kind="prediction"), test) > 0.92
