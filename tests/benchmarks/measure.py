"""Time several implementations of a job, and print the results as a Markdown table."""

import time
import tracemalloc
from typing import NamedTuple

import numpy as np


class Measurement[T](NamedTuple):
    result: T
    cpu_time: float
    wall_time: float
    megabytes: float


def measure_call(call, time_budget=1.0):
    """Return the minimum time of the warm runs within `time_budget` seconds, and the peak memory of another."""
    result, runs, deadline = call(), [], time.perf_counter() + time_budget
    while len(runs) < 3 * bool(time_budget) or not runs or (time.perf_counter() < deadline and len(runs) < 15):
        cpu_start, wall_start = time.process_time(), time.perf_counter()
        call()
        runs.append((time.process_time() - cpu_start, time.perf_counter() - wall_start))
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return Measurement(result, *np.min(runs, axis=0), peak / 1e6)


def print_header():
    print("| job | tool | CPU, s | wall, s | CPU over xned's | extra MB | difference, 90th percentile |")
    print("|---|---|---|---|---|---|---|")


def compare_implementations(job, xned_call, **alternatives):
    """Print a row for xned and for each installed alternative. The calls must return comparable arrays."""
    reference = measure_call(xned_call)
    times = f"{reference.cpu_time:.4f} | {reference.wall_time:.4f}"
    print(f"| {job} | xned | {times} | 1 | {reference.megabytes:.0f} | |", flush=True)
    for name, call in alternatives.items():
        try:
            measurement = measure_call(call)
        except ImportError:
            continue
        difference = np.nanquantile(np.abs(np.ravel(measurement.result) - np.ravel(reference.result)), 0.9)
        times = f"{measurement.cpu_time:.4f} | {measurement.wall_time:.4f}"
        cells = f"{times} | {measurement.cpu_time / reference.cpu_time:.3g} | {measurement.megabytes:.0f}"
        print(f"| | {name.replace('_', ' ')} | {cells} | {difference:.0e} |", flush=True)
