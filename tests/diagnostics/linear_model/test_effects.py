"""Coefficients, correlations, differences and adjusted p-values, and what all the calls share."""

import dask
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import xned
from tests.diagnostics.fields import XY, simulate_site_field
from tests.diagnostics.linear_model.samples import assign_months, compute_rejection_rate, insert_gaps, simulate_series

CALLS = {
    "trend": lambda data, other, **options: data.ned.estimate_trend("time", linear=other, **options),
    "theil-sen": lambda data, other, **options: data.ned.estimate_trend("time", method="theil-sen", **options),
    "pool": lambda data, other, **options: data.ned.estimate_trend("time", pool="run", **options),
    "coefficients": lambda data, other, **options: data.ned.estimate_coefficients("time", linear=other, **options),
    "correlation": lambda data, other, **options: data.ned.estimate_correlation(other, "time", **options),
    "difference": lambda data, other, **options: data.ned.compare_means(other, "time", **options),
    "adjusted": lambda *pair, **options: xned.adjust_pvalues(CALLS["trend"](*pair, **options).pvalue).to_dataset(),
}
DATA = assign_months(insert_gaps(simulate_series("AR(0.5)", 1200, 3)))
OTHER = assign_months(simulate_series("AR(0.5)", 1200, 1, seed=1)[0]).rename("index")


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_lazy_result_matches_and_round_trips(call, scheduler, tmp_path):
    original, lazy = DATA.copy(deep=True), call(DATA.chunk(time=500, run=2), OTHER.chunk(300))
    assert scheduler.computes == 0
    expected = call(DATA, OTHER)
    xr.testing.assert_allclose(lazy.compute(), expected)
    xr.testing.assert_identical(DATA, original)
    expected.to_netcdf(tmp_path / "result.nc")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "result.nc"), expected)


@pytest.mark.parametrize("name", [name for name in CALLS if name != "adjusted"])
def test_keys_are_equal_only_for_equal_inputs(name):
    def get_keys(data, confidence=0.95):
        return set(
            dask.core.flatten(
                CALLS[name](data.chunk(time=500), OTHER, confidence=confidence).upper.data.__dask_keys__()
            )
        )

    changed = DATA.copy()
    changed[1, 600] = 7
    assert get_keys(DATA) == get_keys(DATA.copy())
    assert get_keys(DATA).isdisjoint(get_keys(changed) | get_keys(DATA, 0.9))


@pytest.mark.parametrize("covariate_errors", ["AR(0.0)", "AR(0.9)"])
def test_coefficients_cover_and_are_nearly_efficient(covariate_errors):
    noise, x = simulate_series("AR(0.75)", 200, 600), simulate_series(covariate_errors, 200, 1, seed=1)[0] + 3
    result = (noise + 5 - 2 * x).ned.estimate_coefficients("time", linear=x.rename("x"))
    assert result.term.values.tolist() == ["intercept", "x"]
    assert (((result.lower < [5, -2]) & (result.upper > [5, -2])).mean("run") >= 0.93).all()
    design = np.c_[np.ones(200), x]
    covariance = np.linalg.inv(
        design.T @ np.linalg.solve(0.75 ** abs(np.subtract.outer(*[np.arange(200)] * 2)), design)
    )
    assert (result.coefficient.std("run") < 1.15 * np.sqrt(covariance.diagonal())).all()
    assert ((result.upper - result.coefficient).mean("run") < 1.5 * 1.96 * np.sqrt(covariance.diagonal())).all()


def test_terms_have_labels_and_units_and_redundant_ones_are_nan():
    data = simulate_site_field(120, 1)[0].assign_attrs(units="K")
    height = (data.x * 1000).assign_attrs(units="m").rename("height")
    soil = xr.DataArray(np.where(np.arange(120) % 3, "clay", "sand"), dims="site", name="soil")
    data = data.copy(data=(data / 10 + height / 100 + 2 * (soil == "sand")).values)
    result = data.ned.estimate_coefficients(
        XY, linear=[height, soil, (height * 0 + 1).rename("constant")], confidence=0.999
    )
    assert result.term.values.tolist() == ["intercept", "height", "soil[sand]", "constant"]
    assert result.term_units.values[1] == "K / m"
    assert (result.lower[:3] < [0, 0.01, 2]).all() and (result.upper[:3] > [0, 0.01, 2]).all()
    assert result.coefficient[3].isnull()


@pytest.mark.parametrize(("method", "reference"), [("pearson", stats.pearsonr), ("spearman", stats.spearmanr)])
def test_correlation_matches_scipy_and_is_symmetric(method, reference):
    data = (DATA + OTHER / 2).round(1)
    result = data.ned.estimate_correlation(OTHER, "time", method=method)
    valid = data[1].dropna("time")
    assert_allclose(result.correlation[1], reference(valid, OTHER.sel(time=valid.time)).statistic)
    xr.testing.assert_allclose(OTHER.ned.estimate_correlation(data, "time", method=method), result)
    assert_allclose(OTHER.ned.estimate_correlation(-OTHER, "time", method=method).upper, -1, atol=1e-9)


@pytest.mark.parametrize(("errors", "expected_size"), [("AR(0.0)", 200), ("AR(0.75)", 56)])
def test_correlation_has_nominal_size_and_bartletts_sample_size(errors, expected_size):
    result = simulate_series(errors, 200, 800).ned.estimate_correlation(simulate_series(errors, 200, 800, 1), "time")
    assert compute_rejection_rate(result) <= 0.07
    assert 0.75 < result.n_eff.median() / expected_size < 1.25


def test_spatial_correlation_has_a_reduced_sample_size():
    first, second = simulate_site_field(200, 2, length=0.2)
    result = first.ned.estimate_correlation(second, XY)
    assert_allclose(result.correlation, np.corrcoef(first, second)[0, 1])
    assert 8 < result.n_eff < 100


def test_correlation_on_a_grid_is_weighted_by_area():
    coords = {"map": [0, 1], "lat": np.arange(-85.0, 90, 10), "lon": np.arange(0.0, 360, 20)}
    first, second = xr.DataArray(np.random.default_rng(0).normal(size=(2, 18, 18)), coords)
    result, weights = first.ned.estimate_correlation(second, ["lon", "lat"]), np.cos(np.radians(first.lat))
    assert_allclose(result.correlation, xr.corr(first, second, weights=weights))
    assert 0.6 < result.n_eff / first.size < 0.9  # the weights alone give 0.81


def test_paired_difference_is_the_mean_of_differences():
    first = (DATA + 10 * OTHER).assign_attrs(units="degC")
    second = (10 * OTHER + 273.15).assign_attrs(units="K").isel(time=slice(None, None, -1))
    result, expected = first.ned.compare_means(second, "time"), DATA.ned.mean("time")
    assert_allclose([result.difference, result.upper], [expected.estimate, expected.upper], rtol=1e-6)


def test_unpaired_difference_has_nominal_size_with_unequal_variances():
    data = simulate_series("AR(0.5)", 200, 1000)
    is_late = data.time >= 150
    data = data * (1 + 2 * is_late)
    result = data[:, 150:].ned.compare_means(data[:, :150], "time")
    assert_allclose(result.difference, data[:, 150:].mean("time") - data[:, :150].mean("time"))
    assert compute_rejection_rate(result) <= 0.07
    xr.testing.assert_allclose(data.where(is_late).ned.compare_means(data.where(~is_late), "time"), result)


def test_samples_of_equal_size_at_other_sites_are_not_paired():
    data = simulate_site_field(100, 1)[0]
    assert data.ned.compare_means(data.assign_coords(x=data.x + 2), XY).stderr > data.ned.mean(XY).stderr
    assert data.ned.compare_means(data + 1, XY).stderr < 1e-12


@pytest.mark.parametrize("name", ["estimate_correlation", "compare_means"])
def test_other_must_be_a_matching_array(name):
    with pytest.raises(xned.InputError, match="other must be a DataArray"):
        getattr(DATA.ned, name)(DATA.values, "time")
    with pytest.raises(xned.InputError, match="no label in common"):
        getattr(DATA.assign_coords(run=[0, 1, 2]).ned, name)(DATA.assign_coords(run=[3, 4, 5]), "time")


def test_adjusted_pvalues_match_scipy_and_keep_gaps():
    pvalue = insert_gaps(xr.DataArray(np.random.default_rng(0).random((30, 4)).round(2) ** 3, dims=("cell", "month")))
    is_valid = pvalue.notnull().values
    adjusted = xned.adjust_pvalues(pvalue).values
    assert_allclose(adjusted[is_valid], stats.false_discovery_control(pvalue.values[is_valid]))
    assert np.isnan(adjusted[~is_valid]).all()
    xr.testing.assert_equal(xned.adjust_pvalues(pvalue, "cell")[:, 2], xned.adjust_pvalues(pvalue[:, 2]))
    with pytest.raises(xned.InputError, match="between 0 and 1"):
        xned.adjust_pvalues(pvalue * 100)
