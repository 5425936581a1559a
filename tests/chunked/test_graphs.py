"""The size, contents and laziness of task graphs."""

import os
import pickle
import signal

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask.callbacks import Callback
from dask.diagnostics import ProgressBar
from dask.sizeof import sizeof

import xned
from tests.conftest import start_cluster
from tests.samples import assert_same, make_scattered_field

AXIS = np.linspace(0, 1, 120)


def make_lazy_sample(count, chunk):
    rng = da.random.default_rng(0)
    x, y, values = (rng.random(count, chunks=chunk) for _ in range(3))
    return xr.DataArray(values, {"x": ("row", x), "y": ("row", y)}, "row")


def predict_on_grid(data, **options):
    return data.ned.regress(["x", "y"], **options).predict(x=AXIS, y=AXIS)


def test_only_window_selection_triggers_a_compute(scheduler):
    data = make_scattered_field(slices=4).assign_coords(day=("station", np.datetime64("2020-01-01") + np.arange(300)))
    data = data.chunk(station=100, time=2)
    for options in {"bandwidth": {("lon", "lat"): "99 km", "day": "9 d"}}, {"neighbors": 20, "linear": "height"}:
        fit = data.ned.regress(["lon", "lat", "day"], **options)
        results = fit.predict(), fit.residuals, fit.gradient(), fit.predict(max_distance="9 km")
        assert all(result.chunks for result in results) and repr(fit)
    assert scheduler.computes == 0
    assert data.ned.regress(["lon", "lat", "day"], linear="height", value_range=None).predict().chunks
    assert scheduler.computes == 1


@pytest.mark.parametrize("station", [-1, 100])
def test_one_time_step_reads_one_chunk(station):
    data, read = make_scattered_field(slices=6), set()

    def record_block(block, block_id=None):
        read.add(block_id[1])
        return block

    source = da.from_array(data.values, (station, 1)).map_blocks(record_block, meta=np.empty((0, 0)))
    result = data.copy(data=source).ned.regress(["x", "y"], neighbors=20).grid(0.1).isel(time=4).compute()
    assert read == {4} and result.notnull().any()


def test_lazy_values_are_checked_when_computed():
    data = make_scattered_field()
    lazy = predict_on_grid(data.where(data.x < 0.9, np.inf).chunk(100), neighbors=20)
    with pytest.raises(xned.InputError, match="infinite"):
        lazy.compute()


@pytest.mark.parametrize("window", [{"bandwidth": 0.01}, {"bandwidth": 3}, {"neighbors": 50}])
def test_no_task_holds_all_observations(window):
    data, sizes = make_lazy_sample(2_000_000, 100_000), []
    axis = AXIS[:: 20 if window.get("bandwidth") == 3 else 1]
    with Callback(posttask=lambda key, result, *_: sizes.append(sizeof(result))):
        data.ned.regress(["x", "y"], **window).predict(x=axis, y=axis).compute(scheduler="synchronous")
    assert max(sizes) < 0.3 * 3 * data.nbytes


def test_graphs_are_small_deterministic_and_free_of_labels():
    def build_graph(chunks, neighbors=20):
        data = make_lazy_sample(chunks * 10**6, 10**6).assign_attrs(units="degC")
        return dict(predict_on_grid(data, neighbors=neighbors).data.dask)

    small_graph, large_graph = build_graph(30), build_graph(300)
    assert len(large_graph) < 20 * len(small_graph) and len(large_graph) < 100 * 300
    assert small_graph.keys() == build_graph(30).keys() != build_graph(30, 21).keys()
    pickled = pickle.dumps([task for key, task in small_graph.items() if key[0].startswith("xned")])
    assert len(pickled) < 1e6 and b"xarray" not in pickled and b"pint" not in pickled


def test_output_chunks():
    fit = make_scattered_field(slices=6).ned.regress(["x", "y"], neighbors=20)
    result = fit.predict(x=AXIS, y=AXIS, chunks={"x": 50, "y": -1, "time": 4})
    assert result.chunksizes == {"time": (4, 2), "x": (50, 50, 20), "y": (120,)}
    assert_same(result, fit.predict(x=AXIS, y=AXIS))
    huge = fit.grid(shape=30_000, chunks="auto")
    assert 1e6 < np.prod(huge.data.chunksize) * 8 < 64e6
    assert huge[0, :2, :2].notnull().all()


def test_progress_bar(capsys):
    with ProgressBar():
        predict_on_grid(make_scattered_field().chunk(100), neighbors=20).compute()
    assert "100%" in capsys.readouterr().out


def test_result_survives_a_killed_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    data, marker, parent = make_lazy_sample(400_000, 50_000), tmp_path / "killed", os.getpid()
    expected = predict_on_grid(data.compute(), neighbors=30)

    class KillOnce(distributed.WorkerPlugin):
        def transition(self, key, start, finish, **kwargs):
            if "xned-fit" in str(key) and finish == "memory" and os.getpid() != parent and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

    with start_cluster() as client:
        client.register_plugin(KillOnce())
        (result,) = dask.compute(predict_on_grid(data, neighbors=30), scheduler=client)
    assert marker.exists()
    assert_same(result, expected)


def test_dask_can_compute_a_result_whose_variables_derive_from_each_other():
    data = make_scattered_field(200).chunk(station=100)
    model = xned.Dependence("exponential", sill=1, range=0.3, nugget=0.1)
    band = data.ned.krige(["x", "y"], dependence=model).interval()
    assert_same(dask.compute(band)[0], band.compute())


def test_unknown_chunk_sizes_are_named():
    x = da.arange(10.0, chunks=5)
    with pytest.raises(xned.InputError, match="compute_chunk_sizes"):
        xr.DataArray(x[x > 2], dims="s").ned.memory("s")


def test_fold_labels_of_mixed_types():
    data = make_scattered_field(120).assign_coords(
        line=("station", np.array([1, 2] * 30 + [1.0, 2.0, None] * 20, object))
    )
    fits = (sample.ned.regress(["x", "y"], neighbors=20) for sample in (data, data.chunk(station=60)))
    assert_same(*(fit.validate(xned.Folds(by="line")) for fit in fits))
