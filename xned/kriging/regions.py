"""The regions and the weights of `predict_block_mean`."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from xned.errors import InputError
from xned.fits.thresholds import add_result_dim
from xned.labelled.areas import apply_area_weights
from xned.labelled.lookup import find_variable
from xned.labelled.matching import collect_entries
from xned.labelled.numbers import check_value_range, read_floats
from xned.labelled.observations import Observations
from xned.labelled.results import select_coords
from xned.labelled.targets import Targets
from xned.labelled.units import strip_unit

REGION_DIM = "xned region"  # of length one, where the targets are not divided


class Regions(NamedTuple):
    codes: xr.Variable  # on the targets: the index of each one's region, or NaN
    region_count: int
    weights: xr.Variable
    result_targets: Targets  # only its coordinates and its order of dimensions apply
    dim: str  # of the regions in the result


def _find_target_variable(target_array: xr.DataArray, source: object, requested: object, argument: str) -> xr.Variable:
    if isinstance(requested, str) and requested not in target_array.coords and source is not None:
        requested = collect_entries(source, {}).get(requested, requested)
        if isinstance(requested, pd.Series):
            requested = xr.DataArray(requested.to_numpy(), dims=target_array.dims[-1:], name=requested.name)
    return find_variable(target_array, requested, argument)


def _compute_default_weights(observations: Observations, targets: Targets, target_array: xr.DataArray) -> xr.Variable:
    cells = replace(observations, data=target_array, table=targets.table, sample_dims=targets.dims)
    weights = apply_area_weights(cells).table.weights if targets.dims else ()
    return weights[0] if weights else xr.Variable((), 1.0)


def read_regions(
    observations: Observations, targets: Targets, like: xr.Variable, regions: object, weights: object
) -> Regions:
    """Validate the options against the targets, at which `like` is a result. Lazy labels are computed."""
    like = like.transpose(*targets.order)
    target_array = xr.DataArray(xr.Variable(like.dims, np.broadcast_to(0.0, like.shape)), targets.coords)
    if weights is None:
        weight_values = _compute_default_weights(observations, targets, target_array)
    else:
        weight_values = read_floats(_find_target_variable(target_array, targets.source, weights, "weights"), "weights")[
            0
        ]
        message = "weights holds {value}. Weights must not be negative; give 0 or NaN to leave a target out."
        weight_values = check_value_range(weight_values, 0, np.inf, message)
    batch_dims = tuple(dim for dim in targets.order if dim not in targets.dims)
    result_targets = replace(targets, coords=select_coords(target_array, batch_dims), order=batch_dims)
    if regions is None:
        result_targets = replace(result_targets, order=(*batch_dims, REGION_DIM))
        return Regions(xr.Variable((), 0.0), 1, weight_values, result_targets, REGION_DIM)

    variable = _find_target_variable(target_array, targets.source, regions, "regions")
    labels = np.asarray(strip_unit(variable)[0]).ravel()
    fill_values = ["", b"", *(variable.attrs.get(key) for key in ("_FillValue", "missing_value", "nodata"))]
    is_labelled = ~pd.isna(labels) & ~pd.Series(labels, dtype=object).isin(fill_values).to_numpy()
    if not is_labelled.any():
        raise InputError("regions holds no label at any target. Label the targets that lie in each region.")
    codes = np.full(labels.shape, np.nan)
    codes[is_labelled], distinct_labels = pd.factorize(labels[is_labelled], sort=True)
    name = str((regions.name or "region") if isinstance(regions, xr.DataArray) else regions)
    result_targets = add_result_dim(result_targets, name, xr.Variable(name, distinct_labels))
    result_targets = replace(result_targets, order=(*batch_dims, name))
    codes_variable = xr.Variable(variable.dims, codes.reshape(variable.shape))
    return Regions(codes_variable, len(distinct_labels), weight_values, result_targets, name)
