"""Widening of neighbour windows whose target lies in a gap between sites.

The nearest neighbours of such a target all lie on one side of it, so their fit extrapolates. A window with more
neighbours that surrounds the target interpolates instead. Beyond the sites no window surrounds the target, and the
bandwidth is unchanged. The bandwidth is continuous in the target, and independent of the values.
"""

from collections.abc import Callable

import numpy as np

from xned.engine.compiling import Floats, Integers
from xned.engine.lanes import WIDTH
from xned.engine.local.moments import Windows, compute_local_moments, find_windows
from xned.engine.local.one_sided import find_one_sided_targets
from xned.engine.local.smoother import GAP_NEIGHBOR_FACTORS, Smoother
from xned.engine.local.solve import GUARD_DISTANCE, solve_moments

# Mahalanobis distances of the target over which widening goes from none to full. It starts where the guard does.
_WIDENING_DISTANCES = (GUARD_DISTANCE, 1.1 * GUARD_DISTANCE)
# The same for accepting a wider window. At the end of sites whose weight decreases away from it, the distance is
# 1 or more (1 for exponential decay, 1.7 for none), so a smaller one indicates sites on both sides.
_SURROUNDED_DISTANCES = (0.8, 1.0)
# Observations times packets from which `find_one_sided_targets` repays its compilation.
_MIN_PROOF_SIZE = 1 << 18

type MomentFunction = Callable[[Windows], Floats]


def _compute_distances2(moments: Floats, smoother: Smoother) -> Floats:
    """Return each target's squared Mahalanobis distance from its window's centroid, as (packets, slices, WIDTH)."""
    distances2 = np.empty((*moments.shape[:2], WIDTH))
    solve_moments(moments, smoother.design_blocks, distances2=distances2)
    return distances2


def widen_across_gaps(
    windows: Windows,
    solved: tuple[Floats, Floats] | None = None,
    compute_moments: MomentFunction = compute_local_moments,
) -> Integers:
    """Increase ``windows.h2`` in place at targets in gaps, and return the indices of the packets that changed.

    `solved` holds the moments of these windows and the `distances2` from `solve_moments`, if the caller has them.
    """
    smoother = windows.smoother
    if not smoother.bridges_gaps:
        return np.empty(0, np.int64)
    if solved is None:
        moments = compute_moments(windows)
        solved = moments, _compute_distances2(moments, smoother)
    moments, distances2 = (array[:, : windows.h2.shape[1]] for array in solved)
    packets = np.flatnonzero((distances2 > GUARD_DISTANCE**2).any(axis=(1, 2)))
    if not len(packets):
        return packets
    unassigned = np.interp(np.sqrt(np.nan_to_num(distances2[packets])), _WIDENING_DISTANCES, (0, 1))
    if (index := windows.sample).values.size * len(packets) >= _MIN_PROOF_SIZE:
        missing_count = np.isnan(index.values[windows.batch_slice]).sum(axis=1).max() if index.gaps_differ else 0
        subset = windows.select_packets(packets)
        unassigned *= ~find_one_sided_targets(subset, moments[packets], distances2[packets], missing_count)[:, None]
    h2 = windows.h2[packets]
    increments = np.zeros_like(h2)
    for factor in GAP_NEIGHBOR_FACTORS:
        pending = np.flatnonzero(unassigned.any(axis=(1, 2)))
        if not len(pending):
            break
        subset = windows.select_packets(packets[pending])
        wider_smoother = smoother._replace(neighbors=factor * smoother.neighbors)
        wider = find_windows(subset.sample, subset.batch_slice, subset.points, subset.groups, wider_smoother)
        distances = np.sqrt(np.nan_to_num(_compute_distances2(compute_moments(wider), smoother)[:, : h2.shape[1]]))
        fractions = unassigned[pending] * np.interp(distances, _SURROUNDED_DISTANCES, (1, 0))
        increments[pending] += fractions * (wider.h2 - h2[pending])
        unassigned[pending] -= fractions
    windows.h2[packets] = h2 + increments
    return packets[increments.any(axis=(1, 2))]
