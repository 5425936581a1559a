"""Selecting the kind and size of the window and the scale of each predictor, once for all slices.

The search runs in memory on a bounded subsample. It starts on a random subset of that, where wide windows are cheap to
score, and adds rows while the best window holds few neighbours.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from xned.chunked.row_selection import select_evaluation_rows, select_random_rows
from xned.chunked.subsample import Subsample
from xned.engine import comoments
from xned.engine.compiling import Floats
from xned.engine.local.fitting import compute_bandwidths, compute_partial_sums, fit_local_polynomial
from xned.engine.local.smoother import Smoother
from xned.engine.metric import Metric
from xned.engine.search.index import build_index, pack_targets
from xned.engine.table import Table

NEIGHBORS, RADIUS = "neighbors", "radius"

_INITIAL_ROW_COUNT = 1 << 15  # rows in the first stage, where wide windows must be cheap
MAX_SCORED_VALUES = 1 << 16  # maximum number of values in a score, which bounds its cost
_MAX_NEIGHBORS = 2048  # wider windows are tried as radii, unless only neighbours may be chosen
_MAX_REFINED_NEIGHBORS = 400  # above this neighbour count, the asymptotic rate extrapolates to all rows
_MIN_RESCALING_GAIN = 0.01  # relative gain required to scale predictors of one kind separately


class Criterion(Protocol):
    """The score of a window on one table; lower is better."""

    overfitting_gain: float  # relative gain that one free parameter may achieve by overfitting

    def __call__(self, smoother: Smoother) -> float: ...

    def compute_variance_reduction(self, smoother: Smoother, ratio: float) -> float:
        """Return the factor by which `ratio` times as many rows would divide the estimate's variance."""


class WindowSelection(NamedTuple):
    smoother: Smoother
    candidate_scores: list[tuple[Smoother, float]]


def clip_outliers(values: Floats) -> Floats:
    """Clip `values` to 1000 interquartile ranges beyond the quartiles, to bound each absolute error."""
    low, high = np.nanquantile(values, [0.25, 0.75]) if (values == values).any() else (0.0, 0.0)
    return values.clip(low - 1e3 * (high - low), high + 1e3 * (high - low)) if high > low else values


class CrossValidation:
    """The mean squared error, or if robust the absolute, of predicting observations without their site or fold."""

    def __init__(self, table: Table, smoother: Smoother, leave_out: int) -> None:
        self._index, self._leave_out = build_index(table, smoother.metric), leave_out
        evaluation_rows = select_evaluation_rows(table, smoother.metric, MAX_SCORED_VALUES)
        self._packets = pack_targets(evaluation_rows.to_targets(), smoother.metric)
        nearest_distances = compute_bandwidths(
            self._index, evaluation_rows.to_targets(), Smoother(smoother.metric, 0.0, 1, leave_out=leave_out)
        )
        self.usable = evaluation_rows.compute_valid_mask() & ~np.isnan(nearest_distances[0])
        self._values = evaluation_rows.values[0][self.usable].astype(float)
        if smoother.robust:
            self._values = clip_outliers(self._values)
        self._weights = (
            np.broadcast_to(evaluation_rows.weights[0], evaluation_rows.shape)[self.usable]
            if evaluation_rows.weights
            else None
        )
        self.overfitting_gain = 8 / max(self._values.size, 1)

    def compute_variance_reduction(self, smoother: Smoother, ratio: float) -> float:
        return ratio

    def __call__(self, smoother: Smoother) -> float:
        if not self._values.size:
            return np.nan
        estimates = fit_local_polynomial(self._index, self._packets, smoother._replace(leave_out=self._leave_out))
        errors = estimates[0][self.usable] - self._values
        errors[np.isnan(errors)] = np.ptp(self._values)  # a higher-order kernel's weights can cancel
        return float(
            np.average(
                smoother.robust.score_residuals(-errors) if smoother.robust else errors**2, weights=self._weights
            )
        )


class WindowCandidates:
    """Cached scores of both kinds of window on one table, indexed by approximate neighbour count."""

    def __init__(self, table: Table, smoother_options: Smoother, criterion: Criterion) -> None:
        self._smoother_options, self.criterion = smoother_options, criterion
        self._index = build_index(table._replace(extras=()), smoother_options.metric)
        self._evaluation_sites = select_evaluation_rows(table, smoother_options.metric, 256).to_targets()
        present = table.compute_valid_mask()
        self.max_count = max(int(present.sum(axis=2).max()), 1)
        self.min_count = min(get_min_neighbor_count(smoother_options), self.max_count)
        self._tolerance = 1e-22 * float(np.max(np.abs(table.values[0]), where=present, initial=0)) ** 2
        if smoother_options.robust:  # the tolerance must not depend on an outlier
            self._tolerance = 0.0
        self.scores: dict[tuple[str, float, bytes], tuple[Smoother, float]] = {}

    def build_window(self, kind: str, count: float, metric: Metric) -> Smoother:
        smoother = self._smoother_options._replace(metric=metric)
        integer_count = int(np.clip(round(count), self.min_count, self.max_count))
        if kind == NEIGHBORS:
            return smoother._replace(neighbors=integer_count)
        distances = compute_bandwidths(
            self._index, self._evaluation_sites, Smoother(metric, neighbors=max(integer_count, 2))
        )
        distances = distances[distances > 0]
        radius = (
            np.median(distances) * (count / max(integer_count, 2)) ** (1 / metric.dimension_count)
            if distances.size
            else 1.0
        )
        return smoother._replace(radius=float(radius), neighbors=self.min_count)

    def compute_score(self, kind: str, count: float, metric: Metric) -> float:
        count = float(np.clip(round(count), self.min_count, self.max_count)) if kind == NEIGHBORS else count
        key = kind, count, metric.scale.tobytes()
        if key not in self.scores:
            smoother = self.build_window(kind, count, metric)
            self.scores[key] = smoother, self.criterion(smoother)
        return self.scores[key][1]

    def is_better(self, score: float, best: float, gain: float = 1e-7) -> bool:
        """Test whether `score` is below `best` by more than the relative `gain` and rounding error."""
        return score < (best if np.isinf(best) else best - gain * abs(best) - self._tolerance)

    def search_by_doubling(self, kind: str, metric: Metric, max_count: float) -> float:
        """Find the best count by doubling, until the score clearly increases. Ties go to the wider window."""
        count = best = float(self.min_count)
        while count < max_count and count < 8 * best:
            count = min(2 * count, max_count)
            if not self.is_better(self.compute_score(kind, best, metric), self.compute_score(kind, count, metric)):
                best = count
            elif count >= 4 * best and self.is_better(
                self.compute_score(kind, best, metric),
                self.compute_score(kind, count, metric),
                4 * self.criterion.overfitting_gain,
            ):
                break
        return best

    def refine_count(
        self, kind: str, count: float, metric: Metric, factors: Sequence[float], max_count: float
    ) -> float:
        """Multiply or divide `count` by each of `factors` in turn while the score improves."""
        for factor in factors:
            for step in factor, 1 / factor:
                while self.min_count <= count * step <= max_count and self.is_better(
                    self.compute_score(kind, count * step, metric), self.compute_score(kind, count, metric)
                ):
                    count *= step
        return count


def get_min_neighbor_count(smoother: Smoother) -> int:
    """Return the minimum neighbour count of a selected window: under three per term, fits are unstable.

    The Gaussian's support exceeds its bandwidth, so it needs fewer. A robust fit needs more, so that a few outliers
    remain a minority. Along one axis a window may interpolate, as a profile of few levels needs.
    """
    if smoother.kernel[0] == "gaussian":
        return 1 + smoother.term_count // 3 + 3 * bool(smoother.robust)
    if smoother.metric.axis_count == 1 and not (smoother.robust or smoother.covariates):
        return smoother.term_count + 1
    return 3 * smoother.term_count + 9 * bool(smoother.robust)


def get_bias_order(smoother: Smoother) -> int:
    """Return the exponent of the bandwidth in the interior bias."""
    return 2 * (smoother.degree // 2) + smoother.kernel[1]


def _scale_axes(metric: Metric, axes: Sequence[int], factor: float) -> Metric:
    scale = metric.scale.copy()
    scale[list(axes)] *= factor
    return metric._replace(scale=scale)


def _optimize_scales(
    candidates: WindowCandidates,
    kind: str,
    count: float,
    metric: Metric,
    axis_sets: Sequence[Sequence[int]],
    gain: float,
    max_count: float,
) -> tuple[float, Metric]:
    """Rescale each of `axis_sets` while the score improves; keep the result if it improves by `gain`."""
    start = count, metric
    for factor in (2.0, 2**0.5) if axis_sets else ():
        for axes in axis_sets:
            for step in factor, 1 / factor:
                for _ in range(10):
                    candidate_metric = _scale_axes(metric, axes, step)
                    if not candidates.is_better(
                        candidates.compute_score(kind, count, candidate_metric),
                        candidates.compute_score(kind, count, metric),
                        gain / 10,
                    ):
                        break
                    metric = candidate_metric
                    count = candidates.refine_count(kind, count, metric, [2**0.5], max_count)
    score, start_score = candidates.compute_score(kind, count, metric), candidates.compute_score(kind, *start)
    return (count, metric) if candidates.is_better(score, start_score, gain) else start


def search_windows(
    subsample: Subsample,
    smoother_options: Smoother,
    criterion: Callable[[Table, Smoother], Criterion],
    kinds: Sequence[str],
    across_kinds: Sequence[Sequence[int]] = (),
    within_kinds: Sequence[Sequence[int]] = (),
) -> WindowSelection:
    """Select the best window among `kinds`. Each listed set of engine axes may get a separate scale."""
    table = select_random_rows(subsample.table, smoother_options.metric, _INITIAL_ROW_COUNT)
    candidates = WindowCandidates(table, smoother_options, criterion(table, smoother_options))
    # A radius may exceed the extent of the data, where the weights become uniform.
    max_counts = {
        RADIUS: candidates.max_count * 8.0**smoother_options.metric.dimension_count,
        NEIGHBORS: candidates.max_count,
    }
    if RADIUS in kinds:
        max_counts[NEIGHBORS] = min(candidates.max_count, _MAX_NEIGHBORS)

    def optimize_count(kind: str, metric: Metric) -> float:
        coarse_count = candidates.search_by_doubling(kind, metric, max_counts[kind])
        return candidates.refine_count(kind, coarse_count, metric, [2**0.5, 2**0.25], max_counts[kind])

    kind, metric = kinds[0], smoother_options.metric
    count = optimize_count(kind, metric)
    count, metric = _optimize_scales(candidates, kind, count, metric, across_kinds, 1e-3, max_counts[kind])
    order = get_bias_order(smoother_options)
    growth_exponent = (
        2 * order / (2 * order + metric.dimension_count)
    )  # exponent of the best count in the number of rows
    is_too_wide = (
        count * (subsample.table.shape[2] / table.shape[2] / subsample.sampling_fraction) ** growth_exponent
        > _MAX_NEIGHBORS
    )
    for other_kind in kinds[1:] if kind == NEIGHBORS or not is_too_wide else ():
        other_count = optimize_count(other_kind, metric)
        if candidates.is_better(
            candidates.compute_score(other_kind, other_count, metric),
            candidates.compute_score(kind, count, metric),
            candidates.criterion.overfitting_gain / 8,
        ):
            kind, count = other_kind, other_count
    min_gain = _MIN_RESCALING_GAIN + candidates.criterion.overfitting_gain
    count, metric = _optimize_scales(candidates, kind, count, metric, within_kinds, min_gain, max_counts[kind])

    while table.shape[2] < subsample.table.shape[2] and count < _MAX_REFINED_NEIGHBORS:
        previous_row_count, table = table.shape[2], select_random_rows(subsample.table, metric, 4 * table.shape[2])
        if table.shape[2] <= previous_row_count:  # the other rows are all missing
            table = subsample.table
        candidates = WindowCandidates(
            table, smoother_options._replace(metric=metric), criterion(table, smoother_options._replace(metric=metric))
        )
        count *= (table.shape[2] / previous_row_count) ** growth_exponent
        count = candidates.refine_count(kind, count, metric, [2, 2**0.5], candidates.max_count)
    count = candidates.refine_count(
        kind, count, metric, [] if is_too_wide else [2**0.25, 2**0.125], max(max_counts[kind], count)
    )
    candidates.compute_score(kind, count, metric)
    best = candidates.build_window(kind, count, metric)
    ratio = subsample.table.shape[2] / table.shape[2] / subsample.sampling_fraction
    volume_factor = candidates.criterion.compute_variance_reduction(best, ratio) ** (
        growth_exponent - 1
    )  # factor on the window's volume

    def scale_to_full_sample(smoother: Smoother) -> Smoother:
        if smoother.radius:
            return smoother._replace(radius=smoother.radius * volume_factor ** (1 / metric.dimension_count))
        return smoother._replace(neighbors=round(smoother.neighbors * ratio * volume_factor))

    candidate_scores = [(scale_to_full_sample(smoother), score) for smoother, score in candidates.scores.values()]
    return WindowSelection(scale_to_full_sample(best), candidate_scores)


def build_minimax_window(subsample: Subsample, smoother_options: Smoother, kind: str) -> Smoother:
    """Build the window of radius 2 (log N / N) ** (1 / (2 alpha + D)) standard deviations of the predictors.

    The smoothness alpha is the order of the fit's bias. The factor of two makes a kernel of compact support about
    as wide as a Gaussian of that bandwidth.
    """
    table, metric = subsample.table, smoother_options.metric
    counts = table.compute_valid_mask().sum(axis=2) / subsample.sampling_fraction
    count = max(float(np.median(counts[counts > 0])) if counts.any() else 0.0, 3.0)
    sums = comoments.compute_unweighted_comoments(table)
    squares = comoments.get_sums_of_squares(sums)[1 : 1 + metric.axis_count].sum(axis=(1, 2))
    standard_deviation = np.sqrt(squares @ metric.scale**2 / metric.dimension_count / max(sums.weight.sum(), 1)) or 1.0
    rate = (np.log(count) / count) ** (1 / (2 * get_bias_order(smoother_options) + metric.dimension_count))
    radius = standard_deviation * rate * (0.75 if smoother_options.kernel[0] == "gaussian" else 2.0)
    window = smoother_options._replace(radius=float(radius), neighbors=get_min_neighbor_count(smoother_options))
    if kind == RADIUS:
        return window
    indicator_table = table._replace(
        values=(np.where(table.compute_valid_mask(), 0.0, np.nan),), weights=(), covariates=()
    )
    sites = select_evaluation_rows(indicator_table, metric, 256).to_targets()
    window_counts = compute_partial_sums(build_index(indicator_table, metric), sites, Smoother(metric, window.radius))[
        0
    ]
    median_count = (
        round(np.median(window_counts[window_counts > 0]) / subsample.sampling_fraction)
        if (window_counts > 0).any()
        else 0
    )
    return smoother_options._replace(neighbors=max(median_count, window.neighbors))
