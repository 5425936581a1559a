"""The mean of dependent observations, and its standard error."""

import functools
import warnings

import numpy as np
import xarray as xr

from xned.chunked.pairs import reduce_pairs
from xned.diagnostics.linear_model.averaging import Inference
from xned.diagnostics.linear_model.inference import compute_radius
from xned.diagnostics.linear_model.weighted_mean import (
    compute_weight_fractions,
    describe_mean_model,
    infer_mean,
    replace_values,
)
from xned.diagnostics.pair_counts import check_pair_count
from xned.diagnostics.sample import (
    build_diagnostic_dataset,
    check_distinct_sites,
    check_name_conflicts,
    list_index_names,
    summarize_slices,
)
from xned.engine.compiling import Floats
from xned.engine.kernels import KERNEL_NAMES
from xned.engine.search.pairs import sum_pairs_by_kernel
from xned.errors import InputError, XnedWarning
from xned.labelled.aliases import DimsLike, LengthsLike, VariableLike, VariablesLike
from xned.labelled.areas import apply_area_weights
from xned.labelled.directions import read_directions, read_transform
from xned.labelled.groups import with_grouped_statistics
from xned.labelled.numbers import map_elementwise, read_choice_option, read_probability_option
from xned.labelled.observations import Observations, read_observations
from xned.labelled.results import attach_unit
from xned.labelled.settings import with_default_settings
from xned.labelled.units import Unit

_KERNELS = ("bartlett", *(name for name in KERNEL_NAMES if name != "gaussian"))
_RESULT_NAMES = ("estimate", "stderr", "lower", "upper", "n", "n_eff")
# Limits of the mean kernel weight of a pair, which approximates the fraction by which Conley's variance is too low.
_WARNING_KERNEL_WEIGHT, _MAX_KERNEL_WEIGHT = 0.35, 0.8


@with_default_settings
@with_grouped_statistics
def mean(
    data: xr.DataArray,
    on: VariablesLike,
    *,
    confidence: float = 0.95,
    method: str = "auto",
    cutoff: LengthsLike | None = None,
    kernel: str = "bartlett",
    weights: VariableLike | None = None,
    transform: str | None = "auto",
    group_by: VariableLike | None = None,
    dim: DimsLike | None = None,
    sphere: bool | None = None,
) -> xr.Dataset:
    """Estimate the mean over the sites, with a confidence interval that allows for their dependence.

    The interval is for the mean of the process behind the data, which is assumed constant.

    Parameters
    ----------
    on : str, DataArray, or a list of them
        The sites. Every dimension that they do not span is kept, and each of its slices has its own gaps.
    confidence : float
        The confidence level of the interval.
    method : {"auto", "conley", "independent"}
        "auto" averages covariance models by their likelihood, so the interval widens where the dependence is
        uncertain; given a `cutoff`, it is "conley". That is the spatial HAC error with a normal
        interval and no small-sample factor. "independent" is Student's interval, for comparison.
    cutoff : length or mapping
        The distance beyond which Conley's error takes observations to be uncorrelated.
    kernel : str
        Conley's weights within the cutoff: "bartlett", "uniform", or another compact kernel of `Kernel`.
    weights : str or DataArray, optional
        By default, the cells of a lon/lat grid are weighted by area, and scattered sites equally. Given weights
        replace the areas. An observation of weight zero is omitted.
    transform : {"auto", "direction", None}
        "direction" gives the circular mean of angles: 350 and 10 degrees average to 0. "auto" selects it if the
        ``standard_name`` or the name denotes a direction and the unit is an angle. The limits are not wrapped.
    group_by, dim, sphere
        As for `regress`.

    Returns
    -------
    Dataset
        ``estimate``, ``stderr``, ``lower``, ``upper``, ``n``, and ``n_eff``: the number of independent
        observations that would give this error. Its attribute ``model`` states the assumption.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xned
    >>> noise = np.random.default_rng(0).normal(size=2019)
    >>> smooth = xr.DataArray(np.convolve(noise, np.ones(20), "valid"), coords={"x": np.arange(2000)})
    >>> bool(50 < smooth.ned.mean("x").n_eff < 200)
    True
    """
    observations = apply_area_weights(read_observations(data, on, dim=dim, sphere=sphere, weights=weights), sphere)
    confidence, kernel = (
        read_probability_option(confidence, "confidence"),
        read_choice_option(kernel, "kernel", _KERNELS),
    )
    method = _read_method(method, cutoff)
    check_name_conflicts(list_index_names(data, observations.batch_dims), *_RESULT_NAMES)

    directions = read_directions(data) if read_transform(data, transform) else None
    if directions is None:
        summary = summarize_slices(observations)
        estimate, residuals = summary.mean, observations.table.values[0] - summary.mean
    else:
        summary = summarize_slices(replace_values(observations, directions.sine))
        resultant = summary.mean, summarize_slices(replace_values(observations, directions.cosine)).mean
        estimate, residuals = directions.compute_angle(*resultant), directions.compute_tangential_residuals(*resultant)

    is_valid = observations.table.compute_valid_mask()
    row_count = is_valid.sum(observations.sample_dims)
    if method != "independent":
        is_valid = is_valid & check_distinct_sites(observations, summary, row_count)
    centered = replace_values(observations, residuals.where(is_valid))
    if method == "conley":
        inference = _infer_by_conley(estimate, centered, cutoff, kernel)
        model = f"no correlation beyond the cutoff (Conley, {kernel} kernel)"
    else:
        inference = infer_mean(estimate, centered, is_dependent=method == "auto")
        model = describe_mean_model(observations) if method == "auto" else "independent observations"

    stderr, radius, unit = inference.variance**0.5, compute_radius(inference, confidence), observations.unit
    if directions is not None:
        stderr, radius = directions.compute_stderr(*resultant, stderr), directions.compute_radius(*resultant, radius)
    variables = {
        "estimate": attach_unit(estimate, unit, "mean" if directions is None else "circular mean"),
        "stderr": attach_unit(stderr, unit.get_difference_unit(), "standard error"),
        "lower": attach_unit(estimate - radius, unit, "lower limit"),
        "upper": attach_unit(estimate + radius, unit, "upper limit"),
        "n": attach_unit(row_count, Unit(), "number of observations"),
        "n_eff": attach_unit(row_count / inference.inflation, Unit(), "effective sample size", model=model),
    }
    return build_diagnostic_dataset("mean", data, variables, method=method, model=model, confidence=confidence)


def _read_method(method: str, cutoff: LengthsLike | None) -> str:
    method = read_choice_option(method, "method", ("auto", "conley", "independent"))
    method = "conley" if method == "auto" and cutoff is not None else method
    if (method == "conley") != (cutoff is not None):
        remedy = "Give one such as '50 km', or use method='auto'." if cutoff is None else "Omit cutoff."
        raise InputError(f"cutoff={cutoff!r} is incompatible with method={method!r}. {remedy}")
    return method


def _infer_by_conley(
    estimate: xr.Variable, centered: Observations, cutoff: LengthsLike | None, kernel: str
) -> Inference[xr.Variable]:
    """Estimate the spatial HAC variance, with which the interval is normal."""
    space, sample_dims, block_dims = centered.space, centered.sample_dims, centered.block_dims
    residuals = centered.table.values[0]
    terms = residuals * compute_weight_fractions(centered)[0]
    sample = centered.build_blocks(centered.table._replace(values=(terms,), weights=()))
    metric = space.build_metric(space.read_lengths(cutoff, "cutoff"))
    check_pair_count(sample, metric, 1.0)
    kernel_index = KERNEL_NAMES.index("triangular" if kernel == "bartlett" else kernel)
    sums = reduce_pairs(sample, metric, functools.partial(sum_pairs_by_kernel, radius=1.0, kernel=kernel_index), (2,))
    row_count = terms.count(sample_dims)
    pair_count = (row_count * (row_count - 1) / 2).where(row_count > 1)
    variance = (2 * xr.Variable(block_dims, sums[..., 1]) + (terms * terms).sum(sample_dims)).where(row_count > 1)
    mean_weight = (xr.Variable(block_dims, sums[..., 0]) / pair_count).transpose(*variance.dims)
    variance = xr.Variable(variance.dims, map_elementwise(_mask_invalid_variance, variance.data, mean_weight.data))
    inflation = row_count * variance.where(variance > 0) / (terms * residuals).sum(sample_dims)
    return Inference(estimate, variance, xr.Variable((), np.inf), inflation, row_count)


def _mask_invalid_variance(variance: Floats, mean_weight: Floats) -> Floats:
    """Mask and warn of unusable variances. Residuals sum to zero, so a kernel that covers most pairs cancels them."""
    message = None
    if (mean_weight > _MAX_KERNEL_WEIGHT).any():
        message = "The cutoff is about as wide as the region, so Conley's error cancels to zero and is set to NaN."
    elif (variance < 0).any():
        message = "Conley's variance is negative, so the error is NaN. Use the Bartlett kernel."
    elif (mean_weight > _WARNING_KERNEL_WEIGHT).any():
        message = "The cutoff spans much of the region, which makes Conley's error too small."
    if message:
        warnings.warn(f"{message} Give a shorter cutoff, or none to model the dependence.", XnedWarning, stacklevel=5)
    return np.where((variance < 0) | (mean_weight > _MAX_KERNEL_WEIGHT), np.nan, variance)
