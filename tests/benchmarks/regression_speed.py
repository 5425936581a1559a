"""Regression through the accessor, beside the baselines and the peers that are installed.

python -m tests.benchmarks.regression_speed [job names, without the prefix "benchmark_"]
"""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
import timeit

for variable in "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS":  # idle threads would inflate the alternatives' CPU time
    os.environ[variable] = "1"

import dask  # noqa: E402
import numpy as np  # noqa: E402
from scipy import ndimage  # noqa: E402

import xned  # noqa: E402
from tests.benchmarks import baselines  # noqa: E402
from tests.benchmarks.measure import compare_implementations, measure_call, print_header  # noqa: E402
from tests.samples import make_point_targets, make_stations  # noqa: E402

XY = ["x", "y"]


def make_data_array(sites, values):
    return make_stations(values, x=sites[:, 0].copy(), y=sites[:, 1].copy())


def make_axis(side):
    return (np.arange(side) + 0.5) / side


def make_clustered_sites(count, seed=0):
    """Thirty clusters whose widths span a factor of fifty."""
    rng = np.random.default_rng(seed)
    cluster_centres = rng.random((30, 2))
    widths = 10 ** rng.uniform(-3, -1.3, (30, 1))
    members = rng.integers(30, size=count)
    return cluster_centres[members] + widths[members] * rng.normal(size=(count, 2))


def predict_on_grid(data, side, **options):
    fit = data.ned.regress(XY, **{"kernel": "epanechnikov"} | options)
    return fit.predict(y=make_axis(side), x=make_axis(side)).transpose("y", "x", ...).compute()


def make_cube(days):
    sites, _ = baselines.make_sample(5000)
    rng = np.random.default_rng(0)
    return sites, np.where(rng.random((5000, days)) < 0.1, np.nan, rng.normal(size=(5000, days)))


def run_metpy_cressman(sites, values, side, radius):
    from metpy.interpolate import inverse_distance_to_points

    return inverse_distance_to_points(sites, values, baselines.make_cell_centres(side), radius, min_neighbors=1)


def run_statsmodels_lowess(x, values, targets, fraction):
    from statsmodels.nonparametric.smoothers_lowess import lowess

    return lowess(values, x, fraction, it=0, xvals=targets)


def benchmark_grids():
    sites, values = baselines.make_sample(1_000_000)
    data = make_data_array(sites, values)
    compare_implementations(
        "1e6 points to 500 x 500, radius (314 neighbours)",
        lambda: predict_on_grid(data, 500, bandwidth=0.01),
        baseline=lambda: baselines.fit_within_radius(sites, values, baselines.make_cell_centres(500), 0.01),
    )
    compare_implementations(
        "1e5 points to 100 x 100, Cressman",
        lambda: predict_on_grid(data[:100_000], 100, bandwidth=0.03, degree=0, kernel="cressman"),
        MetPy=lambda: run_metpy_cressman(sites[:100_000], values[:100_000], 100, 0.03),
    )
    compare_implementations(
        "1e6 points on a line to 1000, 2% window",
        lambda: data.ned.regress("x", neighbors=20_000, kernel="tricube").predict(x=make_axis(1000)),
        statsmodels=lambda: run_statsmodels_lowess(sites[:, 0], values, make_axis(1000), 0.02),
    )


def benchmark_neighbours():
    (uniform, values), (uniform_targets, _) = baselines.make_sample(200_000), baselines.make_sample(100_000, 1)
    sites, clustered_targets = np.split(make_clustered_sites(300_000), [200_000])
    for label, source_points, targets in (
        ("uniform", uniform, uniform_targets),
        ("clustered", sites, clustered_targets),
        ("voids", sites, uniform_targets),
    ):
        data, target_points = (
            make_data_array(source_points, values),
            make_point_targets(x=targets[:, 0], y=targets[:, 1]),
        )
        compare_implementations(
            f"2e5 points to 1e5, 64 neighbours, {label}",
            lambda data=data, target_points=target_points: data.ned.regress(XY, neighbors=64, kernel="tricube").predict(
                target_points
            ),
            baseline=lambda source_points=source_points, targets=targets: baselines.fit_nearest_neighbors(
                source_points, values, targets, 64
            ),
        )


def benchmark_cubes():
    sites, values = make_cube(3650)
    data = make_data_array(sites, values)
    for degree in 0, 1:
        compare_implementations(
            f"5000 stations by 3650 days with gaps to 100 x 100, degree {degree}",
            lambda degree=degree: predict_on_grid(data, 100, bandwidth=0.056, degree=degree),
            baseline=lambda degree=degree: baselines.fit_cube(sites, values, 100, 0.056, degree),
        )
    compare_implementations("the same with 50 neighbours, degree 1", lambda: predict_on_grid(data, 100, neighbors=50))
    series = values[:365].repeat(28, axis=1)[:, :100_000]
    cells = make_stations(series, day=np.arange(365.0))
    compare_implementations(
        "365 days with gaps at each of 1e5 cells, 31-day mean",
        lambda: cells.ned.regress("day", bandwidth=15.5, degree=0, kernel="epanechnikov").predict(),
        baseline=lambda: baselines.fit_series(series, 15.5),
    )


def run_approximate_lowess(x, values):
    from statsmodels.nonparametric.smoothers_lowess import lowess

    return lowess(values, x, 0.02, it=0, delta=0.001, return_sorted=False)


def run_fast_barnes(sites, values):
    from fastbarnes.interpolation import barnes

    return barnes(sites, values, 0.01 / 3, np.array([0.001, 0.001]), 0.002, (500, 500), num_iter=4)


def time_locpoly():
    """KernSmooth's binned fit on a line, timed inside R where that is installed."""
    script = """x <- runif(1e6); y <- sin(6 * x) + rnorm(1e6, 0, 0.3)
    fit <- function() KernSmooth::locpoly(x, y, degree = 1, bandwidth = 0.004, gridsize = 1000L, range.x = c(0, 1))
    cat(min(replicate(5, sum(system.time(for (i in 1:20) fit())[1:2]))) / 20)"""
    if shutil.which("Rscript"):
        seconds = subprocess.run(["Rscript", "-e", script], capture_output=True, text=True, check=True).stdout
        print(f"| | KernSmooth locpoly | {float(seconds):.4f} | | | | |")


def benchmark_wide_and_binned():
    sites, values = baselines.make_sample(1_000_000)
    data, gaussian = make_data_array(sites, values), {"kernel": "gaussian", "bandwidth": 0.01 / 3, "degree": 0}
    compare_implementations(
        "1e6 points on a line at every point, 2% window",
        lambda: data.ned.regress("x", neighbors=20_000, kernel="tricube").predict(),
        statsmodels_approximate=lambda: run_approximate_lowess(sites[:, 0], values),
    )
    compare_implementations(
        "1e6 points to 500 x 500, Gaussian mean",
        lambda: predict_on_grid(data, 500, **gaussian),
        xned_binned=lambda: predict_on_grid(data, 500, binned=True, **gaussian),
        fast_barnes=lambda: run_fast_barnes(sites, values),
    )
    line = {"kernel": "gaussian", "bandwidth": 0.004}
    compare_implementations(
        "1e6 points on a line to 1000, Gaussian local linear",
        lambda: data.ned.regress("x", **line).predict(x=make_axis(1000)),
        xned_binned=lambda: data.ned.regress("x", binned=True, **line).predict(x=make_axis(1000)),
    )
    time_locpoly()


def benchmark_variants():
    """CPU time over that of the plain job."""
    sites, values = baselines.make_sample(1_000_000)
    data, axis = make_data_array(sites, values), make_axis(500)
    globe = make_stations(values, lon=20 * sites[:, 0], lat=20 * sites[:, 1] - 10)
    single, small = data.astype("f4"), make_data_array(*baselines.make_sample(200))
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(1000, 1000)), 3)
    correlated = data + 0.3 * (field / field.std())[*(1000 * sites.T).astype(int)]
    bandwidths = [sample.ned.regress(XY).bandwidth for sample in (data, correlated)]
    jobs = {
        "1e6 points to 500 x 500": lambda: predict_on_grid(data, 500, bandwidth=0.01),
        "with ten times the radius": lambda: predict_on_grid(data, 500, bandwidth=0.1),
        "with ten times the radius, biweight": lambda: predict_on_grid(data, 500, bandwidth=0.1, kernel="biweight"),
        "on the sphere": lambda: globe.ned.regress(["lon", "lat"], bandwidth="0.2 deg", kernel="epanechnikov").predict(
            lon=20 * axis, lat=20 * axis - 10
        ),
        "on the sphere, with ten times the radius": lambda: globe.ned.regress(
            ["lon", "lat"], bandwidth="2 deg", kernel="epanechnikov"
        ).predict(lon=20 * axis, lat=20 * axis - 10),
        "with a hundred times the neighbours, as a count": lambda: predict_on_grid(data, 500, neighbors=31_400),
        "in float32": lambda: predict_on_grid(single, 500, bandwidth=0.01),
        "binned": lambda: predict_on_grid(data, 500, bandwidth=0.01, binned=True),
        "at the bandwidth that the default chooses": lambda: predict_on_grid(
            data, 500, bandwidth=bandwidths[0], kernel="biweight"
        ),
        "with that choice and intervals": lambda: data.ned.regress(XY).interval(x=axis, y=axis),
        "correlated errors, at the chosen bandwidth": lambda: predict_on_grid(
            correlated, 500, bandwidth=bandwidths[1], kernel="biweight"
        ),
        "correlated errors, with that choice and intervals": lambda: correlated.ned.regress(XY).interval(
            x=axis, y=axis
        ),
        "200 points to 20 x 20": lambda: predict_on_grid(small, 20, bandwidth=0.2),
        "150 points, choice and intervals": lambda: small[:150].ned.regress(XY).interval(),
    }
    print("\n| job | CPU, s | wall, s | CPU over the first |\n|---|---|---|---|")
    reference_seconds = None
    for label, call in jobs.items():
        measurement = measure_call(call)
        reference_seconds = reference_seconds or measurement.cpu_time
        print(
            f"| {label} | {measurement.cpu_time:.4f} | {measurement.wall_time:.4f} | "
            f"{measurement.cpu_time / reference_seconds:.2f} |",
            flush=True,
        )


def benchmark_start_up():
    """Seconds from starting Python to the first result."""
    data = "import numpy as np, xarray as xr, xned; r = np.random.default_rng(0).random((3, 200)); "
    data += "a = xr.DataArray(r[0], {'x': ('s', r[1]), 'y': ('s', r[2])}, 's'); "
    scripts = {
        "import xarray": "import xarray",
        "import xarray and xned": "import xarray, xned",
        "a fit with a bandwidth": data + "a.ned.regress(['x', 'y'], bandwidth=0.3).predict()",
        "a fit with all defaults": data + "a.ned.regress(['x', 'y']).predict()",
    }
    print("\n| process | new install, s | later, s |\n|---|---|---|")
    for label, script in scripts.items():
        with tempfile.TemporaryDirectory() as cache:
            command, environment = [sys.executable, "-c", script], os.environ | {"NUMBA_CACHE_DIR": cache}
            seconds = timeit.repeat(
                functools.partial(subprocess.run, command, env=environment, check=True), number=1, repeat=3
            )
        print(f"| {label} | {seconds[0]:.1f} | {min(seconds[1:]):.2f} |")


def benchmark_selection():
    sites, values = baselines.make_sample(20_000)
    data, counts = make_data_array(sites, values), np.geomspace(20, 1000, 20).astype(int)
    compare_implementations(
        "leave-one-out choice of neighbours, 20,000 points",
        lambda: data.ned.regress(XY, neighbors="auto", kernel="tricube", select="loo").scores.min(),
        baseline=lambda: baselines.compute_leave_one_out_errors(sites, values, counts).min(),
    )


def benchmark_interfaces():
    """Wall time on two cores, over that of the in-memory call on two cores."""
    scattered, series = make_data_array(*baselines.make_sample(1_000_000)), make_data_array(*make_cube(3650))
    jobs = [
        ("1e6 points, radius", scattered, {"station": 100_000}, 500, {"bandwidth": 0.01}),
        ("1e6 points, 64 neighbours", scattered, {"station": 100_000}, 500, {"neighbors": 64}),
        ("5000 stations by 3650 days", series, {"time": 365}, 100, {"bandwidth": 0.056}),
        ("5000 stations by 3650 days", series, {"time": 100}, 100, {"bandwidth": 0.056}),
        ("5000 stations by 3650 days", series, {"station": 1000}, 100, {"bandwidth": 0.056}),
    ]
    print("\n| job | in memory, s | one core over two | chunks | dask threads over in memory |\n|---|---|---|---|---|")
    for label, data, chunks, side, options in jobs:

        def measure_wall_time(data, threads, side=side, options=options):
            with xned.set_options(threads=threads), dask.config.set(num_workers=threads):
                return measure_call(lambda: predict_on_grid(data, side, **options)).wall_time

        two_thread_seconds = measure_wall_time(data, 2)
        one_thread_seconds, dask_seconds = measure_wall_time(data, 1), measure_wall_time(data.chunk(chunks), 2)
        print(
            f"| {label} | {two_thread_seconds:.3f} | {one_thread_seconds / two_thread_seconds:.2f} | "
            f"{chunks} | {dask_seconds / two_thread_seconds:.2f} |"
        )


if __name__ == "__main__":
    print_header()
    for job in (
        benchmark_grids,
        benchmark_neighbours,
        benchmark_cubes,
        benchmark_selection,
        benchmark_wide_and_binned,
        benchmark_variants,
        benchmark_interfaces,
        benchmark_start_up,
    ):
        if job.__name__.removeprefix("benchmark_") in sys.argv[1:] or len(sys.argv) == 1:
            job()
