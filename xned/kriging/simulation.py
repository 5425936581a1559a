"""Fields drawn given the data: the estimate plus simulated kriging errors."""

import functools
import operator

import numpy as np
import xarray as xr

from xned.covariance.conditional import Points, simulate_errors
from xned.covariance.model import CovarianceModel
from xned.engine.compiling import Floats
from xned.engine.threads import split_range
from xned.fits.distribution import Distribution
from xned.fits.error_terms import TARGET_DIM, ErrorTerm
from xned.labelled.targets import Targets, check_result_size

REALIZATION_DIM = "realization"
_BATCH_VALUE_COUNT = 1 << 17  # bounds the temporary arrays of a transform


def _simulate_slice(
    count: int,
    seeds: tuple[int, int],
    model: CovarianceModel | None,
    sites: Points,
    targets: Points,
    columns: Floats,
    is_valid: np.ndarray,
    slice_index: int,
) -> Floats:
    errors = np.zeros((count, columns.shape[1]))
    if model is not None:
        errors = simulate_errors(model, sites, targets, count, np.random.default_rng([*seeds, int(slice_index)]))
        errors *= columns[0]
    if is_valid.all():
        return errors
    fields = np.full((count, len(is_valid)), np.nan)
    fields[:, is_valid] = errors
    return fields


def simulate_conditional_fields(
    distribution: Distribution, terms: list[ErrorTerm], targets: Targets, count: int, seed: int
) -> xr.Variable:
    """Return `count` fields along `REALIZATION_DIM`. Each slice has its own random stream, so chunks do not matter."""
    center, transform = distribution.candidates[0].center, distribution.transform
    target_sizes, is_lazy = {dim: center.sizes[dim] for dim in targets.dims}, center.chunks is not None
    check_result_size(
        targets.target_count, count * (1 if is_lazy else center.size // max(targets.target_count, 1)), False
    )
    output_sizes = {REALIZATION_DIM: count, TARGET_DIM: targets.target_count}
    parts = (
        term.apply_to_slices(
            functools.partial(_simulate_slice, count, (seed, index)), [term.scale], target_sizes, output_sizes
        )
        for index, term in enumerate(terms)
    )
    flat = functools.reduce(operator.add, parts).transpose(REALIZATION_DIM, ..., TARGET_DIM)
    errors = xr.Variable((*flat.dims[:-1], *target_sizes), flat.data.reshape(*flat.shape[:-1], *target_sizes.values()))

    def compute_fields(errors: xr.Variable) -> xr.Variable:
        latent = errors + center
        return latent if transform is None else transform.compute_values(latent).transpose(*errors.dims)

    if is_lazy:
        return compute_fields(errors.chunk(center.chunksizes))
    for batch in split_range(count, _BATCH_VALUE_COUNT // max(center.size, 1) + 1):
        errors[batch] = compute_fields(errors[batch])
    return errors
