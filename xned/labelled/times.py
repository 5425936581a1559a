"""Convert dates and durations of any resolution, calendar and time zone to seconds from an origin, and back."""

import datetime
import re
from dataclasses import dataclass
from typing import Any

import cftime
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from xned.errors import InputError
from xned.labelled.numbers import map_elementwise

_EPOCH = "seconds since 1970-01-01"
_DURATION, _NUMPY = "durations", "datetime64 dates"
_UTC_OFFSET = re.compile(r"\d[T ]\d.*(?:Z|[-+]\d\d(?::?\d\d)?)\s*$")
_MAX_NANOSECOND_SPAN = 1e5  # seconds; beyond it, float64 rounding errors approach a nanosecond


def _get_first_object(variable: xr.Variable) -> object:
    """Return the first non-missing element. Of a lazy array, only one element is computed."""
    flat = np.asarray(variable.data[(slice(1),) * variable.ndim] if variable.chunks else variable.data).ravel()
    return next(iter(flat[~pd.isna(flat)]), None)


def _detect_calendar(variable: xr.Variable) -> str | None:
    """Return the name of a cftime calendar, `_NUMPY` or `_DURATION`; None if `variable` holds no times."""
    if variable.dtype.kind in "Mm":
        return _NUMPY if variable.dtype.kind == "M" else _DURATION
    if variable.dtype.kind != "O":
        return None
    first = _get_first_object(variable)
    if isinstance(first, datetime.date | np.datetime64):
        return _NUMPY
    return _DURATION if isinstance(first, datetime.timedelta) else getattr(first, "calendar", None)


def holds_times(variable: xr.Variable) -> bool:
    """Return whether `variable` is known to hold times without computing it."""
    return not (variable.chunks and variable.dtype == object) and _detect_calendar(variable) is not None


def _convert_to_numpy(data: Any, calendar: str) -> np.ndarray:
    """Convert to datetime64 in UTC or to timedelta64, with a resolution of one second or finer."""
    if not (isinstance(data, np.ndarray | np.generic) and data.dtype.kind in "Mm"):
        flat = np.asarray(data, object).ravel() if isinstance(data, np.ndarray) else data
        if calendar == _DURATION:
            times = pd.to_timedelta(flat)
        else:
            times = pd.to_datetime(flat, utc=True, format="ISO8601").tz_localize(None)
        data = np.asarray(times).reshape(data.shape)
    return np.asarray(data, np.promote_types(data.dtype, f"{data.dtype.kind}8[s]"))


def _compute_seconds(data: Any, calendar: str, origin: float) -> np.ndarray:
    """Whole seconds and fractions are converted separately, so that no resolution overflows or loses digits."""
    if calendar in (_NUMPY, _DURATION):
        times = _convert_to_numpy(data, calendar)
        whole_seconds = times.astype(f"{times.dtype.kind}8[s]")
        return (whole_seconds.view(np.int64) - origin) + (times - whole_seconds) / np.timedelta64(1, "s")
    is_present, seconds = ~pd.isna(data), np.full(data.shape, np.nan)
    if is_present.any():
        seconds[is_present] = cftime.date2num(data[is_present], _EPOCH, calendar) - origin
    return seconds


@dataclass(frozen=True, eq=False)
class TimeReference:
    """The calendar, origin and time zone of a time coordinate."""

    calendar: str
    origin: Any  # the sample's earliest whole second since 1970; lazy if the times are
    time_zone: datetime.tzinfo | None = None

    @classmethod
    def from_variable(cls, variable: xr.Variable) -> TimeReference | None:
        calendar = _detect_calendar(variable)
        if calendar is None:
            return None
        time_zone = getattr(variable.dtype, "tz", None)
        if calendar == _NUMPY and variable.dtype == object:
            time_zone = getattr(_get_first_object(variable), "tzinfo", None)
        if not variable.size:
            return cls(calendar, 0.0, time_zone)
        seconds = map_elementwise(_compute_seconds, variable.data, calendar, 0.0)
        earliest = np.where(np.isnan(seconds), np.inf, seconds).min()
        return cls(calendar, np.floor(np.where(np.isinf(earliest), 0.0, earliest)), time_zone)

    def read_times(self, variable: xr.Variable, subject: str) -> Any:
        """Return the data of `variable` as times of this calendar. Text without a UTC offset is in `time_zone`."""
        calendar = _detect_calendar(variable)
        if variable.dtype.kind in "SUT" or (variable.dtype == object and not calendar):
            return self._parse_text(np.asarray(variable.data), subject)
        if calendar != self.calendar:
            raise InputError(
                f"{subject} holds {calendar or 'plain numbers'!r}, but the observations' times are {self.calendar!r}. "
                "Give times of the same kind; xarray's convert_calendar changes a calendar."
            )
        return variable.data

    def to_seconds(self, variable: xr.Variable, subject: str) -> xr.Variable:
        """Convert `variable` to seconds from `origin`."""
        data = self.read_times(variable, subject)
        if isinstance(self.origin, da.Array) and not isinstance(data, da.Array):
            data = da.from_array(data if isinstance(data, np.ndarray) else _convert_to_numpy(data, self.calendar), -1)
        return xr.Variable(variable.dims, map_elementwise(_compute_seconds, data, self.calendar, self.origin))

    def _parse_text(self, text: np.ndarray, subject: str) -> np.ndarray | pd.DatetimeIndex:
        try:
            if self.calendar not in (_NUMPY, _DURATION):
                dates = [xr.date_range(t, periods=1, calendar=self.calendar, use_cftime=True)[0] for t in text.flat]
                return np.array(dates).reshape(text.shape)
            times = _convert_to_numpy(text.astype(object), self.calendar)
        except (ValueError, TypeError) as error:
            raise InputError(f"{subject} cannot be read as times. Write dates as '2020-01-31T12:00'.") from error
        if self.time_zone is None:
            return times
        is_local = np.array([not _UTC_OFFSET.search(str(t)) for t in text.flat], bool).reshape(text.shape)
        try:
            local_times = pd.DatetimeIndex(times[is_local]).tz_localize(self.time_zone)
        except ValueError as error:
            raise InputError(
                f"{subject} holds a local time that is repeated or skipped in {self.time_zone}: {error} "
                "Give its UTC offset, as in '2020-10-25T02:30+01:00'."
            ) from error
        times = times.copy()
        times[is_local] = local_times.tz_convert(None)
        return self._attach_time_zone(times)

    def _attach_time_zone(self, times: np.ndarray) -> np.ndarray | pd.DatetimeIndex:
        """xarray stores a time zone only in one dimension; other shapes stay in UTC."""
        if self.time_zone is None or times.ndim != 1:
            return times
        return pd.DatetimeIndex(times, tz="UTC").tz_convert(self.time_zone)

    def from_seconds(self, seconds: np.ndarray) -> np.ndarray | pd.DatetimeIndex:
        """Invert `seconds`: to the microsecond, or to the nanosecond where a short span needs it."""
        origin = int(self.origin)
        if self.calendar not in (_NUMPY, _DURATION):
            return cftime.num2date(seconds + origin, _EPOCH, self.calendar)
        start = np.datetime64(origin, "s") if self.calendar == _NUMPY else np.timedelta64(origin, "s")
        offsets = np.round(seconds * 1e6).astype("m8[us]")
        fits_nanoseconds = abs(origin) + _MAX_NANOSECOND_SPAN < np.iinfo(np.int64).max / 1e9
        if fits_nanoseconds and np.all(np.abs(seconds) < _MAX_NANOSECOND_SPAN):
            nanoseconds = np.round(seconds * 1e9).astype("m8[ns]")
            offsets = offsets if np.all(nanoseconds == offsets) else nanoseconds
        return self._attach_time_zone(start + offsets)
