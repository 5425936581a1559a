"""Simulated sites, trends and dependent errors, generated without xned."""

import numpy as np
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

# Correlations at a distance of u practical ranges, where they have fallen to 5%.
FAMILIES = {
    "exponential": lambda u: np.exp(-3 * u),
    "gaussian": lambda u: np.exp(-3 * u**2),
    "spherical": lambda u: (1 - np.minimum(u, 1)) ** 2 * (1 + np.minimum(u, 1) / 2),
    "matern": lambda u: (1 + 4.74 * u) * np.exp(-4.74 * u),
    "wendland": lambda u: (1 - np.minimum(u / 1.5, 1)) ** 4 * (1 + 4 * u / 1.5),
    "stable": lambda u: np.exp(-3 * u**1.5),
}

TRENDS = {
    1: [
        lambda x: np.sin(2 * np.pi * x[:, 0]),
        lambda x: np.sin(6 * np.pi * x[:, 0]),
        lambda x: x[:, 0] + 1.5 * np.exp(-((x[:, 0] - 0.6) ** 2) / 0.01),
        lambda x: 3 * (x[:, 0] - 0.4) ** 2,
    ],
    2: [
        lambda x: np.sin(6 * x[:, 0]) * np.cos(4 * x[:, 1]),
        lambda x: np.sin(2 * np.pi * x[:, 0]) + np.cos(2 * np.pi * x[:, 1]),
        lambda x: x[:, 1] + 1.5 * np.exp(-((x - 0.45) ** 2).sum(axis=1) / 0.05),
        lambda x: 3 * (x[:, 0] - 0.4) ** 2 + 2 * x[:, 0] * x[:, 1] - x[:, 1] ** 2,
    ],
}


def make_random_sites(count, dimensions, clustered, rng):
    """In the unit box. If clustered, half of them lie in six clusters."""
    points = rng.random((count, dimensions))
    if clustered:
        cluster_centres = rng.uniform(0.1, 0.9, (6, dimensions))[rng.integers(6, size=count // 2)]
        points[: count // 2] = np.abs(
            1 - np.abs(1 - cluster_centres - 0.025 * dimensions * rng.normal(size=cluster_centres.shape))
        )
    return points


def build_correlation_matrix(points, family, practical_range, nugget=0.0):
    if not practical_range:
        return np.eye(len(points))
    return (1 - nugget) * FAMILIES[family](cdist(points, points) / practical_range) + nugget * np.eye(len(points))


def build_fractional_covariance(count, hurst):
    lag = np.abs(np.subtract.outer(np.arange(count), np.arange(count))) * 1.0
    return (np.abs(lag + 1) ** (2 * hurst) - 2 * lag ** (2 * hurst) + np.abs(lag - 1) ** (2 * hurst)) / 2


def draw_gaussian_fields(covariance, run_count, rng):
    """Fields as (sites, runs)."""
    root = np.linalg.cholesky(covariance + 1e-7 * np.eye(len(covariance)))
    return root @ rng.normal(size=(len(covariance), run_count))


def simulate_autoregression(shape, rng, coefficient=0.6):
    """A near-epoch dependent field of unit variance on a lattice, driven by independent random signs."""
    field = rng.choice([-1.0, 1.0], np.add(shape, 30))
    for axis in range(len(shape)):
        field = lfilter([np.sqrt(1 - coefficient**2)], [1, -coefficient], field, axis=axis)
    return field[(slice(30, None),) * len(shape)]
