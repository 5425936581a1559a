"""Selection of each target's kriging sites: the nearest, plus a few in each sector that those leave empty.

A sector is a cone about one direction, so it brings in the next track or cast, or the far side of a gap. Sites are
tapered continuously as the target moves, so that predictions have no discontinuities.
Further searches in other metrics add, for example, the same depth in other casts.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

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
from xned.engine.metric import TIE_TOLERANCE, Metric
from xned.engine.search.index import Index
from xned.engine.search.neighbors import find_neighbor_distances, mask_left_out
from xned.engine.search.tree import LEAF_SIZE, NEXT, START, STOP, Tree

PADDING_VARIANCE = 1e100  # the taper variance of a padding entry

_MAX_DISTANCE2 = 1e300  # a finite squared distance that stands for no limit
_TIE_CAPACITY = 8  # for sites as near as the nearest, which are all selected
_RANKS = 4  # in each sector the last of these ranks marks the edge
_RING_COUNT, _RING_RATIO = 5, 4.0  # in squared distance: sectors reach 16 times as far as the nearest sites
_COVERED_SCORE = 0.7  # of the squared radius: a sector with a score this low needs no extra sites
_SECTOR_RAMP_RATE = 2.0  # a sector has full weight before its sites leave the set of nearest sites
_TAPER_START = 0.3  # the taper starts at this relative squared distance
_SCORE_SOFTENING = 0.1  # of the squared radius: keeps sector scores continuous as a target passes a site


class Neighborhoods(NamedTuple):
    """The first two axes are the slices, or one for them all, and the packets."""

    sites: Integers  # (..., capacity, WIDTH)
    taper_variances: Floats  # like `sites`, in units of the roughness at its lag; infinite at the edge
    sizes: Integers  # the maximum over the lanes


class Search(NamedTuple):
    """Selects the `site_count` nearest sites, with each axis multiplied by `scale`, and those of the empty sectors."""

    site_count: int
    scale: Floats  # all ones if there are sectors
    directions: Floats  # (packets or 1, sectors, axes, WIDTH): unit vectors


@compile_inline
def _compute_sector_score(distance2: Lanes, projection: Lanes, radius2: Lanes) -> Lanes:
    """Return about the squared distance on the sector's axis, rising to infinity at 45 degrees from it."""
    projection, softened = maximum(projection, 0.0), distance2 + _SCORE_SOFTENING * radius2
    alignment = 2.0 * projection * projection - distance2
    return where(alignment > 0.0, softened * (softened / alignment), _MAX_DISTANCE2)


@compile_inline
def _project_offset(offset: Stack, directions: Floats, sector: int, axes: int) -> Lanes:
    projection = splat(0.0)
    for axis in range(axes):
        projection += offset[axis] * load(directions, (sector, axis))
    return projection


@compile_inline
def _compute_offset(points: Floats, site: int, centre: Stack, scale: Floats, offset: Stack, axes: int) -> Lanes:
    """Fill `offset` with the vector from each target to `site`, and return its squared length."""
    distance2 = splat(0.0)
    for axis in range(axes):
        offset[axis] = (points[axis, site] - centre[axis]) * scale[axis]
        distance2 += offset[axis] * offset[axis]
    return distance2


@compile_inline
def _compute_box_distance(box: Floats, centre: Stack, scale: Floats, axes: int) -> Lanes:
    distance2 = splat(0.0)
    for axis in range(axes):
        outside = maximum(maximum(box[axis, 0] - centre[axis], centre[axis] - box[axis, 1]), 0.0) * scale[axis]
        distance2 += outside * outside
    return distance2


@compile_inline
def _get_sector_bound(best_scores: Stack, sector: int, radius2: Lanes) -> Lanes:
    """Return the score that a further site must beat in `sector`; negative if the nearest sites cover it."""
    is_uncovered = best_scores[sector * _RANKS] > _COVERED_SCORE * radius2
    return where(is_uncovered, best_scores[(sector + 1) * _RANKS - 1], -1.0)


@compile_inline
def _is_score_below(distance2: Lanes, projection: Lanes, radius2: Lanes, bound: Lanes) -> Lanes:
    """Compare `_compute_sector_score` with a positive `bound`, without its division."""
    softened = distance2 + _SCORE_SOFTENING * radius2
    return (projection > 0.0) & (softened * softened < bound * (2.0 * projection * projection - distance2))


@compile_inline
def _rank_site(best_scores: Stack, sector: int, distance2: Lanes, projection: Lanes, radius2: Lanes) -> bool:
    """Insert a site's score among the lowest of an open `sector`, and return whether it is one of them."""
    bound = maximum(_get_sector_bound(best_scores, sector, radius2), 0.0)
    if not any_lane(_is_score_below(distance2, projection, radius2, bound)):
        return False
    score = _compute_sector_score(distance2, projection, radius2)
    for slot in range(sector * _RANKS, (sector + 1) * _RANKS):
        best_scores[slot], score = minimum(best_scores[slot], score), maximum(best_scores[slot], score)
    return True


@compile_inline
def _list_open_sectors(best_scores: Stack, sector_count: int, radius2: Lanes, min_score: Lanes, out: Integers) -> int:
    """Fill `out` with the sectors in which a score above `min_score` may be needed, and return their number."""
    count = 0
    for sector in range(sector_count):
        out[count] = sector
        count += any_lane(_get_sector_bound(best_scores, sector, radius2) > min_score)
    return count


@compile_inline
def _may_improve_sector(
    box: Floats, centre: Stack, distance2: Lanes, radius2: Lanes, bound: Lanes, direction: Floats, axes: int
) -> bool:
    """Return whether a site in `box`, whose squared distance is `distance2`, could score below `bound`."""
    if not any_lane(distance2 < bound):
        return False
    projection = splat(0.0)
    for axis in range(axes):
        component = load(direction, (axis,))
        projection += maximum((box[axis, 0] - centre[axis]) * component, (box[axis, 1] - centre[axis]) * component)
    return any_lane((distance2 < bound) & _is_score_below(distance2, projection, radius2, bound))


@compile_inline
def _compute_relative_distance(value: Lanes, first: Lanes, edge: Lanes) -> Lanes:
    """Map `value` linearly to zero at `first` and one at `edge`. Values that tie with `first` map to zero."""
    return where(
        value <= first * (1.0 + TIE_TOLERANCE),
        0.0,
        (value - first) / maximum(edge - first, TIE_TOLERANCE * first + 1e-300),
    )


@compile_variants
def _build_selection_loop(axes: int, sector_count: int) -> Callable[..., int]:
    slot_count = sector_count * _RANKS + 1

    def select_sites(
        tree: Tree,
        values: Floats,
        targets: Floats,
        groups: Integers,
        scale: Floats,
        all_directions: Floats,
        radii2: Floats,
        leave_out: int,
        first: int,
        out: Neighborhoods,
        distances2: Floats,
        sites: Integers,
        filled: Integers,
    ) -> int:
        """Return the case at which the buffers overflowed, or the number of cases."""
        centre, offset, points, nodes = allocate_stack(axes), allocate_stack(axes), tree.points, tree.nodes
        best_scores, open_sectors = allocate_stack(slot_count), filled[WIDTH:]
        for case in range(first, out.sizes.size):
            packet, slice_index = case // len(values), case % len(values)
            for axis in range(axes):
                centre[axis] = load(targets, (axis, packet))
            fold, radius2 = (
                load(targets, (len(targets) - 1, packet)),
                maximum(load(radii2, (packet, slice_index)), 1e-100),
            )
            directions, limit2 = (
                all_directions[min(packet, len(all_directions) - 1)],
                radius2 * _RING_RATIO ** (_RING_COUNT - 1),
            )

            # Ring zero holds the nearest sites. Each further ring is searched only within the open sectors.
            size, open_count, nearest = 0, 0, splat(_MAX_DISTANCE2)
            inner, outer = splat(-1.0), radius2 * (1.0 + TIE_TOLERANCE)
            for ring in range(_RING_COUNT):
                node, end = tree.roots[groups[packet]], tree.roots[groups[packet] + 1]
                while node < end:
                    box = tree.boxes[node]
                    distance2 = _compute_box_distance(box, centre, scale, axes)
                    distance2, is_needed = where(distance2 <= outer, distance2, _MAX_DISTANCE2), ring == 0
                    for sector in open_sectors[:open_count]:
                        bound = _get_sector_bound(best_scores, sector, radius2)
                        if _may_improve_sector(box, centre, distance2, radius2, bound, directions[sector], axes):
                            is_needed = True
                            break
                    if not (is_needed and any_lane(distance2 <= outer)):
                        node = nodes[node, NEXT]
                        continue
                    start, stop = nodes[node, START], nodes[node, STOP]
                    node += 1
                    for site in range(start, stop if stop - start <= LEAF_SIZE else start):
                        distance2 = _compute_offset(points, site, centre, scale, offset, axes)
                        distance2 = mask_left_out(distance2, leave_out, points, site, fold)
                        is_in_ring = (distance2 > inner) & (distance2 <= outer)
                        if not any_lane(is_in_ring) or values[slice_index, site] != values[slice_index, site]:
                            continue
                        distance2, is_needed = where(is_in_ring, distance2, _MAX_DISTANCE2), ring == 0
                        for sector in open_sectors[:open_count]:
                            projection = _project_offset(offset, directions, sector, axes)
                            is_needed |= _rank_site(best_scores, sector, distance2, projection, radius2)
                        if size == len(sites):
                            return case
                        store(distances2, (size,), distance2)
                        sites[size], nearest = site, minimum(distance2, nearest)
                        size += is_needed
                for sector in range(0 if ring else sector_count):
                    edge = limit2  # zero where a site covers the sector, which is the usual case
                    for row in range(size):
                        _compute_offset(points, sites[row], centre, scale, offset, axes)
                        projection = _project_offset(offset, directions, sector, axes)
                        covers = _is_score_below(
                            load(distances2, (row,)), projection, radius2, _COVERED_SCORE * radius2
                        )
                        edge = where(covers, 0.0, edge)
                    for slot in range(sector * _RANKS, (sector + 1) * _RANKS):
                        best_scores[slot] = edge
                    for row in range(size if any_lane(edge > 0.0) else 0):
                        _compute_offset(points, sites[row], centre, scale, offset, axes)
                        projection = _project_offset(offset, directions, sector, axes)
                        _rank_site(best_scores, sector, load(distances2, (row,)), projection, radius2)
                open_count = _list_open_sectors(best_scores, sector_count, radius2, outer, open_sectors)
                if not open_count:
                    break
                inner, outer = outer, outer * _RING_RATIO

            open_count = _list_open_sectors(best_scores, sector_count, radius2, splat(0.0), open_sectors)
            selected_sites, tapers = out.sites[slice_index, packet], out.taper_variances[slice_index, packet]
            filled[:WIDTH], earlier_count = 0, out.sizes[slice_index, packet]
            for row in range(earlier_count):
                for i in range(WIDTH):
                    filled[i] += tapers[row, i] < PADDING_VARIANCE
            for row in range(size):
                distance2 = load(distances2, (row,))
                _compute_offset(points, sites[row], centre, scale, offset, axes)
                relative_distance = _compute_relative_distance(minimum(distance2, limit2), nearest, radius2)
                for sector in open_sectors[:open_count]:
                    first_score, edge = best_scores[sector * _RANKS], best_scores[(sector + 1) * _RANKS - 1]
                    projection = _project_offset(offset, directions, sector, axes)
                    if not any_lane(_is_score_below(distance2, projection, radius2, edge * (1.0 + TIE_TOLERANCE))):
                        continue
                    score = minimum(_compute_sector_score(distance2, projection, radius2), limit2)
                    weight = minimum(
                        maximum(_SECTOR_RAMP_RATE * (1.0 - _COVERED_SCORE * radius2 / first_score), 0.0), 1.0
                    )
                    closeness = maximum(1.0 - _compute_relative_distance(score, first_score, edge), 0.0)
                    sector_distance = maximum(1.0 - (1.0 - _TAPER_START) * weight * closeness, score / limit2)
                    relative_distance = minimum(sector_distance, relative_distance)
                taper = maximum(relative_distance - _TAPER_START, 0.0) / (1.0 - relative_distance)
                is_selected = (relative_distance < 1.0 - 1e-6) & (distance2 < _MAX_DISTANCE2)
                taper = where(is_selected, taper * taper, PADDING_VARIANCE)
                for i in range(WIDTH):
                    if extract_lane(taper, i) < PADDING_VARIANCE:
                        entry = 0 if earlier_count else filled[i]
                        while entry < filled[i] and selected_sites[entry, i] != sites[row]:
                            entry += 1
                        if entry < filled[i]:
                            tapers[entry, i] = min(tapers[entry, i], extract_lane(taper, i))
                        elif entry < len(selected_sites):
                            selected_sites[entry, i], tapers[entry, i] = sites[row], extract_lane(taper, i)
                            filled[i] += 1

            size = 0
            for count in filled[:WIDTH]:
                size = max(size, count)
            for i in range(WIDTH):
                for row in range(filled[i], size):
                    selected_sites[row, i], tapers[row, i] = sites[0], PADDING_VARIANCE
            out.sizes[slice_index, packet] = size
        return out.sizes.size

    return select_sites


def find_neighborhoods(
    index: Index, slices: slice, targets: Floats, groups: Integers, searches: Sequence[Search], leave_out: int
) -> Neighborhoods:
    """Return the union of the sites that `searches` select for each target, each with its least taper."""
    slices, unmerged = slices if index.gaps_differ else slice(1), index._replace(counts=index.counts[:0])
    values = index.values[slices]
    max_size = sum(count + directions.shape[1] * _RANKS + _TIE_CAPACITY for count, _, directions in searches)
    shape = len(values), len(groups), min(max_size, values.shape[1]), WIDTH
    out = Neighborhoods(np.empty(shape, np.int64), np.empty(shape), np.zeros(shape[:2], np.int64))
    for count, scale, directions in searches:
        radii2 = find_neighbor_distances(unmerged, slices, targets, groups, Metric(scale, False), count + 1, leave_out)
        select_sites = _build_selection_loop(len(scale), directions.shape[1])
        inputs = index.tree, values, targets, groups, scale, directions, radii2, leave_out
        filled, capacity, next_case = np.empty(WIDTH + directions.shape[1], np.int64), 16 * count, 0
        while next_case < out.sizes.size:
            buffers = allocate_aligned(capacity, WIDTH), np.empty(capacity, np.int64), filled
            next_case, capacity = select_sites(*inputs, next_case, out, *buffers), 4 * capacity
    return out
