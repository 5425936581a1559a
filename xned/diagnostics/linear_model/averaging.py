"""Least squares from cross products, and the average of its results over covariance models."""

from typing import NamedTuple

import numpy as np
from scipy import special

from xned.engine.compiling import Floats

RANK_TOLERANCE = 1e-10  # a regressor with a smaller fraction of its sum of squares left is redundant
MIN_DEGREES_OF_FREEDOM = 3  # with fewer, a regression says nothing about the dependence of its errors

_TINY = 1e-150


class Inference[Array = Floats](NamedTuple):
    """``(estimate - truth) / sqrt(variance)`` has Student's distribution. NaN marks what the data do not determine."""

    estimate: Array
    variance: Array
    degrees_of_freedom: Array
    inflation: Array  # `variance` over that which ordinary least squares reports
    row_count: Array


def sweep_regressors(products: Floats, thresholds: Floats) -> Floats:
    """Regress the later columns of `products` (columns, columns, ...) on the first ``len(thresholds)``, in place.

    The leading block becomes minus its inverse, the block beside it the coefficients, and the rest the residual
    products. A regressor whose pivot is not above its threshold is omitted. Return the pivots, with 0 for those.
    """
    pivots = np.zeros((len(thresholds), *products.shape[2:]))
    for index, threshold in enumerate(thresholds):
        row = products[index].copy()
        is_retained = row[index] > threshold
        pivots[index], reciprocal = row[index] * is_retained, 1 / np.where(is_retained, row[index], np.inf)
        scaled = row * reciprocal
        products -= row[:, None] * scaled
        products[index] = products[:, index] = scaled
        products[index, index] = -reciprocal
    return pivots


def sweep_products(products: Floats) -> Floats:
    """Apply `sweep_regressors` to all columns but the last, and omit those that are redundant."""
    return sweep_regressors(products, RANK_TOLERANCE * np.einsum("ii...->i...", products)[:-1])


def compute_restricted_likelihood(
    log_determinants: Floats, pivots: Floats, residual_sums: Floats, degrees_of_freedom: Floats | float
) -> Floats:
    """Return the log-likelihood, up to a constant, with the coefficients and the variance integrated out."""
    log_information = np.log(np.where(pivots > 0, pivots, 1.0)).sum(axis=0)
    return -(log_determinants + log_information + degrees_of_freedom * np.log(np.maximum(residual_sums, _TINY))) / 2


def average_models(
    log_weights: Floats, estimates: Floats | float, variances: Floats, degrees_of_freedom: Floats | float
) -> tuple[Floats, Floats, Floats]:
    """Reduce a mixture of t distributions, along the second last axis, to one: its center, squared scale and df.

    A t distribution is a normal one of uncertain variance. The result has the mixture's mean and variance of the
    logarithm of that variance, so uncertainty about the dependence lowers the degrees of freedom.
    """
    weights = special.softmax(log_weights, axis=-2)
    estimate = (weights * estimates).sum(axis=-2, keepdims=True)
    logarithms = np.log(np.maximum(variances + (estimates - estimate) ** 2, _TINY))
    mean = (weights * logarithms).sum(axis=-2, keepdims=True)
    # With y = 2 / df, log(df / chi²) has a mean of about y / 2 and a variance of about y + y² / 2.
    within = np.broadcast_to(2 / degrees_of_freedom, weights.shape)
    log_variance = (weights * ((logarithms - mean) ** 2 + within + within**2 / 2)).sum(axis=-2)
    total = np.sqrt(1 + 2 * log_variance) - 1
    variance = np.exp(mean[..., 0, :] - (total - (weights * within).sum(axis=-2)) / 2)
    return estimate[..., 0, :], variance, 2 / total
