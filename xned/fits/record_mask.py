"""The mask of targets far beyond a slice's first or last observation, along predictors that are not a place.

A window of radius h, at a target that is d beyond the last observation, holds observations over a span of at most
h - d, and at most the length of the record. The target is masked if d exceeds that span.
"""

import functools
import operator
from math import prod, sqrt

import dask.array as da
import numpy as np
import xarray as xr

from xned.chunked.aliases import MaybeDelayed
from xned.chunked.local import Operation
from xned.chunked.reduce import reduce_rows
from xned.engine.compiling import Floats
from xned.engine.local.fitting import compute_bandwidths
from xned.engine.local.smoother import Smoother
from xned.engine.metric import TIE_TOLERANCE
from xned.engine.search.index import build_index
from xned.engine.table import Table
from xned.labelled.aliases import ChunksLike
from xned.labelled.sample import Sample, read_axis_chunks
from xned.labelled.targets import Targets, check_result_size

_MAX_CHUNK_VALUES = 1 << 22  # a larger mask of a lazy result is chunked too
_FLOAT32_EPSILON = float(np.finfo(np.float32).eps)


def _compute_block_limits(table: Table, columns: tuple[int, ...]) -> Floats:
    """Return the minima, then the negated maxima, of `columns` over the valid rows, as (limits, slices, groups)."""
    present, shape = table.compute_valid_mask(), table.shape
    coordinates, where = [table.coordinates[column] for column in columns], np.True_
    if not present.all():
        coordinates, where = [np.broadcast_to(coordinate, shape) for coordinate in coordinates], present
    minima = [coordinate.min(axis=-1, initial=np.inf, where=where) for coordinate in coordinates]
    maxima = [-coordinate.max(axis=-1, initial=-np.inf, where=where) for coordinate in coordinates]
    return np.broadcast_to(np.stack(minima + maxima), (2 * len(columns), *shape[:2]))


def _merge_limits(*block_limits: Floats) -> Floats:
    return np.min(block_limits, axis=0)


def _finish_limits(limits: Floats) -> Floats:
    """Return the minima, then the maxima; NaN in a slice without observations."""
    minima, negated_maxima = np.split(np.where(np.isfinite(limits), limits, np.nan), 2)
    return np.concatenate([minima, -negated_maxima])


def _get_support_factors(smoother: Smoother, columns: tuple[int, ...]) -> Floats:
    """Return the half-width of the kernel's support along `columns`, in their units, for a bandwidth of 1."""
    with np.errstate(divide="ignore"):
        return sqrt(smoother.kernel_parameters.edge) * (1 + 4 * TIE_TOLERANCE) / smoother.metric.scale[list(columns)]


def _skip_index(table: Table, smoother: Smoother) -> Table:
    """Pass the table to the block function, which builds an index only if it needs one."""
    return table


def _compute_block_radii(table: Table, targets: Table, smoother: Smoother, columns: tuple[int, ...]) -> Floats:
    """Return the window's half-width along `columns`; NaN at targets within the record of every slice in `table`."""
    minima, maxima = np.split(_finish_limits(_compute_block_limits(table, columns))[..., None], 2)
    inner_minima, inner_maxima = np.fmax.reduce(minima, axis=1), np.fmin.reduce(maxima, axis=1)
    is_outside = np.zeros(targets.shape, bool)
    for column, lower, upper in zip(columns, inner_minima, inner_maxima, strict=True):
        is_outside |= (targets.coordinates[column] < lower) | (targets.coordinates[column] > upper)
    shape = (len(columns), *table.shape[:2], targets.shape[-1])
    if not is_outside.any():
        return np.broadcast_to(np.nan, shape)
    outside = targets._replace(coordinates=tuple(np.where(is_outside, c, np.nan) for c in targets.coordinates))
    radii = compute_bandwidths(build_index(table, smoother.metric), outside, smoother)
    return radii * _get_support_factors(smoother, columns)[:, None, None, None]


def _chunk_columns(
    columns: list[xr.Variable], targets: Targets, chunks: ChunksLike | None, slice_count: int
) -> list[xr.Variable]:
    """Chunk in-memory target columns whose broadcast product is too large for one chunk."""
    sizes = {dim: size for column in columns for dim, size in column.sizes.items() if dim in targets.dims}
    if prod(sizes.values()) * slice_count <= _MAX_CHUNK_VALUES or any(column.chunks for column in columns):
        return columns
    requested = read_axis_chunks(chunks, targets.order, targets.dims) or {}
    chunk_sizes = da.core.normalize_chunks(
        tuple(requested.get(targets.order.index(dim), "auto") for dim in sizes),
        tuple(sizes.values()),
        limit=max(_MAX_CHUNK_VALUES // slice_count, 64),
        dtype=np.int8,
    )
    chunks_by_dim = dict(zip(sizes, chunk_sizes, strict=True))
    chunked_columns = []
    for column in columns:
        new_sizes = {dim: size for dim, size in sizes.items() if dim not in column.dims}
        dims = (*new_sizes, *column.dims)
        data = da.from_array(column.data, tuple(chunks_by_dim.get(dim, -1) for dim in column.dims))
        new_chunks = (*(chunks_by_dim[dim] for dim in new_sizes), *data.chunks)
        data = da.broadcast_to(data, (*new_sizes.values(), *data.shape), new_chunks)
        chunked_columns.append(xr.Variable(dims, data))
    return chunked_columns


def compute_record_mask(
    sample: Sample, smoother: MaybeDelayed[Smoother], targets: Targets, chunks: ChunksLike | None, axes: list[int]
) -> xr.Variable | None:
    """Return which targets are supported along `axes`, which index `Space.axes`; None if all are known to be."""
    if not axes or not targets.target_count:
        return None
    observations, blocks = sample.observations, sample.get_blocks()
    sphere, batch_dims = observations.space.sphere, sum(observations.split_batch_dims(sample.table), ())
    target_columns = [targets.table.coordinates[axis + sphere] for axis in axes]
    slice_count = prod(blocks.shape[: blocks.batch_axes])
    is_lazy = blocks.is_lazy or chunks is not None or any(column.chunks for column in targets.table.columns)
    check_result_size(targets.target_count, slice_count, is_lazy)

    columns = tuple(axis + 2 * sphere for axis in axes)  # the engine has three columns for the sphere
    block_function = functools.partial(_compute_block_limits, columns=columns)
    limits = reduce_rows(blocks, block_function, _merge_limits, _finish_limits, 2 * len(axes))
    minima, maxima = ([xr.Variable(batch_dims, limits[i + j, ...]) for j in range(len(axes))] for i in (0, len(axes)))
    if not (blocks.is_lazy or any(column.chunks for column in target_columns)) and not any(
        np.any(np.nanmin(column.data, initial=np.inf) < lower.data)
        or np.any(np.nanmax(column.data, initial=-np.inf) > upper.data)
        for column, lower, upper in zip(target_columns, minima, maxima, strict=True)
    ):
        return None

    if isinstance(smoother, Smoother) and not smoother.neighbors:
        radii = list(smoother.radius * _get_support_factors(smoother, columns))
    else:
        operation = Operation(
            functools.partial(_compute_block_radii, columns=columns), len(axes), build_layout=_skip_index
        )
        radii = sample.apply_operation(operation, targets, smoother, chunks)
    if is_lazy:
        target_columns = _chunk_columns(target_columns, targets, chunks, slice_count)
    masks = []
    for column, lower, upper, radius in zip(target_columns, minima, maxima, radii, strict=True):
        distance, length = np.maximum(lower - column, column - upper), upper - lower
        tolerance = (length == 0) * _FLOAT32_EPSILON * abs(upper)  # a single level may be given in another dtype
        masks.append(
            ~(
                (distance > length * (1 + TIE_TOLERANCE) + tolerance)
                | ((distance > tolerance) & (2 * distance > radius))
            )
        )
    return functools.reduce(operator.and_, masks)
