import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import numba
import numpy as np
import pytest

import xned
from tests.samples import assert_same, make_scattered_field
from xned.chunked.graph import Graph
from xned.engine import compiling, covariance, threads

AXIS = np.linspace(0, 1, 150)


def predict_on_grid(data):
    return data.ned.regress(["x", "y"], neighbors=20).predict(x=AXIS, y=AXIS)


def test_thread_limits(monkeypatch):
    with xned.set_options(threads=3):
        assert threads.get_thread_count() == 3
    with dask.config.set(num_workers=1):
        assert threads.get_thread_count() == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads.get_thread_count() == 1
    with pytest.raises(xned.InputError, match="threads"):
        xned.set_options(threads=0)


def test_result_is_independent_of_thread_count():
    data = make_scattered_field(300_000)
    with xned.set_options(threads=1):
        expected = predict_on_grid(data)
    with xned.set_options(threads=5):
        np.testing.assert_array_equal(predict_on_grid(data), expected)
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(predict_on_grid, [data] * 3):
            np.testing.assert_array_equal(result, expected)


def test_interrupt_cancels_pending_jobs():
    started, interrupted = [], threading.Event()

    def run_job(job):
        started.append(job)
        if threading.current_thread() is threading.main_thread():
            interrupted.set()
            raise KeyboardInterrupt
        interrupted.wait()
        threading.Event().wait(0.01)

    with xned.set_options(threads=2), pytest.raises(KeyboardInterrupt):
        threads.run_jobs(run_job, range(1000))
    assert len(started) < 100


def test_progress_is_shown_only_on_request(capsys):
    def run_slow_jobs():
        threads.run_jobs(lambda _: threading.Event().wait(0.3), range(3), "fitting")
        return capsys.readouterr().err

    with xned.set_options(threads=1):
        assert run_slow_jobs() == ""
        with xned.set_options(progress=True):
            assert "3/3" in run_slow_jobs()


def test_second_process_loads_from_cache():
    code = """
import xarray as xr, xned
from xned.engine import kernels
from xned.engine.local import moments
xr.DataArray([1.0, 2, 3], {"x": [0, 1, 2]}).ned.regress("x", bandwidth=2, kernel="biweight").predict()
print(sum(moments._build_moment_loop(1, False, 1, 0, kernels.BIWEIGHT, False, False, 1).stats.cache_hits.values()))
"""
    environment = {key: value for key, value in os.environ.items() if key != "XNED_NO_CACHE"}
    runs = [subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment) for _ in "12"]
    assert runs[1].stdout.strip() == "1", runs[1].stderr


def test_vector_exp_and_log():
    u = np.r_[0, np.geomspace(1e-8, 1e3, 500)]
    assert_same(covariance.compute_correlations(u, covariance.GAUSSIAN), np.exp(-(u**2)), 1e-14)
    assert_same(covariance.compute_correlations(u, covariance.CAUCHY, 0.7), (1 + u**2) ** -0.35, 1e-14)


def test_stale_cache_files_are_removed(tmp_path):
    code = "from xned.engine import compiling, covariance; covariance.compute_correlations(1.0, 0)"
    environment = {key: value for key, value in os.environ.items() if key != "XNED_NO_CACHE"}
    environment["NUMBA_CACHE_DIR"] = str(tmp_path)
    subprocess.run([sys.executable, "-c", code], check=True, env=environment)
    current = next(tmp_path.rglob("*.nbi"))
    stale = current.with_name("covariance._correlation_loop-0123456789-9.py311.nbi")
    stale.touch()
    subprocess.run([sys.executable, "-c", code], check=True, env=environment)
    assert current.exists() and not stale.exists()


def test_nested_jobs_share_the_threads():
    with xned.set_options(threads=6):
        assert threads.run_jobs(lambda _: threads.get_thread_count(), range(2)) == [3, 3]
        assert threads.run_jobs(lambda _: threads.get_thread_count(), range(9)) == [1] * 9


def test_result_is_independent_of_lane_count(tmp_path):
    """A processor without vector extensions has the minimum number of lanes."""
    code = """
from tests.samples import make_scattered_field
import xned
data = make_scattered_field(300, slices=17, gaps=0.1)
print(float(data.ned.regress("x", bandwidth=0.3, degree=0).predict().sum()))
print(float(data.height.ned.moran("x").pvalue), float(data[:, 0].ned.dependence("x").range))
"""
    generic = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    runs = [
        subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, env=e) for e in (None, generic)
    ]
    assert_same(*(np.array(run.stdout.split(), float) for run in runs))


@pytest.mark.parametrize(("pattern", "size"), [("*.nbi", 0), ("*.nbi", 40), ("*.nbc", 0), ("*.nbc", 400)])
def test_truncated_cache_file_is_rebuilt(pattern, size, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("XNED_NO_CACHE", raising=False)

    def count_cache_hits():
        loop = compiling.compile_loop(lambda x: x + 1)
        assert loop(1) == 2
        return sum(loop.stats.cache_hits.values())

    assert count_cache_hits() == 0
    (path,) = tmp_path.rglob(pattern)
    os.truncate(path, size)
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]


@pytest.mark.parametrize(
    ("variable", "message"),
    [
        ("NUMBA_DISABLE_JIT", "RuntimeError: NUMBA_DISABLE_JIT is set"),
        ("DASK_ARRAY__QUERY_PLANNING", "InputError: dask's setting array.query-planning"),
    ],
)
def test_unsupported_setting_is_named(variable, message):
    code = "import xned, tests.samples as s\n"
    code += "s.make_scattered_field().chunk(100).ned.regress('x', neighbors=9).predict()"
    environment = os.environ | {variable: "1" if variable.startswith("NUMBA") else "True"}
    assert (
        message in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment).stderr
    )


def test_dask_tasks_ignore_the_callers_error_state():
    graph = Graph("underflow")
    with np.errstate(all="raise"):
        assert graph.to_delayed(graph.add_task("exp", np.exp, -1000.0)).compute(scheduler="synchronous") == 0


def test_failure_cancels_a_running_job():
    started, deadline = threading.Event(), time.monotonic() + 20

    def run_job(job):
        if job:
            started.wait()
            raise ZeroDivisionError
        started.set()
        while time.monotonic() < deadline:
            threads.raise_if_cancelled()
            time.sleep(0.001)

    with xned.set_options(threads=2), pytest.raises(ZeroDivisionError):
        threads.run_jobs(run_job, range(2))
    assert time.monotonic() < deadline


def test_cache_key_covers_indirectly_imported_modules(monkeypatch, tmp_path):
    sources = {"caller": "from xned.engine.callee import f", "callee": "from xned.engine.leaf import g", "other": ""}
    monkeypatch.setattr(compiling, "_ENGINE_DIRECTORY", tmp_path)
    digests = []
    for leaf_source in "g = 1", "g = 2":
        for name, source in (sources | {"leaf": leaf_source}).items():
            (tmp_path / f"{name}.py").write_text(source)
        digests.append([compiling._compute_source_digest.__wrapped__(tmp_path / f"{name}.py") for name in sources])
    assert [first == second for first, second in zip(*digests, strict=True)] == [False, False, True]
