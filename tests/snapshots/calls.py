"""One small instance of every public call. ``python -m tests.snapshots.calls [prefix ...]`` stores their results."""

import functools
import json
import sys
import warnings
from pathlib import Path

import numpy as np
import xarray as xr

import xned

SNAPSHOT_PATH = Path(__file__).with_name("results.json")
MAX_STORED_VALUES = 6  # of each variable
INTERVAL_KINDS = "pointwise", "simultaneous", "prediction"


@functools.cache
def make_field():
    """A trend and exponential errors at 200 sites, in two slices with different gaps."""
    rng = np.random.default_rng(0)
    x, y, height = rng.random((3, 200))
    covariance = 0.09 * np.exp(-np.hypot(x - x[:, None], y - y[:, None]) / 0.08) + 0.01 * np.eye(200)
    values = (np.sin(4 * x) + y + height)[:, None] + np.linalg.cholesky(covariance) @ rng.normal(size=(200, 2))
    values[rng.random(values.shape) < 0.05] = np.nan
    coords = {"x": x, "y": y, "lon": 10 + 8 * x, "lat": 45 + 5 * y, "soil": height}
    return xr.DataArray(values, {name: ("site", c) for name, c in coords.items()}, ("site", "run"), name="anomaly")


@functools.cache
def make_series():
    noise = np.convolve(np.random.default_rng(1).normal(0, 0.1, 305), np.ones(6), "valid")
    return xr.DataArray(np.sin(np.arange(300) / 50) + noise, {"t": np.arange(300.0)}, name="anomaly")


@functools.cache
def make_curves():
    rng, argument = np.random.default_rng(2), np.linspace(0, 1, 20)
    a, b, noise = rng.normal(size=(3, 120, 1))
    curves = xr.DataArray(a * np.sin(3 * argument) + b * argument, {"s": argument}, ("case", "s"))
    return xr.DataArray((np.tanh(a) + b + 0.1 * noise)[:, 0], dims="case"), curves


def make_targets():
    x, y = np.array([[0.2, 0.5, 0.8], [0.3, 0.6, 0.4]])
    coords = {"x": x, "y": y, "lon": 10 + 8 * x, "lat": 45 + 5 * y, "soil": np.array([0.4, 0.5, 0.6])}
    return xr.Dataset(coords={name: ("point", column) for name, column in coords.items()})


def make_model(length=0.08, **options):
    return xned.Dependence("exponential", sill=0.09, range=length, nugget=0.01, **options)


def describe_model(model):
    return {"sill": model.sill, "nugget": model.nugget, "range": model.range}


def describe_fit(fit, targets):
    results = {kind: fit.interval(targets, kind=kind) for kind in INTERVAL_KINDS}
    validation = fit.validate()[["rmse", "mae", "bias", "coverage", "count"]]
    return results | {"predict": fit.predict(targets), "residuals": fit.residuals, "validate": validation}


def run_regress(on=("x", "y"), **options):
    fit = make_field().ned.regress(list(on), **options)
    return describe_fit(fit, make_targets()) | {"gradient": fit.gradient(make_targets())}


def run_krige(on=("x", "y"), **options):
    return describe_fit(make_field().ned.krige(list(on), **options), make_targets())


def run_regress_curves(**options):
    responses, curves = make_curves()
    fit = responses.ned.regress_curves(curves, "s", **options)
    return describe_fit(fit, 0.9 * curves[:3]) | {"distances": fit.distances(0.9 * curves[:3])}


def run_regress_sparse():
    rng = np.random.default_rng(3)
    predictors = xr.DataArray(rng.normal(size=(120, 15)), dims=("case", "gene"))
    responses = np.tanh(predictors[:, 3] - predictors[:, 7]) + 0.1 * rng.normal(size=120)
    fit = responses.ned.regress_sparse(predictors, "gene", dependence="independent")
    return describe_fit(fit, 0.5 * predictors[:3]) | {"selected": fit.selected}


def run_fit_bernstein():
    fit = make_field().ned.regress(["x", "y"], bandwidth=0.3)
    return fit.bernstein(make_targets(), xned.NED.gaussian(make_model()))[["estimate", "radius"]]


def run_curve_asymptotics():
    responses, curves = make_curves()
    options = {"metric": xned.L2(), "local": "distance", "neighbors": 30, "dependence": "independent"}
    return responses.ned.regress_curves(curves, "s", **options).asymptotics(curves[:3])


def run_sensitivity():
    def make_assumptions(length):
        return xned.NED.finite_range(length, std=1, bound=3)

    return xned.sensitivity(make_series(), "t", make_assumptions, [1.5, 6.5]).radius


SPHERE = "lon", "lat"
CALLS = {
    "regress_given": lambda: run_regress(bandwidth=0.3, dependence=make_model(anisotropy=(0.5, 30))),
    "regress_given_sphere": lambda: run_regress(SPHERE, neighbors=40, dependence=make_model("50 km"), linear="soil"),
    "regress_default": run_regress,
    "regress_loo": lambda: run_regress(select="loo", dependence="independent"),
    "regress_robust": lambda: run_regress(bandwidth=0.3, robust="huber"),
    "regress_series": lambda: describe_fit(make_series().ned.regress("t"), {"t": [50, 150, 250]}),
    "regress_grid": lambda: make_field().ned.regress(["x", "y"], bandwidth=0.3).grid(shape=3, region=(0.2, 0.8) * 2),
    "regress_bernstein": run_fit_bernstein,
    "krige_given": lambda: run_krige(dependence=make_model(anisotropy=(0.5, 30)), linear="soil"),
    "krige_default": lambda: run_krige(SPHERE),
    "curves_default": run_regress_curves,
    "curves_given": lambda: run_regress_curves(metric=xned.L2(), local="constant", neighbors=20),
    "curves_asymptotics": run_curve_asymptotics,
    "small_ball": lambda: make_curves()[1].ned.small_ball("s", radii=[0.3, 0.6]),
    "sparse": run_regress_sparse,
    "variogram": lambda: make_field().ned.variogram(["x", "y"], bins=3, cutoff=0.3),
    "dependence": lambda: describe_model(make_series().ned.dependence("t")),
    "covariance": lambda: make_model().covariance([0, 0.05, 0.2]),
    "mean": lambda: make_field().ned.mean(["x", "y"]),
    "mean_conley": lambda: make_field().ned.mean(["x", "y"], cutoff=0.2),
    "estimate_trend": lambda: make_series().ned.estimate_trend("t"),
    "estimate_coefficients": lambda: make_field().ned.estimate_coefficients(["x", "y"], linear="soil"),
    "estimate_correlation": lambda: make_series().ned.estimate_correlation(make_series() ** 2, "t"),
    "compare_means": lambda: make_series().ned.compare_means(make_series() ** 2, "t"),
    "fill_gaps": lambda: make_series().where(make_series().t % 3 != 1).ned.fill_gaps("t"),
    "moran": lambda: make_field().ned.moran(["x", "y"], permutations=0),
    "memory": lambda: make_series().ned.memory("t"),
    "geometry": lambda: make_field().ned.geometry(["x", "y"]),
    "bernstein": lambda: make_series().ned.bernstein("t", xned.NED.finite_range(6.5, std=1, bound=3)).radius,
    "sensitivity": run_sensitivity,
    "theorem": lambda: xned.Theorem(xned.NED.independent(bound=1), n=10_000, min_distance=1, sides=9999).radius(0.95),
}


def flatten_result(result, prefix=""):
    """Map the path of each numeric variable in `result` to its first values."""
    if isinstance(result, dict | xr.Dataset):
        mappings = [flatten_result(value, f"{prefix}{name}.") for name, value in result.items()]
        return {path: values for mapping in mappings for path, values in mapping.items()}
    values = np.asarray(result).ravel()[:MAX_STORED_VALUES]
    return {prefix.rstrip("."): [float(f"{v:.12g}") for v in values]} if values.dtype.kind in "biuf" else {}


def run_call(name):
    with warnings.catch_warnings(action="ignore", category=xned.XnedWarning):
        return flatten_result(CALLS[name]())


def load_snapshots():
    return json.loads(SNAPSHOT_PATH.read_text(encoding="utf-8"))


def store_snapshots(prefixes):
    snapshots = load_snapshots() if prefixes else {}
    snapshots |= {name: run_call(name) for name in CALLS if name.startswith(prefixes or "")}
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(snapshots[name])}" for name in CALLS)
    SNAPSHOT_PATH.write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


if __name__ == "__main__":
    store_snapshots(tuple(sys.argv[1:]))
