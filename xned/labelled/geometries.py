"""Shapely geometries, as in a GeoDataFrame or an xvec coordinate, converted to coordinates with a CRS."""

import sys
from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr
lazy import shapely  # optional; whoever passes a geometry has it

from xned.errors import InputError
from xned.labelled.crs import GridMapping, find_grid_mapping

CRS_NAME = "spatial_ref"  # as in rioxarray
_LON_LAT_ATTRS = {
    "lon": {"standard_name": "longitude", "units": "degrees_east"},
    "lat": {"standard_name": "latitude", "units": "degrees_north"},
}
_POLYGON_POINT_COUNT = 400  # the mean of a field over a polygon changes little with a finer lattice
_MAX_LATTICE_SIZE = 1_000_000  # over the bounding box of a thin polygon


def holds_geometries(array: object) -> bool:
    """Test for an in-memory array of shapely geometries."""
    if not isinstance(array, xr.DataArray | pd.Series) or "shapely" not in sys.modules:
        return False
    if array.dtype != object or getattr(array, "chunks", None):
        return array.dtype.name == "geometry"
    return isinstance(next((cell for cell in np.asarray(array).flat if cell is not None), None), shapely.Geometry)


def _find_crs(array: xr.DataArray) -> GridMapping | None:
    sources = array.xindexes.get(array.name), array.variable.data
    crs = next(filter(None, (getattr(source, "crs", None) for source in sources)), array.attrs.get("crs"))
    return GridMapping({"crs_wkt": crs}) if crs else find_grid_mapping(array)


def convert_geometries(array: xr.DataArray) -> tuple[dict[str, xr.Variable], dict[Hashable, xr.Variable]]:
    """Return the centroids as lon and lat, or as x and y, and a grid mapping variable if their CRS is known."""
    geometries = np.array(array.values, object)
    geometries[pd.isna(geometries)] = None
    geometries[shapely.is_empty(geometries)] = None
    centroids = shapely.centroid(geometries)
    attrs: dict[str, dict[str, str]] = {"x": {}, "y": {}}
    mapping_variables: dict[Hashable, xr.Variable] = {}
    if grid_mapping := _find_crs(array):
        crs = grid_mapping.read_crs(f"The geometries {array.name!r}")
        mapping_variables[CRS_NAME] = grid_mapping.to_variable()
        unit = grid_mapping.unit_label
        attrs = {name: {"standard_name": f"projection_{name}_coordinate", "units": unit} for name in attrs}
        attrs = _LON_LAT_ATTRS if crs.is_geographic else attrs
    columns = zip(attrs, (shapely.get_x(centroids), shapely.get_y(centroids)), strict=True)
    return {name: xr.Variable(array.dims, column, attrs[name]) for name, column in columns}, mapping_variables


def _label_series(series: pd.Series, data: xr.DataArray, argument: str) -> xr.DataArray:
    """Return a GeoSeries along the dimension of `data` that its index names, or else that has its length."""
    dims = [dim for dim in data.dims if dim == series.index.name]
    dims = dims or [dim for dim, size in data.sizes.items() if size == len(series)]
    if len(dims) != 1:
        raise InputError(
            f"{argument}: {len(series)} geometries match {len(dims)} of the dimensions {dict(data.sizes)}; expected "
            "one. Name the dimension, as in frame.rename_axis('station')."
        )
    is_labelled = dims[0] == (series.index.name or "index")
    coords = {dims[0]: series.index.rename(dims[0])} if is_labelled else {}
    return xr.DataArray(np.asarray(series), coords, dims, series.name, {"crs": getattr(series, "crs", None)})


def find_geometries(data: xr.DataArray, item: object, argument: str) -> xr.DataArray | None:
    """Return the geometries that an item of `argument` is or names; None if it is anything else."""
    if isinstance(item, pd.DataFrame):
        item = getattr(item, "geometry", None)
    array = data[item] if isinstance(item, str) and item in data.coords else item
    if not holds_geometries(array):
        return None
    return _label_series(array, data, argument) if isinstance(array, pd.Series) else array  # type: ignore[return-value]


def unpack_geometry_frame(frame: pd.DataFrame) -> xr.Dataset:
    """Return a GeoDataFrame's rows as points with coordinates and a grid mapping, which NetCDF can store."""
    geometry_names = [name for name in frame if holds_geometries(frame[name])]
    active_name = getattr(frame, "active_geometry_name", None) or geometry_names[0]
    series = frame[active_name]
    dataset = xr.Dataset.from_dataframe(pd.DataFrame(frame).drop(columns=geometry_names))
    array = xr.DataArray(np.asarray(series), dims=list(dataset.dims), attrs={"crs": getattr(series, "crs", None)})
    pair, mapping_variables = convert_geometries(array.rename(active_name))
    return dataset.assign_coords(pair | mapping_variables)


def _sample_polygon(polygon: shapely.Geometry) -> np.ndarray:
    """Return the centres of the cells of a regular lattice that lie in `polygon`, as points."""
    if polygon is None or not polygon.area:
        return np.array([polygon], object)
    west, south, east, north = polygon.bounds
    width, height = east - west, north - south
    step = np.sqrt(max(polygon.area / _POLYGON_POINT_COUNT, width * height / _MAX_LATTICE_SIZE))
    counts = [min(max(round(length / step), 1), _MAX_LATTICE_SIZE) for length in (width, height)]
    x, y = np.meshgrid(*((np.arange(count) + 0.5) / count for count in counts))
    x, y = west + width * x, south + height * y
    is_inside = shapely.contains_xy(polygon, x, y)
    return shapely.points(x[is_inside], y[is_inside]) if is_inside.any() else np.array([polygon.point_on_surface()])


def discretize_polygons(targets: object, regions: object) -> tuple[xr.Dataset, xr.DataArray, xr.DataArray] | None:
    """Return points that fill each polygon of `targets`, their region labels and their areas; None without polygons.

    Each polygon is a region, labelled by its index, unless `regions` names a variable of the targets.
    """
    if isinstance(targets, pd.Series):
        targets = targets.to_frame(targets.name or "geometry")
    if isinstance(targets, pd.DataFrame) and any(holds_geometries(targets[name]) for name in targets):
        targets = xr.Dataset.from_dataframe(targets.rename_axis(targets.index.name or "region"))
    if isinstance(targets, xr.DataArray):
        targets = targets.coords.to_dataset() if targets.name in (None, *targets.coords) else targets.to_dataset()
    if not isinstance(targets, xr.Dataset):
        return None
    array = next((targets[name] for name in targets.variables if holds_geometries(targets[name])), None)
    if array is None or array.ndim != 1 or shapely.get_dimensions(polygons := np.asarray(array.values)).max() < 2:
        return None
    (dim,), samples = array.dims, [_sample_polygon(polygon) for polygon in polygons]
    counts = np.array([len(sample) for sample in samples])
    rows = xr.Variable("xned_point", np.repeat(np.arange(len(counts)), counts))
    grid_mapping = _find_crs(array)
    attrs = {"crs": grid_mapping.read_crs(f"targets: {array.name!r}")} if grid_mapping else {}
    pair, mapping_variables = convert_geometries(xr.DataArray(np.concatenate(samples), dims=rows.dims, attrs=attrs))
    areas = rows.copy(data=np.repeat(np.nan_to_num(shapely.area(polygons)) / counts, counts))
    areas = areas * np.cos(np.radians(pair["lat"].values)) if "lat" in pair else areas
    labels = targets[regions] if isinstance(regions, str) and regions in targets.variables else regions
    if not isinstance(labels, xr.DataArray):
        labels = targets[dim] if dim != array.name else xr.DataArray(np.arange(len(counts)), dims=[dim], name=dim)
    points = targets.drop_vars([array.name, dim], errors="ignore").isel({dim: rows}, missing_dims="ignore")
    point_labels = xr.DataArray(labels.variable.to_base_variable().isel({dim: rows}), name=labels.name or "region")
    return points.assign_coords(pair | mapping_variables), point_labels, xr.DataArray(areas)
