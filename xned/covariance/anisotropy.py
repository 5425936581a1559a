"""Geometric anisotropy, and the linear map that turns coordinate differences into isotropic lags."""

from typing import NamedTuple

import numpy as np

from xned.engine.compiling import Floats
from xned.engine.metric import Metric, compute_unit_vectors
from xned.engine.table import Table

type Plane = tuple[int, int]  # the indices of the eastward and northward axes, off the sphere

# North points in nearly one direction at all sites whose mean unit vector is at least this long.
_MIN_REGIONAL_RESULTANT = 0.8


class Anisotropy(NamedTuple):
    """The range is longest along `azimuth`, and `ratio` times that across it.

    The azimuth is in degrees clockwise from north. On the sphere both hold at `centre`, a (longitude, latitude),
    which by default is the centroid of the sites.
    """

    ratio: float
    azimuth: float
    centre: tuple[float, float] | None = None


def convert_to_lon_lat(vector: Floats) -> tuple[float, float]:
    """The longitude and latitude that `vector`, of any length, points at."""
    x, y, z = vector
    return float(np.degrees(np.arctan2(y, x))), float(np.degrees(np.arctan2(z, np.hypot(x, y))))


def find_regional_centre(sample: Table) -> tuple[float, float] | None:
    """The centroid of sites on the sphere; None if they are too widespread to share an azimuth."""
    is_valid = np.broadcast_to(sample.compute_valid_mask().any(axis=0), sample.shape[1:])
    resultant = np.array([np.broadcast_to(x[0], is_valid.shape)[is_valid].sum() for x in sample.coordinates[:3]])
    is_regional = np.linalg.norm(resultant) > _MIN_REGIONAL_RESULTANT * is_valid.sum()
    return convert_to_lon_lat(resultant) if is_regional else None


def compute_tangent_basis(centre: tuple[float, float]) -> Floats:
    """East and north at `centre`, as the rows of a (2, 3) array."""
    lon, lat = centre
    return compute_unit_vectors(np.array([lon + 90, lon + 180]), np.array([0, 90 - lat])).T


def compute_scaling_matrix(metric: Metric, anisotropy: Anisotropy | None, plane: Plane | None) -> Floats:
    """An (axes, axes) matrix. A linear map keeps every covariance family valid, also on the sphere."""
    if anisotropy is None:
        return np.diag(metric.scale)
    ratio, azimuth, centre = anisotropy
    minor_axis = np.zeros(metric.axis_count)
    direction = np.array([np.cos(np.radians(azimuth)), -np.sin(np.radians(azimuth))])
    if metric.sphere and centre:
        minor_axis[:3] = direction @ compute_tangent_basis(centre)
    else:
        minor_axis[list(plane or (0, 1))] = direction
    return (np.eye(metric.axis_count) + (1 / ratio - 1) * np.outer(minor_axis, minor_axis)) * metric.scale
