"""`fit_covariance`: the estimator of every covariance model, by restricted likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xned.covariance.anisotropy import Plane
from xned.covariance.candidate import Candidate
from xned.covariance.domain import measure_domain
from xned.covariance.model import CovarianceModel
from xned.covariance.replicates import Replicate, extract_replicate
from xned.covariance.selection import ModelSelection, SelectionOptions, build_neighbor_search
from xned.covariance.slices import (
    DEFAULT_TERM_COUNT,
    SharedStructure,
    SliceEstimates,
    VariancePrior,
    estimate_variance_prior,
    fit_slices,
)
from xned.covariance.vecchia import build_terms, evaluate_likelihood
from xned.engine.metric import Metric
from xned.engine.table import Table

_MIN_REPLICATE_TERM_COUNT = 128  # slices are omitted rather than thinned below this
_MAX_REPLICATE_COUNT = 256  # bounds the time for many slices of few sites
_MAX_TOTAL_SITE_COUNT = 1 << 19  # bounds the time for many slices of many sites
_MIN_DEGREES_OF_FREEDOM = 3  # with fewer in all, no correlation can be estimated


@dataclass(frozen=True, eq=False)
class LikelihoodResult:
    """The structure that all slices share. The estimates for each slice of `table` are computed on first use."""

    table: Table
    structure: SharedStructure
    alternatives: tuple[Candidate, ...]  # the other models that were fitted, for `compute_posterior`
    replicates: tuple[Replicate, ...]  # the slices and groups that determined `structure`
    term_count: int
    dispersion: float = 1.0  # by which the log-likelihood was divided, for heavy tails and correlated replicates

    @cached_property
    def estimates(self) -> SliceEstimates:
        return fit_slices(self.table, self.structure, self.term_count)

    @cached_property
    def log_likelihood(self) -> float:
        """The restricted log-likelihood for each observation, in the values' unit; NaN if the values are constant.

        Fits of two transforms of the same observations are comparable once the mean log derivative is added.
        """
        if not self.replicates:
            return np.nan
        candidate = self.structure.candidate
        terms = build_terms(self.replicates, self.structure.search, candidate.domain.projection, self.term_count)
        counts, scales = terms.degrees_of_freedom, [replicate.scale for replicate in self.replicates]
        profiled = evaluate_likelihood(terms, candidate.build_quadratic_model()).log_likelihood
        return float((profiled - counts @ (np.log(scales) + (1 + np.log(2 * np.pi / counts)) / 2)) / counts.sum())

    @property
    def model(self) -> CovarianceModel:
        return self.estimates.model


def sample_replicates(table: Table, is_sphere: bool, term_count: int) -> list[Replicate]:
    """Return replicates with variation about their regression, spread evenly over the slices and groups."""
    site_counts = np.broadcast_to(table.compute_valid_mask(), table.shape).sum(axis=-1)
    indices = np.argwhere(site_counts > 1 + len(table.covariates))
    golden_ratio_order = np.argsort(np.arange(len(indices)) * (np.sqrt(5) - 1) / 2 % 1)
    replicates: list[Replicate] = []
    remaining_terms, remaining_sites = term_count, _MAX_TOTAL_SITE_COUNT
    for slice_index, group_index in indices[golden_ratio_order]:
        replicate = extract_replicate(table, slice_index, group_index, is_sphere)
        if replicate and not replicate.is_constant:
            replicates.append(replicate)
            remaining_terms -= min(replicate.site_count, _MIN_REPLICATE_TERM_COUNT)
            remaining_sites -= replicate.site_count
        if min(remaining_terms, remaining_sites) <= 0 or len(replicates) == _MAX_REPLICATE_COUNT:
            break
    return replicates


def fit_covariance(
    table: Table,
    metric: Metric,
    *,
    plane: Plane | None = None,
    family: tuple[int, float] | None = None,
    anisotropy: bool | None = None,
    fit_axis_scales: bool = True,
    tied_axes: Sequence[tuple[int, ...]] = (),
    max_structure_count: int = 2,
    with_independence: bool = False,
    with_long_memory: bool = False,
    with_panel_components: bool = True,
    term_count: int = DEFAULT_TERM_COUNT,
) -> LikelihoodResult:
    """Select and fit the covariance of ``table.values[0]`` about a linear function of `table.covariates`.

    Parameters
    ----------
    table
        In memory. Each slice and group is an independent replicate with its own coefficients and variance.
        A weight divides the nugget of its observation.
    metric
        Ranges are reported in its lengths. An axis of zero scale is ignored.
    plane
        The two horizontal axes off the sphere, which share a range and may be anisotropic.
    family
        A family's code and shape, to fit one structure of that family. By default the likelihood selects them.
    anisotropy
        True forces it and False forbids it. By default the likelihood decides.
    fit_axis_scales
        Whether each axis outside the plane or sphere has its own range. Otherwise `metric` fixes their ratios.
    tied_axes
        Further sets of axes that share a range, such as the cosine and the sine of a periodic predictor.
    max_structure_count
        1 or 2, not counting panel components.
    with_independence
        Whether a pure nugget is a candidate. It would make the map of a small sample flat.
    with_long_memory
        Whether the Cauchy family is a candidate.
    with_panel_components
        Whether components that vary with one axis or the location only, as by day or by station, are candidates.
    term_count
        The number of conditional densities in the likelihood, to which the time is proportional.
    """
    replicates = sample_replicates(table, metric.sphere, term_count)
    log_weights = np.log(np.concatenate([replicate.weights for replicate in replicates] or [np.ones(1)]))
    weight_scale = float(np.exp(log_weights.mean()))
    replicates = [replicate._replace(weights=replicate.weights / weight_scale) for replicate in replicates]
    domain = measure_domain(replicates, metric, plane, fit_axis_scales, tied_axes)
    if not replicates:
        candidate = Candidate(domain, (), np.zeros(2))
        structure = SharedStructure(
            candidate, build_neighbor_search(candidate, 1), VariancePrior(np.nan, np.inf), 1.0, np.inf, False
        )
        return LikelihoodResult(table, structure, (), (), term_count)
    if sum(replicate.site_count - replicate.rank for replicate in replicates) < _MIN_DEGREES_OF_FREEDOM:
        domain = domain._replace(groups=(), plane=None)

    options = SelectionOptions(
        family, anisotropy, max_structure_count, with_independence, with_long_memory, with_panel_components, term_count
    )
    selection = ModelSelection(replicates, domain, options)
    selection.select_model()
    candidate, scales = selection.best.candidate, np.array([replicate.scale for replicate in replicates])
    prior = estimate_variance_prior(scales, selection.terms, selection.best.evaluation)
    parameter_count = len(candidate.free_directions)
    degrees_of_freedom = selection.terms.degrees_of_freedom.sum() / parameter_count if parameter_count else np.inf
    structure = SharedStructure(
        candidate, selection.search, prior, weight_scale, degrees_of_freedom, len(replicates) > 1
    )
    return LikelihoodResult(
        table, structure, tuple(selection.alternatives), tuple(replicates), term_count, selection.terms.dispersion
    )
