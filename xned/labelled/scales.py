"""The default metric for neighbour searches: each scale group is divided by its standard deviation."""

import numpy as np
import xarray as xr

from xned.chunked.aliases import Array, MaybeDelayed
from xned.chunked.reduce import call_or_delay, reduce_rows
from xned.engine import comoments
from xned.engine.compiling import Floats
from xned.engine.metric import EARTH_RADIUS_KM, Metric
from xned.engine.table import Table
from xned.labelled.observations import Observations
from xned.labelled.space import build_metric_from_lengths


def _select_observed_sites(observations: Observations) -> Table:
    """Return a table without slice dimensions, in which a site is missing if no slice has a valid value there."""
    table, (slice_dims, _) = observations.table, observations.split_batch_dims()
    if not slice_dims:
        return Table(table.coordinates, table.covariates, table.values, table.weights)
    is_valid = table.values[0].notnull()
    if table.weights:
        is_valid = xr.apply_ufunc(np.logical_and, is_valid, table.weights[0] > 0, dask="allowed")
    is_observed = is_valid.any([dim for dim in slice_dims if dim in is_valid.dims])
    values = xr.Variable(is_observed.dims, np.where(is_observed.data, 0.0, np.nan))
    return Table(table.coordinates, table.covariates, (values,))


def compute_column_variances(observations: Observations, *, pool_groups: bool = True) -> Array:
    """Compute the within-group variance of each engine coordinate and covariate; lazy if the observations are.

    Without `pool_groups`, the result has the group dimensions too.
    """
    table = _select_observed_sites(observations)
    output_count = 1 + len(table.coordinates) + observations.space.sphere + len(table.covariates)
    blocks = observations.build_blocks(table)
    sums = reduce_rows(
        blocks,
        comoments.compute_unweighted_comoments,
        comoments.merge_comoments,
        comoments.get_sums_of_squares,
        output_count,
    )
    sums = sums.sum(axis=tuple(range(1, sums.ndim if pool_groups else 1 + blocks.slice_axes)))
    return sums[1:] / np.maximum(sums[0], 1)


def _build_standardising_metric(variance: Floats, groups: list[int], unit_factors: Floats, sphere: bool) -> Metric:
    if sphere:
        variance = np.r_[variance[:3].sum() / 2 * EARTH_RADIUS_KM**2, variance[3:]]
    pooled = np.bincount(groups, variance[: len(groups)] * unit_factors**2)[groups] / np.bincount(groups)[groups]
    return build_metric_from_lengths(np.sqrt(np.where(pooled > 0, pooled, 1.0)) / unit_factors, sphere)


def build_default_metric(observations: Observations) -> MaybeDelayed[Metric]:
    """Build the default metric. It is a Delayed if it depends on lazy observations."""
    space = observations.space
    groups, unit_factors = space.get_scale_groups()
    if space.has_single_scale:
        return space.build_metric(1 / unit_factors)
    return call_or_delay(
        _build_standardising_metric, compute_column_variances(observations), groups, unit_factors, space.sphere
    )
