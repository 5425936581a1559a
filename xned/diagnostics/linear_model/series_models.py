"""The covariance models over which the errors of a series are averaged, and their prior."""

import numpy as np

from xned.engine.compiling import Floats
from xned.engine.linear.filtering import Family

MODEL_DESCRIPTION = "white noise, AR(1) with a nugget, and long memory, averaged by restricted likelihood"

_BINNED_RANGE_COUNT, _UNBINNED_RANGE_COUNT = 12, 24  # many rows determine the range sharply
_MIN_RANGE, _MAX_RANGE = 0.4, 2.0  # in bin widths, and in spans of the series
_NUGGET_FRACTIONS = np.array([1e-6, 0.15, 0.65])
_MEMORY_PARAMETERS = np.array([0.2, 0.3, 0.15])  # d of fractional noise
_MEMORY_NUGGET_FACTORS = np.array([1.0, 1.0, 1e-6])  # the last model is smooth at short lags, like Cauchy's
_MEMORY_COMPONENT_COUNT = 4  # exponential components that approximate a power law

# The prior, calibrated by simulation for a size of 5%. Log ranges, in sampling intervals, have a t density.
_PRIOR_LOG_RANGE, _PRIOR_SCALE, _PRIOR_DEGREES_OF_FREEDOM = 1.6, 1.1, 6
_MAX_PRIOR_ROW_COUNT = 512  # in a longer series, the span over this count replaces the sampling interval
_NUGGET_PRIOR = np.array([1.0, 0.18, 0.03])
_MEMORY_PRIOR = np.array([0.045, 0.175, 0.04])
_MEMORY_PRIOR_EXPONENT = 0.35  # of the row count: in a short series, AR(1) already mimics long memory
_INDEPENDENCE_PRIOR = 1.6


def _build_memory_family(bin_width: Floats, bin_count: Floats) -> Family:
    """Return the models of fractional noise.

    Fractional noise has the spectrum of components whose sills are proportional to ``range ** (2 d - 1)``. Those with
    ranges below a bin's width sum to the nugget.
    """
    log_ratio = np.log(_MAX_RANGE * bin_count) / (_MEMORY_COMPONENT_COUNT - 1)
    ranges, exponents = np.exp(np.arange(_MEMORY_COMPONENT_COUNT)[:, None] * log_ratio), 2 * _MEMORY_PARAMETERS[:, None]
    nuggets = 2 * _MEMORY_NUGGET_FACTORS[:, None] / np.expm1(exponents * log_ratio)
    variances = np.concatenate([ranges ** (exponents[..., None] - 1), nuggets[:, None]], axis=1)
    return Family(ranges[None] * bin_width, variances)


def build_models(
    bin_width: Floats, bin_count: Floats, row_count: Floats, is_binned: bool
) -> tuple[list[Family], Floats]:
    """Return the families for series with these statistics, and the log prior of each (model, series)."""
    range_count, ones = _BINNED_RANGE_COUNT if is_binned else _UNBINNED_RANGE_COUNT, np.ones(len(bin_width))
    log_step = np.log(_MAX_RANGE / _MIN_RANGE * bin_count) / (range_count - 1)
    log_ranges = np.log(_MIN_RANGE) + np.arange(range_count)[:, None] * log_step
    fractions = np.column_stack([1 - _NUGGET_FRACTIONS, _NUGGET_FRACTIONS])[..., None] * ones
    exponential = Family(np.exp(log_ranges[:, None]) * bin_width, fractions)

    row_count = np.clip(row_count, 1, _MAX_PRIOR_ROW_COUNT)
    offsets = (log_ranges + np.log(row_count / bin_count) - _PRIOR_LOG_RANGE) / _PRIOR_SCALE
    range_prior = log_step * (1 + offsets**2 / _PRIOR_DEGREES_OF_FREEDOM) ** (-(_PRIOR_DEGREES_OF_FREEDOM + 1) / 2)
    independence = Family(exponential.ranges[:1], np.array([[0 * ones, ones]]))
    families = [exponential, _build_memory_family(bin_width, bin_count), independence]
    priors = [
        (range_prior[:, None] * _NUGGET_PRIOR[:, None]).reshape(-1, len(ones)),
        _MEMORY_PRIOR[:, None] * row_count**_MEMORY_PRIOR_EXPONENT,
        _INDEPENDENCE_PRIOR * ones,
    ]
    if not is_binned:  # a rough regressor's error depends on short lags, at which errors may be smoother than AR(1)
        families.append(Family(exponential.ranges, fractions[:1], is_smoothed=True))
        priors.append(range_prior / 2)
    return families, np.log(np.vstack(priors))
