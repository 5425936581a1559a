"""The variables of a Dataset that a call applies to, as DataArrays that hold every variable that the call names."""

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from xned.errors import InputError
from xned.labelled.crs import is_grid_mapping
from xned.labelled.groups import Groups
from xned.labelled.lookup import format_suggestion, list_items
from xned.labelled.ragged import RaggedStructure, get_linked_dims

# Parameters that name coordinates of a DataArray, and parameters that take a second DataArray.
_COORDINATE_PARAMETERS = ("on", "linear", "weights", "measurement_error", "group_by", "location", "along", "pool")
_ARRAY_PARAMETERS = ("other", "curves", "predictors")
_METADATA_KEYS = ("ancillary_variables", "bounds", "cell_measures", "climatology")
_FLAG_KEYS = {"flag_values", "flag_masks", "flag_meanings", "cf_role"}


class DatasetCall(NamedTuple):
    """A call on a Dataset, as one call for each of its `arrays`."""

    arrays: dict[Hashable, xr.DataArray]
    arguments: dict[str, Any]  # all but the data
    sample_dims: set[Hashable]
    others: xr.Dataset  # the variables without a sample dimension, which results keep


def _list_references(variable: xr.Variable, keys: Iterable[str]) -> list[str]:
    """Return the names in the CF attributes `keys`, which decoding may have moved to the encoding."""
    metadata = variable.encoding | variable.attrs
    return [name for key in keys for name in re.sub(r"\S+:", "", str(metadata.get(key, ""))).split()]


def _get_variable_name(dataset: xr.Dataset, item: object) -> Hashable | None:
    """Return the variable that an item of an argument is, names, or names a date component of."""
    name = item.name if isinstance(item, xr.DataArray) else item
    if not isinstance(name, str):
        return None
    return next((key for key in (name, name.rpartition(".")[0]) if key in dataset.variables), None)


def _find_dims(dataset: xr.Dataset, requested: object, argument: str) -> set[Hashable]:
    """Return the dimensions of the variables or dimensions that `requested` names."""
    dims: set[Hashable] = set()
    for item in [] if requested is None else list_items(list(requested) if isinstance(requested, set) else requested):
        if isinstance(item, xr.DataArray):
            dims |= set(item.dims)
        elif isinstance(item, pd.Series | pd.DataFrame):
            dims |= {dim for dim, size in dataset.sizes.items() if size == len(item)}
        elif isinstance(item, Hashable) and item in dataset.dims:
            dims.add(item)
        elif (name := _get_variable_name(dataset, item)) is not None:
            dims |= set(dataset.variables[name].dims)
        elif isinstance(item, str):
            raise InputError(
                f"{argument}: {item!r} is not in the Dataset. {format_suggestion(item, dataset.variables)}Choose from "
                f"{list(dataset.variables)}."
            )
    return dims


def _is_quantity(variable: xr.Variable) -> bool:
    """Test for numbers that are neither flags, identifiers, counts nor indices."""
    return variable.dtype.kind in "iuf" and not (_FLAG_KEYS & variable.attrs.keys() or get_linked_dims(variable))


def _read_instance_groups(dataset: xr.Dataset, structure: RaggedStructure, group_by: object) -> Groups | None:
    """Return the groups if `group_by` is a count or index variable, an instance dimension, or its identifier."""
    name = group_by.name if isinstance(group_by, xr.DataArray) else group_by
    if not isinstance(name, str):
        return None
    dim: Hashable = name
    if (variable := dataset.variables.get(name)) is not None:
        if linked_dims := get_linked_dims(variable):
            dim = linked_dims[1]
        elif "cf_role" in variable.attrs and variable.ndim == 1:
            dim = variable.dims[0]
    if dim not in structure.instance_dims:
        return None
    identifiers = [key for key, array in dataset.data_vars.items() if "cf_role" in array.attrs]
    return Groups.from_link(structure.read_link(dim)._replace(name=name), dataset.set_coords(identifiers))


def split_dataset(dataset: xr.Dataset, arguments: Mapping[str, Any]) -> DatasetCall:
    """Select the numeric variables that span the sample, other than those that describe it or another variable."""
    arguments = dict(arguments)
    for key in _ARRAY_PARAMETERS:
        if isinstance(name := arguments.get(key), str) and _find_dims(dataset, name, key):
            arguments[key] = dataset[name]
    requests = {key: arguments.get(key) for key in _COORDINATE_PARAMETERS}
    requests["select"] = getattr(arguments.get("select"), "by", None)
    items = [item for requested in requests.values() for item in list_items(requested)]
    named = {name for item in items if isinstance(item, str) and (name := _get_variable_name(dataset, item))}
    excluded = named | {_get_variable_name(dataset, item) for item in [*items, *map(arguments.get, _ARRAY_PARAMETERS)]}
    excluded |= {name for v in dataset.variables.values() for name in _list_references(v, _METADATA_KEYS)}

    dims = {key: _find_dims(dataset, arguments.get(key), key) for key in ("on", "dim", "along", "curves", "predictors")}
    spanned_dims = dims["on"] | dims["dim"] | (dims["curves"] | dims["predictors"]) - dims["along"] or dims["along"]
    structure = RaggedStructure(dataset, spanned_dims)
    spanned_dims -= set(structure.instance_dims)
    if groups := _read_instance_groups(dataset, structure, arguments.get("group_by")):
        arguments["group_by"], named = groups, named - {groups.name}

    measures = {name for v in dataset.variables.values() for name in _list_references(v, ["cell_measures"])}
    promoted = [name for name, v in dataset.variables.items() if name in named | measures or is_grid_mapping(v)]
    dataset = dataset.set_coords(promoted)
    conformed = {name: structure.conform_variable(dataset.variables[name]) for name in named}
    arrays = {}
    for name, array in dataset.data_vars.items():
        if name in excluded or not (array.size and array.ndim and _is_quantity(array.variable)):
            continue
        if set(array.dims) & set(structure.sibling_dims):
            variable = structure.conform_variable(array.variable)
            coords = {
                key: dataset[key] for key, v in dataset.coords.variables.items() if set(v.dims) <= set(variable.dims)
            }
            array = xr.DataArray(variable, coords, name=name)
            array.encoding = variable.encoding
        if spanned_dims <= set(array.dims):
            moved = {
                key: v for key, v in conformed.items() if key not in array.coords and set(v.dims) <= set(array.dims)
            }
            arrays[name] = array.assign_coords(moved).assign_attrs(
                {"crs": dataset.crs} if "crs" in dataset.attrs else {}
            )
    if not arrays:
        raise InputError(
            f"No numeric variable among {list(dataset.data_vars)} spans {sorted(spanned_dims, key=str)}, "
            "other than flags, ancillary variables and those named in the call. Check on and dim."
        )
    sample_dims = dims["dim"] or spanned_dims
    reduced_dims = sample_dims | set(structure.sibling_dims)
    other_names = [
        name
        for name, array in dataset.data_vars.items()
        if array.ndim and name not in arrays and reduced_dims.isdisjoint(array.dims) and not get_linked_dims(array)
    ]
    return DatasetCall(arrays, arguments, sample_dims, dataset[other_names])


def select_variable_arguments(arguments: Mapping[str, Any], name: Hashable) -> dict[str, Any]:
    """Return the arguments for one variable, of which `other` and `dependence` may have an entry for each."""
    selected = dict(arguments)
    for key in "other", "dependence", "assumptions":
        if isinstance(value := arguments.get(key), Mapping):
            if name not in value:
                raise InputError(f"{key} has the variables {list(value)}, but not {name!r}. Give one for each.")
            selected[key] = value[name]
    return selected


def is_all_missing(array: xr.DataArray) -> bool:
    """Test whether a variable has no value. A lazy one is computed."""
    return not np.asarray(array.variable.notnull().any().values)
