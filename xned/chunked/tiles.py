"""Local fits on a sample with several chunks of rows, by shuffling observations and targets into tiles with halos.

The coordinates are unknown when the graph is built, so the graph computes the tiles:

1. A subsample of each chunk divides space into cells of similar population. A tile is a range of cells.
2. If windows count neighbours, each chunk counts its observations in each cell, which bounds every window.
3. Each target is assigned to a tile, which then requires the cells that the target's window intersects.
4. Each tile receives the observations of those cells, is fitted in memory, and returns its results.
"""

import operator
from collections.abc import Callable, Sequence

import numpy as np
from dask.task_spec import TaskRef

from xned.chunked.aliases import MaybeTask
from xned.chunked.graph import Graph
from xned.chunked.shuffle import Partitions, add_shuffle
from xned.chunked.subsample import select_stratified_indices
from xned.engine.compiling import Floats, Integers
from xned.engine.local import cells
from xned.engine.local.smoother import Smoother
from xned.engine.search.index import pack_targets
from xned.engine.table import Table

_CELLS_PER_TILE = 256  # finer cells make a thinner halo
_SITES_PER_CELL = 8  # in the subsample that determines the cell boundaries

type RequiredCells = dict[int, Integers]  # by tile


def _sample_sites(block: Table, count: int) -> Floats:
    rows = select_stratified_indices(block.shape[-1], count)
    points = np.stack([column.ravel()[rows] for column in block.coordinates])
    return points[:, ~np.isnan(points).any(axis=0)]


def _concatenate_points(*points: Floats) -> Floats:
    return np.concatenate(points, axis=1)


def _divide_space(points: Floats, smoother: Smoother, depth: int) -> cells.Cells:
    return cells.partition_space(points, smoother.metric.scale, depth)


def _count_observations(block: Table, division: cells.Cells, smoother: Smoother) -> cells.CellCounts:
    return cells.count_cell_rows(block, division, smoother.leave_out)


def _assign_targets(
    targets: Table,
    chunk: int,
    division: cells.Cells,
    survey: cells.NodeSummary,
    smoother: Smoother,
    tiles: int,
) -> tuple[Partitions, RequiredCells]:
    """Assign each packet of targets to a tile, and append each target's chunk and row index as extras."""
    packets = pack_targets(targets, smoother.metric)
    first_targets = np.stack([column[packets.rows[:, 0]] for column in packets.columns[: smoother.metric.axis_count]])
    packet_tiles = cells.locate_cells(first_targets, division).astype(np.int64) * tiles // len(division.cuts)
    order = np.argsort(packet_tiles, kind="stable")
    used_tiles, starts = np.unique(packet_tiles[order], return_index=True)
    partitions = dict(zip(used_tiles.tolist(), np.split(order, starts[1:]), strict=False))
    rows = np.arange(targets.shape[-1])[None, None]
    tagged = targets._replace(extras=(*targets.extras, np.full(rows.shape, chunk), rows))
    required_cells = {
        tile: cells.find_cells_in_windows(survey, packets, partition, smoother)
        for tile, partition in partitions.items()
    }
    return Partitions.from_indices(
        tagged, {tile: packets.rows[partition].ravel() for tile, partition in partitions.items()}
    ), required_cells


def _merge_required_cells(*partitions: RequiredCells) -> RequiredCells:
    tiles = sorted({tile for partition in partitions for tile in partition})
    return {
        tile: np.unique(np.concatenate([partition[tile] for partition in partitions if tile in partition]))
        for tile in tiles
    }


def _partition_observations(block: Table, division: cells.Cells, required_cells: RequiredCells) -> Partitions:
    return Partitions.from_indices(
        block, dict(zip(required_cells, cells.find_cell_rows(block, division, required_cells.values()), strict=True))
    )


def _fit_tile(
    function: Callable[[Table, Table, Smoother], Floats],
    sample: Table | None,
    targets: Table | None,
    smoother: Smoother,
) -> Partitions:
    if sample is None or targets is None:
        return Partitions(None, {})
    *extras, chunks, rows = targets.extras
    result = function(sample, targets._replace(extras=tuple(extras)), smoother)
    result_table = Table((rows,), values=tuple(result))
    return Partitions.from_indices(
        result_table, {chunk: np.flatnonzero(chunks == chunk) for chunk in np.unique(chunks).tolist()}
    )


def _assemble_result(results: Table | None, shape: tuple[int, int, int]) -> Floats:
    out = np.full((*shape[:2], 1, shape[2]), np.nan)
    if results is not None:
        for output, values in zip(out, results.values, strict=True):
            output[..., results.coordinates[0].ravel()] = values
    return out


def add_tiled_fit(
    graph: Graph,
    function: Callable[[Table, Table, Smoother], Floats],
    smoother: MaybeTask[Smoother],
    counts_neighbors: bool,
    tiles: int,
    read_blocks: Callable[[TaskRef | None], list[TaskRef]],
    block_rows: Sequence[int],
    targets: Sequence[TaskRef],
    shapes: Sequence[tuple[int, int, int]],
) -> list[TaskRef]:
    """Return the result task of each block of targets. `shapes` holds their (outputs, slices, targets).

    The sample has one group. ``read_blocks(task)`` returns its blocks for a pass that starts after that task.
    """
    depth = (tiles * _CELLS_PER_TILE - 1).bit_length()
    fraction = (_SITES_PER_CELL << depth) / sum(block_rows)
    sites = [
        graph.add_task("sites", _sample_sites, block, int(fraction * rows) + 1)
        for block, rows in zip(read_blocks(None), block_rows, strict=True)
    ]
    division = graph.add_task(
        "cells", _divide_space, graph.add_reduction("join", _concatenate_points, sites), smoother, depth
    )
    if counts_neighbors:
        counts = [
            graph.add_task("count", _count_observations, block, division, smoother) for block in read_blocks(division)
        ]
        survey = graph.add_task(
            "survey",
            cells.summarize_cell_counts,
            graph.add_reduction("census", cells.merge_cell_counts, counts),
            smoother,
        )
    else:
        survey = graph.add_task("survey", cells.summarize_split_planes, division, smoother)

    assignments = [
        graph.add_task("assign", _assign_targets, block, chunk, division, survey, smoother, tiles)
        for chunk, block in enumerate(targets)
    ]
    target_partitions, required_cells = (
        [graph.add_task("unpack", operator.getitem, pair, i) for pair in assignments] for i in range(2)
    )
    all_required_cells = graph.add_reduction("needs", _merge_required_cells, required_cells)
    sample_partitions = [
        graph.add_task("send", _partition_observations, block, division, all_required_cells)
        for block in read_blocks(all_required_cells)
    ]
    tile_inputs = zip(
        add_shuffle(graph, "tile", sample_partitions, 0, tiles),
        add_shuffle(graph, "targets", target_partitions, 0, tiles),
        strict=True,
    )
    fitted = [graph.add_task("fit", _fit_tile, function, *inputs, smoother) for inputs in tile_inputs]
    returned = add_shuffle(graph, "return", fitted, 0, len(targets))
    return [graph.add_task("collect", _assemble_result, *pair) for pair in zip(returned, shapes, strict=True)]
