"""One predictor, or a lon/lat pair: the conversion of its labels to floats, and of lengths to its unit."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from math import pi
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xned.engine.metric import EARTH_RADIUS_KM
from xned.errors import InputError
from xned.labelled.lengths import SECOND, Length
from xned.labelled.numbers import check_value_range, map_elementwise, read_floats
from xned.labelled.times import TimeReference
from xned.labelled.units import Unit, strip_unit

KM, DEGREE, DAY = Unit("km"), Unit("degree"), Unit("day")
KM_PER_DEGREE = EARTH_RADIUS_KM * pi / 180
_MAX_LONGITUDE = 900  # admits two extra revolutions of an unwrapped track, but not the sentinel -999
_MAX_PREDICTOR = 1e100  # sums of squared distances must not overflow float64
_COPIED_ATTRIBUTES = ("long_name", "standard_name", "axis", "positive", "calendar", "units_metadata")
_PANDAS_DURATIONS = {"S": SECOND, "H": Unit("hour"), "W": Unit("week")}  # elsewhere siemens, henry and watt
_DATE_NAME = re.compile(r"date|time|day|month|ymd|yyyy|^t$", re.IGNORECASE)
_DATE_FORMATS = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


@dataclass(frozen=True, eq=False)
class Axis:
    """A numeric predictor. Its floats and lengths are in `unit`."""

    names: tuple[str, ...]
    attrs: tuple[dict[str, Any], ...]  # for the coordinates of results
    unit: Unit
    dtypes: tuple[object, ...] = field(default=(), kw_only=True)  # of the coordinates as the caller gave them

    @property
    def key(self) -> str | tuple[str, ...]:
        """The key of this axis in a mapping of lengths."""
        return self.names if len(self.names) > 1 else self.names[0]

    @property
    def reporting_scale(self) -> tuple[float, Unit]:
        """The factor and unit with which lengths are reported."""
        return 1.0, self.unit.get_difference_unit()

    def to_floats(self, variables: Sequence[xr.Variable], argument: str) -> list[xr.Variable]:
        """Convert `variables`, one for each of `names`, to validated floats in this axis's unit and direction."""
        subject, attrs = f"{argument}: {self.key!r}", self.attrs[0]
        variable = _add_default_attrs(variables[0], {"units_metadata": attrs.get("units_metadata")})
        floats = read_floats(variable, subject, self.unit)[0]
        message = f"{subject} holds {{value}}, beyond ±{_MAX_PREDICTOR:g}. Replace fill values with NaN, or rescale it."
        floats = check_value_range(floats, -_MAX_PREDICTOR, _MAX_PREDICTOR, message)
        if argument not in ("targets", "region") and self._may_encode_dates():
            floats = xr.Variable(floats.dims, map_elementwise(_check_not_encoded_dates, floats.data, subject))
        directions = {str(source.get("positive")).strip().lower() for source in (attrs, variable.attrs)}
        return [-floats if directions == {"up", "down"} else floats]

    def _may_encode_dates(self) -> bool:
        if self.unit.is_specified:
            return bool(re.search("yymm|%y%m", str(self.unit.label), re.IGNORECASE))
        return bool(_DATE_NAME.search(self.names[0]))

    def to_labels(self, floats: np.ndarray) -> np.ndarray | pd.DatetimeIndex:
        """Invert `floats`."""
        return floats

    def convert_length(self, length: Length) -> float | None:
        """Convert `length` to the unit of the floats, or return None if it does not apply to this axis."""
        are_declared = length.unit.is_declared and self.unit.is_declared
        if conversion := are_declared and length.unit.compute_conversion(self.unit.get_difference_unit()):
            return length.number * abs(conversion[0])  # the factor is negative for degrees west
        return None if length.unit.is_specified else length.number

    def describe_valid_lengths(self) -> str:
        """Describe the lengths that this axis accepts, for an error message."""
        if self.unit.is_specified:
            return f"{self.key!r} is in {self.unit.label!r}: give a length in a unit of that kind, or a bare number"
        return (
            f"{self.key!r} has no units: give a bare number, set its 'units' attribute, or for lon/lat pass sphere=True"
        )

    def compute_unit_ratio(self, other: Axis) -> float | None:
        """Return this axis's unit as a multiple of `other`'s, or None if they are incompatible."""
        if isinstance(self, Sphere) or isinstance(other, Sphere) or self.unit.is_specified != other.unit.is_specified:
            return None
        return other.convert_length(Length(1.0, self.unit.get_difference_unit()))


@dataclass(frozen=True, eq=False)
class Time(Axis):
    """Dates or durations. Floats and lengths are in seconds; lengths are reported in days."""

    time_reference: TimeReference

    @property
    def reporting_scale(self) -> tuple[float, Unit]:
        return 1 / 86400, DAY

    def to_floats(self, variables: Sequence[xr.Variable], argument: str) -> list[xr.Variable]:
        return [self.time_reference.to_seconds(variables[0], f"{argument}: {self.key!r}")]

    def to_labels(self, floats: np.ndarray) -> np.ndarray | pd.DatetimeIndex:
        return self.time_reference.from_seconds(floats)

    def convert_length(self, length: Length) -> float | None:
        unit = _PANDAS_DURATIONS.get(str(length.unit.label), length.unit)
        return super().convert_length(length._replace(unit=unit)) if unit.is_specified else None

    def describe_valid_lengths(self) -> str:
        return f"{self.key!r} is a time: give a duration such as '10 days'"


@dataclass(frozen=True, eq=False)
class Sphere(Axis):
    """Longitude and latitude. Floats are in degrees; lengths are in km along great circles."""

    angle_units: tuple[Unit, ...]  # the original units of the two coordinates

    def to_floats(self, variables: Sequence[xr.Variable], argument: str) -> list[xr.Variable]:
        degrees = []
        for variable, name, unit in zip(variables, self.names, self.angle_units, strict=True):
            if not strip_unit(variable)[1].is_specified:
                variable = _replace_unit(variable, unit)
            degrees.append(
                read_floats(variable, f"{argument}: {name!r}", DEGREE, is_longitude=name == self.names[0])[0]
            )
        longitude_message = (
            f"{argument}: the longitude {self.names[0]!r} reaches {{value}}, beyond ±{_MAX_LONGITUDE} degrees. Replace "
            "fill values with NaN, or wrap real longitudes with % 360; if the pair is not lon/lat, pass sphere=False."
        )
        latitude_message = (
            f"{argument}: the latitude {self.names[1]!r} reaches {{value}}, beyond 90 degrees. If it and "
            f"{self.names[0]!r} are swapped, swap them back; if they are not lon/lat, pass sphere=False."
        )
        return [
            check_value_range(degrees[0], -_MAX_LONGITUDE, _MAX_LONGITUDE, longitude_message),
            check_value_range(degrees[1], -90 - 1e-9, 90 + 1e-9, latitude_message),
        ]

    def convert_length(self, length: Length) -> float | None:
        if not length.unit.is_specified:
            return None
        if str(length.unit.label).lower() == "nm":  # on the sphere, nautical miles rather than nanometres
            length = length._replace(unit=Unit("nautical_mile"))
        to_degrees = length.unit.compute_conversion(DEGREE)
        return length.number * abs(to_degrees[0]) * KM_PER_DEGREE if to_degrees else super().convert_length(length)

    def describe_valid_lengths(self) -> str:
        return f"{self.key!r} lie on the sphere: give '50 km', or '2 deg' of arc"


def _check_not_encoded_dates(block: np.ndarray, subject: str) -> np.ndarray:
    """Raise InputError if every value reads as a date such as 20201231, whose differences are not durations."""
    if not (np.fmin.reduce(block, None, initial=np.inf) >= 1e5 and (is_present := ~np.isnan(block)).any()):
        return block
    first_text = f"{np.floor(block[is_present][0]):.0f}"
    date_format = _DATE_FORMATS.get(len(first_text))
    if date_format is None or not 1600 <= int(first_text[:4]) <= 2300:
        return block
    digits = np.unique(np.floor(block[is_present]))
    for values in digits[:100], digits:  # the short prefix rejects ordinary numbers quickly
        if pd.to_datetime([f"{value:.0f}" for value in values], format=date_format, errors="coerce").hasnans:
            return block
    raise InputError(
        f"{subject} holds dates encoded as numbers, such as {first_text}, whose differences are not durations. Convert "
        f"them with pandas.to_datetime(values, format={date_format!r}); if they are not dates, set a 'units' attribute."
    )


def _add_default_attrs(variable: xr.Variable, defaults: Mapping[Hashable, str | None]) -> xr.Variable:
    result = variable.copy(deep=False)
    result.attrs = {key: value for key, value in defaults.items() if value} | variable.attrs
    return result


def _replace_unit(variable: xr.Variable, unit: Unit) -> xr.Variable:
    attrs = variable.attrs | {"units": unit.label}
    return xr.Variable(variable.dims, strip_unit(variable)[0], attrs, variable.encoding)


def _build_result_attrs(variable: xr.Variable, unit: Unit) -> dict[str, str]:
    attrs = {key: variable.attrs[key] for key in _COPIED_ATTRIBUTES if isinstance(variable.attrs.get(key), str)}
    return attrs | ({"units": unit.attribute_value} if unit.attribute_value else {})


def build_single_axis(name: str, variable: xr.Variable) -> Axis:
    """Build the axis of one predictor."""
    if clock := TimeReference.from_variable(variable):
        attrs = _build_result_attrs(variable, Unit())
        attrs.pop("calendar", None)  # xarray writes the calendar of dates itself
        return Time((name,), (attrs,), SECOND, clock, dtypes=(variable.dtype,))
    unit = strip_unit(variable)[1]
    return Axis((name,), (_build_result_attrs(variable, unit),), unit, dtypes=(variable.dtype,))


def build_sphere_axis(names: tuple[str, str], variables: Sequence[xr.Variable]) -> Sphere:
    """Build the axis of a longitude and a latitude."""
    attrs = tuple(
        _build_result_attrs(variable, Unit(label))
        for variable, label in zip(variables, ("degrees_east", "degrees_north"), strict=True)
    )
    angles = tuple(strip_unit(variable)[1] for variable in variables)
    return Sphere(names, attrs, KM, angles, dtypes=tuple(variable.dtype for variable in variables))
