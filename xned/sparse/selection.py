"""Selection of a projection: screen the variables, search, and screen the excluded ones against the residuals."""

from typing import NamedTuple

import numpy as np

from xned.chunked.aliases import Array
from xned.engine.compiling import Floats, Integers
from xned.engine.sparse.loss import LocalFitOptions
from xned.sparse.candidates import Candidates, DistinctRows, WorkingSet, clip_outliers
from xned.sparse.criterion import EMPTY_MODEL, Deviance, Model, compute_complement
from xned.sparse.inflation import assign_serial_folds, estimate_inflation, is_serial
from xned.sparse.linear_models import select_final_model
from xned.sparse.screening import build_signals, compute_critical_value, select_largest
from xned.sparse.search import Search

MIN_ROW_COUNT = 10
MAX_SEARCH_ROWS = 1 << 14  # limits the search time; the final local fit uses all rows
MAX_WORKING_SET_SIZE = 1 << 24  # predictor values in memory during the search

_MAX_PASS_COUNT = 3


class SearchOptions(NamedTuple):
    local_fit: LocalFitOptions
    max_rank: int
    penalty: float
    seed: int
    detect_serial_dependence: bool  # whether to use block folds if consecutive rows are correlated
    start: Model  # on all the variables, in their original scales


class Projection(NamedTuple):
    """Uncorrelated indices of unit variance: ``weights @ (predictors[variables] - means)``."""

    variables: Integers
    means: Floats
    weights: Floats
    complement_weights: Floats  # of the combinations of the variables that are uncorrelated with the indices
    bandwidths: Floats  # at the end of the search
    is_linear: bool = False  # the response is linear in its one index
    is_serial: bool = False  # blocks of consecutive rows were the folds
    inflation: float = 1.0


EMPTY_PROJECTION = Projection(EMPTY_MODEL.support, np.empty(0), EMPTY_MODEL.matrix, EMPTY_MODEL.matrix, np.empty(0))


def _restrict_to_working_set(working_set: WorkingSet, model: Model) -> Model:
    """Reindex `model` from all variables to `working_set`, and drop the variables that are not in it."""
    is_loaded = np.isin(model.support, working_set.variables)
    if not model.matrix[:, is_loaded].any():
        return EMPTY_MODEL
    return Model(
        np.searchsorted(working_set.variables, model.support[is_loaded]), model.matrix[: is_loaded.sum(), is_loaded]
    )


def _standardise_start(start: Model, candidates: Candidates) -> Model:
    """Convert the directions of `start` to unit vectors on the standardised variables."""
    matrix = start.matrix * np.nan_to_num(candidates.scaling[1, start.support], posinf=0)
    return start._replace(matrix=matrix / (np.linalg.norm(matrix, axis=1, keepdims=True) + 1e-300))


def _build_projection(criterion: Deviance, model: Model, working_set: WorkingSet) -> Projection:
    order = np.argsort(model.support)
    support, matrix = criterion.rotate_to_principal_axes(Model(model.support[order], model.matrix[:, order]))
    deviations = (matrix @ criterion.columns[support]).std(axis=1)
    matrix, deviations = matrix[deviations > 1e-6 * deviations[0]], deviations[deviations > 1e-6 * deviations[0]]
    signs = np.sign(matrix[np.arange(len(matrix)), np.abs(matrix).argmax(axis=1)])
    means, scales = working_set.scaling[:, support]
    weights = matrix * (signs / deviations)[:, None]
    complement_weights = compute_complement(criterion.columns[support], matrix)
    inflation_factor = estimate_inflation(
        criterion.columns, criterion.values - criterion.predict_model(model).fitted, criterion.folds
    )
    return Projection(
        working_set.variables[support],
        means,
        weights / scales,
        complement_weights / scales,
        1 / deviations,
        inflation=inflation_factor,
    )


def choose_projection(matrix: Array, rows: DistinctRows, folds: Floats, search_options: SearchOptions) -> Projection:
    """Select the variables and directions.

    `matrix` has shape (variables, rows). `folds` has a code for each distinct row, or NaN to exclude it.
    """
    search_rows = np.flatnonzero(~np.isnan(folds))[:MAX_SEARCH_ROWS]
    if len(search_rows):  # a few outlying responses would dominate the loss
        search_rows = search_rows[clip_outliers(rows.values[search_rows]) == rows.values[search_rows]]
    values, folds = rows.values[search_rows], folds[search_rows]
    if len(values) < MIN_ROW_COUNT // 2 or not np.ptp(folds) or np.ptp(values) <= 1e-13 * np.abs(values).max():
        return EMPTY_PROJECTION
    candidates = Candidates.from_matrix(matrix, rows.positions[search_rows])
    if not (usable_count := len(candidates.usable)):
        return EMPTY_PROJECTION
    values, capacity = (values - values.mean()) / values.std(), MAX_WORKING_SET_SIZE // len(values)
    start = _standardise_start(search_options.start, candidates)
    used_rows = np.arange(len(values))
    variables = candidates.usable
    if usable_count > capacity:
        top_variables = select_largest(candidates.score_variables(used_rows, build_signals(values)), capacity)
        variables = np.union1d(top_variables, np.intersect1d(start.support, candidates.usable))

    working_set = candidates.load_working_set(variables)
    use_serial_folds = search_options.detect_serial_dependence and is_serial(
        working_set.columns, values, candidates.rows
    )
    folds = assign_serial_folds(candidates.rows) if use_serial_folds else folds
    for pass_index in range(_MAX_PASS_COUNT):
        columns = working_set.columns if len(used_rows) == len(values) else working_set.columns.take(used_rows, axis=1)
        criterion = Deviance(columns, values[used_rows], folds[used_rows], search_options.local_fit)
        candidate_count = usable_count - len(variables) + len(working_set.variables)
        model = Search(criterion, candidate_count, search_options.max_rank, search_options.penalty).select_model(
            _restrict_to_working_set(working_set, start)
        )
        start = model._replace(support=working_set.variables[model.support])
        if pass_index == _MAX_PASS_COUNT - 1:
            break
        # Rows imputed in a selected variable resemble outliers, which spurious variables might fit.
        complete_rows = np.flatnonzero(~working_set.is_missing[model.support].any(axis=0))
        complete_rows = (
            complete_rows
            if len(complete_rows) >= max(MIN_ROW_COUNT, len(values) // 4) and np.ptp(folds[complete_rows])
            else used_rows
        )
        needs_another_pass = not np.array_equal(complete_rows, used_rows)
        if usable_count > capacity:
            scores = candidates.score_variables(
                used_rows, build_signals(criterion.values - criterion.predict_model(model).fitted)
            )
            if np.delete(scores, variables).max(initial=0) > compute_critical_value(1, usable_count, 0.1):
                variables = np.unique(
                    np.r_[start.support, top_variables[: capacity // 2], select_largest(scores, capacity // 2)]
                )
                working_set, needs_another_pass = candidates.load_working_set(variables), True
        if not needs_another_pass:
            break
        used_rows = complete_rows

    # After screening on all rows, the lasso's cross-validation error would be biased low.
    model, is_linear = select_final_model(
        criterion, model, working_set.is_missing if usable_count <= capacity else None, search_options.penalty
    )
    projection = _build_projection(criterion, model, working_set) if model.rank else EMPTY_PROJECTION
    return projection._replace(is_linear=is_linear, is_serial=use_serial_folds)
