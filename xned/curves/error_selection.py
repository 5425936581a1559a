"""Selecting the covariance model of the errors of a fit on curves, so that its limits allow for the model's error.

Residuals hardly constrain the correlation at long lags, which dominates the variance of a window's estimate. That
variance is therefore averaged over the posterior of the models. One model and the degrees of freedom of a Student
distribution then reproduce the limits of the mixture.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import optimize, special

from xned.covariance.candidate import Candidate
from xned.covariance.likelihood import LikelihoodResult
from xned.covariance.model import CovarianceModel
from xned.covariance.optimization import maximize_posterior
from xned.covariance.posterior import compute_posterior
from xned.covariance.slices import fit_slices_for_candidates
from xned.covariance.vecchia import evaluate_likelihood
from xned.diagnostics.likelihood_fit import rebuild_terms
from xned.engine.compiling import Floats
from xned.engine.covariance import CAUCHY

_PERSISTENT_POWERS = 0.3, 0.15, 0.07  # of Cauchy models, as 2 - 2 H: longer memory than `fit_covariance` tries
_MAX_ONSET = 2.0  # in spacings of the sites: the correlation length up to which such a model is fractional noise
_LONG_MEMORY_TOLERANCE = 0.5  # in log-likelihood, or one standard error: too short a memory is the costlier error
_NODE_COUNT = 32  # of the posterior
_MATCHED_PROBABILITY = 0.975  # the quantile at which the Student distribution equals the mixture
_MIN_DEGREES_OF_FREEDOM = 6  # the standard error is then within 20% of what the limits imply


def _add_persistent_models(result: LikelihoodResult) -> LikelihoodResult:
    """Add Cauchy models of `_PERSISTENT_POWERS`, and select the longest memory that fits about as well as the best."""
    selected = result.structure.candidate
    base = next((c for c in (selected, *result.alternatives) if c.specs and c.specs[0].family == CAUCHY), None)
    if base is None:
        return result
    terms, (first, *others) = rebuild_terms(result), base.specs
    copies = (replace(base, specs=(first._replace(shape=power), *others)) for power in _PERSISTENT_POWERS)
    optima = [maximize_posterior(terms, candidate) for candidate in (selected, *copies)]
    # With a long onset, such a model mimics any short memory, and differs only in a variance that no residual shows.
    max_log_lengths = np.log([_MAX_ONSET * group.spacing for group in base.domain.groups])
    optima[1:] = [o for o in optima[1:] if (o.candidate.component_parameters[0, 1:] <= max_log_lengths).all()]
    min_density = max(optimum.log_density for optimum in optima) - _LONG_MEMORY_TOLERANCE
    index = max(i for i, o in enumerate(optima) if not i or (selected.specs and o.log_density > min_density))
    rejected = [optimum.candidate for optimum in optima]
    best = rejected.pop(index)
    structure = result.structure._replace(candidate=best)
    return replace(result, structure=structure, alternatives=(*result.alternatives, *rejected))


def _estimate_error_variances(result: LikelihoodResult, candidates: Sequence[Candidate]) -> Floats:
    """Return the variance of one error under each candidate, up to a common factor."""
    terms = rebuild_terms(result)
    sums = [evaluate_likelihood(terms, candidate.build_quadratic_model()).residual_sums for candidate in candidates]
    return np.exp(np.log(sums).mean(axis=1))


def _compute_mixture_quantile(deviations: Floats, weights: Floats) -> float:
    def compute_excess(radius: float) -> float:
        return float(weights @ special.ndtr(radius / deviations)) - _MATCHED_PROBABILITY

    return optimize.brentq(compute_excess, 0.0, 4 * deviations.max(), xtol=1e-12 * deviations.max())


def select_error_model(
    result: LikelihoodResult, compute_window_variances: Callable[[Sequence[CovarianceModel]], Floats]
) -> tuple[CovarianceModel, Floats]:
    """Return the model and its degrees of freedom, as (slices, 1).

    `compute_window_variances` returns the variance of a typical window's estimate under each of some scalar models.
    """
    result = _add_persistent_models(result)
    posterior = compute_posterior(result, _NODE_COUNT)
    candidates = result.structure.candidate, *posterior.candidates
    variances = compute_window_variances([candidate.build_model() for candidate in candidates])
    index, reciprocal = 0, 0.0
    if result.replicates and (variances > 0).all():
        deviations = np.sqrt(variances * _estimate_error_variances(result, candidates))
        radii = _compute_mixture_quantile(deviations[1:], posterior.weights) / deviations
        is_adequate = radii <= special.stdtrit(_MIN_DEGREES_OF_FREEDOM, _MATCHED_PROBABILITY)
        index = 0 if is_adequate[0] else int(np.argmax(np.where(is_adequate, radii, 0.0)))
        if special.ndtr(radii[index]) > _MATCHED_PROBABILITY + 1e-6:
            reciprocal = 1 / special.stdtridf(_MATCHED_PROBABILITY, radii[index])
    (estimates,) = fit_slices_for_candidates(result.table, result.structure, [candidates[index]])
    return estimates.model, 1 / (reciprocal + 1 / estimates.degrees_of_freedom)
