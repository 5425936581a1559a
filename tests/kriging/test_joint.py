"""`simulate_fields` and `predict_block_mean`, against dense formulas and against each other."""

import numpy as np
import pytest
import xarray as xr

import xned
from tests.kriging.dense import compute_posterior, label_sites, simulate_field
from xned.covariance import conditional

RNG = np.random.default_rng(1)
POINTS, TARGET_POINTS, ON = RNG.uniform(0, 100, (60, 2)), RNG.uniform(0, 100, (90, 2)), ["x", "y"]
DATA = label_sites(simulate_field(POINTS, 25, RNG, 2), POINTS, "level", units="m")
DATA[1, :20] = np.nan
TARGETS = label_sites(np.zeros(90), TARGET_POINTS).assign_coords(
    side=("site", np.where(TARGET_POINTS[:, 0] < 40, "w", "e"))
)
MODEL = xned.Dependence("exponential", sill=1, range=25, nugget=0.1)
FIT = DATA.ned.krige(ON, dependence=MODEL)


def compute_expected(run):
    is_valid = DATA[run].notnull().values
    return compute_posterior(POINTS[is_valid], DATA[run].values[is_valid], TARGET_POINTS, 25, 0.1)


@pytest.mark.parametrize("noise", [False, True])
def test_fields_have_posterior_mean_and_covariance(noise):
    fields = FIT.simulate_fields(TARGETS, n=6000, noise=noise)
    assert fields.dims == ("realization", "run", "site") and fields.units == "m"
    for run in range(2):
        mean, covariance = compute_expected(run)
        np.testing.assert_allclose(fields[:, run].mean("realization"), mean, atol=0.05)
        np.testing.assert_allclose(np.cov(fields[:, run].T), covariance + 0.1 * noise * np.eye(90), atol=0.06)


def test_seed_gives_same_fields_under_any_chunking():
    options = {"x": np.arange(0, 100, 10), "y": [20, 50, 70], "n": 3}
    lazy = DATA.chunk(run=1, site=25).ned.krige(ON, dependence=MODEL).simulate_fields(**options, chunks={"x": 4})
    assert lazy.chunksizes["x"] == (4, 4, 2)
    xr.testing.assert_allclose(lazy, FIT.simulate_fields(**options))
    assert (FIT.simulate_fields(**options, seed=1) != lazy).all()


def test_block_mean_matches_dense_formula():
    weights = TARGETS.copy(data=RNG.uniform(0.5, 2, 90))
    result = FIT.predict_block_mean(TARGETS, regions="side", weights=weights)
    assert result.estimate.dims == ("run", "side")
    for run in range(2):
        mean, covariance = compute_expected(run)
        for side in "ew":
            shares = (weights * (TARGETS.side == side)).values
            shares, block = shares / shares.sum(), result.sel(side=side).isel(run=run)
            expected = [shares @ mean, np.sqrt(shares @ covariance @ shares)]
            np.testing.assert_allclose([block.estimate, block.stderr], expected, rtol=1e-5)
    lazy = DATA.chunk(run=1).ned.krige(ON, dependence=MODEL).predict_block_mean(TARGETS, "side", weights)
    assert lazy.stderr.chunks
    xr.testing.assert_allclose(lazy, result)


def test_sampled_and_tiled_block_errors_approximate_exact_ones(monkeypatch):
    grid = {"x": np.linspace(0, 100, 45), "y": np.linspace(0, 100, 45)}
    expected = FIT.predict_block_mean(grid).stderr
    monkeypatch.setattr(conditional, "_MAX_EXACT_TARGET_COUNT", 1600)
    np.testing.assert_allclose(FIT.predict_block_mean(grid).stderr, expected, rtol=0.04)
    monkeypatch.setattr(conditional, "_MAX_DENSE_SITE_COUNT", 30)
    monkeypatch.setattr(conditional, "_MAX_TILE_SITE_COUNT", 36)
    np.testing.assert_allclose(FIT.predict_block_mean(grid).stderr, expected, rtol=0.12)


@pytest.mark.parametrize("transform", ["log", "sqrt"])
def test_transformed_fields_reproduce_block_mean(transform):
    amounts = np.exp(DATA) if transform == "log" else DATA.clip(0) ** 2
    fit = amounts.ned.krige(ON, dependence=MODEL, transform=transform)
    block, means = fit.predict_block_mean(TARGETS), fit.simulate_fields(TARGETS, n=3000).mean("site")
    np.testing.assert_allclose(means.mean("realization"), block.estimate, rtol=0.02)
    np.testing.assert_allclose(means.std("realization"), block.stderr, rtol=0.06)
    np.testing.assert_allclose(((block.lower < means) & (means < block.upper)).mean("realization"), 0.95, atol=0.02)


def test_lon_lat_cells_are_weighted_by_area():
    data = DATA[0].assign_coords(lon=DATA.x, lat=0.8 * DATA.y)
    fit = data.ned.krige(["lon", "lat"], dependence=xned.Dependence("exponential", sill=1, range="2000 km"))
    grid = fit.predict(lon=np.arange(5, 100, 10), lat=np.arange(5, 80, 10))
    expected = grid.weighted(np.cos(np.radians(grid.lat))).mean()
    np.testing.assert_allclose(fit.predict_block_mean(grid).estimate, expected, rtol=1e-6)


def test_unlabelled_targets_and_empty_slices_take_no_part():
    fit = DATA.where(DATA.run == 0).ned.krige(ON, dependence=MODEL)
    result = fit.predict_block_mean(TARGETS, regions=TARGETS.x.where(TARGETS.x < 40) * 0 + 7)
    np.testing.assert_allclose(result.estimate[0], FIT.predict_block_mean(TARGETS, "side").estimate[0, 1])
    assert result.isel(run=1).to_dataarray().isnull().all() and fit.simulate_fields(TARGETS)[0, 1].isnull().all()


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("simulate_fields", {"n": 0}, "n=0"),
        ("simulate_fields", {"seed": -1}, "seed"),
        ("predict_block_mean", {"regions": "basin"}, "regions"),
        ("predict_block_mean", {"weights": TARGETS - 1}, "weights"),
    ],
)
def test_invalid_option_is_refused(method, options, message):
    with pytest.raises(xned.InputError, match=message):
        getattr(FIT, method)(TARGETS, **options)


def test_polygons_give_mean_over_their_interior():
    geopandas, shapely = pytest.importorskip("geopandas"), pytest.importorskip("shapely")
    frame = geopandas.GeoDataFrame(
        {"basin": ["b", "a"]}, geometry=[shapely.box(0, 0, 40, 40), shapely.box(50, 20, 90, 60)]
    )
    result = FIT.predict_block_mean(frame, regions="basin").sel(basin="b", drop=True)
    xr.testing.assert_allclose(result, FIT.predict_block_mean(x=np.arange(1, 40, 2), y=np.arange(1, 40, 2)))
