"""A thread pool for short jobs, with a progress bar and cancellation between jobs."""

import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import ContextVar

import dask.config
import dask.system
import numba
import numpy as np
from tqdm import tqdm

from xned.options import OPTIONS, set_options

_DEFAULT_SPAN_SIZE = 1 << 17  # a pass over fewer floats takes less time than starting a thread

# One event for each call of `run_jobs` that encloses the current job. It is set when a job of that call fails.
_CANCEL_EVENTS: ContextVar[tuple[threading.Event, ...]] = ContextVar("xned cancel events", default=())


def reset_error_state() -> np.errstate:
    """Return a context manager that restores numpy's default handling of floating-point errors."""
    return np.errstate(all="warn", under="ignore")


def raise_if_cancelled() -> None:
    """Raise `CancelledError` if another job of an enclosing `run_jobs` has failed or was interrupted."""
    if any(event.is_set() for event in _CANCEL_EVENTS.get()):
        raise CancelledError


def get_thread_count() -> int:
    """Return the number of threads that an in-memory call may use."""
    if requested_count := OPTIONS.get().threads:
        return requested_count
    limits = [dask.system.CPU_COUNT, numba.config.NUMBA_NUM_THREADS, dask.config.get("num_workers", None)]
    with contextlib.suppress(ValueError):  # the variable is not set
        limits.append(int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]))
    with contextlib.suppress(ValueError):  # `get_num_threads` alone would start numba's pool, which breaks forking
        numba.threading_layer()
        limits.append(numba.get_num_threads())
    return min(limit for limit in limits if limit and limit > 0)


def run_jobs[Job, Result](
    function: Callable[[Job], Result], jobs: Sequence[Job], label: str | None = None
) -> list[Result]:
    """Return ``[function(job) for job in jobs]``, computed in parallel. `label` names the optional progress bar.

    The calling thread runs jobs too, so it receives Ctrl-C within one job. The first exception cancels the pending
    jobs and is raised. Nested calls divide the threads among them.
    """
    raise_if_cancelled()
    if len(jobs) < 2:
        return [function(job) for job in jobs]
    results: dict[int, Result] = {}
    errors: list[BaseException] = []
    pending, cancelled = iter(range(len(jobs))), threading.Event()
    cancel_events = (*_CANCEL_EVENTS.get(), cancelled)
    progress_bar = tqdm(desc=label, total=len(jobs), delay=0.5) if label and OPTIONS.get().progress else None
    max_threads = get_thread_count()
    worker_count = min(max_threads, len(jobs))

    def run_pending_jobs() -> None:
        try:
            with _CANCEL_EVENTS.set(cancel_events), set_options(threads=max_threads // worker_count, progress=False):
                for index in pending:
                    raise_if_cancelled()
                    results[index] = function(jobs[index])
                    if progress_bar is not None:
                        progress_bar.update()
        except BaseException as error:
            errors.append(error)
            cancelled.set()

    with contextlib.nullcontext() if progress_bar is None else progress_bar, ThreadPoolExecutor(worker_count) as pool:
        try:
            futures = [pool.submit(reset_error_state()(run_pending_jobs)) for _ in range(worker_count - 1)]
            run_pending_jobs()
            for future in futures:
                future.result()
        finally:  # Ctrl-C can also arrive while this thread waits
            cancelled.set()
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(jobs))]


def split_range(count: int, size: int = _DEFAULT_SPAN_SIZE) -> list[slice]:
    """Split ``range(count)`` evenly into slices of at most `size` elements."""
    span_count = -(-count // max(size, 1))
    return [slice(count * i // span_count, count * (i + 1) // span_count) for i in range(span_count)]
