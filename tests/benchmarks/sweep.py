"""Every public call, on data that differ in one way at a time: ``python -m tests.benchmarks.sweep [words]``.

The words select calls and columns by their names. The first column is CPU seconds on one thread for 100,000 even sites
in the plane, in memory. The others are ratios to that, but for the smallest size, which is in milliseconds.
"""

import logging
import os
import sys
import time
import warnings

for variable in "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS":
    os.environ[variable] = "1"

import dask  # noqa: E402
import numpy as np  # noqa: E402
import xarray as xr  # noqa: E402
from scipy import ndimage  # noqa: E402

import xned  # noqa: E402
from tests.samples import make_stations  # noqa: E402

DEFAULT_SITE_COUNT = 100_000
SIDE_KM = 2000.0


def make_sites(kind, count, rng):
    """Sites in the unit square."""
    if kind == "clustered":
        cluster_centres, widths = rng.uniform(0.1, 0.9, (30, 2)), 10 ** rng.uniform(-2.3, -1.3, (30, 1))
        members = rng.integers(30, size=count)
        return (cluster_centres[members] + widths[members] * rng.normal(size=(count, 2))).clip(0, 1)
    if kind == "tracks":
        along, track = rng.random(count), rng.integers(40, size=count)
        return np.c_[along, (track + 0.5 + 0.4 * np.sin(9 * along + track)) / 40]
    return rng.random((count, 2))


class Case:
    """A trend with correlated errors, and options whose windows hold as many sites at any size."""

    def __init__(self, count=DEFAULT_SITE_COUNT, kind="even", sphere=False, days=0, chunks=None):
        rng = np.random.default_rng(1)
        sites, cells = make_sites(kind, count, rng), int(count**0.5) + 2
        field = ndimage.gaussian_filter(rng.normal(size=(cells, cells)), 2)
        values = np.sin(5 * sites[:, 0]) * np.cos(7 * sites[:, 1])
        values += 0.2 * (field / field.std())[*((cells - 1) * sites.T).astype(int)]
        noise = rng.normal(0, 0.2, (count, max(days, 1)))
        values = (values[:, None] + np.where(rng.random(noise.shape) < 0.1 * bool(days), np.nan, noise)).squeeze()
        self.on, extent, unit = (["lon", "lat"], 18.0, "degree") if sphere else (["x", "y"], SIDE_KM, "km")
        coords = {name: ("station", extent * x, {"units": unit}) for name, x in zip(self.on, sites.T, strict=True)}
        self.data = make_stations(values, height=rng.gamma(4, 200, count), **coords)
        self.data = self.data.chunk(chunks) if chunks else self.data
        self.grid = dict.fromkeys(self.on, np.linspace(0, extent, int(count**0.5 / 2)))
        self.coarse_grid = dict.fromkeys(self.on, np.linspace(0, extent, int(count**0.5 / 10) + 1))
        self.count, self.spacing = count, SIDE_KM / count**0.5

    def format_length(self, spacings):
        return f"{spacings * self.spacing} km"

    def regress(self, **options):
        return self.data.ned.regress(self.on, **options)

    def make_dependence(self):
        return xned.Dependence("exponential", sill=0.04, nugget=0.04, range=self.format_length(3))

    def make_assumptions(self):
        return xned.NED(std=1, bound=3, decay=xned.Geometric(1, self.format_length(1)))

    def make_curves(self):
        t = xr.DataArray(np.linspace(0, 1, 50), dims="t")
        x, y = (self.data[name].variable / self.data[name].values.max() for name in self.on)
        return xr.DataArray(np.sin(3 * x * t.variable) + y * t.variable**2, {"t": t})[: self.count // 10]

    def make_predictors(self):
        rows = self.count // 10
        table = np.random.default_rng(0).normal(size=(rows, 100))
        table[:, :2] = np.c_[*(self.data[name].values[:rows] for name in self.on)]
        return xr.DataArray(table, dims=("station", "variable"))

    def select_first_tenth(self):
        return self.data[: self.count // 10]


CALLS = {
    "predict, radius": lambda c: c.regress(bandwidth=c.format_length(8)).predict(c.grid),
    "predict, 50 neighbours": lambda c: c.regress(neighbors=50).predict(c.grid),
    "predict, wide radius": lambda c: c.regress(bandwidth="300 km").predict(c.grid),
    "predict, wide count": lambda c: c.regress(neighbors=c.count // 14 + 9).predict(c.grid),
    "predict, Gaussian": lambda c: c.regress(kernel="gaussian", bandwidth=c.format_length(3)).predict(c.grid),
    "predict, covariate": lambda c: c.regress(bandwidth=c.format_length(8), linear="height").residuals,
    "predict, binned": lambda c: c.regress(bandwidth=c.format_length(12), binned=True).predict(c.grid),
    "predict, Huber": lambda c: c.regress(neighbors=50, robust="huber").predict(c.grid),
    "grid": lambda c: c.regress(bandwidth=c.format_length(8)).grid(c.format_length(2)),
    "gradient": lambda c: c.regress(bandwidth=c.format_length(8)).gradient(c.grid),
    "choice, default": lambda c: c.regress(),
    "choice, leave one out": lambda c: c.regress(select="loo"),
    "choice, blocks": lambda c: c.regress(select=xned.Folds(block=c.format_length(5))),
    "defaults and grid": lambda c: c.regress().grid(),
    "interval": lambda c: c.regress(bandwidth=c.format_length(8)).interval(c.grid),
    "validate": lambda c: c.regress(bandwidth=c.format_length(8)).validate(),
    "Fit.bernstein": lambda c: c.regress(neighbors=100).bernstein(c.coarse_grid, c.make_assumptions()),
    "krige, given model": lambda c: c.data.ned.krige(c.on, dependence=c.make_dependence()).predict(c.grid),
    "krige, interval": lambda c: c.data.ned.krige(c.on).interval(c.grid),
    "variogram": lambda c: c.data.ned.variogram(c.on, cutoff=c.format_length(10)),
    "dependence": lambda c: c.data.ned.dependence(c.on),
    "mean": lambda c: c.data.ned.mean(c.on),
    "mean, Conley": lambda c: c.data.ned.mean(c.on, cutoff=c.format_length(3)),
    "moran": lambda c: c.data.ned.moran(c.on),
    "memory": lambda c: c.data.ned.memory("station"),
    "geometry": lambda c: c.data.ned.geometry(c.on),
    "bernstein": lambda c: c.data.ned.bernstein(c.on, c.make_assumptions()),
    "bernstein, plug-in": lambda c: c.data.ned.bernstein(c.on),
    "regress_curves, a tenth": lambda c: (
        c.select_first_tenth().ned.regress_curves(c.make_curves(), "t").predict(c.make_curves()[:2000])
    ),
    "small_ball, a tenth": lambda c: c.make_curves().ned.small_ball("t"),
    "regress_sparse, a tenth": lambda c: (
        c.select_first_tenth().ned.regress_sparse(c.make_predictors(), "variable").predict()
    ),
}
CUBE = {"count": DEFAULT_SITE_COUNT // 200, "days": 200}
CASES = {
    "usual": {},
    "small": {"count": 200},
    "tenfold": {"count": 10 * DEFAULT_SITE_COUNT},
    "sphere": {"sphere": True},
    "clustered": {"kind": "clustered"},
    "tracks": {"kind": "tracks"},
    "cube": CUBE,
    "threads": {"chunks": {"station": DEFAULT_SITE_COUNT // 4}},
    "cluster": {"chunks": {"station": DEFAULT_SITE_COUNT // 4}},
}


def time_call(call, case, clock):
    """Return the minimum time of a few runs, of which the first may load the compiled loops."""
    runs = []
    while len(runs) < 2 or (len(runs) < 5 and sum(runs) < 1):
        start = clock()
        result = call(case)
        if isinstance(result, xr.DataArray | xr.Dataset):
            result.compute()
        runs.append(clock() - start)
    return min(runs)


def main(name_filters):
    from distributed import Client

    warnings.simplefilter("ignore")
    calls = {
        name: call for name, call in CALLS.items() if any(w in name for w in name_filters if w not in CASES)
    } or CALLS
    names = ["usual", *([name for name in list(CASES)[1:] if name in name_filters] or list(CASES)[1:])]
    cases = {name: Case(**CASES[name]) for name in names}
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}
    client = Client(n_workers=1, threads_per_worker=1, set_as_default=False, **options)
    print(f"| call | {' | '.join(names)} |\n{'|---' * (1 + len(names))}|")
    for label, call in calls.items():
        timings = {}
        for name, case in cases.items():
            if name == "cube" and "sparse" in label:  # it takes one response
                timings[name] = np.nan
                continue
            with dask.config.set(scheduler=client if name == "cluster" else "threads", num_workers=1):
                timings[name] = time_call(call, case, time.perf_counter if name == "cluster" else time.process_time)
        reference_seconds = timings.pop("usual")
        cells = (
            f"{1e3 * t:.0f} ms" if name == "small" else f"{t / reference_seconds:.1f}" for name, t in timings.items()
        )
        print(f"| {label} | {reference_seconds:.3f} | {' | '.join(cells)} |", flush=True)
    client.close()


if __name__ == "__main__":
    main(sys.argv[1:])
