"""Nearest-neighbour search in high dimensions, by one matrix product for each block of targets."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xned.engine.compiling import Floats, Integers
from xned.engine.lanes import WIDTH
from xned.engine.threads import split_range

_ROUNDING_TOLERANCE = 1e-13  # error bound of a squared distance from a matrix product, relative to the squared norm
_CANCELLATION_THRESHOLD = 1e-5  # relative squared distance below which cancellation requires direct differences


class Neighbors(NamedTuple):
    """Each target's neighbours by ascending distance, padded to a multiple of `WIDTH` with infinite distances."""

    rows: Integers
    distances2: Floats

    def get_kth_distance2(self, count: int) -> Floats:
        """Return the squared distance to neighbour `count`, or to the last if there are fewer; 0 if there is none."""
        kth_distances2 = self.distances2[:, min(count, self.rows.shape[1]) - 1]
        if np.isfinite(kth_distances2).all():
            return kth_distances2
        leading = self.distances2[:, :count]
        return leading.max(axis=1, where=np.isfinite(leading), initial=0.0)


class Cloud(NamedTuple):
    points: Floats  # (rows, coordinates + 2): the last two columns are the squared norm and 1
    scores: Floats  # (rows, components): the regressors of a local linear fit
    function: Callable[[Floats, Floats], Floats] | None = None  # returns a non-Euclidean distance matrix

    @classmethod
    def from_coordinates(
        cls, coordinates: Floats, scores: Floats, function: Callable[..., Floats] | None = None
    ) -> Cloud:
        points = np.empty((len(coordinates), coordinates.shape[1] + 2))
        points[:, :-2], points[:, -2], points[:, -1] = coordinates, np.einsum("ij,ij->i", coordinates, coordinates), 1
        return cls(points, np.ascontiguousarray(scores), function)

    def select_points(self, rows: Integers | slice) -> Cloud:
        return self._replace(points=self.points[rows], scores=self.scores[rows])

    def split_targets(self, target_count: int) -> list[slice]:
        """Split the targets into blocks that fit in cache, with enough rows for an efficient matrix product."""
        return split_range(target_count, max((1 << 19) // len(self.points), 48))

    def compute_distance2_matrix(self, targets: Cloud) -> Floats:
        """Compute squared distances as (targets, rows), subject to rounding error."""
        if self.function:
            return self.function(targets.points[:, :-2], self.points[:, :-2]) ** 2
        return np.c_[-2 * targets.points[:, :-2], targets.points[:, :-3:-1]] @ self.points.T

    def bound_rounding_error(self, distances2: Floats) -> Floats:
        """Bound the rounding error of each row of `distances2`, whose targets are this cloud's points."""
        magnitudes = distances2.max(axis=1, initial=0) if self.function else self.points[:, -2]
        return _ROUNDING_TOLERANCE * magnitudes[:, None]

    def find_neighbors(
        self, targets: Cloud, distances2: Floats, count: int, radius2: float, support2: float
    ) -> Neighbors:
        """List at least the rows within ``support2 * max(radius2, count-th smallest of distances2)`` of each target."""
        target_count, row_count = distances2.shape
        limit = np.maximum(_bound_kth_smallest(distances2, count), radius2) if count else np.full(target_count, radius2)
        norms2 = targets.points[:, -2] * (self.function is None)
        limit = np.minimum((limit + _ROUNDING_TOLERANCE * norms2) * support2 + _ROUNDING_TOLERANCE * norms2, 1e300)
        flat_indices = np.flatnonzero(distances2 <= limit[:, None])
        counts = np.diff(np.searchsorted(flat_indices, row_count * np.arange(target_count + 1)))
        target_indices = np.repeat(np.arange(target_count), counts)
        pair_distances2, neighbor_rows = distances2.ravel()[flat_indices], flat_indices - row_count * target_indices
        inexact_pairs = np.flatnonzero(pair_distances2 < _CANCELLATION_THRESHOLD * norms2[target_indices])
        for span in split_range(len(inexact_pairs), (1 << 18) // self.points.shape[1]):
            differences = (
                self.points[neighbor_rows[inexact_pairs[span]], :-2]
                - targets.points[target_indices[inexact_pairs[span]], :-2]
            )
            pair_distances2[inexact_pairs[span]] = np.einsum("ij,ij->i", differences, differences)

        is_filled = np.arange(WIDTH * (counts.max() // WIDTH + 1)) < counts[:, None]
        neighbors = Neighbors(np.zeros(is_filled.shape, np.int64), np.full(is_filled.shape, np.inf))
        neighbors.rows[is_filled], neighbors.distances2[is_filled] = neighbor_rows, pair_distances2
        order = np.argsort(neighbors.distances2, axis=1) + is_filled.shape[1] * np.arange(target_count)[:, None]
        return Neighbors(neighbors.rows.take(order), neighbors.distances2.take(order))


def _bound_kth_smallest(distances2: Floats, count: int) -> Floats:
    """Bound each row's `count`-th smallest value from above, by partitioning only the minima of groups."""
    target_count, row_count = distances2.shape
    group_count = max(3 * count, 256)
    if (group_size := row_count // group_count) > 1:
        distances2 = (
            distances2[:, : group_size * group_count].reshape(target_count, group_size, group_count).min(axis=1)
        )
    return np.partition(distances2, min(count, row_count) - 1, axis=1)[:, min(count, row_count) - 1]
