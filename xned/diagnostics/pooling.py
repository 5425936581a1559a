"""One variance, nugget and range for a set of replicates, under the structure that all slices share."""

import itertools
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xned.chunked.aliases import MaybeDelayed
from xned.chunked.reduce import compute_together
from xned.chunked.subsample import Subsample, draw_subsample
from xned.covariance.likelihood import LikelihoodResult
from xned.covariance.model import CovarianceModel
from xned.covariance.optimization import FINAL_TOLERANCE, maximize_posterior
from xned.covariance.replicates import extract_replicate
from xned.covariance.vecchia import build_terms
from xned.diagnostics.likelihood_fit import SUBSAMPLE_VALUE_COUNT
from xned.engine.compiling import Floats
from xned.engine.table import Table
from xned.labelled.observations import Dims, Observations

_MIN_REPLICATE_VALUE_COUNT = 256  # a replicate counts as at least this many values, which bounds their number
_SUBSAMPLES_PER_PASS = 32  # bounds the memory for lazy data


class PooledEstimates(NamedTuple):
    model: CovarianceModel
    is_resolved: np.ndarray
    degrees_of_freedom: Floats


def _fit_replicates(table: Table, result: LikelihoodResult) -> PooledEstimates:
    """Return scalar estimates, in which all sills have one factor against the nugget, and all ranges another."""
    structure, candidate = result.structure, result.structure.candidate
    extracted = (extract_replicate(table, i, j, candidate.domain.metric.sphere) for i, j in np.ndindex(table.shape[:2]))
    observed = [replicate for replicate in extracted if replicate and replicate.site_count > replicate.rank]
    replicates = [replicate for replicate in observed if not replicate.is_constant]
    variance, degrees_of_freedom = 0.0 if observed else np.nan, np.nan
    if replicates:
        terms = build_terms(replicates, structure.search, candidate.domain.projection, result.term_count)
        is_sill = np.zeros_like(candidate.component_parameters)
        is_sill[:, 0] = 1
        directions = np.array([np.append([0.0, 0.0], rows) for rows in (is_sill, 1 - is_sill)])[
            : 2 * bool(is_sill.size)
        ]
        optimum = maximize_posterior(terms, candidate, FINAL_TOLERANCE, directions=directions)
        candidate, count = optimum.candidate, terms.degrees_of_freedom.sum()
        variance = float(np.square([r.scale for r in replicates]) @ optimum.evaluation.residual_sums / count)
        degrees_of_freedom = count / (1 + len(candidate.free_directions))
    model = candidate.build_model()
    components = tuple(replace(component, sill=component.sill * variance) for component in model.components)
    is_resolved = np.array(bool(replicates and candidate.specs) and candidate.is_resolved)
    return PooledEstimates(
        CovarianceModel(components, model.nugget * variance), is_resolved, np.array(degrees_of_freedom)
    )


def _draw_replicates(observations: Observations, indexers: Mapping[Hashable, int]) -> MaybeDelayed[Subsample]:
    table = observations.table.map_columns(lambda column: column.isel(indexers, missing_dims="ignore"))
    selection = replace(observations, data=observations.data.isel(indexers), table=table)
    value_count = min(
        SUBSAMPLE_VALUE_COUNT * observations.row_count // _MIN_REPLICATE_VALUE_COUNT, SUBSAMPLE_VALUE_COUNT
    )
    return draw_subsample(selection.build_blocks(), value_count)


def estimate_pooled_slices(observations: Observations, result: LikelihoodResult, dims: Dims) -> PooledEstimates:
    """Return flat arrays over the batch dimensions `dims`. The slices along the other ones are replicates."""
    indices = np.ndindex(*(observations.data.sizes[dim] for dim in dims))
    subsamples = (_draw_replicates(observations, dict(zip(dims, index, strict=True))) for index in indices)
    models, is_resolved, degrees_of_freedom = zip(
        *(
            _fit_replicates(subsample.table, result)
            for batch in itertools.batched(subsamples, _SUBSAMPLES_PER_PASS, strict=False)
            for subsample in compute_together(*batch)
        ),
        strict=True,
    )
    components = tuple(
        replace(versions[0], sill=np.array([c.sill for c in versions]), range=np.array([c.range for c in versions]))
        for versions in zip(*(model.components for model in models), strict=True)
    )
    model = CovarianceModel(components, np.array([model.nugget for model in models]))
    return PooledEstimates(model, np.array(is_resolved), np.array(degrees_of_freedom))
