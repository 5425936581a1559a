"""How the variance of the errors changes with the prior weights and along the predictors."""

import numpy as np
from scipy.spatial.distance import cdist

from xned.covariance.trend.contrasts import build_contrasts
from xned.engine.compiling import Floats
from xned.engine.metric import Metric
from xned.engine.table import Table

_CONTRAST_COUNT, _MAX_WEIGHT_BATCH_COUNT = 2048, 16  # determine the weights' share of the variance to about 0.05
_WEIGHT_FRACTIONS = np.linspace(0, 1, 21)
_MIN_WINDOW_COUNT = 12  # residuals in a local mean
_MIN_EXCESS_DISPERSION = 2.8  # of local means over that of a constant variance, in standard deviations
_MIN_RELATIVE_VARIANCE = 1e-4


def estimate_weight_coefficients(table: Table, metric: Metric) -> Floats:
    """Return the a and b for which the nugget is proportional to ``a + b / weight``, and that averages one."""
    if not table.weights or not (is_valid := np.broadcast_to(table.compute_valid_mask(), table.shape)).any():
        return np.array([1.0, 0.0])
    weights, values = (np.broadcast_to(column, table.shape) for column in (table.weights[0], table.values[0]))
    mean_reciprocal, deviances = np.mean(1 / weights[is_valid]), -1e-9 * _WEIGHT_FRACTIONS
    for slice_index, group in np.argwhere(is_valid.sum(axis=-1) > metric.axis_count + 2)[:_MAX_WEIGHT_BATCH_COUNT]:
        index = slice_index, group, is_valid[slice_index, group]
        points = np.array([np.broadcast_to(column, table.shape)[index] for column in table.coordinates], float)
        sites = np.arange(0, points.shape[1], 1 + points.shape[1] // _CONTRAST_COUNT)
        contrasts = build_contrasts(points * metric.scale[:, None], sites)
        squares = contrasts.apply_to_values(values[index] - values[index].mean()) ** 2
        variances = 1 + np.outer(
            _WEIGHT_FRACTIONS, contrasts.compute_nugget_factors(weights[index]) / mean_reciprocal - 1
        )
        deviances += np.log(variances).sum(axis=1) + len(sites) * np.log(np.mean(squares / variances, axis=1) + 1e-300)
    fraction = _WEIGHT_FRACTIONS[np.argmin(deviances)]
    return np.array([1 - fraction, fraction / mean_reciprocal])


def estimate_relative_variances(nodes: Floats, points: Floats, residuals: Floats) -> tuple[Floats, float] | None:
    """Return the variance at `nodes` over its mean, and its degrees of freedom; None if it may be constant.

    `nodes` and `points`, the residuals' sites, are (axes, count) and scaled. Local means of the absolute residuals are
    shrunk by the share of their dispersion that is chance, in the window that finds the most dispersion beyond it.
    """
    sizes = np.abs(residuals)
    if len(sizes) < 3 * _MIN_WINDOW_COUNT or not sizes.any():
        return None
    sizes = sizes / sizes.mean()
    distances = cdist(nodes.T, points.T)
    sums = np.cumsum(sizes[np.argsort(distances.astype(np.float32), axis=1, kind="stable")], axis=1)
    best, best_gain = None, 0.0
    for count in len(sizes) >> np.arange(2, 7):
        if count < _MIN_WINDOW_COUNT:
            break
        deviations = sums[:, count - 1] / count - 1
        # Neighboring contrasts share sites, and a few windows estimate the dispersion imprecisely.
        dispersion, chance = np.mean(deviations**2), 1.3 * sizes.var() / count
        excess = dispersion - chance * (1 + _MIN_EXCESS_DISPERSION * np.sqrt(4 * count / len(sizes)))
        if excess > 0 and (gain := excess**2 / dispersion) > best_gain:
            shrinkage = 1 - chance / dispersion
            variances = np.maximum((1 + shrinkage * deviations) ** 2, _MIN_RELATIVE_VARIANCE)
            degrees_of_freedom = (1 + dispersion) / (2 * shrinkage * chance)
            best, best_gain = (variances / np.mean(variances), degrees_of_freedom), gain
    return best
