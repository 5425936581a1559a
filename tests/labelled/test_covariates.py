"""Class covariates in `linear`."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xned
from tests.samples import assert_same, make_point_targets, make_stations

RNG = np.random.default_rng(0)
X, Y = RNG.random((2, 150))
CODES = RNG.integers(1, 4, 150)
CLASS_MEANS = np.array([0.0, 10, 2])
NAMES = np.array(["crop", "forest", "urban"])
FLAGS = {"flag_values": [1, 2, 3], "flag_meanings": "crop forest urban"}
VALUES = CLASS_MEANS[CODES - 1] + RNG.normal(0, 0.01, 150)


def build_data(labels, attrs=None, values=VALUES):
    return make_stations(values, x=X, y=Y, cover=("station", labels, attrs))


def fit_classes(data):
    return data.ned.regress(["x", "y"], linear="cover", neighbors=40)


@pytest.mark.parametrize(
    ("labels", "attrs", "target_labels"),
    [
        (NAMES[CODES - 1], None, [*NAMES, "water", None]),
        (np.char.ljust(NAMES, 8).astype("S")[CODES - 1], None, [*NAMES, "water", ""]),
        (NAMES.astype(object)[CODES - 1], None, pd.Categorical([*NAMES, "water", None])),
        (pd.Categorical(CODES), None, [1, 2, 3, 4, np.nan]),
        (CODES, FLAGS, [1, 2, 3, 1.5, np.nan]),
        (CODES, FLAGS, [*NAMES, "water", None]),
    ],
)
@pytest.mark.parametrize("is_lazy", [False, True])
def test_each_class_has_its_mean(labels, attrs, target_labels, is_lazy):
    data = build_data(labels, attrs)
    if is_lazy:  # dask cannot hold a pandas category
        data = data.copy(data=data.variable.chunk(60).data) if isinstance(labels, pd.Categorical) else data.chunk(60)
    fit = fit_classes(data)
    assert_same(fit.predict(x=0.5, y=0.5, cover=target_labels), [*CLASS_MEANS, np.nan, np.nan], 0.02)


def test_kriging_takes_classes():
    fit = build_data(pd.Categorical(CODES)).ned.krige(["x", "y"], linear="cover")
    result = fit.interval(x=0.5, y=0.5, cover=[1, 2, 3, 4])
    assert_same(result.estimate, [*CLASS_MEANS, np.nan], 0.03)
    assert result.stderr.isnull().values.tolist() == [False, False, False, True]


def test_flag_codes_are_matched_by_meaning():
    targets = make_point_targets(x=[0.5] * 3, y=[0.5] * 3, cover=[1, 2, 3])
    targets["cover"].attrs = FLAGS | {"flag_meanings": "urban crop water"}
    assert_same(fit_classes(build_data(CODES, FLAGS)).predict(targets), [2, 0, np.nan], 0.02)


def test_plain_integers_are_numbers():
    fit = fit_classes(build_data(CODES, values=2.0 * CODES))
    assert_same(fit.predict(x=0.5, y=0.5, cover=[1.5, 4]), [3, 8], 1e-6)


def test_booleans_are_classes():
    fit = fit_classes(build_data(CODES == 2, values=10.0 * (CODES == 2)))
    assert_same(fit.predict(x=0.5, y=0.5, cover=[False, True, 0.5]), [0, 10, np.nan], 1e-6)


def test_class_absent_from_a_slice_gives_nan():
    values = np.where(CODES[:, None] == [1, 2, 3], np.nan, VALUES[:, None])
    result = fit_classes(build_data(NAMES[CODES - 1], values=values)).predict(x=0.5, y=0.5, cover=NAMES)
    assert_same(result, np.where(np.eye(3), np.nan, CLASS_MEANS), 0.02)


def test_grid_takes_one_class():
    grid = fit_classes(build_data(NAMES[CODES - 1])).grid(shape=3, max_distance=False, cover="forest")
    assert_same(grid, xr.full_like(grid, 10), 0.02)


def test_numbers_stored_as_text_are_refused():
    with pytest.raises(xned.InputError, match=r"'cover' has 150 classes.*astype"):
        fit_classes(build_data(X.astype(str)))


def test_predictors_as_covariates_give_universal_kriging():
    x, y = np.random.default_rng(0).uniform(size=(2, 30))
    data = xr.DataArray(1 + 2 * x + 3 * y, dims="site", coords={"x": ("site", x), "y": ("site", y)})
    fit = data.ned.krige(["x", "y"], linear=["x", "y"], dependence=xned.Dependence("exponential", sill=1, range=0.3))
    assert float(fit.predict(x=3, y=3, max_distance=False)) == pytest.approx(16)
    grid = fit.grid(0.25, max_distance=False)
    np.testing.assert_allclose(grid, (1 + 2 * grid.x + 3 * grid.y).transpose(*grid.dims), atol=1e-6)
    with pytest.raises(xned.InputError, match="different variables named 'x'"):
        data.ned.krige(["x", "y"], linear=data.x**2)


def test_longitude_drift_ignores_the_longitude_convention():
    lon, lat = np.random.default_rng(0).uniform([[170], [0]], [[190], [10]], (2, 40))
    data = xr.DataArray(
        2 * lon + lat, dims="site", coords={"lon": ("site", (lon + 180) % 360 - 180), "lat": ("site", lat)}
    )
    model = xned.Dependence("exponential", sill=1, range="300 km")
    fit = data.ned.krige(["lon", "lat"], linear=["lon", "lat"], dependence=model)
    np.testing.assert_allclose(fit.predict(lon=[175, 185, -175], lat=5), [355, 375, 375], rtol=1e-6)
