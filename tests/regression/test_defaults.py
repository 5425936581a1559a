"""`regress` with no options: the estimand, the window and the coverage of the limits."""

import numpy as np
import pytest
import xarray as xr

import xned
from tests.benchmarks import default_window, simulated
from tests.samples import assert_same, make_scattered_field, make_stations
from tests.shared_data import load_shared_dataset

pytestmark = pytest.mark.filterwarnings("ignore:The trend and dependence")
XY = ["x", "y"]


def compute_coverage(band, truth):
    return float(((band.lower <= truth) & (truth <= band.upper)).mean())


@pytest.mark.parametrize(
    "name",
    ["30 cycles", "peak", "step", "Doppler", "bumps", "monthly cycle on a curve, AR(0.5)", "thermocline, 10 levels"],
)
def test_smooth_structure_is_signal_at_any_scale(name):
    error, coverage, *_ = default_window.evaluate_case(default_window.CASES[name], 1, np.random.default_rng(0))
    assert error < 1.5 and coverage > 0.88


def test_short_autoregressive_series_are_covered():
    case = default_window.CASES["line, 45 points, AR(0.5)"]
    assert default_window.evaluate_case(case, 12, np.random.default_rng(0))[1] > 0.88


@pytest.mark.parametrize(
    ("on", "options", "expected"),
    [
        (XY, {}, "field"),
        (["lon", "lat", "height"], {}, "field"),
        (XY, {"select": "dependence"}, "trend"),
        (XY, {"dependence": "independent"}, "trend"),
        (XY, {"error_range": 0.1}, "trend"),
        (XY, {"estimand": "Trend"}, "trend"),
        ("x", {"location": "x"}, "trend"),
        ("x", {"location": "x", "select": "loo"}, "field"),
        ("height", {"estimand": "field"}, "trend"),
    ],
)
def test_estimand_is_resolved_and_reported(on, options, expected):
    fit = make_scattered_field(50).ned.regress(on, neighbors=20, **options)
    assert fit.estimand == fit.predict().estimand == expected and f"estimand:  {expected}" in repr(fit)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimand": "mean"}, "estimand='mean'"),
        ({"estimand": "field", "select": "dependence"}, "conflicts with select"),
        ({"estimand": "field", "error_range": 1}, "conflicts with error_range"),
        ({"dependence": "independent", "error_range": 1}, "only one"),
        ({"quantile": 0.9, "transform": "direction"}, "no order"),
        ({"error_range": -1}, "error_range"),
    ],
)
def test_conflicting_options_raise_input_error(options, message):
    with pytest.raises(xned.InputError, match=message):
        make_scattered_field(50).ned.regress(XY, **options)


@pytest.mark.parametrize("options", [{}, {"bandwidth": 0.3}])
def test_limits_of_a_map_hold_the_field_at_new_sites(options):
    rng = np.random.default_rng(0)
    sites = rng.random((700, 2))
    field = simulated.draw_gaussian_fields(simulated.build_correlation_matrix(sites, "exponential", 0.4), 2, rng)
    truth = make_stations(field, x=sites[:, 0], y=sites[:, 1])
    data = (truth + 0.3 * rng.normal(size=truth.shape))[:500]
    assert 0.91 < compute_coverage(data.ned.regress(XY, **options).interval(truth[500:, 0]), truth[500:]) < 0.985


def test_field_stderr_in_a_wide_window_matches_the_error():
    data, targets = make_scattered_field(6000), make_scattered_field(64, seed=1)
    band = data.ned.regress(XY, bandwidth=0.6).interval(targets)
    errors = band.estimate - np.sin(4 * targets.x) * np.cos(3 * targets.y)
    assert 0.5 < np.sqrt((errors**2).mean() / (band.stderr**2).mean()) < 1.5


def test_error_range_makes_a_short_cycle_an_error():
    days = np.arange(1000)
    slow = np.sin(days / 150)
    values = slow + np.sin(days / 3) + np.random.default_rng(0).normal(0, 0.2, 1000)
    series = xr.DataArray(values, {"time": xr.date_range("2000", periods=1000)})
    assert (series.ned.regress("time").predict() - slow).std() > 0.6
    assert (series.ned.regress("time", error_range="2 months").predict() - slow).std() < 0.15


def test_covariate_along_time_is_covered():
    rng, draw, coverages = np.random.default_rng(0), default_window.build_autoregression(0.8), []
    for _ in range(12):
        x, errors = draw(range(60), 2, rng).T
        data = xr.DataArray(x + errors, {"time": np.arange(60), "u": ("time", x)}, "time")
        coverages.append(compute_coverage(data.ned.regress("u").interval(), x))
    assert np.mean(coverages) > 0.88


def test_covariate_in_a_panel_with_shared_daily_errors_is_covered():
    rng = np.random.default_rng(0)
    u = xr.DataArray(rng.normal(size=(60, 1)) + 0.3 * rng.normal(size=(60, 15)), dims=("time", "station"), name="u")
    coords = {"time": np.arange(60), "x": ("station", rng.random(15)), "y": ("station", rng.random(15))}
    errors = xr.DataArray(rng.normal(size=(60, 1)) + 0.5 * rng.normal(size=(60, 15)), coords, u.dims)
    band = (u + errors).ned.regress(u, degree=0, kernel="uniform", bandwidth=99).interval(u=0)
    assert 0.7 < band.stderr / np.sqrt(1 / 60 + 0.25 / 900) < 1.8


@pytest.mark.parametrize("estimand", ["field", "trend"])
@pytest.mark.parametrize("is_binary", [False, True])
def test_extreme_values_leave_limits_of_positive_width(estimand, is_binary):
    rng = np.random.default_rng(0)
    x, y = rng.random((2, 400))
    truth = np.full(400, 0.02) if is_binary else np.sin(4 * x)
    values = 1.0 * (rng.random(400) < 0.02) if is_binary else np.r_[-9999, truth[1:] + rng.normal(0, 0.1, 399)]
    band = make_stations(values, x=x, y=y).ned.regress(XY, estimand=estimand).interval()
    assert (band.stderr > 0).all() and compute_coverage(band, truth) > 0.85


@pytest.mark.parametrize("estimand", ["field", "trend"])
def test_copies_with_rounded_coordinates_change_little(estimand):
    rng = np.random.default_rng(0)
    lon, lat = np.array([[10], [50]]) + rng.random((2, 400))
    once = make_stations(np.sin(4 * lon) + rng.normal(0, 0.1, 400), lon=lon, lat=lat)
    twice = xr.concat([once, once.assign_coords(lon=once.lon.astype("f4"), lat=once.lat.astype("f4"))], "station")
    expected, actual = (d.ned.regress(["lon", "lat"], estimand=estimand).interval(once) for d in (once, twice))
    assert 0.7 < actual.stderr.median() / expected.stderr.median() < 1.4
    assert compute_coverage(actual, np.sin(4 * lon)) > 0.88


@pytest.mark.parametrize("estimand", ["field", "trend"])
def test_chunks_change_no_limits_of_many_small_slices(estimand):
    data = make_scattered_field(30, slices=130, gaps=0.2)
    eager, lazy = (d.ned.regress(XY, estimand=estimand).interval(x=0.5, y=0.5) for d in (data, data.chunk(time=129)))
    assert_same(lazy.compute(), eager, 1e-6)


def test_casts_are_followed():
    casts = load_shared_dataset("wod_osd_ragged.nc")
    fit = casts[["Temperature", "z", "Temperature_row_size", "z_row_size"]].ned.regress("z", group_by="z_row_size")[
        "Temperature"
    ]
    assert abs(fit.residuals).max() < 2
