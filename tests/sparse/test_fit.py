"""Test the members of `SparseFit`."""

import pickle

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

import xned
from tests.sparse.models import TUNING_MODELS, simulate_regression
from xned.sparse import problem


def fit_model(name, seed=1):
    y, x, _ = simulate_regression(TUNING_MODELS[name], 300, 12, seed)
    x = x.assign_coords(variable=list("abcdefghijk$"))
    return y.assign_attrs(units="K").ned.regress_sparse(x, "variable"), y, x


@pytest.fixture(scope="module", params=["noise", "linear", "sine", "ratio"])
def fitted_case(request):
    return fit_model(request.param)


def test_indices_are_the_standardised_projections(fitted_case):
    fit, _, x = fitted_case
    expected = xr.dot(fit.directions, x - x.mean("sample"), dim="variable")
    xr.testing.assert_allclose(fit.indices(x), expected)
    np.testing.assert_allclose(fit.indices().values @ expected.values.T / 300, np.eye(fit.dimension), atol=1e-9)


def test_new_predictors_need_only_the_selected_variables(fitted_case):
    fit, _, x = fitted_case
    xr.testing.assert_allclose(fit.predict(x.sel(variable=fit.selected.values[::-1])), fit.predict())
    assert fit.predict(x[7]).item() == pytest.approx(fit.predict()[7].item())


@pytest.mark.parametrize("kind", ["pointwise", "simultaneous", "prediction"])
def test_lazy_interval_equals_in_memory_interval(fitted_case, kind):
    fit, _, x = fitted_case
    interval = fit.interval(x[:40], kind=kind)
    np.testing.assert_allclose(interval.estimate, fit.predict(x[:40]), atol=1e-9)
    assert (interval.lower < interval.upper).all()
    xr.testing.assert_allclose(fit.interval(x[:40].chunk(sample=25), kind=kind).compute(), interval)


def test_linear_fit_has_least_squares_standard_errors():
    fit, y, x = fit_model("linear")
    design = np.c_[np.ones(300), x[:, :4]]
    variance = np.linalg.lstsq(design, y.values)[1] / 295
    expected = np.sqrt(variance * np.diag(design @ np.linalg.pinv(design)))
    central = np.abs(fit.indices().values[0]) < 3
    np.testing.assert_allclose(fit.interval(x).stderr[central], expected[central], rtol=0.07)


def test_gradient_follows_the_chain_rule():
    fit, _, x = fit_model("sine")
    slopes, expected = fit.gradient(x), 2 * np.cos(2 * x.values[:, :3].sum(axis=1) / 3**0.5) / 3**0.5
    assert list(slopes) == ["d_index_1", "d_index_1_stderr", "d_a", "d_b", "d_c"]
    assert np.nanmedian(np.abs(slopes.d_b - expected)) < 0.2


def test_validation_error_has_no_selection_bias():
    y, x, _ = simulate_regression(TUNING_MODELS["noise"], 60, 200, seed=0)
    fit = y.ned.regress_sparse(x, "variable", penalty=0.3, max_dimension=1)
    assert fit.residuals.std() < 0.7 * y.std() and fit.validate().rmse > y.std()


def test_validation_equals_fits_without_each_fold():
    fit, y, x = fit_model("sine")
    half = np.arange(300) < 150
    errors = [
        y[~is_held_out].ned.regress_sparse(x[~is_held_out], "variable").predict(x[is_held_out]) - y[is_held_out]
        for is_held_out in (half, ~half)
    ]
    scores = fit.validate(xned.Folds(block=150))
    # Rounding alone can end the search at another local optimum, which moves this error by 2%.
    assert scores.rmse == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=0.03)
    assert scores["count"] == 300 and 0.9 < scores.coverage < 0.99


def test_validation_uses_at_most_ten_folds(monkeypatch):
    (fit, *_), searches, choose_projection = fit_model("ratio"), [], problem.choose_projection
    monkeypatch.setattr(problem, "choose_projection", lambda *args: searches.append(1) or choose_projection(*args))
    scores = fit.validate()
    assert len(searches) == 10 and 0.45 < scores.rmse < 0.65 and 0.9 < scores.coverage < 0.99


def test_results_can_be_saved_and_the_fit_pickled(fitted_case, tmp_path):
    fit, _, x = fitted_case
    for name, result in {"selected": fit.selected, "directions": fit.directions, "grid": fit.grid(shape=5)}.items():
        result.to_netcdf(tmp_path / name)
        np.testing.assert_array_equal(xr.load_dataarray(tmp_path / name, engine="netcdf4"), result)
    xr.testing.assert_identical(pickle.loads(pickle.dumps(fit)).predict(x), fit.predict(x))


def test_repr_and_plot_describe_fit(fitted_case):
    fit, y, _ = fitted_case
    assert isinstance(fit, xned.Fit)
    assert f"{fit.selected.size} of 12" in repr(fit) and "the order of the rows" in fit._repr_html_()
    figure = Figure()
    ax = fit.plot(ax=figure.subplots())
    assert ax.get_ylabel() == "y [K]" and ax.get_xlabel().startswith("index_1" if fit.dimension else "observation")
    np.testing.assert_allclose(np.sort(ax.lines[0].get_ydata()), np.sort(y))


def test_invalid_targets_raise_input_error():
    fit, _, x = fit_model("ratio")
    for call, message in [
        (lambda: fit.predict(x[:, 1:]), r"lacks \['a'\]"),
        (lambda: fit.predict(x[:, 0]), "lacks the dimensions"),
        (lambda: fit.predict(x.values), "must be a DataArray"),
        (lambda: fit.predict(x.drop_vars("variable")[:, :3]), "3 entries"),
        (lambda: fit.predict(x, index_1=0), "not an option"),
        (lambda: fit.validate([5]), "folds"),
    ]:
        with pytest.raises(xned.InputError, match=message):
            call()
