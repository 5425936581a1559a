"""Speed and memory of fits on curves and of robust fits: ``python -m tests.benchmarks.curves_speed [SCALE]``."""

import sys
import tracemalloc

import numpy as np
import xarray as xr

import xned
from tests.benchmarks import baselines
from tests.benchmarks.measure import compare_implementations, print_header
from tests.curves.samples import simulate_sine_curves


def make_sample(count, targets):
    rng = np.random.default_rng(0)
    (curves, truth), (new_curves, _) = (
        simulate_sine_curves(size, rng, components=10, nodes=100) for size in (count, targets)
    )
    return curves, truth + rng.normal(0, 0.3, count), new_curves


def benchmark_selection(scale):
    curves, y, new_curves = make_sample(int(5000 * scale), int(2000 * scale))
    for name, options in {"neighbours": {"metric": xned.L2(), "local": "constant"}, "everything": {}}.items():
        compare_implementations(
            f"{len(y):,} curves, {len(new_curves):,} targets, {name} chosen",
            lambda options=options: y.ned.regress_curves(curves, "t", **options).predict(new_curves).values,
            baseline=lambda: baselines.fit_curves(curves.values, y.values, new_curves.values),
        )


def benchmark_robust_fits(scale):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(size=(2, int(100_000 * scale)))
    values = np.sin(6 * x) * np.cos(4 * y) + rng.normal(0, 0.2, x.size) + 10 * (rng.uniform(size=x.size) < 0.05)
    data = xr.DataArray(values, {"x": ("site", x), "y": ("site", y)}, "site")
    nodes = np.linspace(0, 1, int(300 * scale))

    def make_fit_call(robust, **options):
        return lambda: data.ned.regress(["x", "y"], robust=robust, **options).predict(x=nodes, y=nodes).values

    for options in {"neighbors": 50, "degree": 0}, {"neighbors": 50}, {"bandwidth": 0.03}, {}:
        losses = {loss: make_fit_call(loss, **options) for loss in ("huber", "bisquare", "median")}
        compare_implementations(f"{x.size:,} sites, {options or 'defaults'}", make_fit_call(None, **options), **losses)


def benchmark_memory(scale):
    curves, y, new_curves = make_sample(int(100_000 * scale), int(2000 * scale))
    tracemalloc.start()
    y.ned.regress_curves(curves, "t").interval(new_curves)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    print(
        f"\n{len(y):,} curves ({curves.nbytes / 1e6:.0f} MB), everything chosen, intervals: {peak:.0f} MB more at most"
    )


if __name__ == "__main__":
    print_header()
    for benchmark in benchmark_selection, benchmark_robust_fits, benchmark_memory:
        benchmark(float(sys.argv[1]) if sys.argv[1:] else 1.0)
