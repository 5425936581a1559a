"""Reference kriging, and simulated fields with known values."""

import numpy as np
import xarray as xr
from scipy.spatial.distance import cdist

import xned
from tests.samples import make_stations
from tests.shared_data import load_shared_dataset

XY, LONLAT = ["x", "y"], ["lon", "lat"]
MODEL = xned.Dependence("exponential", sill=1, range=0.3, nugget=0.1)


def solve_reference_kriging(sites, values, targets, covariance, nugget, drift=None, target_drift=None):
    """Return the estimate of the field and its variance, from the system with Lagrange multipliers."""
    site_design = np.c_[np.ones(len(sites)), *([] if drift is None else [drift])]
    target_design = np.c_[np.ones(len(targets)), *([] if drift is None else [target_drift])]
    site_covariance = covariance(cdist(sites, sites)) + nugget * np.eye(len(sites))
    system = np.block([[site_covariance, site_design], [site_design.T, np.zeros((site_design.shape[1],) * 2)]])
    right_hand_side = np.r_[covariance(cdist(sites, targets)), target_design.T]
    solution = np.linalg.solve(system, right_hand_side)
    return values @ solution[: len(sites)], covariance(0.0) - np.sum(solution * right_hand_side, axis=0)


def simulate_field(x, y, length, seed=0, count=1500):
    """Simulate a field of variance 1 and correlation exp(-r / length), as a sum of random waves."""
    rng = np.random.default_rng(seed)
    frequencies = rng.standard_normal((2, count)) / np.abs(rng.standard_normal(count)) / length
    phases, blocks = rng.uniform(0, 2 * np.pi, count), np.array_split(np.c_[x, y], len(x) // 4096 + 1)
    return np.concatenate([np.cos(block @ frequencies + phases).sum(axis=1) for block in blocks]) * np.sqrt(2 / count)


def simulate_observations(x, y, length=0.2, noise=0.3, seed=0):
    """Simulate noisy observations, with the noise-free field as the coordinate `truth`."""
    truth = simulate_field(x, y, length, seed)
    return make_stations(
        truth + noise * np.random.default_rng(seed + 99).standard_normal(len(x)), x=x, y=y, truth=truth
    )


def make_tracks(line_count=9, points_per_line=600):
    x, y = np.meshgrid(np.linspace(0, 1, line_count), np.linspace(0, 1, points_per_line), indexing="ij")
    return x.ravel(), y.ravel()


def compute_coverage(band, values):
    return float(((band.lower <= values) & (values <= band.upper)).sum() / values.count())


def compute_section(x, depth):
    """Return a temperature with a wavy thermocline, for `x` in km and `depth` in m."""
    return 5 + 15 / (1 + np.exp((depth - 100 - 40 * np.sin(x / 60)) / 20))


def build_section():
    """Return 15 casts of 100 depths."""
    coords = {
        "x": ("x", np.arange(15) * 20.0, {"units": "km"}),
        "depth": ("depth", np.arange(100) * 5.0, {"units": "m"}),
    }
    noise = xr.DataArray(0.01 * np.random.default_rng(0).standard_normal((15, 100)), coords, list(coords))
    return noise + compute_section(noise.x, noise.depth).drop_attrs(deep=False)


def simulate_boreholes(seed):
    """Return 20 holes of 30 samples, 20 further holes, and their model, whose ranges are 600 m and 3 m."""
    rng = np.random.default_rng(seed)
    (x, y), z = np.repeat(1000 * rng.random((2, 40)), 30, axis=1), np.tile(np.arange(30.0), 40)
    scaled = np.c_[x / 600, y / 600, z / 3]
    factor = np.linalg.cholesky(np.exp(-cdist(scaled, scaled)) + 0.01 * np.eye(len(x)))
    coords = {name: ("station", values, {"units": "m"}) for name, values in zip("xyz", (x, y, z), strict=True)}
    data = xr.DataArray(factor @ rng.standard_normal(len(x)), coords, "station")
    model = xned.Dependence("exponential", sill=1, range={"x": 600, "y": 600, "z": 3}, nugget=0.01)
    return data[:600], data[600:], model


def load_glider():
    glider = load_shared_dataset("seaglider_ragged.nc").set_coords(["precise_time", "depth"])
    profiles = np.repeat(np.arange(glider.rowSize.size), glider.rowSize.astype(int))
    temperature = glider.temperature.assign_coords(profile=("obs", profiles))
    return temperature[(temperature + temperature.depth).notnull()]
