import numpy as np
import pint
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import xned
from tests.diagnostics.fields import (
    LONLAT,
    XY,
    assign_lon_lat,
    compute_distance_matrix,
    insert_random_gaps,
    make_site_array,
    simulate_site_field,
)
from tests.shared_data import load_shared_dataset


def compute_reference_variogram(data, on, edges, pair_mask=True):
    i, j = np.nonzero(np.triu(np.outer(data.notnull(), data.notnull()) & pair_mask, 1))
    d, z = compute_distance_matrix(data, on)[i, j], data.values - np.nanmean(data)
    rows = []
    for k in range(len(edges) - 1):
        in_bin = ((d > edges[k]) | (d == edges[0]) & (k == 0)) & (d <= edges[k + 1])
        a, b, n = z[i[in_bin]], z[j[in_bin]], in_bin.sum()
        cressie = np.mean(np.abs(a - b) ** 0.5) ** 4 / 2 / (0.457 + 0.494 / n + 0.045 / n**2)
        rows.append([np.mean((a - b) ** 2) / 2, np.mean(a * b), n, d[in_bin].mean(), cressie])
    return dict(zip(["semivariance", "covariance", "count", "distance", "cressie"], np.transpose(rows), strict=True))


@pytest.mark.parametrize(
    ("on", "edges"),
    [
        (XY, np.linspace(0, 0.5, 8)),
        (XY, np.array([0.05, 0.07, 0.3, 2])),
        (["x"], np.linspace(0, 0.1, 4)),
        (LONLAT, np.linspace(0, 1500, 6)),
    ],
)
def test_agrees_with_all_pairs(on, edges):
    data = assign_lon_lat(insert_random_gaps(simulate_site_field()))
    bins = pint.Quantity(edges, "km") if on == LONLAT else edges
    actual, robust = (data.ned.variogram(on, bins=bins, estimator=name) for name in ("matheron", "Cressie"))
    for run in range(3):
        expected = compute_reference_variogram(data[run], on, edges)
        assert_allclose(robust.semivariance[run], expected.pop("cressie"), rtol=1e-9)
        for name, values in expected.items():
            assert_allclose(actual[name][run], values, rtol=1e-9)


def test_directions_are_clockwise_from_north():
    data = simulate_site_field(runs=1)[0]
    actual = data.ned.variogram(XY, bins=3, cutoff=0.3, direction=[30, "2 rad"], tolerance=15)
    bearing = np.degrees(np.arctan2(data.x.values[:, None] - data.x.values, data.y.values[:, None] - data.y.values))
    for k, azimuth in enumerate([30, np.degrees(2)]):
        expected = compute_reference_variogram(
            data, XY, np.linspace(0, 0.3, 4), np.abs((bearing - azimuth + 90) % 180 - 90) <= 15
        )
        assert_allclose(actual.semivariance[k], expected["semivariance"], rtol=1e-9)


def test_directions_on_the_sphere_account_for_latitude():
    pair = make_site_array([[179.9, 60], [-179.9, 60.1]], [0, 1], LONLAT)
    actual = pair.ned.variogram(LONLAT, bins=1, cutoff="50 km", direction=[45, 63, 135], tolerance=2)
    assert_array_equal(actual["count"].squeeze(), [1, 0, 0])


def test_pool_combines_pairs_of_replicates():
    data = insert_random_gaps(simulate_site_field())
    per_slice, pooled = data.ned.variogram(XY), data.ned.variogram(XY, pool="run")
    assert_array_equal(pooled["count"], per_slice["count"].sum("run"))
    assert_allclose(pooled.semivariance, per_slice.semivariance.weighted(per_slice["count"]).mean("run"))


@pytest.mark.parametrize(("step", "offset"), [(1, 0), (0.1, 0), (0.1, 5e6), (1 / 3, -77.7)])
@pytest.mark.parametrize("low", [0, 1])
def test_rounding_does_not_move_a_lattice_across_edges(step, offset, low):
    steps = np.arange(20)
    data = xr.DataArray(np.random.default_rng(0).normal(size=(20, 20)), coords={"x": steps, "y": steps})
    expected = compute_reference_variogram(data.stack(site=XY), XY, np.arange(low, 6))
    rescaled = (data + 1e8).assign_coords(x=steps * step + offset, y=steps * step + offset)
    actual = rescaled.ned.variogram(XY, bins=np.arange(low, 6) * step)
    assert_array_equal(actual["count"], expected["count"])
    assert_allclose(actual.semivariance, expected["semivariance"], rtol=1e-7)


def test_large_lattice_has_exact_pair_count():
    data = xr.DataArray(np.tile(np.arange(300), (300, 1)), coords={"y": np.arange(300), "x": np.arange(300)})
    actual = data.ned.variogram(XY, bins=1, cutoff=1)
    assert (actual.semivariance.item(), actual["count"].item()) == (0.25, 179_400)


def test_gaps_are_skipped_and_empty_bins_are_nan():
    actual = xr.DataArray([0, 1, np.nan, 3, 4, 5], coords={"x": range(6)}).ned.variogram("x", bins=2, cutoff=1)
    assert_array_equal(actual.semivariance, [np.nan, 0.5])
    assert_array_equal(actual["count"], [0, 3])


def test_pairs_cross_the_antimeridian():
    actual = make_site_array([[179.5, 0], [-179.5, 0]], [0, 2], LONLAT).ned.variogram(LONLAT, bins=1, cutoff="1 deg")
    assert_allclose([actual.semivariance.item(), actual.distance.item()], [2, 111.195], atol=1e-3)


def test_time_lags_and_squared_units_are_labelled():
    days = np.datetime64("2020-01-01") + np.arange(10).astype("m8[D]")
    data = xr.DataArray(np.arange(10.0), coords={"time": days}, attrs={"units": "degC"})
    actual = data.ned.variogram("time", bins=["0 h", "24 h", np.timedelta64(2, "D")])
    assert_allclose([actual.semivariance, actual.distance], [[0.5, 2], [1, 2]])
    assert (actual.semivariance.units, actual.lag.units) == ("K^2", "day")


def test_incompatible_units_require_a_cutoff_mapping():
    data = simulate_site_field(runs=1)[0]
    mixed = data.assign_coords(x=(data.x * 50).assign_attrs(units="km"), y=(data.y * 4).assign_attrs(units="s"))
    actual = mixed.ned.variogram(XY, cutoff={"x": "10 km", "y": "0.8 s"})
    assert_allclose(actual.semivariance, data.ned.variogram(XY, cutoff=0.2).semivariance)
    with pytest.raises(xned.InputError, match="mixes kinds"):
        mixed.ned.variogram(XY)


def test_meuse_matches_reference_value():
    first = np.log(load_shared_dataset("meuse.csv").set_coords(XY).zinc).ned.variogram(XY).isel(lag=0)
    assert first["count"] == 57
    assert_allclose(first.semivariance, 0.1234479, atol=5e-8)


@pytest.mark.parametrize(
    "options",
    [
        {"bins": 0},
        {"bins": [0.2, 0.1]},
        {"bins": [0, 1], "cutoff": 1},
        {"cutoff": "5 km"},
        {"estimator": "median"},
        {"pool": "site"},
        {"tolerance": 10},
        {"direction": "up"},
        {"tolerance": 100, "direction": 0},
    ],
)
def test_errors_name_the_argument(options):
    with pytest.raises(xned.InputError, match=next(iter(options))):
        simulate_site_field(20).ned.variogram(XY, **options)


@pytest.mark.parametrize("chunks", [None, {"site": 150, "run": 2}])
def test_linear_gives_the_variogram_of_least_squares_residuals(chunks):
    data = insert_random_gaps(simulate_site_field())
    data = data.assign_coords(soil=("site", np.array(list("ab"))[np.arange(400) % 2])) + 5 * data.x * data.y
    design, residuals = np.c_[np.ones(400), data.x, data.soil == "b"], data.copy()
    for values in residuals.values:
        is_valid = ~np.isnan(values)
        values -= design @ np.linalg.lstsq(design[is_valid], values[is_valid])[0]
    actual = (data.chunk(chunks) if chunks else data).ned.variogram(XY, linear=["x", "soil"])
    xr.testing.assert_allclose(actual.compute(), residuals.ned.variogram(XY))


def test_default_samples_the_pairs_of_a_large_slice_in_any_chunks_and_order():
    rng = np.random.default_rng(0)
    points = rng.random((30_000, 2))
    data = insert_random_gaps(make_site_array(points, np.sin(9 * points[:, 0]) + rng.normal(0, 0.3, 30_000)))
    sampled, exhaustive = data.ned.variogram(XY), data.ned.variogram(XY, bins=15)
    assert_allclose(sampled["count"] / exhaustive["count"], 1 / 4, rtol=0.01)
    assert_allclose(
        sampled[["semivariance", "distance"]].to_dataarray(),
        exhaustive[["semivariance", "distance"]].to_dataarray(),
        rtol=0.01,
    )
    shuffled = data[rng.permutation(30_000)].dropna("site").chunk(7000)
    xr.testing.assert_allclose(shuffled.ned.variogram(XY).compute(), sampled)
