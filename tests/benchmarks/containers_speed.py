"""CPU time of ragged profiles against groupby, and of five variables against one.

Run with: python -m tests.benchmarks.containers_speed
"""

import time

import numpy as np
import xarray as xr

import xned

DEPTHS = np.linspace(10, 990, 30)


def measure_cpu_time(function, repeat_count=3):
    """Return the least process time of several calls."""
    times = []
    for _ in range(repeat_count):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def make_profiles(profile_count, sample_count=50):
    rng = np.random.default_rng(0)
    depth = np.sort(rng.uniform(0, 1000, (profile_count, sample_count))).ravel()
    coords = {"depth": ("obs", depth), "profile": ("obs", np.repeat(np.arange(profile_count), sample_count))}
    return xr.DataArray(4 + 16 * np.exp(-depth / 300) + rng.normal(0, 0.05, depth.size), coords, "obs")


def measure_regression(data, repeat_count=3, **window):
    return measure_cpu_time(
        lambda: xned.regress(data, "depth", group_by="profile", **window).predict(depth=DEPTHS), repeat_count
    )


def report_profiles():
    data, larger = make_profiles(4000), make_profiles(40_000)
    baseline = measure_cpu_time(
        lambda: data.groupby("profile").map(
            lambda group: group.swap_dims(obs="depth").drop_vars("profile").interp(depth=DEPTHS)
        ),
        1,
    )
    print(f"4,000 profiles with groupby().map(interp): {baseline:.2f} s")
    for window in {"neighbors": 8}, {"bandwidth": 80}, {}:
        small, large = measure_regression(data, **window), measure_regression(larger, 2, **window)
        print(f"{window or 'default'}: {small:.3f} s, speedup {baseline / small:.0f}; 10x size: {large / small:.1f}x")


def report_variables(site_count, node_count, bandwidth):
    rng = np.random.default_rng(0)
    coords = {name: ("site", rng.uniform(size=site_count)) for name in "xy"}
    dataset = xr.Dataset({name: ("site", rng.normal(size=site_count)) for name in "abcde"}, coords)
    nodes = dict.fromkeys("xy", np.linspace(0, 1, node_count))
    for window in {"neighbors": 30}, {"bandwidth": bandwidth}:
        one, five = (
            measure_cpu_time(lambda data=data, window=window: data.ned.regress(["x", "y"], **window).predict(nodes))
            for data in (dataset.a, dataset)
        )
        print(f"{site_count:,} sites, {window}: one variable {one:.3f} s, five {five:.3f} s, ratio {five / one:.2f}")


if __name__ == "__main__":
    report_profiles()
    report_variables(200_000, 300, 0.03)
    report_variables(1_000_000, 500, 0.005)
