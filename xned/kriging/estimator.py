"""`KrigingEstimator`: the estimator behind `krige`. It treats a fitted and a given `Dependence` alike."""

import functools
from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from xned.chunked.aliases import MaybeDelayed
from xned.chunked.local import Operation
from xned.chunked.reduce import call_or_delay, compute_together
from xned.covariance.local_scale import LocalScale
from xned.diagnostics.conversion import build_degrees_of_freedom, build_local_scale
from xned.diagnostics.model import Dependence
from xned.engine.compiling import Floats
from xned.engine.covariance import FAMILIES
from xned.engine.local.smoother import Smoother
from xned.engine.metric import Metric, convert_to_cartesian
from xned.engine.search.neighbors import LEAVE_NONE_OUT
from xned.fits import summary, validation
from xned.fits.distribution import Distribution, LocationScale, StudentErrors
from xned.fits.error_model import ErrorModel, apply_with_model, label_slices
from xned.fits.estimator import CoordinateEstimator, EstimatorSettings, LabelledLengths, Panel
from xned.fits.folds import Folds
from xned.kriging.block import BlockOptions, krige_block
from xned.kriging.model_fitting import fit_dependence
from xned.kriging.options import KrigingOptions
from xned.kriging.search_metric import build_search_metric, find_search_anisotropy, list_aligned_axes
from xned.kriging.sites import SiteLayout
from xned.labelled.aliases import ChunksLike
from xned.labelled.observations import Observations
from xned.labelled.results import build_labelled_lengths
from xned.labelled.sample import Sample
from xned.labelled.space import get_metric_lengths
from xned.labelled.targets import Targets

_DEFAULT_NEIGHBOR_COUNT = 32
_DEFAULT_EXACT_SITE_COUNT = 1000  # up to here, one system for all targets is about as fast as neighborhoods
_MAX_WHOLE_SLICE_ROWS = 1 << 22  # longer lazy slices are kriged in tiles, each about its own mean
_HALO_SITE_COUNT = 4096  # around each target of a tile, which holds all but the farthest sectors

_EXPLANATIONS = {
    "gradient": "gradient is not defined for kriging, because most fields are too rough to have slopes at a point. Use "
    "regress(...).gradient() for the slopes of the trend, or grid(...).differentiate(...) for those of the map.",
    "bernstein": "bernstein bounds the noise in an estimate of a fixed mean, but kriging predicts a random field. Use "
    "interval for the field, or regress(...).bernstein for the mean.",
}


def _build_smoother(metric: Metric, neighbor_count: int, covariate_count: int, leave_out: int) -> Smoother:
    return Smoother(metric, neighbors=neighbor_count, covariates=covariate_count, leave_out=leave_out)


def _merge_row_chunks(sample: Sample) -> Sample:
    """Return `sample` with each slice in one chunk, so that a task can estimate its mean and reach across its gaps."""
    observations = sample.observations
    if observations.row_count > _MAX_WHOLE_SLICE_ROWS:
        return sample

    def merge_chunks(column: xr.Variable) -> xr.Variable:
        if all(len(column.chunksizes.get(dim, [0])) == 1 for dim in observations.sample_dims):
            return column
        return column.chunk({dim: -1 if dim in observations.sample_dims else "auto" for dim in column.dims})

    is_lazy = any(column.chunks for column in sample.table.columns)
    return replace(sample, table=sample.table.map_columns(merge_chunks)) if is_lazy else sample


def _compute_scale_factors(*coordinates: Floats, local_scale: LocalScale, sphere: bool) -> Floats:
    return local_scale.compute_factors(np.array(np.broadcast_arrays(*convert_to_cartesian(coordinates, sphere)), float))


class KrigingEstimator(CoordinateEstimator):
    def __init__(self, observations: Observations, dependence: Dependence, options: KrigingOptions) -> None:
        super().__init__(Sample.from_observations(observations))
        self._dependence, self._options = dependence, options
        error_model = ErrorModel.from_dependence(dependence, observations, *observations.split_batch_dims())
        degrees_of_freedom = build_degrees_of_freedom(dependence, observations, observations.block_dims)
        shape = error_model.covariance.nugget.shape
        self.error_model = replace(error_model, degrees_of_freedom=degrees_of_freedom.reshape(shape))
        self._local_scale = build_local_scale(dependence, observations)

        self._neighbor_count = count = options.neighbor_count or min(_DEFAULT_NEIGHBOR_COUNT, observations.row_count)
        self._max_exact_site_count = (
            max(count, min(2 * count, 128)) if options.neighbor_count else _DEFAULT_EXACT_SITE_COUNT
        )
        correlation = error_model.covariance.compute_correlation_model()
        self._metric = build_search_metric(correlation, observations, count)
        self._layout = SiteLayout(
            find_search_anisotropy(correlation),
            observations.space.plane,
            dependence.is_estimated,
            list_aligned_axes(correlation),
        )
        extras = () if options.error_variance is None else (options.error_variance,)
        self._block_sample = _merge_row_chunks(self.sample.replace_fields(extras=extras))

    def get_smoother(self) -> MaybeDelayed[Smoother]:
        return call_or_delay(_build_smoother, self._metric, self._neighbor_count, 0, LEAVE_NONE_OUT)

    def get_settings(self) -> EstimatorSettings:
        return EstimatorSettings(None, self._neighbor_count, None, "field")

    def get_dependence(self) -> Dependence:
        return self._dependence

    def get_repr_fields(self) -> dict[str, str]:
        components = self.error_model.covariance.components
        families = " + ".join(FAMILIES[c.family] + f" (shape {c.shape:g})" * bool(c.shape) for c in components)
        kind = "kriging with external drift" if self.observations.covariates else "ordinary kriging"
        is_exact = self.observations.row_count <= self._max_exact_site_count
        is_given = isinstance(self._options.dependence, Dependence)
        return summary.describe_observations(self.observations) | {
            "model": f"{kind}, {'anisotropic ' * any(c.anisotropy for c in components)}{families} covariance"
            + ", with a local scale" * bool(self._local_scale),
            "window": "all sites" if is_exact else f"{self._neighbor_count} neighbors",
            "chosen by": "" if is_given else "restricted likelihood",
        }

    def explain_unsupported(self, member: str) -> str:
        return _EXPLANATIONS[member]

    def compute_scales(self) -> LabelledLengths:
        (metric,) = compute_together(self._metric)
        return build_labelled_lengths(
            get_metric_lengths(metric), self.observations.space, self.observations.unit, "scale"
        )

    def compute_local_scale(self, targets: Targets) -> xr.Variable | float:
        """Return the factor by which the standard error at each target differs from the stationary model's."""
        if self._local_scale is None:
            return 1.0
        options = {"local_scale": self._local_scale, "sphere": self.observations.space.sphere}
        return xr.apply_ufunc(
            _compute_scale_factors,
            *targets.table.coordinates,
            kwargs=options,
            dask="parallelized",
            output_dtypes=[float],
        )

    def compute_estimate(self, targets: Targets, chunks: ChunksLike | None = None) -> xr.Variable:
        return self._krige_targets(targets, chunks, LEAVE_NONE_OUT, with_variance=False)[0]

    def compute_distribution(
        self, targets: Targets, *, with_noise: bool, chunks: ChunksLike | None, leave_out: int = LEAVE_NONE_OUT
    ) -> Distribution:
        observations, covariance = self.observations, self.error_model.covariance
        estimate, relative_variance = self._krige_targets(targets, chunks, leave_out, with_variance=True)
        arrays = covariance.nugget, covariance.variance, self.error_model.degrees_of_freedom
        nugget, variance, degrees_of_freedom = (label_slices(a, observations, observations.block_dims) for a in arrays)
        factor = self.compute_local_scale(targets) ** 2
        field_variance, noise_variance = relative_variance * variance * factor, nugget * factor
        joint_sills = [component.sill for component in covariance.components if component.metric.scale.all()]
        if self._local_scale and 0 < len(joint_sills) < len(covariance.components):
            # Leave-one-out errors say nothing of what a whole cast or day shares, so that part is never scaled down.
            joint_sill = label_slices(np.sum(joint_sills, axis=0), observations, observations.block_dims)
            field_variance += (relative_variance * variance - joint_sill).clip(0) * xr.ufuncs.maximum(1 - factor, 0)
        if leave_out != LEAVE_NONE_OUT and self._options.error_variance is not None:
            noise_variance = noise_variance + self._options.error_variance
        stderr = (field_variance + noise_variance if with_noise else field_variance) ** 0.5
        candidate = LocationScale(estimate, stderr, StudentErrors(degrees_of_freedom))
        n_eff = 1 / relative_variance.clip(min=1e-12)
        return Distribution(estimate, stderr, n_eff, [candidate], noise_variance=noise_variance)

    def compute_held_out_distribution(self, folds: Folds | None) -> Distribution:
        targets, leave_out = validation.build_held_out_targets(self.observations, folds)
        return self.compute_distribution(targets, with_noise=True, chunks=None, leave_out=leave_out)

    def build_panels(self, slice_indices: Mapping[Hashable, int]) -> list[Panel]:
        return []

    def _krige_targets(
        self, targets: Targets, chunks: ChunksLike | None, leave_out: int, *, with_variance: bool
    ) -> list[xr.Variable]:
        """Return the estimate and, `with_variance`, its error variance over that of an observation."""
        sample, observations = self._block_sample, self.observations
        if targets.table.folds:
            sample = _merge_row_chunks(sample.replace_fields(folds=targets.table.folds))
        options = BlockOptions(self._layout, self._neighbor_count, self._max_exact_site_count, with_variance)
        operation = Operation(
            functools.partial(krige_block, options=options), 1 + with_variance, build_layout=self._layout.index_sites
        )
        smoother = call_or_delay(
            _build_smoother, self._metric, _HALO_SITE_COUNT, len(observations.covariates), leave_out
        )
        estimate, *others = apply_with_model(
            sample, operation, self.error_model.covariance, targets, smoother, chunks, observations.block_dims
        )
        return [estimate + sample.evaluate_trend(targets.table) if sample.slopes else estimate, *others]


def build_kriging_estimator(observations: Observations, options: KrigingOptions) -> KrigingEstimator:
    """Return the estimator for `observations`, with its covariance model fitted unless `options` gives one."""
    dependence = options.dependence
    if not isinstance(dependence, Dependence):
        dependence = fit_dependence(observations, dependence, options.error_variance)
    return KrigingEstimator(observations, dependence, options)
