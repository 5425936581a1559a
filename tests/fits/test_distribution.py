"""`Distribution` against closed forms, and its methods against each other."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

from xned.fits.distribution import Distribution, LocationScale, StudentErrors, label_errors, merge_distributions

RNG = np.random.default_rng(0)
CENTER, SCALE = (xr.Variable(("slice", "site"), RNG.uniform(1, 3, (2, 50))) for _ in range(2))
ERRORS = {
    "normal": StudentErrors(),
    "student": StudentErrors(xr.Variable("slice", [4.0, 30.0])),
    "few": label_errors(np.abs(RNG.standard_t(4, 15))),
    "many": label_errors(np.abs(RNG.standard_t(4, (2, 600))), ["slice"]),
}


def build_distribution(*errors, center=CENTER, scale=SCALE):
    return Distribution(center, scale, scale, [LocationScale(center, scale, e) for e in errors])


@pytest.mark.parametrize("names", [*([name] for name in ERRORS), ["student", "many"]])
@pytest.mark.parametrize("is_lazy", [False, True])
def test_cdf_inverts_quantile(names, is_lazy):
    center = CENTER.chunk({"slice": 1, "site": 20}) if is_lazy else CENTER
    distribution = build_distribution(*(ERRORS[name] for name in names), center=center)
    for probability in 0.001, 0.025, 0.3, 0.5, 0.9:
        result = distribution.compute_cdf(distribution.compute_quantile(probability))
        assert (result.chunks is not None) == is_lazy
        np.testing.assert_allclose(result, probability, atol=1e-3 if probability == 0.5 else 1e-9)


def test_crps_matches_normal_formula():
    z = RNG.normal(0, 1.5, CENTER.shape)
    expected = SCALE.values * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    result = build_distribution(StudentErrors()).compute_crps(CENTER + SCALE * z)
    np.testing.assert_allclose(result, expected, rtol=5e-3)
    np.testing.assert_allclose(result.mean(), expected.mean(), rtol=3e-4)


def test_zero_scale_is_point_mass_and_nan_propagates():
    center, scale = xr.Variable("site", [1.0, 2, 3, np.nan]), xr.Variable("site", [0.0, 0, 0, 0])
    distribution = build_distribution(StudentErrors(), center=center, scale=scale)
    np.testing.assert_array_equal(distribution.compute_cdf(xr.Variable((), 2.0)), [1, 1, 0, np.nan])
    np.testing.assert_allclose(distribution.compute_crps(xr.Variable((), 2.0)), [1, 0, 1, np.nan])


def test_merged_distribution_equals_each_part_under_its_mask():
    parts = build_distribution(ERRORS["student"]), build_distribution(ERRORS["many"], center=CENTER + 9)
    labels = xr.Variable("site", np.arange(50) % 3)
    merged = merge_distributions([(labels == index, part) for index, part in enumerate(parts)])
    for compute_result in lambda d: d.compute_quantile(0.1), lambda d: d.compute_cdf(CENTER + 1):
        result = compute_result(merged).transpose("slice", "site")
        assert result[:, 2::3].isnull().all()
        for index, part in enumerate(parts):
            np.testing.assert_allclose(
                result[:, index::3], compute_result(part).transpose("slice", "site")[:, index::3]
            )
