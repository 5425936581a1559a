import math

import numpy as np
import pytest
import xarray as xr
from scipy import optimize, stats

import xned
from tests.curves.samples import simulate_problem
from tests.samples import assert_same, make_scattered_field, make_stations

HUBER = xned.Psi(lambda u: np.clip(u, -1.345, 1.345))
RNG = np.random.default_rng(0)
X = RNG.uniform(0, 1, 300)
SKEWED = make_stations(np.sin(4 * X) + RNG.exponential(0.3, 300), x=X)
TARGET_X = np.linspace(0, 1, 9)


def solve_linear_program(design, values, weights, quantile):
    identity, term_count = np.eye(len(values)), design.shape[1]
    costs = np.r_[np.zeros(term_count), quantile * weights, (1 - quantile) * weights]
    bounds = [(None, None)] * term_count + [(0, None)] * (2 * len(values))
    return optimize.linprog(costs, A_eq=np.c_[design, identity, -identity], b_eq=values, bounds=bounds).x[0]


@pytest.mark.parametrize(("degree", "quantile"), [(0, 0.9), (1, 0.1), (1, 0.5), (2, 0.8)])
@pytest.mark.parametrize("has_ties", [False, True])
def test_quantile_matches_linear_program(degree, quantile, has_ties):
    data = (3 * SKEWED).round().clip(0) if has_ties else SKEWED
    actual = data.ned.regress("x", degree=degree, bandwidth=0.2, quantile=quantile).predict(x=TARGET_X)
    expected = []
    for target in TARGET_X:
        offsets = (X - target)[is_inside := abs(X - target) < 0.2] / 0.2
        design = np.vander(offsets, degree + 1, increasing=True)
        expected.append(solve_linear_program(design, data.values[is_inside], (1 - offsets**2) ** 2, quantile))
    np.testing.assert_allclose(actual, expected, atol=1e-7)


def test_quantile_ignores_fill_values_and_chunks():
    data = make_scattered_field(300, slices=2, gaps=0.1)
    first, second = (
        d.ned.regress(["x", "y"], bandwidth=0.4, quantile=0.3).predict(x=TARGET_X[2:7], y=0.5)
        for d in (data.where(~(data > 0.9), 1e3), data.where(~(data > 0.9), 1e36).chunk(station=100))
    )
    assert_same(first, second)


def test_selected_quantile_fit_is_calibrated():
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 1, 1500)
    data = make_stations(np.sin(4 * x) + (0.1 + 0.3 * x) * rng.normal(size=1500), x=x)
    fit = data.ned.regress("x", quantile=0.9)
    band, expected = fit.interval(x=TARGET_X), np.sin(4 * TARGET_X) + (0.1 + 0.3 * TARGET_X) * stats.norm.ppf(0.9)
    assert float((fit.residuals < 0).mean()) == pytest.approx(0.9, abs=0.02) and "quantile 0.9" in fit._repr_html_()
    assert ((band.lower < expected) & (expected < band.upper)).sum() >= 8 and band.stderr.median() < 0.06


@pytest.mark.parametrize("options", [{"degree": 0, "bandwidth": 0.1}, {}])
def test_psi_reproduces_huber(options):
    custom, named = (SKEWED.ned.regress("x", robust=robust, **options) for robust in (HUBER, "huber"))
    assert_same(custom.predict(x=TARGET_X), named.predict(x=TARGET_X), 1e-6)
    assert_same(custom.interval(x=TARGET_X).upper, named.interval(x=TARGET_X).upper, 1e-3)
    assert_same(custom.robustness, named.robustness, 1e-4)


def test_psi_accepts_scalar_function_of_any_magnitude():
    first, second = (
        SKEWED.chunk(100).ned.regress("x", bandwidth=0.1, robust=xned.Psi(function)).predict(x=TARGET_X)
        for function in (np.tanh, lambda u: 50 * math.tanh(u))
    )
    assert_same(first, second, 1e-7)


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda u: u, "bounded"), (np.cos, "odd"), (np.sign, "continuous"), (np.sin, "negative"), (np.sqrt, "finite")],
)
def test_invalid_score_function_raises(function, message):
    with pytest.raises(xned.InputError, match=message):
        xned.Psi(function)


@pytest.mark.parametrize("options", [{"quantile": 1}, {"quantile": 90}, {"quantile": 0.5, "robust": "huber"}])
def test_invalid_quantile_raises(options):
    with pytest.raises(xned.InputError, match="quantile="):
        SKEWED.ned.regress("x", **options)


def test_losses_on_curves():
    curves, y, targets, truth = simulate_problem(400, noise=0.5)
    options = {"metric": xned.L2(), "components": 3, "neighbors": 60}
    custom, named = (y.ned.regress_curves(curves, "t", robust=r, **options).predict(targets) for r in (HUBER, "huber"))
    assert_same(custom, named, 1e-6)
    band = y.ned.regress_curves(curves, "t", quantile=0.85).interval(targets)
    expected = truth + 0.5 * stats.norm.ppf(0.85)
    assert abs((band.estimate - expected).mean()) < 0.25
    assert xr.ufuncs.logical_and(band.lower < expected, expected < band.upper).mean() >= 0.8
