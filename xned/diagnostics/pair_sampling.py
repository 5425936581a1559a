"""Variogram sums over a random sample of the pairs, in a time that is at most proportional to the observations.

The observations are split at random into subsets of equal size, and every pair within a subset counts.
"""

import functools
from collections.abc import Sequence

import numpy as np

from xned.chunked.aliases import Array
from xned.chunked.blocks import Blocks
from xned.chunked.gather import apply_to_slices
from xned.diagnostics.patterns import map_gap_patterns
from xned.engine.compiling import Floats, Integers
from xned.engine.metric import Metric
from xned.engine.scatter import SUMS
from xned.engine.search.pairs import Lags, build_unmerged_index, sum_pairs_by_lag
from xned.engine.table import Table

MAX_EXHAUSTIVE_COUNT = 14_000  # of observations: 100 million pairs, which larger slices sample too

_MAX_ROW_COUNT = 1 << 21  # bounds the memory of a task


def _sum_block(sample: Table, metric: Metric, sector_lags: Sequence[Lags]) -> Floats:
    """Return (sectors * bins * SUMS, slices, groups). The rows are in a canonical order."""
    out = np.zeros((*sample.shape[:2], len(sector_lags), len(sector_lags[0].edges) - 1, SUMS))

    def sum_pattern(slice_indices: Integers, group: int, table: Table) -> None:
        row_count = table.shape[2]
        subset_count = -(-(row_count**2) // MAX_EXHAUSTIVE_COUNT**2)
        subset_size = -(-row_count // subset_count)
        rows = np.random.default_rng(0).permutation(subset_count * subset_size).reshape(subset_count, subset_size)
        subsets = table.map_columns(
            lambda column: np.where(rows < row_count, column[:, 0].take(rows, axis=1, mode="clip"), np.nan)
        )
        index = build_unmerged_index(subsets, metric)
        for sector, lags in enumerate(sector_lags):
            out[slice_indices, group, sector] = sum_pairs_by_lag(index, None, metric, lags).sum(axis=1)

    map_gap_patterns(sample, sum_pattern)
    return np.moveaxis(out.reshape(*sample.shape[:2], -1), -1, 0)


def sum_sampled_pairs(sample: Blocks, metric: Metric, sector_lags: Sequence[Lags]) -> list[Array]:
    """Return (*batch, bins, SUMS) for each of `sector_lags`, whatever the chunks and the order of the rows."""
    shape = len(sector_lags), len(sector_lags[0].edges) - 1, SUMS
    function = functools.partial(_sum_block, metric=metric, sector_lags=sector_lags)
    outputs = apply_to_slices(sample, function, int(np.prod(shape)), _MAX_ROW_COUNT)
    sums = outputs.transpose(*range(1, outputs.ndim), 0).reshape(*outputs.shape[1:], *shape)
    return [sums[..., sector, :, :] for sector in range(len(sector_lags))]
