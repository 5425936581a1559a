"""Proved bounds for a fit on curves."""

import numpy as np

from xned.bounds.field import Field
from xned.bounds.radii import compute_window_radii
from xned.curves.training_curves import NeighborBatch, TrainingCurves
from xned.engine.compiling import Floats
from xned.engine.curves.fitting import CloudSmoother, build_windows, compute_equivalent_weights
from xned.fits.bound_methods import BoundRequest


def bound_batch(
    batch: NeighborBatch,
    training_set: TrainingCurves,
    smoother: CloudSmoother,
    field: Field,
    coordinates: Floats,
    request: BoundRequest,
    max_gradient: float,
) -> Floats:
    """Return the fields of `ErrorBound`. `coordinates` has the locations of all curves."""
    windows = build_windows(batch.neighbors, smoother)
    weights = compute_equivalent_weights(windows, batch.scores, batch.target_scores, smoother)
    values = np.nan_to_num(training_set.values[batch.slices])[:, windows.rows]
    estimate = np.sum(weights * values, axis=-1) + training_set.level[batch.slices, None]
    is_used = np.nan_to_num(weights) != 0
    indptr = np.r_[0, np.cumsum(is_used.sum(axis=1))]
    rows, indices = np.unique(training_set.rows[windows.rows[is_used]], return_inverse=True)
    radius, method = compute_window_radii(
        field, coordinates[:, rows], indptr, indices, weights[is_used], request.level, rows, request.tail_count
    )
    bias = max_gradient * np.sum(np.abs(weights) * windows.distances, axis=1)
    return np.stack(np.broadcast_arrays(estimate, radius, method, bias, np.abs(weights).sum(axis=1)))
