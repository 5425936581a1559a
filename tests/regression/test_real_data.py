import numpy as np
import pytest

import xned
from tests import reference, shared_data
from tests.shared_data import compute_held_out_rmse, load_shared_dataset


@pytest.mark.parametrize(
    ("split", "on", "options", "limit"),
    [
        ("sic97", ["x", "y"], {"select": "loo"}, 62),
        ("pm10", ["x", "y"], {"select": "loo"}, 5.8),
        ("pm10", ["lon", "lat"], {"select": "loo"}, 5.8),
        ("colorado", ["lon", "lat"], {"select": "loo", "linear": "elevation"}, 1.15),
        ("rio", ["lon", "lat"], {"select": xned.Folds(by="line")}, 43),
    ],
)
def test_held_out_error(split, on, options, limit):
    train, test = getattr(shared_data, split)()
    assert compute_held_out_rmse(train.ned.regress(on, **options), test) < limit


def test_global_floats():
    grid = load_shared_dataset("argo2016_global.nc").temp100.ned.regress(["lon", "lat"]).grid("100 km")
    assert -5 < grid.min() < grid.max() < 33
    assert grid.sel(lon=90, lat=45, method="nearest").isnull()
    assert grid.sel(lon=170, lat=-5, method="nearest") > 25


def test_prediction_at_the_pole_is_independent_of_longitude():
    table = load_shared_dataset("airs_co2_arctic.csv").set_coords(["lon", "lat"])
    fit = table.co2.ned.regress(["lon", "lat"], weights=table.co2_se**-2)
    pole = fit.predict(lon=[0, 90, -135], lat=90)
    assert 365 < pole[0] < 390 and np.ptp(pole.values) < 1e-9


def test_native_argo_profiles():
    floats, levels = load_shared_dataset("argo_5900446_prof.nc"), [50, 200, 1000]
    actual = floats.TEMP.ned.regress(floats.PRES, dim="N_LEVELS", select="loo").predict(PRES=levels)
    assert actual.sizes == {"N_PROF": 215, "PRES": 3} and actual.units == "degree_Celsius"
    profile = floats[["PRES", "TEMP"]].isel(N_PROF=7).dropna("N_LEVELS")
    np.testing.assert_allclose(actual[7], np.interp(levels, profile.PRES, profile.TEMP), atol=0.3)


def test_native_ctd_casts():
    casts = load_shared_dataset("bering_ctd_profiles.nc")
    fit = casts.temperature.ned.regress(casts.pressure, dim="z", bandwidth="5 dbar")
    cast = casts[["pressure", "temperature"]].isel(profile=0).dropna("z")
    sites, values = cast.pressure.values[:, None].astype(float), cast.temperature.values.astype(float)
    expected = reference.fit_least_squares(sites, values, [[20]], bandwidth=5)[0, 0]
    assert fit.predict(pressure=20)[0] == pytest.approx(expected, abs=1e-6)
