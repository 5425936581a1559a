"""Variances for very many targets in very wide windows.

There a variance is the estimate's leverage, which the fit gives at no cost, times a factor that changes slowly.
The factor is computed at some of the observations, and interpolated.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xned.chunked.row_selection import select_uniform_rows
from xned.chunked.subsample import Subsample
from xned.engine.compiling import Floats
from xned.engine.local.fitting import fit_local_polynomial
from xned.engine.local.smoother import Smoother
from xned.engine.local.variance import MAX_EXACT_SITE_COUNT
from xned.engine.search.index import Index, build_index
from xned.engine.table import Table
from xned.fits.error_model import ErrorModel, NodeValues, RelativeVariance
from xned.regression.propagation import Propagation, propagate_to_rows


class Thresholds(NamedTuple):
    """Below any of the first three, the exact sums are used."""

    target_count: int
    row_count: int
    window_count: int
    node_count: int  # about a tenth of the fewest targets that are interpolated, or less


DEFAULT_THRESHOLDS = Thresholds(20_000, 10_000, MAX_EXACT_SITE_COUNT, 1024)
# For an estimated model along one axis: interpolation errs far less than the model, and needs few nodes.
SERIES_THRESHOLDS = Thresholds(3000, 3000, 400, 256)
_MAX_FACTOR_RATIO = 2.5  # a factor that varies more, as among clusters under dependence, does not interpolate


class VarianceFactors(NamedTuple):
    """The fields of `Propagation` that go by the same names, each over the leverage."""

    variance: NodeValues
    field_covariance: NodeValues
    squared_weights: NodeValues
    local_scale: RelativeVariance | None  # as it is

    def map_slices(self, function: Callable[[Floats], Floats]) -> VarianceFactors:
        variance, field_covariance, squared_weights = (factor.map_slices(function) for factor in self[:3])
        local_scale = self.local_scale and self.local_scale.map_slices(function)
        return VarianceFactors(variance, field_covariance, squared_weights, local_scale)


def compute_variance_factors(
    subsample: Subsample, smoother: Smoother, model: ErrorModel, thresholds: Thresholds
) -> VarianceFactors | None:
    """None unless the windows are wide and the factors vary slowly."""
    table, fraction = subsample.table, subsample.sampling_fraction
    index = build_index(table, smoother.metric)
    subsample_smoother = smoother._replace(neighbors=round(smoother.neighbors * fraction))
    leverage = propagate_to_rows(
        index, select_uniform_rows(table, smoother.metric, 64), subsample_smoother, model, with_pairs=False
    ).leverage
    if not np.mean(leverage * fraction * thresholds.window_count < 3 * smoother.term_count) > 0.9:
        return None
    nodes = select_uniform_rows(table, smoother.metric, thresholds.node_count)
    exact = propagate_to_rows(index, nodes, subsample_smoother, model, with_pairs=True)
    # More rows divide the leverage and the independent part of the variance, and leave the rest.
    independent = exact.squared_weights * model.covariance.variance[..., None]
    variance = np.maximum(exact.variance - (1 - fraction) * independent, fraction * independent)
    factors = np.array([variance, exact.field_covariance, fraction * exact.squared_weights]) / (
        fraction * exact.leverage
    )
    low, high = np.quantile(factors[0], [0.02, 0.98], axis=-1)
    if not (high <= _MAX_FACTOR_RATIO * low).all():
        return None
    a, b, c = (NodeValues(nodes.coordinates, smoother.metric, np.moveaxis(factor, -1, 0)) for factor in factors)
    return VarianceFactors(a, b, c, model.local_scale)


def interpolate_block(index: Index, targets: Table, smoother: Smoother, *, model: VarianceFactors) -> Floats:
    """An approximation of `propagate_block`."""
    estimate, leverage = fit_local_polynomial(
        index, targets._replace(extras=()), smoother._replace(robust=None), leverage=True
    )
    stacked = model.variance._replace(values=np.concatenate([factor.values for factor in model[:3]], axis=1))
    variance, field_covariance, squared_weights = (
        stacked.interpolate_values(targets).reshape(3, *estimate.shape) * leverage
    )
    local_scale = np.ones(estimate.shape) * (model.local_scale.interpolate_values(targets) if model.local_scale else 1)
    field_covariance *= bool(targets.extras)
    return np.stack(
        Propagation(variance, field_covariance, 0 * estimate, squared_weights, estimate, leverage, local_scale)
    )
