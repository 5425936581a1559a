"""`group_by` for fits: targets and results are moved to and from the padded layout of the inner fit."""

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xned.fits.fit import Fit
from xned.fits.forwarding import ForwardingFit, SliceIndices, get_extra_keywords
from xned.fits.selection import SelectedFit
from xned.labelled.areas import apply_area_weights
from xned.labelled.geometries import discretize_polygons
from xned.labelled.groups import ROW_DIM, Groups, PaddedLayout, factorize_labels, pad_arguments
from xned.labelled.indexing import mask_cells, take_cells
from xned.labelled.lookup import align_to_data
from xned.labelled.matching import Entries, collect_entries
from xned.labelled.observations import PADDING, Dims, Observations
from xned.labelled.ragged import read_ragged_link
from xned.labelled.results import build_data_array, build_dataset, merge_coords, select_coords
from xned.labelled.targets import Targets, read_target_arrays, read_targets


def _restore_layout(result: Any, layout: PaddedLayout, coords: xr.Coordinates, order: Dims) -> Any:
    """Move a result from the padded layout to the cells of `layout`, which have `coords`."""
    padded_dims, padded_shape = layout.is_padding.dims, layout.is_padding.shape
    indices, is_valid = layout.padded_indices.clip(0), layout.padded_indices >= 0

    def restore_variable(variable: xr.Variable) -> xr.Variable:
        if set(padded_dims).isdisjoint(variable.dims):
            return variable
        restored = mask_cells(take_cells(variable, padded_dims, padded_shape, indices), is_valid)
        new_dims = [dim for dim in variable.dims[:1] if dim not in (*order, *padded_dims)]
        return restored.transpose(*new_dims, *order, ..., missing_dims="ignore")

    coords = merge_coords(select_coords(result, set(result.dims) - set(padded_dims)), coords)
    if isinstance(result, xr.DataArray):
        return build_data_array(restore_variable(result.variable), coords, result.name)
    variables = {name: restore_variable(array.variable) for name, array in result.data_vars.items()}
    return build_dataset(variables, coords, **result.attrs)


def _has_rows(result: object) -> bool:
    return isinstance(result, xr.DataArray | xr.Dataset) and ROW_DIM in result.dims


def _read_region_options(
    options: Mapping[str, Any], entries: Entries, label_name: Hashable, observations: Observations, points: Targets
) -> dict[str, object]:
    """Return `regions` and `weights` as arrays on the targets, since padding hides their names and their cell areas."""
    regions, weights = (
        entries.get(value, value) if isinstance(value := options.get(key), str) else value
        for key in ("regions", "weights")
    )
    if weights is None and points.dims:
        sizes = {dim: size for column in points.table.columns for dim, size in column.sizes.items()}
        placeholder = xr.DataArray(xr.Variable((), 0.0).set_dims(sizes))
        placeholder = placeholder.assign_coords(select_coords(points.coords.to_dataset(), sizes))
        cells = replace(observations, data=placeholder, table=points.table, sample_dims=points.dims)
        weights = next(map(xr.DataArray, apply_area_weights(cells).table.weights), None)
    return {"regions": None if getattr(regions, "name", None) == label_name else regions, "weights": weights}


def _select_region_groups(result: xr.Dataset, regions: xr.DataArray, layout: PaddedLayout) -> xr.Dataset:
    """Drop the dimension of groups from the means of regions, if no region spans several groups."""
    (group_dim, _), region_dim = layout.is_padding.dims, regions.name or "region"
    if regions.dims != layout.is_padding.dims:
        return result
    is_target = ~layout.is_padding.values
    indices = pd.Series(np.nonzero(is_target)[0]).groupby(regions.values[is_target])
    if indices.nunique().max() > 1:
        return result
    first_indices = indices.first().reindex(result[region_dim].values, fill_value=0).to_numpy()
    return result.isel({group_dim: xr.Variable([region_dim], first_indices)})


class GroupedFit(ForwardingFit):
    """A fit in which each group is its own sample. It has the members of the same fit without `group_by`.

    Targets that hold the group's label use that group alone. For other targets, results gain a dimension of groups.
    """

    def __init__(self, inner: Fit, data: xr.DataArray, groups: Groups, layout: PaddedLayout) -> None:
        super().__init__(inner)
        self._data, self._groups, self._layout = data, groups, layout  # `data` is used only for its labels
        self._row_selection: dict[Hashable, np.ndarray] = {}

    def _get_repr_fields(self) -> dict[str, str]:
        fields, groups = self._inner._get_repr_fields(), self._groups
        sample = fields["sample"].replace(f"{ROW_DIM}: ", f"{', '.join(map(str, self._layout.dims))}: up to ")
        return fields | {"sample": f"{sample} in each group of {groups.name}"}

    def _select(self, selection: SliceIndices) -> Fit:
        """Return the fit of some slices, in which the labels of other groups are unknown."""
        groups, layout, dim = self._groups, self._layout, self._groups.dim
        kept = {name: np.atleast_1d(indices) if name == dim else indices for name, indices in selection.items()}
        if dim in kept:
            groups = groups.select_groups(kept[dim])
            group_indices, rows = groups.indices.values, layout.padded_indices.values % layout.is_padding.shape[1]
            indices = np.where(group_indices < 0, -1, group_indices * layout.is_padding.shape[1] + rows)
            layout = replace(layout, padded_indices=layout.padded_indices.copy(data=indices))
        data = self._data.isel({name: indices for name, indices in kept.items() if name != dim})
        fit = GroupedFit(SelectedFit(self._inner, kept), data, groups, layout)
        fit._row_selection = self._row_selection
        if dim in kept and len(layout.dims) == 1:
            fit._row_selection = {layout.dims[0]: np.flatnonzero(groups.indices.values >= 0)}
        return SelectedFit(fit, {dim: np.array(0)}) if dim in selection and not selection[dim].ndim else fit

    def _convert_result(self, result: object) -> object:
        if not _has_rows(result):
            return result
        return _restore_layout(result, self._layout, self._data.coords, self._data.dims).isel(self._row_selection)

    def _call_method(self, method: Callable[..., object], call: inspect.BoundArguments) -> object:
        keywords, dim = get_extra_keywords(call), str(self._groups.dim)
        if method.__name__ == "grid" and dim in keywords:
            return self.sel({dim: keywords.pop(dim)}).grid(*call.args, **call.kwargs)
        takes_targets = "targets" in call.signature.parameters and method.__name__ != "plot"
        if not takes_targets or (call.arguments.get("targets") is None and not keywords):
            references = dict.fromkeys(self._layout.dims, self._data)
            call.arguments |= {k: self._layout.pad_argument(v, references, k) for k, v in call.arguments.items()}
            return self._convert_result(self._call_padded(method, call, self._layout))
        if "regions" in call.signature.parameters and call.arguments.get("weights") is None:
            polygons = discretize_polygons(call.arguments.get("targets"), call.arguments.get("regions"))
            call.arguments |= dict(zip(("targets", "regions", "weights"), polygons or (), strict=False))
        target_labels = self._find_target_labels(collect_entries(call.arguments.get("targets"), keywords))
        return (
            self._call_with_labels(method, call, *target_labels) if target_labels else method(*call.args, **call.kwargs)
        )

    def _call_with_labels(
        self, method: Callable[..., Any], call: inspect.BoundArguments, labels: xr.DataArray, indices: xr.DataArray
    ) -> object:
        """Call `method` with each target in the row of its group, whose index is in `indices`."""
        groups, targets, keywords = self._groups, call.arguments.get("targets"), get_extra_keywords(call)
        entries = collect_entries(targets, keywords)
        indexers = {key: keywords.pop(key) for key in list(keywords)}
        indexers.pop(str(labels.name), None)
        observations = replace(self._observations, data=self._observations.data.isel({groups.dim: 0}, drop=True))
        points = read_targets(observations, targets, indexers)
        arrays = {name: array for name, (_, array) in read_target_arrays(observations, targets, indexers).items()}
        references = {dim: array for array in [labels, *reversed(arrays.values())] for dim in array.dims}
        for dim in labels.dims:
            labels, indices = (
                align_to_data(a, references[dim], [dim], f"targets: {a.name!r}") for a in (labels, indices)
            )
        layout = PaddedLayout.from_indices(indices.variable, groups.dim, groups.count, "targets")

        options = {key: value for key, value in call.arguments.items() if key != "targets"}
        if "regions" in call.signature.parameters:
            options |= _read_region_options(options, entries, labels.name, observations, points)
        call.arguments |= {key: layout.pad_argument(value, references, key) for key, value in options.items()}
        padded = {
            name: layout.pad_argument(array, references, "targets").reset_coords(drop=True).rename(name)
            for name, array in arrays.items()
        }
        if not any(ROW_DIM in array.dims for array in padded.values()):
            first_name = next(iter(padded))
            padded[first_name] = padded[first_name].expand_dims(dict(layout.is_padding.sizes))
        call.arguments["targets"] = padded | {PADDING: xr.DataArray(layout.is_padding)}
        result = self._call_padded(method, call, layout)
        if isinstance(regions := call.arguments.get("regions"), xr.DataArray):
            return _select_region_groups(result, regions, layout)
        if not _has_rows(result):
            return result
        coords = merge_coords(labels.coords, points.coords)
        if labels.name not in coords:
            coords = merge_coords(xr.Coordinates({labels.name: labels.variable}), coords)
        new_dims = [dim for dim in labels.dims if dim not in points.order]
        return _restore_layout(result, layout, coords, (*new_dims, *points.order))

    def _call_padded(self, method: Callable[..., Any], call: inspect.BoundArguments, layout: PaddedLayout) -> Any:
        """Call `method` without the `chunks` of dimensions that the padded layout lacks."""
        if isinstance(chunks := call.arguments.get("chunks"), Mapping):
            call.arguments["chunks"] = {dim: size for dim, size in chunks.items() if dim not in layout.dims}
        return method(*call.args, **call.kwargs)

    def _find_target_labels(self, entries: Mapping[Hashable, Any]) -> tuple[xr.DataArray, xr.DataArray] | None:
        """Return the targets' labels and their groups' indices; None if the targets are for every group."""
        groups = self._groups
        identifiers = [name for name, variable in groups.coords.variables.items() if "cf_role" in variable.attrs]
        for name in dict.fromkeys([groups.dim, *identifiers, groups.name]):
            if (labels := entries.get(name)) is None:
                continue
            if not isinstance(labels, xr.DataArray):
                values = np.asarray(labels, object if isinstance(labels, list | tuple) and None in labels else None)
                labels = xr.DataArray(values, dims=[name] * values.ndim)
            labels = labels.rename(name)
            sizes = {d: n for a in entries.values() if isinstance(a, xr.DataArray) for d, n in a.sizes.items()}
            if name == groups.name and (link := read_ragged_link(labels, sizes)):
                indices = xr.DataArray(link.instance_indices, dims=[link.sample_dim], name=groups.dim)
                return indices, indices.copy(data=groups.find_instances(link.instance_indices))
            if name == groups.dim or name in identifiers:
                indices = labels.copy(data=self._look_up_labels(labels))
                is_every_group = labels.dims == (groups.dim,) and np.array_equal(indices, np.arange(groups.count))
                is_target_dim = any(groups.dim in getattr(a, "dims", ()) for k, a in entries.items() if k != name)
                return None if is_every_group and is_target_dim else (labels, indices)
        return None

    def _look_up_labels(self, labels: xr.DataArray) -> np.ndarray:
        """Return the index of each label's group, or -1. Groups without a coordinate are labelled by their index."""
        groups = self._groups
        known = groups.coords.variables.get(labels.name, xr.Variable([groups.dim], groups.instance_indices))
        known_codes, known_labels = factorize_labels(known, f"group_by: {labels.name!r}")
        codes, distinct_labels = factorize_labels(labels.variable, f"targets: {labels.name!r}")
        group_indices = pd.Series(np.arange(groups.count)).groupby(known_codes).first().drop(-1, errors="ignore")
        matches = np.append(known_labels.get_indexer(distinct_labels), -1)[codes]
        return np.append(group_indices, -1)[matches].reshape(labels.shape)


def with_grouped_fits[**Arguments, Result: Fit](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Implement the option `group_by` of a public call that returns a `Fit`."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call_function(*arguments: Arguments.args, **options: Arguments.kwargs) -> Any:
        if options.get("group_by") is None:
            return function(*arguments, **options)
        named = signature.bind(*arguments, **options).arguments
        data = named["data"]
        groups, layout = pad_arguments(named)
        return GroupedFit(function(**named), data, groups, layout)  # type: ignore[call-arg]

    return call_function
