import numpy as np
import pytest
import xarray as xr
from scipy import sparse

import xned
from tests import reference
from tests.bounds.fields import make_site_array
from tests.samples import assert_same, make_scattered_field

DATA, TARGETS = make_scattered_field(400, slices=2, gaps=0.1), make_scattered_field(11, seed=1)
ASSUMPTIONS = xned.NED(std=1, bound=9, decay=xned.Geometric(1, 0.01))


def test_gaussian_errors_give_the_normal_quantile_of_the_double_sum():
    model = xned.Dependence("exponential", sill=1, range=0.05, nugget=0.3)
    fit = DATA.ned.regress(["x", "y"], bandwidth=0.3, dependence=model)
    bound, band = fit.bernstein(TARGETS, xned.NED.gaussian(model)), fit.interval(TARGETS)
    assert_same(bound.estimate, band.estimate)
    ratio = bound.radius / (1.959964 * band.stderr)
    assert 1 <= ratio.min() <= ratio.max() < 1.1
    assert bound.guaranteed and "bias" in bound.covers


def test_radius_matches_mean_with_smoother_weights():
    sample = DATA.isel(time=1).dropna("station")
    offsets, distances = reference.plane(np.c_[sample.x, sample.y], [0.02, 0.5])
    design, kernel = (
        reference.build_design_matrix(offsets / 0.3, 1),
        reference.evaluate_profile("biweight", distances / 0.3),
    )
    weights = sample.copy(data=reference.compute_coefficient_weights(design, kernel)[0])
    expected = sample.ned.bernstein(["x", "y"], ASSUMPTIONS, weights=weights.where(abs(weights) > 1e-14, 0))
    actual = DATA.ned.regress(["x", "y"], bandwidth=0.3).bernstein({"x": [0.02, 9], "y": 0.5}, ASSUMPTIONS).isel(time=1)
    assert expected.radius * 0.999 < actual.radius[0] < expected.radius * 1.1
    assert actual.radius[1].isnull() and actual.method[1] == "none"


def test_simultaneous_bounds_divide_error_probability():
    fit = DATA.ned.regress(["x", "y"], neighbors=60)
    simultaneous = fit.bernstein(TARGETS, ASSUMPTIONS, simultaneous=True)
    assert_same(simultaneous.radius, fit.bernstein(TARGETS, ASSUMPTIONS, confidence=1 - 0.05 / 11).radius)


def test_radius_is_invariant_to_chunking(scheduler):
    lazy, eager = (
        data.ned.regress(["x", "y"], neighbors=60).bernstein(None, ASSUMPTIONS)
        for data in (DATA.chunk(station=150, time=1), DATA)
    )
    assert scheduler.computes == 0
    assert_same(lazy.radius, eager.radius)


def test_selected_window_and_shrunk_slope_are_not_guaranteed():
    assert not DATA.ned.regress(["x", "y"]).bernstein(TARGETS, ASSUMPTIONS).guaranteed
    fit = DATA.ned.regress(["x", "y"], neighbors=60, linear="height")
    bound = fit.bernstein({"x": 0.5, "y": 0.5, "height": [800, 9000]}, ASSUMPTIONS).isel(time=0)
    assert bound.vacuous.values.tolist() == [False, True]
    with pytest.raises(xned.InputError, match="NED"):
        fit.bernstein(TARGETS, "independent")


@pytest.mark.parametrize("row_count", [20_000, 90])
def test_neighbor_matrix_of_wrong_size_raises(row_count):
    assumptions = xned.NED.spatial_autoregression(sparse.eye_array(100, k=1), 0.5, innovation_std=1)
    fit = make_site_array(np.arange(row_count)).ned.regress("x", bandwidth=20)
    with pytest.raises(xned.InputError, match=f"100 rows, but there are {row_count} sites"):
        fit.bernstein({"x": [row_count - 5]}, assumptions)


def test_float32_coordinates_do_not_reduce_radius():
    x, assumptions = 1024 + 0.1 * np.arange(200), xned.NED.finite_range(0.1, std=1)
    single, double = (
        make_site_array(x.astype(dtype)).ned.regress("x", bandwidth=3).bernstein({"x": 1030}, assumptions).radius
        for dtype in (np.float32, np.float64)
    )
    assert float(single) == pytest.approx(float(double), rel=1e-3)


@pytest.mark.parametrize("matrix_size", [10, 100])
def test_neighbor_matrix_of_wrong_size_raises_for_curves(matrix_size):
    curves = xr.DataArray(np.random.default_rng(0).normal(size=(60, 8)), {"z": np.arange(8)}, ("case", "z"))
    fit = curves.mean("z").ned.regress_curves(curves, along="z", neighbors=20)
    assumptions = xned.NED.spatial_autoregression(sparse.eye_array(matrix_size, k=1), 0.5, innovation_std=1)
    with pytest.raises(xned.InputError, match=f"{matrix_size} rows, but there are 60 sites"):
        fit.bernstein(curves[:2], assumptions)


@pytest.mark.parametrize("chunks", [None, {"site": 30}])
def test_neighbor_matrix_follows_row_order(chunks):
    rng = np.random.default_rng(0)
    x, links = rng.uniform(0, 1, 80), np.eye(80, k=1) * rng.uniform(0, 1, (80, 1))
    data, assumptions = make_site_array(x), xned.NED.spatial_autoregression(links, 0.9, innovation_std=1)
    data, weights = data.chunk(chunks) if chunks else data, (x < 0.4) / (x < 0.4).sum()
    expected = 2 * np.linalg.norm(np.linalg.solve(np.eye(80) - 0.9 * links.T, weights))
    fit = data.ned.regress("x", degree=0, kernel="uniform", bandwidth=0.2)
    mean = data.ned.bernstein("x", assumptions, confidence=0.75, weights=xr.DataArray(weights, dims="site"))
    for result in fit.bernstein({"x": 0.2}, assumptions, confidence=0.75), mean:
        assert float(result.radius) == pytest.approx(expected, rel=1e-4)
