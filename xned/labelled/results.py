"""Labelled results from arrays of floats. Each result is built anew, so it has no stale attribute or encoding."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from xned.chunked.graph import prevent_fusion
from xned.engine.compiling import Floats
from xned.errors import InputError
from xned.labelled.axes import Axis
from xned.labelled.references import link_grid_mapping, update_references
from xned.labelled.space import Space
from xned.labelled.units import Unit, strip_unit


def select_coords(
    data: xr.DataArray | xr.Dataset, dims: Iterable[Hashable], without: Collection[Hashable] = ()
) -> xr.Coordinates:
    """Return the coordinates of `data` that span only `dims`, with their indexes, except those named in `without`."""
    allowed_dims = set(dims)
    variables = {
        name: variable
        for name, variable in data.coords.variables.items()
        if allowed_dims.issuperset(variable.dims) and name not in without
    }
    return xr.Coordinates(variables, {name: index for name, index in data.xindexes.items() if name in variables})


def merge_coords(*coordinate_sets: xr.Coordinates) -> xr.Coordinates:
    """Merge coordinates without aligning them. Of two with the same name, the later one is kept."""
    variables: dict[Hashable, xr.Variable] = {}
    indexes: dict[Hashable, xr.Index] = {}
    for coords in coordinate_sets:
        variables |= coords.variables
        indexes = {name: index for name, index in indexes.items() if name not in coords} | dict(coords.xindexes)
    return xr.Coordinates(variables, indexes)


def attach_unit(variable: xr.Variable, unit: Unit, long_name: str | None = None, **attrs: object) -> xr.Variable:
    """Attach `unit` to a variable of magnitudes: as a Quantity if the input was one, otherwise as an attribute."""
    data, unit_attrs = unit.attach_to(variable.data)
    return xr.Variable(variable.dims, data, ({"long_name": long_name} if long_name else {}) | attrs | unit_attrs)


def get_descriptive_attrs(data: xr.DataArray) -> dict[str, str]:
    """Return the attributes of `data` that also describe an estimate of it."""
    return {key: data.attrs[key] for key in ("long_name", "standard_name") if isinstance(data.attrs.get(key), str)}


def _apply_unit_style(variable: xr.Variable, style: Unit) -> xr.Variable:
    """Return a lazy variable as a Quantity around dask if `style` is a Quantity's unit, otherwise as plain dask.

    xarray cannot compute an object in which only some of the lazy variables are Quantities.
    """
    if variable.chunks is None:
        return variable
    data, unit = strip_unit(variable)
    data = prevent_fusion(data)
    if style.quantity_prototype is None and unit.quantity_prototype is None:
        return xr.Variable(variable.dims, data, variable.attrs, variable.encoding)
    both_are_quantities = unit.quantity_prototype is not None and style.quantity_prototype is not None
    wrapped, unit_attrs = (unit if both_are_quantities else unit.with_style_of(style)).attach_to(data)
    if style.quantity_prototype is not None and wrapped is data:
        wrapped = Unit("dimensionless").with_style_of(style).attach_to(data)[0]
    attrs = {key: value for key, value in variable.attrs.items() if key != "units"}
    return xr.Variable(variable.dims, wrapped, attrs | unit_attrs)


def _find_lazy_unit_style(variables: Iterable[xr.Variable]) -> Unit:
    units = (strip_unit(variable)[1] for variable in variables if variable.chunks is not None)
    return next((unit for unit in units if unit.quantity_prototype is not None), Unit())


def _prepare_coords(coords: xr.Coordinates, dims: Collection[Hashable], style: Unit) -> xr.Coordinates:
    """Return coordinates with which a result on `dims` can be built, computed and saved."""
    variables = {}
    for name, variable in coords.variables.items():
        if name in dims and not variable.ndim:
            continue
        if name in coords.xindexes:
            variables[name] = variable
        elif variable.dtype.kind in "iuf" and not isinstance(variable.dtype, np.dtype):  # pandas' nullable numbers
            variables[name] = variable.copy(data=variable.data.to_numpy(float, na_value=np.nan))
        elif (
            variable.dtype.kind not in "iuf" and style.quantity_prototype is not None
        ):  # text and dates cannot be Quantities
            variables[name] = variable.compute()
        else:
            variables[name] = _apply_unit_style(variable, style)
    return xr.Coordinates(update_references(variables), dict(coords.xindexes))


def build_data_array(variable: xr.Variable, coords: xr.Coordinates, name: Hashable) -> xr.DataArray:
    """Build a DataArray result."""
    style = _find_lazy_unit_style([variable])
    coords = _prepare_coords(coords, variable.dims, style)
    variable = link_grid_mapping(_apply_unit_style(variable, style), coords.variables)
    return xr.DataArray(variable, coords, name=name, attrs=variable.attrs)


def build_dataset(variables: Mapping[str, xr.Variable], coords: xr.Coordinates, **attrs: object) -> xr.Dataset:
    """Build a Dataset result. A variable replaces an unindexed coordinate of the same name."""
    dims = {dim for variable in variables.values() for dim in variable.dims}
    if "count" in dims:  # `dependence` stores a variogram, whose pair count must not make it refuse the data
        variables = {"count_result" if name == "count" else name: variable for name, variable in variables.items()}
    if conflicts := [name for name in variables if name in dims or name in coords.xindexes]:
        raise InputError(
            f"The result has a variable {conflicts[0]!r}, which is also a dimension or index of the input. "
            f"Rename that one, as in .rename({{{conflicts[0]!r}: '{conflicts[0]}_id'}})."
        )
    if replaced_names := [name for name in variables if name in coords]:
        coords = coords.to_dataset().drop_vars(replaced_names).coords
    style = _find_lazy_unit_style(variables.values())
    coords = _prepare_coords(coords, dims, style)
    data_vars = {
        name: link_grid_mapping(_apply_unit_style(variable, style), coords.variables)
        for name, variable in variables.items()
    }
    return xr.Dataset(data_vars, coords, attrs)


def build_length_variable(numbers: xr.Variable, axis: Axis, style: Unit, long_name: str | None = None) -> xr.Variable:
    """Convert lengths along `axis` to its reported unit; as Quantities if `axis` or `style` has them."""
    factor, unit = axis.reporting_scale
    return attach_unit(
        numbers * factor, unit if unit.quantity_prototype is not None else unit.with_style_of(style), long_name
    )


def build_labelled_lengths(
    lengths: Floats, space: Space, style: Unit, name: str
) -> xr.DataArray | dict[Any, xr.DataArray]:
    """Return one length for each axis in a form that options accept: a scalar if all are equal, else a mapping."""
    arrays = {
        axis.key: build_data_array(build_length_variable(xr.Variable((), length), axis, style), xr.Coordinates(), name)
        for index, (axis, length) in enumerate(zip(space.axes, lengths, strict=True))
        if axis.names[0] in space.unwrapped.names or not np.isclose(length, lengths[index - 1], rtol=1e-12, atol=0)
    }
    return next(iter(arrays.values())) if space.are_lengths_equal(lengths) else arrays
