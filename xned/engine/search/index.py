"""Observations and targets in the layout of the loops: sorted, without unusable rows, and with repeats merged."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xned.engine.compiling import Floats, Integers, as_readonly_floats, compile_loop
from xned.engine.lanes import WIDTH
from xned.engine.metric import Metric
from xned.engine.search.ordering import Ordering, compute_spatial_order
from xned.engine.search.tree import Tree, build_tree, split_nodes
from xned.engine.table import Table
from xned.engine.threads import run_jobs, split_range

_ABSENT = np.empty((0, 0))
_MIN_COMPILED_ROWS = 1 << 16  # gathering fewer rows does not repay compiling a loop
_MAX_SEPARATE_COLUMNS = 16  # more are gathered by one indexing operation
_MIN_REPEATS = 16  # merging pays only if some site repeats about this often


class Index(NamedTuple):
    """A sample in tree order. The tree's points are the coordinates, the covariates and any fold."""

    tree: Tree
    values: Floats  # (slices, sites), less `level`; NaN in the gaps
    weights: Floats  # (slices or 1, sites), or empty for equal weights
    counts: Floats  # (slices, sites) observations merged into each site, or empty for one each
    level: Floats  # (slices,) subtracted from the values so that a large offset costs no precision
    rows: Integers  # each site's flat position in the table; for a merged site, that of one observation
    gaps_differ: bool  # from slice to slice
    extras: tuple[Floats, ...]  # each (slices or 1, sites)

    def select_prior_weights(self, slice_range: slice) -> Floats:
        """Return the weights of `slice_range`: a single row if the slices share it, and none if all are equal."""
        return self.weights[slice_range] if len(self.weights) > 1 else self.weights


class Packets(NamedTuple):
    """Targets in packets of `WIDTH` that lie close together, and in one group."""

    columns: list[Floats]  # flat: the coordinates, the covariates, the extras and any fold
    rows: Integers  # (packets, WIDTH) flat positions; a group's last target pads its last packet
    groups: Integers  # (packets,)
    shape: tuple[int, ...]  # (groups, targets)
    complete: bool  # no target has a missing column

    def gather_points(self, span: slice | Integers) -> Floats:
        """Gather the packets in `span` as (columns, packets, WIDTH)."""
        return np.stack([column.take(self.rows[span]) for column in self.columns])


def _flatten_column(column: Floats, groups: int, rows: int) -> Floats:
    """Reshape a column to (slices or 1, groups * rows)."""
    return np.broadcast_to(column, (len(column), groups, rows)).reshape(len(column), groups * rows)


def get_point_columns(table: Table) -> list[Floats]:
    """Return the coordinates, the covariates and any fold as flat columns."""
    _, groups, rows = table.shape
    return [
        _flatten_column(column, groups, rows)[0] for column in (*table.coordinates, *table.covariates, *table.folds)
    ]


@compile_loop
def _gather_column(column: Floats, rows: Integers, out: Floats) -> None:
    for position in range(len(rows)):
        out[position] = column[np.uint64(rows[position])]


def gather_rows(columns: Sequence[Floats] | Floats, rows: Integers) -> Floats:
    """Return `rows` of each column as float64, in an array of (columns, rows)."""
    out = np.empty((len(columns), len(rows)))

    def copy_block(job: tuple[slice, slice]) -> None:
        column_range, span = job
        if isinstance(columns, np.ndarray) and len(columns) > _MAX_SEPARATE_COLUMNS:
            out[column_range, span] = columns[column_range, rows[span]]
        else:
            for column, row in zip(columns[column_range], out[column_range], strict=True):
                if len(rows) >= _MIN_COMPILED_ROWS and column.dtype == row.dtype and column.flags.c_contiguous:
                    _gather_column(as_readonly_floats(column), rows[span], row[span])
                else:
                    row[span] = column[rows[span]]

    columns_per_job = max(
        (1 << 17) // max(len(rows), 1), _MAX_SEPARATE_COLUMNS * (len(columns) > _MAX_SEPARATE_COLUMNS)
    )
    run_jobs(
        copy_block,
        [
            (column_range, span)
            for column_range in split_range(len(columns), columns_per_job)
            for span in split_range(len(rows))
        ],
    )
    return out


def _order_usable_rows(table: Table, metric: Metric) -> Ordering:
    shape = table.shape
    usable: np.ndarray = np.broadcast_to(table.compute_valid_mask(), shape)
    usable = usable[0] if shape[0] == 1 else usable.any(axis=0)
    return compute_spatial_order([column[0] for column in table.coordinates], metric.scale, usable)


def compute_level(values: Floats, axis: int) -> Floats:
    """Return the number in the range of `values` that is nearest zero, so that subtracting it enlarges no value."""
    level = np.fmin.reduce(values, axis=axis, initial=np.inf).clip(0)
    if not level.all():
        level = np.where(level, level, np.fmax.reduce(values, axis=axis, initial=-np.inf).clip(None, 0))
    return np.where(np.isfinite(level), level, 0.0)


def gather_values(sample: Table, rows: Integers) -> tuple[Floats, Floats, Floats]:
    """Return the `values`, `weights` and `level` of an index of `rows`."""
    _, groups, size = sample.shape
    values, weights = gather_rows(_flatten_column(sample.values[0], groups, size), rows), _ABSENT
    if sample.weights:
        weights = np.nan_to_num(gather_rows(_flatten_column(sample.weights[0], groups, size), rows), copy=False)
        np.copyto(values, np.nan, where=weights == 0)
    level = compute_level(values, axis=1)
    if level.any():
        values -= level[:, None]
    return values, weights, level


def build_index(sample: Table, metric: Metric) -> Index:
    """Index a sample. Observations that share a site and its covariates may become one, unless they carry extras.

    The index serves any scale of the axes, and is fastest near this one.
    """
    _, groups, size = sample.shape
    rows, codes, edges = _order_usable_rows(sample, metric)
    steps: tuple[Callable[[], Any], ...] = (
        lambda: gather_rows(get_point_columns(sample), rows),
        lambda: split_nodes(codes, edges),
    )
    points, branches = run_jobs(operator.call, steps) if len(rows) > 1 << 17 else (step() for step in steps)
    values, weights, level = gather_values(sample, rows)
    counts = _ABSENT
    if not sample.extras and len(run_starts := _find_run_starts(points, codes, edges)):
        present = values == values
        weights = np.where(present, weights if sample.weights else 1.0, 0.0)
        counts = np.add.reduceat(present, run_starts, axis=1, dtype=float)
        totals = np.add.reduceat(np.where(present, values * weights, 0.0), run_starts, axis=1)
        weights = np.add.reduceat(weights, run_starts, axis=1)
        values = totals / np.where(counts > 0, weights, np.nan)
        points, rows = points.take(run_starts, axis=1), rows[run_starts]
        branches = split_nodes(codes[run_starts], np.searchsorted(run_starts, edges))
    tree = build_tree(points, metric.axis_count, *branches)
    extras = tuple(gather_rows(_flatten_column(column, groups, size), rows) for column in sample.extras)
    gaps_differ = len(values) > 1 and bool(np.isnan(values).any() or (counts != counts[:1]).any())
    return Index(tree, values, weights, counts, level, rows, gaps_differ, extras)


def index_sites(sample: Table, metric: Metric) -> Index:
    """Index the sites without merging repeats. The values of the index are placeholders."""
    zeros = np.zeros((1, *sample.shape[1:]))
    return build_index(Table(sample.coordinates, sample.covariates, (zeros,), extras=(zeros,)), metric)


def _find_run_starts(points: Floats, codes: Integers, edges: Integers) -> Integers:
    """Return the start of each run of equal points, or an empty array if too few points repeat to merge them."""
    sampled_codes = codes[::_MIN_REPEATS]
    if not (sampled_codes[1:] == sampled_codes[:-1]).any():
        return edges[:0]
    first = np.ones(len(codes) + 1, bool)
    first[1:-1] = (points[:, 1:] != points[:, :-1]).any(axis=0)
    first[edges] = True
    return np.flatnonzero(first[:-1])


def split_into_packets(edges: Integers) -> tuple[Integers, Integers]:
    """Split the groups that begin at `edges` into runs of up to `WIDTH` rows. Return the group and start of each."""
    counts = -(-np.diff(edges) // WIDTH)
    shifts = edges[:-1] - WIDTH * (np.cumsum(counts) - counts)
    return np.repeat(np.arange(len(counts)), counts), np.repeat(shifts, counts) + WIDTH * np.arange(counts.sum())


def pack_targets(targets: Table, metric: Metric) -> Packets:
    """Arrange the targets that have all their columns into packets."""
    rows, _, edges = _order_usable_rows(targets, metric)
    shape = targets.shape[1:]
    groups, starts = split_into_packets(edges)
    if len(edges) == 2:
        rows = np.concatenate([rows, np.repeat(rows[-1:], -len(rows) % WIDTH)])
    else:
        rows = rows[np.minimum(starts[:, None] + np.arange(WIDTH), edges[groups + 1, None] - 1)]
    with_extras = targets._replace(covariates=(*targets.covariates, *targets.extras))
    columns = [np.ascontiguousarray(column, dtype=float) for column in get_point_columns(with_extras)]
    return Packets(columns, rows.reshape(-1, WIDTH), groups, shape, edges[-1] == shape[0] * shape[1])
