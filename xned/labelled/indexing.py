"""Vectorised indexing of variables of any kind: lazy, Quantities, or pandas extension arrays."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

_FILL_VALUES = {"b": False, "i": 0, "u": 0, "U": "", "S": b""}  # by dtype kind; other kinds have NaN or NaT


def _convert_extension_array(variable: xr.Variable) -> xr.Variable:
    """Return a variable that can have several dimensions, with what its pandas dtype declared as attributes."""
    if isinstance(variable.dtype, np.dtype):
        return variable.to_base_variable()
    array = variable.data
    if variable.dtype.kind in "iuf":
        return xr.Variable(variable.dims, array.to_numpy(float, na_value=np.nan), variable.attrs)
    attrs = {"crs": array.crs} if getattr(array, "crs", None) else {}
    if isinstance(variable.dtype, pd.CategoricalDtype):
        attrs["flag_values"] = ()
    return xr.Variable(variable.dims, np.asarray(array, object), attrs | variable.attrs)


def take_cells(
    variable: xr.Variable, dims: Sequence[Hashable], shape: Sequence[int], flat_indices: xr.Variable
) -> xr.Variable:
    """Replace `dims`, which have this `shape`, by the dimensions of `flat_indices`. `variable` may lack some of them.

    Unlike `isel`, this indexes one flattened axis, which keeps the task graph of a lazy variable small.
    """
    axes = [axis for axis, dim in enumerate(dims) if dim in variable.dims]
    if not axes:
        return variable
    indices = flat_indices.values.ravel()
    if len(axes) < len(dims):
        multi_index = np.unravel_index(indices, shape)
        indices = np.ravel_multi_index([multi_index[axis] for axis in axes], [shape[axis] for axis in axes])
    variable = _convert_extension_array(variable).transpose(..., *(dims[axis] for axis in axes))
    kept_dims, kept_shape = variable.dims[: -len(axes)], variable.shape[: -len(axes)]
    data = variable.data.reshape((*kept_shape, -1))[..., indices].reshape((*kept_shape, *flat_indices.shape))
    encoding = {key: value for key, value in variable.encoding.items() if "chunk" not in key}
    return xr.Variable((*kept_dims, *flat_indices.dims), data, variable.attrs, encoding)


def mask_cells(variable: xr.Variable, is_valid: xr.Variable) -> xr.Variable:
    """Blank the cells that are not valid, and keep the dtype."""
    if is_valid.values.all():
        return variable
    fill_value = _FILL_VALUES.get(variable.dtype.kind)
    masked = variable.where(is_valid) if fill_value is None else variable.where(is_valid, fill_value)
    return xr.Variable(masked.dims, masked.data, variable.attrs, variable.encoding)
