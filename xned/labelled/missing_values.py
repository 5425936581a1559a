"""Find the missing values that NetCDF and raster metadata declare, following netCDF4's conventions."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from xned.errors import InputError

_FILL_ATTRIBUTES = ("_FillValue", "missing_value", "nodata", "nodatavals")
# What NetCDF stores in an unwritten cell. Single bytes have no default, since all 256 values may be data.
_DEFAULT_FLOAT_FILL = 9.969209968386869e36
_DEFAULT_INTEGER_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
}


@dataclass(frozen=True)
class MissingValueRules:
    """The values of one variable that are missing, in the unit and packing of its data."""

    unsigned: bool  # signed integers stand for unsigned ones
    fill_values: tuple[float, ...]
    fill_intervals: tuple[tuple[float, float], ...]  # fill values that rounding or unpacking has made inexact
    valid_range: tuple[float, float]
    from_file: bool  # otherwise arithmetic may have outdated `valid_range`, since xarray keeps attributes

    def decode_block(self, block: np.ndarray, dtype: type[np.floating], subject: str) -> np.ndarray:
        """Return a copy of `block` as `dtype`, with NaN for missing values. Raise InputError if one is infinite."""
        if self.unsigned:
            block = block.view(block.dtype.str.replace("i", "u"))
        floats = block.astype(dtype)
        for fill_value in self.fill_values:
            floats[block == fill_value] = np.nan
        # Most blocks need no mask, which their extremes show more cheaply than elementwise comparisons.
        minimum, maximum = compute_extremes(floats)
        for lower, upper in self.fill_intervals:
            if minimum <= upper and lower <= maximum:
                floats[(floats >= np.float64(lower)) & (floats <= np.float64(upper))] = np.nan
        lower, upper = self.valid_range
        if minimum < lower or maximum > upper:
            is_invalid = (floats < np.float64(lower)) | (floats > np.float64(upper))
            if not self.from_file:
                self._check_sentinels(floats[is_invalid], subject)
            floats[is_invalid] = np.nan
        if (minimum == -np.inf or maximum == np.inf) and np.isinf(floats).any():
            raise InputError(f"{subject} holds infinite values. Remove them, or mark them missing with NaN.")
        return floats

    def _check_sentinels(self, invalid_values: np.ndarray, subject: str) -> None:
        """Sentinels such as -999 are integers; anomalies and converted values are not."""
        if (fractional := invalid_values[invalid_values != np.round(invalid_values)]).size:
            raise InputError(
                f"{subject} holds {fractional[0]:g}, outside the range {self.valid_range[0]:g} to "
                f"{self.valid_range[1]:g} of its valid_range, valid_min or valid_max attribute. If arithmetic has "
                "outdated these attributes, delete them; otherwise mask the invalid values with .where()."
            )


def compute_extremes(floats: np.ndarray) -> tuple[float, float]:
    """Return the minimum and maximum, ignoring NaN; (inf, -inf) if there is no value."""
    return float(np.fmin.reduce(floats, None, initial=np.inf)), float(np.fmax.reduce(floats, None, initial=-np.inf))


def _read_numeric_attribute(variable: xr.Variable, name: str, unsigned_size: int) -> np.ndarray:
    """Return a numeric attribute as a flat array. `unsigned_size` is the byte count of an _Unsigned type, or 0."""
    values = np.ravel(variable.attrs.get(name, ()))
    if unsigned_size and values.dtype.kind == "i":
        return values.astype(f"u{unsigned_size}")
    return values if values.dtype.kind in "iuf" else np.empty(0)


def read_missing_value_rules(
    variable: xr.Variable, dtype: np.dtype, subject: str, *, require_file: bool = False
) -> MissingValueRules:
    """Read the rules from the attributes and encoding of `variable`, whose data have this `dtype`.

    With `require_file`, the valid range and the default fill value apply only to a variable as read from a file.
    """
    attrs, encoding = variable.attrs, variable.encoding
    for name, identity in ("scale_factor", 1), ("add_offset", 0):
        if (_read_numeric_attribute(variable, name, 0) != identity).any():
            raise InputError(
                f"{subject} is still packed: it has the attribute {name}={attrs[name]}. Unpack it with "
                "xarray.decode_cf, or delete the attribute if the values are already unpacked."
            )
    from_file = "dtype" in encoding
    stored_dtype = np.dtype(encoding.get("dtype", dtype))
    is_unsigned = stored_dtype.kind == "i" and str((encoding | attrs).get("_Unsigned")).lower() == "true"
    unsigned_size = stored_dtype.itemsize * is_unsigned
    scale = float(np.ravel(encoding.get("scale_factor", 1))[0])
    offset = float(np.ravel(encoding.get("add_offset", 0))[0])

    def round_to_dtype(value: float) -> float:
        with np.errstate(over="ignore"):
            return float(dtype.type(value)) if dtype.kind == "f" else value

    def unpack_interval(lower: float, upper: float) -> tuple[float, float]:
        """Half a packing step on each side absorbs the rounding of the unpacked values."""
        ends = (lower - 0.5) * scale + offset, (upper + 0.5) * scale + offset
        return min(ends), max(ends)

    fill_values = [
        v for name in _FILL_ATTRIBUTES for v in _read_numeric_attribute(variable, name, unsigned_size).tolist()
    ]
    fill_intervals, valid_range = [], (-np.inf, np.inf)
    if from_file or not require_file:
        fill_intervals.append((_DEFAULT_FLOAT_FILL * (1 - 1e-6), _DEFAULT_FLOAT_FILL * (1 + 1e-6)))
        default_fill = _DEFAULT_INTEGER_FILLS.get(stored_dtype.str[1:])
        if from_file and default_fill and not is_unsigned and (encoding | attrs).get("_FillValue") is None:
            fill_intervals.append(unpack_interval(default_fill, default_fill))

        bounds = _read_numeric_attribute(variable, "valid_range", unsigned_size)
        ends = [bounds[:1], bounds[1:]]
        if bounds.size != 2:
            ends = [_read_numeric_attribute(variable, name, unsigned_size) for name in ("valid_min", "valid_max")]
        lower, upper = (end[0].item() if end.size else default for end, default in zip(ends, valid_range, strict=True))
        bound_dtypes = [end.dtype for end in ends if end.size]
        has_integer_bounds = any(bound_dtype.kind in "iu" for bound_dtype in bound_dtypes)
        if (scale, offset) != (1, 0) and (has_integer_bounds or stored_dtype.kind == "f"):
            valid_range = unpack_interval(lower, upper)
        elif from_file or dtype.kind != "f" or not (has_integer_bounds and bound_dtypes[0].itemsize < 8):
            # Short integer bounds on floats without an encoding describe a packing that is no longer known.
            valid_range = round_to_dtype(lower), round_to_dtype(upper)
    return MissingValueRules(
        is_unsigned and dtype.kind == "i",
        tuple(round_to_dtype(value) for value in fill_values if value == value),
        tuple(fill_intervals),
        valid_range,
        from_file,
    )
