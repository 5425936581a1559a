"""A canonical order of rows, so that a subsample does not depend on the order in which they were stored."""

import functools

import numpy as np

from xned.engine.compiling import Floats, Integers
from xned.engine.table import Table, hash_to_uniform
from xned.engine.threads import run_jobs


def get_site_keys(table: Table, sphere: bool) -> list[Floats]:
    """Return the coordinates and covariates as (groups, rows), with unit vectors rounded to about 6 mm.

    The rounding removes the difference between a longitude and the same one plus 360 degrees.
    """
    keys = [column[0] for column in (*table.coordinates, *table.covariates)]
    return [np.rint(key * 2.0**30) if sphere and axis < 3 else key for axis, key in enumerate(keys)]


def _argsort_sites(table: Table, sphere: bool) -> tuple[Integers, np.ndarray]:
    """Return each group's lexicographic row order, and a mask of the sorted rows that repeat the previous site.

    Folds and extras also distinguish sites, except for integer extras, which only number the rows.
    """
    labels = [column[0] for column in (*table.folds, *table.extras) if len(column) == 1 and column.dtype.kind == "f"]
    keys = [np.where(np.isnan(key), np.inf, key) for key in (*get_site_keys(table, sphere), *labels)]

    def find_repeats(sorted_key: Floats) -> np.ndarray:
        return sorted_key[:, 1:] == sorted_key[:, :-1]

    if not (repeated := find_repeats(np.sort(keys[0], axis=-1))).any():
        return np.argsort(keys[0], axis=-1), repeated  # several times faster than `lexsort`
    order = np.lexsort(keys[::-1], axis=-1)
    return order, np.logical_and.reduce([find_repeats(np.take_along_axis(key, order, axis=-1)) for key in keys])


def sort_rows(table: Table, sphere: bool, ranks: Integers | slice = slice(None)) -> Table:
    """Sort each group's rows into an order that depends neither on their input order nor on their units.

    The values at a repeated site are sorted and then shuffled by a fixed permutation. Each slice is treated
    separately, so that the result does not depend on the other slices in the block. Only the sorted rows at
    `ranks` are returned.
    """
    order, repeated = _argsort_sites(table, sphere)
    flat_indices = order[:, ranks] + order.shape[1] * np.arange(len(order))[:, None]
    result = table.map_columns(lambda column: column.reshape(len(column), order.size).take(flat_indices, axis=1))
    if not (table.values and repeated.any()):
        return result
    site_ids = np.cumsum(~np.insert(repeated, 0, False, axis=-1), axis=-1)
    permutation = np.argsort(site_ids + hash_to_uniform(np.arange(table.shape[2])), axis=-1)[:, ranks]

    def order_slice(index: int) -> Integers:
        subset = table.select_slices(slice(index, index + 1))
        keys = [np.take_along_axis(column[0], order, axis=-1) for column in (*subset.weights, *subset.values)]
        value_order = np.take_along_axis(order, np.lexsort([*keys, site_ids], axis=-1), axis=-1)
        return np.take_along_axis(value_order, permutation, axis=-1)

    indices = np.stack(run_jobs(order_slice, range(table.shape[0])))
    reorder = functools.partial(np.take_along_axis, indices=indices, axis=-1)
    extras = zip(table.extras, result.extras, strict=True)
    return result._replace(
        values=tuple(map(reorder, table.values)),
        weights=tuple(map(reorder, table.weights)),
        extras=tuple(reorder(column) if len(column) > 1 else shared for column, shared in extras),
    )


def rank_rows(table: Table, sphere: bool) -> Integers:
    """Return each row's index in the order of `sort_rows`, as (1, groups, rows). Repeated sites keep their order."""
    order, _ = _argsort_sites(table, sphere)
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, np.arange(order.shape[1]), axis=-1)
    return ranks[None]
