"""Kendall's score and quantiles of pairwise slopes, in O(n log n) for each series. No pair spans two strata.

A pair's slope is below b exactly if the residuals ``value - b * time`` invert its order in time. A merge sort counts
those inversions, so a secant search can narrow b until the remaining slopes are few enough to list.
"""

from typing import NamedTuple

import numpy as np

from xned.engine.compiling import Floats, Integers, as_readonly_floats, compile_inline, compile_loop

_MAX_SECANT_STEPS = 6  # after these, every second step bisects
_RELATIVE_PRECISION = 1e-14


class KendallScores(NamedTuple):
    """Arrays of (series,)."""

    score: Floats  # concordant less discordant pairs
    variance: Floats  # of the score under independence, given the ties in times and values
    pair_count: Floats  # of pairs with distinct times
    ranks: Floats  # (series, rows): centered midranks over the size of the stratum; NaN in gaps


class _Workspace(NamedTuple):
    """The valid rows of one series, ordered by stratum, time and value."""

    times: Floats
    values: Floats
    rows: Integers  # of the input
    bounds: Integers  # the first index of each stratum, and last the row count
    keys: Floats  # (2, rows): sorted residuals, and a buffer
    order: Integers  # (2, rows): their indices, and a buffer
    lower_order: Integers  # `order` at the lower end of the bracket
    slopes: Floats


def _allocate_workspace(row_count: int) -> _Workspace:
    times, values, keys, slopes = (np.empty(shape) for shape in (row_count, row_count, (2, row_count), row_count + 16))
    rows, bounds, lower_order = np.empty((3, row_count + 1), np.int64)
    return _Workspace(times, values, rows, bounds, keys, np.empty((2, row_count), np.int64), lower_order, slopes)


@compile_inline
def _load_series(times: Floats, strata: Floats, values: Floats, series: int, workspace: _Workspace) -> int:
    """Fill `workspace` with the valid rows, and return the number of strata."""
    count, stratum_count, stratum = 0, 0, np.nan
    for row in range(len(times)):
        value, index = values[series, row], count
        if value != value:
            continue
        if strata[row] != stratum:
            workspace.bounds[stratum_count], stratum_count, stratum = count, stratum_count + 1, strata[row]
        first = workspace.bounds[stratum_count - 1]
        while index > first and workspace.times[index - 1] == times[row] and workspace.values[index - 1] > value:
            workspace.values[index], workspace.rows[index] = workspace.values[index - 1], workspace.rows[index - 1]
            index -= 1
        workspace.times[count], workspace.values[index], workspace.rows[index] = times[row], value, row
        count += 1
    workspace.bounds[stratum_count] = count
    return stratum_count


@compile_loop
def _count_inversions(workspace: _Workspace, stratum_count: int, slope: float) -> int:
    """Sort each stratum's residuals stably into ``keys[0]`` and ``order[0]``, and count the slopes below `slope`."""
    keys, order, inversions = workspace.keys, workspace.order, 0
    for stratum in range(stratum_count):
        first, last, source, width = workspace.bounds[stratum], workspace.bounds[stratum + 1], 0, 1
        while width < last - first:  # the last pass must write to row 0
            source, width = 1 - source, 2 * width
        for index in range(first, last):
            keys[source, index], order[source, index] = workspace.values[index] - slope * workspace.times[index], index
        width = 1
        while width < last - first:
            for start in range(first, last, 2 * width):
                middle, stop = min(start + width, last), min(start + 2 * width, last)
                left, right = start, middle
                for index in range(start, stop):  # unsigned indices and no branches, for speed
                    is_less = (
                        keys[source, np.uint64(min(right, stop - 1))] < keys[source, np.uint64(min(left, stop - 1))]
                    )
                    takes_right = int((right < stop) & (is_less | (left == middle)))
                    chosen = np.uint64(left + (right - left) * takes_right)
                    keys[1 - source, np.uint64(index)] = keys[source, chosen]
                    order[1 - source, np.uint64(index)] = order[source, chosen]
                    inversions += (middle - left) * takes_right
                    left, right = left + 1 - takes_right, right + takes_right
            source, width = 1 - source, 2 * width
    return inversions


@compile_inline
def _count_ties(keys: Floats, first: int, last: int) -> tuple[float, float]:
    """Count the tied pairs and triples of sorted `keys`."""
    pairs, triples, run = 0.0, 0.0, 0
    for index in range(first + 1, last):
        run = run + 1 if keys[index] == keys[index - 1] else 0
        pairs, triples = pairs + run, triples + run * (run - 1) / 2
    return pairs, triples


@compile_loop
def _score_series(times: Floats, strata: Floats, values: Floats, workspace: _Workspace, out: KendallScores) -> None:
    keys, order = workspace.keys[0], workspace.order[0]
    for series in range(len(values)):
        stratum_count = _load_series(times, strata, values, series, workspace)
        out.score[series] = -2.0 * _count_inversions(workspace, stratum_count, 0.0)
        for stratum in range(stratum_count):
            first, last = workspace.bounds[stratum], workspace.bounds[stratum + 1]
            size, start, joint_ties, run = float(last - first), first, 0.0, 0
            for index in range(first + 1, last + 1):
                if index < last and keys[index] == keys[start]:
                    run = run + 1 if workspace.times[order[index]] == workspace.times[order[index - 1]] else 0
                    joint_ties += run
                    continue
                for tied in range(start, index):
                    out.ranks[series, workspace.rows[order[tied]]] = (start + index - first - last) / (2 * size)
                start, run = index, 0
            time_pairs, time_triples = _count_ties(workspace.times, first, last)
            value_pairs, value_triples = _count_ties(keys, first, last)
            pairs, triples = size * (size - 1) / 2, size * (size - 1) * (size - 2) / 6
            out.pair_count[series] += pairs - time_pairs
            out.score[series] += pairs - time_pairs - value_pairs + joint_ties
            out.variance[series] += (pairs - time_pairs) * (pairs - value_pairs) / max(pairs, 1.0)
            out.variance[series] += 2 / 3 * (triples - time_triples) * (triples - value_triples) / max(triples, 1.0)


@compile_inline
def _list_slopes(workspace: _Workspace, stratum_count: int, upper: float) -> int:
    """List the slopes from the bracket's lower end to `upper`: the swaps of an insertion sort. Return their count."""
    keys, order, count = workspace.keys[0], workspace.lower_order, 0
    for stratum in range(stratum_count):
        first = workspace.bounds[stratum]
        for position in range(first, workspace.bounds[stratum + 1]):
            row, index = order[position], position
            key = workspace.values[row] - upper * workspace.times[row]
            while index > first and keys[index - 1] > key:
                other = order[index - 1]
                workspace.slopes[count] = (workspace.values[row] - workspace.values[other]) / (
                    workspace.times[row] - workspace.times[other]
                )
                keys[index], order[index], index, count = keys[index - 1], other, index - 1, count + 1
                if count == len(workspace.slopes):
                    return count
            keys[index], order[index] = key, row
    return count


@compile_inline
def _select_smallest(array: Floats, count: int, rank: int) -> float:
    """Return the element of `rank` among the first `count`, by quickselect."""
    low, high = 0, count - 1
    while low < high:
        pivot, left, right = array[rank], low, high
        while left <= right:
            while array[left] < pivot:
                left += 1
            while array[right] > pivot:
                right -= 1
            if left <= right:
                array[left], array[right], left, right = array[right], array[left], left + 1, right - 1
        low, high = left if right < rank else low, right if rank < left else high
    return array[rank]


@compile_loop
def _select_slopes(
    times: Floats, strata: Floats, values: Floats, ranks: Floats, guesses: Floats, workspace: _Workspace, out: Floats
) -> None:
    capacity = len(workspace.slopes) - 1
    for series in range(len(values)):
        stratum_count = _load_series(times, strata, values, series, workspace)
        slope, step = guesses[series, 0], guesses[series, 1]
        if not step > 0:
            continue
        precision, count = _RELATIVE_PRECISION * (abs(slope) + step), _count_inversions(workspace, stratum_count, slope)
        lower_count, upper_count, listed_count = 0, 0, 0
        for request in range(ranks.shape[1]):
            rank = int(ranks[series, request])
            if not lower_count <= rank < upper_count:
                lower, upper, lower_count, upper_count = -np.inf, np.inf, -2 * capacity, 1 << 62
                for iteration in range(4096):  # enough to bisect the range of float64
                    if count <= rank:
                        lower, lower_count = slope, count
                        for index in range(workspace.bounds[stratum_count]):
                            workspace.lower_order[index] = workspace.order[0, index]
                    else:
                        upper, upper_count = slope, count
                    is_bracketed = upper - lower < np.inf
                    if is_bracketed and (
                        upper_count - lower_count <= capacity
                        or upper - lower <= precision + _RELATIVE_PRECISION * abs(lower)
                    ):
                        break
                    margin = capacity // 8 if upper_count - rank > rank - lower_count else -capacity // 8
                    trial = slope + (rank + margin - count) * step
                    if is_bracketed and (
                        not lower < trial < upper or (iteration > _MAX_SECANT_STEPS and iteration % 2)
                    ):
                        trial = (lower + upper) / 2
                    if lower < 0 < upper and is_bracketed:  # tied values make many slopes exactly zero
                        trial = 0.0 if iteration > _MAX_SECANT_STEPS // 2 else trial
                    elif lower == 0 and is_bracketed and iteration > _MAX_SECANT_STEPS // 2:
                        trial = precision
                    trial_count = _count_inversions(workspace, stratum_count, trial)
                    secant = (trial - slope) / (trial_count - count)
                    slope, count, step = trial, trial_count, secant if 0 < secant < np.inf else 4 * step
                listed_count = _list_slopes(workspace, stratum_count, upper)
                step = guesses[series, 1]
            if listed_count:
                out[series, request] = _select_smallest(
                    workspace.slopes, listed_count, min(rank - lower_count, listed_count - 1)
                )
            else:
                out[series, request] = slope


def compute_kendall_scores(times: Floats, strata: Floats, values: Floats) -> KendallScores:
    """`values` is (series, rows), with NaN in gaps. The rows must ascend by stratum, then by time."""
    score, variance, pair_count = np.zeros((3, len(values)))
    out = KendallScores(score, variance, pair_count, np.full(values.shape, np.nan))
    times, strata, values = map(as_readonly_floats, (times, strata, values))
    _score_series(times, strata, values, _allocate_workspace(len(times)), out)
    return out


def select_slopes(times: Floats, strata: Floats, values: Floats, ranks: Floats, start: Floats, step: Floats) -> Floats:
    """Return the slopes of zero-based `ranks` (series, requests), which must be below the pair count.

    The search begins at the slope `start`. `step` estimates the difference between consecutive slopes; a series
    whose `step` is not positive gets NaN.
    """
    out = np.full(ranks.shape, np.nan)
    times, strata, values, ranks, guesses = map(as_readonly_floats, (times, strata, values, ranks, np.c_[start, step]))
    _select_slopes(times, strata, values, ranks, guesses, _allocate_workspace(len(times)), out)
    return out
