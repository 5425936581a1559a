"""The valid observations of one slice and group, without copies, standardized, and in a reproducible random order."""

from typing import NamedTuple

import numpy as np

from xned.engine.compiling import Floats, Integers
from xned.engine.table import Table, hash_rows

_MAX_SITE_COUNT = 1 << 18  # bounds the neighbor search; a random subset of this size retains short lags
_HASH_RESOLUTION = 2.0**-22  # of each axis's extent: far coarser than the rounding of a unit conversion
_LATTICE_OFFSETS = 0.381966, 0.881966  # irrational, so that no regular grid lies on cell boundaries
_COINCIDENCE_TOLERANCE = 0.01  # of the spacing of evenly spread sites
_COPY_TOLERANCE = 1e-6  # of the range of the values
_MAX_COPY_MISMATCH = 0.25  # true repeats differ at more than this fraction of the rate of arbitrary pairs
_RELATIVE_PRECISION = 1e-12  # smaller variation, relative to the magnitude of a column, is rounding


class Replicate(NamedTuple):
    """One realization of the field. Its values are ``offsets @ (1, *covariates) + scale * columns[-1]``."""

    points: Floats  # (axes, sites)
    columns: Floats  # (regressors + 1, sites): orthogonal regressors (zero if redundant), then the residuals
    weights: Floats  # (sites,)
    basis: Floats  # maps the coefficients of `columns[:-1]` to those of the intercept and the covariates
    offsets: Floats  # the ordinary least squares coefficients
    scale: float  # the root mean square of the residuals; at rounding level if `is_constant`
    rank: int
    is_constant: bool  # whether the regressors reproduce the values

    @property
    def site_count(self) -> int:
        return len(self.weights)


def hash_cells(points: Floats, resolution: float = _HASH_RESOLUTION, offset: float = _LATTICE_OFFSETS[0]) -> Integers:
    """Return an integer for each site's lattice cell. `resolution` is the cell's fraction of each axis's extent."""
    cells = _quantize_points(points, resolution, offset)
    return hash_rows(cells).astype(np.int64)


def _quantize_points(points: Floats, resolution: float, offset: float) -> Floats:
    extents = np.ptp(points, axis=1, keepdims=True)
    extents[extents <= _RELATIVE_PRECISION * np.abs(points).max(axis=1, keepdims=True)] = np.inf
    return np.floor((points - points.min(axis=1, keepdims=True)) / extents / resolution + offset)


def _count_pairs(is_run_start: np.ndarray) -> float:
    """Count the ordered pairs within the runs of a sorted array."""
    lengths = np.diff(np.flatnonzero(is_run_start), append=len(is_run_start))
    return float(lengths @ (lengths - 1))


def find_originals(points: Floats, values: Floats, dimension_count: int) -> Integers:
    """Return the rows that remain after repeated records are removed. `values` must be ascending.

    Copies would imply a zero nugget. They are distinguished from true repeats of discrete values by their frequency.
    """
    rows, tolerance = np.arange(len(values)), _COPY_TOLERANCE * np.ptp(values)
    resolution = _COINCIDENCE_TOLERANCE / len(values) ** (1 / dimension_count)
    tie_rate = _count_pairs(np.diff(values, prepend=-np.inf) > tolerance) / len(values) ** 2
    for offset in _LATTICE_OFFSETS:  # the second lattice joins the copies that a cell boundary separates
        cells = hash_cells(points[:, rows], resolution, offset)
        order = np.argsort(cells, kind="stable")
        is_new_cell = np.diff(cells[order], prepend=-1) != 0
        is_original = is_new_cell | (np.diff(values[rows[order]], prepend=-np.inf) > tolerance)
        pair_count = _count_pairs(is_new_cell)
        has_copies = pair_count - _count_pairs(is_original) < _MAX_COPY_MISMATCH * (1 - tie_rate) * pair_count
        if not has_copies and len(rows) == len(values):
            break
        rows = np.sort(rows[order[is_original]])
    return rows


def has_coincident_sites(points: Floats, dimension_count: int) -> bool:
    """Return whether more sites all but coincide than a few among random ones would, as they do if copied."""
    cells = np.sort(hash_cells(points, _COINCIDENCE_TOLERANCE / points.shape[1] ** (1 / dimension_count)))
    return int(np.count_nonzero(np.diff(cells) == 0)) > 2 * _COINCIDENCE_TOLERANCE**dimension_count * len(cells)


def compute_random_keys(points: Floats) -> np.ndarray:
    """Return a hash of each site that depends on neither the units nor the order of the axes."""
    cells = _quantize_points(points, _HASH_RESOLUTION, _LATTICE_OFFSETS[0])
    return hash_rows([hash_rows([cells]).sum(axis=0) >> np.uint64(8), 0])


def _order_randomly(points: Floats, tie_breakers: Floats) -> Integers:
    """Return a permutation that depends on the sites, and on `tie_breakers` only at a repeated site."""
    keys = compute_random_keys(points)
    order = np.argsort(keys)
    if np.diff(keys[order]).all():
        return order
    order = np.lexsort([*tie_breakers, keys])
    sorted_keys = keys[order]
    occurrences = np.arange(len(keys)) - np.searchsorted(sorted_keys, sorted_keys)
    return order[np.argsort(np.where(occurrences, hash_rows([sorted_keys, occurrences]), sorted_keys), kind="stable")]


def _orthogonalize_regressors(covariates: Floats) -> tuple[Floats, Floats]:
    """Return regressors of unit mean square that span a constant and `covariates`, and their `Replicate.basis`."""
    if not len(covariates):
        return np.ones((1, covariates.shape[1])), np.ones((1, 1))
    means, deviations = covariates.mean(axis=1), covariates.std(axis=1)
    deviations[deviations <= _RELATIVE_PRECISION * np.abs(means)] = np.inf
    standardized = (covariates - means[:, None]) / deviations[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(standardized @ standardized.T / covariates.shape[1])
    rotation = eigenvectors / np.sqrt(np.where(eigenvalues > _RELATIVE_PRECISION, eigenvalues, np.inf))
    basis = np.eye(1 + len(covariates))
    basis[1:, 1:] = rotation / deviations[:, None]
    basis[0, 1:] = -means @ basis[1:, 1:]
    return np.vstack([np.ones(covariates.shape[1]), rotation.T @ standardized]), basis


def extract_replicate(table: Table, slice_index: int, group_index: int, is_sphere: bool) -> Replicate | None:
    """Return the replicate of one slice and group of an in-memory `table`, or None if it has no valid row."""
    shape = table.shape
    columns = (*table.coordinates, *table.covariates, *(table.weights or (np.ones(1),)), table.values[0])
    data = np.array([np.broadcast_to(column, shape)[slice_index, group_index] for column in columns], float)
    data = data.compress(np.isfinite(data).all(axis=0) & (data[-2] > 0), axis=1)
    if not data.size:
        return None
    axis_count = len(table.coordinates)
    if has_coincident_sites(data[:axis_count], axis_count - is_sphere):
        cells = _quantize_points(data[:axis_count], _HASH_RESOLUTION, _LATTICE_OFFSETS[0])
        data = data.take(np.lexsort([*data[axis_count:-1], hash_rows(cells), data[-1]]), axis=1)
        data = data.take(find_originals(data[:axis_count], data[-1], axis_count - is_sphere), axis=1)
    data = data.take(_order_randomly(data[:axis_count], data[axis_count:])[:_MAX_SITE_COUNT], axis=1)

    values, (regressors, basis) = data[-1], _orthogonalize_regressors(data[axis_count:-2])
    centered = values - values.mean()
    coefficients = regressors @ centered / len(values)
    residuals = centered - coefficients @ regressors
    coefficients[0] += values.mean()
    precision = _RELATIVE_PRECISION * (np.abs(values).max() or 1.0)
    scale, rank = float(max(residuals.std(), precision)), int(regressors.any(axis=1).sum())
    is_constant = bool(scale == precision) or len(values) <= rank
    standardized = np.vstack([regressors, residuals * (0.0 if is_constant else 1 / scale)])
    return Replicate(data[:axis_count], standardized, data[-2], basis, basis @ coefficients, scale, rank, is_constant)
