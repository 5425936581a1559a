"""Coverage of the bound with bias, and rates of rejection: ``python -m tests.benchmarks.bounds_validity [RUNS]``."""

import itertools
import sys

import numpy as np
import xarray as xr

import xned

SIZE, STD = 500, 0.3
TIMES = xr.DataArray(np.arange(float(SIZE)), {"t": np.arange(float(SIZE))})
LIMITS = {"max_gradient": 1 / 80, "max_curvature": 1 / 80**2}  # of sin(t / 80)
INDEPENDENT = xned.NED.independent(std=STD, distribution="gaussian")
AUTOREGRESSION = xned.NED.autoregression(0.7, step=1, innovation_std=STD * 0.51**0.5, distribution="gaussian")
MOVING_AVERAGE = xned.NED.moving_average([0.5] * 4, step=1, innovation_bound=STD, distribution="sign")
# The model that is simulated, and the assumptions that are stated.
ERRORS = {
    "independent": (INDEPENDENT, INDEPENDENT),
    "finite range": (MOVING_AVERAGE, xned.NED.finite_range(3, std=STD, bound=2 * STD)),
    "AR(0.7)": (AUTOREGRESSION, AUTOREGRESSION),
}


def simulate_data(model, run_count, seed=0):
    errors = model.simulate(xr.zeros_like(TIMES).expand_dims(run=run_count), "t", seed=seed)
    return errors + np.sin(TIMES / 80)


def report_coverage(run_count):
    targets = TIMES[[0, 10, 125, 250, -1]]
    windows = [{"bandwidth": h} for h in (5, 40, 300)] + [{"neighbors": k} for k in (20, 200)]
    for name, (model, assumptions) in ERRORS.items():
        data, coverages = simulate_data(model, run_count), []
        for window, degree in itertools.product(windows, (0, 1)):
            bound = data.ned.regress("t", degree=degree, **window).bernstein(targets, assumptions, **LIMITS)
            coverages.append((abs(bound.estimate - np.sin(targets / 80)) <= bound.radius).mean("run").min())
        print(
            f"{name}: minimum coverage of 95% limits over windows and targets {float(min(coverages)):.3f}", flush=True
        )


def report_minimum_radius():
    for (name, (_, assumptions)), key in itertools.product(ERRORS.items(), LIMITS):
        data, limit = np.sin(TIMES / 80), {key: LIMITS[key]}
        options = [{"select": xned.MinimumRadius(assumptions, **limit)}]
        options += [{"bandwidth": h} for h in np.geomspace(10, 300, 16)]
        radii = np.array(
            [data.ned.regress("t", **o).bernstein(TIMES[::7], assumptions, **limit).radius for o in options]
        )
        ratios = [reduce(radii[0]) / reduce(radii[1:], axis=1).min() for reduce in (np.mean, np.max)]
        print(f"{name}, {key}: MinimumRadius over the best mean radius {ratios[0]:.3f}, maximum {ratios[1]:.3f}")


def is_rejected(function):
    try:
        function()
    except xned.InputError:
        return True
    return False


def report_rejections(run_count):
    calls = {
        "mean": lambda data, stated: (data - np.sin(TIMES / 80)).ned.bernstein("t", stated),
        "fit": lambda data, stated: data.ned.regress("t", bandwidth=100).bernstein({"t": 0}, stated),
        "fit with bias": lambda data, stated: data.ned.regress("t", bandwidth=100).bernstein(
            {"t": 0}, stated, **LIMITS
        ),
    }
    for name, call in calls.items():
        # Single slices are tested at the full level, and a batch at a fraction of it.
        dependent = simulate_data(AUTOREGRESSION, 100)
        power = np.mean([is_rejected(lambda data=data, call=call: call(data, INDEPENDENT)) for data in dependent])
        print(f"{name}: AR(0.7) stated as independent is rejected in {power:.0%} of 100 runs", flush=True)
    for name in "independent", "finite range":
        model, assumptions = ERRORS[name]
        data, level = simulate_data(model, run_count, seed=1), xned.bounds.residuals.REJECTION_LEVEL
        xned.bounds.residuals.REJECTION_LEVEL = level * run_count  # so that each run is tested at the full level
        outcome = is_rejected(lambda data=data, assumptions=assumptions: calls["fit"](data, assumptions))
        xned.bounds.residuals.REJECTION_LEVEL = level
        print(f"fit, {name}: true assumptions are rejected in {'some' if outcome else 'none'} of {run_count} runs")


def report_gaussian_sum():
    model = xned.Dependence("exponential", sill=1, range=3, nugget=0.2) + xned.Dependence("gaussian", sill=1, range=60)
    fit = np.sin(TIMES / 80).ned.regress("t", bandwidth=60, dependence=model)
    ratios = fit.bernstein(TIMES[::25], xned.NED.gaussian(model)).radius / fit.interval(TIMES[::25]).stderr / 1.959964
    print(f"sum of Gaussian models: radius over the exact one {float(ratios.min()):.3f} to {float(ratios.max()):.3f}")


if __name__ == "__main__":
    run_count = int(sys.argv[1]) if sys.argv[1:] else 10_000
    report_coverage(run_count // 4)
    report_minimum_radius()
    report_rejections(run_count)
    report_gaussian_sum()
