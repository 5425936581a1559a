"""One CF Dataset from the results of several variables."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from dask.base import tokenize

from xned.errors import InputError
from xned.labelled.references import drop_dangling_references
from xned.labelled.results import build_dataset, merge_coords, select_coords

_ESTIMATE = "estimate"
_ANCILLARY_NAMES = ("stderr", "lower", "upper", "radius", "n", "n_eff", "pvalue")


def are_variables_equal(first: xr.Variable, second: xr.Variable) -> bool:
    """Compare two variables without computing lazy ones."""
    if first.chunks or second.chunks:
        return first.dims == second.dims and tokenize(first.data) == tokenize(second.data)
    return first.equals(second)


def _find_unshared_names(results: list[xr.Dataset]) -> set[Hashable]:
    """Return the coordinates and dimensions that differ between results, as the lags of variograms may."""
    coordinates: dict[Hashable, xr.Variable] = {}
    sizes: dict[Hashable, int] = {}
    names: set[Hashable] = set()
    for result in results:
        names |= {dim for dim, size in result.sizes.items() if sizes.setdefault(dim, size) != size}
        for name, variable in result.coords.variables.items():
            if coordinates.setdefault(name, variable) is not variable and not are_variables_equal(
                coordinates[name], variable
            ):
                names.add(name)
    return names | {name for name, variable in coordinates.items() if names & set(variable.dims)}


def _name_variables(name: Hashable, result: xr.Dataset, attrs: Mapping[str, object]) -> dict[str, xr.Variable]:
    """Prefix the variables of one result, and link them to the first, which also gets `attrs`."""
    names = {str(key): name if key == _ESTIMATE else f"{name}_{key}" for key in result.data_vars}
    variables = {key: result.variables[key].copy(deep=False) for key in names}
    primary_key = _ESTIMATE if _ESTIMATE in names else next(iter(names))
    primary = variables[primary_key]
    for key, variable in variables.items():
        if f"{key}_stderr" in names:  # one of several slopes
            variable.attrs["ancillary_variables"] = names[f"{key}_stderr"]
        if key != _ESTIMATE and "long_name" in variable.attrs:
            variable.attrs["long_name"] = f"{name}: {variable.attrs['long_name']}"
    if "stderr" in variables and "standard_name" in primary.attrs:
        variables["stderr"].attrs["standard_name"] = f"{primary.attrs['standard_name']} standard_error"
    if ancillary_names := [str(names[key]) for key in names if key in _ANCILLARY_NAMES and key != primary_key]:
        primary.attrs["ancillary_variables"] = " ".join(ancillary_names)
    primary.attrs.update(attrs)
    return {names[key]: variable for key, variable in variables.items()}  # type: ignore[misc]


def merge_results(results: Mapping[Hashable, Any], others: xr.Dataset) -> xr.Dataset:
    """Merge each variable's DataArray or Dataset, and those of `others` that lie along the results' dimensions.

    An estimate keeps its variable's name. Any other output, and any coordinate that differs, gets it as a prefix.
    """
    datasets = {
        name: result if isinstance(result, xr.Dataset) else xr.Dataset({_ESTIMATE: result.variable}, result.coords)
        for name, result in results.items()
    }
    unshared_names = _find_unshared_names(list(datasets.values()))
    first, *rest = datasets.values()
    shared_attrs = {
        k: v for k, v in first.attrs.items() if all(k in d.attrs and np.array_equal(v, d.attrs[k]) for d in rest)
    }
    variables: dict[Any, xr.Variable] = {}
    coords = xr.Coordinates()
    for name, result in datasets.items():
        result = result.rename(
            {key: f"{name}_{key}" for key in unshared_names if key in (*result.coords, *result.dims)}
        )
        attrs = {key: value for key, value in result.attrs.items() if key not in (*shared_attrs, "variable")}
        named = _name_variables(name, result, attrs)
        if conflicts := named.keys() & variables.keys():
            raise InputError(f"Two results would be named {conflicts.pop()!r}. Rename or drop that variable.")
        variables, coords = variables | named, merge_coords(coords, result.coords)

    sizes = {dim: size for variable in variables.values() for dim, size in variable.sizes.items()}
    shared_dims = {
        dim
        for dim, size in others.sizes.items()
        if sizes.get(dim) == size
        and (dim not in others.coords or (dim in coords and others.variables[dim].equals(coords.variables[dim])))
    }
    for name, array in others.data_vars.items():
        if shared_dims.issuperset(array.dims) and name not in (*variables, *coords):
            variables[name] = array.variable.copy(deep=False)
            coords = merge_coords(
                select_coords(array, array.dims, [k for k in array.coords if not array[k].ndim]), coords
            )
    for variable in variables.values():
        variable.attrs = drop_dangling_references(variable.attrs, [*variables, *coords])
    return build_dataset(variables, coords, **shared_attrs, Conventions="CF-1.12")
