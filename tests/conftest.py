import contextlib
import gc

import dask
import pytest


class CountingScheduler:
    def __init__(self):
        self.computes = 0

    def __call__(self, graph, keys, **options):
        self.computes += 1
        return dask.get(graph, keys, **options)


@pytest.fixture
def scheduler():
    """A synchronous scheduler whose `computes` says how often it ran."""
    counting_scheduler = CountingScheduler()
    with dask.config.set(scheduler=counting_scheduler):
        yield counting_scheduler


@contextlib.contextmanager
def start_cluster():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="session")
def cluster_client():
    """Two worker processes. Pass it as ``compute(scheduler=cluster_client)``."""
    with start_cluster() as client:
        yield client


@pytest.fixture(scope="session", autouse=True)
def check_single_signatures():
    """Processes that cache different signatures of one function can corrupt numba's cache."""
    yield
    from numba.core.dispatcher import Dispatcher

    loops = [value for value in gc.get_objects() if type(value) in Dispatcher.__subclasses__()]
    signatures_by_name = {
        loop.py_func.__qualname__: loop.signatures for loop in loops if loop.targetoptions.get("nogil")
    }
    assert not {name: signatures for name, signatures in signatures_by_name.items() if len(signatures) > 1}
