"""Gaussian fields and textbook ordinary kriging with dense matrices, for an exponential covariance."""

import numpy as np
import xarray as xr
from scipy.spatial.distance import cdist


def compute_covariance(first, second, length, sill=1.0):
    return sill * np.exp(-cdist(first, second) / length)


def simulate_field(points, length, rng, count=None):
    factor = np.linalg.cholesky(compute_covariance(points, points, length) + 1e-10 * np.eye(len(points)))
    return rng.standard_normal(len(points) if count is None else (count, len(points))) @ factor.T


def label_sites(values, points, name=None, **attrs):
    coords = {"x": ("site", points[:, 0]), "y": ("site", points[:, 1])}
    return xr.DataArray(values, dims=("run", "site")[-np.ndim(values) :], coords=coords, name=name, attrs=attrs)


def compute_posterior(points, values, targets, length, noise_variance=0.0, sill=1.0):
    """Return the estimates at `targets` and the covariance of their errors."""
    count = len(points)
    system = np.pad(compute_covariance(points, points, length, sill), (0, 1), constant_values=1.0)
    system[np.diag_indices(count + 1)] += np.append(np.broadcast_to(noise_variance, count), -1.0)
    right_sides = np.vstack([compute_covariance(points, targets, length, sill), np.ones(len(targets))])
    weights = np.linalg.solve(system, right_sides)
    return values @ weights[:-1], compute_covariance(targets, targets, length, sill) - right_sides.T @ weights
