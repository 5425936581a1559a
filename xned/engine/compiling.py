"""Compilation and caching of the loops. All numba options are set here.

Loops are serial and release the GIL, so threads and dask supply all parallelism and forking stays safe. They allocate
nothing: callers pass scratch space, which lets numba drop reference counting.
"""

import contextlib
import functools
import gc
import hashlib
import os
import pickle
import re
from collections.abc import Callable, Iterator
from math import prod
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numpy.typing import ArrayLike, NDArray

if numba.config.DISABLE_JIT:
    raise RuntimeError(
        "NUMBA_DISABLE_JIT is set, but xned's loops use vector types that exist only in compiled code. "
        "Unset the variable."
    )

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

_CACHE_LINE_SIZE = 8  # floats in a cache line

# Full fastmath would assume that NaN never occurs, and NaN marks gaps.
_JIT_OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "nsz"}, "no_cfunc_wrapper": True, "_nrt": False}

_ENGINE_DIRECTORY = Path(__file__).parent
_ENGINE_IMPORT = re.compile(rb"^from xned\.engine([\w.]*) import ", re.MULTILINE)


@functools.cache
def _list_imported_files(path: Path) -> list[Path]:
    """The engine's files that `path` imports from; all of a package's, if it imports from the package itself."""
    targets = [
        _ENGINE_DIRECTORY.joinpath(*name.decode().split(".")) for name in _ENGINE_IMPORT.findall(path.read_bytes())
    ]
    return [
        file for target in targets for file in (target.glob("*.py") if target.is_dir() else [target.with_suffix(".py")])
    ]


@functools.cache
def _compute_source_digest(path: Path) -> str:
    """Hash a module and all that it imports from the engine, since numba's cache misses an edit to a callee."""
    files = [path]
    for file in files:
        files.extend(set(_list_imported_files(file)) - set(files))
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()[:10]


class _RecoveringCache(FunctionCache):
    """A cache that treats an empty or truncated file as a miss."""

    def load_overload(self, sig: object, target_context: object) -> object:
        try:
            return super().load_overload(sig, target_context)
        except EOFError, pickle.UnpicklingError:
            with contextlib.suppress(OSError):
                self.flush()  # saving reads the index too
            return None


@functools.cache
def _remove_stale_cache_files(cache_directory: str, module_name: str, digest: str) -> None:
    """Remove the files compiled from other versions of a module, which numba never removes."""
    for path in Path(cache_directory).glob(f"{module_name}.*.nb[ic]"):
        if digest not in path.name:
            with contextlib.suppress(OSError):
                path.unlink()


@contextlib.contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Disable garbage collection, which otherwise takes a fifth of the compilation time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper into the loops that call it."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_JIT_OPTIONS)


def compile_loop[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a loop on first use and cache it on disk.

    Call it with one set of types only: processes that save different signatures at once corrupt the cache.
    """
    path = Path(function.__code__.co_filename)
    digest = _compute_source_digest(path)
    function.__qualname__ += f"-{digest}" + "-checked" * bool(numba.config.BOUNDSCHECK)  # numba's key omits both
    loop = numba.njit(function, nogil=True, **_JIT_OPTIONS)
    loop.compile = _pause_garbage_collection()(loop.compile)
    if not os.environ.get("XNED_NO_CACHE"):
        with contextlib.suppress(RuntimeError):  # no writable cache directory
            loop._cache = _RecoveringCache(function)
            _remove_stale_cache_files(loop.stats.cache_path, path.stem, digest)
    return loop


def compile_variants[Function: Callable[..., Any]](factory: Function) -> Function:
    """Compile the loop that a factory returns, once for each set of its integer arguments.

    They are constants to the compiler, which unrolls the loops over them and keeps their sums in registers.
    """

    @functools.cache
    @functools.wraps(factory)
    def compile_variant(*constants: int) -> Callable[..., Any]:
        loop = factory(*constants)
        loop.__qualname__ = "-".join([factory.__name__, *(str(int(c)) for c in constants)])
        return compile_loop(loop)

    return compile_variant  # type: ignore[return-value]


def as_readonly_floats(array: ArrayLike) -> Floats:
    """Return a read-only, contiguous float64 view or copy, which is the array type that the loops accept."""
    view = np.ascontiguousarray(array, dtype=np.float64).view()
    view.flags.writeable = False
    return view


def allocate_aligned(*shape: int) -> Floats:
    """Allocate an uninitialised array that is aligned to a cache line, so that no vector spans two lines."""
    buffer = np.empty(prod(shape) + _CACHE_LINE_SIZE)
    start = -buffer.ctypes.data // 8 % _CACHE_LINE_SIZE
    return buffer[start : start + len(buffer) - _CACHE_LINE_SIZE].reshape(shape)
