"""False findings at the 5% level, and the mean width of limits over that of least squares with the true model.

Give a section (trends, effects, networks, panels, memory, fields) and optionally a number of runs. With the default
numbers, each takes under a minute.
"""

import itertools
import sys

import numpy as np
import xarray as xr
from scipy.spatial.distance import cdist

import xned
from tests.diagnostics.linear_model.samples import (
    AUTOCORRELATIONS,
    assign_months,
    build_correlation_matrix,
    insert_gaps,
    simulate_network,
    simulate_series,
)


def format_rate(result, true_stderr=None):
    rate = f"{float((result.lower * result.upper > 0).mean()):.1%}"
    return (
        rate
        if true_stderr is None
        else f"{rate}; {float((result.upper - result.lower).mean()) / 3.92 / true_stderr:.2f}"
    )


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*names):
    print_row(*names)
    print("|---" * len(names) + "|")


def compute_true_stderr(errors, covariate):
    design = np.c_[covariate, np.ones(len(covariate))]
    information = design.T @ np.linalg.solve(build_correlation_matrix(errors, len(covariate)), design)
    return np.linalg.inv(information)[0, 0] ** 0.5


def iterate_series(run_count):
    for count in 40, 120, 400:
        for seed, errors in enumerate(AUTOCORRELATIONS):
            yield errors, count, simulate_series(errors, count, run_count, seed)


def report_trends(run_count=3000):
    print_header("errors", "points", "GLS", "monthly, 20% gaps", "Mann-Kendall")
    for errors, count, data in iterate_series(run_count):
        gls = format_rate(xned.estimate_trend(data, "time"), compute_true_stderr(errors, data.time.values))
        monthly = xned.estimate_trend(assign_months(insert_gaps(data)), "time")
        print_row(
            errors, count, gls, format_rate(monthly), format_rate(xned.estimate_trend(data, "time", method="theil-sen"))
        )


def report_effects(run_count=1000):
    print_header("errors", "points", "mean", "halves' difference", "coefficient", "Pearson", "Spearman")
    for errors, count, data in iterate_series(run_count):
        other = simulate_series(errors, count, run_count, seed=99).rename("x")
        print_row(
            errors,
            count,
            format_rate(xned.mean(data, "time"), build_correlation_matrix(errors, count).mean() ** 0.5),
            format_rate(xned.compare_means(data[:, count // 2 :], data[:, : count // 2], "time")),
            format_rate(xned.estimate_coefficients(data, "time", linear=other).sel(term="x")),
            *(format_rate(xned.estimate_correlation(data, other, "time", method=m)) for m in ("pearson", "spearman")),
        )


def report_networks(run_count=500):
    print_header("shared errors", "their deviation", "local errors", "times", "GLS", "Mann-Kendall")
    for case in (
        ("AR(0.0)", 1.0, "AR(0.0)", 40),
        ("AR(0.5)", 1.0, "AR(0.5)", 60),
        ("AR(0.0)", 0.0, "AR(0.9)", 60),
        ("AR(0.75)", 0.3, "AR(0.0)", 60),
        ("AR(0.9)", 1.0, "AR(0.5)", 200),
        ("d = 0.2", 1.0, "AR(0.75)", 200),
    ):
        data = simulate_network(run_count, case[0], case[2], case[1], count=case[3])
        results = (xned.estimate_trend(data, "time", pool="station", method=m) for m in ("gls", "theil-sen"))
        print_row(*case, *map(format_rate, results))


def report_panels(run_count=25):
    """20 stations by 100 days, with a shared daily error of 1 and local errors of 0.5."""
    rng = np.random.default_rng(0)
    coords = {name: ("station", rng.random(20)) for name in "xy"} | {"time": xr.date_range("2000", periods=100)}
    values = rng.normal(size=(run_count, 1, 100)) + rng.normal(scale=0.5, size=(run_count, 20, 100))
    result = xned.mean(xr.DataArray(values, coords, ("run", "station", "time")), ["x", "y", "time"])
    print_header("mean of a panel")
    print_row(format_rate(result, (1 / 100 + 0.25 / 2000) ** 0.5))


def report_memory(run_count=2000):
    """500 random sites, with Cauchy's covariance of power 1 and a nugget of 0.1."""
    rng = np.random.default_rng(0)
    print_header("axes", "range", "mean")
    for on, length in itertools.product((["x"], ["x", "y"]), (0.003, 0.01, 0.03, 0.1)):
        points = rng.random((500, len(on)))
        matrix = (1 + (cdist(points, points) / length) ** 2) ** -0.5 + 0.1 * np.eye(500)
        coords = {name: ("site", column) for name, column in zip(on, points.T, strict=True)}
        data = xr.DataArray(rng.normal(size=(run_count, 500)) @ np.linalg.cholesky(matrix).T, coords, ("run", "site"))
        print_row(len(on), length, format_rate(xned.mean(data, on), matrix.mean() ** 0.5))


def report_fields(run_count=50):
    """200 sites in the unit square, with an exponential covariance of range 0.15 and a nugget of 0.1."""
    rng = np.random.default_rng(0)
    points = rng.random((200, 2))
    factor = np.linalg.cholesky(np.exp(-cdist(points, points) / 0.15) + 0.1 * np.eye(200))
    coords = {"x": ("site", points[:, 0]), "y": ("site", points[:, 1])}
    data, other = (
        xr.DataArray(rng.normal(size=(run_count, 200)) @ factor.T, coords, ("run", "site")) for _ in range(2)
    )
    print_header("correlation", "coefficient")
    coefficient = xned.estimate_coefficients(data, ["x", "y"], linear=other.rename("z")).sel(term="z")
    print_row(format_rate(xned.estimate_correlation(data, other, ["x", "y"])), format_rate(coefficient))


if __name__ == "__main__":
    section, *run_counts = sys.argv[1:] or ["trends"]
    globals()[f"report_{section}"](*map(int, run_counts))
