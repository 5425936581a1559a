"""The error of extrapolating to a curve that lies outside the sample."""

import functools
from typing import NamedTuple

import numpy as np

from xned.curves.training_curves import EmbeddedCurves, HoldOutRule, NeighborBatch, TrainingCurves
from xned.engine.compiling import Floats
from xned.engine.curves.fitting import CloudSmoother

_EVALUATION_COUNT = 256
_MARGIN = 1.5  # times the 99th percentile of the gaps between training curves, so that ordinary new curves lie inside


class Support(NamedTuple):
    """Beyond `max_distance` from the nearest training curve, the standard error grows by `slopes` for each unit."""

    max_distance: float
    slopes: Floats  # for each slice: the root mean square difference of two responses over that of two curves


def get_nearest_distances(batch: NeighborBatch, training_set: TrainingCurves) -> Floats:
    return np.sqrt(batch.neighbors.distances2[None, None, :, 0])


def measure_support(embedded: EmbeddedCurves) -> Support:
    training_set = embedded.training_curves
    rows = training_set.select_evaluation_rows(_EVALUATION_COUNT)
    function = functools.partial(get_nearest_distances, training_set=training_set)
    gaps = embedded.evaluate_held_out(function, 1, CloudSmoother("uniform", neighbors=1), rows, HoldOutRule())
    if not (gaps := gaps[np.isfinite(gaps)]).size:
        return Support(np.inf, np.zeros(len(training_set.values)))
    subsample = embedded.cloud.select_points(rows)
    variances = np.ma.masked_invalid(training_set.values).var(axis=1).filled(0.0)
    slopes = np.sqrt(2 * variances / max(subsample.compute_distance2_matrix(subsample).mean(), 1e-300))
    return Support(_MARGIN * float(np.quantile(gaps, 0.99)), slopes)
