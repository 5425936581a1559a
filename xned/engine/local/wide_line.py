"""Wide windows on a line, where sorted sites make every window one run."""

from collections.abc import Callable

import numpy as np

from xned.engine.compiling import Floats, Integers, compile_variants
from xned.engine.lanes import WIDTH, allocate_stack, load, splat, store
from xned.engine.local.moments import Windows
from xned.engine.local.proxies import WindowSplit, add_powers, count_vectors, get_first_slice
from xned.engine.metric import TIE_TOLERANCE
from xned.engine.search.ordering import search_sorted

_MAX_GROUP_WIDTH = 0.4  # in bandwidths, of the targets that share an expansion centre


@compile_variants
def _build_sweep_loop(vectors: int) -> Callable[..., None]:
    slots = 2 * vectors

    def run_loop(
        x: Floats, values: Floats, priors: Floats, site_bounds: Integers, extents: Floats, split: WindowSplit
    ) -> None:
        """`site_bounds` indexes each packet's left and right interiors. `extents` holds their ends, then h."""
        sums, first = allocate_stack(slots), 0
        while first < len(site_bounds):
            last = first
            while last + 1 < len(site_bounds) and (
                extents[last + 1, 2] - extents[first, 1]
                <= _MAX_GROUP_WIDTH * min(extents[first, 4], extents[last + 1, 4])
                and site_bounds[last + 1, 0] <= site_bounds[first, 1]
                and site_bounds[first, 3] >= site_bounds[last + 1, 2]
            ):
                last += 1
            for side in range(2):
                low, high = extents[first, 0 if side == 0 else 1], extents[last, 2 if side == 0 else 3]
                center, half = 0.5 * (low + high), max(0.5 * (high - low), 1e-300)
                split.boxes[first : last + 1, side, 0, 0], split.boxes[first : last + 1, side, 0, 1] = center, half
                pivot = site_bounds[first, 1] if side == 0 else site_bounds[last, 2]  # in every packet's interior
                for upwards in (False, True):
                    cursor = pivot
                    for slot in range(slots):
                        sums[slot] = splat(0.0)
                    for step in range(last + 1 - first):
                        packet = first + step if upwards else last - step
                        end = site_bounds[packet, 2 * side + upwards]
                        for site in range(np.uint64(cursor if upwards else end), np.uint64(end if upwards else cursor)):
                            if values[site] == values[site]:
                                prior = priors[site] if len(priors) else 1.0
                                add_powers(sums, (x[site] - center) * (1 / half), 0.0, prior, values[site], 1, vectors)
                        cursor = end
                        for slot in range(slots):
                            sum_index = packet, side, slot // vectors, 0, slot % vectors
                            store(split.sums, sum_index, load(split.sums, sum_index) + sums[slot])
            first = last + 1

    return run_loop


def split_line(windows: Windows, orders: int) -> WindowSplit:
    """Split the windows. Sites and targets must be in ascending order, in one group."""
    x, t, count = windows.sample.tree.points[0], windows.points[0], len(windows.groups)
    h = np.sqrt(windows.h2[:, 0]) / windows.smoother.metric.scale[0]
    # Neither end of a window moves back as the target moves on, so the first and last lanes bound the others.
    (first, last), (first_h, last_h) = t[:, [0, -1]].T, h[:, [0, -1]].T
    tolerance = 4 * TIE_TOLERANCE * np.maximum(first_h, last_h) + 4 * np.spacing(np.abs(last) + last_h)
    left, right = (
        np.maximum.accumulate(last - last_h + tolerance),
        np.minimum.accumulate((first + first_h - tolerance)[::-1])[::-1],
    )
    start, stop = search_sorted(x, first - first_h - tolerance), search_sorted(x, last + last_h + tolerance, right=True)
    before, after = search_sorted(x, first), search_sorted(x, last, right=True)
    inner_start, inner_stop = np.minimum(search_sorted(x, left), before), np.maximum(search_sorted(x, right), after)

    runs = np.stack([start, inner_start, before, after, inner_stop, stop], axis=1).reshape(-1, 2)
    vectors = count_vectors(orders)
    split = WindowSplit(
        np.arange(count + 1) * 3, runs, np.empty((count, 2, 1, 2)), np.zeros((count, 2, 2, 1, vectors, WIDTH))
    )
    site_bounds = np.stack([inner_start, before, after, inner_stop], axis=1)
    extents = np.stack(
        [np.minimum(left, first), first, last, np.maximum(right, last), np.minimum(first_h, last_h)], axis=1
    )
    _build_sweep_loop(vectors)(x, *get_first_slice(windows), site_bounds, extents, split)
    return split
