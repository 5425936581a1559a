"""The error of a weighted mean: the linear model with a constant alone, by least squares."""

import functools
from dataclasses import replace

import numpy as np
import xarray as xr

from xned.chunked.gather import apply_to_slices
from xned.chunked.reduce import add_summaries, reduce_rows
from xned.diagnostics.linear_model import cells, partition, sites
from xned.diagnostics.linear_model.averaging import Inference
from xned.diagnostics.linear_model.inference import (
    FIELD_COUNT,
    build_table_fit,
    build_unit_metric,
    describe_model,
    evaluate_slices,
    is_series,
)
from xned.diagnostics.linear_model.series import LeastSquares
from xned.labelled.observations import Observations

_MAX_SERIES_ROWS = 1 << 20  # a longer series is summed chunk by chunk into cells
_MAX_PLAN_ROWS = 1 << 17  # about 2000 for each cell, enough to locate its boundaries


def replace_values(observations: Observations, values: xr.Variable) -> Observations:
    return replace(observations, table=observations.table._replace(values=(values,)))


def compute_weight_fractions(observations: Observations) -> tuple[xr.Variable, xr.Variable]:
    """Return the weights of the valid observations, normalized within each slice, and the number of those."""
    table, dims = observations.table, observations.sample_dims
    is_valid = table.compute_valid_mask()
    row_count = is_valid.sum(dims)
    weights = (table.weights[0] if table.weights else xr.Variable((), 1.0)).where(is_valid)
    return weights / weights.sum(dims).where(row_count > 0), row_count


def _uses_cells(observations: Observations) -> bool:
    space = observations.space
    if is_series(space):
        return observations.row_count > _MAX_SERIES_ROWS
    return len(space.horizontal_indices) == len(space.axes) and space.has_single_scale


def describe_mean_model(observations: Observations) -> str:
    return cells.MODEL_DESCRIPTION if _uses_cells(observations) else describe_model(observations.space)


def _estimate_variance(centered: Observations, fractions: xr.Variable) -> list[xr.Variable]:
    """Return the variance of the mean, and its degrees of freedom."""
    space, table = centered.space, centered.table
    method, (metric, plane) = LeastSquares(is_last_only=True, is_ordinary=True), build_unit_metric(space)
    if _uses_cells(centered):
        sample = centered.build_blocks(table._replace(weights=(fractions,) * len(table.weights)))
        plan_cells = functools.partial(partition.plan_cells, metric=metric)
        plan = apply_to_slices(sample, plan_cells, partition.get_plan_size(metric), _MAX_PLAN_ROWS)
        finalize = functools.partial(cells.estimate_mean_variance, scale=metric.scale)
        outputs = reduce_rows(sample, partition.compute_cell_sums, add_summaries, finalize, 2, plan)
        return [xr.Variable(centered.block_dims, outputs[index, ...]) for index in range(2)]
    if is_series(space):
        return evaluate_slices(centered, build_table_fit(space, method), FIELD_COUNT)[1:3]
    fraction = min(sites.MAX_FITTED_ROWS / centered.row_count, 1.0)
    fit = functools.partial(sites.fit_sites, metric=metric, plane=plane, method=method, sampling_fraction=fraction)
    return evaluate_slices(centered, fit, FIELD_COUNT, sites.MAX_FITTED_ROWS)[1:3]


def infer_mean(estimate: xr.Variable, centered: Observations, is_dependent: bool = True) -> Inference[xr.Variable]:
    """Return the inference for the weighted mean `estimate`, of which `centered` holds the residuals."""
    (fractions, row_count), dims = compute_weight_fractions(centered), centered.sample_dims
    squares = (fractions**2).sum(dims).where(row_count > 1)
    independent_variance = ((fractions * centered.table.values[0]) ** 2).sum(dims) / np.maximum(1 - squares, 1e-12)
    variance, degrees_of_freedom = independent_variance, np.maximum(1 / squares - 1, 1)
    if is_dependent:
        variance, degrees_of_freedom = _estimate_variance(centered, fractions)
    # The sample variance omits the error that all observations share.
    observation_variance = independent_variance / squares + variance - independent_variance
    inflation = row_count * variance.where(variance > 0) / observation_variance
    return Inference(estimate, variance, degrees_of_freedom, inflation, row_count)
