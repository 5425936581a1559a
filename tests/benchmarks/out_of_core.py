"""Unordered observations to a grid on two workers of 1 GB each, at two sizes a factor of ten apart.

python -m tests.benchmarks.out_of_core [observations]
"""

import sys
import time

import dask.array as da
import numpy as np
import xarray as xr
from distributed import Client, LocalCluster

import xned  # noqa: F401

CHUNK_SIZE = 1_000_000
NEIGHBORS = 300


def compute_signal(x, y):
    return np.sin(6 * x) * np.cos(4 * y)


def make_observations(count):
    rng = da.random.default_rng(0)
    x, y = (rng.random(count, chunks=CHUNK_SIZE) for _ in range(2))
    values = compute_signal(x, y) + 0.3 * rng.standard_normal(count, chunks=CHUNK_SIZE)
    return xr.DataArray(values, {"x": ("obs", x), "y": ("obs", y)}, "obs")


def get_peak_megabytes():
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def time_gridding(client, count, window):
    side = round(np.sqrt(count / 100))
    axis = (np.arange(side) + 0.5) / side
    size = NEIGHBORS if window == "neighbors" else np.sqrt(NEIGHBORS / np.pi / count)
    start = time.perf_counter()
    lazy = make_observations(count).ned.regress(["x", "y"], **{window: size}).predict(x=axis, y=axis)
    grid = lazy.compute()
    seconds = time.perf_counter() - start
    error = float(np.sqrt(((grid - compute_signal(grid.x, grid.y)) ** 2).mean(skipna=False)))
    return seconds, len(lazy.data.dask), error, max(client.run(get_peak_megabytes).values())


def main(count):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    print("| window | observations | seconds | tasks | rms error | worker peak, MB | workers lost |")
    print("|---|---|---|---|---|---|---|")
    for window in "bandwidth", "neighbors":
        with LocalCluster(memory_limit="1GB", silence_logs=40, **options) as cluster, Client(cluster) as client:
            workers = set(client.nthreads())
            time_gridding(client, 4 * CHUNK_SIZE, window)  # load the compiled loops
            for size in count // 10, count:
                seconds, tasks, error, peak = time_gridding(client, size, window)
                lost_worker_count = len(workers - set(client.nthreads()))
                print(
                    f"| {window} | {size:.0e} | {seconds:.1f} | "
                    f"{tasks} | {error:.4f} | {peak:.0f} | {lost_worker_count} |"
                )


if __name__ == "__main__":
    main(int(float(sys.argv[1])) if len(sys.argv) > 1 else 10**8)
