"""The search for pairs of observations within a distance, which accumulates sums without storing the pairs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xned.engine.compiling import Floats, Integers, allocate_aligned, compile_inline, compile_variants
from xned.engine.kernels import evaluate_profile
from xned.engine.lanes import (
    WIDTH,
    Lanes,
    Mask,
    Stack,
    abs_lanes,
    allocate_stack,
    any_lane,
    extract_exponent,
    extract_lane,
    floor,
    get_lane_indices,
    load,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
    where,
)
from xned.engine.metric import TIE_TOLERANCE, Metric, compute_squared_length
from xned.engine.scatter import SUMS, scatter_add
from xned.engine.search.index import Index, build_index, split_into_packets
from xned.engine.search.tree import Tree, find_runs
from xned.engine.table import Table
from xned.engine.threads import run_jobs, split_range

# What is summed in each bin. SPREAD is the squared difference of the two values, or its fourth root.
COUNT, DISTANCE, DISSIMILARITY, PRODUCT = range(SUMS)
# How bins are spaced. Logarithmic ones are four to an octave, and the first holds the pairs at distance zero.
EVEN, LOGARITHMIC, LISTED = range(3)

_EVEN_BINS, _BINS, _KERNEL, _LINKS = range(4)  # the first is `_BINS` without options, as a default variogram has
_EDGE_FACTOR = 1 - 1e-12  # a distance this close to an edge lies on it
_COORDINATE_TOLERANCE = 16 * np.finfo(float).eps  # and so does one within this fraction of the coordinates' size
_MAX_SCANNED_EDGES = 64  # with more, a binary search in each lane is faster than a vectorised scan
_MAX_JOB_COST = 3 << 24  # in vectors of pairs: at most about half a second, so that Ctrl-C is prompt
_NO_LINKS = np.empty((0, 2), np.int32)


class Sector(NamedTuple):
    """The pairs whose angle to a line or plane lies between two limits."""

    basis: Floats  # orthonormal rows that span it, among the scaled axes; on the sphere, one row of east and north
    min_cosine2: float = 0.0  # the squared cosines of the limits
    max_cosine2: float = 1.0


ALL_DIRECTIONS = Sector(np.empty((0, 0)))


class Lags(NamedTuple):
    """Distance bins (low, high]. The first bin includes its lower edge."""

    edges: Floats
    spacing: int = LISTED
    roots: bool = False  # sum the square roots of absolute differences, rather than their squares
    sector: Sector = ALL_DIRECTIONS


def build_unmerged_index(sample: Table, metric: Metric) -> Index:
    """Build an index without merging repeated sites and without subtracting a level from the values."""
    usable = np.where(sample.compute_valid_mask().any(axis=0, keepdims=True), 0.0, np.nan)
    index = build_index(Table(sample.coordinates, values=(usable,), extras=sample.values), metric)
    return index._replace(values=index.extras[0], extras=())


@compile_inline
def _is_in_sector(offset: Stack, centre: Stack, scale: Floats, axes: int, sphere: bool, sector: Sector) -> Mask:
    onto, projection2, length2 = sector.basis, splat(0.0), splat(0.0)
    if sphere:  # the bearing is taken halfway between the two, so it is the same from both ends
        x, y, z = 2.0 * centre[0] + offset[0], 2.0 * centre[1] + offset[1], 2.0 * centre[2] + offset[2]
        east, north = offset[1] * x - offset[0] * y, offset[2] * sqrt(x * x + y * y + z * z)
        projection = east * onto[0, 0] + north * onto[0, 1]
        projection2, length2 = projection * projection, east * east + north * north
    else:
        for row in range(len(onto)):
            projection = splat(0.0)
            for axis in range(axes):
                projection += offset[axis] * (scale[axis] * onto[row, axis])
            projection2 += projection * projection
        length2 = compute_squared_length(offset, scale, axes, False)
    return (projection2 >= length2 * (sector.min_cosine2 - TIE_TOLERANCE)) & (
        projection2 <= length2 * (sector.max_cosine2 + TIE_TOLERANCE)
    )


@compile_inline
def _find_listed_bin(distance: Lanes, edges: Floats, tolerance: float) -> Lanes:
    bins = where(distance >= edges[0] * _EDGE_FACTOR - tolerance, 1.0, 0.0)
    shrunk = distance * _EDGE_FACTOR - tolerance
    if len(edges) <= _MAX_SCANNED_EDGES:
        for edge in range(1, len(edges) - 1):
            bins = where(shrunk > edges[edge], bins + 1.0, bins)
        return bins
    for i in range(WIDTH):
        low, high = 0, len(edges) - 1
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if extract_lane(shrunk, i) > edges[middle] else (low, middle)
        bins = where(get_lane_indices() == i, bins + low, bins)
    return bins


@compile_variants
def _build_pair_loop(axes: int, sphere: bool, mode: int) -> Callable[..., int]:
    def visit_pairs(
        query_points: Floats,
        query_values: Floats,
        packets: Integers,
        tree: Tree,
        values: Floats,
        self_pairs: bool,
        scale: Floats,
        lags: Lags,
        tolerance: float,
        kernel: int,
        radii2: Floats,
        runs: Integers,
        staged: Floats,
        histogram: Floats,
        out: Floats,
        links: np.ndarray,
    ) -> int:
        """Process `packets` of (group, start, stop). Return the number of links, even if `links` overflows."""
        centre, offset, points, edges = allocate_stack(axes), allocate_stack(axes), tree.points, lags.edges
        bins, cutoff, spacing, roots = len(edges) - 1, edges[-1], lags.spacing, lags.roots
        cutoff2, inverse2 = splat(((cutoff + tolerance) / _EDGE_FACTOR) ** 2), 1.0 / (cutoff * cutoff)
        step, directed, link_count = bins / cutoff, len(lags.sector.basis) > 0, 0
        for slice_index in range(len(values)):
            value = values[slice_index]
            for packet in range(len(packets)):
                group, start, stop = packets[packet, 0], packets[packet, 1], packets[packet, 2]
                for i in range(WIDTH):
                    site = min(start + i, stop - 1)
                    for axis in range(axes):
                        staged[axis, i] = query_points[axis, site]
                    staged[axes, i] = query_values[slice_index, site] if start + i < stop else np.nan
                    staged[axes + 1, i] = site if self_pairs else -1
                    staged[axes + 2, i] = radii2[site] if mode == _LINKS else extract_lane(cutoff2, 0)
                for axis in range(axes):
                    centre[axis] = load(staged, (axis,))
                query_value, rank = load(staged, (axes,)), load(staged, (axes + 1,))
                total, mass = splat(0.0), splat(0.0)
                radius2 = where(query_value == query_value, load(staged, (axes + 2,)), -1.0)
                for run_index in range(find_runs(tree, group, centre, radius2, offset, scale, axes, sphere, runs)):
                    for other in range(max(runs[run_index, 0], start if self_pairs else 0), runs[run_index, 1]):
                        site = np.uint64(other)
                        for axis in range(axes):
                            offset[axis] = points[axis, site] - centre[axis]
                        distance2, other_value = compute_squared_length(offset, scale, axes, sphere), value[site]
                        inside = (distance2 <= radius2) & (rank < other)
                        if other_value != other_value or (mode != _KERNEL and not any_lane(inside)):
                            continue
                        if mode == _KERNEL:
                            weight = where(
                                inside, evaluate_profile(minimum(distance2 * inverse2, 1.0), kernel, np.inf), 0.0
                            )
                            total, mass = total + weight * other_value, mass + weight
                            continue
                        if mode == _LINKS:
                            store(staged, (axes + 2,), where(inside, 1.0, 0.0))
                            for i in range(WIDTH):
                                slot = min(link_count, len(links) - 1)
                                links[slot, 0], links[slot, 1] = start + i, other
                                link_count += (staged[axes + 2, i] > 0) & (start + i != other)
                            continue
                        distance = sqrt(distance2)
                        if mode == _EVEN_BINS or spacing == EVEN:
                            bin_index = distance * (step * _EDGE_FACTOR) + (1.0 - tolerance * step)
                            bin_index = minimum(maximum(bin_index, 1.0), bins)
                        elif spacing == LOGARITHMIC:
                            relative_distance2 = distance2 * (inverse2 * (1 - TIE_TOLERANCE))
                            bin_index = minimum(
                                extract_exponent(relative_distance2 * relative_distance2) + (bins - 1022), bins
                            )
                            bin_index = where(distance > tolerance, maximum(bin_index, 2.0), 1.0)
                        else:
                            bin_index = _find_listed_bin(distance, edges, tolerance)
                        if mode == _BINS and directed:
                            inside &= _is_in_sector(offset, centre, scale, axes, sphere, lags.sector)
                        difference = query_value - other_value
                        is_root = mode == _BINS and roots
                        dissimilarity = sqrt(abs_lanes(difference)) if is_root else difference * difference
                        # Each lane has separate cells, which avoids store-to-load dependencies.
                        cell = where(inside, floor(bin_index), 0.0) * (WIDTH * SUMS) + get_lane_indices() * SUMS
                        scatter_add(histogram, cell, splat(1.0), distance, dissimilarity, query_value * other_value)
                cells = out[slice_index, group - packets[0, 0]]
                if mode == _KERNEL:
                    total = where(query_value == query_value, total * query_value, 0.0)
                    for i in range(WIDTH):
                        cells[0, PRODUCT] += extract_lane(total, i)
                        cells[0, COUNT] += extract_lane(mass, i)
                elif mode != _LINKS and (packet + 1 == len(packets) or packets[packet + 1, 0] != group):
                    for cell in range(bins):
                        for i in range(WIDTH):
                            for statistic in range(SUMS):
                                cells[cell, statistic] += histogram[cell + 1, i, statistic]
                                histogram[cell + 1, i, statistic] = 0.0
        return link_count

    return visit_pairs


def _make_packets(tree: Tree) -> Integers:
    """Return runs of up to `WIDTH` sites of one group, as (group, start, stop)."""
    groups, starts = split_into_packets(edges := tree.edges)
    return np.stack([groups, starts, np.minimum(starts + WIDTH, edges[groups + 1])], axis=1)


def _allocate_workspace(tree: Tree, axes: int, bins: int) -> tuple[np.ndarray, ...]:
    cells = allocate_aligned(bins + 1, WIDTH, SUMS)
    cells[:] = 0
    return tree.allocate_runs(), np.empty((axes + 3, WIDTH)), cells


def _sum_pairs(first: Index, second: Index | None, metric: Metric, lags: Lags, mode: int, kernel: int = 0) -> Floats:
    other = first if second is None else second
    tree, slices, bins = other.tree, len(first.values), len(lags.edges) - 1
    if bins < 1 + (lags.spacing == LOGARITHMIC):
        raise IndexError(f"lags.edges={lags.edges} defines too few bins.")
    if (len(other.values), len(tree.roots)) != (slices, len(first.tree.roots)):
        raise IndexError("The two indexes differ in their numbers of slices or groups.")
    out = np.zeros((slices, len(tree.roots) - 1, bins, SUMS))
    packets, visit_pairs = _make_packets(first.tree), _build_pair_loop(metric.axis_count, metric.sphere, mode)
    if not (len(packets) and len(tree.nodes)):
        return out
    size = np.abs(tree.boxes[tree.roots[:-1].clip(None, len(tree.nodes) - 1)]).max(axis=(0, 2))
    tolerance = float(_COORDINATE_TOLERANCE * (size * metric.scale).max())
    # Jobs stay short even if every pair is within the cutoff, and their number does not depend on the threads.
    pair_cost = 1 + min(bins, _MAX_SCANNED_EDGES) // 8 if lags.spacing == LISTED else 1
    packet_cost = pair_cost * (tree.points.shape[1] // out.shape[1] + 1)
    packets_per_job = int(np.clip(_MAX_JOB_COST // packet_cost, 4, 2048))
    slices_per_job = max((1 << 20) // (packet_cost * min(len(packets), packets_per_job)), 1)

    def sum_block(blocks: tuple[slice, slice]) -> tuple[tuple[slice, slice], Floats]:
        slice_range, job_packets = blocks[0], packets[blocks[1]]
        groups = slice(job_packets[0, 0], job_packets[-1, 0] + 1)
        sums = np.zeros(out[slice_range, groups].shape)
        operands = (
            first.tree.points,
            first.values[slice_range],
            job_packets,
            tree,
            other.values[slice_range],
            second is None,
        )
        visit_pairs(
            *operands,
            metric.scale,
            lags,
            tolerance,
            kernel,
            size,
            *_allocate_workspace(tree, metric.axis_count, bins),
            sums,
            _NO_LINKS,
        )
        return (slice_range, groups), sums

    for selection, sums in run_jobs(
        sum_block,
        [(a, b) for a in split_range(slices, slices_per_job) for b in split_range(len(packets), packets_per_job)],
        "xned",
    ):
        out[selection] += sums
    return out


def sum_pairs_by_lag(first: Index, second: Index | None, metric: Metric, lags: Lags) -> Floats:
    """Return (slices, groups, bins, SUMS) over the unordered pairs in `first`, or the pairs between two indexes."""
    has_options = lags.spacing != EVEN or lags.roots or len(lags.sector.basis)
    return _sum_pairs(first, second, metric, lags, _BINS if has_options else _EVEN_BINS)


def sum_pairs_by_kernel(first: Index, second: Index | None, metric: Metric, radius: float, kernel: int) -> Floats:
    """Sum over pairs the kernel weight and its product with both values, as (slices, groups, 2)."""
    return _sum_pairs(first, second, metric, Lags(np.array([0.0, radius])), _KERNEL, kernel)[:, :, 0][
        ..., [COUNT, PRODUCT]
    ]


def find_neighbor_links(index: Index, metric: Metric, radii2: Floats, limit: int) -> np.ndarray | None:
    """Return the (site, neighbour) pairs of the first slice within `radii2`, or None if there are over `limit`."""
    if len(radii2) < len(index.rows):
        raise IndexError(f"Got {len(radii2)} radii for {len(index.rows)} sites.")
    tree, values, packets = index.tree, index.values[:1], _make_packets(index.tree)
    visit_pairs, lags, blocks = (
        _build_pair_loop(metric.axis_count, metric.sphere, _LINKS),
        Lags(np.array([0.0, 1.0])),
        [],
    )
    capacity, unused = 1 << 16, np.empty((1, len(tree.roots), 1, SUMS))
    workspace = _allocate_workspace(tree, metric.axis_count, 1)
    for span in split_range(len(packets), 256):
        while True:
            links = np.empty((capacity, 2), np.int32)
            operands = tree.points, values, packets[span], tree, values, False
            link_count = visit_pairs(*operands, metric.scale, lags, 0.0, 0, radii2, *workspace, unused, links)
            if link_count > limit:
                return None
            if link_count < capacity:
                break
            capacity = link_count + link_count // 4
        blocks.append(links[:link_count].copy())
        limit -= link_count
    return np.concatenate([_NO_LINKS, *blocks])
