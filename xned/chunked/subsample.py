"""A subsample of bounded size, independent of chunks and row order, on which windows and models are chosen."""

from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from xned.chunked.aliases import Array, MaybeDelayed
from xned.chunked.blocks import Blocks
from xned.chunked.gather import gather_rows
from xned.chunked.reduce import call_or_delay
from xned.engine.compiling import Integers
from xned.engine.table import Table

MAX_SUBSAMPLE_ROWS = 1 << 19  # enough to choose a window or a model, which is then done in memory


class Subsample(NamedTuple):
    table: Table
    sampling_fraction: float  # the sampling fraction of the rows
    slices: Integers  # flat indices of the selected slices
    groups: Integers


def select_stratified_indices(total: int, count: int) -> Integers:
    """Return about `count` ascending indices in ``range(total)``, jittered to avoid aliasing with any period."""
    if count >= total:
        return np.arange(total)
    steps = np.arange(count)
    return np.unique(((steps + (steps + 1) * 0.6180339887 % 1) * total / count).astype(np.int64))


def _select_batches(sample: Blocks, count: int) -> tuple[Blocks, list[Integers]]:
    """Select about `count` combinations of slice and group, flattened to one axis each. Also return their indices."""
    table, slice_axes = sample.table, sample.slice_axes
    slices, groups = sample.shape[:slice_axes], sample.shape[slice_axes : sample.batch_axes]
    shapes = [slices, groups]
    counts = [max(count // prod(groups), min(count, 4)), 0]
    counts[1] = max(count // min(counts[0], prod(slices)), 1)
    selections = [
        select_stratified_indices(prod(shape), axis_count) for shape, axis_count in zip(shapes, counts, strict=True)
    ]
    for axis, (shape, indices) in enumerate(zip(shapes, selections, strict=True)):

        def take_indices(
            column: Array, axis: int = axis, shape: tuple[int, ...] = shape, indices: Integers = indices
        ) -> Array:
            before, batch_shape, after = (
                column.shape[:axis],
                column.shape[axis:][: len(shape)],
                column.shape[axis + len(shape) :],
            )
            column = column.reshape(*before, prod(batch_shape), *after)
            if prod(batch_shape) == 1:
                return column
            multi_index = np.unravel_index(indices, shape)
            return column[(slice(None),) * axis + (np.ravel_multi_index(multi_index, batch_shape, mode="clip"),)]

        table = table.map_columns(take_indices)
    return replace(sample, table=table, slice_axes=1, group_axes=1), selections


def draw_subsample(sample: Blocks, value_count: int = 1 << 16, min_batches: int = 8) -> MaybeDelayed[Subsample]:
    """Draw at most about `MAX_SUBSAMPLE_ROWS` rows, from as many slices and groups as give about `value_count` values.

    The result is a Delayed if the sample is lazy, and then reads only the chunks of the selected slices.
    """
    fraction = min(MAX_SUBSAMPLE_ROWS / sample.row_count, 1.0)
    sample, selections = _select_batches(sample, max(value_count // sample.row_count, min_batches))
    return call_or_delay(Subsample, gather_rows(sample, fraction), fraction, *selections)
