"""The mean of a kriged field over regions, with a standard error that allows for the correlation of its errors."""

import functools
from typing import NamedTuple

import numpy as np
import xarray as xr

from xned.covariance.conditional import Points, compute_sum_variances
from xned.covariance.model import CovarianceModel
from xned.covariance.transforms import LOG
from xned.engine.compiling import Floats
from xned.fits.distribution import Distribution, LocationScale, ValueTransform
from xned.fits.error_terms import TARGET_DIM, ErrorTerm, flatten_dims
from xned.fits.value_range import ValueRange
from xned.kriging.regions import Regions
from xned.kriging.transformed import AmountTransform, compute_deviations
from xned.labelled.targets import Targets


class _Transforms(NamedTuple):
    value_range: ValueRange | None
    amount: AmountTransform | None


def _split_transform(transform: ValueTransform | None) -> _Transforms:
    value_range = transform if isinstance(transform, ValueRange) else None
    inner = value_range.inner if value_range else transform
    return _Transforms(value_range, inner if isinstance(inner, AmountTransform) else None)


def _sum_regions(values: Floats, codes: Floats, region_count: int) -> Floats:
    is_valid = ~np.isnan(values + codes)
    return np.bincount(codes[is_valid].astype(int), values[is_valid], region_count)


def _compute_slice_variances(
    region_count: int,
    model: CovarianceModel | None,
    sites: Points,
    targets: Points,
    columns: Floats,
    *_: object,
) -> Floats:
    if model is None:
        return np.zeros(region_count)
    return compute_sum_variances(model, sites, targets, columns[1:], columns[0].astype(int), region_count)


def _expand_errors(distribution: Distribution, amount: AmountTransform | None) -> list[xr.Variable]:
    """Return the standard deviation of the error's part that is linear in the latent error, and any remainder's."""
    if amount is None:
        return [distribution.stderr, 0 * distribution.stderr]
    center, scale, _ = distribution.candidates[0]
    total, linear = compute_deviations(amount.link, center, scale**2, amount.noise_variance)
    return [linear, (total**2 - linear**2).clip(0) ** 0.5]


def compute_block_distribution(
    distribution: Distribution, terms: list[ErrorTerm], targets: Targets, regions: Regions, mask: xr.Variable | None
) -> Distribution:
    """Return the distribution of each region's weighted mean over its targets that have an estimate."""
    estimate, (value_range, amount) = distribution.estimate, _split_transform(distribution.transform)
    target_sizes, output_sizes = {d: estimate.sizes[d] for d in targets.dims}, {regions.dim: regions.region_count}
    is_valid = estimate.notnull() if mask is None else estimate.notnull() & mask
    weights = (regions.weights * is_valid).where(is_valid & (regions.weights > 0) & regions.codes.notnull())

    def sum_regions(values: xr.Variable) -> xr.Variable:
        return xr.apply_ufunc(
            functools.partial(_sum_regions, region_count=regions.region_count),
            *(flatten_dims(variable, target_sizes) for variable in (values, regions.codes)),
            input_core_dims=[[TARGET_DIM]] * 2,
            output_core_dims=[[regions.dim]],
            vectorize=True,
            dask="parallelized",
            output_dtypes=[float],
            dask_gufunc_kwargs={"output_sizes": output_sizes},
        )

    totals = sum_regions(weights)
    totals = totals.where(totals > 0)
    _, scale, errors = distribution.candidates[0]
    function, variance = functools.partial(_compute_slice_variances, regions.region_count), xr.Variable((), 0.0)
    for term in terms:
        fraction = weights * (term.scale / scale.where(scale > 0)).fillna(0.0)
        columns = [regions.codes, *(fraction * deviation for deviation in _expand_errors(distribution, amount))]
        variance = variance + term.apply_to_slices(function, columns, target_sizes, output_sizes)
    mean = sum_regions(weights * estimate) / totals
    stderr = (variance**0.5 / totals).where(sum_regions(weights * scale.isnull()) == 0)

    candidate, transform = LocationScale(mean, stderr, errors), None
    if amount is not None:  # a sum of skewed amounts is close to the lognormal variable with its moments
        positive_mean = mean.clip(1e-150)
        log_variance = xr.ufuncs.log1p((stderr / positive_mean) ** 2)
        candidate = LocationScale(xr.ufuncs.log(positive_mean) - log_variance / 2, log_variance**0.5, errors)
        transform = AmountTransform(LOG)
    if value_range is not None:
        return Distribution(mean, stderr, stderr * np.nan, [candidate], transform=value_range.wrap_transform(transform))
    return Distribution(mean, stderr, stderr * np.nan, [candidate], transform=transform)
