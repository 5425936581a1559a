"""`dependence`: fitting a `Dependence` to labelled data."""

import functools
import warnings
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from xned.chunked.gather import apply_to_slices
from xned.chunked.reduce import compute_together
from xned.chunked.subsample import MAX_SUBSAMPLE_ROWS
from xned.covariance.likelihood import LikelihoodResult
from xned.covariance.local_scale import fit_local_scale
from xned.covariance.model import CovarianceModel
from xned.covariance.selection import PARAMETER_PENALTY
from xned.covariance.slices import DEFAULT_TERM_COUNT
from xned.diagnostics.conversion import build_dependence
from xned.diagnostics.lag_bins import (
    BIN_COUNT,
    LagBins,
    detect_correlation,
    detect_oscillation,
    lag_bins,
    select_informative_bins,
)
from xned.diagnostics.likelihood_fit import (
    FITTED_SHAPES,
    estimate_slices,
    find_better_family,
    fit_family,
    fit_structure,
    prefer_independence,
)
from xned.diagnostics.model import Dependence
from xned.diagnostics.pooling import PooledEstimates, estimate_pooled_slices
from xned.diagnostics.sample import (
    build_diagnostic_dataset,
    check_name_conflicts,
    compute_box_diagonal,
    read_pool,
    subtract_linear_trend,
)
from xned.diagnostics.scale_labels import label_local_scale
from xned.engine.compiling import Floats
from xned.engine.covariance import CAUCHY, GAUSSIAN, SPHERICAL
from xned.engine.metric import Metric, convert_chord_to_arc
from xned.engine.table import Table
from xned.errors import InputError, XnedWarning
from xned.labelled.aliases import DimsLike, VariablesLike
from xned.labelled.directions import check_not_direction
from xned.labelled.numbers import read_boolean_option
from xned.labelled.observations import Dims, Observations, read_observations
from xned.labelled.results import attach_unit, build_length_variable
from xned.labelled.settings import with_default_settings
from xned.labelled.space import get_metric_lengths
from xned.labelled.units import Unit

# The families that kriging does not try, because they change its predictions little.
_OTHER_FAMILIES = (SPHERICAL, 0.0), (GAUSSIAN, 0.0), *((CAUCHY, shape) for shape in FITTED_SHAPES[CAUCHY])
_MIN_INDEPENDENCE_COUNT = 50  # of observations: a test on fewer fails to reject independence for lack of power
_POOLED_TERM_COUNT = 4 * DEFAULT_TERM_COUNT  # replicates are pooled to gain precision
_RISING_MESSAGE = (
    "the variogram does not level off within the region, so only the model's short lags can be trusted. "
    "See `resolved`. Remove any trend with linear, or pool replicates."
)
_CYCLE_MESSAGE = (
    "the variogram rises and falls, as under a seasonal or daily cycle, and the model does not describe that. "
    "See `resolved`. Subtract the cycle first."
)


@with_default_settings
def dependence(
    data: xr.DataArray,
    on: VariablesLike,
    *,
    family: str | None = None,
    pool: DimsLike | None = None,
    anisotropy: bool | None = None,
    linear: VariablesLike | None = None,
    dim: DimsLike | None = None,
    sphere: bool | None = None,
) -> Dependence:
    """Fit a covariance model by restricted likelihood, as `krige` does. Lazy data are computed.

    The families, any anisotropy and the ratios of the ranges are chosen once. Each slice has its own variance, and
    its own nugget and range if they clearly differ from the others'. Data without dependence get a sill of zero.

    Parameters
    ----------
    on : str, DataArray, or a list of them
        The sites. Every dimension that they do not span is kept, and each of its slices has its own gaps.
    family : str, optional
        One of those of `Dependence`, for a model of one structure. By default, the family or the sum of
        structures that fits best.
    pool : str or list of str, optional
        Batch dimensions whose slices are replicates, and share one model.
    anisotropy : bool, optional
        Whether the range may differ with direction. By default it does only if the data show that.
    linear : str, DataArray, or a list of them, optional
        Covariates, classes or predictors on which each slice's mean depends linearly. The model is the residuals'.
    dim, sphere
        As for `regress`.

    Returns
    -------
    Dependence

    Warns
    -----
    XnedWarning
        If the variogram oscillates or does not level off within the region, so that the range cannot be told.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xned
    >>> noise = np.random.default_rng(0).normal(size=5019)
    >>> smooth = xr.DataArray(np.convolve(noise, np.ones(20), "valid"), coords={"x": np.arange(5000)})
    >>> model = smooth.ned.dependence("x", family="spherical")
    >>> model.decay, bool(15 < model.range < 35)
    ('geometric', True)
    """
    check_not_direction(data, "dependence")
    observations = read_observations(data, on, dim=dim, sphere=sphere, linear=linear)
    pooled_dims = read_pool(observations, pool)
    dims = tuple(name for name in observations.block_dims if name not in pooled_dims)
    check_name_conflicts(observations.batch_dims, "lag_bin")
    anisotropy = None if anisotropy is None else read_boolean_option(anisotropy, "anisotropy")
    result = _select_model(observations, family, anisotropy, _POOLED_TERM_COUNT if pooled_dims else DEFAULT_TERM_COUNT)
    shared_model = result.structure.candidate.build_model()
    bins = _compute_bins(observations, shared_model, pooled_dims)
    if not (bins.distance > 0).any():
        raise InputError(f"on={observations.space.names} has no two distinct sites with data. Check the selection.")

    estimate = functools.partial(estimate_pooled_slices, dims=dims) if pooled_dims else _estimate_separate_slices
    covariance, is_resolved, degrees_of_freedom = estimate(observations, result)
    covariance = _remove_spurious_sills(covariance, shared_model, bins)
    is_dependent, is_cyclic = covariance.sill > 0, detect_oscillation(bins)
    for message, mask in (_RISING_MESSAGE, is_dependent & ~is_resolved & ~is_cyclic), (_CYCLE_MESSAGE, is_cyclic):
        if mask.any():
            slices = f" in {mask.sum()} of {mask.size} slices" * bool(dims)
            warnings.warn(f"The range cannot be told from these data{slices}: {message}", XnedWarning, stacklevel=3)
    model = build_dependence(
        covariance, observations, dims, is_resolved & is_dependent & ~is_cyclic, degrees_of_freedom
    )
    model.variogram = _label_bins(bins, observations, dims)
    if local_scale := fit_local_scale(result):
        model.local_scale = label_local_scale(local_scale, observations.space)
    return model


def _select_model(
    observations: Observations, family: str | None, anisotropy: bool | None, term_count: int
) -> LikelihoodResult:
    """Fit the structure of `krige`, unless independence suffices or another family is clearly better."""
    options: dict[str, Any] = {"anisotropy": anisotropy, "term_count": term_count}
    result = fit_structure(observations, **options) if family is None else fit_family(observations, family, **options)
    if family is None and (better_family := find_better_family(result, _OTHER_FAMILIES, PARAMETER_PENALTY)):
        result = fit_structure(observations, better_family, **options)
    count = sum(replicate.site_count for replicate in result.replicates)
    return result if anisotropy or count < _MIN_INDEPENDENCE_COUNT else prefer_independence(result)


def _estimate_separate_slices(observations: Observations, result: LikelihoodResult) -> PooledEstimates:
    estimates = estimate_slices(observations, result)
    model = estimates.model.map_slices(np.ravel)
    return PooledEstimates(model, estimates.is_resolved.ravel(), estimates.effective_degrees_of_freedom.ravel())


def _remove_spurious_sills(model: CovarianceModel, shared_model: CovarianceModel, bins: LagBins) -> CovarianceModel:
    """Make those slices independent that reject `shared_model` and show no correlation of their own."""
    has_own_range = ~np.isclose(model.components[0].range, shared_model.components[0].range, rtol=1e-2, atol=0)
    is_independent = has_own_range & (model.sill > 0) & ~detect_correlation(bins)
    variance = np.nansum(bins.count * bins.semivariance, axis=-1) / np.maximum(bins.count.sum(axis=-1), 1)
    components = tuple(replace(c, sill=np.where(is_independent, 0.0, c.sill)) for c in model.components)
    return CovarianceModel(components, np.where(is_independent, variance, model.nugget))


def _compute_block_bins(sample: Table, matrix: Floats, max_lag: float | None) -> Floats:
    """Return the fields of the `LagBins` of the distances ``|matrix @ lag|``, as (outputs, slices, groups)."""
    metric = Metric(matrix.diagonal().copy(), False)
    if np.count_nonzero(matrix) > len(matrix):
        columns = (sum(factor * x for factor, x in zip(row, sample.coordinates, strict=True)) for row in matrix)
        sample, metric = sample._replace(coordinates=tuple(columns)), Metric(np.ones(len(matrix)), False)
    return np.moveaxis(np.stack(lag_bins(sample, metric, max_lag)), -1, 1).reshape(-1, *sample.shape[:2])


def _compute_bins(observations: Observations, model: CovarianceModel, pooled_dims: Dims) -> LagBins:
    """Return (slices, bins) of the residuals, in the metric of the longest structure and lengths of the first axis."""
    structures = [component for component in model.components if component.metric.scale.all()]
    longest = max(structures, key=lambda component: component.range * get_metric_lengths(component.metric)[0])
    # Replicates need the same bins, which must span the region in its most stretched direction.
    ratio = longest.anisotropy.ratio if longest.anisotropy else 1.0
    max_lag = compute_box_diagonal(observations, longest.metric) / ratio if pooled_dims else None
    function = functools.partial(_compute_block_bins, matrix=longest.scaling_matrix, max_lag=max_lag)
    blocks = subtract_linear_trend(observations).build_blocks()
    (outputs,) = compute_together(
        apply_to_slices(blocks, function, len(LagBins._fields) * BIN_COUNT, MAX_SUBSAMPLE_ROWS)
    )
    bins = LagBins(*np.moveaxis(outputs.reshape(-1, BIN_COUNT, *outputs.shape[1:]), 1, -1))
    if pooled_dims:
        bins = bins.pool_replicates(tuple(map(observations.block_dims.index, pooled_dims)))
    bins = LagBins(*(field.reshape(-1, BIN_COUNT) for field in bins))
    return bins._replace(distance=bins.distance * get_metric_lengths(longest.metric)[0])


def _label_bins(bins: LagBins, observations: Observations, dims: Dims) -> xr.Dataset:
    """Label the bins of distinct sites, without the longest lags."""
    is_shown = select_informative_bins(bins)
    is_used, shape = is_shown.any(axis=0), [observations.data.sizes[name] for name in dims]

    def label_field(field: Floats, fill_value: float = np.nan) -> xr.Variable:
        return xr.Variable((*dims, "lag_bin"), np.where(is_shown, field, fill_value)[:, is_used].reshape(*shape, -1))

    space, unit = observations.space, observations.unit
    distance = label_field(convert_chord_to_arc(bins.distance) if space.sphere else bins.distance)
    variables = {
        "semivariance": attach_unit(label_field(bins.semivariance), unit.get_squared_unit(), "semivariance"),
        "count": attach_unit(label_field(bins.count, 0).astype(np.int64), Unit(), "number of pairs"),
        "distance": build_length_variable(distance, space.axes[0], unit, "distance"),
    }
    coords: dict[Hashable, xr.Variable] = {"lag_bin": xr.Variable("lag_bin", np.arange(is_used.sum()))}
    return build_diagnostic_dataset("variogram", observations.data, variables, coords)
