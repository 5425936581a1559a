"""The variance inflation of chance correlations with the predictors under dependence between observations.

If a predictor and the errors are both autocorrelated, the sum of their products has a larger variance than for
independent rows. Sums within folds estimate the ratio.
"""

import numpy as np
from scipy import sparse

from xned.engine.compiling import Floats, Integers
from xned.sparse.screening import clip_columns, normalise_residuals

_BLOCK_COUNT = 20
_MIN_BLOCK_SIZE = 3  # rows
_MIN_VARIABLE_COUNT = 5
_MAX_VARIABLE_COUNT = 256


def estimate_inflation(columns: Floats, residuals: Floats, folds: Floats) -> float:
    """Return the median variance inflation factor of `columns`: 1 if the rows in a fold are independent."""
    labels, fold_indices = np.unique(folds, return_inverse=True)
    if len(labels) == len(folds):
        return 1.0
    products = (clip_columns(columns[:: -(-len(columns) // _MAX_VARIABLE_COUNT)]) * normalise_residuals(residuals)).T
    products -= products.mean(axis=0)
    sums = sparse.coo_array((np.ones(len(fold_indices)), (fold_indices, np.arange(len(fold_indices))))) @ products
    ratios = np.sum(sums**2, axis=0) / (np.sum(products**2, axis=0) + 1e-12)
    return max(float(np.median(ratios)) * len(labels) / (len(labels) - 1), 1.0)


def assign_serial_folds(positions: Integers) -> Floats:
    """Assign rows to folds of consecutive `positions`."""
    return (np.argsort(np.argsort(positions)) * _BLOCK_COUNT // len(positions)).astype(float)


def is_serial(columns: Floats, values: Floats, positions: Integers) -> bool:
    """Return whether consecutive rows are correlated enough to bias leave-one-out cross-validation."""
    has_enough_data = len(columns) >= _MIN_VARIABLE_COUNT and len(values) >= _BLOCK_COUNT * _MIN_BLOCK_SIZE
    critical_value = 1.25 + 0.8 / np.sqrt(len(columns))
    return has_enough_data and bool(
        estimate_inflation(columns, values, assign_serial_folds(positions)) > critical_value
    )
