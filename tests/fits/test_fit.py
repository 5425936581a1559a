"""What holds for every kind of `Fit`."""

import inspect

import numpy as np
import pytest
import xarray as xr

import xned
from tests.samples import assert_same, make_scattered_field

XY = ["x", "y"]


def make_curve_fit():
    curves = xr.DataArray(np.random.default_rng(0).normal(size=(80, 5)), dims=("case", "level"))
    return curves.sum("level").ned.regress_curves(curves, "level", metric=xned.L2(), neighbors=12, local="constant")


CALLS = {
    "regress": lambda data: data.ned.regress(XY, linear="height").interval(kind="prediction"),
    "robust": lambda data: data.ned.regress(XY, neighbors=40, robust="bisquare").robustness,
    "grid": lambda data: data.ned.regress(XY, bandwidth=0.05, kernel="gaussian").grid(shape=9),
    "krige": lambda data: data.ned.krige(XY).validate(),
    "curves": lambda data: make_curve_fit().interval(),
    "variogram": lambda data: data.ned.variogram(XY),
    "mean": lambda data: data.ned.mean(XY),
    "moran": lambda data: data.ned.moran(XY),
    "bernstein": lambda data: data.ned.bernstein(XY, xned.NED.finite_range(2, std=1, bound=9)).radius,
}


@pytest.mark.parametrize("name", CALLS)
def test_caller_settings_change_no_result(name):
    data = make_scattered_field(150, slices=2, gaps=0.1)
    expected = CALLS[name](data)
    with np.errstate(all="raise"), xr.set_options(arithmetic_broadcast=False):
        actual = CALLS[name](data)
        assert np.geterr()["invalid"] == "raise" and not xr.get_options()["arithmetic_broadcast"]
    assert_same(actual, expected)


def test_unsupported_members_raise_input_error():
    fit = make_curve_fit()
    assert not hasattr(fit, "scales") and not hasattr(fit, "robustness")
    for call in lambda: fit.scales, fit.grid, fit.gradient:
        with pytest.raises(xned.InputError, match="curves"):
            call()


@pytest.mark.parametrize("options", [{}, {"neighbors": 40}])
@pytest.mark.filterwarnings("ignore:The trend and dependence")
def test_repr_does_not_depend_on_earlier_calls(options):
    walk = xr.DataArray(np.random.default_rng(0).normal(size=600).cumsum(), {"t": np.arange(600)})
    fit = walk.ned.regress("t", **options)
    before = repr(fit)
    fit.interval()
    assert repr(fit) == before


@pytest.mark.parametrize("degree", [0, 1])
def test_limits_beyond_data_use_slopes_of_same_slice(degree):
    x = np.linspace(0, 1, 200)
    values = np.outer(x, [0, 0, 20]) + np.random.default_rng(0).normal(0, 0.3, (200, 3))
    cube = xr.DataArray(values, {"x": x}, ("x", "run"))
    together, alone = (
        data.ned.regress("x", neighbors=30, degree=degree).interval(x=[1.4], max_distance=False)
        for data in (cube, cube.isel(run=[2]))
    )
    assert together.lower[2] < 28 < together.upper[2]
    assert_same(together[["lower", "upper"]].isel(run=[2]), alone, 0.02)


def test_public_signatures_can_be_inspected():
    """Annotations are evaluated here, so none may name a type that is imported only for type checkers."""
    members = [getattr(xned, name) for name in xned.__all__]
    members += [value for member in members if inspect.isclass(member) for value in vars(member).values()]
    assert all(inspect.signature(member) is not None for member in members if inspect.isfunction(member))


def test_accessor_methods_are_top_level_functions():
    names = [name for name in vars(xned.NedAccessor) if not name.startswith("_")]
    assert all(getattr(xned.NedAccessor, name) is getattr(xned, name) for name in names)
    assert_same(xned.mean(make_scattered_field(), XY), make_scattered_field().ned.mean(XY))
