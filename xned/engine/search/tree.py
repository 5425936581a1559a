"""A bounding-box tree over sorted sites, and the range query for a packet of targets."""

from typing import NamedTuple

import numpy as np

from xned.engine.compiling import Floats, Integers, compile_inline, compile_loop
from xned.engine.lanes import Lanes, Stack, any_lane, maximum
from xned.engine.metric import compute_squared_length, is_local
from xned.engine.threads import run_jobs, split_range

LEAF_SIZE = 32
MAX_DEPTH = 128  # 62 bits of code, then halving
START, STOP, NEXT = range(3)

# Nodes with more sites than this are tested for lying wholly inside a window.
_MIN_CONTAINMENT_TEST_SIZE = 8 * LEAF_SIZE


class Tree(NamedTuple):
    """One tree for each group. Nodes are in depth-first order, so a node's first child follows it."""

    points: Floats  # (axes and any further columns, sites)
    nodes: Integers  # (nodes, 3): the START and STOP of its sites, and the NEXT node that is not below it
    boxes: Floats  # (nodes, axes, 2)
    roots: Integers  # each group's first node, and the end

    @property
    def edges(self) -> Integers:
        """Each group's first site, and the end."""
        return np.append(self.nodes[:, START], self.points.shape[1])[self.roots]

    def check_targets(self, targets: Floats, groups: Integers) -> None:
        """Raise `IndexError` if a search for these packets of targets would read outside the arrays."""
        axes, group_count = self.boxes.shape[1], len(self.roots) - 1
        if len(targets) < axes or targets.shape[1] != len(groups) or groups.max(initial=-1) >= group_count:
            raise IndexError(f"Targets of shape {targets.shape} do not match {axes} axes and {group_count} groups.")

    def allocate_runs(self) -> Integers:
        """Allocate the output buffer of `find_runs`."""
        return np.empty((len(self.nodes) + 1, 2), np.int64)


@compile_loop
def _split_groups(codes: Integers, edges: Integers, nodes: Integers, roots: Integers, pending: Integers) -> int:
    """Split each group at the highest bit in which its codes differ. Returns -1 if `nodes` is too short."""
    count = 0
    for group in range(len(edges) - 1):
        roots[group] = count
        pending[0] = edges[group + 1]
        start, depth = edges[group], 1 if edges[group + 1] > edges[group] else 0
        while depth:
            if count == len(nodes):
                return -1
            stop = pending[depth - 1]
            nodes[count, START], nodes[count, STOP] = start, stop
            count += 1
            if stop - start <= LEAF_SIZE:
                start = stop
                depth -= 1
                continue
            first, middle = codes[start], (start + stop) // 2
            difference = first ^ codes[stop - 1]
            if difference:
                middle, width = start, stop - start
                while width > 1:
                    half = width // 2
                    changed_bits = first ^ codes[middle + half]
                    middle += half * (
                        changed_bits < (changed_bits ^ difference)
                    )  # true while the highest bit is unchanged
                    width -= half
                middle += 1
            pending[depth] = middle
            depth += 1
    roots[-1] = count
    return count


@compile_loop
def _compute_leaf_boxes(points: Floats, nodes: Integers, boxes: Floats) -> None:
    for node in range(len(nodes)):
        start, stop = nodes[node, START], nodes[node, STOP]
        if stop - start <= LEAF_SIZE:
            for axis in range(boxes.shape[1]):
                low, high = np.inf, -np.inf
                for value in points[axis, start:stop]:
                    low = value if value < low else low
                    high = value if value > high else high
                boxes[node, axis, 0], boxes[node, axis, 1] = low, high


@compile_loop
def _link_branches(nodes: Integers, boxes: Floats) -> None:
    for node in range(len(nodes) - 1, -1, -1):
        nodes[node, NEXT] = node + 1
        if nodes[node, STOP] - nodes[node, START] > LEAF_SIZE:
            second = nodes[node + 1, NEXT]
            nodes[node, NEXT] = nodes[second, NEXT]
            for axis in range(boxes.shape[1]):
                boxes[node, axis, 0] = min(boxes[node + 1, axis, 0], boxes[second, axis, 0])
                boxes[node, axis, 1] = max(boxes[node + 1, axis, 1], boxes[second, axis, 1])


def split_nodes(codes: Integers, edges: Integers) -> tuple[Integers, Integers]:
    """Return the unlinked nodes and the roots for sites in the order of `compute_spatial_order`."""
    roots, pending = np.empty_like(edges), np.empty(MAX_DEPTH, np.int64)
    capacity, count = len(codes) // 6 + len(edges), -1
    while count < 0:
        nodes = np.empty((capacity, 3), np.int64)
        count = _split_groups(codes, edges, nodes, roots, pending)
        capacity *= 2
    return nodes[:count], roots


def build_tree(points: Floats, axes: int, nodes: Integers, roots: Integers) -> Tree:
    """Build the tree over `points`, whose first `axes` rows are coordinates, from the result of `split_nodes`."""
    count, boxes = len(nodes), np.empty((len(nodes), axes, 2))
    run_jobs(lambda span: _compute_leaf_boxes(points, nodes[span], boxes[span]), split_range(count, 1 << 14))
    _link_branches(nodes, boxes)
    return Tree(points, nodes, boxes, roots)


@compile_inline
def compute_min_box_distance(
    boxes: Floats, node: int, centre: Stack, offset: Stack, scale: Floats, axes: int, sphere: bool
) -> Lanes:
    """Return the minimum squared distance from each target to a node's box. `offset` is overwritten."""
    for axis in range(axes):
        outside = maximum(boxes[node, axis, 0] - centre[axis], centre[axis] - boxes[node, axis, 1])
        offset[axis] = maximum(outside, 0.0)
    return compute_squared_length(offset, scale, axes, sphere)


@compile_inline
def compute_max_box_distance(
    boxes: Floats, node: int, centre: Stack, offset: Stack, scale: Floats, axes: int, sphere: bool
) -> Lanes:
    """Return the maximum squared distance from each target to a node's box."""
    for axis in range(axes):
        offset[axis] = maximum(centre[axis] - boxes[node, axis, 0], boxes[node, axis, 1] - centre[axis])
    return compute_squared_length(offset, scale, axes, sphere)


@compile_inline
def find_runs(
    tree: Tree,
    group: int,
    centre: Stack,
    radius2: Lanes,
    offset: Stack,
    scale: Floats,
    axes: int,
    sphere: bool,
    runs: Integers,
) -> int:
    """Fill `runs` with (start, stop) ranges that contain every site within `radius2` of any target.

    Returns their number, which is at most that of the nodes.
    """
    nodes, boxes = tree.nodes, tree.boxes
    sphere = sphere and not is_local(radius2, scale)  # chords are shorter than arcs, and nearby hardly so
    node, end, count, last = tree.roots[group], tree.roots[group + 1], 0, -1
    while node < end:
        if not any_lane(compute_min_box_distance(boxes, node, centre, offset, scale, axes, sphere) <= radius2):
            node = nodes[node, NEXT]
            continue
        start, stop = nodes[node, START], nodes[node, STOP]
        accepted = stop - start <= LEAF_SIZE
        if stop - start > _MIN_CONTAINMENT_TEST_SIZE:
            accepted = any_lane(compute_max_box_distance(boxes, node, centre, offset, scale, axes, sphere) <= radius2)
        if not accepted:
            node += 1
            continue
        runs[count, 0] = start
        count += start != last
        runs[count - 1, 1] = last = stop
        node = nodes[node, NEXT]
    return count
