"""`fit_covariance` on simulated fields: recovery, invariance and degenerate data."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import RegularGridInterpolator
from scipy.stats import t as student

from tests.covariance.reference import (
    build_metric,
    build_model,
    build_table,
    predict_from_result,
    select_slice,
    simulate_values,
)
from xned.covariance.anisotropy import Anisotropy
from xned.covariance.likelihood import fit_covariance
from xned.covariance.local_scale import fit_local_scale
from xned.covariance.posterior import compute_posterior
from xned.covariance.slices import fit_slices, fit_slices_for_candidates
from xned.engine.covariance import CAUCHY, EXPONENTIAL, GAUSSIAN, MATERN, SPHERICAL
from xned.engine.metric import Metric, compute_unit_vectors

FIELD = build_model(EXPONENTIAL, 0, 0.1, 0.2)


def fit_plane(points, values, covariates=(), **options):
    return fit_covariance(build_table(points, values, covariates), build_metric(len(points)), plane=(0, 1), **options)


def simulate_sample(model=FIELD, site_count=400, slice_count=1):
    rng = np.random.default_rng(0)
    points = rng.random((2, site_count))
    return points, simulate_values(model, points, rng, slice_count)


def list_parameters(result, index=0):
    model = select_slice(result.model, index)
    return np.array([model.nugget, *(value for c in model.components for value in (c.sill, c.range))])


def build_grid(*axes):
    return np.array(np.meshgrid(*axes, indexing="ij"), float).reshape(len(axes), -1)


@pytest.mark.parametrize(
    ("family", "shape", "range_"),
    [(EXPONENTIAL, 0, 0.1), (SPHERICAL, 0, 0.3), (MATERN, 1.5, 0.05), (GAUSSIAN, 0, 0.1), (CAUCHY, 1.0, 0.05)],
)
def test_named_family_recovers_parameters(family, shape, range_):
    result = fit_plane(*simulate_sample(build_model(family, shape, range_, 0.2), 500, 8), family=(family, shape))
    assert [component.family for component in result.model.components] == [family]
    assert_allclose(np.mean([list_parameters(result, i) for i in range(8)], axis=0), [0.2, 1, range_], rtol=0.35)


def test_anisotropy_is_recovered_forced_and_forbidden():
    sample = simulate_sample(build_model(MATERN, 1.5, 0.15, 0.05, anisotropy=Anisotropy(0.3, 60)), 600)
    (component,) = fit_plane(*sample).model.components
    assert (component.family, component.shape) == (MATERN, 1.5)
    assert_allclose(component.anisotropy[:2], (0.3, 60), rtol=0.2)
    assert fit_plane(*sample, anisotropy=False).model.components[0].anisotropy is None
    assert fit_plane(*simulate_sample(), anisotropy=True).model.components[0].anisotropy.ratio > 0.5


def test_two_scales_give_two_structures():
    model = build_model(MATERN, 1.5, 0.012, 0.005) + build_model(MATERN, 1.5, 0.2, 0.005)
    short, long = fit_plane(*simulate_sample(model, 1000, 4)).model.components
    assert long.range[0, 0] > 5 * short.range[0, 0]


@pytest.mark.parametrize("is_grid", [False, True])
def test_fit_is_invariant_to_row_order_units_and_offsets(is_grid):
    rng = np.random.default_rng(3)
    points = build_grid(np.arange(25) / 25, np.arange(25) / 25) if is_grid else rng.random((2, 625))
    values, order = simulate_values(FIELD, points, rng)[0], rng.permutation(625)
    expected = list_parameters(fit_plane(points, values, term_count=500))
    assert_array_equal(list_parameters(fit_plane(points[:, order], values[order], term_count=500)), expected)
    converted = list_parameters(fit_plane(points * 1609.344 + 5e5, values * 1.8 + 32, term_count=500))
    assert_allclose(converted, expected * [1.8**2, 1.8**2, 1609.344], rtol=1e-6)


def test_fit_is_invariant_to_longitude_convention():
    points, values = simulate_sample()
    lon, lat, metric = 170 + 20 * points[0], 20 * points[1], Metric(np.full(3, 6371.0), True)
    first, second = (
        fit_covariance(build_table(compute_unit_vectors(x, lat), values), metric) for x in (lon, lon - 360)
    )
    assert_allclose(list_parameters(first), list_parameters(second), rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_copied_records_do_not_change_the_model(dtype):
    points, values = simulate_sample()
    points = points + np.array([[10], [50]])
    result = fit_plane(np.hstack([points, points.astype(dtype)]), np.tile(values, 2))
    assert result.estimates.degrees_of_freedom.item() == 399
    assert_allclose(list_parameters(result), list_parameters(fit_plane(points, values)), rtol=0.05)


def test_repeated_binary_trials_are_not_copies():
    rng = np.random.default_rng(0)
    values = rng.random(600) < 0.1
    result = fit_plane(np.repeat(rng.random((2, 12)), 50, axis=1), values)
    assert result.estimates.degrees_of_freedom.item() == 599
    assert_allclose(result.model.nugget, values.var(), rtol=0.1)


@pytest.mark.parametrize("kind", ["outlier", "binary"])
@pytest.mark.parametrize("seed", range(6))
def test_heavy_tails_give_no_narrow_limits(kind, seed):
    rng = np.random.default_rng(seed)
    points = rng.random((2, 400))
    values = np.append(np.sin(4 * points[0, 1:]), -9999) if kind == "outlier" else 1.0 * (rng.random(400) < 0.02)
    result = fit_plane(points, values)
    _, variances = predict_from_result(result, points, values, rng.random((2, 50)))
    assert 0.1 < np.median(variances) / values.var() < 1.5
    assert result.model.components[0].anisotropy is None


@pytest.mark.parametrize("site_count", [1, 2, 3, 4, 5, 100])
@pytest.mark.parametrize("kind", ["constant", "zero", "noise", "plane", "one location"])
def test_degenerate_samples_have_positive_variance(site_count, kind):
    rng = np.random.default_rng(0)
    points = rng.random((2, site_count)) * (kind != "one location")
    values = {"constant": 7.0, "zero": 0.0, "plane": points[0]}.get(kind, rng.random(site_count)) + np.zeros(site_count)
    result = fit_plane(points, values)
    assert np.isnan(result.model.variance) if site_count == 1 else 0 < result.model.nugget < np.inf
    assert values.min() - 0.5 <= result.estimates.coefficients.item() <= values.max() + 0.5
    assert_allclose(compute_posterior(result, 8).weights.sum(), 1)
    local_scale = fit_local_scale(result)
    assert local_scale is None or (local_scale.compute_factors(points) > 0).all()


def test_redundant_covariates_change_no_variance():
    points, values = simulate_sample()
    redundant = fit_plane(points, values, [points[0], 2 * points[0], np.full(400, 0.1)])
    assert_allclose(list_parameters(redundant), list_parameters(fit_plane(points, values, points[:1])), rtol=1e-5)


def test_slices_have_own_variances_and_thin_slices_borrow():
    points, values = simulate_sample(site_count=200, slice_count=12)
    values[0] *= 2
    values[1, 2:], values[2], values[3] = np.nan, np.nan, 5.0
    variances = fit_plane(points, values, points[:1]).model.variance[:, 0]
    assert_allclose(variances[[0, 1]], [4.8, 1.2], rtol=0.35)
    assert np.isnan(variances[2])
    assert 0 < variances[3] < 0.01


def test_only_a_distinct_slice_has_its_own_range_in_any_block():
    points, values = simulate_sample(site_count=300, slice_count=12)
    values[0] = simulate_sample(build_model(EXPONENTIAL, 0, 1.0, 1e-3), 300)[1]
    result = fit_plane(points, values, family=(EXPONENTIAL, 0))
    ranges = result.model.components[0].range[:, 0]
    assert ranges[0] > 2 * np.median(ranges)
    assert (ranges == np.median(ranges)).sum() >= 8
    block = fit_slices(build_table(points, values[:2]), pickle.loads(pickle.dumps(result.structure)))
    assert_array_equal(block.model.variance, result.model.variance[:2])


def test_repeated_slices_add_no_evidence():
    points, values = simulate_sample(site_count=100, slice_count=20)
    assert fit_plane(points, values).dispersion < 1.5
    repeated = fit_plane(points, np.repeat(values[:1], 20, axis=0))
    assert_allclose(list_parameters(repeated), list_parameters(fit_plane(points, values[0])), rtol=0.15)


def test_independence_and_resolution_are_reported():
    points, values = simulate_sample()
    noise = np.random.default_rng(1).normal(size=400)
    result = fit_plane(points, noise, with_independence=True)
    assert result.model.sill.item() == 0
    assert_allclose(result.estimates.coefficient_covariance.item(), noise.var(ddof=1) / 400)
    assert fit_plane(points, values).estimates.is_resolved.item()
    assert not fit_plane(points, points[0] + 0.01 * noise).estimates.is_resolved.item()


def test_maps_of_twelve_sites_have_the_relief_of_the_data():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        points, targets = 100 * rng.random((2, 12)), 100 * rng.random((2, 100))
        values = np.sin(points[0] / 20) + np.cos(points[1] / 25) + rng.normal(0, 0.2, 12)
        estimates, _ = predict_from_result(fit_plane(points, values), points, values, targets)
        assert 0.6 < np.ptp(estimates) / np.ptp(values) < 1.5


def test_section_is_more_accurate_than_linear_interpolation():
    def compute_temperature(x, depth):
        return 5 + 15 / (1 + np.exp((depth - 100 - 40 * np.sin(x / 60)) / 20))

    rng, axes = np.random.default_rng(0), (20.0 * np.arange(15), 5.0 * np.arange(60))
    points, targets = build_grid(*axes), rng.random((2, 300)) * [[280], [295]]
    values = compute_temperature(*points) + rng.normal(0, 0.01, 900)
    estimates, _ = predict_from_result(
        fit_covariance(build_table(points, values), build_metric(2)), points, values, targets
    )
    interpolated = RegularGridInterpolator(axes, values.reshape(15, 60))(targets.T)
    assert np.std(estimates - compute_temperature(*targets)) < 0.5 * np.std(
        interpolated - compute_temperature(*targets)
    )


@pytest.mark.parametrize("station_deviation", [0.0, 0.7])
def test_panel_mean_has_the_error_of_days_and_stations(station_deviation):
    rng = np.random.default_rng(0)
    points = np.vstack([np.repeat(rng.random((2, 20)), 60, axis=1), np.tile(np.arange(60), 20)])
    values = rng.normal(size=60) + rng.normal(0, 0.5, (20, 60)) + rng.normal(0, station_deviation, (20, 1))
    variance = fit_plane(points, values.ravel()).estimates.coefficient_covariance.item()
    assert 0.6 < variance / (1 / 60 + 0.25 / 1200 + station_deviation**2 / 20) < 2.5


def test_posterior_limits_cover_the_mean_of_short_series():
    points, probabilities = np.arange(40.0)[None], []
    for values in simulate_values(build_model(EXPONENTIAL, 0, 3, 0, (1.0,)), points, np.random.default_rng(0), 25):
        result = fit_covariance(build_table(points, values), build_metric(1), max_structure_count=1)
        posterior = compute_posterior(result, 16)
        nodes = fit_slices_for_candidates(result.table, result.structure, posterior.candidates)
        statistics = [node.coefficients.item() / np.sqrt(node.coefficient_covariance.item()) for node in nodes]
        probabilities.append(posterior.weights @ student.cdf(statistics, 39))
    deviations = np.abs(np.array(probabilities) - 0.5)
    assert np.mean(deviations < 0.475) >= 0.88
    assert np.mean(deviations < 0.25) <= 0.8
