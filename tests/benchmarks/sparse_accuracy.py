"""Selection and prediction accuracy of regress_sparse, against an oracle, the lasso, a forest and boosting.

Run as ``python -m tests.benchmarks.sparse_accuracy [simulated|noise|coverage|real] [--runs 20] [--models ...]``.
"""

import argparse
import warnings

import numpy as np
import xarray as xr
from sklearn.datasets import load_diabetes
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import xned  # noqa: F401
from tests import shared_data
from tests.sparse.models import HELD_OUT_MODELS, TUNING_MODELS, simulate_regression
from xned.engine.sparse.loss import LocalFitOptions
from xned.sparse.criterion import Deviance, Model

ROW_COUNT = 400
FIRST_SEED = 10_000  # constants were set on seeds below 100


def make_lasso():
    return make_pipeline(StandardScaler(), LassoCV(cv=5, alphas=30, eps=0.01))


def make_alternatives():
    forest = RandomForestRegressor(100, max_features=1 / 3, min_samples_leaf=3, random_state=0)
    return make_lasso(), forest, HistGradientBoostingRegressor(max_depth=4, random_state=0)


def predict_with_oracle(indices, y, targets):
    """A Gaussian local linear fit on the true indices, with the bandwidth matrix of minimum leave-one-out error."""
    rank = len(indices)
    criterion = Deviance(
        indices, (y - y.mean()) / y.std(), np.arange(len(y), dtype=float), LocalFitOptions(1, 0.01, 0.0)
    )
    matrix = criterion.optimize_directions(
        Model(np.arange(rank), np.diag(2 / indices.std(axis=1))), 60, 1e-3
    ).model.matrix
    offsets = (matrix @ indices).T - (matrix @ targets).T[:, None]
    distances2 = (offsets**2).sum(axis=2)
    weights = np.exp((distances2.min(axis=1, keepdims=True) - distances2) / 2)
    design = np.concatenate([np.ones((*weights.shape, 1)), offsets], axis=2)
    weighted = (design * (weights / weights.sum(axis=1, keepdims=True))[..., None]).transpose(0, 2, 1)
    return np.linalg.solve(weighted @ design + np.diag([0] + [0.01] * rank), (weighted @ y)[..., None])[:, 0, 0]


def report_simulated(options):
    print(
        "| model | tuned on | D | exact support | right dimension | error | over oracle's | over best alternative's |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for name, true_model in (TUNING_MODELS | HELD_OUT_MODELS).items():
        for variables in options.variables if name != "noise" and name in (options.models or [name]) else ():
            is_correct, errors, alternative_errors = [], [], []
            for run in range(options.runs):
                y, x, _ = simulate_regression(true_model, ROW_COUNT, variables, FIRST_SEED + run)
                _, new_x, mean = simulate_regression(true_model, 1000, variables, 2 * FIRST_SEED + run)
                fit = y.ned.regress_sparse(x, "variable")
                is_correct.append(
                    [list(fit.selected.values) == true_model.support, fit.dimension == len(true_model.directions)]
                )
                predictions = (
                    fit.predict(new_x).values,
                    predict_with_oracle(
                        true_model.compute_indices(x.values), y.values, true_model.compute_indices(new_x.values)
                    ),
                )
                errors.append([np.mean((prediction - mean) ** 2) for prediction in predictions])
                if run < options.alternative_runs:
                    alternative_errors.append(
                        [
                            np.mean((r.fit(x.values, y.values).predict(new_x.values) - mean) ** 2)
                            for r in make_alternatives()
                        ]
                    )
            (support, dimension), (sparse_error, oracle_error) = np.mean(is_correct, axis=0), np.median(errors, axis=0)
            error_ratio = (
                f"{sparse_error / np.median(alternative_errors, axis=0).min():.2f}" if alternative_errors else ""
            )
            cells = (
                f"{support:.0%} | {dimension:.0%} | {sparse_error:.3f} | "
                f"{sparse_error / oracle_error:.2f} | {error_ratio}"
            )
            print(f"| {name} | {'yes' if name in TUNING_MODELS else 'no'} | {variables} | {cells} |", flush=True)


def report_noise(options):
    print("| D | correlation of consecutive rows | runs | empty model |\n|---|---|---|---|")
    for variables, autocorrelation in [*((count, 0.0) for count in options.variables), (100, 0.4), (100, 0.9)]:
        samples = (
            simulate_regression(TUNING_MODELS["noise"], ROW_COUNT, variables, FIRST_SEED + run, autocorrelation)
            for run in range(5 * options.runs)
        )
        empty = [y.ned.regress_sparse(x, "variable").dimension == 0 for y, x, _ in samples]
        print(f"| {variables} | {autocorrelation} | {len(empty)} | {np.mean(empty):.0%} |", flush=True)


def report_coverage(options):
    print("| model | 95% pointwise limits hold the mean | 95% prediction limits hold a new value |\n|---|---|---|")
    for name in options.models or ("linear", "sine", "product", "two"):
        coverages = []
        for run in range(options.runs):
            y, x, _ = simulate_regression(TUNING_MODELS[name], ROW_COUNT, 100, FIRST_SEED + run)
            new_y, new_x, mean = simulate_regression(TUNING_MODELS[name], 500, 100, 2 * FIRST_SEED + run)
            fit = y.ned.regress_sparse(x, "variable")
            pairs = (fit.interval(new_x), mean), (fit.interval(new_x, kind="prediction"), new_y)
            coverages.append([np.mean((band.lower < expected) & (expected < band.upper)) for band, expected in pairs])
        print("| {} | {:.0%} | {:.0%} |".format(name, *np.mean(coverages, axis=0)), flush=True)


def report_real(options):
    x, y = load_diabetes(return_X_y=True)
    datasets = {
        "diabetes": (x, y),
        "diabetes, 40 noise columns": (np.c_[x, np.random.default_rng(0).normal(size=(442, 40))], y),
    }
    if (shared_data.DATA_DIRECTORY / "riboflavin.nc").exists():
        genes = shared_data.load_shared_dataset("riboflavin.nc")
        datasets["riboflavin"] = genes.expression.values.astype(float), genes.log_rate.values
    print("| data | cross-validated error | the lasso's | ratio | variables, median |\n|---|---|---|---|---|")
    for name, (x, y) in datasets.items():
        sparse_error, lasso_error, sizes = [], [], []
        predictors, response = xr.DataArray(x, dims=("sample", "variable")), xr.DataArray(y, dims="sample")
        for repeat in range(3):
            for train, test in KFold(5, shuffle=True, random_state=repeat).split(x):
                fit = response[train].ned.regress_sparse(predictors[train], "variable")
                sparse_error.extend(fit.predict(predictors[test]).values - y[test])
                lasso_error.extend(make_lasso().fit(x[train], y[train]).predict(x[test]) - y[test])
                sizes.append(fit.selected.size)
        sparse_error, lasso_error = np.mean(np.square(sparse_error)), np.mean(np.square(lasso_error))
        print(
            f"| {name} | {sparse_error:.4g} | {lasso_error:.4g} | "
            f"{sparse_error / lasso_error:.3f} | {np.median(sizes):.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    reports = {
        report.__name__.removeprefix("report_"): report
        for report in (report_simulated, report_noise, report_coverage, report_real)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=reports)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--rival-runs", dest="alternative_runs", type=int, default=2)
    parser.add_argument("--variables", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--models", nargs="+")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    for report in [reports[arguments.part]] if arguments.part else reports.values():
        report(arguments)
        print()
