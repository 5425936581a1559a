"""Many slices on one set of sites. Each target's neighbours are listed once, and the lanes hold slices."""

import functools
from typing import NamedTuple

import numpy as np

from xned.engine.compiling import Floats, Integers, allocate_aligned
from xned.engine.lanes import MAX_WIDTH, WIDTH
from xned.engine.local.fitting import fit_local_polynomial
from xned.engine.local.lists import DISTANCE2, NeighborLists, compute_listed_moments, get_vector_span, list_neighbors
from xned.engine.local.smoother import Smoother
from xned.engine.local.solve import GUARD_DISTANCE, solve_moments
from xned.engine.local.unrolled_solve import solve_estimates
from xned.engine.search.index import Index, compute_level, index_sites, pack_targets
from xned.engine.search.neighbors import LEAVE_NONE_OUT, find_neighbor_distances
from xned.engine.table import Table
from xned.engine.threads import raise_if_cancelled, run_jobs, split_range

_MIN_SLICE_COUNT = 16  # with fewer, too many lanes are padding
_BLOCK_SLICE_COUNT = 512  # slices that are stored, and fitted, together
_MAX_SITE_COUNT = 50_000  # with more, a large gap in one slice would make the sorted lists too long
_MIN_UNROLLED_SIZE = 1 << 22  # results from which a solve for their design repays its compilation
_MAX_LIST_LENGTH = 2048  # a longer list is slower than a search in each slice


class SliceBlock(NamedTuple):
    """Consecutive slices, with each site's values contiguous."""

    batch_slice: slice
    values: Floats  # flat; NaN in the gaps and in the padding
    weights: Floats  # the same, or empty
    level: Floats
    counts: Floats  # of valid observations, for each lane


class Cube(NamedTuple):
    sites: Index
    slice_blocks: list[SliceBlock]
    site_stride: int  # between consecutive sites in a block's values
    dtype: np.dtype


def build_cube(sample: Table, smoother: Smoother) -> Cube | None:
    """Return `sample` as a Cube, or None if an Index is faster to fit."""
    slices, groups, rows = sample.shape
    counting = smoother.neighbors > 0
    if slices < _MIN_SLICE_COUNT or groups > 1 or smoother.leave_out != LEAVE_NONE_OUT:
        return None
    if counting and (rows > _MAX_SITE_COUNT or smoother.kernel_parameters.is_compound):
        return None
    sites = index_sites(sample, smoother.metric)
    # Enough for any worker's lanes, and not a power of two, which would cause cache conflicts.
    site_stride = _pad_lane_count(min(slices, _BLOCK_SLICE_COUNT), smoother, MAX_WIDTH) + MAX_WIDTH

    def transpose_column(column: Floats, batch_slice: slice) -> Floats:
        out, count = allocate_aligned(len(sites.rows), site_stride), batch_slice.stop - batch_slice.start
        out[:, :count], out[:, count:] = column[batch_slice if len(column) > 1 else slice(1), 0].T[sites.rows], np.nan
        return out

    def build_block(batch_slice: slice) -> SliceBlock:
        values, weights = transpose_column(sample.values[0], batch_slice), np.empty(0)
        if sample.weights:
            weights = transpose_column(sample.weights[0], batch_slice)
            np.copyto(values, np.nan, where=~(weights > 0))
        level = compute_level(values, axis=0)
        if level.any():
            values -= level
        counts = np.sum(values == values, axis=0, dtype=float) if counting else np.empty(0)
        return SliceBlock(batch_slice, values.ravel(), weights.ravel(), level, counts)

    slice_blocks = run_jobs(
        build_block,
        [slice(start, min(start + _BLOCK_SLICE_COUNT, slices)) for start in range(0, slices, _BLOCK_SLICE_COUNT)],
    )
    cube = Cube(sites, slice_blocks, site_stride, sample.values[0].dtype)
    return (
        None
        if counting and max(_estimate_list_length(cube, block, smoother) for block in slice_blocks) > _MAX_LIST_LENGTH
        else cube
    )


def _pad_lane_count(count: int, smoother: Smoother, width: int = WIDTH) -> int:
    step = width * get_vector_span(smoother.term_count, smoother.neighbors > 0)
    return -(-count // step) * step


def _estimate_list_length(cube: Cube, slice_block: SliceBlock, smoother: Smoother) -> int:
    """Return a list length, from a geometric series, that should suffice for the block's sparsest slice."""
    sites, k = len(cube.sites.rows), smoother.neighbors
    valid_fraction = slice_block.counts.min(where=slice_block.counts > 0, initial=max(sites, 1)) / max(sites, 1)
    expected = (k + 5 * np.sqrt(k * (1 - valid_fraction))) / valid_fraction
    return max(min(int(np.ceil(k * 1.25 ** np.ceil(np.log(expected / k) / np.log(1.25)))), sites), 1)


def _build_block_index(cube: Cube, slice_block: SliceBlock) -> Index:
    """Return the slices of `slice_block` in the layout that `fit_local_polynomial` takes."""
    count = slice_block.batch_slice.stop - slice_block.batch_slice.start
    values, weights = (
        flat.reshape(-1, cube.site_stride)[:, :count].T.copy() for flat in (slice_block.values, slice_block.weights)
    )
    gaps_differ = bool(np.isnan(values).any())
    weights = np.nan_to_num(weights) if weights.size else cube.sites.weights
    return cube.sites._replace(values=values, weights=weights, level=slice_block.level[:count], gaps_differ=gaps_differ)


def smooth_cube(cube: Cube, targets: Table, smoother: Smoother, slopes: int = 0) -> Floats:
    """Return the same result as `fit_local_polynomial`. The slices of one target are contiguous in memory."""
    packets, sites = pack_targets(targets, smoother.metric), cube.sites
    out = np.empty((1 + slopes, targets.shape[2], cube.slice_blocks[-1].batch_slice.stop), cube.dtype)
    if not packets.complete:
        out.fill(np.nan)
    # By the first slice of each block: the targets whose window may need widening across a gap.
    guarded = {slice_block.batch_slice.start: np.zeros(targets.shape[2], bool) for slice_block in cube.slice_blocks}

    def run_job(job_slices: tuple[slice, list[SliceBlock]]) -> None:
        packet_slice, slice_blocks = job_slices
        points, groups, rows = (
            packets.gather_points(packet_slice),
            packets.groups[packet_slice],
            packets.rows[packet_slice].ravel(),
        )
        list_indices: Integers = np.arange(len(rows))

        @functools.cache
        def get_lists(length: int) -> NeighborLists:
            h2 = np.full((len(groups), 1, WIDTH), smoother.radius**2)
            if length:
                h2 = np.maximum(find_neighbor_distances(sites, slice(1), points, groups, smoother.metric, length), h2)
            lists = list_neighbors(sites.tree, points, h2, smoother)
            lists = lists.sort_entries(lists.columns[..., DISTANCE2], lists.entry_mask) if length else lists
            return lists._replace(sites=lists.sites * cube.site_stride)

        for slice_block in slice_blocks:
            raise_if_cancelled()
            count, moments = slice_block.batch_slice.stop - slice_block.batch_slice.start, None
            length = _estimate_list_length(cube, slice_block, smoother) if smoother.neighbors else 0
            neighbor_counts = np.minimum(slice_block.counts, smoother.neighbors) if length else None
            while moments is None:
                data = _pad_lane_count(count, smoother), slice_block.values, slice_block.weights
                moments, length = (
                    compute_listed_moments(
                        get_lists(length), list_indices, 0 * list_indices, *data, smoother, neighbor_counts
                    ),
                    2 * length,
                )
            distances2 = np.empty((*moments.shape[:2], WIDTH)) if smoother.bridges_gaps else None
            estimates = (
                solve_estimates(moments, smoother, distances2)
                if out.size >= _MIN_UNROLLED_SIZE and not slopes
                else solve_moments(moments, smoother.design_blocks, slopes, None, distances2)
            )
            estimates = estimates.reshape(1 + slopes, len(rows), -1)[..., :count]
            if distances2 is not None:
                guarded[slice_block.batch_slice.start][rows] = (distances2 > GUARD_DISTANCE**2).any(axis=0).any(axis=1)
            if slice_block.level.any():
                estimates[0] += slice_block.level[:count]
            out[:, rows, slice_block.batch_slice] = estimates

    # A job's moments stay in cache, and its lists stay small even if every window holds all the sites.
    width = max(
        min(
            (1 << 16) // (cube.site_stride * max(smoother.moment_count, 6)),
            (1 << 20) // (smoother.term_count * len(sites.rows) + 1),
        ),
        1,
    )
    depth = max((1 << 31) // (WIDTH * width * _BLOCK_SLICE_COUNT * smoother.moment_count * (len(sites.rows) + 1)), 2)
    block_groups = [cube.slice_blocks[block_slice] for block_slice in split_range(len(cube.slice_blocks), depth)]
    run_jobs(
        run_job,
        [
            (packet_slice, slice_blocks)
            for slice_blocks in block_groups
            for packet_slice in split_range(len(packets.groups), width)
        ],
        "xned",
    )
    for slice_block in cube.slice_blocks:
        if len(rows := np.flatnonzero(guarded[slice_block.batch_slice.start])):
            estimates = fit_local_polynomial(
                _build_block_index(cube, slice_block), targets.take_rows(rows), smoother, slopes
            )
            out[:, rows, slice_block.batch_slice] = estimates[:, :, 0].swapaxes(1, 2)
    return out.transpose(0, 2, 1)[:, :, None]
