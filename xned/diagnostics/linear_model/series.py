"""Linear models whose errors depend along one axis, averaged over covariance models by restricted likelihood.

The error of a mean or a trend comes from the longest wavelengths, about which short lags mislead if the model is
wrong. Such coefficients are therefore fitted to a few bin means. Rough regressors use every row.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xned.diagnostics.linear_model.averaging import (
    MIN_DEGREES_OF_FREEDOM,
    Inference,
    average_models,
    compute_restricted_likelihood,
    sweep_products,
    sweep_regressors,
)
from xned.diagnostics.linear_model.season import Season, remove_season, resolve_period
from xned.diagnostics.linear_model.series_models import build_models
from xned.engine.compiling import Floats, Integers
from xned.engine.linear.aggregation import Bins, aggregate_rows
from xned.engine.linear.filtering import compute_whitened_sums
from xned.engine.table import Table, group_equal_arrays
from xned.engine.threads import run_jobs, split_range

BIN_COUNT = 64

_BLOCK_SIZE = 1 << 17  # values in one job, which then stays in the cache
# Freeing this many bytes stops glibc from returning each job's memory to the system, which would double the time.
_ALLOCATOR_THRESHOLD = 30 << 20
_MIN_TIME_COUNT = 3  # with two distinct times, a trend cannot be told from errors that a time's rows share
_MIN_RETAINED_INFORMATION = 0.98  # a coefficient whose bin means hold less uses every row


class SeriesBlock(NamedTuple):
    """Series that share their times, which ascend."""

    times: Floats
    columns: Floats  # (series, covariates + 1, rows): the values are last
    weights: Floats  # (series, rows): zero in invalid rows


class LeastSquares(NamedTuple):
    """Which coefficients are estimated, and how. The regressors are a constant and the covariates."""

    is_last_only: bool  # whether only the last regressor's coefficient is returned
    is_ordinary: bool = False  # whether that one is estimated by ordinary rather than generalized least squares


def map_series(table: Table, function: Callable[[SeriesBlock], Floats], output_count: int) -> Floats:
    """Apply `function`, which returns (outputs, series), to each slice and group. Return (outputs, slices, groups)."""
    shape = table.shape
    times = np.broadcast_to(table.coordinates[0], (1, *shape[1:]))[0]
    out = np.full((output_count, *shape[:2]), np.nan)

    def process_block(job: tuple[Integers, Integers, Integers]) -> None:
        slices, groups, order = job
        columns = np.empty((len(slices), len(table.covariates) + 1, shape[2]))
        for index, column in enumerate((*table.covariates, table.values[0])):
            columns[:, index] = np.broadcast_to(column, shape)[slices, groups]
        weights = np.isfinite(columns).all(axis=1).astype(float)
        if table.weights:
            weights *= np.nan_to_num(np.broadcast_to(table.weights[0], shape)[slices, groups])
            weights /= np.maximum(weights.max(axis=1, keepdims=True), np.finfo(float).tiny)
        if not np.array_equal(order, np.arange(shape[2])):
            columns, weights = columns.take(order, axis=-1), weights.take(order, axis=-1)
        has_rows = weights.any(axis=1)
        if not has_rows.all():
            columns, weights, slices, groups = columns[has_rows], weights[has_rows], slices[has_rows], groups[has_rows]
        if len(slices):
            out[:, slices, groups] = function(SeriesBlock(times[groups[0], order].astype(float), columns, weights))

    jobs = []
    for groups in group_equal_arrays(times):
        order = np.argsort(times[groups[0]], kind="stable")[: np.isfinite(times[groups[0]]).sum()]
        slices, indices = np.divmod(np.arange(shape[0] * len(groups)), len(groups))
        block_size = _BLOCK_SIZE // max(shape[2], 4 * BIN_COUNT)
        jobs += [(slices[block], groups[indices[block]], order) for block in split_range(len(slices), block_size)]
    np.empty(_ALLOCATOR_THRESHOLD, np.uint8)
    run_jobs(process_block, jobs, "xned")
    return out


def center_columns(block: SeriesBlock) -> Floats:
    """Subtract and return each column's first valid value, and set invalid rows to zero. Constants become zero."""
    is_valid = block.weights[:, None] > 0
    origins = np.take_along_axis(block.columns, is_valid.argmax(axis=-1, keepdims=True), axis=-1)
    np.subtract(block.columns, origins, out=block.columns)
    bits = block.columns.view(np.int64)
    bits *= is_valid  # clears NaN too, several times faster than `where` with its unpredictable branches
    return origins[..., 0].T


def _compute_contrast_variances(contrasts: Floats, swept: Floats) -> Floats:
    return -np.einsum("cis,ij...s,cjs->c...s", contrasts, swept[:-1, :-1], contrasts)


def fit_bins(
    bins: Bins,
    contrasts: Floats,
    is_ordinary: bool,
    row_count: Floats,
    spent_fraction: Floats | float,
    is_binned: bool = True,
) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the estimate, variance, degrees of freedom and least squares variance factor of each contrast.

    `contrasts` is (contrasts, regressors, series). `spent_fraction` of the degrees of freedom was used beforehand.
    """
    is_used = bins.weights > 0
    columns, bin_count = np.insert(bins.means, 0, is_used, axis=0), np.maximum(is_used.sum(axis=0, dtype=float), 1)
    ordinary = np.einsum("iks,jks->ijs", columns * bins.weights, columns)
    is_retained = sweep_products(ordinary) > 0
    form = -np.einsum("is,ijs,jks->ks", contrasts[-1], ordinary[:-1, :-1], columns[:-1]) * bins.weights
    # Normalized residuals keep their precision under a strong trend, and suit the filter's range of magnitudes.
    columns[-1] -= np.einsum("is,iks->ks", ordinary[:-1, -1], columns[:-1])
    scale = np.sqrt((columns[-1] ** 2).sum(axis=0) / bin_count)
    columns[-1] /= np.where(scale > 0, scale, 1.0)
    nugget_factors = bins.nugget_factors * bin_count / np.maximum(bins.nugget_factors.sum(axis=0), 1e-300)

    span = np.where(is_used, bins.stops - bins.starts[0], 0.0).max(axis=0)
    bin_width = np.where(span > 0, span, 1.0) / np.maximum(bin_count - 1, 1)
    families, log_prior = build_models(bin_width, bin_count, row_count, is_binned)
    sums = compute_whitened_sums(bins._replace(means=columns, nugget_factors=nugget_factors), form, families)
    pivots = sweep_regressors(sums.products, np.where(is_retained, 0.0, np.inf)[:, None])
    residual_count, residual_sums = bin_count - is_retained.sum(axis=0), sums.products[-1, -1]
    log_weights = log_prior + compute_restricted_likelihood(
        sums.log_determinants, pivots, residual_sums, residual_count
    )
    degrees_of_freedom = residual_count - bin_count * spent_fraction
    degrees_of_freedom = np.where(degrees_of_freedom >= 1, degrees_of_freedom, np.nan)
    if is_ordinary:
        shifts, factors = np.zeros((1, 1, 1)), sums.form_variances[None]
    else:
        shifts = np.einsum("cis,ims->cms", contrasts, sums.products[:-1, -1])
        factors = _compute_contrast_variances(contrasts, sums.products)
    shift, variance, mixture_degrees = average_models(
        log_weights, shifts, factors * (residual_sums / degrees_of_freedom), degrees_of_freedom
    )
    estimate = np.einsum("cis,is->cs", contrasts, ordinary[:-1, -1]) + shift * scale
    ordinary_factors = np.where(
        is_retained[-len(contrasts) :], _compute_contrast_variances(contrasts, ordinary), np.nan
    )
    return estimate, variance * scale**2, mixture_degrees, ordinary_factors


def fit_series(
    block: SeriesBlock, method: LeastSquares, season: Season | None = None, spent_count: Floats | float = 0.0
) -> Inference:
    """Estimate coefficients as (coefficients, series). `block.columns` is overwritten.

    With `season`, the last covariate must be the time. `spent_count` degrees of freedom were used beforehand.
    """
    times, columns, weights = block
    is_valid, origins = weights > 0, center_columns(block)
    row_count, is_constant, season_inflation = (
        is_valid.sum(axis=1, dtype=float),
        ~columns[:, -1].any(axis=1),
        np.ones(1),
    )
    if period := resolve_period(season, times):
        indices = [*range(columns.shape[1] - 2), -1]
        adjusted = columns[:, indices]
        spent_count, season_inflation = remove_season(times, adjusted, is_valid, period)
        columns[:, indices] = adjusted

    regressor_count = columns.shape[1]
    contrasts = np.eye(regressor_count)[..., None] * np.ones(len(columns))
    contrasts[0, 1:] = -origins[:-1]
    offsets = np.vstack([origins[-1], np.zeros_like(origins[:-1])])
    if method.is_last_only:
        contrasts, offsets = contrasts[-1:], offsets[-1:]
    products = np.empty((regressor_count + 1, regressor_count + 1, len(columns)))
    weighted = columns * weights[:, None]
    products[0, 0], products[1:, 1:] = weights.sum(axis=1), np.vecdot(weighted[:, None], columns[:, :, None]).T
    products[0, 1:] = products[1:, 0] = weighted.sum(axis=-1).T
    is_retained = sweep_products(products) > 0
    factors, residual_count = _compute_contrast_variances(contrasts, products), row_count - is_retained.sum(axis=0)
    residual_count = residual_count - spent_count

    options = contrasts, method.is_ordinary, row_count, spent_count / np.maximum(row_count, 1)
    bins = aggregate_rows(*block, BIN_COUNT)
    *results, bin_factors = fit_bins(bins, *options)
    is_determined = is_retained[-len(contrasts) :] & np.isfinite(season_inflation)
    if regressor_count > 1:
        is_determined &= (residual_count >= MIN_DEGREES_OF_FREEDOM) & ~is_constant
        is_determined &= np.count_nonzero(bins.weights, axis=0) >= _MIN_TIME_COUNT
        is_smooth = (factors >= _MIN_RETAINED_INFORMATION * bin_factors) & np.isfinite(results[1])
        is_smooth &= method.is_last_only | (row_count > BIN_COUNT)  # short series have no bins to judge by
        if (is_rough := is_determined & ~is_smooth).any():
            unbinned = fit_bins(aggregate_rows(*block, 0), *options, is_binned=False)
            results = [np.where(is_rough, *pair) for pair in zip(unbinned, results, strict=False)]
    estimate, variance, degrees_of_freedom = (np.where(is_determined, array, np.nan) for array in results)
    ordinary_variance = factors * products[-1, -1] / np.maximum(residual_count, 1)
    inflation = variance / np.where(ordinary_variance > 0, ordinary_variance, np.nan)
    row_counts = np.broadcast_to(row_count, estimate.shape)
    return Inference(estimate + offsets, variance * season_inflation, degrees_of_freedom, inflation, row_counts)
