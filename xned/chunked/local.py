"""Evaluation of a block function at targets, for any chunking of the observations and the targets.

A local computation needs only a function of (index, targets, smoother) that reads no observation outside the smoother's
window. It then runs in memory and on any chunking.
"""

import functools
from collections.abc import Callable, Mapping
from math import prod
from typing import NamedTuple

import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.task_spec import TaskRef

from xned.chunked.aliases import Array, AxisChunks, MaybeDelayed
from xned.chunked.blocks import Blocks, Position
from xned.chunked.graph import Graph
from xned.chunked.reduce import add_summaries
from xned.chunked.tiles import add_tiled_fit
from xned.engine.compiling import Floats
from xned.engine.local.fitting import compute_partial_sums
from xned.engine.local.smoother import Smoother
from xned.engine.search.index import Index, build_index
from xned.engine.table import Table, concatenate_tables
from xned.engine.threads import split_range
from xned.errors import InputError

MAX_CHUNKS = 200_000  # building a larger graph takes minutes

_MAX_CHUNK_VALUES = 1 << 22  # per chunk of results: 32 MB
_MAX_CHUNK_TARGETS = 1 << 20  # per chunk: each target needs about 60 bytes of workspace
_MIN_TASK_VALUES = 1 << 14  # with fewer values, the overhead of a task dominates
_MIN_TILE_VALUES = 1 << 18  # or the size of a chunk if that is larger, to keep the halo relatively small
_MAX_CACHED_VALUES = 1 << 22  # that dask may keep in memory between passes over a sample
_MAX_MERGED_ROWS = 1 << 20  # that may be rechunked into a single chunk
_MIN_CHUNK_SLICES = 16  # in such a chunk, so that enough slices share one search


class Operation(NamedTuple):
    """A block function that returns (outputs, slices, groups, targets)."""

    function: Callable[..., Floats]  # of (index, targets, smoother)
    outputs: int = 1
    is_fixed_window: bool = False  # the window counts no neighbours; known even while the smoother is a Delayed
    # Computes the same result from the total of a fixed window's `compute_partial_sums`, where that is possible.
    from_sums: Callable[[Floats, Smoother], Floats] | None = None
    sums: int = 0
    parameters: Floats | None = None  # (any, *batch): `function` receives the block's part by keyword
    # Builds a data structure that `function` takes instead of an index, or returns None if an index is better.
    build_layout: Callable[[Table, Smoother], object] | None = None

    def prepare_sample(self, smoother: Smoother, *blocks: Table) -> object:
        sample = concatenate_tables(blocks)
        return (self.build_layout and self.build_layout(sample, smoother)) or build_index(sample, smoother.metric)

    def bind_parameters(self, sample: Blocks, batch: Position | None = None) -> Callable[..., Floats]:
        """Return `function` with the `parameters` of the blocks at `batch` bound to it, or those of all blocks."""
        if self.parameters is None:
            return self.function
        parameters = self.parameters
        for axis, position in enumerate(batch or ()):
            start = sum(sample.chunks[axis][:position])
            parameters = parameters.take(range(start, start + sample.chunks[axis][position]), axis=1 + axis)
        parameters = parameters.reshape(len(parameters), prod(parameters.shape[1 : 1 + sample.slice_axes]), -1)
        return functools.partial(self.function, parameters=parameters)


def _index_block(smoother: Smoother, block: Table) -> Index:
    return build_index(block, smoother.metric)


def _fit_block(
    prepare: Callable[[Smoother, Table], object],
    function: Callable[..., Floats],
    sample: Table,
    targets: Table,
    smoother: Smoother,
) -> Floats:
    return function(prepare(smoother, sample), targets, smoother)


def _choose_target_chunks(sample: Blocks, targets: Blocks, outputs: int, tiled: bool) -> dict[int, AxisChunks]:
    """Choose chunks for unchunked targets that bound the memory of a task and give enough parallel tasks."""
    batch = prod(max(sizes) for sizes in sample.chunks[: sample.batch_axes])
    limit = min(_MAX_CHUNK_TARGETS, max(_MAX_CHUNK_VALUES // max(batch * outputs, 1), 64))
    if not tiled:
        limit = min(
            limit,
            max(targets.row_count * len(sample.list_batch_positions()) // 8, 2 * _MIN_TASK_VALUES // max(batch, 1), 1),
        )
    target_chunks = targets.chunks[targets.batch_axes :]
    if (
        not target_chunks
        or prod(max(sizes) for sizes in target_chunks) <= limit
        or (targets.is_lazy and len(targets.list_row_positions()) > 1)
    ):
        return {}
    chunks = da.core.normalize_chunks("auto", targets.shape[targets.batch_axes :], limit=limit, dtype=np.int8)
    return dict(enumerate(chunks, targets.batch_axes))


def _align_chunks(
    sample: Blocks, targets: Blocks, requested_chunks: Mapping[int, AxisChunks]
) -> tuple[Blocks, dict[int, AxisChunks]]:
    """Rechunk the sample to match the result along the batch axes. Also return the chunks of the group axes."""
    batch = {axis: sizes for axis, sizes in requested_chunks.items() if axis < sample.batch_axes}
    groups = range(sample.slice_axes, sample.batch_axes)
    for axis in groups:
        if len(sample.chunks[axis]) == 1 and len(targets.chunks[axis]) > 1:
            batch.setdefault(axis, targets.chunks[axis])
    sample = sample.rechunk_columns(batch)
    row_chunk_count = len(sample.list_row_positions())
    chunk_sizes = {axis: max(sample.chunks[axis]) for axis in range(sample.batch_axes)}
    # Merging the chunks of rows while splitting those of groups, or of many slices, is cheaper than tiling.
    splittable_axes = [
        axis
        for axis, size in chunk_sizes.items()
        if size > (1 if axis in groups else _MIN_CHUNK_SLICES * row_chunk_count)
    ]
    if row_chunk_count > 1 and splittable_axes and sample.row_count <= _MAX_MERGED_ROWS:
        longest_axis = max(splittable_axes, key=chunk_sizes.__getitem__)
        split_chunks = {
            longest_axis: tuple(
                span.stop - span.start
                for size in sample.chunks[longest_axis]
                for span in split_range(size, -(-chunk_sizes[longest_axis] // row_chunk_count))
            )
        }
        sample = sample.rechunk_columns(split_chunks | dict.fromkeys(range(sample.batch_axes, len(sample.shape)), -1))
    elif row_chunk_count > 1 and groups:
        sample = sample.rechunk_columns(dict.fromkeys(groups, 1))
    return sample, {axis: sample.chunks[axis] for axis in groups}


def evaluate_at_targets(
    operation: Operation,
    sample: Blocks,
    targets: Blocks,
    smoother: MaybeDelayed[Smoother],
    chunks: Mapping[int, AxisChunks] | None = None,
    prepared: Callable[[], object] | None = None,
) -> Array:
    """Evaluate `operation` as (outputs, *batch, *targets). The result is lazy if any input is or `chunks` is given.

    `smoother` is a Smoother or a Delayed one. `prepared` may supply `operation.prepare` for a sample in memory.
    """
    shape = (operation.outputs, *sample.shape[: sample.batch_axes], *targets.shape[targets.batch_axes :])
    lazy = sample.is_lazy or targets.is_lazy or chunks is not None or isinstance(smoother, Delayed)
    if 0 in shape or sample.row_count == 0:
        return (da if lazy else np).full(shape, np.nan)
    if not lazy:
        assert isinstance(smoother, Smoother)
        index = prepared() if prepared else operation.prepare_sample(smoother, sample.flat_table)
        return operation.bind_parameters(sample)(index, targets.flat_table, smoother).reshape(shape)

    chunks = chunks or {}
    count = prod(-(-shape[1 + axis] // size) for axis, size in chunks.items() if isinstance(size, int) and size > 0)
    if count > MAX_CHUNKS:
        raise InputError(
            f"chunks of sizes {list(chunks.values())} would split the result into {count:,} chunks, over the limit of "
            f"{MAX_CHUNKS:,}. Give larger chunks."
        )
    sample, group_chunks = _align_chunks(sample, targets, chunks)
    slices = prod(max(sizes) for sizes in sample.chunks[: sample.slice_axes])
    values = sample.row_count * slices
    tile_count = min(
        len(sample.list_row_positions()), max(values // _MIN_TILE_VALUES, min(values // _MIN_TASK_VALUES, 4))
    )
    requested_chunks = {axis: sizes for axis, sizes in chunks.items() if axis >= sample.batch_axes}
    default_chunks = _choose_target_chunks(sample, targets, operation.outputs, tile_count > 1)
    targets = targets.rechunk_columns(default_chunks | requested_chunks | group_chunks)
    result = _build_graph(operation, sample, targets, smoother, tile_count)
    return result.rechunk({1 + axis: sizes for axis, sizes in chunks.items()})


def _read_blocks(
    graph: Graph, sample: Blocks, batch: Position, blocks: list[TaskRef], after: TaskRef | None
) -> list[TaskRef]:
    """Return the block tasks for one pass. A large sample is recomputed, which is cheaper than spilling it."""
    value_count = sample.row_count * prod(max(sizes) for sizes in sample.chunks[: sample.batch_axes])
    if after is None or value_count <= _MAX_CACHED_VALUES:
        return blocks
    clone = sample.clone_batch(batch, graph.to_delayed(after))
    block = clone.make_block_getter(graph, "block-again")
    return [block((0,) * len(batch) + position) for position in clone.list_row_positions()]


def _build_graph(
    operation: Operation, sample: Blocks, targets: Blocks, lazy_smoother: MaybeDelayed[Smoother], tile_count: int
) -> da.Array:
    graph = Graph(operation, sample, targets, lazy_smoother)
    smoother, batch_axes = graph.convert_argument(lazy_smoother), sample.batch_axes
    sample_block, target_block = sample.make_block_getter(graph, "block"), targets.make_block_getter(graph, "targets")
    row_positions, target_positions = sample.list_row_positions(), targets.list_row_positions()
    # With few targets, adding the chunks' partial sums is cheaper than a shuffle, for any window size.
    use_partial_sums = (
        operation.is_fixed_window
        and len(row_positions) > 1
        and targets.row_count * operation.sums * len(row_positions) <= sample.row_count // 2
    )

    prepare = operation._replace(parameters=None).prepare_sample
    results: dict[tuple[int, ...], TaskRef] = {}
    for batch in sample.list_batch_positions():
        blocks = [sample_block(batch + position) for position in row_positions]
        target_batch = (0,) * sample.slice_axes + batch[sample.slice_axes :]
        target_blocks = [target_block(target_batch + position) for position in target_positions]
        batch_shape = sample.get_block_shape(batch + row_positions[0])[:batch_axes]
        shapes = [targets.get_block_shape(target_batch + position)[batch_axes:] for position in target_positions]
        if use_partial_sums and operation.from_sums:
            indexes, flat_results = [graph.add_task("index", _index_block, smoother, block) for block in blocks], []
            for block in target_blocks:
                partial_tasks = [
                    graph.add_task("sums", compute_partial_sums, index, block, smoother) for index in indexes
                ]
                flat_results.append(
                    graph.add_task(
                        "solve", operation.from_sums, graph.add_reduction("add", add_summaries, partial_tasks), smoother
                    )
                )
        elif tile_count > 1:
            sizes = [prod(sample.get_block_shape(batch + position)[batch_axes:]) for position in row_positions]
            flat_shapes = [(operation.outputs, prod(batch_shape), prod(shape)) for shape in shapes]
            read = functools.partial(_read_blocks, graph, sample, batch, blocks)
            fit = functools.partial(_fit_block, prepare, operation.bind_parameters(sample, batch))
            flat_results = add_tiled_fit(
                graph, fit, smoother, not operation.is_fixed_window, tile_count, read, sizes, target_blocks, flat_shapes
            )
        else:
            index = graph.add_task("index", prepare, smoother, *blocks)
            flat_results = [
                graph.add_task("fit", operation.bind_parameters(sample, batch), index, block, smoother)
                for block in target_blocks
            ]
        for position, task, shape in zip(target_positions, flat_results, shapes, strict=True):
            results[0, *batch, *position] = graph.add_task(
                "shape", np.reshape, task, (operation.outputs, *batch_shape, *shape)
            )
    return graph.to_array(results, ((operation.outputs,), *sample.chunks[:batch_axes], *targets.chunks[batch_axes:]))
