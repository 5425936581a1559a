"""Linear models at sites in several dimensions, averaged over the posterior of `fit_covariance`."""

import numpy as np

from xned.covariance.anisotropy import Plane
from xned.covariance.likelihood import LikelihoodResult, fit_covariance
from xned.covariance.posterior import Posterior, compute_posterior
from xned.covariance.slices import DEFAULT_TERM_COUNT, fit_slices_for_candidates
from xned.covariance.vecchia import build_terms, evaluate_likelihood
from xned.diagnostics.linear_model.averaging import MIN_DEGREES_OF_FREEDOM, Inference, average_models, sweep_products
from xned.diagnostics.linear_model.series import LeastSquares
from xned.engine.compiling import Floats
from xned.engine.likelihood.linear_forms import compute_form_covariance
from xned.engine.metric import Metric
from xned.engine.table import Table
from xned.engine.threads import run_jobs

MODEL_DESCRIPTION = "Matérn and long-memory covariances with panel components, averaged by restricted likelihood"
MAX_FITTED_ROWS = 1 << 16  # a random subset of this size still resolves short lags

_TERM_COUNT, _NODE_COUNT = 1500, 32  # the uncertainty of the longest range dominates, and more would not reduce it
_MAX_SUMMED_ROWS = 2048  # the double sum over a random subset of this size is within a few percent


def _compute_form_variances(
    result: LikelihoodResult, posterior: Posterior, points: Floats, forms: Floats, sampling_fraction: float
) -> tuple[Floats, float]:
    """Return the variance of each (form, node), and its degrees of freedom. `points` must be in random order.

    The forms are averages, which are extrapolated to a sample of which these rows are `sampling_fraction`.
    """
    (replicate,), projection = result.replicates, result.structure.candidate.domain.projection
    terms = build_terms([replicate], result.structure.search, projection, _TERM_COUNT)
    subset, squares = forms[:, :_MAX_SUMMED_ROWS], np.vecdot(forms, forms)
    projected = projection @ (points[:, :_MAX_SUMMED_ROWS] - points[:, :1])
    variances = []
    for candidate in posterior.candidates:
        model = candidate.build_quadratic_model()
        sums = compute_form_covariance(projected, np.ones(subset.shape[1]), subset, model).diagonal()
        pair_sums = (sums - np.vecdot(subset, subset)) * (forms.shape[1] / subset.shape[1]) ** 2
        if subset.shape != forms.shape:  # sampling noise must not cancel the diagonal
            pair_sums = np.maximum(pair_sums, 0.0)
        variance = replicate.scale**2 * evaluate_likelihood(terms, model).residual_sums / terms.degrees_of_freedom
        variances.append(variance * (sampling_fraction * squares + pair_sums))
    return np.transpose(variances), float(terms.degrees_of_freedom[0])


def _fit_rows(rows: Floats, metric: Metric, plane: Plane | None, method: LeastSquares, fraction: float) -> Floats:
    """Return the fields of `Inference` for `rows`: the coordinates, the covariates, the values and the weights."""
    row_count, axis_count = rows.shape[1], len(metric.scale)
    rows, row_indices, all_weights = *np.unique(rows[:-1], axis=1, return_inverse=True), rows[-1]
    order = np.random.default_rng(0).permutation(rows.shape[1])
    rows, weights = rows[:, order], np.bincount(row_indices.ravel(), all_weights)[order]
    origins = rows[axis_count:, 0]
    columns = np.vstack([np.ones(len(weights)), rows[axis_count:] - origins[:, None]])
    products = (columns * weights) @ columns.T
    is_determined = sweep_products(products) > 0
    contrasts = np.eye(len(origins))
    contrasts[0, 1:] = -origins[:-1]
    estimate = contrasts @ products[:-1, -1] + np.eye(len(origins))[0] * origins[-1]
    forms = -contrasts @ products[:-1, :-1] @ columns[:-1] * weights
    residual_count = len(weights) - is_determined.sum()
    has_covariates = len(origins) > 1
    if residual_count < (MIN_DEGREES_OF_FREEDOM if has_covariates else 1) or (has_covariates and not columns[-1].any()):
        return np.full((len(Inference._fields), len(origins)), np.nan)

    fitted = rows[:, None, None, :MAX_FITTED_ROWS]
    table = Table(tuple(fitted[:axis_count]), tuple(fitted[axis_count:-1]), (fitted[-1],))
    result = fit_covariance(
        table, metric, plane=plane, with_independence=True, with_long_memory=True, term_count=_TERM_COUNT
    )
    variance, degrees_of_freedom = np.zeros(len(origins)), np.full(len(origins), float(residual_count))
    if result.replicates:  # otherwise the regressors reproduce the values
        posterior = compute_posterior(result, _NODE_COUNT)
        log_weights = np.log(posterior.weights)[:, None]
        variances, count = _compute_form_variances(result, posterior, rows[:axis_count], forms, fraction)
        _, variance, degrees_of_freedom = (
            a[..., 0] for a in average_models(log_weights, 0, variances[..., None], count)
        )
        if not method.is_ordinary:
            nodes = fit_slices_for_candidates(table, result.structure, posterior.candidates)
            estimates = np.transpose([node.coefficients[0] for node in nodes], (2, 0, 1))
            variances = np.transpose([node.coefficient_covariance[0].diagonal(0, 1, 2) for node in nodes], (2, 0, 1))
            generalized = np.array(average_models(log_weights, estimates, variances, count))[..., 0]
            # That estimate uses a subset of a large sample, so least squares on every row may be more precise.
            is_better = (len(weights) <= DEFAULT_TERM_COUNT) | (generalized[1] < variance)
            estimate, variance, degrees_of_freedom = np.where(
                is_better, generalized, [estimate, variance, degrees_of_freedom]
            )
    ordinary_variance = -np.vecdot(contrasts @ products[:-1, :-1], contrasts) * products[-1, -1] / residual_count
    inflation = variance / np.where(ordinary_variance > 0, ordinary_variance, np.nan) * row_count / len(weights)
    return np.where(
        is_determined, [estimate, variance, degrees_of_freedom, inflation, 0 * variance + row_count], np.nan
    )


def fit_sites(
    table: Table, metric: Metric, plane: Plane | None, method: LeastSquares, sampling_fraction: float = 1.0
) -> Floats:
    """Return the fields of `Inference` as (fields * coefficients, slices, groups). Each slice has its own model."""
    columns = *table.coordinates, *table.covariates, table.values[0], *(table.weights or (np.ones(1),))
    coefficient_count = 1 if method.is_last_only else 1 + len(table.covariates)
    out = np.full((*table.shape[:2], len(Inference._fields), coefficient_count), np.nan)

    def process_slice(index: tuple[int, ...]) -> None:
        rows = np.array([np.broadcast_to(column, table.shape)[index] for column in columns], float)
        rows = rows[:, np.isfinite(rows).all(axis=0) & (rows[-1] > 0)]
        if rows.size and np.ptp(rows[: len(metric.scale)], axis=1).any():
            out[index] = _fit_rows(rows, metric, plane, method, sampling_fraction)[:, -coefficient_count:]

    run_jobs(process_slice, list(np.ndindex(table.shape[:2])), "xned")
    return np.moveaxis(out.reshape(*table.shape[:2], -1), -1, 0)
