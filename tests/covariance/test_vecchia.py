"""The likelihood, its derivatives and the regression coefficients against dense formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.covariance.reference import (
    build_covariance_matrix,
    build_metric,
    build_model,
    build_table,
    compute_dense_reml,
    select_slice,
    simulate_values,
)
from xned.covariance.candidate import Candidate, ComponentSpec
from xned.covariance.domain import measure_domain
from xned.covariance.likelihood import fit_covariance
from xned.covariance.optimization import evaluate_posterior
from xned.covariance.replicates import extract_replicate
from xned.covariance.selection import build_neighbor_search
from xned.covariance.vecchia import build_terms, evaluate_likelihood, select_term_sites
from xned.engine.covariance import CAUCHY, EXPONENTIAL, GAUSSIAN, MATERN, SPHERICAL
from xned.engine.likelihood.predecessors import find_predecessors
from xned.engine.metric import Metric, compute_unit_vectors

FAMILIES = [(EXPONENTIAL, 0.0), (SPHERICAL, 0.0), (MATERN, 1.5), (MATERN, 2.5), (GAUSSIAN, 0.0), (CAUCHY, 0.7)]


def build_problem(layout, family, site_count):
    """Return a replicate in location and time, its terms, and two anisotropic candidates with a panel component."""
    rng = np.random.default_rng(0)
    points, metric = rng.random((3, site_count)), build_metric(3)
    if layout != "plane":
        width = 360 if layout == "globe" else 20
        points = np.vstack([compute_unit_vectors(width * points[0], 40 - width / 4 * points[1]), points[2]])
        metric = Metric(np.array([6371.0, 6371.0, 6371.0, 2.0]), True)
    table = build_table(points, rng.normal(size=site_count), rng.random((1, site_count)), 0.5 + rng.random(site_count))
    replicate = extract_replicate(table, 0, 0, metric.sphere)
    domain = measure_domain([replicate], metric, (0, 1), True)
    specs = ComponentSpec(*family, (0, 1)), ComponentSpec(EXPONENTIAL, 0.0, (1,))
    candidates = [Candidate(domain, specs, rng.normal(-0.7, 0.5, 8), True) for _ in range(2)]
    terms = build_terms([replicate], build_neighbor_search(candidates[0], site_count), domain.projection, 150)
    return replicate, terms, candidates


@pytest.mark.parametrize("layout", ["plane", "region", "globe"])
@pytest.mark.parametrize("family", FAMILIES)
def test_small_sample_likelihood_equals_dense_reml(layout, family):
    replicate, terms, candidates = build_problem(layout, family, 45)
    matrices = [build_covariance_matrix(c.build_model(), replicate.points, replicate.weights) for c in candidates]
    expected = [compute_dense_reml(matrix, replicate.columns[:-1].T, replicate.columns[-1])[0] for matrix in matrices]
    actual = [evaluate_likelihood(terms, candidate.build_quadratic_model()).log_likelihood for candidate in candidates]
    assert_allclose(np.diff(actual), np.diff(expected), atol=1e-8)


@pytest.mark.parametrize("layout", ["plane", "region", "globe"])
@pytest.mark.parametrize("family", FAMILIES)
def test_gradient_equals_finite_differences(layout, family):
    _, terms, (candidate, _) = build_problem(layout, family, 300)
    directions = candidate.free_directions

    def compute_density(step):
        return evaluate_posterior(terms, candidate.shift_parameters(step), directions).log_density

    expected = [(compute_density(step) - compute_density(-step)) / 2e-5 for step in 1e-5 * directions]
    assert_allclose(evaluate_posterior(terms, candidate, directions).gradient, expected, rtol=1e-5, atol=1e-5)


def test_predecessors_are_nearest_and_distinct():
    points, sites = np.random.default_rng(0).random((2, 200)), np.array([0, 3, 50, 199])
    neighbors = find_predecessors(points, sites, np.array([np.eye(2), np.diag([1.0, 0.0])]), (5, 3))
    for site, row in zip(sites, neighbors, strict=True):
        lags = points[:, :site] - points[:, [site]]
        expected = list(np.argsort(np.hypot(*lags))[:5])
        expected += [index for index in np.argsort(np.abs(lags[0])) if index not in expected][:3]
        assert_array_equal(row, expected + [-1] * (8 - len(expected)))


@pytest.mark.parametrize("site_count", [4001, 10**4, 10**8])
def test_term_count_is_bounded(site_count):
    sites = select_term_sites(site_count, 4000)
    assert 3900 <= len(sites) <= 4000
    assert sites[-1] < site_count


def test_small_sample_estimates_equal_dense_gls():
    rng = np.random.default_rng(1)
    points, covariate, weights = rng.random((2, 50)), rng.normal(100, 5, 50), rng.uniform(5, 50, 50)
    values = simulate_values(build_model(EXPONENTIAL, 0, 0.3, 0.2), points, rng)[0] + 0.3 * covariate
    result = fit_covariance(build_table(points, values, [covariate], weights), build_metric(2), plane=(0, 1))
    matrix = build_covariance_matrix(select_slice(result.model), points, weights)
    _, variance, coefficients, covariance = compute_dense_reml(
        matrix, np.column_stack([np.ones(50), covariate]), values
    )
    assert_allclose(variance, 1, rtol=1e-7)
    assert_allclose(result.estimates.coefficients[0, 0], coefficients, rtol=1e-7)
    assert_allclose(result.estimates.coefficient_covariance[0, 0], covariance, rtol=1e-7)
    assert result.estimates.degrees_of_freedom[0, 0] == 48
