"""CPU time and extra memory of `estimate_trend` on 480 months by 50,000 cells, beside polyfit and pyMannKendall."""

import time
import tracemalloc

import numpy as np
import xarray as xr

import xned

MONTH_COUNT, CELL_COUNT = 480, 50_000


def time_per_cell(function, data, repeat_count=2):
    function(data[:, :2])
    times = []
    for _ in range(repeat_count):
        start = time.process_time()
        function(data)
        times.append(time.process_time() - start)
    return min(times) / data.sizes["cell"]


def print_row(job, function, data, rival_name, rival_time):
    own_time = time_per_cell(function, data)
    print(f"| {job} | {own_time * 1e6:.1f} | {rival_name} | {rival_time * 1e6:.1f} | {own_time / rival_time:.3g} |")


def main():
    rng = np.random.default_rng(0)
    coords = {"time": xr.date_range("1980", periods=MONTH_COUNT, freq="MS")}
    data = xr.DataArray(rng.normal(size=(MONTH_COUNT, CELL_COUNT)), coords, ("time", "cell"))
    gappy = data[:, :10_000].where(rng.random((MONTH_COUNT, 10_000)) > 0.2)

    def estimate_trend(**options):
        return lambda array: xned.estimate_trend(array, "time", **options)

    print("| job | xned, µs per cell | rival | µs per cell | ratio |\n|---|---|---|---|---|")
    for job, array in ("complete", data), ("20% gaps", gappy):
        print_row(job, estimate_trend(), array, "polyfit", time_per_cell(lambda a: a.polyfit("time", 1), array))
    try:
        import pymannkendall
    except ImportError:
        print("| pyMannKendall is not installed | | | | |")
    else:
        for name, options in (
            ("original_test", {}),
            ("seasonal_test", {"method": "theil-sen"}),
            ("original_test", {"method": "theil-sen", "season": None}),
            ("hamed_rao_modification_test", {"method": "theil-sen", "season": None}),
        ):
            test = getattr(pymannkendall, name)
            rival_time = time_per_cell(lambda array, test=test: [test(row) for row in array.values.T], data[:, :30])
            print_row(str(options), estimate_trend(**options), data[:, :3000], name, rival_time)
    tracemalloc.start()
    estimate_trend()(data)
    print(f"\nExtra memory: {tracemalloc.get_traced_memory()[1] / data.nbytes:.2f} times the input")


if __name__ == "__main__":
    main()
