"""Sums of covariance models against dense formulas."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats
from scipy.spatial.distance import cdist

from tests.bounds.fields import compute_mean_bound, make_site_array
from xned import NED, Dependence

NUGGET = 0.3
# The family, its correlation, the sill, the range, the anisotropy, and the resulting scale of each axis.
COMPONENTS = [
    ("exponential", lambda u: np.exp(-u), 1.0, 0.7, None, [1 / 0.7, 1 / 0.7]),
    ("gaussian", lambda u: np.exp(-(u**2)), 2.0, 5.0, (0.2, 0), [1, 1 / 5]),
    ("cauchy", lambda u: 1 / (1 + u**2), 0.5, {"x": 4.0, "y": 0.5}, None, [1 / 4, 2]),
    ("matern", lambda u: (1 + u) * np.exp(-u), 0.8, {"x": np.inf, "y": 1.0}, None, [0, 1]),
]


def build_sum(indices):
    first, *others = (
        Dependence(family, sill=sill, range=length, anisotropy=anisotropy, nugget=NUGGET / len(indices))
        for family, _, sill, length, anisotropy, _ in (COMPONENTS[i] for i in indices)
    )
    return NED.gaussian(sum(others, first))


def compute_dense_covariance(indices, points):
    terms = (COMPONENTS[i] for i in indices)
    total = sum(sill * rho(cdist(points.T * scales, points.T * scales)) for _, rho, sill, _, _, scales in terms)
    return total + NUGGET * np.eye(points.shape[1])


@pytest.mark.parametrize("indices", [(0, 1), (1, 2), (0, 3), (0, 1, 2, 3)])
@pytest.mark.parametrize(("size", "weight_std", "max_ratio"), [(400, 0, 1.02), (400, 2, 1.03), (2300, 0, 1.2)])
def test_radius_is_just_above_exact_quantile(indices, size, weight_std, max_ratio):
    rng = np.random.default_rng(0)
    points, weights = rng.uniform(0, 20, (2, size))[:, rng.integers(0, size, size)], rng.normal(1, weight_std, size)
    exact = stats.norm.ppf(0.975) * np.sqrt(weights @ compute_dense_covariance(indices, points) @ weights)
    assert 1 <= compute_mean_bound(points, build_sum(indices), weights).radius * weights.sum() / exact <= max_ratio


def test_radius_covers_contrast_of_neighbors():
    points, weights = np.array([[0, 1.5, 9], [0, 0, 9]]), np.array([50, -50, 1])
    exact = stats.norm.ppf(0.975) * np.sqrt(weights @ compute_dense_covariance((0, 1), points) @ weights)
    assert exact <= compute_mean_bound(points, build_sum((0, 1)), weights).radius <= 1.02 * exact


def test_simulate_reproduces_dense_covariance():
    points, indices = np.random.default_rng(0).uniform(0, 6, (2, 300)), (0, 1, 2, 3)
    values = build_sum(indices).simulate(make_site_array(points).expand_dims(run=4000), ["x", "y"]).values
    whitened = np.linalg.solve(np.linalg.cholesky(compute_dense_covariance(indices, points)), values.T)
    np.testing.assert_allclose(np.cov(whitened), np.eye(300), atol=0.09)


def test_covariance_bound_sums_components():
    lags, indices = np.array([0.5, 2, 6]), (0, 1, 2, 3)
    assumptions = build_sum(indices)
    expected = sum(sill * rho(lags * min(scales)) for _, rho, sill, _, _, scales in COMPONENTS)
    np.testing.assert_allclose(assumptions.covariance_bound(lags), expected, rtol=1e-6)
    along_y = compute_dense_covariance(indices, np.array([np.zeros(4), [0, *lags]]))[0, 1:]
    np.testing.assert_allclose(assumptions.covariance_bound({"y": lags}), along_y, rtol=1e-6)
    np.testing.assert_allclose(assumptions.lipschitz(2).covariance_bound(lags), 4 * expected, rtol=1e-6)


def test_station_panel_with_shared_daily_error():
    coords = {
        "lon": ("site", np.arange(20.0)),
        "lat": ("site", np.zeros(20)),
        "time": xr.date_range("2020", periods=30),
    }
    data = xr.DataArray(np.zeros((20, 30)), coords, ("site", "time"), attrs={"units": "K"})
    daily = Dependence("spherical", sill="1 K^2", range={("lon", "lat"): np.inf, "time": "12 h"})
    local = Dependence("spherical", sill="250000 mK^2", range={("lon", "lat"): "1 km", "time": np.inf})
    assumptions = NED.gaussian(daily + local)
    radius = data.ned.bernstein(["lon", "lat", "time"], assumptions).radius
    assert float(radius) == pytest.approx(stats.norm.ppf(0.975) * np.sqrt(1 / 30 + 0.25 / 20), rel=1e-4)
    assert float(assumptions.covariance_bound({"time": "1 day"})) == pytest.approx(0.25)
