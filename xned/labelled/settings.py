"""Running public calls under the library settings that xned's arithmetic assumes."""

import contextlib
import functools
from collections.abc import Callable, Iterator

import xarray as xr

from xned.engine.threads import reset_error_state


@contextlib.contextmanager
def _apply_default_settings() -> Iterator[None]:
    """NaN marks gaps and kernels underflow, so numpy must not raise; and Variables must broadcast by name."""
    with reset_error_state(), contextlib.ExitStack() as stack:
        if not xr.get_options()["arithmetic_broadcast"]:  # xarray's options are global, so leave them if possible
            stack.enter_context(xr.set_options(arithmetic_broadcast=True))
        yield


def with_default_settings[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate a public function, so that the caller's numpy and xarray settings do not reach it."""

    @functools.wraps(function)
    def call_function(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with _apply_default_settings():
            return function(*arguments, **options)

    return call_function


def with_default_settings_in_members[Class: type](cls: Class) -> Class:
    """Apply `with_default_settings` to each public method and property that `cls` defines."""
    for name, member in list(vars(cls).items()):
        if isinstance(member, property) and member.fget and not name.startswith("_"):
            setattr(cls, name, member.getter(with_default_settings(member.fget)))
        elif callable(member) and not name.startswith("_"):
            setattr(cls, name, with_default_settings(member))
    return cls
