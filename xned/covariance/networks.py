"""The exact restricted likelihood of many slices on one small network of sites, evaluated together."""

from typing import NamedTuple

import numpy as np

from xned.covariance.candidate import Candidate
from xned.covariance.replicates import has_coincident_sites
from xned.engine.compiling import Floats, Integers
from xned.engine.kriging.dense import DualSolution, MaskedPrecision, compute_covariances, solve_dual_system
from xned.engine.table import Table

_MAX_SITE_COUNT = 500  # with more, Vecchia's approximation is faster
_MIN_RESIDUAL_COUNT = 5  # degrees of freedom; thinner slices are left to the general path
_MIN_RELATIVE_RESIDUAL = 1e-9  # of the values' magnitude; so are slices that the regression reproduces
_STEP, _MAX_STEP_COUNT = 0.7, 3.0  # of the central differences, and of the extrapolation from them


class NetworkEstimates(NamedTuple):
    """Of the slices at `indices`, under a model of variance one."""

    indices: Integers
    residual_sums: Floats  # of squared whitened residuals
    degrees_of_freedom: Integers
    coefficients: Floats
    coefficient_covariance: Floats


def _evaluate_slices(
    candidate: Candidate, points: Floats, design: Floats, values: Floats
) -> tuple[Floats, Floats, DualSolution]:
    """Return each slice's restricted log-likelihood, its sum of squared whitened residuals, and the solution."""
    model, is_valid = candidate.build_model().pack_parameters(), ~np.isnan(values)
    matrix = compute_covariances(model, points, points) + model.nuggets * np.eye(points.shape[1])
    precision = MaskedPrecision(matrix, is_valid)
    solution = solve_dual_system(precision, design, values)
    residuals = np.where(is_valid, values - solution.coefficients @ design, 0.0)
    residual_sums = np.maximum(np.vecdot(solution.weights, residuals), np.finfo(float).tiny)
    with np.errstate(invalid="ignore"):  # a slice of deficient rank is rejected afterwards
        deviance = precision.log_determinants - np.linalg.slogdet(solution.coefficient_covariance)[1]
    return -(deviance + (is_valid.sum(axis=1) - len(design)) * np.log(residual_sums)) / 2, residual_sums, solution


def estimate_network_slices(
    table: Table, group: int, candidate: Candidate, directions: Floats, max_gain: float
) -> NetworkEstimates | None:
    """Estimate the ordinary slices of `group`; None if its sites are many, weighted or repeated.

    A slice is omitted if a change of `candidate` along a row of `directions` would gain `max_gain` in likelihood.
    """
    if table.shape[2] > _MAX_SITE_COUNT or table.weights:
        return None
    columns = np.array([np.broadcast_to(c, table.shape)[0, group] for c in (*table.coordinates, *table.covariates)])
    is_located, axis_count = np.isfinite(columns).all(axis=0), len(table.coordinates)
    columns, values = columns[:, is_located].astype(float), table.values[0][:, group, is_located].astype(float)
    points, term_count = columns[:axis_count], 1 + len(table.covariates)
    counts = np.isfinite(values).sum(axis=1) - term_count
    indices = np.flatnonzero(counts >= _MIN_RESIDUAL_COUNT)
    if not len(indices) or has_coincident_sites(points, candidate.domain.metric.dimension_count):
        return None
    basis = np.eye(term_count)
    basis[1:, 0] = -columns[axis_count:, 0]
    design, values = basis @ np.vstack([np.ones(points.shape[1]), columns[axis_count:]]), values[indices]

    center, residual_sums, solution = _evaluate_slices(candidate, points, design, values)
    ranks = np.einsum("sab,sba->s", solution.coefficient_covariance, solution.design_weights @ design.T)
    is_ordinary = (ranks > term_count - 0.5) & (residual_sums**0.5 > _MIN_RELATIVE_RESIDUAL * np.nanmax(abs(values), 1))
    center = np.where(is_ordinary, center, np.nan)
    for direction in directions:
        lower, upper = (
            _evaluate_slices(candidate.shift_parameters(step * direction), points, design, values)[0] - center
            for step in (-_STEP, _STEP)
        )
        slopes, curvatures = np.abs(upper - lower) / 2, np.maximum(-upper - lower, 1e-9)
        steps = np.minimum(slopes / curvatures, _MAX_STEP_COUNT)
        is_ordinary &= steps * (slopes - curvatures * steps / 2) < max_gain
    coefficients, covariance = solution.coefficients @ basis, basis.T @ solution.coefficient_covariance @ basis
    arrays = indices, residual_sums, counts[indices], coefficients, covariance
    return NetworkEstimates(*(array[is_ordinary] for array in arrays))  # type: ignore[arg-type]
