"""`transform=` and `value_range=`."""

import pickle

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import xned
from tests.kriging.dense import compute_posterior, label_sites, simulate_field

RNG = np.random.default_rng(0)
POINTS, ON = RNG.uniform(0, 100, (300, 2)), ["x", "y"]
LATENT = simulate_field(POINTS, 25, RNG)
STORM = label_sites(4 * np.maximum(LATENT - np.quantile(LATENT, 0.72), 0) ** 2, POINTS, "rain", units="mm")
MODEL = xned.Dependence("exponential", sill=1, range=25, nugget=0.1)


def test_log_transform_gives_lognormal_mean_and_quantiles():
    data, targets = label_sites(np.exp(LATENT[:30]), POINTS[:30]), label_sites(LATENT[30:40], POINTS[30:40])
    mean, covariance = compute_posterior(POINTS[:30], LATENT[:30], POINTS[30:40], 25, 0.1)
    expected = stats.lognorm(np.sqrt(np.diag(covariance) + 0.1), scale=np.exp(mean))
    fit = data.ned.krige(ON, dependence=MODEL, transform="log")
    band = fit.interval(targets, kind="prediction")
    np.testing.assert_allclose([band.estimate, band.stderr], [expected.mean(), expected.std()], rtol=1e-6)
    np.testing.assert_allclose([band.lower, band.upper], expected.interval(0.95), rtol=1e-6)
    np.testing.assert_allclose(fit.predict_probability(targets, above=1.5), expected.sf(1.5), rtol=1e-5)
    np.testing.assert_allclose([fit.predict(targets), fit.interval(targets).estimate], [expected.mean()] * 2, rtol=1e-6)


def test_root_transform_moments_match_quantiles():
    fit = STORM.ned.krige(ON, dependence=MODEL, transform="sqrt")
    targets = {"x": np.linspace(5, 95, 4), "y": 50}
    quantiles = fit.predict_quantile(targets, (np.arange(500) + 0.5) / 500)
    band = fit.interval(targets, kind="prediction")
    np.testing.assert_allclose(band.estimate, quantiles.mean("quantile"), rtol=0.02, atol=0.005)
    np.testing.assert_allclose(band.stderr, quantiles.std("quantile"), rtol=0.1, atol=0.03)


@pytest.mark.parametrize(
    ("values", "expected"), [(np.exp(1.2 * LATENT), "log"), (STORM.values, "sqrt"), (LATENT, None), (LATENT + 30, None)]
)
def test_transform_is_selected_and_model_reproduces_fit(values, expected):
    data = label_sites(values, POINTS)
    fit = data.ned.krige(ON)
    assert fit.dependence.transform == expected
    copies = data.ned.krige(ON, dependence=fit.dependence), pickle.loads(pickle.dumps(fit))
    for other in copies:
        xr.testing.assert_allclose(other.predict(x=[20, 50], y=40), fit.predict(x=[20, 50], y=40), rtol=1e-3, atol=1e-6)


def test_storm_has_no_negative_rain_and_calibrated_dry_probability():
    fit, held_out = STORM[:200].ned.krige(ON), STORM[200:]
    band = fit.interval(fit.grid(shape=20))
    assert band.lower.min() >= 0 and band.estimate.min() >= 0
    wet_probability = fit.predict_probability(held_out, above=0)
    assert abs(wet_probability.mean() - (held_out > 0).mean()) < 0.06
    assert ((wet_probability - (held_out > 0)) ** 2).mean() < 0.12


def test_skewed_errors_are_calibrated_and_invertible():
    rng = np.random.default_rng(1)
    data = label_sites((6 + LATENT + rng.exponential(1, (8, 300)) + rng.normal(0, 0.05, (8, 300))) ** 2, POINTS, "rain")
    fit, held_out = data[:, :200].ned.krige(ON, transform="sqrt"), data[:, 200:]
    quantiles = fit.predict_quantile(held_out, [0.002, 0.1, 0.5, 0.9])
    np.testing.assert_allclose((held_out < quantiles).mean(held_out.dims), quantiles["quantile"], atol=0.05)
    probabilities = fit.predict_probability(held_out, below=quantiles)
    np.testing.assert_allclose(probabilities - quantiles["quantile"], 0, atol=1e-9)
    lazy = data[:, :200].chunk(run=4).ned.krige(ON, dependence=fit.dependence).predict_quantile(held_out, 0.9)
    np.testing.assert_allclose(lazy, quantiles[-1], rtol=1e-6)


def test_dry_slice_is_predicted_dry():
    fit = xr.concat([STORM, 0 * STORM], "day").ned.krige(ON)
    assert fit.predict_probability(x=50, y=50, above=0)[1] < 0.05
    assert (0 * STORM).ned.krige(ON).predict_probability(x=50, y=50, above=0) < 1e-6


def test_transform_is_lazy_with_given_model_and_independent_of_unit():
    cube, targets = xr.concat([STORM, 2 * STORM[::-1].drop_vars(ON)], "day", coords="minimal"), {"x": [30, 60], "y": 50}
    lazy, eager = (d.ned.krige(ON, dependence=MODEL, transform="sqrt") for d in (cube.chunk(day=1, site=170), cube))
    assert lazy.interval(targets).upper.chunks
    xr.testing.assert_allclose(lazy.interval(targets), eager.interval(targets))
    in_metres = (STORM / 1000).assign_attrs(units="m").ned.krige(ON).predict(targets)
    np.testing.assert_allclose(1000 * in_metres, STORM.ned.krige(ON).predict(targets), rtol=1e-3, atol=1e-8)


@pytest.mark.parametrize(
    ("name", "unit", "is_clipped"),
    [
        ("ppt", "cm", True),
        ("zinc", "mg/kg", True),
        ("windSpeed", "m s-1", True),
        (None, None, True),
        ("tmin", None, False),
        ("reading", "degC", False),
        ("precipitation_anomaly", "mm", False),
        ("eastward_wind", "m s-1", False),
    ],
)
def test_only_amounts_are_clipped_by_default(name, unit, is_clipped):
    data = label_sites(STORM.values[:80], POINTS[:80], name, **({"units": unit} if unit else {}))
    lower = data.ned.krige(ON, transform=None).interval(x=[10, 50, 90], y=[10, 50, 90]).lower
    assert (lower.min() == 0) if is_clipped else (lower.min() < 0)


def test_stated_range_bounds_limits_and_holds_probability():
    data = label_sites((50 + 60 * LATENT).clip(0, 100), POINTS, units="%")
    fit = data.ned.krige(ON, dependence=xned.Dependence("exponential", sill=900, range=25), value_range=(0, "100 %"))
    band = fit.interval(fit.grid(shape=15), kind="prediction")
    assert band.lower.min() == 0 and band.upper.max() == 100
    np.testing.assert_array_equal(fit.predict_probability(x=50, y=50, below=[-1, 100]), [0, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"value_range": (0, 1)}, "outside value_range"),
        ({"value_range": (3, 2)}, "value_range"),
        ({"value_range": "positive"}, "value_range"),
        ({"transform": "log"}, "transform='log' needs positive"),
        ({"transform": "cube"}, "transform"),
    ],
)
def test_invalid_option_is_refused(options, message):
    with pytest.raises(xned.InputError, match=message):
        STORM.ned.krige(ON, **options)
