"""Distances: Euclidean between scaled axes, and along great circles where the first three are a unit vector."""

from collections.abc import Sequence
from math import comb, prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from xned.engine.compiling import Floats, compile_inline, compile_loop
from xned.engine.elementary import evaluate_polynomial, sin_degrees
from xned.engine.lanes import WIDTH, Lanes, Stack, abs_lanes, any_lane, floor, load, maximum, splat, sqrt, store, where
from xned.engine.threads import run_jobs, split_range

EARTH_RADIUS_KM = 6371.0088

# Squared distances within this fraction of each other are ties: rounding must not decide between them.
TIE_TOLERANCE = 1e-9

# arc² / chord² as a series in chord², highest power first; exact to rounding for a short chord.
_ARC_SERIES = tuple(2 / (n * n * comb(2 * n, n)) for n in range(6, 0, -1))
_MAX_SERIES_CHORD2, _MAX_LOCAL_CHORD2 = 0.02, 4e-4


class Metric(NamedTuple):
    """`scale` multiplies the difference along each axis. On the sphere its first three are the radius."""

    scale: Floats
    sphere: bool

    @property
    def axis_count(self) -> int:
        return len(self.scale)

    @property
    def dimension_count(self) -> int:
        return self.axis_count - self.sphere


@compile_loop
def _convert_to_vectors(columns: Floats) -> None:
    """Replace the longitudes and latitudes in the first two columns by x, y and z, in place."""
    for row in range(columns.shape[1]):
        lon, lat = load(columns, (0, row)), load(columns, (1, row))
        lon -= 360.0 * floor(lon * (1 / 360) + 0.5)
        # Beyond 2**53 the reduction is inexact, and `sin_degrees` would overflow. NaN marks the row as a gap.
        lon, lat = where(abs_lanes(lon) <= 181.0, lon, np.nan), where(abs_lanes(lat) <= 181.0, lat, np.nan)
        colongitude, cos_lat = 90.0 - abs_lanes(lon), sin_degrees(90.0 - abs_lanes(lat))  # exactly zero at the poles
        folded_lon = where(colongitude < 0.0, where(lon < 0.0, -180.0, 180.0) - lon, lon)
        store(columns, (0, row), cos_lat * sin_degrees(colongitude))
        store(columns, (1, row), cos_lat * sin_degrees(folded_lon))
        store(columns, (2, row), sin_degrees(lat))


def compute_unit_vectors(lon: Floats, lat: Floats) -> Floats:
    """Convert degrees to an array of x, y and z. Longitudes that differ by 360 give the same vector."""
    shape = np.broadcast_shapes(np.shape(lon), np.shape(lat))
    count, flat = prod(shape), [np.broadcast_to(column, shape).reshape(-1) for column in (lon, lat)]
    vectors = np.empty((3, count))

    def convert_rows(rows: slice) -> None:
        size = rows.stop - rows.start
        columns = np.zeros((3, -(-size // WIDTH) * WIDTH))
        columns[0, :size], columns[1, :size] = flat[0][rows], flat[1][rows]
        _convert_to_vectors(columns.reshape(3, -1, WIDTH))
        vectors[:, rows] = columns[:, :size]

    run_jobs(convert_rows, split_range(count, 1 << 15))
    return vectors.reshape(3, *shape)


def convert_to_cartesian(coordinates: Sequence[Floats], sphere: bool) -> tuple[Floats, ...]:
    """Replace the leading longitude and latitude by a unit vector if `sphere` is true."""
    return (*compute_unit_vectors(*coordinates[:2]), *coordinates[2:]) if sphere else tuple(coordinates)


def convert_chord_to_arc(chord: Floats) -> Floats:
    """Convert chord lengths to great-circle distances, both in km."""
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(chord / (2 * EARTH_RADIUS_KM), 1))


def convert_arc_to_chord(arc: ArrayLike) -> Any:
    """Convert great-circle distances to chord lengths, both in km."""
    return 2 * EARTH_RADIUS_KM * np.sin(np.minimum(np.divide(arc, EARTH_RADIUS_KM), np.pi) / 2)


@compile_inline
def compute_squared_arc(chord2: Lanes) -> Lanes:
    """Convert squared chords of the unit sphere to squared angles."""
    factor = 1.0
    while any_lane(chord2 > _MAX_SERIES_CHORD2):  # halve the angle
        chord2 = chord2 / (2.0 + sqrt(maximum(4.0 - chord2, 0.0)))
        factor *= 4.0
    return evaluate_polynomial(_ARC_SERIES, chord2) * (chord2 * factor)


@compile_inline
def is_local(radius2: Lanes, scale: Floats) -> bool:
    """Return whether three terms of the arc series are exact to rounding within the squared radius `radius2`."""
    return not any_lane(radius2 > _MAX_LOCAL_CHORD2 * scale[0] * scale[0])


@compile_inline
def compute_squared_length(offset: Stack, scale: Floats, axes: int, sphere: bool, local: bool = False) -> Lanes:
    """Return the squared length of the unscaled `offset`. With `local`, long arcs are underestimated."""
    total = splat(0.0)
    if sphere:
        chord2 = offset[0] * offset[0] + offset[1] * offset[1] + offset[2] * offset[2]
        arc2 = chord2 * (1.0 + chord2 * (1 / 12 + chord2 * (1 / 90))) if local else compute_squared_arc(chord2)
        total = arc2 * (scale[0] * scale[0])
    for axis in range(3 * sphere, axes):
        step = offset[axis] * scale[axis]
        total += step * step
    return total


@compile_inline
def compute_tangent_frame(centre: Stack, radius: float) -> tuple[Lanes, ...]:
    """Return the east (x, y) and north (x, y, z) vectors at `centre`, times `radius`. A pole has longitude zero."""
    cos_lat = sqrt(centre[0] * centre[0] + centre[1] * centre[1])
    cos = where(cos_lat > 0.0, centre[0] / cos_lat, 1.0) * radius
    sin = where(cos_lat > 0.0, centre[1] / cos_lat, 0.0) * radius
    return 0.0 - sin, cos, 0.0 - centre[2] * cos, 0.0 - centre[2] * sin, cos_lat * radius
