import warnings

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import ndimage

import xned
from tests.diagnostics.fields import (
    CORRELATIONS,
    LONLAT,
    XY,
    assign_lon_lat,
    compute_distance_matrix,
    make_site_array,
    simulate_gaussian_values,
    simulate_site_field,
)
from tests.shared_data import load_shared_dataset
from xned.diagnostics.lag_bins import lag_bins
from xned.engine.metric import Metric
from xned.engine.table import Table


def test_thinned_bins_estimate_the_full_ones():
    data = simulate_site_field(1500, 1)
    table = Table((data.x.values[None, None], data.y.values[None, None]), values=(data.values[None],))
    full, thinned = (lag_bins(table, Metric(np.ones(2), False), 0.5, pairs=count) for count in (10**7, 30_000))
    assert full.count.sum() == (np.triu(compute_distance_matrix(data, XY) <= 0.5, 1)).sum() > 8 * thinned.count.sum()
    is_precise = thinned.count > 1000
    assert_allclose(thinned.semivariance[is_precise], full.semivariance[is_precise], rtol=0.2)
    assert_allclose(thinned.pair_fraction[is_precise], full.pair_fraction[is_precise], rtol=0.15)


@pytest.mark.parametrize(
    ("family", "length"),
    [("exponential", 0.05), ("spherical", 0.2), ("matern", 0.04), ("gaussian", 0.08), ("cauchy", 0.04)],
)
def test_replicates_tell_the_family_and_its_parameters(family, length):
    model = simulate_site_field(500, 30, family, length).ned.dependence(XY, pool="run")
    assert (model.family, model.anisotropy, bool(model.resolved)) == (family, None, True)
    assert_allclose([model.nugget, model.sill, model.range], [0.2, 1, length], rtol=0.12)


def test_each_slice_has_its_own_parameters():
    data = xr.concat(
        [simulate_site_field(1000, 1, length=0.02), 10 * simulate_site_field(1000, 1, length=0.06)], "run"
    ).assign_coords(run=["a", "b"])
    model = data.ned.dependence(XY, family="exponential")
    assert_allclose([model.range, model.sill], [[0.02, 0.06], [1, 100]], rtol=0.35)
    assert model.range.run.values.tolist() == ["a", "b"]


def test_units_and_offsets_change_nothing():
    data = simulate_site_field()
    moved = (data * 1e-6 + 1).assign_coords(
        x=(data.x * 1e3 + 5e6).assign_attrs(units="m"), y=data.y.assign_attrs(units="km")
    )
    first, second = data.ned.dependence(XY), moved.ned.dependence(XY)
    assert first.family == second.family and second.range.units == "m"
    assert_allclose([second.range / 1e3, second.sill * 1e12], [first.range, first.sill], rtol=1e-4)


@pytest.mark.parametrize("on", [XY, LONLAT])
def test_anisotropy(on):
    data = simulate_site_field(1000, 4, length=0.12, nugget=0.05, stretch=[[0.5, 0.866], [0.866 * 3, -0.5 * 3]])
    data = data.assign_coords(lon=179.5 + 2 * data.x, lat=59.5 + data.y)
    model = data.ned.dependence(on, family="exponential", pool="run")
    assert_allclose(model.anisotropy.ratio, 1 / 3, atol=0.07)
    assert_allclose(model.anisotropy.azimuth, 30, atol=6)
    assert_allclose(model.range, 0.12 * (111.2 if on == LONLAT else 1), rtol=0.25)
    assert data.ned.dependence(on, anisotropy=False).anisotropy is None


def test_place_and_time_get_their_own_ranges():
    values = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(60, 600)), (3, 1.5), mode="wrap")
    x = xr.DataArray(np.arange(60), dims="x", attrs={"units": "km"})
    model = xr.DataArray(values, coords={"x": x, "time": np.arange(600).astype("M8[D]")}).ned.dependence(["x", "time"])
    assert model.family == "gaussian"
    assert_allclose([model.range["x"], model.range["time"]], [6, 3], rtol=0.15)


def test_range_on_the_sphere():
    sites = assign_lon_lat(simulate_site_field(600, 1), size=45)
    model = (
        sites[0]
        .expand_dims(run=20)
        .copy(data=simulate_gaussian_values(np.exp(-compute_distance_matrix(sites, LONLAT) / 300), 20))
    )
    model = model.ned.dependence(LONLAT, pool="run")
    assert_allclose(model.covariance("300 km"), np.exp(-1), rtol=0.15)


@pytest.mark.filterwarnings("ignore:The range cannot")
def test_independent_data_have_no_sill():
    data = simulate_site_field(runs=100, length=1e-9)
    for values in data, np.exp(data):
        model = values.ned.dependence(XY)
        assert (model.sill == 0).mean() > 0.88 and not model.resolved.where(model.sill == 0, False).any()


@pytest.mark.parametrize("slope", [5, 20])
def test_a_trend_hides_the_range(slope):
    data = simulate_site_field(runs=1)[0]
    with pytest.warns(xned.XnedWarning, match="range cannot be told"):
        model = (data + slope * (data.x + data.y)).ned.dependence(XY)
    assert model.sill > 0 and not model.resolved and "unresolved" in repr(model)


def test_meuse_semivariance_is_close_to_that_of_gstat():
    data = np.log(load_shared_dataset("meuse.csv").set_coords(XY).zinc)
    with warnings.catch_warnings(action="ignore", category=xned.XnedWarning):
        model = data.ned.dependence(XY, family="spherical", anisotropy=False)
    lags = np.array([100, 200, 400])
    expected = 0.0507 + 0.5906 * (1 - CORRELATIONS["spherical"](lags / 897))
    assert_allclose(model.covariance(0) - model.covariance(lags), expected, rtol=0.2)


def test_two_scales_give_a_sum_of_two_structures():
    sites = simulate_site_field(1500, 4)
    short, long = (xned.Dependence("matern", sill=1, range=0.01), xned.Dependence("exponential", sill=2, range=0.15))
    model = (short + long).simulate_fields(sites, XY)[0].ned.dependence(XY, pool="run")
    lags = [0.01, 0.03, 0.1]
    assert len(model.components) == 2 and model.range == max(component.range for component in model.components)
    assert_allclose(model.covariance(0) - model.covariance(lags), 3 - (short + long).covariance(lags), rtol=0.1)


@pytest.mark.filterwarnings("ignore:The range cannot")
@pytest.mark.parametrize("site_count", [12, 20])
def test_model_of_few_sites_gives_a_map_that_is_neither_flat_nor_wild(site_count):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x, y = rng.uniform(0, 100, (2, site_count))
        data = make_site_array(np.c_[x, y], np.sin(x / 20) + np.cos(y / 25) + rng.normal(0, 0.2, site_count))
        fit = data.ned.krige(XY, dependence=data.ned.dependence(XY))
        estimates = fit.predict(x=np.arange(0, 101, 5), y=np.arange(0, 101, 5))
        assert 0.3 < (estimates.max() - estimates.min()) / np.ptp(data.values) < 1.6


def test_linear_describes_the_residuals():
    data = simulate_site_field(runs=1)[0]
    data = data.assign_coords(soil=("site", np.array(list("abc"))[np.arange(400) % 3]))
    shifted = data + 20 * data.x + 10 * (data.soil == "b")
    expected, actual = (values.ned.dependence(XY, linear=["x", "soil"]) for values in (data, shifted.chunk(150)))
    assert_allclose([actual.sill, actual.range], [expected.sill, expected.range], rtol=1e-4)
    assert_allclose([actual.sill + actual.nugget, actual.range], [1.2, 0.08], rtol=0.35)
    assert_allclose(actual.variogram.semivariance, expected.variogram.semivariance)


def test_pool_keeps_the_other_dimensions():
    fields = [scale * simulate_site_field(100, 30, length=length) for scale, length in ((1, 0.06), (3, 0.12))]
    model = xr.concat(fields, "month").chunk(run=7).ned.dependence(XY, pool="run", family="exponential")
    assert_allclose([model.range, model.sill], [[0.06, 0.12], [1, 9]], rtol=0.2)


def test_independent_slice_among_dependent_ones_has_no_sill():
    data = xr.concat([simulate_site_field(runs=4), 2 * simulate_site_field(runs=1, length=1e-9)], "run")
    model = data.ned.dependence(XY)
    assert model.resolved.values.tolist() == [True] * 4 + [False] and model.sill[4] == 0
    assert_allclose(model.nugget[4], data[4].var(), rtol=0.05)


def test_one_site():
    with pytest.raises(xned.InputError, match="no two distinct sites"):
        make_site_array(np.ones((5, 2)), np.arange(5)).ned.dependence(XY)


def test_a_cycle_is_not_taken_for_a_range():
    months = np.arange(900)
    values = 10 * np.cos(months * np.pi / 6) + np.random.default_rng(0).normal(size=900)
    with pytest.warns(xned.XnedWarning, match="cycle"):
        assert not xr.DataArray(values, {"month": months}).ned.dependence("month").resolved


def make_heteroscedastic_series():
    """Return a field in x and time whose standard deviation grows along x."""
    rng = np.random.default_rng(0)
    x, time = rng.uniform(0, 100, 400), np.datetime64("2020") + rng.integers(0, 10**7, 400).astype("m8[s]")
    like = xr.DataArray(np.zeros(400), {"x": ("site", x, {"units": "km"}), "time": ("site", time)}, "site")
    model = xned.Dependence("exponential", sill=1, range={"x": "10 km", "time": "10 days"}, nugget=0.1)
    return model.simulate_fields(like, ["x", "time"]).squeeze("realization", drop=True) * np.exp(x / 40)


def test_stored_model_reproduces_default_kriging_in_other_units():
    data, on = make_heteroscedastic_series(), ["x", "time"]
    model = xned.Dependence.from_dataset(data.ned.dependence(on).to_dataset())
    assert model.local_scale is not None
    expected = data.ned.krige(on, transform=None).interval(data[:20])
    in_metres = data.assign_coords(x=(1000 * data.x).assign_attrs(units="m"))
    # An earlier row without a value shifts the origin of the times.
    padded = xr.concat(
        [in_metres, np.nan * in_metres[:1].assign_coords(time=data.time[:1] - np.timedelta64(999, "D"))], "site"
    )
    actual = padded.ned.krige(on[::-1], dependence=model).interval(data[:20])
    assert_allclose([actual.lower, actual.upper], [expected.lower, expected.upper], rtol=1e-3, atol=1e-3)
