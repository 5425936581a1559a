"""Conservative lengths and distances: every ambiguity of calendar, Earth shape or rounding widens a range."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from xned.bounds.amounts import is_unlimited
from xned.covariance.anisotropy import Anisotropy, compute_scaling_matrix
from xned.engine.compiling import Floats
from xned.engine.metric import EARTH_RADIUS_KM
from xned.errors import InputError
from xned.labelled.axes import DAY, DEGREE, Axis, Sphere, Time
from xned.labelled.lengths import Length, read_length
from xned.labelled.space import Space
from xned.labelled.units import Unit

# The minimum radius of curvature of WGS 84, along the meridian at the equator, rounded down.
_MIN_EARTH_RADIUS_KM = 6335.4
# The minimum and maximum number of days, over the CF calendars.
_MONTH_DAYS, _YEAR_DAYS = (28, 31), (360, 366)
_LONGEST_LOCAL_DAY = 25 / 24  # when daylight saving time ends
_MIN_RELATIVE_ERROR = 2 * np.finfo(float).eps  # unit conversion and scaling round even exact coordinates


def split_key(key: Hashable) -> tuple[Hashable, ...]:
    """Return the coordinate names in a key of a mapping of lengths."""
    return key if isinstance(key, tuple) else (key,)


def build_distance_space(length: object, argument: str = "length") -> Space:
    """Return a space with one axis in the unit of `length`, for calculations without data."""
    return Space((Axis(("distance",), ({},), read_length(length, argument).unit),))


def _get_calendar_days(unit: Unit) -> tuple[float, float] | None:
    """Return the minimum and maximum number of days in `unit`, if it is a multiple of a month or a year."""
    if not (month_count := unit.month_count):
        return None
    count, (shortest, longest) = (month_count, _MONTH_DAYS) if month_count % 12 else (month_count / 12, _YEAR_DAYS)
    return count * shortest, count * longest


def _has_daylight_saving(axis: Axis) -> bool:
    zone = axis.time_reference.time_zone if isinstance(axis, Time) else None
    return zone is not None and zone.utcoffset(None) is None  # only a fixed offset is known without a date


def _compute_max_length(axis: Axis, value: object, nominal: float) -> float:
    """Return the longest interpretation of `value`, whose `nominal` length is in the unit of `axis`."""
    if is_unlimited(value) or not (length := read_length(value, "length")).unit.is_specified:
        return nominal
    if isinstance(axis, Sphere):
        return nominal if length.unit.compute_conversion(DEGREE) else nominal * EARTH_RADIUS_KM / _MIN_EARTH_RADIUS_KM
    one_day = axis.convert_length(Length(1.0, DAY))
    length_days, axis_days = _get_calendar_days(length.unit), _get_calendar_days(axis.unit)
    if not one_day or (axis_days and length_days == axis_days):
        return nominal
    days = length.number * length_days[1] if length_days else nominal / one_day
    if days >= 1 - 1e-9 and _has_daylight_saving(axis):
        days *= _LONGEST_LOCAL_DAY
    return max(nominal, days / axis_days[0] if axis_days else days * one_day)


def measure_lengths(space: Space, length: object, argument: str, *, widen: bool) -> Floats:
    """Return `length` along each axis of `space`; with `widen`, its longest interpretation.

    In a mapping, an infinite length means that dependence does not decay along that axis.
    """
    if not isinstance(length, Mapping):
        lengths, by_name = space.read_lengths(length, argument), dict.fromkeys(space.names, length)
    else:
        by_name = {str(name): value for key, value in length.items() for name in split_key(key)}
        if by_name.keys() != set(space.names):
            expected_keys = [axis.key for axis in space.axes]
            raise InputError(f"{argument} has the keys {list(length)}. Give one length for each of {expected_keys}.")
        finite = {key: value for key, value in length.items() if not is_unlimited(value)}
        lengths = space.read_lengths(finite, argument, partial=True) if finite else np.full(len(space.axes), np.inf)
    if not widen:
        return lengths
    pairs = zip(space.axes, lengths, strict=True)
    return np.array([_compute_max_length(axis, by_name[axis.names[0]], nominal) for axis, nominal in pairs])


def measure_unit_distance(space: Space, argument: str, *, widen: bool) -> Floats:
    """Return, along each axis, the unit of the distances that the callable `argument` receives."""
    if not space.has_common_unit:
        raise InputError(
            f"{argument} is a function of one distance, but {space.names} have units of different kinds. Give "
            "xned.Geometric or xned.Algebraic with a mapping of lengths."
        )
    names = space.input_names or space.names
    first = 0 if space.sphere else space.names.index(names[0])
    factor, unit = space.axes[first].reporting_scale
    unit_sizes = space.get_scale_groups()[1]
    lengths = unit_sizes[first] / unit_sizes / factor
    if widen and unit.is_specified and (space.sphere or _has_daylight_saving(space.axes[first])):
        return lengths * _compute_max_length(space.axes[first], f"1 {unit.label}", lengths[first]) / lengths[first]
    return lengths


def _get_relative_error(axis: Axis) -> float:
    dtypes = [dtype for dtype in axis.dtypes if isinstance(dtype, np.dtype) and dtype.kind == "f"]
    return float(max([_MIN_RELATIVE_ERROR, *(np.finfo(dtype).eps for dtype in dtypes)]))


@dataclass(frozen=True, eq=False)
class DistanceMap:
    """A linear map from the engine's coordinates to Euclidean space, and the rounding error of those coordinates.

    On the sphere the mapped distance is the chord. No chord exceeds its arc, so every bound stays valid.
    """

    axis_scales: Floats  # for each axis of the space, without anisotropy
    matrix: Floats  # (mapped axes, engine axes)
    relative_errors: Floats  # for each engine axis
    absolute_errors: Floats

    @classmethod
    def from_lengths(cls, space: Space, lengths: Floats, anisotropy: Anisotropy | None = None) -> Self:
        """Build the map under which each of `lengths`, one for each axis of `space`, equals 1."""
        matrix = compute_scaling_matrix(space.build_metric(lengths), anisotropy, space.plane)
        relative_errors = np.array([_get_relative_error(axis) for axis in space.axes])
        absolute_errors = np.zeros(len(lengths))
        if space.sphere:
            # Half a unit in the last place of a longitude of 360 degrees is 2.2 epsilon in radians.
            absolute_errors = np.r_[[2 * relative_errors[0]] * 3, absolute_errors[1:]]
            relative_errors = np.r_[[_MIN_RELATIVE_ERROR] * 3, relative_errors[1:]]
        is_used = matrix.any(axis=1)
        return cls(1 / lengths, matrix[is_used] if is_used.any() else matrix[:1], relative_errors, absolute_errors)

    def compute_tolerance(self, magnitudes: Floats) -> Floats:
        """Return the maximum rounding error of a mapped distance, given (engine axes, windows) maximum magnitudes."""
        errors = self.relative_errors[:, None] * magnitudes + self.absolute_errors[:, None]
        return 2 * np.linalg.norm(np.abs(self.matrix) @ errors, axis=0)
