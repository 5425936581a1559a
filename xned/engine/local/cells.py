"""A partition of space into cells of similar population, for routing unordered observations.

Cells are the leaves of a complete binary tree stored as a heap: node n has the children 2n and 2n + 1.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from xned.engine.compiling import Floats, Integers, as_readonly_floats, compile_loop, compile_variants
from xned.engine.lanes import allocate_stack, any_lane, load, maximum, minimum, splat
from xned.engine.local.smoother import Smoother
from xned.engine.search.index import Packets
from xned.engine.search.neighbors import LEAVE_NONE_OUT, LEAVE_SITE_OUT
from xned.engine.search.tree import MAX_DEPTH, compute_max_box_distance, compute_min_box_distance
from xned.engine.table import Table, hash_rows

# Folds are hashed into buckets. The counts of the other buckets bound what remains when a fold is left out.
_FOLD_BUCKET_COUNT = 8


class Cells(NamedTuple):
    axes: Integers  # the split axis of each branch
    cuts: Floats  # the split coordinate; both arrays have one entry for each cell


class CellCounts(NamedTuple):
    """The bounding box and observation counts of each cell."""

    boxes: Floats  # (cells, axes, 2), empty ones from inf to -inf
    counts: Integers  # (slices, cells, buckets) valid observations


class NodeSummary(NamedTuple):
    """The bounding box of each node, and whether it bounds a neighbour search."""

    boxes: Floats  # (nodes, axes, 2)
    has_neighbors: np.ndarray  # whether the node holds `max_neighbors` valid observations in every slice


def partition_space(points: Floats, scale: Floats, depth: int) -> Cells:
    """Return 2**depth cells with equal counts of `points`, which is (axes, sites)."""
    cells = Cells(np.zeros(1 << depth, np.int64), np.zeros(1 << depth))
    if not points.size:
        return cells
    size = max(points.shape[1] >> depth, 1) << depth
    points = points[:, np.linspace(0, points.shape[1] - 1, size).astype(int)]
    for level in range(depth):
        nodes = np.arange(1 << level)
        points = points.reshape(len(points), len(nodes), -1)
        axes = np.argmax(np.ptp(points, axis=2) * scale[:, None], axis=0)
        half = points.shape[2] // 2
        points = np.take_along_axis(points, np.argpartition(points[axes, nodes], half)[None], axis=2)
        cells.axes[nodes + len(nodes)], cells.cuts[nodes + len(nodes)] = axes, points[axes, nodes, half]
    return cells


@compile_loop
def _find_leaves(points: Floats, cells: Cells, out: np.ndarray) -> None:
    count = len(cells.cuts)
    for start in range(0, len(out), 256):  # level by level over a few sites, so that the loads overlap
        nodes = out[start : start + 256]
        nodes[:] = 1
        while nodes[0] < count:
            for i, node in enumerate(nodes):
                nodes[i] = 2 * node + (points[np.uint64(cells.axes[node]), start + i] >= cells.cuts[node])
        for i in range(len(nodes)):
            nodes[i] -= count


def locate_cells(points: Floats, cells: Cells) -> np.ndarray:
    """Return the cell index of each of `points`, which is (axes, sites)."""
    out = np.empty(points.shape[1], np.uint32)
    _find_leaves(as_readonly_floats(points), cells, out)
    return out


@compile_loop
def _accumulate_census(
    points: Floats, cell_indices: np.ndarray, present: np.ndarray, fold_buckets: Integers, census: CellCounts
) -> None:
    for site, cell in enumerate(cell_indices):
        bucket, used = fold_buckets[site] if len(fold_buckets) else 0, False
        for slice_index in range(len(present)):
            census.counts[slice_index, cell, bucket] += present[slice_index, site]
            used |= present[slice_index, site]
        for axis in range(len(points) if used else 0):
            census.boxes[cell, axis, 0] = min(census.boxes[cell, axis, 0], points[axis, site])
            census.boxes[cell, axis, 1] = max(census.boxes[cell, axis, 1], points[axis, site])


def count_cell_rows(sample: Table, cells: Cells, leave_out: int) -> CellCounts:
    points = as_readonly_floats(sample.stack_coordinates())
    cell_indices, present = locate_cells(points, cells), np.ascontiguousarray(sample.compute_valid_mask()[:, 0])
    fold_buckets = np.empty(0, np.int64)
    if leave_out != LEAVE_NONE_OUT:
        labels = points if leave_out == LEAVE_SITE_OUT else [sample.folds[0].ravel()]
        fold_buckets = (hash_rows(labels) % _FOLD_BUCKET_COUNT).astype(np.int64)
    census = CellCounts(
        np.tile([np.inf, -np.inf], (len(cells.cuts), len(points), 1)),
        np.zeros((len(present), len(cells.cuts), 1 if leave_out == LEAVE_NONE_OUT else _FOLD_BUCKET_COUNT), np.int64),
    )
    _accumulate_census(points, cell_indices, present, fold_buckets, census)
    return census


def _merge_boxes(boxes: Floats) -> Floats:
    return np.stack([boxes[..., 0].min(axis=0), boxes[..., 1].max(axis=0)], axis=-1)


def merge_cell_counts(*censuses: CellCounts) -> CellCounts:
    return CellCounts(
        _merge_boxes(np.stack([census.boxes for census in censuses])),
        np.sum([census.counts for census in censuses], 0),
    )


def summarize_split_planes(cells: Cells, smoother: Smoother) -> NodeSummary:
    """Summarise the nodes from the split planes alone, which suffices for a radius window."""
    count = len(cells.cuts)
    boxes = np.tile([-np.inf, np.inf], (2 * count, smoother.metric.axis_count, 1))
    for level in range(count.bit_length() - 1):
        nodes = np.arange(1 << level, 2 << level)
        for side in 0, 1:
            boxes[2 * nodes + side] = boxes[nodes]
            boxes[2 * nodes + side, cells.axes[nodes], 1 - side] = cells.cuts[nodes]
    return NodeSummary(boxes, np.zeros(2 * count, bool))


def summarize_cell_counts(census: CellCounts, smoother: Smoother) -> NodeSummary:
    boxes, counts = [census.boxes], [census.counts]
    while len(boxes[0]) > 1:
        boxes.insert(0, _merge_boxes(np.stack([boxes[0][0::2], boxes[0][1::2]])))
        counts.insert(0, counts[0][:, 0::2] + counts[0][:, 1::2])
    count = np.concatenate([counts[0], *counts], axis=1)
    total = count.sum(axis=2)
    min_count = total if smoother.leave_out == LEAVE_NONE_OUT else total - count.max(axis=2)
    has_neighbors = ((min_count >= smoother.max_neighbors) | (total == total[:, :1])).all(axis=0)
    return NodeSummary(np.concatenate([boxes[0], *boxes]), has_neighbors)


@compile_variants
def _build_marking_loop(axes: int, sphere: bool) -> Callable[..., None]:
    def run_loop(
        boxes: Floats,
        has_neighbors: np.ndarray,
        targets: Floats,
        scale: Floats,
        radius2: float,
        counts_neighbors: bool,
        support_radius2: float,
        pending: Integers,
        marked: np.ndarray,
    ) -> None:
        center, offset, cells = allocate_stack(axes), allocate_stack(axes), len(marked)
        for packet in range(targets.shape[1]):
            for axis in range(axes):
                center[axis] = load(targets, (axis, packet))
            bound = splat(np.inf if counts_neighbors else 0.0)
            for marking in (False, True):  # first bound the distance to the last neighbour, then mark within it
                if marking:
                    bound = maximum(bound, radius2) * support_radius2
                pending[0], depth = 1, int(marking or counts_neighbors)
                while depth:
                    depth -= 1
                    node = pending[depth]
                    empty = boxes[node, 0, 0] > boxes[node, 0, 1]
                    if empty or not (marking or has_neighbors[node]):
                        continue
                    if not any_lane(
                        compute_min_box_distance(boxes, node, center, offset, scale, axes, sphere) <= bound
                    ):
                        continue
                    if not marking:
                        bound = minimum(
                            compute_max_box_distance(boxes, node, center, offset, scale, axes, sphere), bound
                        )
                    if node < cells:
                        first = compute_min_box_distance(boxes, 2 * node, center, offset, scale, axes, False)
                        swap = any_lane(
                            compute_min_box_distance(boxes, 2 * node + 1, center, offset, scale, axes, False) < first
                        )
                        pending[depth], pending[depth + 1] = 2 * node + 1 - swap, 2 * node + swap
                        depth += 2
                    elif marking:
                        marked[node - cells] = True

    return run_loop


def find_cells_in_windows(
    node_summary: NodeSummary, packets: Packets, packet_slice: Integers, smoother: Smoother
) -> Integers:
    """Return the cells that may hold an observation in the window of any target in the selected packets."""
    metric = smoother.metric
    marked = np.zeros(len(node_summary.boxes) // 2, bool)
    _build_marking_loop(metric.axis_count, metric.sphere)(
        *node_summary,
        packets.gather_points(packet_slice),
        metric.scale,
        smoother.radius**2,
        smoother.neighbors > 0,
        smoother.kernel_parameters.support2,
        np.empty(MAX_DEPTH, np.int64),
        marked,
    )
    return np.flatnonzero(marked)


@compile_loop
def _distribute_rows(
    cell_indices: np.ndarray, starts: Integers, set_indices: Integers, ends: Integers, out: Integers
) -> None:
    for row, cell in enumerate(cell_indices):
        if cell + 1 < len(starts):
            for set_index in set_indices[starts[cell] : starts[cell + 1]]:
                out[ends[set_index]] = row
                ends[set_index] += 1


def find_cell_rows(sample: Table, division: Cells, sets: Collection[Integers]) -> list[Integers]:
    """Return, for each set of cells, the indices of the rows inside it that are valid in some slice."""
    cell_indices = locate_cells(sample.stack_coordinates(), division)
    cell_indices[~sample.compute_valid_mask().any(axis=(0, 1))] = len(division.cuts)
    cells = np.concatenate([np.empty(0, np.int64), *sets])
    owners = np.repeat(np.arange(len(sets)), [len(cell_set) for cell_set in sets])
    starts = np.concatenate([[0], np.cumsum(np.bincount(cells))])
    sizes = np.bincount(owners, np.bincount(cell_indices, minlength=len(starts))[cells], len(sets)).astype(np.int64)
    ends, out = np.cumsum(sizes) - sizes, np.empty(sizes.sum(), np.int64)
    _distribute_rows(cell_indices, starts, owners[np.argsort(cells, kind="stable")], ends, out)
    return np.split(out, ends)[:-1]
