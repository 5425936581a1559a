"""`SparseEstimator`: a local polynomial in a few indices, whose targets are predictors."""

import functools
from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from xned.chunked.local import Operation
from xned.chunked.reduce import compute_together
from xned.diagnostics.model import Dependence
from xned.engine.compiling import Floats
from xned.engine.table import Table
from xned.errors import InputError
from xned.fits.bound_methods import BoundRequest, ErrorBound
from xned.fits.distribution import Distribution, merge_distributions
from xned.fits.estimator import (
    EstimatorSettings,
    GridOptions,
    LabelledLengths,
    MaxDistance,
    Panel,
    Slope,
)
from xned.fits.folds import Folds, check_folds
from xned.labelled.aliases import ChunksLike, TargetsLike
from xned.labelled.location import read_location
from xned.labelled.results import select_coords
from xned.labelled.sample import Sample
from xned.labelled.targets import Targets, build_observation_targets
from xned.regression import operations
from xned.regression.bernstein import compute_local_bound
from xned.regression.error_source import ErrorSource
from xned.regression.estimator import LocalPolynomialEstimator
from xned.sparse import resampling, uncertainty
from xned.sparse.inflation import assign_serial_folds
from xned.sparse.problem import Problem

_MAX_FOLD_COUNT = 10  # in validation, where each fold is a search of its own
_MAX_LISTED_VARIABLES = 12  # in the repr
_SLOPE_WIDENING = 1.5  # a wider window reduces the slopes' variance, and supports them at the data's boundary


class SparseEstimator:
    """The estimator of a `SparseFit`. `is_used` restricts it to a subset of the distinct observations."""

    def __init__(self, problem: Problem, is_used: np.ndarray | None = None) -> None:
        self.problem = problem
        self._is_used = np.ones(len(problem.rows.values), bool) if is_used is None else is_used
        self.projection, sample, window = problem.select_model(self._is_used)
        self.observations = sample.observations
        location = read_location(sample.observations, problem.location, default_to_row_index=True)
        self._source = ErrorSource(sample, location, problem.dependence)
        self._inner = LocalPolynomialEstimator(sample, window, self._source)

    def get_settings(self) -> EstimatorSettings:
        return self._inner.get_settings()

    def get_dependence(self) -> Dependence:
        return self._inner.get_dependence()

    def get_repr_fields(self) -> dict[str, str]:
        problem, projection, dimension = self.problem, self.projection, len(self.projection.weights)
        names = problem.predictors.format_labels(projection.variables)
        listed = "; ".join(names[:_MAX_LISTED_VARIABLES] + ["..."] * (len(names) > _MAX_LISTED_VARIABLES))
        fields = self._inner.get_repr_fields() | {"on": "", "linear": ""}
        if projection.is_linear or not dimension:
            fields |= {"model": "a straight line" if dimension else "the mean", "window": ""}
        default_folds = "blocks of consecutive rows" if projection.is_serial else "loo"
        return {
            "data": fields["data"],
            "selected": f"{len(names)} of {np.prod(problem.predictors.shape)}" + f": {listed}" * bool(names),
            "dimension": str(dimension),
            **fields,
            "chosen by": str(problem.select) if isinstance(problem.select, Folds) else default_folds,
        }

    def explain_unsupported(self, member: str) -> str:
        return self._inner.explain_unsupported(member)

    def read_targets(self, targets: TargetsLike | None, indexers: Mapping[str, object]) -> Targets:
        if targets is None or isinstance(targets, dict):
            return self._inner.read_targets(targets, indexers)
        if indexers:
            raise InputError(f"{next(iter(indexers))!r} is not an option, and the predictors are given. Remove it.")
        indices = self.problem.predictors.compute_indices(self.projection, targets)
        assert isinstance(targets, xr.DataArray)
        table, dims = Table(indices, indices * self.projection.is_linear), indices[0].dims
        return Targets(table, dims, select_coords(targets, dims), dims, source=targets)

    def compute_mask(
        self, targets: Targets, max_distance: MaxDistance, chunks: ChunksLike | None
    ) -> xr.Variable | None:
        if max_distance is None and self.projection.is_linear:  # the search found a line, which holds beyond the data
            return None
        return self._inner.compute_mask(replace(targets, source=None), max_distance, chunks)

    def compute_scales(self) -> LabelledLengths:
        return self._inner.compute_scales()

    def build_grid(
        self, options: GridOptions, max_distance: MaxDistance, chunks: ChunksLike | None
    ) -> tuple[Targets, xr.Variable | None]:
        """A straight line's covariate is its index, and so is known between the observations."""
        observations, window = self.observations, self._inner.window
        sample = Sample.from_observations(
            observations.replace_coordinates(observations.space, observations.table.coordinates)
        )
        window = window._replace(options=window.options._replace(covariates=0))
        nodes, mask = LocalPolynomialEstimator(sample, window, self._source).build_grid(options, max_distance, chunks)
        table = nodes.table._replace(covariates=nodes.table.coordinates * self.projection.is_linear)
        return replace(nodes, table=table), mask

    def compute_estimate(self, targets: Targets, chunks: ChunksLike | None = None) -> xr.Variable:
        if self._is_penalized:
            return self._fit_with_penalty(targets, chunks)[0]
        return self._inner.compute_estimate(targets, chunks)

    def compute_distribution(self, targets: Targets, *, with_noise: bool, chunks: ChunksLike | None) -> Distribution:
        distribution = self._compute_given_selection(targets, with_noise, chunks)
        return uncertainty.add_variance(distribution, self._selection_variance, with_noise)

    def compute_held_out_distribution(self, folds: Folds | None) -> Distribution:
        """Each fold's variables, directions and window are selected anew, without that fold, and taken as given."""
        problem, fold_numbers = self.problem, self._assign_folds(folds) % _MAX_FOLD_COUNT
        row_folds = problem.expand_to_rows(fold_numbers)
        parts = []
        for fold in np.unique(fold_numbers[~np.isnan(fold_numbers)]):
            estimator = SparseEstimator(problem, fold_numbers != fold)
            targets = build_observation_targets(estimator.observations)
            parts.append((row_folds == fold, estimator._compute_given_selection(targets, True, None)))
        return merge_distributions(parts)

    def compute_gradient(self, targets: Targets, chunks: ChunksLike | None) -> dict[str, Slope]:
        predictors, projection = self.problem.predictors, self.projection
        if not len(projection.weights):
            return {}
        slopes = self._inner.compute_gradient(targets, chunks)
        if self._is_penalized:
            pairs = zip(slopes.items(), self._fit_with_penalty(targets, chunks)[1:], strict=True)
            slopes = {name: Slope(values, slope.unit) for (name, slope), values in pairs}
        along_indices, unit = (
            [slope.values for slope in slopes.values()],
            self.observations.unit.divide_by(predictors.unit),
        )
        for name, weights in zip(predictors.format_labels(projection.variables), projection.weights.T, strict=True):
            terms = [slope * weight for slope, weight in zip(along_indices, weights, strict=True)]
            slopes[name] = Slope(sum(terms[1:], terms[0]), unit)
        return slopes

    def compute_error_bound(
        self, targets: Targets, request: BoundRequest, chunks: ChunksLike | None
    ) -> tuple[ErrorBound[xr.Variable], bool]:
        if self._is_penalized:
            raise InputError("bernstein needs the unpenalised fit. Fit again with inner_strength=0.")
        source = self._source
        return compute_local_bound(source.sample, source.location, self._inner.window, targets, request, chunks)[
            0
        ], False

    def build_panels(self, slice_indices: Mapping[Hashable, int]) -> list[Panel]:
        return self._inner.build_panels(slice_indices)

    @functools.cached_property
    def resampled_estimators(self) -> list[SparseEstimator]:
        masks = resampling.draw_subsamples(self._assign_folds(None), self.problem.search_options.seed)
        return [SparseEstimator(self.problem, mask) for mask in masks]

    def _assign_folds(self, folds: Folds | None) -> Floats:
        """By default, the folds that the fit was selected by."""
        if folds is not None:
            return self.problem.assign_folds(check_folds(folds, "folds"), "folds")
        if self.projection.is_serial:
            return assign_serial_folds(self.problem.rows.positions)
        return self.problem.assign_folds(self.problem.select, "folds")

    @property
    def _is_penalized(self) -> bool:
        return bool(self.problem.final_fit.strength and self._inner.window.options.degree)

    def _fit_with_penalty(self, targets: Targets, chunks: ChunksLike | None) -> list[xr.Variable]:
        operation = Operation(self.problem.final_fit, 1 + len(self.projection.weights))
        return self._inner.sample.apply_operation(operation, targets, self._inner.get_smoother(), chunks)

    def _compute_given_selection(self, targets: Targets, with_noise: bool, chunks: ChunksLike | None) -> Distribution:
        distribution = self._inner.compute_distribution(targets, with_noise=with_noise, chunks=chunks)
        if self._is_penalized:  # the limits also span those of the unpenalised fit, which has less bias
            estimate = self.compute_estimate(targets, chunks)
            shifted = distribution.add_offset(estimate - distribution.estimate)
            unshifted = [] if with_noise else distribution.candidates
            distribution = replace(shifted, estimate=estimate, candidates=[*shifted.candidates, *unshifted])
        has_variables = targets.are_observations or isinstance(targets.source, xr.DataArray)
        if not (len(self.projection.complement_weights) and has_variables):
            return distribution
        complement, slopes = self._compute_sensitivity(targets, chunks)
        variance = uncertainty.compute_direction_variance(complement, slopes, self._perturbation_covariance)
        return uncertainty.add_variance(distribution, variance, with_noise)

    def _estimate_distinct_rows(self) -> Floats:
        return self.problem.select_distinct_rows(self.compute_estimate(build_observation_targets(self.observations)))

    @functools.cached_property
    def _selection_variance(self) -> float:
        """One number for all targets, since these need not hold the variables that other searches select."""
        stderr = self._compute_given_selection(build_observation_targets(self.observations), False, None).stderr
        estimates = np.array([estimator._estimate_distinct_rows() for estimator in self.resampled_estimators])
        return resampling.estimate_selection_variance(
            estimates - self._estimate_distinct_rows(),
            np.array([estimator._is_used.mean() for estimator in self.resampled_estimators]),
            self.problem.select_distinct_rows(stderr) ** 2,
        )

    def _compute_sensitivity(
        self, targets: Targets, chunks: ChunksLike | None = None
    ) -> tuple[xr.Variable, list[xr.Variable]]:
        """What the indices leave out of the selected variables at the targets, and the slopes there."""
        projection, sample, options = self.projection, self._inner.sample, self._inner.window.options
        complement = self.problem.predictors.compute_combinations(
            projection, projection.complement_weights, targets.source
        )
        if projection.is_linear:
            return complement, list(sample.slopes)
        wider = options._replace(
            degree=1, radius=_SLOPE_WIDENING * options.radius, neighbors=2 + len(projection.weights)
        )
        slopes = sample.apply_operation(operations.build_slope_operation(wider), targets, wider, chunks)
        return complement, [slope.fillna(0.0) for slope in slopes]

    @functools.cached_property
    def _perturbation_covariance(self) -> Floats:
        targets = build_observation_targets(self.observations)
        complement, slopes = self._compute_sensitivity(targets)
        variables = compute_together(
            self.observations.table.values[0] - self.compute_estimate(targets), complement, *slopes
        )
        residuals, row_complement, *row_slopes = map(self.problem.select_distinct_rows, variables)
        is_valid = self._is_used & ~np.isnan(residuals)
        covariance = uncertainty.estimate_perturbation_covariance(
            row_complement[is_valid], [slope[is_valid] for slope in row_slopes], residuals[is_valid]
        )
        return self.projection.inflation * covariance
