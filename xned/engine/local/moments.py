"""The loop over each target's window, which sums the local design or lists the weights of the estimate."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from xned.engine.compiling import Floats, Integers, allocate_aligned, compile_inline, compile_variants
from xned.engine.kernels import KernelParameters, compute_compound_weight, evaluate_profile
from xned.engine.lanes import (
    WIDTH,
    Lanes,
    Stack,
    abs_lanes,
    allocate_stack,
    any_lane,
    load,
    maximum,
    splat,
    store,
    where,
)
from xned.engine.local.smoother import Smoother, count_terms
from xned.engine.metric import TIE_TOLERANCE, compute_squared_length, compute_tangent_frame, is_local
from xned.engine.search.index import Index
from xned.engine.search.neighbors import mask_left_out
from xned.engine.search.rings import find_kth_distances
from xned.engine.search.runs import Runs, list_tree_runs

_COMPOUND = -1  # in place of the shape of a product kernel or a higher-order kernel
_MAX_SHARED_SLICES = 6  # in one pass over a window; the sums of more would not fit the registers
_MIN_SHARED_SITES = 1 << 14  # with fewer, the gain does not repay compiling another loop


class Weights(NamedTuple):
    """The weights of the sites in the estimates of consecutive packets. A lane with an empty window is NaN."""

    spans: Integers  # (packets, slices, 2): where each window's rows start and stop
    sites: Integers  # (rows,) site indices
    weights: Floats  # (rows, WIDTH)


class Candidates(NamedTuple):
    """Sorted sites in a range of slices, and the runs of them that cover each packet's windows."""

    points: Floats  # (columns, sites)
    values: Floats  # (slices, sites)
    weights: Floats  # (slices or 1, sites), or empty
    runs: Runs
    is_uniform: bool = False  # selects a loop without gaps, prior weights, left-out sites or neighbour ties
    gaps_differ: bool = True  # otherwise slices with equal prior weights share the kernel weights and X'WX


class Windows(NamedTuple):
    """Packets of targets in a range of slices, with everything that determines their weights."""

    sample: Index
    batch_slice: slice
    points: Floats  # (columns, packets, WIDTH)
    groups: Integers
    h2: Floats  # squared bandwidths, as (packets, slices or 1, WIDTH)
    smoother: Smoother

    def select_packets(self, packets: Integers) -> Windows:
        return self._replace(points=self.points.take(packets, axis=1), groups=self.groups[packets], h2=self.h2[packets])


_NO_WEIGHTS = Weights(np.empty((0, 0, 2), np.int64), np.empty(0, np.int64), np.empty((0, WIDTH)))


def find_windows(index: Index, batch_slice: slice, points: Floats, groups: Integers, smoother: Smoother) -> Windows:
    """Find the bandwidth at each target: one for each slice if their gaps or prior weights differ."""
    h2 = np.full((len(groups), 1, WIDTH), smoother.radius**2)
    if smoother.neighbors:
        searched_slices = batch_slice if index.gaps_differ or len(index.weights) > 1 else slice(1)
        kth = find_kth_distances(
            index, searched_slices, points, groups, smoother.metric, smoother.neighbors, smoother.leave_out
        )
        h2 = np.maximum(kth, h2) if smoother.radius else kth
    return Windows(index, batch_slice, points, groups, h2, smoother)


@compile_inline
def fill_design(
    design: Stack,
    offset: Stack,
    frame: tuple[Lanes, ...],
    scale: Floats,
    axes: int,
    sphere: bool,
    degree: int,
    covariates: int,
) -> None:
    """Fill `design` with the terms about the target: the constant, slopes, covariates, squares and cubes."""
    design[0] = splat(1.0)
    slopes = axes - sphere if degree else 0
    if degree:
        if sphere:
            design[1] = offset[0] * frame[0] + offset[1] * frame[1]
            design[2] = offset[0] * frame[2] + offset[1] * frame[3] + offset[2] * frame[4]
        for axis in range(3 * sphere, axes):
            design[1 + axis - sphere] = offset[axis] * scale[axis]
    for covariate in range(covariates):
        design[1 + slopes + covariate] = offset[axes + covariate]
    square = 1 + slopes + covariates
    cube = square + slopes * (slopes + 1) // 2
    for a in range(slopes if degree > 1 else 0):
        for b in range(a + 1):
            design[square] = design[1 + a] * design[1 + b]
            for c in range(b + 1 if degree > 2 else 0):
                design[cube] = design[square] * design[1 + c]
                cube += 1
            square += 1


@compile_inline
def add_site(sums: Stack, first: int, weight: Lanes, design: Stack, moment: Lanes, terms: int) -> None:
    """Add one site to `sums[first:]`: the lower triangle of X'WX by rows, then X'Wy. `moment` is weight * y."""
    for a in range(terms):
        weighted = weight * design[a]
        for b in range(a + 1):
            sums[first + a * (a + 1) // 2 + b] += weighted * design[b]
        sums[first + terms * (terms + 1) // 2 + a] += moment * design[a]


@compile_variants
def _build_moment_loop(
    axes: int, sphere: bool, degree: int, covariates: int, shape: int, listing: bool, uniform: bool, shared: int
) -> Callable[..., int]:
    columns, terms = axes + covariates, count_terms(axes - sphere, degree, covariates)
    size = terms * (terms + 3) // 2
    shared_size = size + (shared - 1) * terms  # X'Wy of the other slices of a pass follow the first slice's sums

    def run_loop(
        candidates: Candidates,
        targets: Floats,
        h2: Floats,
        scale: Floats,
        kernel: KernelParameters,
        leave_out: int,
        weight_ties: bool,
        out: Floats,
        listed: Weights,
    ) -> int:
        """Return the number of packets that fit in `listed`. If listing, `out` holds the polynomials from `solve`."""
        center, offset, design, sums = (
            allocate_stack(columns),
            allocate_stack(columns),
            allocate_stack(terms),
            allocate_stack(shared_size),
        )
        (points, values, weights, (spans, runs), _, _), row = candidates, 0
        for packet in range(len(spans)):
            for column in range(columns):
                center[column] = load(targets, (column, packet))
            fold = load(targets, (len(targets) - 1, packet))
            frame = compute_tangent_frame(center, scale[0]) if sphere else (fold, fold, fold, fold, fold)
            for slice_index in range(0, len(values), shared):
                window_index = min(slice_index, h2.shape[1] - 1)
                window = load(h2, (packet, window_index))
                search_radius2, inverse_h2 = window * kernel.support2, 1.0 / maximum(window, 1e-300)
                value, local = values[slice_index], sphere and is_local(search_radius2, scale)
                prior = weights[min(slice_index, len(weights) - 1)] if len(weights) else value[:0]
                tied, weighting_ties, first = window < -np.inf, False, row
                while True:
                    row = first
                    for entry in range(shared_size):
                        sums[entry] = splat(0.0)
                    for run in range(spans[packet, window_index, 0], spans[packet, window_index, 1]):
                        for site in range(np.uint64(runs[run, 0]), np.uint64(runs[run, 1])):
                            y = value[site]
                            if not uniform and y != y:
                                continue
                            for column in range(columns):
                                offset[column] = points[column, site] - center[column]
                            distance2 = compute_squared_length(offset, scale, axes, sphere, local)
                            if not uniform:
                                distance2 = mask_left_out(distance2, leave_out, points, site, fold)
                            if shape != _COMPOUND:
                                weight = evaluate_profile(distance2 * inverse_h2, shape, kernel.edge)
                            else:
                                weight = compute_compound_weight(
                                    offset, distance2, inverse_h2, kernel, scale, axes, sphere
                                )
                            if not uniform and weighting_ties:
                                weight = where(tied & (distance2 <= window * (1 + TIE_TOLERANCE)), 1.0, weight)
                            if not uniform and len(prior):
                                weight *= prior[site]
                            fill_design(design, offset, frame, scale, axes, sphere, degree, covariates)
                            if listing:
                                if row == len(listed.sites):
                                    return packet
                                polynomial = splat(0.0)
                                for a in range(terms):
                                    polynomial += design[a] * load(out, (packet, slice_index, a))
                                sums[0] += weight
                                listed.sites[row] = site
                                store(listed.weights, (row,), weight * polynomial)
                                row += any_lane(abs_lanes(weight) > 0.0)
                                continue
                            add_site(sums, 0, weight, design, weight * y, terms)
                            for other in range(1, shared):
                                other_y = values[min(slice_index + other, len(values) - 1), site]
                                for a in range(terms):
                                    sums[size + (other - 1) * terms + a] += (weight * design[a]) * other_y
                    tied = (sums[0] == 0.0) & (window >= 0.0)
                    if weighting_ties or not weight_ties or not any_lane(tied):
                        break
                    weighting_ties = True  # all neighbours are tied on the window's boundary
                if listing:
                    listed.spans[packet, slice_index, 0], listed.spans[packet, slice_index, 1] = first, row
                for entry in range(0 if listing else size):
                    store(out, (packet, slice_index, entry), sums[entry])
                for other in range(1, shared):
                    for entry in range(size if slice_index + other < len(values) else 0):
                        source = entry + other * terms * (entry >= size - terms)
                        store(out, (packet, slice_index + other, entry), sums[source])
        return len(spans)

    return run_loop


def _list_candidates(windows: Windows) -> Candidates:
    index, batch_slice, smoother = windows.sample, windows.batch_slice, windows.smoother
    radii2 = windows.h2 * smoother.kernel_parameters.support2
    runs = list_tree_runs(index.tree, np.ascontiguousarray(windows.points), windows.groups, radii2, smoother.metric)
    weights = index.select_prior_weights(batch_slice)
    return Candidates(index.tree.points, index.values[batch_slice], weights, runs, gaps_differ=index.gaps_differ)


def _count_shared_slices(candidates: Candidates, h2: Floats) -> int:
    """Return the number of slices that one pass over a window can sum."""
    slice_count, site_count = candidates.values.shape
    if candidates.gaps_differ or len(candidates.weights) > 1 or h2.shape[1] > 1 or site_count < _MIN_SHARED_SITES:
        return 1
    return -(-slice_count // -(-slice_count // _MAX_SHARED_SLICES))


def _traverse_candidates(
    candidates: Candidates, targets: Floats, h2: Floats, smoother: Smoother, out: Floats, listed: Weights
) -> int:
    metric, kernel = smoother.metric, smoother.kernel_parameters
    shape = _COMPOUND if kernel.is_compound else kernel.shape
    constants = metric.axis_count, metric.sphere, smoother.degree, smoother.covariates, shape
    is_listing = listed is not _NO_WEIGHTS
    shared_count = 1 if is_listing else _count_shared_slices(candidates, h2)
    run_loop = _build_moment_loop(*constants, is_listing, candidates.is_uniform, shared_count)
    options = metric.scale, kernel, smoother.leave_out, smoother.neighbors > 0
    return run_loop(candidates, np.ascontiguousarray(targets), h2, *options, out, listed)


def sum_candidate_moments(candidates: Candidates, targets: Floats, h2: Floats, smoother: Smoother) -> Floats:
    """Return the moments as (packets, slices, sums, WIDTH), in the order of `add_site`."""
    out = np.empty((len(h2), len(candidates.values), smoother.moment_count, WIDTH))
    _traverse_candidates(candidates, targets, h2, smoother, out, _NO_WEIGHTS)
    return out


def compute_local_moments(windows: Windows) -> Floats:
    """Return the result of `sum_candidate_moments` for `windows`."""
    return sum_candidate_moments(_list_candidates(windows), windows.points, windows.h2, windows.smoother)


def iterate_weights(windows: Windows, polynomials: Floats) -> Iterator[tuple[slice, Weights]]:
    """Yield ranges of packets with their weights, in a buffer that the next iteration overwrites."""
    count, slices = polynomials.shape[:2]
    candidates = _list_candidates(windows)
    start, buffer = 0, (np.empty(1 << 13, np.int64), allocate_aligned(1 << 13, WIDTH))
    while start < count:
        listed = Weights(np.empty((count - start, slices, 2), np.int64), *buffer)
        remaining = candidates._replace(runs=candidates.runs._replace(spans=candidates.runs.spans[start:]))
        targets = windows.points[:, start:], windows.h2[start:]
        if listed_count := _traverse_candidates(remaining, *targets, windows.smoother, polynomials[start:], listed):
            yield slice(start, start + listed_count), listed._replace(spans=listed.spans[:listed_count])
        if listed_count < 4 and start + listed_count < count and (not listed_count or len(listed.sites) < 1 << 19):
            buffer = np.empty(4 * len(listed.sites), np.int64), allocate_aligned(4 * len(listed.sites), WIDTH)
        start += listed_count
