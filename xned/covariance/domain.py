"""The sampled domain: which axes share a range, and coordinates in which each such group has unit extent."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xned.covariance.anisotropy import Plane, compute_tangent_basis, find_regional_centre
from xned.covariance.replicates import Replicate, hash_cells
from xned.engine.compiling import Floats
from xned.engine.metric import Metric
from xned.engine.table import Table

_MIN_RECURRENCE = 3  # mean observations at each distinct coordinate, as of the stations or days of a panel
_MIN_RELATIVE_EXTENT = 1e-12  # a smaller extent, relative to the coordinates, is rounding


class AxisGroup(NamedTuple):
    """Axes that share one range."""

    axes: tuple[int, ...]
    extent: float  # the side of a uniform box of the same variance, in the lengths of the metric
    spacing: float  # of the distinct coordinates if they were evenly spread, as a fraction of `extent`
    is_recurrent: bool


class Domain(NamedTuple):
    """On the sphere, the first three projected axes point east, north and up at `centre`."""

    metric: Metric
    groups: tuple[AxisGroup, ...]  # without the axes along which the sites do not vary
    projection: Floats  # (axes, axes): from the engine's coordinates to fractions of each group's extent
    plane: Plane | None  # the projected axes of the anisotropy, which belong to the first group
    centre: tuple[float, float] | None
    is_global: bool  # the sites share no azimuth, so the only anisotropy is zonal


def _list_group_axes(
    metric: Metric, plane: Plane | None, fit_axis_scales: bool, tied_axes: Sequence[tuple[int, ...]]
) -> list[tuple[int, ...]]:
    active = [axis for axis in range(metric.axis_count) if metric.scale[axis] > 0]
    if not fit_axis_scales:
        return [tuple(active)]
    horizontal = (0, 1, 2) if metric.sphere else plane or ()
    shared = [horizontal, *(axes for axes in tied_axes if set(axes).isdisjoint(horizontal))]
    groups = [tuple(axis for axis in axes if axis in active) for axes in shared]
    groups += [(axis,) for axis in active if not any(axis in axes for axes in shared)]
    return [axes for axes in groups if axes]


def measure_domain(
    replicates: Sequence[Replicate],
    metric: Metric,
    plane: Plane | None,
    fit_axis_scales: bool,
    tied_axes: Sequence[tuple[int, ...]] = (),
) -> Domain:
    """Describe the sites of `replicates`. Extents are measured within replicates, since no pair spans two."""
    projection, centre, is_global = np.diag(np.asarray(metric.scale, float)), None, False
    if not replicates:
        return Domain(metric, (), projection, None, None, False)
    points = np.hstack([replicate.points for replicate in replicates])
    if metric.sphere:
        centre = find_regional_centre(Table(tuple(points[:, None, None])))
        centre, is_global = centre or (0.0, 0.0), centre is None
        east, north = compute_tangent_basis(centre)
        projection[:3, :3] = np.array([east, north, np.cross(east, north)]) * metric.scale[0]
    variances = np.mean([replicate.points.var(axis=1) for replicate in replicates], axis=0) * metric.scale**2
    magnitudes = np.abs(points).max(axis=1) * metric.scale
    largest = max(replicates, key=lambda replicate: replicate.site_count)
    groups, reciprocal_extents = [], np.zeros(metric.axis_count)
    for axes in _list_group_axes(metric, plane, fit_axis_scales, tied_axes):
        rows, dimension_count = list(axes), len(axes) - (metric.sphere and 0 in axes)
        extent = float(np.sqrt(12 * variances[rows].sum() / dimension_count))
        if extent > _MIN_RELATIVE_EXTENT * magnitudes[rows].max():
            distinct_count = len(np.unique(hash_cells(largest.points[rows])))
            is_recurrent = largest.site_count >= _MIN_RECURRENCE * distinct_count
            groups.append(AxisGroup(axes, extent, distinct_count ** (-1 / dimension_count), is_recurrent))
            reciprocal_extents[rows] = 1 / extent
    plane = (0, 1) if metric.sphere else plane
    if not (plane and groups and set(plane) <= set(groups[0].axes)):
        plane = None
    return Domain(metric, tuple(groups), reciprocal_extents[:, None] * projection, plane, centre, is_global)
