"""`ErrorSource`: supplies a regression's `ErrorModel`, as given or estimated on first use."""

import functools
import os
import warnings
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from xned.chunked.gather import apply_to_slices, compute_row_ids
from xned.chunked.reduce import compute_together
from xned.chunked.subsample import Subsample, draw_subsample
from xned.covariance.trend.averaging import ErrorPosterior
from xned.covariance.trend.selection import TrendSelection
from xned.diagnostics.lag_bins import lag_bins
from xned.diagnostics.model import Dependence
from xned.engine.compiling import Floats
from xned.engine.local.fitting import fit_local_polynomial
from xned.engine.local.smoother import Smoother
from xned.engine.metric import Metric, convert_to_cartesian
from xned.engine.search.index import build_index
from xned.engine.search.neighbors import LEAVE_SITE_OUT
from xned.engine.table import Table
from xned.errors import XnedWarning
from xned.fits.error_model import (
    INDEPENDENT,
    DependenceLike,
    ErrorModel,
    get_batch_dims,
    stack_parameters,
    unstack_parameters,
)
from xned.labelled.aliases import LengthsLike
from xned.labelled.location import Location
from xned.labelled.observations import collect_dims
from xned.labelled.results import attach_unit, build_data_array, build_length_variable
from xned.labelled.sample import Sample
from xned.labelled.scales import build_default_metric
from xned.labelled.space import get_metric_lengths
from xned.labelled.targets import Targets
from xned.labelled.units import Unit
from xned.regression.error_estimation import (
    ErrorEstimator,
    ErrorGeometry,
    FieldErrorEstimator,
    TrendErrorEstimator,
    estimate_parameters,
)
from xned.regression.estimand import FIELD, TREND
from xned.regression.window import Window

_MAX_SLICE_ROW_COUNT = 1 << 17  # gathered for the model of one slice
_SUBSAMPLE_VALUE_COUNT, _MAX_SUBSAMPLE_SLICE_COUNT = 1 << 16, 96  # each slice of the subsample costs a likelihood
_RADIUS_PER_PERIOD = 1.4  # a biweight window this wide passes under 2% of a cycle
_VARIOGRAM_PAIR_COUNT = 1 << 19


class SubsampleFit(NamedTuple):
    """A bounded subsample, the predictors' natural metric, and the model of the subsample's errors."""

    subsample: Subsample
    metric: Metric
    model: ErrorModel
    estimator: ErrorEstimator | None = None  # unless the model was given
    selection: TrendSelection | None = None  # for the errors about a trend


def warn_of_ambiguity(caution: str) -> None:
    warnings.warn(f"The {caution}.", XnedWarning, skip_file_prefixes=(str(Path(__file__).parents[1]) + os.sep,))


class ErrorSource:
    """`compute_values` replaces the sample's values, as a robust fit does with its pseudo-observations.

    For the field, the model describes the field itself, and only its nugget is an error.
    """

    def __init__(
        self,
        sample: Sample,
        location: Location,
        dependence: DependenceLike,
        compute_values: Callable[[], tuple[xr.Variable, ...]] | None = None,
        *,
        estimand: str = TREND,
        error_range: LengthsLike | None = None,
    ) -> None:
        self.location, self.dependence, self.estimand = location, dependence, estimand
        self._unlocated_sample, self._compute_values, self._error_lengths = sample, compute_values, None
        if error_range is not None:
            space = location.sites.space
            with np.errstate(divide="ignore"):
                lengths = space.read_lengths(error_range, "error_range", partial=True)
                self._error_lengths = 1 / space.build_metric(lengths).scale
        if isinstance(dependence, Dependence):
            _ = self.model  # a model that does not suit the data is refused at once

    @functools.cached_property
    def _located_sample(self) -> Sample:
        sample = self._unlocated_sample
        observations, table = sample.observations, sample.table
        location, first = self.location.sites.table.coordinates, table.coordinates[0]
        moving_dims = collect_dims(location).intersection(observations.split_batch_dims(table)[0])
        first = first.set_dims({dim: observations.data.sizes[dim] for dim in moving_dims} | dict(first.sizes))
        sample = sample.replace_fields(coordinates=(first, *table.coordinates[1:]), extras=location)
        blocks, group_dims = sample.get_blocks(), observations.split_batch_dims(sample.table)[1]
        row_ids = xr.Variable(
            (*group_dims, *observations.sample_dims), compute_row_ids(blocks)[(0,) * blocks.slice_axes]
        )
        return sample.replace_fields(extras=(*location, row_ids))

    @functools.cached_property
    def sample(self) -> Sample:
        """The sample with each row's location and identifier. Where the location moves, each slice is its own group."""
        sample = self._located_sample
        return sample.replace_fields(values=self._compute_values()) if self._compute_values else sample

    @functools.cached_property
    def subsample_fit(self) -> SubsampleFit:
        """Lazy data are computed once for this."""
        sample = self.sample
        value_count = min(_SUBSAMPLE_VALUE_COUNT, _MAX_SUBSAMPLE_SLICE_COUNT * sample.observations.row_count)
        subsample, metric, location_metric = compute_together(
            draw_subsample(sample.get_blocks(), value_count),
            build_default_metric(sample.observations),
            build_default_metric(self.location.sites),
        )
        if isinstance(self.dependence, Dependence):
            model = self.model.map_slices(lambda array: array[..., subsample.slices, :][..., subsample.groups])
            return SubsampleFit(subsample, metric, model)
        table, geometry = subsample.table, self._build_geometry(metric, location_metric)
        if self.estimand == FIELD:
            field_estimator = FieldErrorEstimator.from_table(table, geometry)
            return SubsampleFit(subsample, metric, field_estimator.estimate_model(table), field_estimator)
        estimator, selection = TrendErrorEstimator.from_table(
            table, geometry, self.dependence != INDEPENDENT, self._error_lengths
        )
        estimator, model = estimator.drop_constant_scale(estimator.estimate_model(table))
        return SubsampleFit(subsample, metric, model, estimator, selection)

    def _build_geometry(self, metric: Metric, location_metric: Metric) -> ErrorGeometry:
        space, axes = self.location.sites.space, self.location.predictors
        if axes is not None and metric.sphere:  # the sphere's two columns are three axes
            axes = (0, 1, 2) * space.sphere + tuple(column + 1 for column in axes if column > 1)
        plane = space.plane if space.plane == space.horizontal_indices else None
        return ErrorGeometry(metric, location_metric, plane, axes)

    @functools.cached_property
    def model(self) -> ErrorModel:
        """Of every slice."""
        if isinstance(self.dependence, Dependence):
            sample = self._located_sample
            slice_dims, group_dims = sample.observations.split_batch_dims(sample.table)
            return ErrorModel.from_dependence(self.dependence, self.location.sites, slice_dims, group_dims)
        fit, blocks = self.subsample_fit, self.sample.get_blocks()
        if fit.model.is_resolved.size == prod(blocks.shape[: blocks.batch_axes]):
            return fit.model
        assert fit.estimator is not None
        function = functools.partial(estimate_parameters, estimator=fit.estimator)
        (rows,) = compute_together(
            apply_to_slices(blocks, function, len(stack_parameters(fit.model)), _MAX_SLICE_ROW_COUNT)
        )
        return unstack_parameters(fit.model, rows.reshape(len(rows), prod(blocks.shape[: blocks.slice_axes]), -1))

    @functools.cached_property
    def posterior(self) -> ErrorPosterior | None:
        """Of the errors about a trend, if they are estimated."""
        if isinstance(self.dependence, Dependence) or not (selection := self.subsample_fit.selection):
            return None
        return ErrorPosterior(selection)

    @property
    def _periods(self) -> Floats:
        """Those of the cycles along a single predictor."""
        estimator = self.subsample_fit.estimator
        decomposition = estimator.decomposition if isinstance(estimator, TrendErrorEstimator) else None
        return 1 / np.array(decomposition.frequencies if decomposition else ())

    @property
    def min_radius(self) -> float:
        """The radius that removes the cycles which `error_range` declares to be errors; zero if there are none."""
        max_period = 0.0 if self._error_lengths is None else self._error_lengths[0]
        return _RADIUS_PER_PERIOD * float(self._periods[self._periods < max_period].max(initial=0))

    @property
    def trend_evidence(self) -> float:
        """The log-likelihood ratio of a cycle or a random trend against a plane; infinite if it was not tested."""
        selection = self.subsample_fit.selection
        return selection.trend_evidence if selection and not self._periods.size else np.inf

    def _mark_ambiguous_slices(self, model: ErrorModel) -> ErrorModel:
        """Return `model` with no slice resolved if the slices together allow errors that are not."""
        selection = None if isinstance(self.dependence, Dependence) else self.subsample_fit.selection
        return replace(model, is_resolved=0 * model.is_resolved) if selection and selection.rival else model

    def describe_ambiguity(self, model: ErrorModel) -> str:
        """The caution for slices of `model` that confound trend and dependence; empty if there are none."""
        is_ambiguous = self._mark_ambiguous_slices(model).is_resolved == 0
        ambiguous_count, slice_count = int(is_ambiguous.sum()), is_ambiguous.size
        slices = f" in {ambiguous_count} of {slice_count} slices examined" * (slice_count > 1)
        return (
            f"trend and dependence cannot be told apart{slices}, because the correlation spans much of the sample. "
            "The estimate follows the data, and its limits hold either. Give error_range, dependence or "
            "estimand='field' to decide"
        ) * (self.estimand == TREND and ambiguous_count > 0)

    @functools.cached_property
    def public_model(self) -> Dependence:
        if isinstance(self.dependence, Dependence):
            return self.dependence
        return self._mark_ambiguous_slices(self.model).to_dependence(self.location.sites, get_batch_dims(self.sample))

    def scale_to_subsample(self, window: Window) -> Smoother:
        """The smoother that spans as much of the subsample as `window` does of the whole sample."""
        fit, smoother = self.subsample_fit, window.options
        metric = window.metric if isinstance(window.metric, Metric) else fit.metric
        min_neighbors = min(smoother.neighbors, 3 * smoother.term_count)
        return smoother._replace(
            metric=metric, neighbors=max(round(smoother.neighbors * fit.subsample.sampling_fraction), min_neighbors)
        )

    def locate_targets(self, targets: Targets) -> Targets:
        """The targets with their location as extras, where that is known."""
        if targets.are_observations:
            location = self.location.sites.table.coordinates
        else:
            location = tuple(targets.table.coordinates[i] for i in self.location.predictors or ())
        return replace(targets, table=targets.table._replace(extras=location))

    def compute_variogram(
        self, window: Window, slice_indices: Mapping[Hashable, int]
    ) -> tuple[xr.DataArray, Floats] | None:
        """One slice's semivariances, of the field or of held-out residuals about the trend, and its model's."""
        if (estimator := self.subsample_fit.estimator) is None:
            return None
        sites, blocks = self.location.sites, self.sample.get_blocks()
        selection = [slice(slice_indices[dim], slice_indices[dim] + 1) for dim in get_batch_dims(self.sample)]
        table = blocks.table.map_columns(
            lambda c: c[tuple(i if n > 1 else slice(None) for i, n in zip(selection, c.shape, strict=False))]
        )
        table = compute_together(draw_subsample(replace(blocks, table=table)))[0].table
        covariance, values = estimator.estimate_model(table).covariance, table.values[0]
        if self.estimand == TREND:
            smoother = self.scale_to_subsample(window)._replace(robust=None, leave_out=LEAVE_SITE_OUT)
            values = values - fit_local_polynomial(build_index(table, smoother.metric), table.to_targets(), smoother)[0]
        metric = covariance.components[0].metric
        located = Table(convert_to_cartesian(table.extras[:-1], metric.sphere), values=(values,))
        bins = lag_bins(located, metric, pairs=_VARIOGRAM_PAIR_COUNT)
        is_shown = bins.count[0, 0] >= min(30, max(bins.count.max() / 4, 1))
        distances = bins.distance[0, 0, is_shown]
        lengths = xr.Variable("lag", distances * get_metric_lengths(metric)[0])
        lags = xr.Coordinates({"distance": build_length_variable(lengths, sites.space.axes[0], Unit())})
        empirical = attach_unit(
            xr.Variable("lag", bins.semivariance[0, 0, is_shown]), Unit(sites.unit.get_squared_unit().label)
        )
        modelled = covariance.variance[0, 0] - sum(c.compute_covariance(distances)[0, 0] for c in covariance.components)
        return build_data_array(empirical, lags, "semivariance"), modelled
