"""Vecchia's approximation to the restricted likelihood, with each replicate's mean and variance profiled out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xned.covariance.replicates import Replicate, hash_cells
from xned.engine.compiling import Floats, Integers
from xned.engine.likelihood.innovations import Blocks, QuadraticModel, compute_innovations, pack_blocks
from xned.engine.likelihood.predecessors import find_predecessors

_MAX_EXACT_SITE_COUNT = 64  # up to this many sites in all, every predecessor is a neighbor
_RIDGE = 1e-12  # keeps the normal equations solvable if a regressor is zero; their entries are at least near one


class NeighborSearch(NamedTuple):
    """``counts[i]`` neighbors of a site are the nearest by ``|matrices[i] @ lag|`` of those not yet selected."""

    matrices: Floats  # (searches, any, axes)
    counts: tuple[int, ...]


class Terms(NamedTuple):
    """The conditional densities whose product is the likelihood."""

    blocks: Blocks
    rows: Integers  # (terms, block rows): the sites of the blocks, or -1
    counts: Integers  # (replicates,): the terms of one replicate are consecutive
    degrees_of_freedom: Integers  # (replicates,): `counts` less the number of regression coefficients
    dispersion: float = 1.0  # divides the log-likelihood; see `estimate_dispersion`


class Evaluation(NamedTuple):
    """The likelihood at one model. The last three fields refer to each replicate's standardized columns."""

    log_likelihood: float  # up to a constant
    gradient: Floats
    information: Floats
    dispersion: float  # estimated at this model: the median over the replicates
    residuals: Floats  # (terms,): whitened
    residual_sums: Floats  # (replicates,): of squared whitened residuals
    coefficients: Floats  # (replicates, regressors)


def estimate_dispersion(kurtosis: float) -> float:
    """Return the factor by which errors of this `kurtosis` inflate chance gains in a Gaussian likelihood.

    Without it, a few extreme values would select whichever implausible model makes them independent of the rest.
    """
    return max(float(kurtosis - 1) / 2, 1.0)


def estimate_design_effect(replicates: Sequence[Replicate], terms: Terms, evaluation: Evaluation) -> float:
    """Return the factor by which the likelihood overcounts replicates that repeat one pattern at the same sites."""
    if len(replicates) == 1:
        return 1.0
    points = np.hstack([replicate.points for replicate in replicates])[:, terms.rows[:, -1]]
    sites = np.unique(hash_cells(points), return_inverse=True)[1]
    owners = np.repeat(np.arange(len(replicates)), terms.counts)
    patterns = np.zeros((len(replicates), sites.max() + 1))
    patterns[owners, sites] = evaluation.residuals / np.sqrt(evaluation.residual_sums[owners])
    squared_correlations = (patterns @ patterns.T) ** 2 - patterns**2 @ (patterns**2).T  # less their chance level
    return max(1 + float(squared_correlations.sum() - squared_correlations.trace()) / len(replicates), 1.0)


def select_term_sites(site_count: int, term_count: int) -> Integers:
    """Return about `term_count` indices with density min(1, c / index), which represents all lags equally."""
    if site_count <= term_count:
        return np.arange(site_count, dtype=np.int64)
    head_counts = np.arange(1, term_count + 1)
    totals = head_counts * (1 + np.log(site_count / head_counts))
    head_count = int(head_counts[np.searchsorted(totals, term_count)])
    tail = np.geomspace(head_count, site_count - 1, term_count - head_count) + 0.5
    return np.union1d(np.arange(head_count), tail.astype(np.int64))


def build_terms(replicates: Sequence[Replicate], search: NeighborSearch, projection: Floats, term_count: int) -> Terms:
    """Find the neighbors of about `term_count` sites. The blocks hold the coordinates ``projection @ points``."""
    site_counts = np.array([replicate.site_count for replicate in replicates])
    if site_counts.sum() <= _MAX_EXACT_SITE_COUNT:
        search = NeighborSearch(search.matrices[:1], (int(site_counts.max()),))
    limits = np.arange(1, term_count + 1)
    term_limit = int(limits[np.minimum(site_counts[:, None], limits).sum(axis=0) <= term_count].max(initial=1))
    rows, points = [], []
    for replicate, offset in zip(replicates, np.cumsum(site_counts) - site_counts, strict=True):
        sites = select_term_sites(replicate.site_count, max(term_limit, 2 * replicate.rank))
        centered = replicate.points - replicate.points[:, :1]
        block = np.column_stack([find_predecessors(centered, sites, *search)[:, ::-1], sites])
        rows.append(np.where(block < 0, -1, block + offset))
        points.append(projection @ centered)
    columns = np.hstack([replicate.columns for replicate in replicates])
    nugget_factors = 1 / np.concatenate([replicate.weights for replicate in replicates])
    counts = np.array([len(block) for block in rows])
    blocks = pack_blocks(np.hstack(points), columns, nugget_factors, np.vstack(rows))
    return Terms(blocks, np.vstack(rows), counts, counts - [replicate.rank for replicate in replicates])


def evaluate_likelihood(terms: Terms, model: QuadraticModel) -> Evaluation:
    """Return the restricted log-likelihood of `model`, with its derivatives if `model` has parameters."""
    innovations = compute_innovations(terms.blocks, model)
    term_count, starts = terms.counts.sum(), np.cumsum(terms.counts) - terms.counts
    errors = innovations.errors[:, :term_count]
    regressors, responses = errors[:-1], errors[-1]

    def sum_terms(array: Floats) -> Floats:
        return np.add.reduceat(array, starts, axis=-1)

    def repeat_for_terms(array: Floats) -> Floats:
        return np.repeat(array.T, terms.counts, axis=-1)

    products = sum_terms(regressors[:, None] * errors).transpose(2, 0, 1)
    normal_matrices = products[..., :-1] + _RIDGE * np.eye(len(regressors))
    covariances = np.linalg.inv(normal_matrices)
    coefficients = np.matvec(covariances, products[..., -1])
    term_coefficients = repeat_for_terms(coefficients)
    residuals = responses - (term_coefficients * regressors).sum(axis=0)
    residual_sums = sum_terms(residuals**2)
    positive_sums = np.maximum(residual_sums, np.finfo(float).tiny ** 0.5)
    deviance = innovations.log_variances.sum() + np.linalg.slogdet(normal_matrices)[1].sum()
    deviance += terms.degrees_of_freedom @ np.log(positive_sums)

    # The deviance's derivatives with respect to `errors`, for the chain rule.
    scaled_residuals = residuals * repeat_for_terms(terms.degrees_of_freedom / positive_sums)
    leverages = (repeat_for_terms(covariances) * regressors).sum(axis=1)
    sensitivities = np.vstack([leverages - term_coefficients * scaled_residuals, scaled_residuals])
    variance_gradients = sum_terms(innovations.log_variance_gradients[:, :term_count])
    gradient = -np.einsum("pct,ct->p", innovations.error_gradients[..., :term_count], sensitivities)
    gradient -= 0.5 * variance_gradients.sum(axis=1)
    # The first term of a replicate is spent on its mean, and the others share an unknown variance.
    profiled = (variance_gradients / (2 * np.maximum(terms.counts - 1, 1))) @ variance_gradients.T
    information = innovations.information - profiled
    power = 1 / terms.dispersion
    dispersion = estimate_dispersion(np.median(terms.counts * sum_terms((residuals**2) ** 2) / positive_sums**2))
    return Evaluation(
        -0.5 * float(deviance) * power,
        gradient * power,
        information * power,
        dispersion,
        residuals,
        residual_sums,
        coefficients,
    )
