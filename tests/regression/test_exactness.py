"""Agreement with weighted least squares."""

import numpy as np
import pytest

import xned
from tests import reference
from tests.samples import assert_same, make_point_targets, make_scattered_field, make_stations

DATA = make_scattered_field(500, slices=2, gaps=0.15)
TARGETS = make_scattered_field(25, seed=1)
SPACES = {"plane": (["x", "y"], 0.3, 0.3), "sphere": (["lon", "lat"], "400 km", 400)}


def stack_columns(data, names):
    return np.stack([data[name].values for name in names], axis=1)


def assert_matches_reference(actual, expected):
    comparable = np.isfinite(expected)
    assert comparable.mean() > 0.7
    assert_same(np.asarray(actual)[comparable], expected[comparable])


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("degree", range(4))
@pytest.mark.parametrize("kernel", reference.PROFILES)
@pytest.mark.parametrize("window", ["bandwidth", "neighbors"])
def test_estimate_matches_least_squares(space, degree, kernel, window):
    on, option, magnitude = SPACES[space]
    if window == "neighbors":
        option = magnitude = 70
    actual = DATA.ned.regress(on, degree=degree, kernel=kernel, **{window: option}).predict(TARGETS)
    for time in range(2):
        expected = reference.fit_least_squares(
            stack_columns(DATA, on), DATA.values[:, time], stack_columns(TARGETS, on), degree=degree, kernel=kernel,
            geometry=getattr(reference, space), **{window: magnitude},
        )  # fmt: skip
        assert_matches_reference(actual.isel(time=time), expected[:, 0])


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("degree", [1, 2])
def test_weighted_fit_with_covariates_matches_least_squares(space, degree):
    on, data = SPACES[space][0], DATA.isel(time=0)
    weights = data.copy(data=np.random.default_rng(0).choice([0, np.nan, 0.5, 1, 2, 7], 500))
    fit = data.ned.regress(on, degree=degree, neighbors=80, weights=weights, linear="height")
    expected = reference.fit_least_squares(
        stack_columns(data, on), data.values, stack_columns(TARGETS, on), degree=degree, neighbors=80,
        weights=weights.values,
        geometry=getattr(reference, space), covariates=stack_columns(data, ["height"]),
        target_covariates=stack_columns(TARGETS, ["height"]),
    )  # fmt: skip
    slopes = fit.gradient(TARGETS).to_dataarray()[::2]  # each is followed by its standard error
    assert_matches_reference(np.c_[fit.predict(TARGETS), slopes.T], expected)


@pytest.mark.parametrize(("dimensions", "degree"), [(1, 3), (3, 2), (5, 1)])
def test_estimate_matches_least_squares_in_any_dimension(dimensions, degree):
    rng = np.random.default_rng(0)
    sites, values, targets = rng.random((600, dimensions)), rng.normal(size=600), rng.random((20, dimensions))
    names = list("abcde"[:dimensions])
    fit = make_stations(values, **dict(zip(names, sites.T, strict=True))).ned.regress(
        names, degree=degree, neighbors=150
    )
    expected = reference.fit_least_squares(sites, values, targets, degree=degree, neighbors=150)
    assert_matches_reference(
        fit.predict(make_point_targets(**dict(zip(names, targets.T, strict=True)))), expected[:, 0]
    )


def test_estimate_matches_least_squares_at_poles_and_antimeridian():
    rng = np.random.default_rng(0)
    sites = np.c_[rng.uniform(20, 380, 800), np.degrees(np.arcsin(rng.uniform(-1, 1, 800)))]
    values, targets = rng.normal(size=800), np.array([[0, 90], [77, 90], [5, -90], [180, 0], [-180, 0], [359, 89.9]])
    for window, option, magnitude in ("bandwidth", "3000 km", 3000), ("neighbors", 790, 790):
        fit = make_stations(values, lon=sites[:, 0], lat=sites[:, 1]).ned.regress(["lat", "lon"], **{window: option})
        expected = reference.fit_least_squares(sites, values, targets, geometry=reference.sphere, **{window: magnitude})
        assert_matches_reference(fit.predict(make_point_targets(lon=targets[:, 0], lat=targets[:, 1])), expected[:, 0])


def test_space_time_fit_matches_least_squares():
    data, days = DATA.isel(time=0, drop=True), np.random.default_rng(0).integers(0, 30, 500)
    data = data.assign_coords(time=("station", np.datetime64("2020-01-01") + days))
    fit = data.ned.regress(["time", "lon", "lat"], bandwidth={("lon", "lat"): "500 km", "time": "10 days"})

    def compute_offsets(sites, target):
        offsets, distance = reference.sphere(sites[:, :2], target[:2])
        lag = (sites[:, 2] - target[2]) / 10
        return np.c_[offsets / 500, lag], np.hypot(distance / 500, lag)

    sites, targets = np.c_[data.lon, data.lat, days], np.c_[TARGETS.lon, TARGETS.lat, np.full(25, 14)]
    expected = reference.fit_least_squares(sites, data.values, targets, bandwidth=1, geometry=compute_offsets)
    assert_matches_reference(fit.predict(TARGETS, time="2020-01-15"), expected[:, 0])


def test_duplicate_sites_count_as_separate_neighbors():
    rng = np.random.default_rng(0)
    sites, values = rng.random((60, 2))[rng.integers(60, size=3000)], rng.normal(size=3000)
    values[::7], weights = np.nan, rng.random(3000)
    data = make_stations(values, x=sites[:, 0], y=sites[:, 1], weight=weights)
    actual = data.ned.regress(["x", "y"], neighbors=900, weights="weight").predict(TARGETS)
    expected = reference.fit_least_squares(sites, values, stack_columns(TARGETS, "xy"), neighbors=900, weights=weights)
    assert_matches_reference(actual, expected[:, 0])


@pytest.mark.parametrize(
    ("kernel", "weight"),
    [
        (xned.Kernel("epanechnikov", product=True), lambda u, v: (1 - u**2).clip(0) * (1 - v**2).clip(0)),
        (xned.Kernel("uniform", product=True), lambda u, v: 1.0 * ((abs(u) <= 1) & (abs(v) <= 1))),
        (
            xned.Kernel("epanechnikov", order=4, product=True),
            lambda u, v: (1 - u**2).clip(0) * (3 - 7 * u**2) * (1 - v**2).clip(0) * (3 - 7 * v**2),
        ),
        (xned.Kernel("epanechnikov", order=4), lambda u, v: (1 - u**2 - v**2).clip(0) * (1 - 2 * (u**2 + v**2))),
    ],
)
def test_product_and_higher_order_kernels_match_formulas(kernel, weight):
    data = make_scattered_field(2000)
    actual = data.ned.regress(["x", "y"], degree=0, kernel=kernel, bandwidth={"x": 0.3, "y": 0.2}).predict(TARGETS)
    weights = weight(
        (data.x.values - TARGETS.x.values[:, None]) / 0.3, (data.y.values - TARGETS.y.values[:, None]) / 0.2
    )
    assert_same(actual, weights @ data.values / weights.sum(axis=1))


@pytest.mark.parametrize("name", ["uniform", "tricube", "gaussian"])
def test_sixth_order_kernel_is_unbiased_for_quintic(name):
    x = (np.arange(-6000, 6000) + 0.5) / 1000
    fit = make_stations((1 + x) ** 5, x=x).ned.regress("x", degree=0, kernel=xned.Kernel(name, order=6), bandwidth=1)
    assert_same(fit.predict(x=0), 1, 1e-4)


def test_residuals_equal_values_minus_estimates():
    fit = DATA.ned.regress(["x", "y"], neighbors=30)
    assert fit.residuals.dims == DATA.dims
    assert_same(fit.residuals, DATA - fit.predict())
