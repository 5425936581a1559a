"""The spacing and effective dimension of the sites."""

import functools
import json

import dask.array as da
import numpy as np
import xarray as xr

from xned.chunked.gather import apply_to_slices
from xned.chunked.row_order import sort_rows
from xned.covariance.anisotropy import compute_tangent_basis, convert_to_lon_lat
from xned.diagnostics.patterns import map_gap_patterns
from xned.diagnostics.sample import (
    build_diagnostic_dataset,
    check_name_conflicts,
    compute_default_metric,
    list_index_names,
)
from xned.diagnostics.sites import compute_neighbor_distances, find_strips
from xned.engine.compiling import Floats, Integers
from xned.engine.metric import Metric
from xned.engine.table import Table
from xned.labelled.aliases import DimsLike, VariablesLike
from xned.labelled.lookup import find_variables
from xned.labelled.observations import Observations, read_observations
from xned.labelled.results import attach_unit, build_length_variable
from xned.labelled.settings import with_default_settings
from xned.labelled.units import Unit

_COUNT_NAMES = {"n": "number of observations", "effective_dimension": "effective dimension"}
_DISTANCE_NAMES = {
    "min_distance": "minimum distance between two observations",
    "median_nearest_distance": "median distance to the nearest other observation",
    "max_nearest_distance": "maximum distance to the nearest other observation",
    "width": "maximum width of a strip",
}
_SCALAR_COUNT = len(_COUNT_NAMES) + len(_DISTANCE_NAMES) + 1


@with_default_settings
def geometry(
    data: xr.DataArray, on: VariablesLike, *, dim: DimsLike | None = None, sphere: bool | None = None
) -> xr.Dataset:
    """Describe the sites of the valid observations: their spacing, and whether they fill their region.

    Sites have a lower effective dimension than their space if up to six straight strips (or sheets) hold them
    all, and the widths of these add up to at most a quarter of the region's length.

    Parameters
    ----------
    on : str, DataArray, or a list of them
        The sites. Every dimension that they do not span is kept, and each of its slices has its own gaps.
    dim, sphere
        As for `regress`.

    Returns
    -------
    Dataset
        ``n``; ``min_distance``, which is zero if a site repeats; ``median_nearest_distance`` and
        ``max_nearest_distance``; ``effective_dimension``; the widest strip's ``width``, NaN for a filled region;
        the ``score``, total width over length; and each site's ``strip``, -1 in a gap.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xned
    >>> x, y = np.tile(np.arange(50), 2), np.repeat([0, 30], 50)
    >>> lines = xr.DataArray(np.ones(100), dims="site", coords={"x": ("site", x), "y": ("site", y)})
    >>> geometry = lines.ned.geometry(["x", "y"])
    >>> int(geometry.effective_dimension), np.unique(geometry.strip).tolist(), float(geometry.min_distance)
    (1, [0, 1], 1.0)
    """
    observations = read_observations(data, on, dim=dim, sphere=sphere)
    names, block_dims = observations.space.names, observations.block_dims
    check_name_conflicts(
        (*list_index_names(data, data.dims), *names), *_COUNT_NAMES, *_DISTANCE_NAMES, "score", "strip"
    )
    block_function = functools.partial(_compute_block, metric=compute_default_metric(observations))
    outputs = apply_to_slices(observations.build_blocks(), block_function, _SCALAR_COUNT + observations.row_count)
    scalars = (xr.Variable(block_dims, outputs[index, ...]) for index in range(_SCALAR_COUNT))
    variables = {name: attach_unit(next(scalars).astype(np.int64), Unit(), text) for name, text in _COUNT_NAMES.items()}
    variables |= {name: _label_distances(next(scalars), observations, text) for name, text in _DISTANCE_NAMES.items()}
    variables["score"] = attach_unit(next(scalars), Unit(), "total width of the strips over their length")
    strip_dims = (*observations.sample_dims, *block_dims)
    strips = outputs[_SCALAR_COUNT:].reshape([data.sizes[name] for name in strip_dims]).astype(np.int8)
    if isinstance(strips, da.Array) and data.chunks is not None:  # to match the lazy coordinates of the sites
        strips = strips.rechunk(tuple(data.variable.chunksizes[name] for name in strip_dims))
    variables["strip"] = attach_unit(xr.Variable(strip_dims, strips), Unit(), "strip")
    new_coords = {
        name: variable for name, variable in find_variables(data, on, "on").items() if name not in data.coords
    }
    return build_diagnostic_dataset("geometry", data, variables, dict(new_coords.items()), on=json.dumps(names))


def _label_distances(distances: xr.Variable, observations: Observations, long_name: str) -> xr.Variable:
    """Attach the unit of the default metric to `distances`."""
    if not observations.space.has_single_scale:
        return attach_unit(distances, Unit(), f"{long_name}, in standard deviations of the predictors")
    return build_length_variable(distances, observations.space.axes[0], observations.unit, long_name)


def _project_points(points: Floats, metric: Metric) -> Floats:
    """Return scaled Euclidean coordinates; on the sphere, azimuthal equidistant ones about the centroid."""
    if not metric.sphere:
        return (points - points[:, :1]) * metric.scale[:, None]
    east, north = frame = compute_tangent_basis(convert_to_lon_lat(points[:3].mean(axis=1)))
    tangential = frame @ points[:3]
    radii = np.hypot(*tangential)
    arcs = np.arctan2(radii, np.cross(east, north) @ points[:3])
    return np.concatenate([tangential * arcs / np.maximum(radii, 1e-300), points[3:]]) * metric.scale[1:, None]


def _compute_block(sample: Table, metric: Metric) -> Floats:
    """Return the scalars, then the strip of each row, as (outputs, slices, groups)."""
    slice_count, group_count, row_count = sample.shape
    out = np.full((_SCALAR_COUNT + row_count, slice_count, group_count), np.nan)
    out[: len(_COUNT_NAMES)], out[_SCALAR_COUNT:] = 0, -1

    def process_pattern(slice_indices: Integers, group: int, table: Table) -> None:
        table = sort_rows(table._replace(values=()), metric.sphere)  # rounding must not depend on the row order
        points, rows = table.stack_coordinates(), table.extras[0].reshape(-1, 1)
        nearest = compute_neighbor_distances(points, metric, 1) if len(rows) > 1 else np.full(1, np.nan)
        strips = find_strips(_project_points(points, metric))
        spacings = nearest.min(), np.median(nearest), nearest.max()
        scalars = [len(rows), strips.dimension, *spacings, strips.width, strips.score]
        out[:_SCALAR_COUNT, slice_indices, group] = np.c_[scalars]
        out[_SCALAR_COUNT + rows, slice_indices, group] = strips.labels[:, None]

    map_gap_patterns(sample._replace(extras=(np.arange(row_count)[None, None],)), process_pattern)
    return out
