"""Relative areas of grid cells on the sphere, inferred from the coordinates of their centers in degrees."""

import numpy as np

from xned.engine.compiling import Floats
from xned.engine.metric import compute_unit_vectors

_STEP_TOLERANCE = 0.1  # in steps; covers float32 rounding and the nearly regular Gaussian latitudes
_MIN_REGULAR_FRACTION = 0.75  # of spacings that equal the step, on a regular axis with omitted entries
_MAX_STEP_RATIO = 4.0  # a step this much longer than the opposite one crosses a seam or ends at a fill value
_MIN_ORIENTED_FRACTION = 0.95  # of a grid's cells that share one orientation; scattered sites give one half


def _compute_spacings(centers: Floats) -> Floats:
    """Return the differences of sorted `centers`; on a regular axis, omitted entries do not widen adjacent cells."""
    spacings = np.diff(centers)
    step = np.median(spacings)
    multiples = np.round(spacings / step)
    is_regular = (
        np.abs(spacings / step - multiples).max() < _STEP_TOLERANCE
        and np.mean(multiples == 1) >= _MIN_REGULAR_FRACTION
        and not ((multiples[1:] == multiples[:-1]) & (multiples[1:] > 1)).any()  # a coarser section of the axis
    )
    return np.where(multiples > 1, step, spacings) if is_regular else spacings


def _distribute_sizes(sizes: Floats, centers: Floats, coordinates: Floats) -> Floats:
    """Map the `sizes` at sorted `centers` to `coordinates`. Duplicates, such as a cyclic point, split their cell."""
    indices, is_valid = np.searchsorted(centers, coordinates).clip(None, len(centers) - 1), np.isfinite(coordinates)
    return np.where(is_valid, (sizes / np.bincount(indices[is_valid]))[indices], np.nan)


def compute_band_areas(lat: Floats) -> Floats:
    """Return the relative area of the band around each latitude, with edges midway between adjacent latitudes."""
    centers = np.unique(lat[np.isfinite(lat)])
    if len(centers) < 2:
        return np.ones(len(lat))
    spacings = _compute_spacings(centers)
    south, north = centers - np.r_[spacings[0], spacings] / 2, centers + np.r_[spacings, spacings[-1]] / 2
    # An outer band extends to the pole if no further row would fit before it.
    if centers[0] + 90 < (1 - _STEP_TOLERANCE) * spacings[0]:
        south[0] = -90
    if 90 - centers[-1] < (1 - _STEP_TOLERANCE) * spacings[-1]:
        north[-1] = 90
    return _distribute_sizes(np.sin(np.radians(north)) - np.sin(np.radians(south)), centers, lat)


def compute_longitude_widths(lon: Floats) -> Floats:
    """Return the width in degrees of the cell around each longitude, in any order and convention."""
    lon = np.round(lon % 360, 9) % 360
    centers = np.unique(lon[np.isfinite(lon)])
    if len(centers) < 2:
        return np.ones(len(lon))
    # The axis starts after the widest spacing, which is the exterior of a regional grid.
    cyclic_spacings = np.diff(centers, append=centers[0] + 360)
    start = (np.argmax(cyclic_spacings) + 1) % len(centers)
    spacings = _compute_spacings((np.roll(centers, -start) - centers[start]) % 360)
    west, east = spacings[0], spacings[-1]
    if cyclic_spacings.max() < 1.5 * max(west, east):  # a global grid has no exterior
        west = east = cyclic_spacings.max()
    widths = (np.r_[west, spacings] + np.r_[spacings, east]) / 2
    return _distribute_sizes(np.roll(widths, start), centers, lon)


def _compute_tangents(vectors: Floats, axis: int) -> Floats:
    """Return the central differences of (3, rows, columns) `vectors`; one-sided next to an edge or a gap."""
    sides = np.stack([np.diff(vectors, axis=axis, prepend=np.nan), np.diff(vectors, axis=axis, append=np.nan)])
    lengths = np.linalg.norm(sides, axis=1, keepdims=True)
    lengths[lengths == 0] = np.nan
    is_valid = np.isfinite(lengths) & ~(lengths > _MAX_STEP_RATIO * lengths[::-1])
    side_count = is_valid.sum(axis=0)
    return np.where(is_valid, sides, 0).sum(axis=0) / np.where(side_count > 0, side_count, np.nan)


def compute_curvilinear_areas(lon: Floats, lat: Floats) -> Floats:
    """Return the cell areas for two-dimensional coordinates, or ones if they do not form a grid."""
    if (lon == lon[:1]).all() and (lat == lat[:, :1]).all():
        return np.outer(compute_band_areas(lat[:, 0]), compute_longitude_widths(lon[0]))
    if (lon == lon[:, :1]).all() and (lat == lat[:1]).all():
        return compute_curvilinear_areas(lon.T, lat.T).T
    vectors = compute_unit_vectors(lon, lat)
    normals = np.cross(_compute_tangents(vectors, 1), _compute_tangents(vectors, 2), axis=0)
    signed_areas = (normals * vectors).sum(axis=0)
    is_valid = np.abs(signed_areas) > 0
    orientation_count = max(np.count_nonzero(signed_areas > 0), np.count_nonzero(signed_areas < 0))
    site_count = np.count_nonzero(np.isfinite(lon + lat))
    if 2 * is_valid.sum() <= site_count or orientation_count < _MIN_ORIENTED_FRACTION * is_valid.sum():
        return np.ones(lon.shape)
    return np.where(is_valid, np.abs(signed_areas), np.median(np.abs(signed_areas[is_valid])))
