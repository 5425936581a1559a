"""Exact sums over wide windows, at a cost that scales with their boundary instead of their interior.

Inside its support a polynomial kernel times the design is one polynomial. Sites that lie inside the windows of all
the targets in a packet therefore count only through their power sums, and a few proxy points with signed masses
have the same power sums. Only the sites near the windows' edges are visited one by one. Power sums are taken
about a nearby centre and are only ever added, so that neither an offset nor a distant outlier costs precision.
On the sphere they are those of stereographic coordinates, with enough further powers to follow its curvature.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xned.engine import kernels
from xned.engine.compiling import Floats, Integers, compile_inline, compile_variants
from xned.engine.lanes import (
    WIDTH,
    Lanes,
    Stack,
    allocate_stack,
    any_lane,
    extract_lane,
    floor,
    get_lane_indices,
    load,
    splat,
    store,
    where,
)
from xned.engine.local.moments import Windows, add_site, fill_design
from xned.engine.local.smoother import Smoother, count_terms
from xned.engine.metric import compute_squared_length, compute_tangent_frame, is_local

# The kernels' degrees in the distance. Odd ones are polynomials only on either side of a target on a line.
_POWERS = {
    kernels.UNIFORM: 0,
    kernels.TRIANGULAR: 1,
    kernels.EPANECHNIKOV: 2,
    kernels.BIWEIGHT: 4,
    kernels.TRIWEIGHT: 6,
    kernels.TRICUBE: 9,
}
_MAX_ORDERS = {1: 14, 2: 9}  # by dimension; a higher order loses precision outside the window
_MAX_TERM_COUNT = 6  # a larger system amplifies the proxies' rounding error too much
_SPHERE_ORDERS = (16, 24)
_MAX_VECTOR_COUNT = max(_SPHERE_ORDERS) // WIDTH
# On the sphere, each order beyond the plane's divides the error by this many radians over the box's half width.
_CONVERGENCE, _TOLERANCE = 3.0, 1e-11
_MIN_BOX_RADIUS, _MAX_BOX_RADIUS = 1.4, 2.0  # half widths, in bandwidths. A wide box serves more targets
_MIN_WEIGHT_FRACTION = 1e-2  # of the proxies' total weight; a window with less is summed site by site


class WindowSplit(NamedTuple):
    """The windows of consecutive packets, split into runs of sites and boxes summarised by power sums."""

    spans: Integers  # (packets + 1,): each packet's range in `runs`
    runs: Integers  # (any, 2)
    boxes: Floats  # (packets, sides, axes, 2): centres and half widths; on a line, the left side comes first
    sums: Floats  # (packets, sides, 2, 1 or orders, vectors, WIDTH): of weights, and of weights times values


def plan_powers(smoother: Smoother, bandwidth: float) -> tuple[int, float] | None:
    """Return the number of powers along each axis and the box radius for exact sums up to `bandwidth`, or None."""
    metric, kernel = smoother.metric, smoother.kernel_parameters
    power = _POWERS.get(kernel.shape)
    if power is None or kernel.is_compound or smoother.covariates or metric.dimension_count > (1 if power % 2 else 2):
        return None
    planar_orders = power + 2 * smoother.degree + 1
    if planar_orders > _MAX_ORDERS[metric.dimension_count] or smoother.term_count > _MAX_TERM_COUNT:
        return None
    if not metric.sphere:
        return planar_orders, _MAX_BOX_RADIUS
    for orders in _SPHERE_ORDERS:
        radians = _CONVERGENCE * _TOLERANCE ** (1 / (orders - planar_orders + 1))
        if (box_radius := radians * metric.scale[0] / (bandwidth + 1e-150)) >= _MIN_BOX_RADIUS:
            return orders, min(box_radius, _MAX_BOX_RADIUS)
    return None


def count_vectors(orders: int) -> int:
    return -(-orders // WIDTH)


@compile_inline
def _evaluate_basis(x: float, out: Stack, vectors: int) -> None:
    """Evaluate a basis of products of Chebyshev's T1, T2, T4 and so on, which is better conditioned than x**i."""
    t2 = 2 * x * x - 1
    t4 = 2 * t2 * t2 - 1
    t8 = 2 * t4 * t4 - 1
    low = get_lane_indices() - 4.0 * floor(0.25 * get_lane_indices())
    first = where(low > 1.5, t2, 1.0) * where((low == 1.0) | (low == 3.0), x, 1.0)
    for vector in range(vectors):
        start = vector * WIDTH
        high_factor = 1.0 if start < 8 else t8 if start < 16 else 2 * t8 * t8 - 1
        out[vector] = first * where(get_lane_indices() + start % 8 > 3.5, t4 * high_factor, high_factor)


@compile_inline
def add_powers(sums: Stack, x: float, y: float, weight: float, value: float, rows: int, vectors: int) -> None:
    """Add weight * x**i * y**j, and that times the value, with i along the lanes."""
    x_basis, y_basis = allocate_stack(_MAX_VECTOR_COUNT), allocate_stack(_MAX_VECTOR_COUNT)
    _evaluate_basis(x, x_basis, vectors)
    _evaluate_basis(y, y_basis, vectors)
    for row in range(rows):
        factor = weight * extract_lane(y_basis[row // WIDTH], row % WIDTH) if row else weight
        for vector in range(vectors):
            sums[row * vectors + vector] += x_basis[vector] * factor
            sums[(rows + row) * vectors + vector] += x_basis[vector] * (factor * value)


@functools.cache
def _compute_proxy_nodes(orders: int) -> tuple[Floats, Floats]:
    """Return the Chebyshev points, and the matrix whose row i holds their masses per unit of power sum i."""
    points = np.polynomial.chebyshev.chebpts1(orders)
    masses = np.zeros((orders, count_vectors(orders) * WIDTH))
    factors = np.polynomial.chebyshev.chebvander(points, 16)[:, None, 2 ** np.arange(5)]
    masses[:, :orders] = np.linalg.inv(np.prod(factors ** (np.arange(orders)[:, None] >> np.arange(5) & 1), axis=2))
    return points, masses.reshape(orders, -1, WIDTH)


@compile_inline
def _is_ill_conditioned(sums: Stack, total: float, h2: Lanes, axes: int, terms: int) -> bool:
    """Return whether a pivot of `sums` is too small for the proxies' rounding error. `sums` is overwritten."""
    min_pivot, ill_conditioned = splat(_MIN_WEIGHT_FRACTION * total), False
    for k in range(terms):
        if k in (1, 1 + axes, (axes + 1) * (axes + 2) // 2):  # the next power
            min_pivot *= 0.1 * h2
        pivot = sums[k * (k + 3) // 2]
        ill_conditioned |= any_lane(pivot < min_pivot)
        for a in range(k + 1, terms):
            for b in range(k + 1, a + 1):
                sums[a * (a + 1) // 2 + b] -= sums[a * (a + 1) // 2 + k] * sums[b * (b + 1) // 2 + k] / pivot
    return ill_conditioned


@compile_inline
def _compute_row_masses(sums: Floats, to_masses: Floats, row: int, orders: int, vectors: int, out: Floats) -> None:
    """Compute the masses of one row of proxies from the power sums `sums`."""
    for vector in range(vectors):
        power = splat(0.0)
        for j in range(len(sums)):
            power += load(sums, (j, vector)) * (to_masses[j, row // WIDTH, row % WIDTH] if len(sums) > 1 else 1.0)
        store(out, (vectors + vector,), power)
    for vector in range(vectors):
        mass = splat(0.0)
        for i in range(orders):
            mass += out[vectors + i // WIDTH, i % WIDTH] * load(to_masses, (i, vector))
        store(out, (vector,), mass)


@compile_inline
def _compute_proxy_offset(
    box: Floats, u: float, v: float, box_center: Stack, center: Stack, offset: Stack, axes: int
) -> None:
    """Compute the offset from each target to the point at the fractions `u` and `v` of the box's half widths."""
    if axes < 3:
        for axis in range(axes):
            offset[axis] = (box_center[axis] - center[axis]) + box[axis, 1] * (v if axis else u)
        return
    east_x, east_y, north_x, north_y, north_z = compute_tangent_frame(box_center, 1.0)
    u, v = u * box[0, 1], v * box[1, 1]
    radius2 = u * u + v * v
    projection_scale = 2 / (1 + radius2)
    offset[0] = (box_center[0] - center[0]) + projection_scale * (u * east_x + v * north_x - radius2 * box_center[0])
    offset[1] = (box_center[1] - center[1]) + projection_scale * (u * east_y + v * north_y - radius2 * box_center[1])
    offset[2] = (box_center[2] - center[2]) + projection_scale * (v * north_z - radius2 * box_center[2])


@compile_variants
def _build_proxy_loop(axes: int, degree: int, orders: int) -> Callable[..., None]:
    sphere, rows, vectors = axes == 3, orders if axes > 1 else 1, count_vectors(orders)
    terms = count_terms(axes - sphere, degree, 0)
    size = terms * (terms + 3) // 2

    def run_loop(
        split: WindowSplit,
        points: Floats,
        values: Floats,
        priors: Floats,
        targets: Floats,
        h2: Floats,
        scale: Floats,
        kernel: kernels.KernelParameters,
        nodes: Floats,
        to_masses: Floats,
        masses: Floats,
        out: Floats,
    ) -> None:
        center, box_center, offset, design, sums = (
            allocate_stack(axes),
            allocate_stack(axes),
            allocate_stack(axes),
            allocate_stack(terms),
            allocate_stack(size),
        )
        for packet in range(len(out)):
            for axis in range(axes):
                center[axis] = load(targets, (axis, packet))
            window = load(h2, (packet, 0))
            inverse_h2, local = 1.0 / window, sphere and is_local(window, scale)
            frame = compute_tangent_frame(center, scale[0]) if sphere else (window, window, window, window, window)
            for entry in range(size):
                sums[entry] = splat(0.0)
            for run in range(split.spans[packet], split.spans[packet + 1]):
                for site in range(np.uint64(split.runs[run, 0]), np.uint64(split.runs[run, 1])):
                    if values[site] == values[site]:
                        for axis in range(axes):
                            offset[axis] = points[axis, site] - center[axis]
                        u2 = compute_squared_length(offset, scale, axes, sphere, local) * inverse_h2
                        weight = kernels.evaluate_profile(u2, kernel.shape, kernel.edge) * (
                            priors[site] if len(priors) else 1.0
                        )
                        fill_design(design, offset, frame, scale, axes, sphere, degree, 0)
                        add_site(sums, 0, weight, design, weight * values[site], terms)
            total = 0.0
            for side in range(split.boxes.shape[1]):
                box, powers = split.boxes[packet, side], split.sums[packet, side]
                total += powers[0, 0, 0, 0]
                for axis in range(axes):
                    box_center[axis] = splat(box[axis, 0])
                for row in range(rows if powers[0, 0, 0, 0] else 0):
                    for kind in range(2):
                        _compute_row_masses(powers[kind], to_masses, row, orders, vectors, masses[kind])
                    for i in range(orders):
                        _compute_proxy_offset(box, nodes[i], nodes[row], box_center, center, offset, axes)
                        u2 = compute_squared_length(offset, scale, axes, sphere) * inverse_h2
                        weight = kernels.evaluate_extended_profile(
                            u2, offset[0] * (2.0 * side - 1.0) < 0.0, kernel.shape
                        )
                        fill_design(design, offset, frame, scale, axes, sphere, degree, 0)
                        mass, moment = masses[0, i // WIDTH, i % WIDTH], masses[1, i // WIDTH, i % WIDTH]
                        add_site(sums, 0, weight * mass, design, weight * moment, terms)
            for entry in range(size):
                store(out, (packet, 0, entry), sums[entry])
            if _is_ill_conditioned(sums, total, window, axes - sphere, terms):
                store(out, (packet, 0, 0), np.nan)

    return run_loop


def compute_split_moments(windows: Windows, split: WindowSplit, orders: int) -> Floats:
    """Return the moments of one slice. The first sum is NaN in packets that need `compute_local_moments`."""
    index, smoother = windows.sample, windows.smoother
    out = np.empty((len(windows.groups), 1, smoother.moment_count, WIDTH))
    sites = index.tree.points, *get_first_slice(windows)
    options = (
        smoother.metric.scale,
        smoother.kernel_parameters,
        *_compute_proxy_nodes(orders),
        np.empty((2, 2 * count_vectors(orders), WIDTH)),
    )
    _build_proxy_loop(smoother.metric.axis_count, smoother.degree, orders)(
        split, *sites, windows.points, windows.h2, *options, out
    )
    return out


def get_first_slice(windows: Windows) -> tuple[Floats, Floats]:
    """Return the values and any prior weights of the first slice of `windows`."""
    priors = windows.sample.select_prior_weights(windows.batch_slice)
    return windows.sample.values[windows.batch_slice][0], priors[0] if len(priors) else np.empty(0)
