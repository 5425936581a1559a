"""Latent values for observations of exactly zero, which say only that the latent field is not positive there."""

import numpy as np
import xarray as xr
from scipy import special

from xned.chunked.aliases import MaybeDelayed
from xned.chunked.local import Operation
from xned.chunked.reduce import call_or_delay
from xned.engine.compiling import Floats
from xned.engine.local.fitting import fit_local_polynomial
from xned.engine.local.smoother import Smoother
from xned.engine.metric import Metric
from xned.engine.search.neighbors import LEAVE_SITE_OUT
from xned.engine.table import Table
from xned.labelled.observations import Observations
from xned.labelled.sample import Sample
from xned.labelled.targets import build_observation_targets

_NEIGHBOR_COUNTS = 8, 32  # the wider window tells the interior of a dry area from its edge
_PRIOR_COUNT = 0.25  # of wet and of dry neighbors, which keeps a wet fraction off 0 and 1


def _build_smoother(metric: Metric, neighbor_count: int) -> Smoother:
    return Smoother(metric, neighbors=neighbor_count, kernel=("biweight", 2, False), leave_out=LEAVE_SITE_OUT)


def _average_neighbors(
    observations: Observations, values: xr.Variable, metric: MaybeDelayed[Metric], neighbor_count: int
) -> xr.Variable:
    """Return the local mean of `values` about each observation, without its own site."""
    sites = observations.replace_coordinates(observations.space, observations.table.coordinates)
    sample, smoother = (
        Sample(sites, Table(sites.table.coordinates, values=(values,))),
        call_or_delay(_build_smoother, metric, neighbor_count),
    )
    return sample.apply_operation(Operation(fit_local_polynomial), build_observation_targets(sites), smoother)[0]


def _compute_truncated_mean(score: Floats) -> Floats:
    """Return the mean of a normal variable of mean `score` and unit variance, given that it is negative."""
    return score - np.sqrt(2 / np.pi) / special.erfcx(score / np.sqrt(2))


def impute_dry_sites(observations: Observations, metric: MaybeDelayed[Metric]) -> xr.Variable:
    """Return the latent values of `observations`, with each zero replaced by its expected negative value.

    The wet fraction of a site's neighbors gives its latent mean, as in a probit model. The scale is that of the wet
    sites' residuals from their neighbors.
    """
    latent = observations.table.values[0]
    is_wet = xr.ufuncs.sign(latent)
    scores = []
    for count in _NEIGHBOR_COUNTS:
        fraction = _average_neighbors(observations, is_wet, metric, count).fillna(0.5)
        probability = (count * fraction + _PRIOR_COUNT) / (count + 2 * _PRIOR_COUNT)
        scores.append(xr.apply_ufunc(special.ndtri, probability, dask="allowed"))
    squares = ((latent - _average_neighbors(observations, latent, metric, _NEIGHBOR_COUNTS[0])) ** 2).where(latent > 0)
    totals, counts = squares.sum(observations.sample_dims), squares.count(observations.sample_dims)
    pooled_variance = (totals.sum() / counts.sum().clip(1)).where(counts.sum() > 0, 1.0)
    variance = (totals / counts.clip(1)).where(counts > 0, pooled_variance)
    depth = xr.apply_ufunc(
        _compute_truncated_mean, sum(scores) / len(scores), dask="parallelized", output_dtypes=[float]
    )
    return latent.where(latent != 0, depth * variance**0.5).transpose(*latent.dims)
