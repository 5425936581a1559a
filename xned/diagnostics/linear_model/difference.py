"""`compare_means`: the difference between the means of two samples of dependent observations."""

import contextlib
import functools
import operator
from dataclasses import replace

import xarray as xr

from xned.diagnostics.linear_model.averaging import Inference
from xned.diagnostics.linear_model.inference import align_pair, compute_statistics, label_statistics
from xned.diagnostics.linear_model.weighted_mean import describe_mean_model, infer_mean, replace_values
from xned.diagnostics.sample import summarize_slices
from xned.errors import InputError
from xned.labelled.aliases import DimsLike
from xned.labelled.areas import apply_area_weights
from xned.labelled.lookup import align_to_data, find_variables
from xned.labelled.numbers import read_probability_option
from xned.labelled.observations import Observations, read_observations
from xned.labelled.settings import with_default_settings
from xned.labelled.units import convert_units

_RELATIVE_TOLERANCE = 2e-7  # coordinates that differ by the rounding of float32 are equal


@with_default_settings
def compare_means(
    data: xr.DataArray,
    other: xr.DataArray,
    on: str | list[str],
    *,
    confidence: float = 0.95,
    dim: DimsLike | None = None,
    sphere: bool | None = None,
) -> xr.Dataset:
    """Estimate the mean of the data less that of `other`, with limits and a p-value that allow for dependence.

    Samples with the same sites and times are paired, and the result is the `mean` of their differences. If their
    coordinates differ, or gaps leave no more than half of the smaller one paired, they count as independent of each
    other, each with its own variance and dependence.

    Parameters
    ----------
    other : DataArray
        In a convertible unit. It is aligned and broadcast with the data along the dimensions that are kept.
    on : str or list of str
        The coordinates of both along which errors are dependent. Other dimensions are kept. The cells of a lon/lat
        grid are weighted by area.
    confidence : float
        The confidence level of the limits.
    dim, sphere
        As for `regress`.

    Returns
    -------
    Dataset
        ``difference``, ``stderr``, ``lower``, ``upper``, the two-sided ``pvalue`` of no difference, and ``n_eff``:
        the effective number of pairs, or of observations in both samples.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xned
    >>> years = np.arange(1961, 2021)
    >>> series = xr.DataArray(np.random.default_rng(0).normal(size=60) + 2 * (years > 1990), coords={"year": years})
    >>> change = series[30:].ned.compare_means(series[:30], "year")
    >>> bool(0 < change.lower < 2 < change.upper)
    True
    """
    confidence = read_probability_option(confidence, "confidence")
    sample_dims = read_observations(data, on, dim=dim, sphere=sphere).sample_dims
    if isinstance(other, xr.DataArray):
        sample_dims += read_observations(other, on, dim=dim, sphere=sphere).sample_dims
    data, other = align_pair(data, other, "compare_means", exclude=sample_dims)
    with contextlib.suppress(InputError):  # the labels differ, so the samples are not paired
        other = align_to_data(other, data, [name for name in other.dims if name in data.dims], "other")
    first, second = (
        apply_area_weights(read_observations(array, on, dim=dim, sphere=sphere), sphere) for array in (data, other)
    )
    values = second.table.values[0].astype(float)
    second = replace_values(second, values.copy(data=convert_units(values.data, second.unit, first.unit, "other")))
    second = replace(
        second, data=second.data.expand_dims({d: data.sizes[d] for d in first.batch_dims if d not in other.dims})
    )

    is_pair = _find_pairs(first, second, on)
    if is_pair is None:
        inference = _compare_independent(first, second)
    else:
        counts = [sample.table.compute_valid_mask().sum(first.sample_dims) for sample in (first, second)]
        pair_count = is_pair.sum(first.sample_dims)
        is_paired = (2 * pair_count > counts[0]) | (2 * pair_count > counts[1])
        differences = first.table.values[0] - second.table.values[0]
        paired = _infer_mean(replace_values(first, differences.where(is_pair & is_paired)))
        unpaired = _compare_independent(
            *(replace_values(s, s.table.values[0].where(~is_paired)) for s in (first, second))
        )
        inference = Inference(*(a.where(is_paired, b) for a, b in zip(paired, unpaired, strict=True)))
    statistics, unit = compute_statistics(inference, confidence), first.unit.get_difference_unit()
    attrs = {"model": describe_mean_model(first), "confidence": confidence}
    return label_statistics("difference", data, statistics, unit, attrs)


def _find_pairs(first: Observations, second: Observations, on: object) -> xr.Variable | None:
    """Return the mask of the rows that are valid in both samples at one location; None if no rows correspond."""
    sizes = [{dim: sample.data.sizes[dim] for dim in sample.sample_dims} for sample in (first, second)]
    if sizes[0] != sizes[1] or first.space.sphere != second.space.sphere:
        return None
    try:
        coordinates = first.space.convert_to_columns(find_variables(second.data, on, "on"), "other")
    except InputError:  # such as times of another calendar
        return None
    lags = [abs(a - b) for a, b in zip(first.table.coordinates, coordinates, strict=True)]
    if first.space.sphere:
        lags[0] = abs((lags[0] + 180) % 360 - 180)
    tolerances = [_RELATIVE_TOLERANCE * abs(column).max() for column in first.table.coordinates]
    masks = [sample.table.compute_valid_mask() for sample in (first, second)]
    return functools.reduce(operator.and_, [*masks, *map(operator.le, lags, tolerances, strict=True)])


def _infer_mean(observations: Observations) -> Inference[xr.Variable]:
    estimate = summarize_slices(observations).mean
    return infer_mean(estimate, replace_values(observations, observations.table.values[0] - estimate))


def _compare_independent(first: Observations, second: Observations) -> Inference[xr.Variable]:
    """Combine the two means by Welch's rule."""
    a, b = _infer_mean(first), _infer_mean(second)
    variance, row_count = a.variance + b.variance, a.row_count + b.row_count
    fraction = (a.variance / variance.where(variance > 0)).fillna(0.5)
    degrees_of_freedom = 1 / (fraction**2 / a.degrees_of_freedom + (1 - fraction) ** 2 / b.degrees_of_freedom)
    effective_size = a.row_count / a.inflation + b.row_count / b.inflation
    return Inference(a.estimate - b.estimate, variance, degrees_of_freedom, row_count / effective_size, row_count)
