"""Each fast route matches the direct route."""

import numpy as np
import pytest

import xned
from tests.samples import assert_same, make_scattered_field, make_stations
from xned.engine.local import cubes, gaps, moments, planar, wide
from xned.engine.local.fitting import compute_bandwidths
from xned.engine.local.smoother import Smoother
from xned.engine.metric import Metric
from xned.engine.search import rings
from xned.engine.search.index import build_index
from xned.engine.search.neighbors import LEAVE_SITE_OUT
from xned.engine.table import Table
from xned.regression import operations

TARGETS = make_scattered_field(70, seed=1)
# The function that implements each route and the module that calls it, by the route's threshold.
ROUTES = {
    ("_MIN_SLICE_COUNT", cubes): (operations, "smooth_cube"),
    ("_MIN_UNROLLED_SIZE", cubes): (cubes, "solve_estimates"),
    ("_MIN_PAIR_COUNT", wide): (wide, "compute_split_moments"),
    ("_MIN_SITE_COUNT", planar): (operations, "fit_planar"),
    ("_MIN_SHARED_SITES", moments): (moments, "_count_shared_slices"),
    ("_MIN_PROOF_SIZE", gaps): (gaps, "find_one_sided_targets"),
    ("_MIN_NEIGHBORS", rings): (rings, "_build_ring_loop"),
}


def run_both_routes(monkeypatch, compute_result, module, name, disabling_value):
    """Return the result with the route enabled, then with the threshold `name` set to `disabling_value`."""
    route_calls = []
    caller, route = ROUTES[name, module]
    original = getattr(caller, route)
    monkeypatch.setattr(caller, route, lambda *arguments: route_calls.append(1) or original(*arguments))
    actual = compute_result()
    assert route_calls
    monkeypatch.setattr(module, name, disabling_value)
    return actual, compute_result()


@pytest.mark.parametrize(
    "options",
    [
        {"bandwidth": 0.15, "degree": 0},
        {"bandwidth": 0.2, "weights": "weight"},
        {"bandwidth": 0.2, "degree": 0, "kernel": xned.Kernel("epanechnikov", product=True)},
        {"neighbors": 20},
        {"neighbors": 1},
        {"neighbors": 6, "kernel": "gaussian", "linear": "height", "weights": "height"},
        {"neighbors": 25, "kernel": "uniform", "on": ["lon", "lat"]},
        {"bandwidth": "auto", "select": "loo"},
    ],
)
def test_cube_route_matches_direct_route(options, monkeypatch):
    monkeypatch.setattr(cubes, "_BLOCK_SLICE_COUNT", 32)
    data, rng = make_scattered_field(400, slices=45, gaps=0.2) + 100, np.random.default_rng(0)
    data[4:, 3], data[:, 4], data[(data.x < 0.6).values, 40] = np.nan, np.nan, np.nan
    data = data.assign_coords(weight=(data.dims, rng.choice([0, 1, 3, np.nan], data.shape)))
    data = data.isel(station=np.r_[:400, :50])
    data.x[7] = np.nan

    def compute_result():
        fit = data.ned.regress(**{"on": ["x", "y"]} | options)
        slopes = fit.gradient(TARGETS) if options.get("degree", 1) and options.get("neighbors") != 1 else {}
        return (
            fit.predict()
            .to_dataset(name="fitted")
            .assign(slopes and slopes.rename(station="at").reset_coords(drop=True))
        )

    actual, expected = run_both_routes(monkeypatch, compute_result, cubes, "_MIN_SLICE_COUNT", 1000)
    assert_same(actual, expected, 1e-8)


def make_sample(name, count, rng):
    x, y = rng.random((2, count))
    values = np.sin(5 * x) + rng.normal(size=count)
    if name == "clusters":
        x, y = (np.round(c * 3) / 3 + rng.normal(size=count) * 10.0 ** rng.integers(-8, -1, count) for c in (x, y))
    elif name == "lattice":
        x, y = np.round(x * 200) / 200, np.round(y * 200) / 200
    elif name == "track":
        y = 0.3 + 0.5 * x
    elif name == "outlier":
        values[np.argmin(np.hypot(x, y))] = 1e30
    elif name == "gaps":
        values = np.where(rng.random((count, 2)) < 0.3, np.nan, values[:, None])
    return make_stations(values, x=x + 1e3, y=y, weight=rng.random(count))


@pytest.mark.parametrize("design", ["uniform", "clusters", "lattice", "track", "outlier", "gaps"])
@pytest.mark.parametrize(
    ("on", "options"),
    [
        ("x", {"bandwidth": 0.1}),
        ("x", {"neighbors": 3000, "kernel": "tricube"}),
        ("x", {"bandwidth": 0.1, "kernel": "triangular", "degree": 2, "weights": "weight"}),
        ("x", {"neighbors": 3000, "kernel": "uniform", "degree": 0}),
        ("xy", {"bandwidth": {"x": 0.3, "y": 0.2}, "weights": "weight"}),
        ("xy", {"neighbors": 3000, "kernel": "epanechnikov", "degree": 2}),
        ("xy", {"bandwidth": 0.25, "kernel": "biweight", "degree": 2}),
    ],
)
def test_proxy_route_matches_direct_route(design, on, options, monkeypatch):
    monkeypatch.setattr(wide, "_MIN_PAIR_COUNT", 0)
    monkeypatch.setattr(wide, "_MIN_WINDOW_SIZES", {1: 16, 2: 64, 3: 64})
    data = make_sample(design, 20_000, np.random.default_rng(0))
    axis = np.linspace(-0.2, 1.2, 71 if on == "xy" else 2801)
    targets = {"x": axis + 1e3, "y": axis}
    compute_result = lambda: data.ned.regress(list(on), **options).predict(targets)  # noqa: E731
    actual, expected = run_both_routes(monkeypatch, compute_result, wide, "_MIN_PAIR_COUNT", np.inf)
    assert_same(actual.where(~(abs(expected) > 1e9)), expected.where(~(abs(expected) > 1e9)), 1e-8)


@pytest.mark.parametrize("design", ["uniform", "clusters", "track", "outlier", "gaps"])
@pytest.mark.parametrize(
    ("degrees", "options"),
    [
        (1e-4, {"bandwidth": "3 m"}),
        (5, {"neighbors": 3000, "kernel": "epanechnikov", "weights": "weight"}),
        (40, {"bandwidth": "1400 km"}),
        (80, {"bandwidth": "2700 km", "degree": 2}),
        (80, {"bandwidth": "4000 km", "kernel": "uniform", "degree": 0}),
    ],
)
def test_proxy_route_matches_direct_route_on_sphere(design, degrees, options, monkeypatch):
    """The sites cross the antimeridian, and in the largest cases extend to the pole."""
    monkeypatch.setattr(wide, "_MIN_PAIR_COUNT", 0)
    monkeypatch.setattr(wide, "_MIN_WINDOW_SIZES", {3: 64})
    data, axis = make_sample(design, 20_000, np.random.default_rng(0)), np.linspace(-0.2, 1.2, 71)

    def to_lon_lat(x, y):
        return {"lon": 180 + degrees * (x - 0.5), "lat": np.minimum(10 + degrees * y, 90)}

    data = data.assign_coords(to_lon_lat(data.x - 1e3, data.y))
    compute_result = lambda: data.ned.regress(["lon", "lat"], **options).predict(to_lon_lat(axis, axis))  # noqa: E731
    actual, expected = run_both_routes(monkeypatch, compute_result, wide, "_MIN_PAIR_COUNT", np.inf)
    assert_same(actual.where(~(abs(expected) > 1e9)), expected.where(~(abs(expected) > 1e9)), 1e-8)


@pytest.mark.parametrize("options", [{"bandwidth": 0.1}, {"neighbors": 10}, {"bandwidth": 0.1, "degree": 0}])
def test_unrolled_solve_matches_general_solve(options, monkeypatch):
    """The targets include some with empty windows, and some that need the guard."""
    monkeypatch.setattr(cubes, "_MIN_UNROLLED_SIZE", 0)
    data, axis = make_scattered_field(400, slices=20, gaps=0.3), np.linspace(-0.2, 1.2, 30)
    data = data.isel(station=(abs(data.x - 0.5) > 0.15).values)
    compute_result = lambda: data.ned.regress(["x", "y"], **options).predict(x=axis, y=axis)  # noqa: E731
    assert_same(*run_both_routes(monkeypatch, compute_result, cubes, "_MIN_UNROLLED_SIZE", np.inf), 1e-9)


@pytest.mark.parametrize("design", ["uniform", "clusters", "lattice", "track", "gaps"])
@pytest.mark.parametrize(
    "options",
    [
        {"bandwidth": 0.05},
        {"bandwidth": {"x": 0.03, "y": 0.2}, "weights": "weight"},
        {"bandwidth": 0.05, "kernel": "uniform", "degree": 0},
        {"bandwidth": 0.02, "kernel": "gaussian", "linear": "weight"},
        {"bandwidth": 0.1, "degree": 0, "kernel": xned.Kernel("epanechnikov", product=True)},
    ],
)
def test_strip_route_matches_direct_route(design, options, monkeypatch):
    """On the lattice, sites lie exactly on the boundaries of the grid's windows."""
    monkeypatch.setattr(planar, "_MIN_SITE_COUNT", 0)
    monkeypatch.setattr(planar, "get_min_wide_size", lambda smoother: np.inf)
    rng = np.random.default_rng(0)
    data = make_sample(design, 5000, rng)
    data.x[7] = np.nan
    axis = np.linspace(-0.4, 1.4, 37)
    x, y = np.c_[np.reshape(np.meshgrid(axis, axis), (2, -1)), rng.normal(0.6, 0.02, (2, 200)), [np.nan, 0.5]]
    targets = make_stations(x, x=x + 1e3, y=y, weight=rng.random(len(x)))
    compute_result = lambda: data.ned.regress(["x", "y"], **options).predict(targets)  # noqa: E731
    assert_same(*run_both_routes(monkeypatch, compute_result, planar, "_MIN_SITE_COUNT", np.inf), 1e-7)


@pytest.mark.parametrize("design", ["clusters", "gaps"])
@pytest.mark.parametrize("options", [{"bandwidth": 0.1}, {"neighbors": 20, "weights": "weight"}])
@pytest.mark.parametrize("min_strip_sites", [0, np.inf])
def test_slices_that_share_a_pass_match_separate_slices(design, options, min_strip_sites, monkeypatch):
    """Seven slices take two passes of four, the last of which is padded."""
    monkeypatch.setattr(moments, "_MIN_SHARED_SITES", 0)
    monkeypatch.setattr(planar, "_MIN_SITE_COUNT", min_strip_sites)
    rng = np.random.default_rng(0)
    sample, axis = make_sample(design, 1000, rng), np.linspace(-0.2, 1.2, 15)
    values = rng.normal(size=(1000, 7)) + sample.values.reshape(1000, -1)[:, np.arange(7) % sample.ndim]
    data = make_stations(values, x=sample.x.values, y=sample.y.values, weight=sample.weight.values)
    compute_result = lambda: data.ned.regress(["x", "y"], **options).predict(x=axis + 1e3, y=axis)  # noqa: E731
    assert_same(*run_both_routes(monkeypatch, compute_result, moments, "_MIN_SHARED_SITES", np.inf), 1e-8)


def test_strip_route_handles_slopes_and_distant_targets(monkeypatch):
    data, axis = make_sample("uniform", 70_000, np.random.default_rng(0)), np.linspace(0, 1, 9)
    fit = data.ned.regress(["x", "y"], bandwidth=0.02)
    assert fit.predict(x=axis - 1e100, y=axis).isnull().all()
    compute_result = lambda: data.ned.regress(["x", "y"], bandwidth=0.02).gradient(x=axis + 1e3, y=axis)  # noqa: E731
    assert_same(*run_both_routes(monkeypatch, compute_result, planar, "_MIN_SITE_COUNT", np.inf), 1e-9)


@pytest.mark.parametrize("design", ["uniform", "clusters", "lattice", "track", "gaps"])
@pytest.mark.parametrize("on", [["x"], ["x", "y"], ["lon", "lat"]])
def test_one_sided_test_changes_no_estimate(design, on, monkeypatch):
    monkeypatch.setattr(gaps, "_MIN_PROOF_SIZE", 0)
    data, axis = make_sample(design, 2000, np.random.default_rng(0)), np.linspace(-1, 2, 61)
    data = data.isel(station=(abs(data.x - 1000.5) > 0.04).values)
    data = data.assign_coords(lon=40 * (data.x - 1e3), lat=40 * data.y)
    targets = {"x": axis + 1e3, "y": axis, "lon": 40 * axis, "lat": 40 * axis}
    compute_result = lambda: data.ned.regress(on, neighbors=20).predict({name: targets[name] for name in on})  # noqa: E731
    assert_same(*run_both_routes(monkeypatch, compute_result, gaps, "_MIN_PROOF_SIZE", np.inf), 1e-12)


def test_distant_targets_need_no_wider_window(monkeypatch):
    monkeypatch.setattr(gaps, "_MIN_PROOF_SIZE", 0)
    monkeypatch.setattr(gaps, "find_windows", lambda *_: pytest.fail("A wider window was searched."))
    data, axis = make_sample("uniform", 5000, np.random.default_rng(0)), np.linspace(1.2, 3, 20)
    assert data.ned.regress(["x", "y"], neighbors=20).predict(x=axis + 1e3, y=axis - 1).notnull().all()


@pytest.mark.parametrize("design", ["uniform", "clusters", "lattice", "track"])
@pytest.mark.parametrize("neighbors", [150, 1499, 5000])
def test_ring_search_leaves_sites_out_like_direct_search(design, neighbors, monkeypatch):
    data = make_sample(design, 1400, np.random.default_rng(0)).isel(station=np.r_[:1400, :100])
    table = Table((data.x.values[None, None], data.y.values[None, None]), values=(data.values[None, None],))
    smoother = Smoother(Metric(np.ones(2), False), neighbors=neighbors, leave_out=LEAVE_SITE_OUT)
    index = build_index(table, smoother.metric)
    compute_result = lambda: compute_bandwidths(index, table.to_targets(), smoother)  # noqa: E731
    assert_same(*run_both_routes(monkeypatch, compute_result, rings, "_MIN_NEIGHBORS", np.inf), 1e-14)
