import numpy as np
import pytest
import xarray as xr

import xned
from tests.curves.samples import compute_l2_distances, simulate_problem, simulate_sine_curves
from tests.samples import assert_same

CURVES, Y, TARGETS, TRUTH = simulate_problem()
LABELS = [f"case {index}" for index in range(len(Y))]


def build_distances(curves):
    return xr.DataArray(compute_l2_distances(curves, CURVES), {"other": LABELS}, ("case", "other"))


@pytest.mark.parametrize("options", [{"local": "constant"}, {"local": "distance", "neighbors": 30}, {"components": 3}])
def test_precomputed_distances_reproduce_metric(options):
    expected = Y.ned.regress_curves(CURVES, "t", metric=xned.L2(), **options).interval(TARGETS)
    fit = Y.ned.regress_curves(build_distances(CURVES), "other", metric=xned.Precomputed(), **options)
    assert_same(fit.interval(build_distances(TARGETS)), expected, 1e-3)


def test_precomputed_distances_follow_labels_gaps_and_chunks():
    options, is_kept = {"local": "constant", "neighbors": 12}, np.arange(len(Y)) != 7
    expected = Y[is_kept].ned.regress_curves(CURVES[is_kept], "t", metric=xned.L2(), **options).predict(TARGETS)
    distances = build_distances(CURVES).where(np.outer(is_kept, is_kept)).assign_coords(case=LABELS)
    shuffled = distances[::-1].roll(other=5, roll_coords=True).chunk(50)
    fit = Y.assign_coords(case=LABELS).ned.regress_curves(shuffled, "other", metric=xned.Precomputed(), **options)
    assert_same(fit.predict(build_distances(TARGETS).chunk(7)), expected)


def test_invalid_distances_raise():
    distances = build_distances(CURVES)
    for array, message in (
        (distances[:, 1:], "one distance to each"),
        (np.exp(-distances), "from itself"),
        (-distances, "negative"),
    ):
        with pytest.raises(xned.InputError, match=message):
            Y.ned.regress_curves(array, "other", metric=xned.Precomputed())
    with pytest.raises(xned.InputError, match="149 entries"):
        Y.ned.regress_curves(distances, "other", metric=xned.Precomputed()).predict(distances[:, 1:])


@pytest.mark.parametrize("local", [{"local": "constant"}, {"components": 3}])
def test_covariates_are_reproduced_beyond_their_range(local):
    rng = np.random.default_rng(0)
    y = Y.assign_coords(
        height=("case", rng.normal(size=150), {"units": "km"}), soil=("case", rng.choice(["a", "b"], 150))
    )
    options = {"metric": xned.L2(), "neighbors": 50, "linear": ["height", "soil"], **local}
    targets = TARGETS.assign_coords(height=("case", np.linspace(0, 9000, 20), {"units": "m"}))
    plain, shifted = (
        data.ned.regress_curves(CURVES, "t", **options).predict(targets.chunk(case=8), soil="b")
        for data in (y, y + 2 * y.height.values + 5 * (y.soil == "b"))
    )
    assert_same(shifted - plain, 5 + targets.height / 500, 1e-6)
    with pytest.raises(xned.InputError, match="lack the covariate 'soil'"):
        y.ned.regress_curves(CURVES, "t", **options).predict(targets)


def test_second_curve_predictor_is_used_in_any_unit():
    rng = np.random.default_rng(1)
    (first, first_effect), (second, second_effect) = (simulate_sine_curves(450, rng, 2, nodes) for nodes in (30, 20))
    y, curves = first_effect + second_effect, xr.Dataset({"a": first, "b": second.rename(t="z")})
    training, new = curves.isel(case=slice(400)), curves.isel(case=slice(400, None))
    estimate = y[:400].ned.regress_curves(training, ["t", "z"]).predict(new)
    assert ((estimate - y[400:]) ** 2).mean() < 0.05 * second_effect.var()
    rescaled = y[:400].ned.regress_curves([training.a, 1e4 * training.b], ["t", "z"])
    assert_same(rescaled.predict([new.a.chunk(case=20), 1e4 * new.b]), estimate, 1e-6)


def test_widest_window_is_principal_component_regression():
    fit = Y.ned.regress_curves(CURVES, "t", bandwidth=1e6, components=3)
    slopes = np.linalg.lstsq(np.c_[np.ones(150), CURVES], Y.values, rcond=1e-10)[0]
    assert_same(fit.predict(5 * TARGETS), np.c_[np.ones(20), 5 * TARGETS] @ slopes, 1e-6)


def test_default_matches_ridge_regression_on_rough_curves():
    rng = np.random.default_rng(0)
    values, slopes = rng.standard_t(5, (700, 24)), rng.normal(size=24)
    curves, y = (
        xr.DataArray(values, dims=("case", "hour")),
        xr.DataArray(values @ slopes + rng.normal(size=700), dims="case"),
    )
    fit = y[:300].ned.regress_curves(curves[:300], "hour")
    design = np.c_[np.ones(700), values]
    expected = design[300:] @ np.linalg.lstsq(design[:300], y.values[:300])[0]
    band = fit.interval(curves[300:])
    assert ((band.estimate - y[300:]) ** 2).mean() < 1.05 * ((expected - y[300:]) ** 2).mean()
    assert ((band.lower < values[300:] @ slopes) & (values[300:] @ slopes < band.upper)).mean() > 0.9
    assert "functional linear model" in repr(fit)


def test_limits_widen_outside_sample():
    rng, depth = np.random.default_rng(0), xr.DataArray(np.linspace(0, 300, 40), dims="depth")
    surface, thickness = (xr.DataArray(rng.uniform(*ends, 250), dims="cast") for ends in [(5, 15), (30, 120)])
    y = 300 - surface * np.sqrt(thickness) + rng.normal(0, 3, 250)
    fit = y.ned.regress_curves(4 + surface * np.exp(-depth / thickness), "depth")
    amplitudes = xr.DataArray([10, 20, 30], dims="cast")
    band, expected = fit.interval(4 + amplitudes * np.exp(-depth / 75)), 300 - amplitudes * np.sqrt(75)
    assert (band.lower < expected).all() and (expected < band.upper).all() and band.stderr[0] < 1
