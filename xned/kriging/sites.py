"""A block's sites as the kriging loops take them: indexed in the search metric, without copies, and merged."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xned.covariance.anisotropy import Anisotropy, Plane, compute_scaling_matrix
from xned.covariance.replicates import find_originals, has_coincident_sites
from xned.engine.compiling import Floats
from xned.engine.kriging.neighborhoods import Search
from xned.engine.lanes import WIDTH
from xned.engine.local.smoother import Smoother
from xned.engine.metric import Metric
from xned.engine.search.index import Index, build_index
from xned.engine.table import Table, hash_rows

_PLANE_SECTOR_COUNT = 8
_ALIGNMENT_FACTOR = 5  # over the site count: the other axes' extent counts as this many spacings of aligned sites


def _drop_copies(table: Table, dimension_count: int) -> Table:
    """Replace the values of repeated records by NaN, as the likelihood omits them."""
    values = np.array(np.broadcast_to(table.values[0], table.shape))
    for group in range(table.shape[1]):
        points = np.array([np.broadcast_to(column, table.shape)[0, group] for column in table.coordinates], float)
        is_located = np.isfinite(points).all(axis=0)
        if is_located.any() and has_coincident_sites(points[:, is_located], dimension_count):
            for slice_values in values[:, group]:
                rows = np.flatnonzero(is_located & np.isfinite(slice_values))
                rows = rows[np.lexsort([*points[:, rows], slice_values[rows]])]
                if len(rows):
                    originals = find_originals(points[:, rows], slice_values[rows], dimension_count)
                    slice_values[np.delete(rows, originals)] = np.nan
    return table._replace(values=(values,))


def _compute_aligned_scale(table: Table, is_aligned: NDArray[np.bool_]) -> Floats:
    """Return scales under which the nearest sites are near along the aligned axes, and far apart along the others."""
    is_located = np.broadcast_to(Table(table.coordinates).compute_valid_mask()[0], table.shape[1:])
    if not is_located.any():
        return np.ones(len(is_aligned))
    variances = np.array(
        [np.broadcast_to(column[0], is_located.shape)[is_located].var() for column in table.coordinates]
    )
    aligned, others = variances[is_aligned].sum(), variances[~is_aligned].sum()
    ratio = (
        np.sqrt(aligned / others) * _ALIGNMENT_FACTOR * len(is_located) / is_located.sum() if aligned * others else 1.0
    )
    return np.where(is_aligned, 1.0, min(2.0 ** np.round(np.log2(ratio)), 1.0))  # rounded, so that all blocks agree


class IndexedSites(NamedTuple):
    tree_index: Index  # its points are the search coordinates, the original ones, the covariates and any fold
    aligned_scales: list[Floats]


@dataclass(frozen=True)
class SiteLayout:
    """Maps coordinates to a space in which the neighbors under a covariance model are nearest by Euclidean distance.

    The map is that of a smoother's metric, which may be known only when a lazy result is computed, and `anisotropy`.
    """

    anisotropy: Anisotropy | None
    plane: Plane | None
    drops_copies: bool
    aligned_axes: tuple[tuple[bool, ...], ...]  # for each further search, the axes along which sites must be near

    def transform_table(self, table: Table, metric: Metric) -> Table:
        """Return `table` with search coordinates. The original ones precede its covariates."""
        # Elementwise sums, unlike a matrix product, round a target and the site that it coincides with alike.
        coordinates = tuple(
            sum(factor * column for factor, column in zip(row, table.coordinates, strict=True) if factor)
            for row in compute_scaling_matrix(metric, self.anisotropy, self.plane)
        )
        return table._replace(coordinates=coordinates, covariates=(*table.coordinates, *table.covariates))

    def index_sites(self, table: Table, smoother: Smoother) -> IndexedSites:
        metric = smoother.metric
        table = _drop_copies(table, metric.dimension_count) if self.drops_copies else table
        table = self.transform_table(table, metric)
        index = build_index(table, Metric(np.ones(metric.axis_count), False))
        scales = [_compute_aligned_scale(table, np.array(is_aligned)) for is_aligned in self.aligned_axes]
        return IndexedSites(index if table.extras else merge_repeated_sites(index), scales)

    def build_searches(self, sites: IndexedSites, targets: Floats, metric: Metric, neighbor_count: int) -> list[Search]:
        """Return the searches for `targets` of shape (axes, packets, WIDTH), in the original coordinates."""
        ones, no_sectors = np.ones(metric.axis_count), np.empty((1, 0, metric.axis_count, WIDTH))
        if neighbor_count < _PLANE_SECTOR_COUNT:
            return [Search(neighbor_count, ones, no_sectors)]
        aligned = [Search(neighbor_count // 2, scale, no_sectors) for scale in sites.aligned_scales]
        return [Search(neighbor_count, ones, self._compute_directions(targets, metric)), *aligned]

    def _compute_directions(self, targets: Floats, metric: Metric) -> Floats:
        """Return the sectors' unit vectors in search coordinates, for `targets` of shape (axes, packets, WIDTH).

        Eight lie in the plane, and two along each other axis. The result is (packets or 1, sectors, axes, WIDTH).
        """
        axes = np.broadcast_to(np.eye(metric.axis_count)[..., None], (1, *[metric.axis_count] * 2, WIDTH))
        if metric.sphere:
            east, north = np.zeros((2, *targets.shape))
            longitudes = np.arctan2(targets[1], targets[0])
            east[:2] = -np.sin(longitudes), np.cos(longitudes)
            north[:3] = np.cross(targets[:3], east[:3], axis=0)
            matrix = compute_scaling_matrix(metric, self.anisotropy, self.plane)
            east, north = (matrix @ vector.transpose(1, 0, 2) for vector in (east, north))
            east /= np.linalg.norm(east, axis=1, keepdims=True)
            north -= east * (east * north).sum(axis=1, keepdims=True)
            north /= np.linalg.norm(north, axis=1, keepdims=True)
            plane_axes: tuple[int, ...] = (0, 1, 2)
        elif metric.axis_count > 1:
            plane_axes = self.plane or (0, 1)
            east, north = (axes[:, axis] for axis in plane_axes)
        else:
            return np.concatenate([axes, -axes], axis=1)
        angles = np.arange(_PLANE_SECTOR_COUNT) * 2 * np.pi / _PLANE_SECTOR_COUNT
        directions = [np.cos(angle) * east + np.sin(angle) * north for angle in angles]
        others = [
            sign * axes[:, axis] for axis in range(metric.axis_count) if axis not in plane_axes for sign in (1, -1)
        ]
        return np.ascontiguousarray(np.stack(np.broadcast_arrays(*directions, *others), axis=1))


def merge_repeated_sites(index: Index) -> Index:
    """Merge all observations of a site into its first row, weighted by `index.counts`."""
    tree, edges = index.tree, index.tree.edges
    keys = hash_rows([np.repeat(np.arange(len(edges) - 1), np.diff(edges)), *tree.points])
    if np.diff(np.sort(keys)).all():
        return index
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.r_[True, np.diff(tree.points[:, order]).any(axis=0) | (np.diff(keys[order]) != 0)])
    weights = np.where(np.isnan(index.values), 0.0, index.counts if len(index.counts) else 1.0)
    counts, totals = np.zeros((2, *weights.shape))
    counts[:, order[starts]] = np.add.reduceat(weights[:, order], starts, axis=1)
    totals[:, order[starts]] = np.add.reduceat((weights * np.nan_to_num(index.values))[:, order], starts, axis=1)
    return index._replace(values=totals / np.where(counts > 0, counts, np.nan), counts=counts)
