"""The functional linear model, which is the widest window: ridge or principal component regression on the scores."""

import numpy as np

from xned.curves.training_curves import EmbeddedCurves, HoldOutRule
from xned.engine.compiling import Floats, Integers
from xned.engine.curves.fitting import SCORES, CloudSmoother
from xned.engine.table import group_equal_arrays

_FOLD_COUNT = 10
_COMPONENT_COUNTS = (1, 2, 3, 4, 6, 8, 11, 15, 20, 30)
_MIN_RETAINED_FRACTION = 0.01  # of its slope; a component that the ridge shrinks further is dropped


def list_linear_models(variances: Floats, options: CloudSmoother, components: int | None) -> list[CloudSmoother]:
    """List the candidates for scores with these descending `variances`."""
    options = options._replace(kernel="uniform", local=SCORES, is_global=True)
    if components:
        return [options._replace(components=components)]
    variances = variances[variances > 0]
    counts = [count for count in _COMPONENT_COUNTS if count < len(variances)] + [len(variances)]
    models = [options._replace(components=count) for count in counts if 0 < count <= options.neighbors // 3]
    for ridge in np.geomspace(variances[0], variances[-1] / 4, 14) if len(variances) > 1 else ():
        count = int(np.sum(variances > _MIN_RETAINED_FRACTION * ridge))
        models.append(options._replace(components=count, ridge=float(ridge)))
    return models


def predict_held_out(
    embedded: EmbeddedCurves, models: list[CloudSmoother], rows: Integers, separation: HoldOutRule
) -> Floats:
    """Predict the curves `rows` without their folds, as (models, slices, rows), by downdating the normal equations."""
    training_set, scores = embedded.training_curves, embedded.cloud.scores
    scores = scores[:, : max(model.regressor_count for model in models)]
    scales = np.where(np.ptp(scores, axis=0) > 0, scores.std(axis=0), np.inf)
    design = np.c_[np.ones(len(scores)), (scores - scores.mean(axis=0)) / scales]
    penalties = np.full((len(models), design.shape[1]), 1e-10)
    for penalty, model in zip(penalties, models, strict=True):
        penalty[1 + model.covariates :] += model.ridge / scales[model.covariates :] ** 2

    out = np.full((len(models), len(training_set.values), len(rows)), np.nan)
    for slices in group_equal_arrays(np.isnan(training_set.values)):
        is_present = ~np.isnan(training_set.values[slices[0]])
        columns = np.c_[design, training_set.values[slices].T]
        totals = design[is_present].T @ columns[is_present]
        for is_excluded, selection in training_set.iterate_folds(rows, separation, _FOLD_COUNT):
            sums = totals - design[is_present & is_excluded].T @ columns[is_present & is_excluded]
            if sums[0, 0] < 2:
                continue
            gram, products = np.split(sums / sums[0, 0], [design.shape[1]], axis=1)
            for index, model in enumerate(models):
                terms = slice(model.term_count)
                slopes = np.linalg.solve(gram[terms, terms] + np.diag(penalties[index, terms]), products[terms])
                out[index][np.ix_(slices, selection)] = (design[rows[selection], terms] @ slopes).T
    return out
