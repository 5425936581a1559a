"""The joint distribution of kriging errors in one slice, in units of each target's standard error."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from xned.covariance.model import CovarianceModel
from xned.covariance.simulation import simulate_fields
from xned.engine.compiling import Floats, Integers
from xned.engine.table import hash_rows
from xned.engine.threads import split_range

_MAX_DENSE_SITE_COUNT = 2000  # a system of this size takes 32 MB and a fraction of a second
_MAX_TILE_SITE_COUNT = 400  # larger tiles cost more for each target
_NEIGHBOR_COUNT = 24  # that a tile holds of each of its targets
_BATCH_VALUE_COUNT = 1 << 18  # of covariances at a time
_JITTER = 1e-9  # relative to the variance; keeps systems of coincident or very smooth data positive definite
_MAX_EXACT_TARGET_COUNT = 2600  # of a region; pairs are sampled from a larger one
_SAMPLED_TARGET_COUNT = 1500  # their pairs estimate a standard error to about 2%
_DRAW_COUNT, _DRAW_BATCH_SIZE = 400, 100  # simulation estimates a standard error to 3.5%


class Points(NamedTuple):
    coordinates: Floats  # (axes, points) in the engine's coordinates
    covariates: Floats  # (covariates, points)
    noise_variances: Floats  # (points,)

    def take_points(self, indices: Integers | slice) -> Points:
        return Points(*(array[..., indices] for array in self))

    @property
    def point_count(self) -> int:
        return len(self.noise_variances)


def _compute_covariances(model: CovarianceModel, first: Points, second: Points) -> Floats:
    covariances = np.zeros((first.point_count, second.point_count))
    for component in model.components:
        distances = cdist(*((component.scaling_matrix @ points.coordinates).T for points in (first, second)))
        covariances += component.compute_covariance(distances.ravel()).reshape(distances.shape)
    return covariances


class _System:
    """Kriging on all of `sites`, with estimated coefficients if `with_mean`, and otherwise about a known mean."""

    def __init__(self, model: CovarianceModel, sites: Points, *, with_mean: bool) -> None:
        self._model, self._sites, self._with_mean = model, sites, with_mean
        matrix = _compute_covariances(model, sites, sites)
        matrix[np.diag_indices_from(matrix)] += sites.noise_variances + _JITTER * model.variance
        self._factor = linalg.cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)
        self._centers, deviations = sites.covariates.mean(axis=1), sites.covariates.std(axis=1)
        self._deviations = np.where(deviations > 1e-12 * np.abs(self._centers), deviations, np.inf)
        left, singular_values, right = np.linalg.svd(self.whiten_values(self._build_design(sites).T), False)
        is_kept = singular_values > 1e-9 * singular_values.max(initial=0.0)
        self._basis, self._rotation = left[:, is_kept], right[is_kept] / singular_values[is_kept, None]

    def _build_design(self, points: Points) -> Floats:
        standardized = (points.covariates - self._centers[:, None]) / self._deviations[:, None]
        design = np.vstack([np.ones(points.point_count), standardized])
        return design if self._with_mean else design[:0]

    def whiten_values(self, values: Floats) -> Floats:
        return linalg.solve_triangular(self._factor, values, lower=True, check_finite=False) if values.size else values

    def compute_factors(self, targets: Points) -> tuple[Floats, Floats, Floats]:
        """Return A and B, such that the errors have the covariance C - A'A + B'B, and their standard deviations."""
        explained = self.whiten_values(_compute_covariances(self._model, targets, self._sites).T)
        mean_errors = self._rotation @ self._build_design(targets) - self._basis.T @ explained
        variances = self._model.sill - np.vecdot(explained.T, explained.T) + (mean_errors**2).sum(axis=0)
        variances = np.maximum(variances, _JITTER * self._model.variance) + targets.noise_variances
        return explained, mean_errors, np.sqrt(variances)

    def compute_predictions(self, whitened_values: Floats, targets: Points) -> tuple[Floats, Floats]:
        """Return the predictions as (fields, targets), and their standard errors."""
        explained, mean_errors, deviations = self.compute_factors(targets)
        return whitened_values.T @ (explained + self._basis @ mean_errors), deviations

    def compute_correlations(self, targets: Points) -> Floats:
        explained, mean_errors, deviations = self.compute_factors(targets)
        matrix = _compute_covariances(self._model, targets, targets) - explained.T @ explained
        matrix += mean_errors.T @ mean_errors
        matrix /= np.outer(deviations, deviations)
        np.fill_diagonal(matrix, 1.0)
        return np.clip(matrix, -1, 1, out=matrix)


def _split_tiles(positions: Floats, neighbors: Integers, rows: Integers) -> Iterator[tuple[Integers, Integers]]:
    """Yield compact groups of the targets `rows`, each with the union of their neighbors."""
    site_rows = np.unique(neighbors[rows])
    if len(site_rows) <= _MAX_TILE_SITE_COUNT:
        yield rows, site_rows
        return
    order = np.argsort(positions[rows, np.ptp(positions[rows], axis=0).argmax()], kind="stable")
    for half in np.array_split(rows[order], 2):
        yield from _split_tiles(positions, neighbors, half)


def _build_tiles(
    model: CovarianceModel, sites: Points, targets: Points
) -> tuple[Points, list[tuple[Integers, Integers]]]:
    """Return the sites that matter, and the targets and the sites of each system."""
    rows = np.arange(targets.point_count)
    if sites.point_count <= _MAX_DENSE_SITE_COUNT:
        return sites, [(rows, np.arange(sites.point_count))]
    matrix = np.linalg.qr(np.vstack([c.scaling_matrix * c.sill / c.range for c in model.components]), "r")
    positions = (matrix @ targets.coordinates).T
    neighbors = KDTree((matrix @ sites.coordinates).T).query(positions, _NEIGHBOR_COUNT)[1]
    used_rows, neighbors = np.unique(neighbors, return_inverse=True)
    return sites.take_points(used_rows), list(_split_tiles(positions, neighbors, rows))


def simulate_errors(
    model: CovarianceModel, sites: Points, targets: Points, count: int, rng: np.random.Generator
) -> Floats:
    """Draw standardized errors as (count, targets): an unconditional field less its prediction from the sites."""
    is_dense = sites.point_count <= _MAX_DENSE_SITE_COUNT
    sites, tiles = _build_tiles(model, sites, targets)
    fields = simulate_fields(model, np.hstack([sites.coordinates, targets.coordinates]), count, rng)
    observed, errors = fields[:, : sites.point_count].T, fields[:, sites.point_count :]
    observed = observed + np.sqrt(sites.noise_variances)[:, None] * rng.standard_normal(observed.shape)
    for target_rows, site_rows in tiles:
        system = _System(model, sites.take_points(site_rows), with_mean=is_dense)
        whitened = system.whiten_values(observed[site_rows])
        for batch in split_range(len(target_rows), _BATCH_VALUE_COUNT // max(len(site_rows), count) + 1):
            rows = target_rows[batch]
            predictions, deviations = system.compute_predictions(whitened, targets.take_points(rows))
            if (noise_deviations := np.sqrt(targets.noise_variances[rows])).any():
                predictions += noise_deviations * rng.standard_normal(predictions.shape)
            errors[:, rows] = (errors[:, rows] - predictions) / deviations
    return errors


def _compute_sum_variance(system: _System, targets: Points, coefficients: Floats) -> float:
    """The sum over pairs of distinct targets is estimated from a subset if there are many."""
    count, rows = targets.point_count, np.arange(targets.point_count)
    if count > _MAX_EXACT_TARGET_COUNT:
        rows = np.argsort(hash_rows(targets.coordinates))[:_SAMPLED_TARGET_COUNT]
    correlations, variance = system.compute_correlations(targets.take_points(rows)), 0.0
    np.fill_diagonal(correlations, 0.0)
    for power, weights in enumerate(coefficients, 1):
        squares, subset = weights @ weights, weights[rows]
        if (subset_pair_total := subset.sum() ** 2 - subset @ subset) > 0:
            mean_correlation = subset @ correlations**power @ subset / subset_pair_total
            variance += mean_correlation * (weights.sum() ** 2 - squares)
        variance += squares
    return max(variance, 0.0)


def compute_sum_variances(
    model: CovarianceModel, sites: Points, targets: Points, coefficients: Floats, regions: Integers, region_count: int
) -> Floats:
    """Return for each region the variance of the sum of ``a * e + b * (e**2 - 1) / sqrt(2)`` over its targets.

    Here e is a target's standardized error, and a and b are its `coefficients`, which are not negative.
    """
    variances = np.zeros(region_count)
    if sites.point_count <= _MAX_DENSE_SITE_COUNT:
        system, order = _System(model, sites, with_mean=True), np.argsort(regions, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(regions[order])) + 1):
            variances[regions[rows[0]]] = _compute_sum_variance(
                system, targets.take_points(rows), coefficients[:, rows]
            )
        return variances
    rng, (linear, quadratic) = np.random.default_rng(0), coefficients
    for _ in range(_DRAW_COUNT // _DRAW_BATCH_SIZE):
        for errors in simulate_errors(model, sites, targets, _DRAW_BATCH_SIZE, rng):
            terms = linear * errors + quadratic * (errors**2 - 1) / np.sqrt(2)
            variances += np.bincount(regions, terms, region_count) ** 2 / _DRAW_COUNT
    return variances
