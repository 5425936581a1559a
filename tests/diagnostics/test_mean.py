import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import xned
from tests.diagnostics.fields import (
    CORRELATIONS,
    LONLAT,
    XY,
    assign_lon_lat,
    compute_distance_matrix,
    simulate_site_field,
)
from tests.shared_data import load_shared_dataset

THREE_POINTS = xr.DataArray([1, -2, 1], coords={"x": [0, 1, 2]})


@pytest.mark.parametrize(("on", "cutoff", "cutoff_distance"), [(XY, 0.15, 0.15), (LONLAT, "300 km", 300)])
@pytest.mark.parametrize("kernel", ["bartlett", "uniform"])
def test_conley_agrees_with_all_pairs(on, cutoff, cutoff_distance, kernel):
    data = assign_lon_lat(simulate_site_field(runs=1)[0])
    weights = 1 + data.x
    actual = data.ned.mean(on, method="conley", cutoff=cutoff, kernel=kernel, weights=weights)
    u, estimate = compute_distance_matrix(data, on) / cutoff_distance, np.average(data, weights=weights)
    terms = (weights * (data - estimate) / weights.sum()).values
    stderr = np.sqrt(terms @ ((u <= 1) * (1 - u * (kernel == "bartlett"))) @ terms)
    assert_allclose(
        [actual.estimate, actual.stderr, actual.upper], [estimate, stderr, estimate + 1.959963985 * stderr], 1e-9
    )


def test_negative_conley_variance_gives_nan():
    with pytest.warns(xned.XnedWarning, match="negative"):
        assert THREE_POINTS.ned.mean("x", method="conley", cutoff=1.5, kernel="uniform").stderr.isnull()
    assert_allclose(THREE_POINTS.ned.mean("x", method="conley", cutoff=2).stderr ** 2, 2 / 9)


@pytest.mark.parametrize("kernel", ["bartlett", "uniform"])
def test_conley_cutoff_spanning_region_gives_nan(kernel):
    zinc = load_shared_dataset("meuse.csv").set_coords(LONLAT).zinc
    with pytest.warns(xned.XnedWarning, match="as wide as the region"):
        assert zinc.ned.mean(LONLAT, method="conley", cutoff="10 km", kernel=kernel).stderr.isnull()


def test_independent_method_matches_student_interval():
    data = simulate_site_field(50, 1)[0]
    actual = data.ned.mean(XY, method="independent", confidence=0.9)
    assert_allclose([actual.lower, actual.upper], stats.ttest_1samp(data, 0).confidence_interval(0.9))
    assert_allclose(actual.n_eff, 50)


@pytest.mark.parametrize(
    ("family", "length", "max_width_ratio"),
    [("exponential", 0.06, 1.8), ("spherical", 0.15, 1.8), ("gaussian", 1e-6, 1.15)],
)
def test_interval_has_nominal_coverage_and_bounded_width(family, length, max_width_ratio):
    data = simulate_site_field(600, 400, family, length)
    actual = data.ned.mean(XY)
    true_stderr = np.sqrt(CORRELATIONS[family](compute_distance_matrix(data, XY) / length).mean() + 0.2 / 600)
    assert ((actual.lower < 0) & (actual.upper > 0)).mean() >= 0.92
    assert (actual.upper - actual.estimate).mean() < max_width_ratio * 1.96 * true_stderr
    assert 0.6 < actual.n_eff.median() / (1.2 / true_stderr**2) < 1.6
    assert "Matérn" in actual.n_eff.attrs["model"]


@pytest.mark.parametrize("on", [["x"], XY])
def test_interval_covers_under_long_memory(on):
    sites = simulate_site_field(500, 1)[0]
    matrix = (1 + (compute_distance_matrix(sites, on) / 0.01) ** 2) ** -0.5 + 0.1 * np.eye(500)
    values = np.random.default_rng(0).normal(size=(1000, 500)) @ np.linalg.cholesky(matrix).T
    actual = xr.DataArray(values, sites.coords, ("run", "site")).ned.mean(on)
    assert ((actual.lower < 0) & (actual.upper > 0)).mean() >= 0.9


def test_panel_stderr_reflects_errors_that_a_day_shares():
    rng = np.random.default_rng(0)
    coords = {name: ("station", rng.random(20)) for name in XY} | {"time": xr.date_range("2000", periods=100)}
    values = rng.normal(size=(2, 1, 100)) + rng.normal(scale=0.5, size=(2, 20, 100))
    actual = xr.DataArray(values, coords, ("run", "station", "time")).ned.mean([*XY, "time"])
    assert_allclose(actual.stderr, np.sqrt(1 / 100 + 0.25 / 2000), rtol=0.3)


def test_mean_is_invariant_to_units_offsets_and_weight_scale():
    data = simulate_site_field().assign_coords(w=lambda d: 1 + d.y)
    rescaled = (data * 1e3 + 1e8).assign_coords(x=data.x * 1e3 + 5e6, y=data.y * 1e3 + 5e6, w=data.w * 1e-9)
    expected = data.ned.mean(XY, weights="w")
    assert_allclose(rescaled.chunk(site=150).ned.mean(XY, weights="w").stderr, expected.stderr * 1e3, rtol=1e-6)
    assert_allclose(expected.estimate, data.weighted(data.w).mean("site"))


def test_duplicate_rows_do_not_reduce_stderr():
    data = simulate_site_field(runs=40, length=1e-6)
    ratio = xr.concat([data] * 4, "site").ned.mean(XY).stderr / data.ned.mean(XY).stderr
    assert 0.9 < ratio.median() < 1.25


def test_subsampled_patches_are_invariant_to_chunks_and_row_order():
    rng = np.random.default_rng(0)
    data = xr.DataArray(rng.normal(size=150_000), coords={"x": rng.random(150_000)})
    actual = data.ned.mean("x")
    xr.testing.assert_allclose(data.chunk(40_000).ned.mean("x").compute(), actual)
    xr.testing.assert_allclose(data[rng.permutation(data.size)].ned.mean("x"), actual)
    assert 0.5 < actual.n_eff / data.size < 1.2


@pytest.mark.parametrize("size", [2, 3, 5, 70])
def test_interval_covers_in_small_samples(size):
    actual = simulate_site_field(size, 300, length=1e-6).ned.mean(XY)
    assert ((actual.lower < 0) & (actual.upper > 0)).mean() >= 0.92


@pytest.mark.parametrize("options", [{"method": "conley"}, {"method": "hac"}, {"confidence": 95}, {"kernel": "box"}])
def test_errors_name_the_argument(options):
    with pytest.raises(xned.InputError, match=next(iter(options))):
        THREE_POINTS.ned.mean("x", **options)
