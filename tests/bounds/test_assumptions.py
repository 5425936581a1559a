import math

import numpy as np
import pint
import pytest
import xarray as xr

from tests.bounds.fields import build_rook_matrix, compute_mean_bound, make_site_array
from xned import NED, Algebraic, Dependence, Geometric, InputError

GRID = np.indices((6, 6)).reshape(2, -1)
LINE = np.array([[0, 1, 2, 3, 3, 7, 8, 20]])
MODELS = {
    "independent": (NED.independent(std=0.5, bound=2), GRID),
    "box": (NED.moving_average(np.arange(9).reshape(3, 3) - 2, step=1, innovation_bound=1), GRID),
    "cone": (NED.moving_average(radius=1.5, step=1, innovation_std=2, distribution="uniform"), GRID * 0.7),
    "AR(2)": (NED.autoregression([0.9, -0.5], step=1, innovation_std=1, distribution="gaussian"), LINE),
    "plane AR": (NED.autoregression([[0.3], [-0.2]], step=1, innovation_bound=1), GRID),
    "SAR": (NED.spatial_autoregression(build_rook_matrix(6), -0.6, reach=1, innovation_bound=1), GRID),
    "Gaussian": (NED.gaussian(Dependence("matern", sill=2, range=1, nugget=1)), LINE),
    "range": (NED.finite_range(2.5, std=1, bound=3), GRID),
    "Tobit": (NED.tobit(build_rook_matrix(6), 0.4, reach=1, intercept=0.2, innovation_bound=1), GRID),
}


@pytest.mark.parametrize("name", MODELS)
def test_simulate_satisfies_stated_constants(name):
    model, points = MODELS[name]
    like, rng = make_site_array(points).expand_dims(run=4000), np.random.default_rng(0)
    on, weights = list(like.coords), rng.normal(1, 1, points.shape[1])
    field = model.simulate(like, on, seed=3)
    assert field.equals(model.simulate(like, on, seed=3))
    assert not field.equals(model.simulate(like, on, seed=4))
    centered = (field - field.mean("run")).values
    assert centered.std(axis=0).max() <= model.std * 1.1
    assert np.abs(centered).max() <= (model.bound or np.inf) * 1.05
    distances = np.linalg.norm(points[:, 1:] - points[:, :1], axis=0)
    assert (np.abs(np.cov(centered.T)[0, 1:]) <= model.covariance_bound(distances) + 0.08 * model.std**2).all()
    chebyshev = compute_mean_bound(points, model.lipschitz(1) if name == "range" else model, weights, confidence=0.5)
    bounded_std = float(chebyshev.candidates.sel(candidate="B1")) * 0.5**0.5
    observed_std = (centered @ weights).std() / weights.sum()
    assert (
        observed_std <= bounded_std * 1.05
        if name in ("range", "Tobit")
        else observed_std == pytest.approx(bounded_std, rel=0.05)
    )


def test_autoregression_has_exact_constants():
    model = NED.autoregression(0.5, step="1 day", innovation_bound="0.5 K")
    sigma = 3**-0.5
    assert [float(amount.split()[0]) for amount in (model.std, model.bound)] == pytest.approx([sigma, 1])
    np.testing.assert_allclose(model.decay(["0 day", "23 h", "2 day"]), sigma * np.array([0.5, 0.5, 0.125]))
    np.testing.assert_allclose(model.covariance_bound(["0 day", "3 day"]), [sigma**2, sigma**2 / 8], rtol=1e-7)


def test_lipschitz_scales_constants_with_units():
    base = NED(std="1 K", bound="2 K", decay=Geometric("1 K", 3), p=3, mixing=Algebraic(1, 1, 2))
    rain = base.lipschitz(["1 mm/K", "0.2 cm/K"])
    data = make_site_array(np.arange(50)).assign_attrs(units="mm")
    expected = NED(std=3, bound=6, decay=Geometric(6, 3), p=3, mixing=Algebraic(1, 1, 2))
    xr.testing.assert_allclose(data.ned.bernstein("x", rain).candidates, data.ned.bernstein("x", expected).candidates)
    with pytest.raises(InputError, match="does not survive"):
        NED(std=1, covariance=Geometric(1, 1)).lipschitz(2)


def test_lipschitz_disables_cancellation():
    model, line = NED.autoregression(-0.8, step=1, innovation_std=1, distribution="gaussian"), np.arange(300)
    errors = abs(model.simulate(make_site_array(line).expand_dims(run=500), "x")).mean("site")
    radius = compute_mean_bound(line, model.lipschitz(1)).radius
    assert compute_mean_bound(line, model).radius < np.quantile(abs(errors - errors.mean()), 0.95) < radius


def test_decay_accepts_scalar_function():
    points = np.random.default_rng(0).uniform(0, 99, (2, 200))
    decays = Geometric(1, 2), lambda r: np.exp(-r / 2), lambda r: math.exp(-r / 2)
    radii = [float(compute_mean_bound(points, NED(std=1, bound=2, decay=decay)).radius) for decay in decays]
    assert radii == pytest.approx([radii[0]] * 3, rel=1e-9)


def test_constants_preserve_quantities():
    units = pint.UnitRegistry()
    model = NED.autoregression(0.6, step=1 * units.day, innovation_std=0.8 * units.m)
    assert model.std.m_as("cm") == pytest.approx(100)
    assert Geometric(2 * units.m, 1 * units.km)(1000 * units.m).data.m_as("m") == pytest.approx(2 / np.e)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NED(std=1, bound=1), "never assumed"),
        (lambda: NED(std=-1, decay=Geometric(1, 1)), "std"),
        (lambda: NED(std=1, decay=3), "not a decay"),
        (lambda: NED(std=1, decay=Geometric(1, 1), p=0.5), "p="),
        (lambda: Geometric(1, 0), "length"),
        (lambda: Algebraic(1, 1, -2), "power"),
        (lambda: NED.independent(), "at least one"),
        (lambda: NED.independent(bound=1, distribution="gaussian"), "no bound"),
        (lambda: NED.independent(std=1, bound=1, distribution="uniform"), "disagree"),
        (lambda: NED.autoregression(1.0, step=1, innovation_std=1), "stationary"),
        (lambda: NED.tobit(build_rook_matrix(4), 1.0, innovation_std=1), "row sum"),
        (lambda: NED.gaussian(3), "Dependence"),
        (lambda: compute_mean_bound(LINE, NED(std=1, decay=lambda r: r)), "rises"),
        (lambda: compute_mean_bound(LINE, NED(std=1, decay=lambda r: np.nan)), "NaN"),
        (lambda: compute_mean_bound(LINE * 0.3, MODELS["AR(2)"][0]), "multiples of step"),
        (lambda: compute_mean_bound(LINE * 1e9, MODELS["AR(2)"][0]), "limit"),
        (lambda: compute_mean_bound(GRID, MODELS["AR(2)"][0]), "axes"),
        (lambda: compute_mean_bound(LINE, MODELS["SAR"][0]), "36 rows"),
        (lambda: compute_mean_bound(LINE, Geometric(1, 1)), "must be an xned.NED"),
        (lambda: compute_mean_bound(LINE, NED.independent(std="1 K")), "has a unit"),
        (lambda: NED(std=1, decay=Geometric(1, 1)).simulate(make_site_array(LINE), "x"), "no model"),
    ],
)
def test_invalid_assumptions_raise_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call()
