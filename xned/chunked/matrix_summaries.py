"""Row summaries of a wide matrix, reduced block by block so that the matrix is never fully in memory."""

import functools
import itertools
from collections.abc import Callable

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from xned.chunked.aliases import Array
from xned.chunked.graph import Graph
from xned.engine.compiling import Floats
from xned.engine.threads import run_jobs, split_range

_BLOCK_VALUES = 1 << 18  # per block of an in-memory matrix, so that temporaries stay in cache


def _convert_chunks_to_slices(sizes: tuple[int, ...]) -> list[slice]:
    return [slice(*ends) for ends in itertools.pairwise(np.cumsum((0, *sizes)).tolist())]


def _merge_summaries(merge: Callable[[Floats, Floats], Floats], *summaries: Floats) -> Floats:
    return functools.reduce(merge, summaries)


def summarize_matrix_rows(
    matrix: Array,
    summarize: Callable[[Floats, Floats, Floats], Floats],
    row_arguments: Floats,
    column_arguments: Floats,
    merge: Callable[[Floats, Floats], Floats] = np.add,
) -> Floats:
    """Merge ``summarize(block, row_arguments, column_arguments)`` of all blocks into an array of (..., rows).

    `matrix` is (rows, columns). The last axis of each array of arguments is sliced to match the block.
    """
    if not isinstance(matrix, da.Array):
        row_slices = split_range(len(matrix), _BLOCK_VALUES // matrix.shape[1])
        return np.concatenate(
            run_jobs(lambda rows: summarize(matrix[rows], row_arguments[..., rows], column_arguments), row_slices),
            axis=-1,
        )
    graph = Graph(matrix, summarize, row_arguments, column_arguments, merge)
    graph.depend_on(matrix)
    totals = []
    for i, rows in enumerate(_convert_chunks_to_slices(matrix.chunks[0])):
        blocks = [
            graph.add_task(
                "screen",
                summarize,
                TaskRef((matrix.name, i, j)),
                row_arguments[..., rows],
                column_arguments[..., columns],
            )
            for j, columns in enumerate(_convert_chunks_to_slices(matrix.chunks[1]))
            if columns.stop > columns.start
        ]
        totals.append(graph.add_reduction("merge", functools.partial(_merge_summaries, merge), blocks))
    return graph.to_delayed(graph.add_task("join", _concatenate_summaries, *totals)).compute()


def _concatenate_summaries(*summaries: Floats) -> Floats:
    return np.concatenate(summaries, axis=-1)
