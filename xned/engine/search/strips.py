"""An index for one radius in the plane: sites in strips along the first axis, ordered by a counting sort.

A window's candidates are one run in each strip that it crosses. They follow its outline more closely than a tree's
leaves do, and finding them takes no traversal.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xned.engine.compiling import Floats, Integers, as_readonly_floats, compile_loop
from xned.engine.lanes import WIDTH
from xned.engine.search.index import Packets, gather_rows, gather_values, get_point_columns
from xned.engine.search.runs import Runs
from xned.engine.table import Table
from xned.engine.threads import split_range

type Offsets = NDArray[np.uint32]

# In radii. A thinner strip has fewer surplus candidates, but each run costs a mispredicted branch.
_CELL_SIZE = np.array([1 / 10, 1 / 5])
_MAX_CELL_FACTOR = 5.0  # on that size, for sparse sites. Larger cells would exceed a window
_CELL_TOLERANCE = 1e-5  # in cells; exceeds the rounding error of a position
_PASS_SIZE = 1 << 22  # rows between checks for Ctrl-C


class CellGrid(NamedTuple):
    """Rectangular cells, numbered along the first axis, so that each strip's cells are consecutive."""

    origin: Floats  # (2,)
    resolution: Floats  # (2,) cells per coordinate unit
    column_count: int
    strip_count: int


class StripIndex(NamedTuple):
    """A sample of one group in the order of its cells. `points` to `level` are as in `Index`."""

    grid: CellGrid
    starts: Offsets  # each cell's first site, and the end
    points: Floats
    values: Floats
    weights: Floats
    level: Floats


def _build_grid(low: Floats, high: Floats, cell_size: Floats) -> CellGrid:
    column_count, strip_count = ((high - low) / cell_size + 1 + _CELL_TOLERANCE).astype(int).tolist()
    return CellGrid(low, 1 / cell_size, column_count, strip_count)


@compile_loop
def _count_cell_rows(x: Floats, y: Floats, usable: np.ndarray, grid: CellGrid, cells: Offsets, counts: Offsets) -> None:
    """Fill `cells` and add to `counts`. A row that is unusable or outside the grid gets the cell after the last."""
    (x0, y0), (x_resolution, y_resolution) = grid.origin, grid.resolution
    for row in range(len(cells)):
        column, strip = np.floor((x[row] - x0) * x_resolution), np.floor((y[row] - y0) * y_resolution)
        inside = usable[row] & (column >= 0) & (column < grid.column_count) & (strip >= 0) & (strip < grid.strip_count)
        cells[row] = np.int32(strip * grid.column_count + column if inside else len(counts) - 1.0)
    for cell in cells:
        counts[cell] += 1


@compile_loop
def _distribute_rows(cells: Offsets, first: int, cursors: Offsets, rows: Integers) -> None:
    for row in range(len(cells)):
        rows[cursors[cells[row]]] = first + row
        cursors[cells[row]] += 1


def _assign_cells(columns: list[Floats], usable: np.ndarray, grid: CellGrid) -> tuple[Offsets, Offsets]:
    """Return the cell of each row, and the row count of each cell followed by that of the excluded rows."""
    x, y = columns[:2]
    cells, counts = np.empty(len(x), np.uint32), np.zeros(grid.column_count * grid.strip_count + 1, np.uint32)
    for span in split_range(len(x), _PASS_SIZE):
        _count_cell_rows(x[span], y[span], usable[span], grid, cells[span], counts)
    return cells, counts


def _sort_by_cell(cells: Offsets, counts: Offsets) -> tuple[Integers, Offsets]:
    """Return the included rows in the order of their cells, and each cell's start."""
    starts, rows = np.zeros(len(counts) + 1, np.uint32), np.empty(len(cells), np.int64)
    np.cumsum(counts[:-1], out=starts[2:], dtype=np.uint32)
    for span in split_range(len(cells), _PASS_SIZE):  # advances each start to that of the next cell
        _distribute_rows(cells[span], span.start, starts[1:], rows)
    return rows[: starts[-2]], starts[:-1]


def _read_columns(table: Table) -> tuple[list[Floats], np.ndarray, Floats, Floats]:
    """Return the point columns, the mask of usable rows, and the bounds of the two coordinates."""
    columns = [as_readonly_floats(column) for column in get_point_columns(table)]
    usable = np.broadcast_to(table.compute_valid_mask(), table.shape).any(axis=(0, 1))
    low, high = (np.array([bound.reduce(column) for column in columns[:2]]) for bound in (np.fmin, np.fmax))
    return columns, usable, low, high


def build_strip_index(sample: Table, radii: Floats, max_window_size: float) -> StripIndex | None:
    """Index a sample of one group for windows that extend `radii` along the two axes.

    Returns None where a tree is faster: if the bounding box is mostly empty, or if the mean number of sites in a
    window about a site exceeds `max_window_size`.
    """
    columns, usable, low, high = _read_columns(sample)
    with np.errstate(all="ignore"):  # an overflow fails the test below
        area = np.prod((high - low) / radii + 1)
    factor = np.sqrt(np.maximum(area / _CELL_SIZE.prod() / len(usable), 1))  # at most one cell for each row
    if not factor <= _MAX_CELL_FACTOR:
        return None
    grid = _build_grid(low, high, factor * _CELL_SIZE * radii)
    cells, counts = _assign_cells(columns, usable, grid)
    site_count = len(cells) - int(counts[-1])
    pair_count = np.einsum("i,i", counts[:-1], counts[:-1], dtype=np.int64) - site_count  # within cells
    if pair_count * np.pi / (factor**2 * _CELL_SIZE.prod()) >= max_window_size * site_count:
        return None
    rows, starts = _sort_by_cell(cells, counts)
    return StripIndex(grid, starts, gather_rows(columns, rows), *gather_values(sample, rows))


@compile_loop
def _fill_packets(x: Floats, y: Floats, rows: Integers, radii: Floats, packets: Integers) -> int:
    """Fill `packets` with consecutive `rows` that lie within `radii` of the packet's first. Return their number."""
    count, lane, first = 0, WIDTH, 0
    for row in rows:
        if lane == WIDTH or abs(x[row] - x[first]) > radii[0] or abs(y[row] - y[first]) > radii[1]:
            count, lane, first = count + 1, 0, row
        for padded_lane in range(lane, WIDTH):
            packets[count - 1, padded_lane] = row
        lane += 1
    return count


def pack_strip_targets(index: StripIndex, targets: Table, radii: Floats) -> Packets:
    """Arrange targets into nearly square packets, omitting those that are beyond `radii` of the index's grid."""
    columns, usable, low, high = _read_columns(targets)
    origin, resolution, *shape = index.grid
    low, high = np.fmax(low, origin - 2 * radii), np.fmin(high, origin + shape / resolution + 2 * radii)
    high = np.maximum(high, low)
    side = np.clip(np.sqrt(WIDTH * np.prod((high - low) / radii) / len(usable)), 1 / 64, 1)  # of a packet, in radii
    rows, _ = _sort_by_cell(*_assign_cells(columns, usable, _build_grid(low, high, side * radii * (1 / 3, 1))))
    packets = np.empty((len(rows), WIDTH), np.int64)
    count = _fill_packets(columns[0], columns[1], rows, radii, packets)
    return Packets(columns, packets[:count], np.zeros(count, np.int64), targets.shape[1:], len(rows) == len(usable))


@compile_loop
def _fill_runs(grid: CellGrid, starts: Offsets, targets: Floats, radii: Floats, runs: Runs) -> None:
    """List, in each strip, the cells within `radii` of the packet's bounding box. Positions are in cells."""
    (x0, y0), (x_resolution, y_resolution) = grid.origin, grid.resolution
    x_radius, y_radius = radii[0] * x_resolution + _CELL_TOLERANCE, radii[1] * y_resolution + _CELL_TOLERANCE
    count, aspect = 0, x_radius / y_radius
    for packet in range(targets.shape[1]):
        left, right, bottom, top = np.inf, -np.inf, np.inf, -np.inf
        for lane in range(WIDTH):
            x, y = (targets[0, packet, lane] - x0) * x_resolution, (targets[1, packet, lane] - y0) * y_resolution
            left, right, bottom, top = min(left, x), max(right, x), min(bottom, y), max(top, y)
        runs.spans[packet, 0, 0] = count
        for strip in range(int(max(bottom - y_radius, 0.0)), int(min(top + y_radius + 1, grid.strip_count))):
            gap = max(max(strip - top, bottom - strip - 1) - _CELL_TOLERANCE, 0.0)
            half_width = aspect * np.sqrt(max(y_radius * y_radius - gap * gap, 0.0))
            for side, position in enumerate((left - half_width, right + half_width + 1)):
                column = min(max(int(position), 0), grid.column_count)
                runs.bounds[count, side] = starts[np.uint64(strip * grid.column_count + column)]
            count += runs.bounds[count, 1] > runs.bounds[count, 0]
        runs.spans[packet, 0, 1] = count


def list_strip_runs(index: StripIndex, targets: Floats, radii: Floats) -> Runs:
    """List the runs within `radii` of packets from `pack_strip_targets`."""
    count, max_strip_count = targets.shape[1], int(4 * radii[1] * index.grid.resolution[1]) + 3
    runs = Runs(np.empty((count, 1, 2), np.int64), np.empty((count * max_strip_count, 2), np.int64))
    _fill_runs(index.grid, index.starts, targets, radii, runs)
    return runs
