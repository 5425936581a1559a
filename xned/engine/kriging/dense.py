"""Universal kriging on all sites of a small sample, for many slices that share a covariance but not their gaps.

One solve for each slice gives dual weights, so that all estimates are one matrix product.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas, lapack

from xned.engine.compiling import Floats, Integers, as_readonly_floats, compile_variants
from xned.engine.covariance import PackedCovariance, evaluate_correlation
from xned.engine.lanes import WIDTH, load, splat, store
from xned.engine.table import group_equal_arrays
from xned.engine.threads import raise_if_cancelled

JITTER = 1e-13  # keeps a system definite where sites all but coincide

_MIN_DOWNDATE_PIVOT = 1e-5  # below this conditional variance, an explicit inverse loses too many digits
_RANK_TOLERANCE = 1e-11  # of normal equations with a unit diagonal


@compile_variants
def _build_covariance_loop(axis_count: int) -> Callable[..., None]:
    def add_covariances(sites: Floats, targets: Floats, family: int, shape: float, sill: float, out: Floats) -> None:
        for site in range(len(out)):
            for packet in range(out.shape[1]):
                lag2 = splat(0.0)
                for axis in range(axis_count):
                    lag = load(targets, (axis, packet)) - sites[axis, site]
                    lag2 += lag * lag
                store(out, (site, packet), load(out, (site, packet)) + sill * evaluate_correlation(lag2, family, shape))

    return add_covariances


def compute_covariances(model: PackedCovariance, sites: Floats, targets: Floats) -> Floats:
    """Return (sites, targets) without the nugget. The points are (axes, ...), and `model` is that of one slice."""
    (axis_count, target_count), origin = targets.shape, sites[:, :1]
    padded = np.zeros((axis_count, -(-target_count // WIDTH) * WIDTH))
    padded[:, :target_count] = targets - origin
    out = np.zeros((sites.shape[1], padded.shape[1] // WIDTH, WIDTH))
    for family, shape, matrix, sill, length in zip(*model[:-1], strict=True):
        scaled_sites = as_readonly_floats(matrix / length @ (sites - origin))
        scaled_targets = as_readonly_floats(matrix / length @ padded).reshape(axis_count, -1, WIDTH)
        _build_covariance_loop(axis_count)(scaled_sites, scaled_targets, int(family), float(shape), float(sill), out)
    return out.reshape(len(out), -1)[:, :target_count]


def _factorize_matrix(matrix: Floats) -> Floats:
    """Return the lower Cholesky factor. Where rounding leaves `matrix` indefinite, its diagonal is inflated."""
    factor, info = lapack.dpotrf(matrix.T, lower=1)
    inflation = 10 * JITTER
    while info and inflation < 1:
        factor, info = lapack.dpotrf(matrix + inflation * np.diag(np.abs(matrix.diagonal())), lower=1)
        inflation *= 10
    return factor


def _invert_factor(factor: Floats) -> Floats:
    lower = lapack.dpotri(factor, lower=1)[0]
    return lower + np.tril(lower, -1).T


def _whiten_columns(factor: Floats, columns: Floats) -> Floats:
    return blas.dtrsm(1.0, factor, columns.T, side=1, lower=1, trans_a=1).T


class MaskedPrecision:
    """The inverse of a covariance matrix restricted to each slice's valid sites.

    With many patterns of few gaps, each is a low-rank downdate of one inverse of the whole matrix.
    """

    def __init__(self, matrix: Floats, is_valid: NDArray[np.bool_]) -> None:
        self.matrix, self.is_valid, self.patterns = matrix, is_valid, group_equal_arrays(is_valid)
        self._inverse: Floats | None = None
        self._pivots, self._log_determinant = np.ones(is_valid.shape), 0.0
        if len(self.patterns) > 3 and is_valid.mean() > 0.5:
            factor = _factorize_matrix(matrix)
            if factor.diagonal().min() ** 2 > _MIN_DOWNDATE_PIVOT:
                self._inverse, self._log_determinant = _invert_factor(factor), 2 * np.log(factor.diagonal()).sum()

    @property
    def log_determinants(self) -> Floats:
        """Of each slice's covariance matrix, once `solve_systems` has been called."""
        return self._log_determinant + 2 * np.log(self._pivots).sum(axis=1)

    def _factorize_patterns(self) -> Iterator[tuple[Integers, Integers, Floats]]:
        """Yield each pattern's slices, and its valid sites or, for a downdate, its gaps, with their factor."""
        matrix, masks = (self.matrix, self.is_valid) if self._inverse is None else (self._inverse, ~self.is_valid)
        for slices in self.patterns:
            raise_if_cancelled()
            if len(sites := masks[slices[0]].nonzero()[0]):
                yield slices, sites, _factorize_matrix(matrix.take(sites, 0).take(sites, 1))

    def _multiply_by_inverse(self, vectors: Floats) -> Floats:
        assert self._inverse is not None
        return (vectors.reshape(-1, vectors.shape[-1]) @ self._inverse).reshape(vectors.shape)

    def solve_systems(self, vectors: Floats) -> Floats:
        """Apply each slice's precision to its `vectors`, of shape (columns, slices, sites), which are zero in gaps."""
        source, solved = (
            vectors if self._inverse is None else self._multiply_by_inverse(vectors),
            np.zeros(vectors.shape),
        )
        for slices, sites, factor in self._factorize_patterns():
            key = slice(None), slices[:, None], sites
            solution = lapack.dpotrs(factor, source[key].reshape(-1, len(sites)).T, lower=1)[0]
            solved[key] = solution.T.reshape(len(vectors), len(slices), -1)
            self._pivots[slices, : len(sites)] = factor.diagonal()
        return solved if self._inverse is None else (source - self._multiply_by_inverse(solved)) * self.is_valid

    def compute_quadratic_forms(self, columns: Floats) -> Floats:
        """Return ``c @ precision @ c`` for each slice and each column c of `columns`, which is (sites, targets)."""
        source, out = (
            columns if self._inverse is None else self._inverse @ columns,
            np.zeros((len(self.is_valid), columns.shape[1])),
        )
        for slices, sites, factor in self._factorize_patterns():
            whitened = _whiten_columns(factor, source[sites])
            out[slices] = np.einsum("it,it->t", whitened, whitened)
        return out if self._inverse is None else np.einsum("it,it->t", columns, source) - out


class DualSolution(NamedTuple):
    """Generalized least squares in each slice. A design has a row of ones, and then one for each covariate."""

    coefficients: Floats  # (slices, terms)
    coefficient_covariance: Floats  # (slices, terms, terms)
    weights: Floats  # (slices, sites): the precision times the residuals
    design_weights: Floats  # (slices, terms, sites): the precision times the design


def _invert_normal_equations(normal_matrices: Floats, design: Floats, is_valid: NDArray[np.bool_]) -> Floats:
    """Return generalized inverses that give no slope to a covariate that is constant within a slice."""
    if len(design) == 1:
        return 1 / normal_matrices
    weights = is_valid / is_valid.sum(axis=1, keepdims=True)
    means, squares = weights @ design[1:].T, weights @ design[1:].T ** 2
    basis = np.tile(np.eye(len(design)), (len(means), 1, 1))
    basis[:, 1:, 0] = -means
    basis[:, 1:] *= (squares - means**2 > 1e-12 * squares)[..., None]
    diagonals = np.vecdot(basis @ normal_matrices, basis)
    basis /= np.sqrt(np.where(diagonals > 0, diagonals, np.inf))[..., None]
    return basis.mT @ np.linalg.pinv(basis @ normal_matrices @ basis.mT, _RANK_TOLERANCE, hermitian=True) @ basis


def solve_dual_system(precision: MaskedPrecision, design: Floats, values: Floats) -> DualSolution:
    """`design` is (terms, sites) and `values` is (slices, sites). Every slice has a valid site."""
    is_valid = precision.is_valid
    levels = np.mean(values, axis=1, keepdims=True, where=is_valid)
    centered = np.where(is_valid, values - levels, 0.0)
    solved = precision.solve_systems(np.concatenate([centered[None], design[:, None] * is_valid]))
    design_weights = solved[1:].transpose(1, 0, 2)
    covariance = _invert_normal_equations(design_weights @ design.T, design, is_valid)
    coefficients = np.matvec(covariance, solved[0] @ design.T)
    weights = solved[0] - np.vecmat(coefficients, design_weights)
    coefficients[:, :1] += levels
    return DualSolution(coefficients, covariance, weights, design_weights)


def compute_mean_variances(coefficient_covariance: Floats, offsets: Floats) -> Floats:
    """Return the variance that the coefficients add, for `offsets` (slices, terms, targets) of the design."""
    return np.einsum(
        "sat,sat->st",
        coefficient_covariance @ offsets if offsets.shape[1] > 1 else coefficient_covariance * offsets,
        offsets,
    )


def compute_field_variances(
    precision: MaskedPrecision, solution: DualSolution, covariances: Floats, target_design: Floats, sill: float
) -> Floats:
    """Return the variance of the field's error, as (slices, targets). `covariances` is (sites, targets)."""
    weights = solution.design_weights
    offsets = target_design - (weights.reshape(-1, len(covariances)) @ covariances).reshape(*weights.shape[:2], -1)
    mean_variances = compute_mean_variances(solution.coefficient_covariance, offsets)
    return sill - precision.compute_quadratic_forms(covariances) + mean_variances


def compute_leave_out_changes(
    precision: MaskedPrecision,
    solution: DualSolution,
    covariances: Floats,
    target_design: Floats,
    site_folds: Floats,
    target_folds: Floats,
) -> Floats:
    """Return what removing each target's fold adds to its estimate and its variance, as (2, slices, targets).

    This is the block form of Dubrule's (1983) identity. The result is NaN where no site remains.
    """
    out = np.empty((2, len(solution.weights), len(target_folds)))
    for slices in precision.patterns:
        raise_if_cancelled()
        sites = np.flatnonzero(precision.is_valid[slices[0]])
        inverse = _invert_factor(_factorize_matrix(precision.matrix[np.ix_(sites, sites)]))
        design_weights, folds = solution.design_weights[slices[0]][:, sites], site_folds[sites, None]
        mean_weights = design_weights.T @ solution.coefficient_covariance[slices[0]]
        projection, is_removed = inverse - mean_weights @ design_weights, folds == target_folds
        weights = (projection @ covariances[sites] + mean_weights @ target_design) * is_removed
        factor = _factorize_matrix(projection * (folds == folds.T) + np.diag(10 * JITTER * inverse.diagonal()))
        whitened = _whiten_columns(factor, weights)
        out[0, slices] = -_whiten_columns(factor, solution.weights[np.ix_(slices, sites)].T).T @ whitened
        out[1, slices] = np.einsum("it,it->t", whitened, whitened)
        out[:, slices[:, None], is_removed.all(axis=0)] = np.nan
    return out
