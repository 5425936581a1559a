"""Execution options of in-memory calls. They do not affect results."""

from contextvars import ContextVar
from numbers import Integral
from typing import NamedTuple

from xned.errors import InputError


class Options(NamedTuple):
    threads: int | None = None
    progress: bool = False


OPTIONS: ContextVar[Options] = ContextVar("xned options", default=Options())  # noqa: B039 (immutable)


class set_options:
    """Set options for the calling thread, from now on or within a ``with`` block.

    Parameters
    ----------
    threads : int, optional
        Threads for an in-memory call. The default is every core that the process may use, within
        ``OMP_NUM_THREADS``, ``NUMBA_NUM_THREADS``, ``numba.set_num_threads`` and dask's ``num_workers``.
    progress : bool, optional
        Show a progress bar for in-memory steps that last more than half a second.

    Examples
    --------
    >>> import xned
    >>> with xned.set_options(threads=1, progress=True):
    ...     pass
    """

    def __init__(self, *, threads: int | None = None, progress: bool | None = None) -> None:
        if threads is not None and not (isinstance(threads, Integral) and threads >= 1):
            raise InputError(f"threads={threads!r} is not a positive integer. Give 1 or more.")
        previous = OPTIONS.get()
        progress = previous.progress if progress is None else progress
        self._token = OPTIONS.set(Options(threads or previous.threads, progress))

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        OPTIONS.reset(self._token)
