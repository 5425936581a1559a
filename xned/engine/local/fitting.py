"""The local polynomial fit of one block: window search, moments and solve."""

from collections.abc import Callable

import numpy as np

from xned.engine.compiling import Floats, Integers
from xned.engine.lanes import WIDTH
from xned.engine.local.gaps import widen_across_gaps
from xned.engine.local.moments import Windows, compute_local_moments, find_windows
from xned.engine.local.robust import compute_robust_moments
from xned.engine.local.smoother import Smoother
from xned.engine.local.solve import solve_moments
from xned.engine.local.wide import compute_wide_moments, estimate_window_size, is_wide
from xned.engine.search.index import Index, Packets, pack_targets
from xned.engine.search.strips import StripIndex
from xned.engine.table import Table
from xned.engine.threads import run_jobs, split_range

# The cost of a site in a window, relative to its moments alone: with a costly kernel, and with robust iterations.
_KERNEL_COST, _ROBUST_COST = 8, 512


def estimate_windows(
    windows: Windows, slopes: int = 0, polynomials: Floats | None = None, wide: bool = False
) -> Floats:
    """Return the output of `solve_moments` plus the values' level. ``windows.h2`` is updated to the bandwidths used."""
    smoother, compute_moments = windows.smoother, compute_wide_moments if wide else compute_local_moments
    if smoother.robust:
        widen_across_gaps(windows)
        out = solve_moments(compute_robust_moments(windows)[0], smoother.design_blocks, slopes, polynomials)
    else:
        moments = compute_moments(windows)
        distances2 = np.empty((*moments.shape[:2], WIDTH)) if smoother.bridges_gaps else None
        out = solve_moments(moments, smoother.design_blocks, slopes, polynomials, distances2)
        solved = None if distances2 is None else (moments, distances2)
        if len(widened := widen_across_gaps(windows, solved, compute_moments)):
            subset_polynomials = None if polynomials is None else polynomials[widened]
            moments = compute_local_moments(windows.select_packets(widened))
            out[:, :, widened] = solve_moments(moments, smoother.design_blocks, slopes, subset_polynomials)
            if polynomials is not None:
                polynomials[widened] = subset_polynomials
    out[0] += windows.sample.level[windows.batch_slice, None, None]
    return out


def map_target_blocks(
    block_function: Callable[[slice, Floats, Integers], Floats],
    index: Index | StripIndex,
    packets: Packets,
    outputs: int,
    cost: int,
    passes: int = 1,
) -> Floats:
    """Collect ``block_function(slices, points, groups)``, of (outputs, slices, packets, WIDTH), from all threads.

    The result is (outputs, slices, groups, targets), and NaN at incomplete targets. `cost` is the workspace size for
    one target and slice. Jobs are sized to fit in cache, and to be interruptible even if each target needs `passes`
    passes over the whole sample.
    """
    slices, sites = index.values.shape
    out = np.empty((outputs, slices, *packets.shape))
    flat = out.reshape(outputs, slices, -1)
    if not packets.complete:
        out.fill(np.nan)
    budget = max(min((1 << 14) // cost, (1 << 32) // (passes * cost * (sites // packets.shape[0] + 1))), 1)
    depth = min(slices, 32, budget)
    width = min(budget // depth, max(len(packets.groups) // 8, 32))

    def run_job(job_slices: tuple[slice, slice]) -> None:
        batch_slice, packet_slice = job_slices
        result = block_function(batch_slice, packets.gather_points(packet_slice), packets.groups[packet_slice])
        flat[:, batch_slice, packets.rows[packet_slice].ravel()] = result.reshape(*result.shape[:2], -1)

    jobs = [
        (batch_slice, packet_slice)
        for batch_slice in split_range(slices, depth)
        for packet_slice in split_range(len(packets.groups), width)
    ]
    run_jobs(run_job, jobs, "xned")
    return out


def _count_sample_passes(index: Index, smoother: Smoother) -> int:
    """Return the cost of one target in passes over the whole sample, rounded up."""
    site_count = max(index.values.shape[1], 1)
    fraction = min((estimate_window_size(index, smoother) or site_count) / site_count, 1)
    return 1 + int((_ROBUST_COST if smoother.robust else _KERNEL_COST) * fraction)


def fit_local_polynomial(
    index: Index, targets: Table | Packets, smoother: Smoother, slopes: int = 0, leverage: bool = False
) -> Floats:
    """Return the estimate at each target, then its first `slopes` slopes, as (outputs, slices, groups, targets).

    With `leverage`, the last output is the weight of an observation located at the target.
    """
    packets = targets if isinstance(targets, Packets) else pack_targets(targets, smoother.metric)
    wide = is_wide(index, packets, smoother)

    def block_function(batch_slice: slice, points: Floats, groups: Integers) -> Floats:
        polynomials = (
            np.empty((len(groups), batch_slice.stop - batch_slice.start, smoother.term_count, WIDTH))
            if leverage
            else None
        )
        out = estimate_windows(find_windows(index, batch_slice, points, groups, smoother), slopes, polynomials, wide)
        return out if polynomials is None else np.concatenate([out, polynomials[:, :, :1].transpose(2, 1, 0, 3)])

    cost = 4 if wide and smoother.metric.axis_count == 1 else smoother.moment_count
    passes = 1 if wide else _count_sample_passes(index, smoother)
    return map_target_blocks(block_function, index, packets, 1 + slopes + leverage, cost, passes)


def fit_with_local_scale(index: Index, targets: Table, smoother: Smoother) -> Floats:
    """Return a robust estimate and its local scale, as (2, slices, groups, targets)."""

    def block_function(batch_slice: slice, points: Floats, groups: Integers) -> Floats:
        windows = find_windows(index, batch_slice, points, groups, smoother)
        widen_across_gaps(windows)
        moments, scales = compute_robust_moments(windows)
        return np.stack(
            [solve_moments(moments, smoother.design_blocks)[0] + index.level[batch_slice, None, None], scales]
        )

    return map_target_blocks(
        block_function,
        index,
        pack_targets(targets, smoother.metric),
        2,
        smoother.moment_count,
        _count_sample_passes(index, smoother),
    )


def compute_centroid_offsets(index: Index, targets: Table, smoother: Smoother) -> Floats:
    """Return the offset from each target to the centroid of its weights, as (slopes, slices, groups, targets).

    It is zero unless the guard has reduced a slope's contribution.
    """
    packets, terms = pack_targets(targets, smoother.metric), np.arange(smoother.term_count)
    high, low = np.maximum.outer(terms, terms), np.minimum.outer(terms, terms)
    slope_products = (high * (high + 1) // 2 + low)[1 : 1 + smoother.metric.dimension_count]
    compute_moments = compute_wide_moments if is_wide(index, packets, smoother) else compute_local_moments

    def block_function(batch_slice: slice, points: Floats, groups: Integers) -> Floats:
        windows = find_windows(index, batch_slice, points, groups, smoother)
        moments = compute_moments(windows)
        polynomials = np.empty((*moments.shape[:2], smoother.term_count, WIDTH))
        distances2 = np.empty((*moments.shape[:2], WIDTH))
        solve_moments(moments, smoother.design_blocks, 0, polynomials, distances2)
        if len(widened := widen_across_gaps(windows, (moments, distances2), compute_moments)):
            moments[widened] = compute_local_moments(windows.select_packets(widened))
            solve_moments(moments, smoother.design_blocks, 0, polynomials)
        return np.einsum("psabw,psbw->aspw", moments[:, :, slope_products], polynomials)

    return map_target_blocks(block_function, index, packets, len(slope_products), smoother.moment_count)


def compute_bandwidths(index: Index, targets: Table, smoother: Smoother) -> Floats:
    """Return the bandwidth before any widening, as (1, slices, groups, targets); NaN in an empty slice."""

    def block_function(batch_slice: slice, points: Floats, groups: Integers) -> Floats:
        h2 = find_windows(index, batch_slice, points, groups, smoother).h2
        return np.sqrt(np.where(h2 < 0, np.nan, h2)).transpose(1, 0, 2)[None]

    return map_target_blocks(block_function, index, pack_targets(targets, smoother.metric), 1, 9)


def compute_partial_sums(index: Index, targets: Table, smoother: Smoother) -> Floats:
    """Return a radius window's moments, as (sums, slices, groups, targets). They are additive over chunks."""
    constant_products = np.cumsum(np.arange(smoother.term_count))

    def block_function(batch_slice: slice, points: Floats, groups: Integers) -> Floats:
        sums = compute_local_moments(find_windows(index, batch_slice, points, groups, smoother))
        sums[:, :, -smoother.term_count :] += index.level[batch_slice, None, None] * sums[:, :, constant_products]
        return sums.transpose(2, 1, 0, 3)

    return map_target_blocks(
        block_function, index, pack_targets(targets, smoother.metric), smoother.moment_count, smoother.moment_count
    )


def solve_sums(sums: Floats, smoother: Smoother, slopes: int = 0) -> Floats:
    """Return the same result as `fit_local_polynomial`, from the total of `compute_partial_sums`."""
    flat = sums.reshape(len(sums), -1)
    padded = np.pad(flat, [(0, 0), (0, -flat.shape[1] % WIDTH)]).reshape(len(sums), -1, 1, WIDTH)
    out = solve_moments(np.ascontiguousarray(padded.transpose(1, 2, 0, 3)), smoother.design_blocks, slopes)
    return out.reshape(1 + slopes, -1)[:, : flat.shape[1]].reshape(1 + slopes, *sums.shape[1:])
