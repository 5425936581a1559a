"""Weighted nodes that represent the posterior over covariance models, for limits that allow for their uncertainty."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax, stdtrit
from scipy.stats import qmc

from xned.covariance.candidate import Candidate
from xned.covariance.likelihood import LikelihoodResult
from xned.covariance.optimization import Optimum, maximize_posterior
from xned.covariance.selection import PARAMETER_PENALTY
from xned.covariance.vecchia import Terms, build_terms, evaluate_likelihood
from xned.engine.compiling import Floats

_MAX_SCORE_DEFICIT = 4.0  # a candidate further below the best has under 2% of its weight, and is omitted
_PROPOSAL_DEGREES_OF_FREEDOM = 4  # the posterior of a long range has a heavy tail
_PROPOSAL_SCALE = 1.2  # in standard deviations of the Laplace approximation
_MAX_PROPOSAL_DEVIATION = 2.5  # in logarithms of the parameters, along directions that the data do not constrain
_MIN_NODE_COUNT = 8  # of one candidate
_MIN_WEIGHT = 1e-4


class Posterior(NamedTuple):
    """Pass `candidates` to `fit_slices_for_candidates`, and mix its results with `weights`."""

    candidates: tuple[Candidate, ...]
    weights: Floats


def sample_parameters(terms: Terms, optimum: Optimum, node_count: int) -> tuple[list[Candidate], Floats]:
    """Return quasi-random importance samples about `optimum`, and their normalized weights."""
    directions = optimum.candidate.free_directions
    if not len(directions):
        return [optimum.candidate], np.ones(1)
    uniform = qmc.Halton(len(directions), rng=0).random(node_count)
    standardized = stdtrit(_PROPOSAL_DEGREES_OF_FREEDOM, np.clip(uniform, 0.002, 0.998))
    exponent = (_PROPOSAL_DEGREES_OF_FREEDOM + 1) / 2
    log_weights = exponent * np.log1p(standardized**2 / _PROPOSAL_DEGREES_OF_FREEDOM).sum(axis=1)
    eigenvalues, eigenvectors = np.linalg.eigh(optimum.precision)
    deviations = _PROPOSAL_SCALE / np.sqrt(np.maximum(eigenvalues, _MAX_PROPOSAL_DEVIATION**-2))
    steps = standardized @ (eigenvectors * deviations) @ eigenvectors.T @ directions
    nodes = [optimum.candidate.shift_parameters(step) for step in steps]
    for index, node in enumerate(nodes):
        log_likelihood = evaluate_likelihood(terms, node.build_quadratic_model()).log_likelihood
        log_weights[index] += log_likelihood - node.compute_penalty()[0]
    return nodes, softmax(log_weights)


def compute_posterior(result: LikelihoodResult, node_count: int = 64) -> Posterior:
    """Return about `node_count` nodes. Candidates are weighted by penalized likelihood, and sampled within."""
    structure = result.structure
    if not result.replicates:
        return Posterior((structure.candidate,), np.ones(1))
    terms = build_terms(result.replicates, structure.search, structure.candidate.domain.projection, result.term_count)
    terms = terms._replace(dispersion=result.dispersion)
    optima = [maximize_posterior(terms, structure.candidate)]
    required = optima[0].log_density - 3 * _MAX_SCORE_DEFICIT
    optima += [maximize_posterior(terms, candidate, required_density=required) for candidate in result.alternatives]
    scores = np.array([optimum.log_density - PARAMETER_PENALTY * len(optimum.gradient) for optimum in optima])
    probabilities = softmax(np.where(scores > scores.max() - _MAX_SCORE_DEFICIT, scores, -np.inf))
    nodes, weights = [], np.empty(0)
    for optimum, probability in zip(optima, probabilities, strict=True):
        if probability > 0:
            samples, fractions = sample_parameters(
                terms, optimum, max(round(probability * node_count), _MIN_NODE_COUNT)
            )
            nodes += samples
            weights = np.append(weights, probability * fractions)
    retained = np.flatnonzero(weights > _MIN_WEIGHT)
    return Posterior(tuple(nodes[index] for index in retained), weights[retained] / weights[retained].sum())
