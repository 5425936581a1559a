"""Masks of the targets that the data support. A mask is True where a result is kept; None keeps all."""

import dataclasses
import functools
import operator
from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from xned.chunked.aliases import MaybeDelayed
from xned.chunked.gather import apply_to_slices
from xned.chunked.local import Operation
from xned.chunked.reduce import compute_together
from xned.chunked.row_selection import find_distinct_sites
from xned.chunked.subsample import MAX_SUBSAMPLE_ROWS, draw_subsample, select_stratified_indices
from xned.engine.compiling import Floats
from xned.engine.local.fitting import compute_bandwidths
from xned.engine.local.smoother import Smoother
from xned.engine.metric import TIE_TOLERANCE, Metric
from xned.engine.search.index import build_index
from xned.engine.table import Table
from xned.errors import InputError
from xned.fits.gaps import stretch_across_profiles
from xned.fits.record_mask import compute_record_mask
from xned.labelled.aliases import ChunksLike
from xned.labelled.extents import compute_bounds, compute_extrema, draw_outlier_sample, read_region
from xned.labelled.grids import build_grid
from xned.labelled.lookup import align_to_data
from xned.labelled.observations import Observations
from xned.labelled.periods import Periodic
from xned.labelled.sample import Sample
from xned.labelled.scales import build_default_metric
from xned.labelled.space import Space
from xned.labelled.targets import Targets, read_targets
from xned.labelled.units import get_magnitude_variable

# Distinguishes a result of `Fit.grid`, whose NaN cells stay masked, from an array whose gaps are to be filled.
GRID_ATTRS = {"xned_mask": "NaN where the data give no support"}

_MAX_EVALUATION_SITES = 4096  # enough for a stable 90th percentile
_MAX_EXTENT_RATIO = 4  # by which sites without values may widen a grid, as remote sites with values may
_NEIGHBORS_PER_DIMENSION = 5  # a gap among uniform sites almost never reaches the distance to this many


def _combine_masks(*masks: xr.Variable | None) -> xr.Variable | None:
    given_masks = [mask for mask in masks if mask is not None]
    return functools.reduce(operator.and_, given_masks) if given_masks else None


def _compute_distance_mask(
    sample: Sample, targets: Targets, metric: Metric, max_distance: float | xr.Variable, chunks: ChunksLike | None
) -> xr.Variable:
    """Return which targets have a valid observation of their slice within `max_distance` in `metric`."""
    (distance,) = sample.apply_operation(Operation(compute_bandwidths), targets, Smoother(metric, neighbors=1), chunks)
    return distance <= max_distance * (1 + TIE_TOLERANCE)


def _read_grid_mask(observations: Observations, targets: Targets) -> xr.Variable | None:
    """Return the mask of the result of `Fit.grid` that the targets were read from, if there is one."""
    source = targets.source
    arrays = [source.get(observations.data.name), *source.values()] if isinstance(source, Mapping) else [source]
    grid = next((a for a in arrays if isinstance(a, xr.DataArray) and GRID_ATTRS.keys() <= a.attrs.keys()), None)
    if grid is None:
        return None
    batch_dims = [dim for dim in grid.dims if dim in observations.batch_dims]
    try:
        grid = align_to_data(grid, observations.data, batch_dims, "targets")
    except InputError:  # a grid of other slices: keep the cells that any of them has
        batch_dims = []
    mask = get_magnitude_variable(grid).notnull()
    return mask.any([dim for dim in mask.dims if dim not in (*batch_dims, *targets.dims)])


def _select_record_axes(space: Space) -> list[int]:
    return [i for i, axis in enumerate(space.axes) if not (i in space.horizontal_indices or isinstance(axis, Periodic))]


def compute_support_mask(
    sample: Sample,
    smoother: MaybeDelayed[Smoother],
    targets: Targets,
    max_distance: object,
    chunks: ChunksLike | None,
) -> xr.Variable | None:
    """Return which targets get a result from a fit whose window is `smoother`.

    Along the predictors that it applies to, `max_distance` replaces the default limit on extrapolation.
    """
    if max_distance is False or (isinstance(max_distance, float) and max_distance == np.inf):
        return None
    space = sample.observations.space
    record_axes = _select_record_axes(space)
    if max_distance is None:
        mask = _read_grid_mask(sample.observations, targets)
    else:
        lengths = space.read_lengths(max_distance, "max_distance", partial=True)
        record_axes = [index for index in record_axes if np.isinf(lengths[index])]
        mask = _compute_distance_mask(sample, targets, space.build_metric(lengths), 1.0, chunks)
    return _combine_masks(mask, compute_record_mask(sample, smoother, targets, chunks, record_axes))


def _estimate_max_gaps(sites: Table, metric: Metric) -> Floats:
    """Return a distance in `metric` that the gaps among each group's `sites` seldom reach, as (1, 1, groups).

    It is the larger of two distances. One spans the gaps in the sparser areas. The other grows with the number of
    sites, so that it reaches from one densely sampled track to the next.
    """
    table, _ = find_distinct_sites(sites)
    index, (_, group_count, row_count) = build_index(table, metric), table.shape
    site_counts = np.bincount(index.rows // row_count, minlength=group_count)
    is_evaluated = np.repeat(site_counts <= _MAX_EVALUATION_SITES, site_counts)
    for group in np.flatnonzero(site_counts > _MAX_EVALUATION_SITES):
        is_evaluated[
            site_counts[:group].sum() + select_stratified_indices(site_counts[group], _MAX_EVALUATION_SITES)
        ] = True
    rows, gaps = index.rows[is_evaluated], np.zeros(group_count)
    groups, track_counts = rows // row_count, 2 + (np.sqrt(site_counts) / 2).astype(int)
    rules = [(1 + _NEIGHBORS_PER_DIMENSION * metric.dimension_count, 0.9, rows)]
    rules += [(int(count), 0.5, rows[track_counts[groups] == count]) for count in np.unique(track_counts[groups])]
    for neighbor_count, quantile, rule_rows in rules:
        offsets = np.full(table.shape, np.nan)
        offsets.flat[rule_rows] = 0.0
        targets = Table((table.coordinates[0] + offsets, *table.coordinates[1:]))
        distances = compute_bandwidths(index, targets, Smoother(metric, neighbors=neighbor_count)).ravel()[rule_rows]
        quantiles = pd.Series(distances).groupby(rule_rows // row_count).quantile(quantile)
        np.fmax.at(gaps, quantiles.index.to_numpy(), quantiles.to_numpy())
    return gaps[None, None]


def _label_max_gaps(observations: Observations, subsample: Table, metric: Metric) -> xr.Variable:
    """Return each group's largest gap. `subsample` holds the sites if there is only one group."""
    group_dims = observations.split_batch_dims(Table(observations.table.coordinates))[1]
    if not group_dims:
        return xr.Variable((), _estimate_max_gaps(subsample, metric).item())
    function = functools.partial(_estimate_max_gaps, metric=metric)
    blocks = observations.build_site_blocks()
    return xr.Variable(
        group_dims, apply_to_slices(blocks, function, 1, MAX_SUBSAMPLE_ROWS)[(0,) * (1 + blocks.slice_axes)]
    )


def _compute_gap_factor(sample: Sample) -> xr.Variable:
    """Return each slice's distance limit as a multiple of the limit for all sites.

    It grows with the slice's spacing, but is capped so that a few observations cover only their own surroundings.
    """
    table, dims = sample.table, sample.observations.sample_dims
    dimension_count = len(sample.observations.space.unwrapped.names)
    present = table.compute_valid_mask()
    has_site = Table(table.coordinates).compute_valid_mask() & xr.Variable((), True).set_dims(
        {d: present.sizes[d] for d in dims}
    )
    site_count, valid_count = has_site.sum(dims).clip(1), present.sum(dims).clip(1)
    neighbor_count = site_count.clip(max=_NEIGHBORS_PER_DIMENSION * dimension_count)
    return np.minimum(site_count / valid_count, valid_count / neighbor_count) ** (1 / dimension_count)


def _compute_network_mask(
    observations: Observations, sites: Table, metric: Metric, targets: Targets, chunks: ChunksLike | None
) -> xr.Variable:
    """Return which targets are near any site, whatever its values: horizontally, if the predictors hold a place."""
    space = observations.space
    axes = list(space.horizontal_indices or range(len(space.axes)))
    network, columns = observations.select_axes([space.axes[index] for index in axes])
    engine_columns = [0, 1] * space.sphere + [index + 2 * space.sphere for index in axes]
    metric = Metric(metric.scale[engine_columns], space.sphere)
    max_gap = _label_max_gaps(network, Table(tuple(sites.coordinates[index] for index in engine_columns)), metric)
    coordinates = network.table.coordinates
    ones = xr.Variable((), 1.0).set_dims({dim: observations.data.sizes[dim] for dim in observations.sample_dims})
    target_table = Table(tuple(targets.table.coordinates[index] for index in columns))
    target_dims = tuple(dim for dim in targets.dims if any(dim in column.dims for column in target_table.columns))
    slice_dims = network.split_batch_dims()[0]
    network = dataclasses.replace(network, data=network.data.isel(dict.fromkeys(slice_dims, 0)))
    if isinstance(chunks, Mapping):
        chunks = {dim: size for dim, size in chunks.items() if dim in (*network.batch_dims, *target_dims)}
    network_targets = dataclasses.replace(targets, table=target_table, dims=target_dims)
    return _compute_distance_mask(
        Sample(network, Table(coordinates, values=(ones,))), network_targets, metric, max_gap, chunks
    )


def _unwrap_periods(observations: Observations) -> Observations:
    """Return the observations with each periodic predictor as a plain one, within a period of its least value."""
    space = observations.space
    columns = dict(zip(space.column_names, observations.table.coordinates, strict=True))
    for axis in space.axes:
        if isinstance(axis, Periodic):
            start = axis.site_values.min()
            is_first_period = axis.site_values <= start + axis.period
            columns[axis.names[0]] = axis.site_values.where(
                is_first_period, start + (axis.site_values - start) % axis.period
            )
    return observations.replace_coordinates(
        space.unwrapped, tuple(map(columns.__getitem__, space.unwrapped.column_names))
    )


def _select_grid_axes(observations: Observations, fixed: Mapping[str, object]) -> Observations:
    """Return the observations with only the predictors that `fixed` gives no value for."""
    space, fixed_names = observations.space, {name.lower() for name in fixed}
    fixed_names |= {name for name, source in observations.component_sources.items() if source in fixed}
    known_names = fixed_names | {name.lower() for name in space.names}
    if names := [axis.key for axis in observations.covariates if axis.names[0].lower() not in known_names]:
        raise InputError(
            f"grid cannot know the covariates {list(dict.fromkeys(names))} between the observations. Give one value "
            "by name, or pass predict a grid that holds them."
        )
    observations = _unwrap_periods(observations)
    space = observations.space
    axes = [axis for axis in space.axes if not all(name.lower() in fixed_names for name in axis.names)]
    if not axes:
        raise InputError(f"grid was given all of {space.names}, which leaves nothing to grid. Use predict.")
    return observations.select_axes(axes)[0]


def _drop_empty_sites(observations: Observations) -> Observations:
    """Blank the sites without a value in any slice, if they are remote.

    Lazy values are not read. Nearby empty sites are kept, so that the extent does not depend on chunking.
    """
    values, (first, *others) = observations.table.values[0], observations.table.coordinates
    if any(column.chunks for column in (values, first, *others)):
        return observations
    is_observed = values.notnull().any(observations.split_batch_dims()[0])
    if is_observed.all() or not is_observed.any():
        return observations

    def compute_span(column: xr.Variable) -> float:
        return float(column.max() - column.min())

    if all(compute_span(c) <= _MAX_EXTENT_RATIO * compute_span(c.where(is_observed)) for c in (first, *others)):
        return observations
    return observations.replace_coordinates(observations.space, (first.where(is_observed), *others))


def build_masked_grid(
    sample: Sample,
    smoother: MaybeDelayed[Smoother],
    spacing: object,
    shape: object,
    region: object,
    max_distance: object,
    chunks: ChunksLike | None,
    fixed: Mapping[str, object],
) -> tuple[Targets, xr.Variable | None]:
    """Return the targets of `Fit.grid` and their mask."""
    observations, space = sample.observations, sample.observations.space
    gridded = _drop_empty_sites(_select_grid_axes(observations, fixed))
    region_bounds = read_region(gridded.space, region)
    extrema, outlier_sample, subsample, metric = compute_together(
        compute_extrema(gridded),
        draw_outlier_sample(gridded),
        draw_subsample(observations.build_site_blocks()) if max_distance is None else None,
        build_default_metric(observations),
    )
    bounds = compute_bounds(gridded, extrema, outlier_sample, region_bounds)
    targets = read_targets(observations, build_grid(gridded.space, bounds, region_bounds, spacing, shape), fixed)
    mask = compute_support_mask(sample, smoother, targets, max_distance, chunks)
    if max_distance is not None:
        return targets, mask

    sites, factor = subsample.table, _compute_gap_factor(sample)
    max_gaps = _label_max_gaps(observations, sites, metric)
    slice_metric = stretch_across_profiles(sites, metric, space, max_gaps)
    slice_mask = _compute_distance_mask(sample, targets, slice_metric, max_gaps * factor, chunks)
    mask = _combine_masks(mask, slice_mask)
    has_other_axes = 0 < len(space.horizontal_indices) < len(space.axes)
    if not has_other_axes and factor.chunks is None and (factor <= 1).all():
        return targets, mask  # the network's mask would contain that of each slice
    if chunks is None and slice_mask.chunks is not None:
        chunks = dict(slice_mask.chunksizes)
    return targets, _combine_masks(mask, _compute_network_mask(observations, sites, metric, targets, chunks))
