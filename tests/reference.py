"""Slow textbook formulas that share no code with xned."""

import itertools

import numpy as np

EARTH_RADIUS_KM = 6371.0088

PROFILES = {
    "uniform": lambda u: np.ones_like(u),
    "triangular": lambda u: 1 - u,
    "epanechnikov": lambda u: 1 - u**2,
    "biweight": lambda u: (1 - u**2) ** 2,
    "triweight": lambda u: (1 - u**2) ** 3,
    "tricube": lambda u: (1 - u**3) ** 3,
    "cressman": lambda u: (1 - u**2) / (1 + u**2),
    "gaussian": lambda u: np.exp(-(u**2) / 2),
}


def evaluate_profile(name, u):
    return np.where(u <= (6 if name == "gaussian" else 1), PROFILES[name](u), 0)


def plane(points, target):
    """Return the offsets and distances of `points` from `target`."""
    offsets = points - target
    return offsets, np.linalg.norm(offsets, axis=1)


def sphere(points, target):
    """Return the east and north offsets in the tangent plane, and the great-circle distances, in km."""
    (lon, lat), (lon0, lat0) = np.radians(points.T), np.radians(target)
    east = np.cos(lat) * np.sin(lon - lon0)
    north = np.cos(lat0) * np.sin(lat) - np.sin(lat0) * np.cos(lat) * np.cos(lon - lon0)
    up = np.sin(lat0) * np.sin(lat) + np.cos(lat0) * np.cos(lat) * np.cos(lon - lon0)
    return EARTH_RADIUS_KM * np.c_[east, north], EARTH_RADIUS_KM * np.arctan2(np.hypot(east, north), up)


def build_design_matrix(offsets, degree):
    """Return the design matrix: the constant, the slopes, then higher powers."""
    axes = range(offsets.shape[1])
    powers = [c for p in range(degree + 1) for c in itertools.combinations_with_replacement(axes, p)]
    return np.stack([offsets[:, list(c)].prod(axis=1) for c in powers], axis=1)


def compute_coefficient_weights(terms, weights):
    """Return the matrix whose row i holds the observations' weights in coefficient i."""
    sqrt_weights = np.sqrt(weights)
    return np.linalg.pinv(terms * sqrt_weights[:, None]) * sqrt_weights


def fit_least_squares(
    points, values, targets, *, degree=1, kernel="biweight", bandwidth=None, neighbors=None, geometry=plane,
    weights=None, covariates=None, target_covariates=None,
):  # fmt: skip
    """Return the weighted least-squares estimate and slopes at each target; NaN where the guard may act."""
    weights = np.ones(len(values)) if weights is None else weights
    valid = np.isfinite(values) & np.isfinite(points).all(axis=1) & (weights > 0)
    count = 1 + points.shape[1] * (degree > 0) + (0 if covariates is None else covariates.shape[1])
    out = np.full((len(targets), count), np.nan)
    for i, target in enumerate(targets):
        offsets, distance = geometry(points[valid], target)
        h = bandwidth or np.sort(distance)[neighbors - 1]
        w = evaluate_profile(kernel, distance / h) * weights[valid]
        terms = build_design_matrix(offsets / h, degree)
        slopes = points.shape[1] * (degree > 0)
        if covariates is not None:
            terms = np.c_[terms[:, : 1 + slopes], covariates[valid] - target_covariates[i], terms[:, 1 + slopes :]]
        if np.count_nonzero(w) < 2 * terms.shape[1] - 1 or compute_mahalanobis(terms[:, 1:count], w) > 3:
            continue
        out[i] = (compute_coefficient_weights(terms, w) @ values[valid])[:count]
        out[i, 1 : 1 + slopes] /= h
    return out


def compute_mahalanobis(offsets, weights):
    if not offsets.size:
        return 0.0
    centroid = np.average(offsets, axis=0, weights=weights)
    covariance = np.atleast_2d(np.cov(offsets.T, aweights=weights, bias=True))
    return np.sqrt(centroid @ np.linalg.solve(covariance, centroid))
