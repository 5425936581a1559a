"""Sums over all pairs of a chunked sample: within each partition, and between each pair of partitions."""

import itertools
from collections.abc import Callable

import numpy as np

from xned.chunked.aliases import Array
from xned.chunked.blocks import Blocks
from xned.chunked.gather import split_batch_chunks
from xned.chunked.graph import Graph
from xned.chunked.reduce import add_summaries
from xned.engine.compiling import Floats
from xned.engine.metric import Metric
from xned.engine.search.index import Index
from xned.engine.search.pairs import build_unmerged_index
from xned.engine.table import Table, concatenate_tables
from xned.engine.threads import split_range

_PARTITION_ROWS = 1 << 18  # large enough for the search to dominate the overhead of a task
_MIN_PARTITIONS, _MAX_PARTITIONS = 4, 128  # the number of tasks is quadratic in the number of partitions


def _index_blocks(metric: Metric, *blocks: Table) -> Index:
    return build_unmerged_index(concatenate_tables(blocks), metric)


def reduce_pairs(sample: Blocks, metric: Metric, sum_pairs: Callable[..., Floats], shape: tuple[int, ...]) -> Array:
    """Add up ``sum_pairs(index, other or None, metric)``, of (slices, groups, *shape), into (*batch, *shape).

    It is lazy if the sample is.
    """
    if not sample.is_lazy:
        return sum_pairs(_index_blocks(metric, sample.flat_table), None, metric).reshape(
            *sample.shape[: sample.batch_axes], *shape
        )
    count = min(
        len(sample.list_row_positions()),
        int(np.clip(sample.row_count // _PARTITION_ROWS, _MIN_PARTITIONS, _MAX_PARTITIONS)),
    )
    sample = split_batch_chunks(sample, sample.row_count // count)
    graph = Graph(sample, metric, sum_pairs)
    block, row_positions, results = sample.make_block_getter(graph, "block"), sample.list_row_positions(), {}
    partitions = [
        row_positions[partition] for partition in split_range(len(row_positions), len(row_positions) // count)
    ]
    for batch in sample.list_batch_positions():
        indexes = [
            graph.add_task("index", _index_blocks, metric, *(block(batch + position) for position in partition))
            for partition in partitions
        ]
        index_pairs = [*((index, None) for index in indexes), *itertools.combinations(indexes, 2)]
        reduced = graph.add_reduction(
            "add", add_summaries, [graph.add_task("pairs", sum_pairs, *pair, metric) for pair in index_pairs]
        )
        batch_shape = sample.get_block_shape(batch + row_positions[0])[: sample.batch_axes]
        results[*batch, *(0 for _ in shape)] = graph.add_task("shape", np.reshape, reduced, (*batch_shape, *shape))
    return graph.to_array(results, (*sample.chunks[: sample.batch_axes], *((size,) for size in shape)))
