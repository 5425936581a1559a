"""The lattice of the binned approximation, and the linear binning of observations onto its nodes."""

import functools
import operator
from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from xned.engine.compiling import Floats, Integers, as_readonly_floats, compile_variants
from xned.engine.lanes import WIDTH, floor, get_lane_indices, load_flat, splat, where
from xned.engine.local.smoother import Smoother
from xned.engine.scatter import scatter_add
from xned.engine.table import Table
from xned.engine.threads import get_thread_count, run_jobs, split_range

_MAX_STEPS = {False: 1 / 4.9, True: 1 / 1.6}  # step, in bandwidths, for compact kernels and for the Gaussian
_MIN_STEP_FRACTIONS = {1: 1 / 40, 2: 1 / 3, 3: 1 / 2}  # of the maximum step, by dimension; a smaller step gains little
NEGLIGIBLE_WEIGHT = 1e-3  # a Gaussian weight, 3.7 bandwidths out
_MAX_NODE_COUNT = 1 << 24  # 256 MB of bins for each slice
_MAX_ROW_LENGTH = 1 << 21  # nodes along the first axis, which one uninterruptible call fits

type _Layout = tuple[tuple[float, ...], ...]


class LatticeAxis(NamedTuple):
    """A lattice along one axis."""

    origin: float
    step: float
    nodes: int
    margin: int  # nodes within a window's support on either side
    targets: Floats  # their positions, in steps from the origin

    @property
    def node_indices(self) -> Integers:
        """The indices of the nodes adjacent to a target."""
        return np.unique(np.r_[np.floor(self.targets), np.ceil(self.targets)]).astype(np.int64)


def _plan_axis(targets: Floats, max_step: float, min_step: float, support_radius: float) -> LatticeAxis:
    """Plan one axis. Nodes coincide with evenly spaced `targets`, unless those are closer than `min_step`."""
    low, span = targets.min(), np.ptp(targets)
    spacing = span / (len(targets) - 1) if span else max_step
    step = max(spacing / np.ceil(spacing / max_step - 1e-9), spacing * np.floor(min_step / spacing))
    if (
        len(targets) < 2
        or not np.isfinite(step)
        or not np.allclose(np.abs(np.diff(targets)), spacing, rtol=1e-6, atol=0)
    ):
        step = min_step
    margin, positions = int(np.ceil(support_radius / step)) + 1, (targets - low) / step
    positions = np.where(np.abs(positions - np.round(positions)) < 1e-3, np.round(positions), positions) + margin
    return LatticeAxis(low - margin * step, step, int(np.ceil(positions.max())) + margin + 1, margin, positions)


@np.errstate(all="ignore")
def plan_lattice(axes: Sequence[Floats], smoother: Smoother, rows: int) -> list[LatticeAxis] | None:
    """Plan a lattice for the grid on `axes` (lon and lat in degrees). Return None if the exact fit is faster."""
    metric, kernel = smoother.metric, smoother.kernel_parameters
    if kernel.is_compound or smoother.covariates or not smoother.radius or len(axes) not in _MIN_STEP_FRACTIONS:
        return None
    if not all(axis.size and np.isfinite(axis).all() for axis in axes):
        return None
    widths = smoother.radius / metric.scale[int(metric.sphere) :]
    support_radii = widths * np.sqrt(min(kernel.support2, -2 * np.log(NEGLIGIBLE_WEIGHT)))
    if metric.sphere:
        widths[:2], support_radii[:2], latitudes = (
            np.degrees(widths[:2]),
            np.degrees(support_radii[:2]),
            np.abs(axes[1]),
        )
        max_latitude = latitudes.max() + support_radii[1] + 2 * widths[1]
        if max_latitude > 88:  # the stencil would wrap around the pole
            return None
        support_radii[0] /= np.cos(np.radians(max_latitude))
        widths[0] /= np.cos(np.radians(latitudes.min()))
    steps = widths * _MAX_STEPS[smoother.kernel[0] == "gaussian"]
    min_node_counts = [
        (np.ptp(a) + 2 * support_radius) / step
        for a, support_radius, step in zip(axes, support_radii, steps, strict=True)
    ]
    if not np.prod(min_node_counts) <= _MAX_NODE_COUNT:  # NaN if the bandwidth overflows
        return None
    lattice_axes = [
        _plan_axis(a, step, step * _MIN_STEP_FRACTIONS[len(axes)], support_radius)
        for a, step, support_radius in zip(axes, steps, support_radii, strict=True)
    ]
    nodes = prod(lattice_axis.nodes for lattice_axis in lattice_axes)
    wraps = metric.sphere and support_radii[0] > 170
    return (
        lattice_axes
        if nodes <= min(_MAX_NODE_COUNT, 4 * rows) and lattice_axes[0].nodes <= _MAX_ROW_LENGTH and not wraps
        else None
    )


@compile_variants
def _build_bin_loop(axes: int, sphere: bool, weighted: bool) -> Callable[..., None]:
    def run_loop(
        first: Floats, second: Floats, third: Floats, values: Floats, priors: Floats, layout: _Layout, out: Floats
    ) -> None:
        """`layout` holds each axis's origin, inverse step, last node and stride, and then the first one's period.

        `out` is (nodes, 2). There are at least `WIDTH` rows.
        """
        (x0, per_x, last_x, _), (y0, per_y, last_y, y_stride), (z0, per_z, last_z, z_stride), (period, _, _, _) = layout
        for start in range(0, len(values), WIDTH):
            row = min(start, len(values) - WIDTH)
            a = (load_flat(first, row) - x0) * per_x
            b = (load_flat(second, row) - y0) * per_y if axes > 1 else splat(0.0)
            c = (load_flat(third, row) - z0) * per_z if axes > 2 else splat(0.0)
            value, weight = load_flat(values, row), load_flat(priors, row) if weighted else splat(1.0)
            usable = (b >= 0.0) & (b < last_y) & (c >= 0.0) & (c < last_z) & (value == value) & (weight > 0.0)
            usable &= get_lane_indices() >= start - row
            if sphere:
                a -= period * floor(a * (1 / period))
            for _ in range(int(last_x / period) + 1 if sphere else 1):  # a lattice may wrap around the globe
                inside = usable & (a >= 0.0) & (a < last_x)
                u, v, w = where(inside, a, 0.0), where(inside, b, 0.0), where(inside, c, 0.0)
                i, j, k, mass, y = floor(u), floor(v), floor(w), where(inside, weight, 0.0), where(inside, value, 0.0)
                for corner in range(1 << axes - 1):  # each is two nodes that are adjacent along the first axis
                    corner_weight = (
                        mass * (v - j if corner & 1 else 1.0 - (v - j)) * (w - k if corner & 2 else 1.0 - (w - k))
                    )
                    right, left = corner_weight * (u - i), corner_weight * (1.0 - (u - i))
                    node = i + (j + (corner & 1)) * y_stride + (k + (corner >> 1)) * z_stride
                    scatter_add(out, 2.0 * node, left, left * y, right, right * y)
                a += period

    return run_loop


def bin_linearly(sample: Table, lattice_axes: Sequence[LatticeAxis], sphere: bool) -> Floats:
    """Return each node's weight and weighted sum, as (slices, nodes, 2), the first axis varying fastest.

    `sample` has one group, and on the sphere holds longitudes and latitudes. The result is additive over chunks.
    """
    if sample.shape[2] < WIDTH:
        sample = sample.map_columns(lambda column: np.pad(column, [(0, 0), (0, 0), (0, WIDTH)], constant_values=np.nan))
    slices, _, rows = sample.shape
    strides = np.cumprod([1, *(lattice_axis.nodes for lattice_axis in lattice_axes)]).tolist()
    axis_layouts = [
        (r.origin, 1 / r.step, r.nodes - 1, stride) for r, stride in zip(lattice_axes, strides, strict=False)
    ]
    axis_layouts += [(0, 1, 1, 0)] * (3 - len(lattice_axes)) + [(360 / lattice_axes[0].step, 0, 0, 0)]
    layout, row_slices = (
        tuple(tuple(map(float, axis_layout)) for axis_layout in axis_layouts),
        split_range(rows, max(-(-rows * slices // get_thread_count()), 1 << 17)),
    )
    out = np.zeros((len(row_slices), slices, strides[-1], 2))

    def run_job(job_slices: tuple[int, int]) -> None:
        block_index, slice_index = job_slices
        row_block = sample.select_slices(slice(slice_index, slice_index + 1)).map_columns(
            lambda column: as_readonly_floats(column[0, 0, row_slices[block_index]])
        )
        data = (
            *(*row_block.coordinates, *row_block.values * 2)[:3],
            row_block.values[0],
            row_block.weights[0] if row_block.weights else as_readonly_floats([]),
        )
        _build_bin_loop(len(lattice_axes), sphere, bool(row_block.weights))(
            *data, layout, out[block_index, slice_index]
        )

    run_jobs(run_job, list(np.ndindex(out.shape[:2])))
    return functools.reduce(operator.iadd, out)
