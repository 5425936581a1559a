"""Dense textbook formulas, simulated fields, and a simple kriging predictor for judging fitted models."""

import numpy as np
from scipy.spatial import KDTree

from xned.covariance.model import Component, CovarianceModel
from xned.engine.metric import Metric
from xned.engine.table import Table


def build_table(points, values, covariates=(), weights=None):
    """`points` is (axes, rows), and `values` is (rows,) or (slices, rows)."""

    def expand_column(column):
        return np.atleast_2d(np.asarray(column, float))[:, None]

    weights = () if weights is None else (weights,)
    return Table(*(tuple(map(expand_column, field)) for field in (points, covariates, (values,), weights)))


def build_metric(axis_count):
    return Metric(np.ones(axis_count), False)


def build_model(family, shape, range_, nugget, scale=(1.0, 1.0), anisotropy=None):
    metric = Metric(np.array(scale), False)
    component = Component(family, shape, np.array(1.0), np.array(range_), metric, anisotropy)
    return CovarianceModel((component,), np.array(nugget))


def select_slice(model, index=0):
    return model.map_slices(lambda array: array[index, 0])


def compute_covariances(model, lags):
    return model.compute_covariance(lags.reshape(len(lags), -1)).reshape(lags.shape[1:])


def build_covariance_matrix(model, points, weights=1.0):
    nuggets = np.eye(points.shape[1]) * model.nugget / weights
    return compute_covariances(model, points[:, :, None] - points[:, None]) + nuggets


def simulate_values(model, points, rng, slice_count=1):
    factor = np.linalg.cholesky(build_covariance_matrix(model, points))
    return rng.standard_normal((slice_count, points.shape[1])) @ factor.T


def compute_dense_reml(matrix, design, values):
    """Return the profiled restricted log-likelihood, the variance, the coefficients and their covariance."""
    precision = np.linalg.inv(matrix)
    normal_matrix = design.T @ precision @ design
    coefficients = np.linalg.solve(normal_matrix, design.T @ precision @ values)
    residuals, count = values - design @ coefficients, len(values) - design.shape[1]
    variance = residuals @ precision @ residuals / count
    deviance = np.linalg.slogdet(matrix)[1] + np.linalg.slogdet(normal_matrix)[1] + count * np.log(variance)
    return -deviance / 2, variance, coefficients, variance * np.linalg.inv(normal_matrix)


def predict_values(model, mean, mean_variance, searches, points, values, targets):
    """Return kriging estimates about `mean`, and the variances of new observations.

    `searches` holds pairs of a scaling matrix and the number of further neighbors that are nearest under it.
    """
    nearest = np.empty((targets.shape[1], 0), int)
    for matrix, count in searches:
        total = min(nearest.shape[1] + count, len(values))
        rows = KDTree((matrix @ points).T).query((matrix @ targets).T, total)[1]
        is_repeated = (rows[:, :, None] == nearest[:, None]).any(axis=2)
        rows = np.take_along_axis(rows, np.argsort(is_repeated, axis=1, kind="stable"), axis=1)
        nearest = np.hstack([nearest, rows])[:, :total]
    lags = points[:, nearest] - targets[:, :, None]
    matrices = compute_covariances(model, lags[..., None] - lags[:, :, None]) + model.nugget * np.eye(nearest.shape[1])
    covariances = compute_covariances(model, lags)
    weights = np.linalg.solve(matrices, covariances[..., None])[..., 0]
    variances = model.variance - np.vecdot(weights, covariances) + (1 - weights.sum(axis=1)) ** 2 * mean_variance
    return mean + np.vecdot(weights, values[nearest] - mean), variances


def predict_from_result(result, points, values, targets, neighbor_count=32):
    """Apply `predict_values` with the fitted model, mean and neighbor search."""
    estimates, search = result.estimates, result.structure.search
    counts = [round(neighbor_count * count / sum(search.counts)) for count in search.counts]
    mean, mean_variance = estimates.coefficients[0, 0, 0], estimates.coefficient_covariance[0, 0, 0, 0]
    searches = zip(search.matrices, counts, strict=True)
    return predict_values(select_slice(result.model), mean, mean_variance, searches, points, values, targets)
