"""Forward selection among covariance models by penalized likelihood."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xned.covariance.candidate import Candidate, ComponentSpec
from xned.covariance.domain import Domain
from xned.covariance.optimization import FINAL_TOLERANCE, maximize_posterior
from xned.covariance.replicates import Replicate
from xned.covariance.vecchia import NeighborSearch, Terms, build_terms, estimate_design_effect
from xned.engine.compiling import Floats
from xned.engine.covariance import CAUCHY, EXPONENTIAL, MATERN, compute_correlations

PARAMETER_PENALTY = 1.5  # in log-likelihood, between Akaike's 1 and a test at the 5% level

_NEIGHBOR_COUNT = 20  # more hardly change the estimates
_JOINT_NEIGHBOR_COUNT = 14  # with several axis groups: the nearest in all groups together
_ALIGNED_NEIGHBOR_COUNT = 10  # and the total of those nearest in one group, such as at one station or on one day
_RECURRENT_SHRINKAGE, _CONTINUOUS_SHRINKAGE = 1e-3, 0.02  # of the other groups' lags in that search
_SEARCH_RESOLUTION = 0.25  # parameters are rounded to this for the search, so that rounding errors change no neighbor
_MAX_SEARCH_DISTORTION = 1.4  # metrics whose axis ratios differ by less give nearly the same neighbors
_MAX_SEARCH_COUNT = 3  # alternations between fitting a metric and finding neighbors in it
_MAX_START_LOG_ODDS = 4.0  # of a sill against the nugget, because a vanishing nugget has no gradient
_LONG_MEMORY_POWERS = 0.5, 1.0
_ROUGH, _SMOOTH, _VERY_SMOOTH = (EXPONENTIAL, 0.0), (MATERN, 1.5), (MATERN, 2.5)


class SelectionOptions(NamedTuple):
    """See `fit_covariance`."""

    family: tuple[int, float] | None
    anisotropy: bool | None
    max_structure_count: int
    with_independence: bool
    with_long_memory: bool
    with_panel_components: bool
    term_count: int


def count_parameters(candidate: Candidate) -> int:
    """Count the free parameters, and the shapes that only evidence should select.

    Overstating the smoothness costs a prediction far more than understating it.
    """
    shape_counts = {_ROUGH: 0, _VERY_SMOOTH: 2}
    return len(candidate.free_directions) + max((shape_counts.get(spec[:2], 1) for spec in candidate.specs), default=0)


def _find_equivalent_lags(candidate: Candidate, site_count: int) -> Floats:
    """Return a log lag for each axis group, such that all have one semivariance and enclose a neighborhood."""
    domain, log_lags = candidate.domain, np.linspace(-14, 5, 77)
    semivariances = np.zeros((len(domain.groups), len(log_lags)))
    for spec, row in zip(candidate.specs, candidate.component_parameters, strict=True):
        if len(spec.groups) == len(domain.groups):
            distances = spec.length_ratio * np.exp(log_lags - row[1:, None])
            semivariances += np.exp(row[0]) * (1 - compute_correlations(distances, spec.family, spec.shape))
    log_semivariances = np.log(semivariances + 1e-300) + 1e-6 * log_lags  # strictly increasing
    levels = np.sort(log_semivariances.ravel())
    lags = np.array([np.interp(levels, row, log_lags) for row in log_semivariances])
    dimension_counts = [len(group.axes) - (domain.metric.sphere and 0 in group.axes) for group in domain.groups]
    log_volumes = dimension_counts @ np.minimum(lags + np.log(2), 0)
    return np.array([np.interp(np.log(min(_NEIGHBOR_COUNT / site_count, 0.2)), log_volumes, row) for row in lags])


def build_neighbor_search(candidate: Candidate, site_count: int) -> NeighborSearch:
    """Return the metrics in which the neighbors under `candidate` are nearest. Their scale is arbitrary."""
    domain = candidate.domain
    if not candidate.specs:
        return NeighborSearch(domain.projection[None], (1,))
    lags = _find_equivalent_lags(candidate, site_count)
    spec = ComponentSpec(*_ROUGH, tuple(range(len(lags))))
    joint = candidate.replace_components((spec,), np.append(0.0, lags - lags[0]))
    joint = replace(joint, parameters=np.round(joint.parameters / _SEARCH_RESOLUTION) * _SEARCH_RESOLUTION)
    component = joint.build_model().components[0]
    matrices = [component.scaling_matrix * domain.projection.any(axis=0) / component.range]
    if len(domain.groups) == 1:
        return NeighborSearch(np.array(matrices), (_NEIGHBOR_COUNT,))
    for group in domain.groups:
        shrinkage = _RECURRENT_SHRINKAGE if group.is_recurrent else _CONTINUOUS_SHRINKAGE
        is_in_group = np.isin(np.arange(domain.metric.axis_count), group.axes)
        matrices.append(np.where(is_in_group, 1, shrinkage)[:, None] * domain.projection)
    aligned_count = max(_ALIGNED_NEIGHBOR_COUNT // len(domain.groups), 1)
    return NeighborSearch(np.array(matrices), (_JOINT_NEIGHBOR_COUNT, *[aligned_count] * len(domain.groups)))


class ModelSelection:
    """The best candidate so far, and the terms on which the next one is compared with it."""

    def __init__(self, replicates: Sequence[Replicate], domain: Domain, options: SelectionOptions) -> None:
        self.replicates, self.domain, self.options = replicates, domain, options
        self.all_groups = tuple(range(len(domain.groups)))
        self.site_count = max(replicate.site_count for replicate in replicates)
        self.alternatives: list[Candidate] = []  # the candidates that were fitted and rejected
        self.independence = Candidate(domain, (), np.zeros(2))
        start = self.independence
        if domain.groups:
            lengths = [0.5 * np.log(0.5 * group.spacing) for group in domain.groups]
            spec = ComponentSpec(*_ROUGH, self.all_groups)
            start = start.replace_components((spec,), np.array([1.5, *lengths]))
        self.search = build_neighbor_search(start, self.site_count)
        self.terms = self._build_terms()
        self.best = maximize_posterior(self.terms, start)

    def _build_terms(self) -> Terms:
        return build_terms(self.replicates, self.search, self.domain.projection, self.options.term_count)

    def _update_terms(self) -> None:
        """Adopt the neighbors and the dispersion of the best candidate, and refit it."""
        for _ in range(_MAX_SEARCH_COUNT):
            search = build_neighbor_search(self.best.candidate, self.site_count)
            distortions = np.linalg.svdvals(search.matrices[0] @ np.linalg.pinv(self.search.matrices[0]))
            distortions = distortions[distortions > 1e-9 * distortions[0]]
            is_stable = distortions[0] < _MAX_SEARCH_DISTORTION * distortions[-1]
            design_effect = estimate_design_effect(self.replicates, self.terms, self.best.evaluation)
            if not is_stable:
                self.search = search
                self.terms = self._build_terms()
            self.terms = self.terms._replace(dispersion=self.best.evaluation.dispersion * design_effect)
            self.best = maximize_posterior(self.terms, self.best.candidate)
            if is_stable:
                return

    def _try_candidate(self, start: Candidate, *, is_forced: bool = False) -> bool:
        """Fit `start`, and return whether it has become the best candidate."""
        added_count = count_parameters(start) - count_parameters(self.best.candidate)
        penalty = PARAMETER_PENALTY * added_count
        required = -np.inf if is_forced else self.best.log_density + penalty
        optimum = maximize_posterior(self.terms, start, required_density=required)
        if start.is_anisotropic and self.domain.is_global and optimum.candidate.parameters[0] > 0:
            return False  # `Anisotropy` cannot express a polar axis of longer range
        is_better = optimum.log_density > required
        if is_forced:
            self.alternatives.clear()
        else:
            self.alternatives.append((self.best if is_better else optimum).candidate)
        self.best = optimum if is_better else self.best
        return is_better

    def _try_structures(
        self, base: Candidate, families: Sequence[tuple[int, float]], rows: Floats, *, is_forced: bool = False
    ) -> bool:
        """Try structures of `families`, with the initial parameters `rows`, instead of the first one of `base`."""
        specs = (*(ComponentSpec(*family, self.all_groups) for family in families), *base.specs[1:])
        rows = np.vstack([rows, base.component_parameters[1:]])
        rows[:, 0] -= max(rows[:, 0].max() - _MAX_START_LOG_ODDS, 0.0)
        return self._try_candidate(base.replace_components(specs, rows), is_forced=is_forced)

    def _try_family(self, family: tuple[int, float], base: Candidate, *, is_forced: bool = False) -> bool:
        row = base.component_parameters[0].copy()
        row[1:] -= max(row[1:].min() + 1.5, 0.0)  # a smoother family has shorter ranges
        return self._try_structures(base, [family], row, is_forced=is_forced)

    def _try_anisotropy(self) -> None:
        candidate = self.best.candidate
        if self.domain.plane and self.options.anisotropy is not False and not candidate.is_anisotropic:
            self._try_candidate(replace(candidate, is_anisotropic=True), is_forced=bool(self.options.anisotropy))
            self._update_terms()

    def _try_two_structures(self, base: Candidate) -> None:
        """Split the first structure of `base` into one of shorter range and one of longer range."""
        row = base.component_parameters[0]
        spacing = np.mean([np.log(group.spacing) for group in self.domain.groups])
        shift = min((spacing - row[1:].mean()) / 2, -0.5)
        pairs = [(_SMOOTH, _ROUGH), (_ROUGH, _SMOOTH)]
        if base.specs[0][:2] == _VERY_SMOOTH:
            pairs = [(_VERY_SMOOTH, _VERY_SMOOTH), (_ROUGH, _VERY_SMOOTH)]
        for pair in pairs:
            short = np.append(row[0] - (2 if pair[0] == _ROUGH else 1), row[1:] + shift)
            self._try_structures(base, pair, np.array([short, np.append(row[0], row[1:] + 1)]))

    def _try_panel_component(self, group_index: int) -> None:
        """Try a further component that varies along one axis group only."""
        base = self.best.candidate
        row = np.zeros(1 + len(self.all_groups))
        row[0] = np.logaddexp.reduce([0.0, *base.component_parameters[:, 0]]) - 1.5
        group = self.domain.groups[group_index]
        row[1 + group_index] = np.log(group.spacing) if group.is_recurrent else -1.0
        specs = (*base.specs, ComponentSpec(*_ROUGH, (group_index,)))
        self._try_candidate(base.replace_components(specs, np.vstack([base.component_parameters, row])))

    def select_model(self) -> None:
        """Leave the selected candidate in `best`, fully converged."""
        if not self.domain.groups:
            return
        options = self.options
        self._update_terms()
        self._try_anisotropy()  # with the exponential family first, whose likelihood has the fewest local maxima
        initial = self.best.candidate
        if options.family:
            self._try_family(options.family, initial, is_forced=True)
        else:
            if self._try_family(_SMOOTH, initial):
                self._try_family(_VERY_SMOOTH, self.best.candidate)
                self._update_terms()
            if options.with_panel_components and len(self.all_groups) > 1:
                for index in self.all_groups:
                    self._try_panel_component(index)
            single = self.best.candidate
            for power in _LONG_MEMORY_POWERS if options.with_long_memory else ():
                self._try_family((CAUCHY, power), single)
            if options.max_structure_count > 1:
                self._try_two_structures(single)
        if self.best.candidate is not initial:
            self._update_terms()
            self._try_anisotropy()
        if options.with_independence and not options.anisotropy:
            self._try_candidate(self.independence)
        self.best = maximize_posterior(self.terms, self.best.candidate, FINAL_TOLERANCE)
