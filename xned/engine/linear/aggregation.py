"""Weighted means of consecutive observations, in bins that each series defines from its own valid rows."""

from typing import NamedTuple

import numpy as np

from xned.engine.compiling import Floats, as_readonly_floats, compile_loop

_START, _STOP, _ROW_COUNT, _WEIGHT, _SQUARED_WEIGHT, _SUMS = range(6)
_MAX_GAP = 2  # in mean bin widths: a longer gap ends a bin


class Bins(NamedTuple):
    """Arrays of (bins, series). The bins after a series' last one have zero weight."""

    starts: Floats  # of the interval that the rows represent
    stops: Floats
    weights: Floats
    nugget_factors: Floats  # the variance of the bin's mean under independent errors
    means: Floats  # (columns, bins, series)


@compile_loop
def _sum_bins(times: Floats, columns: Floats, weights: Floats, bin_count: int, out: Floats) -> None:
    for series in range(len(columns)):
        row_count, first, last = 0, 0, len(times) - 1
        for row in range(len(times)):
            row_count += weights[series, row] > 0
        if not row_count:
            continue
        while not weights[series, first] > 0:
            first += 1
        while not weights[series, last] > 0:
            last -= 1
        max_gap = _MAX_GAP * (times[last] - times[first]) / max(bin_count, 1)
        start, rank, previous, index = first, 0, first, 0
        while start <= last:
            # Gaps are unpredictable, so invalid rows pass through the arithmetic instead of branching.
            next_rank = -(-(rank * bin_count // row_count + 1) * row_count // max(bin_count, 1))
            stop, start_rank, previous, total, squares = start, rank, start, 0.0, 0.0
            while stop <= last:
                weight, gap = weights[series, stop], times[stop] - times[previous]
                is_next_bin = (gap > max_gap) | ((gap > 0) & ((rank >= next_rank) | (bin_count == 0)))
                for column in range(0 if bin_count else columns.shape[1]):
                    is_next_bin |= columns[series, column, stop] != columns[series, column, previous]
                if is_next_bin & (weight > 0):
                    break
                total, squares, rank = total + weight, squares + weight * weight, rank + (weight > 0)
                previous, stop = max(previous, stop * (weight > 0)), stop + 1
            out[series, index, _START], out[series, index, _STOP] = times[start], times[previous]
            out[series, index, _ROW_COUNT] = rank - start_rank
            out[series, index, _WEIGHT], out[series, index, _SQUARED_WEIGHT] = total, squares
            for column in range(columns.shape[1]):
                total = 0.0
                for row in range(start, stop):
                    total += weights[series, row] * columns[series, column, row]
                out[series, index, _SUMS + column] = total
            start, index = stop, index + 1


def aggregate_rows(times: Floats, columns: Floats, weights: Floats, bin_count: int) -> Bins:
    """Average `columns` (series, columns, rows) in about `bin_count` bins of equal row count. `times` ascend.

    Rows of equal time share a bin. If `bin_count` is 0, only identical rows do. Rows of zero weight are omitted,
    but must be finite.
    """
    capacity = min(len(times), bin_count + bin_count // _MAX_GAP + 1) if bin_count else len(times)
    sums = np.zeros((len(columns), capacity, _SUMS + columns.shape[1]))
    _sum_bins(as_readonly_floats(times), as_readonly_floats(columns), as_readonly_floats(weights), bin_count, sums)
    sums = np.ascontiguousarray(sums[:, : max(sums[..., _ROW_COUNT].any(axis=0).sum(), 1)].T)
    # With this margin, the interval has the same mean distance between its points as evenly spaced rows.
    margins = (sums[_STOP] - sums[_START]) / (2 * np.maximum(sums[_ROW_COUNT], 1))
    reciprocals = 1 / np.where(sums[_WEIGHT] > 0, sums[_WEIGHT], np.inf)
    nugget_factors = sums[_SQUARED_WEIGHT] * reciprocals**2
    return Bins(
        sums[_START] - margins, sums[_STOP] + margins, sums[_WEIGHT], nugget_factors, sums[_SUMS:] * reciprocals
    )
