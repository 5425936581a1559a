"""Compare the compiled loops with reference implementations."""

import itertools

import numpy as np
import pytest
from scipy.optimize import minimize

from xned.engine.sparse.lasso import LASSO_FOLD_COUNT, cross_validate_lasso
from xned.engine.sparse.loss import LocalFitOptions, compute_robust_loss, predict_held_out

CASES = [
    (1, LocalFitOptions(0, 0.01, 0.0)),
    (2, LocalFitOptions(1, 0.01, 0.0)),
    (2, LocalFitOptions(1, 0.002, 0.05)),
    (2, LocalFitOptions(2, 0.01, 0.02)),
    (2, LocalFitOptions(3, 0.01, 0.0)),
]


def make_sample(rank, row_count=37):
    rng = np.random.default_rng(rank)
    indices = 1.5 * rng.normal(size=(rank, row_count))
    return indices, np.sin(indices.sum(axis=0)) + 0.3 * rng.normal(size=row_count), np.arange(row_count) % 9.0


def solve_elastic_net(design, y, weights, ridge, lasso):
    """Solve an elastic net with an unpenalised intercept, by splitting slopes into positive and negative parts."""
    if not lasso:  # an iterative solver stops early on a cubic design
        penalty = ridge * np.diag(np.arange(design.shape[1]) > 0)
        return np.linalg.solve(design.T * weights @ design + penalty, design.T * weights @ y)
    count = design.shape[1] - 1
    split = np.c_[design, -design[:, 1:]]

    def evaluate_objective(coefficients):
        errors = split @ coefficients - y
        value = (
            weights @ errors**2 / 2 + ridge * coefficients[1:] @ coefficients[1:] / 2 + lasso * coefficients[1:].sum()
        )
        return value, split.T @ (weights * errors) + np.r_[0, ridge * coefficients[1:] + lasso]

    bounds, options = [(None, None)] + [(0, None)] * 2 * count, {"ftol": 1e-16, "gtol": 1e-12}
    coefficients = minimize(evaluate_objective, np.zeros(1 + 2 * count), jac=True, bounds=bounds, options=options).x
    return np.r_[coefficients[0], coefficients[1 : 1 + count] - coefficients[1 + count :]]


@pytest.mark.parametrize(("rank", "local_fit"), CASES)
def test_held_out_fits_are_penalised_least_squares(rank, local_fit):
    indices, y, folds = make_sample(rank)
    powers = [p for d in range(local_fit.degree + 1) for p in itertools.combinations_with_replacement(range(rank), d)]
    expected = []
    for target, fold in zip(indices.T, folds, strict=True):
        offsets = indices.T - target
        weights = np.exp(-(offsets**2).sum(axis=1) / 2) * (folds != fold)
        design = np.stack([offsets[:, list(power)].prod(axis=1) for power in powers], axis=1)
        expected.append(solve_elastic_net(design, y, weights / weights.sum(), local_fit.ridge, local_fit.lasso)[0])
    np.testing.assert_allclose(predict_held_out(indices, y, folds, local_fit, 1.0, False).fitted, expected, atol=1e-5)


@pytest.mark.parametrize(("rank", "local_fit"), CASES)
def test_gradient_matches_central_differences(rank, local_fit):
    indices, y, folds = make_sample(rank)

    def compute_loss(shift):
        return compute_robust_loss(
            y - predict_held_out(indices + shift, y, folds, local_fit, 0.4, False).fitted, 0.4
        ).sum()

    expected = [
        (compute_loss(step) - compute_loss(-step)) / 2e-6
        for step in 1e-6 * np.eye(indices.size).reshape(-1, *indices.shape)
    ]
    np.testing.assert_allclose(
        predict_held_out(indices, y, folds, local_fit, 0.4, True).gradient.ravel(), expected, atol=1e-6
    )


def test_lasso_and_its_held_out_errors_match_a_general_optimiser():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(12, 70))
    columns = (columns - columns.mean(axis=1, keepdims=True)) / columns.std(axis=1, keepdims=True)
    y, folds = columns[0] - 0.5 * columns[1] + rng.normal(size=70), np.arange(70) % LASSO_FOLD_COUNT
    slopes, errors = cross_validate_lasso(columns, y, folds)
    penalty, design = np.abs(columns @ (y - slopes @ columns)).max() / 70, np.c_[np.ones(70), columns.T]
    assert 2 <= np.count_nonzero(slopes) < 12
    np.testing.assert_allclose(slopes, solve_elastic_net(design, y, np.ones(70) / 70, 0, penalty)[1:], atol=5e-3)
    fold_coefficients = solve_elastic_net(design, y, (folds != 3) / 60, 0, penalty)
    np.testing.assert_allclose(errors[folds == 3], (y - design @ fold_coefficients)[folds == 3], atol=1e-2)
