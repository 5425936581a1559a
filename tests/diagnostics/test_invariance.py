"""Invariants of every diagnostic."""

import warnings

import numpy as np
import pint
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import xned
from tests.diagnostics.fields import LONLAT, XY, assign_lon_lat, insert_random_gaps, simulate_site_field


def fit_dependence(data, on, **options):
    model = data.ned.dependence(on, family="exponential", anisotropy=False, **options)
    return xr.Dataset({"nugget": model.nugget, "sill": model.sill, "range": model.range})


def get_cutoff(on):
    return "200 km" if on == LONLAT else 0.1


CALLS = {
    "variogram": lambda data, on, **options: data.ned.variogram(on, bins=4, cutoff=get_cutoff(on), **options),
    "mean": lambda data, on, **options: data.ned.mean(on, **options),
    "conley": lambda data, on, **options: data.ned.mean(on, cutoff=get_cutoff(on), **options),
    "moran": lambda data, on, **options: data.ned.moran(on, permutations=19, **options),
    "geometry": lambda data, on, **options: data.ned.geometry(on, **options).drop_dims("site", errors="ignore"),
    "dependence": fit_dependence,
}
parametrize_calls = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
DATA = assign_lon_lat(insert_random_gaps(simulate_site_field(250, length=0.06)))


def assert_results_close(first, second):
    assert set(first) == set(second)
    for name in first:
        assert_allclose(first[name], second[name].transpose(*first[name].dims), rtol=1e-6, atol=1e-10, err_msg=name)


@parametrize_calls
@pytest.mark.parametrize("on", [XY, LONLAT])
def test_result_is_invariant_to_chunks(call, on, scheduler):
    lazy = call(DATA.chunk(site=45, run=2), on)
    assert scheduler.computes == 0 or call is fit_dependence
    assert_results_close(lazy.compute(), call(DATA, on))


@parametrize_calls
def test_result_is_invariant_to_row_order_and_longitude_convention(call):
    shuffled = DATA.isel(site=np.random.default_rng(0).permutation(250)).T
    assert_results_close(call(shuffled.assign_coords(lon=shuffled.lon % 360), LONLAT), call(DATA, LONLAT))


@parametrize_calls
def test_slice_with_gaps_matches_its_valid_rows(call):
    data = DATA[1:2] if call is fit_dependence else DATA[1:]  # a model's slices share their structure
    assert_results_close(call(data, XY).isel(run=0), call(DATA[1].dropna("site"), XY))


@parametrize_calls
@pytest.mark.parametrize("chunks", [None, {"site": 100, "run": 2}])
def test_sites_can_vary_between_slices(call, chunks):
    data = DATA.assign_coords(x=DATA.x * xr.DataArray([1, 0.8, 1.3], dims="run"))
    actual = call(data.chunk(chunks) if chunks else data, XY, dim="site")
    if call is fit_dependence:
        assert_results_close(actual, call(data.assign_coords(x=data.x + 5 * data.run), XY, dim="site"))
    else:
        assert_results_close(actual.isel(run=2).compute(), call(data[2], XY))


@parametrize_calls
def test_chunked_grid_matches_stacked_sites(call):
    values = np.random.default_rng(0).normal(size=(17, 21))
    values = values[1:, 1:] + values[:-1, 1:] + values[1:, :-1]
    grid = xr.DataArray(values, coords={"y": np.arange(16) / 16, "x": np.arange(20) / 20})
    lazy = call(grid.chunk(x=7, y=9), XY).drop_dims(XY, errors="ignore")
    assert_results_close(lazy.compute(), call(grid.stack(site=XY), XY))


@parametrize_calls
def test_degenerate_slices_give_zero_or_nan(call):
    data = DATA.copy(data=np.stack([np.full(250, 0.1), np.full(250, np.nan), np.r_[1, np.full(249, np.nan)]]))
    actual = call(data, XY)
    constant_results = {"semivariance": 0, "stderr": 0, "sill": 0} | (
        {"stderr": actual.stderr[0]} if "z" in actual else {}
    )
    for name in constant_results.keys() & actual.keys():
        assert (actual[name][0] == constant_results[name]).all() and actual[name][1:].isnull().all()
    for name in {"statistic", "pvalue", "n_eff"} & actual.keys():
        assert actual[name].isnull().all()
    assert "n" not in actual or actual.n.values.tolist() == [250, 0, 1]


@parametrize_calls
def test_result_round_trips_through_netcdf_and_input_is_unchanged(call, tmp_path):
    data = DATA.assign_attrs(units="ug m-3")
    original, actual = data.copy(deep=True), call(data, LONLAT)
    actual.to_netcdf(tmp_path / "result.nc")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "result.nc"), actual)
    xr.testing.assert_identical(data, original)


@parametrize_calls
def test_quantities_give_quantities(call):
    actual = call(DATA.copy(data=pint.Quantity(DATA.values, "degC")), LONLAT)
    expected = {"semivariance": "delta_degC**2", "sill": "delta_degC**2", "lower": "degC", "min_distance": "km"}
    for name in expected.keys() & actual.keys():
        assert actual[name].data.units == pint.Unit(expected[name])
    with warnings.catch_warnings(action="ignore", category=pint.UnitStrippedWarning):
        assert_results_close(actual, call(DATA, LONLAT))


@parametrize_calls
def test_lazy_quantities_can_be_computed(call):
    actual = call(DATA.copy(data=pint.Quantity(DATA.chunk(site=100).data, "m")), LONLAT).compute()
    with warnings.catch_warnings(action="ignore", category=pint.UnitStrippedWarning):
        assert_results_close(actual, call(DATA, LONLAT))


@parametrize_calls
def test_empty_input_is_rejected(call):
    with pytest.raises(xned.InputError, match="no observations"):
        call(DATA.isel(site=slice(0)), XY)


def test_distributed_result_matches_in_memory_result(cluster_client):
    lazy = [call(DATA.chunk(site=90), XY) for call in (CALLS["variogram"], CALLS["mean"])]
    assert_results_close(lazy[0].compute(scheduler=cluster_client), CALLS["variogram"](DATA, XY))
    assert_results_close(lazy[1].compute(scheduler=cluster_client), CALLS["mean"](DATA, XY))
