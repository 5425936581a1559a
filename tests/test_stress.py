"""Every public call on every edge-case input. To cover another call or input, add a line to one of the tables."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pint_xarray  # noqa: F401
import pytest
import xarray as xr

import xned
from tests.samples import make_stations
from xned.labelled.units import compute_magnitudes

pytestmark = pytest.mark.filterwarnings("ignore::xned.XnedWarning")

ON, ROW_COUNT = ["x", "y"], 60
X, Y, NOISE = np.random.default_rng(0).random((3, ROW_COUNT))
Z, GAPS = np.sin(4 * X) + Y + NOISE, np.full(ROW_COUNT, np.nan)
ASSUMPTIONS = xned.NED.independent(std=1, bound=5)


def make_sample(z=Z, x=X, y=Y):
    return make_stations(z, x=x, y=y)


def fit_sparse(data):
    columns = [xr.DataArray(compute_magnitudes(data[name]), dims="station") for name in ON]
    return data.ned.regress_sparse(xr.concat(columns, "variable"), "variable", max_dimension=1)


def make_curves(data):
    x, y = (xr.DataArray(compute_magnitudes(data[name]).astype(float), dims="station") for name in ON)
    t = xr.DataArray(np.linspace(0, 1, 12), {"t": np.linspace(0, 1, 12)})
    return x * t + y * (1 - t)


def estimate_variance(data):
    model = pickle.loads(pickle.dumps(data.ned.dependence(ON)))
    return xr.Dataset({"estimate": model.sill + model.nugget})


CALLS = {
    "predict": lambda data: pickle.loads(pickle.dumps(data.ned.regress(ON))).predict().to_dataset(),
    "grid": lambda data: data.ned.regress(ON, select="loo", binned=True).grid(shape=5).to_dataset(),
    "interval": lambda data: data.ned.regress(ON, select="minimax").interval(),
    "gradient": lambda data: data.ned.regress(ON, neighbors=12).gradient(),
    "validate": lambda data: data.ned.regress(ON, neighbors=12).validate(),
    "Fit.bernstein": lambda data: data.ned.regress(ON, neighbors=12).bernstein(None, ASSUMPTIONS),
    "robust": lambda data: data.ned.regress(ON, neighbors=30, robust="huber").interval(),
    "krige": lambda data: pickle.loads(pickle.dumps(data.ned.krige(ON))).interval(kind="prediction"),
    "regress_curves": lambda data: data.ned.regress_curves(make_curves(data), "t", metric=xned.L2()).interval(),
    "regress_sparse": lambda data: fit_sparse(data).predict().to_dataset(),
    "variogram": lambda data: data.ned.variogram(ON),
    "dependence": estimate_variance,
    "mean": lambda data: data.ned.mean(ON),
    "moran": lambda data: data.ned.moran(ON, permutations=19),
    "memory": lambda data: data.ned.memory("station"),
    "geometry": lambda data: data.ned.geometry(ON)[["score", "n", "strip"]],
    "bernstein": lambda data: data.ned.bernstein(ON, ASSUMPTIONS),
    "plug-in": lambda data: data.ned.bernstein(ON),
}

# These give a result without infinite estimates, or an InputError.
DEGENERATE = {
    "empty": make_sample(Z[:0], X[:0], Y[:0]),
    "no slices": make_sample(np.zeros((ROW_COUNT, 0))),
    "one point": make_sample(Z[:1], X[:1], Y[:1]),
    "two points": make_sample(Z[:2], X[:2], Y[:2]),
    "constant": make_sample(0 * Z),
    "all missing": make_sample(GAPS),
    "no sites": make_sample(x=GAPS),
    "one site": make_sample(x=0 * X, y=0 * Y),
    "on a line": make_sample(y=2 * X),
    "mixed slices": make_sample(np.c_[Z, GAPS, 0 * Z, np.r_[1, GAPS[1:]]]),
    "tiny values": make_sample(1e-30 * Z),
    "offset values": make_sample(Z + 1e8),
}

METRES = make_sample(x=("station", X, {"units": "m"}), y=("station", Y, {"units": "m"})).assign_attrs(units="degC")
NAMED = METRES.assign_coords(name=("station", X.astype(str)), height=("station", Y))
RESERVED_NAMES = ["lag", "lag_bin", "harmonic", "candidate", "confidence", "estimate", "count", "method", "n", "d"]

# These give the result of the plain sample, and it can be written to NetCDF.
EQUIVALENT = {
    "far away": make_sample(x=X + 5e6, y=Y + 5e6),
    "objects and big-endian": make_sample(Z.astype(object), X.astype(">f8")),
    "nullable columns": pd.DataFrame({"z": Z, "x": X, "y": Y}, dtype="Float64")
    .rename_axis("station")
    .to_xarray()
    .set_coords(ON)
    .z,
    "clashing scalars": make_sample().assign_coords(dict.fromkeys(RESERVED_NAMES, 1)),
    "empty chunks": make_sample().chunk(station=(0, 25, 0, 35, 0)),
    "dask around pint": NAMED.pint.quantify().chunk(),
    "pint around dask": NAMED.chunk().pint.quantify(),
}

# These raise an InputError whose message contains the given word.
INVALID = {
    "text": (make_sample(Z.astype(str)), "text"),
    "complex": (make_sample(Z + 1j), "complex"),
    "infinite": (make_sample(np.r_[np.inf, Z[1:]]), "infinite"),
}


def get_first_variable(result):
    return np.asarray(next(iter(result.data_vars.values())), float)


@pytest.fixture(scope="module", params=CALLS)
def call(request):
    return CALLS[request.param]


@pytest.fixture(scope="module")
def expected(call):
    return get_first_variable(call(make_sample()))


@pytest.mark.parametrize("name", DEGENERATE)
def test_degenerate_input_returns_or_raises_input_error(call, name):
    data = DEGENERATE[name]
    before = data.copy(deep=True)
    try:
        assert not np.isinf(get_first_variable(call(data))).any()
    except xned.InputError:
        assert "values" not in name, "the scale of the values is no reason to reject them"
    xr.testing.assert_identical(data, before)


@pytest.mark.parametrize("name", EQUIVALENT)
def test_equivalent_input_gives_equal_serializable_result(call, expected, name, tmp_path):
    result = call(EQUIVALENT[name]).compute().pint.dequantify()
    np.testing.assert_allclose(get_first_variable(result), expected, rtol=1e-4, atol=1e-6)
    result.to_netcdf(tmp_path / "result.nc")
    np.testing.assert_array_equal(
        get_first_variable(xr.load_dataset(tmp_path / "result.nc")), get_first_variable(result)
    )


@pytest.mark.parametrize("name", INVALID)
def test_invalid_input_error_names_the_variable(call, name):
    data, word = INVALID[name]
    with pytest.raises(xned.InputError, match=f"'z'.*{word}"):
        call(data)


def test_concurrent_calls_give_equal_results(call, expected):
    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(call, [make_sample()] * 2):
            np.testing.assert_array_equal(get_first_variable(result), expected)
