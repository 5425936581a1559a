"""Areas of the cells of a Dataset from CF's `bounds` variables."""

import functools
import operator
from collections.abc import Collection, Hashable

import numpy as np
import xarray as xr

from xned.engine.compiling import Floats
from xned.engine.metric import compute_unit_vectors
from xned.errors import InputError
from xned.labelled.axes import DEGREE
from xned.labelled.cell_geometry import compute_band_areas, compute_longitude_widths
from xned.labelled.geographic import LON_LAT, find_lon_lat_pair
from xned.labelled.numbers import read_floats


def _read_bounds(dataset: xr.Dataset, name: Hashable) -> xr.Variable | None:
    """Return the bounds of a coordinate in degrees, loaded, with the vertices last; None if it has none."""
    center = dataset.variables[name]
    if (bounds_name := (center.encoding | center.attrs).get("bounds")) not in dataset.variables:
        return None
    bounds = dataset.variables[bounds_name]
    # Combining files along time gives the bounds that dimension too.
    vertex_dims = [dim for dim in bounds.dims if dim not in center.dims]
    if not vertex_dims or not set(center.dims) <= set(bounds.dims):
        raise InputError(
            f"The bounds {bounds_name!r} have the dimensions {bounds.dims}; expected those of {name!r} and one more."
        )
    vertex_dim = [dim for dim in vertex_dims if dim not in dataset.coords or dim == vertex_dims[-1]][-1]
    bounds = bounds.isel({dim: 0 for dim in vertex_dims if dim != vertex_dim}).transpose(*center.dims, vertex_dim)
    bounds = xr.Variable(bounds.dims, bounds.data, {"units": center.attrs.get("units", "degree")} | bounds.attrs)
    return read_floats(bounds, f"The bounds {bounds_name!r}", DEGREE)[0].load()


def _compute_polygon_areas(lon: Floats, lat: Floats) -> Floats:
    """Return the solid angles of spherical polygons, as sums of signed triangles. Unused vertices may be NaN."""
    vertices = np.moveaxis(compute_unit_vectors(lon, lat), 0, -1)
    a, b, c = vertices[..., :1, :], vertices[..., 1:-1, :], vertices[..., 2:, :]
    cosines = 1 + np.vecdot(a, b) + np.vecdot(b, c) + np.vecdot(c, a)
    return np.abs(np.nansum(2 * np.arctan2(np.vecdot(a, np.cross(b, c)), cosines), axis=-1))


def _compute_axis_sizes(role: str, centers: Floats, bounds: Floats) -> Floats:
    if role == "lat":
        return np.abs(np.diff(np.sin(np.radians(bounds.clip(-90, 90)))))[..., 0]
    offsets = (bounds - centers[..., None] + 180) % 360 - 180  # a cell may span the antimeridian
    return np.abs(offsets).sum(axis=-1)


def compute_bounded_areas(dataset: xr.Dataset, sample_dims: Collection[Hashable]) -> xr.Variable | None:
    """Return the relative areas of the lon/lat cells along `sample_dims`; None if no bounds describe them."""
    variables = {str(name): variable for name, variable in dataset.variables.items()}
    bounds_names = {(v.encoding | v.attrs).get("bounds") for v in variables.values()}
    pair = find_lon_lat_pair({name: v for name, v in variables.items() if name not in bounds_names}, None)
    names = {
        role: name for role, name in zip(LON_LAT, pair, strict=False) if set(variables[name].dims) & set(sample_dims)
    }
    bounds = {role: array for role, name in names.items() if (array := _read_bounds(dataset, name)) is not None}
    if not bounds:
        return None
    if any(array.shape[-1] != 2 for array in bounds.values()):
        if len(bounds) < 2 or bounds["lon"].shape != bounds["lat"].shape:
            raise InputError(f"The cells of {pair} need bounds with the same vertices for both. Give weights instead.")
        return xr.Variable(bounds["lon"].dims[:-1], _compute_polygon_areas(bounds["lon"].values, bounds["lat"].values))
    factors = []
    for role, name in names.items():
        centers = read_floats(variables[name], repr(name), DEGREE)[0].values
        if role in bounds:
            factors.append(xr.Variable(variables[name].dims, _compute_axis_sizes(role, centers, bounds[role].values)))
        elif centers.ndim == 1:
            infer_sizes = compute_band_areas if role == "lat" else compute_longitude_widths
            factors.append(xr.Variable(variables[name].dims, infer_sizes(centers)))
    return functools.reduce(operator.mul, factors)
