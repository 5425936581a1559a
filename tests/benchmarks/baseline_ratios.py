"""CPU time of the regression jobs relative to their baselines, on one thread, in under a minute.

python -m tests.benchmarks.baseline_ratios [job names]

To compile for AVX2 on a newer processor, set NUMBA_CPU_NAME=znver3 NUMBA_CPU_FEATURES=+avx,+avx2,+fma.
"""

import sys
import time
import timeit
from collections.abc import Callable

from tests.benchmarks import regression_speed  # isort: skip (limits the threads before NumPy is imported)

import numpy as np

import xned
from tests.benchmarks import baselines
from tests.samples import make_point_targets, make_stations

type CallPair = tuple[Callable[[], object], Callable[[], object]]


def build_grid_calls() -> CallPair:
    sites, values = baselines.make_sample(1_000_000)
    data = regression_speed.make_data_array(sites, values)
    return (
        lambda: regression_speed.predict_on_grid(data, 500, bandwidth=0.01),
        lambda: baselines.fit_within_radius(sites, values, baselines.make_cell_centres(500), 0.01),
    )


def build_neighbor_calls(points: np.ndarray) -> CallPair:
    (sites, targets), values = np.split(points, [200_000]), baselines.make_sample(200_000)[1]
    data = regression_speed.make_data_array(sites, values)
    target_points = make_point_targets(x=targets[:, 0], y=targets[:, 1])
    return (
        lambda: data.ned.regress(["x", "y"], neighbors=64, kernel="tricube").predict(target_points),
        lambda: baselines.fit_nearest_neighbors(sites, values, targets, 64),
    )


def build_cube_calls(degree: int) -> CallPair:
    sites, values = regression_speed.make_cube(3650)
    data = regression_speed.make_data_array(sites, values)
    return (
        lambda: regression_speed.predict_on_grid(data, 100, bandwidth=0.056, degree=degree),
        lambda: baselines.fit_cube(sites, values, 100, 0.056, degree),
    )


def build_selection_calls() -> CallPair:
    sites, values = baselines.make_sample(20_000)
    data = regression_speed.make_data_array(sites, values)
    return (
        lambda: data.ned.regress(["x", "y"], neighbors="auto", kernel="tricube", select="loo").scores,
        lambda: baselines.compute_leave_one_out_errors(sites, values, np.geomspace(20, 1000, 20).astype(int)),
    )


def build_sphere_calls() -> CallPair:
    """Return a fit on the sphere, and as its reference the same fit with ten times the radius."""
    (sites, values), axis = baselines.make_sample(1_000_000), 20 * regression_speed.make_axis(500)
    data = make_stations(values, lon=20 * sites[:, 0], lat=20 * sites[:, 1] - 10)

    def predict_on_sphere(bandwidth: str) -> object:
        fit = data.ned.regress(["lon", "lat"], bandwidth=bandwidth, kernel="epanechnikov")
        return fit.predict(lon=axis, lat=axis - 10)

    return lambda: predict_on_sphere("0.2 deg"), lambda: predict_on_sphere("2 deg")


JOBS = {
    "grid": build_grid_calls,
    "neighbors_uniform": lambda: build_neighbor_calls(baselines.make_sample(300_000)[0]),
    "neighbors_clustered": lambda: build_neighbor_calls(regression_speed.make_clustered_sites(300_000)),
    "cube_degree_0": lambda: build_cube_calls(0),
    "cube_degree_1": lambda: build_cube_calls(1),
    "selection": build_selection_calls,
    "sphere_radius": build_sphere_calls,
}


def measure_cpu_time(call: Callable[[], object], repeat_count: int) -> float:
    return min(timeit.repeat(call, timer=time.process_time, number=1, repeat=repeat_count))


if __name__ == "__main__":
    print("| job | xned, s | reference, s | ratio |\n|---|---|---|---|")
    for name in sys.argv[1:] or JOBS:
        call, reference_call = JOBS[name]()
        with xned.set_options(threads=1):
            seconds, reference_seconds = measure_cpu_time(call, 5), measure_cpu_time(reference_call, 2)
        print(f"| {name} | {seconds:.3f} | {reference_seconds:.3f} | {reference_seconds / seconds:.1f} |", flush=True)
