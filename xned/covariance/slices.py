"""Each slice's variance and regression coefficients, under a structure that all slices share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, polygamma, wrightomega

from xned.covariance.candidate import Candidate
from xned.covariance.least_squares import LeastSquaresProblem
from xned.covariance.model import CovarianceModel
from xned.covariance.networks import estimate_network_slices
from xned.covariance.optimization import FINAL_TOLERANCE, evaluate_posterior, maximize_posterior
from xned.covariance.replicates import Replicate, extract_replicate
from xned.covariance.vecchia import Evaluation, NeighborSearch, Terms, build_terms, evaluate_likelihood
from xned.engine.compiling import Floats, Integers
from xned.engine.table import Table

DEFAULT_TERM_COUNT = 4000  # estimates a variance to about 2%

_MIN_ADAPTATION_GAIN = 7.0  # in log-likelihood: a test of a slice's range and nugget at the 0.1% level
_MIN_ADAPTATION_TERM_COUNT = 20  # with fewer, a slice always takes the shared range and nugget
_MIN_LOG_VARIANCE_DISPERSION = 0.05  # slices are never assumed to have exactly one variance
_PRIOR_LOG_VARIANCE_DISPERSION = 2.0  # counts as one further slice in the estimate of that dispersion


class VariancePrior(NamedTuple):
    """The normal distribution of the slices' log variances, from which a slice with few observations borrows."""

    mean: float  # NaN if no slice has a variance
    variance: float


class SharedStructure(NamedTuple):
    """What `fit_slices` needs of a fit. It is small, and can be pickled for dask."""

    candidate: Candidate
    search: NeighborSearch
    variance_prior: VariancePrior
    weight_scale: float  # the weight at which the nugget of `candidate` applies
    degrees_of_freedom: float  # residual degrees of freedom for each parameter of `candidate`
    is_adaptive: bool  # whether a slice may have its own range and nugget


@dataclass(frozen=True, eq=False)
class SliceEstimates:
    """Arrays with the leading shape (slices, groups), which are NaN where there is no valid observation."""

    model: CovarianceModel  # its nugget is that of an observation of weight one
    coefficients: Floats  # (..., 1 + covariates): the intercept and the slopes, by generalized least squares
    coefficient_covariance: Floats  # (..., 1 + covariates, 1 + covariates), if `model` is true
    degrees_of_freedom: Floats  # of the variance, if the correlations of `model` are true
    effective_degrees_of_freedom: Floats  # of a prediction's variance, with the correlations estimated too
    is_resolved: np.ndarray  # whether the correlation decays well within the sampled domain


def estimate_variance_prior(scales: Floats, terms: Terms, evaluation: Evaluation) -> VariancePrior:
    """Estimate the distribution of log variances by moments. `scales` are those of the replicates."""
    half_counts = terms.degrees_of_freedom / 2
    logarithms = 2 * np.log(scales) + np.log(evaluation.residual_sums / 2) - digamma(half_counts)
    sampling_variances = polygamma(1, half_counts)
    weights = 1 / (sampling_variances + _MIN_LOG_VARIANCE_DISPERSION)
    mean = np.average(logarithms, weights=weights)
    excess = max(np.average((logarithms - mean) ** 2 - sampling_variances, weights=weights), 0.0)
    dispersion = excess + _PRIOR_LOG_VARIANCE_DISPERSION / len(scales) + _MIN_LOG_VARIANCE_DISPERSION
    return VariancePrior(float(mean), float(dispersion))


def _shrink_variances(log_sums: Floats, counts: Integers, prior: VariancePrior) -> Floats:
    """Return the posterior modes of log variances, exponentiated, from the logarithms of residual sums of squares."""
    log_variances = prior.mean - counts * prior.variance / 2
    return np.exp(log_variances + wrightomega(log_sums + np.log(prior.variance / 2) - log_variances))


def _estimate_variance(replicate: Replicate, residual_sum: float, count: int, prior: VariancePrior) -> float:
    """`count` is the residual degrees of freedom."""
    if np.isnan(prior.mean):
        return replicate.scale**2 if count else np.nan
    if replicate.is_constant:
        return float(np.exp(prior.mean) * max(np.exp(-count * prior.variance / 2), (1 + count) ** -2))
    return float(_shrink_variances(2 * np.log(replicate.scale) + np.log(residual_sum), np.array(count), prior))


def _scale_model(model: CovarianceModel, variance: float, weight_scale: float) -> CovarianceModel:
    """Return `model` times `variance`, with its nugget converted from the weight `weight_scale` to weight one."""
    components = tuple(replace(component, sill=component.sill * variance) for component in model.components)
    return CovarianceModel(components, model.nugget * variance * weight_scale)


def _iterate_replicates(
    table: Table, is_sphere: bool, is_pending: np.ndarray, weight_scale: float
) -> Iterator[tuple[tuple[int, ...], Replicate]]:
    """Yield the index and the replicate of each slice and group that `is_pending` and has a valid observation."""
    for slice_index, group_index in np.argwhere(is_pending):
        if replicate := extract_replicate(table, slice_index, group_index, is_sphere):
            yield (slice_index, group_index), replicate._replace(weights=replicate.weights / weight_scale)


def _build_adaptation_directions(candidate: Candidate) -> Floats:
    """Return the directions that scale all sills against the nugget, and all ranges together."""
    is_sill = np.zeros_like(candidate.component_parameters)
    is_sill[:, 0] = 1
    return np.array([np.append([0.0, 0.0], rows) for rows in (is_sill, 1 - is_sill)])


def _adapt_to_slice(terms: Terms, candidate: Candidate) -> tuple[Floats, Evaluation]:
    """Return a slice's step along the adaptation directions, which is zero unless it clearly rejects `candidate`."""
    directions = _build_adaptation_directions(candidate)
    shared = evaluate_posterior(terms, candidate, directions)
    min_gain = _MIN_ADAPTATION_GAIN * shared.evaluation.dispersion
    if shared.gradient @ np.linalg.solve(shared.precision, shared.gradient) > min_gain / 2:
        required = shared.log_density + min_gain
        adapted = maximize_posterior(
            terms, candidate, FINAL_TOLERANCE, directions=directions, required_density=required
        )
        if adapted.log_density > required:
            return (adapted.candidate.parameters - candidate.parameters)[2:4], adapted.evaluation
    return np.zeros(2), shared.evaluation


def _allocate_estimates(model: CovarianceModel, table: Table) -> SliceEstimates:
    """Return missing estimates for `table`, with the ranges of the scalar `model`."""
    shape, regressor_count = table.shape[:2], 1 + len(table.covariates)
    model = _scale_model(model, np.nan, 1.0).map_slices(lambda value: np.full(shape, value))
    coefficients, covariances = (np.full((*shape, *[regressor_count] * rank), np.nan) for rank in (1, 2))
    conditional, effective = np.full((2, *shape), np.nan)
    return SliceEstimates(model, coefficients, covariances, conditional, effective, np.zeros(shape, bool))


def _store_model(destination: CovarianceModel, index: tuple[int | Integers, ...], model: CovarianceModel) -> None:
    destination.nugget[index] = model.nugget
    for arrays, component in zip(destination.components, model.components, strict=True):
        arrays.sill[index], arrays.range[index] = component.sill, component.range


def _store_network_slices(table: Table, structure: SharedStructure, result: SliceEstimates) -> None:
    """Fill `result` for the slices of small networks that keep the shared ranges and nugget."""
    candidate, prior = structure.candidate, structure.variance_prior
    directions = _build_adaptation_directions(candidate) if candidate.specs else np.empty((0, 2))
    for group in range(table.shape[1]):
        if network := estimate_network_slices(table, group, candidate, directions, _MIN_ADAPTATION_GAIN / 2):
            index, counts = (network.indices, group), network.degrees_of_freedom
            variances = _shrink_variances(np.log(network.residual_sums), counts, prior)
            _store_model(result.model, index, candidate.build_model().scale_variance(variances))
            result.coefficients[index] = network.coefficients
            result.coefficient_covariance[index] = network.coefficient_covariance * variances[:, None, None]
            result.degrees_of_freedom[index] = degrees_of_freedom = counts + 2 / prior.variance
            result.effective_degrees_of_freedom[index] = 1 / (1 / degrees_of_freedom + 1 / structure.degrees_of_freedom)
            result.is_resolved[index] = candidate.is_resolved


def fit_slices_for_candidates(
    table: Table, structure: SharedStructure, candidates: Sequence[Candidate], term_count: int = DEFAULT_TERM_COUNT
) -> list[SliceEstimates]:
    """Return what `fit_slices` would under each of `candidates`, such as the nodes of a posterior."""
    domain, prior = structure.candidate.domain, structure.variance_prior
    shared_model = structure.candidate.build_quadratic_model()
    unit_models = [candidate.build_model() for candidate in candidates]
    results = [_allocate_estimates(model, table) for model in unit_models]
    if structure.is_adaptive and list(candidates) == [structure.candidate]:
        _store_network_slices(table, structure, results[0])
    is_pending = np.isnan(results[0].degrees_of_freedom)
    for index, replicate in _iterate_replicates(table, domain.metric.sphere, is_pending, structure.weight_scale):
        problem = LeastSquaresProblem(replicate, structure.search, domain.projection, term_count)
        is_thinned = replicate.site_count > term_count
        terms = (
            build_terms([replicate], structure.search, domain.projection, term_count) if is_thinned else problem.terms
        )
        count, is_variable = int(terms.degrees_of_freedom[0]), not replicate.is_constant
        if structure.is_adaptive and structure.candidate.specs and is_variable and count >= _MIN_ADAPTATION_TERM_COUNT:
            step, reference = _adapt_to_slice(terms, structure.candidate)
        else:
            step, reference = np.zeros(2), evaluate_likelihood(terms, shared_model)
        # The prior describes the variances of several slices under the shared ranges and nugget.
        has_prior = not is_variable or (structure.is_adaptive and not step.any())
        residual_sum = reference.residual_sums[0]
        if has_prior:
            reference_variance = _estimate_variance(replicate, residual_sum, count, prior)
        else:
            reference_variance = replicate.scale**2 * residual_sum / count
        degrees_of_freedom = count + has_prior * 2 / prior.variance or np.nan
        # Satterthwaite's rule, where each estimated parameter is as uncertain as the variance.
        reciprocals = (1 + np.count_nonzero(step)) / degrees_of_freedom, 1 / structure.degrees_of_freedom

        for shared, unit_model, result in zip(candidates, unit_models, results, strict=True):
            candidate = shared.shift_parameters(step @ _build_adaptation_directions(shared)) if step.any() else shared
            quadratic_model = candidate.build_quadratic_model()
            evaluation = reference if shared is structure.candidate else evaluate_likelihood(terms, quadratic_model)
            variance = reference_variance * (evaluation.residual_sums[0] / residual_sum if is_variable else 1.0)
            model = candidate.build_model() if step.any() else unit_model
            _store_model(result.model, index, _scale_model(model, variance, structure.weight_scale))
            result.coefficients[index], result.coefficient_covariance[index] = problem.estimate_coefficients(
                quadratic_model, variance
            )
            result.degrees_of_freedom[index] = degrees_of_freedom
            result.effective_degrees_of_freedom[index] = 1 / sum(reciprocals)
            result.is_resolved[index] = candidate.is_resolved
    return results


def fit_slices(table: Table, structure: SharedStructure, term_count: int = DEFAULT_TERM_COUNT) -> SliceEstimates:
    """Estimate each slice and group of an in-memory `table`. No result depends on which others `table` holds."""
    return fit_slices_for_candidates(table, structure, [structure.candidate], term_count)[0]
