"""`Fit.sel` and `Fit.isel`: some slices of a fit, with its window and its model."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import dask
import numpy as np
import xarray as xr

from xned.diagnostics.model import Dependence
from xned.errors import InputError
from xned.fits import summary
from xned.fits.fit import Fit
from xned.fits.forwarding import ForwardingFit, SliceIndices, get_extra_keywords
from xned.labelled.groups import map_arrays
from xned.labelled.lookup import align_to_data
from xned.labelled.observations import Observations
from xned.labelled.results import select_coords

_MAX_RUN_COUNT = 32  # of selected slices along a dimension; more chunks cost more than the slices between them


def read_selection(
    observations: Observations, indexers: Mapping[Any, object], *, by_label: bool, **options: Any
) -> SliceIndices:
    """Convert the arguments of `sel` or `isel` to indices along the batch dimensions."""
    data, dims, argument = observations.data, observations.batch_dims, "sel" if by_label else "isel"
    coords = select_coords(data, dims)
    choices = list(dict.fromkeys([*dims, *(name for name in coords if by_label and coords[name].ndim == 1)]))
    if unknown_names := [name for name in indexers if name not in choices]:
        raise InputError(
            f"{argument}: {unknown_names[0]!r} is not a batch dimension of the fit; expected one of {choices}. To "
            "select observations, select them from the data and fit again."
        )
    indices = xr.Dataset({f"xned_index_{i}": (dim, np.arange(data.sizes[dim])) for i, dim in enumerate(dims)}, coords)
    try:
        indices = indices.sel(indexers, **options) if by_label else indices.isel(indexers)
    except (KeyError, IndexError, ValueError, TypeError) as error:
        raise InputError(f"{argument}: {dict(indexers)} does not select slices of the fit: {error}") from error
    selection = {dim: array.values for dim, array in zip(dims, indices.data_vars.values(), strict=True)}
    for dim, selected in selection.items():
        if selected.ndim > 1 or not 0 < selected.size == len(np.unique(selected)):
            raise InputError(
                f"{argument}: {dict(indexers)} selects the indices {selected} along {dim!r}. Select at least one "
                "slice, each once, with a scalar, a slice or a flat list."
            )
    return {dim: i for dim, i in selection.items() if not np.array_equal(i, np.arange(data.sizes[dim]))}


def _select_slices(value: Any, selection: SliceIndices) -> Any:
    """Select from every labelled array in a result."""
    if isinstance(value, xr.DataArray | xr.Dataset | xr.Variable):
        return value.isel(selection, missing_dims="ignore")
    if isinstance(value, dict):
        return {key: _select_slices(item, selection) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_select_slices(item, selection) for item in value)
    if isinstance(value, Dependence):
        value = copy.copy(value)
        vars(value).update(_select_slices(vars(value), selection))
    return value


def _split_at_selection(indices: np.ndarray, size: int) -> tuple[int, ...]:
    """Return chunk sizes that separate the runs of selected slices from the others."""
    edges = np.setxor1d(indices, indices + 1)
    edges = edges if len(edges) <= 2 * _MAX_RUN_COUNT else edges[[0, -1]]
    return tuple(np.diff(np.union1d(edges, [0, size])).tolist())


def select_fit(fit: Fit, indexers: Mapping[Any, object], *, by_label: bool, **options: Any) -> Fit:
    """Implement `Fit.sel` and `Fit.isel`."""
    selection = read_selection(fit._observations, indexers, by_label=by_label, **options)
    return fit._select(selection) if isinstance(fit, ForwardingFit) else SelectedFit(fit, selection)


class SelectedFit(ForwardingFit):
    """Some slices of a fit. A method with `chunks` runs lazily, so that only the selected slices are computed."""

    def __init__(self, inner: Fit, selection: SliceIndices) -> None:
        super().__init__(inner)
        self._selection, observations = selection, inner._observations
        table = observations.table.map_columns(lambda column: _select_slices(column, selection))
        self._observations = replace(observations, data=observations.data.isel(selection), table=table)

    def _get_repr_fields(self) -> dict[str, str]:
        return self._inner._get_repr_fields() | {"batch": summary.describe_observations(self._observations)["batch"]}

    def _select(self, selection: SliceIndices) -> Fit:
        return SelectedFit(self, selection)

    def _convert_result(self, result: object) -> Any:
        return _select_slices(result, self._selection)

    def _call_method(self, method: Callable[..., object], call: inspect.BoundArguments) -> object:
        keywords = get_extra_keywords(call)
        is_lazy = any(column.chunks for column in self._observations.table.columns) or _holds_lazy(call.arguments)
        chunks, sizes = call.arguments.pop("chunks", None), self._inner._observations.data.sizes
        if method.__name__ == "plot":
            own_selection = {dim: keywords.get(str(dim), 0) for dim in self._observations.batch_dims}
            own_indices = read_selection(self._observations, own_selection, by_label=False)
            keywords |= {str(d): int(i[own_indices[d]] if i.ndim else i) for d, i in self._selection.items()}
        call.arguments |= {name: self._expand_argument(value, name) for name, value in call.arguments.items()}
        if "chunks" not in call.signature.parameters:
            return self._convert_result(method(*call.args, **call.kwargs))
        batch_chunks = {dim: _split_at_selection(indices, sizes[dim]) for dim, indices in self._selection.items()}
        if isinstance(chunks, Mapping):
            call.arguments["chunks"] = dict(chunks) | batch_chunks
        else:
            call.arguments["chunks"] = batch_chunks if chunks is None and not is_lazy else chunks
        result = self._convert_result(method(*call.args, **call.kwargs))
        return result if is_lazy or chunks is not None else result.compute()

    def _expand_argument(self, value: Any, argument: str) -> Any:
        """Extend the arrays that vary along the selected slices to all slices of the inner fit."""
        if type(value) is dict:
            return {key: self._expand_argument(item, argument) for key, item in value.items()}
        if isinstance(value, xr.Dataset):
            return self._expand_array(value, argument)
        return map_arrays(value, lambda array: self._expand_array(array, argument))

    def _expand_array(self, array: Any, argument: str) -> Any:
        data = self._inner._observations.data
        for dim, indices in self._selection.items():
            if indices.ndim and dim in array.dims:
                inverse = np.zeros(data.sizes[dim], int)
                inverse[indices] = np.arange(len(indices))
                array = align_to_data(array, self._observations.data, [dim], argument).isel({dim: inverse})
                array = array.drop_vars([name for name in array.xindexes if dim in array[name].dims])
        return array


def _holds_lazy(value: object) -> bool:
    return any(map(_holds_lazy, value.values())) if type(value) is dict else dask.is_dask_collection(value)
