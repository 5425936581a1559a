"""All predictors of a fit on curves: one or more curves, or precomputed distances, and scalar covariates."""

from collections.abc import Hashable, Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
import xarray as xr

from xned.chunked.aliases import Array
from xned.curves.metrics import MetricLike, Precomputed, SemiMetric
from xned.curves.reading import CurveMetadata, flatten_curves, read_curves
from xned.curves.training_curves import ColumnLayout
from xned.engine.curves.fitting import MAX_COVARIATES
from xned.errors import InputError
from xned.labelled.aliases import VariableLike, VariablesLike
from xned.labelled.axes import Axis, build_single_axis
from xned.labelled.lookup import align_to_data
from xned.labelled.numbers import read_floats
from xned.labelled.observations import Dims, Observations, collect_dims, read_observations
from xned.labelled.results import merge_coords, select_coords
from xned.labelled.units import Unit

type CurvesLike = xr.DataArray | xr.Dataset | Sequence[xr.DataArray]

_LEVEL = "xned level {}"


def _rename_levels(columns: Sequence[tuple[xr.Variable, Hashable]]) -> list[xr.Variable]:
    """Give each column a level dimension of its own. A scalar covariate has the level None, and gets length one."""
    renamed = []
    for index, (column, level) in enumerate(columns):
        column = column.set_dims({_LEVEL.format(index): 1, **column.sizes}) if level is None else column
        renamed.append(xr.Variable([_LEVEL.format(index) if d == level else d for d in column.dims], column.data))
    return renamed


def flatten_columns(columns: Sequence[xr.Variable], dims: Dims) -> list[Array]:
    """Reshape the columns of `CurvePredictors` to (curves or 1, levels)."""
    sizes = {dim: size for column in columns for dim, size in column.sizes.items()}
    return [flatten_curves(column, dims, _LEVEL.format(index), sizes) for index, column in enumerate(columns)]


def _align_shared_dims(array: xr.DataArray, like: xr.DataArray, without: Hashable, argument: str) -> xr.DataArray:
    return align_to_data(array, like, [d for d in array.dims if d in like.dims and d != without], argument)


class CurvePredictors(NamedTuple):
    """Metadata of the training predictors. Their columns are as `ColumnLayout` describes."""

    curves: tuple[CurveMetadata, ...]
    covariates: tuple[Axis, ...]
    distance_labels: xr.DataArray | None  # one row of precomputed distances, for its labels

    @property
    def layout(self) -> ColumnLayout:
        return ColumnLayout(len(self.curves), len(self.covariates), self.distance_labels is not None)

    def describe_curves(self) -> str:
        return ", ".join(f"{curves.name or 'curves'} along {curves.axis.key}" for curves in self.curves)

    def get_distance_unit(self, metric: MetricLike) -> Unit:
        return self.curves[0].get_distance_unit(metric) if len(self.curves) == 1 else Unit()

    def read_target_columns(
        self, targets: object, indexers: Mapping[str, object]
    ) -> tuple[list[xr.Variable], Dims, xr.Coordinates]:
        """Return the columns of new predictors, and the dimensions and coordinates of the result."""
        covariate_names = {axis.names[0] for axis in self.covariates}
        known_names = {name for curves in self.curves for name in (curves.name, curves.axis.names[0])}
        if unused := indexers.keys() - known_names - covariate_names:
            raise InputError(f"{unused.pop()!r} is neither an option, a predictor nor the curves' argument. Remove it.")
        is_list = isinstance(targets, list | tuple) and len(targets) == len(self.curves)
        if len(self.curves) > 1 and isinstance(targets, xr.DataArray):
            raise InputError(f"targets is one array, but the fit has {self.describe_curves()}. Give a list or Dataset.")

        arrays: list[xr.DataArray] = []
        columns: list[tuple[xr.Variable, Hashable]] = []
        for index, metadata in enumerate(self.curves):
            curves, along = metadata.find_target_curves(targets[index] if is_list else targets, indexers)  # type: ignore[index]
            if arrays:
                curves = _align_shared_dims(curves, arrays[0], metadata.level, "targets")
                along = along if along is None else _align_shared_dims(along, arrays[0], metadata.level, "targets")
            if self.distance_labels is not None:
                curves = align_to_data(curves, self.distance_labels, [metadata.level], "targets")
                variables = [read_floats(curves.variable, "targets", metadata.unit)[0]]
            else:
                variables = [*metadata.convert_target_curves(curves, along)]
            columns += [(variable, metadata.level) for variable in variables]
            arrays.append(curves.isel({metadata.level: slice(1)}).squeeze(metadata.level, drop=True))
        sources = [indexers, targets if isinstance(targets, Mapping) else {}, *(array.coords for array in arrays)]
        for axis in self.covariates:
            covariate = _align_shared_dims(
                _find_covariate(axis.names[0], sources, arrays[0]), arrays[0], None, "targets"
            )
            columns.append((axis.to_floats([covariate.variable], "targets")[0], None))
            arrays.append(covariate)
        dims = tuple(dict.fromkeys(dim for array in arrays for dim in array.dims))
        return _rename_levels(columns), dims, merge_coords(*(select_coords(array, dims) for array in arrays))


def _find_covariate(name: str, sources: Sequence[Mapping], like: xr.DataArray) -> xr.DataArray:
    value = next((source[name] for source in sources if name in source), None)
    if value is None:
        raise InputError(f"targets lack the covariate {name!r}. Make it a coordinate, or pass it as {name}=...")
    if isinstance(value, xr.DataArray):
        return value
    if np.ndim(value) and np.shape(value) != like.shape:
        raise InputError(f"{name} has the shape {np.shape(value)}, and the curves {like.shape}. Give a DataArray.")
    return xr.DataArray(value, dims=like.dims if np.ndim(value) else ())


def _list_curves(curves: object, along: object) -> list[tuple[xr.DataArray, VariableLike]]:
    arrays = [*curves.data_vars.values()] if isinstance(curves, xr.Dataset) else curves
    arrays = arrays if isinstance(arrays, list | tuple) and arrays else [curves]
    arguments = along if isinstance(along, list | tuple) else [along] * len(arrays)
    if len(arguments) != len(arrays):
        raise InputError(f"along has {len(arguments)} items for {len(arrays)} curves. Give one, or one for each.")
    for array in arrays:
        if not isinstance(array, xr.DataArray):
            raise InputError(f"curves must be a DataArray, a list of them or a Dataset, not {type(array).__name__}.")
    return list(zip(arrays, arguments, strict=True))  # type: ignore[arg-type]


def _read_distances(
    distances: xr.DataArray, along: object, data: xr.DataArray
) -> tuple[CurveMetadata, list[xr.Variable]]:
    """Return the metadata, the distances, and the index of each observation's own column."""
    dims = [dim for dim in distances.dims if dim != along]
    shape = [distances.sizes[dim] for dim in dims]
    if not isinstance(along, str) or along in data.dims or distances.sizes.get(along) != prod(shape):
        raise InputError(
            f"With metric=Precomputed(), curves must hold one distance to each observation along a dimension that the "
            f"data lack. It has the sizes {dict(distances.sizes)}, and along={along!r}."
        )
    own_columns = np.arange(prod(shape))
    row_labels, column_labels = distances.indexes.get(dims[0]), distances.indexes.get(along)
    if len(dims) == 1 and row_labels is not None and column_labels is not None and column_labels.is_unique:
        matches = column_labels.get_indexer(row_labels)
        own_columns = matches if np.array_equal(np.sort(matches), own_columns) else own_columns
    indices = xr.DataArray(own_columns.reshape(shape).astype(float), select_coords(distances, dims), dims)
    distances, indices = (_align_shared_dims(array, data, along, "curves") for array in (distances, indices))
    values, unit = read_floats(distances.variable, "curves")
    axis = build_single_axis(along, xr.Variable(along, np.arange(prod(shape))))
    own_column = indices.variable.set_dims({along: 1, **indices.sizes})
    return CurveMetadata(distances.name, unit, along, axis, None), [values, own_column]


def read_predictors(
    data: xr.DataArray, curves: object, along: object, linear: VariablesLike | None, metric: MetricLike | None
) -> tuple[CurvePredictors, list[xr.Variable], Observations]:
    """Return the metadata, the columns, and the responses with the coordinates of the curves."""
    pairs = _list_curves(curves, along)
    is_precomputed = isinstance(metric, Precomputed)
    if len(pairs) > 1 and (is_precomputed or not isinstance(metric, SemiMetric | None)):
        raise InputError(f"metric={metric!r} takes one array, but curves has {len(pairs)}. Combine them yourself.")
    all_metadata, columns, sample_dims = [], [], None
    for array, argument in pairs:
        if is_precomputed:
            metadata, variables = _read_distances(array, argument, data)
        shared_dims = [dim for dim in array.dims if dim in data.dims]
        if isinstance(argument, xr.DataArray):
            for like in array, data:
                argument = align_to_data(argument, like, set(argument.dims) & set(shared_dims), "along")
        array = align_to_data(array, data, shared_dims, "curves")
        if not is_precomputed:
            metadata, *variables = read_curves(array, argument, data.dims)
        dims = [dim for dim in array.dims if dim != metadata.level]
        if not dims or dims != shared_dims or set(dims) != set(sample_dims := sample_dims or dims):
            raise InputError(
                f"curves have the dimensions {list(array.dims)}, and the data {list(data.dims)}. Give one curve along "
                f"{metadata.level!r} for each observation, and rename or select any other dimension."
            )
        coords = merge_coords(select_coords(array, dims, without=list(data.coords)), data.coords)
        data = xr.DataArray(data.variable, coords, name=data.name, attrs=data.attrs)
        all_metadata.append(metadata)
        columns += [(variable, metadata.level) for variable in variables]

    placeholder = xr.DataArray(np.broadcast_to(0.0, [data.sizes[dim] for dim in dims]), dims=dims, name="curve")
    observations = read_observations(data, placeholder, linear=linear)
    covariates = observations.table.covariates
    if len(covariates) > MAX_COVARIATES:
        raise InputError(f"linear gives {len(covariates)} columns, and the limit is {MAX_COVARIATES}. Give fewer.")
    if other_dims := collect_dims(covariates) - set(dims):
        raise InputError(
            f"linear varies along {list(other_dims)}, but the curves do not. Give one value for each curve."
        )
    labels = array.isel(dict.fromkeys(dims, 0), drop=True) if is_precomputed else None
    predictors = CurvePredictors(tuple(all_metadata), observations.covariates, labels)
    return predictors, _rename_levels([*columns, *((column, None) for column in covariates)]), observations
