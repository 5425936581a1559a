"""Selection of the proxy route for wide windows, and their moments by that route."""

import numpy as np

from xned.engine.compiling import Floats
from xned.engine.local.moments import Windows, compute_local_moments
from xned.engine.local.proxies import compute_split_moments, plan_powers
from xned.engine.local.smoother import Smoother
from xned.engine.local.wide_line import split_line
from xned.engine.local.wide_surface import split_surface
from xned.engine.search.index import Index, Packets
from xned.engine.search.neighbors import LEAVE_NONE_OUT
from xned.engine.search.tree import START, STOP

# By the number of axes: the window size from which proxies are faster.
_MIN_WINDOW_SIZES = {1: 300, 2: 4000, 3: 12_000}
_MIN_PAIR_COUNT = 2e8  # of targets and sites; summing fewer is faster than compiling the proxy loops


def get_min_wide_size(smoother: Smoother) -> int:
    return _MIN_WINDOW_SIZES[min(smoother.metric.axis_count, 3)]


def estimate_window_size(index: Index, smoother: Smoother) -> float:
    """Estimate the median number of sites in a window, from the density of the tree's larger nodes."""
    tree, metric = index.tree, smoother.metric
    sizes = tree.nodes[:, STOP] - tree.nodes[:, START]
    node_size = get_min_wide_size(smoother)
    node_indices = np.flatnonzero((sizes >= node_size // 2) & (sizes <= 4 * node_size))
    if not (smoother.radius and len(node_indices)):
        return smoother.neighbors
    sides = np.sort(np.ptp(tree.boxes[node_indices], axis=2) * metric.scale)[:, -metric.dimension_count :]
    windows = np.prod(1.8 * smoother.radius / np.maximum(sides, 0.01 * smoother.radius), axis=1)
    return max(min(float(np.median(sizes[node_indices] * windows)), sizes[0]), smoother.neighbors)


def is_wide(index: Index, packets: Packets, smoother: Smoother) -> bool:
    groups, targets = packets.shape
    if (
        groups > 1
        or index.values.size * targets < _MIN_PAIR_COUNT
        or smoother.leave_out != LEAVE_NONE_OUT
        or smoother.robust
    ):
        return False
    if not plan_powers(smoother, smoother.radius):
        return False
    count = estimate_window_size(index, smoother)
    # Power sums are shared only if windows overlap many times over.
    overlap = count * targets / index.values.shape[1]
    return count >= get_min_wide_size(smoother) and overlap >= 100 and overlap * index.values.size >= _MIN_PAIR_COUNT


def _compute_slice_moments(windows: Windows) -> Floats:
    if not ((windows.h2 > 0).all() and (plan := plan_powers(windows.smoother, np.sqrt(windows.h2.max())))):
        return compute_local_moments(windows)
    orders, box_radius = plan
    split = (
        split_line(windows, orders)
        if windows.smoother.metric.axis_count == 1
        else split_surface(windows, orders, box_radius)
    )
    moments = compute_split_moments(windows, split, orders)
    if len(ill_conditioned := np.flatnonzero(np.isnan(moments[:, 0, 0, 0]))):
        moments[ill_conditioned] = compute_local_moments(windows.select_packets(ill_conditioned))
    return moments


def compute_wide_moments(windows: Windows) -> Floats:
    """Return the same result as `compute_local_moments`."""
    slice_indices = range(windows.batch_slice.start, windows.batch_slice.stop)
    h2 = np.broadcast_to(windows.h2, (len(windows.h2), len(slice_indices), windows.h2.shape[2]))
    slice_windows = (
        windows._replace(batch_slice=slice(slice_index, slice_index + 1), h2=h2[:, [position]].copy())
        for position, slice_index in enumerate(slice_indices)
    )
    return np.concatenate([_compute_slice_moments(single) for single in slice_windows], axis=1)
