import numpy as np
import pandas as pd
import pint
import pytest
import xarray as xr
from matplotlib.figure import Figure

from tests import shared_data
from tests.bounds.fields import compute_mean_bound, make_site_array
from xned import NED, Algebraic, Dependence, Geometric, InputError, XnedWarning
from xned.bounds.plots import plot_sensitivity, plot_tail
from xned.bounds.sensitivity import sensitivity

ON = ["lon", "lat"]
GEOMETRIC = NED(std="1 K", bound="2 K", decay=Geometric("1 K", "30 km"))


@pytest.fixture
def cube():
    rng = np.random.default_rng(0)
    values = np.where(rng.random((300, 5)) < 0.2, np.nan, rng.uniform(9, 11, (300, 5)))
    values[:, 3], values[1:, 4], values[0, 4] = np.nan, np.nan, 10
    coords = {"lon": ("site", rng.uniform(160, 200, 300)), "lat": ("site", rng.uniform(40, 90, 300)), "day": range(5)}
    return xr.DataArray(values, coords, ("site", "day"), "tmax", {"units": "degC"})


def assert_same(first, second, rtol=1e-9):
    assert (first.method == second.method).all()
    xr.testing.assert_allclose(first.drop_vars("method"), second.drop_vars("method"), rtol=rtol)


def test_gaps_are_handled_per_slice(cube):
    result = cube.ned.bernstein(ON, GEOMETRIC, confidence=[0.9, 0.99], t=["500 mK", "1 K"])
    np.testing.assert_allclose(result.estimate, cube.mean("site"))
    assert (result.radius.dims, result.probability.dims) == (("day", "confidence"), ("day", "t"))
    assert (result.radius.units, result.lower.units, result.t.values.tolist()) == ("K", "degC", [0.5, 1])
    expected = cube.isel(day=1).dropna("site").ned.bernstein(ON, GEOMETRIC, confidence=[0.9, 0.99], t=[0.5, 1])
    assert_same(result.isel(day=1), expected)
    assert result.method[3:, 0].values.tolist() == ["none", "trivial"]
    assert result.vacuous[:, 0].values.tolist() == [False, False, False, True, True]
    assert result[["radius", "probability", "estimate"]].isel(day=3).isnull().to_dataarray().all()
    assert result.guaranteed


@pytest.mark.parametrize("method", ["best", "theorem"])
def test_probability_inverts_radius(method):
    assumptions, line = NED(std=1, bound=2, decay=Geometric(1, 1)), np.arange(1500)
    radii = compute_mean_bound(line, assumptions, confidence=[0.5, 0.95, 1 - 1e-6], method=method).radius.values
    tail = compute_mean_bound(line, assumptions, t=[0, *radii], method=method).probability
    np.testing.assert_allclose(tail, [1, 0.5, 0.05, 1e-6], rtol=1e-5)


@pytest.mark.parametrize("method", ["best", "theorem"])
@pytest.mark.parametrize("side", [12, 55])
def test_radius_is_invariant_to_units_offset_and_row_order(method, side):
    lattice = np.indices((side, side)).reshape(2, -1)
    assumptions = NED(std=1, bound=2, decay=Algebraic(1, "1 km", 6), mixing=Geometric(0.25, "500 m"))
    radii = []
    for factor, unit in (1, "km"), (1000, "m"), (1 / 0.0003048, "ft"):
        data = make_site_array((np.random.default_rng(len(unit)).permutation(lattice, axis=1) + 5e3) * factor)
        data.x.attrs["units"] = data.y.attrs["units"] = unit
        result = data.ned.bernstein(["x", "y"], assumptions, method=method)
        radii.append(result.get("candidates", result.radius))
    np.testing.assert_allclose(radii[1:], [radii[0]] * 2, rtol=1e-8)


def test_distances_wrap_at_antimeridian_and_pole(cube):
    assert_same(
        cube.assign_coords(lon=(cube.lon + 180) % 360 - 180).ned.bernstein(ON, GEOMETRIC),
        cube.ned.bernstein(ON, GEOMETRIC),
    )
    for lon, lat, variance in ([179.5, -179.5], [0, 0], 1), ([0, 180], [89.5, 89.5], 1), ([0, 1.01], [0, 0], 0.5):
        pair = make_site_array([lon, lat]).rename(x="lon", y="lat")
        result = pair.ned.bernstein(ON, NED.finite_range("1 deg", std=1), confidence=0.75)
        assert float(result.radius) == pytest.approx(2 * variance**0.5)


def test_space_time_lengths_accept_mapping(cube):
    cube = cube.assign_coords(day=pd.date_range("2020", periods=5))
    lengths = {("lon", "lat"): "1 m", "day": "100 days"}
    result = cube.ned.bernstein([*ON, "day"], NED.finite_range(lengths, std=1), confidence=0.75)
    assert float(result.radius) == pytest.approx(2 * float(np.linalg.norm(cube.count("day")) / cube.count()))
    assert cube.ned.bernstein([*ON, "day"], NED.independent(std=1)).n == cube.count()
    with pytest.raises(InputError, match="mapping"):
        cube.ned.bernstein([*ON, "day"], NED(std=1, decay=lambda r: 0.5**r))
    daily = [NED(std=1, covariance=decay) for decay in (lambda days: np.exp(-days), Geometric(1, "24 h"))]
    assert_same(*(cube.ned.bernstein("day", assumptions) for assumptions in daily))


def test_sites_may_differ_between_slices():
    depth = xr.DataArray(np.arange(60) * np.c_[[1, 5]], dims=("cast", "level"), name="depth")
    result = (0 * depth).ned.bernstein(depth, NED.finite_range(2, std=1), dim="level", confidence=0.75)
    np.testing.assert_allclose(result.radius, 2 * np.sqrt([60 * 5 - 6, 60]) / 60)


@pytest.mark.parametrize("method", ["best", "theorem"])
@pytest.mark.parametrize("chunks", [{"day": 2}, {"site": 70}, {"site": 111, "day": 1}])
def test_result_is_invariant_to_chunking(cube, scheduler, method, chunks):
    cube = cube.isel(day=[0, 3, 4])
    lazy, repeated = (cube.chunk(chunks).ned.bernstein(ON, GEOMETRIC, t=[1, 2], method=method) for _ in range(2))
    assert scheduler.computes == 0
    assert lazy.radius.data.name == repeated.radius.data.name
    assert_same(lazy.compute(), cube.ned.bernstein(ON, GEOMETRIC, t=[1, 2], method=method))


def test_callable_decay_runs_on_worker_processes(cube, cluster_client):
    assumptions = NED(std=1, bound=2, decay=lambda r: np.exp(-r / 30))
    result = cube.chunk(site=100).ned.bernstein(ON, assumptions).compute(scheduler=cluster_client)
    assert_same(result, cube.ned.bernstein(ON, GEOMETRIC))


def test_quantity_input_gives_quantity_output(cube):
    units = pint.UnitRegistry()
    result = (
        cube.copy(data=units.Quantity(cube.values, "degC"))
        .drop_attrs()
        .ned.bernstein(ON, GEOMETRIC, t=[1, 2] * units.K)
    )
    np.testing.assert_allclose(result.radius.data.m_as("K"), cube.ned.bernstein(ON, GEOMETRIC).radius)
    model = NED.gaussian(Dependence("exponential", sill=1 * units.K**2, range="30 km"))
    assert_same(
        *(cube.ned.bernstein(ON, m) for m in (model, NED.gaussian(Dependence("exponential", sill=1, range="30 km"))))
    )


@pytest.mark.parametrize("options", [{"assumptions": GEOMETRIC}, {"assumptions": GEOMETRIC, "method": "theorem"}, {}])
def test_result_round_trips_through_netcdf(cube, tmp_path, options):
    result = cube.isel(day=[0, 3]).ned.bernstein(ON, t=[1, 2], **options)
    result.to_netcdf(tmp_path / "bound.nc")
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "bound.nc"), result)


def test_contradicted_bound_or_std_raises(cube):
    with pytest.raises(InputError, match="twice bound"):
        cube.ned.bernstein(ON, NED.independent(bound=0.9))
    lazy = cube.chunk(site=100).ned.bernstein(ON, NED.independent(std=0.1))
    with pytest.raises(InputError, match="quartiles"):
        lazy.compute()
    exact = make_site_array(np.arange(2), np.float32([300.1, 300.3]))
    assert exact.ned.bernstein("x", NED.independent(bound=0.1)).vacuous


@pytest.mark.parametrize(
    "options", [{"confidence": 95}, {"confidence": []}, {"t": -1}, {"t": "1 m"}, {"method": "x"}, {"cutoff": "1 km"}]
)
def test_invalid_option_is_named(cube, options):
    with pytest.raises(InputError, match=next(iter(options))):
        cube.ned.bernstein(ON, GEOMETRIC, **options)


def test_zero_sum_weights_raise():
    with pytest.raises(InputError, match="sum to zero"):
        compute_mean_bound([0, 1], NED.independent(std=1), [1, -1])


def test_plug_in_covers_without_guarantee(scheduler):
    like = make_site_array(np.arange(1000)).expand_dims(run=40)
    data = NED.autoregression(0.5, step=1, innovation_std=1, distribution="gaussian").simulate(like, "x")
    result = data.ned.bernstein("x", t=[0.2])
    assert not result.guaranteed
    assert (result.method == "plug-in").all()
    assert (abs(result.estimate) <= result.radius).mean() >= 0.95
    assert float(result.variance.median()) == pytest.approx(4 / 1000, rel=0.6)
    assert result.conley_variance.sizes == {"run": 40, "cutoff": 3}
    lazy = data[:2].chunk(site=400).ned.bernstein("x", t=[0.2])
    assert lazy.radius.chunks
    assert_same(lazy.compute(), result.isel(run=[0, 1]), 1e-6)


def test_plug_in_warns_on_skewness_and_small_effective_size():
    rng = np.random.default_rng(0)
    for values, message in (rng.random(1000) < 0.003, "skewed"), (rng.normal(size=1000).cumsum(), "fewer than"):
        with pytest.warns(XnedWarning, match=message):
            make_site_array(np.arange(1000), values).ned.bernstein("x")


def test_plots_show_result_values(cube):
    cube = cube.isel(day=[0, 1])
    curve = sensitivity(cube, ON, lambda r: NED.finite_range(r, std=1, bound=2), ["10 km", "3e5 m", "9000 km"])
    assert (curve.radius.diff("range") > 0).all()
    ax = plot_sensitivity(curve, ax=Figure().subplots())
    assert (ax.get_xlabel(), ax.get_ylabel(), len(ax.lines)) == ("assumed range [km]", "radius [K]", 3)
    tail = cube.ned.bernstein(ON, GEOMETRIC, t=[0.5, 1.5])
    np.testing.assert_array_equal(plot_tail(tail, ax=Figure().subplots()).lines[1].get_ydata(), tail.probability[1])
    with pytest.raises(InputError, match="list for t"):
        plot_tail(curve)


@pytest.mark.filterwarnings("ignore:The range cannot be told")
def test_fitted_model_of_real_stations_is_not_guaranteed():
    pm10 = shared_data.load_shared_dataset("de_pm10_2005.nc").pm10.isel(time=slice(20))
    result = pm10.ned.bernstein(ON, NED.gaussian(pm10.ned.dependence(ON, pool="time")))
    assert (result.radius > 0).all()
    assert (result.method == "B2").all()
    assert not result.guaranteed
