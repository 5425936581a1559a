"""Simulated random fields, and reference distances between all pairs of sites."""

import numpy as np
import xarray as xr
from scipy.spatial.distance import cdist

XY, LONLAT = ["x", "y"], ["lon", "lat"]

CORRELATIONS = {
    "exponential": lambda u: np.exp(-u),
    "spherical": lambda u: np.where(u < 1, 1 - 1.5 * u + 0.5 * u**3, 0),
    "matern": lambda u: (1 + u) * np.exp(-u),
    "gaussian": lambda u: np.exp(-(u**2)),
    "cauchy": lambda u: 1 / (1 + u**2),
}


def make_site_array(points, values, names=XY, **attrs):
    coords = {name: ("site", column) for name, column in zip(names, np.transpose(points), strict=True)}
    return xr.DataArray(values, dims=("run", "site")[-np.ndim(values) :], coords=coords, attrs=attrs, name="z")


def simulate_gaussian_values(covariance, runs, seed=0):
    noise = np.random.default_rng(seed).normal(size=(len(covariance), runs))
    return (np.linalg.cholesky(covariance) @ noise).T


def simulate_site_field(n=400, runs=3, family="exponential", length=0.08, nugget=0.2, seed=0, stretch=((1, 0), (0, 1))):
    points = np.random.default_rng(seed + 1).random((n, 2))
    u = cdist(points @ np.transpose(stretch), points @ np.transpose(stretch)) / length
    return make_site_array(points, simulate_gaussian_values(CORRELATIONS[family](u) + nugget * np.eye(n), runs, seed))


def insert_random_gaps(data, gap_fraction=0.15):
    return data.where(np.random.default_rng(5).random(data.shape) > gap_fraction)


def assign_lon_lat(data, west=170, size=20):
    """Map the unit square to lon/lat coordinates that span the antimeridian."""
    return data.assign_coords(lon=(west + size * data.x + 180) % 360 - 180, lat=40 + size * data.y)


def compute_distance_matrix(data, on):
    if on != LONLAT:
        points = np.stack([data[name] for name in on], axis=1)
        return cdist(points, points)
    lon, lat = np.radians(data.lon.values), np.radians(data.lat.values)
    sines = (
        np.sin((lat[:, None] - lat) / 2) ** 2
        + np.outer(np.cos(lat), np.cos(lat)) * np.sin((lon[:, None] - lon) / 2) ** 2
    )
    return 2 * 6371.0088 * np.arcsin(np.sqrt(sines))


def simulate_fractional_noise(d, length, runs, seed=0):
    """Simulate exact fractional Gaussian noise by circulant embedding."""
    j, power = np.abs(np.arange(-length, length)), 2 * d + 1
    covariance = np.fft.ifftshift((j + 1.0) ** power - 2.0 * j**power + np.abs(j - 1.0) ** power) / 2
    noise = np.fft.rfft(np.random.default_rng(seed).normal(size=(runs, 2 * length)))
    return xr.DataArray(np.fft.irfft(noise * np.sqrt(np.fft.rfft(covariance).real))[:, :length], dims=("run", "time"))
