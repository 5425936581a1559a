"""Unconditional fields of a `Dependence` at the sites of a labelled array."""

import copy
import functools
from dataclasses import replace
from math import prod
from operator import itemgetter

import numpy as np
import xarray as xr

from xned.chunked.gather import apply_to_slices
from xned.covariance.model import CovarianceModel
from xned.covariance.simulation import simulate_fields
from xned.diagnostics.conversion import build_covariance_model
from xned.diagnostics.model import Dependence
from xned.diagnostics.sample import check_name_conflicts
from xned.engine.compiling import Floats
from xned.engine.table import Table, group_equal_arrays
from xned.errors import InputError
from xned.labelled.aliases import DimsLike, VariablesLike
from xned.labelled.numbers import read_boolean_option, read_integer_option
from xned.labelled.observations import read_observations
from xned.labelled.results import attach_unit, build_data_array, merge_coords
from xned.labelled.units import get_array_unit

MAX_VALUE_COUNT = 1 << 28  # 2 GB as floats, of which a simulation holds about three


def _simulate_block(table: Table, model: CovarianceModel, count: int, seed: int, with_nugget: bool) -> Floats:
    """Return (count * rows, slices, groups). The extra column indexes `model`, and seeds each slice."""
    slice_count, group_count, row_count = table.shape
    model_indices = np.broadcast_to(table.extras[0], table.shape)[..., 0].astype(int)
    arrays = [model.nugget, *(array for c in model.components for array in (c.sill, c.range))]
    parameters = np.stack([array[model_indices] for array in arrays], axis=-1)
    out = np.full((count, row_count, slice_count, group_count), np.nan)
    for group in range(group_count):
        points = np.array([column[0, group] for column in table.coordinates])
        rows = np.flatnonzero(np.isfinite(points).all(axis=0))
        for slices in group_equal_arrays(parameters[:, group]):  # equal models share their factorization
            if np.isfinite(parameters[slices[0], group]).all():
                indices = model_indices[slices, group]
                generators = [np.random.default_rng([seed, index]) for index in indices]
                slice_model = model.map_slices(itemgetter(indices[0]))
                fields = simulate_fields(slice_model, points[:, rows], count, generators, with_nugget)
                out[:, rows[:, None], slices, group] = fields.reshape(len(slices), count, len(rows)).transpose(1, 2, 0)
    return out.reshape(-1, slice_count, group_count)


def simulate_dependence(
    dependence: Dependence,
    like: xr.DataArray,
    on: VariablesLike,
    *,
    n: object,
    seed: object,
    noise: object,
    dim: DimsLike | None,
    sphere: bool | None,
) -> xr.DataArray:
    """Implement `Dependence.simulate_fields`."""
    count, seed = read_integer_option(n, "n", 1), read_integer_option(seed, "seed", 0)
    if not isinstance(like, xr.DataArray):
        raise InputError(f"like must be a DataArray, not {type(like).__name__}. Select one variable.")
    check_name_conflicts((*like.dims, *like.coords), "realization")
    zeros = xr.Variable(like.dims, np.broadcast_to(0.0, like.shape))
    placeholder = xr.DataArray(zeros.chunk(like.variable.chunksizes) if like.chunks else zeros, like.coords)
    unit = get_array_unit(dependence.sill).get_root_unit()
    observations = replace(read_observations(placeholder, on, dim=dim, sphere=sphere), unit=unit)
    value_count = count * (observations.row_count if like.chunks else like.size)
    if value_count > MAX_VALUE_COUNT:
        raise InputError(
            f"n={count} fields on like have {value_count:,} values, over the limit of {MAX_VALUE_COUNT:,} in memory. "
            "Simulate them in batches, each with a different seed."
        )
    dims = tuple(sorted(observations.batch_dims, key=str))  # so that the seeds do not depend on the dimension order
    shape = [like.sizes[name] for name in dims]
    model = build_covariance_model(copy.replace(dependence, transform=None), observations, dims).map_slices(np.ravel)
    indices = xr.Variable(dims, np.arange(prod(shape), dtype=float).reshape(shape))
    blocks = observations.build_blocks(observations.table._replace(extras=(indices,)))
    with_nugget = read_boolean_option(noise, "noise")
    function = functools.partial(_simulate_block, model=model, count=count, seed=seed, with_nugget=with_nugget)
    outputs = apply_to_slices(blocks, function, count * observations.row_count)
    output_dims = (*observations.sample_dims, *observations.block_dims)
    outputs = outputs.reshape(count, *(like.sizes[name] for name in output_dims))
    variable = xr.Variable(("realization", *output_dims), outputs).transpose("realization", *like.dims)
    if variable.chunks and like.chunks:
        variable = variable.chunk(like.variable.chunksizes)
    if not get_array_unit(dependence.sill).is_specified and not dependence.transform:
        unit = get_array_unit(like).get_difference_unit()
    coords = merge_coords(like.coords, xr.Coordinates({"realization": np.arange(count)}))
    return build_data_array(attach_unit(variable, unit), coords, like.name)
