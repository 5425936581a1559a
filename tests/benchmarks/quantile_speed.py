"""Local quantiles against statsmodels in a loop over windows: ``python -m tests.benchmarks.quantile_speed``."""

import warnings

import numpy as np
import xarray as xr
from statsmodels.regression.quantile_regression import QuantReg

import xned  # noqa: F401
from tests.benchmarks.measure import compare_implementations, print_header

BANDWIDTH, QUANTILE = 0.05, 0.9


def fit_windows_in_loop(x, y, targets):
    estimates = []
    for target in targets:
        is_inside = abs(x - target) < BANDWIDTH
        offsets = (x[is_inside] - target) / BANDWIDTH
        weights = (1 - offsets**2) ** 2  # the check loss is homogeneous, so weights multiply the rows
        with warnings.catch_warnings(action="ignore"):
            estimates.append(
                QuantReg(weights * y[is_inside], np.c_[weights, weights * offsets]).fit(QUANTILE).params[0]
            )
    return np.array(estimates)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x, targets = rng.uniform(size=5000), np.linspace(0, 1, 100)
    y = np.sin(6 * x) + rng.exponential(0.3, x.size)
    data = xr.DataArray(y, {"x": ("site", x)}, "site")
    print_header()
    compare_implementations(
        "5,000 points, 100 targets",
        lambda: data.ned.regress("x", bandwidth=BANDWIDTH, quantile=QUANTILE).predict(x=targets).values,
        statsmodels=lambda: fit_windows_in_loop(x, y, targets),
    )
