"""A fitted semi-metric: the map from curves on a grid to a point cloud."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.spatial.distance import cdist

from xned.curves.metrics import (
    DistanceFunction,
    MetricLike,
    Precomputed,
    SemiMetric,
    compute_principal_axes,
    compute_sqrt_weights,
)
from xned.engine.compiling import Floats
from xned.engine.curves.cloud import Cloud
from xned.errors import InputError


def read_metric(metric: object) -> MetricLike | None:
    if metric is None or isinstance(metric, SemiMetric) or (callable(metric) and not isinstance(metric, type)):
        return metric
    raise InputError(
        f"metric={metric!r} is not a semi-metric. Give xned.L2(), xned.Derivative(order), xned.PCA(n), xned.PLS(n), "
        "xned.Precomputed(), or a function of two curves."
    )


def format_metric(metric: MetricLike) -> str:
    if not isinstance(metric, SemiMetric):
        return getattr(metric, "__name__", type(metric).__name__)
    return f"{type(metric).__name__}({', '.join(str(v) for v in vars(metric).values() if v is not None)})"


def _is_vectorized(function: DistanceFunction, curve: Floats) -> bool:
    try:
        with np.errstate(all="ignore"):
            return np.shape(function(np.tile(curve, (2, 1)), np.tile(curve, (3, 1)))) == (2, 3)
    except ValueError, TypeError, IndexError:  # a pairwise function fails to broadcast 2 rows against 3
        return False


def _call_distance_function(function: DistanceFunction, is_vectorized: bool, first: Floats, second: Floats) -> Floats:
    distances = np.asarray(function(first, second), float) if is_vectorized else cdist(first, second, function)
    if not (np.isfinite(distances) & (distances > -1e-9)).all():
        raise InputError(
            f"metric={format_metric(function)} returned a negative or non-finite distance. Fix the function."
        )
    return distances


def _apply_linear_map(curves: Floats, matrix: Floats) -> Floats:
    return curves * matrix if matrix.ndim == 1 else curves @ matrix


def _look_up_distances(first: Floats, second: Floats) -> Floats:
    return first[:, second[:, -1].astype(int)]


def _fit_joint_map(metric: SemiMetric, grids: Sequence[Floats], curves: Floats, responses: Floats) -> Floats:
    """Fit the map of each curve predictor, and scale it so that all contribute equally to the mean squared distance."""
    matrices = []
    for grid, block in zip(grids, np.split(curves, np.cumsum([len(grid) for grid in grids[:-1]]), axis=1), strict=True):
        matrix = metric.fit_linear_map(grid, block, responses)
        matrix = matrix / (np.sqrt(_apply_linear_map(block - block[0], matrix).var(axis=0).sum()) or 1.0)
        matrices.append(matrix)
    return np.concatenate(matrices) if matrices[0].ndim == 1 else block_diag(*matrices)


class Embedding(NamedTuple):
    """Takes rows of curves on their grids, followed by any covariates."""

    centre: Floats  # subtracted first, so that a large offset loses no precision
    matrix: Floats
    axes: Floats  # (features, components) of the scores
    covariate_scales: Floats  # factors that give each covariate the spread of the first score
    function: Callable[[Floats, Floats], Floats] | None

    @classmethod
    def fit_to_curves(
        cls,
        metric: MetricLike,
        grids: Sequence[Floats],
        rows: Floats,
        responses: Floats,
        components: int,
        covariate_count: int,
    ) -> Embedding:
        """Fit `metric` to the training curves. A distance function uses the principal scores of `L2`."""
        curves, covariates = np.split(rows, [rows.shape[1] - covariate_count], axis=1)
        function: Callable[[Floats, Floats], Floats] | None = None
        if not isinstance(metric, SemiMetric):
            matrix = compute_sqrt_weights(grids[0])
            function = functools.partial(_call_distance_function, metric, _is_vectorized(metric, curves[0]))
        elif len(grids) > 1:
            matrix = _fit_joint_map(metric, grids, curves, responses)
        else:
            matrix = metric.fit_linear_map(grids[0], curves, responses)
        if isinstance(metric, Precomputed):
            curves, function = curves**2, _look_up_distances
        centre = np.median(curves[:: len(curves) // 64 + 1], axis=0)
        axes, deviation = np.zeros((matrix.shape[-1], components)), 1.0
        if axes.size:
            features = _apply_linear_map(curves - centre, matrix)
            leading_axes = compute_principal_axes(features, components)
            axes[:, : leading_axes.shape[1]] = leading_axes
            deviation = float(np.std(features @ axes[:, 0])) or 1.0
        deviations = np.where(np.ptp(covariates, axis=0) > 0, covariates.std(axis=0), np.inf)
        return cls(centre, matrix, axes, deviation / deviations, function)

    def embed_curves(self, rows: Floats) -> Cloud:
        """Map `rows`, which must contain no NaN, to a point cloud."""
        curves, covariates = np.split(rows, [len(self.centre)], axis=1)
        inputs = curves**2 if self.function is _look_up_distances else curves
        features = _apply_linear_map(inputs - self.centre, self.matrix)
        scores = np.concatenate([covariates * self.covariate_scales, features @ self.axes], axis=1)
        return Cloud.from_coordinates(curves if self.function else features, scores, self.function)
