"""Bandwidths and bands under dependent errors, by simulation.

python -m tests.benchmarks.interval_coverage [runs for each trend] [part of a setting's name]
"""

import sys
from typing import NamedTuple

import numpy as np

import xned  # noqa: F401
from tests.benchmarks import simulated
from tests.samples import make_point_targets, make_stations

SITE_COUNT, DEVIATION, TARGET_COUNT = 1500, 0.4, 120
MAX_RANGE = {1: 1 / 40, 2: 1 / 10}  # the longest practical range that the defaults are meant for


class Setting(NamedTuple):
    dimensions: int = 2
    clustered: bool = False
    family: str = "exponential"
    relative_range: float = 1.0  # in units of MAX_RANGE
    nugget: float = 0.0
    variant: str = ""

    def __str__(self):
        sites = ("clustered " if self.clustered else "") + ("line", "square")[self.dimensions - 1]
        errors = (
            f"{self.family}, range {self.relative_range * MAX_RANGE[self.dimensions]:.3g}"
            if self.relative_range
            else "independent"
        )
        errors = f"fractional, H = {self.relative_range}" if self.family == "fractional" else errors
        return (
            f"{sites} | {errors}"
            + f", nugget {self.nugget:.0%}" * bool(self.nugget)
            + f", {self.variant}" * bool(self.variant)
        )


SETTINGS = [
    *(
        Setting(dimensions, clustered, *errors)
        for dimensions in (1, 2)
        for clustered in (False, True)
        for errors in [("exponential", 0), ("exponential", 1), ("wendland", 1, 0.1), ("stable", 0.4, 0.3)]
    ),
    *(Setting(variant=variant, nugget=0.2) for variant in ("covariate", "uneven variance", "heavy tails")),
    *(Setting(1, family="fractional", relative_range=hurst) for hurst in (0.7, 0.9)),
    *(Setting(dimensions, relative_range=relative_range) for dimensions in (1, 2) for relative_range in (2.5, 6)),
]


def generate_samples(setting, run_count, rng):
    """Yield for each trend the data (one slice per run), the predictor names, the targets and the true values."""
    sites = simulated.make_random_sites(SITE_COUNT, setting.dimensions, setting.clustered, rng)
    if setting.family == "fractional":
        sites = np.linspace(0, 1, SITE_COUNT)[:, None]
        covariance = simulated.build_fractional_covariance(SITE_COUNT, setting.relative_range)
    else:
        covariance = simulated.build_correlation_matrix(
            sites, setting.family, setting.relative_range * MAX_RANGE[setting.dimensions], setting.nugget
        )
    coords = dict(zip("xy", sites.T, strict=False))
    on, predictors = list(coords), sites
    if setting.variant == "covariate":
        field = simulated.draw_gaussian_fields(simulated.build_correlation_matrix(sites, "matern", 0.2), 1, rng)
        on, predictors = ["u"], (field - field.min()) / np.ptp(field)
        coords["u"] = predictors[:, 0]
    for trend in simulated.TRENDS[predictors.shape[1]]:
        errors = DEVIATION * simulated.draw_gaussian_fields(covariance, run_count, rng)
        if setting.variant == "uneven variance":
            errors *= 0.3 + 1.4 * sites[:, :1]
        elif setting.variant == "heavy tails":
            errors /= np.sqrt(rng.chisquare(4, errors.shape) / 2)
        target_points = predictors[rng.choice(SITE_COUNT, TARGET_COUNT, replace=False)]
        yield (
            make_stations(trend(predictors)[:, None] + errors, **coords),
            on,
            make_point_targets(**dict(zip(on, target_points.T, strict=True))),
            trend(target_points),
        )


def is_covered(band, truth):
    return ((band.lower <= truth) & (truth <= band.upper)).values


def evaluate_run(data, on, targets, truth):
    fit = data.ned.regress(on, estimand="trend")
    window = {"bandwidth": fit.bandwidth} if fit.neighbors is None else {"neighbors": fit.neighbors}
    band, naive = fit.interval(targets), data.ned.regress(on, dependence="independent", **window).interval(targets)
    return [
        np.mean((band.estimate.values - truth) ** 2),
        np.mean((data.ned.regress(on, select="loo").predict(targets).values - truth) ** 2),
        is_covered(band, truth).mean(),
        is_covered(naive, truth).mean(),
        is_covered(fit.interval(targets, kind="simultaneous"), truth).all(),
        np.mean((band.upper - band.lower).values ** 2) / 4,
        np.mean(((band.upper + band.lower).values / 2 - truth) ** 2),
        "caution" in band.attrs,
    ]


def format_row(setting, run_count, rng):
    by_trend = []
    for data, on, targets, truth in generate_samples(setting, run_count, rng):
        fixed = (data.ned.regress(on, bandwidth=h).predict(targets).values for h in np.geomspace(0.03, 1.5, 24))
        min_error = min(np.nanmean((fit - truth) ** 2) for fit in fixed if np.isnan(fit).mean() < 0.01)
        means = np.mean([evaluate_run(data[:, run], on, targets, truth) for run in range(run_count)], axis=0)
        by_trend.append([*means[:2] / min_error, *means[2:5], np.sqrt(means[5] / means[6]) / 1.96, means[7]])
    error, naive_error, pointwise, naive, simultaneous, width, flagged = np.mean(by_trend, axis=0)
    cells = f"{error:.2f} | {pointwise:.0%} | {width:.2f} | {simultaneous:.0%} | {flagged:.0%}"
    return f"| {setting} | {cells} | {naive_error:.1f} | {naive:.0%} |"


def estimate_convergence_rate(strip, run_count, rng, counts=(500, 2000, 8000, 32_000)):
    """The slope of the log of the largest error against log(N / log N), on a growing lattice of dependent values."""
    errors = []
    for count in counts:
        shape = (count // 4, 4) if strip else (round(count**0.5),) * 2
        x, y = np.indices(shape).reshape(2, -1)
        max_errors = []
        for _ in range(run_count):
            u, noise = (simulated.simulate_autoregression(shape, rng).ravel() for _ in range(2))
            data = make_stations(np.sin(2 * u) + 0.5 * noise, u=u, x=x, y=y)
            fitted = data.ned.regress("u", select="minimax").predict(u=np.linspace(-1.2, 1.2, 60))
            max_errors.append(float(abs(fitted - np.sin(2 * fitted.u)).max()))
        errors.append(np.mean(max_errors))
    return np.polyfit(np.log(np.array(counts) / np.log(counts)), np.log(errors), 1)[0]


if __name__ == "__main__":
    run_count, name_filter = int(sys.argv[1]) if len(sys.argv) > 1 else 25, "".join(sys.argv[2:])
    print("| sites | errors | error | coverage | width | simultaneous | flagged | loo error | independent coverage |")
    print("|---|---|---|---|---|---|---|---|---|")
    for seed, setting in enumerate(SETTINGS, 100):
        if name_filter in str(setting):
            print(format_row(setting, run_count, np.random.default_rng(seed)), flush=True)
    print("\n| sites | slope of the largest error | theory |\n|---|---|---|")
    for name in "strip", "square":
        print(
            f"| {name} | "
            f"{estimate_convergence_rate(name == 'strip', run_count, np.random.default_rng(0)):.2f} | -0.40 |"
        )
