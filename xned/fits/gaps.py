"""The blocks whose removal leaves gaps like those that a map must bridge.

The mean distance from a held-out site to the remaining ones is matched to that from a map's targets to the sites
(Milà and others, 2022, "Nearest neighbour distance matching leave-one-out cross-validation").
"""

from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.spatial import KDTree

from xned.chunked.subsample import Subsample, select_stratified_indices
from xned.engine.compiling import Floats
from xned.engine.local.fitting import compute_bandwidths
from xned.engine.local.smoother import Smoother
from xned.engine.metric import Metric
from xned.engine.search.index import build_index
from xned.engine.search.neighbors import LEAVE_FOLD_OUT
from xned.engine.table import Table, hash_rows
from xned.fits.folds import hash_blocks
from xned.labelled.space import Space, get_metric_lengths

_PROBE_COUNT = 2000  # estimates a mean distance to about 2%
_MIN_SITE_COUNT = 30  # fewer sites do not reveal a pattern of gaps
_MIN_RECURRENCE = 3  # mean observations at each location of a station or a cast
_MIN_DISTANCE_RATIO = 2.0  # of targets to left-out sites; uniformly random sites give about one
_MIN_TRACK_DISTANCE_RATIO = 3.0  # sites of one track share errors, so a site must not be predicted from its own
_MIN_GAP_FRACTION = 0.01  # of the rows or of the record: less is not what a map is about
_MASK_PROFILE_COUNT = 3  # a section is supported this many profiles away in time, so that several overlap
_MIN_BLOCK_COUNT = 4  # along the longest axis
_MATCHING_ITERATION_COUNT = 4  # the distance is nearly proportional to the side


class AxisRoles(NamedTuple):
    """Indices of a space's axes, in which the sphere is one."""

    location: tuple[int, ...]  # the axes that are constant along a station's record or a cast
    time: int | None
    vertical: int | None


def _select_typical_slice(table: Table) -> tuple[Floats, Floats]:
    """Return the points of the slice of median coverage that have a value, and those that lack one."""
    is_valid = np.broadcast_to(table.compute_valid_mask(), table.shape)
    counts = is_valid.sum(axis=-1).ravel()
    order = np.argsort(counts, kind="stable")
    slice_index, group = np.unravel_index(order[(len(order) + (counts == 0).sum() - 1) // 2], table.shape[:2])
    points = np.array([np.broadcast_to(column, table.shape)[0, group] for column in table.coordinates], float)
    is_missing = ~is_valid[slice_index, group] & np.isfinite(points).all(axis=0)
    if len(is_valid) > 1:  # a site that no slice observes is masked, as land is in a map of the sea
        is_missing &= is_valid[:, group].any(axis=0)
    return points[:, is_valid[slice_index, group]], points[:, is_missing]


def _drop_repeats(points: Floats) -> Floats:
    return points[:, np.sort(np.unique(hash_rows(points), return_index=True)[1])]


def _select_evaluation_points(points: Floats) -> Floats:
    return points[:, select_stratified_indices(points.shape[1], _PROBE_COUNT)]


def _compute_profile_duration(times: Floats, depths: Floats, quantile: float) -> float:
    """Return a quantile of the time of a platform's ascent or descent; zero if the depths are no such track."""
    order = np.argsort(times, kind="stable")
    times, depths, (shallow, deep) = times[order], depths[order], np.quantile(depths, [0.25, 0.75])
    is_outer = (depths <= shallow) | (depths >= deep)
    crossings = times[is_outer][np.flatnonzero(np.diff(depths[is_outer] >= deep))]
    is_track = _MIN_BLOCK_COUNT <= len(crossings) < len(times) / 10
    return float(np.quantile(crossings[2:] - crossings[:-2], quantile) / 2) if is_track else 0.0


def stretch_across_profiles(sites: Table, metric: Metric, space: Space, max_gap: xr.Variable) -> Metric:
    """Return `metric` with time scaled so that `max_gap` spans the profiles of a glider, if `sites` are its track."""
    if not (space.time_indices and space.vertical_indices) or max_gap.ndim:
        return metric
    time_axis, vertical_axis = (
        indices[0] + 2 * space.sphere for indices in (space.time_indices, space.vertical_indices)
    )
    points = sites.stack_coordinates()[[time_axis, vertical_axis]]
    times, depths = points[:, np.isfinite(points).all(axis=0)]
    scale = metric.scale.copy()
    if times.size and (duration := _compute_profile_duration(times, depths, 0.9)):
        scale[time_axis] = min(scale[time_axis], float(max_gap) / (_MASK_PROFILE_COUNT * duration))
    return metric._replace(scale=scale)


def _compute_outage_distance(coordinates: Floats) -> float:
    """Return the mean distance to the data within those gaps of a record that random sampling would not leave."""
    gaps = np.diff(np.sort(coordinates))
    outages = gaps[gaps > 3 * np.log(len(gaps)) * np.median(gaps)]
    return float(outages @ outages / (4 * outages.sum())) if outages.sum() > _MIN_GAP_FRACTION * gaps.sum() else 0.0


def _are_along_tracks(tree: KDTree, evaluation_points: Floats) -> bool:
    """Return whether most sites lie on a straight line between their nearest neighbor and another near one."""
    distances, neighbors = tree.query(evaluation_points, [2, 3, 4, 5])
    directions = (tree.data[neighbors] - evaluation_points[:, None]) / np.maximum(distances, 1e-300)[..., None]
    return bool(np.median(np.matvec(directions, directions[:, 0]).min(axis=1)) < -0.99)


def _compute_target_distance(sites: Floats, missing: Floats, metric: Metric) -> float:
    """Return the mean distance from a map's targets to `sites`; zero if leaving out one site gives a similar one."""
    scale, evaluation_points = metric.scale[:, None], _select_evaluation_points(sites)
    tree, (lower, upper) = KDTree((scale * sites).T), (sites.min(axis=1)[:, None], sites.max(axis=1)[:, None])

    def compute_mean_distance(targets: Floats) -> float:
        margin = 1e-9 * (upper - lower)
        targets = targets[:, ((targets >= lower - margin) & (targets <= upper + margin)).all(axis=0)]
        return float(tree.query((scale * targets).T)[0].mean()) if targets.size else 0.0

    # A default grid reaches about as far as the second of these neighbors.
    distances = tree.query((scale * evaluation_points).T, [2, 2 + int(np.sqrt(tree.n) / 2)])[0]
    generator, evaluation_points = (
        np.random.default_rng(0),
        np.tile(evaluation_points, -(-_PROBE_COUNT // evaluation_points.shape[1])),
    )
    offsets = generator.standard_normal(evaluation_points.shape) * (upper > lower)
    offsets *= generator.random(evaluation_points.shape[1]) ** (1 / metric.dimension_count) / np.linalg.norm(
        offsets, axis=0
    )
    targets = evaluation_points + np.median(distances[:, 1]) * offsets / scale
    if metric.sphere:
        targets[:3] /= np.linalg.norm(targets[:3], axis=0)
    distance = _compute_outage_distance(scale[0] * sites[0]) if len(sites) == 1 else compute_mean_distance(targets)
    if missing.shape[1] > _MIN_GAP_FRACTION * tree.n:
        distance = max(distance, compute_mean_distance(_select_evaluation_points(missing)))
    spacing = distances[:, 0].mean()
    if distance > spacing and len(sites) > 1 and _are_along_tracks(tree, (scale * evaluation_points).T):
        return max(distance, _MIN_TRACK_DISTANCE_RATIO * spacing)
    return distance if distance > _MIN_DISTANCE_RATIO * spacing else 0.0


def _compute_held_out_distance(sites: Floats, metric: Metric, side: float) -> float:
    """Return the mean distance from a site to those outside its block, whose `side` is in `metric`."""
    columns = list(sites)
    if metric.sphere:
        x, y, z = sites[:3]
        columns[:3] = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])
    codes = hash_blocks(*columns, sides=side * get_metric_lengths(metric), sphere=metric.sphere)[None, None]
    table = Table(tuple(sites[:, None, None]), values=(np.zeros(codes.shape),), folds=(codes,))
    evaluation_points = table.take_rows(select_stratified_indices(sites.shape[1], _PROBE_COUNT)).to_targets()
    smoother = Smoother(metric, neighbors=1, leave_out=LEAVE_FOLD_OUT)
    return float(compute_bandwidths(build_index(table, metric), evaluation_points, smoother).mean())


def _match_block_side(sites: Floats, missing: Floats, metric: Metric) -> float:
    """Return the side in `metric` of the blocks to hold out; zero for single sites."""
    if sites.shape[1] < _MIN_SITE_COUNT or not (distance := _compute_target_distance(sites, missing, metric)):
        return 0.0
    max_side = float((np.ptp(sites, axis=1) * metric.scale).max()) / _MIN_BLOCK_COUNT
    side = min(4 * distance, max_side)
    for _ in range(_MATCHING_ITERATION_COUNT):
        side = min(side * float(np.clip(distance / _compute_held_out_distance(sites, metric, side), 0.5, 2)), max_side)
    return side


def select_block_sides(subsample: Subsample, metric: Metric, roles: AxisRoles) -> Floats:
    """Return a side for each axis of the space, in its unit: zero for one coordinate, and infinite for all."""
    (sites, missing), lengths = _select_typical_slice(subsample.table), get_metric_lengths(metric)
    sites, shift = _drop_repeats(sites), 2 * metric.sphere
    sides = np.full(len(lengths), np.inf)
    rows = [0, 1, 2] if metric.sphere else list(roles.location)
    locations = _drop_repeats(sites[rows]) if rows else sites
    if _MIN_BLOCK_COUNT <= locations.shape[1] <= sites.shape[1] / _MIN_RECURRENCE:
        side = _match_block_side(locations, locations[:, :0], Metric(metric.scale[rows], metric.sphere))
        sides[list(roles.location)] = side * lengths[list(roles.location)]
        return sides
    if roles.time is not None and roles.vertical is not None and sites.size:
        sides[roles.time] = _compute_profile_duration(sites[roles.time + shift], sites[roles.vertical + shift], 0.5)
        if sides[roles.time]:
            return sides
    return _match_block_side(sites, missing, metric) * lengths
