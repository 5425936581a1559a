"""`fit_decomposition`: a trend and errors whose forms all slices share, and then each slice's errors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xned.covariance.likelihood import sample_replicates
from xned.covariance.model import CovarianceModel
from xned.covariance.optimization import evaluate_posterior, maximize_posterior
from xned.covariance.replicates import Replicate
from xned.covariance.trend.candidate import Axes, TrendCandidate
from xned.covariance.trend.contrasts import build_contrasts
from xned.covariance.trend.cycles import find_frequencies, remove_cycles
from xned.covariance.trend.selection import TERM_COUNT, TrendSelection, exclude_features
from xned.covariance.vecchia import NeighborSearch, Terms, build_terms, evaluate_likelihood
from xned.engine.compiling import Floats, Integers
from xned.engine.table import Table

_MAX_MODE_FRACTION = 0.25  # of the values: if more are equal, as in rainfall, the others are not outliers
_MAX_CONTRAST_RATIO = 0.85  # of two estimates of a variance: a smaller difference may be chance
_MIN_ADAPTATION_GAIN = 5.0  # in log-likelihood: about a test of a slice's own parameters at the 2% level
_MIN_OWN_DEGREES_OF_FREEDOM = 3  # a slice with fewer takes the variance of the others
_SLICE_TERM_COUNT = 1000  # for each of several slices
_MAX_SCREENED_SITE_COUNT, BATCH_SIZE = 256, 64  # slices up to this size are first evaluated together
_MIN_BATCH_SITE_COUNT = 65  # `build_terms` gives a smaller batch more neighbors, and no result may depend on its batch
_RANK_FRACTIONS = np.array([0, 1 / 8, 1 / 2])  # where the long, middle and short lags begin among the terms
_MAX_BARTLETT_STATISTIC, _MAX_SQUARE = 7.0, 14.0  # the shared parameters pass each test in about 97% of slices


class Decomposition(NamedTuple):
    """What `estimate_errors` needs. It is small, and can be pickled for dask."""

    candidate: TrendCandidate
    axes: Axes
    search: NeighborSearch
    frequencies: tuple[float, ...]  # of the cycles that are removed first
    with_features: bool
    is_adaptive: bool  # whether a slice may have its own parameters
    typical_variance: float  # of the slices, as a multiple of the candidate's


class SliceErrors(NamedTuple):
    model: CovarianceModel | None  # scalar, along the location; None for that of the shared candidate
    variance: float  # which multiplies it
    degrees_of_freedom: float
    is_resolved: bool
    points: Floats  # (predictor axes, residuals)
    residuals: Floats  # standardized and nearly free of the trend


def _has_dominant_value(table: Table) -> bool:
    values = table.values[0][np.broadcast_to(table.compute_valid_mask(), table.values[0].shape)]
    return bool(np.unique_counts(values).counts.max(initial=0) > _MAX_MODE_FRACTION * values.size)


def fit_decomposition(table: Table, axes: Axes, with_correlation: bool) -> tuple[Decomposition, TrendSelection] | None:
    """Select the decomposition of a joint `table`. Return None if no slice varies about its regression."""
    if not (replicates := sample_replicates(table, axes.location.sphere, TERM_COUNT)):
        return None
    with_features = axes.error_lengths is None and not _has_dominant_value(table)
    frequencies = find_frequencies(replicates) if len(table.coordinates) == 1 and axes.is_located else ()
    replicates = [remove_cycles(replicate, frequencies) for replicate in replicates]
    selection = TrendSelection(replicates, axes, with_correlation, with_features)
    selection.select_reading()
    candidate, optimum, _ = selection.selected
    scales = np.array([replicate.scale for replicate in replicates])
    variance = np.median(scales**2 * optimum.evaluation.residual_sums / selection.terms.degrees_of_freedom)
    return Decomposition(
        candidate, axes, selection.search, frequencies, with_features, len(replicates) > 1, variance
    ), selection


def _adapt_to_slice(terms: Terms, shared: TrendCandidate) -> TrendCandidate:
    """Return a slice's own sills and ranges if it clearly rejects `shared`. The ratios of ranges stay shared."""
    is_free = shared.free_directions.any(axis=0)[2:].reshape(shared.component_parameters.shape)
    is_sill = np.arange(shared.component_parameters.shape[1]) == 0
    masks = [
        is_free & np.outer(row, columns) for row in np.eye(len(is_free), dtype=bool) for columns in (is_sill, ~is_sill)
    ]
    directions = np.array([np.append([0.0, 0.0], mask) for mask in masks if mask.any()])
    start = evaluate_posterior(terms, shared, directions)
    min_gain = _MIN_ADAPTATION_GAIN * start.evaluation.dispersion
    if start.gradient @ np.linalg.solve(start.precision, start.gradient) < 1.5 * min_gain:
        return shared
    required = start.log_density + min_gain
    adapted = maximize_posterior(terms, shared, directions=directions, required_density=required)
    return replace(shared, parameters=adapted.candidate.parameters) if adapted.log_density > required else shared


def _build_slice_errors(
    replicate: Replicate,
    decomposition: Decomposition,
    candidate: TrendCandidate,
    sites: Integers,
    residuals: Floats,
    variance: float,
) -> SliceErrors:
    axes, is_shared = decomposition.axes, candidate is decomposition.candidate
    degrees_of_freedom = float(len(sites) - replicate.rank)
    if decomposition.is_adaptive and candidate.errors:  # no posterior describes how this slice differs from the others
        patch_count = candidate.count_patches(candidate.errors[0]) / (1 if is_shared else 4)
        degrees_of_freedom = min(degrees_of_freedom, 3 + patch_count)
    return SliceErrors(
        None if is_shared else candidate.build_error_model(axes.location),
        variance * replicate.scale**2,
        degrees_of_freedom,
        candidate.is_resolved_along(axes),
        replicate.points[axes.predictor_rows, sites],
        residuals,
    )


def _estimate_slice(replicate: Replicate, decomposition: Decomposition) -> SliceErrors:
    candidate, axes, search, _, with_features, is_adaptive, typical_variance = decomposition
    projection, count = candidate.domain.projection, replicate.site_count - replicate.rank
    if replicate.is_constant or (is_adaptive and count < _MIN_OWN_DEGREES_OF_FREEDOM):
        variance = 0.0 if count >= _MIN_OWN_DEGREES_OF_FREEDOM else typical_variance
        return SliceErrors(
            None, variance, _MIN_OWN_DEGREES_OF_FREEDOM, True, replicate.points[axes.predictor_rows, :0], np.empty(0)
        )

    terms = all_terms = build_terms([replicate], search, projection, _SLICE_TERM_COUNT if is_adaptive else TERM_COUNT)
    if with_features and candidate.trends:
        terms = exclude_features(all_terms, [replicate], axes, candidate)
    if is_adaptive and candidate.specs:
        candidate = _adapt_to_slice(terms, candidate)
    quadratic_model, model = candidate.build_quadratic_model(), candidate.build_error_model(axes.location)
    residuals, sites = evaluate_likelihood(all_terms, quadratic_model).residuals, terms.rows[:, -1]
    variance = residuals @ residuals / all_terms.degrees_of_freedom[0]
    if terms is not all_terms:
        # The excluded terms hold features of the trend, or large errors. Short contrasts retain only the latter.
        contrasts = build_contrasts((projection @ replicate.points)[axes.predictor_rows], sites)
        variances = contrasts.compute_variances(model, replicate.points[: axes.location.axis_count], replicate.weights)
        standardized = contrasts.apply_to_values(replicate.columns[-1]) / np.sqrt(variances)
        if np.mean(standardized**2) < _MAX_CONTRAST_RATIO * variance:
            regular_variance = evaluate_likelihood(terms, quadratic_model).residual_sums / terms.degrees_of_freedom
            residuals, variance = standardized, max(np.mean(standardized**2), regular_variance[0])
    return _build_slice_errors(replicate, decomposition, candidate, sites, residuals, variance)


def _is_homogeneous(residuals: Floats) -> bool:
    """Test whether `residuals`, in the order of the terms, have one variance at all lags and no outlier."""
    squares, starts = residuals**2 / np.mean(residuals**2), (_RANK_FRACTIONS * len(residuals)).astype(int)
    counts = np.diff(starts, append=len(squares))
    statistic = -counts @ np.log(np.add.reduceat(squares, starts) / np.maximum(counts, 1) + 1e-300)
    return bool(statistic < _MAX_BARTLETT_STATISTIC and squares.max() < _MAX_SQUARE)


def estimate_errors(replicates: Sequence[Replicate], decomposition: Decomposition) -> Iterator[SliceErrors]:
    """Yield the errors of each of at most `BATCH_SIZE` slices. No result depends on the other slices."""
    candidate = decomposition.candidate
    replicates = [remove_cycles(replicate, decomposition.frequencies) for replicate in replicates]
    screened = {
        index: replicate
        for index, replicate in enumerate(replicates)
        if decomposition.is_adaptive
        and not replicate.is_constant
        and replicate.rank + _MIN_OWN_DEGREES_OF_FREEDOM <= replicate.site_count <= _MAX_SCREENED_SITE_COUNT
    }
    shared_residuals = {}
    if site_count := sum(replicate.site_count for replicate in screened.values()):
        repeat_count = -(-_MIN_BATCH_SITE_COUNT // site_count)
        batch = [*screened.values()] * repeat_count
        terms = build_terms(batch, decomposition.search, candidate.domain.projection, site_count * repeat_count)
        residuals = evaluate_likelihood(terms, candidate.build_quadratic_model()).residuals
        shared_residuals = dict(zip(screened, np.split(residuals, np.cumsum(terms.counts)), strict=False))
    for index, replicate in enumerate(replicates):
        if index in screened and _is_homogeneous(residuals := shared_residuals[index]):
            variance = float(residuals @ residuals) / (replicate.site_count - replicate.rank)
            yield _build_slice_errors(
                replicate, decomposition, candidate, np.arange(len(residuals)), residuals, variance
            )
        else:
            yield _estimate_slice(replicate, decomposition)
