"""Seeded realizations of the models that `NED` has constructors for."""

import functools
from dataclasses import replace
from math import prod
from typing import cast

import numpy as np
import xarray as xr

from xned.bounds.amounts import read_amount
from xned.bounds.conversion import build_field
from xned.bounds.decay import CorrelationDecay
from xned.bounds.field import Field
from xned.bounds.influence import Network
from xned.bounds.stated import StatedAssumptions
from xned.covariance.model import Component, CovarianceModel
from xned.covariance.simulation import simulate_fields
from xned.engine.compiling import Floats
from xned.engine.covariance import FAMILIES
from xned.engine.metric import Metric
from xned.engine.table import Table
from xned.errors import InputError
from xned.labelled.aliases import DimsLike, VariablesLike
from xned.labelled.numbers import read_integer_option
from xned.labelled.observations import read_observations
from xned.labelled.results import attach_unit, build_data_array

_MAX_VALUE_COUNT = 1 << 27  # 1 GB as floats, of which a simulation holds about three


def _draw_innovations(
    rng: np.random.Generator, std: float, bound: float | None, distribution: str | None, shape: tuple[int, ...]
) -> Floats:
    if distribution == "gaussian":
        return rng.normal(0.0, std, shape)
    if distribution == "uniform":
        return rng.uniform(-1.0, 1.0, shape) * std * 3**0.5
    if std == 0:
        return np.zeros(shape)
    high = std if bound is None or bound == np.inf else bound
    return np.where(rng.random(shape) < std**2 / (std**2 + high**2), high, -(std**2) / high)


def _simulate_tiles(field: Field, points: Floats, run_count: int, rng: np.random.Generator) -> Floats:
    """Draw one value for each cube whose diagonal is the range."""
    if field.mixing is None or field.covariance_terms:
        raise InputError("covariance is only an envelope, so it defines no model to simulate. Leave it out.")
    scaled_points = (points - points[:, :1]) * len(points) ** 0.5 / field.mixing.length
    cells = np.floor(scaled_points + rng.random((len(points), 1)))
    tile_indices = np.unique(cells, axis=1, return_inverse=True)[1].ravel()
    values = _draw_innovations(rng, field.std, field.bound, None, (run_count, int(tile_indices.max()) + 1))
    return values[:, tile_indices]


def _simulate_gaussian(field: Field, coordinates: Floats, run_count: int, rng: np.random.Generator) -> Floats:
    if not all(term.is_exact for term in field.covariance_terms):
        raise InputError(
            "dependence must have a scalar sill and range, and on the sphere its anisotropy needs a third item "
            "(lon, lat). Select one slice, or add that item."
        )
    # Each term's mapped coordinates are separate axes, along which the other components are constant.
    mapped = [term.distance_map.matrix @ coordinates for term in field.covariance_terms]
    term_indices = np.repeat(np.arange(len(mapped)), [len(axes) for axes in mapped])
    components = []
    for index, term in enumerate(field.covariance_terms):
        profile, metric = cast(CorrelationDecay, term.decay.profile), Metric(1.0 * (term_indices == index), False)
        sill, length = np.array(term.decay.scale), np.array(term.decay.length)
        components.append(Component(FAMILIES.index(profile.family), profile.shape, sill, length, metric))
    model = CovarianceModel(tuple(components), np.array(field.std**2 - sum(c.sill for c in components)))
    return simulate_fields(model, np.vstack(mapped), run_count, rng, with_nugget=True)


def _simulate_sites(field: Field, coordinates: Floats, run_count: int, rng: np.random.Generator) -> Floats:
    points, influence = field.distance_map.matrix @ coordinates, field.influence
    if influence is not None:
        sampler = functools.partial(_draw_innovations, rng, influence.std, influence.bound, influence.distribution)
        return influence.structure.simulate_field(points, influence.step, run_count, sampler)
    if field.is_gaussian:
        return _simulate_gaussian(field, coordinates, run_count, rng)
    return _simulate_tiles(field, points, run_count, rng)


def simulate_model(
    assumptions: StatedAssumptions,
    like: xr.DataArray,
    on: VariablesLike,
    seed: int,
    dim: DimsLike | None,
    sphere: bool | None,
) -> xr.DataArray:
    """Implement `NED.simulate`."""
    if assumptions.model is None:
        raise InputError("These assumptions name no model to simulate. Use a constructor such as NED.autoregression.")
    if isinstance(like, xr.DataArray) and like.size > _MAX_VALUE_COUNT:
        raise InputError(
            f"like has {like.size:,} values, and the limit is {_MAX_VALUE_COUNT:,}. Simulate its slices in batches, "
            "each with a different seed."
        )
    observations = read_observations(like, on, dim=dim, sphere=sphere)
    unit = observations.unit if observations.unit.is_specified else read_amount(assumptions.std, "std").unit
    field = build_field(assumptions, replace(observations, unit=unit), widen=False)
    rng = np.random.default_rng(read_integer_option(seed, "seed", 0))
    table = Table(tuple(column.compute() for column in observations.table.coordinates))
    coordinates = np.concatenate(replace(observations, table=table).build_blocks().flat_table.coordinates)
    slice_count = prod(like.sizes[name] for name in observations.split_batch_dims()[0])
    is_network = field.influence is not None and isinstance(field.influence.structure, Network)
    values = np.full((slice_count, *coordinates.shape[1:]), np.nan)
    for group, group_coordinates in enumerate(coordinates.swapaxes(0, 1)):
        rows = np.flatnonzero(np.isfinite(group_coordinates).all(axis=0))
        if not is_network:  # sorting makes each site's value independent of the row order
            rows = rows[np.lexsort(group_coordinates[::-1, rows])]
        if len(rows):
            values[:, group, rows] = _simulate_sites(field, group_coordinates[:, rows], slice_count, rng)
    dims = (*observations.block_dims, *observations.sample_dims)
    variable = xr.Variable(dims, values.reshape([like.sizes[name] for name in dims])).transpose(*like.dims)
    return build_data_array(attach_unit(variable, unit), like.coords, like.name)
