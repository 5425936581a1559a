import numpy as np
import pytest
import xarray as xr

import xned
from tests.samples import assert_same, make_point_targets, make_scattered_field, make_stations

X = np.sort(np.random.default_rng(0).uniform(0, 1, 500))
NO_NOISE, GAUSSIAN = xned.NED.independent(bound=0), xned.NED.independent(std=0.3, distribution="gaussian")


def simulate_series(coefficient, std, slice_count, seed=0):
    model = xned.NED.autoregression(
        coefficient, step=1, innovation_std=std * np.sqrt(1 - coefficient**2), distribution="gaussian"
    )
    like = xr.DataArray(np.zeros((slice_count, 500)), {"t": np.arange(500.0)}, ("run", "t"))
    return model, model.simulate(like, "t", seed=seed)


@pytest.mark.parametrize("window", [{"bandwidth": 0.2}, {"neighbors": 60}])
def test_bias_is_attained_by_parabola_and_cone(window):
    parabola = make_stations(3 * X**2, x=X).ned.regress("x", **window)
    bound = parabola.bernstein({"x": 0.5}, NO_NOISE, max_curvature=6)
    assert float(bound.bias) == pytest.approx(float(bound.estimate) - 0.75)
    cone = make_stations(2 * abs(X - 0.5), x=X).ned.regress("x", degree=0, **window)
    bound = cone.bernstein({"x": 0.5}, NO_NOISE, max_gradient=2)
    assert float(bound.radius) == pytest.approx(float(bound.estimate))


@pytest.mark.parametrize("bandwidth", [15, 150])
def test_limits_cover_mean_function_at_edges(bandwidth):
    model, errors = simulate_series(0.7, 0.3, 200)
    targets = xr.DataArray(t := np.array([-10.0, 0, 125, 499]), {"t": t})
    fit = (errors + np.sin(errors.t / 80)).ned.regress("t", bandwidth=bandwidth)
    bound = fit.bernstein(targets, model, max_gradient=1 / 80, max_curvature=1 / 80**2, max_distance=False)
    assert bound.guaranteed and np.isfinite(bound.radius).all()
    assert (abs(bound.estimate - np.sin(targets / 80)) <= bound.radius).mean("run").min() >= 0.92


def test_curvature_alone_gives_no_bound_for_local_constant():
    bound = (
        make_stations(X, x=X).ned.regress("x", degree=0, bandwidth=0.2).bernstein({"x": 0}, GAUSSIAN, max_curvature=1)
    )
    assert np.isinf(bound.bias) and bound.vacuous


def test_bias_on_sphere_covers_linear_function_of_position():
    rng, radius = np.random.default_rng(0), 6371.0088
    lon, lat = rng.uniform(-180, 180, 600), np.degrees(np.arcsin(rng.uniform(-1, 1, 600)))
    data = make_stations(np.sin(np.radians(lat)), lon=lon, lat=lat).assign_attrs(units="K")
    targets = make_point_targets(lon=[0, 179, 40], lat=[90, 45, 0])
    fit = data.ned.regress(["lon", "lat"], bandwidth="4000 km")
    bound = fit.bernstein(targets, NO_NOISE, max_curvature=f"{radius**-2} K/km**2")
    ratios = abs(bound.estimate - np.sin(np.radians(targets["lat"]))) / bound.bias
    assert ratios.max() <= 1 and ratios[0] > 0.9


def test_limits_convert_units_and_accept_mapping():
    data = make_scattered_field(200).assign_attrs(units="K")
    data = data.assign_coords(x=data.x.assign_attrs(units="km"), y=(1000 * data.y).assign_attrs(units="m"))
    fit, targets = data.ned.regress(["x", "y"], bandwidth="300 m"), {"x": 0.5, "y": 500}
    joint, separate = (
        fit.bernstein(targets, GAUSSIAN, max_gradient=limit).bias for limit in ("5 K/km", {"x": 5, "y": "5 mK/m"})
    )
    assert joint < separate < joint * 2**0.5
    for limit, message in (5, "ambiguous"), ({"x": 5}, "one limit for each"), ("5 K", "convert"), (-1, "negative"):
        with pytest.raises(xned.InputError, match=f"max_gradient.*{message}"):
            fit.bernstein(targets, GAUSSIAN, max_gradient=limit)


def test_linear_covariate_adds_no_bias():
    height = np.random.default_rng(1).uniform(0, 1000, 500)
    fit = make_stations(X**2 - 0.01 * height, x=X, height=height).ned.regress("x", bandwidth=0.2, linear="height")
    bound = fit.bernstein({"x": 0.5, "height": 400}, NO_NOISE, max_curvature=2)
    assert abs(bound.estimate + 3.75) <= bound.bias * (1 + 1e-9) < 0.01


def test_value_range_and_alternative():
    fit = make_stations(np.random.default_rng(0).random(500) < 0.02, x=X).ned.regress("x", bandwidth=0.1)
    assumptions, options = xned.NED.independent(std=5), {"max_gradient": 0.1, "value_range": (0, 1)}
    both, upper = (fit.bernstein({"x": 0.5}, assumptions, alternative=a, **options) for a in ("two-sided", "less"))
    assert both.lower == 0 and upper.upper < both.upper < 0.3
    assert both.inequality == "martingale" and "max_gradient: 0.1" in both.assumptions
    with pytest.raises(xned.InputError, match="outside value_range"):
        fit.bernstein({"x": 0.5}, assumptions, value_range=(0, 0.5))


@pytest.mark.parametrize("limits", [{}, {"max_curvature": 1e-4}])
def test_autoregressive_errors_reject_independence(limits):
    errors = simulate_series(0.7, 0.3, 1)[1]
    with pytest.raises(xned.InputError, match="residuals that should be independent"):
        (errors + errors.t / 50).ned.regress("t", bandwidth=60).bernstein({"t": 9}, GAUSSIAN, **limits)


@pytest.mark.parametrize(("period", "bandwidth", "std"), [(250, 400, 0.9), (20, 400, 0.3), (20, 3, 0.9)])
def test_unresolved_mean_function_does_not_reject_independence(period, bandwidth, std):
    errors = simulate_series(0.0, 0.3, 20)[1]
    fit = (errors + np.sin(2 * np.pi * errors.t / period)).ned.regress("t", bandwidth=bandwidth)
    for limits in {}, {"max_gradient": 2 * np.pi / period}:
        assert fit.bernstein({"t": 9}, xned.NED.independent(std=std), **limits).guaranteed


def test_step_rejects_gradient_limit():
    fit = make_stations(50.0 * (X > 0.5), x=X).ned.regress("x", bandwidth=0.1)
    with pytest.raises(xned.InputError, match="one error is at least"):
        fit.bernstein({"x": 0.5}, xned.NED.independent(bound=1), max_gradient=1)


def test_bias_bound_is_lazy_and_invariant_to_chunking(scheduler):
    data = make_scattered_field(200, slices=2, gaps=0.1)
    lazy, eager = (
        d.ned.regress(["x", "y"], bandwidth=0.3).bernstein({"x": [0, 0.5], "y": 0.5}, GAUSSIAN, max_curvature=25)
        for d in (data.chunk(station=80, time=1), data)
    )
    assert scheduler.computes == 0
    assert_same(lazy.radius, eager.radius)


def test_gradient_limit_on_curves():
    amplitudes = xr.DataArray(X[::5], dims="case")
    curves = amplitudes * xr.DataArray(np.ones(5), {"z": np.linspace(0, 1, 5)})
    fit = (2 * amplitudes).ned.regress_curves(curves, "z", metric=xned.L2(), local="constant", neighbors=20)
    bound = fit.bernstein(0 * curves[0], NO_NOISE, max_gradient=2)
    assert float(bound.bias) == pytest.approx(float(bound.estimate))
    with pytest.raises(xned.InputError, match="max_curvature"):
        fit.bernstein(curves[0], NO_NOISE, max_curvature=2)


@pytest.mark.parametrize("limits", [{"max_curvature": 20}, {"max_gradient": 2}])
def test_minimum_radius_is_near_best_bandwidth_and_ignores_values(limits):
    data, select = make_stations(X / 2, x=X), xned.MinimumRadius(GAUSSIAN, **limits)
    fit = data.ned.regress("x", select=select)
    bound = fit.bernstein(None, GAUSSIAN, **limits)
    radii = [
        data.ned.regress("x", bandwidth=bandwidth).bernstein(None, GAUSSIAN, **limits).radius.mean()
        for bandwidth in np.geomspace(0.04, 0.4, 9)
    ]
    assert bound.guaranteed and bound.radius.mean() < 1.03 * min(radii)
    assert (data**2).chunk(200).ned.regress("x", select=select).bandwidth == fit.bandwidth
    assert data.ned.regress("x", select=select, neighbors="auto").neighbors > 20


def test_minimum_radius_needs_limit_on_bias():
    with pytest.raises(xned.InputError, match="neither max_gradient nor max_curvature"):
        xned.MinimumRadius(GAUSSIAN)
    with pytest.raises(xned.InputError, match="degree=0"):
        make_stations(X, x=X).ned.regress("x", degree=0, select=xned.MinimumRadius(GAUSSIAN, max_curvature=1))


def test_bias_wraps_with_periodic_predictor():
    fit = make_stations(np.cos(2 * np.pi * X), x=X).ned.regress("x", period={"x": 1}, bandwidth=0.1)
    bound = fit.bernstein({"x": 0}, NO_NOISE, max_curvature=4 * np.pi**2)
    assert 0.9 < abs(bound.estimate - 1) / bound.bias <= 1
