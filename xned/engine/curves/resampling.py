"""Resampling curves with gaps or individual grids to a common grid, by monotone cubic interpolation."""

import numpy as np

from xned.engine.compiling import Floats, as_readonly_floats, compile_inline, compile_loop
from xned.engine.threads import run_jobs, split_range

_MIN_SPAN_FRACTION = 0.5  # fraction of the grid's range; a curve that spans less is treated as missing
_END_TOLERANCE = 1e-3  # fraction of a step by which a node may lie beyond a curve's end
# Offsets from a curve's end of the nodes that predict its missing part; dense where they are most informative.
_PREDICTOR_OFFSETS = np.array([0, 1, 2, 4, 7, 12, 20, 33, 54])


@compile_inline
def _compute_slope(x: Floats, y: Floats, index: int, count: int) -> float:
    """Compute the weighted harmonic mean of the adjacent secants, or 0 at an extremum (Fritsch and Butland)."""
    left, right = max(index - 1, 0), min(index, count - 2)
    left_width, right_width = x[left + 1] - x[left], x[right + 1] - x[right]
    left_secant, right_secant = (y[left + 1] - y[left]) / left_width, (y[right + 1] - y[right]) / right_width
    if not left_secant * right_secant > 0:
        return 0.0
    return (
        3
        * (left_width + right_width)
        / ((2 * right_width + left_width) / left_secant + (right_width + 2 * left_width) / right_secant)
    )


@compile_loop
def _interpolate_curves(values: Floats, arguments: Floats, grid: Floats, x: Floats, y: Floats, out: Floats) -> None:
    """Interpolate along ascending `arguments`, averaging duplicates. Skip nodes beyond a curve's ends."""
    for curve in range(len(values)):
        count, duplicate_count = 0, 1
        for index in range(values.shape[1]):
            argument, value = arguments[min(curve, len(arguments) - 1), index], values[curve, index]
            if argument != argument or value != value:
                continue
            if count and argument == x[count - 1]:
                duplicate_count += 1
                y[count - 1] += (value - y[count - 1]) / duplicate_count
            else:
                x[count], y[count], count, duplicate_count = argument, value, count + 1, 1
        if count < 2 or min(x[count - 1], grid[-1]) - max(x[0], grid[0]) < _MIN_SPAN_FRACTION * (grid[-1] - grid[0]):
            continue
        index = 0
        for node in range(len(grid)):
            while index < count - 2 and x[index + 1] <= grid[node]:
                index += 1
            width, increment = x[index + 1] - x[index], y[index + 1] - y[index]
            t = (grid[node] - x[index]) / width
            start_excess, end_excess = (
                _compute_slope(x, y, index, count) * width - increment,
                _compute_slope(x, y, index + 1, count) * width - increment,
            )
            if -_END_TOLERANCE <= t <= 1 + _END_TOLERANCE:
                t = min(max(t, 0.0), 1.0)
                out[curve, node] = y[index] + t * (increment + (1 - t) * ((1 - t) * start_excess - t * end_excess))


def resample_to_grid(values: Floats, arguments: Floats, grid: Floats) -> Floats:
    """Resample (curves, levels) to (curves, nodes), with NaN beyond the ends. `arguments` may be one row."""
    if arguments.shape == (1, len(grid)) and (arguments == grid).all() and not np.isnan(values).any():
        return values
    out = np.full((len(values), len(grid)), np.nan)

    def resample_block(row_slice: slice) -> None:
        block_arguments = arguments[row_slice] if len(arguments) > 1 else arguments
        order = np.argsort(block_arguments, axis=1)
        sorted_values, sorted_arguments = (
            as_readonly_floats(np.take_along_axis(array, order, axis=1))
            for array in (values[row_slice], block_arguments)
        )
        x, y = np.empty((2, values.shape[1]))
        _interpolate_curves(sorted_values, sorted_arguments, as_readonly_floats(grid), x, y, out[row_slice])

    run_jobs(resample_block, split_range(len(values), (1 << 17) // max(values.shape[1], 1)))
    return out


def _impute_starts(curves: Floats, donors: Floats) -> None:
    is_valid = ~np.isnan(curves)
    starts, offset_counts = is_valid.argmax(axis=1), np.searchsorted(_PREDICTOR_OFFSETS, is_valid.sum(axis=1))
    for start, offset_count in np.unique(np.c_[starts, offset_counts][starts > 0], axis=0):
        rows = np.flatnonzero((starts == start) & (offset_counts == offset_count))
        nodes = start + _PREDICTOR_OFFSETS[: min(offset_count, len(donors) // 8 + 1)]
        donor_values = donors[:, np.r_[:start, nodes]]
        donor_values = donor_values[~np.isnan(donor_values).any(axis=1)]
        predictors, increments = curves[np.ix_(rows, nodes)], np.zeros(start)
        if len(donor_values):
            donor_values = donor_values - donor_values[:, start, None]
            mean = donor_values.mean(axis=0)
            donor_responses, donor_predictors = np.split(donor_values - mean, [start], axis=1)
            increments = (
                mean[:start]
                + (predictors - predictors[:, :1] - mean[start:])
                @ np.linalg.lstsq(donor_predictors, donor_responses, 1e-4)[0]
            )
        curves[rows, :start] = predictors[:, :1] + increments


def impute_curve_ends(curves: Floats, donors: Floats) -> Floats:
    """Impute the missing ends of `curves` by a regression on the adjacent nodes, fitted to `donors`.

    Constant extrapolation would add a slope discontinuity that dominates a derivative metric.
    """
    if not np.isnan(curves[:, [0, -1]]).any():
        return curves
    imputed = curves.copy()
    _impute_starts(imputed, donors)
    _impute_starts(imputed[:, ::-1], donors[:, ::-1])
    return imputed


def build_common_grid(values: Floats, arguments: Floats) -> Floats:
    """Return the arguments if all curves share them, or else their quantiles over the typical range."""
    if len(arguments) == 1 or np.array_equal(arguments, arguments[:1].repeat(len(arguments), 0), equal_nan=True):
        return np.unique(arguments[0][~np.isnan(arguments[0]) & ~np.isnan(values).all(axis=0)])
    valid_arguments = np.where(np.isnan(values), np.nan, arguments)
    counts = np.sum(valid_arguments == valid_arguments, axis=1)
    if not (counts > 1).any():
        return np.empty(0)
    starts, ends = (reduce(valid_arguments, axis=1)[counts > 1] for reduce in (np.fmin.reduce, np.fmax.reduce))
    start, end = np.quantile(starts, 0.75, method="higher"), np.quantile(ends, 0.25, method="lower")
    arguments_in_range = valid_arguments[(valid_arguments >= start) & (valid_arguments <= end)]
    if not end > start:
        return np.empty(0)
    # Oversample the median count by 2, since the nodes match no curve's arguments.
    return np.unique(np.quantile(arguments_in_range, np.linspace(0, 1, 2 * int(np.median(counts[counts > 1])) - 1)))
