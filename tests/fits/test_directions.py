"""Angles are fitted on the circle."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xned
from tests.samples import assert_same, make_point_targets, make_stations

TARGETS = make_point_targets(x=np.linspace(0.1, 0.9, 9))
CALLS = {
    "regress": lambda data: data.ned.regress("x", bandwidth=0.15),
    "robust": lambda data: data.ned.regress("x", bandwidth=0.15, robust="huber"),
    "krige": lambda data: data.ned.krige("x"),
}


def make_wind(offset=0.0):
    """A direction that veers through north at 60 degrees for each unit of x."""
    x = np.linspace(0, 1, 300)
    angles = (60 * (x - 0.5) + offset + np.random.default_rng(0).normal(0, 5, 300)) % 360
    return make_stations(angles, x=x).assign_attrs(standard_name="wind_from_direction", units="degree")


def wrap_angle(angle):
    return (angle + 180) % 360 - 180


@pytest.mark.parametrize("name", CALLS)
def test_fit_follows_direction_through_north(name):
    fit = CALLS[name](make_wind())
    result = fit.interval(TARGETS)
    assert abs(wrap_angle(result.estimate - 60 * (TARGETS["x"] - 0.5))).max() < 3
    assert ((result.estimate >= 0) & (result.estimate < 360) & (result.upper - result.lower < 12)).all()
    assert abs(fit.residuals).max() < 25 and 4 < fit.validate().rmse < 6 and fit.validate().coverage > 0.9
    assert fit.grid(shape=5).dims == ("x",) and "direction" in repr(fit)


def test_rotation_shifts_estimate_and_keeps_gradient():
    north, south = (CALLS["regress"](make_wind(offset)) for offset in (0, 180))
    assert_allclose(wrap_angle(south.predict(TARGETS) - north.predict(TARGETS) - 180), 0, atol=1e-9)
    assert_same(north.gradient(TARGETS), south.gradient(TARGETS))
    assert_allclose(north.gradient(TARGETS).d_x.mean(), 60, rtol=0.1)


def test_lazy_directions_match_eager(scheduler):
    lazy = CALLS["regress"](make_wind().chunk(100)).predict(TARGETS)
    assert scheduler.computes == 0
    assert_same(lazy, CALLS["regress"](make_wind()).predict(TARGETS))


def test_transform_none_keeps_linear_values():
    assert abs(make_wind().ned.regress("x", bandwidth=0.15, transform=None).predict(x=0.5) - 180) < 60


def test_linear_calls_refuse_directions():
    with pytest.raises(xned.InputError, match="direction"):
        make_wind().ned.dependence("x")
    with pytest.raises(xned.InputError, match="direction"):
        CALLS["regress"](make_wind()).bernstein(TARGETS, xned.NED.independent(bound=1))
