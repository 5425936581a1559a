"""`group_by`: the group labels of a sample, and its layout as a padded array of (groups, rows).

The engine already fits batch dimensions whose slices have their own sites, in one pass. So a call with `group_by` is
the same call on the padded array.
"""

import copy
import functools
import inspect
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xned.engine.compiling import Integers
from xned.errors import InputError
from xned.labelled.areas import apply_area_weights, attach_cell_areas
from xned.labelled.covariates import read_labels
from xned.labelled.indexing import take_cells
from xned.labelled.lookup import align_to_data, expand_composites, find_variables, read_dimensions
from xned.labelled.observations import PADDING, Dims, check_data_array, collect_dims, read_observations
from xned.labelled.ragged import RaggedLink, read_ragged_link
from xned.labelled.results import merge_coords, select_coords

ROW_DIM = "xned_row"
MAX_PADDED_ROWS = 200_000_000  # groups times the size of the largest: 1.6 GB for each column


@dataclass(frozen=True, eq=False)
class Groups:
    """A partition of the sample, and the dimension along which results list its groups."""

    name: Hashable  # of the variable that defines the groups
    indices: xr.Variable  # of each observation's group; -1 for none
    dim: Hashable
    instance_indices: Integers  # each group's index along `dim` before any selection
    coords: xr.Coordinates  # along `dim`

    @property
    def count(self) -> int:
        return len(self.instance_indices)

    def find_instances(self, instance_indices: Integers) -> Integers:
        """Return the group that has each of `instance_indices`, or -1."""
        return pd.Index(self.instance_indices).get_indexer(instance_indices)

    @classmethod
    def from_link(cls, link: RaggedLink, source: xr.DataArray | xr.Dataset) -> Groups:
        """Return the instances of a ragged array, with the coordinates that `source` has along them."""
        names = [name for name, v in source.coords.variables.items() if v.dims != (link.instance_dim,)]
        indices = xr.Variable([link.sample_dim], link.instance_indices)
        return cls(
            link.name, indices, link.instance_dim, np.arange(link.instance_count), source.drop_vars(names).coords
        )

    @classmethod
    def from_labels(cls, name: Hashable, variable: xr.Variable) -> Groups:
        """Return one group for each distinct label in ascending order, or for each category. Lazy labels are loaded."""
        indices, labels = factorize_labels(variable, f"group_by: {name!r}")
        if isinstance(variable.dtype, pd.CategoricalDtype):
            indices, labels = np.asarray(variable.data.codes, np.int64), variable.dtype.categories
        values = labels.to_numpy()
        if variable.dtype.kind in "iu":
            values = values.astype(getattr(variable.dtype, "numpy_dtype", variable.dtype))
        attrs = {key: value for key, value in variable.attrs.items() if key not in ("_FillValue", "nodata", "bounds")}
        coords = xr.Coordinates({name: xr.Variable([name], values, attrs)})
        return cls(
            name, xr.Variable(variable.dims, indices.reshape(variable.shape)), name, np.arange(len(labels)), coords
        )

    def select_groups(self, selection: Integers) -> Groups:
        """Return the groups at the indices `selection`. Observations of the others have no group."""
        new_indices = np.full(self.count + 1, -1)
        new_indices[selection] = np.arange(len(selection))
        coords = self.coords.to_dataset().isel({self.dim: selection}, missing_dims="ignore").coords
        indices = self.indices.copy(data=new_indices[self.indices.values])
        return replace(self, indices=indices, instance_indices=self.instance_indices[selection], coords=coords)


def factorize_labels(variable: xr.Variable, subject: str) -> tuple[Integers, pd.Index]:
    """Return the flat index of each label among the distinct labels, or -1 if it is missing, and those labels."""
    values = variable.values if variable.dtype.kind in "iu" else read_labels(variable, subject).values
    indices, labels = pd.factorize(values.ravel())
    distinct = pd.Series(labels)
    if values.dtype.kind in "iu":  # as floats, long identifiers would lose digits
        distinct_variable = xr.Variable("label", labels, variable.attrs, variable.encoding)
        distinct = distinct.astype(object).where(read_labels(distinct_variable, subject).notnull().values)
    elif values.dtype.kind in "OSUT":  # NetCDF pads text, and stores missing text as the empty string
        texts = (label.decode(errors="replace") if isinstance(label, bytes) else label for label in labels)
        distinct = pd.Series(
            [(text.strip() or None) if isinstance(text, str) else text for text in texts], dtype=object
        )
    ranks, sorted_labels = pd.factorize(distinct, sort=True)
    return np.append(ranks, -1)[indices], pd.Index(sorted_labels).infer_objects()


def read_groups(data: xr.DataArray, group_by: object) -> Groups:
    """Read a label, a dimension's name, or a CF count or index variable."""
    if isinstance(group_by, Groups):
        return group_by
    if isinstance(group_by, str) and group_by in data.dims and group_by not in data.coords:
        indices = np.arange(data.sizes[group_by])
        return Groups.from_link(RaggedLink(group_by, group_by, group_by, len(indices), indices), data)
    array = data[group_by] if isinstance(group_by, str) and group_by in data.coords else group_by
    if isinstance(array, xr.DataArray) and (link := read_ragged_link(array, data.sizes)):
        if link.sample_dim in array.dims:
            aligned = align_to_data(array, data, array.dims, f"group_by: {array.name!r}")
            link = read_ragged_link(aligned, data.sizes) or link
        return Groups.from_link(link, array)
    variables = find_variables(data, group_by, "group_by")
    if len(variables) != 1:
        raise InputError(f"group_by names {list(variables)}; expected one label. Combine them in one variable.")
    return Groups.from_labels(*variables.popitem())


@dataclass(frozen=True, eq=False)
class PaddedLayout:
    """Maps cells along `dims` to (group, row) and back. A padding cell repeats another, and is flagged."""

    dims: Dims
    shape: tuple[int, ...]
    source_indices: xr.Variable  # on (group, row): the flat index along `dims`
    is_padding: xr.Variable
    padded_indices: xr.Variable  # on `dims`: the flat index in (group, row); -1 for a cell without a group

    @classmethod
    def from_indices(cls, indices: xr.Variable, group_dim: Hashable, group_count: int, subject: str) -> PaddedLayout:
        """Lay out cells by their group `indices`, in their order within each group."""
        flat_indices = indices.values.ravel()
        counts = np.bincount(flat_indices + 1, minlength=group_count + 1)
        order, counts = np.argsort(flat_indices, kind="stable")[counts[0] :], counts[1:]
        row_count = int(counts.max(initial=1))
        if group_count * row_count > max(MAX_PADDED_ROWS, 2 * len(order)):
            raise InputError(
                f"{subject} has {group_count:,} groups, and {row_count:,} rows in the largest. Their product is over "
                f"the limit of {MAX_PADDED_ROWS:,}. Make separate calls for the largest groups and for the others."
            )
        is_padding = np.arange(row_count) >= counts[:, None]
        padded_indices = np.full(len(flat_indices), -1)
        padded_indices[order] = np.flatnonzero(~is_padding)
        # Repeating the preceding cell keeps each group within its own chunks.
        source_indices = np.append(order[:1] if len(order) else 0, order)[np.cumsum(~is_padding)]
        padded_dims = group_dim, ROW_DIM
        return cls(
            indices.dims,
            indices.shape,
            xr.Variable(padded_dims, source_indices.reshape(is_padding.shape)),
            xr.Variable(padded_dims, is_padding),
            xr.Variable(indices.dims, padded_indices.reshape(indices.shape)),
        )

    def pad_array(self, array: xr.DataArray, *, with_coords: bool = False) -> xr.DataArray:
        """Return `array` in the padded layout. Its coordinates along `dims` are dropped unless `with_coords`."""
        coords = select_coords(array, set(array.dims) - set(self.dims))
        if with_coords:
            variables = {
                name: take_cells(variable, self.dims, self.shape, self.source_indices)
                for name, variable in array.coords.variables.items()
                if name not in (*coords, *self.source_indices.dims)
                if not (name in array.dims and name in array.xindexes and array.xindexes.is_multi(name))
            }
            coords = merge_coords(coords, xr.Coordinates(variables | {PADDING: self.is_padding}, {}))
        padded = xr.DataArray(take_cells(array.variable, self.dims, self.shape, self.source_indices), coords)
        padded.name, padded.encoding = array.name, dict(array.encoding)
        return padded

    def pad_argument(self, value: object, references: Mapping[Hashable, xr.DataArray], argument: str) -> Any:
        """Pad the DataArrays in `value`, after aligning them with the reference array of each dimension."""

        def align_and_pad(array: xr.DataArray) -> xr.DataArray:
            for dim in set(self.dims) & set(array.dims):
                array = align_to_data(array, references[dim], [dim], f"{argument}: {array.name!r}")
            return self.pad_array(array)

        return map_arrays(value, align_and_pad)


def map_arrays(value: Any, function: Callable[[xr.DataArray], xr.DataArray]) -> Any:
    """Apply `function` to each DataArray in an argument: itself, the items of a list, or the labels of a `Folds`."""
    if isinstance(value, xr.DataArray):
        return function(value)
    if type(value) in (list, tuple):
        return type(value)(map_arrays(item, function) for item in value)
    if isinstance(getattr(value, "by", None), xr.DataArray):
        return copy.replace(value, by=function(value.by))
    return value


def pad_arguments(arguments: dict[str, Any]) -> tuple[Groups, PaddedLayout]:
    """Replace the `arguments` of a public call by those of the equivalent call without `group_by`, in place."""
    check_data_array(arguments["data"])
    data, on = expand_composites(arguments["data"], arguments["on"], "on")
    arguments["on"] = on
    groups, predictors = read_groups(data, arguments.pop("group_by")), find_variables(data, on, "on")
    requested_dims = arguments.get("dim")
    sample_dims = read_dimensions(
        data, collect_dims(predictors.values()) if requested_dims is None else requested_dims, "dim"
    )
    label_dims = groups.indices.dims
    if not label_dims or not set(label_dims) <= set(sample_dims):
        raise InputError(
            f"group_by: {groups.name!r} varies along {list(label_dims)}, but the sample lies along "
            f"{list(sample_dims)}. Give a label along the sample, or name all its dimensions in dim."
        )
    if groups.dim in predictors or groups.dim in set(data.dims) - set(label_dims):
        raise InputError(
            f"group_by: the groups' dimension {groups.dim!r} is already a predictor or a dimension. Rename one of them."
        )
    if not (groups.indices >= 0).any():
        raise InputError(f"group_by: {groups.name!r} assigns no observation to a group. Check it for missing values.")
    layout = PaddedLayout.from_indices(groups.indices, groups.dim, groups.count, f"group_by: {groups.name!r}")
    references = dict.fromkeys(label_dims, data)
    arguments |= {key: layout.pad_argument(value, references, key) for key, value in arguments.items() if key != "data"}
    padded = layout.pad_array(data, with_coords=True)
    group_names = [name for name in groups.coords if name == groups.dim or name not in padded.coords]
    arguments["data"] = padded.assign_coords(groups.coords.to_dataset()[group_names].coords)
    if requested_dims is not None:
        arguments["dim"] = [ROW_DIM, *(dim for dim in sample_dims if dim not in label_dims)]
    return groups, layout


def with_grouped_statistics[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Implement the option `group_by` of a public call whose result lies on the batch dimensions."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call_function(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if options.get("group_by") is None:
            return function(*arguments, **options)
        named = signature.bind(*arguments, **options).arguments
        if "weights" in signature.parameters and named.get("weights") is None:  # padding hides the grid's structure
            sphere = named.get("sphere")
            observations = read_observations(named["data"], named["on"], dim=named.get("dim"), sphere=sphere)
            for areas in apply_area_weights(observations, sphere).table.weights:
                named["data"] = attach_cell_areas(named["data"], areas)
        pad_arguments(named)
        return function(**named)  # type: ignore[call-arg]

    return call_function
