"""Explicit neighbour lists, for loops whose lanes hold slices or grid columns instead of targets."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xned.engine.compiling import Floats, Integers, allocate_aligned, compile_inline, compile_variants
from xned.engine.kernels import KernelParameters, compute_compound_weight, evaluate_profile
from xned.engine.lanes import (
    WIDTH,
    Lanes,
    allocate_stack,
    any_lane,
    extract_lane,
    load,
    load_flat,
    maximum,
    splat,
    store,
    where,
)
from xned.engine.local.moments import add_site, fill_design
from xned.engine.local.smoother import Smoother, count_terms
from xned.engine.metric import TIE_TOLERANCE, compute_squared_length, compute_tangent_frame
from xned.engine.search.tree import Tree, find_runs

DISTANCE2, WEIGHT = 0, 1  # a list's columns; the design's terms after the first follow
VECTOR_SPAN = 4  # vectors that share one pass over a list, where their sums fit in registers


class NeighborLists(NamedTuple):
    sizes: Integers  # (targets,)
    sites: Integers  # (targets, capacity): site indices, or offsets into the values
    columns: Floats  # (targets, capacity, 1 + terms)
    h2: Floats  # (targets,) the squared bandwidth that each list is complete for

    def sort_entries(self, keys: np.ndarray, used: np.ndarray) -> NeighborLists:
        """Return the entries where `used` is True, sorted by `keys`. Both arrays are (targets, capacity)."""
        sizes = used.sum(axis=1)
        max_size = max(self.sizes.max(), 1)
        order = np.argsort(np.where(used[:, :max_size], keys[:, :max_size], np.inf))[:, : max(sizes.max(), 1)]
        order += self.sites.shape[1] * np.arange(len(order))[:, None]
        return NeighborLists(
            sizes, self.sites.take(order), self.columns.reshape(self.sites.size, -1).take(order, 0), self.h2
        )

    @property
    def entry_mask(self) -> np.ndarray:
        return np.arange(self.sites.shape[1]) < self.sizes[:, None]


@compile_variants
def _build_list_loop(axes: int, sphere: bool, degree: int, covariates: int, compound: bool) -> Callable[..., None]:
    columns, terms = axes + covariates, count_terms(axes - sphere, degree, covariates)

    def run_loop(
        tree: Tree, targets: Floats, scale: Floats, kernel: KernelParameters, runs: Integers, out: NeighborLists
    ) -> None:
        """Fill `out`. Its sizes are the full counts, even where they exceed the capacity."""
        center, offset, design, capacity = (
            allocate_stack(columns),
            allocate_stack(columns),
            allocate_stack(terms),
            out.sites.shape[1],
        )
        for packet in range(targets.shape[1]):
            for column in range(columns):
                center[column] = load(targets, (column, packet))
            h2 = load_flat(out.h2, WIDTH * packet)
            frame = compute_tangent_frame(center, scale[0]) if sphere else (h2, h2, h2, h2, h2)
            search_radius2, inverse_h2 = h2 * kernel.support2, 1.0 / maximum(h2, 1e-300)
            for run in range(find_runs(tree, 0, center, search_radius2, offset, scale, axes, sphere, runs)):
                for site in range(runs[run, 0], runs[run, 1]):
                    for column in range(columns):
                        offset[column] = tree.points[column, site] - center[column]
                    distance2 = compute_squared_length(offset, scale, axes, sphere)
                    if not any_lane(distance2 <= search_radius2):
                        continue
                    if compound:
                        weight = compute_compound_weight(offset, distance2, inverse_h2, kernel, scale, axes, sphere)
                    else:
                        weight = evaluate_profile(distance2 * inverse_h2, kernel.shape, kernel.edge)
                    fill_design(design, offset, frame, scale, axes, sphere, degree, covariates)
                    for i in range(WIDTH):
                        target = WIDTH * packet + i
                        position = min(out.sizes[target], capacity - 1)
                        out.sites[target, position] = site
                        out.columns[target, position, DISTANCE2] = extract_lane(distance2, i)
                        out.columns[target, position, WEIGHT] = extract_lane(weight, i)
                        for a in range(1, terms):
                            out.columns[target, position, 1 + a] = extract_lane(design[a], i)
                        out.sizes[target] += extract_lane(distance2, i) <= extract_lane(search_radius2, i)

    return run_loop


def list_neighbors(tree: Tree, targets: Floats, h2: Floats, smoother: Smoother) -> NeighborLists:
    """List the neighbours of packets of targets with squared bandwidths `h2`, in a tree of one group."""
    metric, kernel, count, capacity = smoother.metric, smoother.kernel_parameters, h2.size, 128
    run_loop = _build_list_loop(
        metric.axis_count, metric.sphere, smoother.degree, smoother.covariates, kernel.is_compound
    )
    runs = tree.allocate_runs()
    while True:
        sizes, sites = np.zeros(count, np.int64), np.zeros((count, capacity), np.int64)
        lists = NeighborLists(sizes, sites, np.empty((count, capacity, 1 + smoother.term_count)), np.array(h2).ravel())
        run_loop(tree, targets, metric.scale, kernel, runs, lists)
        if sizes.max() < capacity:
            return lists
        capacity = int(sizes.max()) + 1


@compile_inline
def _find_kth_valid(lists: NeighborLists, list_index: int, values: Floats, start: int, neighbor_counts: Lanes) -> Lanes:
    """Return each lane's squared distance to its k-th valid value, or NaN if the list is too short."""
    valid_count, kth = splat(0.0), splat(-1.0)
    for entry in range(lists.sizes[list_index]):
        distance2 = lists.columns[list_index, entry, DISTANCE2]
        if distance2 > lists.h2[list_index] * (1 + TIE_TOLERANCE) or not any_lane(valid_count < neighbor_counts):
            break
        value = load_flat(values, start + lists.sites[list_index, entry])
        kth = where(valid_count < neighbor_counts, distance2, kth)
        valid_count = where(value == value, valid_count + 1.0, valid_count)
    return where(valid_count < neighbor_counts, np.nan, kth)


def get_vector_span(terms: int, counting: bool) -> int:
    return VECTOR_SPAN if terms == 1 and not counting else 1


@compile_variants
def _build_sum_loop(terms: int, counting: bool, weighted: bool) -> Callable[..., bool]:
    size = terms * (terms + 3) // 2
    span = get_vector_span(terms, counting)
    slots = span * size

    def run_loop(
        lists: NeighborLists,
        list_indices: Integers,
        starts: Integers,
        values: Floats,
        weights: Floats,
        neighbor_counts: Floats,
        radius2: float,
        kernel: KernelParameters,
        out: Floats,
    ) -> bool:
        sums, design = allocate_stack(slots), allocate_stack(terms)
        design[0] = splat(1.0)
        for target, list_index in enumerate(list_indices):
            sites, columns = lists.sites[list_index], lists.columns[list_index]
            for vector in range(0, len(out), span):
                start = starts[target] + WIDTH * vector
                h2 = inverse_h2 = search_radius2 = splat(0.0)
                if counting:
                    h2 = _find_kth_valid(lists, list_index, values, start, load_flat(neighbor_counts, WIDTH * vector))
                    if any_lane(where(h2 == h2, 0.0, 1.0) > 0.0):
                        return False
                    h2 = maximum(h2, radius2)
                    inverse_h2, search_radius2 = 1.0 / maximum(h2, 1e-300), h2 * kernel.support2
                tied, weighting_ties = h2 < -np.inf, False
                while True:
                    for slot in range(slots):
                        sums[slot] = splat(0.0)
                    for entry in range(lists.sizes[list_index]):
                        weight = splat(columns[entry, WEIGHT])
                        if counting:
                            distance2 = splat(columns[entry, DISTANCE2])
                            if not any_lane(distance2 <= search_radius2):
                                break
                            weight = evaluate_profile(distance2 * inverse_h2, kernel.shape, kernel.edge)
                            if weighting_ties:
                                weight = where(tied & (distance2 <= h2 * (1 + TIE_TOLERANCE)), 1.0, weight)
                        for a in range(1, terms):
                            design[a] = splat(columns[entry, 1 + a])
                        for span_index in range(span):
                            position = start + sites[entry] + WIDTH * span_index
                            y = load_flat(values, position)
                            valid_weight = where(
                                y == y, weight * load_flat(weights, position) if weighted else weight, 0.0
                            )
                            add_site(
                                sums,
                                span_index * size,
                                valid_weight,
                                design,
                                valid_weight * where(y == y, y, 0.0),
                                terms,
                            )
                    tied = sums[0] == 0.0
                    if weighting_ties or not counting or not any_lane(tied):
                        break
                    weighting_ties = True  # all neighbours are tied on the window's boundary
                for span_index in range(span):
                    for entry in range(size):
                        store(out, (vector + span_index, target, entry), sums[span_index * size + entry])
        return True

    return run_loop


def compute_listed_moments(
    lists: NeighborLists,
    list_indices: Integers,
    starts: Integers,
    width: int,
    values: Floats,
    weights: Floats,
    smoother: Smoother,
    neighbor_counts: Floats | None = None,
) -> Floats | None:
    """Return the moments for `width` lanes of each target, in whole spans, as (vectors, targets, sums, WIDTH).

    Target t uses list ``list_indices[t]``. Its lane i reads a site's value at ``values[starts[t] + site + i]``, and
    likewise in `weights` unless that is empty. With `neighbor_counts`, the lists must be sorted, and each lane's
    window extends to that many valid values; the result is None if a list is too short.
    """
    out = allocate_aligned(width // WIDTH, len(list_indices), smoother.moment_count, WIDTH)
    run_loop = _build_sum_loop(smoother.term_count, neighbor_counts is not None, weights.size > 0)
    counts = np.empty(0) if neighbor_counts is None else neighbor_counts
    complete = run_loop(
        lists, list_indices, starts, values, weights, counts, smoother.radius**2, smoother.kernel_parameters, out
    )
    return out if complete else None
