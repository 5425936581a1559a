"""Fields that are Lipschitz in independent innovations, and each innovation's influence on a weighted sum."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy  # scipy.signal is slow to import, and loads on first use
from scipy import sparse
from scipy.sparse import linalg

from xned.engine.compiling import Floats, Integers
from xned.engine.threads import split_range
from xned.errors import InputError
from xned.labelled.aliases import LengthsLike, QuantityLike

type InnovationSampler = Callable[[tuple[int, ...]], Floats]  # draws an array of the given shape

_MAX_CELL_COUNT = 1 << 26  # 0.5 GB as floats; a convolution holds several such arrays
_BATCH_CELL_COUNT = 1 << 22  # innovations drawn at once, so that Ctrl-C is prompt
_MIN_VECTOR_LENGTH = 512  # one Python iteration costs as much as this many array elements
_LATTICE_TOLERANCE = 1e-3  # in steps
_NEUMANN_TOLERANCE = 1e-5  # of the norm of the weights


@dataclass(frozen=True, eq=False)
class WeightedSums:
    """Weighted sums (windows) over the (axes, sites) `points`, in CSR form."""

    points: Floats
    rows: Integers | None  # each point's row index in the whole sample, if `points` is a subset
    indptr: Integers
    indices: Integers
    weights: Floats

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def sizes(self) -> Integers:
        return np.diff(self.indptr)

    def get_entries(self, window: int | np.integer) -> slice:
        return slice(self.indptr[window], self.indptr[window + 1])

    def reduce_entries(self, operation: np.ufunc, values: np.ndarray) -> Floats:
        """Reduce the last axis of `values` over each window's entries. An empty window gets 0."""
        result, is_filled = np.zeros((*values.shape[:-1], len(self))), self.sizes > 0
        result[..., is_filled] = operation.reduceat(values, self.indptr[:-1][is_filled], axis=-1)
        return result

    def build_matrix(self, columns: Integers, column_count: int) -> sparse.csr_array:
        matrix = sparse.csr_array((self.weights, columns, self.indptr), (len(self), column_count))
        matrix.check_format(full_check=True)  # scipy's compiled routines do not check indices
        return matrix


@dataclass(frozen=True)
class Structure:
    """How innovations generate the field. In this base class, each observation is one innovation."""

    def check_row_count(self, row_count: int) -> None:
        """Raise InputError if the structure is for a sample of another size."""

    def compute_influences(self, windows: WeightedSums, step: float, is_linear: bool) -> tuple[Floats, Floats]:
        """Return the Euclidean norm and the maximum of the influences on each window's sum.

        Unless `is_linear`, no weight is negative and nothing may cancel.
        """
        return compute_row_norms(windows.build_matrix(windows.indices, windows.points.shape[1]))

    def simulate_field(self, points: Floats, step: float, run_count: int, sampler: InnovationSampler) -> Floats:
        """Return realizations of shape (run_count, sites)."""
        return sampler((run_count, points.shape[1]))


def compute_row_norms(matrix: sparse.csr_array) -> tuple[Floats, Floats]:
    """Return the Euclidean norm and the maximum norm of each row."""
    rows = WeightedSums(np.empty(0), None, matrix.indptr, matrix.indices, np.abs(matrix.data))
    return np.sqrt(rows.reduce_entries(np.add, rows.weights**2)), rows.reduce_entries(np.maximum, rows.weights)


def check_cell_count(cell_count: float) -> None:
    if not cell_count <= _MAX_CELL_COUNT:
        raise InputError(
            f"The model needs {cell_count:.3g} innovations, and the limit is {_MAX_CELL_COUNT:.3g}. Check the unit of "
            "step, or give the constants alone: NED(std=model.std, bound=model.bound, decay=model.decay)."
        )


@dataclass(frozen=True)
class Filter(Structure):
    """Innovations on the lattice of the sites, convolved with each of `kernels` in turn.

    `truncation_error` bounds the Euclidean norm of the part of an infinite impulse response that `kernels` omit.
    """

    kernels: tuple[Floats, ...]
    truncation_error: float = 0.0

    def transpose_axes(self, axes: Sequence[int]) -> Self:
        self._check_axis_count(len(axes))
        return replace(self, kernels=tuple(kernel.transpose(axes) for kernel in self.kernels))

    def _check_axis_count(self, axis_count: int) -> None:
        if axis_count != self.kernels[0].ndim:
            raise InputError(
                f"coefficients has {self.kernels[0].ndim} axes, but the sites have {axis_count} (the sphere has "
                "three). Give one coordinate for each axis, and sphere=False for a lon/lat grid."
            )

    def _locate_cells(self, points: Floats, step: float) -> tuple[Integers, Integers]:
        """Return the lattice indices of `points`, and the shape of the lattice."""
        self._check_axis_count(len(points))
        positions = (points - points.min(axis=1, keepdims=True)) / step
        check_cell_count(np.prod(positions.max(axis=1) + np.max([kernel.shape for kernel in self.kernels], axis=0)))
        cells = np.rint(positions).astype(np.int64)
        if (offset := np.abs(positions - cells).max()) > _LATTICE_TOLERANCE:
            raise InputError(
                f"The sites are not whole multiples of step apart: one is {offset:.3g} steps off the lattice. Correct "
                "step, or number the steps (months, for example) in a coordinate and give step=1."
            )
        return cells, cells.max(axis=1) + 1

    def compute_influences(self, windows: WeightedSums, step: float, is_linear: bool) -> tuple[Floats, Floats]:
        norms = np.zeros((2, len(windows)))
        for window in np.flatnonzero(windows.sizes):
            entries = windows.get_entries(window)
            cells, shape = self._locate_cells(windows.points[:, windows.indices[entries]], step)
            flat_cells = np.ravel_multi_index(tuple(cells), tuple(shape))
            grid = np.bincount(flat_cells, windows.weights[entries], shape.prod()).reshape(shape)
            for kernel in self.kernels:
                grid = scipy.signal.convolve(grid, np.flip(kernel if is_linear else np.abs(kernel)))
            norms[:, window] = np.linalg.norm(grid), np.abs(grid).max()
        norms += self.truncation_error * windows.reduce_entries(np.add, np.abs(windows.weights))
        return norms[0], norms[1]

    def simulate_field(self, points: Floats, step: float, run_count: int, sampler: InnovationSampler) -> Floats:
        cells, shape = self._locate_cells(points, step)
        shape = shape + np.sum([np.array(kernel.shape) - 1 for kernel in self.kernels], axis=0)
        values = np.empty((run_count, points.shape[1]))
        for runs in split_range(run_count, _BATCH_CELL_COUNT // shape.prod()):
            grid = sampler((runs.stop - runs.start, *shape))
            for kernel in self.kernels:
                grid = scipy.signal.fftconvolve(grid, kernel[None], "valid")
            values[runs] = grid[(slice(None), *cells)]
        return values


@dataclass(frozen=True)
class Cone(Structure):
    """At any site, the average of the innovations on a lattice, weighted by ``1 - distance / radius``."""

    radius: float  # in steps

    def _build_matrix(self, points: Floats, step: float) -> sparse.csr_array:
        """Return the (sites, innovations) weights."""
        positions, half_width = points / step, np.ceil(self.radius)
        axis_count, site_count = positions.shape
        corners = np.floor(positions)
        origin = corners.min(axis=1, keepdims=True) - half_width
        extents = corners.max(axis=1) - origin[:, 0] + half_width + 1
        entry_count = max(site_count, _MIN_VECTOR_LENGTH) * (2 * half_width) ** axis_count
        check_cell_count(max(entry_count, extents.prod() / 2**36))  # flat cell indices must fit in 62 bits
        shape, triplets = tuple(extents.astype(np.int64)), []
        for offset in itertools.product(range(1 - int(half_width), int(half_width) + 1), repeat=axis_count):
            nodes = corners + np.array(offset)[:, None]
            weights = 1 - np.linalg.norm(nodes - positions, axis=0) / self.radius
            rows = np.flatnonzero(weights > 0)
            cells = np.ravel_multi_index(tuple((nodes - origin)[:, rows].astype(np.int64)), shape)
            triplets.append((rows, cells, weights[rows]))
        rows, cells, weights = map(np.concatenate, zip(*triplets, strict=True))
        totals = np.bincount(rows, weights, site_count)
        if not totals.all():
            raise InputError(
                f"Some sites have no innovation within radius ({self.radius:.3g} steps). Give a larger radius or a "
                "smaller step."
            )
        return sparse.csr_array((weights / totals[rows], (rows, np.unique(cells, return_inverse=True)[1])))

    def compute_influences(self, windows: WeightedSums, step: float, is_linear: bool) -> tuple[Floats, Floats]:
        sites, columns = np.unique(windows.indices, return_inverse=True)
        innovation_weights = self._build_matrix(windows.points[:, sites], step)
        return compute_row_norms(windows.build_matrix(columns, len(sites)) @ innovation_weights)

    def simulate_field(self, points: Floats, step: float, run_count: int, sampler: InnovationSampler) -> Floats:
        matrix, values = self._build_matrix(points, step), np.empty((run_count, points.shape[1]))
        for runs in split_range(run_count, _BATCH_CELL_COUNT // matrix.nnz):
            values[runs] = (matrix @ sampler((runs.stop - runs.start, matrix.shape[1])).T).T
        return values


@dataclass(frozen=True)
class Network(Structure):
    """``Y = max(floor, links @ Y + intercept + e)``, with one row of `links` for each observation, in their order."""

    links: sparse.csr_array
    contraction: float  # the maximum absolute row sum of `links`, below 1
    floor: float = -np.inf
    intercept: float = 0.0

    def check_row_count(self, row_count: int) -> None:
        if row_count != self.links.shape[0]:
            raise InputError(
                f"neighbors has {self.links.shape[0]} rows, but there are {row_count} sites. Give one row for each, in "
                "the order of the data, and mark missing values with NaN rather than dropping them."
            )

    def compute_influences(self, windows: WeightedSums, step: float, is_linear: bool) -> tuple[Floats, Floats]:
        size = self.links.shape[0]
        if windows.rows is None:
            self.check_row_count(windows.points.shape[1])
        elif windows.rows.max() >= size:
            self.check_row_count(int(windows.rows.max()) + 1)
        columns = windows.indices if windows.rows is None else windows.rows[windows.indices]
        weights = windows.build_matrix(columns, size)
        links, norms = self.links if is_linear else abs(self.links), np.empty((2, len(windows)))
        for batch in split_range(len(windows), min(64, _BATCH_CELL_COUNT // size)):
            # The Neumann series stays sparse for local windows. A bound on its remainder is added to the result.
            term = weights[batch]
            tolerance = _NEUMANN_TOLERANCE * compute_row_norms(term)[0]
            total = term = term.toarray() if 10 * term.nnz > size * term.shape[0] else term
            remainder = np.full(len(tolerance), np.inf)
            while (is_active := remainder > tolerance).any():
                term = term @ links * is_active[:, None]
                total = total + term
                remainder[is_active] = abs(term).sum(axis=1)[is_active] * self.contraction / (1 - self.contraction)
            norms[:, batch] = np.array(compute_row_norms(sparse.csr_array(total))) + remainder
        return norms[0], norms[1]

    def simulate_field(self, points: Floats, step: float, run_count: int, sampler: InnovationSampler) -> Floats:
        self.check_row_count(points.shape[1])
        shocks = sampler((run_count, points.shape[1])).T + self.intercept
        if self.floor == -np.inf:
            return linalg.splu((sparse.eye_array(len(shocks)) - self.links).tocsc()).solve(shocks).T
        values = np.maximum(shocks, self.floor)
        for _ in range(int(np.log(1e-14) / np.log(max(self.contraction, 1e-14))) + 1):
            values = np.maximum(self.links @ values + shocks, self.floor)
        return values.T


class Influence(NamedTuple):
    """A structure and the distribution of its innovations, with the user's units."""

    structure: Structure
    std: QuantityLike
    bound: QuantityLike | None
    distribution: str | None
    step: LengthsLike | None = None
    is_linear: bool = True


class FloatInfluence(NamedTuple):
    """An `Influence` without units."""

    structure: Structure
    std: float
    bound: float | None
    distribution: str | None
    step: float
    is_linear: bool

    def compute_influences(self, windows: WeightedSums) -> tuple[Floats, Floats]:
        windows = windows if self.is_linear else replace(windows, weights=np.abs(windows.weights))
        return self.structure.compute_influences(windows, self.step, self.is_linear)
