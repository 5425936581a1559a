import numpy as np
import pytest
from scipy import optimize

from tests.sparse.models import TUNING_MODELS, simulate_regression


@pytest.mark.parametrize(("inner", "exponent"), [("ridge", 2), ("lasso", 1)])
def test_inner_strength_minimizes_penalized_loss(inner, exponent):
    y, x, _ = simulate_regression(TUNING_MODELS["square"], 150, 5, 0)
    fit = y.ned.regress_sparse(x, "variable", inner=inner, inner_strength=0.1)
    offsets, std = (fit.indices()[0].values - 1.2) / float(fit.bandwidth), float(y.std())
    weights = np.exp(-(offsets**2) / 2)

    def compute_loss(coefficients):
        residuals = y.values / std - coefficients[0] - coefficients[1] * offsets
        return np.average(residuals**2, weights=weights) + 0.1 * abs(coefficients[1]) ** exponent

    level, slope = std * optimize.minimize(compute_loss, [1, 1], method="Nelder-Mead", tol=1e-10).x
    assert float(fit.predict(index_1=1.2)) == pytest.approx(level, rel=1e-5)
    assert float(fit.gradient(index_1=1.2).d_index_1) == pytest.approx(slope / float(fit.bandwidth), rel=1e-5)
    band = fit.interval(index_1=1.2)
    assert band.lower < band.estimate == fit.predict(index_1=1.2) < band.upper


def test_selection_frequency_separates_signal_from_noise():
    y, x, _ = simulate_regression(TUNING_MODELS["linear"], 120, 12, 0)
    frequency = y.ned.regress_sparse(x, "variable").selection_frequency
    assert frequency.dims == ("variable",) and (frequency[:4] == 1).all() and frequency[4:].mean() < 0.1


def test_limits_allow_for_missed_variables():
    coverages = []
    for seed in range(2):
        y, x, _ = simulate_regression(TUNING_MODELS["weak"], 120, 60, seed)
        _, new_x, mean = simulate_regression(TUNING_MODELS["weak"], 300, 60, 100 + seed)
        band = y.ned.regress_sparse(x, "variable").interval(new_x)
        coverages.append(np.mean((band.lower < mean) & (mean < band.upper)))
    assert np.mean(coverages) > 0.85
