"""Simple kriging on neighborhoods, for a packet of targets at a time: each lane factorises its own small system."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xned.engine.compiling import (
    Floats,
    Integers,
    allocate_aligned,
    as_readonly_floats,
    compile_inline,
    compile_variants,
)
from xned.engine.covariance import EXPONENTIAL, MATERN, SPHERICAL, PackedCovariance, evaluate_correlation
from xned.engine.kriging.dense import JITTER
from xned.engine.kriging.neighborhoods import PADDING_VARIANCE, Neighborhoods
from xned.engine.lanes import WIDTH, Lanes, load, maximum, splat, sqrt, store, where
from xned.engine.threads import raise_if_cancelled

_OPERATION_BUDGET = 1 << 25  # about 0.1 s, after which the loop returns so that an interrupt can be raised
_SOLUTION, _TAPER, _NUGGETS, _GATHERED = range(4)  # rows of the workspace's vectors


class _Workspace(NamedTuple):
    matrix: Floats  # (capacity, capacity, WIDTH)
    positions: Floats  # (components, capacity, axes, WIDTH): offsets from the target, in ranges
    vectors: Floats  # (4, capacity, WIDTH)


@compile_inline
def _compute_dot(array: Floats, a: int, b: int, size: int) -> Lanes:
    total = splat(0.0)
    for i in range(size):
        total += load(array, (a, i)) * load(array, (b, i))
    return total


@compile_inline
def _gather_sites(column: Floats, sites: Integers, size: int, out: Floats) -> None:
    for i in range(size):
        for j in range(WIDTH):
            out[i, j] = column[np.uint64(sites[i, j])]


@compile_inline
def _factorise_column(matrix: Floats, j: int, size: int) -> None:
    """Cholesky's factor goes below the diagonal and mirrored above it, with reciprocals on it."""
    inverse = 1.0 / sqrt(maximum(load(matrix, (j, j)) - _compute_dot(matrix, j, j, j), JITTER))
    store(matrix, (j, j), inverse)
    for i in range(j + 1, size):
        entry = (load(matrix, (i, j)) - _compute_dot(matrix, i, j, j)) * inverse
        store(matrix, (i, j), entry)
        store(matrix, (j, i), entry)


@compile_inline
def _solve_triangular(matrix: Floats, vectors: Floats, row: int, size: int, is_forward: bool) -> None:
    """Solve in place with the factor, or with its transpose."""
    for step in range(size):
        j = step if is_forward else size - 1 - step
        entry = load(vectors, (row, j)) * load(matrix, (j, j))
        store(vectors, (row, j), entry)
        for i in range(j + 1 if is_forward else 0, size if is_forward else j):
            store(vectors, (row, i), load(vectors, (row, i)) - entry * load(matrix, (j, i)))


@compile_inline
def _compute_roughness(correlation: Lanes, family: int, shape: float) -> Lanes:
    """Return the order of the variance that no polynomial explains over a lag of this `correlation`.

    It is the unit of the taper. The semivariance of a smooth field would be so large as to discard tapered sites.
    """
    semivariance = maximum(1.0 - correlation, 0.0)
    if family in (EXPONENTIAL, SPHERICAL) or (family == MATERN and shape < 1):
        return semivariance
    roughness = semivariance * sqrt(semivariance)
    return roughness if family == MATERN and shape < 2 else roughness * semivariance


@compile_inline
def _fill_covariances(
    matrix: Floats, positions: Floats, size: int, axis_count: int, family: int, shape: float, sill: float, adds: bool
) -> None:
    """Store one component's covariances below the diagonal, or with `adds` add them to those there."""
    for i in range(size):
        for j in range(i):
            lag2 = splat(0.0)
            for axis in range(axis_count):
                difference = load(positions, (i, axis)) - load(positions, (j, axis))
                lag2 += difference * difference
            covariance = sill * evaluate_correlation(lag2, family, shape)
            store(matrix, (i, j), load(matrix, (i, j)) + covariance if adds else covariance)


@compile_variants
def _build_kriging_loop(axis_count: int) -> Callable[..., tuple[int, int]]:
    def run_loop(
        points: Floats,
        design: Floats,
        values: Floats,
        counts: Floats,
        targets: Floats,
        groups: Integers,
        neighborhoods: Neighborhoods,
        model: PackedCovariance,
        workspace: _Workspace,
        estimates: Floats,
        summaries: Floats,
        system: int,
        column: int,
    ) -> tuple[int, int]:
        """Solve from this `system` and `column` of its factor on, and return those at which to resume.

        A packet has as many systems as `model` has slices: one for all, or one for each.
        """
        matrix, positions, vectors = workspace
        model_count, operation_count = len(model.nuggets), 0
        while system < model_count * len(groups) and operation_count < _OPERATION_BUDGET:
            slice_index, packet = system // len(groups), system % len(groups)
            pattern, group = min(slice_index, len(neighborhoods.sizes) - 1), groups[packet]
            sites, taper = neighborhoods.sites[pattern, packet], neighborhoods.taper_variances[pattern, packet]
            size, nugget = neighborhoods.sizes[pattern, packet], model.nuggets[slice_index, group]

            if column == 0:
                total_sill = 0.0
                for i in range(size):
                    store(vectors, (_SOLUTION, i), 0.0)
                    store(vectors, (_TAPER, i), 0.0)
                for component in range(len(model.families)):
                    family, shape = int(model.families[component]), model.shapes[component]
                    sill, offsets = model.sills[component, slice_index, group], positions[component]
                    inverse_range = 1.0 / model.ranges[component, slice_index, group]
                    scaling_matrix = model.scaling_matrices[component]
                    total_sill += sill
                    for i in range(size):
                        for axis in range(axis_count):
                            store(offsets, (i, axis), 0.0)
                    for axis in range(axis_count):
                        _gather_sites(points[axis], sites, size, vectors[_GATHERED])
                        for i in range(size):
                            lag = (load(vectors, (_GATHERED, i)) - load(targets, (axis, packet))) * inverse_range
                            for row in range(axis_count):
                                store(offsets, (i, row), load(offsets, (i, row)) + lag * scaling_matrix[row, axis])
                    for i in range(size):
                        lag2 = splat(0.0)
                        for axis in range(axis_count):
                            lag2 += load(offsets, (i, axis)) * load(offsets, (i, axis))
                        correlation = evaluate_correlation(lag2, family, shape)
                        roughness = _compute_roughness(correlation, family, shape)
                        store(vectors, (_SOLUTION, i), load(vectors, (_SOLUTION, i)) + sill * correlation)
                        store(vectors, (_TAPER, i), load(vectors, (_TAPER, i)) + sill * roughness)
                    _fill_covariances(matrix, offsets, size, axis_count, family, shape, sill, component > 0)

                if len(counts):
                    _gather_sites(counts[slice_index], sites, size, vectors[_NUGGETS])
                for i in range(size):
                    site_nugget = nugget / load(vectors, (_NUGGETS, i)) if len(counts) else splat(nugget)
                    taper_variance = load(taper, (i,)) * (site_nugget + load(vectors, (_TAPER, i)) + JITTER)
                    store(vectors, (_TAPER, i), taper_variance)
                    store(matrix, (i, i), site_nugget + taper_variance + (total_sill + JITTER))
                operation_count += 4 * size * size

            while column < size:
                _factorise_column(matrix, column, size)
                column += 1
                operation_count += column * (size - column)
                if operation_count >= _OPERATION_BUDGET:
                    return system, column

            _solve_triangular(matrix, vectors, _SOLUTION, size, True)
            variance = 0.0 - _compute_dot(vectors, _SOLUTION, _SOLUTION, size)
            for component in range(len(model.families)):
                variance += model.sills[component, slice_index, group]
            _solve_triangular(matrix, vectors, _SOLUTION, size, False)
            for i in range(size):  # the taper shapes the weights, but is no real error
                variance -= load(vectors, (_SOLUTION, i)) * load(vectors, (_SOLUTION, i)) * load(vectors, (_TAPER, i))

            nan_if_empty = where(load(taper, (0,)) < PADDING_VARIANCE, 0.0, np.nan) if size else splat(np.nan)
            store(summaries, (slice_index, 0, packet), maximum(variance, 0.0))
            for term in range(len(design)):
                _gather_sites(design[term], sites, size, vectors[_GATHERED])
                store(summaries, (slice_index, 1 + term, packet), _compute_dot(vectors, _SOLUTION, _GATHERED, size))
            for out_slice in range(slice_index, slice_index + 1 if model_count > 1 else len(values)):
                _gather_sites(values[out_slice], sites, size, vectors[_GATHERED])
                store(estimates, (out_slice, packet), _compute_dot(vectors, _SOLUTION, _GATHERED, size) + nan_if_empty)
            system, column = system + 1, 0
        return system, column

    return run_loop


def solve_neighborhoods(
    points: Floats,
    design: Floats,
    values: Floats,
    counts: Floats,
    targets: Floats,
    groups: Integers,
    neighborhoods: Neighborhoods,
    model: PackedCovariance,
) -> tuple[Floats, Floats, Floats]:
    """Return the kriged `values`, their error variances, and the kriged rows of `design`.

    The arrays of `model` end in (slices, groups), and `counts` divides its nugget. The results are
    (slices, targets), (slices or 1, targets) and (slices or 1, terms, targets).
    """
    arrays = list(model[-3:])
    if len(neighborhoods.sizes) == 1 and all((array == array[..., :1, :]).all() for array in arrays):
        arrays = [array[..., :1, :] for array in arrays]
    model = PackedCovariance(*map(as_readonly_floats, (*model[:-3], *arrays)))
    capacity = int(neighborhoods.sizes.max(initial=0)) | 1  # an odd stride avoids cache conflicts
    workspace = _Workspace(
        allocate_aligned(capacity, capacity, WIDTH),
        allocate_aligned(len(model.families), capacity, len(points), WIDTH),
        allocate_aligned(4, capacity, WIDTH),
    )
    estimates = np.empty((len(values), len(groups), WIDTH))
    summaries = np.empty((len(model.nuggets), 1 + len(design), len(groups), WIDTH))
    inputs = *map(as_readonly_floats, (points, design, values, counts, targets)), groups, neighborhoods, model
    system = column = 0
    while system < len(model.nuggets) * len(groups):
        raise_if_cancelled()
        system, column = _build_kriging_loop(len(points))(*inputs, workspace, estimates, summaries, system, column)
    flat = summaries.reshape(*summaries.shape[:2], -1)
    return estimates.reshape(len(values), -1), flat[:, 0], flat[:, 1:]
