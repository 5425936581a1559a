"""`Fit.sel` and `Fit.isel` give the results of the whole fit at the selected slices."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import xned

X = [0.2, 0.5, 0.8]


def make_cube():
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(size=80))
    values = np.arange(1, 6)[:, None] * (np.sin(4 * x) + rng.normal(0, 0.2, (5, 80)))
    return xr.DataArray(values, {"year": np.arange(2000, 2005), "x": x})


@pytest.fixture(scope="module", params=["regress", "krige"])
def fit(request):
    return getattr(xned, request.param)(make_cube(), "x")


@pytest.mark.parametrize("year", [2003, [2004, 2001], slice(2001, 2002)])
def test_selection_equals_the_selected_results(fit, year):
    selected = fit.sel(year=year)
    actual = selected.interval(x=X)
    assert isinstance(selected, xned.Fit) and not actual.chunks and selected.neighbors == fit.neighbors
    xr.testing.assert_allclose(actual, fit.interval(x=X).sel(year=year), rtol=1e-9)
    xr.testing.assert_allclose(selected.residuals, fit.residuals.sel(year=year))
    xr.testing.assert_allclose(selected.dependence.sill, fit.dependence.sill.sel(year=year))


def test_selections_compose_and_accept_targets_of_their_slices(fit):
    targets = xr.DataArray([[0.2], [0.7]], {"year": [2001, 2004]}, ("year", "point"))
    selected = fit.isel(year=[4, 1, 2]).sel(year=[2004, 2001])
    expected = [fit.predict(x=0.7).sel(year=2004), fit.predict(x=0.2).sel(year=2001)]
    np.testing.assert_allclose(selected.predict(x=targets).squeeze(), expected, rtol=1e-9)
    curve = selected.plot(ax=plt.subplots()[1], year=1).get_lines()[0]
    np.testing.assert_allclose(curve.get_ydata(), make_cube().sel(year=2001))
    plt.close("all")


@pytest.mark.parametrize(
    ("indexers", "message"), [({"x": 0.5}, "'x' is not a batch"), ({"year": 1999}, "1999"), ({"year": []}, "at least")]
)
def test_invalid_selection_is_refused(fit, indexers, message):
    with pytest.raises(xned.InputError, match=message):
        fit.sel(indexers)
