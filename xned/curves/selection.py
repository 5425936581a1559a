"""Selecting the metric, the local model and the window by cross-validation, once for all slices.

Metrics are compared on a coarse grid of windows and local models. The best metric is then tuned on the full grid.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xned.chunked.subsample import select_stratified_indices
from xned.curves import linear_model
from xned.curves.metrics import L2, PCA, PLS, Derivative, MetricLike
from xned.curves.training_curves import EmbeddedCurves, HoldOutRule, NeighborBatch, TrainingCurves
from xned.engine.compiling import Floats
from xned.engine.curves.fitting import (
    CONSTANT,
    DISTANCE,
    MAX_COMPONENTS,
    SCORES,
    CloudSmoother,
    build_windows,
    fit_windows,
)
from xned.regression.selection import clip_outliers

_METRICS = (L2(), Derivative(1), Derivative(2), PCA(), PLS())
_COMPONENTS, _COARSE_COMPONENTS = (1, 2, 3, 4, 6, 8, 10), (3, 8)
_RIDGES = (0.1, 0.01, 0.0)
# Numbers of held-out curves and of slices in a score, which bound its cost.
_EVALUATION_COUNT, _COARSE_EVALUATION_COUNT, _MAX_SLICE_COUNT = 640, 192, 8
_COARSE_CURVE_COUNT = 1200  # training curves in the comparison of metrics, which bounds its cost
_INITIAL_NEIGHBORS, _MAX_NEIGHBORS = 160, 4096  # the search extends only while its largest count is best
_COMPONENT_PENALTY = 1e-4  # relative; it breaks near ties between linear models
_MIN_COMPARED_COUNT = 10  # held-out errors, for a standard error
_COMPLEXITY_PENALTY = 0.02  # relative gain required of a more complex metric or local model


class Candidate(NamedTuple):
    metric: MetricLike
    smoother: CloudSmoother
    score: float
    losses: Floats  # at each evaluated slice and curve; NaN where there is no prediction


class RequestedOptions(NamedTuple):
    """The caller's options; None means selected by cross-validation. `smoother_options` has any given window."""

    smoother_options: CloudSmoother
    metric: MetricLike | None
    local: str | None
    components: int | None
    by_radius: bool

    def list_models(self, max_components: int, is_coarse: bool = False) -> list[CloudSmoother]:
        """List the local models, simplest first, with at most `max_components` unless `components` is given."""
        counts = [c for c in (_COARSE_COMPONENTS if is_coarse else _COMPONENTS) if c < max_components]
        counts += [max_components] * (max_components <= max(_COARSE_COMPONENTS if is_coarse else _COMPONENTS))
        ridges = (0.0,) if self.local else () if is_coarse or self.smoother_options.covariates else _RIDGES
        models = {
            CONSTANT: [self.smoother_options],
            DISTANCE: [self.smoother_options._replace(local=DISTANCE, ridge=ridge) for ridge in ridges],
            SCORES: [
                self.smoother_options._replace(local=SCORES, components=count)
                for count in ([self.components] if self.components else counts)
            ],
        }
        return models[self.local] if self.local else [model for kind in models.values() for model in kind]

    @property
    def is_fully_specified(self) -> bool:
        has_window = bool(self.smoother_options.radius or self.smoother_options.neighbors)
        return has_window and self.metric is not None and len(self.list_models(max(_COMPONENTS))) == 1


def get_min_curve_count(smoother: CloudSmoother) -> int:
    """Return the minimum number of curves in a selected window."""
    return 2 + smoother.term_count * (1 if smoother.kernel == "gaussian" else 2) * (2 if smoother.robust else 1)


def estimate_serial_gap(training_set: TrainingCurves, order: Floats) -> int:
    """Return the largest lag in `order` up to which the curves are autocorrelated."""
    rows = np.flatnonzero(training_set.has_response)
    rows = rows[np.argsort(order[rows], kind="stable")][:4096]
    curves = training_set.curves[rows, : len(training_set.grids[0]) : len(training_set.grids[0]) // 32 + 1]
    if len(curves) < 20:
        return 0
    curves = curves - np.median(curves, axis=0)
    curves /= np.maximum(np.linalg.norm(curves, axis=1, keepdims=True), 1e-300)  # limits the influence of outliers
    curves -= curves.mean(axis=0)
    threshold, lag = max(0.2, 3 / np.sqrt(len(curves))) * np.vdot(curves, curves), 1
    while lag <= len(curves) // 10 and np.vdot(curves[lag:], curves[:-lag]) > threshold:
        lag += 1
    return lag - 1


def build_time_separation(training_set: TrainingCurves, times: Floats | None) -> HoldOutRule:
    """Build a separation that holds out each curve together with its autocorrelated neighbours in time."""
    if times is None or not (gap := estimate_serial_gap(training_set, times[training_set.rows])):
        return HoldOutRule()
    return HoldOutRule(np.unique(times[training_set.rows], return_inverse=True, equal_nan=False)[1].astype(float), gap)


def _compute_losses(
    embedded: EmbeddedCurves, smoothers: Sequence[CloudSmoother], evaluation_count: int, separation: HoldOutRule
) -> Floats:
    """Compute the squared errors, or the robust loss, as (smoothers, slices * curves). Group `smoothers` by window."""
    training_set, robust = embedded.training_curves, smoothers[0].robust

    def estimate_batch(batch: NeighborBatch) -> Floats:
        out, window_key = np.empty((len(smoothers), len(batch.slices), len(batch.target_scores))), None
        for smoother_index, smoother in enumerate(smoothers):
            if window_key != (window_key := (smoother.radius, smoother.neighbors)):
                windows = build_windows(batch.neighbors, smoother)
            for slice_index, values in enumerate(training_set.values[batch.slices]):
                out[smoother_index, slice_index] = fit_windows(
                    windows, values, batch.scores, batch.target_scores, smoother
                ).estimate
        return out

    search_window = smoothers[0]._replace(
        radius=max(s.radius for s in smoothers), neighbors=max(s.neighbors for s in smoothers)
    )
    rows = training_set.select_evaluation_rows(evaluation_count)
    values = clip_outliers(training_set.values[:, rows]) if robust else training_set.values[:, rows]
    residuals = values - embedded.evaluate_held_out(estimate_batch, len(smoothers), search_window, rows, separation)
    return (robust.score_residuals(residuals) if robust else residuals**2).reshape(len(smoothers), -1)


def _build_candidates(metric: MetricLike, smoothers: Sequence[CloudSmoother], losses: Floats) -> list[Candidate]:
    """Score all `smoothers` on the observations that each of them predicts."""
    complete = losses[:, ~np.isnan(losses).any(axis=0)]
    scores = complete.mean(axis=1) if complete.size else np.full(len(smoothers), np.nan)
    return [Candidate(metric, *fields) for fields in zip(smoothers, scores, losses, strict=True)]


def _build_radius_grid(embedded: EmbeddedCurves, count: int) -> Floats:
    """Space radii logarithmically between the 2% and 50% quantiles of the distances between curves."""
    subsample = embedded.cloud.select_points(embedded.training_curves.select_evaluation_rows(256))
    distances2 = subsample.compute_distance2_matrix(subsample)
    distances2 = distances2[distances2 > subsample.bound_rounding_error(distances2)]
    # The best window holds a smaller fraction of a large sample.
    lower_quantile = 0.02 * min(1, 1000 / len(embedded.training_curves.rows))
    low, high = np.sqrt(np.quantile(distances2, [lower_quantile, 0.5])) if distances2.size else (1.0, 1.0)
    return np.geomspace(low, high, count)


def _evaluate_candidates(
    training_set: TrainingCurves,
    requested: RequestedOptions,
    metric: MetricLike,
    separation: HoldOutRule,
    is_coarse: bool,
) -> list[Candidate]:
    smoother_options = requested.smoother_options
    max_neighbors = max(int((~np.isnan(training_set.values)).sum(axis=1).max()) - 1, 1)
    max_components = 0 if requested.local in (CONSTANT, DISTANCE) else requested.components or max(_COMPONENTS)
    embedded = EmbeddedCurves(training_set, metric, max_components, bool(smoother_options.robust))
    rank = max(int(embedded.embedding.axes.any(axis=0).sum()), 1) if max_components else 1
    models = requested.list_models(rank, is_coarse)
    models = [model for model in models if get_min_curve_count(model) <= max_neighbors] or models[:1]

    def score_smoothers(smoothers: list[CloudSmoother]) -> list[Candidate]:
        if not smoothers:
            return []
        losses = _compute_losses(
            embedded, smoothers, _COARSE_EVALUATION_COUNT if is_coarse else _EVALUATION_COUNT, separation
        )
        return _build_candidates(metric, smoothers, losses)

    if smoother_options.radius or smoother_options.neighbors:
        return score_smoothers(models)
    if requested.by_radius:
        radii = _build_radius_grid(embedded, 8 if is_coarse else 25)
        return score_smoothers(
            [m._replace(radius=float(r), neighbors=get_min_curve_count(m)) for r in radii for m in models]
        )
    neighbor_counts = np.unique(
        np.minimum(np.round(5 * (2 if is_coarse else 2**0.5) ** np.arange(20)), max_neighbors)
    ).astype(int)
    candidates: list[Candidate] = []
    low, high = 0, _INITIAL_NEIGHBORS
    while not candidates or (
        not is_coarse and low < min(max_neighbors, _MAX_NEIGHBORS) and _is_best_at_upper_limit(candidates)
    ):
        counts = [int(count) for count in neighbor_counts if low < count <= high]
        candidates += score_smoothers(
            [m._replace(neighbors=k) for k in counts for m in models if k >= min(get_min_curve_count(m), max_neighbors)]
        )
        models, low, high = [_select_best(candidates).smoother] if candidates else models, high, 4 * high
    return candidates


def _is_best_at_upper_limit(candidates: Sequence[Candidate]) -> bool:
    max_neighbors = max(candidate.smoother.neighbors for candidate in candidates)
    return _select_best(candidates).smoother.neighbors * 1.5 > max_neighbors


def _select_best(candidates: Sequence[Candidate]) -> Candidate:
    """Select the lowest score after a complexity penalty. Ties within rounding go to the first candidate."""
    scores = np.nan_to_num([candidate.score for candidate in candidates], nan=np.inf)
    complexities = [
        (c.smoother.local != CONSTANT) + c.smoother.components / 4 + (c.metric != candidates[0].metric)
        for c in candidates
    ]
    scores = scores * (1 + _COMPLEXITY_PENALTY * np.array(complexities) / (2 if candidates[0].smoother.robust else 1))
    tolerance = 1e-12 * np.max(scores, where=np.isfinite(scores), initial=0)
    return candidates[int(np.argmax(scores <= scores.min() * (1 + 1e-7) + tolerance))]


def _select_linear_model(
    training_set: TrainingCurves, requested: RequestedOptions, metric: MetricLike, separation: HoldOutRule
) -> list[Candidate]:
    """Return the best functional linear model, if the options allow one."""
    options = requested.smoother_options
    has_window = options.radius or options.neighbors or requested.by_radius
    if has_window or options.robust or requested.local not in (None, SCORES) or getattr(metric, "supervised", False):
        return []
    embedded = EmbeddedCurves(training_set, metric, requested.components or MAX_COMPONENTS, False)
    variances = embedded.cloud.scores[:, options.covariates :].var(axis=0)
    options = options._replace(neighbors=min(len(training_set.rows), _MAX_NEIGHBORS))
    if not (models := linear_model.list_linear_models(variances, options, requested.components)):
        return []
    rows = training_set.select_evaluation_rows(_EVALUATION_COUNT)
    losses = (training_set.values[:, rows] - linear_model.predict_held_out(embedded, models, rows, separation)) ** 2
    candidates = _build_candidates(metric, models, losses.reshape(len(models), -1))
    return [min(candidates, key=lambda c: c.score * (1 + _COMPONENT_PENALTY * c.smoother.components))]


def _is_clearly_better(local: Candidate, linear: Candidate) -> bool:
    """The one-standard-error rule, because the best of many local candidates has an optimistic score."""
    gains = linear.losses - local.losses
    gains = gains[~np.isnan(gains)]
    return len(gains) < _MIN_COMPARED_COUNT or bool(gains.mean() >= gains.std() / np.sqrt(len(gains)))


def select_candidate(
    training_set: TrainingCurves, requested: RequestedOptions, separation: HoldOutRule
) -> tuple[Candidate, list[Candidate]]:
    """Return the best candidate and all the candidates to report."""
    nonempty_slices = np.flatnonzero(~np.isnan(training_set.values).all(axis=1))
    training_set = training_set.select_subset(
        nonempty_slices[select_stratified_indices(len(nonempty_slices), _MAX_SLICE_COUNT)]
        if len(nonempty_slices)
        else slice(1),
        slice(None),
    )
    metric, coarse_candidates = requested.metric, []
    if metric is None:
        metrics = [m for m in _METRICS if min(map(len, training_set.grids)) >= 8 or not isinstance(m, Derivative)]
        rows = (
            training_set.select_evaluation_rows(_COARSE_CURVE_COUNT) if training_set.has_response.any() else slice(None)
        )
        subsample, subsample_separation = training_set.select_subset(slice(None), rows), separation.select_rows(rows)
        coarse_candidates = [
            candidate
            for m in metrics
            for candidate in _evaluate_candidates(subsample, requested, m, subsample_separation, True)
        ]
        metric = _select_best(coarse_candidates).metric
    candidates = _evaluate_candidates(training_set, requested, metric, separation, False)
    rejected = [candidate for candidate in coarse_candidates if candidate.metric != metric]
    best = _select_best(candidates)
    linear_candidates = [
        candidate
        for m in ([metric] if requested.metric or metric == L2() else [L2(), metric])
        for candidate in _select_linear_model(training_set, requested, m, separation)
    ]
    if linear_candidates and not _is_clearly_better(best, linear := min(linear_candidates, key=lambda c: c.score)):
        best = linear
    return best, rejected + candidates + linear_candidates
