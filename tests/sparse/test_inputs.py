"""Input variants give the same fit as clean data, or raise InputError."""

import numpy as np
import pint
import pytest
import xarray as xr

import xned
from tests.sparse.models import TUNING_MODELS, simulate_regression
from xned.sparse import selection

Y, X, MEAN = simulate_regression(TUNING_MODELS["ratio"], 240, 24, seed=3)


@pytest.fixture(scope="module")
def expected():
    fit = Y.ned.regress_sparse(X, "variable")
    assert list(fit.selected.values) == [0, 1]
    return fit.predict(X)


def test_fit_is_invariant_to_units_and_offsets(expected):
    x = X * 10.0 ** (np.arange(24) % 13 - 6) + 1e3 * 10.0 ** (np.arange(24) % 13 - 6)
    fit = (1e-5 * Y + 300).ned.regress_sparse(x, "variable")
    np.testing.assert_allclose((fit.predict(x) - 300) / 1e-5, expected, atol=1e-3)


def test_fit_is_invariant_to_row_variable_and_dimension_order(expected):
    labels, rng = {"sample": np.arange(240)}, np.random.default_rng(0)
    x = X.assign_coords(labels)[rng.permutation(240), ::-1].T
    fit = Y.assign_coords(labels)[rng.permutation(240)].ned.regress_sparse(x, "variable")
    np.testing.assert_allclose(fit.predict(X), expected, atol=1e-6)


def test_constant_missing_and_duplicate_columns_are_ignored(expected):
    extra = np.c_[np.full(240, 0.1), np.full(240, np.nan), X[:, 0], 32 - 1.8 * X[:, 1]]
    x = xr.DataArray(np.c_[X, extra], dims=X.dims)
    fit = Y.ned.regress_sparse(x, "variable")
    assert list(fit.selected.values) == [0, 1]
    np.testing.assert_allclose(fit.predict(x), expected, atol=1e-6)


def test_duplicate_rows_are_ignored(expected):
    rows = np.r_[0:240, 0:240, 0:50]
    np.testing.assert_allclose(Y[rows].ned.regress_sparse(X[rows], "variable").predict(X), expected, atol=1e-6)


def test_rows_with_missing_response_are_ignored(expected):
    fit = Y.pad(sample=(5, 5)).ned.regress_sparse(X.pad(sample=(5, 5), mode="edge"), "variable")
    np.testing.assert_allclose(fit.predict(X), expected, atol=1e-6)


def test_prediction_is_nan_only_where_selected_variables_are_missing():
    x = X.where(np.random.default_rng(0).random(X.shape) > 0.1)
    fit = Y.ned.regress_sparse(x, "variable")
    assert list(fit.selected.values) == [0, 1]
    np.testing.assert_array_equal(fit.predict(x).isnull(), x[:, :2].isnull().any("variable"))


@pytest.mark.parametrize("variables", [3, 24])
def test_binary_predictors_are_selected(variables):
    x = X[:, :variables] > 0
    mean = 2.0 * (x[:, 0] ^ x[:, 2]).drop_vars("variable", errors="ignore")
    fit = (mean + 0.5 * (Y - MEAN)).ned.regress_sparse(x, "variable")
    assert list(fit.selected.values) == [0, 2]
    np.testing.assert_allclose(fit.predict(x), mean, atol=0.15)


def test_selection_is_robust_to_outliers():
    y, x = Y.copy(), X.copy()
    y[:3], x[5, 0] = 1e3, -9999
    assert list(y.ned.regress_sparse(x, "variable").selected.values) == [0, 1]


def test_binary_response_selects_true_variables():
    fit = (X[:, 0] + X[:, 1] + 0.5 * (Y - MEAN) > 0).ned.regress_sparse(X, "variable")
    assert (list(fit.selected.values), fit.dimension) == ([0, 1], 1)


def test_constant_and_noise_free_data_are_fitted_exactly():
    np.testing.assert_allclose(xr.full_like(Y, 0.1).ned.regress_sparse(X, "variable").predict(X), 0.1)
    assert Y.ned.regress_sparse(xr.ones_like(X), "variable").dimension == 0
    linear_response = 2 * X[:, 3] - X[:, 5]
    fit = linear_response.ned.regress_sparse(X, "variable")
    assert list(fit.selected.values) == [3, 5]
    np.testing.assert_allclose(fit.predict(), linear_response, atol=1e-9)


def test_predictors_may_have_two_variable_dimensions(expected):
    coords = {"lat": [10.1, 20.1, 30.1, 40.1], "lon": np.arange(6) * 60}
    field = xr.DataArray(X.values.reshape(240, 4, 6), coords, ("sample", "lat", "lon")).transpose("lat", "sample", ...)
    fit = Y.ned.regress_sparse(field, ["lon", "lat"])
    assert (list(fit.selected.lat.values), list(fit.selected.lon.values)) == ([10.1, 10.1], [0, 60])
    assert fit.directions.sizes == {"direction": 2, "lat": 4, "lon": 6}
    other = field.assign_coords(lat=field.lat.astype("f4")).isel(lat=[1, 0]).T
    np.testing.assert_allclose(fit.predict(other), expected, atol=1e-6)


def test_sample_may_have_two_dimensions(expected):
    x = xr.DataArray(X.values.reshape(12, 20, 24), dims=("year", "station", "variable"))
    fit = xr.DataArray(Y.values.reshape(12, 20), dims=("year", "station")).T.ned.regress_sparse(x, "variable")
    np.testing.assert_allclose(fit.predict(x).values.ravel(), expected, atol=1e-6)


@pytest.mark.parametrize("chunks", [{"sample": 70}, {"sample": 100, "variable": 7}])
def test_lazy_predictors_give_a_lazy_equal_result(expected, chunks):
    prediction = Y.chunk(60).ned.regress_sparse(X.chunk(chunks), "variable").predict(X.chunk(chunks))
    assert prediction.chunks
    np.testing.assert_allclose(prediction, expected, atol=1e-6)


@pytest.mark.parametrize("lazy", [False, True])
def test_selection_finds_variables_outside_initial_working_set(monkeypatch, lazy):
    """The second variable is detectable only after the first is fitted, so only the second screening finds it."""
    monkeypatch.setattr(selection, "MAX_WORKING_SET_SIZE", 300 * 10)
    noise, x, _ = simulate_regression(TUNING_MODELS["noise"], 300, 400, seed=0)
    y = 3 * np.tanh(x[:, 390]) + 0.15 * x[:, 200] ** 2 + 0.05 * noise
    fit = y.ned.regress_sparse(x.chunk(sample=100, variable=150) if lazy else x, "variable")
    assert list(fit.selected.values) == [200, 390]
    assert noise.ned.regress_sparse(x, "variable").dimension == 0


def test_results_use_input_units(expected):
    fit = Y.assign_attrs(units="degC").ned.regress_sparse(X.assign_attrs(units="km"), "variable")
    prediction = fit.predict((1000 * X).assign_attrs(units="m"))
    np.testing.assert_allclose(prediction, expected, atol=1e-6)
    assert (prediction.units, fit.directions.units, fit.gradient().d_0.units) == ("degC", "1 / km", "K / km")
    units = pint.UnitRegistry()
    fit = Y.copy(data=Y.values * units.K).ned.regress_sparse(X.copy(data=X.values * units.km), "variable")
    assert (fit.predict().data.units, fit.directions.data.units) == (units.K, units.km**-1)
    assert fit.gradient().d_1.data.units == units.K / units.km


@pytest.mark.parametrize(
    ("y", "x", "along", "options", "message"),
    [
        (Y, X.values, "variable", {}, "predictors must be a DataArray"),
        (Y, X.to_dataset("variable"), "variable", {}, "to_dataarray"),
        (Y, X, "varaible", {}, "Did you mean 'variable'"),
        (Y, X, "sample", {}, "list the variables"),
        (Y, X.expand_dims(level=2), "variable", {}, "Add them to along"),
        (Y.expand_dims(time=2), X, "variable", {}, "select one"),
        (Y[1:], X, "variable", {}, "entries along 'sample'"),
        (Y[:5], X[:5], "variable", {}, "at least 10"),
        (Y[:0], X[:0], "variable", {}, "no observations"),
        (Y * np.nan, X, "variable", {}, "Only 0 observations"),
        (Y, X[:, :0], "variable", {}, "0 variables"),
        (Y, X.where(X < 3, np.inf), "variable", {}, "infinite"),
        (Y, X.astype(str), "variable", {}, "text"),
        (Y, X, "variable", {"degree": 4}, "degree=4"),
        (Y, X, "variable", {"penalty": 0}, "penalty=0"),
        (Y, X, "variable", {"inner": "net"}, "inner='net'"),
        (Y, X, "variable", {"max_dimension": 0}, "max_dimension=0"),
        (Y, X, "variable", {"start": np.ones(3)}, "start has the shape"),
        (Y, X, "variable", {"start": np.eye(24)}, "24 directions"),
        (Y, X, "variable", {"select": xned.Folds(by=xr.zeros_like(Y))}, "one fold"),
    ],
)
def test_invalid_input_raises_input_error(y, x, along, options, message):
    with pytest.raises(xned.InputError, match=message):
        y.ned.regress_sparse(x, along, **options)


def test_variable_labels_may_be_quantities(expected):
    pytest.importorskip("pint_xarray")
    x = X.assign_coords(variable=("variable", 850.0 + np.arange(24), {"units": "nm"})).pint.quantify()
    fit = Y.ned.regress_sparse(x, "variable")
    microns = X.assign_coords(variable=("variable", 0.85 + np.arange(24) / 1000, {"units": "um"}))
    assert "850.0; 851.0" in repr(fit)
    assert fit.selected.pint.dequantify().values.tolist() == [850, 851]
    np.testing.assert_allclose(fit.predict(microns.pint.quantify()[:, ::-1]), expected)
    assert Y.ned.regress_sparse(x, "variable", start=fit.directions).selected.size == 2


def test_ragged_start_raises_input_error():
    with pytest.raises(xned.InputError, match="start has rows"):
        Y.ned.regress_sparse(X, "variable", start=[[1], [1, 2]])


def test_bernstein_bound_is_not_guaranteed():
    fit = (3 * X[:, 0]).ned.regress_sparse(X, "variable")
    assert not fit.bernstein(X[:3], xned.NED.independent(std=1, bound=1)).guaranteed.any()
