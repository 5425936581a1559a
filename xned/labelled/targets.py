"""Prediction targets: grids, points or the observations, and the limits on their number."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import pint
import xarray as xr

from xned.chunked.blocks import Blocks
from xned.engine.table import Table
from xned.errors import InputError
from xned.labelled.axes import Axis, Sphere, Time, build_single_axis
from xned.labelled.covariates import ClassIndicator
from xned.labelled.crs import GridMapping, find_grid_mapping, is_grid_mapping
from xned.labelled.date_components import compute_component
from xned.labelled.geometries import holds_geometries
from xned.labelled.lengths import split_amount
from xned.labelled.lookup import align_to_data
from xned.labelled.matching import (
    Entries,
    check_names_are_not_options,
    collect_entries,
    get_site_kind,
    list_horizontal_variables,
    match_predictors,
)
from xned.labelled.numbers import check_known_sizes, read_integer_option
from xned.labelled.observations import PADDING, Dims, Observations, arrange_axes, mask_padding
from xned.labelled.reprojection import find_destination, find_source_pair, reproject_pair
from xned.labelled.results import merge_coords, select_coords
from xned.labelled.units import Unit, convert_units, strip_unit

MAX_TARGETS = 100_000_000  # per slice in memory: a global grid at 3 km has 90 million cells
MAX_VALUES = 1_000_000_000  # float64 values that one call or one chunk allocates: 8 GB
MAX_LAZY_TARGETS = 100_000_000_000  # beyond this, the task graph alone is too large


@dataclass(frozen=True, eq=False)
class Targets:
    """The columns of `table` are Variables on `dims`, and on any batch dimensions along which they vary."""

    table: Table
    dims: Dims
    coords: xr.Coordinates  # of the result
    order: Dims  # of the result's dimensions
    are_observations: bool = False  # whether the targets are the observations
    source: object = None  # the argument that the targets were read from

    @property
    def target_count(self) -> int:
        """The number of targets in each slice."""
        sizes = {dim: size for column in self.table.columns for dim, size in column.sizes.items()}
        return prod(sizes[dim] for dim in self.dims)

    def build_blocks(self, table: Table, slices: Dims, groups: Mapping[Hashable, int], sphere: bool) -> Blocks:
        """Arrange `table` on the axes (*slices, *groups, *dims), without copying."""
        dims = (*slices, *groups, *self.dims)
        sizes = {dim: size for column in table.columns for dim, size in column.sizes.items()} | dict(groups)
        columns = [arrange_axes(column, dims) for column in table.columns]
        shape = np.broadcast_shapes(*(column.shape for column in columns))
        if shape != tuple(sizes.get(dim, 1) for dim in dims):
            columns[0] = arrange_axes(table.columns[0], dims, sizes)
        return Blocks(table.replace_columns(columns), len(slices), len(groups), sphere)


def build_observation_targets(observations: Observations) -> Targets:
    """Return the sites of the observations as targets."""
    data, table = observations.data, observations.table
    first_column = table.coordinates[0]
    missing_dims = [dim for dim in observations.sample_dims if all(dim not in c.dims for c in table.coordinates)]
    if missing_dims:
        first_column = first_column.set_dims(dict(first_column.sizes) | {dim: data.sizes[dim] for dim in missing_dims})
    sites = Table((first_column, *table.coordinates[1:]), table.covariates)
    return Targets(sites, observations.sample_dims, select_coords(data, data.dims), data.dims, True)


def _convert_sequence(values: Sequence[object], name: Hashable) -> np.ndarray | pint.Quantity:
    """Convert a sequence to an array, or to one Quantity if it holds Quantities."""
    quantities = [value for value in values if isinstance(value, pint.Quantity)]
    try:
        if values and len(quantities) == len(values):
            unit = quantities[0].units
            return type(quantities[0])([quantity.m_as(unit) for quantity in quantities], unit)
        return np.asarray(values)
    except (ValueError, TypeError) as error:
        raise InputError(f"targets: {name!r} holds values of different kinds. Give a flat list of one kind.") from error


def convert_target_value(value: object, name: Hashable, axis: Axis, position: int) -> xr.DataArray:
    """Convert a target value for `axis.names[position]` to a DataArray. A plain 1-D array gets the dimension `name`."""
    if isinstance(value, xr.DataArray):
        return value
    if isinstance(value, xr.Variable):
        return xr.DataArray(value)
    attrs: dict[str, str | None] = dict(axis.attrs[position])
    if isinstance(axis, Sphere) and (unit := axis.angle_units[position]).is_specified:
        attrs = attrs | {"units": unit.label}
    if isinstance(value, list | tuple):
        value = np.array(value, object) if isinstance(axis, ClassIndicator) else _convert_sequence(value, name)
    if isinstance(value, str) and not isinstance(axis, Time | ClassIndicator):
        number, unit = split_amount(value)
        if not np.isnan(number) and unit.is_declared:
            value, attrs = number, attrs | {"units": unit.label}
    if isinstance(value, pint.Quantity):
        unit, axis_unit = Unit.from_quantity(value), Unit(attrs.get("units"))
        if Unit(unit.label).compute_conversion(axis_unit) or not unit.compute_conversion(axis_unit):
            value, attrs = value.magnitude, attrs | {"units": unit.label}
        else:  # only the Quantity's registry defines its unit
            value = convert_units(value.magnitude, unit, axis_unit, "targets")
    if (ndim := np.ndim(value)) > 1:  # type: ignore[arg-type]
        raise InputError(f"targets: {name!r} has {ndim} dimensions without names. Give it as a DataArray.")
    variable = xr.Variable([name] * ndim, value, attrs)
    check_known_sizes(variable, f"targets: {name!r}")
    if isinstance(axis, Time) and variable.dtype.kind in "SUO":
        variable = xr.Variable(variable.dims, axis.time_reference.read_times(variable, f"targets: {name!r}"), attrs)
    return xr.DataArray(variable, {name: variable})


def _derive_components(observations: Observations, entries: Entries) -> tuple[Entries, set[str]]:
    """Add the date components that `entries` give as dates, or by their full name. Also return the keys so used."""
    entries, used_keys = dict(entries), set()
    for component, source in observations.component_sources.items():
        if component in entries:
            continue
        if (full_name := f"{source}.{component}") in entries:
            entries = {component if key == full_name else key: value for key, value in entries.items()}
        elif source in entries:
            axis = build_single_axis(source, observations.data.coords.variables[source])
            dates = convert_target_value(entries[source], source, axis, 0)
            variable = compute_component(dates.variable, source, component, "targets")
            entries[component] = xr.DataArray(variable, dates.coords)
        used_keys |= {full_name, source}
    return entries, used_keys


def _reproject_entries(
    observations: Observations, entries: Entries, grid_mapping: GridMapping | None
) -> dict[str, tuple[Hashable, xr.DataArray]]:
    """Return the horizontal predictors from the targets' position in another CRS; empty if either CRS is unknown."""
    space = observations.space
    if len(space.horizontal_names) != 2:
        return {}
    destination = find_destination(observations, get_site_kind(space, find_grid_mapping(observations.data)))
    if not (
        destination
        and (source_pair := find_source_pair(list_horizontal_variables(observations, entries), grid_mapping))
    ):
        return {}
    keys, source = source_pair
    pair = [convert_target_value(entries[key], key, Axis((str(key),), ({},), Unit()), 0).rename(key) for key in keys]
    arrays = zip(keys, reproject_pair(observations, pair, source, destination), strict=True)
    return dict(zip(space.horizontal_names, arrays, strict=True))


def read_target_arrays(
    observations: Observations, targets: object, indexers: Mapping[str, object]
) -> dict[str, tuple[Hashable, xr.DataArray]]:
    """Return each predictor's and covariate's key and array, in the order given, which is that of a grid's axes."""
    entries, used_keys = _derive_components(observations, collect_entries(targets, indexers))
    grid_mapping = next(filter(None, map(find_grid_mapping, (targets, *entries.values()))), None)
    try:
        keys, arrays = match_predictors(observations, entries, grid_mapping), {}
    except InputError:
        if not (arrays := _reproject_entries(observations, entries, grid_mapping)):
            raise
        keys = match_predictors(observations, entries, grid_mapping, without=arrays)
    arrays |= {
        name: (keys[name], convert_target_value(entries[keys[name]], keys[name], axis, index))
        for axis in (*observations.space.unwrapped.axes, *observations.covariates)
        for index, name in enumerate(axis.names)
        if name in keys
    }
    used_keys |= {str(key) for key, _ in arrays.values()}
    if unused_names := [name for name, value in indexers.items() if not (name in used_keys or holds_geometries(value))]:
        raise InputError(
            f"{unused_names[0]!r} is neither an option nor one of the predictors {list(arrays)}. Remove it."
        )
    return dict(sorted(arrays.items(), key=lambda item: list(entries).index(item[1][0])))


def read_targets(observations: Observations, targets: object, indexers: Mapping[str, object]) -> Targets:
    """Validate and convert targets. Plain 1-D arrays form a grid, and DataArrays that share a dimension are points."""
    if targets is None and not indexers:
        check_names_are_not_options(observations)
        return build_observation_targets(observations)
    data, batch_dims = observations.data, observations.batch_dims
    variables, reference_arrays = {}, dict.fromkeys(batch_dims, data)  # the first array along each dimension
    coordinate_sets: list[xr.Coordinates] = []
    for name, (key, array) in read_target_arrays(observations, targets, indexers).items():
        for dim in array.dims:
            array = align_to_data(array, reference_arrays.setdefault(dim, array), [dim], f"targets: {key!r}")
        variables[name] = array.variable
        coordinate_sets.append(array.coords)
        if key not in array.coords and (key not in reference_arrays or array.dims == (key,)):
            magnitudes, unit = strip_unit(array.variable)
            attrs = array.attrs | ({"units": unit.attribute_value} if unit.label else {})
            coordinate_sets.append(xr.Coordinates({key: xr.Variable(array.dims, magnitudes, attrs)}))

    by_ndim = sorted(variables.values(), key=lambda variable: -variable.ndim)
    if isinstance(targets, xr.DataArray):
        by_ndim.insert(0, targets.variable)
    elif isinstance(targets, xr.Dataset):
        by_ndim[:0] = [v.variable for v in targets.data_vars.values() if v.ndim > min(by_ndim[0].ndim, 1)][:1]
    dims = tuple(dict.fromkeys(d for v in by_ndim for d in v.dims if d in reference_arrays and d not in batch_dims))
    covariates = tuple(axis.to_floats([variables[axis.names[0]]], "targets")[0] for axis in observations.covariates)
    table = Table(observations.space.convert_to_columns(variables, "targets"), covariates)
    if isinstance(targets, dict) and PADDING in targets:
        table = mask_padding(table, targets[PADDING].variable)
    target_coords, replaced_names = merge_coords(*coordinate_sets), [*dims, *variables]
    if any(map(is_grid_mapping, target_coords.variables.values())):  # the result has the targets' CRS
        replaced_names += [name for name, variable in data.coords.variables.items() if is_grid_mapping(variable)]
    coords = merge_coords(target_coords, select_coords(data, batch_dims, without=replaced_names))
    return Targets(table, dims, coords, (*batch_dims, *dims), source=targets)


def check_result_size(target_count: int, output_count: int, lazy: bool, column_count: int = 0) -> None:
    """Raise if a call would allocate too much for the targets' input columns and their outputs in all slices."""
    if target_count > MAX_LAZY_TARGETS:
        raise InputError(f"{target_count:,} targets are over the limit of {MAX_LAZY_TARGETS:,}. Use a coarser grid.")
    value_count = target_count * (output_count + column_count)
    if not lazy and (target_count > MAX_TARGETS or value_count > MAX_VALUES):
        raise InputError(
            f"{target_count:,} targets by {output_count:,} slices and outputs would take {8e-9 * value_count:,.0f} GB. "
            f"In memory the limits are {MAX_TARGETS:,} targets and {MAX_VALUES:,} values. Use a coarser grid, or pass "
            "chunks='auto'."
        )


def check_chunk_size(
    axis_chunks: Mapping[int, int | tuple[int, ...]], dims: Dims, shape: tuple[int, ...], values_per_cell: int
) -> None:
    """Raise if the chunks requested for a result of `shape` do not tile it, or if one would allocate too much."""
    chunk_sizes = {}
    for index, sizes in axis_chunks.items():
        if not isinstance(sizes, tuple):
            sizes = (shape[index] if sizes < 0 else min(sizes, shape[index]),)
        elif sum(read_integer_option(size, "chunks", 0) for size in sizes) != shape[index]:
            raise InputError(f"chunks={sizes} along {dims[index]!r} must add up to its size, {shape[index]}.")
        chunk_sizes[dims[index]] = max(sizes, default=0)
    if (value_count := prod(chunk_sizes.values()) * values_per_cell) > MAX_VALUES:
        raise InputError(
            f"A chunk of {chunk_sizes} would take {8e-9 * value_count:,.0f} GB, over the limit of {MAX_VALUES:,} "
            "values. Pass smaller chunks, or chunks='auto'."
        )
