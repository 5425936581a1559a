"""Time the Bernstein bounds: python -m tests.benchmarks.bounds_speed [sites] [windows]"""

import sys
from functools import partial

import numpy as np

from tests.benchmarks.measure import measure_call
from tests.bounds.fields import make_site_array
from xned import NED, Algebraic, Geometric


def build_assumptions(length):
    decay = Geometric(1, length)
    return {
        "geometric": NED(std=1, bound=3, decay=decay),
        "algebraic": NED(std=1, bound=3, decay=Algebraic(1, length, 4)),
        "decay and mixing": NED(std=1, bound=3, decay=decay, mixing=Geometric(0.25, length)),
        "finite range": NED.finite_range(length, std=1, bound=3),
    }


def print_timing(job, kind, call):
    measurement = measure_call(call, time_budget=0)
    print(
        f"| {job} | {kind} | {measurement.cpu_time:.2f} | {measurement.wall_time:.2f} | {measurement.megabytes:.0f} |",
        flush=True,
    )


def main(site_count=1_000_000, window_count=10_000):
    rng, side = np.random.default_rng(0), np.sqrt(site_count)
    plane = make_site_array(rng.uniform(0, side, (2, site_count)))
    clustered = make_site_array(
        rng.uniform(0, side, (2, 20))[:, np.arange(site_count) % 20] + rng.normal(0, 9, (2, site_count))
    )
    lon, lat = rng.uniform(0, 360, site_count), np.degrees(np.arcsin(rng.uniform(-1, 1, site_count)))
    designs = {
        "line": (
            make_site_array(np.arange(site_count)),
            2,
            {"model": NED.autoregression(0.9, step=1, innovation_bound=1)},
        ),
        "plane": (plane, 2, {"model": NED.moving_average(radius=1.5, step=1, innovation_bound=1)}),
        "clusters": (clustered, 2, {}),
        "sphere": (make_site_array([lon, lat]).rename(x="lon", y="lat"), "50 km", {}),
    }
    print("| job | assumptions | CPU, s | wall, s | extra MB |\n|---|---|---|---|---|")
    for name, (data, length, models) in designs.items():
        job, call = f"{site_count:,} sites, {name}", partial(data.ned.bernstein, list(data.coords))
        for kind, assumptions in (build_assumptions(length) | models).items():
            print_timing(job, kind, partial(call, assumptions))
        print_timing(job, "geometric, theorem", partial(call, build_assumptions(length)["geometric"], method="theorem"))

    fit, axis = plane.ned.regress(["x", "y"], neighbors=300), np.linspace(0, side, round(window_count**0.5))
    for kind, assumptions in (build_assumptions(1) | designs["plane"][2]).items():
        print_timing(
            f"{window_count:,} targets of 300 neighbours",
            kind,
            partial(fit.bernstein, {"x": axis, "y": axis}, assumptions),
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
