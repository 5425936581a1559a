"""Transformation of targets to the CRS of the observations, with pyproj."""

from collections.abc import Hashable, Mapping

import numpy as np
import xarray as xr
lazy import pyproj

from xned.engine.compiling import Floats
from xned.errors import InputError
from xned.labelled.crs import GridMapping, find_grid_mapping, is_grid_mapping
from xned.labelled.geographic import LON_LAT, find_candidates
from xned.labelled.geometries import CRS_NAME
from xned.labelled.lookup import align_to_data
from xned.labelled.numbers import read_floats
from xned.labelled.observations import Observations
from xned.labelled.roles import find_horizontal_pair
from xned.labelled.units import Unit, strip_unit

WGS84 = GridMapping({"grid_mapping_name": "latitude_longitude", "epsg_code": "EPSG:4326"})
_MAX_POINTS = 100_000_000  # transformed in memory: 1.6 GB


def find_source_pair(
    variables: Mapping[Hashable, xr.Variable], grid_mapping: GridMapping | None
) -> tuple[list[Hashable], GridMapping] | None:
    """Return the keys of the targets' east and north coordinates, and their CRS; None if it is unknown."""
    kind = grid_mapping.kind if grid_mapping else None
    if grid_mapping and kind in (None, "projected"):
        keys = {str(key): key for key in variables}
        if pair := find_horizontal_pair({name: variables[key].attrs for name, key in keys.items()}):
            return [keys[name] for name in pair], grid_mapping
    candidates = find_candidates(variables, grid_mapping)
    for crs_kind in "rotated", "geographic":
        by_role = {c.role: key for key, c in reversed(candidates.items()) if c.crs_kind == crs_kind}
        source = grid_mapping if kind == crs_kind else WGS84 if crs_kind == "geographic" else None
        if len(by_role) == 2 and source:
            return [by_role[role] for role in LON_LAT], source
    return None


def _transform_points(x: Floats, y: Floats, source: pyproj.CRS, destination: pyproj.CRS) -> tuple[Floats, Floats]:
    x, y = np.broadcast_arrays(x, y)
    columns = pyproj.Transformer.from_crs(source, destination, always_xy=True).transform(x, y)
    east, north = (np.where(np.isfinite(column), column, np.nan) for column in columns)  # infinite outside the domain
    return east, north


def _read_coordinate(array: xr.DataArray, source: GridMapping) -> xr.Variable:
    unit = Unit(source.unit_label) if strip_unit(array.variable)[1].is_specified else None
    return read_floats(array.variable, f"targets: {array.name!r}", unit)[0]


def reproject_pair(
    observations: Observations, pair: list[xr.DataArray], source: GridMapping, destination: GridMapping
) -> list[xr.DataArray]:
    """Transform the targets' east and north coordinates. The results keep the targets' coordinates and CRS."""
    x, y = pair
    subject = f"targets: {x.name!r} and {y.name!r}"
    y = align_to_data(y, x, set(x.dims) & set(y.dims), f"targets: {y.name!r}")
    systems = {
        "source": source.read_crs(subject),
        "destination": destination.read_crs(f"The predictors {observations.space.names}"),
    }
    try:
        pyproj.Transformer.from_crs(systems["source"], systems["destination"])
    except pyproj.exceptions.ProjError as error:
        raise InputError(f"{subject} cannot be transformed from the CRS {source} to {destination}: {error}") from error
    if (point_count := np.prod(list({**x.sizes, **y.sizes}.values()), dtype=float)) > _MAX_POINTS and not x.chunks:
        raise InputError(
            f"{subject} give {point_count:,.0f} points to reproject, over the limit of {_MAX_POINTS:,} in memory. "
            "Predict one part of the targets at a time."
        )
    columns = xr.apply_ufunc(
        _transform_points,
        *(_read_coordinate(array, source) for array in (x, y)),
        kwargs=systems,
        output_core_dims=[[], []],
        dask="parallelized",
        output_dtypes=[float, float],
    )
    # A data variable becomes a coordinate, so that results are labelled with the targets as given.
    arrays = [
        array if array.name in array.coords else array.assign_coords({array.name: array.variable}) for array in (y, x)
    ]
    coords = xr.merge([array.coords.to_dataset() for array in arrays], compat="override", join="override").coords
    if not any(map(is_grid_mapping, coords.variables.values())):
        coords = coords.assign({CRS_NAME: source.to_variable()})
    space = observations.space
    attrs = {"units": destination.unit_label} if space.axes[space.horizontal_indices[0]].unit.is_specified else {}
    return [xr.DataArray(column.transpose(*y.dims, ...), coords, attrs=attrs) for column in columns]


def find_destination(observations: Observations, site_kind: str | None) -> GridMapping | None:
    """Return the CRS of the horizontal predictors, whose type is `site_kind`; None if it is unknown."""
    grid_mapping = find_grid_mapping(observations.data)
    if grid_mapping and grid_mapping.kind == site_kind:
        return grid_mapping
    return WGS84 if site_kind == "geographic" else None
