"""The leading bias and variance of a regression on curves, and the bandwidth that minimizes their total.

The formulas assume that the small-ball probability is a power of the radius. The variance does not depend on the level
of the regression function, because adding a constant to the responses cannot change it.
"""

from typing import NamedTuple

import numpy as np

from xned.curves.training_curves import NeighborBatch, TrainingCurves
from xned.curves.uncertainty import CurveErrors
from xned.engine.compiling import Floats
from xned.engine.curves.cloud import Neighbors
from xned.engine.curves.fitting import DISTANCE, CloudSmoother
from xned.engine.kernels import tabulate_profile

EXPONENT_NEIGHBORS = 20  # few enough to be local, with a relative error near 25%
OUTPUTS = ("bias", "variance", "optimal_bandwidth", "exponent", "probability")

_PILOT_FACTOR = 3  # multiple of the neighbour count over which the response is regressed on the distance


class KernelConstants(NamedTuple):
    """Kernel constants, where g(s) is the mean of r(X) - r(x) at distance s and phi the small-ball probability."""

    mass: Floats  # the mean of the kernel in the ball
    constant_bias: Floats  # times g'(0) h
    constant_variance: Floats  # times the errors' variance over n phi(h)
    distance_bias: Floats  # times g''(0) h² / 2
    distance_variance: Floats


def compute_constants(exponent: float | Floats, kernel: str = "epanechnikov") -> KernelConstants:
    """Compute the constants for phi(h) proportional to ``h ** exponent``.

    Examples
    --------
    >>> round(float(compute_constants(2).distance_variance), 2)
    10.98
    """
    weighting, exponent = CloudSmoother(kernel).kernel_parameters, np.asarray(exponent, float)[..., None]
    nodes, quadrature = np.polynomial.legendre.leggauss(128)
    support_radius, t = np.sqrt(weighting.edge), (nodes + 1) / 2
    u = support_radius * t**2  # this substitution removes the pole for an exponent below 1
    mass, profile = quadrature * exponent * u**exponent / t, tabulate_profile(u * u, weighting.shape)
    (m01, m11, m21, m31), (m02, m12, m22, _) = ([(mass * profile**p) @ u.T**k for k in range(4)] for p in (1, 2))
    psi0, psi2 = m21 * m01 - m11**2, m02 * m21**2 - 2 * m12 * m21 * m11 + m22 * m11**2
    return KernelConstants(m01, m11 / m01, m02 / m01**2, (m21**2 - m11 * m31) / psi0, psi2 / psi0**2)


def estimate_inverse_exponents(neighbors: Neighbors) -> Floats:
    """Estimate 1 / exponent: the mean log ratio of the largest of the first positive distances to the rest."""
    distances2 = neighbors.distances2
    is_used = (distances2 > 0) & np.isfinite(distances2)
    is_used &= np.cumsum(is_used, axis=1) <= EXPONENT_NEIGHBORS
    largest, counts = distances2.max(axis=1, where=is_used, initial=1e-300, keepdims=True), is_used.sum(axis=1)
    log_ratios = np.log(largest) - np.log(np.where(is_used, distances2, largest))
    return log_ratios.sum(axis=1) / 2 / np.where(counts > 1, counts - 1, np.nan)


def build_pilot_window(smoother: CloudSmoother) -> CloudSmoother:
    """Build a window that contains every neighbour needed for the leading terms."""
    count = max(_PILOT_FACTOR * smoother.neighbors, 2 * EXPONENT_NEIGHBORS)
    return CloudSmoother("uniform", 1.5 * smoother.radius, count)


def compute_shared_variances(errors: CurveErrors, training_set: TrainingCurves) -> Floats:
    """Compute the mean covariance of two distinct errors in each slice, which smoothing cannot reduce."""
    out = np.zeros(len(training_set.values))
    for slice_index, present in enumerate(~np.isnan(training_set.values)):
        if (count := present.sum()) > 1:
            variance_of_mean = errors.compute_sum_variances(
                np.flatnonzero(present)[None], np.full((1, count), 1 / count), slice_index
            )[0]
            out[slice_index] = max((count * variance_of_mean - errors.variance[slice_index]) / (count - 1), 0)
    return out


def compute_leading_terms(
    batch: NeighborBatch, training_set: TrainingCurves, smoother: CloudSmoother, total: Floats, shared: Floats
) -> Floats:
    """Compute `OUTPUTS`, taking the derivatives of g from a quadratic fit in the distance."""
    neighbors, pilot = batch.neighbors, build_pilot_window(smoother)
    h2 = np.maximum(neighbors.get_kth_distance2(smoother.neighbors) if smoother.neighbors else 0.0, smoother.radius**2)
    h2, pilot_radius2 = (
        h2 * np.ones(len(batch.target_scores)),
        np.maximum(neighbors.get_kth_distance2(pilot.neighbors), pilot.radius**2),
    )
    counts = np.sum(neighbors.distances2 <= h2[:, None], axis=1)
    inverse_exponent = estimate_inverse_exponents(neighbors)
    is_valid = (counts > 0) & (h2 > 0) & (inverse_exponent > 1e-3)
    h, exponent = np.sqrt(np.where(is_valid, h2, np.nan)), 1 / np.where(is_valid, inverse_exponent, np.nan)

    is_in_pilot = neighbors.distances2 <= pilot_radius2[:, None]
    u = np.sqrt(np.where(is_in_pilot, neighbors.distances2, 0.0)) / np.where(is_valid, h, 1.0)[:, None]
    order, kernel_constants = 1 + (smoother.local == DISTANCE), compute_constants(exponent, smoother.kernel)
    derivative = np.linalg.pinv(is_in_pilot[..., None] * u[..., None] ** np.arange(3))[:, order]
    values = np.where(is_in_pilot, training_set.values[batch.slices][:, neighbors.rows], 0.0)
    bias = np.sum(derivative * values, axis=-1) * (
        kernel_constants.distance_bias if order == 2 else kernel_constants.constant_bias
    )
    factor = kernel_constants.distance_variance if order == 2 else kernel_constants.constant_variance
    independent_variance = (total - shared)[batch.slices, None] * factor / np.maximum(counts, 1)
    optimal_bandwidth = h * (
        exponent * independent_variance / (2 * order * np.where(bias != 0, bias, np.nan) ** 2)
    ) ** (1 / (exponent + 2 * order))
    probability = counts / max(np.sum(~np.isnan(training_set.values[batch.slices[0]])), 1)
    return np.stack(
        np.broadcast_arrays(
            bias, independent_variance + shared[batch.slices, None], optimal_bandwidth, exponent, probability
        )
    )
