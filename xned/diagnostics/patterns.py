"""Iterating over the slices that share a pattern of gaps, each without its missing rows."""

from collections.abc import Callable

import numpy as np

from xned.engine.compiling import Floats, Integers
from xned.engine.table import Table, group_equal_arrays
from xned.engine.threads import run_jobs


def map_gap_patterns(sample: Table, function: Callable[[Integers, int, Table], None], min_row_count: int = 1) -> None:
    """Call ``function(slice_indices, group, valid_rows)`` for each set of a group's slices that have the same gaps.

    Sets with fewer than `min_row_count` valid rows are skipped.
    """
    is_valid = np.broadcast_to(sample.compute_valid_mask(), sample.shape)
    masks = np.packbits(is_valid, axis=2).swapaxes(0, 1)

    def process_pattern(pattern: tuple[int, Integers]) -> None:
        group, slice_indices = pattern
        rows = np.flatnonzero(is_valid[slice_indices[0], group])

        def select_rows(column: Floats) -> Floats:
            selection = column[slice_indices if len(column) > 1 else [0], min(group, column.shape[1] - 1)]
            return selection.take(rows, 1)[:, None]

        if len(rows) >= min_row_count:
            function(slice_indices, group, sample.map_columns(select_rows))

    patterns = [(group, indices) for group, mask in enumerate(masks) for indices in group_equal_arrays(mask)]
    run_jobs(process_pattern, patterns, "xned")


def center_values(values: Floats) -> Floats:
    """Subtract the mean of each row of (slices, sites). Constant values become exactly zero."""
    values = values - values[:, :1]
    return values - values.mean(axis=1, keepdims=True)
