"""`ErrorModel`: the second moments of a fit's errors, on bare floats. It knows no window and no estimator."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple, Protocol, Self

import numpy as np
import xarray as xr

from xned.chunked.aliases import MaybeDelayed
from xned.chunked.local import Operation
from xned.covariance.model import CovarianceModel
from xned.diagnostics.conversion import build_covariance_model, build_dependence
from xned.diagnostics.model import Dependence
from xned.engine.compiling import Floats, as_readonly_floats
from xned.engine.local.fitting import fit_local_polynomial
from xned.engine.local.smoother import Smoother
from xned.engine.local.variance import SiteErrors
from xned.engine.metric import Metric, convert_to_cartesian
from xned.engine.search.index import Index, build_index
from xned.engine.table import Table
from xned.errors import InputError
from xned.labelled.aliases import ChunksLike
from xned.labelled.observations import Dims, Observations
from xned.labelled.sample import Sample, label_parameters
from xned.labelled.targets import Targets

INDEPENDENT = "independent"

type DependenceLike = Dependence | str | None


def read_dependence(dependence: object) -> DependenceLike:
    """A `Dependence`, `INDEPENDENT`, or None for a model that is to be estimated."""
    if isinstance(dependence, str) and dependence.lower() == INDEPENDENT:
        return INDEPENDENT
    if not isinstance(dependence, Dependence | None):
        raise InputError(
            f"dependence={dependence!r} is not understood. Give a xned.Dependence, 'independent', "
            "or None to have it estimated."
        )
    return dependence


class RelativeVariance(Protocol):
    """A slowly varying function of the predictors."""

    def interpolate_values(self, targets: Table) -> Floats:
        """It broadcasts to (slices, groups, targets)."""

    def map_slices(self, function: Callable[[Floats], Floats]) -> Self: ...


class NodeValues(NamedTuple):
    """A slowly varying function of the predictors, stored at a few interpolation nodes."""

    coordinates: tuple[Floats, ...]  # each (1, 1, nodes)
    metric: Metric
    values: Floats  # (nodes, slices, groups)

    def interpolate_values(self, targets: Table) -> Floats:
        """As (slices, groups, targets)."""
        index = build_index(Table(self.coordinates, values=(np.moveaxis(self.values, 0, -1),)), self.metric)
        neighbor_count = min(3 + 3 * self.metric.dimension_count, len(self.values))
        smoother = Smoother(self.metric, neighbors=neighbor_count, kernel=("biweight", 2, False))
        return fit_local_polynomial(index, Table(targets.coordinates), smoother)[0]

    def map_slices(self, function: Callable[[Floats], Floats]) -> NodeValues:
        return self._replace(values=function(self.values))


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """Errors that follow `covariance`, with their variance multiplied by the `local_scale`.

    An observation of prior weight p has ``a + b / p`` times the nugget, where (a, b) are the `weight_coefficients`.
    Every array ends in the axes (slices, groups).
    """

    covariance: CovarianceModel
    degrees_of_freedom: Floats  # of the variance; infinite for a model that the user gave
    is_resolved: Floats  # one where the errors could be told from the trend, else zero
    shared_nugget: Floats  # the part of the nugget that observations at one site share
    weight_coefficients: Floats
    local_scale: RelativeVariance | None = None
    shared_distance: float = 0.0  # in the first component's metric: nearer observations are at one site

    @classmethod
    def from_covariance(cls, covariance: CovarianceModel) -> ErrorModel:
        """Stationary errors whose `covariance` is known exactly."""
        ones = np.ones(covariance.nugget.shape)
        return cls(covariance, np.inf * ones, ones, 0 * ones, np.stack([ones, 0 * ones]))

    @classmethod
    def from_dependence(
        cls, dependence: Dependence, sites: Observations, slice_dims: Dims, group_dims: Dims
    ) -> ErrorModel:
        model = build_covariance_model(dependence, sites, (*slice_dims, *group_dims))
        slice_count = prod(sites.data.sizes[dim] for dim in slice_dims)
        return cls.from_covariance(model.map_slices(lambda array: array.reshape(slice_count, -1)))

    def to_dependence(self, sites: Observations, dims: Dims) -> Dependence:
        return build_dependence(self.covariance, sites, dims, self.is_resolved > 0)

    def map_slices(self, function: Callable[[Floats], Floats]) -> ErrorModel:
        """Apply `function` to each array that varies with the slice."""
        return ErrorModel(
            self.covariance.map_slices(function),
            function(self.degrees_of_freedom),
            function(self.is_resolved),
            function(self.shared_nugget),
            function(self.weight_coefficients),
            self.local_scale and self.local_scale.map_slices(function),
            self.shared_distance,
        )

    def drop_local_scale(self) -> ErrorModel:
        return replace(self, local_scale=None)

    def compute_positions(self, location: tuple[Floats, ...]) -> Floats:
        """The columns of `location` under each component's scaling matrix, as (components, axes, *their shape)."""
        components = self.covariance.components
        columns = np.broadcast_arrays(*convert_to_cartesian(location, components[0].metric.sphere))
        return np.array(
            [
                [sum((f * x for f, x in zip(row, columns, strict=True) if f), 0 * columns[0]) for row in matrix]
                for matrix in (component.scaling_matrix for component in components)
            ]
        )

    def pack_site_errors(self, positions: Floats, uniform_draws: Floats, prior_weights: Floats) -> SiteErrors:
        arrays = positions, uniform_draws, prior_weights, self.weight_coefficients, self.shared_nugget
        return SiteErrors(float(self.shared_distance**2), *map(as_readonly_floats, arrays))


def compute_nugget_factors(weight_coefficients: Floats, table: Table) -> Floats:
    """The multiple of the nugget that each observation has, given its prior weight."""
    if not table.weights:
        return np.ones((1, 1, 1))
    constant, by_weight = weight_coefficients[..., None]
    return constant + by_weight / np.where(table.weights[0] > 0, table.weights[0], np.nan)


class SliceParameters(Protocol):
    """A record whose arrays end in the axes (slices, groups)."""

    def map_slices(self, function: Callable[[Floats], Floats]) -> Self: ...


def stack_parameters(model: SliceParameters) -> Floats:
    """All the arrays of `model` as one of (rows, slices, groups), which is the form that dask blocks take."""
    rows: list[Floats] = []

    def collect_array(array: Floats) -> Floats:
        rows.append(array.reshape(-1, *array.shape[-2:]))
        return array

    model.map_slices(collect_array)
    return np.concatenate(rows)


def unstack_parameters[Model: SliceParameters](like: Model, rows: Floats) -> Model:
    """The inverse of `stack_parameters`. The structure comes from `like`, whose slices do not matter."""
    start = 0

    def take_rows(array: Floats) -> Floats:
        nonlocal start
        leading_shape = array.shape[:-2]
        start += prod(leading_shape)
        return rows[start - prod(leading_shape) : start].reshape(*leading_shape, *rows.shape[1:])

    return like.map_slices(take_rows)


def get_batch_dims(sample: Sample) -> Dims:
    """The batch dimensions in the order of (slices, groups)."""
    return sum(sample.observations.split_batch_dims(sample.table), ())


def label_slices(array: Floats, observations: Observations, dims: Dims) -> xr.Variable:
    """An array of (slices, groups) on the batch dimensions `dims`."""
    return xr.Variable(dims, np.reshape(array, [observations.data.sizes[dim] for dim in dims]))


def _call_with_model(
    function: Callable[..., Floats],
    like: SliceParameters,
    index: Index,
    targets: Table,
    smoother: Smoother,
    *,
    parameters: Floats,
) -> Floats:
    return function(index, targets, smoother, model=unstack_parameters(like, parameters))


def apply_with_model(
    sample: Sample,
    operation: Operation,
    model: SliceParameters,
    targets: Targets,
    smoother: MaybeDelayed[Smoother],
    chunks: ChunksLike | None,
    dims: Dims | None = None,
) -> list[xr.Variable]:
    """Apply `operation`, passing each block its slices of `model`, which lie along `dims`, as a keyword."""
    dims = get_batch_dims(sample) if dims is None else dims
    rows = stack_parameters(model).reshape(-1, *(sample.observations.data.sizes[dim] for dim in dims))
    like = model.map_slices(lambda array: np.empty((*array.shape[:-2], 0, 0)))
    operation = operation._replace(function=functools.partial(_call_with_model, operation.function, like))
    return sample.apply_operation(operation, targets, smoother, chunks, label_parameters(dims, rows))
