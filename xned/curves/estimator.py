"""`CurveEstimator`: the estimator behind `regress_curves`."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import xarray as xr

from xned.bounds.amounts import convert_amount
from xned.bounds.residuals import check_observations
from xned.chunked.aliases import Array, MaybeDelayed
from xned.chunked.reduce import compute_together
from xned.curves import asymptotics, uncertainty
from xned.curves.bounds import bound_batch
from xned.curves.embedding import format_metric
from xned.curves.plot import build_curve_panels
from xned.curves.predictors import CurvePredictors, flatten_columns
from xned.curves.selection import Candidate, get_min_curve_count
from xned.curves.support import Support, get_nearest_distances, measure_support
from xned.curves.training_curves import EmbeddedCurves, HoldOutRule
from xned.curves.uncertainty import flatten_rows
from xned.diagnostics.model import Dependence
from xned.engine.compiling import Floats
from xned.engine.curves.fitting import DISTANCE, SCORES, CloudSmoother
from xned.engine.metric import convert_to_cartesian
from xned.engine.table import Table
from xned.errors import InputError
from xned.fits import summary, validation
from xned.fits.bound_methods import BoundRequest, ErrorBound
from xned.fits.distribution import Distribution, LocationScale, StudentErrors, compute_effective_size, label_errors
from xned.fits.error_model import DependenceLike, label_slices
from xned.fits.estimator import EstimatorSettings, MaxDistance, Panel
from xned.fits.folds import Folds
from xned.labelled.aliases import ChunksLike, TargetsLike
from xned.labelled.axes import Axis
from xned.labelled.lengths import read_length
from xned.labelled.location import Location
from xned.labelled.results import attach_unit, build_data_array, merge_coords, select_coords
from xned.labelled.sample import read_axis_chunks
from xned.labelled.targets import Targets, build_observation_targets, check_result_size
from xned.labelled.units import Unit
from xned.regression.bernstein import check_not_robust
from xned.regression.robust import compute_robustness

_CURVES_PER_TASK = 2048  # their distances to the training curves take tens of milliseconds
_NARROW_RADIUS, _NARROW_COUNT_DIVISOR = 0.7, 3  # either about halves the bias


class CurveChoice(NamedTuple):
    metric: Any
    smoother: CloudSmoother
    candidates: Sequence[Candidate] = ()
    criterion: str = ""


class ErrorOptions(NamedTuple):
    location: Location
    dependence: DependenceLike


def read_distance(value: object, unit: Unit, argument: str) -> float:
    """A distance between curves, in the metric's unit."""
    number = Axis(("the distance between curves",), ({},), unit).convert_length(read_length(value, argument))
    if number is None:
        raise InputError(f"{argument}={value!r} is not a distance between these curves. Give a bare number.")
    return number


def _apply_to_block(
    embedded: EmbeddedCurves,
    *targets: np.ndarray,
    function: Callable[..., Floats],
    output_count: int,
    window: CloudSmoother,
    is_held_out: bool,
) -> Floats:
    """`targets` are the columns of new predictors; or else a column of row numbers, and any folds of all rows."""
    training_set = embedded.training_curves
    function = functools.partial(function, training_set=training_set)
    if targets[0].dtype.kind == "f":
        return embedded.evaluate_at_curves(function, output_count, window, training_set.resample_curves(*targets))
    rows = np.searchsorted(training_set.rows, targets[0][:, 0]).clip(None, len(training_set.rows) - 1)
    is_valid = training_set.rows[rows] == targets[0][:, 0]
    out = np.full((output_count, len(training_set.values), len(rows)), np.nan)
    if is_held_out:
        separation = HoldOutRule(targets[1][training_set.rows] if len(targets) > 1 else None)
        out[..., is_valid] = embedded.evaluate_held_out(function, output_count, window, rows[is_valid], separation)
    else:
        out[..., is_valid] = embedded.evaluate_at_curves(
            function, output_count, window, training_set.curves[rows[is_valid]]
        )
    return out


class CurveEstimator:
    def __init__(
        self,
        curves: CurvePredictors,
        embedded: MaybeDelayed[EmbeddedCurves],
        choice: CurveChoice,
        errors: ErrorOptions,
        is_lazy: bool,
    ) -> None:
        self.observations = errors.location.sites  # so that blocks of folds lie along the location
        self.choice, self.distance_unit = choice, curves.get_distance_unit(choice.metric)
        self._curves, self._embedded, self._error_options, self._is_lazy = curves, embedded, errors, is_lazy

    def get_settings(self) -> EstimatorSettings:
        if not (radius := self.choice.smoother.radius):
            return EstimatorSettings(None, self.choice.smoother.neighbors, self._label_scores())
        bandwidth = build_data_array(
            attach_unit(xr.Variable((), radius), self.distance_unit), xr.Coordinates(), "bandwidth"
        )
        return EstimatorSettings(bandwidth, None, self._label_scores())

    def get_dependence(self) -> Dependence:
        given = self._error_options.dependence
        return given if isinstance(given, Dependence) else self._analysis.dependence

    def get_repr_fields(self) -> dict[str, str]:
        smoother, bandwidth = self.choice.smoother, self.get_settings().bandwidth
        local_models = {
            DISTANCE: "linear in the distance" + f", ridge {smoother.ridge:g}" * (smoother.ridge > 0),
            SCORES: f"linear in {smoother.components} scores",
        }
        return summary.describe_observations(self.observations) | {
            "on": self._curves.describe_curves(),
            "linear": ", ".join(dict.fromkeys(axis.names[0] for axis in self._curves.covariates)),
            "metric": format_metric(self.choice.metric),
            "model": f"functional linear model in {smoother.components} scores"
            + ", with a ridge" * (smoother.ridge > 0)
            if smoother.is_global
            else f"local {local_models.get(smoother.local, smoother.local)}, {smoother.kernel} kernel",
            "robust": str(smoother.robust or ""),
            "window": f"{smoother.neighbors} neighbors"
            if bandwidth is None
            else f"bandwidth {summary.format_lengths(bandwidth)}",
            "chosen by": self.choice.criterion,
            **summary.describe_errors(self._error_options.location, self._error_options.dependence),
        }

    def explain_unsupported(self, member: str) -> str:
        return f"A fit on curves has no {member}, since curves have no coordinates. Pass curves to predict or interval."

    def read_targets(self, targets: TargetsLike | None, indexers: Mapping[str, object]) -> Targets:
        data, batch_dims = self.observations.data, self.observations.batch_dims
        if targets is None and not indexers:
            return build_observation_targets(self.observations)
        columns, dims, coords = self._curves.read_target_columns(targets, indexers)
        if clashes := set(dims) & set(batch_dims):
            raise InputError(f"targets vary along {clashes.pop()!r}, which is a batch dimension of the fit. Rename it.")
        coords = merge_coords(coords, select_coords(data, batch_dims, without=dims))
        return Targets(Table(tuple(columns)), dims, coords, (*batch_dims, *dims))

    def compute_mask(
        self, targets: Targets, max_distance: MaxDistance, chunks: ChunksLike | None
    ) -> xr.Variable | None:
        if max_distance is None or max_distance is False:
            return None
        limit = read_distance(max_distance, self.distance_unit, "max_distance")
        return self.compute_nearest_distances(targets, chunks) <= limit

    def compute_nearest_distances(self, targets: Targets, chunks: ChunksLike | None) -> xr.Variable:
        return self._apply_function(get_nearest_distances, 1, CloudSmoother("uniform", neighbors=1), targets, chunks)[0]

    def compute_estimate(self, targets: Targets, chunks: ChunksLike | None = None) -> xr.Variable:
        return self._estimate_windows(targets, self.choice.smoother, 1, chunks)[0]

    def compute_distribution(
        self, targets: Targets, *, with_noise: bool, chunks: ChunksLike | None, is_held_out: bool = False
    ) -> Distribution:
        smoother, analysis, batch_dims = self.choice.smoother, self._analysis, self.observations.batch_dims
        estimate, _, squared_weights, variance = self._estimate_windows(targets, smoother, 4, chunks, is_held_out)
        error_variance = label_slices(analysis.errors.variance, self.observations, batch_dims)
        n_eff = compute_effective_size(variance, error_variance, squared_weights)
        extrapolation_variance = (
            0.0 if targets.are_observations else self._compute_extrapolation_variance(targets, chunks)
        )
        variance = variance + extrapolation_variance
        if with_noise:
            stderr = (variance + error_variance) ** 0.5
            held_out_errors = analysis.held_out_errors.reshape(*error_variance.shape, analysis.held_out_errors.shape[1])
            candidate = LocationScale(estimate, stderr, label_errors(held_out_errors, batch_dims))
            return Distribution(estimate, stderr, n_eff, [candidate])

        # A band also spans that of a narrower fit, whose bias is small beside its noise.
        count = min(
            max(smoother.neighbors // _NARROW_COUNT_DIVISOR, get_min_curve_count(smoother)),
            smoother.neighbors or np.inf,
        )
        narrow = smoother._replace(radius=_NARROW_RADIUS * smoother.radius, neighbors=int(count))
        narrow_estimate, _, _, narrow_variance = self._estimate_windows(targets, narrow, 4, chunks)
        errors = StudentErrors(label_slices(analysis.errors.model.degrees_of_freedom, self.observations, batch_dims))
        candidates = (
            LocationScale(estimate, variance**0.5, errors),
            LocationScale(narrow_estimate, (narrow_variance + extrapolation_variance) ** 0.5, errors),
        )
        return Distribution(estimate, variance**0.5, n_eff, candidates)

    def compute_held_out_distribution(self, folds: Folds | None) -> Distribution:
        targets, _ = validation.build_held_out_targets(self.observations, folds)
        return self.compute_distribution(targets, with_noise=True, chunks=None, is_held_out=True)

    def compute_error_bound(
        self, targets: Targets, request: BoundRequest, chunks: ChunksLike | None
    ) -> tuple[ErrorBound[xr.Variable], bool]:
        smoother, sites = self.choice.smoother, self.observations
        check_not_robust(smoother.robust)
        if request.max_curvature is not None:
            raise InputError(
                "max_curvature needs a fit that reproduces planes, which no fit on curves does. Give max_gradient, "
                "the largest change of the mean for each unit of the metric."
            )
        max_gradient = 0.0
        if request.max_gradient is not None:
            max_gradient = convert_amount(
                request.max_gradient, sites.unit.divide_by(self.distance_unit), "max_gradient"
            )
        field = request.build_field(sites)
        columns = compute_together(*(flatten_rows(column, sites) for column in sites.table.coordinates))
        function = functools.partial(
            bound_batch,
            smoother=smoother,
            field=field,
            coordinates=np.stack(convert_to_cartesian(columns, sites.space.sphere)),
            request=request,
            max_gradient=max_gradient,
        )
        bound = ErrorBound(*self._apply_function(function, len(ErrorBound._fields), smoother, targets, chunks))
        zeros = check_observations(sites, field, request.value_range)
        reads_values = self.choice.candidates or getattr(self.choice.metric, "supervised", False)
        return bound._replace(estimate=bound.estimate + zeros), not reads_values

    def compute_robustness(self) -> xr.Variable:
        estimate, scales = self._estimate_windows(build_observation_targets(self.observations), self.choice.smoother, 2)
        assert self.choice.smoother.robust is not None
        return compute_robustness(self.observations, estimate, scales, self.choice.smoother.robust)

    def compute_asymptotics(self, targets: Targets) -> dict[str, tuple[xr.Variable, Unit]]:
        smoother, unit = self.choice.smoother, self.observations.unit
        if smoother.regressor_count or smoother.ridge or smoother.robust:
            raise InputError(
                "asymptotics do not cover this fit. Give local='constant' or 'distance', without linear or robust."
            )
        errors = self._analysis.errors
        shared = asymptotics.compute_shared_variances(errors, self._in_memory.training_curves)
        function = functools.partial(
            asymptotics.compute_leading_terms, smoother=smoother, total=errors.variance, shared=shared
        )
        terms = self._apply_function(
            function, len(asymptotics.OUTPUTS), asymptotics.build_pilot_window(smoother), targets
        )
        units = unit.get_difference_unit(), unit.get_squared_unit(), self.distance_unit, Unit(), Unit()
        return dict(zip(asymptotics.OUTPUTS, zip(terms, units, strict=True), strict=True))

    def build_panels(self, slice_indices: Mapping[Hashable, int]) -> list[Panel]:
        choice, scores = self.choice, self._label_scores()
        (held_out,) = self._estimate_windows(
            build_observation_targets(self.observations), choice.smoother, 1, is_held_out=True
        )
        if scores is not None:
            models = [(c.metric, c.smoother._replace(radius=0.0, neighbors=0)) for c in choice.candidates]
            selected = choice.metric, choice.smoother._replace(radius=0.0, neighbors=0)
            scores = scores[[model == selected for model in models]]
        training_set = self._in_memory.training_curves
        return build_curve_panels(
            self.observations, self._curves.curves[0], training_set, held_out, scores, slice_indices
        )

    def _compute_extrapolation_variance(self, targets: Targets, chunks: ChunksLike | None) -> xr.Variable:
        limit, slopes = self._support
        excess = (self.compute_nearest_distances(targets, chunks) - limit).clip(0)
        return (excess * label_slices(slopes[:, None], self.observations, self.observations.batch_dims)) ** 2

    @functools.cached_property
    def _support(self) -> Support:
        return measure_support(self._in_memory)

    def _label_scores(self) -> xr.DataArray | None:
        if not (candidates := self.choice.candidates):
            return None
        smoothers = [candidate.smoother for candidate in candidates]
        columns = {
            "metric": [format_metric(candidate.metric) for candidate in candidates],
            **{key: [getattr(smoother, key) for smoother in smoothers] for key in ("local", "components", "ridge")},
            "neighbors": [np.nan if smoother.radius else float(smoother.neighbors) for smoother in smoothers],
            "bandwidth": [smoother.radius or np.nan for smoother in smoothers],
        }
        scores = xr.Variable("candidate", [candidate.score for candidate in candidates])
        coords = xr.Coordinates({name: xr.Variable("candidate", column) for name, column in columns.items()})
        labelled = summary.label_scores(scores, self.observations.unit, bool(self.choice.smoother.robust))
        return build_data_array(labelled, coords, "score")

    @functools.cached_property
    def _in_memory(self) -> EmbeddedCurves:
        return compute_together(self._embedded)[0]

    @functools.cached_property
    def _analysis(self) -> uncertainty.ResidualAnalysis:
        return uncertainty.analyze_residuals(
            self._in_memory, self.choice.smoother, self.observations, self._error_options.dependence
        )

    def _estimate_windows(
        self,
        targets: Targets,
        smoother: CloudSmoother,
        output_count: int,
        chunks: ChunksLike | None = None,
        is_held_out: bool = False,
    ) -> list[xr.Variable]:
        """The first `output_count` fields of `WindowEstimates`."""
        errors = self._analysis.errors if output_count == len(uncertainty.WindowEstimates._fields) else None
        function = functools.partial(
            uncertainty.estimate_batch, smoother=smoother, output_count=output_count, errors=errors
        )
        return self._apply_function(function, output_count, smoother, targets, chunks, is_held_out)

    def _apply_function(
        self,
        function: Callable[..., Floats],
        output_count: int,
        window: CloudSmoother,
        targets: Targets,
        chunks: ChunksLike | None = None,
        is_held_out: bool = False,
    ) -> list[xr.Variable]:
        """Each output of ``function(batch, library)``, on the batch dimensions and the targets'."""
        observations = self.observations
        dims, sizes = (*observations.batch_dims, *targets.dims), dict(observations.data.sizes)
        if targets.are_observations:
            columns: list[Array] = [np.arange(observations.row_count)[:, None]]
        else:
            sizes |= {dim: size for column in targets.table.coordinates for dim, size in column.sizes.items()}
            columns = flatten_columns(targets.table.coordinates, targets.dims)
        folds, shape = [flatten_rows(column, observations) for column in targets.table.folds], [sizes[d] for d in dims]
        slice_count = prod(shape[: len(observations.batch_dims)])
        is_lazy = self._is_lazy or chunks is not None or any(map(dask.is_dask_collection, [*columns, *folds]))
        check_result_size(len(columns[0]), output_count * slice_count, is_lazy)
        block_function = functools.partial(
            _apply_to_block, function=function, output_count=output_count, window=window, is_held_out=is_held_out
        )
        if not is_lazy:
            result = block_function(self._in_memory, *map(np.asarray, columns + folds)).reshape(output_count, *shape)
        elif 0 in shape:
            result = da.empty((output_count, *shape))
        else:
            row_chunks = columns[0].chunks[0] if isinstance(columns[0], da.Array) else _CURVES_PER_TASK
            operands = [
                (dask.delayed(self._embedded, pure=True, traverse=False), None),
                *(
                    (da.asarray(c).rechunk((row_chunks if len(c) > 1 else 1, -1)), ("t", f"l{i}"))
                    for i, c in enumerate(columns)
                ),
                *((da.asarray(column), "r") for column in folds),
            ]
            new_axes = {"o": output_count, "s": slice_count}
            result = da.blockwise(
                block_function, "ost", *sum(operands, ()), new_axes=new_axes, concatenate=True, meta=np.empty((0, 0, 0))
            ).reshape(output_count, *shape)
            result = result.rechunk(
                {1 + axis: size for axis, size in (read_axis_chunks(chunks, dims, targets.dims) or {}).items()}
            )
        return [xr.Variable(dims, result[output, ...]) for output in range(output_count)]
