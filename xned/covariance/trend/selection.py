"""Local search among decompositions into a trend and errors, by penalized likelihood."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xned.covariance.candidate import Candidate, ComponentSpec
from xned.covariance.optimization import Optimum, maximize_posterior
from xned.covariance.replicates import Replicate
from xned.covariance.selection import PARAMETER_PENALTY, build_neighbor_search
from xned.covariance.trend.candidate import Axes, Structure, TrendCandidate, measure_joint_domain
from xned.covariance.trend.features import exclude_terms, find_feature_terms
from xned.covariance.vecchia import NeighborSearch, Terms, build_terms, estimate_design_effect, evaluate_likelihood
from xned.engine.compiling import Floats
from xned.engine.covariance import CAUCHY, EXPONENTIAL, GAUSSIAN, MATERN

TERM_COUNT = 2400  # estimates a variance to about 3%

_TREND, _ANALYTIC_TREND = (MATERN, 2.5), (GAUSSIAN, 0.0)
_ROUGH, _SMOOTH = (EXPONENTIAL, 0.0), (MATERN, 1.5)
_POWER_LAWS = (CAUCHY, 0.6), (CAUCHY, 0.25)  # Hurst exponents of 0.7 and 0.875
_MIN_POWER_LAW_SITE_COUNT = 128  # a shorter series cannot show long memory

# Penalties are in log-likelihood. That for correlated errors grows like Occam's factor with the number of terms.
_ERROR_PENALTY_TERM_COUNTS, _ERROR_PENALTIES = (40, 1000), (0.0, 3.0)
_FAMILY_PENALTIES = {**dict.fromkeys(_POWER_LAWS, -1.0), _SMOOTH: 0.5}  # a power law has no range to fit
_FEATURE_PENALTIES = 3.0, 7.0  # for exponential and for other errors, where localized structure shows a signal
_MIN_FEATURE_FRACTION, _MIN_FEATURE_DISPERSION = 0.01, 1.3  # either of which shows that
_MIN_SMOOTH_ERROR_PATCH_COUNT = 5.0  # times 3 for each dimension: longer smooth structure is a trend
_PATCH_PENALTY = 1.0  # times the logarithm of a trend's patch count: a short trend has more ways to fit by chance
_TREND_PREFERENCE = 2.0  # errors that absorb a trend remove it from the estimate, but a needless trend costs little
_MIN_SHORT_PATCH_COUNT = 8.0  # a trend with more patches may be errors, or lie on a longer trend
_LONG_LENGTH = 0.25  # of the extent: the initial correlation length of a long trend
_MAX_TREND_COUNT = 2  # such as a cycle and a slow change
_NEIGHBOR_COUNTS = 14, 20  # along one axis, and otherwise
_ALIGNED_SHRINKAGE = 1e-3  # of the other axes' lags in the search for neighbors along one axis group
_FEATURE_ROUND_COUNT = 3  # alternations between excluding features and refitting
_MAX_EXPANSION_COUNT = 4  # bounds the search
_MAX_SCORE_DEFICIT = 7.0  # from a candidate further below the best, the search tries only one neighbor


class Reading(NamedTuple):
    """A fitted decomposition. `score` is its log posterior density less the penalties for its structures."""

    candidate: TrendCandidate
    optimum: Optimum
    score: float


def _get_candidate(optimum: Optimum) -> TrendCandidate:
    assert isinstance(optimum.candidate, TrendCandidate)
    return optimum.candidate


def exclude_features(terms: Terms, replicates: Sequence[Replicate], axes: Axes, start: Candidate) -> Terms:
    """Return `terms` without those that are outliers under `start`."""
    points = (start.domain.projection @ np.hstack([r.points for r in replicates]))[axes.predictor_rows]
    residuals = evaluate_likelihood(terms, start.build_quadratic_model()).residuals
    is_feature = find_feature_terms(terms, residuals, points)
    return exclude_terms(terms, is_feature) if is_feature.any() else terms


class TrendSelection:
    """The `readings` that were fitted to `terms`, best first."""

    def __init__(
        self, replicates: Sequence[Replicate], axes: Axes, with_correlation: bool, with_features: bool
    ) -> None:
        self.replicates, self.axes, self.with_features = replicates, axes, with_features
        self.domain = domain = measure_joint_domain(replicates, axes)
        location_groups = tuple(i for i, group in enumerate(domain.groups) if group.axes[0] < axes.location.axis_count)
        self._error_groups = location_groups if with_correlation else ()
        self._trend_groups = tuple(range(0 if axes.is_located else len(location_groups), len(domain.groups)))
        self._log_spacings = np.log([group.spacing for group in domain.groups])
        self.search = self._build_initial_search(location_groups)
        self._term_count = TERM_COUNT * min(len(replicates), 2)  # each replicate spends terms on its own trend
        self.terms = build_terms(replicates, self.search, domain.projection, self._term_count)
        self.readings: list[Reading] = []
        self._has_features = False
        self._error_penalty = np.interp(
            np.log(self.terms.counts.sum()), np.log(_ERROR_PENALTY_TERM_COUNTS), _ERROR_PENALTIES
        )
        self._visited: set[tuple[object, ...]] = set()

    def _build_initial_search(self, location_groups: tuple[int, ...]) -> NeighborSearch:
        """Search along the predictors, along the location, and along each of its axis groups."""
        domain, singles = self.domain, [(group,) for group in location_groups]
        group_sets = [groups for groups in dict.fromkeys([self._trend_groups, location_groups, *singles]) if groups]
        matrices = []
        for groups in group_sets or [()]:
            is_searched = np.isin(range(domain.metric.axis_count), [a for g in groups for a in domain.groups[g].axes])
            matrices.append(np.where(is_searched, 1, _ALIGNED_SHRINKAGE)[:, None] * domain.projection)
        count = _NEIGHBOR_COUNTS[domain.metric.axis_count > 1] // len(matrices)
        return NeighborSearch(np.array(matrices), (count,) * len(matrices))

    def _build_candidate(self, trends: Sequence[Structure], errors: Sequence[Structure]) -> TrendCandidate:
        return TrendCandidate.from_structures(self.domain, trends, errors)

    def _build_trend(
        self, log_odds: float, log_lengths: Floats | float, family: tuple[int, float] = _TREND
    ) -> Structure:
        row = np.append(log_odds, log_lengths + 0 * self._log_spacings)
        return ComponentSpec(*family, self._trend_groups), row

    def _build_error(self, log_odds: float, log_lengths: Floats, family: tuple[int, float] = _ROUGH) -> Structure:
        return ComponentSpec(*family, self._error_groups), np.append(log_odds, log_lengths)

    def _fit_trend_alone(self) -> TrendCandidate:
        """Fit a trend with independent errors, and adopt its neighbors and its features."""
        starts = [
            self._build_candidate([self._build_trend(2.0, (1 - t) * np.log(0.5) + t * (self._log_spacings + 1))], [])
            for t in np.linspace(0, 1, 5)
        ]
        start = max(starts, key=lambda c: evaluate_likelihood(self.terms, c.build_quadratic_model()).log_likelihood)
        optimum = maximize_posterior(self.terms, start)
        if len(self._trend_groups) == len(self._error_groups) == len(self.domain.groups) > 1:
            self.search = build_neighbor_search(optimum.candidate, max(r.site_count for r in self.replicates))
            self.terms = build_terms(self.replicates, self.search, self.domain.projection, self._term_count)
            optimum = maximize_posterior(self.terms, optimum.candidate)
        all_terms = self.terms
        for _ in range(_FEATURE_ROUND_COUNT if self.with_features else 0):
            terms = exclude_features(all_terms, self.replicates, self.axes, optimum.candidate)
            if np.array_equal(terms.degrees_of_freedom, self.terms.degrees_of_freedom):
                break
            self.terms, optimum = terms, maximize_posterior(terms, optimum.candidate)
        excluded_fraction = 1 - self.terms.degrees_of_freedom.sum() / all_terms.degrees_of_freedom.sum()
        self._has_features = bool(
            excluded_fraction > _MIN_FEATURE_FRACTION or optimum.evaluation.dispersion > _MIN_FEATURE_DISPERSION
        )
        design_effect = estimate_design_effect(self.replicates, self.terms, optimum.evaluation)
        self.terms = self.terms._replace(dispersion=design_effect * optimum.evaluation.dispersion)
        return _get_candidate(optimum)

    def _compute_penalty(self, candidate: TrendCandidate) -> float:
        penalty = sum(_PATCH_PENALTY * np.log(candidate.count_patches(trend)) for trend in candidate.trends)
        penalty += PARAMETER_PENALTY * max(candidate.trend_count - 1, 0)
        for spec, _ in candidate.errors:
            penalty += self._error_penalty + _FAMILY_PENALTIES.get(spec[:2], 0.0)
            penalty += self._has_features * _FEATURE_PENALTIES[spec[:2] != _ROUGH]
        return float(penalty)

    def _fit_reading(self, start: TrendCandidate) -> None:
        lengths = tuple(round(np.log(start.count_patches(trend)) / 1.5) for trend in start.trends)
        if (key := (start.specs, lengths)) in self._visited:
            return
        self._visited.add(key)
        required = self.readings[0].score - 3 + self._compute_penalty(start) if self.readings else -np.inf
        optimum = maximize_posterior(self.terms, start, required_density=required)
        candidate = _get_candidate(optimum)
        min_patch_count = _MIN_SMOOTH_ERROR_PATCH_COUNT * 3.0**self.axes.location.dimension_count
        if any(
            error[0][:2] == _SMOOTH and candidate.count_patches(error) < min_patch_count for error in candidate.errors
        ):
            return
        reading = Reading(candidate, optimum, optimum.log_density - self._compute_penalty(candidate))
        if any(
            other.candidate.specs == candidate.specs and abs(other.score - reading.score) < 0.3
            for other in self.readings
        ):
            return  # the same optimum from another start
        self.readings.append(reading)
        self.readings.sort(key=lambda reading: -reading.score)

    def _propose_neighbors(self, candidate: TrendCandidate) -> Iterator[tuple[list[Structure], list[Structure]]]:
        """Yield the trends and the errors of initial values that differ from `candidate` in one structure."""
        trends, errors = sorted(candidate.trends, key=candidate.count_patches), candidate.errors
        can_add_trend = bool(self._trend_groups) and len(trends) < _MAX_TREND_COUNT
        has_short_trend = bool(trends) and candidate.count_patches(trends[-1]) > _MIN_SHORT_PATCH_COUNT
        log_odds = max((row[0] for _, row in (*trends, *errors)), default=0.0)
        long_trend = self._build_trend(log_odds, np.log(_LONG_LENGTH))
        if self._error_groups and not errors:
            shifted = [(spec, row + np.eye(len(row))[0]) for spec, row in trends]
            yield shifted, [self._build_error(0.5, self._log_spacings + 0.7)]
        if can_add_trend and (has_short_trend or not trends):
            yield [long_trend, *trends], errors
        if has_short_trend:
            row = trends[-1][1]
            yield [*trends[:-1], self._build_trend(row[0], row[1:], _ANALYTIC_TREND)], errors
            if self._error_groups and self.axes.is_located and not errors:
                yield trends[:-1] or [long_trend], [self._build_error(row[0], row[1:], _SMOOTH)]
        if not errors or errors[0][0][:2] != _ROUGH:
            return
        row, panel_errors = errors[0][1], errors[1:]
        if can_add_trend and self.axes.is_located:
            yield [*trends, self._build_trend(min(row[0], 3), row[1:])], []
            shorter = self._build_error(row[0] - 1.5, np.maximum(row[1:] - 1.5, self._log_spacings))
            yield [*trends, self._build_trend(row[0], row[1:] + 0.5)], [shorter, *panel_errors]
        yield trends, [self._build_error(min(row[0], 3), row[1:] - 0.3, _SMOOTH), *panel_errors]
        if len(self._error_groups) == 1:
            is_long_series = self.axes.location.axis_count == 1 and self._log_spacings[0] < -np.log(
                _MIN_POWER_LAW_SITE_COUNT
            )
            for family in _POWER_LAWS if is_long_series else ():
                error = self._build_error(min(row[0], 3) + 1, self._log_spacings - 0.7, family)
                yield trends[:1], [error]
            return
        for group in set(self._error_groups) - {spec.groups[0] for spec, _ in panel_errors}:
            yield trends, [*errors, (ComponentSpec(*_ROUGH, (group,)), np.append(row[0] - 1, self._log_spacings))]

    def select_reading(self) -> None:
        """Fill `readings`."""
        if self._trend_groups:
            self._fit_reading(self._fit_trend_alone())
        self._fit_reading(self._build_candidate([], []))
        expanded: list[Reading] = []
        if self._error_groups:
            self._fit_reading(self._build_candidate([], [self._build_error(1.0, 0.7 * self._log_spacings)]))
        # The simplest readings with a trend and with errors are local optima, so both are starting points.
        pending = [reading for reading in self.readings if reading.candidate.specs]
        for index in range(_MAX_EXPANSION_COUNT + len(pending)):
            reading = pending[index] if index < len(pending) else self.readings[0]
            if any(reading is other for other in expanded):
                break
            expanded.append(reading)
            proposals = list(self._propose_neighbors(reading.candidate))
            is_competitive = reading.score > self.readings[0].score - _MAX_SCORE_DEFICIT
            for trends, errors in proposals if is_competitive else proposals[:1]:
                self._fit_reading(self._build_candidate(trends, errors))
        if self.axes.error_lengths is not None and self.axes.is_located:
            self.readings = [self._apply_error_range(reading) for reading in self.readings]

    @property
    def selected(self) -> Reading:
        """The reading whose errors select the window."""
        preferred = max(self.readings, key=lambda r: r.score + _TREND_PREFERENCE * bool(r.candidate.trends))
        if not (rival := self.rival):
            return preferred
        patch_counts = map(preferred.candidate.count_patches, preferred.candidate.errors[:1])
        has_long_errors = any(count < 2 * _MIN_SHORT_PATCH_COUNT for count in patch_counts)
        return rival if has_long_errors or rival.candidate.is_sparse or rival is self.readings[0] else preferred

    @property
    def rival(self) -> Reading | None:
        """A reading that the data do not reject, and whose errors cannot be distinguished from a trend."""
        min_score = self.readings[0].score - self._error_penalty
        return next(
            (r for r in self.readings if r.score >= min_score and not r.candidate.is_resolved_along(self.axes)), None
        )

    @property
    def trend_evidence(self) -> float:
        """The score of the best reading with a trend, less that of the best without."""
        with_trend, without = (
            max((r.score for r in self.readings if bool(r.candidate.trends) == has_trend), default=-1e300)
            for has_trend in (True, False)
        )
        return np.inf if self._has_features else with_trend - without

    def _apply_error_range(self, reading: Reading) -> Reading:
        """Assign each smooth structure to the errors if it is within the given range, and otherwise to the trend."""
        candidate, max_lengths = reading.candidate, self.axes.compute_log_error_lengths(self.domain)
        trends = []
        errors = [(spec, row) for spec, row in candidate.errors if spec[:2] != _SMOOTH]
        for spec, row in candidate.trends + [(spec, row) for spec, row in candidate.errors if spec[:2] == _SMOOTH]:
            if (row[1:] < max_lengths).all():
                errors.append((spec._replace(groups=self._error_groups), row))
            else:
                trends.append((spec, row))
        if not candidate.is_resolved_along(self.axes._replace(error_lengths=None)) and errors:
            # Split errors that may be a trend into those of the given range, as rough as before, and a smooth rest.
            spec, row = errors[0]
            if (excess := np.max(row[1:] - max_lengths)) > 0:
                errors[0] = spec, row - excess
                trends.append(self._build_trend(row[0], row[1:], _SMOOTH))
        assigned = self._build_candidate(trends, errors)
        return Reading(assigned, maximize_posterior(self.terms, assigned, np.inf), reading.score)
