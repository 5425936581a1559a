"""The cross-validated lasso, by coordinate descent. Seven lanes each leave out a fold, and the last has all rows."""

import numpy as np

from xned.engine.compiling import Floats, Integers, as_readonly_floats, compile_inline, compile_loop
from xned.engine.lanes import MAX_WIDTH, VECTORS_PER_BATCH, WIDTH, Lanes, any_lane, load, maximum, minimum, splat, store

LASSO_FOLD_COUNT = MAX_WIDTH - 1

_PENALTY_RATIO = 0.85  # from one penalty to the next
_MAX_STEP_COUNT = 45
_MAX_STEPS_WITHOUT_IMPROVEMENT = 5
_MAX_SWEEP_COUNT = 100
_MAX_SUPPORT_SIZE = 200


@compile_inline
def _update_coordinate(
    column: Floats, mean: Lanes, variance: Lanes, slope: Lanes, penalty: float, state: Floats, vector_index: int
) -> Lanes:
    """Return the optimal slope of `column` given the other slopes, and update the residuals in `state`."""
    correlation = slope * variance
    for row in range(len(column)):
        correlation += load(state, (row, 0, vector_index)) * load(state, (row, 1, vector_index)) * column[row]
    new_slope = (correlation - maximum(minimum(correlation, penalty), -penalty)) / variance
    change = new_slope - slope
    if any_lane(change * change > 0.0):
        for row in range(len(column)):
            store(state, (row, 0, vector_index), load(state, (row, 0, vector_index)) - change * (column[row] - mean))
    return new_slope


@compile_loop
def _run_coordinate_descent(
    columns: Floats, active_set: Integers, moments: Floats, penalty: float, state: Floats, slopes: Floats
) -> None:
    """Update `slopes`. `state` holds each row's residual and weight, `moments` each column's mean and variance."""
    for _ in range(_MAX_SWEEP_COUNT):
        max_squared_change = splat(0.0)
        for variable in active_set:
            for vector_index in range(VECTORS_PER_BATCH):
                old_slope, mean, variance = (
                    load(slopes, (variable, vector_index)),
                    load(moments, (0, variable, vector_index)),
                    load(moments, (1, variable, vector_index)),
                )
                new_slope = _update_coordinate(
                    columns[variable], mean, variance, old_slope, penalty, state, vector_index
                )
                max_squared_change = maximum(max_squared_change, (new_slope - old_slope) * (new_slope - old_slope))
                store(slopes, (variable, vector_index), new_slope)
        if not any_lane(max_squared_change > 1e-4 * penalty * penalty):
            return


def _split_into_vectors(array: Floats) -> Floats:
    return array.reshape(*array.shape[:-1], VECTORS_PER_BATCH, WIDTH)


def cross_validate_lasso(columns: Floats, values: Floats, folds: Integers) -> tuple[Floats, Floats]:
    """Return the slopes and held-out residuals at the penalty that minimises the held-out error.

    `columns` is standardised, with shape (variables, rows). `folds` has at least two distinct values below
    `LASSO_FOLD_COUNT`.
    """
    rows = np.arange(len(values))
    weights = (folds[:, None] != np.arange(MAX_WIDTH)) / (len(rows) - np.bincount(folds, minlength=MAX_WIDTH))
    means = columns @ weights
    moments = np.stack([means, np.maximum(columns**2 @ weights - means**2, 1e-9)])
    state = np.stack([values[:, None] - values @ weights, weights], axis=1)
    slopes = np.zeros((len(columns), MAX_WIDTH))
    best, best_step, penalty = (slopes[:, -1].copy(), state[rows, 0, folds]), 0, np.inf
    for step in range(_MAX_STEP_COUNT):
        correlations = np.abs(columns @ (state[:, 0] * weights)).max(axis=1)
        penalty = _PENALTY_RATIO * min(penalty, correlations.max())
        # The strong rule of Tibshirani and others: no other variable is likely to enter at this penalty.
        active_set = np.flatnonzero((correlations >= (2 - 1 / _PENALTY_RATIO) * penalty) | slopes.any(axis=1))
        _run_coordinate_descent(
            as_readonly_floats(columns),
            active_set,
            _split_into_vectors(moments),
            penalty,
            _split_into_vectors(state),
            _split_into_vectors(slopes),
        )
        if step > best_step + _MAX_STEPS_WITHOUT_IMPROVEMENT or np.count_nonzero(slopes[:, -1]) > _MAX_SUPPORT_SIZE:
            break
        errors = state[rows, 0, folds]
        if errors @ errors < best[1] @ best[1]:
            best, best_step = (slopes[:, -1].copy(), errors), step
    return best
