"""`value_range`, `alternative`, rejection of false assumptions, size limits and invariances of `bernstein`."""

import itertools

import numpy as np
import pytest
import xarray as xr
from scipy import signal, sparse, stats

from tests.bounds.fields import compute_mean_bound, make_site_array
from xned import NED, Dependence, Geometric, InputError, Theorem, sensitivity

DECAY_LENGTH = 1.0


def compute_global_decay(distance):
    return np.exp(-distance / DECAY_LENGTH)


def simulate_ar1(coefficient, shape):
    innovations = np.random.default_rng(0).normal(0, np.sqrt(1 - coefficient**2), shape)
    return xr.DataArray(signal.lfilter([1], [1, -coefficient], innovations), {"x": np.arange(shape[1])}, ("run", "x"))


@pytest.mark.parametrize(
    ("coefficient", "size", "assumptions"),
    [
        (0.95, 3000, NED.independent(std=1, bound=5)),
        (0.7, 500, NED.independent(std=1)),
        (0.95, 3000, NED.finite_range(2, std=1)),
    ],
)
def test_autocorrelated_data_reject_independence(coefficient, size, assumptions):
    for series in simulate_ar1(coefficient, (20, size)):
        with pytest.raises(InputError, match=r"neighboring values .* correlation of 0\.\d\d"):
            series.sortby(series).ned.bernstein("x", assumptions)


@pytest.mark.parametrize(
    "assumptions", [NED.independent(std=1, bound=9), NED.independent(bound=1), NED.finite_range(3, std=1, bound=2)]
)
def test_true_assumptions_are_not_rejected(assumptions):
    data = 50 + assumptions.simulate(make_site_array(np.arange(600)).expand_dims(run=300), "x")
    result = data.ned.bernstein("x", assumptions)
    assert (abs(result.estimate - 50) <= result.radius).mean() >= 0.95


def test_sensitivity_marks_rejected_ranges():
    curve = sensitivity(simulate_ar1(0.8, (1, 3000))[0], "x", lambda length: NED.finite_range(length, std=1), [0.5, 40])
    assert curve.rejected.values.tolist() == [True, False]


def test_value_range_tightens_assumptions_and_clips_limits():
    data = make_site_array(np.arange(40), np.arange(40) == 0).assign_attrs(units="degC")
    result = data.ned.bernstein("x", NED.independent(std=9), value_range=("273.15 K", 1))
    expected = data.ned.bernstein("x", NED.independent(std=0.5, bound=1))
    assert float(result.radius) == pytest.approx(float(expected.radius))
    assert expected.lower < 0 and float(result.lower) == pytest.approx(0)
    signed_weights = xr.DataArray(np.r_[-1, np.ones(39)], dims="site")
    assert data.ned.bernstein("x", NED.independent(std=1), value_range=(0, None), weights=signed_weights).lower < 0
    for assumptions, value_range in itertools.product([NED.independent(std=1), None], [(0.5, None), (1, 0), 3]):
        with pytest.raises(InputError, match="value_range"):
            data.ned.bernstein("x", assumptions, value_range=value_range)


def test_one_sided_gaussian_limit_is_normal_quantile():
    assumptions = NED.independent(std=1, distribution="gaussian")
    less, greater = (
        compute_mean_bound(np.arange(100), assumptions, alternative=side, t=0.1) for side in ("less", "greater")
    )
    assert (float(less.lower), float(less.upper)) == (-np.inf, pytest.approx(stats.norm.ppf(0.95) / 10))
    assert (float(greater.lower), float(greater.upper)) == (pytest.approx(-float(less.upper)), np.inf)
    assert float(less.probability) == pytest.approx(stats.norm.sf(1))


@pytest.mark.parametrize("assumptions", [NED.independent(std=0.1, bound=1), NED.finite_range(0.5, std=0.1, bound=1)])
def test_one_sided_radius_covers_skewed_binomial(assumptions):
    confidences = np.array([0.5, 0.9, 0.999])
    one_sided, two_sided = (
        compute_mean_bound(np.arange(300), assumptions, confidence=confidences, alternative=side).radius
        for side in ("greater", "two-sided")
    )
    assert (stats.binom.ppf(confidences, 300, 0.01) / 300 - 0.01 <= one_sided).all()
    assert (one_sided < two_sided).all()


def test_estimated_model_is_not_guaranteed():
    data = simulate_ar1(0.5, (1, 300))[0]
    fitted, stated = data.ned.dependence("x"), Dependence("exponential", sill=1, range=2)
    for assumptions in NED.gaussian(fitted), NED.gaussian(stated + fitted).lipschitz(1):
        assert not data.ned.bernstein("x", assumptions).guaranteed
        assert "estimated" in repr(assumptions)
    assert data.ned.bernstein("x", NED.gaussian(stated)).guaranteed


def test_assumptions_and_methods_are_described():
    assert "more than 300 km along x or 10 days along t" in repr(
        NED.finite_range({"x": "300 km", "t": "10 days"}, std=1)
    )
    assert "B1: Chebyshev" in compute_mean_bound(np.arange(9), NED.finite_range(1, bound=1)).method.comment
    with pytest.raises(InputError, match="Neither std nor bound"):
        NED.finite_range("50 km")


@pytest.mark.parametrize("method", ["best", "theorem"])
def test_result_is_invariant_to_numpy_and_xarray_settings(method):
    assumptions, options = NED(std=1, bound=2, decay=Geometric(1, 0.1)), {"t": [0.5, 1], "confidence": [0.9, 0.99]}
    expected = compute_mean_bound(np.arange(200), assumptions, method=method, **options)
    with np.errstate(all="raise"), xr.set_options(arithmetic_broadcast=False):
        xr.testing.assert_identical(compute_mean_bound(np.arange(200), assumptions, method=method, **options), expected)


def test_grid_cells_are_weighted_by_area():
    lat = xr.DataArray(np.arange(-87.5, 90, 5), dims="lat")
    data = (-15 + 42 * np.cos(np.radians(lat))).assign_coords(lat=lat).expand_dims(lon=np.arange(0, 360, 30))
    result = data.ned.bernstein(["lon", "lat"], NED.finite_range("9000 km", std=30))
    assert float(result.estimate) == pytest.approx(-15 + 42 * np.pi / 4, abs=0.03)


def test_dask_keys_follow_assumptions(monkeypatch):
    data = make_site_array(np.arange(50)).chunk(site=25)

    def get_keys(assumptions):
        results = data.ned.bernstein("x", assumptions), data.ned.regress("x", bandwidth=5).bernstein(None, assumptions)
        return tuple(result.radius.data.name for result in results)

    def list_assumptions():
        for value in 1.0, 2.0:
            monkeypatch.setitem(globals(), "DECAY_LENGTH", value)
            yield NED(std=1, covariance=compute_global_decay)
            yield NED(std=1, decay=lambda distance, length=value: np.exp(-distance / length))
            yield NED(std=1, decay=Geometric(1, 1, value))
            yield NED.finite_range(value, std=1)
            yield NED.moving_average([value, 1, 3 - value], step=1, innovation_std=1)
            yield NED.spatial_autoregression(sparse.eye_array(50, k=int(value)), 0.5, innovation_std=1)
            yield NED.gaussian(Dependence("cauchy", sill=1, range=1, shape=value))

    keys = [get_keys(assumptions) for assumptions in list_assumptions()]
    assert len(set(itertools.chain(*keys))) == 2 * len(keys)
    assert keys == [get_keys(assumptions) for assumptions in list_assumptions()]


@pytest.mark.parametrize("size", [300, 3000])
def test_radius_is_invariant_to_row_order(size):
    rng, assumptions = np.random.default_rng(0), NED(std=1, bound=2, decay=Geometric(1, 0.3))
    points, weights = rng.normal(0, 9, (2, size)).round(), rng.normal(1, 1, size)
    order = rng.permutation(size)
    expected = compute_mean_bound(points, assumptions, weights).candidates
    xr.testing.assert_allclose(
        compute_mean_bound(points[:, order], assumptions, weights[order]).candidates, expected, rtol=1e-10
    )


@pytest.mark.parametrize(
    "model",
    [NED.independent(std=1), NED.finite_range(1, std=1), NED.gaussian(Dependence("exponential", sill=1, range=1))],
)
def test_simulate_is_invariant_to_row_order(model):
    rng = np.random.default_rng(0)
    like, order = make_site_array(rng.uniform(0, 5, (2, 60))), rng.permutation(60)
    xr.testing.assert_equal(model.simulate(like[order], ["x", "y"]), model.simulate(like, ["x", "y"])[order])


def broadcast_zeros(**sizes):
    coords = {name: np.arange(size) for name, size in sizes.items()}
    return xr.DataArray(np.broadcast_to(0.0, tuple(sizes.values())), coords)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: broadcast_zeros(x=10**5, y=10**5).ned.bernstein(["x", "y"], model), "10,000,000,000 sites"),
        (lambda model: broadcast_zeros(x=2, y=10**4).ned.bernstein("x", model, t=np.ones(5000)), "results"),
        (lambda model: compute_mean_bound([0, 1], model, t=range(10**12)), "t has"),
        (lambda model: model.simulate(broadcast_zeros(x=10**5, y=10**5), "x"), "like has"),
        (lambda model: sensitivity(make_site_array([0, 1]), "x", lambda _: model, itertools.count(1)), "ranges"),
        (lambda model: Theorem(model, n=9, min_distance=1, sides=9, dimension=10**6), "dimension"),
        (lambda model: NED.autoregression(np.zeros(10**5), step=1, innovation_std=1), "lags"),
        (lambda model: compute_mean_bound([0, 1], NED.moving_average(radius=1e7, step=1, innovation_std=1)), "limit"),
    ],
)
def test_oversized_request_raises(call, message):
    with pytest.raises(InputError, match=message):
        call(NED.independent(std=1, bound=1))


def test_sparse_matrix_with_invalid_index_raises():
    matrix = sparse.csr_array(([1.0], [10**6], [0, 1, 1]), shape=(2, 2))
    with pytest.raises(InputError, match="not a valid sparse matrix"):
        NED.spatial_autoregression(matrix, 0.5, innovation_std=1)
