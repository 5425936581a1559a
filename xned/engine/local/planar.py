"""The route for many sites in the plane and a window of fixed radius, which uses strips instead of a tree."""

import numpy as np

from xned.engine.compiling import Floats, Integers
from xned.engine.lanes import WIDTH
from xned.engine.local.fitting import map_target_blocks
from xned.engine.local.moments import Candidates, sum_candidate_moments
from xned.engine.local.smoother import Smoother
from xned.engine.local.solve import solve_moments
from xned.engine.local.wide import get_min_wide_size
from xned.engine.search.neighbors import LEAVE_NONE_OUT
from xned.engine.search.strips import StripIndex, build_strip_index, list_strip_runs, pack_strip_targets
from xned.engine.table import Table

_MIN_SITE_COUNT = 1 << 16  # with fewer, the gain does not repay compiling the route
_MAX_SITE_COUNT = 1 << 30  # cells and sites are numbered in 32 bits


def _compute_support_radii(smoother: Smoother) -> Floats:
    """Return the extent of a window along each axis, in coordinate units."""
    return smoother.radius * np.sqrt(smoother.kernel_parameters.support2) / smoother.metric.scale


def build_planar_index(sample: Table, smoother: Smoother) -> StripIndex | None:
    """Return `sample` as a StripIndex, or None if an Index is required or faster."""
    _, groups, rows = sample.shape
    if smoother.neighbors or smoother.metric.axis_count != 2 or groups > 1:
        return None
    if not _MIN_SITE_COUNT <= rows <= _MAX_SITE_COUNT:
        return None
    return build_strip_index(sample, _compute_support_radii(smoother), get_min_wide_size(smoother))


def fit_planar(index: StripIndex, targets: Table, smoother: Smoother, slopes: int = 0) -> Floats:
    """Return the same result as `fit_local_polynomial`."""
    radii = _compute_support_radii(smoother)
    # The index holds only sites that have a value in some slice.
    has_gaps = len(index.values) > 1 and bool(np.isnan(index.values.sum()))
    is_uniform = not has_gaps and not index.weights.size and smoother.leave_out == LEAVE_NONE_OUT

    def block_function(batch_slice: slice, points: Floats, groups: Integers) -> Floats:
        weights = index.weights[batch_slice] if len(index.weights) > 1 else index.weights
        runs, h2 = list_strip_runs(index, points, radii), np.full((len(groups), 1, WIDTH), smoother.radius**2)
        candidates = Candidates(index.points, index.values[batch_slice], weights, runs, is_uniform, has_gaps)
        moments = sum_candidate_moments(candidates, points, h2, smoother)
        out = solve_moments(moments, smoother.design_blocks, slopes)
        out[0] += index.level[batch_slice, None, None]
        return out

    packets = pack_strip_targets(index, targets, radii)
    cost = max(smoother.moment_count // 3, 1)  # these windows are quick to sum, so larger jobs spread the overhead
    return map_target_blocks(block_function, index, packets, 1 + slopes, cost)
