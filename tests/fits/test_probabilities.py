"""Probabilities, quantiles and held-out predictions of every kind of fit."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import xned

RNG = np.random.default_rng(0)
X = np.sort(RNG.uniform(0, 10, 120))
DATA = xr.DataArray(
    np.sin(X) + RNG.normal(0, 0.3, (2, 120)), dims=("run", "site"), coords={"x": ("site", X)}, attrs={"units": "cm"}
)
DATA[1, ::7] = np.nan
MODEL = xned.Dependence("exponential", sill=1, range=2, nugget=0.1)
PREDICTORS = xr.DataArray(RNG.normal(size=(120, 6)), dims=("site", "band"), coords={"band": np.arange(6.0)})
RESPONSE = xr.DataArray(PREDICTORS.values[:, 0] + RNG.normal(0, 0.3, 120), dims="site")
FITS = {
    "regress": lambda: DATA.ned.regress("x"),
    "krige": lambda: DATA.ned.krige("x", dependence=MODEL),
    "curves": lambda: RESPONSE.ned.regress_curves(PREDICTORS, along="band"),
    "sparse": lambda: RESPONSE.ned.regress_sparse(PREDICTORS, along="band"),
}


@pytest.mark.parametrize("kind", FITS)
def test_probability_and_quantile_agree_with_prediction_interval(kind):
    fit = FITS[kind]()
    band = fit.interval(kind="prediction", confidence=0.8)
    quantiles = fit.predict_quantile(None, [0.1, 0.9])
    assert quantiles.dims == ("quantile", *band.lower.dims)
    np.testing.assert_allclose(quantiles, [band.lower, band.upper])
    np.testing.assert_allclose(fit.predict_probability(above=band.upper), 0.1)
    np.testing.assert_allclose(fit.predict_probability(below=band.lower), 0.1)


@pytest.mark.parametrize("kind", FITS)
def test_held_out_predictions_reproduce_validation_scores(kind):
    fit, data = FITS[kind](), DATA if kind in ("regress", "krige") else RESPONSE
    held_out = fit.predict_held_out()
    errors = data - held_out.estimate
    np.testing.assert_allclose(np.sqrt((errors**2).mean("site")), fit.validate().rmse)
    np.testing.assert_allclose(held_out.z, errors / held_out.stderr)
    assert 0.6 < held_out.z.std() < 1.3 or kind == "krige"


def test_probability_of_given_model_is_normal_and_converts_units():
    fit = FITS["krige"]()
    band = fit.interval(x=[1.0, 5.0], kind="prediction")
    result = fit.predict_probability(x=[1.0, 5.0], above=["5 mm", 1])
    assert result.dims == ("threshold", "run", "x") and list(result.threshold) == [0.5, 1]
    np.testing.assert_allclose(result, [stats.norm.sf(limit, band.estimate, band.stderr) for limit in (0.5, 1)])


def test_results_are_lazy_and_equal_under_dask():
    lazy, eager = (data.ned.regress("x", bandwidth=1, dependence=MODEL) for data in (DATA.chunk(run=1), DATA))
    for call in lambda f: f.predict_probability(x=[2, 3], below=0), lambda f: f.predict_quantile(x=[2, 3], q=0.3):
        assert call(lazy).chunks
        xr.testing.assert_allclose(call(lazy), call(eager))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one"),
        ({"above": 1, "below": 2}, "exactly one"),
        ({"above": "1 s"}, "above"),
        ({"below": "x"}, "below"),
    ],
)
def test_invalid_threshold_is_refused(options, message):
    with pytest.raises(xned.InputError, match=message):
        FITS["krige"]().predict_probability(x=1, **options)


@pytest.mark.parametrize("q", [0, 1.0, 90, [], [0.5, np.nan], "median"])
def test_invalid_quantile_level_is_refused(q):
    with pytest.raises(xned.InputError, match="q="):
        FITS["krige"]().predict_quantile(x=1, q=q)
