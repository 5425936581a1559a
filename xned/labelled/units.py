"""Read, convert, combine and write units. No pint registry is modified."""

import contextlib
import functools
import re
from dataclasses import dataclass, replace
from typing import Any

import cftime
import dask.array as da
import numpy as np
import pint
import xarray as xr

from xned.errors import InputError
from xned.labelled.unit_syntax import UnitTerms, format_terms, multiply_terms, normalize_case, parse_terms

_DIMENSIONLESS_LABELS = ("1", "dimensionless")
_MISSING_LABELS = ("", "unitless", "none", "unknown", "n/a", "-")
_PINT_ONLY_SYNTAX = re.compile(r"delta_| \*")


@functools.lru_cache(maxsize=256)
def _build_pint_unit(terms: UnitTerms, quantity_type: type) -> pint.Unit:
    """Build the unit without `terms.scale`. Exceptions are not cached, so a name may be defined later."""
    return quantity_type(1.0, format_terms(terms._replace(scale=1.0), portable=False)).units


@dataclass(frozen=True)
class Unit:
    """A unit string, and whether results carry it as an attribute or as a pint Quantity."""

    label: str | None = None
    quantity_prototype: Any = None  # a Quantity of the caller's registry, if the caller uses Quantities
    calendar: str | None = None  # of the epoch in a label such as "days since 2000-01-01"
    pint_syntax: bool = False  # `label` comes from pint, so no CF alias applies to it

    @classmethod
    def from_quantity(cls, quantity: pint.Quantity) -> Unit:
        return cls(format(quantity.units, "D"), type(quantity)(0.0, quantity.units), pint_syntax=True)

    @property
    def is_specified(self) -> bool:
        """Whether the label names a unit other than 1."""
        return (self.label or "").strip().lower() not in (*_MISSING_LABELS, *_DIMENSIONLESS_LABELS)

    @property
    def is_declared(self) -> bool:
        """Whether the label names a unit, 1 included."""
        return (self.label or "").strip().lower() not in _MISSING_LABELS

    @property
    def month_count(self) -> float | None:
        """The number of months in this unit if it is a multiple of a month or a year, and otherwise None."""
        terms = self._parse_terms()
        if terms is None or len(terms.powers) != 1:
            return None
        candidates = pint.get_application_registry().parse_unit_name(normalize_case(terms).powers[0][0])
        if not (candidates and candidates[0][1] in ("month", "year", "century", "millennium")):
            return None
        conversion = self.get_difference_unit().compute_conversion(Unit("month"))
        return conversion and round(conversion[0], 9)

    @property
    def attribute_value(self) -> str | None:
        """The value for a `units` attribute: the label, rewritten if it has syntax that only pint reads."""
        terms = self._parse_terms() if _PINT_ONLY_SYNTAX.search(self.label or "") else None
        return self.label if terms is None else format_terms(terms, portable=True)

    def _split_epoch(self) -> tuple[str, str]:
        text, *epoch = re.split(r"(?i)\s+since\s+", (self.label or "").strip(), maxsplit=1)
        return text, "".join(epoch)

    def _parse_terms(self) -> UnitTerms | None:
        return parse_terms(self._split_epoch()[0], self.pint_syntax) if self.is_specified else UnitTerms(1.0, ())

    def with_style_of(self, other: Unit) -> Unit:
        return replace(self, quantity_prototype=other.quantity_prototype)

    def get_difference_unit(self) -> Unit:
        """Return the unit of a difference of two values, which has neither an offset nor an epoch."""
        text, epoch = self._split_epoch()
        terms = self._parse_terms()
        if terms is not None and terms.has_offset:
            return self._combine_units((self, 1))
        return Unit(text, self.quantity_prototype) if epoch else self

    def _combine_units(self, *factors: tuple[Unit, float]) -> Unit:
        """Return the product of `unit ** exponent` over `factors`, in the style of this unit."""
        parsed = []
        for unit, exponent in factors:
            terms = unit._parse_terms() or UnitTerms(1.0, ((f"({unit.label})", 1),))
            parsed.append((normalize_case(terms).remove_offset(), exponent))
        is_quantity = self.quantity_prototype is not None
        return Unit(
            format_terms(multiply_terms(parsed), portable=not is_quantity), self.quantity_prototype, None, is_quantity
        )

    def get_squared_unit(self) -> Unit:
        return self._combine_units((self, 2)) if self.is_specified else self

    def get_root_unit(self) -> Unit:
        """Return the inverse of `get_squared_unit`."""
        return self._combine_units((self, 0.5)) if self.is_specified else self

    def multiply_by(self, other: Unit, exponent: float = 1) -> Unit:
        """Return the unit of a difference in this unit times `other ** exponent`."""
        return self._combine_units((self, 1), (other, exponent)) if other.is_specified else self.get_difference_unit()

    def divide_by(self, other: Unit) -> Unit:
        return self.multiply_by(other, -1)

    def compute_conversion(self, target: Unit) -> tuple[float, float] | None:
        """Return the factor and offset that convert values to `target`, or None if the units are incompatible."""
        (_, epoch), (target_text, target_epoch) = self._split_epoch(), target._split_epoch()
        calendars = {unit.calendar for unit in (self, target) if unit.calendar}
        if len(calendars) > 1:
            return None
        conversion = (1.0, 0.0) if self.label == target.label else self._convert_scale(target)
        if conversion is None or not (epoch and target_epoch) or epoch == target_epoch:
            return conversion
        per_second = Unit("s").compute_conversion(Unit(target_text))
        if per_second is None or self.month_count or target.month_count:  # months have no fixed length
            return None
        calendar = next(iter(calendars), "standard")
        try:
            date = cftime.num2date(0, f"seconds since {epoch}", calendar)
            return conversion[0], float(cftime.date2num(date, f"seconds since {target_epoch}", calendar)) * per_second[
                0
            ]
        except ValueError, TypeError:
            return None

    def _convert_scale(self, target: Unit) -> tuple[float, float] | None:
        source_terms, target_terms = self._parse_terms(), target._parse_terms()
        if source_terms is None or target_terms is None:
            return None
        if set(source_terms.powers) == set(target_terms.powers):
            return source_terms.scale / target_terms.scale, 0.0
        quantity_types: list[type] = [
            type(unit.quantity_prototype) for unit in (target, self) if unit.quantity_prototype is not None
        ]
        for quantity_type in quantity_types or [pint.get_application_registry().Quantity]:
            with contextlib.suppress(pint.PintError, ValueError):  # undefined, or a temperature against a difference
                units = [_build_pint_unit(normalize_case(t), quantity_type) for t in (source_terms, target_terms)]
                roots = [dict(quantity_type(1.0, unit).to_root_units().unit_items()) for unit in units]
                if roots[0].get("radian") == roots[1].get(
                    "radian"
                ):  # unlike pint, distinguish angles from pure numbers
                    zero, one = (float(quantity_type(x, units[0]).m_as(units[1])) for x in (0.0, source_terms.scale))
                    return (one - zero) / target_terms.scale, zero / target_terms.scale
        return None

    def attach_to(self, data: Any) -> tuple[Any, dict[str, str]]:
        """Return `data` and its attributes, with this unit in the caller's style."""
        if self.label is None:
            return data, {}
        if self.quantity_prototype is not None and (terms := self._parse_terms()) is not None:
            with contextlib.suppress(pint.PintError, ValueError):  # an undefined unit stays an attribute
                unit = _build_pint_unit(normalize_case(terms), self.quantity_prototype.__class__)
                return type(self.quantity_prototype)(data if terms.scale == 1 else data * terms.scale, unit), {}
        return data, {"units": str(self.attribute_value)}


def _get_magnitude(block: pint.Quantity) -> np.ndarray:
    return block.magnitude


def strip_unit(variable: xr.Variable) -> tuple[Any, Unit]:
    """Return the magnitudes of `variable` and its unit, read from the data, the dask blocks or the attributes."""
    data = variable.data
    if isinstance(data, pint.Quantity):
        return data.magnitude, Unit.from_quantity(data)
    if isinstance(data, da.Array) and isinstance(meta := da.utils.meta_from_array(data), pint.Quantity):
        return data.map_blocks(_get_magnitude, meta=meta.magnitude), Unit.from_quantity(meta)
    label = variable.attrs.get("units")
    if label is None:
        return data, Unit()
    if isinstance(label, pint.Unit):
        label = format(label, "D")
    unit = Unit(label.decode() if isinstance(label, bytes) else str(label))
    if "calendar" in variable.attrs and unit._split_epoch()[1]:
        calendar = str(variable.attrs["calendar"]).lower()
        synonyms = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
        unit = replace(unit, calendar=synonyms.get(calendar, calendar))
    return data, unit.get_difference_unit() if "difference" in str(variable.attrs.get("units_metadata")) else unit


def compute_magnitudes(array: xr.DataArray) -> np.ndarray:
    """Compute the values of `array` without their unit."""
    return np.asarray(strip_unit(array.variable)[0])


def get_magnitude_variable(array: xr.DataArray) -> xr.Variable:
    """Return `array` without its unit and coordinates. Lazy data stay lazy."""
    return xr.Variable(array.dims, strip_unit(array.variable)[0])


def get_array_unit(array: xr.DataArray) -> Unit:
    return strip_unit(array.variable)[1]


def _describe_unit(unit: Unit) -> str:
    return repr(unit.label) + (f" in the {unit.calendar} calendar" if unit.calendar else "")


def convert_units(data: Any, unit: Unit, target: Unit, subject: str) -> Any:
    """Convert `data` from `unit` to `target`. Values are unchanged if either is missing, or is an incompatible 1."""
    if not (unit.is_declared and target.is_declared):
        return data
    conversion = unit.compute_conversion(target)
    if conversion is None and unit.is_specified and target.is_specified:
        raise InputError(
            f"{subject} is in {_describe_unit(unit)}, which does not convert to {_describe_unit(target)}. "
            f"Give it in {target.label!r}, or correct the units."
        )
    return data if conversion is None or conversion == (1.0, 0.0) else data * conversion[0] + conversion[1]
