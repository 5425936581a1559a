"""Periodic predictors. Each is embedded as a circle, so that distances wrap and covariance models stay valid.

The engine has one sphere. Where no horizontal position needs it, a periodic predictor is its equator, and distances are
arcs. Otherwise the circle is two planar columns, and distances are chords.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import tau

import xarray as xr

from xned.engine.metric import EARTH_RADIUS_KM
from xned.errors import InputError
from xned.labelled.axes import DEGREE, KM, Axis, Sphere, Time, build_single_axis
from xned.labelled.geographic import Equator
from xned.labelled.lengths import Length, read_length
from xned.labelled.units import Unit

_DAYS_PER_YEAR = {"360_day": 360.0, "noleap": 365.0, "365_day": 365.0, "all_leap": 366.0, "366_day": 366.0}
_MEAN_DAYS_PER_YEAR = 365.25
_COMPONENT_PERIODS = {"quarter": 4, "month": 12, "dayofweek": 7, "weekday": 7, "hour": 24, "minute": 60, "second": 60}


@dataclass(frozen=True, eq=False)
class Periodic(Axis):
    """A predictor that wraps. `base` reads it as if it did not, and `period` is in the unit of its floats."""

    base: Axis = field(kw_only=True)
    period: float = field(kw_only=True)
    site_values: xr.Variable = field(kw_only=True)  # the floats of `base`, which `grid` spans

    def compute_turns(self, variable: xr.Variable, argument: str) -> xr.Variable:
        """Return the phase as a fraction of the period."""
        return self.base.to_floats([variable], argument)[0] % self.period / self.period

    def describe_valid_lengths(self) -> str:
        return self.base.describe_valid_lengths()

    def compute_unit_ratio(self, other: Axis) -> float | None:
        return None


@dataclass(frozen=True, eq=False)
class PeriodicArc(Periodic, Equator):
    """A periodic predictor on the equator. Lengths are stored in km, and given and reported as those of `base`."""

    @property
    def reporting_scale(self) -> tuple[float, Unit]:
        factor, unit = self.base.reporting_scale
        return factor * self.period / (tau * EARTH_RADIUS_KM), unit

    def to_floats(self, variables: Sequence[xr.Variable], argument: str) -> list[xr.Variable]:
        longitude = 360 * self.compute_turns(variables[0], argument)
        return [longitude, xr.zeros_like(longitude)]

    def convert_length(self, length: Length) -> float | None:
        magnitude = self.base.convert_length(length)
        return magnitude and magnitude * tau * EARTH_RADIUS_KM / self.period


@dataclass(frozen=True, eq=False)
class PeriodicChord(Periodic):
    """The cosine or the sine column of a periodic predictor. The cosine has the predictor's name."""

    is_sine: bool = field(kw_only=True)

    @property
    def reporting_scale(self) -> tuple[float, Unit]:
        return self.base.reporting_scale

    def to_floats(self, variables: Sequence[xr.Variable], argument: str) -> list[xr.Variable]:
        function = xr.ufuncs.sin if self.is_sine else xr.ufuncs.cos
        return [function(tau * self.compute_turns(variables[0], argument)) * (self.period / tau)]

    def convert_length(self, length: Length) -> float | None:
        return self.base.convert_length(length)

    def compute_unit_ratio(self, other: Axis) -> float | None:
        return 1.0 if isinstance(other, PeriodicChord) and other.base is self.base else None


def _get_days_per_year(calendar: object) -> float:
    return _DAYS_PER_YEAR.get(str(calendar), _MEAN_DAYS_PER_YEAR)


def get_component_period(component: str, dates: xr.Variable) -> float | None:
    """Return the period of a date component such as "month"; None if it has none."""
    if component != "dayofyear":
        return _COMPONENT_PERIODS.get(component)
    axis = build_single_axis(component, dates)
    return _get_days_per_year(axis.time_reference.calendar if isinstance(axis, Time) else None)


def _read_period(axis: Axis, value: object) -> float:
    length = read_length(value, f"period[{axis.key!r}]")
    calendar = axis.time_reference.calendar if isinstance(axis, Time) else axis.attrs[0].get("calendar")
    if (period := axis.convert_length(length)) is None:
        raise InputError(f"period[{axis.key!r}]={value!r} does not fit. {axis.describe_valid_lengths()}.")
    return period * _get_days_per_year(calendar) / _MEAN_DAYS_PER_YEAR if length.unit.month_count else period


def build_periodic_axes(
    variables: Mapping[str, xr.Variable], periods: Mapping[str, object], *, can_use_sphere: bool
) -> list[Periodic]:
    """Return the axes of the predictors in `periods`. With `can_use_sphere`, the first is a `PeriodicArc`."""
    axes: list[Periodic] = []
    for name, value in periods.items():
        base = build_single_axis(name, variables[name])
        period, (site_values,) = _read_period(base, value), base.to_floats([variables[name]], "on")
        if can_use_sphere and not axes:
            axes.append(
                PeriodicArc((name,), base.attrs, KM, (DEGREE,), base=base, period=period, site_values=site_values)
            )
        else:
            axes += [
                PeriodicChord(
                    (key,), base.attrs, base.unit, base=base, period=period, site_values=site_values, is_sine=i
                )
                for key, i in ((name, False), (f"{name} (sine)", True))
            ]
    return axes


def get_base_axis(axis: Axis) -> Axis:
    """Return the axis that reads the predictor's labels."""
    return axis.base if isinstance(axis, Periodic) else axis


def is_geographic(axis: Axis) -> bool:
    """Test whether `axis` is a longitude, with or without a latitude."""
    return isinstance(axis, Sphere) and not isinstance(axis, Periodic)
