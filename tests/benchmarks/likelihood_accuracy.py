"""Held-out scores of `fit_covariance` with a simple kriging predictor. Arguments select the cases by name."""

import sys
import time

import numpy as np
import pandas as pd
from scipy.stats import norm

from tests.covariance.reference import build_metric, build_table, predict_from_result, select_slice
from tests.shared_data import load_shared_dataset
from xned.covariance.likelihood import fit_covariance
from xned.covariance.local_scale import fit_local_scale
from xned.engine.covariance import FAMILIES
from xned.engine.metric import EARTH_RADIUS_KM, Metric, compute_unit_vectors

MAX_TARGET_COUNT = 4000


def convert_to_sphere(lon, lat, *other_axes):
    points = np.vstack([compute_unit_vectors(np.asarray(lon, float), np.asarray(lat, float)), *other_axes])
    return points, Metric(np.array([EARTH_RADIUS_KM] * 3 + [1.0] * len(other_axes)), True), None


def generate_cases():
    """Yield the name, the points, the metric, the plane, the values and the held-out mask of each case."""
    data = load_shared_dataset("sic97.csv")
    yield "sic97", np.array([data.x, data.y], float), build_metric(2), (0, 1), data.rainfall, data.split != "train"
    data = load_shared_dataset("rio_magnetic.csv")
    is_held_out = np.isin(data.line, pd.unique(data.line.values)[2::5])
    yield "rio", *convert_to_sphere(data.lon, data.lat), data.anomaly, is_held_out
    data = load_shared_dataset("north_american_rainfall.csv")
    is_held_out = np.random.default_rng(1).random(data.lon.size) < 0.3
    yield "rainfall", *convert_to_sphere(data.lon, data.lat), data.precip / 10, is_held_out
    data = load_shared_dataset("argo2016_global.nc")
    blocks = np.unique(data.lon.values % 360 // 3 * 1000 + data.lat.values // 3, return_inverse=True)[1]
    is_held_out = (np.random.default_rng(0).random(blocks.max() + 1) < 0.2)[blocks]
    days = (data.time - data.time.min()).values / np.timedelta64(1, "D")
    yield "argo", *convert_to_sphere(data.lon, data.lat, days), data.temp100, is_held_out
    data = load_shared_dataset("modis_lst.nc").transpose("lat", "lon")
    sphere = convert_to_sphere(*(axis.ravel() for axis in np.meshgrid(data.lon, data.lat)))
    yield "modis-simulated", *sphere, data.simulated, data.simulated_is_training == 0
    is_cloudy = data.satellite.isnull().values
    yield "modis-upside-down", *sphere, data.satellite, is_cloudy[::-1]
    yield "modis-left-to-right", *sphere, data.satellite, is_cloudy[:, ::-1]
    data = load_shared_dataset("de_pm10_2005.nc").pm10.transpose("station", "time")
    points = np.array(np.broadcast_arrays(data.x.values[:, None], data.y.values[:, None], np.arange(365.0)))
    is_held_out = np.repeat(np.arange(len(data)) % 5 == 0, 365)
    yield "pm10", points.reshape(3, -1), build_metric(3), (0, 1), data, is_held_out
    data = load_shared_dataset("seaglider_ragged.nc")
    hours = (data.precise_time - data.precise_time.min()).values / np.timedelta64(1, "h")
    profiles = np.repeat(np.arange(data.rowSize.size), data.rowSize.values.astype(int))
    yield "glider", np.array([hours, data.depth]), build_metric(2), None, data.temperature, profiles % 3 == 2


def format_scores(errors, deviations):
    z = errors / deviations
    crps = deviations * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - 1 / np.sqrt(np.pi))
    interval_score = deviations * (2 * 1.96 + 40 * np.maximum(np.abs(z) - 1.96, 0))
    return f"CRPS {crps.mean():.4g}, interval score {interval_score.mean():.4g}, coverage {np.mean(abs(z) < 1.96):.3f}"


def print_model(model):
    for component in model.components:
        name, scale = f"{FAMILIES[component.family]} {component.shape}", component.metric.scale[-1]
        print(f"  {name}: sill {component.sill:.3g}, range {component.range:.3g}, last scale {scale:.3g}")
    print(f"  nugget {model.nugget:.3g}, {model.components[0].anisotropy}")


def score_case(name, points, metric, plane, values, is_held_out):
    values, is_held_out = np.asarray(values, float).ravel(), np.asarray(is_held_out).ravel()
    is_valid = np.isfinite(values) & np.isfinite(points).all(axis=0)
    training, testing = np.flatnonzero(is_valid & ~is_held_out), np.flatnonzero(is_valid & is_held_out)
    testing = np.random.default_rng(0).permutation(testing)[:MAX_TARGET_COUNT]
    start = time.process_time()
    result = fit_covariance(build_table(points[:, training], values[training]), metric, plane=plane)
    model, fitted = select_slice(result.model), time.process_time()
    local_scale, scaled = fit_local_scale(result), time.process_time()
    estimates, variances = predict_from_result(result, points[:, training], values[training], points[:, testing])
    errors, deviations = estimates - values[testing], np.sqrt(variances)
    print(f"{name}: RMSE {np.sqrt(np.mean(errors**2)):.4g}; {len(training)} sites in {fitted - start:.2f} s of CPU")
    print_model(model)
    print("  constant scale:", format_scores(errors, deviations))
    if local_scale:
        deviations *= local_scale.compute_factors(points[:, testing])
        print(f"  local scale ({scaled - fitted:.2f} s):", format_scores(errors, deviations))


if __name__ == "__main__":
    for case in generate_cases():
        if case[0] in sys.argv[1:] or len(sys.argv) == 1:
            score_case(*case)
