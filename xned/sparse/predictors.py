"""Conversion of labelled predictors to a matrix, and labelling of the selected variables and directions."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import pandas as pd
import xarray as xr

from xned.chunked.aliases import Array
from xned.engine.compiling import Floats, Integers
from xned.errors import InputError
from xned.labelled.aliases import DimsLike
from xned.labelled.lookup import align_to_data, get_dimension_labels, read_dimensions
from xned.labelled.numbers import read_floats
from xned.labelled.observations import Dims
from xned.labelled.results import attach_unit, build_data_array, merge_coords, select_coords
from xned.labelled.units import Unit, compute_magnitudes
from xned.sparse.criterion import EMPTY_MODEL, Model
from xned.sparse.selection import Projection

MAX_VARIABLES = 10_000_000
DIRECTION, COMBINATION = "direction", "xned combination"


def _combine_columns(*columns: Floats, means: Floats, weights: Floats) -> Floats:
    """Sum term by term, since a matrix product may round equal rows differently."""
    terms = ((column - mean)[..., None] * row for column, mean, row in zip(columns, means, weights.T, strict=True))
    return functools.reduce(np.add, terms, np.zeros(()))


def _require_data_array(value: object, argument: str) -> xr.DataArray:
    if isinstance(value, xr.DataArray):
        return value
    remedy = "Stack it with .to_dataarray()" if isinstance(value, xr.Dataset) else "Wrap it in xr.DataArray"
    raise InputError(
        f"{argument} must be a DataArray, not {type(value).__name__}. {remedy}, with a dimension for the variables."
    )


@dataclass(frozen=True, eq=False)
class Predictors:
    """Variables are numbered in the order of the flattened `along`, and rows in that of `sample_dims`."""

    array: xr.DataArray  # as given, with the response's order of observations
    floats: xr.Variable  # on `along`, then `sample_dims`
    unit: Unit
    along: Dims
    sample_dims: Dims

    @classmethod
    def from_arguments(cls, data: xr.DataArray, predictors: object, along: DimsLike) -> Predictors:
        array = _require_data_array(predictors, "predictors")
        along = read_dimensions(array, along, "along")
        if not along or set(along) & set(data.dims):
            raise InputError(
                f"along={list(along)} must name the dimensions that list the variables, which the response "
                f"{list(data.dims)} lacks. Choose from {[dim for dim in array.dims if dim not in data.dims]}."
            )
        if extra_dims := [dim for dim in array.dims if dim not in (*along, *data.dims)]:
            raise InputError(
                f"predictors has the dimensions {extra_dims}, which the response lacks. Add them to along."
            )
        if (extra_dims := [dim for dim in data.dims if dim not in array.dims]) or not data.dims:
            raise InputError(
                f"The response has the dimensions {list(data.dims)}, and predictors lacks {extra_dims or 'a sample'}. "
                "Variables are selected for each response separately: select one response per call."
            )
        if not 0 < (variable_count := prod(array.sizes[dim] for dim in along)) <= MAX_VARIABLES:
            raise InputError(f"predictors has {variable_count:,} variables. Give from 1 to {MAX_VARIABLES:,}.")
        array = align_to_data(array, data, data.dims, "predictors")
        floats, unit = read_floats(array.variable.transpose(*along, *data.dims), "predictors", keep_float32=True)
        return cls(array, floats, unit, along, data.dims)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.floats.shape[: len(self.along)]

    @property
    def matrix(self) -> Array:
        return self.floats.data.reshape(prod(self.shape), -1)

    def _unravel_variables(self, variables: Integers) -> dict[Hashable, Integers]:
        return dict(zip(self.along, np.unravel_index(variables, self.shape), strict=True))

    def _get_label_index(self, array: xr.DataArray, dim: Hashable) -> pd.Index | None:
        """Return the labels of `array` along `dim` in the predictors' unit, or None if either has no index."""
        if dim not in array.xindexes or dim not in self.array.xindexes:
            return None
        return pd.Index(get_dimension_labels(array, dim, self.array), tupleize_cols=False)

    def _match_variables(self, other: xr.DataArray, variables: Integers, argument: str) -> dict[Hashable, Integers]:
        """Return the positions of `variables` in `other`: by label if both have labels, else by position."""
        if missing_dims := [dim for dim in self.along if dim not in other.dims]:
            raise InputError(f"{argument} lacks the dimensions {missing_dims}, which list the variables. Add them.")
        indexers = self._unravel_variables(variables)
        for dim, positions in indexers.items():
            fit_labels, other_labels = self._get_label_index(self.array, dim), self._get_label_index(other, dim)
            if fit_labels is None or other_labels is None or not (fit_labels.is_unique and other_labels.is_unique):
                align_to_data(other, self.array, [dim], argument)  # raises if the arrays cannot be aligned
                continue
            if (
                fit_labels.dtype.kind == "f"
                and other_labels.dtype.kind in "fiu"
                and not fit_labels.isin(other_labels)[positions].all()
            ):
                # Labels rounded by serialisation or unit conversion.
                rounded = (
                    fit_labels.astype("f4"),
                    other_labels.astype("f4"),
                )
                fit_labels, other_labels = rounded if rounded[1].is_unique else (fit_labels, other_labels)
            indexers[dim] = other_labels.get_indexer(fit_labels[positions])
            if missing := fit_labels[positions][indexers[dim] < 0].tolist():
                raise InputError(f"{argument} lacks {missing[:5]} along {dim!r}, which the fit selected. Include them.")
        return indexers

    def compute_combinations(self, projection: Projection, weights: Floats, other: object = None) -> xr.Variable:
        """Return weighted sums of the selected variables along a last dimension, at the observations or `other`."""
        array = self.array if other is None else _require_data_array(other, "targets")
        indexers = self._match_variables(array, projection.variables, "targets")
        dims = self.sample_dims if other is None else tuple(dim for dim in array.dims if dim not in self.along)
        if not len(projection.variables):
            return xr.Variable((*dims, COMBINATION), np.zeros([*(array.sizes[dim] for dim in dims), 1]))
        columns = (
            array.variable.isel(dict(zip(indexers, position, strict=True)))
            for position in zip(*indexers.values(), strict=True)
        )
        return xr.apply_ufunc(
            _combine_columns,
            *(read_floats(column.transpose(*dims), "targets", self.unit)[0] for column in columns),
            kwargs={"means": projection.means, "weights": weights},
            output_core_dims=[[COMBINATION]],
            dask="parallelized",
            output_dtypes=[float],
            dask_gufunc_kwargs={"output_sizes": {COMBINATION: len(weights)}},
        )

    def compute_indices(self, projection: Projection, other: object = None) -> tuple[xr.Variable, ...]:
        """Return one variable for each index, or a single one of zeros if there are no directions."""
        combined = self.compute_combinations(projection, projection.weights, other)
        return tuple(combined[..., k] for k in range(combined.shape[-1]))

    def format_labels(self, variables: Integers) -> list[str]:
        """Return the label of each of `variables` as a string."""
        labels = [
            compute_magnitudes(self.array[dim])[positions]
            for dim, positions in self._unravel_variables(variables).items()
        ]
        if len(labels) == 1:
            return list(map(str, labels[0]))
        return [
            ", ".join(map("{}={!s}".format, self.along, label_tuple, strict=True))
            for label_tuple in zip(*labels, strict=True)
        ]

    def label_selected(self, variables: Integers) -> xr.DataArray:
        indexers = self._unravel_variables(variables)
        labels = select_coords(self.array, self.along).to_dataset()
        labels = labels.assign_coords({dim: self.array[dim] for dim in self.along if dim not in labels.coords})
        if len(indexers) == 1:
            selected_labels = labels.isel(indexers)[self.along[0]]
            return xr.DataArray(
                selected_labels.variable.to_base_variable(),
                selected_labels.coords,
                name="selected",
                attrs=selected_labels.attrs,
            )
        points = labels.isel({dim: xr.Variable("variable", positions) for dim, positions in indexers.items()})
        return xr.DataArray(np.array(self.format_labels(variables), str), points.coords, "variable", "selected")

    @property
    def direction_dim(self) -> str:
        return f"{DIRECTION}_result" if DIRECTION in (*self.array.dims, *self.array.coords) else DIRECTION

    def label_directions(self, variable: xr.Variable, reference: xr.DataArray, name: str) -> xr.DataArray:
        """Label `variable` with direction numbers from 1, and with the coordinates of `reference`."""
        numbers = xr.Coordinates({self.direction_dim: np.arange(1, len(variable) + 1)})
        return build_data_array(variable, merge_coords(select_coords(reference, variable.dims), numbers), name)

    def build_directions(self, projection: Projection) -> xr.DataArray:
        weights = np.zeros((len(projection.weights), prod(self.shape)))
        weights[:, projection.variables] = projection.weights
        variable = xr.Variable((self.direction_dim, *self.along), weights.reshape(len(weights), *self.shape))
        unit = Unit().divide_by(self.unit).with_style_of(self.unit)
        return self.label_directions(attach_unit(variable, unit, "weight in the index"), self.array, "directions")

    def build_selection_frequency(self, projections: Sequence[Projection]) -> xr.DataArray:
        counts = np.bincount(np.concatenate([p.variables for p in projections]), minlength=prod(self.shape))
        variable = xr.Variable(self.along, counts.reshape(self.shape) / len(projections))
        labelled = attach_unit(variable, Unit(), "fraction of searches that select the variable")
        return build_data_array(labelled, select_coords(self.array, self.along), "selection_frequency")

    def read_start(self, start: object, max_rank: int, max_support_size: int) -> Model:
        """Validate `start`, a matrix or an array like `SparseFit.directions`. Omitted variables have weight 0."""
        if start is None:
            return EMPTY_MODEL
        if isinstance(start, xr.DataArray):
            start_labels = {
                dim: index for dim in self.along if (index := self._get_label_index(start, dim)) is not None
            }
            labels = {dim: get_dimension_labels(self.array, dim, self.array) for dim in start_labels}
            if any(not start_labels[dim].isin(fit_labels).all() for dim, fit_labels in labels.items()):
                raise InputError(f"start has labels along {list(labels)} that predictors lacks. Remove them.")
            start_weights = xr.DataArray(
                read_floats(start.variable, "start")[0], {dim: start_labels[dim].to_numpy() for dim in start_labels}
            )
            start = start_weights.reindex(labels, fill_value=0)
            start = start.transpose(..., *(dim for dim in self.along if dim in start.dims))
        try:
            matrix: Floats = np.asarray(start)
        except ValueError as error:
            raise InputError("start has rows of different lengths. Give a weight for each variable.") from error
        if matrix.dtype.kind not in "biuf" or matrix.shape[-len(self.shape) :] != self.shape:
            raise InputError(f"start has the shape {matrix.shape}. Give numbers of shape (directions, *{self.shape}).")
        matrix = matrix.reshape(-1, prod(self.shape)).astype(float)
        matrix, support = matrix[matrix.any(axis=1)], np.flatnonzero(matrix.any(axis=0))
        if not np.isfinite(matrix).all() or len(matrix) > max_rank or len(support) > max_support_size:
            raise InputError(
                f"start has {len(matrix)} directions on {len(support)} variables. Give finite weights, for at most "
                f"max_dimension={max_rank} directions and {max_support_size} variables."
            )
        return Model(support, matrix[:, support])
