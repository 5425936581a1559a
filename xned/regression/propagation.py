"""The block function that propagates an error model to a local polynomial's estimate."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from xned.engine.compiling import Floats, Integers
from xned.engine.lanes import WIDTH
from xned.engine.local.fitting import estimate_windows, find_windows, map_target_blocks
from xned.engine.local.moments import iterate_weights
from xned.engine.local.smoother import Smoother
from xned.engine.local.variance import WindowVariances, compute_window_variances
from xned.engine.search.index import Index, pack_targets
from xned.engine.table import Table, hash_to_uniform
from xned.fits.error_model import ErrorModel, compute_nugget_factors
from xned.regression.slope_weights import compute_slope_polynomials


class Propagation[T](NamedTuple):
    """At each target. The variances and covariances leave out the `local_scale`."""

    variance: T  # of the estimate
    field_covariance: T  # with the correlated part of an error at the target
    shared_covariance: T  # with the shared nugget there
    squared_weights: T
    estimate: T
    leverage: T  # the weight of an observation of prior weight one at the target
    local_scale: T


OUTPUT_COUNT = len(Propagation._fields)


def propagate_block(
    index: Index, targets: Table, smoother: Smoother, *, model: ErrorModel, with_pairs: bool = True, term: int = 0
) -> Floats:
    """The fields of `Propagation`, as (outputs, slices, groups, targets).

    The sample's extras are its location and its row numbers. The targets' are their location, if that is known.
    A robust fit enters as the plain fit of its pseudo-observations.
    With a `term` above zero, the variances are those of that coefficient and not of the estimate.
    """
    smoother = smoother._replace(robust=None)
    *location, rows = (column[0] for column in index.extras)
    positions, uniform_draws = model.compute_positions(tuple(location)), hash_to_uniform(rows)
    if targets.extras:
        target_positions = model.compute_positions(targets.extras)
        targets = targets._replace(extras=tuple(target_positions.reshape(-1, *target_positions.shape[2:])))
    first_extra, stationary = smoother.metric.axis_count + smoother.covariates, model.drop_local_scale()
    position_shape = (len(positions) * bool(targets.extras), positions.shape[1])

    def propagate_packets(slices: slice, points: Floats, groups: Integers) -> Floats:
        windows = find_windows(index, slices, points, groups, smoother)
        slice_model, slice_count = (
            stationary.map_slices(lambda array: array[..., slices, :]),
            slices.stop - slices.start,
        )
        covariance = slice_model.covariance.pack_parameters()
        errors = slice_model.pack_site_errors(positions, uniform_draws, index.select_prior_weights(slices))
        polynomials = np.empty((len(groups), slice_count, smoother.term_count, WIDTH))
        estimate = estimate_windows(windows, 0, polynomials)[0]
        if term:
            polynomials = compute_slope_polynomials(windows, term)
        variances = np.ones((len(WindowVariances._fields), *estimate.shape))
        for packets, listed in iterate_weights(windows, polynomials):
            at_targets = points[first_extra : first_extra + len(targets.extras), packets]
            at_targets = at_targets.reshape(*position_shape, *at_targets.shape[1:])
            variances[:, :, packets] = compute_window_variances(
                listed, groups[packets], covariance, errors, at_targets, with_pairs
            )
        outputs = np.stack([*variances, estimate, polynomials[:, :, 0].swapaxes(0, 1), np.ones(estimate.shape)])
        return np.where(np.isnan(estimate), np.nan, outputs)

    out = map_target_blocks(
        propagate_packets, index, pack_targets(targets, smoother.metric), OUTPUT_COUNT, smoother.moment_count + 64
    )
    if model.local_scale:
        Propagation(*out).local_scale[:] = model.local_scale.interpolate_values(targets)
    return out


def propagate_to_rows(
    index: Index, rows: Table, smoother: Smoother, model: ErrorModel, *, with_pairs: bool
) -> Propagation[Floats]:
    """`propagate_block` at some of the sample's own `rows`."""
    targets = rows.to_targets()._replace(extras=rows.extras[:-1])
    return Propagation(*propagate_block(index, targets, smoother, model=model, with_pairs=with_pairs))


def compute_self_covariance(propagation: Propagation[Floats], rows: Table, model: ErrorModel) -> Floats:
    """The covariance of each observation with the estimate at it, from `propagate_to_rows`."""
    own_weights = propagation.leverage * (rows.weights[0] if rows.weights else 1.0)
    nuggets = model.covariance.nugget[..., None] * compute_nugget_factors(model.weight_coefficients, rows)
    correlated = propagation.field_covariance + propagation.shared_covariance
    return correlated + (nuggets - model.shared_nugget[..., None]) * own_weights


def compute_valid_mean(values: ArrayLike, is_valid: ArrayLike = True, axis: int | None = -1) -> Floats:
    """The mean of the values that are valid and not NaN; NaN if there are none."""
    values, is_valid = np.broadcast_arrays(values, is_valid)
    is_valid = is_valid & ~np.isnan(values)
    count = is_valid.sum(axis=axis)
    return np.sum(values, axis=axis, where=is_valid) / np.where(count > 0, count, np.nan)
