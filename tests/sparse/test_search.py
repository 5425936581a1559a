"""Test variable and direction selection on simulated and real data."""

import numpy as np
import pytest
import xarray as xr
from scipy.linalg import subspace_angles

import xned
from tests import shared_data
from tests.sparse.models import TUNING_MODELS, TrueModel, simulate_regression
from xned.sparse import criterion


@pytest.mark.parametrize("name", [name for name in TUNING_MODELS if name != "noise"])
def test_search_recovers_variables_and_directions(name):
    true_model = TUNING_MODELS[name]
    y, x, _ = simulate_regression(true_model, 400, 60, seed=1)
    _, new_x, mean = simulate_regression(true_model, 500, 60, seed=2)
    fit = y.ned.regress_sparse(x, "variable")
    assert list(fit.selected.values) == true_model.support
    assert fit.dimension == len(true_model.directions)
    assert (
        subspace_angles(fit.directions.values[:, true_model.support].T, np.transpose(true_model.directions)).max() < 0.2
    )
    assert np.mean((fit.predict(new_x).values - mean) ** 2) < (0.5 if name == "three-way" else 0.1) * mean.var()


def test_pure_noise_selects_empty_model():
    for seed in range(5):
        y, x, _ = simulate_regression(TUNING_MODELS["noise"], 200, 300, seed)
        fit = y.ned.regress_sparse(x, "variable")
        assert (fit.dimension, fit.selected.size, fit.directions.shape) == (0, 0, (0, 300))
        np.testing.assert_allclose(fit.predict(x[:3]), float(y.mean()))


def test_linear_response_extrapolates_as_least_squares():
    y, x, _ = simulate_regression(TUNING_MODELS["linear"], 300, 20, seed=0)
    slopes = np.linalg.lstsq(np.c_[x[:, :4], np.ones(300)], y.values)[0]
    fit = y.ned.regress_sparse(x, "variable")
    np.testing.assert_allclose(fit.predict(5 * x), 5 * x.values[:, :4] @ slopes[:4] + slopes[4], atol=1e-8)
    np.testing.assert_allclose(fit.gradient(x[:2]).d_1, slopes[1])


@pytest.mark.parametrize("options", [{"degree": 0}, {"degree": 3}, {"inner": "lasso"}, {"degree": 2, "inner": "lasso"}])
def test_degree_and_inner_options_recover_model(options):
    y, x, mean = simulate_regression(TUNING_MODELS["sine"], 300, 20, seed=1)
    fit = y.ned.regress_sparse(x, "variable", max_dimension=2, **options)
    assert (list(fit.selected.values), fit.dimension) == ([0, 1, 2], 1)
    assert np.mean((fit.predict().values - mean) ** 2) < 0.02


def test_penalty_and_max_dimension_bound_the_model():
    y, x, _ = simulate_regression(TUNING_MODELS["two"], 300, 20, seed=0)
    assert y.ned.regress_sparse(x, "variable", max_dimension=1).dimension == 1
    assert y.ned.regress_sparse(x, "variable", penalty=50).dimension == 0


def test_start_recovers_signal_that_screening_misses():
    y, x, _ = simulate_regression(TrueModel(lambda u: np.cos(4 * u), [[6**-0.5] * 6], 0.2), 300, 200, seed=0)
    initial_direction = xr.DataArray([1, 1.1, 0.9, 1, 1.1, 0.9], {"variable": np.arange(6)})
    assert y.ned.regress_sparse(x, "variable").dimension == 0
    for start in initial_direction, np.pad(initial_direction.values, (0, 194))[None]:
        assert list(y.ned.regress_sparse(x, "variable", start=start).selected.values) == list(range(6))


def test_group_folds_prevent_leakage_between_correlated_rows():
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(30), 10)
    x = xr.DataArray(rng.normal(size=(30, 20))[site] + 0.02 * rng.normal(size=(300, 20)), dims=("sample", "variable"))
    y = xr.DataArray(rng.normal(size=30)[site] + 0.1 * rng.normal(size=300), {"site": ("sample", site)}, "sample")
    assert y.ned.regress_sparse(x, "variable", max_dimension=2, select="loo").dimension > 0
    assert y.ned.regress_sparse(x, "variable", max_dimension=2, select=xned.Folds(by="site")).dimension == 0


def test_autocorrelated_series_select_no_spurious_variables():
    for seed in range(3):
        y, x, _ = simulate_regression(TUNING_MODELS["noise"], 400, 50, seed, autocorrelation=0.9)
        assert y.ned.regress_sparse(x, "variable").dimension == 0
    assert y.ned.regress_sparse(x, "variable", max_dimension=1, select="loo").dimension == 1
    y, x, _ = simulate_regression(TUNING_MODELS["square"], 400, 50, seed=0, autocorrelation=0.8)
    assert list(y.ned.regress_sparse(x, "variable").selected.values) == [0]


def test_pair_count_is_linear_in_row_count(monkeypatch):
    sizes, predict_held_out = [], criterion.predict_held_out
    monkeypatch.setattr(
        criterion,
        "predict_held_out",
        lambda indices, *args: sizes.append(indices.shape[1]) or predict_held_out(indices, *args),
    )
    y, x, _ = simulate_regression(TUNING_MODELS["square"], 4000, 10, seed=0)
    assert list(y.ned.regress_sparse(x, "variable", max_dimension=2).selected.values) == [0]
    assert np.median(sizes) < 400 and max(sizes) < 1600


def test_diabetes_error_is_comparable_to_lasso():
    datasets, linear_model = (pytest.importorskip(f"sklearn.{name}") for name in ("datasets", "linear_model"))
    x, y = datasets.load_diabetes(return_X_y=True)
    predictors, response = xr.DataArray(x, dims=("sample", "variable")), xr.DataArray(y, dims="sample")
    sparse_errors, lasso_errors = [], []
    for is_test in (np.arange(442) % 5 == fold for fold in range(5)):
        fit = response[~is_test].ned.regress_sparse(predictors[~is_test], "variable")
        sparse_errors.extend(fit.predict(predictors[is_test]).values - y[is_test])
        lasso_errors.extend(linear_model.LassoCV().fit(x[~is_test], y[~is_test]).predict(x[is_test]) - y[is_test])
    assert np.mean(np.square(sparse_errors)) < 1.05 * np.mean(np.square(lasso_errors))


def test_riboflavin_validation_error_is_below_response_deviation():
    genes = shared_data.load_shared_dataset("riboflavin.nc")
    fit = genes.log_rate.ned.regress_sparse(genes.expression, "gene")
    assert fit.validate().rmse < 0.7 * genes.log_rate.std()
