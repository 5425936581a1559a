"""The errors of a fit on curves: their model, from held-out residuals, and the variance that it gives an estimate."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from xned.chunked.aliases import Array
from xned.chunked.reduce import compute_together
from xned.covariance.likelihood import fit_covariance
from xned.covariance.model import Component, CovarianceModel
from xned.curves.error_selection import select_error_model
from xned.curves.selection import build_time_separation
from xned.curves.training_curves import EmbeddedCurves, NeighborBatch, TrainingCurves
from xned.diagnostics.conversion import build_degrees_of_freedom, build_dependence
from xned.diagnostics.model import Dependence
from xned.diagnostics.sample import compute_default_metric
from xned.engine.compiling import Floats, Integers
from xned.engine.covariance import EXPONENTIAL
from xned.engine.curves.fitting import CloudSmoother, build_windows, compute_equivalent_weights, fit_windows
from xned.engine.lanes import WIDTH
from xned.engine.local.moments import Weights
from xned.engine.local.reweighting import MAD_TO_SIGMA
from xned.engine.local.variance import compute_window_variances
from xned.engine.metric import convert_to_cartesian
from xned.engine.table import Table, hash_to_uniform
from xned.engine.threads import split_range
from xned.errors import InputError
from xned.fits.error_model import INDEPENDENT, DependenceLike, ErrorModel
from xned.labelled.axes import Time
from xned.labelled.observations import Observations, arrange_axes, collect_dims
from xned.regression.robust import compute_pseudo_residuals

_MAX_RESIDUAL_COUNT = 8192  # gives the errors' variance to about 2%
_TYPICAL_WINDOW_COUNT = 16  # over which the variances under different models are compared


class WindowEstimates[T](NamedTuple):
    """A caller may ask for only the first few."""

    estimate: T
    scale: T | None = None  # of a robust fit's residuals
    squared_weights: T | None = None
    variance: T | None = None  # of the plain fit of pseudo-observations


def flatten_rows(variable: xr.Variable, observations: Observations) -> Array:
    """One value for each curve."""
    return arrange_axes(variable, observations.sample_dims, observations.data.sizes).reshape(-1)


def get_serial_coordinate(sites: Observations) -> Array | None:
    """Each curve's time, or its coordinate along the location's only axis; None if the location is a place."""
    if moving_dims := collect_dims(sites.table.coordinates) - set(sites.sample_dims):
        raise InputError(f"location varies along {list(moving_dims)}, but the curves do not. Give one for each curve.")
    axes, names = sites.space.axes, sites.space.column_names
    serial_axes = [axis for axis in axes if isinstance(axis, Time) or len(names) == 1 or axis.key == "time"]
    return flatten_rows(sites.table.coordinates[names.index(serial_axes[0].names[0])], sites) if serial_axes else None


class CurveErrors(NamedTuple):
    """The errors of the training curves' responses."""

    model: ErrorModel
    positions: Floats  # as `ErrorModel.compute_positions` gives them
    uniform_draws: Floats

    @property
    def variance(self) -> Floats:
        """Of one error, in each slice."""
        return self.model.covariance.variance[:, 0]

    def compute_sum_variances(self, rows: Integers, weights: Floats, slice_index: int) -> Floats:
        """The variance of each window's weighted sum of errors. Windows share no sites, so each uses one lane."""
        model = self.model.map_slices(lambda array: array[..., slice_index : slice_index + 1, :])
        errors = model.pack_site_errors(self.positions, self.uniform_draws, np.empty((0, 0)))
        covariance, out = model.covariance.pack_parameters(), np.empty(len(rows))
        for windows in split_range(len(rows), (1 << 16) // rows.shape[1]):
            count, lanes = windows.stop - windows.start, np.zeros((rows[windows].size, WIDTH))
            lanes[:, 0] = np.nan_to_num(weights[windows]).ravel()
            ends = rows.shape[1] * (np.arange(count)[:, None, None] + np.arange(2))
            listed, no_targets = Weights(ends, rows[windows].ravel(), lanes), np.empty((0, 0, count, WIDTH))
            variances = compute_window_variances(
                listed, np.zeros(count, np.int64), covariance, errors, no_targets, True
            )
            out[windows] = variances.variance[0, :, 0]
        return np.where(np.isnan(weights[:, 0]), np.nan, np.maximum(out, 0))


def estimate_batch(
    batch: NeighborBatch,
    training_set: TrainingCurves,
    smoother: CloudSmoother,
    output_count: int,
    errors: CurveErrors | None = None,
) -> Floats:
    """The first `output_count` fields of `WindowEstimates`; the last needs `errors`."""
    windows, out = (
        build_windows(batch.neighbors, smoother),
        np.empty((output_count, len(batch.slices), len(batch.target_scores))),
    )
    outputs = WindowEstimates(*out)
    if outputs.squared_weights is not None:
        weights = compute_equivalent_weights(windows, batch.scores, batch.target_scores, smoother)
        outputs.squared_weights[:] = np.sum(weights**2, axis=1)
    for position, slice_index in enumerate(batch.slices):
        fit = fit_windows(windows, training_set.values[slice_index], batch.scores, batch.target_scores, smoother)
        outputs.estimate[position] = fit.estimate + training_set.level[slice_index]
        if outputs.scale is not None:
            outputs.scale[position] = fit.scale
        if errors and outputs.variance is not None:
            outputs.variance[position] = errors.compute_sum_variances(windows.rows, weights, slice_index)
    return out


class ResidualAnalysis(NamedTuple):
    dependence: Dependence
    errors: CurveErrors
    held_out_errors: Floats  # (slices, some curves): absolute, in the model's standard deviations


def _compute_model_variances(
    batch: NeighborBatch,
    smoother: CloudSmoother,
    slice_index: int,
    models: Sequence[CovarianceModel],
    build_errors: Callable[[ErrorModel], CurveErrors],
) -> Floats:
    """The variance of each window's estimate under each of the scalar `models`, if the batch holds `slice_index`."""
    out = np.full((len(models), len(batch.slices), len(batch.target_scores)), np.nan)
    if slice_index in batch.slices:
        windows = build_windows(batch.neighbors, smoother)
        weights = compute_equivalent_weights(windows, batch.scores, batch.target_scores, smoother)
        for index, model in enumerate(models):
            errors = build_errors(ErrorModel.from_covariance(model.map_slices(np.atleast_2d)))
            out[index] = errors.compute_sum_variances(windows.rows, weights, 0)
    return out


def _build_independent_model(residuals: Floats, sites: Observations) -> tuple[CovarianceModel, Floats]:
    """The mean squared residual of each slice as a nugget, and its degrees of freedom."""
    counts = np.sum(~np.isnan(residuals), axis=1)
    variances = np.nansum(residuals**2, axis=1) / np.where(counts > 0, counts, np.nan)
    metric = sites.space.build_metric(np.ones(len(sites.space.axes)))
    component = Component(EXPONENTIAL, 0.0, 0 * variances, np.ones(len(variances)), metric)
    return CovarianceModel((component,), variances), np.maximum(counts - 1.0, 1)


def analyze_residuals(
    embedded: EmbeddedCurves,
    smoother: CloudSmoother,
    sites: Observations,
    given: DependenceLike,
) -> ResidualAnalysis:
    training_set = embedded.training_curves
    times, *columns = compute_together(
        get_serial_coordinate(sites), *(flatten_rows(c, sites) for c in sites.table.coordinates)
    )
    rows = training_set.select_evaluation_rows(_MAX_RESIDUAL_COUNT)
    if times is not None:  # an unbroken stretch keeps the short lags
        rows = np.flatnonzero(training_set.has_response)
        rows = rows[np.argsort(times[training_set.rows[rows]], kind="stable")][:_MAX_RESIDUAL_COUNT]
    function = functools.partial(estimate_batch, training_set=training_set, smoother=smoother, output_count=3)
    estimate, _, squared_weights = embedded.evaluate_held_out(
        function, 3, smoother, rows, build_time_separation(training_set, times)
    )
    raw_residuals = residuals = (training_set.values[:, rows] + training_set.level[:, None] - estimate) / np.sqrt(
        1 + squared_weights
    )
    if smoother.robust and residuals.size:
        absolute = np.abs(np.where(np.isnan(residuals).all(axis=1, keepdims=True), 0.0, residuals))
        scales = xr.Variable("slice", MAD_TO_SIGMA * np.nanmedian(absolute, axis=1))
        labelled = xr.Variable(("slice", "row"), residuals)
        residuals = compute_pseudo_residuals(labelled, scales, smoother.robust, ("row",)).values

    locations = tuple(column[training_set.rows] for column in columns)
    uniform_draws = hash_to_uniform(training_set.curve_ranks)

    def build_errors(error_model: ErrorModel) -> CurveErrors:
        return CurveErrors(error_model, error_model.compute_positions(locations), uniform_draws)

    def compute_typical_variances(models: Sequence[CovarianceModel]) -> Floats:
        fullest_slice = int(np.argmin(np.isnan(residuals).sum(axis=1)))
        function = functools.partial(
            _compute_model_variances,
            smoother=smoother,
            slice_index=fullest_slice,
            models=models,
            build_errors=build_errors,
        )
        targets = training_set.curves[training_set.select_evaluation_rows(_TYPICAL_WINDOW_COUNT)]
        return np.nansum(
            embedded.evaluate_at_curves(function, len(models), smoother, targets)[:, fullest_slice], axis=1
        )

    if isinstance(given, Dependence):
        model = given
    else:
        covariance, degrees_of_freedom = _build_independent_model(residuals, sites)
        if given != INDEPENDENT and np.nansum(covariance.nugget) > 0:
            points = convert_to_cartesian([column[None, None, rows] for column in locations], sites.space.sphere)
            result = fit_covariance(
                Table(points, values=(residuals[:, None],)),
                compute_default_metric(sites),
                plane=sites.space.plane,
                anisotropy=None if sites.space.plane else False,
                with_independence=True,
                with_long_memory=True,
            )
            covariance, degrees_of_freedom = select_error_model(result, compute_typical_variances)
        model = build_dependence(covariance, sites, sites.batch_dims, None, degrees_of_freedom)

    error_model = replace(
        ErrorModel.from_dependence(model, sites, sites.batch_dims, ()),
        degrees_of_freedom=build_degrees_of_freedom(model, sites, sites.batch_dims).reshape(-1, 1),
    )
    standard_deviations = np.sqrt(error_model.covariance.variance)
    held_out_errors = np.abs(raw_residuals) / np.where(standard_deviations > 0, standard_deviations, np.nan)
    return ResidualAnalysis(model, build_errors(error_model), held_out_errors)
