"""Degenerate and boundary inputs of the local polynomial fit."""

import numpy as np
import pytest

from tests.samples import assert_same, make_point_targets, make_scattered_field, make_stations

AXIS = np.linspace(0, 1, 9)


def test_empty_window_gives_nan():
    fit = make_stations([1.0, 2, 3], x=[0, 1, 2]).ned.regress("x", bandwidth=1.5)
    assert_same(fit.predict(x=[1, 3.5, 10, np.nan]), [2, np.nan, np.nan, np.nan])


@pytest.mark.parametrize("kernel", ["biweight", "uniform", "gaussian"])
@pytest.mark.parametrize("degree", [0, 1])
def test_tied_sites_are_independent_of_row_order(kernel, degree):
    data = make_stations(np.arange(1, 10), x=np.repeat([0, 1, 2], 3))
    for seed in range(3):
        shuffled = data.isel(station=np.random.default_rng(seed).permutation(9))
        fit = shuffled.ned.regress("x", neighbors=3, kernel=kernel, degree=degree)
        assert_same(fit.predict(x=[0, 1, 2]), [2, 5, 8])


def test_neighbors_tied_on_boundary_get_equal_weights():
    data = make_stations([1.0, 2, 3, 10, 99], x=[0.1, 0.3, 0.2, 0.2, 5], y=[0.7, 0.7, 0.6, 0.8, 5])
    for count in 1, 2, 4:
        assert_same(data.ned.regress(["x", "y"], neighbors=count).predict(x=0.2, y=0.7), 4)


def test_noise_free_line_is_reproduced():
    x = np.arange(5, 15)
    assert_same(make_stations(x, x=x).ned.regress("x", neighbors=5).predict(), x)


@pytest.mark.parametrize("level", [0, 7.3])
def test_constant_is_reproduced_exactly(level):
    actual = make_scattered_field().copy(data=np.full(300, level)).ned.regress(["x", "y"]).predict(x=AXIS, y=AXIS)
    assert (actual == level).all()


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_collinear_sites_match_one_dimensional_fit(degree):
    t = np.linspace(0, 1, 40)
    values = np.sin(5 * t)
    expected = make_stations(values, t=t).ned.regress("t", degree=degree, neighbors=15).predict()
    fit = make_stations(values, x=3 * t + 1, y=4 * t).ned.regress(["x", "y"], degree=degree, neighbors=15)
    assert_same(fit.predict(), expected, 1e-7)
    assert fit.gradient().to_dataarray().isnull().all()


def test_gradient_across_track_is_nan():
    x = np.arange(20.0)
    slopes = make_stations(2 * x, x=x, y=0 * x).ned.regress(["x", "y"], neighbors=6).gradient(x=[7.5], y=[0, 1])
    assert_same(slopes.d_x, np.full((1, 2), 2))
    assert slopes.d_y.isnull().all()


def test_locally_constant_covariate_uses_global_slope():
    x = np.arange(40.0)
    fit = make_stations(x + 5 * (x > 30), x=x, step=1.0 * (x > 30)).ned.regress("x", bandwidth=4, linear="step")
    assert_same(fit.predict(make_point_targets(x=[10, 10], step=[0, 1])), [10, 15], 1e-7)
    assert fit.gradient(x=10, step=0).d_step.isnull()


def test_extrapolated_covariate_uses_global_slope():
    data = make_scattered_field(600)
    data = (data - 0.0065 * data.height).rename("t")
    fit = data.ned.regress(["x", "y"], neighbors=25, linear="height")
    valley, summit = fit.predict(x=0.5, y=0.5, height=[800, 20_000]).values
    assert (summit - valley) / 19_200 == pytest.approx(-0.0065, rel=0.03)


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_estimate_is_bounded_near_jittered_tracks(degree):
    rng = np.random.default_rng(0)
    x, y = np.tile(np.linspace(0, 1, 200), 3), np.repeat([0, 0.5, 1], 200) + 1e-5 * rng.normal(size=600)
    fit = make_stations(rng.normal(size=600), x=x, y=y).ned.regress(["x", "y"], degree=degree, neighbors=30)
    assert abs(fit.predict(x=AXIS, y=[0.01, 0.1, 0.4, 2])).max() < 4


def test_guard_saturates_continuously():
    x = np.linspace(0, 1, 30)
    actual = (
        make_stations(x, x=x)
        .ned.regress("x", kernel="uniform", bandwidth=99)
        .predict(x=np.linspace(0.5, 20, 4000), max_distance=False)
    )
    assert 0 < actual.diff("x").min() < actual.diff("x").max() < 0.005
    assert actual[-1] == pytest.approx(0.5 + 4 * x.std(), abs=0.01)


def test_dropped_rows_do_not_shift_the_output():
    fit = make_stations([0, 1, np.nan, 3, 4, 5], x=range(6)).ned.regress("x", bandwidth=2.5)
    assert_same(fit.predict(), np.arange(6))
    assert_same(fit.residuals, [0, 0, np.nan, 0, 0, 0])


def test_window_wraps_across_antimeridian():
    fit = make_stations([0, 2], lon=[179.5, -179.5], lat=[0, 0]).ned.regress(["lon", "lat"], bandwidth="100 km")
    assert_same(fit.predict(lon=[180, -180, 540, 0], lat=0), [1, 1, 1, np.nan])


def test_large_offsets_preserve_precision():
    data = make_scattered_field()
    shifted = (data + 1e8).assign_coords(x=1000 * data.x + 5e6, y=1000 * data.y + 5e6)
    actual = shifted.ned.regress(["x", "y"], degree=2).predict(x=1000 * AXIS + 5e6, y=1000 * AXIS + 5e6)
    assert_same(actual.values - 1e8, data.ned.regress(["x", "y"], degree=2).predict(x=AXIS, y=AXIS), 1e-6)


def test_fill_value_affects_only_windows_that_contain_it():
    x = np.arange(100.0)
    fit = make_stations(np.where(x == 50, 1e36, x), x=x).ned.regress("x", bandwidth=3)
    assert_same(fit.predict(x=[10, 46, 54]), [10, 46, 54])


@pytest.mark.parametrize("window", [{}, {"neighbors": 1}, {"bandwidth": 1}])
def test_single_site_and_empty_inputs(window):
    fit = make_stations([[3.0, np.nan]], x=[1]).ned.regress("x", **window)
    assert_same(fit.predict(x=1), [3, np.nan])
    assert fit.predict(x=[]).shape == (2, 0)
    assert make_stations([np.nan, np.nan], x=[1, 2]).ned.regress("x", **window).predict().isnull().all()


def test_neighbor_count_is_capped_at_slice_size():
    data = make_scattered_field(50, slices=2)
    data[5:, 1] = np.nan
    actual = data.ned.regress(["x", "y"], neighbors=20).predict(x=AXIS, y=AXIS).isel(time=1)
    assert_same(actual, data[:5, 1].ned.regress(["x", "y"], neighbors=5).predict(x=AXIS, y=AXIS))
