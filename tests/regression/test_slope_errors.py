"""The standard errors of `gradient`."""

import numpy as np
import pytest
import xarray as xr

import xned
from tests.kriging.dense import compute_covariance, label_sites

RNG = np.random.default_rng(0)
POINTS, ON, TARGETS = RNG.uniform(0, 100, (150, 2)), ["x", "y"], {"x": [20, 50], "y": 60}


@pytest.mark.parametrize("options", [{"bandwidth": 30}, {"neighbors": 50, "degree": 2, "linear": "height"}])
def test_stderr_is_quadratic_form_of_slope_weights(options):
    impulses = label_sites(np.eye(150), POINTS).assign_coords(height=("site", RNG.normal(0, 300, 150)))
    model, covariance = (
        xned.Dependence("exponential", sill=2, range=8, nugget=0.5),
        compute_covariance(POINTS, POINTS, 8, 2),
    )
    targets = TARGETS | ({"height": 0} if "linear" in options else {})
    slopes = impulses.ned.regress(ON, dependence=model, **options).gradient(targets)
    for name in "d_x", "d_y", *["d_height"] * ("linear" in options):
        weights = slopes[name].transpose("run", "x").values
        expected = np.sqrt(np.diag(weights.T @ (covariance + 0.5 * np.eye(150)) @ weights))
        np.testing.assert_allclose(slopes[f"{name}_stderr"].isel(run=0), expected, rtol=1e-4)


def test_estimated_stderr_matches_scatter_and_stays_lazy(scheduler):
    data = label_sites(0.1 * POINTS[:, 0] + RNG.normal(size=(60, 150)), POINTS)
    lazy = data.chunk(run=30).ned.regress(ON, bandwidth=30).gradient(TARGETS)
    assert scheduler.computes == 0
    slopes = data.ned.regress(ON, bandwidth=30).gradient(TARGETS)
    np.testing.assert_allclose(slopes.d_x_stderr.mean("run"), slopes.d_x.std("run"), rtol=0.25)
    xr.testing.assert_allclose(lazy.compute(), slopes)
