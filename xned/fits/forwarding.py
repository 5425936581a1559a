"""`ForwardingFit`: the base of fits that rearrange the arguments and results of another fit."""

import functools
import inspect
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from xned.fits.fit import Fit
from xned.labelled.settings import with_default_settings

type SliceIndices = Mapping[Hashable, np.ndarray]  # a scalar drops its dimension

_OWN_MEMBERS = ("sel", "isel")


class ForwardingFit(Fit):
    """Forwards every public member to an inner fit, including the members of that fit's subclass."""

    def __init__(self, inner: Fit) -> None:
        self._inner, self._observations = inner, inner._observations

    @abstractmethod
    def _call_method(self, method: Callable[..., object], call: inspect.BoundArguments) -> object:
        """Call a method of the inner fit with the converted arguments of `call`, and convert its result."""

    @abstractmethod
    def _convert_result(self, result: object) -> object:
        """Convert the value of a property of the inner fit."""

    @abstractmethod
    def _select(self, selection: SliceIndices) -> Fit:
        """Return the fit of some slices."""

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("_") or name in _OWN_MEMBERS:
            return super().__getattribute__(name)
        member = getattr(self._inner, name)
        if not inspect.isroutine(member):
            return with_default_settings(self._convert_result)(member)

        @with_default_settings
        @functools.wraps(member)
        def call_method(*arguments: object, **options: object) -> object:
            return self._call_method(member, inspect.signature(member).bind(*arguments, **options))

        return call_method

    def __dir__(self) -> Iterable[str]:
        return dir(self._inner)


def get_extra_keywords(call: inspect.BoundArguments) -> dict[str, Any]:
    """Return the dictionary of `call` that holds the keywords without a parameter, such as targets by name."""
    for name, parameter in call.signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            return call.arguments.setdefault(name, {})
    return {}
