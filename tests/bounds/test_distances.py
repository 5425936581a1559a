"""Ambiguous lengths and rounded coordinates must widen a range."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.bounds.fields import compute_mean_bound, make_site_array
from xned import NED, Geometric, InputError, Theorem


def compute_variance(data, on, assumptions):
    """Return the bound on the variance of the mean, from Chebyshev's radius."""
    return float(data.ned.bernstein(on, assumptions, confidence=0.75).candidates.sel(candidate="B1")) ** 2 / 4


def is_pair_dependent(length, **coords):
    data = xr.DataArray(np.zeros(2), dims="site").assign_coords({k: ("site", *v) for k, v in coords.items()})
    variance = compute_variance(data, list(coords), NED.finite_range(length, std=1))
    assert variance in (pytest.approx(0.5), pytest.approx(1))
    return variance > 0.75


@pytest.mark.parametrize(
    ("length", "dates", "expected"),
    [
        ("1 month", ["2020-07-01", "2020-08-01"], True),
        (np.timedelta64(1, "M"), ["2020-07-01", "2020-08-01"], True),
        ("1 MS", ["2020-07-01", "2020-08-01"], True),
        ("1 month", ["2020-07-01", "2020-08-02"], False),
        ("1 year", ["2020-01-01", "2021-01-01"], True),
        ("1 Y", ["2020-01-01", "2021-01-01"], True),
        ("1 year", ["2020-01-01", "2021-01-02"], False),
        ("30 days", ["2020-07-01", "2020-08-01"], False),
    ],
)
def test_calendar_units_take_their_longest_duration(length, dates, expected):
    assert is_pair_dependent(length, time=(pd.to_datetime(dates),)) == expected


def test_numeric_calendar_axis_takes_its_shortest_duration():
    months = np.array([1, 2]), {"units": "months"}
    assert is_pair_dependent("28 days", time=months)
    assert not is_pair_dependent("0.99 month", time=months)
    assert is_pair_dependent("1 month", time=(np.array([0, 31 / 365]), {"units": "year"}))


def test_local_day_includes_daylight_saving_hour():
    times = pd.date_range("2020-10-25", periods=2, tz="Europe/Berlin")
    for index, expected in (times, 1), (times.tz_convert("UTC"), 0.5):
        data = xr.DataArray(np.zeros(2), {"time": index}, "time")
        assert compute_variance(data, "time", NED.finite_range("1 day", std=1)) == pytest.approx(expected)


def test_calendar_units_are_widened_without_data():
    monthly, daily = (NED.finite_range(length, std=1, bound=1) for length in ("1 month", "31 days"))
    assert monthly.covariance_bound(["31 days", "32 days"]).values.tolist() == [1, 0]
    box = {"n": 10**5, "min_distance": "1 day", "sides": "99999 days"}
    assert Theorem(monthly, **box).radius() == pytest.approx(Theorem(daily, **box).radius())


def test_sphere_allows_for_earth_flattening():
    meridian = {"lon": (np.zeros(2),), "lat": (np.array([-0.5, 0.5]),)}  # 110.57 km on WGS 84
    assert is_pair_dependent("111 km", **meridian)
    assert not is_pair_dependent("110 km", **meridian)


@pytest.mark.parametrize("size", [400, 3000])
def test_float32_rounding_keeps_ties_dependent(size):
    x = (1024 + 0.1 * np.arange(size)).astype(np.float32)
    assert compute_variance(make_site_array(x), "x", NED.finite_range(0.1, std=1)) >= (3 * size - 2) / size**2


def test_float32_longitudes_keep_ties_dependent():
    lon = (300 + 0.01 * np.arange(300)).astype(np.float32)
    data = make_site_array([lon, 0 * lon]).rename(x="lon", y="lat")
    assert compute_variance(data, ["lon", "lat"], NED.finite_range("0.01 deg", std=1)) >= 898 / 300**2


def test_float32_rounding_does_not_reduce_theorem_radius():
    x, assumptions = 1024 + 0.1 * np.arange(3000), NED.finite_range(0.3, std=1, bound=1)
    single, double = (
        compute_mean_bound(x.astype(dtype), assumptions, method="theorem").radius for dtype in (np.float32, float)
    )
    assert single >= double


def test_mapped_range_requires_exceeding_either_length():
    lengths = {"x": "300 km", "time": "10 days"}
    for km, hours, expected in (290, 228, True), (300, 240, True), (430, 0, False), (0, 345, False):
        coords = {"x": (np.array([0, km]), {"units": "km"}), "time": (np.array([0, hours], "m8[h]"),)}
        assert is_pair_dependent(lengths, **coords) == expected
    assumptions = NED.finite_range(lengths, std=1)
    assert assumptions.covariance_bound({"x": "290 km", "time": "9.5 days"}) == 1
    assert assumptions.covariance_bound({"time": "15 days"}) == 0
    with pytest.raises(InputError, match="mapping"):
        assumptions.covariance_bound("5 km")


@pytest.mark.parametrize("axis", ["x", "y"])
def test_covariance_callable_receives_true_distances(axis):
    coords = {name: ("site", np.arange(2000.0) * (name == axis), {"units": "km"}) for name in "xy"}
    data, lags = xr.DataArray(np.zeros(2000), coords, "site"), np.abs(np.arange(-1999, 2000))
    constants = {"std": 0.5, "bound": 1, "covariance": lambda distance: 0.25 * np.exp(-distance / 30)}
    assumptions = NED(**constants, decay=Geometric(0.5, {"x": "6000 km", "y": "60 km"}))
    exact = (2000 - lags) @ constants["covariance"](lags) / 2000**2
    assert exact <= compute_variance(data, ["x", "y"], assumptions) <= 1.05 * exact


def test_callable_on_axes_of_different_kinds_raises():
    data = xr.DataArray(np.zeros((3, 3)), {"x": range(3), "time": pd.date_range("2020", periods=3)})
    assumptions = NED(std=1, covariance=lambda d: np.exp(-d), decay=Geometric(1, {"x": 1, "time": "1 day"}))
    with pytest.raises(InputError, match="covariance is a function of one distance"):
        data.ned.bernstein(["x", "time"], assumptions)


def test_filter_axes_follow_order_of_on():
    data = xr.DataArray(np.zeros((40, 1)), {"y": np.arange(40), "x": [0]})
    along_first_axis = NED.moving_average([[1], [1]], step=1, innovation_std=1)
    assert compute_variance(data, ["y", "x"], along_first_axis) == pytest.approx((39 * 4 + 2) / 40**2)
    assert compute_variance(data, ["x", "y"], along_first_axis) == pytest.approx(2 / 40)
