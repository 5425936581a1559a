"""A quick estimate of the number of site pairs within a distance, to reject oversized requests before they run."""

import numpy as np

from xned.chunked.blocks import Blocks
from xned.engine.metric import Metric
from xned.engine.search.pairs import COUNT, Lags, build_unmerged_index, sum_pairs_by_lag
from xned.engine.table import Table
from xned.errors import InputError

MAX_PAIR_EVALUATIONS = 2 * 10**12  # in memory; the default variogram of one million sites takes a tenth of this

_SUBSAMPLE_ROWS = 2048  # two million pairs, which take milliseconds
_SUBSAMPLE_SLICES = 4  # and as many groups


def estimate_min_pair_count(table: Table, metric: Metric, radius: float) -> float:
    """Return a lower confidence limit of the number of unordered pairs within `radius`, summed over all slices."""
    slice_count, group_count, row_count = table.shape
    slice_step, group_step = (-(-count // _SUBSAMPLE_SLICES) for count in (slice_count, group_count))
    rows = np.random.default_rng(0).choice(row_count, min(row_count, _SUBSAMPLE_ROWS), replace=False)
    subsample = table.map_columns(lambda column: column[::slice_step, ::group_step]).take_rows(rows)
    counts = sum_pairs_by_lag(build_unmerged_index(subsample, metric), None, metric, Lags(np.array([0.0, radius])))[
        ..., COUNT
    ]
    min_count = max(counts.mean() - 5 * np.sqrt(counts.mean()), 0)  # five Poisson standard deviations
    return float(min_count * (row_count / len(rows)) ** 2 * slice_count * group_count)


def check_pair_count(sample: Blocks, metric: Metric, radius: float, evaluations_per_pair: int = 1) -> None:
    """Raise `InputError` if the pairs of an in-memory sample within `radius` exceed `MAX_PAIR_EVALUATIONS`."""
    max_pair_count = MAX_PAIR_EVALUATIONS / evaluations_per_pair
    if sample.is_lazy or np.prod(sample.shape, dtype=float) * sample.row_count / 2 <= max_pair_count:
        return
    if (pair_count := estimate_min_pair_count(sample.flat_table, metric, radius)) > max_pair_count:
        raise InputError(
            f"cutoff includes about {pair_count:.1e} pairs of observations, which take "
            f"{pair_count * evaluations_per_pair:.1e} evaluations, over the limit of {MAX_PAIR_EVALUATIONS:.0e} in "
            "memory. Give a shorter cutoff, subsample the data, or chunk them to compute with dask."
        )
