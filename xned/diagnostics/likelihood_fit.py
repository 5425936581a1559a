"""The restricted likelihood applied to labelled, possibly lazy observations. `dependence` and `krige` share it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from math import prod
from typing import Any

import numpy as np

from xned.chunked.gather import apply_to_slices
from xned.chunked.reduce import compute_together
from xned.chunked.subsample import MAX_SUBSAMPLE_ROWS, draw_subsample
from xned.covariance.candidate import Candidate, ComponentSpec
from xned.covariance.likelihood import LikelihoodResult, fit_covariance
from xned.covariance.local_scale import LocalScale
from xned.covariance.optimization import maximize_posterior
from xned.covariance.selection import PARAMETER_PENALTY
from xned.covariance.slices import SharedStructure, SliceEstimates, estimate_variance_prior, fit_slices
from xned.covariance.vecchia import Terms, build_terms
from xned.diagnostics.conversion import build_dependence
from xned.diagnostics.model import Dependence
from xned.diagnostics.parameters import read_family
from xned.diagnostics.scale_labels import label_local_scale
from xned.engine.compiling import Floats
from xned.engine.covariance import CAUCHY, FAMILIES, MATERN
from xned.engine.table import Table
from xned.labelled.observations import Observations
from xned.labelled.scales import build_default_metric

type Family = tuple[int, float]  # a code and a shape

SUBSAMPLE_VALUE_COUNT = 1 << 18  # of all slices together; more than the likelihood selects its terms from
FITTED_SHAPES = {MATERN: (1.5, 0.5, 2.5), CAUCHY: (2.0, 1.0, 0.5)}


def fit_structure(
    observations: Observations, family: Family | None = None, anisotropy: bool | None = None, **options: Any
) -> LikelihoodResult:
    """Fit the structure that all slices share to a bounded subsample. `options` are those of `fit_covariance`."""
    subsample, metric = compute_together(
        draw_subsample(observations.build_blocks(), SUBSAMPLE_VALUE_COUNT), build_default_metric(observations)
    )
    plane, options["tied_axes"] = observations.space.plane, observations.space.circle_axes
    return fit_covariance(
        subsample.table, metric, plane=plane, family=family, anisotropy=anisotropy if plane else False, **options
    )


def rebuild_terms(result: LikelihoodResult) -> Terms:
    """Return the terms of the likelihood that `result` maximizes."""
    structure = result.structure
    terms = build_terms(result.replicates, structure.search, structure.candidate.domain.projection, result.term_count)
    return terms._replace(dispersion=result.dispersion)


def prefer_independence(result: LikelihoodResult) -> LikelihoodResult:
    """Return the fit of a pure nugget, unless the penalized likelihood of `result` is higher."""
    fitted, terms = result.structure.candidate, rebuild_terms(result)
    independence = Candidate(fitted.domain, (), np.zeros(2))
    null, alternative = (maximize_posterior(terms, candidate) for candidate in (independence, fitted))
    if alternative.log_density - PARAMETER_PENALTY * len(fitted.free_directions) > null.log_density:
        return result
    prior = estimate_variance_prior(np.array([r.scale for r in result.replicates]), terms, null.evaluation)
    structure = result.structure._replace(candidate=independence, variance_prior=prior, degrees_of_freedom=np.inf)
    return replace(result, structure=structure)


def find_better_family(result: LikelihoodResult, families: Sequence[Family], min_gain: float) -> Family | None:
    """Return the family whose single structure has the best penalized likelihood, if that gains `min_gain`."""
    fitted = result.structure.candidate
    if not (families and fitted.specs and fitted.length_mask.all()):
        return None
    terms = rebuild_terms(result)
    row = np.average(fitted.component_parameters, axis=0, weights=fitted.variance_fractions[:-1])
    row[0] = min(np.logaddexp.reduce(fitted.component_parameters[:, 0]), 4.0)  # a vanishing nugget has no gradient
    saved_parameter_count = fitted.component_parameters.size - row.size
    required = maximize_posterior(terms, fitted).log_density - PARAMETER_PENALTY * saved_parameter_count + min_gain
    best_family = None
    for family in families:
        start = fitted.replace_components((ComponentSpec(*family, fitted.specs[0].groups),), row)
        if (density := maximize_posterior(terms, start, required_density=required).log_density) > required:
            best_family, required = family, density
    return best_family


def fit_family(observations: Observations, name: object, **options: Any) -> LikelihoodResult:
    """Apply `fit_structure` with one structure of the named family, and the best of its `FITTED_SHAPES`."""
    code = FAMILIES.index(read_family(name))
    default, *others = ((code, shape) for shape in FITTED_SHAPES.get(code, (0.0,)))
    result = fit_structure(observations, default, **options)
    family = find_better_family(result, others, 0.0)
    return fit_structure(observations, family, **options) if family else result


def _map_arrays(estimates: SliceEstimates, function: Callable[[np.ndarray], np.ndarray]) -> SliceEstimates:
    arrays = {field.name: getattr(estimates, field.name) for field in fields(estimates) if field.name != "model"}
    model = estimates.model.map_slices(function)
    return SliceEstimates(model, **{name: function(array) for name, array in arrays.items()})


def _fit_block(table: Table, structure: SharedStructure, term_count: int) -> Floats:
    """Return all arrays of the `SliceEstimates` as one of (outputs, slices, groups)."""
    columns: list[np.ndarray] = []

    def collect_array(array: np.ndarray) -> np.ndarray:
        columns.append(array.reshape(*array.shape[:2], prod(array.shape[2:])))
        return array

    _map_arrays(fit_slices(table, structure, term_count), collect_array)
    return np.moveaxis(np.concatenate(columns, axis=-1, dtype=float), -1, 0)


def estimate_slices(observations: Observations, result: LikelihoodResult) -> SliceEstimates:
    """Estimate every slice and group under the structure of `result`. Lazy data are computed block by block."""
    sizes = observations.data.sizes
    shape = tuple(prod(sizes[dim] for dim in dims) for dims in observations.split_batch_dims())
    if result.table.shape[:2] == shape:
        return result.estimates
    empty = replace(result, table=result.table.map_columns(lambda column: column[:, :0]))
    function = functools.partial(_fit_block, structure=result.structure, term_count=result.term_count)
    output_count = len(function(empty.table))
    (outputs,) = compute_together(
        apply_to_slices(observations.build_blocks(), function, output_count, MAX_SUBSAMPLE_ROWS)
    )
    rows = iter(outputs.reshape(output_count, *shape))

    def take_rows(like: np.ndarray) -> np.ndarray:
        stacked = np.stack([next(rows) for _ in range(prod(like.shape[2:]))], axis=-1)
        return stacked.reshape(*shape, *like.shape[2:]).astype(like.dtype)

    return _map_arrays(empty.estimates, take_rows)


def build_fitted_dependence(
    observations: Observations, result: LikelihoodResult, estimates: SliceEstimates, local_scale: LocalScale | None
) -> Dependence:
    """Label the `estimates` of all slices under `result`, with what else `krige` needs to reproduce its limits."""
    is_resolved = estimates.is_resolved & bool(result.structure.candidate.specs)
    dims, degrees_of_freedom = observations.block_dims, estimates.effective_degrees_of_freedom
    model = build_dependence(estimates.model, observations, dims, is_resolved, degrees_of_freedom)
    model.local_scale = None if local_scale is None else label_local_scale(local_scale, observations.space)
    return model
