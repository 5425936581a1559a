"""The k-th neighbour distance for large k: inner nodes are counted whole, and only a ring of sites is searched."""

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
    sqrt,
    store,
    where,
)
from xned.engine.metric import Metric, compute_squared_length
from xned.engine.search.index import Index
from xned.engine.search.neighbors import LEAVE_NONE_OUT, LEAVE_SITE_OUT, find_neighbor_distances, select_kth_smallest
from xned.engine.search.ordering import search_sorted
from xned.engine.search.tree import (
    LEAF_SIZE,
    NEXT,
    START,
    STOP,
    Tree,
    compute_max_box_distance,
    compute_min_box_distance,
)

_MIN_NEIGHBORS, _MIN_NEIGHBORS_1D = 128, 100  # the ring search is faster from this k
_MIN_SITE_COUNT = 1000  # with fewer, the ring search does not repay its compilation
_MAX_ATTEMPTS = 12  # then a packet falls back to `find_neighbor_distances`


@compile_inline
def _collect_ring(
    tree: Tree,
    centre: Stack,
    offset: Stack,
    inner: Lanes,
    outer: Lanes,
    scale: Floats,
    axes: int,
    sphere: bool,
    min_distance2: float,
    distances: Floats,
) -> tuple[int, Lanes, Lanes]:
    """Store the squared distances between the limits that fit. Return their row count and the counts in each limit.

    Sites up to `min_distance2` are left out.
    """
    nodes, node, size, inner_count, ring_count = tree.nodes, 0, 0, splat(0.0), splat(0.0)
    while node < len(nodes):
        start, stop, next_node = nodes[node, START], nodes[node, STOP], nodes[node, NEXT]
        box_distance2 = compute_min_box_distance(tree.boxes, node, centre, offset, scale, axes, sphere)
        if not any_lane(box_distance2 <= outer):
            node = next_node
        elif not any_lane(
            (compute_max_box_distance(tree.boxes, node, centre, offset, scale, axes, sphere) >= inner)
            | (box_distance2 <= min_distance2)
        ):
            node, inner_count = next_node, inner_count + (stop - start)
        else:
            for site in range(np.uint64(start), np.uint64(stop if next_node == node + 1 else start)):
                for axis in range(axes):
                    offset[axis] = tree.points[axis, site] - centre[axis]
                distance = compute_squared_length(offset, scale, axes, sphere)
                inside = (distance >= inner) & (distance <= outer) & (distance > min_distance2)
                inner_count += where((distance < inner) & (distance > min_distance2), 1.0, 0.0)
                ring_count += where(inside, 1.0, 0.0)
                store(distances, (size,), where(inside, distance, np.inf))
                size += any_lane(inside)
            node, size = node + 1, min(size, len(distances) - LEAF_SIZE - 1)
    return size, inner_count, inner_count + ring_count


@compile_inline
def _update_gradient(gradient: Stack, displacement: Stack, residual: Lanes, axes: int) -> None:
    """Correct the estimated gradient of the k-th distance by the `residual` of its last prediction."""
    for axis in range(axes):
        numerator = denominator = 0.0
        for i in range(WIDTH):
            numerator += extract_lane(residual * displacement[axis], i)
            denominator += extract_lane(displacement[axis] * displacement[axis], i)
        step = numerator / (axes * denominator + 1e-300)
        gradient[axis] = minimum(maximum(gradient[axis] + step, -1.0), 1.0)


@compile_variants
def _build_ring_loop(axes: int, sphere: bool) -> Callable[..., None]:
    def search_rings(
        tree: Tree,
        targets: Floats,
        scale: Floats,
        k: float,
        min_distance2: float,
        out: Floats,
        distances: Floats,
        workspace: Floats,
        row_counts: Floats,
        sites: Integers,
    ) -> None:
        """Predict each ring from the previous target. `out` is unchanged for a packet whose rings overflow."""
        centre, offset, displacement, gradient = (
            allocate_stack(axes),
            allocate_stack(axes),
            allocate_stack(axes),
            allocate_stack(axes),
        )
        for axis in range(axes):
            gradient[axis] = splat(0.0)
        last, error = 0.0, 0.0
        for packet in range(len(out)):
            expected = splat(last)
            for axis in range(axes):
                centre[axis] = load(targets, (axis, packet))
                displacement[axis] = (centre[axis] - targets[axis, max(packet - 1, 0), WIDTH - 1]) * scale[axis]
                expected += gradient[axis] * displacement[axis]
            low, low_count, high_count = splat(0.0), splat(0.0), splat(tree.points.shape[1])
            high = compute_max_box_distance(tree.boxes, 0, centre, offset, scale, axes, sphere)
            estimate, half_width = (
                minimum(maximum(expected, 0.0), sqrt(high)),
                splat(0.3 * last / np.sqrt(k) + 1.5 * error),
            )
            inner, outer = low, high
            missed = high >= 0.0
            for attempt in range(_MAX_ATTEMPTS):
                half_width = minimum(half_width, 0.05 * estimate)
                inner = where(missed, maximum((estimate - half_width) * (estimate - half_width), low), inner)
                outer = where(missed, minimum((estimate + half_width) * (estimate + half_width), high), outer)
                size, inner_count, outer_count = _collect_ring(
                    tree, centre, offset, inner, outer, scale, axes, sphere, min_distance2, distances
                )
                too_far, too_near = inner_count >= k, outer_count < k
                missed = too_far | too_near | (splat(size) >= len(distances) - LEAF_SIZE - 1)
                if not any_lane(missed):
                    # `sites` is all zeros, and site zero is valid.
                    kth, _ = select_kth_smallest(
                        distances,
                        sites,
                        size,
                        tree.points[0],
                        row_counts[:0],
                        k - inner_count,
                        outer,
                        workspace,
                        row_counts,
                    )
                    store(out, (packet, 0), kth)
                    _update_gradient(gradient, displacement, sqrt(kth) - expected, axes)
                    last, error = np.sqrt(extract_lane(kth, WIDTH - 1)), 0.5 * error
                    for i in range(WIDTH if packet else 0):
                        error = max(error, abs(extract_lane(sqrt(kth) - expected, i)))
                    break
                low, low_count = (
                    where(too_far, low, where(too_near, outer, inner)),
                    where(too_far, low_count, where(too_near, outer_count, inner_count)),
                )
                high, high_count = (
                    where(too_near, high, where(too_far, inner, outer)),
                    where(too_near, high_count, where(too_far, inner_count, outer_count)),
                )
                fraction = (k - low_count) / (high_count - low_count)
                if attempt > 1:  # interpolation alone converges slowly where the density is uneven
                    fraction = minimum(maximum(fraction, 0.2), 0.8)
                estimate = sqrt(low + (high - low) * fraction)
                half_width = 0.3 * estimate / np.sqrt(k) + 0.5 * minimum(estimate - sqrt(low), sqrt(high) - estimate)

    return search_rings


def _search_sorted_line(sites: Floats, targets: Floats, k: int) -> Floats:
    """Return the distance from each target to the k-th nearest of the ascending `sites`."""
    low, high = np.searchsorted(sites, [targets.min(), targets.max()])
    candidates = sites[max(low - k, 0) : high + k]
    first = search_sorted(candidates[:-k] + 0.5 * (candidates[k:] - candidates[:-k]), targets)
    return np.maximum(targets - candidates[first], candidates[first + k - 1] - targets)


def find_kth_distances(
    index: Index, slice_range: slice, targets: Floats, groups: Integers, metric: Metric, k: int, leave_out: int
) -> Floats:
    """Compute `find_neighbor_distances`, by the ring search if k is large and every site counts once."""
    index.tree.check_targets(targets, groups)
    tree, leaves_site_out = index.tree, leave_out == LEAVE_SITE_OUT and metric.axis_count > 1
    unweighted = not (index.gaps_differ or index.counts.size) and (leave_out == LEAVE_NONE_OUT or leaves_site_out)
    k = min(k, max(tree.points.shape[1], 1)) if unweighted else k
    is_small = (
        k < _MIN_NEIGHBORS or tree.points.shape[1] < _MIN_SITE_COUNT if metric.axis_count > 1 else k < _MIN_NEIGHBORS_1D
    )
    if not unweighted or len(tree.roots) > 2 or is_small:
        return find_neighbor_distances(index, slice_range, targets, groups, metric, k, leave_out)
    if metric.axis_count == 1:
        return (_search_sorted_line(tree.points[0], targets[0], k) * metric.scale[0])[:, None] ** 2
    out, capacity = np.full((len(groups), 1, WIDTH), np.nan), 2 * k + 1024
    buffers = *allocate_aligned(2, capacity, WIDTH), np.empty(capacity), np.zeros(capacity, np.int64)
    search_rings = _build_ring_loop(metric.axis_count, metric.sphere)
    search_rings(tree, targets, metric.scale, float(k), 0.0 if leaves_site_out else -1.0, out, *buffers)
    if len(unresolved := np.flatnonzero(np.isnan(out[:, 0, 0]))):
        out[unresolved] = find_neighbor_distances(
            index, slice_range, targets.take(unresolved, axis=1), groups[unresolved], metric, k, leave_out
        )
    return out
