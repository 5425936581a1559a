"""Robust local polynomials: agreement with a reference implementation, and invariances."""

import pickle

import numpy as np
import pytest
import xarray as xr

import xned
from tests.reference_robust import compute_m_estimate

LOSSES = ["huber", "bisquare", "median"]


def simulate_series(count=300, seed=0, outlier_fraction=0.1):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=count)
    is_outlier = rng.uniform(size=count) < outlier_fraction
    values = np.sin(5 * x) + rng.normal(0, 0.2, count) + 10 * is_outlier
    return xr.DataArray(values, {"x": ("site", x)}, "site", name="y", attrs={"units": "degC"}), is_outlier


TARGET_X = np.linspace(0.05, 0.95, 19)


@pytest.mark.parametrize("robust", LOSSES)
@pytest.mark.parametrize("kernel", ["epanechnikov", "uniform"])
def test_degree_zero_is_the_m_estimate(robust, kernel):
    y, _ = simulate_series()
    y = y.assign_coords(x=y.x.round(1))  # repeated sites must not be averaged
    u = np.abs(y.x.values - TARGET_X[:, None]) / 0.123
    weights = np.where(u < 1, 1 - u**2 * (kernel != "uniform"), 0)
    actual = y.ned.regress("x", degree=0, kernel=kernel, bandwidth=0.123, robust=robust).predict(x=TARGET_X)
    np.testing.assert_allclose(actual, [compute_m_estimate(y.values, p, robust) for p in weights], atol=1e-6)


@pytest.mark.parametrize("robust", LOSSES)
@pytest.mark.parametrize("degree", [0, 1, 2, 3])
def test_outliers_of_any_size_are_resisted(robust, degree):
    y, is_outlier = simulate_series(600)
    fit = (y + 1e9 * is_outlier).ned.regress("x", degree=degree, neighbors=90, robust=robust)
    assert abs(fit.predict(x=TARGET_X) - np.sin(5 * TARGET_X)).max() < 0.3
    assert np.mean((fit.robustness < 0.1) == is_outlier) > 0.98


@pytest.mark.parametrize("robust", LOSSES)
@pytest.mark.parametrize("select", ["dependence", "loo"])
def test_tuned_fit_is_affine_equivariant(robust, select):
    y, _ = simulate_series()
    first, second = (v.ned.regress("x", robust=robust, select=select).interval(x=TARGET_X) for v in (y, 7 - y / 100))
    np.testing.assert_allclose((7 - second.estimate) * 100, first.estimate, atol=1e-5)
    np.testing.assert_allclose((7 - second.lower) * 100, first.upper, atol=1e-4)


@pytest.mark.parametrize("robust", LOSSES)
def test_perfect_data_and_a_scale_of_zero(robust):
    x = np.arange(5, 15)
    line = xr.DataArray(x, {"x": x})
    fit = line.ned.regress("x", neighbors=5, robust=robust)
    np.testing.assert_allclose(fit.predict(x=x), x)
    np.testing.assert_allclose(fit.robustness, 1)
    np.testing.assert_allclose(line.ned.regress("x", neighbors=3, robust=robust).predict(x=5.3), 5.3)
    spike = xr.DataArray(100.0 * (np.arange(21) == 10), {"x": np.arange(21)})
    for degree in 0, 1:
        fit = spike.ned.regress("x", degree=degree, neighbors=10, robust=robust)
        assert (fit.predict() == 0).all()
        np.testing.assert_allclose(fit.robustness, spike == 0, atol=1e-9)
    assert spike.ned.regress("x", bandwidth=2, robust=robust).predict(x=50).isnull()


@pytest.mark.parametrize("window", [{"bandwidth": 0.1}, {"neighbors": 40}])
def test_invariant_to_chunks_slices_and_row_order(window, scheduler):
    y, _ = simulate_series()
    y = xr.concat([y, (2 * y).where(y.x > 0.2)], "time")
    fit = y.ned.regress("x", robust="huber", **window)
    lazy = y.chunk(site=70).ned.regress("x", robust="huber", **window)
    actual, weights = lazy.predict(x=TARGET_X), lazy.robustness
    assert scheduler.computes == 0
    xr.testing.assert_allclose(actual, fit.predict(x=TARGET_X), atol=1e-7)
    xr.testing.assert_allclose(weights, fit.robustness, atol=1e-6)
    xr.testing.assert_allclose(lazy.interval(x=TARGET_X), fit.interval(x=TARGET_X), atol=1e-5)
    single_slice = y[1, ::-1].ned.regress("x", robust="huber", **window).predict(x=TARGET_X)
    xr.testing.assert_allclose(single_slice, actual[1], atol=1e-7)


def test_members_on_the_sphere_with_a_covariate():
    rng = np.random.default_rng(1)
    lon, lat, height = rng.uniform([170, 0, 0], [190, 10, 2], (600, 3)).T
    truth = lat - 6.5 * height
    coords = {"lon": ("site", lon), "lat": ("site", lat), "height": ("site", height)}
    y = xr.DataArray(truth + rng.normal(0, 0.1, 600) + 1e6 * (np.arange(600) % 20 == 0), coords, "site")
    fit = y.ned.regress(["lon", "lat"], linear="height", neighbors=80, robust="bisquare")
    fit = pickle.loads(pickle.dumps(fit))
    assert abs(fit.predict() - truth).mean() < 0.04
    assert abs(fit.gradient().d_height + 6.5).mean() < 0.05
    assert float(fit.predict(lon=180, lat=5, height=9)) == pytest.approx(5 - 6.5 * 9, abs=3)
    assert "bisquare" in repr(fit)


@pytest.mark.parametrize("robust", LOSSES)
def test_intervals_are_as_narrow_as_the_clean_noise(robust):
    y, _ = simulate_series(1000, outlier_fraction=0.03)
    fit = y.ned.regress("x", robust=robust)
    band = fit.interval(x=TARGET_X)
    xr.testing.assert_allclose(band.estimate, fit.predict(x=TARGET_X))
    assert ((band.lower < np.sin(5 * TARGET_X)) & (np.sin(5 * TARGET_X) < band.upper)).mean() > 0.8
    assert (band.upper - band.lower).mean() < 0.25
    assert 0.92 < fit.validate().coverage < 0.98


def test_batched_and_binned_fits_remain_robust():
    y, _ = simulate_series()
    batch_estimate = (
        y.expand_dims(time=40).ned.regress("x", bandwidth=0.1, robust="huber", binned=True).predict(x=TARGET_X)
    )
    xr.testing.assert_allclose(batch_estimate[7], y.ned.regress("x", bandwidth=0.1, robust="huber").predict(x=TARGET_X))


def test_invalid_options_raise_input_error():
    y, _ = simulate_series()
    with pytest.raises(xned.InputError, match="without robust"):
        y.ned.regress("x", bandwidth=1, robust="huber").bernstein(None, xned.NED.independent(std=1, bound=1))
    with pytest.raises(xned.InputError, match="robust='tukey'"):
        y.ned.regress("x", robust="tukey")
    with pytest.raises(xned.InputError, match="positive weights"):
        y.ned.regress("x", degree=0, kernel=xned.Kernel("biweight", order=4), robust="huber")
