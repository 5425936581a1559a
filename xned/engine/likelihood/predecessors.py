"""The nearest predecessors of selected sites in a random order.

The search is exhaustive. Terms are thinned, so it takes less time than building a tree for each trial metric.
"""

import numpy as np

from xned.engine.compiling import Floats, Integers, as_readonly_floats, compile_inline, compile_loop
from xned.engine.lanes import WIDTH, any_lane, extract_lane, load_flat, splat

_TIE_FACTOR = 1 - 1e-7  # squared distances within this factor are tied, and the earlier site is selected
_PAIRS_PER_CALL = 1 << 25  # about 10 ms, so that a KeyboardInterrupt is handled promptly


@compile_inline
def _insert_neighbor(neighbors: Integers, distances: Floats, start: int, stop: int, site: int, distance: float) -> None:
    """Insert `site` into the sorted ``neighbors[start:stop]``, unless ``neighbors[:start]`` contains it."""
    for column in range(start):
        if neighbors[column] == site:
            return
    column = stop - 1
    while column > start and distance < distances[column - 1] * _TIE_FACTOR:
        neighbors[column], distances[column] = neighbors[column - 1], distances[column - 1]
        column -= 1
    neighbors[column], distances[column] = site, distance


@compile_loop
def _search_predecessors(
    points: Floats, stride: int, sites: Integers, start: int, stop: int, neighbors: Integers, distances: Floats
) -> None:
    """`points` is a flattened (axes, stride) array whose rows are padded with at least `WIDTH` floats."""
    axis_count = len(points) // stride
    for term in range(len(sites)):
        site, threshold = sites[term], np.inf
        for column in range(start, stop):
            distances[column] = np.inf
        for first in range(0, site, WIDTH):
            squared = splat(0.0)
            for axis in range(axis_count):
                lag = load_flat(points, axis * stride + first) - points[axis * stride + site]
                squared += lag * lag
            if any_lane(squared < threshold):
                for offset in range(min(WIDTH, site - first)):
                    if extract_lane(squared, offset) < threshold:
                        _insert_neighbor(
                            neighbors[term], distances, start, stop, first + offset, extract_lane(squared, offset)
                        )
                        threshold = distances[stop - 1] * _TIE_FACTOR


def find_predecessors(points: Floats, sites: Integers, matrices: Floats, counts: tuple[int, ...]) -> Integers:
    """Return distinct predecessors of the ascending `sites`, as (sites, sum(counts)). Missing ones are -1 and last.

    `points` is (axes, all sites). ``counts[i]`` predecessors are the nearest by ``|matrices[i] @ lag|``.
    """
    neighbors = np.full((len(sites), sum(counts)), -1, np.int64)
    distances, stride, start = np.empty(sum(counts)), points.shape[1] + WIDTH, 0
    batch_size = max(_PAIRS_PER_CALL // stride, 1)
    for matrix, count in zip(matrices, counts, strict=True):
        padded = np.zeros((len(matrix), stride))
        padded[:, :-WIDTH] = matrix @ points
        for first in range(0, len(sites), batch_size):
            batch = slice(first, first + batch_size)
            inputs = as_readonly_floats(padded.ravel()), stride, sites[batch], start, start + count
            _search_predecessors(*inputs, neighbors[batch], distances)
        start += count
    return neighbors
