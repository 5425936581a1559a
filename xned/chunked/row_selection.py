"""Selections of rows from an in-memory table, for computations that do not need all of them."""

import numpy as np

from xned.chunked.subsample import select_stratified_indices
from xned.engine.compiling import Integers
from xned.engine.lanes import MAX_WIDTH
from xned.engine.metric import Metric
from xned.engine.search.ordering import compute_spatial_order
from xned.engine.table import Table, hash_rows, hash_to_uniform


def _order_valid_rows(table: Table, metric: Metric) -> Integers:
    """Return the indices of the rows that are valid in any slice, in spatial order."""
    return compute_spatial_order(
        [c[0] for c in table.coordinates], metric.scale, table.compute_valid_mask().any(axis=0)
    ).rows


def select_random_rows(table: Table, metric: Metric, rows: int) -> Table:
    """Select about `rows` rows pseudo-randomly: by spatial rank if there is one group, and otherwise by index."""
    row_count = table.shape[2]
    if rows >= row_count:
        return table
    order = np.arange(row_count)
    if table.shape[1] == 1:
        order = _order_valid_rows(table, metric)
    return table.take_rows(order[hash_to_uniform(np.arange(len(order))) < rows / row_count])


def select_evaluation_rows(table: Table, metric: Metric, values: int, min_rows: int = 256) -> Table:
    """Select spatially uniform rows that hold about `values` values in all, and at least about `min_rows` rows."""
    slices, groups, rows = table.shape
    count = max(values // (slices * groups), min_rows)
    if count >= rows:
        return table
    if groups > 1:
        return table.take_rows(select_stratified_indices(rows, count))
    order = _order_valid_rows(table, metric)
    packets = select_stratified_indices(
        len(order) // MAX_WIDTH, count // MAX_WIDTH
    )  # whole packets, which share their search
    return table.take_rows(
        order[(MAX_WIDTH * packets[:, None] + np.arange(MAX_WIDTH)).ravel()] if len(packets) else order
    )


def select_uniform_rows(table: Table, metric: Metric, count: int) -> Table:
    """Select about `count` valid rows of a single group, evenly spaced in spatial order."""
    order = _order_valid_rows(table, metric)
    return table.take_rows(order[select_stratified_indices(len(order), count)])


def select_uniform_sites(table: Table, metric: Metric, count: int) -> Table:
    """Select about `count` sites with a valid observation evenly from all groups, as a single group."""
    usable = np.where(table.compute_valid_mask().any(axis=0), 0.0, np.nan)
    columns = [
        np.broadcast_to(column, usable.shape).reshape(1, 1, -1)
        for column in (*(c[0] for c in table.coordinates), usable)
    ]
    return select_uniform_rows(Table(tuple(columns[:-1]), values=(columns[-1],)), metric, count).to_targets()


def find_distinct_sites(table: Table) -> tuple[Table, Integers]:
    """Return a table that has a value at only one valid row of each site, and the number of rows at each site."""
    groups, rows = table.shape[1:]
    usable = np.broadcast_to(table.compute_valid_mask().any(axis=0), (groups, rows))
    keys = hash_rows([*(column[0] for column in table.coordinates), np.arange(groups)[:, None]])
    _, first_rows, repeat_counts = np.unique(keys[usable], return_index=True, return_counts=True)
    markers = np.full((1, groups, rows), np.nan)
    markers.flat[np.flatnonzero(usable)[first_rows]] = 0.0
    return Table(table.coordinates, values=(markers,)), repeat_counts
