"""The loops of the linear models, against dense formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from xned.engine.linear.aggregation import aggregate_rows
from xned.engine.linear.filtering import Family, compute_whitened_sums
from xned.engine.linear.kendall import compute_kendall_scores, select_slopes


@pytest.mark.parametrize(("bin_count", "tolerance"), [(0, 1e-9), (20, 0.02)])
@pytest.mark.parametrize("ranges", [[8.0], [3.0, 10.0, 30.0, 100.0]])
def test_filter_matches_dense_generalized_least_squares(bin_count, tolerance, ranges):
    rng = np.random.default_rng(0)
    times = np.arange(60.0) if bin_count else np.sort(rng.integers(100, size=60)) * 1.0
    columns, sills = np.array([np.ones(60), times, rng.normal(size=60)]), np.append(np.arange(len(ranges)) + 1.0, 0.7)
    bins = aggregate_rows(times, columns[None], np.ones((1, 60)), bin_count)
    form, family = rng.random(bins.weights.shape), Family(np.reshape(ranges, (1, -1, 1)), sills[None, :, None])
    sums = compute_whitened_sums(bins, form, [family])

    matrix = np.exp(-abs(times[:, None] - times)[..., None] / ranges) @ sills[:-1] + sills[-1] * np.eye(60)
    averages = np.kron(np.eye(20), np.full(3, 1 / 3)) if bin_count else np.eye(60)
    matrix, columns = averages @ matrix @ averages.T, columns @ averages.T
    expected = columns @ np.linalg.solve(matrix, columns.T)
    assert_allclose(sums.products[..., 0, 0], expected, rtol=tolerance, atol=tolerance / 10)
    assert_allclose(sums.log_determinants, np.linalg.slogdet(matrix)[1], atol=20 * tolerance)
    assert_allclose(sums.form_variances, form.T @ matrix @ form, rtol=tolerance)


@pytest.mark.parametrize("decimals", [0, 1, 9])
@pytest.mark.parametrize("start", [0.0, -1e6])
def test_every_order_statistic_matches_all_pairs(decimals, start):
    rng = np.random.default_rng(decimals)
    strata = np.repeat([0.0, 1.0, 2.0], [50, 1, 29])
    times = np.concatenate([np.sort(rng.integers(40, size=size)) for size in (50, 1, 29)]) * 1.0
    values = np.round(rng.standard_cauchy(80) + times / 20, decimals)
    first, second = np.nonzero((strata[:, None] == strata) & (times[:, None] < times))
    slopes = np.sort((values[second] - values[first]) / (times[second] - times[first]))
    ranks = np.arange(len(slopes))[:, None]
    guesses = np.full((2, len(slopes)), [[start], [1e-4]])
    assert_allclose(
        select_slopes(times, strata, np.tile(values, (len(slopes), 1)), ranks, *guesses)[:, 0], slopes, 1e-11
    )
    scores = compute_kendall_scores(times, strata, values[None])
    assert_allclose([scores.score[0], scores.pair_count[0]], [np.sign(slopes).sum(), len(slopes)])


def test_kendall_variance_allows_for_ties_in_both_variables():
    rng = np.random.default_rng(0)
    times, values = np.sort(rng.integers(20, size=70)), rng.integers(5, size=70)
    scores = compute_kendall_scores(times, np.zeros(70), values[None])
    assert_allclose(2 * stats.norm.sf(abs(scores.score) / scores.variance**0.5), stats.kendalltau(times, values).pvalue)
    assert_allclose(scores.ranks[0], (stats.rankdata(values) - 35.5) / 70)
