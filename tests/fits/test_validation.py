"""What `Fit.validate` holds out by default, and its scores."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import norm

import xned
from tests.shared_data import load_shared_dataset

XY = ["x", "y"]


def build_points(values, **coordinates):
    return xr.DataArray(values, {name: ("row", column) for name, column in coordinates.items()}, "row")


def build_scatter(count, seed=0):
    x, y, noise = np.random.default_rng(seed).random((3, count))
    return build_points(np.sin(6 * x) + y + 0.3 * noise, x=x, y=y)


def build_tracks():
    along, across = (axis.ravel() for axis in np.meshgrid(np.linspace(0, 1, 300), np.linspace(0, 1, 8)))
    x, y = across + 0.05 * along, along
    return build_points(np.sin(9 * x) * np.cos(7 * y), x=x, y=y)


@pytest.mark.parametrize("count", [35, 100, 2000])
@pytest.mark.parametrize("seed", range(3))
def test_uniform_sites_are_held_out_singly(count, seed):
    fit = build_scatter(count, seed).ned.regress(XY, neighbors=12, dependence="independent")
    xr.testing.assert_identical(fit.validate(), fit.validate("loo"))


def test_default_error_on_tracks_is_near_that_of_the_map():
    model = xned.Dependence("exponential", sill=1, range=0.5)
    fit, targets = build_tracks().ned.krige(XY, dependence=model), build_scatter(500)
    map_rmse = np.sqrt(((fit.predict(targets) - np.sin(9 * targets.x) * np.cos(7 * targets.y)) ** 2).mean())
    scores = fit.validate()
    assert scores.held_out.startswith("blocks of")
    assert fit.validate("loo").rmse < 0.1 * map_rmse and 0.5 * map_rmse < scores.rmse < 2.5 * map_rmse


@pytest.mark.parametrize("drop_gap", [False, True])
def test_blocks_are_as_long_as_an_outage(drop_gap):
    days = np.arange(3650)
    series = xr.DataArray(np.sin(days / 58), {"time": pd.date_range("2000", periods=days.size)})
    series = series.where((days < 1000) | (days >= 1200))
    fit = (series.dropna("time") if drop_gap else series).ned.regress("time", neighbors=9, dependence="independent")
    assert 160 < float(fit.validate().held_out.split()[2]) < 240


def test_casts_are_held_out_whole():
    x, depth = np.arange(10.0), np.arange(40.0)
    section = xr.DataArray(np.random.default_rng(0).normal(size=(10, 1)) + depth / 40, {"x": x, "depth": depth})
    fit = section.ned.regress(["x", "depth"], neighbors=20, dependence="independent")
    assert fit.validate().held_out == "all observations at each x"
    xr.testing.assert_allclose(fit.validate(), fit.validate(xned.Folds(by="x")))


def test_glider_error_is_near_that_of_held_out_profiles():
    glider = load_shared_dataset("seaglider_ragged.nc")
    profiles = xr.DataArray(np.repeat(np.arange(glider.rowSize.size), glider.rowSize.astype(int)), dims="obs")
    fit = glider.set_coords(["precise_time", "depth"]).temperature.ned.krige(["precise_time", "depth"])
    assert 0.7 < fit.validate().rmse / fit.validate(xned.Folds(by=profiles)).rmse < 1.3


def test_default_error_on_crossing_satellite_tracks_is_near_that_of_held_out_passes():
    wind = load_shared_dataset("jason3_wind.nc").wind_speed
    passes = xr.DataArray(np.cumsum(np.diff(np.sign(np.diff(wind.lat, prepend=0)), prepend=0) != 0), dims=wind.dims)
    fit = wind.ned.krige(["lon", "lat"])
    assert 0.7 < fit.validate().rmse / fit.validate(xned.Folds(by=passes)).rmse < 1.3


def test_default_folds_do_not_depend_on_row_order_or_chunks():
    data, options = build_tracks(), {"neighbors": 20, "dependence": "independent"}
    shuffled = data.isel(row=np.random.default_rng(0).permutation(data.size))
    for folds in None, 5:
        expected = data.ned.regress(XY, **options).validate(folds).rmse
        for variant in shuffled, shuffled.chunk(700):
            xr.testing.assert_allclose(variant.ned.regress(XY, **options).validate(folds).rmse.compute(), expected)


def test_scores_match_their_formulas_for_normal_errors():
    data, model = build_scatter(60), xned.Dependence("exponential", sill=0.3, range=0.5, nugget=0.01)
    limits = xr.concat(
        [
            data.drop_isel(row=row).ned.krige(XY, dependence=model).interval(data[[row]], kind="prediction")
            for row in range(data.size)
        ],
        "row",
    )
    z, scores = (data - limits.estimate) / limits.stderr, data.ned.krige(XY, dependence=model).validate("loo")
    crps = limits.stderr * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)
    misses = np.maximum(limits.lower - data, data - limits.upper).clip(0)
    assert scores.crps.item() == pytest.approx(crps.mean().item(), rel=0.005)
    assert scores.interval_score.item() == pytest.approx((limits.upper - limits.lower + 40 * misses).mean().item())
    assert scores.baseline_rmse.item() == pytest.approx(data.std().item())


@pytest.mark.parametrize("folds", ["line", 1, 2.5, True])
def test_invalid_folds_are_refused(folds):
    with pytest.raises(xned.InputError, match="folds"):
        build_scatter(40).ned.regress(XY, neighbors=9).validate(folds)
