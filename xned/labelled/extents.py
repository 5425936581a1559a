"""The extent of a grid: the bounds of the sites without remote outliers, or a given region."""

import functools
import operator
import warnings
from collections.abc import Collection, Hashable, Mapping, Sized
from dataclasses import replace
from math import cos, prod, radians
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xned.chunked.aliases import MaybeDelayed
from xned.chunked.gather import gather_rows
from xned.chunked.reduce import compute_together, reduce_all
from xned.engine.compiling import Floats
from xned.engine.table import Table
from xned.errors import InputError, XnedWarning
from xned.labelled.axes import KM_PER_DEGREE, Axis, Sphere
from xned.labelled.observations import Observations
from xned.labelled.space import Space
from xned.labelled.targets import convert_target_value

type Bounds = dict[str, Floats]  # (lower, upper) for each predictor name

_MIN_LONGITUDE_GAP = 10  # degrees; data without a wider gap are global
_MAX_OUTLIER_FRACTION = 0.02  # more remote sites than this are a part of the survey
_OUTLIER_DISTANCE = 3  # in extents of the other sites; such a site would make the cells four times as wide
_MIN_OUTLIER_SAMPLE = 20  # fewer sites do not define an extent
_OUTLIER_SAMPLE_SIZE = 16_384  # sites from which the extent of the others is estimated
_MAX_REPORTED_SITES = 3


def _get_column_indices(space: Space) -> dict[str, int]:
    """Return the index of each predictor among the coordinate columns, of which the sphere has two."""
    return {
        name: axis_index + (space.sphere and axis_index > 0) + name_index
        for axis_index, axis in enumerate(space.axes)
        for name_index, name in enumerate(axis.names)
    }


def compute_unit_lengths(space: Space, bounds: Bounds) -> dict[str, float]:
    """Return the length of one unit of each predictor: km per degree at the middle latitude, or else 1."""
    lengths = dict.fromkeys(space.names, 1.0)
    if space.sphere:
        lon, *lat = space.axes[0].names
        lengths |= dict.fromkeys([lon, *lat], KM_PER_DEGREE)
        lengths[lon] *= max(cos(radians(bounds[lat[0]].mean())), 1e-6) if lat else 1.0
    return lengths


def compute_group_spans(space: Space, bounds: Bounds) -> dict[str, float]:
    """Return, in the unit of each predictor, the longest span among the predictors that share its scale."""
    groups, factors = space.get_scale_groups()
    unit_lengths = compute_unit_lengths(space, bounds)
    spans = factors * [max(np.ptp(bounds[name]) * unit_lengths[name] for name in axis.names) for axis in space.axes]
    return {
        name: spans[np.equal(groups, group)].max() / factor / unit_lengths[name]
        for axis, group, factor in zip(space.axes, groups, factors, strict=True)
        for name in axis.names
    }


def _compute_block_extrema(table: Table, sphere: bool) -> Floats:
    """Return (minimum, negated maximum) of each coordinate, then of the longitudes within each of 360 degrees."""
    present = table.compute_valid_mask()
    columns = [column[present] for column in table.coordinates]
    extrema = np.full((len(columns) + 360, 2), np.inf)
    extrema[: len(columns)] = [(column.min(initial=np.inf), -column.max(initial=-np.inf)) for column in columns]
    if sphere:
        lon = columns[0] % 360
        for side, sign in enumerate((1, -1)):
            np.minimum.at(extrema[-360:, side], lon.astype(int) % 360, sign * lon)
    return extrema


def _merge_extrema(*block_extrema: Floats) -> Floats:
    return np.min(block_extrema, axis=0)


def compute_extrema(observations: Observations) -> MaybeDelayed[Floats]:
    """Return the summary of the sites that `compute_bounds` takes."""
    block_function = functools.partial(_compute_block_extrema, sphere=observations.space.sphere)
    return reduce_all(replace(observations.build_site_blocks(), sphere=False), block_function, _merge_extrema)


def draw_outlier_sample(observations: Observations) -> MaybeDelayed[Table]:
    """Return the subsample of the sites that `compute_bounds` takes."""
    blocks = observations.build_site_blocks()
    fraction = max(_OUTLIER_SAMPLE_SIZE / prod(blocks.shape), _MIN_OUTLIER_SAMPLE / blocks.row_count)
    return gather_rows(blocks, min(fraction, 1.0))


def _compute_longitude_bounds(raw_bounds: Floats, degree_bounds: Floats) -> Floats:
    """Return (west, east) without the widest gap, in the data's longitude convention where that is possible."""
    minima, maxima = degree_bounds[np.isfinite(degree_bounds[:, 0])].T
    gaps = np.r_[minima[1:], minima[0] + 360] - maxima
    gap_index = int(np.argmax(gaps))
    width, is_global = 360 - gaps[gap_index], gaps[gap_index] < _MIN_LONGITUDE_GAP
    if np.ptp(raw_bounds) <= (360 if is_global else width + 1e-9):
        return raw_bounds
    if is_global:
        return np.array([-180.0, 180.0])
    west = minima[(gap_index + 1) % len(minima)]
    west -= 360 * (west >= 180)
    return np.array([west, west + width])


def _convert_to_bounds(space: Space, extrema: Floats) -> Bounds:
    if not np.isfinite(extrema[0, 0]):
        raise InputError(f"No observation has all of {space.names}, so there is no region to grid. Check the data.")
    extrema = extrema * [1, -1]
    bounds = {name: extrema[index] for name, index in _get_column_indices(space).items()}
    if space.sphere:
        bounds[space.names[0]] = _compute_longitude_bounds(extrema[0], extrema[-360:])
    return bounds


def _compute_fences(space: Space, sites: Table) -> Bounds:
    """Return the bounds beyond which a site is an outlier; none along a predictor whose extent is undefined."""
    present = sites.compute_valid_mask()
    count = int(present.sum())
    if count < _MIN_OUTLIER_SAMPLE:
        return {}
    columns = [column[present] for column in sites.coordinates]
    if space.sphere:  # from unit vectors to degrees, with the branch cut opposite the mean longitude
        x, y, z = columns[:3]
        center = np.degrees(np.arctan2(y.sum(), x.sum()))
        columns[:3] = (
            center + _wrap_degrees(np.degrees(np.arctan2(y, x)) - center),
            np.degrees(np.arcsin(z.clip(-1, 1))),
        )
    trim_count = max(int(_MAX_OUTLIER_FRACTION * count), 1)
    ranks = [trim_count, count - 1 - trim_count]
    trimmed = {name: np.partition(columns[index], ranks)[ranks] for name, index in _get_column_indices(space).items()}
    spans = compute_group_spans(space, trimmed)
    return {name: trimmed[name] + np.array([-1, 1]) * _OUTLIER_DISTANCE * span for name, span in spans.items() if span}


def _wrap_degrees[T: (Floats, xr.Variable)](angles: T) -> T:
    return (angles + 180) % 360 - 180


def _is_outside(space: Space, name: str, values: Any, fence: Floats) -> Any:
    offsets = values - fence.mean()
    return abs(_wrap_degrees(offsets) if space.sphere and name == space.names[0] else offsets) > np.ptp(fence) / 2


def _describe_site(observations: Observations, indexer: Mapping[Hashable, int]) -> str:
    """Return the labels and the coordinates of one site, as in "station=17 (lon=0, lat=0)"."""
    space, data = observations.space, observations.data
    labels = [f"{dim}={np.asarray(data[dim].variable[index].to_numpy())}" for dim, index in indexer.items()]
    columns = [column.isel(indexer, missing_dims="ignore") for column in observations.table.coordinates]
    values = {name: float(columns[index]) for name, index in _get_column_indices(space).items()}
    coordinates = [
        f"{name}={axis.to_labels(np.array([values[name]]))[0]}" for axis in space.axes for name in axis.names
    ]
    return f"{', '.join(labels)} ({', '.join(coordinates)})"


def compute_bounds(observations: Observations, extrema: Floats, sites: Table, fixed_names: Collection[str]) -> Bounds:
    """Return the bounds of the sites. A few remote sites are excluded, with a warning.

    `sites` is the result of `draw_outlier_sample`. No outliers are sought along `fixed_names`.
    """
    space, columns = observations.space, observations.table.coordinates
    bounds, column_indices = _convert_to_bounds(space, extrema), _get_column_indices(space)
    outside = [
        _is_outside(space, name, columns[column_indices[name]], fence)
        for name, fence in _compute_fences(space, sites).items()
        if name not in fixed_names and _is_outside(space, name, np.r_[bounds[name], bounds[name].mean()], fence).any()
    ]
    if not outside:
        return bounds
    present = Table(columns).compute_valid_mask()
    is_outlier = functools.reduce(operator.or_, outside) & present
    outlier_flags, site_count = compute_together(is_outlier.data, present.data.sum())
    outlier_count = int(outlier_flags.sum())
    if not 0 < outlier_count <= max(_MAX_OUTLIER_FRACTION * site_count, 1):
        return bounds
    indexers = (
        dict(zip(is_outlier.dims, row, strict=True)) for row in np.argwhere(outlier_flags)[:_MAX_REPORTED_SITES]
    )
    warnings.warn(
        f"The grid excludes {outlier_count:,} of {site_count:,} sites, which are far from all others: "
        f"{'; '.join(_describe_site(observations, indexer) for indexer in indexers)}. "
        "Check their coordinates, or give region= to set the grid's extent.",
        XnedWarning,
        skip_file_prefixes=(f"{Path(__file__).parents[1]}/",),
    )
    inliers = observations.replace_coordinates(space, tuple(column.where(~is_outlier) for column in columns))
    return _convert_to_bounds(space, compute_together(compute_extrema(inliers))[0])


def _has_length(value: object, length: int) -> bool:
    return isinstance(value, Sized) and np.iterable(value) and len(value) == length


def _read_endpoint(value: object, axis: Axis, name_index: int) -> float:
    variables = [xr.Variable((), 0.0)] * len(axis.names)
    variables[name_index] = convert_target_value(value, axis.names[name_index], axis, name_index).variable
    if variables[name_index].ndim:
        raise InputError(f"region has the end {value!r} along {axis.names[name_index]!r}. Give a single value.")
    return float(axis.to_floats(variables, "region")[name_index])


def read_region(space: Space, region: Any) -> Bounds:
    """Return the bounds that the `region` option sets, which may cover only some predictors."""
    if region is None:
        return {}
    endpoints = region
    if not isinstance(region, Mapping) and _has_length(region, 2 * len(space.names)):
        endpoints = {name: region[2 * index : 2 * index + 2] for index, name in enumerate(space.names)}
    has_valid_keys = isinstance(endpoints, Mapping) and set(endpoints) <= set(space.names)
    if not (has_valid_keys and all(_has_length(pair, 2) for pair in endpoints.values())):
        raise InputError(
            f"region={region!r} is invalid. Give the two ends of each of {space.names} in that order, "
            "such as (west, east, south, north), or a mapping from some of these names to their ends."
        )
    bounds = {}
    for axis in space.axes:
        for name_index, name in enumerate(axis.names):
            if name not in endpoints:
                continue
            lower, upper = (_read_endpoint(value, axis, name_index) for value in endpoints[name])
            if isinstance(axis, Sphere) and name_index == 0 and upper < lower:
                upper += 360
            if not lower <= upper:
                raise InputError(
                    f"region={region!r} runs backwards or is NaN along {name!r}. Give the lower bound first."
                )
            bounds[name] = np.array([lower, upper])
    return bounds
