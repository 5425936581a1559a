"""The estimates of the binned approximation, from one stencil applied at each node of the lattice."""

from collections.abc import Sequence

import numpy as np

from xned.engine.compiling import Floats, Integers, as_readonly_floats, compile_inline, compile_loop
from xned.engine.lanes import WIDTH, load_flat, splat, store_flat
from xned.engine.local.lattice import NEGLIGIBLE_WEIGHT, LatticeAxis
from xned.engine.local.lists import VECTOR_SPAN, WEIGHT, NeighborLists, compute_listed_moments, list_neighbors
from xned.engine.local.smoother import Smoother
from xned.engine.local.solve import solve_moments
from xned.engine.metric import convert_to_cartesian
from xned.engine.search.index import index_sites
from xned.engine.table import Table
from xned.engine.threads import run_jobs, split_range


@compile_loop
def _compute_node_means(bins: Floats, weights: Floats, means: Floats) -> None:
    for node in range(len(bins)):
        weights[node], means[node] = bins[node, 0], bins[node, 1] / max(bins[node, 0], 1e-300)


def _build_stencils(lattice_axes: Sequence[LatticeAxis], smoother: Smoother) -> NeighborLists:
    """List the lattice offsets in a node's window: one list, or on the sphere one for each latitude."""
    sphere, strides = (
        smoother.metric.sphere,
        np.cumprod([1, *(lattice_axis.nodes for lattice_axis in lattice_axes[:-1])]),
    )
    steps = [np.arange(-lattice_axis.margin, lattice_axis.margin + 1) for lattice_axis in lattice_axes]
    centers: list[np.ndarray] = [np.zeros(WIDTH) for _ in lattice_axes]
    if sphere:
        steps[1] = np.arange(lattice_axes[1].nodes)
        centers = [
            np.resize(lattice_axes[1].node_indices, -(-len(lattice_axes[1].node_indices) // WIDTH) * WIDTH) * (i == 1)
            for i in range(len(lattice_axes))
        ]

    def compute_coordinates(positions: Sequence[np.ndarray]) -> tuple[Floats, ...]:
        columns = [
            np.ravel(position) * lattice_axis.step
            for position, lattice_axis in zip(positions, lattice_axes, strict=True)
        ]
        if sphere:
            columns[1] += lattice_axes[1].origin
        return convert_to_cartesian(columns, sphere)

    nodes = np.meshgrid(*steps, indexing="ij")
    index = index_sites(Table(tuple(c[None, None] for c in compute_coordinates(nodes))), smoother.metric)
    targets = np.stack(compute_coordinates(centers)).reshape(smoother.metric.axis_count, -1, WIDTH)
    lists = list_neighbors(index.tree, targets, np.full(targets[0].size, smoother.radius**2), smoother)
    offsets = strides @ np.reshape(nodes, (len(nodes), -1))[:, index.rows]
    offsets = offsets[lists.sites] - (centers[1][:, None] * strides[1] if sphere else 0)
    return lists._replace(sites=offsets).sort_entries(
        offsets, lists.entry_mask & (lists.columns[..., WEIGHT] > NEGLIGIBLE_WEIGHT)
    )


def _interpolate_axis(values: Floats, lattice_axis: LatticeAxis, nodes: Integers, axis: int) -> Floats:
    below, above = (
        np.searchsorted(nodes, ends) for ends in (np.floor(lattice_axis.targets), np.ceil(lattice_axis.targets))
    )
    lower = values if np.array_equal(below, np.arange(values.shape[axis])) else values.take(below, axis)
    if (below == above).all():
        return lower
    return lower + (values.take(above, axis) - lower) * (lattice_axis.targets % 1).reshape(-1, *[1] * (-1 - axis))


def _apply_stencils(
    bins: Floats, lattice_axes: Sequence[LatticeAxis], smoother: Smoother, starts: Integers, out: Floats
) -> None:
    """Fill (slices, rows, nodes) with the local polynomials along the rows that begin at `starts`."""
    lists, width = (
        _build_stencils(lattice_axes, smoother),
        -(-out.shape[2] // (VECTOR_SPAN * WIDTH)) * VECTOR_SPAN * WIDTH,
    )
    list_indices = np.arange(len(starts)) % (len(lattice_axes[1].node_indices) if smoother.metric.sphere else 1)
    offsets = lists.sites[lists.entry_mask]
    before, after = offsets.min(initial=0), offsets.max(initial=0) + width

    def run_job(job_slices: tuple[int, slice]) -> None:
        slice_index, row_slice = job_slices
        low, high = starts[row_slice][0] + before, starts[row_slice][-1] + after
        weights, means = np.zeros((2, high - low))
        _compute_node_means(as_readonly_floats(bins[slice_index, low:high]), weights, means)
        moments = compute_listed_moments(
            lists, list_indices[row_slice], starts[row_slice] - low, width, means, weights, smoother
        )
        assert moments is not None
        out[slice_index, row_slice] = solve_moments(moments, smoother.design_blocks).reshape(-1, width)[
            :, : out.shape[2]
        ]

    # A job's nodes stay in cache, unless the stencil's halo would then dominate the job.
    min_rows = (1 << 16) // (width * smoother.moment_count) + 1
    rows = int(np.clip(2 * (after - before) // lattice_axes[0].nodes, min_rows, 16 * min_rows))
    run_jobs(
        run_job,
        [(slice_index, row_slice) for slice_index in range(len(bins)) for row_slice in split_range(len(starts), rows)],
    )


@compile_inline
def _convolve_row(source: Floats, start: int, offsets: Integers, factors: Floats, out: Floats) -> None:
    """Set ``out[i] = sum(factors * source[start + offsets + i])``. `out` has at least `WIDTH` elements."""
    for first in range(0, len(out), WIDTH):
        position, total = min(first, len(out) - WIDTH), splat(0.0)
        for tap in range(len(offsets)):
            total += factors[tap] * load_flat(source, start + offsets[tap] + position)
        store_flat(out, position, total)


@compile_loop
def _convolve_rows(
    bins: Floats,
    starts: Integers,
    across: tuple[Integers, Floats],
    along: tuple[Integers, Floats],
    row: Floats,
    sums: Floats,
    out: Floats,
) -> None:
    """Fill `out` with weighted means. `bins`, `row` and `sums` interleave weights and weighted sums."""
    for position, start in enumerate(starts):
        _convolve_row(bins, start, across[0], across[1], row[: len(row) - WIDTH])
        _convolve_row(row, -along[0][0], along[0], along[1], sums)
        for node in range(out.shape[1]):
            out[position, node] = sums[2 * node + 1] / sums[2 * node]


def _apply_separable_kernel(
    bins: Floats, lattice_axes: Sequence[LatticeAxis], smoother: Smoother, starts: Integers, out: Floats
) -> None:
    """Compute the same result as `_apply_stencils` for a planar Gaussian mean, one axis at a time."""
    taps, stride = [], 2
    for lattice_axis, scale in zip(lattice_axes, smoother.metric.scale, strict=True):
        steps = np.arange(-lattice_axis.margin, lattice_axis.margin + 1)
        factors = np.exp(-0.5 * (steps * lattice_axis.step * scale / smoother.radius) ** 2)
        taps.append((stride * steps[factors > NEGLIGIBLE_WEIGHT], factors[factors > NEGLIGIBLE_WEIGHT]))
        stride *= lattice_axis.nodes
    across = np.zeros(1, np.int64), np.ones(1)
    for offsets, factors in taps[1:]:
        across = np.add.outer(across[0], offsets).ravel(), np.outer(across[1], factors).ravel()
    along, width = taps[0], 2 * out.shape[2]

    def run_job(job_slices: tuple[int, slice]) -> None:
        slice_index, row_slice = job_slices
        workspace = np.zeros(width - 2 * along[0][0] + WIDTH), np.empty(max(width, WIDTH))
        _convolve_rows(
            as_readonly_floats(bins[slice_index]).ravel(),
            2 * starts[row_slice] + along[0][0],
            across,
            along,
            *workspace,
            out[slice_index, row_slice],
        )

    run_jobs(
        run_job,
        [
            (slice_index, row_slice)
            for slice_index in range(len(bins))
            for row_slice in split_range(len(starts), (1 << 18) // width)
        ],
    )


def smooth_lattice(bins: Floats, lattice_axes: Sequence[LatticeAxis], smoother: Smoother) -> Floats:
    """Return the estimates on the grid, as (slices, ..., second axis, first axis)."""
    along = np.arange(lattice_axes[0].margin, lattice_axes[0].nodes - lattice_axes[0].margin)
    node_indices = [lattice_axis.node_indices for lattice_axis in lattice_axes[:0:-1]]
    starts = np.ravel(
        np.ravel_multi_index(
            np.ix_(*node_indices, along[:1]), [lattice_axis.nodes for lattice_axis in lattice_axes[::-1]]
        )
    )
    out = np.empty((len(bins), len(starts), len(along)))
    separable = smoother.kernel[0] == "gaussian" and not (smoother.degree or smoother.metric.sphere)
    (_apply_separable_kernel if separable else _apply_stencils)(bins, lattice_axes, smoother, starts, out)
    estimates = out.reshape(len(bins), *map(len, node_indices), len(along))
    for axis, (lattice_axis, nodes) in enumerate(zip(lattice_axes, [along, *node_indices[::-1]], strict=True), 1):
        estimates = _interpolate_axis(estimates, lattice_axis, nodes, -axis)
    return estimates
