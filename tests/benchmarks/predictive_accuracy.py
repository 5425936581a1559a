"""Accuracy and calibration of kriging's predictive distributions. Pass the names of the cases to run; default all."""

import sys
import time
import tracemalloc

import numpy as np
import pandas as pd
import xarray as xr
from scipy import signal

import xned
from tests.kriging.dense import label_sites, simulate_field
from tests.shared_data import DATA_DIRECTORY

XY, LON_LAT = ["x", "y"], ["lon", "lat"]
LEVELS = (np.arange(100) + 0.5) / 100


def compute_rmse(errors):
    return float(np.sqrt(np.nanmean(np.square(errors))))


def compute_crps(fit, observed):
    errors = observed - fit.predict_quantile(observed, LEVELS)
    return float(2 * (errors * (errors["quantile"] - (errors < 0))).mean())


def describe_calibration(probabilities, outcomes):
    """The largest gap between probability and frequency in a tenth of at least 200 cases, and the Brier score."""
    frame = pd.DataFrame({"probability": np.concatenate(probabilities), "outcome": np.concatenate(outcomes)}).dropna()
    groups = frame.groupby((10 * frame.probability).clip(0, 9).astype(int))
    gaps = (groups.outcome.mean() - groups.probability.mean())[groups.size() >= 200]
    return f"gaps {gaps.round(2).to_list()}, Brier score {((frame.probability - frame.outcome) ** 2).mean():.4f}"


def load_colorado():
    return xr.load_dataset(DATA_DIRECTORY / "colorado_monthly.nc")


def measure_lognormal():
    is_covered, estimates, truths = [], [], []
    for seed in range(120):
        rng = np.random.default_rng(seed)
        points = rng.uniform(0, 100, (600, 2))
        data = label_sites(np.exp(1.2 * simulate_field(points, 25, rng)), points)
        band, truth = data[:200].ned.krige(XY).interval(data[200:], kind="prediction"), data[200:]
        is_high = band.estimate > band.estimate.quantile(0.8)
        is_covered.append(((band.lower <= truth) & (truth <= band.upper)).where(is_high).mean())
        estimates.append(band.estimate.mean())
        truths.append(truth.mean())
    print(
        f"coverage in the top fifth {np.mean(is_covered):.3f}; mean over truth {np.sum(estimates) / np.sum(truths):.3f}"
    )


def measure_meuse():
    frame = pd.read_csv(DATA_DIRECTORY / "meuse.csv")
    zinc, is_held_out = label_sites(frame.zinc.values, frame[XY].values, "zinc"), np.arange(len(frame)) % 4 == 0
    print(f"CRPS {compute_crps(zinc[~is_held_out].ned.krige(XY), zinc[is_held_out]):.1f}")


def measure_colorado_rain():
    rain, folds = load_colorado().ppt.isel(time=slice(-600, None, 7)).T, np.arange(376) % 5
    thresholds, parts = [0, 0.5, 1, 3, 6, 10], []
    for fold in range(5):
        fit = rain[:, folds != fold].ned.krige(LON_LAT)
        parts.append(fit.predict_probability(rain[:, folds == fold], above=thresholds))
    probabilities = xr.concat(parts, "station").sel(station=rain.station).where(rain.notnull())
    for threshold in thresholds:
        calibration = describe_calibration(probabilities.sel(threshold=threshold).values, (rain > threshold).values)
        print(f"above {threshold} cm: {calibration}")
    band = fit.interval(fit.grid(shape=30))
    print(f"least estimate {float(band.estimate.min()):.2g}, least limit {float(band.lower.min()):.2g}")


def measure_storms():
    for dry_fraction in 0.3, 0.72:
        probabilities, outcomes, ratios = [], [], []
        for seed in range(24):
            rng = np.random.default_rng(seed)
            points = rng.uniform(0, 100, (700, 2))
            latent = simulate_field(points, 25, rng) + rng.normal(0, 0.2, 700)
            rain = label_sites(np.maximum(latent - np.quantile(latent, dry_fraction), 0) ** 2, points, "rain")
            fit, plain, truth = rain[:200].ned.krige(XY), rain[:200].ned.krige(XY, transform=None), rain[200:]
            probabilities.append(fit.predict_probability(truth, above=0).values)
            outcomes.append(truth.values > 0)
            estimate = fit.predict(truth)
            ratios.append(
                [
                    estimate.mean() / truth.mean(),
                    compute_rmse(estimate - truth) / compute_rmse(plain.predict(truth) - truth),
                ]
            )
        mean_ratio, error_ratio = np.mean(ratios, axis=0)
        print(f"{dry_fraction:.0%} dry: {describe_calibration(probabilities, outcomes)}")
        print(f"  mean over truth {mean_ratio:.3f}; RMSE over that without a transform {error_ratio:.3f}")


def measure_network_change():
    july = load_colorado().tmin.isel(time=slice(6, None, 12))
    constant = july.mean("time") + 0 * july
    for climatology in None, "time":
        means = (
            constant.ned.krige(LON_LAT, climatology=climatology)
            .predict(lon=np.linspace(-109, -102, 20), lat=np.linspace(37, 41, 12))
            .mean(LON_LAT)
        )
        change = means.sel(time=slice("1968", None)).mean() - means.sel(time=slice("1924")).mean()
        print(f"climatology={climatology!r}: spurious change {float(change):.3f} K")


def measure_block_means():
    is_covered, ratios = [], []
    grid = np.stack(np.meshgrid(*[np.linspace(2, 98, 20)] * 2), axis=-1).reshape(-1, 2)
    targets = label_sites(2 * (grid[:, 0] > 50) + (grid[:, 1] > 50), grid, "quadrant")
    for seed in range(100):
        rng = np.random.default_rng(seed)
        points = rng.uniform(0, 100, (100, 2))
        field = simulate_field(np.vstack([points, grid]), 25, rng)
        fit = label_sites(field[:100] + rng.normal(0, 0.3, 100), points).ned.krige(XY)
        block, truth = fit.predict_block_mean(targets, targets), targets.copy(data=field[100:]).groupby(targets).mean()
        is_covered.append((block.lower <= truth) & (truth <= block.upper))
        if seed < 5:
            ratios.append(
                fit.simulate_fields(targets, n=1000).groupby(targets).mean().std("realization") / block.stderr
            )
    print(
        f"coverage {np.mean(is_covered):.3f}; simulated over stated error {np.min(ratios):.3f} to {np.max(ratios):.3f}"
    )


def measure_unequal_errors():
    ratios = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        points = rng.uniform(0, 100, (600, 2))
        field = label_sites(simulate_field(points, 25, rng), points)
        errors = field[:200].copy(data=np.where(np.arange(200) % 3, 0.05, 3.0))
        noisy, clean = field[:200] + errors * rng.normal(size=200), field[:200] + rng.normal(0, 0.1, 200)
        spoiled = clean + 10 * (np.arange(200) % 20 == 0) * rng.choice([-1, 1], 200)
        fits = [noisy.ned.krige(XY, measurement_error=errors), noisy.ned.krige(XY)]
        fits += [data.ned.krige(XY, robust=robust) for data in (spoiled, clean) for robust in (True, False)]
        rmse = [compute_rmse(fit.predict(field[200:]) - field[200:]) for fit in fits]
        ratios.append([rmse[0] / rmse[1], *np.divide(rmse[2:5], rmse[5])])
    known, robust, plain, robust_clean = np.mean(ratios, axis=0)
    print(f"RMSE with measurement_error over that without {known:.2f}")
    print(
        f"over the clean RMSE: 5% outliers {plain:.2f}, with robust {robust:.2f}; clean and robust {robust_clean:.3f}"
    )


def measure_season():
    errors = []
    for seed in range(12):
        rng, days = np.random.default_rng(seed), np.arange(3650)
        cycle = 10 * np.sin(2 * np.pi * days / 365.25)
        values = cycle + signal.lfilter([1], [1, -0.8], rng.normal(size=len(days)))
        series = xr.DataArray(values, {"time": pd.date_range("2000-01-01", periods=len(days))})
        is_gap = np.abs(days - rng.integers(500, 3000) - 0.5) < 100
        estimate = series.where(~is_gap).ned.krige("time").predict()
        errors.append([(estimate - values).values[is_gap], (cycle - values)[is_gap]])
    print(
        f"RMSE over the true cycle's {compute_rmse([e[0] for e in errors]) / compute_rmse([e[1] for e in errors]):.3f}"
    )


def regress_on_reporting_stations(values, station, gap_times):
    """The practitioners' method: least squares on the best correlated stations that report. Returns a list by count."""
    frame, estimates = pd.DataFrame(values.T), np.full((4, len(gap_times)), np.nan)
    ranking = frame.corrwith(frame[station]).where(frame[frame[station].notna()].count() >= 60).drop(station)
    ranking = ranking.dropna().sort_values(ascending=False).index.to_numpy()
    for index, time_index in enumerate(gap_times):
        reporting = ranking[~np.isnan(values[ranking, time_index])]
        for row, count in enumerate([1, 3, 5, 8]):
            for used_count in range(count, 0, -1):
                design = np.vstack([np.ones(values.shape[1]), values[reporting[:used_count]]]).T
                if (is_complete := ~np.isnan(design.sum(axis=1) + values[station])).sum() >= 6 * used_count:
                    coefficients = np.linalg.lstsq(design[is_complete], values[station, is_complete])[0]
                    estimates[row, index] = design[time_index] @ coefficients
                    break
    return estimates


def compare_outage_filling(data, on, outage_length, station_count):
    rng, truth = np.random.default_rng(0), data.transpose("station", "time").astype(float)
    stations = rng.choice(np.flatnonzero(truth.count("time") > 0.8 * truth.sizes["time"]), station_count, replace=False)
    hidden = truth.copy()
    for station, start in zip(
        stations, rng.integers(0, truth.sizes["time"] - outage_length, station_count), strict=True
    ):
        hidden[station, start : start + outage_length] = np.nan
    is_hidden, filled = (hidden.isnull() & truth.notnull()).values, xned.fill_gaps(hidden, on, confidence=0.95)
    baselines = []
    for is_deseasonalized in False, truth.time.dt.year.max() > truth.time.dt.year.min():
        normals = hidden.groupby("time.month").mean().sel(month=hidden.time.dt.month).transpose(*hidden.dims)
        offsets = normals.values if is_deseasonalized else 0.0
        anomalies, expected = hidden.values - offsets, truth.values - offsets
        errors = [
            regress_on_reporting_stations(anomalies, s, np.flatnonzero(is_hidden[s])) - expected[s, is_hidden[s]]
            for s in stations
        ]
        baselines += [compute_rmse(row) for row in np.hstack(errors)]
    rmse = compute_rmse((filled.estimate - truth).values[is_hidden])
    coverage = ((filled.lower <= truth) & (truth <= filled.upper)).values[is_hidden].mean()
    print(
        f"{data.name}: RMSE {rmse:.3f}, {rmse / min(baselines):.2f} of the best regression's; coverage {coverage:.3f}"
    )


def measure_outages():
    colorado = load_colorado().isel(time=slice(-240, None))
    compare_outage_filling(colorado.tmax, [*LON_LAT, "time"], 36, 50)
    compare_outage_filling(colorado.ppt, [*LON_LAT, "time"], 36, 50)
    compare_outage_filling(xr.load_dataset(DATA_DIRECTORY / "de_pm10_2005.nc").pm10, [*LON_LAT, "time"], 60, 25)


def measure_simulation_cost():
    rng, axis = np.random.default_rng(0), np.linspace(0, 100, 200)
    points = rng.uniform(0, 100, (500, 2))
    data = label_sites(simulate_field(points, 25, rng), points)
    fit = data.ned.krige(XY, dependence=xned.Dependence("exponential", sill=1, range=25))
    fit.simulate_fields(x=axis[:60], y=axis[:60])
    start = time.process_time()
    fit.simulate_fields(x=axis, y=axis, n=100)
    print(f"xned: {time.process_time() - start:.1f} s of CPU")
    tracemalloc.start()
    size = fit.simulate_fields(x=axis, y=axis, n=100).nbytes
    print(f"peak memory over the output {tracemalloc.get_traced_memory()[1] / size:.2f}")
    tracemalloc.stop()
    import gstools

    generator = gstools.CondSRF(gstools.krige.Ordinary(gstools.Exponential(2, len_scale=25), points.T, data.values))
    generator.set_pos([axis, axis], "structured")
    times = []
    for seed in range(3):
        start = time.process_time()
        generator(seed=seed)  # later calls reuse the stored kriging
        times.append(time.process_time() - start)
    print(f"GSTools: {times[0] + 99 * min(times[1:]):.0f} s of CPU, extrapolated from 3 fields")


CASES = {name.removeprefix("measure_"): case for name, case in globals().items() if name.startswith("measure_")}

if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        start = time.process_time()
        print(f"== {name}")
        CASES[name]()
        print(f"({time.process_time() - start:.0f} s)")
