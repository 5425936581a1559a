"""Convert numeric arrays to validated floats, and validate scalar options. Lazy arrays are validated when computed."""

import decimal
import numbers
from collections.abc import Callable
from typing import Any, TypeIs

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import DTypeLike

from xned.chunked.graph import check_array_backend
from xned.errors import InputError
from xned.labelled.missing_values import MissingValueRules, compute_extremes, read_missing_value_rules
from xned.labelled.units import Unit, convert_units, strip_unit

_MAX_BROADCAST_SIZE = 1_000_000_000  # 8 GB as float64
_NUMERIC_OBJECT_TYPES = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}


def map_elementwise(
    function: Callable[..., np.ndarray], data: Any, *arguments: object, dtype: DTypeLike = float
) -> Any:
    """Apply the elementwise ``function(data, *arguments)``, lazily if `data` is a dask array."""
    if not isinstance(data, da.Array):
        return function(data, *arguments)
    return data.map_blocks(function, *arguments, meta=np.empty((0,) * data.ndim, dtype))


def _build_text_error(block: np.ndarray, subject: str) -> InputError:
    """Quote the first element that is not a number, preferring one that does not parse as a number either."""
    cells = pd.Series(block.ravel(), dtype=object).dropna()
    cells = cells[[not isinstance(cell, numbers.Real | decimal.Decimal) for cell in cells]]
    unparsed = cells[pd.to_numeric(cells.map(str), errors="coerce").isna()]
    example = next((f", such as {cell!r}" for cell in [*unparsed[:1], *cells[:1]]), "")
    return InputError(
        f"{subject} holds text or other objects instead of numbers{example}. Convert it with .astype(float), with "
        "pandas.to_numeric(errors='coerce') to make text missing, or with pandas.to_datetime if it holds dates "
        "(periods with .to_timestamp()). If it holds site names, give the sites' coordinates instead."
    )


def _convert_block(block: np.ndarray, subject: str, dtype: type[np.floating], rules: MissingValueRules) -> np.ndarray:
    mask, block = np.ma.getmask(block), np.asarray(block)
    if block.dtype == object:
        mask = mask | pd.isna(block)
        if pd.api.types.infer_dtype(block[~mask]) not in _NUMERIC_OBJECT_TYPES:
            raise _build_text_error(block, subject)
        block = np.where(mask, np.nan, block).astype(float)
    elif mask.any():
        block = np.where(mask, np.nan, block)
    return rules.decode_block(block, dtype, subject)


def check_known_sizes(variable: xr.Variable | xr.DataArray, subject: str) -> None:
    if unknown_dims := [dim for dim, size in variable.sizes.items() if size != size]:
        raise InputError(
            f"{subject} has an unknown size along {unknown_dims}. Call compute_chunk_sizes on its dask array."
        )


def _check_copy_size(variable: xr.Variable, data: np.ndarray, subject: str) -> None:
    """A broadcast view occupies little memory, but its copy does not."""
    if isinstance(data, np.ndarray) and data.size > _MAX_BROADCAST_SIZE and 0 in data.squeeze().strides:
        raise InputError(
            f"{subject} is broadcast to the sizes {dict(variable.sizes)}, which are {data.size:,} values. The limit "
            f"in memory is {_MAX_BROADCAST_SIZE:,}. Call .chunk() on it, or select fewer slices."
        )


def read_floats(
    variable: xr.Variable,
    subject: str,
    unit: Unit | None = None,
    *,
    keep_float32: bool = False,
    is_longitude: bool = False,
) -> tuple[xr.Variable, Unit]:
    """Return `variable` as finite floats or NaN, converted to `unit` if given, and its original unit.

    Masked and declared missing values become NaN. In-memory data are always copied, so later changes to the
    caller's array have no effect. With `keep_float32`, float32 is not promoted to float64.
    """
    check_known_sizes(variable, subject)
    if variable.chunks is not None:
        check_array_backend()
    data, source_unit = strip_unit(variable)
    _check_copy_size(variable, data, subject)
    if data.dtype.kind in "SUT":
        raise _build_text_error(np.empty(0) if isinstance(data, da.Array) else np.asarray(data), subject)
    if data.dtype.kind not in "biufO":
        raise InputError(f"{subject} holds {data.dtype} values, not real numbers. Convert it to floats first.")
    dtype = np.float32 if keep_float32 and data.dtype.kind == "f" and data.dtype.itemsize <= 4 else np.float64
    numpy_dtype = data.dtype if isinstance(data.dtype, np.dtype) else np.dtype(float)
    # A change of longitude convention outdates the valid range.
    rules = read_missing_value_rules(variable, numpy_dtype, subject, require_file=is_longitude)
    data = map_elementwise(_convert_block, data, subject, dtype, rules, dtype=dtype)
    return xr.Variable(
        variable.dims, data if unit is None else convert_units(data, source_unit, unit, subject)
    ), source_unit


def _check_block_range(block: np.ndarray, lower: float, upper: float, message: str) -> np.ndarray:
    minimum, maximum = compute_extremes(block)
    if minimum < lower or maximum > upper:
        value = f"{minimum if minimum < lower else maximum:g}"
        raise InputError(message.replace("{value}", value))
    return block


def check_value_range(variable: xr.Variable, lower: float, upper: float, message: str) -> xr.Variable:
    """Return `variable`, or raise InputError(`message`) with `{value}` replaced by a value that is out of range."""
    return xr.Variable(variable.dims, map_elementwise(_check_block_range, variable.data, lower, upper, message))


def _is_real(value: object) -> TypeIs[float]:
    return isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)


def is_given(option: object) -> bool:
    """Test whether a bandwidth or a count is to be used as it is, rather than selected."""
    return option is not None and not (isinstance(option, str) and option.lower() == "auto")


def read_integer_option(value: object, argument: str, min_value: int, max_value: float = np.inf) -> int:
    """Validate an integer option."""
    if isinstance(value, xr.DataArray | np.ndarray) and value.ndim == 0:
        value = value.item()
    if not (_is_real(value) and min_value <= value <= max_value and value % 1 == 0):
        allowed = f"from {min_value} up" if max_value == np.inf else f"from {min_value} to {max_value}"
        raise InputError(f"{argument}={value!r} is not allowed. Give a whole number {allowed}.")
    return int(value)


def read_real_option(
    value: object, argument: str, min_value: float, *, strict: bool = False, max_value: float = np.inf
) -> float:
    """Validate a finite, dimensionless option. With `strict`, the lower bound is excluded."""
    if not (_is_real(value) and min_value <= value < np.inf) or (strict and value == min_value):
        raise InputError(
            f"{argument}={value!r} is not allowed. Give a number {'above' if strict else 'from'} {min_value}."
        )
    if value > max_value:
        raise InputError(f"{argument}={value!r} is too large. Give a number up to {max_value}.")
    return float(value)


def read_choice_option(value: object, argument: str, choices: tuple[str, ...]) -> str:
    """Validate an option that names one of `choices`, ignoring case."""
    if not (isinstance(value, str) and value.lower() in choices):
        raise InputError(f"{argument}={value!r} is not known. Choose from {', '.join(map(repr, choices))}.")
    return value.lower()


def read_boolean_option(value: object, argument: str) -> bool:
    """Validate a boolean option."""
    if not (isinstance(value, int | np.integer | np.bool_) and value in (0, 1)):
        raise InputError(f"{argument}={value!r} is not allowed. Give True or False.")
    return bool(value)


def read_probability_option(value: object, argument: str) -> float:
    """Validate an option that lies strictly between 0 and 1."""
    if not (isinstance(value, float | np.floating) and 0 < value < 1):
        raise InputError(f"{argument}={value!r} is not allowed. Give a fraction between 0 and 1, such as 0.95.")
    return float(value)
