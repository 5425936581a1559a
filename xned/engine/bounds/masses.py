"""The weight (mass) within each distance of each site, which is all that the tail bounds need of a design.

The bin of a distance is read from the bits of its square. Bin 0 holds a site itself, bin 1 its duplicates, bin 2
the other sites up to `DistanceBins.first_edge`, and each later bin a fixed fraction of an octave. Where a large
sample is summarized by boxes, weight only moves to a nearer bin, which is conservative.
"""

from typing import NamedTuple

import numpy as np

from xned.engine.compiling import Floats, Integers, compile_inline, compile_loop
from xned.engine.search.ordering import compute_spatial_order
from xned.engine.search.tree import LEAF_SIZE, NEXT, START, STOP, Tree, build_tree, split_nodes
from xned.engine.threads import run_jobs, split_range

MAX_EXACT_SIZE = 2048  # all pairs are enumerated in windows of up to this many sites
_MAX_OCTAVES = 40
_MAX_PAIRS_PER_CALL = 1 << 25  # about 0.1 s, so that Ctrl-C is prompt
_BITS_OF_ONE = 0x3FF0000000000000
_PAIRS, _OPPOSED, _MAX_BALL, _MAX_HALF_BALL, _MIN_SQUARE = range(5)


class DistanceBins(NamedTuple):
    first_edge: float  # where the geometric bins begin; infinite if there are none
    correlation_range: float  # coarse masses suffice beyond this distance
    bits: int  # an octave of squared distances has 2**bits bins

    def count_bins(self, diameter: float) -> int:
        if self.first_edge == np.inf:
            return 3
        octaves = min(np.log2(max(diameter / self.first_edge, 1.0)), _MAX_OCTAVES)
        return 5 + ((int(2 * octaves) + 1) << self.bits)

    def compute_upper_edges(self, bin_count: int) -> Floats:
        squares = ((np.arange(bin_count - 3) << 52 - self.bits) + _BITS_OF_ONE).view(float)
        return np.r_[0.0, 0.0, self.first_edge * np.sqrt(squares), np.inf]


class Masses(NamedTuple):
    """Arrays of shape (windows, bins). Weights count by their magnitude, and pairs in both orders."""

    pairs: Floats  # the sum of the products of weights in the bin
    opposed: Floats  # a lower bound on the part of `pairs` whose signs differ
    max_ball: Floats  # the maximum weight around any site, up to and including this bin
    max_half_ball: Floats  # the same, of the sites whose first coordinate is not smaller
    min_distance: Floats  # a lower bound on the distances in the bin; infinite if it is empty


class _Workspace(NamedTuple):
    squares: Floats
    square_bits: Integers  # a view of `squares`
    slots: Integers
    site_histogram: Floats  # for one site: each bin's weight by sign and by half-space
    box_histogram: Floats  # for one leaf: each bin's weight in summarized boxes, by half-space


def _allocate_workspace(bin_count: int) -> _Workspace:
    squares, slots = np.empty(MAX_EXACT_SIZE), np.empty(MAX_EXACT_SIZE, np.int64)
    return _Workspace(squares, squares.view(np.int64), slots, np.zeros(4 * bin_count), np.zeros(2 * bin_count))


def _allocate_masses(window_count: int, bin_count: int) -> Floats:
    masses = np.zeros((window_count, 5, bin_count))
    masses[:, _MIN_SQUARE] = np.inf
    return masses


@compile_inline
def _find_bin(square_bits: int, bits: int, bin_count: int) -> int:
    if square_bits > 0:
        return min(max(((square_bits - _BITS_OF_ONE) >> (52 - bits)) + 3, 2), bin_count - 1)
    return 1 + (square_bits >> 63)


@compile_inline
def _add_to_histogram(
    points: Floats, site: int, start: int, stop: int, scale: float, bits: int, workspace: _Workspace, minima: Floats
) -> None:
    """Add the sites from `start` to `stop` to the histogram of `site`. The last row of `points` holds the weights."""
    size, squares, square_bits = stop - start, workspace.squares, workspace.square_bits
    slots, histogram = workspace.slots, workspace.site_histogram
    for j in range(size):
        squares[j] = 0.0
    for axis in range(len(points) - 1):
        center, column = points[axis, site], points[axis, start:stop]
        for j in range(size):
            lag = (column[j] - center) * scale
            squares[j] += lag * lag
    if start <= site < stop:
        squares[site - start] = -1.0
    center, column, weights = points[0, site], points[0, start:stop], points[len(points) - 1, start:stop]
    for j in range(size):
        slots[j] = 4 * _find_bin(square_bits[j], bits, len(minima)) + 2 * (weights[j] < 0) + (column[j] >= center)
    for j in range(size):
        slot, k = np.uint64(slots[j]), np.uint64(slots[j] >> 2)
        histogram[slot] += abs(weights[j])
        minima[k] = squares[j] if squares[j] < minima[k] else minima[k]


@compile_inline
def _flush_histogram(weight: float, bin_count: int, workspace: _Workspace, out: Floats) -> None:
    histogram, boxes = workspace.site_histogram, workspace.box_histogram
    magnitude, opposite_sign = abs(weight), 2 * (weight > 0)
    ball = half_ball = 0.0
    for k in range(bin_count):
        half_mass = histogram[4 * k + 1] + histogram[4 * k + 3] + boxes[2 * k + 1]
        mass = histogram[4 * k] + histogram[4 * k + 2] + boxes[2 * k] + half_mass
        ball += mass
        half_ball += half_mass
        out[_PAIRS, k] += magnitude * mass
        out[_OPPOSED, k] += magnitude * (histogram[4 * k + opposite_sign] + histogram[4 * k + opposite_sign + 1])
        out[_MAX_BALL, k] = ball if ball > out[_MAX_BALL, k] else out[_MAX_BALL, k]
        out[_MAX_HALF_BALL, k] = half_ball if half_ball > out[_MAX_HALF_BALL, k] else out[_MAX_HALF_BALL, k]
    for slot in range(4 * bin_count):
        histogram[slot] = 0.0


@compile_loop
def _sum_small_windows(
    points: Floats, indptr: Integers, bin_counts: Integers, scale: float, bits: int, workspace: _Workspace, out: Floats
) -> None:
    for window in range(len(out)):
        start, stop, window_masses = indptr[window], indptr[window + 1], out[window]
        if stop - start <= MAX_EXACT_SIZE:
            for site in range(start, stop):
                _add_to_histogram(points, site, start, stop, scale, bits, workspace, window_masses[_MIN_SQUARE])
                _flush_histogram(points[len(points) - 1, site], bin_counts[window], workspace, window_masses)


@compile_loop
def _sum_node_weights(nodes: Integers, weights: Floats, out: Floats) -> None:
    for node in range(len(nodes) - 1, -1, -1):
        if nodes[node, NEXT] > node + 1:
            out[node] = out[node + 1] + out[nodes[node + 1, NEXT]]
        else:
            for site in range(nodes[node, START], nodes[node, STOP]):
                out[node] += abs(weights[site])


@compile_loop
def _sum_leaves(
    tree: Tree,
    leaves: Integers,
    node_weights: Floats,
    diameters: Floats,
    scale: float,
    bins: DistanceBins,
    opening_ratio: float,
    runs: Integers,
    workspace: _Workspace,
    out: Floats,
) -> None:
    """A box that is small relative to its distance counts at its minimum distance; other leaves count pairwise."""
    points, nodes, boxes, minima = tree.points, tree.nodes, tree.boxes, out[_MIN_SQUARE]
    for leaf in leaves:
        node = run_count = 0
        for slot in range(len(workspace.box_histogram)):
            workspace.box_histogram[slot] = 0.0
        while node < len(nodes):
            square = 0.0
            for axis in range(boxes.shape[1]):
                lag = max(boxes[node, axis, 0] - boxes[leaf, axis, 1], boxes[leaf, axis, 0] - boxes[node, axis, 1], 0.0)
                square += lag * lag
            gap, next_node = np.sqrt(square), nodes[node, NEXT]
            is_leaf = next_node == node + 1
            if gap > bins.correlation_range:
                is_summarized = is_leaf or diameters[node] <= 0.4817 * gap
            else:
                is_summarized = diameters[node] * (1 if is_leaf else 4) + diameters[leaf] <= opening_ratio * gap
            if is_summarized and not node <= leaf < next_node:
                workspace.squares[0] = (gap * scale) ** 2
                k = _find_bin(workspace.square_bits[0], bins.bits, len(minima))
                workspace.box_histogram[2 * k + (boxes[node, 0, 1] >= boxes[leaf, 0, 0])] += node_weights[node]
                minima[k] = min(minima[k], workspace.squares[0])
                node = next_node
                continue
            if is_leaf:
                start, stop, last = nodes[node, START], nodes[node, STOP], run_count - 1
                if not (run_count and runs[last, 1] == start and stop - runs[last, 0] <= MAX_EXACT_SIZE):
                    runs[run_count, 0] = start
                    run_count += 1
                runs[run_count - 1, 1] = stop
            node += 1
        for site in range(nodes[leaf, START], nodes[leaf, STOP]):
            for i in range(run_count):
                _add_to_histogram(points, site, runs[i, 0], runs[i, 1], scale, bins.bits, workspace, minima)
            _flush_histogram(points[len(points) - 1, site], len(minima), workspace, out)


def _sum_large_window(points: Floats, scale: float, bins: DistanceBins, bin_count: int) -> Floats:
    axis_count, site_count = len(points) - 1, points.shape[1]
    order = compute_spatial_order(list(points[:-1]), np.ones(axis_count), np.ones((1, site_count), bool))
    tree = build_tree(np.take(points, order.rows, axis=1), axis_count, *split_nodes(order.codes, order.edges))
    node_weights = np.zeros(len(tree.nodes))
    diameters = np.linalg.norm(tree.boxes[..., 1] - tree.boxes[..., 0], axis=1)
    _sum_node_weights(tree.nodes, tree.points[-1], node_weights)
    leaves = np.flatnonzero(tree.nodes[:, STOP] - tree.nodes[:, START] <= LEAF_SIZE)
    # Far from any round number, so that no tie on a lattice depends on the unit of distance.
    opening_ratio = 0.2537 if site_count <= 1 << 15 else 0.5113 if site_count <= 1 << 18 else 0.9371
    opening_ratio *= 0.1 if axis_count == 1 else 1.0  # a line has few boxes at any distance

    def sum_batch(batch: slice) -> Floats:
        out, runs = _allocate_masses(1, bin_count)[0], np.empty((len(leaves), 2), np.int64)
        workspace = _allocate_workspace(bin_count)
        _sum_leaves(tree, leaves[batch], node_weights, diameters, scale, bins, opening_ratio, runs, workspace, out)
        return out

    batch_size = 128 if axis_count <= 3 else 16  # with more axes, fewer boxes are summarized and a leaf takes longer
    batches = np.array(run_jobs(sum_batch, split_range(len(leaves), batch_size), "summing neighborhood weights"))
    sums, maxima, minima = np.split(batches, [_MAX_BALL, _MIN_SQUARE], axis=1)
    return np.r_[sums.sum(axis=0), maxima.max(axis=0), minima.min(axis=0)]


def compute_masses(points: Floats, weights: Floats, indptr: Integers, diameters: Floats, bins: DistanceBins) -> Masses:
    """Sum the nonzero `weights` by distance, in the windows that `indptr` delimits in the (axes, entries) `points`."""
    points = np.ascontiguousarray(np.r_[points, weights[None]])
    bin_counts, sizes = np.array([bins.count_bins(diameter) for diameter in diameters]), np.diff(indptr)
    if len(sizes) != len(bin_counts) or indptr[0] < 0 or sizes.min() < 0 or indptr[-1] > len(weights):
        raise ValueError(f"indptr does not delimit {len(bin_counts)} windows in {len(weights)} entries.")
    scale = 1 / bins.first_edge if bins.first_edge < np.inf else 1.0
    out, workspace = _allocate_masses(len(sizes), bin_counts.max()), _allocate_workspace(bin_counts.max())
    for batch in split_range(len(sizes), _MAX_PAIRS_PER_CALL // int(np.clip(sizes.max(), 1, MAX_EXACT_SIZE)) ** 2):
        _sum_small_windows(points, indptr[batch.start :], bin_counts[batch], scale, bins.bits, workspace, out[batch])
    for window in np.flatnonzero(sizes > MAX_EXACT_SIZE):
        window_points = points[:, indptr[window] : indptr[window + 1]]
        out[window, :, : bin_counts[window]] = _sum_large_window(window_points, scale, bins, bin_counts[window])
    pairs, opposed, max_ball, max_half_ball, min_squares = out.swapaxes(0, 1)
    max_ball, max_half_ball = (np.maximum.accumulate(mass, axis=1) for mass in (max_ball, max_half_ball))
    return Masses(pairs, opposed, max_ball, max_half_ball, np.sqrt(np.maximum(min_squares, 0.0)) / scale)


def compute_cube_masses(points: Floats, weights: Floats, sides: Floats) -> Floats:
    """Return, for each of `sides`, an upper bound on the weight in an axis-parallel cube, from a summed-area table."""
    points = points - points.min(axis=1, keepdims=True)
    extents, weights = points.max(axis=1), np.abs(weights)
    cell_side = extents.max() * 1.0173 or 1.0  # avoids ties with a lattice
    max_cell_count = min(4 * len(weights), 1 << 20)
    while np.prod(extents // (0.9 * cell_side) + 1) < max_cell_count and extents.any():
        cell_side *= 0.9
    cells = (points / cell_side).astype(np.int64) + 1
    shape = cells.max(axis=1) + 1
    if shape.prod(dtype=float) > 1 << 24:  # with very many axes, the zero padding dominates the table
        return np.full(len(sides), weights.sum())
    table = np.bincount(np.ravel_multi_index(cells, shape), weights, shape.prod()).reshape(shape)
    for axis in range(table.ndim):
        table = table.cumsum(axis)
    cell_spans = np.minimum(np.floor(sides / cell_side + 1e-6) + 2, shape.max())
    rounded_spans = np.floor(1.07 ** np.ceil(np.log(cell_spans) / np.log(1.07)) + 1e-6)
    widths, inverse = np.unique(rounded_spans, return_inverse=True)
    maxima = []
    for width in widths.astype(int):
        sums = table
        for _ in range(table.ndim):
            offset = min(width, len(sums) - 1)
            sums = np.moveaxis(sums[offset:] - sums[:-offset], 0, -1)
        maxima.append(sums.max())
    return np.array(maxima)[inverse] + 1e-9 * weights.sum()  # covers cancellation in the differences
