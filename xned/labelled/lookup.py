"""Lookup of the variables and dimensions that an argument names, aligned with the data."""

import difflib
from collections.abc import Hashable, Iterable

import numpy as np
import xarray as xr

from xned.errors import InputError
from xned.labelled.date_components import compute_component, split_component_name
from xned.labelled.geometries import convert_geometries, find_geometries
from xned.labelled.numbers import check_known_sizes
from xned.labelled.units import convert_units, strip_unit


def format_suggestion(name: Hashable, candidates: Iterable[Hashable]) -> str:
    """Format a hint with the candidate most similar to `name`; empty if none is similar."""
    names = {str(candidate).lower(): str(candidate) for candidate in candidates}
    matches = difflib.get_close_matches(str(name).lower(), names, 1, 0.5)
    return f"Did you mean {names[matches[0]]!r}? " if matches else ""


def get_dimension_labels(array: xr.DataArray, dim: Hashable, like: xr.DataArray) -> np.ndarray:
    """Return the labels of `array` along `dim`, as magnitudes in the unit that `like` uses."""
    data, unit = strip_unit(array.coords[dim].variable)
    if data.dtype.kind in "iuf":
        return convert_units(data, unit, strip_unit(like.coords[dim].variable)[1], f"The coordinate {dim!r}")
    return np.asarray(data)


def _are_labels_equal(first: np.ndarray, second: np.ndarray) -> bool:
    if first.dtype.kind in "iuf" and second.dtype.kind in "iuf" and "f" in first.dtype.kind + second.dtype.kind:
        return np.allclose(first, second, rtol=1e-14, atol=0, equal_nan=True)
    return xr.Variable("x", first).equals(xr.Variable("x", second))


def align_to_data(array: xr.DataArray, data: xr.DataArray, dims: Iterable[Hashable], description: str) -> xr.DataArray:
    """Reorder `array` to match the labels of `data` along `dims`. No entry is dropped or filled."""
    check_known_sizes(array, description)
    for dim in dims:
        if array.sizes[dim] != data.sizes[dim]:
            raise InputError(
                f"{description} has {array.sizes[dim]} entries along {dim!r}, but the data have {data.sizes[dim]}. "
                "Select the same entries from both."
            )
        if dim not in array.xindexes or dim not in data.xindexes or array.xindexes[dim] is data.xindexes[dim]:
            continue
        labels, data_labels = get_dimension_labels(array, dim, data), get_dimension_labels(data, dim, data)
        if _are_labels_equal(labels, data_labels):
            continue
        order, data_order = np.argsort(labels, kind="stable"), np.argsort(data_labels, kind="stable")
        if not _are_labels_equal(labels[order], data_labels[data_order]) or len(set(data_labels)) < len(data_labels):
            raise InputError(f"{description} and the data have different labels along {dim!r}. Align them first.")
        array = array.isel({dim: order[np.argsort(data_order)]})
    return array


def find_variable(data: xr.DataArray, requested: object, argument: str) -> xr.Variable:
    """Return the coordinate that `requested` names, or the DataArray `requested` aligned with `data`."""
    if isinstance(requested, xr.DataArray):
        description = argument if requested.name is None else f"{argument}: {requested.name!r}"
        if extra_dims := [dim for dim in requested.dims if dim not in data.dims]:
            raise InputError(
                f"{description} has the dimensions {extra_dims}, which the data {list(data.dims)} lack. "
                "Rename or select them. For a ragged file with a dimension for each variable, use the Dataset's .ned."
            )
        return align_to_data(requested, data, requested.dims, description).variable
    if not isinstance(requested, str):
        raise InputError(
            f"{argument} must be a coordinate's name or a DataArray, not {type(requested).__name__}. "
            "Wrap plain arrays as xr.DataArray(values, dims=..., name=...)."
        )
    if requested in data.coords:
        return data.coords.variables[requested]
    if parts := split_component_name(data, requested):
        return compute_component(data.coords.variables[parts[0]], *parts, argument)
    if requested in data.dims:
        raise InputError(f"{argument}: the dimension {requested!r} has no coordinate. Add one with assign_coords.")
    raise InputError(
        f"{argument}: {requested!r} is not among the coordinates {list(data.coords)}. "
        f"{format_suggestion(requested, data.coords)}A Dataset's data variable is passed as ds[{requested!r}], "
        "or made a coordinate with set_coords."
    )


def list_items(requested: object) -> list[object]:
    """Return an argument that takes one item or several as a list."""
    return list(requested) if isinstance(requested, list | tuple) else [requested]


def expand_composites(data: xr.DataArray, requested: object, argument: str) -> tuple[xr.DataArray, list[object]]:
    """Replace a stacked index by its levels, and geometries by two coordinates, which `data` gains with their CRS."""
    items: list[object] = []
    for item in list_items(requested):
        if isinstance(item, str) and item in data.dims and item in data.xindexes and data.xindexes.is_multi(item):
            items += [level for level in data.xindexes.get_all_coords(item) if level != item]
        elif (geometries := find_geometries(data, item, argument)) is not None:
            pair, mapping_variables = convert_geometries(geometries)
            arrays = [xr.DataArray(variable, geometries.coords, name=name) for name, variable in pair.items()]
            new_coords = {
                a.name: find_variable(data, a, argument) for a in arrays if a.name not in (*data.coords, *data.dims)
            }
            data, items = data.assign_coords(new_coords | mapping_variables), items + arrays
        else:
            items.append(item)
    return data, items


def find_variables(data: xr.DataArray, requested: object, argument: str) -> dict[str, xr.Variable]:
    """Look up one or a list of coordinate names, date components such as "time.month", and named DataArrays."""
    variables: dict[str, xr.Variable] = {}
    for item in expand_composites(data, requested, argument)[1]:
        name = item.name if isinstance(item, xr.DataArray) else item
        if name is None and item is not None:
            raise InputError(f"{argument} holds a DataArray without a name. Name it with .rename('name').")
        variable, name = find_variable(data, item, argument), (split_component_name(data, item) or [str(name)])[-1]
        if name in variables:
            raise InputError(f"{argument} names {name!r} twice. Give each once, or rename one.")
        variables[name] = variable
    return variables


def read_dimensions(data: xr.DataArray, requested: object, argument: str) -> tuple[Hashable, ...]:
    """Validate one or several dimension names, and return them in the order of `data.dims`."""
    names = list(requested) if isinstance(requested, list | tuple | set) else [requested]
    for name in names:
        if not isinstance(name, Hashable) or name not in data.dims:
            raise InputError(
                f"{argument}: {name!r} is not a dimension. {format_suggestion(name, data.dims)}"
                f"Choose from {list(data.dims)}."
            )
    return tuple(dim for dim in data.dims if dim in names)
