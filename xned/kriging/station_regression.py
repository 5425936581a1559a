"""Each station's own relation to its neighbors: a ridge regression of what kriging leaves unexplained, on floats."""

import numpy as np

from xned.engine.compiling import Floats, Integers

_NEIGHBOR_COUNT = 24
_MIN_OVERLAP_COUNT = 12  # of times at which both stations report
_FOLD_COUNT = 5  # contiguous, so that they resemble outages
_PENALTIES = np.append(np.geomspace(1, 1e4, 9), np.inf)  # in observations; infinity leaves kriging as it is


def _select_neighbors(is_valid: np.ndarray, positions: Floats, station: int) -> Integers:
    """Return the nearest stations that report both with `station` and during one of its gaps."""
    distances = np.linalg.norm(positions - positions[station], axis=1)
    nearest = np.argsort(distances, kind="stable")[: 10 * _NEIGHBOR_COUNT]
    overlaps = is_valid[nearest][:, is_valid[station]].sum(axis=1)
    return nearest[(overlaps >= _MIN_OVERLAP_COUNT) & (overlaps < is_valid[nearest].sum(axis=1))][:_NEIGHBOR_COUNT]


def _solve_ridge(design: Floats, values: Floats) -> Floats:
    """Return the coefficients for every penalty, as (features, penalties)."""
    eigenvalues, eigenvectors = np.linalg.eigh(design.T @ design)
    return eigenvectors @ ((values @ design @ eigenvectors)[:, None] / (eigenvalues[:, None] + _PENALTIES))


def _regress_station(features: Floats, residuals: Floats) -> tuple[Floats, Floats]:
    """Return the fitted residuals at all times, and the cross-validated errors where `residuals` is not NaN."""
    rows = np.flatnonzero(~np.isnan(residuals))
    design, values = features[rows], residuals[rows]
    errors = np.empty((len(rows), len(_PENALTIES)))
    for fold in np.array_split(np.arange(len(rows)), _FOLD_COUNT):
        coefficients = _solve_ridge(np.delete(design, fold, axis=0), np.delete(values, fold))
        errors[fold] = values[fold, None] - design[fold] @ coefficients
    best, held_out_errors = np.argmin((errors**2).sum(axis=0)), residuals.copy()
    held_out_errors[rows] = errors[:, best]
    return features @ _solve_ridge(design, values)[:, best], held_out_errors


def regress_on_neighbors(
    anomalies: Floats, regional: Floats, scales: Floats, positions: Floats
) -> tuple[Floats, Floats]:
    """Return corrections to `regional`, and the errors that remain, both in units of `scales`.

    `regional` is the prediction of each anomaly from the other stations, and `scales` its standard error; all are
    (stations, times). The features are that prediction, and each neighbor's departure from it, which is zero while
    the neighbor is missing. So a strong penalty gives kriging, and none the multiple regression on the neighbors.
    """
    is_valid, errors = ~np.isnan(anomalies), (anomalies - regional) / scales
    corrections = np.zeros_like(errors)
    for station in np.flatnonzero((~np.isnan(errors)).sum(axis=1) >= 2 * _MIN_OVERLAP_COUNT):
        if is_valid[station].all():
            continue
        departures = anomalies[_select_neighbors(is_valid, positions, int(station))] - regional[station]
        is_shared = ~np.isnan(departures + errors[station])
        departures -= (np.where(is_shared, departures, 0).sum(axis=1) / is_shared.sum(axis=1).clip(1))[:, None]
        features = np.vstack([regional[station], departures]) / scales[station]
        features = np.nan_to_num(np.vstack([np.where(np.isnan(scales[station]), 0, 1), features])).T
        corrections[station], errors[station] = _regress_station(features, errors[station])
    return corrections, errors
