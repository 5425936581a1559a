import numpy as np
import pytest

import xned
from tests.bounds.fields import make_site_array

GROWING = xned.NED(std=1, bound=2, mixing=xned.Geometric(0.1, 2), tau=1)


@pytest.mark.parametrize("method", ["best", "theorem"])
def test_tau_multiplies_mixing_by_power_of_site_count(method):
    data = make_site_array(np.arange(5000))
    actual, expected, smaller = (
        data.ned.bernstein("x", assumptions, method=method).radius
        for assumptions in (GROWING, *(xned.NED(std=1, bound=2, mixing=xned.Geometric(s, 2)) for s in (500, 0.1)))
    )
    assert smaller < actual == pytest.approx(float(expected))


def test_calls_without_data_honor_tau():
    box = {"n": 10**6, "min_distance": 1, "sides": 10**6}
    assert xned.Theorem(GROWING.lipschitz(1), **box).radius(0.95) > xned.Theorem(GROWING, tau=0, **box).radius(0.95)
    assert xned.check_rate(GROWING, n=1000, moments=6).failed[0].startswith("tau")
    with pytest.raises(xned.InputError, match="tau=1"):
        GROWING.covariance_bound(5)


def test_higher_degree_uses_more_smoothness():
    linear, cubic = (xned.check_rate(30, n=10_000, moments=6, smoothness=4, degree=degree) for degree in (1, 3))
    assert not linear.assured and cubic.assured
    assert cubic.rate == pytest.approx((np.log(1e4) / 1e4) ** (4 / 9))
