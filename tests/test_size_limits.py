"""Oversized requests raise `InputError` before they exhaust memory or time.

Run as a module, this file makes each request in a forked process with limited address space and CPU time.
"""

import multiprocessing
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import xned
from tests.samples import make_scattered_field

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")

MEMORY_LIMIT = 4 << 30  # bytes of address space, of which the libraries map about 1 GB
CPU_TIMEOUT = 10  # seconds for each request, which allows for compiling one loop

ON = ["x", "y"]
SMALL, LARGE = make_scattered_field(300), make_scattered_field(300_000)
SERIES = xr.DataArray(SMALL.values, {"time": np.datetime64("2020-01-01") + np.arange(300)})
MODEL = xned.Dependence("exponential", sill=1, range=0.1, nugget=0.1)
INDEPENDENT = xned.NED.independent(std=1, bound=5)
AXIS = np.linspace(0, 1, 100_000)


def make_cube(slice_count, data=SMALL):
    """Many slices that occupy the memory of one."""
    return data.expand_dims(time=slice_count)


def make_columns(column_count, row_count=300):
    values = np.random.default_rng(0).random((row_count, column_count))
    return xr.DataArray(values, {"level": np.arange(column_count)}, ("station", "level"))


def make_broadcast_curves(curve_count, point_count):
    return make_columns(point_count, 1).isel(station=0).expand_dims(station=curve_count)


def regress(data=SMALL, **options):
    return data.ned.regress(ON, **{"neighbors": 20, "dependence": MODEL} | options)


def krige(data=SMALL, **options):
    return data.ned.krige(ON, dependence=MODEL, **options)


def regress_curves(data=SMALL, **options):
    return data.ned.regress_curves(make_columns(8), "level", **{"metric": xned.L2(), "neighbors": 20} | options)


def regress_on_columns(column_count, **options):
    columns = {f"c{index}": column.variable for index, column in enumerate(make_columns(column_count).T)}
    return SMALL.assign_coords(columns).ned.regress(list(columns), neighbors=200, **options)


REQUESTS = {
    "predict on a product of axes": lambda: regress().predict(x=AXIS, y=AXIS),
    "predict many slices": lambda: regress(make_cube(10_000)).predict(x=AXIS[:1000], y=AXIS[:1000]),
    "predict with tiny chunks": lambda: regress().predict(x=AXIS, y=AXIS, chunks=10),
    "gradient of many slices": lambda: regress(make_cube(900)).gradient(x=AXIS[:1000], y=AXIS[:1000]),
    "interval of many slices": lambda: regress(make_cube(900)).interval(x=AXIS[:1000], y=AXIS[:1000]),
    "interval on a product of axes": lambda: regress().interval(x=AXIS, y=AXIS),
    "Fit.bernstein on a product of axes": lambda: regress().bernstein({"x": AXIS, "y": AXIS}, INDEPENDENT),
    "Fit.bernstein of many slices": lambda: regress(make_cube(900)).bernstein(
        {"x": AXIS[:1000], "y": AXIS[:1000]}, INDEPENDENT
    ),
    "grid spacing": lambda: regress().grid(1e-9),
    "grid shape": lambda: regress().grid(shape=10**6),
    "grid shape of one axis": lambda: regress().grid(shape={"x": 10**10, "y": 1}, chunks="auto"),
    "grid region": lambda: regress().grid(0.1, region=(0, 1e9, 0, 1e9)),
    "grid time step": lambda: SERIES.ned.regress("time", neighbors=20).grid("1 ms"),
    "lazy grid": lambda: regress().grid(shape=10**9, chunks="auto"),
    "regress degree": lambda: regress(degree=10**6),
    "regress predictors": lambda: regress_on_columns(150, degree=2),
    "regress broadcast slices": lambda: regress(make_cube(10**8)).predict(x=0.5, y=0.5),
    "kernel order": lambda: regress(kernel=xned.Kernel("biweight", order=10**6)),
    "krige neighbors": lambda: krige(LARGE, neighbors=100_000),
    "krige grid": lambda: krige().grid(1e-9),
    "krige interval of many slices": lambda: krige(make_cube(900)).interval(x=AXIS[:1000], y=AXIS[:1000]),
    "curve components": lambda: regress_curves(local="scores", components=10**6),
    "curve targets": lambda: regress_curves(make_cube(10_000)).predict(make_broadcast_curves(10**6, 8)),
    "curve library": lambda: xr.DataArray(np.zeros(10**6), dims="station").ned.regress_curves(
        make_broadcast_curves(10**6, 10**4), "level", metric=xned.L2(), neighbors=20
    ),
    "small_ball radii": lambda: make_columns(8).ned.small_ball("level", radii=10**10),
    "sparse dimension": lambda: SMALL.ned.regress_sparse(make_columns(8), "level", max_dimension=100),
    "sparse degree": lambda: SMALL.ned.regress_sparse(make_columns(8), "level", degree=1000),
    "variogram bins": lambda: SMALL.ned.variogram(ON, bins=10**9),
    "variogram directions": lambda: SMALL.ned.variogram(ON, direction=np.linspace(0, 180, 10**6)),
    "variogram cells": lambda: make_cube(10**5).ned.variogram(ON, bins=10_000),
    "moran permutations": lambda: SMALL.ned.moran(ON, permutations=10**10),
    "moran draws": lambda: LARGE.ned.moran(ON, permutations=10**6),
    "moran neighbors": lambda: LARGE.ned.moran(ON, neighbors=200_000),
    "moran bandwidth": lambda: LARGE.ned.moran(ON, bandwidth=2),
    "memory frequencies": lambda: SERIES.ned.memory("time", frequencies=10**10),
    "bernstein sites": lambda: xr.DataArray(np.broadcast_to(0.0, (10**5, 10**5)), {"x": AXIS, "y": AXIS}).ned.bernstein(
        ON, INDEPENDENT
    ),
    "bernstein levels": lambda: make_cube(10**4).ned.bernstein(ON, INDEPENDENT, t=np.linspace(0.1, 1, 10**6)),
    "simulate fields": lambda: MODEL.simulate_fields(LARGE, ON, n=10**6),
    "simulate slices": lambda: INDEPENDENT.simulate(make_cube(10**8), ON),
    "simulate step": lambda: xned.NED.autoregression(0.5, step="1 ms", innovation_std=1).simulate(SERIES, "time"),
    "autoregression memory": lambda: xned.NED.autoregression(1 - 1e-12, step=1, innovation_std=1),
    "theorem sites": lambda: xned.Theorem(INDEPENDENT, n=10**30, min_distance=1, sides=10**30),
}


def make_request(name):
    """Print the outcome of one request, unless a limit kills the process first."""
    import resource

    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT, MEMORY_LIMIT))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_TIMEOUT, CPU_TIMEOUT))
    try:
        with warnings.catch_warnings(action="ignore"), xned.set_options(threads=1):
            REQUESTS[name]()
        outcome = "accepted"
    except Exception as error:
        outcome = repr(error)
    print(name, outcome, sep="\t", flush=True)


@pytest.fixture(scope="module")
def outcomes():
    command = [sys.executable, "-m", __name__]
    process = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=True)
    return dict(line.split("\t", 1) for line in process.stdout.splitlines())


@pytest.mark.parametrize("name", REQUESTS)
def test_oversized_request_raises_input_error(outcomes, name):
    assert outcomes.get(name, f"killed after {CPU_TIMEOUT} s").startswith("InputError(")


if __name__ == "__main__":
    regress().grid(shape=2)  # import the libraries once, before forking
    for request_name in sys.argv[1:] or REQUESTS:
        child = multiprocessing.get_context("fork").Process(target=make_request, args=[request_name])
        child.start()
        child.join()
