"""An N-dimensional table, in memory or lazy, and its conversion to the three-dimensional blocks of the engine."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.graph_manipulation import bind
from dask.task_spec import TaskRef
from dask.typing import Key

from xned.chunked.aliases import Array, AxisChunks
from xned.chunked.graph import Graph, check_array_backend
from xned.engine.metric import convert_to_cartesian
from xned.engine.table import Table

type Chunks = tuple[tuple[int, ...], ...]
type Position = tuple[int, ...]


def _flatten_block(fields: Table, slice_axes: int, group_axes: int, sphere: bool, *columns: np.ndarray) -> Table:
    """Build a table like `fields` from `columns`, reshaped to (slices, groups, rows), with lon/lat as unit vectors."""
    table = fields.replace_columns(columns)
    shape, batch = table.shape, slice_axes + group_axes
    table = table._replace(coordinates=convert_to_cartesian(table.coordinates, sphere))

    def flatten_column(column: np.ndarray) -> np.ndarray:
        slices = shape[:slice_axes] if prod(column.shape[:slice_axes]) != 1 else (1,) * slice_axes
        column = np.broadcast_to(column, slices + shape[slice_axes:])
        return column.reshape(prod(slices), prod(shape[slice_axes:batch]), prod(shape[batch:]))

    return table.map_columns(flatten_column)


@dataclass(frozen=True, eq=False)
class Blocks:
    """A table whose columns have `slice_axes`, then `group_axes`, then the axes of the rows.

    Every column has all the axes, of length one where it does not vary. On the sphere the first two
    coordinates are longitude and latitude in degrees.
    """

    table: Table
    slice_axes: int
    group_axes: int
    sphere: bool

    def __post_init__(self) -> None:
        if self.is_lazy:
            check_array_backend()

    @property
    def batch_axes(self) -> int:
        return self.slice_axes + self.group_axes

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return self.table.shape

    @property
    def row_count(self) -> int:
        return prod(self.shape[self.batch_axes :])

    @property
    def is_lazy(self) -> bool:
        return any(isinstance(column, da.Array) for column in self.table.columns)

    @property
    def _flatten_function(self) -> Callable[..., Table]:
        fields = self.table.map_columns(lambda _: None)
        return functools.partial(_flatten_block, fields, self.slice_axes, self.group_axes, self.sphere)

    @functools.cached_property
    def flat_table(self) -> Table:
        """An in-memory table as a single block."""
        return self._flatten_function(*self.table.columns)

    @functools.cached_property
    def chunks(self) -> Chunks:
        """The non-empty chunks of the first lazy column that spans each axis, with `values` taking precedence."""
        lazy = [column for column in (*self.table.values, *self.table.columns) if isinstance(column, da.Array)]
        return tuple(
            tuple(filter(None, next((column.chunks[axis] for column in lazy if column.shape[axis] == size), (size,))))
            or (0,)
            for axis, size in enumerate(self.shape)
        )

    def rechunk_columns(self, chunks: Mapping[int, AxisChunks]) -> Blocks:
        """Return a lazy table whose columns share their chunks. `chunks` overrides the current ones, by axis."""

        def rechunk_column(column: Array) -> da.Array:
            column_chunks = tuple(
                chunks.get(axis, self.chunks[axis]) if size != 1 else (1,) for axis, size in enumerate(column.shape)
            )
            return (
                column.rechunk(column_chunks) if isinstance(column, da.Array) else da.from_array(column, column_chunks)
            )

        return replace(self, table=self.table.map_columns(rechunk_column))

    def list_batch_positions(self) -> list[Position]:
        return list(_iterate_positions(self.chunks[: self.batch_axes]))

    def list_row_positions(self) -> list[Position]:
        return list(_iterate_positions(self.chunks[self.batch_axes :]))

    def get_block_shape(self, position: Position) -> tuple[int, ...]:
        return tuple(sizes[i] for sizes, i in zip(self.chunks, position, strict=True))

    def make_row_numbers(self) -> Array:
        """Return an integer column of each row's flat index in the sample."""
        numbers: Array = np.zeros((1,) * self.batch_axes, np.int64)
        for size, chunks in zip(self.shape[self.batch_axes :], self.chunks[self.batch_axes :], strict=True):
            numbers = numbers[..., None] * size + (
                da.arange(size, chunks=(chunks,)) if self.is_lazy else np.arange(size)
            )
        return numbers

    def make_block_getter(self, graph: Graph, label: str) -> Callable[[Position], TaskRef]:
        """Return a function from a block position to its task, which is added to `graph` on first use."""
        columns = self.rechunk_columns({}).table.columns
        graph.depend_on(*columns)
        function = self._flatten_function

        @functools.cache
        def add_task(keys: tuple[Key, ...]) -> TaskRef:
            return graph.add_task(label, function, *map(TaskRef, keys))

        def get_block(position: Position) -> TaskRef:
            return add_task(
                tuple(
                    (column.name, *(min(i, n - 1) for i, n in zip(position, column.numblocks, strict=True)))
                    for column in columns
                )
            )

        return get_block

    def clone_batch(self, batch: Position, after: Delayed) -> Blocks:
        """Clone the tasks of one batch to run after `after`, so that dask can release the original blocks."""

        def select_batch(column: da.Array) -> da.Array:
            return column.blocks[tuple(min(i, n - 1) for i, n in zip(batch, column.numblocks, strict=False))]

        columns = self.rechunk_columns({}).table.map_columns(select_batch).columns
        return replace(self, table=self.table.replace_columns(bind(columns, after, seed=after.key)))


def _iterate_positions(chunks: Sequence[Sequence[int]]) -> Iterator[Position]:
    return itertools.product(*(range(len(sizes)) for sizes in chunks))
