"""The Theil-Sen slope, and the Mann-Kendall test with its variance inflated for dependence."""

from collections.abc import Callable

import numpy as np
from scipy import special

from xned.diagnostics.linear_model.averaging import Inference
from xned.diagnostics.linear_model.season import Season, assign_seasons, resolve_period
from xned.diagnostics.linear_model.series import LeastSquares, SeriesBlock, fit_series
from xned.engine.compiling import Floats
from xned.engine.linear.kendall import compute_kendall_scores, select_slopes

OUTPUT_COUNT = 6  # slope, stderr, lower, upper, pvalue, n_eff

_MIN_PAIR_COUNT = 10  # as five values have
_MAX_CENTRAL_RANK = 0.4  # of centered ranks: outliers must not set the precision of the search
_SLOPE_RANGE_FACTOR = (
    14.0  # Gaussian noise: reciprocal density of the slopes at their median, in mean deviations per span
)


def _compute_trimmed_deviation(values: Floats, ranks: Floats) -> Floats:
    """Return the mean distance of the central values from one of them, or of all if those are tied."""
    is_central = np.abs(ranks) <= _MAX_CENTRAL_RANK
    count = np.maximum(is_central.sum(axis=1), 1)
    deviations = np.abs(values - np.take_along_axis(values, is_central.argmax(axis=1, keepdims=True), axis=1))
    trimmed = np.where(is_central, deviations, 0.0).sum(axis=1) / count
    return np.where(trimmed > 0, trimmed, np.nansum(deviations, axis=1) / count)


def fit_theil_sen(
    times: Floats, strata: Floats, values: Floats, confidence: float, fit_ranks: Callable[[Floats], Inference]
) -> Floats:
    """Return the outputs for `values` of (series, rows), with NaN in gaps. No pair spans two `strata`.

    Kendall's score is close to the least squares trend of the ranks, so dependence inflates both variances alike.
    `fit_ranks` estimates that trend.
    """
    order = np.lexsort((times, strata))
    times, strata, values = times[order] - times.min(), strata[order], values.take(order, axis=1)
    score, variance, pair_count, ranks = compute_kendall_scores(times, strata, values)
    row_count = np.isfinite(values).sum(axis=1)
    is_determined = (variance > 0) & (pair_count >= _MIN_PAIR_COUNT)
    slope_range = _SLOPE_RANGE_FACTOR * _compute_trimmed_deviation(values, ranks)
    step = slope_range / np.where(is_determined, pair_count * np.ptp(times), np.nan)
    middle_ranks = np.column_stack([(pair_count - 1) // 2, pair_count // 2])
    slope = select_slopes(times, strata, values, middle_ranks, score / 2 * step, step).mean(axis=1)

    ranks = compute_kendall_scores(times, strata, values - np.nan_to_num(slope)[:, None] * times).ranks
    inference = fit_ranks(ranks[:, np.argsort(order)])
    # The residuals of an exact line are all tied, and show no dependence.
    is_exact = ~(np.abs(ranks) > 0).any(axis=1)
    inflation = np.where(is_exact, 1.0, inference.inflation.ravel())
    degrees_of_freedom = np.where(is_exact, np.inf, inference.degrees_of_freedom.ravel())
    deviation = np.sqrt(np.where(is_determined, variance * inflation, np.nan))
    quantile = special.stdtrit(degrees_of_freedom, (1 + confidence) / 2)
    radius, limits = np.nan_to_num(quantile * deviation) / 2, []
    for offset, rank in (-radius, np.round(pair_count / 2 - radius) - 1), (radius, np.round(pair_count / 2 + radius)):
        rank = np.clip(rank, 0, pair_count - 1)[:, None]
        limits.append(select_slopes(times, strata, values, rank, slope + offset * step, step)[:, 0])
    pvalue = 2 * special.stdtr(degrees_of_freedom, -np.maximum(np.abs(score) - 1, 0) / deviation)
    outputs = [slope, (limits[1] - limits[0]) / (2 * quantile), *limits, pvalue, row_count / inflation]
    return np.where(deviation > 0, outputs, np.nan)


def fit_series_theil_sen(block: SeriesBlock, season: Season | None, confidence: float) -> Floats:
    """Return the outputs of `fit_theil_sen`. With a season, only values of one phase are compared."""
    times, columns, weights = block
    period = resolve_period(season, times)
    strata = assign_seasons(times, period) if period else np.zeros(len(times))
    order = np.argsort(strata)
    starts = np.unique(strata[order], return_index=True)[1]
    stratum_count = np.count_nonzero(np.add.reduceat(weights[:, order], starts, axis=1), axis=1)

    def fit_ranks(ranks: Floats) -> Inference:
        ranked = block._replace(columns=np.stack([np.broadcast_to(times, ranks.shape), ranks], axis=1))
        return fit_series(ranked, LeastSquares(is_last_only=True, is_ordinary=True), spent_count=stratum_count - 1)

    return fit_theil_sen(times, strata, np.where(weights > 0, columns[:, -1], np.nan), confidence, fit_ranks)
