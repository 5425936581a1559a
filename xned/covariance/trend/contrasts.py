"""The shortest contrasts that remove a plane, and so measure the errors whatever the trend."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from xned.covariance.model import CovarianceModel
from xned.engine.compiling import Floats, Integers


class Contrasts(NamedTuple):
    """Both arrays are (contrasts, sites of one contrast). The coefficients of each contrast have unit norm."""

    rows: Integers
    coefficients: Floats

    def apply_to_values(self, values: Floats) -> Floats:
        return np.vecdot(self.coefficients, values[self.rows])

    def compute_nugget_factors(self, weights: Floats) -> Floats:
        """Return each contrast's variance under independent errors of variance ``1 / weights``."""
        return np.vecdot(self.coefficients**2, 1 / weights[self.rows])

    def compute_variances(self, model: CovarianceModel, points: Floats, weights: Floats) -> Floats:
        """Return each contrast's variance under the scalar `model`. `points` is (axes, sites)."""
        first, second = np.triu_indices(self.rows.shape[1], 1)
        lags = points[:, self.rows[:, first]] - points[:, self.rows[:, second]]
        covariances = model.compute_covariance(lags.reshape(len(points), -1)).reshape(lags.shape[1:])
        pair_sums = np.vecdot(self.coefficients[:, first] * self.coefficients[:, second], covariances)
        return np.maximum(model.sill + 2 * pair_sums, 0) + model.nugget * self.compute_nugget_factors(weights)


def build_contrasts(points: Floats, sites: Integers) -> Contrasts:
    """Return a contrast of each of `sites` with its nearest neighbors. `points` is (axes, sites), and scaled."""
    # Distinct displacements decide ties on a grid, so that rounding does not.
    points = points - points[:, :1] + 1e-7 * np.ptp(points, axis=1, keepdims=True) * np.sin(np.arange(points.shape[1]))
    rows = KDTree(points.T).query(points.T[sites], [*range(1, min(len(points) + 2, points.shape[1]) + 1)])[1]
    offsets = points.T[rows] - points.T[sites, None]
    design = np.concatenate([np.ones((*rows.shape, 1)), offsets], axis=2)[..., : rows.shape[1] - 1]
    return Contrasts(rows, np.linalg.qr(design, mode="complete").Q[..., -1])
