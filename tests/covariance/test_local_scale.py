"""The local scale against known variances."""

import numpy as np
from numpy.testing import assert_allclose

from tests.covariance.reference import build_metric, build_model, build_table, simulate_values
from xned.covariance.likelihood import fit_covariance
from xned.covariance.local_scale import fit_local_scale
from xned.engine.covariance import EXPONENTIAL


def fit_profile(unit=1.0):
    depths = np.linspace(0, 2000, 600)
    values = 10 * np.exp(-depths / 700) + np.random.default_rng(0).normal(0, 1.5 * np.exp(-depths / 300) + 0.02)
    result = fit_covariance(build_table(unit * depths[None], values), build_metric(1))
    return result, fit_local_scale(result)


def test_scale_follows_noise_and_tends_to_one_far_from_the_data():
    result, local_scale = fit_profile()
    factors = local_scale.compute_factors(np.array([[50, 1900, 1e6, np.nan]]))
    assert_allclose(factors[:2] * np.sqrt(result.model.nugget.item()), [1.29, 0.023], rtol=0.5)
    assert_allclose(factors[2:], [1, np.nan], rtol=1e-4)


def test_scale_is_continuous_and_invariant_to_units():
    targets = np.linspace(0, 100, 20001)[None]
    factors = fit_profile()[1].compute_factors(targets)
    assert np.abs(np.diff(np.log(factors))).max() < 1e-3
    assert_allclose(fit_profile(0.3048)[1].compute_factors(0.3048 * targets), factors, rtol=1e-6)


def test_stationary_fields_have_no_local_scale():
    rng = np.random.default_rng(0)
    points = rng.random((2, 400))
    for values in simulate_values(build_model(EXPONENTIAL, 0, 0.2, 0.1), points, rng, 5):
        assert fit_local_scale(fit_covariance(build_table(points, values), build_metric(2), plane=(0, 1))) is None


def test_rare_independent_events_have_no_local_scale():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        table = build_table(rng.random((2, 300)), rng.random(300) < 0.02)
        assert fit_local_scale(fit_covariance(table, build_metric(2), plane=(0, 1))) is None
