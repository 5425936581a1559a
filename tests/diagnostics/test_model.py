import datetime
import pickle

import numpy as np
import pint
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import xned
from tests.diagnostics.fields import CORRELATIONS, LONLAT, XY, assign_lon_lat, simulate_site_field
from xned.diagnostics.conversion import build_covariance_model, build_dependence
from xned.engine.metric import compute_unit_vectors
from xned.labelled.observations import read_observations


@pytest.mark.parametrize("family", CORRELATIONS)
def test_covariance(family):
    model, r = xned.Dependence(family.upper(), sill=2, range="5 km", nugget=0.5), np.array([0, 1, 4, 9.0])
    expected = 2 * CORRELATIONS[family](r / 5) + 0.5 * (r == 0)
    for distance in r, pint.Quantity(r * 1000, "m"), [f"{x} km" for x in r]:
        assert_allclose(pickle.loads(pickle.dumps(model)).covariance(distance), expected)
    assert model.decay == ("algebraic" if family == "cauchy" else "geometric")


def test_time_and_the_chord():
    in_time = xned.Dependence("exponential", sill=1, range=datetime.timedelta(days=2))
    assert_allclose(in_time.covariance(np.timedelta64(48, "h")), np.exp(-1))
    on_sphere = xned.Dependence("exponential", sill=1, range="6371.0088 km", sphere=True)
    assert_allclose(on_sphere.covariance("180 deg"), np.exp(-2))


def test_round_trip_through_bare_floats():
    data = assign_lon_lat(simulate_site_field(30)).assign_coords(
        run=[5, 6, 7], time=("site", np.arange(30).astype("M8[D]"))
    )
    observations = read_observations(data.assign_attrs(units="m"), [*LONLAT, "time"])
    sill = xr.DataArray([3e4, 2e4, 1e4], coords={"run": [7, 6, 5]}, attrs={"units": "cm2"})
    model = xned.Dependence("cauchy", sill=sill, range={("lon", "lat"): "3e5 m", "time": "48 h"}, shape=0.7)
    parameters = build_covariance_model(model, observations, ("run",))
    assert_allclose(parameters.sill, [1, 2, 3])
    again = build_dependence(parameters, observations, ("run",))
    assert_allclose([again.range["lon", "lat"], again.range["time"]], [[300] * 3, [2] * 3])
    assert_allclose(again.covariance({"time": "2 days"}), parameters.sill * 2**-0.35)


def test_anisotropy_on_the_sphere_matches_the_plane():
    observations = read_observations(assign_lon_lat(simulate_site_field(30), size=1e-3), LONLAT)
    model = xned.Dependence("gaussian", sill=1, range="1 km", anisotropy=(0.25, 30))
    transform = build_covariance_model(model, observations, ()).components[0].scaling_matrix
    for bearing, stretch in (30, 1), (120, 4):
        east, north = np.sin(np.radians(bearing)) / np.cos(np.radians(40)), np.cos(np.radians(bearing))
        ends = compute_unit_vectors(170 + np.array([0, east]) / 111.195, 40 + np.array([0, north]) / 111.195)
        assert_allclose(np.linalg.norm(transform @ np.diff(ends)), stretch, rtol=1e-3)


def test_reprs_keep_text_as_text():
    model = xned.Dependence("matern", sill=xr.DataArray([1, 2], dims="<b>"), range="5 km")
    assert "5 km" in repr(model) and "&lt;b&gt;" in model._repr_html_()


@pytest.mark.parametrize(
    "options", [{"family": "cubic"}, {"sill": -1}, {"range": 0}, {"range": "far"}, {"shape": 2}, {"anisotropy": (2, 0)}]
)
def test_errors_name_the_argument(options):
    with pytest.raises(xned.InputError, match=next(iter(options))):
        xned.Dependence(**{"family": "exponential", "sill": 1, "range": 1} | options)


def test_a_range_that_does_not_fit_the_sites():
    with pytest.raises(xned.InputError, match="no units"):
        simulate_site_field(9).ned.krige(XY, dependence=xned.Dependence("gaussian", sill=1, range="1 km"))
