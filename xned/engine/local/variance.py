"""The variance of a weighted sum of dependent errors, one window at a time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xned.engine.compiling import Floats, Integers, allocate_aligned, compile_inline, compile_variants
from xned.engine.covariance import PackedCovariance, evaluate_correlation
from xned.engine.lanes import WIDTH, Lanes, Stack, abs_lanes, allocate_stack, any_lane, load, splat, store, where
from xned.engine.local.moments import Weights

# The sum over pairs is quadratic, so in a window of more sites it is scaled up from a random subsample.
MAX_EXACT_SITE_COUNT, _SUBSAMPLE_SIZE = 2500, 1000


class SiteErrors(NamedTuple):
    """The errors at an index's sites, apart from their covariance model.

    An observation of prior weight p has ``a + b / p`` times the model's nugget.
    """

    shared_lag2: float  # the squared lag, in the first component's positions, up to which sites coincide
    positions: Floats  # (components, axes, sites): coordinates times each scaling matrix; NaN if unrelated to any
    uniform_draws: Floats  # (sites,) between 0 and 1, which decide the subsample
    prior_weights: Floats  # (slices or 1, sites), or empty
    weight_coefficients: Floats  # (2, slices, groups): a and b
    shared_nuggets: Floats  # (slices, groups): the part of the nugget that observations at one site share


class WindowVariances(NamedTuple):
    """For the weighted sum of the errors in each target's window, as (slices, packets, WIDTH)."""

    variance: Floats
    field_covariance: Floats  # with the correlated part of an error at the target
    shared_covariance: Floats  # with the shared nugget at the target
    squared_weights: Floats


class _Workspace(NamedTuple):
    weights: Floats  # (capacity, WIDTH), of the subsample
    sites: Integers  # (capacity,)
    position_blocks: Floats  # (axes, capacity / WIDTH, WIDTH)
    positions: Floats  # a flat view of `position_blocks`
    covariance_blocks: Floats  # (capacity / WIDTH, WIDTH)
    covariances: Floats  # a flat view of `covariance_blocks`


@compile_inline
def _compute_squared_lag(positions: Floats, site: int, others: Stack, axis_count: int) -> Lanes:
    total = splat(0.0)
    for axis in range(axis_count):
        difference = others[axis] - positions[axis, site]
        total += difference * difference
    return total


@compile_inline
def _sum_weighted_covariances(covariances: Floats, weights: Floats, count: int) -> Lanes:
    covariances[count : count + 4] = 0.0
    a = b = c = d = splat(0.0)  # four accumulators hide the latency of an addition
    for k in range(np.uint64(0), np.uint64((count + 3) // 4)):
        a += covariances[4 * k] * load(weights, (4 * k,))
        b += covariances[4 * k + 1] * load(weights, (4 * k + 1,))
        c += covariances[4 * k + 2] * load(weights, (4 * k + 2,))
        d += covariances[4 * k + 3] * load(weights, (4 * k + 3,))
    return a + b + c + d


@compile_variants
def _build_variance_loop(axis_count: int) -> Callable[..., None]:
    def run_loop(
        listed: Weights,
        groups: Integers,
        model: PackedCovariance,
        errors: SiteErrors,
        targets: Floats,
        with_pairs: bool,
        workspace: _Workspace,
        out: WindowVariances,
    ) -> None:
        others, priors = allocate_stack(axis_count), errors.prior_weights
        for packet in range(len(groups)):
            for slice_index in range(len(model.nuggets)):
                group, total_sill = groups[packet], 0.0
                for component in range(len(model.families)):
                    total_sill += model.sills[component, slice_index, group]
                shared_nugget = errors.shared_nuggets[slice_index, group]
                coefficients = errors.weight_coefficients[:, slice_index, group]
                start, stop = listed.spans[packet, slice_index, 0], listed.spans[packet, slice_index, 1]
                is_dependent = total_sill > 0 or shared_nugget > 0

                squared_weights = diagonal_sum = site_count = weight_sum = splat(0.0)
                for entry in range(start, stop):
                    weight = load(listed.weights, (entry,))
                    squared_weights += weight * weight
                    nugget_factor = 1.0
                    if len(priors):
                        prior = priors[min(slice_index, len(priors) - 1), listed.sites[entry]]
                        nugget_factor = coefficients[0] + coefficients[1] / prior if prior > 0 else 0.0
                    diagonal_sum += weight * weight * nugget_factor
                    weight_sum += weight
                    site_count = where(abs_lanes(weight) > 0.0, site_count + 1.0, site_count)

                size, sampled_sum = 0, splat(0.0)
                fraction = where(site_count > MAX_EXACT_SITE_COUNT, _SUBSAMPLE_SIZE / site_count, 1.0)
                for entry in range(start, stop if with_pairs and is_dependent else start):
                    site = listed.sites[entry]
                    weight = where(fraction > errors.uniform_draws[site], load(listed.weights, (entry,)), 0.0)
                    store(workspace.weights, (size,), weight)
                    workspace.sites[size] = site
                    sampled_sum += weight
                    size += any_lane(abs_lanes(weight) > 0.0)
                for entry in range(size, size + WIDTH):
                    store(workspace.weights, (entry,), 0.0)

                pair_sum = field_covariance = shared_covariance = splat(0.0)
                for component in range(len(model.families) if is_dependent else 0):
                    family, shape = int(model.families[component]), model.shapes[component]
                    sill, positions = model.sills[component, slice_index, group], errors.positions[component]
                    inverse_range2 = 1.0 / model.ranges[component, slice_index, group] ** 2
                    zero_lag_term = 0.0 if component else shared_nugget
                    if len(targets):
                        for axis in range(axis_count):
                            others[axis] = load(targets, (component, axis, packet))
                        for entry in range(start, stop):
                            weight = load(listed.weights, (entry,))
                            lag2 = _compute_squared_lag(positions, listed.sites[entry], others, axis_count)
                            field_covariance += (
                                weight * sill * evaluate_correlation(lag2 * inverse_range2, family, shape)
                            )
                            shared_covariance += where(lag2 <= errors.shared_lag2, weight * zero_lag_term, 0.0)

                    for j in range(size):
                        for axis in range(axis_count):
                            workspace.positions[axis, j] = positions[axis, workspace.sites[j]]
                    for j in range(1, size):
                        for block in range((j + WIDTH - 1) // WIDTH):
                            for axis in range(axis_count):
                                others[axis] = load(workspace.position_blocks, (axis, block))
                            lag2 = _compute_squared_lag(workspace.positions, j, others, axis_count)
                            covariance = sill * evaluate_correlation(lag2 * inverse_range2, family, shape)
                            covariance = where(lag2 <= errors.shared_lag2, covariance + zero_lag_term, covariance)
                            store(workspace.covariance_blocks, (block,), covariance)
                        row_sum = _sum_weighted_covariances(workspace.covariances, workspace.weights, j)
                        pair_sum += load(workspace.weights, (j,)) * row_sum

                scale = where((fraction < 1.0) & (sampled_sum > 0.0), weight_sum / sampled_sum, 1.0)
                nugget_sum = diagonal_sum * model.nuggets[slice_index, group]
                independent_sum = nugget_sum + squared_weights * total_sill
                store(out.variance, (slice_index, packet), independent_sum + 2.0 * pair_sum * scale * scale)
                store(out.field_covariance, (slice_index, packet), field_covariance)
                store(out.shared_covariance, (slice_index, packet), shared_covariance)
                store(out.squared_weights, (slice_index, packet), squared_weights)

    return run_loop


def compute_window_variances(
    listed: Weights, groups: Integers, model: PackedCovariance, errors: SiteErrors, targets: Floats, with_pairs: bool
) -> WindowVariances:
    """`targets` holds their positions as (components, axes, packets, WIDTH), or has no components.

    Without `with_pairs`, the variance is that of independent errors, which costs far less.
    """
    axis_count = errors.positions.shape[1]
    block_count = int(np.diff(listed.spans).max()) // WIDTH + 2 if with_pairs else 2
    positions, covariances = allocate_aligned(axis_count, block_count, WIDTH), allocate_aligned(block_count, WIDTH)
    positions[:] = 0
    workspace = _Workspace(
        allocate_aligned(block_count * WIDTH, WIDTH),
        np.empty(block_count * WIDTH, np.int64),
        positions,
        positions.reshape(axis_count, -1),
        covariances,
        covariances.ravel(),
    )
    out = WindowVariances(*np.empty((len(WindowVariances._fields), len(model.nuggets), len(groups), WIDTH)))
    loop = _build_variance_loop(axis_count)
    loop(listed, groups, model, errors, np.ascontiguousarray(targets), with_pairs, workspace, out)
    return out
