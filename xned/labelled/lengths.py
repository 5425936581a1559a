"""Read a length from a Quantity, text, a timedelta, a scalar DataArray or a bare number."""

import datetime
from typing import NamedTuple

import numpy as np
import pint
import xarray as xr

from xned.errors import InputError
from xned.labelled.unit_syntax import split_number
from xned.labelled.units import Unit, strip_unit

SECOND = Unit("s")
_MAX_LENGTH = 1e150  # its square and its inverse square must be finite in float64
_CALENDAR_UNITS = {"M": Unit("month"), "Y": Unit("year")}  # by timedelta64 code


class Length(NamedTuple):
    number: float
    unit: Unit  # of a difference; it has no label for a bare number


def is_sequence(value: object) -> bool:
    """Return whether `value` is a sequence of amounts rather than a scalar."""
    return isinstance(value, list | tuple | range) or bool(getattr(value, "ndim", 0))


def split_amount(value: object) -> tuple[float, Unit]:
    """Split `value` into a number and a unit. The number is NaN unless `value` is one real amount."""
    unit = Unit()
    if isinstance(value, xr.DataArray):
        value, unit = strip_unit(value.variable)
    elif isinstance(value, pint.Quantity):
        value, unit = value.magnitude, Unit.from_quantity(value)
    elif isinstance(value, str):
        number, label = split_number(value)
        value, unit = float(number or "nan"), Unit(label.strip() or None)
    if isinstance(value, datetime.timedelta):
        value, unit = value / datetime.timedelta(seconds=1), SECOND
    array = np.asarray(value, object if isinstance(value, list | tuple) else None)
    if array.dtype.kind == "m" and (code := np.datetime_data(array.dtype)[0]) != "generic":
        unit = _CALENDAR_UNITS.get(code, SECOND)
        array = array / np.timedelta64(1, code if code in _CALENDAR_UNITS else "s")  # type: ignore[call-overload]
    return np.nan if array.ndim or array.dtype.kind not in "iuf" else float(array), unit


def read_length(value: object, argument: str, *, allow_zero: bool = False) -> Length:
    """Validate a finite, positive length. With `allow_zero`, 0 is allowed too."""
    number, unit = split_amount(value)
    if not (0 < number < np.inf or (allow_zero and number == 0)):
        raise InputError(
            f"{argument}={value!r} is not a positive, finite length. Give one such as '50 km', '10 days' or 2.5."
        )
    if number and not 1 / _MAX_LENGTH < number < _MAX_LENGTH:
        raise InputError(
            f"{argument}={value!r} is too extreme to square. Give a length between {1 / _MAX_LENGTH:g} and "
            f"{_MAX_LENGTH:g}."
        )
    return Length(number, unit.get_difference_unit())
