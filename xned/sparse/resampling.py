"""Searches on subsamples, which show how much the selection adds to the error of an estimate."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from xned.engine.compiling import Floats

_RESAMPLE_COUNT = 10
_SUBSAMPLE_FRACTION = 0.75  # a half would miss much that the full search finds
_MAX_SUBSAMPLE_SIZE = 2000  # rows, which bounds the cost
_MAX_JACKKNIFE_FACTOR = 1.5  # a selection jumps, so the factor for smooth statistics overstates its variance
_CALIBRATED_CONFIDENCE = 0.95


def draw_subsamples(folds: Floats, seed: int) -> Iterator[np.ndarray]:
    """Yield masks of whole `folds`, which are numbered from zero."""
    rng, fold_count = np.random.default_rng(seed), int(np.nanmax(folds)) + 1
    kept_count = max(int(min(_SUBSAMPLE_FRACTION, _MAX_SUBSAMPLE_SIZE / len(folds)) * fold_count), 1)
    for _ in range(_RESAMPLE_COUNT):
        yield np.isin(folds, rng.permutation(fold_count)[:kept_count])


def estimate_selection_variance(differences: Floats, kept_fractions: Floats, variances: Floats) -> float:
    """Return what must be added to the rows' `variances` for 95% limits to cover the resampled estimates.

    `differences`, of (resamples, rows), are those estimates less the full fit's. They are scaled as in the delete-d
    jackknife.
    """
    squares = differences**2 * np.minimum(kept_fractions / (1 - kept_fractions), _MAX_JACKKNIFE_FACTOR)[:, None]
    excess = squares / special.ndtri((1 + _CALIBRATED_CONFIDENCE) / 2) ** 2 - variances
    excess = excess[np.isfinite(excess)]
    return max(float(np.quantile(excess, _CALIBRATED_CONFIDENCE)), 0.0) if excess.size else 0.0
