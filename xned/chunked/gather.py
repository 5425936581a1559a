"""Block functions that need all the rows of a slice in one table, or a bounded subsample of them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from xned.chunked.aliases import Array, MaybeDelayed
from xned.chunked.blocks import Blocks
from xned.chunked.reduce import call_or_delay, concatenate_rows, reduce_all, reduce_rows
from xned.chunked.row_order import get_site_keys, rank_rows, sort_rows
from xned.engine.compiling import Floats
from xned.engine.table import Table, hash_rows, hash_to_uniform

_MAX_TASK_VALUES = 1 << 22  # 32 MB: above this, the slices are divided among more tasks
_MAX_SORTED_ROWS = 1 << 21  # a longer sample is subsampled chunk by chunk, because one task cannot hold it


def split_batch_chunks(sample: Blocks, row_count: int) -> Blocks:
    """Split the chunks of slices and groups of a lazy sample until a task can hold `row_count` rows of each."""
    sizes = [max(chunks) for chunks in sample.chunks[: sample.batch_axes]]
    if len(sample.list_row_positions()) == 1 or prod(sizes) * row_count <= _MAX_TASK_VALUES or not sizes:
        return sample
    while prod(sizes) > 1 and prod(sizes) * row_count > _MAX_TASK_VALUES:
        longest_axis = int(np.argmax(sizes))
        sizes[longest_axis] = -(-sizes[longest_axis] // 2)
    return sample.rechunk_columns(dict(enumerate(sizes)))


def _append_row_numbers(sample: Blocks) -> Blocks:
    return replace(sample, table=sample.table._replace(extras=(*sample.table.extras, sample.make_row_numbers())))


def _restore_row_order(table: Table) -> Table:
    """Sort the rows by the last extra, which holds their numbers, and remove it."""
    row_numbers, table = table.extras[-1][0, 0], table._replace(extras=table.extras[:-1])
    return table if (np.diff(row_numbers) > 0).all() else table.take_rows(np.argsort(row_numbers))


@dataclass(frozen=True)
class _RowSampler:
    """Selects about `fraction` of the rows of a sample: `filter_block` on each block, then `finalize` on their union.

    Up to `_MAX_SORTED_ROWS`, rows are selected by a hash of their rank in `sort_rows`. Longer samples are selected by
    a hash of the site. That keeps all of a site's rows or none, and different rows in each group, so with groups or
    with mostly repeated sites a hash of the row number is used instead.
    """

    fraction: float
    sphere: bool
    streaming: bool
    single_group: bool

    @classmethod
    def from_sample(cls, sample: Blocks, fraction: float) -> _RowSampler:
        group_count = prod(sample.shape[sample.slice_axes : sample.batch_axes])
        return cls(fraction, sample.sphere, fraction < 1 and sample.row_count > _MAX_SORTED_ROWS, group_count == 1)

    def _select_by_number(self, table: Table) -> np.ndarray:
        return hash_to_uniform(table.extras[-1][0, 0]) < self.fraction

    def _select_by_site(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """Return the hash of each row's site, or infinity if it has none, and whether the row is selected."""
        keys = [key[0] for key in get_site_keys(table, self.sphere)]
        hashes = np.where(np.isnan(sum(keys)), np.inf, hash_rows(keys) / 2.0**52)
        return hashes, hashes < self.fraction

    def filter_block(self, block: Table) -> Table:
        if not self.streaming:
            return block
        selected = self._select_by_number(block)
        if self.single_group:
            selected |= self._select_by_site(block)[1]
        return block.take_rows(np.flatnonzero(selected))

    def finalize(self, table: Table) -> Table:
        if self.streaming:
            selected = self._select_by_number(table)
            if self.single_group:
                hashes, by_site = self._select_by_site(table)
                if 2 * len(np.unique(hashes[by_site])) > np.count_nonzero(selected & np.isfinite(hashes)):
                    selected = by_site
            table = table.take_rows(np.flatnonzero(selected))
        table = _restore_row_order(table)
        if self.streaming or self.fraction >= 1:
            return sort_rows(table, self.sphere)
        return sort_rows(table, self.sphere, np.flatnonzero(hash_to_uniform(np.arange(table.shape[2])) < self.fraction))


def gather_rows(sample: Blocks, fraction: float) -> MaybeDelayed[Table]:
    """Collect about `fraction` of the rows into one table, in the order of `sort_rows`, whatever the chunks."""
    sampler = _RowSampler.from_sample(sample, fraction)
    if sample.is_lazy:
        sample = sample.rechunk_columns(dict.fromkeys(range(sample.batch_axes), -1))
    return call_or_delay(
        sampler.finalize, reduce_all(_append_row_numbers(sample), sampler.filter_block, concatenate_rows)
    )


def _apply_to_rows(table: Table, prepare: Callable[[Table], Table], function: Callable[[Table], Floats]) -> Floats:
    return function(prepare(table))


def apply_to_slices(
    sample: Blocks, function: Callable[[Table], Floats], outputs: int, max_rows: float | None = None
) -> Array:
    """Apply `function`, which returns (outputs, slices, groups), to whole slices. The result is (outputs, *batch).

    Without `max_rows`, `function` receives every row in the input order. With it, `function` receives at most about
    `max_rows` rows in the order of `sort_rows`. The result is lazy if the sample is.
    """
    sampler = _RowSampler.from_sample(sample, 1.0 if max_rows is None else max_rows / sample.row_count)
    if sample.is_lazy:
        sample = split_batch_chunks(
            sample, int(2 * sampler.fraction * sample.row_count) if sampler.streaming else sample.row_count
        )
    prepare = _restore_row_order if max_rows is None else sampler.finalize
    finalize = functools.partial(_apply_to_rows, prepare=prepare, function=function)
    return reduce_rows(_append_row_numbers(sample), sampler.filter_block, concatenate_rows, finalize, outputs)


def _rank_block(table: Table, sphere: bool) -> Floats:
    return np.moveaxis(rank_rows(table, sphere), -1, 0).astype(float)


def compute_row_ids(sample: Blocks) -> Array:
    """Return an integer column that numbers each group's rows independently of their order, to seed random draws.

    Rows are distinguished by their coordinates, covariates and extras. Above `_MAX_SORTED_ROWS`, these are the plain
    row numbers. The column has length one along the slice axes, and is lazy if the columns that it depends on are.
    """
    shape = (1,) * sample.slice_axes + sample.shape[sample.slice_axes :]
    if sample.row_count > _MAX_SORTED_ROWS:
        return np.broadcast_to(sample.make_row_numbers(), shape)
    sites = replace(sample, table=sample.table._replace(values=(), weights=()))
    ranks = apply_to_slices(sites, functools.partial(_rank_block, sphere=sample.sphere), sites.row_count)
    return np.broadcast_to(ranks.transpose(*range(1, ranks.ndim), 0).reshape(sites.shape), shape).astype(np.int64)
