"""The distance from each target to its k-th nearest observation, without heaps or sorting."""

from collections.abc import Callable

import numpy as np

from xned.engine.compiling import Floats, Integers, allocate_aligned, compile_inline, compile_variants
from xned.engine.lanes import (
    WIDTH,
    Lanes,
    Stack,
    allocate_stack,
    any_lane,
    extract_lane,
    load,
    maximum,
    minimum,
    splat,
    store,
    where,
)
from xned.engine.metric import Metric, compute_squared_length
from xned.engine.search.index import Index
from xned.engine.search.tree import LEAF_SIZE, MAX_DEPTH, NEXT, START, STOP, Tree, compute_min_box_distance

# Which observations a target ignores.
LEAVE_NONE_OUT, LEAVE_SITE_OUT, LEAVE_FOLD_OUT = range(3)

_MAX_DISTANCE2 = 1e300  # a finite squared distance that stands for no limit
_MAX_COUNT = 1 << 53  # exceeds any sample size, and its multiples fit an int64


@compile_inline
def mask_left_out(distance2: Lanes, leave_out: int, points: Floats, site: int, fold: Lanes) -> Lanes:
    """Return `distance2`, with infinity in the lanes whose target excludes `site`."""
    if leave_out == LEAVE_NONE_OUT:
        return distance2
    if leave_out == LEAVE_SITE_OUT:  # a mask that two branches share would be packed and unpacked
        return where(distance2 == 0.0, np.inf, distance2)
    return where(fold == points[len(points) - 1, site], np.inf, distance2)


@compile_inline
def select_kth_smallest(
    distances: Floats,
    sites: Integers,
    size: int,
    values: Floats,
    counts: Floats,
    k: Lanes,
    bound: Lanes,
    workspace: Floats,
    row_counts: Floats,
) -> tuple[Lanes, Lanes]:
    """Return the k-th smallest valid distance up to `bound`, and the number of such distances.

    With fewer than k it returns the largest. Each pass counts up to a pivot, moves one end of the bracket onto a
    distance in the data, and drops the rows that are outside the bracket of every lane.
    """
    active_rows, total, smallest, high = 0, splat(0.0), splat(np.inf), splat(0.0)
    for row in range(size):
        site, distance = sites[row], load(distances, (row,))
        count = counts[site] if len(counts) else 1.0 * (values[site] == values[site])
        distance = where(distance <= bound, distance, np.inf) if count else splat(np.inf)
        inside = distance <= bound
        total += where(inside, count, 0.0)
        high = where(inside, maximum(distance, high), high)
        smallest = minimum(distance, smallest)
        store(workspace, (active_rows,), distance)
        row_counts[active_rows] = count
        active_rows += any_lane(inside)

    low, smallest, low_count, high_count, passes = splat(-1.0), where(total <= k, high, smallest), splat(0.0), total, 0
    while any_lane(smallest < high):
        fraction = (k + 0.25 - low_count) / (high_count - low_count)
        if passes:  # interpolation alone converges slowly where the density is uneven
            margin = 0.125 if passes < 3 else 0.25
            fraction = minimum(maximum(fraction, margin), 1.0 - margin)
        pivot = smallest + (high - smallest) * fraction
        pivot = where(pivot < high, pivot, smallest)
        pivot_count, below, above, kept = low_count, low, high, 0
        for row in range(active_rows):
            distance, count = load(workspace, (row,)), row_counts[row]
            above_low = distance > low
            below_pivot = above_low & (distance <= pivot)
            pivot_count += where(below_pivot, count, 0.0)
            below = maximum(where(below_pivot, distance, -1.0), below)
            above = minimum(where(distance > pivot, distance, np.inf), above)
            store(workspace, (kept,), distance)
            row_counts[kept] = count
            kept += any_lane(above_low & (distance <= high) & (smallest < high))
        sufficient, insufficient = (smallest < high) & (pivot_count >= k), (smallest < high) & (pivot_count < k)
        high, high_count = where(sufficient, below, high), where(sufficient, pivot_count, high_count)
        low, low_count = where(insufficient, pivot, low), where(insufficient, pivot_count, low_count)
        smallest = where(high_count <= k, high, where(insufficient, above, smallest))
        high = where(low_count + 1.0 >= k, smallest, high)  # the next distance completes the count
        active_rows, passes = kept, passes + 1
    return high, total


@compile_inline
def _reduce_max(value: Lanes) -> float:
    largest = extract_lane(value, 0)
    for i in range(1, WIDTH):
        largest = max(largest, extract_lane(value, i))
    return largest


@compile_inline
def _push_children(
    tree: Tree,
    node: int,
    centre: Stack,
    bound: Lanes,
    offset: Stack,
    scale: Floats,
    axes: int,
    sphere: bool,
    pending: Integers,
    pending_distances2: Floats,
    depth: int,
) -> int:
    """Push the children that are within the bound of any target, the nearer on top."""
    first_child, second_child = node + 1, tree.nodes[node + 1, NEXT]
    first_distance2 = compute_min_box_distance(tree.boxes, first_child, centre, offset, scale, axes, sphere)
    second_distance2 = compute_min_box_distance(tree.boxes, second_child, centre, offset, scale, axes, sphere)
    first_distance2, second_distance2 = (
        where(first_distance2 <= bound, first_distance2, np.inf),
        where(second_distance2 <= bound, second_distance2, np.inf),
    )
    if not any_lane(first_distance2 < second_distance2):
        first_child, second_child, first_distance2, second_distance2 = (
            second_child,
            first_child,
            second_distance2,
            first_distance2,
        )
    for child, child_distance2 in ((second_child, second_distance2), (first_child, first_distance2)):
        pending[depth] = child
        store(pending_distances2, (depth,), child_distance2)
        depth += any_lane(child_distance2 <= bound)
    return depth


@compile_variants
def _build_search_loop(axes: int, sphere: bool) -> Callable[..., int]:
    def search_packets(
        tree: Tree,
        values: Floats,
        counts: Floats,
        targets: Floats,
        groups: Integers,
        scale: Floats,
        k: float,
        leave_out: int,
        first: int,
        out: Floats,
        distances: Floats,
        workspace: Floats,
        row_counts: Floats,
        sites: Integers,
        pending: Integers,
        pending_distances2: Floats,
    ) -> int:
        """Return the packet at which the buffers overflowed, or the number of packets."""
        centre, offset = allocate_stack(axes), allocate_stack(axes)
        points, nodes, initial_bound = tree.points, tree.nodes, _MAX_DISTANCE2
        for packet in range(first, len(groups)):
            root = tree.roots[groups[packet]]
            if root == tree.roots[groups[packet] + 1]:
                out[packet] = -1.0
                continue
            for axis in range(axes):
                centre[axis] = load(targets, (axis, packet))
            fold = load(targets, (len(targets) - 1, packet))
            # `distances` holds every site within `bound`, valid or not, so that the next slices can use it.
            size, limit, bound, stale = 0, 0, splat(initial_bound), True
            for slice_index in range(len(values)):
                value, count = values[slice_index], counts[slice_index] if len(counts) else row_counts[:0]
                depth, failures = 0, 0
                while True:
                    if stale:
                        size, limit, depth, stale = 0, int(6 * k) + 8 * LEAF_SIZE, 1, False
                        pending[0] = root
                        store(pending_distances2, (0,), 0.0)
                    while depth and size < limit:
                        depth -= 1
                        node = pending[depth]
                        if not any_lane(load(pending_distances2, (depth,)) <= bound):
                            continue
                        if nodes[node, NEXT] > node + 1:
                            depth = _push_children(
                                tree,
                                node,
                                centre,
                                bound,
                                offset,
                                scale,
                                axes,
                                sphere,
                                pending,
                                pending_distances2,
                                depth,
                            )
                            continue
                        if size + LEAF_SIZE >= len(sites):
                            return packet
                        for site in range(nodes[node, START], nodes[node, STOP]):
                            for axis in range(axes):
                                offset[axis] = points[axis, site] - centre[axis]
                            distance = compute_squared_length(offset, scale, axes, sphere)
                            distance = mask_left_out(distance, leave_out, points, site, fold)
                            store(distances, (size,), distance)
                            sites[size] = site
                            size += any_lane(distance <= bound)
                    kth, total = select_kth_smallest(
                        distances, sites, size, value, count, splat(k), bound, workspace, row_counts
                    )
                    insufficient = (total < k) & (bound < _MAX_DISTANCE2)
                    if depth:  # the traversal paused with more candidates than it needs: tighten the bound
                        bound = where(total >= k, kth, bound)
                        kept = 0
                        for row in range(size):
                            distance = load(distances, (row,))
                            store(distances, (kept,), distance)
                            sites[kept] = sites[row]
                            kept += any_lane(distance <= bound)
                        size, limit = kept, 2 * kept + 2 * LEAF_SIZE
                    elif any_lane(insufficient):
                        expanded_bound = (
                            bound * (1.5 * k / (total + 1.0) + 0.5) if failures < 2 else splat(_MAX_DISTANCE2)
                        )
                        bound = where(insufficient, minimum(expanded_bound, _MAX_DISTANCE2), minimum(1.3 * kth, bound))
                        failures, stale = failures + 1, True
                    else:
                        break
                store(out, (packet, slice_index), where(total > 0.0, kth, -1.0))
                if slice_index == 0:
                    initial_bound = min(_reduce_max(kth) * (1.0 + 2.5 / np.sqrt(k)), _MAX_DISTANCE2)
                if any_lane(total > 4.0 * k + LEAF_SIZE):  # the bound of a sparser slice is too loose for this one
                    bound, stale = minimum(1.5 * kth, bound), True
        return len(groups)

    return search_packets


def find_neighbor_distances(
    index: Index,
    slice_range: slice,
    targets: Floats,
    groups: Integers,
    metric: Metric,
    k: int,
    leave_out: int = LEAVE_NONE_OUT,
) -> Floats:
    """Return the squared distances to the k-th nearest valid observation, as (packets, slices, WIDTH).

    With fewer than k observations it is the farthest, and with none it is -1.
    """
    index.tree.check_targets(targets, groups)
    values, counts, k = index.values[slice_range], index.counts[slice_range], min(k, _MAX_COUNT)
    out = np.empty((len(groups), len(values), WIDTH))
    search_packets, capacity, next_packet = _build_search_loop(metric.axis_count, metric.sphere), 8 * k + 1024, 0
    while next_packet < len(groups):
        capacity = min(capacity, values.shape[1] + LEAF_SIZE + 1)
        buffers = (
            *allocate_aligned(2, capacity, WIDTH),
            np.empty(capacity),
            np.empty(capacity, np.int64),
            np.empty(MAX_DEPTH, np.int64),
            allocate_aligned(MAX_DEPTH, WIDTH),
        )
        arguments = index.tree, values, counts, targets, groups, metric.scale, float(k), leave_out
        next_packet, capacity = search_packets(*arguments, next_packet, out, *buffers), 4 * capacity
    return out
