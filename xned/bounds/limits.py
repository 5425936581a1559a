"""The options `value_range` and `alternative`, and their effect on the assumptions and the limits."""

from dataclasses import replace

import numpy as np
import xarray as xr

from xned.bounds.field import Field
from xned.errors import InputError
from xned.labelled.lengths import split_amount
from xned.labelled.numbers import read_choice_option
from xned.labelled.units import Unit, convert_units


def _read_alternative(alternative: object) -> str:
    return read_choice_option(alternative, "alternative", ("two-sided", "less", "greater"))


def count_tails(alternative: object) -> int:
    return 2 if _read_alternative(alternative) == "two-sided" else 1


def _read_limit(value: object, unit: Unit, default: float) -> float:
    if value is None:
        return default
    number, value_unit = split_amount(value)
    if value_unit.is_specified and not unit.is_specified:
        raise InputError(f"value_range holds {value!r}, but the data have no unit. Give bare numbers, or set units.")
    return float(convert_units(number, value_unit, unit, "value_range"))


def read_value_range(value_range: object, unit: Unit) -> tuple[float, float]:
    """Return the limits in `unit`, with an infinity for each that is None."""
    pair = (None, None) if value_range is None else value_range
    if isinstance(pair, tuple | list) and len(pair) == 2:
        low, high = _read_limit(pair[0], unit, -np.inf), _read_limit(pair[1], unit, np.inf)
        if low < high:
            return low, high
    raise InputError(f"value_range={value_range!r} is not allowed. Give (low, high) with low < high; one may be None.")


def restrict_field(field: Field, value_range: tuple[float, float]) -> Field:
    """Tighten `bound` to the width of `value_range`, and `std` to half of that (Popoviciu's inequality)."""
    width = value_range[1] - value_range[0]
    if width == np.inf:
        return field
    if field.is_gaussian:
        raise InputError(f"A Gaussian field is unbounded, which contradicts value_range={value_range}. Leave one out.")
    field = replace(field, std=min(field.std, width / 2), bound=min(field.bound, width))
    if field.influence is not None and field.independence_distance == 0:  # the observations are the innovations
        return replace(field, influence=field.influence._replace(std=field.std, bound=field.bound))
    return field


def compute_limits(
    estimate: xr.Variable,
    radius: xr.Variable,
    alternative: str,
    value_range: tuple[float, float],
    is_in_range: xr.Variable | bool,
) -> tuple[xr.Variable, xr.Variable]:
    """Return the lower and upper limits. They are clipped to `value_range` where the estimand `is_in_range`."""
    alternative = _read_alternative(alternative)
    unbounded = radius + np.inf  # NaN where there are no data
    lower = estimate - (unbounded if alternative == "less" else radius)
    upper = estimate + (unbounded if alternative == "greater" else radius)
    if np.isinf(value_range).all():
        return lower, upper
    low, high = value_range
    return lower.where(~((lower < low) & is_in_range), low), upper.where(~((upper > high) & is_in_range), high)
