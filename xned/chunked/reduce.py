"""Tree reductions over the blocks of a sample."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import dask
from dask.task_spec import TaskRef

from xned.chunked.aliases import Array, MaybeDelayed
from xned.chunked.blocks import Blocks
from xned.chunked.graph import Graph, run_task
from xned.engine.compiling import Floats
from xned.engine.table import Table, concatenate_tables


def add_summaries(*summaries: Floats) -> Floats:
    """Merge additive summaries."""
    return functools.reduce(operator.add, summaries)


def concatenate_rows(*summaries: Table) -> Table:
    """Merge summaries that are rows of the sample."""
    return concatenate_tables(summaries)


def _finalize_summary[Summary](
    finalize: Callable[[Summary], Floats], summary: Summary, shape: tuple[int, ...]
) -> Floats:
    return finalize(summary).reshape(shape)


def _summarize_block[Summary](summarize: Callable[..., Summary], block: Table, *batch_arrays: Floats) -> Summary:
    return summarize(block, *(array.reshape(len(array), *block.shape[:2]) for array in batch_arrays))


def reduce_rows[Summary](
    sample: Blocks,
    summarize: Callable[..., Summary],
    merge: Callable[..., Summary],
    finalize: Callable[[Summary], Floats],
    outputs: int,
    *batch_arrays: Any,
) -> Array:
    """Reduce the rows of each slice and group to an array of (outputs, *batch), which is lazy if the sample is.

    ``summarize(block, *batch_arrays)`` receives the block's part of `batch_arrays`, which are laid out like the result.
    ``merge(*summaries)`` combines blocks with the same slices and groups, and `finalize` converts the merged summary to
    (outputs, slices, groups).
    """
    batch_axes = sample.batch_axes
    if not sample.is_lazy:
        return _finalize_summary(
            finalize,
            _summarize_block(summarize, sample.flat_table, *batch_arrays),
            (outputs, *sample.shape[:batch_axes]),
        )
    batch_arrays = tuple(array.rechunk((-1, *sample.chunks[:batch_axes])) for array in batch_arrays)
    graph = Graph(sample, summarize, merge, finalize, batch_arrays)
    graph.depend_on(*batch_arrays)
    block, row_positions, results = sample.make_block_getter(graph, "block"), sample.list_row_positions(), {}
    for batch in sample.list_batch_positions():
        batch_tasks = [TaskRef((array.name, 0, *batch)) for array in batch_arrays]
        summaries = [
            graph.add_task("summary", _summarize_block, summarize, block(batch + position), *batch_tasks)
            for position in row_positions
        ]
        shape = (outputs, *sample.get_block_shape(batch + row_positions[0])[:batch_axes])
        results[0, *batch] = graph.add_task(
            "finish", _finalize_summary, finalize, graph.add_reduction("merge", merge, summaries), shape
        )
    return graph.to_array(results, ((outputs,), *sample.chunks[:batch_axes]))


def reduce_all[Summary](
    sample: Blocks, summarize: Callable[[Table], Summary], merge: Callable[..., Summary]
) -> MaybeDelayed[Summary]:
    """Merge the summaries of all blocks. The result is a Delayed if the sample is lazy."""
    if not sample.is_lazy:
        return summarize(sample.flat_table)
    graph = Graph(sample, summarize, merge)
    block = sample.make_block_getter(graph, "block")
    blocks = [
        block(batch + position) for batch in sample.list_batch_positions() for position in sample.list_row_positions()
    ]
    return graph.to_delayed(
        graph.add_reduction("merge", merge, [graph.add_task("summary", summarize, b) for b in blocks])
    )


def call_or_delay(function: Callable[..., Any], *arguments: object) -> Any:
    """Call `function`, or return the call as a Delayed if any argument is lazy."""
    if any(map(dask.is_dask_collection, arguments)):
        wrapped = (a if dask.is_dask_collection(a) else dask.delayed(a, pure=True, traverse=False) for a in arguments)
        return dask.delayed(functools.partial(run_task, function), pure=True)(*wrapped)
    return function(*arguments)


def compute_together(*values: object) -> tuple[Any, ...]:
    """Return `values` with the lazy ones computed in a single pass."""
    lazy = [value for value in values if dask.is_dask_collection(value)]
    results = iter(dask.compute(*lazy) if lazy else ())
    return tuple(next(results) if dask.is_dask_collection(value) else value for value in values)
