"""Validating the parameters of a `Dependence`, and converting their units."""

from numbers import Real

import numpy as np
import pint
import xarray as xr

from xned.covariance.anisotropy import Anisotropy
from xned.engine.covariance import FAMILIES, FAMILY_RECORDS
from xned.errors import InputError
from xned.labelled.axes import DEGREE, KM, KM_PER_DEGREE
from xned.labelled.lengths import SECOND, read_length
from xned.labelled.numbers import check_value_range, read_choice_option, read_floats
from xned.labelled.results import attach_unit, build_data_array
from xned.labelled.units import Unit, compute_magnitudes, convert_units, get_array_unit


def drop_unit(array: xr.DataArray) -> xr.DataArray:
    return xr.DataArray(xr.Variable(array.dims, compute_magnitudes(array)), array.coords)


def convert_parameter(array: xr.DataArray, unit: Unit) -> xr.DataArray:
    numbers = xr.Variable(
        array.dims, convert_units(compute_magnitudes(array), get_array_unit(array), unit, f"The {array.name}")
    )
    return build_data_array(attach_unit(numbers, unit), array.coords, array.name)


def convert_to_one_unit(first: xr.DataArray, second: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """Both arrays in the unit of the first that has one."""
    unit = get_array_unit(first) if get_array_unit(first).is_specified else get_array_unit(second)
    return convert_parameter(first, unit), convert_parameter(second, unit)


def add_parameters(first: xr.DataArray, second: xr.DataArray) -> xr.DataArray:
    try:
        aligned_first, aligned_second = xr.align(drop_unit(first), drop_unit(second), join="inner")
        is_aligned = (aligned_first.shape, aligned_second.shape) == (first.shape, second.shape)
    except ValueError:
        is_aligned = False
    if not is_aligned:
        raise InputError(
            f"The models' {first.name}s have different slices, of sizes {dict(first.sizes)} and {dict(second.sizes)}. "
            "Select the same slices of both before adding them."
        )
    total = aligned_first + aligned_second
    return build_data_array(attach_unit(total.variable, get_array_unit(first)), total.coords, first.name)


def convert_to_km(length: xr.DataArray) -> xr.DataArray:
    """A length, or an angle of arc on the Earth, as bare kilometres."""
    to_degrees = get_array_unit(length).compute_conversion(DEGREE) if get_array_unit(length).is_specified else None
    return drop_unit(length) * to_degrees[0] * KM_PER_DEGREE if to_degrees else drop_unit(convert_parameter(length, KM))


def _holds_lengths(value: object) -> bool:
    items = list(value) if isinstance(value, list | tuple) else [value]
    return any(isinstance(item, pint.Quantity | list | tuple) or np.asarray(item).dtype.kind in "OU" for item in items)


def _convert_to_data_array(value: object, name: str, allows_sequence: bool) -> xr.DataArray:
    if isinstance(value, xr.DataArray):
        return value
    if not isinstance(value, pint.Quantity | Real) and _holds_lengths(value):
        items = list(value) if isinstance(value, list | tuple | np.ndarray) and allows_sequence else None
        lengths = [read_length(item, name, allow_zero=True) for item in ([value] if items is None else items)]
        unit = next((length.unit for length in lengths if length.unit.is_specified), Unit())
        numbers = np.array([convert_units(length.number, length.unit, unit, name) for length in lengths])
        numbers = numbers[0] if items is None else numbers
    else:
        unit = Unit.from_quantity(value) if isinstance(value, pint.Quantity) else Unit()
        numbers = np.asarray(value.magnitude if isinstance(value, pint.Quantity) else value)
        if numbers.ndim > allows_sequence:
            raise InputError(
                f"{name} is an array of shape {numbers.shape} without names. Give a number or a DataArray."
            )
    return build_data_array(attach_unit(xr.Variable([name][: numbers.ndim], numbers), unit), xr.Coordinates(), name)


def read_nonnegative(value: object, name: str, *, allows_sequence: bool = False) -> xr.DataArray:
    """Numbers that are not negative, with any unit. NaN stands for a slice without a model."""
    array = _convert_to_data_array(value, name, allows_sequence)
    variable = array.variable
    if variable.dtype.kind == "m":
        variable = attach_unit(xr.Variable(array.dims, variable.values / np.timedelta64(1, "s")), SECOND)
    floats, unit = read_floats(variable, name)
    floats = check_value_range(
        floats.compute(), 0, np.inf, f"{name} holds {{value}}. Give numbers that are not negative."
    )
    return build_data_array(attach_unit(floats, unit.get_difference_unit()), array.coords, name)


def is_infinite(length: object) -> bool:
    is_numeric = isinstance(length, float) or (isinstance(length, xr.DataArray) and length.dtype.kind == "f")
    return is_numeric and bool(np.all(np.isposinf(compute_magnitudes(xr.DataArray(length)))))


def read_range(value: object, *, allows_infinity: bool = False) -> xr.DataArray:
    if allows_infinity and is_infinite(value):
        return xr.DataArray(np.inf, name="range")
    array = read_nonnegative(value, "range")
    if (compute_magnitudes(array) == 0).any():
        raise InputError("range is zero. Give a positive length; for independent data, give sill=0.")
    return array


def read_family(family: object) -> str:
    return read_choice_option(
        family.lower().replace("é", "e") if isinstance(family, str) else family, "family", FAMILIES
    )


def read_shape(shape: object, family: str) -> float | None:
    record = FAMILY_RECORDS[FAMILIES.index(family)]
    if shape is None:
        return record.default_shape
    if not (isinstance(shape, Real) and record.accepts_shape(float(shape))):
        raise InputError(f"shape={shape!r} does not suit the {family} family. Give {record.shape_description}.")
    return float(shape)


def read_anisotropy(value: object) -> Anisotropy | None:
    if value is None:
        return None
    if isinstance(value, tuple | list) and len(value) in (2, 3) and all(isinstance(x, Real) for x in value[:2]):
        ratio, azimuth, centre = value[0], value[1], value[2] if len(value) == 3 else None
        is_location = isinstance(centre, tuple | list | np.ndarray) and np.shape(centre) == (2,)
        if 0 < ratio <= 1 and np.isfinite(azimuth) and (centre is None or is_location):
            lon_lat = None if centre is None else (float(centre[0]), float(centre[1]))
            return Anisotropy(float(ratio), float(azimuth) % 180, lon_lat)
    raise InputError(
        f"anisotropy={value!r} is not allowed. Give (ratio, azimuth): the shortest range over the longest, above "
        "0 and up to 1, and the direction of the longest in degrees clockwise from north. A third item is a (lon, lat)."
    )
