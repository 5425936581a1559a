"""CF attributes that refer to other variables, or to the grid, and so must be made true of each result."""

import re
from collections.abc import Collection, Hashable, Mapping

import numpy as np
import xarray as xr

from xned.labelled.crs import is_grid_mapping

type Variables = Mapping[Hashable, xr.Variable]

_REFERENCE_KEYS = (
    "ancillary_variables",
    "bounds",
    "cell_measures",
    "climatology",
    "coordinates",
    "formula_terms",
    "grid_mapping",
)


def drop_dangling_references(
    metadata: Mapping[Hashable, object], names: Collection[Hashable]
) -> dict[Hashable, object]:
    """Return attributes or an encoding without `actual_range`, and without references to absent variables."""
    return {
        key: value
        for key, value in metadata.items()
        if key != "actual_range"
        and (key not in _REFERENCE_KEYS or all(name in names for name in re.sub(r"\S+:", "", str(value)).split()))
    }


def _matches_transform(transform: object, coords: Variables) -> bool:
    """Return whether a GDAL geotransform gives the cell centres that `coords` hold."""
    terms = np.array(transform.split() if isinstance(transform, str) else transform, float)
    x_origin, x_step, x_shear, y_origin, y_shear, y_step = terms
    if x_shear or y_shear:  # a rotated raster has only two-dimensional coordinates
        return any(variable.ndim == 2 for variable in coords.values())
    axes = [v.values for name, v in coords.items() if v.dims == (name,) and v.dtype.kind in "iuf"]
    return all(
        any(np.allclose((axis - origin) / step, np.arange(len(axis)) + 0.5, rtol=0, atol=0.01) for axis in axes)
        for origin, step in ((x_origin, x_step), (y_origin, y_step))
    )


def update_references(coords: Variables) -> dict[Hashable, xr.Variable]:
    """Return a result's coordinates without stale metadata. The given variables are not modified."""
    is_lon_lat_grid = any(v.dims == (name,) and v.attrs.get("units") == "degrees_east" for name, v in coords.items())
    updated = {
        name: variable.copy(deep=False)
        for name, variable in coords.items()
        if not is_lon_lat_grid or variable.attrs.get("grid_mapping_name", "latitude_longitude") == "latitude_longitude"
    }
    for variable in updated.values():
        variable.attrs = drop_dangling_references(variable.attrs, updated)
        variable.encoding = drop_dangling_references(variable.encoding, updated)
        if "GeoTransform" in variable.attrs and not _matches_transform(variable.attrs["GeoTransform"], updated):
            del variable.attrs["GeoTransform"]  # rioxarray and GDAL then derive it from the coordinates
    return updated


def link_grid_mapping(variable: xr.Variable, coords: Variables) -> xr.Variable:
    """Return `variable` with a `grid_mapping` attribute that names the last CRS among `coords`, if there is one."""
    names = [name for name, coordinate in coords.items() if is_grid_mapping(coordinate)]
    if not (names and variable.ndim):
        return variable
    return xr.Variable(variable.dims, variable.data, variable.attrs | {"grid_mapping": names[-1]}, variable.encoding)
