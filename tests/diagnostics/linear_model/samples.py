"""Simulated series and networks with known covariances."""

import numpy as np
import xarray as xr
from scipy import linalg


def compute_ar2_correlations(first, second, count):
    correlations = [1.0, first / (1 - second)]
    while len(correlations) < count:
        correlations.append(first * correlations[-1] + second * correlations[-2])
    return np.array(correlations)


AUTOCORRELATIONS = {
    **{f"AR({phi})": lambda lags, phi=phi: phi**lags for phi in (0.0, 0.3, 0.5, 0.75, 0.9)},
    "AR(0.8) + white": lambda lags: (0.8**lags + (lags == 0)) / 2,
    "AR(0.5, 0.3)": lambda lags: compute_ar2_correlations(0.5, 0.3, len(lags)),
    "AR(1.2, -0.4)": lambda lags: compute_ar2_correlations(1.2, -0.4, len(lags)),
    "d = 0.2": lambda lags: np.r_[1, np.cumprod((lags[1:] - 0.8) / (lags[1:] - 0.2))],
}


def build_correlation_matrix(errors, count):
    return linalg.toeplitz(AUTOCORRELATIONS[errors](np.arange(count)))


def simulate_series(errors, count, run_count, seed=0):
    """Return (run, time) noise of unit variance, at the times 0, 1, 2, ..."""
    factor = np.linalg.cholesky(build_correlation_matrix(errors, count))
    values = np.random.default_rng(seed).normal(size=(run_count, count)) @ factor.T
    return xr.DataArray(values, {"time": np.arange(count)}, ("run", "time"))


def simulate_network(run_count, shared="AR(0.5)", local="AR(0.5)", shared_std=1.0, station_count=30, count=60, seed=0):
    """Return (run, station, time) with no trend. Stations come and go, and later ones have higher levels."""
    rng = np.random.default_rng(seed)
    local_errors = simulate_series(local, count, run_count * station_count, seed + 1).values
    starts = xr.DataArray(rng.uniform(-count / 3, 2 * count / 3, station_count), dims="station")
    data = shared_std * simulate_series(shared, count, run_count, seed + 2) + starts / 5
    data = data.transpose("run", "station", "time") + local_errors.reshape(run_count, station_count, count)
    return data.where((data.time > starts) & (data.time < starts + 2 * count / 3))


def assign_months(data, calendar="standard"):
    return data.assign_coords(time=xr.date_range("1980", periods=data.sizes["time"], freq="MS", calendar=calendar))


def insert_gaps(data, fraction=0.2, seed=0):
    return data.where(np.random.default_rng(seed).random(data.shape) > fraction)


def compute_rejection_rate(result):
    assert result.pvalue.notnull().all()
    return float((result.pvalue < 0.05).mean())
