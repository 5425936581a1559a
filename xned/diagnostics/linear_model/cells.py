"""The variance of a spatial mean, by restricted likelihood on the means of a few cells of equal weight.

Cell means keep the long wavelengths of every row, however weak, and are sums that stream from disk. Slices with the
same sites share the factorized models, so that a cube's thousands of maps cost little more than one.
"""

import numpy as np
from scipy import special

from xned.diagnostics.linear_model.averaging import average_models, compute_restricted_likelihood, sweep_products
from xned.diagnostics.linear_model.partition import COORDINATE_SUMS, COUNT, WW, WWZ, WWZZ, WZ, W
from xned.engine.compiling import Floats, Integers
from xned.engine.table import group_equal_arrays
from xned.engine.threads import run_jobs, split_range

MODEL_DESCRIPTION = "a nugget plus Matérn or long-memory covariance, averaged by restricted likelihood"

_RANGES = 2.0 ** np.arange(-6, 2)  # in root-mean-square distances of the sites from their center
_GAUSSIAN_WIDTHS = 2.0 ** np.arange(-9, 7)
_MATERN_SMOOTHNESS = (0.5, 6.0)  # exponential, and nearly Gaussian. The third family is Cauchy's, of power 1
_SILL_FRACTIONS = np.array([0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 0.999])[:, None]

# The prior, calibrated by simulation for a coverage of 92% under long memory, which few cells cannot rule out.
_FAMILY_PRIOR = np.array([1.0, 0.15, 0.5])[:, None, None]
_RANGE_PRIOR = _RANGES[:, None] ** np.array([-0.15, -0.15, -0.7])[:, None, None]
_INDEPENDENCE_ODDS = 4.0  # per unit of the log ratio of the variances between and within cells

_SLICES_PER_BATCH = 512  # bounds the memory for (models, slices)


def _compute_mixture_weights() -> Floats:
    """Return (models, widths). Matérn and Cauchy correlations are gamma mixtures of Gaussian ones."""
    ratios = (_GAUSSIAN_WIDTHS / _RANGES[:, None]) ** 2
    matern = [(ratios * shape / 2) ** shape * np.exp(-ratios * shape / 2) for shape in _MATERN_SMOOTHNESS]
    mixtures = np.concatenate([*matern, ratios**-0.5 * np.exp(-1 / ratios)])
    return mixtures / mixtures.sum(axis=1, keepdims=True)


def _compute_cell_correlations(site_sums: Floats, scale: Floats) -> Floats:
    """Return the mean correlations as (models, cells, cells), with each cell's sites as a Gaussian density."""
    centers, squares = np.split(site_sums[COORDINATE_SUMS:] / site_sums[W], 2)
    variances = np.maximum(squares - centers**2, 0) * scale[:, None] ** 2
    centers = (centers - np.average(centers, 1, site_sums[W], keepdims=True)) * scale[:, None]
    total_variance = np.average((centers**2 + variances).sum(axis=0), weights=site_sums[W])
    squared_widths = total_variance * _GAUSSIAN_WIDTHS[:, None, None] ** 2
    exponent, normalization = 0.0, 1.0
    for center, variance in zip(centers, variances, strict=True):
        convolved = squared_widths + 2 * (variance[:, None] + variance)
        exponent = exponent + (center[:, None] - center) ** 2 / convolved
        normalization = normalization * squared_widths / convolved
    return np.tensordot(_compute_mixture_weights(), np.exp(-np.minimum(exponent, 100)) * np.sqrt(normalization), 1)


class _ModelGrid:
    """The factorized models of slices with identical cells. Cell means are divided by their nugget's deviation."""

    def __init__(self, site_sums: Floats, scale: Floats) -> None:
        self.deviations = np.sqrt(site_sums[WW]) / site_sums[W]
        correlations = _compute_cell_correlations(site_sums, scale) / np.outer(self.deviations, self.deviations)
        eigenvalues, self.vectors = np.linalg.eigh(correlations)
        eigenvalues = (eigenvalues / eigenvalues.mean(axis=1, keepdims=True)).clip(0)
        self.spectra = 1 - _SILL_FRACTIONS + _SILL_FRACTIONS * eigenvalues[:, None]  # (models, fractions, cells)
        self.form = site_sums[W] / site_sums[W].sum() * self.deviations
        self.form_variances = np.matvec(self.spectra, (self.form @ self.vectors) ** 2).reshape(-1, 1)
        prior = _FAMILY_PRIOR * _RANGE_PRIOR / _RANGE_PRIOR.sum(axis=1, keepdims=True) / len(_SILL_FRACTIONS)
        self.log_prior = np.log(prior.repeat(len(_SILL_FRACTIONS))[:, None])

    def evaluate_models(self, means: Floats) -> tuple[Floats, Floats]:
        """Return the log posterior weight and the variance of the mean, as (models, slices)."""
        columns = np.broadcast_arrays(
            ((1 / self.deviations) @ self.vectors)[..., None], self.vectors.mT @ (means / self.deviations).T
        )
        products = np.array([[(1 / self.spectra) @ (a * b) for a in columns] for b in columns])
        products, count = products.reshape(2, 2, -1, len(means)), len(self.deviations) - 1
        pivots, log_determinants = sweep_products(products), np.log(self.spectra).sum(axis=-1).reshape(-1, 1)
        log_likelihood = compute_restricted_likelihood(log_determinants, pivots, products[-1, -1], count)
        return self.log_prior + log_likelihood, self.form_variances * products[-1, -1] / count


def _evaluate_independence(sums: Floats, means: Floats, grid: _ModelGrid) -> tuple[Floats, Floats, float]:
    """Return the log posterior weight of independence, and its variance of the mean and degrees of freedom."""
    site_sums, precisions, count = sums[0], grid.deviations**-2, means.shape[1] - 1
    between = np.maximum((means - np.average(means, 1, precisions, keepdims=True)) ** 2 @ precisions, 1e-150)
    log_weight = compute_restricted_likelihood(np.zeros(1), np.full((1, 1), precisions.sum()), between, count)
    # Only independence ties the variance between cells to that within them, so it gains the density of their ratio.
    effective_size = site_sums[W].sum() ** 2 / site_sums[WW].sum()
    within_weight = (site_sums[WW] - site_sums[WW] ** 2 / site_sums[W] ** 2).sum()
    a, b = count / 2, effective_size * within_weight / site_sums[WW].sum() / 2
    if b > 0.25:
        within = (sums[:, WWZZ] - 2 * means * sums[:, WWZ] + means**2 * site_sums[WW]).sum(axis=1) / within_weight
        ratio = between / (2 * b * np.maximum(within, 1e-150))
        log_weight += a * np.log(ratio) - (a + b) * np.log1p(ratio) - special.betaln(a, b) + np.log(_INDEPENDENCE_ODDS)
    variance = sums[:, WWZZ].sum(axis=1) / site_sums[W].sum() ** 2 / max(1 - 1 / effective_size, 1e-12)
    return log_weight, variance, max(effective_size - 1, 1.0)


def estimate_mean_variance(sums: Floats, scale: Floats) -> Floats:
    """Return the variance and its degrees of freedom, as (2, slices, groups), from the cell sums of centered values."""
    flat = sums.reshape(-1, *sums.shape[2:])
    has_cells, magnitudes = np.count_nonzero(flat[:, COUNT], axis=1) > 1, np.sqrt(flat[:, WWZZ].sum(axis=1))
    out = np.where(has_cells, [[0.0], [1.0]], np.nan)

    def process_pattern(indices: Integers) -> None:
        is_occupied = flat[indices[0], COUNT] > 0
        grid = _ModelGrid(flat[indices[0]][:, is_occupied], scale)
        for batch in (indices[span] for span in split_range(len(indices), _SLICES_PER_BATCH)):
            cell_sums, units = flat[batch][..., is_occupied], magnitudes[batch, None]
            cell_sums[:, [WZ, WWZ, WWZZ]] /= np.stack([units, units, units**2], axis=1)
            means = cell_sums[:, WZ] / cell_sums[:, W]
            log_weights, variances = grid.evaluate_models(means)
            log_weight, variance, count = _evaluate_independence(cell_sums, means, grid)
            counts = np.append(np.full(len(variances), is_occupied.sum() - 1), count)[:, None]
            _, variance, out[1, batch] = average_models(
                np.vstack([log_weights, log_weight]), 0.0, np.vstack([variances, variance]), counts
            )
            out[0, batch] = variance * magnitudes[batch] ** 2

    indices = np.flatnonzero(has_cells & (magnitudes > 0))
    site_sums = flat[indices][:, np.r_[:WZ, COORDINATE_SUMS : flat.shape[1]]]
    run_jobs(process_pattern, [indices[group] for group in group_equal_arrays(site_sums)], "xned")
    return out.reshape(2, *sums.shape[:2])
