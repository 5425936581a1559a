"""Robust fits: which observations they down-weight, and how uncertain they are.

To first order a robust fit is the plain fit of pseudo-observations, whose residuals are psi of the real ones over
the mean slope of psi. The error model and the intervals are those of that plain fit.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import xarray as xr

from xned.chunked.local import Operation
from xned.engine.compiling import Floats
from xned.engine.local.fitting import fit_with_local_scale
from xned.engine.local.losses import BISQUARE, MEDIAN, QUANTILE, Loss
from xned.engine.local.smoother import Smoother
from xned.engine.search.neighbors import LEAVE_SITE_OUT
from xned.fits.estimator import SupportsRobustness
from xned.fits.fit import Fit
from xned.labelled.observations import Dims, Observations
from xned.labelled.results import attach_unit, build_data_array
from xned.labelled.sample import Sample
from xned.labelled.scales import build_default_metric
from xned.labelled.settings import with_default_settings_in_members
from xned.labelled.targets import build_observation_targets
from xned.labelled.units import Unit
from xned.regression.losses import compute_min_mean_slope, compute_score_slopes, compute_score_weights
from xned.regression.window import Window


def _prevent_merging(sample: Sample) -> Sample:
    """The sample with an extra column, which keeps the index from averaging observations at one site."""
    return sample.replace_fields(extras=sample.table.coordinates[:1])


def _standardize_residuals(residuals: xr.Variable, scales: xr.Variable) -> xr.Variable:
    """Absolute residuals in scales. Against a scale of zero, any residual but zero is huge."""
    return abs(residuals) / np.maximum(scales, 1e-12 * abs(residuals)).clip(1e-300)


def _map_scores(function: Callable[[Floats, Loss], Floats], standardized: xr.Variable, loss: Loss) -> xr.Variable:
    return xr.apply_ufunc(function, standardized, kwargs={"loss": loss}, dask="parallelized", output_dtypes=[float])


def compute_pseudo_residuals(residuals: xr.Variable, scales: xr.Variable, loss: Loss, dims: Dims) -> xr.Variable:
    """The slope of psi is averaged along `dims`."""
    standardized = _standardize_residuals(residuals, scales)
    if loss.code in (MEDIAN, QUANTILE):
        scores = (np.sign(residuals) + (residuals != 0) * (2 * loss.quantile - 1)) * scales
    else:
        scores = residuals * _map_scores(compute_score_weights, standardized, loss)
    slopes = _map_scores(compute_score_slopes, standardized, loss)
    mean_slope = slopes.where(standardized.notnull()).sum(dims) / standardized.count(dims).clip(1)
    return scores / mean_slope.clip(compute_min_mean_slope(loss))


def compute_robustness(
    observations: Observations, estimate: xr.Variable, scales: xr.Variable, loss: Loss
) -> xr.Variable:
    """The weight of each observation, from the estimate and the local scale at it."""
    values = observations.table.values[0]
    residuals = values - estimate
    residuals = residuals * (abs(residuals) > 1e-12 * abs(values))  # rounding is no outlier
    return _map_scores(compute_score_weights, _standardize_residuals(residuals, scales), loss).where(
        observations.table.compute_valid_mask()
    )


def label_robustness(estimator: SupportsRobustness, observations: Observations) -> xr.DataArray:
    targets = build_observation_targets(observations)
    weights = estimator.compute_robustness().transpose(*targets.order)
    return build_data_array(attach_unit(weights, Unit(), "robustness"), targets.coords, "robustness")


def _fit_at_observations(sample: Sample, window: Window, leave_out: int | None = None) -> list[xr.Variable]:
    """The estimate and the local scale at every observation."""
    operation = Operation(fit_with_local_scale, 2, window.is_fixed)
    return sample.apply_operation(
        operation, build_observation_targets(sample.observations), window.get_smoother(leave_out)
    )


def compute_local_robustness(sample: Sample, window: Window) -> xr.Variable:
    observations, (estimate, scales) = sample.observations, _fit_at_observations(sample, window)
    estimate = estimate + sample.evaluate_trend(observations.table)
    assert window.options.robust is not None
    return compute_robustness(observations, estimate, scales, window.options.robust)


def compute_pseudo_observations(sample: Sample, pilot: Window) -> tuple[xr.Variable, xr.Variable]:
    """The pseudo-observations about a robust fit in the `pilot` window, and the real ones."""
    values, dims = sample.table.values[0], sample.observations.sample_dims
    held_out, scales = _fit_at_observations(sample, pilot, LEAVE_SITE_OUT)
    assert pilot.options.robust is not None
    pseudo_values = held_out + compute_pseudo_residuals(values - held_out, scales, pilot.options.robust, dims)
    return pseudo_values.fillna(values), values


def build_robust_sample(observations: Observations, options: Smoother) -> Sample:
    """The sample to fit. Its covariates' overall slopes leave out what a first fit finds to be outliers."""
    sample, table = _prevent_merging(Sample.from_observations(observations)), observations.table
    if not sample.slopes:
        return sample
    first = options._replace(degree=min(options.degree, 1), robust=Loss(BISQUARE, "bisquare"))
    first = first._replace(neighbors=min(12 * first.term_count, observations.row_count))
    robustness = compute_local_robustness(sample, Window(first, build_default_metric(observations)))
    weights = robustness * table.weights[0] if table.weights else robustness
    sample = Sample.from_observations(replace(observations, table=table._replace(weights=(weights,))))
    return _prevent_merging(replace(sample, observations=observations).replace_fields(weights=table.weights))


@with_default_settings_in_members
class RobustFit(Fit):
    """A `Fit` that resists outlying values."""

    @property
    def robustness(self) -> xr.DataArray:
        """The weight that each observation keeps in the fit at its own site, from 1 down to 0 for an outlier.

        A median or a quantile has no such weights, and reports Huber's about its own estimate.
        """
        assert isinstance(self._estimator, SupportsRobustness)
        return label_robustness(self._estimator, self._observations)
