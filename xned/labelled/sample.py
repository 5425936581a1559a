"""Observations prepared for local fits, and the evaluation of block functions on them."""

import functools
import operator
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from math import prod

import numpy as np
import xarray as xr
from dask.delayed import Delayed
from numpy.typing import NDArray

from xned.chunked.aliases import MaybeDelayed
from xned.chunked.blocks import Blocks
from xned.chunked.local import Operation, evaluate_at_targets
from xned.chunked.reduce import reduce_rows
from xned.engine import comoments
from xned.engine.compiling import Floats
from xned.engine.local.smoother import Smoother
from xned.engine.search.index import build_index
from xned.engine.table import Table
from xned.errors import InputError
from xned.labelled.covariates import group_class_columns
from xned.labelled.numbers import read_integer_option
from xned.labelled.observations import Dims, Observations, arrange_axes, collect_dims
from xned.labelled.scales import compute_column_variances
from xned.labelled.targets import Targets, check_chunk_size, check_result_size

type AxisChunks = dict[int, int | tuple[int, ...]]


def _apply_broadcast(function: Callable[..., object], *variables: xr.Variable | float) -> xr.Variable:
    """Apply an elementwise function. Unlike an operator, this broadcasts under arithmetic_broadcast=False."""
    return xr.apply_ufunc(function, *variables, dask="allowed")


def _get_class_indicators(observations: Observations, table: Table) -> list[xr.Variable]:
    """Return an indicator at the rows of `table` for every class, the reference classes included."""
    indicators: list[xr.Variable] = []
    for indices in group_class_columns(observations.covariates):
        columns = [table.covariates[index] for index in indices]
        indicators += [1 - functools.reduce(operator.add, columns), *columns]
    return indicators


def _find_observed_classes(observations: Observations) -> tuple[xr.Variable, ...]:
    """Return for each class whether each slice has a valid observation of it."""
    table = observations.table

    def is_member(indicator: Floats, *columns: Floats) -> Floats:
        return (indicator > 0) & table.replace_columns(columns).compute_valid_mask()

    return tuple(
        _apply_broadcast(is_member, indicator, *table.columns).any(observations.sample_dims)
        for indicator in _get_class_indicators(observations, table)
    )


def _mask_unobserved(trend: Floats, indicator: Floats, is_observed: NDArray[np.bool_]) -> Floats:
    return np.where((indicator > 0) & ~is_observed, np.nan, trend)


@dataclass(frozen=True, eq=False)
class Sample:
    """The engine's input: values less each slice's global covariate trend, and standardised covariates.

    The engine shrinks a slope without local support to zero. Subtracting the global trend, and adding it back at
    the targets, shrinks a covariate's slope to its global slope instead.
    """

    observations: Observations
    table: Table
    slopes: tuple[xr.Variable, ...] = ()  # the global slope of each covariate, on the batch dimensions
    covariate_deviations: tuple[xr.Variable, ...] = ()  # the standard deviation of each covariate
    observed_classes: tuple[xr.Variable, ...] = ()  # whether each class occurs, on the batch dimensions
    _blocks: dict[Dims, Blocks] = field(default_factory=dict, init=False, repr=False)
    _indexes: dict[Hashable, object] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_observations(cls, observations: Observations) -> Sample:
        """Detrend the values and standardise the covariates."""
        table, count = observations.table, len(observations.covariates)
        if not count:
            return cls(observations, table)
        compute_slopes = functools.partial(comoments.compute_covariate_slopes, covariates=count)
        slope_array = reduce_rows(
            observations.build_blocks(), comoments.compute_comoments, comoments.merge_comoments, compute_slopes, count
        )
        slopes = tuple(xr.Variable(observations.block_dims, slope_array[i]) for i in range(count))
        variance = compute_column_variances(observations, pool_groups=False)[-count:] if count > 1 else np.ones(1)
        group_dims = observations.split_batch_dims()[1] if count > 1 else ()
        deviations = tuple(xr.Variable(group_dims, np.sqrt(np.where(v > 0, v, 1.0))) for v in variance)
        sample = cls(observations, table, slopes, deviations, _find_observed_classes(observations))
        detrended = _apply_broadcast(operator.sub, table.values[0], sample.evaluate_trend(table))
        return replace(sample, table=sample.standardise_covariates(table)._replace(values=(detrended,)))

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_blocks": {}, "_indexes": {}}

    def standardise_covariates(self, table: Table) -> Table:
        """Divide the covariates of `table` by the sample's standard deviations."""
        if not self.covariate_deviations:
            return table
        pairs = zip(table.covariates, self.covariate_deviations, strict=True)
        return table._replace(covariates=tuple(_apply_broadcast(operator.truediv, *pair) for pair in pairs))

    def evaluate_trend(self, table: Table) -> xr.Variable | float:
        """Evaluate the global trend at the covariates of `table`. It is NaN in a class that the slice lacks."""
        if not self.slopes:
            return 0
        terms = (_apply_broadcast(operator.mul, *pair) for pair in zip(self.slopes, table.covariates, strict=True))
        trend = functools.reduce(functools.partial(_apply_broadcast, operator.add), terms)
        for pair in zip(_get_class_indicators(self.observations, table), self.observed_classes, strict=True):
            trend = _apply_broadcast(_mask_unobserved, trend, *pair)
        return trend

    def replace_fields(self, **fields: tuple[xr.Variable, ...]) -> Sample:
        """Return the sample with some fields of its table replaced."""
        return replace(self, table=self.table._replace(**fields))

    def get_blocks(self, groups: Dims = ()) -> Blocks:
        """Return the table's cached blocks, in which the batch dimensions `groups` are group axes."""
        groups = self.observations.split_batch_dims(self.table, groups)[1]
        if groups not in self._blocks:
            self._blocks[groups] = self.observations.build_blocks(self.table, groups)
        return self._blocks[groups]

    def _get_index(self, operation: Operation, blocks: Blocks, smoother: Smoother) -> object:
        """Return the cached layout that `operation` prefers, or else the cached neighbour index."""
        scale = smoother.metric.scale
        # The order of an index depends on the ratios of the scales, but not on a common factor.
        index_key = blocks, tuple(np.round(scale / scale.max(), 12))
        layout_key = *index_key, operation.build_layout
        if operation.build_layout and layout_key not in self._indexes:
            self._indexes[layout_key] = operation.build_layout(blocks.flat_table, smoother)
        if self._indexes.get(layout_key):
            return self._indexes[layout_key]
        if index_key not in self._indexes:
            self._indexes[index_key] = build_index(blocks.flat_table, smoother.metric)
        return self._indexes[index_key]

    def apply_operation(
        self,
        operation: Operation,
        targets: Targets,
        smoother: MaybeDelayed[Smoother],
        chunks: object = None,
        parameters: xr.Variable | None = None,
    ) -> list[xr.Variable]:
        """Evaluate `operation`, and return each output on the batch dimensions and the target dimensions.

        `parameters` has a parameter dimension, then the batch dimensions. Targets that have folds are the
        observations, so the sample gets the same folds.
        """
        if targets.table.folds and not self.table.folds:
            return self.replace_fields(folds=targets.table.folds).apply_operation(
                operation, targets, smoother, chunks, parameters
            )
        observations, table = self.observations, self.standardise_covariates(targets.table)
        slices, groups = observations.split_batch_dims(self.table, collect_dims(table.columns) - set(targets.dims))
        blocks = self.get_blocks(groups)
        group_sizes = {dim: observations.data.sizes[dim] for dim in groups}
        target_blocks = targets.build_blocks(table, slices, group_sizes, blocks.sphere)
        dims = (*slices, *groups, *targets.dims)
        batch_shape, axis_chunks = blocks.shape[: blocks.batch_axes], read_axis_chunks(chunks, dims, targets.dims)
        is_lazy = blocks.is_lazy or target_blocks.is_lazy or chunks is not None
        column_count = (len(table.columns) + blocks.sphere) * prod(group_sizes.values())
        check_result_size(target_blocks.row_count, operation.outputs * prod(batch_shape), is_lazy, column_count)
        if axis_chunks:
            shape = (*batch_shape, *target_blocks.shape[blocks.batch_axes :])
            check_chunk_size(axis_chunks, dims, shape, operation.outputs + len(table.columns))
        if parameters is not None:
            parameter_array = np.asarray(arrange_axes(parameters, (parameters.dims[0], *slices, *groups)))
            operation = operation._replace(parameters=parameter_array)
        get_index = (
            None if isinstance(smoother, Delayed) else functools.partial(self._get_index, operation, blocks, smoother)
        )
        result = evaluate_at_targets(operation, blocks, target_blocks, smoother, axis_chunks, get_index)
        return [xr.Variable(dims, result[output, ...]) for output in range(operation.outputs)]


def label_parameters(dims: Dims, rows: Floats) -> xr.Variable:
    """Label an array of (parameters, *dims) for the `parameters` of `Sample.apply_operation`."""
    return xr.Variable(("xned parameter", *dims), rows)


def read_axis_chunks(chunks: object, dims: Dims, target_dims: Dims) -> AxisChunks | None:
    """Key the `chunks` option by index in `dims`. It is "auto", a size for all `target_dims`, or a mapping."""
    if chunks is None:
        return None
    requested = chunks if isinstance(chunks, Mapping) else dict.fromkeys(target_dims, chunks)
    if unknown_dims := [dim for dim in requested if dim not in dims]:
        raise InputError(f"chunks names {unknown_dims}, which the result lacks. Choose from {list(dims)}.")
    return {
        dims.index(dim): size if isinstance(size, tuple) else read_integer_option(size, "chunks", -1, 10**12) or -1
        for dim, size in requested.items()
        if not (size is None or (isinstance(size, str) and size == "auto"))
    }
