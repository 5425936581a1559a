import numpy as np
import pint
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import xned
from tests.diagnostics.linear_model.samples import (
    assign_months,
    build_correlation_matrix,
    compute_rejection_rate,
    insert_gaps,
    simulate_network,
    simulate_series,
)

parametrize_methods = pytest.mark.parametrize("method", ["gls", "theil-sen"])


@pytest.mark.parametrize(
    ("errors", "count"), [("AR(0.0)", 120), ("AR(0.9)", 400), ("AR(0.8) + white", 200), ("d = 0.2", 400)]
)
def test_trend_has_nominal_size_and_nearly_optimal_width(errors, count):
    result = simulate_series(errors, count, 2000).ned.estimate_trend("time")
    design = np.vander(np.arange(count), 2)
    information = design.T @ np.linalg.solve(build_correlation_matrix(errors, count), design)
    assert compute_rejection_rate(result) <= 0.07
    assert (result.upper - result.slope).mean() < 1.4 * 1.96 * np.linalg.inv(information)[0, 0] ** 0.5
    assert ((result.pvalue < 0.05) == (result.lower * result.upper > 0)).all()


def test_mann_kendall_has_nominal_size_with_dependence_ties_and_gaps():
    rain = insert_gaps(simulate_series("AR(0.75)", 150, 600)).clip(0).round(1)
    assert compute_rejection_rate(rain.ned.estimate_trend("time", method="theil-sen")) <= 0.08


@pytest.mark.parametrize("decimals", [0, 8])
def test_theil_sen_slope_matches_scipy(decimals):
    data = insert_gaps(simulate_series("AR(0.5)", 90, 20))
    data[0, 3] = 1e30
    data = (
        (data + data.time * data.run / 200)
        .round(decimals)
        .assign_coords(time=np.random.default_rng(0).integers(70, size=90))
    )
    result = data.ned.estimate_trend("time", method="theil-sen")
    expected = [stats.theilslopes(row.dropna("time"), row.dropna("time").time).slope for row in data]
    assert_allclose(result.slope, expected, rtol=1e-12)
    assert ((result.lower <= result.slope) & (result.slope <= result.upper)).all()


@parametrize_methods
@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
def test_cycle_does_not_bias_the_slope_when_seasons_are_missing(method, calendar):
    noise = assign_months(simulate_series("AR(0.0)", 360, 1)[0], calendar)
    month, years = noise.time.dt.month, np.arange(360) / 12
    data = noise / 20 + 10 * np.cos(month * np.pi / 6) ** 3 + 0.03 * years
    data = data.where((years > 15) | month.isin([5, 6, 7, 8])).assign_attrs(units="degC")
    result = data.ned.estimate_trend("time", per="decade", method=method)
    assert result.lower < 0.3 < result.upper < result.lower + 0.05
    assert "decade" in result.slope.units
    assert data.ned.estimate_trend("time", per="decade", season=None).slope > 0.5


@parametrize_methods
def test_slope_units_convert(method):
    data = assign_months(simulate_series("AR(0.5)", 100, 2))
    quantified = data.copy(data=pint.Quantity(data.values, "degC"))
    expected = data.ned.estimate_trend("time", per="year", method=method).slope
    for per in None, "decade", "century", "5 years", np.timedelta64(30, "D"):
        assert_allclose(
            quantified.ned.estimate_trend("time", per=per, method=method).slope.data.m_as("K/year"), expected
        )


def test_records_that_do_not_resolve_a_year_get_no_cycle():
    data = simulate_series("AR(0.5)", 60, 2)
    for frequency in "YS", "D":
        dated = data.assign_coords(time=xr.date_range("1950", periods=60, freq=frequency))
        xr.testing.assert_identical(dated.ned.estimate_trend("time"), dated.ned.estimate_trend("time", season=None))


@parametrize_methods
def test_constant_short_and_empty_series_give_nan(method):
    values = np.full((4, 50), np.nan)
    values[0], values[1, :4], values[3] = 0.1, [1, 3, 2, 5], np.arange(50) / 4
    result = xr.DataArray(values, {"time": np.arange(50)}, ("run", "time")).ned.estimate_trend("time", method=method)
    assert result.isel(run=slice(3)).to_dataarray().isnull().all()
    assert_allclose([result.lower[3], result.upper[3]], 0.25)
    assert result.pvalue[3] < 1e-3


@parametrize_methods
def test_series_is_independent_of_its_neighbors_gaps_and_row_order(method):
    data = assign_months(insert_gaps(simulate_series("AR(0.5)", 200, 11)))
    actual = (data * 1e3 + 1e7).isel(time=np.random.default_rng(0).permutation(200)).T
    actual = actual.ned.estimate_trend("time", method=method).isel(run=9)
    expected = data[9].dropna("time").ned.estimate_trend("time", method=method)
    assert_allclose(actual.to_dataarray() / [1e3, 1e3, 1e3, 1e3, 1, 1], expected.to_dataarray(), rtol=1e-4)


def test_times_can_differ_between_series():
    data = simulate_series("AR(0.5)", 80, 3)
    data = data.assign_coords(age=data.time ** xr.DataArray([1, 1.5, 0.5], dims="run"))
    xr.testing.assert_allclose(
        data.ned.estimate_trend("age", dim="time").isel(run=1), data[1].ned.estimate_trend("age")
    )


def test_monthly_cycle_costs_little_precision():
    data = insert_gaps(simulate_series("AR(0.5)", 120, 300))
    ratio = assign_months(data).ned.estimate_trend("time", per="month").stderr / data.ned.estimate_trend("time").stderr
    assert 0.9 < ratio.median() < 1.2


def test_groups_match_separate_series():
    data = simulate_series("AR(0.5)", 90, 1)[0]
    data = data.assign_coords(label=data.time % 3 > 0)
    actual = data.ned.estimate_trend("time", group_by="label").sel(label=False, drop=True)
    xr.testing.assert_allclose(actual, data[::3].ned.estimate_trend("time"))


def test_covariate_is_allowed_for():
    data = simulate_series("AR(0.5)", 200, 1)[0] / 10
    index = (simulate_series("AR(0.5)", 200, 1, seed=1)[0] + data.time / 50).rename("index")
    result = (data + index).ned.estimate_trend("time", linear=index)
    assert result.lower < 0 < result.upper < 0.002


@parametrize_methods
@pytest.mark.parametrize("shared_std", [0.0, 1.0])
def test_network_trend_has_nominal_size(method, shared_std):
    result = simulate_network(200, shared_std=shared_std).ned.estimate_trend("time", pool="station", method=method)
    assert compute_rejection_rate(result) <= 0.08
    assert result.stderr.median() < 0.007 + 0.015 * shared_std


@parametrize_methods
def test_network_recovers_the_slope_from_a_cube_or_a_table(method):
    data = simulate_network(1, count=240)[0]
    data = assign_months(data + data.time / 30 + data.station * np.cos(data.time * np.pi / 6 + data.station))
    result = data.ned.estimate_trend("time", per="year", pool="station", method=method)
    assert 0.3 < result.lower < 0.4 < result.upper < 0.5
    rows = data.assign_coords(station=[f"S{index}" for index in range(30)]).stack(row=[...]).reset_index("row")
    actual = rows.dropna("row").ned.estimate_trend("time", per="year", pool="station", method=method)
    xr.testing.assert_allclose(actual, result)


def test_pooled_grid_is_weighted_by_area():
    coords = {"lat": np.arange(-85.0, 90, 10), "lon": [0.0, 120, 240], "year": np.arange(30)}
    data = xr.DataArray(np.random.default_rng(0).normal(size=(18, 3, 30)) / 100, coords)
    data = data + abs(data.lat) * data.year
    assert_allclose(data.ned.estimate_trend("year", pool=["lat", "lon"]).slope, 32.7, atol=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"per": "decade"}, "per='decade'.*no units"),
        ({"season": -1}, "season"),
        ({"method": "ols"}, "method"),
        ({"pool": "time"}, "pool"),
        ({"pool": "site"}, "pool"),
        ({"method": "theil-sen", "linear": "x"}, "no covariates"),
        ({"on": ["time", "x"]}, "several axes"),
    ],
)
def test_errors_name_the_argument(options, message):
    data = simulate_series("AR(0.0)", 10, 2).assign_coords(x=("time", np.ones(10)))
    with pytest.raises(xned.InputError, match=message):
        data.ned.estimate_trend(**{"on": "time"} | options)
