"""Chunked and in-memory inputs give equal results."""

import numpy as np
import pytest
import xarray as xr

import xned
from tests.samples import assert_same, make_scattered_field
from xned.chunked import local, subsample

AXIS = np.linspace(-0.1, 1.1, 23)


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    """Lower the thresholds so that small samples use the tiled code path."""
    monkeypatch.setattr(local, "_MIN_TASK_VALUES", 64)
    monkeypatch.setattr(local, "_MIN_TILE_VALUES", 256)


def make_uneven_sample(seed):
    """Return two separated clusters, with one sparse slice and one empty slice."""
    data = make_scattered_field(3000, slices=4, gaps=0.2, seed=seed)
    x = np.where(data.x < 0.7, data.x / 10, data.x)
    x[::97] = np.nan
    data[20:, 1], data[:, 2] = np.nan, np.nan
    days = np.datetime64("2020-01-01") + np.arange(3000) % 50
    return data.assign_coords(x=("station", x), day=("station", days), line=("station", np.arange(3000) % 7))


def chunk_randomly(data, rng, max_chunks=6):
    boundaries = {dim: np.unique(rng.integers(1, size, rng.integers(max_chunks))) for dim, size in data.sizes.items()}
    return data.chunk({dim: tuple(np.diff([0, *boundaries[dim], size]).tolist()) for dim, size in data.sizes.items()})


CALLS = {
    "radius": lambda d: d.ned.regress(["x", "y"], bandwidth=0.08).predict(x=AXIS, y=AXIS),
    "few targets": lambda d: d.ned.regress(["x", "y"], bandwidth=2).gradient(x=[0.1, 0.5], y=[0.2, np.nan]),
    "neighbors": lambda d: d.ned.regress(["x", "y"], neighbors=30).predict(x=AXIS, y=AXIS, max_distance=0.2),
    "gaussian": lambda d: d.ned.regress(["x", "y"], neighbors=5, kernel="gaussian", weights="height").residuals,
    "sphere": lambda d: d.ned.regress(["lon", "lat"], neighbors=30).predict(lon=360 * AXIS, lat=75 * AXIS),
    "grid": lambda d: d.ned.regress(["lon", "lat"], bandwidth="150 km").grid("100 km"),
    "linear": lambda d: d.ned.regress(["x", "y"], neighbors=12, linear="height").gradient(),
    "time": lambda d: d.ned.regress(["x", "day"], neighbors=30).predict(x=AXIS, day=["2020-01-09"]),
    "validate": lambda d: d.ned.regress(["x", "y"], neighbors=30).validate(),
    "folds": lambda d: d.ned.regress(["x", "y"], neighbors=30).validate(xned.Folds(by="line")),
    "blocks": lambda d: d.ned.regress(["x", "y"], neighbors=30).validate(xned.Folds(block=0.3)),
    "chosen": lambda d: d.ned.regress(["x", "y"], select="loo").predict(x=AXIS, y=AXIS),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(("seed", "executor"), [(0, "synchronous"), (1, "threads"), (2, "cluster")])
def test_random_chunks_match_in_memory_result(name, seed, executor, request):
    data, rng = make_uneven_sample(seed), np.random.default_rng([seed, len(name)])
    lazy = CALLS[name](chunk_randomly(data, rng))
    assert lazy.chunks
    executor = request.getfixturevalue("cluster_client") if executor == "cluster" else executor
    assert_same(lazy.compute(scheduler=executor), CALLS[name](data))


@pytest.mark.parametrize("name", ["radius", "neighbors", "linear"])
def test_large_sample_is_recomputed_for_each_pass(name, monkeypatch, cluster_client):
    monkeypatch.setattr(local, "_MAX_CACHED_VALUES", 100)
    data = make_uneven_sample(3)
    lazy = data.chunk(station=100, time=2)
    assert_same(CALLS[name](lazy).compute(), CALLS[name](data))
    persisted = cluster_client.persist(data.chunk(station=1000))
    assert_same(CALLS[name](persisted).compute(scheduler=cluster_client), CALLS[name](data))


def test_two_dimensional_chunks_with_lazy_targets():
    data, targets = make_scattered_field(3000), make_scattered_field(500, seed=1)
    dims = ("scan", "pixel")
    coords = {name: (dims, data[name].values.reshape(50, 60)) for name in "xy"}
    swath = xr.DataArray(data.values.reshape(50, 60), coords, dims)
    expected = data.ned.regress(["x", "y"], neighbors=20).predict(targets)
    for source in swath, swath.chunk(scan=20, pixel=25):
        result = source.ned.regress(["x", "y"], neighbors=20).predict(targets.chunk(station=120))
        assert result.chunks == ((120, 120, 120, 120, 20),)
        assert_same(result, expected)


@pytest.mark.parametrize("max_merged_rows", [10, 10_000])
@pytest.mark.parametrize("chunks", [{"cast": 2}, {"level": 90}, {"cast": 3, "level": 150}])
def test_chunked_groups_match_in_memory_result(chunks, max_merged_rows, monkeypatch):
    monkeypatch.setattr(local, "_MAX_MERGED_ROWS", max_merged_rows)
    rng = np.random.default_rng(0)
    data = xr.DataArray(rng.normal(size=(5, 300)), {"p": (("cast", "level"), rng.random((5, 300)))}, ("cast", "level"))
    lazy, eager = (d.ned.regress("p", dim="level", select="loo").predict(p=AXIS) for d in (data.chunk(chunks), data))
    assert_same(lazy, eager)


def test_many_slices_are_rechunked_along_the_batch_axis():
    data = make_scattered_field(slices=100, gaps=0.2)
    lazy = CALLS["neighbors"](data.chunk(station=100))
    assert len(lazy.chunksizes["time"]) == 3
    assert_same(lazy, CALLS["neighbors"](data))


def test_selection_on_a_subsample_ignores_chunks(monkeypatch):
    monkeypatch.setattr(subsample, "MAX_SUBSAMPLE_ROWS", 1000)
    data = make_scattered_field(3000, slices=40, gaps=0.1)
    lazy, eager = (d.ned.regress(["x", "y"], select="loo") for d in (data.chunk(station=700, time=9), data))
    assert_same(lazy.scores, eager.scores)
