"""The default trend's squared error and the coverage of its limits, by simulation.

python -m tests.benchmarks.default_window [runs for each case] [regular expression for the cases' names]
"""

import re
import sys
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

import xned
from tests.benchmarks import simulated
from tests.samples import make_point_targets, make_stations

MAX_TARGET_COUNT = 400


def draw_white(sites, run_count, rng):
    return rng.normal(size=(len(sites), run_count))


def build_autoregression(coefficient):
    """Return a generator of errors of unit variance that are autoregressive along the rows."""
    return lambda sites, run_count, rng: lfilter(
        [np.sqrt(1 - coefficient**2)], [1, -coefficient], rng.normal(size=(len(sites) + 500, run_count)), axis=0
    )[500:]


def build_random_field(family, practical_range, nugget=0.0):
    return lambda sites, run_count, rng: simulated.draw_gaussian_fields(
        simulated.build_correlation_matrix(sites, family, practical_range, nugget), run_count, rng
    )


def build_fractional_noise(hurst):
    return lambda sites, run_count, rng: simulated.draw_gaussian_fields(
        simulated.build_fractional_covariance(len(sites), hurst), run_count, rng
    )


class Case(NamedTuple):
    signal: Callable
    deviation: float
    draw_errors: Callable = draw_white
    count: int = 1500
    layout: str = "even"  # or "random", "clustered" or "gappy"
    dimensions: int = 1

    def make_sites(self, rng):
        if self.layout in ("random", "clustered"):
            return simulated.make_random_sites(self.count, self.dimensions, self.layout == "clustered", rng)
        x = np.linspace(0, 1, self.count)
        return x[(np.sin(40 * x) * np.sin(17 * x) < 0.5) | (self.layout == "even"), None]


def build_cycles(count, amplitude=1.0):
    return lambda x: amplitude * np.sin(2 * np.pi * count * x)


def compute_doppler(x):
    return np.sqrt(x * (1 - x)) * np.sin(2.1 * np.pi / (x + 0.05))


def compute_thermocline(x):
    return 5 + 15 / (1 + np.exp((x - 0.3) / 0.04))


def compute_bumps(x):
    centres, heights = np.array([0.1, 0.13, 0.25, 0.44, 0.65, 0.78, 0.81]), np.array([4, 5, 3, 2, 4, 3, 5])
    return (1 + np.abs(x[:, None] - centres) / 0.02) ** -4 @ heights


DEVELOPMENT_CASES = {
    "10 cycles, AR(0.7)": Case(build_cycles(10, 5), 2, build_autoregression(0.7), 3650),
    "30 cycles": Case(build_cycles(30), 0.3),
    "peak": Case(lambda x: np.exp(-(((x - 0.4) / 0.008) ** 2)), 0.05),
    "step": Case(lambda x: 1.0 * (x > 0.5), 0.1),
    "Doppler": Case(compute_doppler, 0.05),
    "one cycle, AR(0.92)": Case(build_cycles(1), 0.4, build_autoregression(0.92)),
    "no signal, AR(0.9)": Case(lambda x: 0 * x, 1, build_autoregression(0.9)),
    "no signal": Case(lambda x: 0 * x, 1),
    "3 cycles, smooth errors": Case(build_cycles(3), 0.4, build_random_field("wendland", 0.025, 0.1)),
    "bumps": Case(compute_bumps, 0.2),
    "blocks, AR(0.4)": Case(lambda x: np.cos(np.floor(9 * x**1.3) ** 2), 0.2, build_autoregression(0.4)),
    "chirp": Case(lambda x: np.sin(90 * x**2), 0.3),
    "step, AR(0.6)": Case(lambda x: 1.0 * (x > 0.5), 0.15, build_autoregression(0.6)),
    "monthly cycle on a curve, AR(0.5)": Case(
        lambda x: build_cycles(40)(x) + 20 * x**2 + np.sin(9 * x), 0.3, build_autoregression(0.5), 480
    ),
    "weak cycles": Case(build_cycles(25, 0.6), 1),
    "thermocline, 100 levels": Case(compute_thermocline, 0.1, count=100),
    "thermocline, 10 levels": Case(compute_thermocline, 0.1, count=10),
    "line, 45 points, AR(0.5)": Case(lambda x: x, 0.5, build_autoregression(0.5), 45),
    "one cycle, 45 points, AR(0.5)": Case(build_cycles(1), 0.5, build_autoregression(0.5), 45),
    "one cycle, 45 points": Case(build_cycles(1), 0.5, count=45),
    "2 cycles, 200 points, AR(0.7)": Case(build_cycles(2), 0.5, build_autoregression(0.7), 200),
    "one cycle, H = 0.7": Case(build_cycles(1), 0.4, build_fractional_noise(0.7)),
    "one cycle, H = 0.9": Case(build_cycles(1), 0.4, build_fractional_noise(0.9)),
    "clustered cycles, exponential": Case(
        build_cycles(3), 0.4, build_random_field("exponential", 0.02), layout="clustered"
    ),
    "gappy cycles, AR(0.7)": Case(build_cycles(12), 0.4, build_autoregression(0.7), layout="gappy"),
    "waves in a square": Case(lambda x, y: np.sin(25 * x) * np.cos(20 * y), 0.1, layout="random", dimensions=2),
    "square, exponential": Case(
        lambda x, y: np.sin(6 * x) * np.cos(4 * y),
        0.4,
        build_random_field("exponential", 0.1),
        layout="clustered",
        dimensions=2,
    ),
}


# These set none of the method's constants.
HELD_OUT_CASES = {
    "new: sawtooth": Case(lambda x: 14 * x % 1, 0.15, layout="random"),
    "new: modulated cycles, AR(0.6)": Case(
        lambda x: (1 + np.sin(8 * x)) * np.sin(160 * x), 0.4, build_autoregression(0.6), 2000
    ),
    "new: spectrum of lines": Case(
        lambda x: sum(1 / (1 + ((x - c) / 0.003) ** 2) for c in (0.2, 0.23, 0.5, 0.71, 0.9)), 0.05
    ),
    "new: staircase, AR(0.7)": Case(lambda x: np.floor(5 * x) + np.sin(9 * x), 0.2, build_autoregression(0.7), 2500),
    "new: pulses": Case(lambda x: np.maximum(np.sin(60 * x**1.5), 0) ** 4, 0.15, count=1000, layout="random"),
    "new: two tides": Case(lambda x: np.sin(520 * x) + 0.4 * np.sin(275 * x + 1), 0.3, layout="gappy"),
    "new: damped oscillation, AR(0.5)": Case(
        lambda x: np.exp(-4 * x) * np.cos(70 * x), 0.1, build_autoregression(0.5), 1000
    ),
    "new: kink, AR(0.8)": Case(lambda x: 4 * np.maximum(x - 0.6, 0), 0.3, build_autoregression(0.8), 600),
    "new: recession after floods": Case(lambda x: np.exp(-(x % 0.27) / 0.04), 0.1, count=800, layout="clustered"),
    "new: ridge in a square": Case(
        lambda x, y: np.tanh(15 * (x + 0.3 * np.sin(6 * y) - 0.5)), 0.2, layout="random", dimensions=2
    ),
    "new: blob in a cube": Case(
        lambda x, y, z: np.exp(-12 * ((x - 0.5) ** 2 + (y - 0.4) ** 2 + (z - 0.6) ** 2)),
        0.1,
        layout="random",
        dimensions=3,
    ),
}
CASES = DEVELOPMENT_CASES | HELD_OUT_CASES


def evaluate_case(case, run_count, rng):
    """Return the means over the runs, each fitted alone, of the columns that the script prints."""
    sites = case.make_sites(rng)
    on, trend = list("uvw"[: case.dimensions]), case.signal(*sites.T)
    values = trend[:, None] + case.deviation * case.draw_errors(sites, run_count, rng)
    data, rows = make_stations(values, **dict(zip(on, sites.T, strict=True))), rng.permutation(len(sites))
    all_targets = make_point_targets(**dict(zip(on, sites.T, strict=True)))
    targets = make_point_targets(**dict(zip(on, sites[rows[:MAX_TARGET_COUNT]].T, strict=True)))
    bandwidths = np.geomspace(len(sites) ** (-1 / case.dimensions), 2, 40)
    best_error = min(
        np.mean((data.ned.regress(on, bandwidth=h).predict(all_targets).values - trend) ** 2) for h in bandwidths
    )
    results, truth = [], trend[rows[:MAX_TARGET_COUNT]]
    for run in range(run_count):
        start = time.process_time()
        fit = data[:, run].ned.regress(on)
        band, simultaneous = fit.interval(targets), fit.interval(targets, kind="simultaneous")
        seconds, error = time.process_time() - start, np.mean((fit.predict(all_targets).values - trend) ** 2)
        covered = [((b.lower <= truth) & (truth <= b.upper)).values for b in (band, simultaneous)]
        width = np.mean((band.upper - band.lower).values) / 3.92 / np.sqrt(best_error)
        results.append(
            [error / best_error, covered[0].mean(), covered[1].all(), width, "caution" in band.attrs, seconds]
        )
    return np.mean(results, axis=0)


if __name__ == "__main__":
    warnings.simplefilter("ignore", xned.XnedWarning)
    run_count, pattern = int(sys.argv[1]) if len(sys.argv) > 1 else 20, "".join(sys.argv[2:])
    print("| case | error | coverage | simultaneous | width | cautions | seconds |\n" + "|---" * 7 + "|")
    for seed, (name, case) in enumerate(CASES.items()):
        if re.search(pattern, name):
            cells = evaluate_case(case, run_count, np.random.default_rng(seed))
            print("| {} | {:.2f} | {:.0%} | {:.0%} | {:.2f} | {:.0%} | {:.2f} |".format(name, *cells), flush=True)
