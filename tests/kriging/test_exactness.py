import numpy as np
import pytest
import xarray as xr

import xned
from tests.diagnostics.fields import CORRELATIONS
from tests.kriging.fields import LONLAT, MODEL, XY, make_tracks, solve_reference_kriging
from tests.samples import assert_same, make_point_targets, make_scattered_field, make_stations

DATA, TARGETS = make_scattered_field(150), make_scattered_field(45, seed=1)


def get_xy(data):
    return np.c_[data.x, data.y]


def compute_exponential_covariance(r):
    return np.exp(-r / 0.3)


def assert_matches_reference(fit, expected, nugget, targets=TARGETS, **indexers):
    estimate, variance = expected
    assert_same(fit.predict(targets).isel(indexers), estimate, 1e-8)
    assert_same(fit.interval(targets).stderr.isel(indexers) ** 2, variance, 1e-8)
    band = fit.interval(targets, kind="prediction").isel(indexers)
    assert_same(band.upper, estimate + 1.959963985 * np.sqrt(variance + nugget), 1e-8)


@pytest.mark.parametrize(("family", "nugget"), [*((name, 0.1) for name in CORRELATIONS), ("exponential", 0)])
def test_covariance_families_match_reference(family, nugget):
    fit = DATA.ned.krige(XY, neighbors=150, dependence=xned.Dependence(family, sill=2, range=0.3, nugget=nugget))
    expected = solve_reference_kriging(
        get_xy(DATA), DATA.values, get_xy(TARGETS), lambda r: 2 * CORRELATIONS[family](r / 0.3), nugget
    )
    assert_matches_reference(fit, expected, nugget)


def test_external_drift_matches_reference():
    data, targets = (array.assign_coords(bowl=array.x**2 + 1e3) for array in (DATA, TARGETS))
    fit = data.ned.krige(XY, neighbors=999, dependence=MODEL, linear=["height", "bowl"])
    drifts = (np.c_[array.height, array.x**2] for array in (data, targets))
    assert_matches_reference(
        fit,
        solve_reference_kriging(
            get_xy(data), data.values, get_xy(targets), compute_exponential_covariance, 0.1, *drifts
        ),
        0.1,
        targets,
    )


def test_anisotropy_matches_reference():
    model = xned.Dependence("exponential", sill=1, range=0.3, nugget=0.1, anisotropy=(0.25, 30))
    transform = np.array([[0.5, 4 * 0.75**0.5], [0.75**0.5, -4 * 0.5]])
    expected = solve_reference_kriging(
        get_xy(DATA) @ transform, DATA.values, get_xy(TARGETS) @ transform, compute_exponential_covariance, 0.1
    )
    assert_matches_reference(DATA.ned.krige(XY, neighbors=150, dependence=model), expected, 0.1)


def test_chords_on_the_sphere():
    def to_cartesian(data):
        lon, lat = np.radians([data.lon, data.lat])
        return 6371.0088 * np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]

    model = xned.Dependence("exponential", sill=1, range="400 km", nugget=0.1)
    expected = solve_reference_kriging(
        to_cartesian(DATA), DATA.values, to_cartesian(TARGETS), lambda r: np.exp(-r / 400), 0.1
    )
    assert_matches_reference(DATA.ned.krige(LONLAT, neighbors=150, dependence=model), expected, 0.1)


@pytest.mark.parametrize("gaps", [0, 0.3])
@pytest.mark.parametrize("repeats", [1, 2, 20])
def test_per_slice_gaps_repeats_and_models(gaps, repeats):
    data = make_scattered_field(20 * repeats, 3, gaps)
    data = data.assign_coords({name: ("station", np.tile(data[name][:20], repeats)) for name in XY})
    sills = xr.DataArray([1.0, 2, 5], dims="time")
    fit = data.ned.krige(XY, dependence=xned.Dependence("exponential", sill=sills, range=0.3, nugget=0.1))
    for time, sill in enumerate(sills.values):
        valid_slice = data.isel(time=time).dropna("station")
        expected = solve_reference_kriging(
            get_xy(valid_slice),
            valid_slice.values,
            get_xy(TARGETS),
            lambda r, sill=sill: sill * compute_exponential_covariance(r),
            0.1,
        )
        assert_matches_reference(fit, expected, 0.1, time=time)


def test_validation_leaves_out_sites_and_folds():
    data = make_scattered_field(30)
    fit = data.ned.krige(XY, dependence=MODEL)
    for labels, folds in (np.arange(30), None), (data.x.values > 0.5, xned.Folds(by=(data.x > 0.5).rename("half"))):
        others = labels[:, None] != labels
        actual = [
            solve_reference_kriging(
                get_xy(data[o]), data.values[o], get_xy(data)[[i]], compute_exponential_covariance, 0.1
            )[0][0]
            for i, o in enumerate(others)
        ]
        assert_same(fit.validate(folds).rmse, np.sqrt(np.mean((actual - data.values) ** 2)))


def test_local_neighborhood_approximates_global_kriging():
    data = make_scattered_field(800)
    band = data.ned.krige(XY, dependence=MODEL).interval(TARGETS)
    estimate, variance = solve_reference_kriging(
        get_xy(data), data.values, get_xy(TARGETS), compute_exponential_covariance, 0.1
    )
    assert np.abs(band.estimate - estimate).max() < 0.15 * np.sqrt(variance.min())
    assert (band.stderr**2 / variance).min() > 1 - 1e-9 and (band.stderr**2 / variance).max() < 1.02


@pytest.mark.parametrize("layout", ["scatter", "lattice"])
@pytest.mark.parametrize("neighbors", [8, 32])
def test_predict_is_continuous_when_neighbor_set_changes(layout, neighbors):
    """At a discontinuity the largest step does not shrink with the spacing of the targets."""
    x, y = {"scatter": get_xy(make_scattered_field(600)).T, "lattice": make_tracks(25, 25)}[layout]
    data = make_stations(np.random.default_rng(0).normal(size=len(x)), x=x, y=y)
    fit = data.ned.krige(XY, neighbors=neighbors, dependence=xned.Dependence("matern", sill=1, range=0.1, nugget=1))

    def compute_max_step(count):
        along = np.linspace(0.2, 0.6, count)
        return np.abs(np.diff(fit.predict(make_point_targets(x=along, y=0.13 + 0.7 * along)))).max()

    assert compute_max_step(40_000) < 0.4 * compute_max_step(8_000)


def test_steps_across_dense_tracks_are_small_beside_the_noise():
    x, y = make_tracks()
    data, along = make_stations(np.random.default_rng(0).normal(size=len(x)), x=x, y=y), np.linspace(0.2, 0.6, 40_000)
    fit = data.ned.krige(XY, dependence=xned.Dependence("matern", sill=1, range=0.1, nugget=1))
    assert np.abs(np.diff(fit.predict(make_point_targets(x=along, y=0.13 + 0.7 * along)))).max() < 0.04


def test_neighbours_come_from_the_tracks_on_both_sides():
    x, y = make_tracks()
    fit = make_stations(x, x=x, y=y).ned.krige(XY, dependence=xned.Dependence("exponential", sill=1, range=5))
    between = np.linspace(0.385, 0.49, 12)
    assert np.abs(fit.predict(x=between, y=0.5) - between).max() < 0.1 / 8
