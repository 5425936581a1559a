"""Input and output steps that the diagnostics share: the metric, extent and means of a sample, and labelled results."""

import functools
import warnings
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np
import xarray as xr

from xned.chunked.reduce import compute_together, reduce_rows
from xned.engine import comoments
from xned.engine.compiling import Floats
from xned.engine.metric import Metric, compute_unit_vectors
from xned.errors import InputError, XnedWarning
from xned.labelled.aliases import DimsLike
from xned.labelled.lookup import read_dimensions
from xned.labelled.numbers import map_elementwise
from xned.labelled.observations import Dims, Observations
from xned.labelled.results import build_dataset, merge_coords, select_coords
from xned.labelled.scales import build_default_metric


class SliceSummary(NamedTuple):
    """Statistics of the valid observations of each slice, on the batch dimensions."""

    mean: xr.Variable  # weighted; exact for constant values
    has_distinct_sites: xr.Variable


def read_pool(observations: Observations, pool: DimsLike | None) -> Dims:
    """Validate `pool` and return the batch dimensions that it names."""
    pooled_dims = () if pool is None else read_dimensions(observations.data, pool, "pool")
    if sample_dims := [dim for dim in pooled_dims if dim in observations.sample_dims]:
        raise InputError(
            f"pool names the sample dimensions {sample_dims}. Pool over batch dimensions, here "
            f"{list(observations.batch_dims)}, or restrict the sample with dim."
        )
    return pooled_dims


def compute_default_metric(observations: Observations) -> Metric:
    """Compute the default metric: the first predictor's unit, or standard deviations if the scales differ."""
    return compute_together(build_default_metric(observations))[0]


def compute_box_diagonal(observations: Observations, metric: Metric) -> float:
    """Compute the diagonal of the bounding box of the sites that have a valid value in any slice."""
    is_valid = observations.table.compute_valid_mask()
    is_valid = is_valid.any([dim for dim in observations.split_batch_dims()[0] if dim in is_valid.dims])
    columns = list(observations.table.coordinates)
    if metric.sphere:  # two longitude conventions, of which the one with the narrower range is used
        columns[:1] = [(columns[0] + shift) % 360 for shift in (0, 180)]
    columns = [column.set_dims(is_valid.sizes).transpose(*is_valid.dims) for column in columns]
    sample_axes = tuple(axis for axis, dim in enumerate(is_valid.dims) if dim in observations.sample_dims)
    minima = [np.where(is_valid.data, column.data, np.inf).min(axis=sample_axes) for column in columns]
    maxima = [np.where(is_valid.data, column.data, -np.inf).max(axis=sample_axes) for column in columns]
    lower, upper = np.reshape(compute_together(*minima, *maxima), (2, len(columns), -1))
    lower, upper = (corner[:, lower[0] <= upper[0]] for corner in (lower, upper))
    sides = (upper - lower) * metric.scale[:, None]
    if metric.sphere:
        lon_range = (upper - lower)[:2].min(axis=0).clip(None, 180)
        chords = [
            np.linalg.norm(
                compute_unit_vectors(0 * lon_range, west_lat) - compute_unit_vectors(lon_range, east_lat), axis=0
            )
            for west_lat, east_lat in [(lower[2], upper[2]), (lower[2], lower[2]), (upper[2], upper[2])]
        ]
        sides[:3] = 0
        sides[0] = 2 * np.arcsin(np.max(chords, axis=0).clip(None, 2) / 2) * metric.scale[0]
    return float(np.linalg.norm(sides, axis=0).max(initial=0))


def _finish_summary(moments: comoments.Comoments) -> Floats:
    # Welford's update leaves the sums of squares of identical coordinates exactly zero.
    has_distinct_sites = comoments.get_sums_of_squares(moments)[1:].any(axis=0)
    return np.stack([np.where(moments.weight > 0, moments.mean[..., -1], np.nan), has_distinct_sites])


def summarize_slices(observations: Observations) -> SliceSummary:
    """Compute each slice's summary in one pass; lazily if the observations are lazy."""
    outputs = reduce_rows(
        observations.build_blocks(), comoments.compute_comoments, comoments.merge_comoments, _finish_summary, 2
    )
    mean, has_distinct_sites = (xr.Variable(observations.block_dims, outputs[index, ...]) for index in range(2))
    return SliceSummary(mean, has_distinct_sites > 0)


def _compute_marginal_slopes(moments: comoments.Comoments, count: int) -> Floats:
    """Return the least-squares slopes of the `count` covariates in a regression without the coordinates."""
    first = -count - 1
    marginal = moments._replace(mean=moments.mean[..., first:], products=moments.products[..., first:, first:])
    return comoments.compute_covariate_slopes(marginal, count)


def subtract_linear_trend(observations: Observations) -> Observations:
    """Subtract each slice's least-squares slopes times the covariates from the values; lazily if they are lazy."""
    table, count = observations.table, len(observations.covariates)
    if not count:
        return observations
    finalize = functools.partial(_compute_marginal_slopes, count=count)
    blocks = observations.build_blocks()
    slopes = reduce_rows(blocks, comoments.compute_comoments, comoments.merge_comoments, finalize, count)
    terms = (xr.Variable(observations.block_dims, slopes[i, ...]) * column for i, column in enumerate(table.covariates))
    return replace(observations, table=table._replace(values=(table.values[0] - sum(terms),)))


def check_distinct_sites(observations: Observations, summary: SliceSummary, row_count: xr.Variable) -> xr.Variable:
    """Return a mask that is false for the slices whose `row_count` observations, two or more, are all at one site.

    Such slices raise `InputError` if no other slice has distinct sites, and otherwise cause a warning. Lazy data are
    checked block by block when computed, so they raise only if one block holds every slice.
    """
    has_distinct_sites = summary.has_distinct_sites
    is_single_site = (~has_distinct_sites & (row_count > 1)).transpose(*has_distinct_sites.dims)
    arguments = has_distinct_sites.data, prod(has_distinct_sites.shape), tuple(observations.space.names)
    return xr.Variable(
        has_distinct_sites.dims, map_elementwise(_report_single_sites, is_single_site.data, *arguments, dtype=bool)
    )


def _report_single_sites(
    is_single_site: np.ndarray, has_distinct_sites: np.ndarray, slice_count: int, names: tuple[str, ...]
) -> np.ndarray:
    if is_single_site.any():
        cause = f"all valid observations are at one site of on={list(names)}, so their dependence cannot be estimated"
        if is_single_site.size == slice_count and not has_distinct_sites.any():
            raise InputError(f"In every slice, {cause}. Add a predictor in which they differ, such as time.")
        message = f"In {is_single_site.sum()} slices, {cause}. The inference for these slices is NaN."
        warnings.warn(message, XnedWarning, skip_file_prefixes=(__file__.rpartition("diagnostics")[0],))
    return np.asarray(~is_single_site)


def build_diagnostic_dataset(
    diagnostic: str,
    data: xr.DataArray,
    variables: Mapping[str, xr.Variable],
    coords: Mapping[Hashable, xr.Variable] | None = None,
    **attrs: object,
) -> xr.Dataset:
    """Build the Dataset of a diagnostic, with the dimensions of `data` first and in their order."""
    transposed = {name: v.transpose(*data.dims, ..., missing_dims="ignore") for name, v in variables.items()}
    new_dims = {name for name, variable in (coords or {}).items() if variable.dims == (name,)}
    data_coords = select_coords(data, {dim for variable in variables.values() for dim in variable.dims} - new_dims)
    name = data.attrs.get("long_name") or data.name
    attrs = {"diagnostic": diagnostic} | ({} if name is None else {"variable": str(name)}) | attrs
    return build_dataset(transposed, merge_coords(data_coords, xr.Coordinates(coords)), **attrs)


def list_index_names(data: xr.DataArray, dims: Iterable[Hashable]) -> Dims:
    """Return `dims` and the indexed coordinates along them: the names that a result on `dims` cannot reuse."""
    dims = tuple(dims)
    return *dims, *select_coords(data, dims).xindexes


def check_name_conflicts(reserved_names: Dims, *result_names: str) -> None:
    """Raise `InputError` if a name that the result adds is among the data's `reserved_names`."""
    if conflicts := [name for name in result_names if name in reserved_names]:
        name = conflicts[0]
        raise InputError(
            f"The result adds {name!r}, which is already a dimension or coordinate of the data. "
            f"Rename it first, as in data.rename({name}='{name}_label')."
        )
