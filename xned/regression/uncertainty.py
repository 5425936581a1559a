"""The `Distribution` of a local polynomial's estimate."""

import functools

import numpy as np
import xarray as xr

from xned.chunked.local import Operation
from xned.chunked.row_selection import select_evaluation_rows
from xned.covariance.trend.averaging import Inflation
from xned.engine.compiling import Floats
from xned.engine.local.smoother import Smoother
from xned.engine.local.variance import MAX_EXACT_SITE_COUNT
from xned.engine.search.index import build_index
from xned.engine.search.neighbors import LEAVE_SITE_OUT
from xned.engine.table import Table, hash_to_uniform
from xned.fits.bands import FieldSize
from xned.fits.distribution import Distribution, LocationScale, StudentErrors, compute_effective_size, label_errors
from xned.fits.error_model import apply_with_model, compute_nugget_factors, get_batch_dims, label_slices
from xned.labelled.aliases import ChunksLike
from xned.labelled.numbers import map_elementwise
from xned.labelled.sample import Sample
from xned.labelled.targets import Targets
from xned.regression import extrapolation, variance_factors
from xned.regression.error_source import ErrorSource
from xned.regression.estimand import FIELD
from xned.regression.propagation import (
    OUTPUT_COUNT,
    Propagation,
    compute_valid_mean,
    propagate_block,
    propagate_to_rows,
)
from xned.regression.window import Window

_MAX_TERM_COUNT = 60  # in the fit that centres a band; a larger system costs more than it gains
_NARROWING_FACTOR = 0.75  # about halves a local line's bias
_FIELD_SIZE_VALUE_COUNT = 1024  # for a mean of squared weights, which vary slowly
_SITES_PER_EFFECTIVE_SITE = 2.5  # in a window, where the effective count is the reciprocal sum of squared weights
_THINNED_EFFECTIVE_COUNT = 400  # keeps a thinned window's sum over pairs exact
_HELD_OUT_VALUE_COUNT = 4096  # puts 200 errors beyond a 95% limit


def reduce_bias(window: Window, row_count: int) -> Window:
    """The fit on which a band is centred: its bias is small beside its noise where the window is well chosen.

    That is the local quadratic in the same window. Where that is no higher, or has too many terms, the window is
    narrowed instead.
    """
    options = window.options
    name, order, is_product = options.kernel
    higher = options._replace(degree=3 if options.degree > 1 or order > 2 else 2, kernel=(name, 2, is_product))
    if higher.term_count > min(_MAX_TERM_COUNT, row_count / 4):
        higher = options
    narrowing = 1.0 if higher.degree == 2 > options.degree else _NARROWING_FACTOR
    min_neighbors = 1 + higher.term_count // 3 if name == "gaussian" else 2 * higher.term_count
    if options.neighbors and options.metric.axis_count == 1:  # such a window may interpolate
        min_neighbors = min(min_neighbors, options.neighbors + higher.term_count - options.term_count)
    neighbor_count = max(round(options.neighbors * narrowing**options.metric.dimension_count), min_neighbors)
    return window._replace(options=higher._replace(radius=options.radius * narrowing, neighbors=neighbor_count))


def _compute_prediction_variance[T: (Floats, xr.Variable)](propagation: Propagation[T], sill: T, nugget: T) -> T:
    """Of the correlated part plus noise of variance `nugget`, less the estimate. Rounding must not make it negative."""
    variance = sill + nugget - 2 * propagation.field_covariance + propagation.variance
    return np.maximum(variance, 1e-14 * (sill + nugget)) * propagation.local_scale  # type: ignore[return-value]


class LocalUncertainty:
    """Propagates the error model of `source` through `window`. `sample` is the same sample without its location."""

    def __init__(self, sample: Sample, source: ErrorSource, window: Window) -> None:
        self._sample, self._source, self._window = sample, source, window

    def compute_distribution(
        self, targets: Targets, with_noise: bool, chunks: ChunksLike | None, leave_out: int | None = None
    ) -> Distribution:
        """Without the overall slopes of any covariates."""
        source, model, is_field = self._source, self._source.model, self._source.estimand == FIELD
        located_targets = source.locate_targets(targets) if with_noise or is_field else targets
        propagation = self._propagate_errors(located_targets, self._window, chunks, leave_out)
        estimate, variance = propagation.estimate, propagation.variance.clip(0)
        sill, nugget = map(self._label_slices, (model.covariance.sill, model.covariance.nugget))
        degrees_of_freedom, caution = self._label_slices(model.degrees_of_freedom), source.describe_ambiguity(model)
        if is_field:
            variance = self._compute_field_variance(propagation, located_targets, chunks, leave_out)
            field_error = LocationScale(
                estimate, (variance * propagation.local_scale) ** 0.5, StudentErrors(degrees_of_freedom)
            )
            if not with_noise:
                return Distribution(estimate, field_error.scale, 1 / propagation.squared_weights, [field_error])
        n_eff = compute_effective_size(variance, sill + nugget, propagation.squared_weights)
        extrapolation_error = extrapolation.compute_extrapolation_error(
            source, self._window, self._squared_slopes, targets, chunks, leave_out
        )
        if with_noise:
            noise = nugget * self._compute_nugget_factor(targets)
            stderr = _compute_prediction_variance(propagation, sill, noise) ** 0.5
            if is_field:
                stderr = ((variance + noise) * propagation.local_scale) ** 0.5
            candidates = [
                LocationScale(estimate, stderr, label_errors(self._held_out_errors)),
                LocationScale(estimate, extrapolation_error, StudentErrors()),
            ]
            if self._held_out_errors.size and source.subsample_fit.estimator:  # a given model is taken as exact
                stderr = stderr * np.sqrt(np.mean(self._held_out_errors**2))
            return Distribution(estimate, stderr, n_eff, candidates, caution=caution)

        centering_window = reduce_bias(self._window, self._sample.observations.row_count)
        centering = self._propagate_errors(targets, centering_window, chunks)
        factor, model_degrees_of_freedom = self._inflation
        with np.errstate(divide="ignore"):
            errors = StudentErrors(xr.ufuncs.reciprocal(1 / degrees_of_freedom + 1 / model_degrees_of_freedom))
        center, scale = (
            centering.estimate.where(estimate.notnull()),
            factor * (centering.variance.clip(0) * centering.local_scale) ** 0.5,
        )
        return Distribution(
            estimate,
            max(factor, 1) * (variance * propagation.local_scale) ** 0.5,
            n_eff,
            [LocationScale(center, scale, errors), LocationScale(center, extrapolation_error, StudentErrors())],
            functools.partial(self._compute_field_size, centering_window),
            caution,
        )

    def _compute_field_variance(
        self, propagation: Propagation[xr.Variable], targets: Targets, chunks: ChunksLike | None, leave_out: int | None
    ) -> xr.Variable:
        """Of the field less the estimate, without the local scale.

        It is a small difference of large sums, which must be exact. In a window too wide for that, the smoothing
        error is that of a thinned sample.
        """
        source, window = self._source, self._window
        sill, nugget = map(self._label_slices, (source.model.covariance.sill, source.model.covariance.nugget))
        noise, exact = (
            nugget * propagation.squared_weights,
            sill - 2 * propagation.field_covariance + propagation.variance,
        )
        if self._sample.observations.row_count > MAX_EXACT_SITE_COUNT:
            counts = self._compute_effective_counts(window)
            if (max_count := np.nanmax(counts, initial=0)) * _SITES_PER_EFFECTIVE_SITE > MAX_EXACT_SITE_COUNT:
                fraction, (values, *_), row_ids = (
                    _THINNED_EFFECTIVE_COUNT / max_count,
                    source.sample.table.values,
                    source.sample.table.extras[-1],
                )
                draws = xr.Variable(row_ids.dims, map_elementwise(hash_to_uniform, row_ids.data))
                sample = source.sample.replace_fields(values=(values.where(draws < fraction),))
                neighbors = min(
                    window.options.neighbors,
                    max(round(window.options.neighbors * fraction), 3 * window.options.term_count),
                )
                smoother = window._replace(options=window.options._replace(neighbors=neighbors)).get_smoother(leave_out)
                operation = Operation(propagate_block, OUTPUT_COUNT, window.is_fixed)
                thinned = Propagation(*apply_with_model(sample, operation, source.model, targets, smoother, chunks))
                smoothing = sill - 2 * thinned.field_covariance + thinned.variance - nugget * thinned.squared_weights
                is_exact = propagation.squared_weights * MAX_EXACT_SITE_COUNT > _SITES_PER_EFFECTIVE_SITE
                exact = exact.where(is_exact | smoothing.isnull(), smoothing.clip(0) + noise)
        return xr.ufuncs.maximum(exact, 1e-14 * sill)

    def _compute_effective_counts(self, window: Window) -> Floats:
        """The reciprocal sums of squared weights at some observations, for the whole sample."""
        rows, propagation = self._propagate_in_subsample(self._source.scale_to_subsample(window), 0, False)
        squared_weights = propagation.squared_weights[
            np.broadcast_to(rows.compute_valid_mask(), propagation.estimate.shape)
        ]
        return 1 / (squared_weights[squared_weights > 0] * self._source.subsample_fit.subsample.sampling_fraction)

    @functools.cached_property
    def _inflation(self) -> Inflation:
        """The allowance for the uncertainty of the error model, at a typical window."""
        if (posterior := self._source.posterior) is None:
            return Inflation()
        subsample = self._source.subsample_fit.subsample
        counts = self._compute_effective_counts(reduce_bias(self._window, self._sample.observations.row_count))
        site_count = subsample.table.compute_valid_mask().sum(axis=2).max() / subsample.sampling_fraction
        return posterior.compute_inflation(float(np.median(counts)), site_count) if counts.size else Inflation()

    def _label_slices(self, array: Floats) -> xr.Variable:
        return label_slices(array, self._sample.observations, get_batch_dims(self._source.sample))

    @functools.cached_property
    def _squared_slopes(self) -> list[xr.Variable]:
        return extrapolation.compute_squared_slopes(self._source, self._window)

    def _compute_nugget_factor(self, targets: Targets) -> xr.Variable:
        """The relative nugget of a new observation: that of its prior weight, if the targets are the observations."""
        if not (targets.are_observations and (weights := self._source.sample.table.weights)):
            return xr.Variable((), 1.0)
        constant, by_weight = map(self._label_slices, self._source.model.weight_coefficients)
        return (constant + by_weight / weights[0].where(weights[0] > 0)).fillna(1.0)

    def _propagate_errors(
        self, targets: Targets, window: Window, chunks: ChunksLike | None, leave_out: int | None = None
    ) -> Propagation[xr.Variable]:
        source, smoother = self._source, window.get_smoother(leave_out)
        if (
            leave_out is None
            and isinstance(smoother, Smoother)
            and (factors := self._compute_factors(targets, smoother))
        ):
            operation = Operation(variance_factors.interpolate_block, OUTPUT_COUNT, window.is_fixed)
            dims = get_batch_dims(source.sample)
            return Propagation(*apply_with_model(self._sample, operation, factors, targets, smoother, chunks, dims))
        operation = Operation(propagate_block, OUTPUT_COUNT, window.is_fixed)
        return Propagation(*apply_with_model(source.sample, operation, source.model, targets, smoother, chunks))

    def _compute_factors(self, targets: Targets, smoother: Smoother) -> variance_factors.VarianceFactors | None:
        """Interpolation needs every slice in the subsample, on one set of sites."""
        source, row_count = self._source, self._sample.observations.row_count
        is_series = smoother.metric.axis_count == 1 and source.estimand != FIELD and source.dependence is None
        thresholds = variance_factors.SERIES_THRESHOLDS if is_series else variance_factors.DEFAULT_THRESHOLDS
        if targets.target_count < thresholds.target_count or row_count <= thresholds.row_count:
            return None
        fit = self._source.subsample_fit
        if fit.model.is_resolved.shape != (self._source.model.is_resolved.size, 1):
            return None
        return variance_factors.compute_variance_factors(fit.subsample, smoother, fit.model, thresholds)

    def _propagate_in_subsample(
        self, smoother: Smoother, value_count: int, with_pairs: bool
    ) -> tuple[Table, Propagation[Floats]]:
        fit = self._source.subsample_fit
        rows = select_evaluation_rows(fit.subsample.table, smoother.metric, value_count, 64)
        index = build_index(fit.subsample.table, smoother.metric)
        return rows, propagate_to_rows(index, rows, smoother, fit.model, with_pairs=with_pairs)

    def _compute_field_size(self, window: Window) -> FieldSize:
        """The estimate's errors form a smooth field with as many degrees of freedom as the fit."""
        smoother = self._source.scale_to_subsample(window)
        rows, propagation = self._propagate_in_subsample(smoother, _FIELD_SIZE_VALUE_COUNT, False)
        counts = self._source.subsample_fit.subsample.table.compute_valid_mask().sum(axis=2)
        traces = np.nan_to_num(compute_valid_mean(propagation.squared_weights, rows.compute_valid_mask()) * counts)
        return FieldSize(traces.max(initial=1.0), smoother.metric.dimension_count)

    @functools.cached_property
    def _held_out_errors(self) -> Floats:
        """The absolute errors of predicting sites from the others, in the model's standard deviations."""
        smoother = self._source.scale_to_subsample(self._window)._replace(leave_out=LEAVE_SITE_OUT)
        rows, propagation = self._propagate_in_subsample(smoother, _HELD_OUT_VALUE_COUNT, True)
        model = self._source.subsample_fit.model
        nuggets = model.covariance.nugget[..., None] * compute_nugget_factors(model.weight_coefficients, rows)
        stderr = np.sqrt(_compute_prediction_variance(propagation, model.covariance.sill[..., None], nuggets))
        # A robust fit carries the real observations behind its pseudo-observations.
        errors = (np.abs(rows.values[-1] - propagation.estimate) / np.where(stderr > 0, stderr, np.nan))[
            rows.compute_valid_mask()
        ]
        return errors[~np.isnan(errors)]
