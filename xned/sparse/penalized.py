"""The final local fit under the paper's inner penalty."""

from dataclasses import dataclass

import numpy as np

from xned.engine.compiling import Floats, Integers
from xned.engine.lanes import WIDTH
from xned.engine.local.fitting import map_target_blocks
from xned.engine.local.moments import compute_local_moments, find_windows
from xned.engine.local.smoother import Smoother
from xned.engine.search.index import Index, pack_targets
from xned.engine.table import Table

_MAX_SWEEP_COUNT = 2000  # bounds the time in a nearly collinear window


def _solve_lasso(covariances: Floats, products: Floats, penalty: float) -> Floats:
    """Minimize b'Cb - 2 b'p + `penalty` |b|₁ for each leading index, by coordinate descent."""
    slopes, variances = np.zeros(products.shape), np.einsum("...ii->...i", covariances)
    for _ in range(_MAX_SWEEP_COUNT):
        previous = slopes.copy()
        for term in range(products.shape[-1]):
            slopes[..., term] = 0
            partial = products[..., term] - np.vecdot(covariances[..., term, :], slopes)
            slopes[..., term] = (partial - partial.clip(-penalty / 2, penalty / 2)) / variances[..., term].clip(1e-12)
        if not (np.abs(slopes - previous) > 1e-9 * penalty).any():
            break
    return slopes


@dataclass(frozen=True)
class PenalizedFit:
    """A block function that returns the estimate, then its slope for each unit of each index."""

    strength: float  # for coefficients per bandwidth, kernel weights that sum to one, and values in their own unit
    is_lasso: bool

    def __call__(self, index: Index, targets: Table, smoother: Smoother) -> Floats:
        terms, slope_count = np.arange(smoother.term_count), smoother.slope_count
        high, low = np.maximum.outer(terms, terms), np.minimum.outer(terms, terms)
        powers = np.repeat(smoother.design_blocks[:, 1], np.diff(smoother.design_blocks[:, 0], prepend=1))
        scales = np.r_[1, smoother.radius**-powers]

        def fit_packets(batch_slice: slice, points: Floats, groups: Integers) -> Floats:
            sums = compute_local_moments(find_windows(index, batch_slice, points, groups, smoother))
            sums = sums.transpose(1, 0, 3, 2)
            is_filled = sums[..., :1] > 0
            sums = sums / np.where(is_filled, sums[..., :1], np.inf)
            gram = sums[..., high * (high + 1) // 2 + low] * np.outer(scales, scales)
            means, products = gram[..., 0, 1:], sums[..., -len(terms) :] * scales
            covariances = gram[..., 1:, 1:] - means[..., :, None] * means[..., None, :]
            centered = products[..., 1:] - means * products[..., :1]
            if self.is_lasso:
                slopes = _solve_lasso(covariances, centered, self.strength)
            else:
                ridge = self.strength * np.eye(len(terms) - 1)
                slopes = np.linalg.solve(covariances + ridge, centered[..., None])[..., 0]
            estimate = products[..., 0] - np.vecdot(means, slopes) + index.level[batch_slice, None, None]
            gradient = slopes[..., :slope_count] * smoother.metric.scale / smoother.radius
            return np.moveaxis(np.where(is_filled, np.concatenate([estimate[..., None], gradient], -1), np.nan), -1, 0)

        packets = pack_targets(targets, smoother.metric)
        return map_target_blocks(fit_packets, index, packets, 1 + slope_count, smoother.moment_count * WIDTH // 4)
