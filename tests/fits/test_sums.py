"""Sums of covariance models, against dense formulas."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import xned
from tests.samples import assert_same, make_point_targets, make_scattered_field

XY = ["x", "y"]
SHORT = xned.Dependence("spherical", sill=0.3, range=0.2, nugget=0.05, anisotropy=(0.5, 90))
LONG = xned.Dependence("matern", sill=1.2, range=0.6, nugget=0.02)
BY_COLUMN = xned.Dependence("exponential", sill=0.4, range={"x": 0.1, "y": np.inf})
TOTAL = SHORT + LONG + BY_COLUMN
TARGETS = make_point_targets(x=[0.2, 0.5, 0.9], y=[0.7, 0.4, 0.1])


def compute_covariance(first, second):
    dx, dy = (first[name].values[:, None] - second[name].values for name in XY)
    short, long = np.minimum(np.hypot(dx, 2 * dy) / 0.2, 1), np.hypot(dx, dy) / 0.6
    return 0.3 * (1 - 1.5 * short + 0.5 * short**3) + 1.2 * (1 + long) * np.exp(-long) + 0.4 * np.exp(-abs(dx) / 0.1)


@pytest.mark.parametrize("chunks", [None, 13])
def test_kriging_matches_dense_system(chunks):
    data = make_scattered_field(40)
    matrix = np.block([[compute_covariance(data, data) + 0.07 * np.eye(40), np.ones((40, 1))], [np.ones(40), 0]])
    right_side = np.r_[compute_covariance(data, TARGETS), np.ones((1, 3))]
    weights = np.linalg.solve(matrix, right_side)
    result = (data.chunk(chunks) if chunks else data).ned.krige(XY, dependence=TOTAL).interval(TARGETS)
    assert_allclose(result.estimate, data.values @ weights[:40], rtol=1e-8)
    assert_allclose(result.stderr**2, 1.9 - np.sum(weights * right_side, axis=0), rtol=1e-8)


def test_regression_variance_matches_quadratic_form():
    data = make_scattered_field(90)
    identity = xr.DataArray(np.eye(90), data.coords, ("station", "source"))
    weights = identity.ned.regress(XY, bandwidth=0.5).predict(TARGETS).values
    variance = np.einsum("it,ij,jt->t", weights, compute_covariance(data, data) + 0.07 * np.eye(90), weights)
    fit = data.ned.regress(XY, bandwidth=0.5, dependence=TOTAL)
    assert_allclose(fit.interval(TARGETS).stderr ** 2, variance, rtol=1e-9)
    prediction_variance = 1.97 + variance - 2 * np.sum(weights * compute_covariance(data, TARGETS), axis=0)
    assert_allclose(fit.interval(TARGETS, kind="prediction").stderr ** 2, prediction_variance, rtol=1e-9)


def test_component_order_changes_nothing():
    data, reverse = make_scattered_field(300, slices=2, gaps=0.1), BY_COLUMN + LONG + SHORT
    assert_same(*(data.ned.krige(XY, dependence=model).interval(TARGETS) for model in (TOTAL, reverse)))


def test_sum_reports_totals_and_longest_component():
    assert (TOTAL.family, float(TOTAL.range), TOTAL.anisotropy) == ("matern", 0.6, None)
    assert_allclose([TOTAL.sill, TOTAL.nugget], [1.9, 0.07])
    assert [component.family for component in sum(TOTAL.components).components] == [
        "spherical",
        "matern",
        "exponential",
    ]
    assert "component 3" in repr(TOTAL) and SHORT.components == (SHORT,)


def test_sum_converts_units():
    total = xned.Dependence("exponential", sill="1 m2", range="2 km") + xned.Dependence(
        "cauchy", sill="2e4 cm2", range="500 m", nugget="1e4 cm2"
    )
    assert total.decay == "algebraic" and total.family == "exponential"
    assert_allclose(total.covariance(["0 km", "1 km"]), [4, np.exp(-0.5) + 2 / 5])


def test_sum_refuses_different_slices():
    first, second = (
        xned.Dependence("gaussian", sill=xr.DataArray([1, 2], {"day": days}), range=1) for days in ([0, 1], [1, 2])
    )
    with pytest.raises(xned.InputError, match="different slices"):
        first + second
