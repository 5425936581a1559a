"""The candidate sites of packets of targets, as runs of consecutive sites."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xned.engine.compiling import Floats, Integers, compile_variants
from xned.engine.lanes import allocate_stack, any_lane, load, maximum, splat
from xned.engine.metric import Metric
from xned.engine.search.tree import Tree, find_runs

_SLICE_MARGIN = 1.2  # on a squared radius, so that the next slices can reuse the runs


class Runs(NamedTuple):
    """Ascending runs that contain every site in the windows of each packet."""

    spans: Integers  # (packets, slices or 1, 2): the start and stop in `bounds`
    bounds: Integers  # (any, 2): the start and stop of each run of sites


@compile_variants
def _build_run_loop(axes: int, sphere: bool) -> Callable[..., int]:
    def list_packet_runs(
        tree: Tree, targets: Floats, groups: Integers, radii2: Floats, scale: Floats, runs: Runs
    ) -> int:
        """Return the number of packets whose runs fit in `runs`."""
        center, offset = allocate_stack(axes), allocate_stack(axes)
        start = stop = 0
        for packet in range(len(groups)):
            for axis in range(axes):
                center[axis] = load(targets, (axis, packet))
            searched2 = splat(-np.inf)
            for slice_index in range(radii2.shape[1]):
                radius2 = load(radii2, (packet, slice_index))
                if any_lane((radius2 > searched2) | (2.0 * maximum(radius2, 0.0) < searched2)):
                    if stop + len(tree.nodes) >= len(runs.bounds):
                        return packet
                    start, searched2 = stop, radius2 * (_SLICE_MARGIN if radii2.shape[1] > 1 else 1.0)
                    stop += find_runs(
                        tree, groups[packet], center, searched2, offset, scale, axes, sphere, runs.bounds[start:]
                    )
                runs.spans[packet, slice_index, 0], runs.spans[packet, slice_index, 1] = start, stop
        return len(groups)

    return list_packet_runs


def list_tree_runs(tree: Tree, targets: Floats, groups: Integers, radii2: Floats, metric: Metric) -> Runs:
    """List the runs within the squared radii `radii2`, which are (packets, slices or 1, WIDTH)."""
    list_packet_runs = _build_run_loop(metric.axis_count, metric.sphere)
    spans = np.zeros((*radii2.shape[:2], 2), np.int64)
    capacity = 128 * (spans.size + 1)
    while True:
        runs = Runs(spans, np.empty((len(tree.nodes) + capacity, 2), np.int64))
        listed_count = list_packet_runs(tree, targets, groups, radii2, metric.scale, runs)
        if listed_count == len(groups):
            return runs
        capacity *= 2 + 2 * len(groups) // (listed_count + 1)
