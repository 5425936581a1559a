"""A slowly varying factor of the standard deviation, estimated from standardized leave-one-out errors."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from xned.covariance.likelihood import LikelihoodResult
from xned.covariance.replicates import Replicate, hash_cells
from xned.covariance.slices import SharedStructure
from xned.covariance.vecchia import build_terms, estimate_dispersion, evaluate_likelihood
from xned.engine.compiling import Floats, Integers
from xned.engine.likelihood.innovations import compute_innovations, pack_blocks

_MAX_ERROR_COUNT = 16384  # bounds the time and the number of nodes
_PREDICTOR_COUNT = 16  # neighbors of a leave-one-out prediction
_WINDOW_SIZES = 6, 12, 24, 48, 96  # candidate numbers of nodes over which squared errors are averaged
_EXCLUDED_COUNT = _PREDICTOR_COUNT  # the errors of these nearest nodes depend on a node's value, so cannot validate it
_MIN_GAIN = 5.0  # in log-likelihood, over a constant scale
_MIN_VARIANCE_RATIO = 1e-3  # a region of constant values still has an error
_INTERPOLATION_COUNT = 6  # nodes that contribute to a target
_TIE_BREAKER = 1e-7  # nodes are displaced by this fraction of the extent, so that no neighbors are tied on a grid


@dataclass(frozen=True, eq=False)
class LocalScale:
    """Variance ratios at a bounded number of nodes, shared by all slices and groups."""

    matrix: Floats  # (axes, axes): from the engine's coordinates to those of `tree`
    tree: KDTree
    variance_ratios: Floats  # (nodes,)
    radii: Floats  # (nodes,): of the window over which each ratio was averaged

    def compute_factors(self, points: Floats) -> Floats:
        """Return the factor of the standard deviation at `points` of shape (axes, ...); NaN where they are.

        The factor is continuous, and tends to one at distances from the data beyond the averaging window.
        """
        scaled = (self.matrix @ points.reshape(len(points), -1)).T
        is_valid = np.isfinite(scaled).all(axis=1)
        distances, nodes = self.tree.query(scaled[is_valid], _INTERPOLATION_COUNT + 1)
        weights = (1 - distances[:, :-1] / distances[:, -1:]) ** 2 + 1e-12
        nodes, weights = nodes[:, :-1], weights / weights.sum(axis=1, keepdims=True)
        ratios, radii = (np.vecdot(weights, array[nodes]) for array in (self.variance_ratios, self.radii))
        factors = np.full(len(scaled), np.nan)
        factors[is_valid] = np.sqrt(1 + (ratios - 1) / (1 + (distances[:, 0] / radii) ** 2))
        return factors.reshape(points.shape[1:])


def _scale_points(matrix: Floats, points: Floats) -> Floats:
    """Return ``matrix @ points`` as (sites, axes), with the displacement of `_TIE_BREAKER`."""
    scaled = (matrix @ points).T
    displacements = np.random.default_rng(0).random(len(scaled))[:, None] * np.random.default_rng(1).random(
        scaled.shape
    )
    return scaled + _TIE_BREAKER * np.ptp(scaled, axis=0) * displacements


def _compute_squared_errors(replicate: Replicate, structure: SharedStructure, error_count: int) -> Floats:
    """Return the squared standardized leave-one-out errors of the first `error_count` sites, over their mean."""
    model, projection = structure.candidate.build_quadratic_model(), structure.candidate.domain.projection
    terms = build_terms([replicate], structure.search, projection, min(error_count, 1000))
    residuals = replicate.columns[-1] - evaluate_likelihood(terms, model).coefficients[0] @ replicate.columns[:-1]
    scaled = _scale_points(structure.search.matrices[0], replicate.points)
    sites = np.arange(min(error_count, replicate.site_count))
    nearest = KDTree(scaled).query(scaled[sites], min(_PREDICTOR_COUNT + 1, replicate.site_count))[1]
    centered = replicate.points - replicate.points[:, :1]
    blocks = pack_blocks(projection @ centered, residuals[None], 1 / replicate.weights, nearest[:, ::-1])
    squared = compute_innovations(blocks, model).errors[0, sites] ** 2
    return squared / (squared.mean() or 1.0)


def _compute_window_means(sums: Floats, counts: Floats, nearest: Integers) -> Floats:
    return sums[nearest].sum(axis=1) / counts[nearest].sum(axis=1) + _MIN_VARIANCE_RATIO


def _fit_in_metric(
    matrix: Floats, points: Floats, sums: Floats, counts: Floats, min_gain: float
) -> tuple[float, LocalScale | None]:
    """Return the best gain in log-likelihood over a constant scale, and its scale. `sums` are of squared errors."""
    tree = KDTree(_scale_points(matrix, points))
    distances, nearest = tree.query(tree.data, min(_EXCLUDED_COUNT + _WINDOW_SIZES[-1], len(sums)))
    best_gain, best_scale = 0.0, None
    for size in _WINDOW_SIZES:
        if _EXCLUDED_COUNT + size > len(sums):
            break
        ratios = _compute_window_means(sums, counts, nearest[:, _EXCLUDED_COUNT : _EXCLUDED_COUNT + size])
        calibration = (sums / ratios).sum() / counts.sum()
        # The errors of one node in several slices are not independent, so each node counts once.
        gain = -0.5 * len(sums) * np.average(np.log(calibration * ratios), weights=counts)
        dispersion = estimate_dispersion(np.mean((sums / (counts * calibration * ratios)) ** 2))
        if gain > max(best_gain, min_gain * dispersion):
            ratios = calibration * _compute_window_means(sums, counts, nearest[:, :size])
            best_gain, best_scale = gain, LocalScale(matrix, tree, ratios, distances[:, size])
    return best_gain, best_scale


def fit_local_scale(result: LikelihoodResult) -> LocalScale | None:
    """Return the local scale of a fit, or None if the errors do not clearly reject a constant one."""
    structure, replicates = result.structure, result.replicates
    if not replicates or not structure.candidate.domain.groups:
        return None
    error_count = _MAX_ERROR_COUNT // len(replicates)
    squared = np.concatenate([_compute_squared_errors(replicate, structure, error_count) for replicate in replicates])
    points = np.hstack([replicate.points[:, :error_count] for replicate in replicates])
    cells = hash_cells(points[structure.candidate.domain.projection.any(axis=0)])
    _, first_rows, nodes = np.unique(cells, return_index=True, return_inverse=True)
    order = np.argsort(first_rows)
    sums, counts = np.bincount(nodes, squared)[order], np.bincount(nodes)[order].astype(float)
    if len(sums) < _EXCLUDED_COUNT + _WINDOW_SIZES[0]:
        return None
    points, min_gain = points[:, first_rows[order]], _MIN_GAIN * result.dispersion
    fits = [_fit_in_metric(matrix, points, sums, counts, min_gain) for matrix in structure.search.matrices]
    return max(fits, key=lambda fit: fit[0])[1]
