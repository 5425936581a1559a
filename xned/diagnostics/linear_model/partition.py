"""A k-d partition of each slice into cells of equal weight, and the sufficient statistics of each cell."""

import numpy as np

from xned.diagnostics.patterns import map_gap_patterns
from xned.engine.compiling import Floats, Integers
from xned.engine.local.cells import Cells, locate_cells
from xned.engine.metric import Metric
from xned.engine.table import Table

_TREE_DEPTH = 6  # 64 cells resolve the long wavelengths, and keep the eigendecompositions small
_CELL_COUNT = 1 << _TREE_DEPTH

# The sums in a cell, with w the weights and z the values. Those of w x and w x² along each axis follow.
COUNT, W, WW, WZ, WWZ, WWZZ, COORDINATE_SUMS = range(7)


def get_plan_size(metric: Metric) -> int:
    return 2 * _CELL_COUNT + metric.axis_count


def _bisect_cells(points: Floats, weights: Floats, scale: Floats) -> Cells:
    """Split each cell along its widest axis, between the distinct sites nearest its weighted median."""
    cells = Cells(np.zeros(_CELL_COUNT, np.int64), np.full(_CELL_COUNT, np.inf))
    nodes, sites = np.ones(len(weights), np.int64), np.arange(len(weights))
    for level in range(_TREE_DEPTH):
        node_count = 2 << level
        node_weights = np.maximum(np.bincount(nodes, weights, node_count), 1e-300)
        centers = np.array([np.bincount(nodes, weights * x, node_count) / node_weights for x in points])
        offsets = points - centers[:, nodes]
        variances = np.array([np.bincount(nodes, weights * x * x, node_count) for x in offsets]) * scale[:, None] ** 2
        axes = np.argmax(variances >= variances.max(axis=0) * (1 - 1e-6), axis=0)
        coordinates = points[axes[nodes], sites]
        order = np.lexsort((coordinates, nodes))
        x, sorted_nodes = coordinates[order], nodes[order]
        node_starts = np.cumsum(node_weights) - node_weights
        cumulative_weights = np.cumsum(weights[order]) - weights[order] - node_starts[sorted_nodes]
        candidates = np.flatnonzero((sorted_nodes[1:] == sorted_nodes[:-1]) & (x[1:] > x[:-1])) + 1
        imbalance = np.abs(cumulative_weights / node_weights[sorted_nodes] - 0.5 + 1e-7)  # the offset breaks ties
        candidates = candidates[np.lexsort((imbalance[candidates], sorted_nodes[candidates]))]
        split_nodes, best_indices = np.unique(sorted_nodes[candidates], return_index=True)
        cells.axes[split_nodes], cells.cuts[split_nodes] = axes[split_nodes], x[candidates[best_indices]]
        nodes = 2 * nodes + (coordinates >= cells.cuts[nodes])
    return cells


def plan_cells(sample: Table, metric: Metric) -> Floats:
    """Return each slice's split axes, split coordinates and origin, as (`get_plan_size`, slices, groups)."""
    plan = np.zeros((get_plan_size(metric), *sample.shape[:2]))

    def process_pattern(slice_indices: Integers, group: int, table: Table) -> None:
        points = table.stack_coordinates()
        weights = table.weights[0][:, 0] if table.weights else np.ones((1, points.shape[1]))
        plans = [np.concatenate([*_bisect_cells(points, w / w.max(), metric.scale), points[:, 0]]) for w in weights]
        plan[:, slice_indices, group] = np.transpose(plans)

    map_gap_patterns(sample, process_pattern)
    return plan


def compute_cell_sums(sample: Table, plan: Floats) -> Floats:
    """Return the statistics of each cell of `plan`, as (slices, groups, sums, cells)."""
    out = np.zeros((*sample.shape[:2], COORDINATE_SUMS + 2 * len(sample.coordinates), _CELL_COUNT))

    def process_pattern(slice_indices: Integers, group: int, table: Table) -> None:
        points, values = table.stack_coordinates(), table.values[0][:, 0]
        weights = table.weights[0][:, 0] if table.weights else np.ones((1, points.shape[1]))
        previous_plan = None
        for row, slice_index in enumerate(slice_indices):
            slice_plan, w, z = plan[:, slice_index, group], weights[min(row, len(weights) - 1)], values[row]
            if previous_plan is None or len(weights) > 1 or (slice_plan != previous_plan).any():
                previous_plan, offsets = slice_plan, points - slice_plan[2 * _CELL_COUNT :, None]
                axes, cuts = slice_plan[: 2 * _CELL_COUNT].reshape(2, -1)
                cell_indices = locate_cells(points, Cells(axes.astype(np.int64), cuts.copy()))
                terms = [w**0, w, w * w, *(w * offsets), *(w * offsets**2)]
                site_sums = [np.bincount(cell_indices, term, _CELL_COUNT) for term in terms]
            value_sums = [np.bincount(cell_indices, term, _CELL_COUNT) for term in (w * z, w * w * z, (w * z) ** 2)]
            out[slice_index, group] = [*site_sums[:WZ], *value_sums, *site_sums[WZ:]]

    map_gap_patterns(sample, process_pattern)
    return out
