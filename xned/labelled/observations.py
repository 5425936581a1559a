"""A DataArray and its predictors, validated and converted once to float Variables."""

from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod

import numpy as np
import xarray as xr

from xned.chunked.aliases import Array
from xned.chunked.blocks import Blocks
from xned.engine.table import Table
from xned.errors import InputError
from xned.labelled.axes import Axis
from xned.labelled.covariates import build_covariate_axes
from xned.labelled.crs import find_grid_mapping
from xned.labelled.date_components import find_component_sources, split_component_name
from xned.labelled.lookup import expand_composites, find_variable, find_variables, list_items, read_dimensions
from xned.labelled.numbers import check_value_range, read_floats
from xned.labelled.periods import get_component_period
from xned.labelled.space import Space
from xned.labelled.units import Unit

type Dims = tuple[Hashable, ...]

# The coordinate on (group, row) that flags the padding of grouped observations or targets.
PADDING = "xned_padding"


def arrange_axes(variable: xr.Variable, dims: Sequence[Hashable], sizes: Mapping[Hashable, int] | None = None) -> Array:
    """Return the data with one axis for each of `dims`. A new axis has its length in `sizes`, or else one."""
    data = variable.data.transpose([variable.dims.index(dim) for dim in dims if dim in variable.dims])
    data = data[(*(slice(None) if dim in variable.dims else None for dim in dims), ...)]
    shape = tuple((sizes or {}).get(dim, size) for dim, size in zip(dims, data.shape, strict=True))
    return data if shape == data.shape else np.broadcast_to(data, shape)


def collect_dims(variables: Iterable[xr.Variable]) -> set[Hashable]:
    """Return the union of the dimensions of `variables`."""
    return {dim for variable in variables for dim in variable.dims}


@dataclass(frozen=True, eq=False)
class Observations:
    """Validated input. The columns of `table` are float Variables that broadcast by dimension name."""

    data: xr.DataArray  # as given, for its labels
    unit: Unit
    space: Space
    covariates: tuple[Axis, ...]  # one for each covariate column
    table: Table
    sample_dims: Dims
    # The date coordinate of each predictor or covariate that was given as a component, such as "time.month".
    component_sources: Mapping[str, str] = field(default_factory=dict)

    @property
    def batch_dims(self) -> Dims:
        return tuple(dim for dim in self.data.dims if dim not in self.sample_dims)

    @property
    def block_dims(self) -> Dims:
        """The batch dimensions in the axis order of `build_blocks`."""
        return sum(self.split_batch_dims(), ())

    @property
    def row_count(self) -> int:
        return prod(self.data.sizes[dim] for dim in self.sample_dims)

    @property
    def dtype(self) -> np.dtype:
        return self.table.values[0].dtype

    def replace_coordinates(self, space: Space, coordinates: tuple[xr.Variable, ...]) -> Observations:
        """Return the same values at other `coordinates`, without covariates."""
        return replace(
            self, space=space, covariates=(), table=self.table._replace(coordinates=coordinates, covariates=())
        )

    def select_axes(self, axes: Sequence[Axis], name_order: Sequence[str] = ()) -> tuple[Observations, tuple[int, ...]]:
        """Return the same values with only the predictors in `axes`, and the indices of their columns.

        `name_order` replaces the order in which the caller gave the predictors.
        """
        names = [name for axis in axes for name in axis.names]
        space = Space(tuple(axes), tuple(name for name in name_order or self.space.input_names if name in names))
        columns = tuple(self.space.column_names.index(name) for name in space.column_names)
        return self.replace_coordinates(space, tuple(self.table.coordinates[i] for i in columns)), columns

    def split_batch_dims(self, table: Table | None = None, also: Iterable[Hashable] = ()) -> tuple[Dims, Dims]:
        """Split the batch dimensions into slices, which share their sites, and groups, which include `also`."""
        table = self.table if table is None else table
        varying = collect_dims([*table.coordinates, *table.covariates, *table.folds]) | set(also)
        groups = tuple(dim for dim in self.batch_dims if dim in varying)
        return tuple(dim for dim in self.batch_dims if dim not in varying), groups

    def build_blocks(self, table: Table | None = None, also: Iterable[Hashable] = ()) -> Blocks:
        """Return `table`, by default that of the observations, with its axes in the order of `split_batch_dims`."""
        table = self.table if table is None else table
        slices, groups = self.split_batch_dims(table, also)
        dims = (*slices, *groups, *self.sample_dims)
        columns = [arrange_axes(column, dims) for column in table.columns]
        if not table.values:  # the remaining columns need not span the sample dimensions
            columns[0] = arrange_axes(
                table.columns[0], dims, {d: self.data.sizes[d] for d in (*groups, *self.sample_dims)}
            )
        return Blocks(table.replace_columns(columns), len(slices), len(groups), self.space.sphere)

    def build_site_blocks(self) -> Blocks:
        """Return the blocks of the coordinates alone."""
        return self.build_blocks(Table(self.table.coordinates))


def check_data_array(data: object) -> None:
    """Raise unless `data` is a DataArray with at least one element."""
    if not isinstance(data, xr.DataArray):
        raise InputError(
            f"The data must be a DataArray, not {type(data).__name__}. Select one variable, or use a Dataset's .ned."
        )
    if empty_dims := [dim for dim, size in data.sizes.items() if not size]:
        raise InputError(f"There are no observations along {empty_dims}. Check the selection.")


def mask_padding(table: Table, is_padding: xr.Variable | None) -> Table:
    """Return `table` with NaN in the padding of the columns that have the dimensions of `is_padding`."""
    if is_padding is None or not is_padding.values.any():
        return table
    dims = set(is_padding.dims)
    has_rows = any(dims <= set(column.dims) for column in table.coordinates)
    table = table.map_columns(lambda column: column.where(~is_padding) if dims <= set(column.dims) else column)
    first, *others = table.coordinates
    return table if has_rows else table._replace(coordinates=(first.where(~is_padding), *others))


def _read_periods(data: xr.DataArray, on: list[object], names: list[str], period: object) -> dict[str, object]:
    """Return the period of each predictor that wraps: as given, or else that of its date component."""
    if not isinstance(period, Mapping | None) and len(names) > 1:
        raise InputError(
            f"period={period!r} does not say which of {names} wraps. Give a mapping from names to periods."
        )
    given = period if isinstance(period, Mapping) else {} if period is None else {names[0]: period}
    given = {(split_component_name(data, key) or [key])[-1]: value for key, value in given.items()}
    if unknown_names := [name for name in given if name not in names]:
        raise InputError(f"period names {unknown_names[0]!r}, which is not among the predictors {names}. Add it to on.")
    implied = {
        component: get_component_period(component, data.coords.variables[source])
        for component, source in find_component_sources(data, on).items()
    }
    return {name: value for name in names if (value := given.get(name, implied.get(name))) is not None}


def read_values(data: xr.DataArray, *, keep_float32: bool = True) -> tuple[xr.Variable, Unit]:
    """Return `data` as floats, and their unit. With `keep_float32`, float32 is preserved."""
    check_data_array(data)
    return read_floats(data.variable, "The data" if data.name is None else repr(data.name), keep_float32=keep_float32)


def read_observations(
    data: xr.DataArray,
    on: object,
    *,
    dim: object = None,
    sphere: bool | None = None,
    linear: object = None,
    weights: object = None,
    period: object = None,
) -> Observations:
    """Validate and convert the arguments that are common to all public calls."""
    values, unit = read_values(data)
    data, on = expand_composites(data, on, "on")
    predictors, is_padding = find_variables(data, on, "on"), data.coords.variables.get(PADDING)
    if not predictors:
        raise InputError(f"on is empty. Name at least one of the coordinates {list(data.coords)}.")
    sample_dims = read_dimensions(data, collect_dims(predictors.values()) if dim is None else dim, "dim")
    if is_padding is not None:
        sample_dims = tuple(dim for dim in sample_dims if dim != is_padding.dims[0])
    if not collect_dims(predictors.values()) & set(sample_dims):
        raise InputError(
            f"on={list(predictors)} does not vary along {list(sample_dims) or 'any dimension'}, so there is "
            "nothing to fit. Give predictors that differ between the observations."
        )
    periods = _read_periods(data, on, list(predictors), period)
    space = Space.from_variables(predictors, sphere, "on", find_grid_mapping(data), periods)

    covariates = {} if linear is None else find_variables(data, linear, "linear")
    for name in covariates.keys() & predictors.keys():
        first, second = covariates[name], predictors[name]
        if first is not second and not (first.chunks or second.chunks or first.equals(second)):
            raise InputError(f"on and linear hold different variables named {name!r}. Rename one of them.")
    for name, source in find_component_sources(data, list_items(linear)).items():
        if name != "dayofyear" and get_component_period(name, data.coords.variables[source]):
            covariates[name].attrs["flag_values"] = ()  # months and hours are classes
    axes = tuple(axis for name, v in covariates.items() for axis in build_covariate_axes(name, v, space))
    table = Table(
        space.convert_to_columns(predictors, "on"),
        tuple(axis.to_floats([covariates[axis.names[0]]], "linear")[0] for axis in axes),
        (values,),
        () if weights is None else (_read_weights(data, weights),),
    )
    data, sources = (
        _copy_coordinates(data, predictors | covariates),
        find_component_sources(data, on + list_items(linear)),
    )
    return Observations(data, unit, space, axes, mask_padding(table, is_padding), sample_dims, sources)


def _copy_coordinates(data: xr.DataArray, converted_names: Container[Hashable]) -> xr.DataArray:
    """Copy the mutable coordinates that a fit may read later, as its location or as fold labels."""
    copies = {
        name: variable.copy()
        for name, variable in data.coords.variables.items()
        if name not in data.xindexes and name not in converted_names
    }
    return data.assign_coords(xr.Coordinates(copies, {}))


def _read_weights(data: xr.DataArray, weights: object) -> xr.Variable:
    message = "weights holds {value}. Weights must not be negative; give 0 or NaN to leave an observation out."
    return check_value_range(read_floats(find_variable(data, weights, "weights"), "weights")[0], 0, np.inf, message)
