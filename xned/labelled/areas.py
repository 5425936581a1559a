"""Default weights of an average: the relative areas of the cells of a longitude/latitude grid."""

import re
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from xned.chunked.reduce import call_or_delay
from xned.engine.compiling import Floats, Integers
from xned.labelled.axes import DEGREE
from xned.labelled.cell_geometry import compute_band_areas, compute_curvilinear_areas, compute_longitude_widths
from xned.labelled.geographic import get_geographic_role
from xned.labelled.numbers import check_value_range, read_floats
from xned.labelled.observations import Observations
from xned.labelled.times import holds_times

_MAX_LATITUDE_COUNT = 1 << 16  # above a global 500 m grid; bounds the memory spent on scattered sites
_MIN_UNIFORM_FRACTION = 0.9  # of cells with equal row counts; rounded scattered sites repeat at random


class _CellCounts(NamedTuple):
    """Distinct sites, and the number of rows at each."""

    sites: np.ndarray  # lon + 1j * lat
    row_counts: Integers


class _Lattice(NamedTuple):
    """The sorted axes of a flattened grid, and the area factor of each entry."""

    lons: Floats
    lats: Floats
    widths: Floats
    band_areas: Floats


def apply_area_weights(observations: Observations, sphere: bool | None = None) -> Observations:
    """Weight grid cells by area, unless `observations` has weights, its sites are scattered or `sphere` is False.

    Lazy coordinates give lazy weights, which are equal if the sites prove to be scattered.
    """
    if observations.table.weights or (sphere is not None and not sphere):
        return observations
    areas = _read_cell_measure(observations)
    if areas is None:
        has_lon_lat = len(observations.space.axes[0].names) == 2
        areas = _compute_sphere_areas(observations) if has_lon_lat else _compute_axis_areas(observations)
    return observations if areas is None else replace(observations, table=observations.table._replace(weights=(areas,)))


def attach_cell_areas(data: xr.DataArray, areas: xr.Variable) -> xr.DataArray:
    """Return `data` with `areas` as its CF cell measure, which `apply_area_weights` prefers to inferred areas."""
    return data.assign_coords(xned_cell_area=areas).assign_attrs(cell_measures="area: xned_cell_area")


def _read_cell_measure(observations: Observations) -> xr.Variable | None:
    """Return the coordinate that CF's `cell_measures` names as the area, if it varies within the sample."""
    data = observations.data
    match = re.search(r"\barea:\s*(\S+)", str(data.attrs.get("cell_measures", data.encoding.get("cell_measures"))))
    if match and match[1] in data.coords and set(data.coords[match[1]].dims) & set(observations.sample_dims):
        areas = read_floats(data.coords.variables[match[1]], f"cell_measures: {match[1]!r}")[0]
        return check_value_range(
            areas, 0, np.inf, f"cell_measures: {match[1]!r} holds the negative area {{value}}. Mask it."
        )
    return None


def _compute_axis_areas(observations: Observations) -> xr.Variable | None:
    """Return the weights for a grid's latitude or longitude axis, when the predictors vary along only one."""
    data = observations.data
    variables = data.coords.variables
    roles = {name: get_geographic_role(name, variable) for name, variable in variables.items()}
    for name in observations.space.names:
        if not roles.get(name) or variables[name].ndim != 1 or variables[name].dims[0] not in observations.sample_dims:
            continue
        (dim,) = variables[name].dims
        partners = [variables[other] for other, role in roles.items() if role not in (None, roles[name])]
        is_index = name == dim and len(np.unique(variables[name].to_numpy())) == data.sizes[dim]
        if all(dim not in other.dims for other in partners) and (is_index or any(other.ndim for other in partners)):
            degrees = read_floats(variables[name], f"on: {name!r}", DEGREE)[0]
            return _map_core_dims(
                compute_band_areas if roles[name] == "lat" else compute_longitude_widths, [dim], degrees
            )
    return None


def _compute_sphere_areas(observations: Observations) -> xr.Variable | None:
    data = observations.data
    lon, lat = observations.table.coordinates[:2]
    if lon.ndim == lat.ndim == 1 and lon.dims != lat.dims:
        widths = _map_core_dims(compute_longitude_widths, list(lon.dims), lon)
        return _map_core_dims(compute_band_areas, list(lat.dims), lat) * widths
    if not (lon.ndim and lat.ndim):
        return _compute_axis_areas(observations)
    dims = [dim for dim in observations.sample_dims if dim in {*lon.dims, *lat.dims} and not _is_time(data, dim)]
    if len(dims) >= 2:
        grid_dims = sorted(dims, key=data.sizes.__getitem__)[-2:]  # any others count tiles
        sizes = {**lon.sizes, **lat.sizes}
        return _map_core_dims(compute_curvilinear_areas, grid_dims, lon.set_dims(sizes), lat.set_dims(sizes))
    if lon.dims == lat.dims == tuple(dims) and dims:
        return _compute_stacked_areas(observations, lon, lat)
    return None


def _is_time(data: xr.DataArray, dim: Hashable) -> bool:
    return "time" in str(dim).lower() or (dim in data.coords and holds_times(data.coords.variables[dim]))


def _map_core_dims(function: Callable[..., Floats], dims: list[Hashable], *variables: xr.Variable) -> xr.Variable:
    """Apply `function` to arrays that span the whole of `dims`; lazily if a variable is lazy."""
    return xr.apply_ufunc(
        function,
        *(variable.chunk(dict.fromkeys(dims, -1)) if variable.chunks else variable for variable in variables),
        input_core_dims=[dims] * len(variables),
        output_core_dims=[dims],
        vectorize=True,
        dask="parallelized",
        output_dtypes=[float],
        keep_attrs=False,
    )


def _compute_stacked_areas(observations: Observations, lon: xr.Variable, lat: xr.Variable) -> xr.Variable | None:
    """Return the areas of grid cells that were flattened to one dimension, possibly with some dropped."""
    data, (dim,) = observations.data, lon.dims
    is_stacked = dim in data.xindexes and data.xindexes.is_multi(dim)
    levels = [name for name in data.xindexes.get_all_coords(dim) if name != dim] if is_stacked else []
    has_lon_lat_levels = set(observations.space.axes[0].names) <= set(levels)
    grid_levels = [name for name in levels if not _is_time(data, name)]
    if len(grid_levels) == 2 and not has_lon_lat_levels:
        rows, columns = (pd.factorize(data[name].to_numpy(), sort=True)[0] for name in grid_levels)
        if (rows.max() + 1) * (columns.max() + 1) <= 100 * len(
            rows
        ):  # sparser levels are identifiers, not grid indices
            indices = xr.Variable([dim], rows), xr.Variable([dim], columns)
            return _map_core_dims(_compute_unstacked_areas, [dim], lon, lat, *indices)

    if not (lon.chunks or lat.chunks):
        lattice = _find_lattice(has_lon_lat_levels, _count_cells(lon.data, lat.data))
        return lattice and xr.Variable([dim], _look_up_areas(lon.data, lat.data, lattice))
    chunks = lon.chunks or lat.chunks
    lons, lats = (da.asarray(variable.data).rechunk(chunks) for variable in (lon, lat))
    counts = [call_or_delay(_count_cells, *pair) for pair in zip(lons.to_delayed(), lats.to_delayed(), strict=True)]
    lazy_lattice = call_or_delay(_find_lattice, has_lon_lat_levels, *counts)
    return xr.Variable([dim], da.map_blocks(_look_up_areas, lons, lats, lazy_lattice, meta=np.empty(0)))


def _compute_unstacked_areas(lon: Floats, lat: Floats, rows: Integers, columns: Integers) -> Floats:
    grids = np.full((2, rows.max() + 1, columns.max() + 1), np.nan)
    grids[:, rows, columns] = lon, lat
    return compute_curvilinear_areas(*grids)[rows, columns]


def _count_cells(lon: Floats, lat: Floats) -> _CellCounts | None:
    """Count the rows at each distinct site; return None if there are too many latitudes for a grid."""
    if len(np.unique(lat)) > _MAX_LATITUDE_COUNT:
        return None
    sites = lon + 1j * lat
    return _CellCounts(*np.unique(sites[np.isfinite(sites)], return_counts=True))


def _find_lattice(allow_uneven_counts: bool, *blocks: _CellCounts | None) -> _Lattice | None:
    """Return the lattice on which most sites have adjacent sites along both axes, or None if they are scattered."""
    counted = [block for block in blocks if block is not None]
    if len(counted) < len(blocks):
        return None
    sites, site_indices = np.unique(np.concatenate([block.sites for block in counted]), return_inverse=True)
    row_counts = np.bincount(site_indices, np.concatenate([block.row_counts for block in counted]))
    (lons, columns), (lats, rows) = (np.unique(axis, return_inverse=True) for axis in (sites.real, sites.imag))
    if len(sites) < len(lons) + len(lats) or not 0 < len(lats) <= _MAX_LATITUDE_COUNT:
        return None
    if not allow_uneven_counts and np.mean(row_counts == np.median(row_counts)) < _MIN_UNIFORM_FRACTION:
        return None
    stride = len(lons) + 1  # the spare column separates consecutive rows
    cells = rows * stride + columns
    has_adjacent = [np.isin(cells + step, cells) | np.isin(cells - step, cells) for step in (1, stride)]
    if np.mean(has_adjacent[0] & has_adjacent[1]) <= 0.5:
        return None
    return _Lattice(lons, lats, compute_longitude_widths(lons), compute_band_areas(lats))


def _look_up_areas(lon: Floats, lat: Floats, lattice: _Lattice | None) -> Floats:
    if lattice is None:
        return np.ones(len(lon))
    widths = lattice.widths.take(np.searchsorted(lattice.lons, lon), mode="clip")
    return widths * lattice.band_areas.take(np.searchsorted(lattice.lats, lat), mode="clip")
