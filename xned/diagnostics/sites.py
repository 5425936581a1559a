"""The geometry of sites in Euclidean space: neighbour distances, and covers by a few thin strips."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xned.engine.compiling import Floats, Integers
from xned.engine.local.fitting import compute_bandwidths
from xned.engine.local.smoother import Smoother
from xned.engine.metric import Metric
from xned.engine.search.index import build_index
from xned.engine.table import Table

_MAX_STRIP_COUNT = 6  # more parallel lines than this count as a filled region
_MAX_WIDTH_RATIO = 0.25  # the total width of thin strips, as a fraction of their length

# These bound the cost of the k-subspaces fit at any sample size.
_MAX_FITTED_SITES, _START_COUNT, _MAX_ITERATIONS = 1500, 8, 15


class Strips(NamedTuple):
    """Boxes that together contain every site. Sites that fill their region have one, without thin sides."""

    dimension: int  # the number of long sides
    score: float  # the total width over the length; for a filled region, the minimum over all covers
    labels: Integers  # each site's strip
    sides: Floats  # (strips, axes): the long sides, then the thin ones

    @property
    def width(self) -> float:
        """The longest thin side; NaN if there is none."""
        thin_sides = self.sides[:, self.dimension :]
        return float(thin_sides.max()) if thin_sides.size else np.nan


def compute_neighbor_distances(points: Floats, metric: Metric, k: int) -> Floats:
    """Return the distance from each of (axes, sites) to its k-th nearest other site, which may coincide with it."""
    table = Table(tuple(points[:, None, None]), values=(np.zeros((1, 1, points.shape[1])),))
    return compute_bandwidths(build_index(table, metric), table, Smoother(metric, neighbors=k + 1)).ravel()


def _compute_principal_axes(points: Floats, members: Floats) -> tuple[Floats, Floats]:
    """Return the center and the axes, longest first, of each (..., sites) subset of (axes, sites) `points`."""
    weights = members / np.maximum(members.sum(axis=-1, keepdims=True), 1)
    centers = weights @ points.T
    products = weights @ (points[:, None] * points).reshape(len(points) ** 2, -1).T
    scatter = products.reshape(*centers.shape, -1) - centers[..., None] * centers[..., None, :]
    return centers, np.linalg.eigh(scatter)[1][..., ::-1].swapaxes(-1, -2)


def _compute_squared_distances(points: Floats, centers: Floats, frames: Floats, dimension: int) -> Floats:
    """Return the squared distance from each point to each affine subspace, as (..., sites)."""
    normals = frames[..., dimension:, :]
    return ((normals @ points - normals @ centers[..., None]) ** 2).sum(axis=-2)


def _fit_subspaces(points: Floats, dimension: int, count: int) -> tuple[Floats, Floats]:
    """Fit `count` affine subspaces from each random start, by alternating assignment and PCA."""
    rng, site_count = np.random.default_rng(0), points.shape[1]
    seed_size = min(max(site_count // (4 * count), dimension + 2), site_count)
    min_distances, members = np.ones((_START_COUNT, site_count)), np.empty((_START_COUNT, count, site_count))
    for subspace in range(count):
        cumulative = np.cumsum(min_distances, axis=1)
        seeds = (cumulative < rng.random((_START_COUNT, 1)) * cumulative[:, -1:]).sum(axis=1)
        distances = ((points[:, seeds, None] - points[:, None]) ** 2).sum(axis=0)
        members[:, subspace] = distances <= np.partition(distances, seed_size - 1)[:, seed_size - 1, None]
        center, frame = _compute_principal_axes(points, members[:, subspace])
        subspace_distances = _compute_squared_distances(points, center, frame, dimension)
        min_distances = np.minimum(min_distances, subspace_distances) if subspace else subspace_distances
    for _ in range(_MAX_ITERATIONS):
        subspaces = _compute_principal_axes(points, members)
        nearest = _compute_squared_distances(points, *subspaces, dimension).argmin(axis=1)
        previous_members, members = members, 1.0 * (nearest[:, None] == np.arange(count)[:, None])
        if (previous_members == members).all():
            break
    return subspaces


def _build_strips(points: Floats, centers: Floats, frames: Floats, dimension: int, length: float) -> Strips:
    nearest = _compute_squared_distances(points, centers, frames, dimension).argmin(axis=0)
    used_indices = np.flatnonzero(np.bincount(nearest))
    sides = np.array([np.ptp(frames[subspace] @ points[:, nearest == subspace], axis=1) for subspace in used_indices])
    score = sides[:, dimension:].max(axis=1).sum() / length
    return Strips(dimension, score, np.searchsorted(used_indices, nearest), sides)


def _subsample_sites(points: Floats) -> Floats:
    order = np.lexsort(points.round(9))  # independent of the row order
    if len(order) > _MAX_FITTED_SITES:
        order = order[np.random.default_rng(0).choice(len(order), _MAX_FITTED_SITES, replace=False)]
    return points[:, order]


def _generate_covers(points: Floats, subsample: Floats, dimension: int, length: float) -> Iterator[Strips]:
    """Yield the best cover by 1, 2, ... subspaces of `dimension`. A cover that is not thin labels only `subsample`."""
    # A strip must contain several times the number of sites that define it, or any small sample would be thin.
    for count in range(1, min(max(subsample.shape[1] // (8 * dimension + 8), 1), _MAX_STRIP_COUNT) + 1):
        fits = zip(*_fit_subspaces(subsample, dimension, count), strict=True)
        best, fit = min(
            ((_build_strips(subsample, *fit, dimension, length), fit) for fit in fits), key=lambda pair: pair[0].score
        )
        yield _build_strips(points, *fit, dimension, length) if best.score <= _MAX_WIDTH_RATIO else best


def _has_merged_strips(points: Floats, strips: Strips) -> bool:
    """Return whether a strip has a wide lengthwise gap, and so consists of several."""
    for label in range(len(strips.sides)):
        strip_points = points[:, strips.labels == label]
        _, frame = _compute_principal_axes(strip_points, np.ones(strip_points.shape[1]))
        offsets = np.sort(frame[strips.dimension] @ strip_points)
        if np.diff(offsets).max(initial=0) > max(np.ptp(offsets) / 8, 1e-9):
            return True
    return False


def find_strips(points: Floats) -> Strips:
    """Find the fewest thin strips of the lowest dimension that contain all finite (axes, sites) `points`."""
    axis_count, site_count = points.shape
    labels = np.zeros(site_count, np.int64)
    points = points - points[:, :1]
    if not points.any():
        return Strips(0, 0.0, labels, np.zeros((1, axis_count)))
    points = points - points.mean(axis=1, keepdims=True)
    extents = np.sort(np.ptp(_compute_principal_axes(points, np.ones(site_count))[1] @ points, axis=1))[::-1]
    points, min_score = points / extents[0], np.nan
    subsample = _subsample_sites(points)
    for dimension in range(1, axis_count):
        best_strips = None
        for strips in _generate_covers(points, subsample, dimension, extents[dimension - 1] / extents[0]):
            min_score = np.fmin(min_score, strips.score)
            if strips.score <= (_MAX_WIDTH_RATIO if best_strips is None else best_strips.score / 2):
                best_strips = strips
                if not _has_merged_strips(points, best_strips):
                    break
        if best_strips is not None:
            return best_strips._replace(sides=best_strips.sides * extents[0])
    return Strips(axis_count, min_score, labels, extents[None])


def compute_site_geometry(points: Floats) -> tuple[float, Strips]:
    """Return the minimum Euclidean distance between two of (axes, sites) `points`, and their strips."""
    return float(compute_neighbor_distances(points, Metric(np.ones(len(points)), False), 1).min()), find_strips(points)
