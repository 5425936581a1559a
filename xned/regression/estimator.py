"""`LocalPolynomialEstimator`: the estimator behind `regress`."""

import functools
from collections.abc import Hashable, Mapping
from dataclasses import replace

import xarray as xr

from xned.chunked.aliases import MaybeDelayed
from xned.diagnostics.model import Dependence
from xned.engine.local.smoother import Smoother
from xned.errors import InputError
from xned.fits import plots, summary, validation
from xned.fits.bound_methods import BoundRequest, ErrorBound
from xned.fits.distribution import Distribution
from xned.fits.estimator import (
    CoordinateEstimator,
    EstimatorSettings,
    LabelledLengths,
    Panel,
    Slope,
)
from xned.fits.folds import Folds
from xned.labelled.aliases import ChunksLike
from xned.labelled.covariates import ClassIndicator
from xned.labelled.sample import Sample
from xned.labelled.space import Space
from xned.labelled.targets import Targets
from xned.regression import operations, robust
from xned.regression.bernstein import compute_local_bound
from xned.regression.binned import compute_binned_estimate
from xned.regression.error_source import ErrorSource
from xned.regression.slope_errors import compute_slope_errors
from xned.regression.uncertainty import LocalUncertainty
from xned.regression.window import Window


class LocalPolynomialEstimator(CoordinateEstimator):
    def __init__(self, sample: Sample, window: Window, source: ErrorSource) -> None:
        super().__init__(sample)
        self.window, self._source, self.estimand = window, source, source.estimand
        self._uncertainty = LocalUncertainty(sample, source, window)

    def get_smoother(self) -> MaybeDelayed[Smoother]:
        return self.window.get_smoother()

    def get_settings(self) -> EstimatorSettings:
        window, scores = self.window, self.window.label_scores(self.observations)
        if window.options.radius:
            return EstimatorSettings(
                window.compute_lengths(self.observations, "bandwidth"), None, scores, self.estimand
            )
        return EstimatorSettings(None, window.options.neighbors, scores, self.estimand)

    def get_dependence(self) -> Dependence:
        return self._source.public_model

    def get_repr_fields(self) -> dict[str, str]:
        source, uses_error_model = self._source, self.window.criterion == "dependence"
        return (
            summary.describe_observations(self.observations)
            | {"estimand": source.estimand}
            | self.window.get_repr_fields(self.observations)
            | summary.describe_errors(source.location, source.dependence)
            | {"caution": source.describe_ambiguity(source.subsample_fit.model) if uses_error_model else ""}
        )

    def explain_unsupported(self, member: str) -> str:
        return f"A local polynomial fit has no {member}."

    def compute_scales(self) -> LabelledLengths:
        return self.window.compute_lengths(self.observations, "scale")

    def compute_estimate(self, targets: Targets, chunks: ChunksLike | None = None) -> xr.Variable:
        smoother = self.get_smoother()
        if self.window.is_binned and self.window.options.radius and chunks is None:
            assert isinstance(smoother, Smoother)
            if (estimate := compute_binned_estimate(self.sample, targets, smoother)) is not None:
                return estimate
        (estimate,) = self.sample.apply_operation(
            operations.build_estimate_operation(self.window.options), targets, smoother, chunks
        )
        return estimate + self.sample.evaluate_trend(targets.table) if self.sample.slopes else estimate

    def compute_distribution(
        self, targets: Targets, *, with_noise: bool, chunks: ChunksLike | None, leave_out: int | None = None
    ) -> Distribution:
        distribution = self._uncertainty.compute_distribution(targets, with_noise, chunks, leave_out)
        if self.window.options.robust:  # the distribution is that of the plain fit of pseudo-observations
            operation = operations.build_estimate_operation(self.window.options)
            (estimate,) = self.sample.apply_operation(operation, targets, self.window.get_smoother(leave_out), chunks)
            if with_noise:
                distribution = distribution.add_offset(estimate - distribution.estimate)
            distribution = replace(distribution, estimate=estimate)
        return distribution.add_offset(self.sample.evaluate_trend(targets.table))

    def compute_held_out_distribution(self, folds: Folds | None) -> Distribution:
        targets, leave_out = validation.build_held_out_targets(self.observations, folds)
        return self.compute_distribution(targets, with_noise=True, chunks=None, leave_out=leave_out)

    def compute_gradient(self, targets: Targets, chunks: ChunksLike | None) -> dict[str, Slope]:
        observations, options, sample = self.observations, self.window.options, self.sample
        if not options.slope_count:
            raise InputError("A fit of degree 0 has no slopes. Fit again with degree=1 or more.")
        slopes = sample.apply_operation(operations.build_slope_operation(options), targets, self.get_smoother(), chunks)
        errors = compute_slope_errors(self._source, self.window, targets, chunks, slopes[0])
        first_covariate = len(slopes) - options.covariates
        for index, (overall, scale) in enumerate(
            zip(sample.slopes, sample.covariate_deviations, strict=True), first_covariate
        ):
            slopes[index], errors[index] = slopes[index] / scale + overall, errors[index] / scale
        axes = (*(observations.space.axes if options.degree else ()), *observations.covariates)
        named_axes = [(name, axis) for axis in axes for name in Space((axis,)).column_names]
        values, stderrs, units = {}, {}, {}
        for slope, error, (name, axis) in zip(slopes, errors, named_axes, strict=True):
            if name is not None and not isinstance(axis, ClassIndicator):
                factor, unit = axis.reporting_scale
                values[name], stderrs[name] = slope / factor, (error / factor).where(slope.notnull())
                units[name] = observations.unit.divide_by(unit)
        merge_slopes = functools.partial(observations.space.merge_periodic_slopes, targets.table.coordinates)
        values, stderrs = merge_slopes(values), merge_slopes(stderrs, are_errors=True)
        return {name: Slope(slope, units[name], stderrs[name]) for name, slope in values.items()}

    def compute_error_bound(
        self, targets: Targets, request: BoundRequest, chunks: ChunksLike | None
    ) -> tuple[ErrorBound[xr.Variable], bool]:
        return compute_local_bound(self._source.sample, self._source.location, self.window, targets, request, chunks)

    def compute_robustness(self) -> xr.Variable:
        return robust.compute_local_robustness(self.sample, self.window)

    def build_panels(self, slice_indices: Mapping[Hashable, int]) -> list[Panel]:
        panels: list[Panel] = []
        if (scores := self.window.label_scores(self.observations)) is not None:
            panels.append(functools.partial(plots.draw_scores, scores, self.window.options.radius > 0))
        if variogram := self._source.compute_variogram(self.window, slice_indices):
            panels.append(functools.partial(plots.draw_variogram, *variogram))
        return panels
