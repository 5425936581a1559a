"""Selection of the metric, local model and window, and the resulting intervals."""

import numpy as np
import pytest
import xarray as xr

import xned
from tests import shared_data
from tests.benchmarks.simulated import build_fractional_covariance, draw_gaussian_fields
from tests.curves.samples import simulate_problem, simulate_sine_curves

L2_CONSTANT = {"metric": xned.L2(), "local": "constant"}


@pytest.mark.parametrize("robust", [None, "huber", "bisquare", "median"])
def test_tuned_fit_is_affine_equivariant(robust):
    curves, y, targets, _ = simulate_problem(80, nodes=24, components=5)
    first, second = (v.ned.regress_curves(curves, "t", robust=robust).interval(targets) for v in (y, 1e3 - y / 50))
    np.testing.assert_allclose((1e3 - second.estimate) * 50, first.estimate, atol=1e-5)
    np.testing.assert_allclose((1e3 - second.upper) * 50, first.lower, atol=1e-5)


def test_duplicate_curves_are_held_out_together():
    curves, y, targets, truth = simulate_problem(noise=1)
    fit = xr.concat([y] * 3, "case").ned.regress_curves(xr.concat([curves] * 3, "case"), "t")
    assert fit.neighbors > 25 and fit.validate().rmse > 0.9
    assert ((fit.predict(targets) - truth) ** 2).mean() < 0.25


def test_neighbors_in_time_are_held_out_together():
    rng = np.random.default_rng(0)
    curves, _ = simulate_sine_curves(600, rng, components=10, memory=0.98)
    y = xr.DataArray(np.convolve(rng.normal(size=609), np.ones(10), "valid"), dims="case")
    blocked_fit, loo_fit = (
        y.ned.regress_curves(curves, "t", select=select, **L2_CONSTANT) for select in ("dependence", "loo")
    )
    assert blocked_fit.neighbors > 5 * loo_fit.neighbors and "in time" in repr(blocked_fit)


def test_pls_excludes_held_out_responses():
    rng = np.random.default_rng(0)
    curves, y = (
        xr.DataArray(rng.normal(size=(80, 300)), dims=("case", "t")),
        xr.DataArray(rng.normal(size=80), dims="case"),
    )
    fit = y.ned.regress_curves(curves, "t", metric=xned.PLS(3))
    assert fit.scores.min() > 0.8 * y.var() and fit.validate().rmse > 0.9 * y.std()


def test_chosen_radius_widens_and_given_one_does_not():
    curves, y, targets, truth = simulate_problem()
    fit = y.ned.regress_curves(curves, "t", bandwidth="auto", **L2_CONSTANT)
    assert fit.scores.size == 25 and ((fit.predict(targets) - truth) ** 2).mean() < 0.2
    assert fit.predict(targets + 9).notnull().all() and fit.predict(targets + 9, max_distance=1).isnull().all()
    assert (
        y.ned.regress_curves(curves, "t", bandwidth=fit.bandwidth).interval(targets + 9).to_dataarray().isnull().all()
    )


def test_huber_resists_outliers():
    curves, y, targets, truth = simulate_problem(300, noise=0.5)
    y = y + 10 * (np.arange(300) % 10 == 0)
    plain, huber = (y.ned.regress_curves(curves, "t", robust=r).predict(targets) - truth for r in (None, "huber"))
    assert (huber**2).mean() < 0.15 * (plain**2).mean()


def test_short_and_long_memory_are_recovered():
    rng = np.random.default_rng(0)
    curves, truth = simulate_sine_curves(1000, rng, nodes=20)
    lags = np.abs(np.subtract.outer(np.arange(1000), np.arange(1000)))

    def fit_dependence(covariance):
        y = truth + xr.DataArray(draw_gaussian_fields(covariance, 6, rng), dims=("case", "run"))
        return y.ned.regress_curves(curves, "t", neighbors=40, **L2_CONSTANT).dependence

    short, long = fit_dependence(0.8**lags), fit_dependence(build_fractional_covariance(1000, 0.85))
    assert short.decay == "geometric" and np.exp(-1 / short.range).mean() == pytest.approx(0.8, abs=0.04)
    assert long.decay == "algebraic" and 1 - long.shape / 2 == pytest.approx(0.85, abs=0.11)
    assert fit_dependence(np.eye(1000)).sill.median() == 0


def test_metrics_are_compared_on_a_subsample():
    curves, y, targets, truth = simulate_problem(2000, nodes=24, memory=0.5)
    offsets = xr.DataArray(np.random.default_rng(1).normal(0, 30, 2000), dims="case").cumsum()
    fit = y.ned.regress_curves(curves + offsets, "t")
    assert isinstance(fit.metric, xned.Derivative) and ((fit.predict(targets) - truth) ** 2).mean() < 0.05


def test_tecator_held_out_error():
    data = shared_data.load_shared_dataset("tecator.nc")
    train, test = data.isel(sample=slice(160)), data.isel(sample=slice(160, None))
    fit = train.fat.ned.regress_curves(train.absorbance, "wavelength")
    assert ((fit.predict(test.absorbance) - test.fat) ** 2).mean() <= 0.69


def test_weather_station_validation_error():
    data = shared_data.load_shared_dataset("aemet.nc")
    y = data.logprec.mean("day")
    fit = y.ned.regress_curves(data.temp, "day")
    assert fit.validate().rmse < 0.8 * y.std() and fit.interval().stderr.notnull().all()


def test_profiles_with_individual_pressure_grids():
    data = shared_data.load_shared_dataset("argo_5900446_prof.nc")
    y = data.PSAL.isel(N_LEVELS=20)
    fit = y.ned.regress_curves(data.TEMP, data.PRES)
    assert fit.validate().rmse < 0.7 * y.std()
    xr.testing.assert_allclose(fit.predict(data), fit.predict())
    assert 1 < data.TEMP.ned.small_ball(data.PRES).exponent < 10


@pytest.mark.parametrize("channels", [slice(-1), slice(None, None, 2), slice(5, 95)])
def test_spectra_that_lack_their_ends(channels):
    data = shared_data.load_shared_dataset("tecator.nc")
    train, test = data.isel(sample=slice(160)), data.isel(sample=slice(160, None))
    fit = train.fat.ned.regress_curves(train.absorbance, "wavelength")
    assert ((fit.predict(test.absorbance.isel(wavelength=channels)) - test.fat) ** 2).mean() < 0.69


def test_missing_ends_are_imputed_from_training_curves():
    t, rng = xr.DataArray(np.linspace(0, 1, 40), dims="t"), np.random.default_rng(0)
    a, b = (xr.DataArray(rng.normal(size=200), dims="case") for _ in "ab")
    curves = (a * np.sin(3 * t) + b * t**2).assign_coords(t=t)
    fit = (a * b).ned.regress_curves(curves, "t", metric=xned.Derivative(2), neighbors=20, local="constant")
    np.testing.assert_allclose(fit.predict(curves[:9, 6:-4]), fit.predict(curves[:9]), atol=1e-8)
