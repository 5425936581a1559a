import dask
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import xned
from tests.diagnostics.fields import CORRELATIONS, LONLAT, XY, assign_lon_lat, compute_distance_matrix, make_site_array
from xned.covariance import simulation

SITES = make_site_array(np.random.default_rng(0).random((40, 2)), np.zeros(40))
GRID = xr.DataArray(np.zeros((50, 50)), coords={"y": np.arange(50), "x": np.arange(50)})


@pytest.mark.parametrize("family", CORRELATIONS)
@pytest.mark.parametrize("site_count", [40, 2500])
def test_fields_have_the_covariance_of_the_model(family, site_count):
    sites = make_site_array(np.random.default_rng(0).random((site_count, 2)), np.zeros(site_count))
    fields = xned.Dependence(family, sill=2, range=0.1, nugget=0.5).simulate_fields(sites, XY, n=2000)[:, :40]
    expected = 2 * CORRELATIONS[family](compute_distance_matrix(sites[:40], XY) / 0.1) + 0.5 * np.eye(40)
    assert_allclose(fields.values.T @ fields.values / 2000, expected, atol=0.3)


def test_sequential_fields_have_the_semivariance_and_the_variance_of_the_mean():
    assert GRID.size > simulation.MAX_EXACT_SITE_COUNT
    fields = xned.Dependence("exponential", sill=1, range=8).simulate_fields(GRID, XY, n=1000)
    assert_allclose((fields.diff("x") ** 2).mean() / 2, 1 - np.exp(-1 / 8), rtol=0.01)
    correlations = np.exp(-compute_distance_matrix(GRID.stack(site=XY), XY) / 8)
    assert_allclose(fields.mean(XY).var(), correlations.mean(), rtol=0.12)


def test_sphere_uses_the_chord_under_any_longitude_convention():
    sites, model = assign_lon_lat(SITES), xned.Dependence("exponential", sill=1, range="500 km", nugget=0.1)
    fields = model.simulate_fields(sites, LONLAT, n=4000)
    expected = np.exp(-compute_distance_matrix(sites, LONLAT) / 500) + 0.1 * np.eye(40)
    assert_allclose(np.cov(fields.T), expected, atol=0.1)
    assert_allclose(model.simulate_fields(sites.assign_coords(lon=sites.lon % 360), LONLAT, n=4000), fields, atol=1e-6)


@pytest.mark.parametrize("like", [SITES, GRID.stack(site=XY).reset_index("site")], ids=["exact", "sequential"])
def test_chunks_and_row_order_change_nothing(like):
    like, model = like.expand_dims(run=3), xned.Dependence("matern", sill=1, range=0.8, nugget=0.2)
    expected, order = model.simulate_fields(like, XY, n=2), np.random.default_rng(0).permutation(like.sizes["site"])
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        lazy = model.simulate_fields(like[:, order].T.chunk(run=2, site=900), XY, n=2)
    assert_allclose(lazy.transpose(*expected.dims), expected[..., order], atol=1e-6)
    assert not np.allclose(expected[:, 0], expected[:, 1])
    assert not np.allclose(model.simulate_fields(like, XY, n=2, seed=1), expected)


def test_slices_have_their_own_sill_and_the_unit_of_the_model():
    sill = xr.DataArray([1, 100, np.nan], {"run": list("abc")}, attrs={"units": "mm2"})
    like = SITES.expand_dims(run=list("abc")).assign_coords(x=SITES.x.where(SITES.site > 0))
    fields = xned.Dependence("exponential", sill=sill, range=0.05).simulate_fields(like, XY, n=300)
    assert_allclose((fields**2).mean(["realization", "site"]), sill, rtol=0.1)
    assert fields.units == "mm" and fields.isel(site=0).isnull().all()


def test_component_is_constant_along_an_infinite_range():
    model = xned.Dependence("exponential", sill=1, range={"x": 3, "y": np.inf}, nugget=1)
    fields = model.simulate_fields(GRID, XY, noise=False)
    assert not fields.diff("y").any() and fields.diff("x").all()


@pytest.mark.parametrize(
    ("like", "n", "message"),
    [
        (SITES, 0, "n=0"),
        (SITES, 10**8, "limit"),
        ([1], 1, "like"),
        (SITES.rename(site="realization"), 1, "realization"),
    ],
)
def test_invalid_arguments_are_refused(like, n, message):
    with pytest.raises(xned.InputError, match=message):
        xned.Dependence("exponential", sill=1, range=1).simulate_fields(like, XY, n=n)
