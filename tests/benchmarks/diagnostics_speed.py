"""The diagnostics against tuned NumPy and SciPy. An argument, such as 0.05, scales the number of points."""

import sys

import numpy as np

import xned  # noqa: F401 (registers the accessor)
from tests.benchmarks import baselines
from tests.benchmarks.measure import compare_implementations, print_header
from tests.diagnostics.fields import LONLAT, XY, make_site_array


def benchmark_variogram(n, cutoff, with_baseline=True):
    points, values = baselines.make_sample(n)
    data = make_site_array(points, values)
    compare_implementations(
        f"variogram, {n:,} points, cutoff {cutoff:g}",
        lambda: data.ned.variogram(XY, cutoff=cutoff).semivariance.values,
        **({"baseline": lambda: baselines.compute_variogram(points, values, cutoff)} if with_baseline else {}),
    )


def benchmark_conley(n):
    points, values = baselines.make_sample(n)
    lon, lat = (points * 20 + [0, 30]).T
    data = make_site_array(np.c_[lon, lat], values, LONLAT)
    compare_implementations(
        f"Conley, {n:,} points, 60 km",
        lambda: data.ned.mean(LONLAT, method="conley", cutoff="60 km", kernel="uniform").stderr.values,
        baseline=lambda: baselines.compute_conley_stderr(lon, lat, values, 60),
    )


def benchmark_moran(n):
    points, values = baselines.make_sample(n)
    data = make_site_array(points, values)
    compare_implementations(
        f"Moran, {n:,} points, 999 permutations",
        lambda: data.ned.moran(XY).statistic.values,
        baseline=lambda: baselines.compute_moran(points, values)[0],
    )


def benchmark_models(n):
    points, values = baselines.make_sample(n)
    data = make_site_array(
        points, values + np.sin(40 * points).prod(axis=1) * 3
    )  # a pattern with an identifiable range
    compare_implementations(f"dependence, {n:,} points", lambda: data.ned.dependence(XY).range.values)
    compare_implementations(f"mean, {n:,} points", lambda: data.ned.mean(XY).stderr.values)


if __name__ == "__main__":
    scale = float(sys.argv[1]) if sys.argv[1:] else 1
    print_header()
    benchmark_variogram(int(20_000 * scale), 2**0.5 / 3)
    benchmark_variogram(int(200_000 * scale), 0.02)
    benchmark_variogram(int(1_000_000 * scale), 0.01, with_baseline=False)
    benchmark_conley(int(100_000 * scale))
    benchmark_moran(int(100_000 * scale))
    benchmark_models(int(1_000_000 * scale))
