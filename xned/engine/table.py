"""Observations or targets as unlabelled columns, the format shared by the labelled layer, dask and the engine."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

# A numpy array in the engine. The layers above also store dask arrays and xarray variables in a table.
type Column = Any


class Table(NamedTuple):
    """Columns that broadcast to (slices, groups, rows). NaN marks a gap.

    Slices share their sites; groups each have their own. Only `values`, `weights` and `extras` vary with
    the slice. Before a table is cut into blocks, each of the three axes may be several, and columns may be
    lazy. A field that is absent is empty.
    """

    coordinates: tuple[Column, ...]  # on the sphere, the first three are the components of a unit vector
    covariates: tuple[Column, ...] = ()
    values: tuple[Column, ...] = ()
    weights: tuple[Column, ...] = ()
    folds: tuple[Column, ...] = ()  # a target ignores the observations in its own fold
    extras: tuple[Column, ...] = ()  # passed through to the block function

    @property
    def columns(self) -> list[Column]:
        return [column for field in self for column in field]

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*(column.shape for column in self.columns))

    def replace_columns(self, columns: Iterable[Column]) -> Table:
        """Return a table with the same fields that holds `columns`."""
        iterator = iter(columns)
        return Table(*(tuple(next(iterator) for _ in field) for field in self))

    def map_columns(self, function: Callable[[Column], Column]) -> Table:
        return self.replace_columns(map(function, self.columns))

    def take_rows(self, rows: ArrayLike) -> Table:
        return self.map_columns(lambda column: np.take(column, np.asarray(rows, np.intp), axis=-1))

    def select_slices(self, selection: slice) -> Table:
        """Select slices."""
        return self.map_columns(lambda column: column[selection] if len(column) > 1 else column)

    def to_targets(self) -> Table:
        """Return the rows as targets, without values, weights and extras."""
        return Table(self.coordinates, self.covariates, folds=self.folds)

    def stack_coordinates(self) -> np.ndarray:
        """Stack the coordinates of a single group as (axes, rows)."""
        return np.stack([column.ravel() for column in self.coordinates])

    def compute_valid_mask(self) -> Column:
        """Return the mask of the observations that have no NaN and a positive weight."""
        columns = *self.coordinates, *self.covariates, *self.folds, *self.values
        present = functools.reduce(operator.and_, (column == column for column in columns))
        return present & (self.weights[0] > 0) if self.weights else present


def concatenate_tables(tables: Sequence[Table]) -> Table:
    """Concatenate tables along the rows."""
    if len(tables) == 1:
        return tables[0]
    column_groups = zip(*(table.columns for table in tables), strict=True)
    return tables[0].replace_columns(np.concatenate(columns, axis=-1) for columns in column_groups)


def hash_rows(columns: Iterable[ArrayLike]) -> NDArray[np.uint64]:
    """Return a 52-bit hash of each row of `columns`."""
    state: Any = np.uint64(0x9E3779B97F4A7C15)
    for column in columns:
        state = state ^ (np.asarray(column, float) + 0.0).view(np.uint64)
        for shift, factor in (32, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 0xD6E8FEB86659FD93):
            state = (state ^ state >> np.uint64(shift)) * np.uint64(factor)
    return state >> np.uint64(12)


def hash_to_uniform(numbers: ArrayLike) -> np.ndarray:
    """Hash each number to a pseudo-random float in [0, 1)."""
    return hash_rows([numbers]) / 2.0**52


def group_equal_arrays(arrays: Iterable[np.ndarray]) -> list[np.ndarray]:
    """Group the indices of `arrays` by equal contents."""
    groups: dict[bytes, list[int]] = {}
    for index, array in enumerate(arrays):
        groups.setdefault(array.tobytes(), []).append(index)
    return [np.array(group) for group in groups.values()]
