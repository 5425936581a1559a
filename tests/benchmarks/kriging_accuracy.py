"""Held-out scores of `krige` with defaults: ``python -m tests.benchmarks.kriging_accuracy [case ...]``.

The real cases need the data of `tests.shared_data`. Times are of the CPU, for the fit and the prediction limits.
"""

import sys
import time

import numpy as np
import pandas as pd
import xarray as xr
from scipy.stats import norm

import xned
from tests import shared_data
from tests.kriging.fields import (
    LONLAT,
    XY,
    build_section,
    compute_section,
    load_glider,
    simulate_boreholes,
    simulate_observations,
)
from tests.shared_data import load_shared_dataset

ARGO_REGIONS = {"Gulf Stream": (285, 315, 35, 45), "equator": (0, 360, -5, 5), "gyre": (200, 260, -35, -15)}


def compute_rmse(errors):
    return float(np.sqrt((errors**2).mean()))


def compute_coverage(limits, values):
    return float(((limits.lower <= values) & (values <= limits.upper)).sum() / values.count())


def score_split(name, train, test, on, **options):
    """Print the scores of 95% prediction limits at `test`, and return the limits."""
    start = time.process_time()
    fit = train.ned.krige(on, **options)
    fit_time, limits = time.process_time() - start, fit.interval(test, kind="prediction")
    total_time, z = time.process_time() - start, (test - limits.estimate) / limits.stderr
    crps = limits.stderr * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)  # of the normal approximation
    interval_score = limits.upper - limits.lower + 40 * np.maximum(limits.lower - test, test - limits.upper).clip(0)
    print(
        f"{name}: RMSE {compute_rmse(limits.estimate - test):.4g}, CRPS {float(crps.mean()):.4g}, "
        f"interval score {float(interval_score.mean()):.4g}, coverage {compute_coverage(limits, test):.3f}; "
        f"fit {fit_time:.2f} s of {total_time:.2f} s",
        flush=True,
    )
    return limits


def score_mask(name, data, is_held_out, on, **options):
    is_held_out = np.asarray(is_held_out)
    test = data[is_held_out & data.notnull().values]
    return score_split(name, data[~is_held_out], test, on, **options), test


def run_modis():
    image = load_shared_dataset("modis_lst.nc").transpose("lat", "lon")
    is_cloudy, pixels = image.satellite.isnull().values, image.stack(pixel=["lat", "lon"], create_index=False)
    score_mask("MODIS, simulated", pixels.simulated, pixels.simulated_is_training == 0, LONLAT)
    score_mask("MODIS, mask upside down", pixels.satellite, is_cloudy[::-1].ravel(), LONLAT)
    score_mask("MODIS, mask left to right", pixels.satellite, is_cloudy[:, ::-1].ravel(), LONLAT)


def run_rio():
    anomaly = load_shared_dataset("rio_magnetic.csv").set_coords([*LONLAT, "line"]).anomaly
    score_mask("Rio, every fifth line", anomaly, np.isin(anomaly.line, pd.unique(anomaly.line.values)[2::5]), LONLAT)


def run_rainfall():
    rain = load_shared_dataset("north_american_rainfall.csv").set_coords(LONLAT).precip / 10
    score_mask("North American rainfall", rain, np.random.default_rng(1).random(rain.size) < 0.3, LONLAT)


def run_argo():
    data = load_shared_dataset("argo2016_global.nc").set_coords([*LONLAT, "time"]).temp100
    blocks = np.unique(data.lon.values % 360 // 3 * 1000 + data.lat.values // 3, return_inverse=True)[1]
    for seed in range(3):
        is_held_out = (np.random.default_rng(seed).random(blocks.max() + 1) < 0.2)[blocks]
        limits, test = score_mask(f"Argo, a fifth of 3° blocks, seed {seed}", data, is_held_out, [*LONLAT, "time"])
        for name, (west, east, south, north) in ARGO_REGIONS.items():
            inside = test.where(
                (test.lon % 360 >= west) & (test.lon % 360 < east) & (test.lat > south) & (test.lat < north)
            )
            print(f"  {name}: coverage {compute_coverage(limits, inside):.3f} of {int(inside.count())}")


def run_stations():
    score_split("SIC97", *shared_data.sic97(), XY)
    score_split("PM10, days as slices", *shared_data.pm10(), XY)
    score_split("PM10, place and time", *shared_data.pm10(), [*XY, "time"])
    score_split("Colorado, with elevation", *shared_data.colorado(), LONLAT, linear="elevation")


def run_section():
    section, targets = build_section(), {"x": np.arange(10.0, 280, 20), "depth": np.arange(0.0, 500, 5)}
    estimates = section.ned.krige(["x", "depth"]).predict(targets), section.interp(targets)
    kriged, linear = (compute_rmse(estimate - compute_section(estimate.x, estimate.depth)) for estimate in estimates)
    print(f"section: RMSE {kriged:.3g}; interp {linear:.3g}")


def run_boreholes():
    ratios = []
    for seed in range(8):
        train, test, model = simulate_boreholes(seed)
        fitted, true = (train.ned.krige([*XY, "z"], dependence=m).predict(test) - test for m in (None, model))
        ratios.append(compute_rmse(fitted) / compute_rmse(true))
    print(f"boreholes: RMSE over the true model's {min(ratios):.3f} to {max(ratios):.3f}")


def run_glider():
    data, errors, neighbor_errors, covered = load_glider(), [], [], []
    for profile in range(1, int(data.profile.max())):
        test = data[data.profile == profile]
        limits = data[data.profile != profile].ned.krige(["precise_time", "depth"]).interval(test, kind="prediction")
        neighbors = (data[data.profile == profile + step].sortby("depth") for step in (-1, 1))
        neighbor_errors.append(np.mean([np.interp(test.depth, n.depth, n) for n in neighbors], axis=0) - test.values)
        errors.append((limits.estimate - test).values)
        covered.append(((limits.lower <= test) & (test <= limits.upper)).values)
    kriged, neighbor_mean = (compute_rmse(xr.DataArray(np.concatenate(e))) for e in (errors, neighbor_errors))
    print(
        f"glider: RMSE {kriged:.3g}; neighbors' mean {neighbor_mean:.3g}; coverage {np.concatenate(covered).mean():.3f}"
    )


def run_simulated():
    for site_count, seed_count in (15, 100), (50, 40), (300, 20), (2000, 6), (100_000, 1):
        coverages = []
        for seed in range(seed_count):
            x, y = np.random.default_rng(seed).random((2, site_count + max(2000 // seed_count, 200)))
            data = simulate_observations(x, y, seed=seed)
            fit, test = data[:site_count].ned.krige(XY), data[site_count:]
            kinds = ("prediction", test), ("pointwise", test.truth)
            coverages.append([compute_coverage(fit.interval(test, kind=kind), values) for kind, values in kinds])
        print(
            "{} simulated sites: coverage {:.3f}; of the field {:.3f}".format(site_count, *np.mean(coverages, axis=0))
        )


def run_validation():
    """Compare the default of `validate` with the error in real gaps."""
    wind = load_shared_dataset("jason3_wind.nc").set_coords([*LONLAT, "time"]).wind_speed
    passes = xr.DataArray(np.cumsum(np.diff(np.sign(np.diff(wind.lat, prepend=0)), prepend=0) != 0), dims=wind.dims)
    for on in LONLAT, [*LONLAT, "time"]:
        fit = wind.ned.krige(on)
        default, by_pass = fit.validate(), fit.validate(xned.Folds(by=passes))
        print(
            f"Jason-3 on {on}: {float(default.rmse):.3g} for {default.held_out}; passes {float(by_pass.rmse):.3g}",
            end="",
        )
        print(f", with coverage {float(by_pass.coverage):.3f}")
    image = load_shared_dataset("modis_lst.nc")
    clouded = image.simulated.where(image.simulated_is_training == 1)
    fit = clouded.ned.krige(LONLAT)
    default, cloud_errors = fit.validate(), (fit.predict() - image.simulated).where(clouded.isnull())
    print(f"MODIS: {float(default.rmse):.3g} for {default.held_out}; under the clouds {compute_rmse(cloud_errors):.3g}")


CASES = {name.removeprefix("run_"): function for name, function in list(globals().items()) if name.startswith("run_")}

if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        CASES[case]()
