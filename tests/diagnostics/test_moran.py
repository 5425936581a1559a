import itertools

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import xned
from tests.diagnostics.fields import (
    LONLAT,
    XY,
    assign_lon_lat,
    compute_distance_matrix,
    make_site_array,
    simulate_site_field,
)
from tests.shared_data import load_shared_dataset


def compute_reference_moran(values, adjacency):
    np.fill_diagonal(adjacency, False)
    w, n, z = adjacency / np.maximum(adjacency.sum(1, keepdims=True), 1), len(values), values - values.mean()
    s0, s1, s2 = w.sum(), ((w + w.T) ** 2).sum() / 2, ((w.sum(0) + w.sum(1)) ** 2).sum()
    statistic = n / s0 * (z @ w @ z) / (z @ z)
    variance = (n * n * s1 - n * s2 + 3 * s0**2) / (n * n - 1) / s0**2 - 1 / (n - 1) ** 2
    return statistic, (statistic + 1 / (n - 1)) / np.sqrt(variance)


@pytest.mark.parametrize("on", [XY, LONLAT])
def test_neighbors_match_reference_formula(on):
    data = assign_lon_lat(simulate_site_field(runs=1)[0])
    d, actual = compute_distance_matrix(data, on), data.ned.moran(on, neighbors=5, permutations=0)
    assert_allclose(
        [actual.statistic, actual.z], compute_reference_moran(data.values, d <= np.sort(d)[:, 5:6]), rtol=1e-9
    )
    assert actual.pvalue == actual.pvalue_normal


def test_ties_and_repeated_sites_are_all_neighbours():
    rng = np.random.default_rng(0)
    data = make_site_array(rng.integers(6, size=(90, 2)), rng.normal(size=90))
    d = compute_distance_matrix(data, XY)
    actual = data.assign_coords(x=data.x / 10, y=data.y / 10).ned.moran(XY, neighbors=3)
    assert_allclose(
        [actual.statistic, actual.z], compute_reference_moran(data.values, d <= np.sort(d)[:, 3:4]), rtol=1e-9
    )


def test_isolated_sites_are_reported():
    data = simulate_site_field(runs=1)[0]
    adjacency = compute_distance_matrix(data, XY) <= 0.04
    with pytest.warns(xned.XnedWarning, match="isolated"):
        actual = data.ned.moran(XY, bandwidth=0.04)
    assert actual.isolated == (adjacency.sum(1) == 1).sum() > 0
    assert_allclose([actual.statistic, actual.z], compute_reference_moran(data.values, adjacency), rtol=1e-9)


def test_permutations_approach_the_exact_p_value():
    data = xr.DataArray([0.0, 1, 5, 2, 7, 9], coords={"x": range(6)})
    adjacency = compute_distance_matrix(data, ["x"]) <= 1
    statistics = np.array(
        [compute_reference_moran(np.array(order), adjacency)[0] for order in itertools.permutations(data.values)]
    )
    actual = data.ned.moran("x", bandwidth=1, permutations=40_000)
    assert_allclose(actual.pvalue, 2 * np.mean(statistics >= statistics[0] - 1e-12), atol=0.008)


def test_rejection_rate_is_nominal_for_skewed_data():
    actual = np.exp(simulate_site_field(150, 1000, length=1e-6)).ned.moran(XY, permutations=199)
    assert 0.03 < (actual.pvalue <= 0.05).mean() < 0.07


def test_meuse_matches_reference_value():
    assert_allclose(
        np.log(load_shared_dataset("meuse.csv").set_coords(XY).zinc).ned.moran(XY).statistic, 0.489606, atol=5e-7
    )


def test_too_many_neighbors_or_links_are_rejected(monkeypatch):
    with pytest.raises(xned.InputError, match="neighbors=8"):
        simulate_site_field(9).ned.moran(XY)
    monkeypatch.setattr("xned.diagnostics.moran.MAX_LINKS", 1000)
    with pytest.raises(xned.InputError, match="smaller bandwidth"):
        simulate_site_field().ned.moran(XY, bandwidth=1)
