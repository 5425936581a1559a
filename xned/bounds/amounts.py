"""Parsing, arithmetic and unit conversion for the amounts in assumptions."""

from collections.abc import Mapping, Sequence
from typing import cast, overload

import numpy as np
import xarray as xr

from xned.errors import InputError
from xned.labelled.aliases import LengthLike, QuantityLike
from xned.labelled.lengths import Length, is_sequence, read_length
from xned.labelled.units import Unit

type AmountsLike = LengthLike | Sequence[LengthLike] | np.ndarray

MAX_LIST_LENGTH = 10_000  # each item is parsed in Python, and costs one optimization of the bound


def read_amount(value: object, argument: str) -> Length:
    """Parse a non-negative amount. A temperature is read as a difference."""
    try:
        return read_length(value, argument, allow_zero=True)
    except InputError:
        raise InputError(
            f"{argument}={value!r} is not allowed. Give a finite amount that is not negative, such as 2.5 or '2.5 K'."
        ) from None


def is_unlimited(length: object) -> bool:
    """Return whether `length` marks an axis along which a covariance component is constant."""
    return isinstance(length, float) and length == np.inf


def check_length(value: object, argument: str) -> None:
    """Raise InputError unless `value` is a positive length or a non-empty mapping of them."""
    for length in value.values() if isinstance(value, Mapping) and value else [value]:
        read_length(length, argument)


def check_list_length(item_count: int, argument: str) -> None:
    if not item_count:
        raise InputError(f"{argument} is empty. Give at least one value.")
    if item_count > MAX_LIST_LENGTH:
        raise InputError(f"{argument} has {item_count:,} values, and the limit is {MAX_LIST_LENGTH:,}. Give fewer.")


def format_amount(number: float, unit: Unit) -> QuantityLike:
    """Return `number` in the style of `unit`: a Quantity, a string or a bare number."""
    data, attrs = unit.attach_to(float(number))
    return f"{data!r} {unit.label}" if attrs and unit.is_specified else data


@overload
def multiply_amounts(value: QuantityLike, factor: QuantityLike) -> QuantityLike: ...
@overload
def multiply_amounts(value: None, factor: QuantityLike) -> None: ...
def multiply_amounts(value: QuantityLike | None, factor: QuantityLike) -> QuantityLike | None:
    """Return the product with its unit, or None if `value` is None."""
    if value is None:
        return None
    left, right = read_amount(value, "amount"), read_amount(factor, "factor")
    return format_amount(left.number * right.number, left.unit.multiply_by(right.unit))


def convert_amount(value: object, unit: Unit, argument: str) -> float:
    """Convert an amount to `unit`. A bare number is already in `unit`."""
    amount = read_amount(value, argument)
    if not amount.unit.is_specified:
        return amount.number
    if not unit.is_specified:
        raise InputError(f"{argument}={value!r} has a unit where none is known. Give a bare number, or set the units.")
    conversion = amount.unit.compute_conversion(unit.get_difference_unit())
    if conversion is None:
        raise InputError(f"{argument}={value!r} does not convert to {unit.label!r}. Give it in a unit of that kind.")
    return amount.number * abs(conversion[0])  # the factor is negative for a reversed axis, such as degrees west


def list_amounts(amounts: object, argument: str) -> list[object]:
    """Flatten a scalar, a sequence or a DataArray of amounts into a list."""
    if isinstance(amounts, xr.DataArray):
        check_list_length(amounts.size, argument)
        return [amounts[index] for index in np.ndindex(amounts.shape)]
    items = cast("Sequence[object]", amounts) if is_sequence(amounts) else [amounts]
    check_list_length(len(items), argument)
    return list(items)


def convert_amounts(amounts: object, unit: Unit, argument: str) -> xr.DataArray:
    """Convert a scalar, a sequence or a DataArray of amounts to `unit`. A sequence labels the dimension `argument`."""
    numbers = [convert_amount(item, unit, argument) for item in list_amounts(amounts, argument)]
    if isinstance(amounts, xr.DataArray):
        return xr.DataArray(np.reshape(numbers, amounts.shape), amounts.coords, amounts.dims)
    if not is_sequence(amounts):
        return xr.DataArray(numbers[0])
    attrs = {"units": unit.get_difference_unit().attribute_value} if unit.is_specified else {}
    return xr.DataArray(np.array(numbers), {argument: (argument, numbers, attrs)}, argument)
