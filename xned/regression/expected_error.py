"""The criterion for selecting a window under dependent errors."""

from dataclasses import replace

import numpy as np

from xned.chunked.row_selection import select_evaluation_rows
from xned.engine.compiling import Floats
from xned.engine.local.fitting import compute_bandwidths, fit_local_polynomial
from xned.engine.local.smoother import Smoother
from xned.engine.search.index import build_index, pack_targets
from xned.engine.table import Table
from xned.fits.error_model import ErrorModel
from xned.regression.propagation import compute_self_covariance, compute_valid_mean, propagate_to_rows
from xned.regression.selection import MAX_SCORED_VALUES

# The score is flat near its minimum and its chance dips favour narrow windows, which cost more than wide ones.
# A wide window costs nothing where the likelihood finds no trend but a plane.
_TREND_EVIDENCES, _PENALTY_INFLATIONS = (0.0, 5.0), (2.0, 1.2)
_TRACE_ROW_COUNT = 512  # the mean covariance, unlike a residual, varies little from one row to the next


def _compute_weighted_mean(scores: Floats, table: Table) -> float:
    is_valid, weights = table.compute_valid_mask(), table.weights[0] if table.weights else 1.0
    scores = np.where(np.isnan(scores), np.inf, scores)  # a higher-order kernel's weights can cancel
    total = compute_valid_mean(scores * np.where(is_valid, weights, 1.0), is_valid, None)
    return float(total / compute_valid_mean(weights, is_valid, None))


class ExpectedError:
    """The mean squared residual plus twice the covariance of each observation with its own estimate.

    This is Mallows' criterion for correlated errors. But for the inflation, its expectation is the errors'
    variance plus the mean squared error of the estimate of the trend.
    """

    def __init__(
        self, table: Table, smoother: Smoother, model: ErrorModel, trend_evidence: float, min_radius: float
    ) -> None:
        self._min_radius = min_radius  # along a single predictor, in its unit
        self._inflation = float(np.interp(trend_evidence, _TREND_EVIDENCES, _PENALTY_INFLATIONS))
        self._index = build_index(table, smoother.metric)
        self._scored_rows = select_evaluation_rows(table, smoother.metric, MAX_SCORED_VALUES // 2)
        self._trace_rows = select_evaluation_rows(self._scored_rows, smoother.metric, 0, _TRACE_ROW_COUNT)
        self._packets = pack_targets(self._scored_rows.to_targets(), smoother.metric)
        model = model.drop_local_scale().map_slices(np.nan_to_num)
        # Correlation that may be a trend counts as one, because losing a trend costs more than following errors.
        components = tuple(replace(c, sill=c.sill * model.is_resolved) for c in model.covariance.components)
        self._model = replace(model, covariance=replace(model.covariance, components=components))
        row_count = self._scored_rows.compute_valid_mask().sum()
        self.overfitting_gain = 8 / max(
            float(np.minimum(self._model.degrees_of_freedom, row_count).sum().clip(None, row_count)), 1
        )

    def __call__(self, smoother: Smoother) -> float:
        scored_rows, trace_rows = self._scored_rows, self._trace_rows
        if self._min_radius:
            radii = compute_bandwidths(self._index, trace_rows.to_targets(), smoother) / smoother.metric.scale[0]
            if np.median(radii[~np.isnan(radii)]) < self._min_radius:
                return np.inf
        propagation = propagate_to_rows(self._index, trace_rows, smoother, self._model, with_pairs=False)
        estimate = propagation.estimate
        if scored_rows is not trace_rows:
            estimate = fit_local_polynomial(self._index, self._packets, smoother._replace(robust=None))[0]
        trace = _compute_weighted_mean(compute_self_covariance(propagation, trace_rows, self._model), trace_rows)
        squared_residuals = (scored_rows.values[0] - estimate) ** 2
        return _compute_weighted_mean(squared_residuals, scored_rows) + 2 * self._inflation * trace

    def compute_variance_reduction(self, smoother: Smoother, ratio: float) -> float:
        """More rows average away only the part of the variance that is not shared between observations."""
        if ratio == 1:
            return 1.0
        rows = select_evaluation_rows(self._scored_rows, smoother.metric, 0, 64)
        propagation = propagate_to_rows(self._index, rows, smoother, self._model, with_pairs=True)
        independent = np.nansum(propagation.squared_weights * self._model.covariance.variance[..., None])
        fraction = independent / max(np.nansum(propagation.variance), independent, 1e-300)
        return 1 / (1 - fraction + fraction / ratio)
