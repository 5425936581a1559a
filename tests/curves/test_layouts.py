"""Regression on curves with varied grids, units, dimensions, chunks and invalid input."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pint
import pytest
import xarray as xr

import xned
from tests.curves.samples import compute_l2_distances, simulate_problem, simulate_sine_curves

CURVES, Y, TARGETS, TRUTH = simulate_problem(100, nodes=41)
FIXED_OPTIONS = {"metric": xned.PCA(3), "local": "scores", "neighbors": 30}


def test_one_curve_on_two_grids():
    t = xr.DataArray([[0, 0.3, 1], [0, 0.6, 1]], dims=("case", "level"), name="t")
    fit = Y[:2].ned.regress_curves(t.rename("f"), t, bandwidth=1e-9)
    np.testing.assert_allclose(fit.predict(), Y[:2].mean())
    assert fit.distances(xr.DataArray([1, 0.9, 0], dims="level"), t=[1, 0.9, 0]) < 1e-15


def test_gaps_and_different_grids_are_resampled():
    rng = np.random.default_rng(0)
    expected = Y.ned.regress_curves(CURVES, "t", **FIXED_OPTIONS).predict(TARGETS)
    with_gaps = CURVES.where(rng.uniform(size=CURVES.shape) > 0.1)
    t = xr.DataArray(np.c_[np.zeros(100), rng.uniform(size=(100, 60)), np.ones(100)], dims=("case", "level"))
    on_individual_grids = CURVES.interp(t=t)
    for fit, targets in [
        (Y.ned.regress_curves(with_gaps, "t", **FIXED_OPTIONS), TARGETS.interp(t=np.linspace(1, 0, 29))),
        (Y.ned.regress_curves(on_individual_grids, "t", **FIXED_OPTIONS), TARGETS.swap_dims(t="level")),
    ]:
        assert abs(fit.predict(targets) - expected).max() < 0.03
        assert fit.predict(targets.where(targets.t < 0.2)).isnull().all()


def test_invariant_to_order_units_and_offsets():
    expected = Y.ned.regress_curves(CURVES, "t").predict(TARGETS)
    order = np.random.default_rng(0).permutation(100)
    curves = (CURVES + 280).assign_attrs(units="K").assign_coords(t=("t", 1e3 * CURVES.t.values, {"units": "m"}))
    curves, y = (array.assign_coords(case=range(100)) for array in (curves, Y))
    fit = (y + 1e8).ned.regress_curves(curves[order, ::-1].T, "t")
    targets = (TARGETS + 6.85).assign_attrs(units="degC").assign_coords(t=TARGETS.t.assign_attrs(units="km"))
    xr.testing.assert_allclose(fit.predict(targets) - 1e8, expected, atol=1e-6)
    xr.testing.assert_allclose(Y[order].ned.regress_curves(CURVES[order], "t").predict(TARGETS), expected)


def test_quantities_times_and_storage(tmp_path):
    days = pd.date_range("2020", periods=41)
    curves = CURVES.assign_coords(t=days).assign_attrs(units="m")
    curves = curves.assign_coords(time=("case", pd.date_range("2000", periods=100, freq="MS")))
    y = Y.copy(data=pint.Quantity(Y.values, "degC"))
    fit = pickle.loads(pickle.dumps(y.ned.regress_curves(curves, "t", bandwidth="auto", metric=xned.L2())))
    band = fit.interval(curves[:3])
    assert band.stderr.data.units == pint.Unit("delta_degC") and "time" in fit._repr_html_()
    refit = Y.ned.regress_curves(curves, "t", bandwidth=fit.bandwidth, local="constant")
    centimetres = Y.ned.regress_curves(curves, "t", bandwidth=f"{100 * float(fit.bandwidth)} cm * day ** 0.5")
    assert centimetres.bandwidth == pytest.approx(float(refit.bandwidth))
    for index, result in enumerate([refit.interval(), refit.asymptotics(), curves.ned.small_ball("t")]):
        result.to_netcdf(tmp_path / f"{index}.nc")
    centimetres.scores.to_netcdf(tmp_path / "scores.nc")


def test_gaps_may_differ_between_slices():
    y = xr.concat([Y, (2 * Y).where(Y > 0), Y * np.nan], "band").T
    options = FIXED_OPTIONS | {"metric": xned.L2(), "components": 3, "dependence": "independent"}
    fit = y.ned.regress_curves(CURVES, "t", **options)
    single_slice_fit = (2 * Y[Y > 0]).ned.regress_curves(CURVES[Y > 0], "t", **options | {"local": "scores"})
    xr.testing.assert_allclose(fit.predict(TARGETS)[1], single_slice_fit.predict(TARGETS), atol=0.02)
    assert fit.interval(TARGETS).isel(band=2).to_dataarray().isnull().all() and fit.residuals.dims == y.dims
    assert y.ned.regress_curves(CURVES, "t", robust="huber").validate().rmse.notnull().values.tolist() == [1, 1, 0]


def test_several_sample_dimensions():
    def unstack_cases(array):
        return array.coarsen(case=10).construct(case=("a", "b"))

    fit = unstack_cases(Y).T.ned.regress_curves(unstack_cases(CURVES), "t", **FIXED_OPTIONS)
    expected = Y.ned.regress_curves(CURVES, "t", **FIXED_OPTIONS)
    xr.testing.assert_allclose(fit.predict(unstack_cases(TARGETS)), unstack_cases(expected.predict(TARGETS)))
    xr.testing.assert_allclose(fit.residuals, unstack_cases(expected.residuals).T)


def test_lazy_input(scheduler):
    y = xr.concat([Y, Y**2], "band")
    eager, lazy = y.ned.regress_curves(CURVES, "t", **FIXED_OPTIONS), y.chunk(case=30)
    fit = lazy.ned.regress_curves(CURVES.chunk(case=40, t=20), "t", **FIXED_OPTIONS)
    actual, residuals = fit.predict(TARGETS.chunk(case=7, t=30)), fit.residuals
    assert (
        scheduler.computes == 0
        and actual.chunks
        and actual.data.name == fit.predict(TARGETS.chunk(case=7, t=30)).data.name
    )
    xr.testing.assert_allclose(actual, eager.predict(TARGETS))
    xr.testing.assert_allclose(residuals, eager.residuals)
    xr.testing.assert_allclose(fit.interval(TARGETS), eager.interval(TARGETS))
    xr.testing.assert_allclose(fit.validate(xned.Folds(block=10)), eager.validate(xned.Folds(block=10)))
    assert eager.predict(TARGETS, chunks=5).chunks == ((2,), (5,) * 4)
    before = scheduler.computes
    chosen = lazy.ned.regress_curves(CURVES.chunk(), "t").predict(TARGETS)
    assert scheduler.computes == before + 1 and chosen.chunks
    xr.testing.assert_allclose(chosen, y.ned.regress_curves(CURVES, "t").predict(TARGETS))


@pytest.mark.parametrize("robust", [None, "bisquare"])
def test_degenerate_samples(robust):
    def compute_interval(y, curves):
        return y.ned.regress_curves(curves, "t", robust=robust).interval(TARGETS)

    assert (compute_interval(0 * Y + 3, CURVES).to_dataarray().sel(variable=["estimate", "lower", "upper"]) == 3).all()
    np.testing.assert_allclose(compute_interval(Y[:1], CURVES[:1]).estimate, Y[0])
    np.testing.assert_allclose(compute_interval(Y, 0 * CURVES).estimate, Y.mean(), atol=0.3 if robust else 1e-9)
    assert compute_interval(Y[:3], CURVES[:3]).estimate.notnull().all()
    assert compute_interval(Y * np.nan, CURVES).estimate.isnull().all()
    assert Y.ned.regress_curves(CURVES, "t", **FIXED_OPTIONS).predict(TARGETS[:0]).size == 0


@pytest.mark.parametrize(
    "options, message",
    [
        ({"along": "tt"}, "Did you mean 't'"),
        ({"along": "case"}, "exactly one dimension"),
        ({"curves": CURVES.values}, "must be a DataArray"),
        ({"curves": CURVES[:50]}, "50 entries"),
        ({"curves": CURVES.expand_dims(depth=2)}, "one curve"),
        ({"curves": CURVES.astype(str)}, "text"),
        ({"curves": CURVES * np.nan}, "no interval"),
        ({"metric": "l2"}, "xned.L2"),
        ({"metric": lambda a, b: -1.0}, "negative"),
        ({"local": "linear"}, "local='linear'"),
        ({"neighbors": 101}, "from 1 to 100"),
        ({"bandwidth": "5 km"}, "bare number"),
        ({"select": xned.Folds(block=1000)}, "one fold"),
    ],
)
def test_invalid_options_raise_input_error(options, message):
    with pytest.raises(xned.InputError, match=message):
        Y.ned.regress_curves(**{"curves": CURVES, "along": "t"} | options)


def test_plot_labels_axes():
    plt.switch_backend("agg")
    axes = Y.assign_attrs(units="kg").ned.regress_curves(CURVES, "t").plot()
    assert [ax.get_xlabel() for ax in axes] == ["t", "estimate [kg]", "neighbors"]
    plt.close("all")


@pytest.mark.parametrize("components", [1, 2, 3])
def test_small_ball_exponent(components):
    curves, _ = simulate_sine_curves(1000, np.random.default_rng(0), components, nodes=20)
    assert curves.ned.small_ball("t").exponent == pytest.approx(components, rel=0.1)


@pytest.mark.parametrize(
    "radii",
    [10**10, 0.5, "0.5", np.array(0.5), xr.DataArray(0.5), pint.Quantity(1, "m"), np.ones((2, 2)), range(10**10)],
)
def test_small_ball_rejects_scalar_or_oversized_radii(radii):
    with pytest.raises(xned.InputError, match=r"(?s)radii.*(one-dimensional|limit)"):
        CURVES.ned.small_ball("t", radii=radii)


def test_small_ball_ignores_numpy_and_xarray_settings():
    expected = xned.small_ball(CURVES, "t", smoothness=500)
    with np.errstate(all="raise"), xr.set_options(arithmetic_broadcast=False):
        xr.testing.assert_identical(xned.small_ball(CURVES, "t", smoothness=500), expected)


def test_small_ball_counts():
    actual = CURVES.ned.small_ball("t", radii=[0.2, 0.5, 10])
    pairs = compute_l2_distances(CURVES, CURVES)[np.triu_indices(100, 1)]
    np.testing.assert_allclose(actual.probability, [np.mean(pairs <= radius) for radius in (0.2, 0.5, 10)])
    assert "order of magnitude" in actual.rate.long_name
    line = xr.DataArray(np.linspace(0, 1, 101)[:, None] * np.ones(2), dims=("case", "t"))
    assert line.ned.small_ball("t", radii=[0.125, 0.25, 0.5]).covering_number.values.tolist() == [5, 3, 1]
