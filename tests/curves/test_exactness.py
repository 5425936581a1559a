"""Fits on curves against their textbook formulas."""

import numpy as np
import pytest
import xarray as xr
from scipy.spatial.distance import cdist

import xned
from tests.curves.samples import compute_l2_distances, simulate_problem
from tests.reference_robust import compute_m_estimate
from xned.curves.asymptotics import compute_constants
from xned.curves.metrics import compute_sqrt_weights
from xned.diagnostics.model import Dependence

CURVES, Y, TARGETS, TRUTH = simulate_problem()
DISTANCES = compute_l2_distances(TARGETS, CURVES)
PROFILES = {
    "epanechnikov": lambda u: np.maximum(1 - u**2, 0),
    "triangular": lambda u: np.maximum(1 - u, 0),
    "uniform": lambda u: 1.0 * (u <= 1),
    "gaussian": lambda u: np.exp(-(u**2) / 2) * (u <= 6),
}


def fit_curves(y=Y, curves=CURVES, **options):
    return y.ned.regress_curves(curves, "t", **{"metric": xned.L2(), "local": "constant"} | options)


def compute_kernel_weights(distances, count, kernel="epanechnikov"):
    weights = PROFILES[kernel](distances / np.sort(distances)[:, count - 1, None])
    return weights / weights.sum(axis=1, keepdims=True)


def compute_linear_weights(distances, count):
    p = compute_kernel_weights(distances, count)
    weights = p * ((p * distances**2).sum(1, keepdims=True) - distances * (p * distances).sum(1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("kernel", PROFILES)
def test_local_constant_equals_weighted_mean(kernel):
    np.testing.assert_allclose(
        fit_curves(kernel=kernel, neighbors=12).predict(TARGETS),
        compute_kernel_weights(DISTANCES, 12, kernel) @ Y.values,
    )
    weights = PROFILES[kernel](DISTANCES / 0.12)
    expected = weights @ Y.values / np.where(weights.any(axis=1), weights.sum(axis=1), np.nan)
    np.testing.assert_allclose(fit_curves(kernel=kernel, bandwidth=0.12).predict(TARGETS), expected)


def test_search_among_many_curves():
    curves, y, targets, _ = simulate_problem(3000, nodes=20)
    actual = fit_curves(y, curves + 1e6, neighbors=30).predict(targets + 1e6)
    np.testing.assert_allclose(
        actual, compute_kernel_weights(compute_l2_distances(targets, curves), 30) @ y.values, atol=1e-7
    )


def test_local_distance_equals_linear_fit():
    np.testing.assert_allclose(
        fit_curves(local="distance", neighbors=25).predict(TARGETS), compute_linear_weights(DISTANCES, 25) @ Y.values
    )
    assert fit_curves(Y.copy(data=3 + 5 * DISTANCES[0]), local="distance", neighbors=25).predict(
        TARGETS[0]
    ) == pytest.approx(3)


def test_local_scores_equals_least_squares():
    actual = fit_curves(local="scores", components=3, neighbors=60).predict(TARGETS)
    for target, p, estimate in zip(TARGETS.values, compute_kernel_weights(DISTANCES, 60), actual.values, strict=True):
        design = np.sqrt(p)[:, None] * np.c_[np.ones(len(Y)), (CURVES.values - target)[:, [20, 50, 70]]]
        assert np.linalg.lstsq(design, np.sqrt(p) * Y.values)[0][0] == pytest.approx(estimate, abs=1e-8)


@pytest.mark.parametrize("robust", ["huber", "bisquare", "median"])
def test_m_estimates(robust):
    y = Y + 10 * (np.arange(len(Y)) % 10 == 0)
    actual = fit_curves(y, neighbors=25, robust=robust)
    expected = [compute_m_estimate(y.values, p, robust) for p in compute_kernel_weights(DISTANCES, 25)]
    np.testing.assert_allclose(actual.predict(TARGETS), expected, atol=1e-6)
    assert actual.robustness[::10].max() < 0.35 and actual.robustness.median() > 0.9


def test_tied_curves():
    curves = xr.DataArray(np.repeat([0, 1, 2], 3)[:, None] * np.ones(4), dims=("case", "t"))
    y = xr.DataArray(np.arange(1, 10), dims="case")
    for local in "constant", "distance", "scores":
        np.testing.assert_allclose(fit_curves(y, curves, local=local, neighbors=3).predict(curves[::3]), [2, 5, 8])
    assert fit_curves(y, curves, neighbors=2).predict(curves[0] + 0.5) == pytest.approx(3.5)


@pytest.mark.parametrize(
    "local, compute_weights", [("constant", compute_kernel_weights), ("distance", compute_linear_weights)]
)
def test_variance_is_the_double_sum(local, compute_weights):
    model = Dependence("exponential", sill=2, range=8, nugget=0.5)
    covariance = 2 * np.exp(-np.abs(np.subtract.outer(*[np.arange(len(Y))] * 2)) / 8) + 0.5 * np.eye(len(Y))
    band, w = fit_curves(local=local, neighbors=30, dependence=model).interval(TARGETS), compute_weights(DISTANCES, 30)
    np.testing.assert_allclose(band.stderr**2, np.einsum("ti,ij,tj->t", w, covariance, w))


def test_bernstein_bound_is_that_of_the_weighted_mean():
    assumptions, rows = xned.NED.independent(std=0.3, bound=1), Y.assign_coords(case=range(len(Y)))
    actual = fit_curves(neighbors=30).bernstein(TARGETS, assumptions)
    expected = rows.ned.bernstein("case", assumptions, weights=Y.copy(data=compute_kernel_weights(DISTANCES, 30)[3]))
    assert actual.guaranteed.all() and float(actual.radius[3]) == pytest.approx(float(expected.radius), rel=1e-3)
    assert not fit_curves().bernstein(TARGETS, assumptions).guaranteed.any()
    assert fit_curves(bandwidth=0.1).bernstein(TARGETS + 9, assumptions).radius.isnull().all()
    with pytest.raises(xned.InputError, match="without robust"):
        fit_curves(neighbors=30, robust="huber").bernstein(TARGETS, assumptions)


def test_validation_leaves_each_curve_out():
    errors = (
        compute_kernel_weights(compute_l2_distances(CURVES, CURVES) + 1e9 * np.eye(len(Y)), 10) @ Y.values - Y.values
    )
    assert fit_curves(neighbors=10).validate().rmse == pytest.approx(np.sqrt(np.mean(errors**2)))
    folds = np.arange(len(Y)) // 30
    errors = (
        compute_kernel_weights(compute_l2_distances(CURVES, CURVES) + 1e9 * (folds == folds[:, None]), 10) @ Y.values
        - Y.values
    )
    assert fit_curves(neighbors=10).validate(xned.Folds(block=30)).mae == pytest.approx(np.abs(errors).mean())


@pytest.mark.parametrize(
    "exponent, row",
    {
        1: (0.6667, 0.3750, 1.2000, -0.1158, 4.498),
        2: (0.5000, 0.5333, 1.3333, -0.2208, 10.980),
        3: (0.4000, 0.6250, 1.4286, -0.3067, 20.748),
        5: (0.2857, 0.7292, 1.5556, -0.4343, 50.862),
        10: (0.1667, 0.8392, 1.7143, -0.6144, 191.812),
    }.items(),
)
def test_kernel_constants_match_table(exponent, row):
    np.testing.assert_allclose(compute_constants(exponent), row, rtol=1e-4, atol=5e-5)


def test_asymptotics_match_the_bias_and_variance():
    points = np.random.default_rng(0).uniform(-1, 1, (20_000, 2))
    curves, s = xr.DataArray(points, {"t": [0, 2]}, ("case", "t")), np.hypot(*points.T)
    model = Dependence("exponential", sill=0, range=1, nugget=1)
    actual = fit_curves(
        xr.DataArray(100 + s + s**2, dims="case"), curves, local="distance", bandwidth=0.3, dependence=model
    )
    terms = actual.asymptotics(0 * curves[0])
    expected = compute_constants(float(terms.exponent))
    assert float(terms.exponent) == pytest.approx(2, abs=0.7)
    assert float(terms.bias) == pytest.approx(expected.distance_bias * 0.09)
    assert float(terms.bias) == pytest.approx(float(actual.predict(0 * curves[0])) - 100, rel=0.3)
    assert float(terms.variance) == pytest.approx(expected.distance_variance / np.sum(s <= 0.3))
    ratio = np.geomspace(0.2, 5, 2001)
    error = float(terms.bias) ** 2 * ratio**4 + float(terms.variance) / ratio ** float(terms.exponent)
    assert float(terms.optimal_bandwidth) == pytest.approx(0.3 * ratio[error.argmin()], rel=0.01)


def test_derivatives_of_polynomials_on_an_uneven_grid():
    t = np.sort(np.r_[0, 2, np.random.default_rng(0).uniform(0, 2, 80)])
    zero = xr.DataArray(np.zeros((1, 82)), {"t": t}, ("case", "t"))
    for order, expected in (1, np.sqrt(np.trapezoid((3 + 2 * t) ** 2, t))), (2, np.sqrt(8)):
        actual = fit_curves(Y[:1], zero, metric=xned.Derivative(order), neighbors=1).distances(zero + 7 + 3 * t + t**2)
        assert actual.item() == pytest.approx(expected)


def test_components_match_their_definitions():
    curves, y, targets, _ = simulate_problem(components=8)
    sqrt_weights = compute_sqrt_weights(curves.t.values)
    features = (curves - curves.mean("case")).values * sqrt_weights
    deflated, directions, loadings = features, [], []
    for _ in range(3):
        directions.append(deflated.T @ y.values / np.linalg.norm(deflated.T @ y.values))
        score = deflated @ directions[-1]
        loadings.append(score @ deflated / (score @ score))
        deflated = deflated - np.outer(score, loadings[-1])
    rotations = np.transpose(directions) @ np.linalg.inv(np.array(loadings) @ np.transpose(directions))
    maps = {xned.PCA(3): np.linalg.svd(features)[2][:3].T, xned.PLS(3): rotations / np.linalg.norm(rotations, axis=0)}
    for metric, axes in maps.items():
        distances = cdist(targets.values * sqrt_weights @ axes, curves.values * sqrt_weights @ axes)
        actual = fit_curves(y, curves, metric=metric, neighbors=9).predict(targets)
        np.testing.assert_allclose(actual, compute_kernel_weights(distances, 9) @ y.values)


@pytest.mark.parametrize("metric", [lambda a, b: np.abs(a - b).max(), lambda a, b: cdist(a, b, "chebyshev")])
def test_pairwise_and_vectorized_distance_functions(metric):
    expected = compute_kernel_weights(cdist(TARGETS, CURVES, "chebyshev"), 9) @ Y.values
    np.testing.assert_allclose(fit_curves(metric=metric, neighbors=9).predict(TARGETS), expected)
