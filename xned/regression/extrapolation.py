"""The error of an estimate beyond the data.

There the guard fades the slopes out, which steadies the estimate but leaves it standing for a point short of the
target. Its variance does not show that. The trend is taken to change over the shortfall as steeply as it does
among the slice's own observations.
"""

import functools

import numpy as np
import xarray as xr

from xned.chunked.gather import apply_to_slices
from xned.chunked.local import Operation
from xned.chunked.row_selection import select_uniform_rows
from xned.chunked.subsample import MAX_SUBSAMPLE_ROWS
from xned.engine.compiling import Floats
from xned.engine.local.fitting import compute_centroid_offsets, fit_local_polynomial
from xned.engine.local.smoother import Smoother
from xned.engine.search.index import build_index
from xned.engine.table import Table
from xned.fits.error_model import get_batch_dims
from xned.labelled.aliases import ChunksLike
from xned.labelled.targets import Targets
from xned.regression.error_source import ErrorSource
from xned.regression.propagation import compute_valid_mean
from xned.regression.window import Window

_SLOPE_ROW_COUNT = 256  # gives a mean squared slope to about a tenth


def _build_linear_window(window: Window) -> Window:
    name, _, is_product = window.options.kernel
    return window._replace(options=window.options._replace(degree=1, kernel=(name, 2, is_product), robust=None))


def _compute_block_slopes(table: Table, smoother: Smoother) -> Floats:
    """The mean squared slope along each axis, as (axes, slices, groups). No slice depends on the others."""
    table, dimension_count = table._replace(extras=()), smoother.metric.dimension_count
    rows = table
    if table.shape[2] > _SLOPE_ROW_COUNT:
        rows = _select_sites(table, smoother)
    squares = (
        fit_local_polynomial(build_index(table, smoother.metric), rows.to_targets(), smoother, dimension_count)[1:] ** 2
    )
    means = compute_valid_mean(squares, rows.compute_valid_mask())
    means = np.where(np.isnan(means), compute_valid_mean(squares), means)
    return np.nan_to_num(np.where(np.isnan(means), compute_valid_mean(means, axis=0), means))


def _select_sites(table: Table, smoother: Smoother) -> Table:
    """The same number of rows from each group, spread evenly in space whatever the gaps in the values."""
    indices = np.empty((1, table.shape[1], _SLOPE_ROW_COUNT), np.int64)
    numbers = np.arange(table.shape[2])[None, None]
    for group in range(table.shape[1]):
        sites = Table(tuple(column[:, group : group + 1] for column in table.coordinates), extras=(numbers,))
        indices[0, group] = np.resize(
            select_uniform_rows(sites, smoother.metric, _SLOPE_ROW_COUNT).extras[0], _SLOPE_ROW_COUNT
        )
    return table.map_columns(lambda column: np.take_along_axis(column, indices, axis=2))


def compute_squared_slopes(source: ErrorSource, window: Window) -> list[xr.Variable]:
    """Each slice's mean squared slope along each of the window's axes."""
    smoother = source.scale_to_subsample(_build_linear_window(window))
    function = functools.partial(_compute_block_slopes, smoother=smoother)
    squares = apply_to_slices(source.sample.get_blocks(), function, smoother.metric.dimension_count, MAX_SUBSAMPLE_ROWS)
    return [xr.Variable(get_batch_dims(source.sample), squares[axis, ...]) for axis in range(len(squares))]


def compute_extrapolation_error(
    source: ErrorSource,
    window: Window,
    squared_slopes: list[xr.Variable],
    targets: Targets,
    chunks: ChunksLike | None,
    leave_out: int | None,
) -> xr.Variable:
    """As a standard deviation. It is zero wherever the guard leaves a local line alone."""
    operation = Operation(compute_centroid_offsets, len(squared_slopes), window.is_fixed)
    offsets = source.sample.apply_operation(
        operation, targets, _build_linear_window(window).get_smoother(leave_out), chunks
    )
    terms = [offset**2 * slope for slope, offset in zip(squared_slopes, offsets, strict=True)]
    return (sum(terms[1:], terms[0]) ** 0.5).fillna(0.0)
