import numpy as np
import pint
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import xned
from tests.diagnostics.fields import LONLAT, assign_lon_lat, simulate_fractional_noise, simulate_site_field
from xned.diagnostics.plots import plot

Figure = pytest.importorskip("matplotlib.figure").Figure

INVALID_MATHTEXT = r"cost $\nocommand$"
DATA = assign_lon_lat(simulate_site_field(200, 12, length=0.05)).assign_attrs(units="mm", long_name=INVALID_MATHTEXT)


def render_plot(result):
    ax = plot(result, ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    return ax


@pytest.mark.parametrize("runs", [0, [0, 1], slice(None)])
@pytest.mark.parametrize("quantified", [False, True])
@pytest.mark.parametrize(
    ("name", "label"),
    [("variogram", "[km]"), ("dependence", "[km]"), ("mean", "mean ["), ("moran", "Moran's I")],
)
def test_axes_are_labelled_and_mathtext_is_escaped(name, label, quantified, runs):
    data = DATA.assign_coords(run=[f"{INVALID_MATHTEXT}{i}" for i in range(12)]).isel(run=runs)
    data = data.copy(data=pint.Quantity(data.values, "mm")) if quantified else data
    ax = render_plot(getattr(data.ned, name)(LONLAT))
    assert label in (ax.get_xlabel() + ax.get_ylabel()).replace("kilometer", "km")
    assert ax.get_title() == INVALID_MATHTEXT.replace("$", r"\$")


def test_explicit_model_plots_its_variogram():
    x, y = render_plot(xned.Dependence("exponential", sill=2, nugget=1, range="5 km")).lines[0].get_data()
    assert_allclose(y, 3 - 2 * np.exp(-x / 5))


def test_memory_line_has_the_fitted_slope():
    actual = simulate_fractional_noise(0.3, 400, 12).ned.memory("time")
    x, y = render_plot(actual.isel(run=0)).lines[0].get_data()
    assert_allclose(np.diff(np.log(y)) / np.diff(np.log(x)), -2 * float(actual.d[0]))
    assert "memory" in render_plot(actual).get_ylabel()


def test_sites_are_contiguous_across_the_antimeridian():
    assert np.ptp(render_plot(DATA[0].ned.geometry(LONLAT)).collections[0].get_offsets()[:, 0]) < 20


def test_other_objects_are_rejected():
    with pytest.raises(xned.InputError, match="no diagnostic returned"):
        plot(xr.Dataset())
