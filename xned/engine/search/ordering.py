"""Sorting sites along a Z-order curve, so that sites close in space are close in memory."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xned.engine.compiling import Floats, Integers, as_readonly_floats, compile_loop
from xned.engine.threads import get_thread_count, run_jobs, split_range
from xned.errors import InputError

_LOOKUP_BITS = 11  # bits interleaved by one table lookup
_MAX_COLLISIONS = 32  # sites that may share a code before they are sorted again at a finer scale
_UNUSABLE_KEY = 1 << 62
_MAX_MAGNITUDE = 1e149  # of a scaled coordinate: the searches represent "no limit" by a squared distance of 1e300
_MAX_REFINEMENTS = 64  # bounds the recursion where coordinates span hundreds of orders of magnitude


class Ordering(NamedTuple):
    """The usable sites of all groups, group by group."""

    rows: Integers  # flat positions in the (groups, rows) input
    codes: Integers  # Morton codes, ascending within a group
    edges: Integers  # where each group starts, and the end


@functools.cache
def _build_interleave_table(axes: int) -> Integers:
    """Return each digit with its bits spaced `axes` apart."""
    digits = np.arange(1 << _LOOKUP_BITS)
    return sum((((digits >> bit) & 1) << (bit * axes) for bit in range(min(_LOOKUP_BITS, 62 // axes))), digits * 0)


@compile_loop
def _interleave_axis(
    keys: Integers,
    column: Floats,
    first: int,
    size: int,
    low: Floats,
    step: Floats,
    interleave_table: Integers,
    axes: int,
    shift: int,
) -> None:
    """Interleave one coordinate's bits into the keys of the sites from `first` on."""
    start, cell_count = 0, 2.0 ** (2 * _LOOKUP_BITS if axes > 1 else 40)
    while start < len(keys):
        group = (first + start) // size
        stop = min(len(keys), (group + 1) * size - first)
        origin, factor, high_shift = low[group], step[group], min(_LOOKUP_BITS * axes, 62)
        group_keys, coordinates = keys[start:stop], column[first + start : first + stop]
        for i in range(len(group_keys)):
            position = (coordinates[i] - origin) * factor
            cell = np.int64(position if 0 <= position < cell_count else 0.0)
            if axes > 1:
                cell = (
                    interleave_table[np.uint32(cell) & ((1 << _LOOKUP_BITS) - 1)]
                    | interleave_table[np.uint32(cell) >> _LOOKUP_BITS] << high_shift
                )
            group_keys[i] |= cell << shift
        start = stop


def _sort_keys(keys: Integers) -> None:
    """Sort each group's keys in place, on all threads."""
    if len(keys) > 1:
        run_jobs(lambda groups: keys[groups].sort(), split_range(len(keys), (1 << 17) // keys.shape[1]))
        return

    def split_at_median(partition: Integers) -> list[Integers]:
        partition.partition(len(partition) // 2)
        return np.split(partition, [len(partition) // 2])

    partitions = [keys[0]]
    while len(partitions[0]) > 1 << 17 and (len(partitions) < get_thread_count() or len(partitions[0]) > 1 << 23):
        partitions = [half for halves in run_jobs(split_at_median, partitions) for half in halves]
    run_jobs(np.ndarray.sort, partitions)


def compute_spatial_order(coordinates: Sequence[Floats], scale: Floats, usable: np.ndarray, depth: int = 0) -> Ordering:
    """Order the sites where `usable`, of shape (groups, rows), is true. Coordinates broadcast to it."""
    groups, size = usable.shape
    edges = np.zeros(groups + 1, np.int64)
    complete = bool(usable.all())
    np.cumsum(np.full(groups, size) if complete else np.count_nonzero(usable, axis=1), out=edges[1:])
    if edges[-1] == 0:
        return Ordering(np.empty(0, np.int64), np.empty(0, np.int64), edges)

    row_bits = (usable.size - 1).bit_length()
    columns = [as_readonly_floats(np.broadcast_to(column, usable.shape)) for column in coordinates]
    keys = _compute_keys(columns[: 62 - row_bits], scale, usable, complete, row_bits)
    _sort_keys(keys.reshape(usable.shape))
    if not complete:
        keys = keys[keys < _UNUSABLE_KEY]

    rows = np.empty_like(keys)

    def unpack_keys(span: slice) -> None:
        np.bitwise_and(keys[span], (1 << row_bits) - 1, out=rows[span])
        keys[span] >>= row_bits

    run_jobs(unpack_keys, split_range(len(keys)))
    ordering = Ordering(rows, keys, edges)
    if depth < _MAX_REFINEMENTS:
        _refine_collisions(ordering, [column.ravel() for column in columns[: 62 - row_bits]], scale, size, depth)
    if len(columns) == 1:
        _sort_ties_on_line(rows, columns[0].ravel(), keys, edges)
    return ordering


@compile_loop
def _sort_ties_on_line(rows: Integers, x: Floats, codes: Integers, edges: Integers) -> None:
    """Insertion-sort the sites that share a code, so that one-dimensional sites ascend exactly."""
    for group in range(len(edges) - 1):
        for i in range(edges[group] + 1, edges[group + 1]):
            row, j = rows[i], i
            while j > edges[group] and codes[j - 1] == codes[i] and x[rows[j - 1]] > x[row]:
                rows[j] = rows[j - 1]
                j -= 1
            rows[j] = row


def _check_magnitude(magnitude: float, factor: float) -> None:
    if magnitude == np.inf or magnitude * factor > _MAX_MAGNITUDE:
        raise InputError(
            f"A coordinate of magnitude {magnitude:g} is {magnitude * factor:g} times the length scale of its axis, so "
            "squared distances overflow. Mark fill values as NaN, rescale the coordinate, or check bandwidth."
        )


def _compute_keys(columns: list[Floats], scale: Floats, usable: np.ndarray, complete: bool, row_bits: int) -> Integers:
    """Return keys with each site's Morton code in the high bits and its flat index in the low bits.

    Sorting such keys is several times faster than an argsort.
    """
    axes, size = len(columns), usable.shape[1]

    def compute_bounds(column: Floats) -> tuple[Floats, Floats]:
        column = column if complete else np.where(usable, column, np.nan)
        minimum, maximum = (np.minimum, np.maximum) if complete else (np.fmin, np.fmax)
        return minimum.reduce(column, axis=1), maximum.reduce(column, axis=1)

    box = run_jobs(compute_bounds, columns) if usable.size > 1 << 17 else [compute_bounds(column) for column in columns]
    for bounds, factor in zip(box, scale, strict=False):
        _check_magnitude(float(np.fmax.reduce(np.abs(bounds), axis=None)), float(factor))
    side = np.max([(high - low) * factor for (low, high), factor in zip(box, scale, strict=False)], axis=0)
    last_cell = 2.0 ** min((62 - row_bits) // axes, 2 * _LOOKUP_BITS if axes > 1 else 40) - 0.5
    step = last_cell / np.where(side > 1e-290, side, np.inf)
    keys, interleave_table = np.empty(usable.size, np.int64), _build_interleave_table(axes)
    flat = [
        (column if complete else as_readonly_floats(np.where(usable, column, np.nan))).ravel() for column in columns
    ]

    def fill_keys(span: slice) -> None:
        keys[span] = np.arange(span.start, span.stop)
        for axis, (column, (low, _)) in enumerate(zip(flat, box, strict=True)):
            _interleave_axis(
                keys[span], column, span.start, size, low, step * scale[axis], interleave_table, axes, row_bits + axis
            )
        if not complete:
            keys[span][~usable.ravel()[span]] = _UNUSABLE_KEY

    run_jobs(fill_keys, split_range(usable.size, 1 << 16))
    return keys


def _refine_collisions(ordering: Ordering, columns: list[Floats], scale: Floats, size: int, depth: int) -> None:
    """Sort distinct sites that share a code again, within their bounding box."""
    rows, codes, edges = ordering
    sampled_rows = rows[::_MAX_COLLISIONS]
    colliding = np.diff(codes[::_MAX_COLLISIONS]) == 0
    if not colliding.any():
        return
    colliding &= np.diff(sampled_rows // size) == 0
    colliding &= np.any(
        [np.abs(np.diff(c[sampled_rows])) * s > 1e-290 for c, s in zip(columns, scale, strict=False)], 0
    )
    stop = 0
    for index in np.flatnonzero(colliding) * _MAX_COLLISIONS:
        if index < stop:
            continue
        first, last = edges[rows[index] // size :][:2]
        start, stop = first + np.searchsorted(codes[first:last], [codes[index], codes[index] + 1])
        colliding_rows = rows[start:stop]
        inner = compute_spatial_order(
            [column[colliding_rows] for column in columns], scale, np.ones((1, len(colliding_rows)), bool), depth + 1
        )
        rows[start:stop] = colliding_rows[inner.rows]


@compile_loop
def _gallop_search(ascending: Floats, keys: Floats, out: Integers) -> None:
    index = 0
    for i, key in enumerate(keys):
        low, high, step = index, index, 1
        while high < len(ascending) and ascending[high] < key:
            low, high, step = high + 1, min(high + step, len(ascending)), 2 * step
        while low > 0 and ascending[low - 1] >= key:
            low, high, step = max(low - step, 0), low - 1, 2 * step
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if ascending[middle] < key else (low, middle)
        out[i] = index = low


def search_sorted(ascending: Floats, keys: Floats, right: bool = False) -> Integers:
    """Compute `numpy.searchsorted` by galloping, which is faster where consecutive keys are close."""
    out = np.empty(keys.shape, np.int64)
    _gallop_search(
        as_readonly_floats(ascending),
        as_readonly_floats(np.nextafter(keys, np.inf) if right else keys).ravel(),
        out.ravel(),
    )
    return out
