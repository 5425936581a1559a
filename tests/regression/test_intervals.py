import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from scipy.spatial.distance import cdist

import xned
from tests import reference
from tests.benchmarks import simulated
from tests.samples import assert_same, make_point_targets, make_scattered_field, make_stations
from xned.regression import variance_factors

TARGETS = make_scattered_field(20, seed=1)
XY = ["x", "y"]


def simulate_dependent_data(slice_count, correlation_range=0.08, count=900, dimensions=2, seed=0):
    """Return slices with a smooth trend and exponential errors of standard deviation 0.4, and the trend."""
    rng = np.random.default_rng(seed)
    sites = simulated.make_random_sites(count, dimensions, False, rng)
    trend = simulated.TRENDS[dimensions][0](sites)
    errors = 0.4 * simulated.draw_gaussian_fields(
        simulated.build_correlation_matrix(sites, "exponential", correlation_range, 0.1), slice_count, rng
    )
    return make_stations(trend[:, None] + errors, **dict(zip(XY, sites.T, strict=False))), xr.DataArray(
        trend, dims="station"
    )


def compute_reference_weights(sites, target, bandwidth, geometry=reference.plane):
    offsets, distance = geometry(sites, target)
    terms = reference.build_design_matrix(offsets / bandwidth, 1)
    return reference.compute_coefficient_weights(terms, reference.evaluate_profile("biweight", distance / bandwidth))[0]


@pytest.mark.parametrize("family", ["exponential", "gaussian"])
def test_standard_errors_are_the_double_sum(family):
    data = make_scattered_field(400, slices=2, gaps=0.1)
    sill = xr.DataArray([0.5, 2.0], dims="time")
    fit = data.ned.regress(XY, bandwidth=0.3, dependence=xned.Dependence(family, sill=sill, range=0.1, nugget=0.2))
    band, prediction = fit.interval(TARGETS), fit.interval(TARGETS, kind="prediction")
    assert_same(band.estimate, fit.predict(TARGETS), 0)
    for time in range(2):
        valid_slice = data.isel(time=time).dropna("station")
        sites, targets = np.c_[valid_slice.x, valid_slice.y], np.c_[TARGETS.x, TARGETS.y]

        def compute_covariance(a, b, time=time):
            return float(sill[time]) * np.exp(-((cdist(a, b) / 0.1) ** (1 + (family == "gaussian"))))

        weights = np.array([compute_reference_weights(sites, target, 0.3) for target in targets])
        variance = np.einsum(
            "ti,ij,tj->t", weights, compute_covariance(sites, sites) + 0.2 * np.eye(len(sites)), weights
        )
        total, shared = float(sill[time]) + 0.2, (weights * compute_covariance(targets, sites)).sum(axis=1)
        assert_same(band.stderr.isel(time=time), np.sqrt(variance))
        assert_same(band.n_eff.isel(time=time), total / variance)
        assert_same(prediction.stderr.isel(time=time), np.sqrt(total - 2 * shared + variance))


def test_a_covariate_with_errors_that_depend_on_the_sphere():
    data = make_scattered_field(300)
    fit = data.ned.regress("height", bandwidth=600, dependence=xned.Dependence("exponential", sill=1, range="200 km"))
    assert "lon, lat" in repr(fit)
    sites = np.c_[data.lon, data.lat]
    arcs = np.array([reference.sphere(sites, site)[1] for site in sites])
    covariance = np.exp(-2 * reference.EARTH_RADIUS_KM * np.sin(arcs / reference.EARTH_RADIUS_KM / 2) / 200)
    weights = compute_reference_weights(data.height.values[:, None], [800], 600)
    assert_same(fit.interval(height=800).stderr, np.sqrt(weights @ covariance @ weights), 1e-7)


def test_wide_windows_are_close_to_the_double_sum():
    x = np.linspace(0, 1, 6000)
    model = xned.Dependence("exponential", sill=1, range=0.01)
    weights = compute_reference_weights(x[:, None], [0.5], 0.45)
    exact = weights @ np.exp(-abs(x[:, None] - x) / 0.01) @ weights
    actual = make_stations(x, x=x).ned.regress("x", bandwidth=0.45, dependence=model).interval(x=0.5).stderr
    assert actual == pytest.approx(np.sqrt(exact), rel=0.04)


@pytest.mark.parametrize(("dimensions", "correlation_range"), [(1, 0.015), (2, 0.08), (2, 0)])
def test_coverage_and_error(dimensions, correlation_range):
    (data, trend), on = simulate_dependent_data(24, correlation_range, dimensions=dimensions), XY[:dimensions]
    fit, targets, trend = (
        data.ned.regress(on, estimand="trend"),
        data[::9, 0].drop_vars("time", errors="ignore"),
        trend[::9],
    )

    def is_covered(band):
        return (band.lower <= trend) & (trend <= band.upper)

    def compute_mse(fit):
        return float(((fit.predict(targets) - trend) ** 2).mean())

    assert 0.91 < is_covered(fit.interval(targets)).mean() < 0.985
    assert is_covered(fit.interval(targets, kind="simultaneous")).all("station").mean() > 0.7
    assert compute_mse(fit) < 1.25 * min(
        compute_mse(data.ned.regress(on, bandwidth=h)) for h in np.geomspace(0.08, 0.6, 9)
    )
    assert 0.93 < fit.validate().coverage.mean() < 0.97
    if correlation_range:
        naive = data.ned.regress(on, bandwidth=fit.bandwidth, neighbors=fit.neighbors, dependence="independent")
        assert is_covered(naive.interval(targets)).mean() < 0.8
        assert compute_mse(data.ned.regress(on, select="loo")) > 1.5 * compute_mse(fit)


def test_dependence_is_estimated_per_slice():
    data = xr.concat(
        [
            simulate_dependent_data(3, correlation_range, 1500)[0][:, index] * scale
            for index, (correlation_range, scale) in enumerate(((0, 1), (0.09, 1), (0.09, 10)))
        ],
        "time",
    )
    model = data.ned.regress(XY, estimand="trend").dependence
    assert model.covariance(0.03)[0] < 0.01 and model.nugget[0] + model.sill[0] == pytest.approx(0.16, rel=0.15)
    assert model.covariance(0.03)[1] == pytest.approx(0.9 * 0.16 / np.e, rel=0.6)
    assert model.sill[2] == pytest.approx(100 * float(model.sill[1]), rel=0.3)


def test_bands_follow_the_local_variance_and_the_weights():
    rng = np.random.default_rng(0)
    x = rng.random(2000)
    deviation = np.where(x < 0.5, 0.1, 0.6)
    data = make_stations(x + deviation * rng.normal(size=2000), x=x)
    low_noise_stderr, high_noise_stderr = data.ned.regress("x", bandwidth=0.1).interval(x=[0.25, 0.75]).stderr
    assert 4 < high_noise_stderr / low_noise_stderr < 8

    deviation = rng.choice([0.1, 1], 2000)
    data = make_stations(deviation * rng.normal(size=2000), x=x, weight=deviation**-2)
    band = data.ned.regress("x", degree=0, kernel="uniform", bandwidth=9, weights="weight").interval(x=0.5)
    assert band.stderr == pytest.approx(float(data.weight.sum()) ** -0.5, rel=0.1)


def test_duplicate_rows_do_not_reduce_stderr():
    data = make_scattered_field(400)
    once, twice = (d.ned.regress(XY, bandwidth=0.3).interval(TARGETS) for d in (data, xr.concat([data] * 2, "station")))
    np.testing.assert_allclose(twice.stderr, once.stderr, rtol=0.1)


def test_random_walk_is_reported_as_ambiguous():
    walks = np.random.default_rng(0).normal(size=(1000, 6)).cumsum(axis=0)
    with pytest.warns(xned.XnedWarning, match="cannot be told apart"):
        fit = make_stations(walks, x=np.arange(1000)).ned.regress("x")
    assert (fit.residuals.var("station") < 0.2 * walks.var(axis=0)).all()
    assert "cannot be told apart" in repr(fit) and "cannot be told apart" in fit.interval().caution
    assert not fit.dependence.resolved.all()
    assert "caution" not in repr(simulate_dependent_data(1)[0].ned.regress(XY, estimand="trend"))


def test_low_noise_trend_is_not_oversmoothed():
    x = np.linspace(0, 1, 800)
    trend = np.sin(25 * x)
    fit = make_stations(trend + np.random.default_rng(0).normal(0, 0.01, 800), x=x).ned.regress("x")
    assert abs(fit.predict() - trend).mean() < 0.004


def test_invariant_to_units_order_and_chunks(cluster_client):
    data = simulate_dependent_data(3)[0]
    data[::7, 1] = np.nan
    data = data.assign_coords(height=("station", np.random.default_rng(1).random(900)))
    targets = make_point_targets(x=TARGETS.x, y=TARGETS.y, height=TARGETS.height / 1000)

    def compute_intervals(data, targets=targets):
        fit = pickle.loads(pickle.dumps(data.ned.regress(XY, linear="height")))
        return xr.concat([fit.interval(targets, kind=k) for k in ("pointwise", "simultaneous", "prediction")], "kind")

    expected = compute_intervals(data)
    assert_same(compute_intervals(data.chunk(station=250, time=2)).compute(scheduler=cluster_client), expected)
    other = (1e3 * data[::-1] + 5).assign_coords({n: ("station", 1e4 * data[n].values[::-1]) for n in XY})
    actual = compute_intervals(other, targets | {name: 1e4 * targets[name] for name in XY})
    assert_same((actual.lower - 5) / 1e3, expected.lower, 1e-6)


def test_slices_outside_the_subsample_are_estimated_per_chunk():
    data = make_scattered_field(3000, slices=30, gaps=0.1) * np.arange(1, 31)
    eager, lazy = (
        d.ned.regress(XY, bandwidth=0.2, estimand="trend").dependence for d in (data, data.chunk(station=1000, time=8))
    )
    np.testing.assert_allclose(eager.nugget + eager.sill, (0.2 * np.arange(1, 31)) ** 2, rtol=0.15)
    assert_same(lazy.nugget, eager.nugget)


@pytest.mark.parametrize(
    ("on", "drop", "location", "expected"),
    [
        (["height", "lat", "lon"], [], None, "lon, lat"),
        (["height", "day"], [], None, "day"),
        ("height", [], None, "lon, lat, day"),
        ("height", ["lon", "day"], None, "x, y"),
        ("height", ["lon", "day", "x"], None, "height"),
        ("height", [], "x", "x"),
    ],
)
def test_default_and_explicit_location(on, drop, location, expected):
    data = (
        make_scattered_field()
        .assign_coords(day=("station", np.datetime64("2020-01-01") + np.arange(300)))
        .drop_vars(drop)
    )
    for predictors in on, [data[name] for name in np.atleast_1d(on)]:
        fit = data.ned.regress(predictors, neighbors=50, location=location, estimand="trend")
        assert f"location: {expected} errors" in " ".join(repr(fit).split())
        assert (fit.interval().stderr > 0).all()


def test_degenerate_slices():
    data = make_scattered_field(60, slices=4)
    data[:, 0], data[:, 1], data[1:, 2] = 3, np.nan, np.nan
    for kind in "pointwise", "simultaneous", "prediction":
        band = data.ned.regress(XY, estimand="trend").interval(x=0.5, y=0.5, kind=kind)
        assert_same(band.upper[:2], [3, np.nan])
        assert (band.lower[2:] < band.upper[2:]).all()
    assert data.ned.regress(XY, bandwidth=0.3).interval(x=9, y=9).to_dataarray().isnull().all()


@pytest.mark.parametrize("options", [{"degree": 0}, {"degree": 2}, {"degree": 0, "kernel": xned.Kernel("biweight", 4)}])
def test_other_degrees_cover(options):
    data, trend = simulate_dependent_data(24, 0.005, dimensions=1)
    band = data.ned.regress("x", **options).interval(x=data.x[::9])
    assert 0.91 < ((band.lower <= trend[::9]) & (trend[::9] <= band.upper)).mean() < 0.99


def test_minimax_follows_the_rate_in_any_unit():
    def select_bandwidth(count, scale=1):
        data = make_scattered_field(count)
        return float(data.assign_coords(x=data.x * scale).ned.regress("x", select="minimax").bandwidth)

    assert select_bandwidth(32_000) / select_bandwidth(1000) == pytest.approx(
        (np.log(32_000) / np.log(1000) / 32) ** 0.2, rel=0.03
    )
    assert select_bandwidth(1000, 50) == pytest.approx(50 * select_bandwidth(1000))
    assert 100 < make_scattered_field(1000).ned.regress("x", neighbors="auto", select="minimax").neighbors < 600


def test_plot_panels_and_labels():
    plt.switch_backend("agg")
    data = make_scattered_field(slices=2).assign_attrs(units="degC").rename("$cost$")
    curve, selection, variogram = data.ned.regress("x").plot(time=1)
    assert curve.get_ylabel() == r"\$cost\$ [°C]" and selection.lines and "K²" in variogram.get_ylabel()
    assert len(data.ned.regress(["lon", "lat"]).plot()) == 4
    ax = plt.subplots()[1]
    assert data.ned.regress(XY, linear="height", neighbors=40).plot(ax=ax) is ax and ax.lines
    plt.close("all")


@pytest.mark.parametrize(
    ("options", "interval_options", "message"),
    [
        ({"dependence": "none"}, {}, "dependence="),
        ({"dependence": xned.Dependence("exponential", sill=1, range="5 km")}, {}, "no units"),
        ({"location": "nowhere"}, {}, "location"),
        ({}, {"confidence": 95}, "confidence=95"),
        ({}, {"kind": "uniform"}, "kind="),
    ],
)
def test_invalid_options_raise_input_error(options, interval_options, message):
    with pytest.raises(xned.InputError, match=message):
        make_scattered_field().ned.regress(XY, neighbors=20, **options).interval(**interval_options)


def test_many_targets_in_wide_windows_get_nearly_the_same_bands(monkeypatch):
    data, axis = make_scattered_field(40_000), np.linspace(0, 1, 12)
    fit = data.ned.regress(XY, bandwidth=0.25, dependence=xned.Dependence("exponential", sill=1, range=0.01, nugget=1))
    direct = fit.interval(x=axis, y=axis)
    monkeypatch.setattr(
        variance_factors, "DEFAULT_THRESHOLDS", variance_factors.DEFAULT_THRESHOLDS._replace(target_count=0)
    )
    actual = fit.interval(x=axis, y=axis)
    assert_same(actual.upper + actual.lower, direct.upper + direct.lower)
    assert 0 < abs(actual.stderr / direct.stderr - 1).max() < 0.2


@pytest.mark.parametrize("kind", ["pointwise", "prediction"])
@pytest.mark.parametrize("options", [{}, {"neighbors": 30}, {"neighbors": 30, "degree": 0}])
def test_limits_keep_widening_beyond_the_data(kind, options):
    x, distant_x = np.linspace(0, 1, 200), np.array([3.0, 10, 100])
    data = make_stations(2 * x + np.random.default_rng(0).normal(0, 0.1, 200), x=x)
    band = data.ned.regress("x", **options).interval(x=distant_x, kind=kind, max_distance=False)
    assert ((band.lower < 2 * distant_x) & (2 * distant_x < band.upper)).all()
    assert ((band.upper - band.lower).diff("x") > 0).all()


def test_a_predictions_standard_error_agrees_with_its_limits():
    """The error model cannot describe a cycle, so the standard error must come from held-out errors."""
    x = np.arange(400.0)
    data = make_stations(5 * np.sin(x / 2) + np.random.default_rng(0).normal(size=400), x=x)
    band = data.ned.regress("x").interval(kind="prediction")
    assert 1.5 < ((band.upper - band.estimate) / band.stderr).median() < 2.3


def test_long_memory_is_distinguished_from_short():
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 1000)
    covariances = (
        simulated.build_fractional_covariance(1000, 0.85),
        simulated.build_correlation_matrix(x[:, None], "exponential", 0.01),
    )
    fits = (
        make_stations(np.sin(4 * x)[:, None] + 0.4 * simulated.draw_gaussian_fields(c, 4, rng), x=x).ned.regress("x")
        for c in covariances
    )
    assert [fit.dependence.decay for fit in fits] == ["algebraic", "geometric"]
