import numpy as np
import pytest

from tests.covariance.reference import build_metric, build_table
from xned.covariance.likelihood import fit_covariance


def test_log_likelihood_of_independent_values_is_their_entropy():
    generator = np.random.default_rng(0)
    table = build_table(generator.random((2, 2000)), 30 * generator.standard_normal(2000))
    expected = -np.log(30 * np.sqrt(2 * np.pi * np.e))
    assert fit_covariance(table, build_metric(2), plane=(0, 1)).log_likelihood == pytest.approx(expected, abs=0.04)
