"""The removal of a periodic mean from series, by least squares on harmonics beside a linear trend."""

from typing import NamedTuple

import numpy as np

from xned.diagnostics.linear_model.averaging import RANK_TOLERANCE, sweep_regressors
from xned.engine.compiling import Floats
from xned.engine.threads import split_range

_HARMONIC_COUNT = 6  # these span any cycle of monthly values
_ROWS_PER_HARMONIC = 12  # a short series gets fewer harmonics, so that most degrees of freedom remain
_MIN_HARMONIC_POWER = 1e-3  # a harmonic with less left is an alias that differs only by calendar irregularities
_MIN_AUTOMATIC_SPAN, _MAX_AUTOMATIC_SPACING = 1.0, 0.75  # in periods
_ROWS_PER_PRODUCT = 4096  # bounds the memory for products of regressors
_MONTH_COUNT = 12


class Season(NamedTuple):
    period: float
    is_automatic: bool  # then it applies only to times that resolve it


def resolve_period(season: Season | None, times: Floats) -> float | None:
    """Return the period to allow for at `times`, if any."""
    distinct_times = np.unique(times)
    if season is None or len(distinct_times) < 2:
        return None
    is_resolved = np.ptp(distinct_times) >= _MIN_AUTOMATIC_SPAN * season.period
    is_resolved &= np.median(np.diff(distinct_times)) < _MAX_AUTOMATIC_SPACING * season.period
    return season.period if is_resolved or not season.is_automatic else None


def assign_seasons(times: Floats, period: float) -> Floats:
    """Return the index of each time's phase, with one phase for each sampling interval in `period`."""
    distinct_times = np.unique(times)
    phase_count = round(period / np.median(np.diff(distinct_times)))
    mean_count = round(len(distinct_times) * period / np.ptp(distinct_times))  # lower if the times are clustered
    phase_count = max(min(phase_count, max(mean_count, _MONTH_COUNT)), 1)
    return np.round((times - distinct_times[0]) / period * phase_count) % phase_count


def _build_regressors(times: Floats, period: float) -> Floats:
    """Return (rows, regressors): a constant, the cosine and sine of each harmonic, and the trend."""
    angles = 2 * np.pi / period * (times - times[0])[:, None] * np.arange(1, _HARMONIC_COUNT + 1)
    trend = (times - times.mean()) / (np.ptp(times) or 1.0)
    return np.column_stack([np.ones(len(times)), np.exp(1j * angles).view(float), trend])


def remove_season(times: Floats, columns: Floats, is_valid: np.ndarray, period: float) -> tuple[Floats, Floats]:
    """Subtract the cycle from `columns` (series, columns, rows) in place. Invalid rows must begin as zero.

    Return each series' number of harmonic terms, and the factor by which they inflate the variance of a trend.
    """
    regressors, mask = _build_regressors(times, period), is_valid.astype(float)
    count, (series_count, column_count, row_count) = regressors.shape[1], columns.shape
    products = np.zeros((count + column_count, count + column_count, series_count))
    first, second = np.triu_indices(count)
    for rows in split_range(row_count, _ROWS_PER_PRODUCT):
        products[first, second] += (regressors[rows, first] * regressors[rows, second]).T @ mask[:, rows].T
    products[second, first] = products[first, second]
    cross_products = (columns.reshape(-1, row_count) @ regressors).reshape(series_count, column_count, count)
    products[:count, count:], products[count:, :count] = cross_products.T, cross_products.transpose(1, 2, 0)

    valid_count = products[0, 0].copy()
    trend_squares = products[count - 1, count - 1] - products[0, count - 1] ** 2 / np.maximum(valid_count, 1)
    is_allowed = np.arange(count - 2)[:, None] // 2 < np.maximum(valid_count // _ROWS_PER_HARMONIC, 1)
    harmonic_thresholds = np.where(is_allowed, _MIN_HARMONIC_POWER * valid_count, np.inf)
    pivots = sweep_regressors(products, np.vstack([0 * valid_count, harmonic_thresholds, RANK_TOLERANCE * valid_count]))
    coefficients = products[1 : count - 1, count:].T.reshape(-1, count - 2)
    columns -= (coefficients @ regressors[:, 1:-1].T).reshape(columns.shape)
    return (pivots[1:-1] > 0).sum(axis=0, dtype=float), trend_squares / np.where(pivots[-1] > 0, pivots[-1], np.nan)
