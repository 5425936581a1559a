"""Linear alternatives to the search's model: least squares on its variables, and the lasso on all variables."""

from dataclasses import replace

import numpy as np

from xned.engine.compiling import Floats
from xned.engine.sparse.lasso import LASSO_FOLD_COUNT, cross_validate_lasso
from xned.engine.sparse.loss import LocalFitOptions
from xned.sparse.criterion import EMPTY_MODEL, Deviance, Model, ScoredModel
from xned.sparse.inflation import estimate_inflation

_FINAL_GROUP_SIZE_FACTOR = 4
_NONLINEARITY_PENALTY = 8.0  # a deviance that bandwidth tuning rarely gains on linear data
_LASSO_OPTIMISM = 3.0  # the deviance gained by chance from selecting the penalty, for a small support
_MIN_COMPLETE_FRACTION = 0.8  # of the rows, which must have all of the lasso's variables


def _rescale_index(criterion: Deviance, model: Model, deviation: float) -> Model:
    return model._replace(matrix=model.matrix * deviation / (model.matrix @ criterion.columns[model.support]).std())


def _compare_with_linear(criterion: Deviance, nonlinear: ScoredModel, linear_model: Model) -> tuple[ScoredModel, bool]:
    """Return the model with the lower penalised deviance, and whether it is the linear one."""
    nonlinear = nonlinear._replace(deviance=nonlinear.deviance + _NONLINEARITY_PENALTY)
    if not criterion.local_fit.degree or nonlinear.model.rank > 1 or not linear_model.matrix.any():
        return nonlinear, False
    unpenalised = replace(criterion, local_fit=LocalFitOptions(1, 1e-14, 0.0))
    linear = unpenalised.score_model(_rescale_index(criterion, linear_model, 1e-3))
    return (linear, True) if linear.deviance < nonlinear.deviance else (nonlinear, False)


def _fit_lasso(criterion: Deviance, max_deviance: float, is_missing: Floats) -> Model | None:
    folds = np.unique(criterion.folds, return_inverse=True)[1] % LASSO_FOLD_COUNT
    slopes, residuals = cross_validate_lasso(criterion.columns, criterion.values, folds)
    support = np.flatnonzero(slopes)
    optimism = _LASSO_OPTIMISM + support.size**2 / (2 * criterion.row_count)
    if (
        not support.size
        or criterion.compute_deviance(residuals) + optimism > max_deviance
        or np.mean(~is_missing[support].any(0)) < _MIN_COMPLETE_FRACTION
    ):
        return None
    return Model(support, slopes[None, support])


def select_final_model(
    criterion: Deviance, model: Model, is_missing: Floats | None, penalty: float
) -> tuple[Model, bool]:
    """Return the best of `model` and its linear alternatives, and whether the result is linear.

    The lasso is a candidate if `is_missing` is given. It suits many weak effects, none of which is significant alone.
    """
    is_grouped, criterion = criterion.is_grouped, replace(criterion, group_size_factor=_FINAL_GROUP_SIZE_FACTOR)
    inflation_factor = estimate_inflation(criterion.columns, criterion.values, criterion.folds)
    # The exponent exceeds 1 because the factor underestimates long-range dependence.
    complexity_penalty = (np.sqrt(criterion.row_count) / 2 + np.log(len(criterion.columns))) * inflation_factor**1.5
    max_deviance, is_linear = criterion.score_model(EMPTY_MODEL).deviance - penalty * complexity_penalty, False
    if model.rank:
        nonlinear = criterion.optimize_directions(model, 20) if is_grouped else criterion.score_model(model)
        design = np.c_[criterion.columns[model.support].T, np.ones(criterion.row_count)]
        linear_model = model._replace(matrix=np.linalg.lstsq(design, criterion.values)[0][None, :-1].astype(float))
        (model, deviance), is_linear = _compare_with_linear(criterion, nonlinear, linear_model)
        optimism = 2 * model.matrix.size  # the directions were fitted to the rows that score them
        max_deviance = min(max_deviance, deviance + optimism - max(penalty - 1, 0) * complexity_penalty)
    # Near the minimum loss, all models tie.
    is_exact = max_deviance < criterion.compute_deviance(np.zeros(1)) + criterion.row_count
    if is_missing is None or is_exact or (lasso_model := _fit_lasso(criterion, max_deviance, is_missing)) is None:
        return model, is_linear
    nonlinear_models = (
        criterion.score_model(_rescale_index(criterion, lasso_model, deviation)) for deviation in (0.5, 1, 2, 4)
    )
    (model, _), is_linear = _compare_with_linear(
        criterion, min(nonlinear_models, key=lambda nonlinear: nonlinear.deviance), lasso_model
    )
    return model, is_linear
