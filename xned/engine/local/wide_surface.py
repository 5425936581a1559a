"""Wide windows in the plane and on the sphere. Tree nodes inside a window contribute cached power sums."""

from collections.abc import Callable

import numpy as np

from xned.engine.compiling import Floats, Integers, allocate_aligned, compile_inline, compile_variants
from xned.engine.lanes import WIDTH, Lanes, allocate_stack, any_lane, extract_lane, load, splat, sqrt, store
from xned.engine.local.moments import Windows
from xned.engine.local.proxies import WindowSplit, add_powers, count_vectors, get_first_slice
from xned.engine.metric import TIE_TOLERANCE, compute_squared_length, compute_tangent_frame
from xned.engine.search.tree import NEXT, START, STOP, Tree, compute_max_box_distance, compute_min_box_distance


@compile_inline
def _project_to_box(
    points: Floats, site: int, frame: tuple[Lanes, ...], box: Floats, sphere: bool
) -> tuple[float, float]:
    """Return a site's coordinates in half widths of `box`; on the sphere, in the stereographic projection."""
    x, y = points[0, site] - box[0, 0], points[1, site] - box[1, 0]
    if sphere:
        east_x, east_y, north_x, north_y, north_z = frame
        z = points[2, site] - box[2, 0]
        projection_scale = 1 / (2 - (x * x + y * y + z * z) / 2)
        east = x * extract_lane(east_x, 0) + y * extract_lane(east_y, 0)
        x, y = (
            east * projection_scale,
            (x * extract_lane(north_x, 0) + y * extract_lane(north_y, 0) + z * extract_lane(north_z, 0))
            * projection_scale,
        )
    return x * (1 / box[0, 1]), y * (1 / box[1, 1])


@compile_variants
def _build_split_loop(axes: int, orders: int) -> Callable[..., bool]:
    sphere, vectors = axes == 3, count_vectors(orders)
    slots = 2 * orders * vectors
    min_node_size = slots * WIDTH // 16  # a smaller node is faster to sum site by site

    def run_loop(
        tree: Tree,
        values: Floats,
        priors: Floats,
        targets: Floats,
        h2: Floats,
        scale: Floats,
        box_radius: float,
        cache: Floats,
        cache_indices: Integers,
        split: WindowSplit,
        totals: Floats,
    ) -> bool:
        """Return False if a buffer overflows. Entries of `cache_indices` below `cache_start` are stale."""
        center, box_center, offset, sums, total = (
            allocate_stack(axes),
            allocate_stack(axes),
            allocate_stack(axes),
            allocate_stack(slots),
            allocate_stack(slots),
        )
        nodes, boxes = tree.nodes, tree.boxes
        cache_start, cache_stop, runs, half = 1, 1, 0, 0.0
        for axis in range(axes):
            box_center[axis] = splat(0.0)
        for packet in range(targets.shape[1]):
            for axis in range(axes):
                center[axis] = load(targets, (axis, packet))
                offset[axis] = center[axis] - box_center[axis]
            window, box = load(h2, (packet, 0)), split.boxes[packet, 0]
            # A node is taken whole only if it lies in every lane's window, so the box need only hold the first.
            h, center_distance = (
                np.sqrt(extract_lane(window, 0)),
                extract_lane(sqrt(compute_squared_length(offset, scale, axes, sphere)), 0),
            )
            if center_distance + h > half or half > 1.2 * box_radius * h:
                cache_start, half = cache_stop, box_radius * h
                for axis in range(axes):
                    box_center[axis] = splat(extract_lane(center[axis], 0))
            for axis in range(axes):
                box[axis, 0] = extract_lane(box_center[axis], 0)
                box[axis, 1] = np.tan(half / scale[0] / 2) if sphere else half / scale[axis]
            for slot in range(slots):
                total[slot] = splat(0.0)
            frame = compute_tangent_frame(box_center, 1.0) if sphere else (window, window, window, window, window)
            node, last, outer, inner = 0, -1, window * (1 + 2 * TIE_TOLERANCE), window * (1 - 2 * TIE_TOLERANCE)
            while node < len(nodes):
                after, is_large = nodes[node, NEXT], nodes[node, STOP] - nodes[node, START] > min_node_size
                if not any_lane(compute_min_box_distance(boxes, node, center, offset, scale, axes, sphere) <= outer):
                    node = after
                elif is_large and not any_lane(
                    compute_max_box_distance(boxes, node, center, offset, scale, axes, sphere) >= inner
                ):
                    for descendant in range(
                        after - 1, node - 1 if cache_indices[node] < cache_start else after - 1, -1
                    ):
                        if cache_indices[descendant] >= cache_start:
                            continue
                        if cache_stop - cache_start == len(cache):
                            return False
                        for slot in range(slots):
                            sums[slot] = splat(0.0)
                        if nodes[descendant, NEXT] > descendant + 1:
                            for child in (descendant + 1, nodes[descendant + 1, NEXT]):
                                for slot in range(slots):
                                    sums[slot] += load(cache, (cache_indices[child] - cache_start, slot))
                        else:
                            for site in range(nodes[descendant, START], nodes[descendant, STOP]):
                                if values[site] == values[site]:
                                    u, v = _project_to_box(tree.points, site, frame, box, sphere)
                                    prior = priors[site] if len(priors) else 1.0
                                    add_powers(sums, u, v, prior, values[site], orders, vectors)
                        for slot in range(slots):
                            store(cache, (cache_stop - cache_start, slot), sums[slot])
                        cache_indices[descendant] = cache_stop
                        cache_stop += 1
                    for slot in range(slots):
                        total[slot] += load(cache, (cache_indices[node] - cache_start, slot))
                    node = after
                elif is_large and after > node + 1:
                    node += 1
                else:
                    if runs == len(split.runs):
                        return False
                    split.runs[runs, 0] = nodes[node, START]
                    runs += nodes[node, START] != last
                    split.runs[runs - 1, 1] = last = nodes[node, STOP]
                    node = after
            split.spans[packet + 1] = runs
            for slot in range(slots):
                store(totals, (packet, slot), total[slot])
        return True

    return run_loop


def split_surface(windows: Windows, orders: int, box_radius: float) -> WindowSplit:
    """Split the windows of a tree of one group. Power sums use boxes of half width `box_radius` bandwidths."""
    tree, count, metric = windows.sample.tree, len(windows.groups), windows.smoother.metric
    sums, capacity = np.empty((count, 1, 2, orders, count_vectors(orders), WIDTH)), 512
    spans, boxes = np.zeros(count + 1, np.int64), np.empty((count, 1, metric.axis_count, 2))
    inputs, totals = (
        (tree, *get_first_slice(windows), windows.points, windows.h2, metric.scale, box_radius),
        sums.reshape(count, -1, WIDTH),
    )
    while True:
        split = WindowSplit(spans, np.empty((capacity * count, 2), np.int64), boxes, sums)
        cache = allocate_aligned(min(64 * capacity, len(tree.nodes)), *totals.shape[1:])
        if _build_split_loop(metric.axis_count, orders)(
            *inputs, cache, np.zeros(len(tree.nodes), np.int64), split, totals
        ):
            return split
        capacity *= 4
