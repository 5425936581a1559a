"""Decay functions: how dependence decreases with distance."""

import functools
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pint
import xarray as xr
from numpy.typing import ArrayLike

from xned.bounds.amounts import (
    AmountsLike,
    check_length,
    convert_amount,
    convert_amounts,
    multiply_amounts,
    read_amount,
)
from xned.bounds.distances import build_distance_space
from xned.covariance.anisotropy import Anisotropy
from xned.engine.compiling import Floats
from xned.engine.covariance import FAMILIES, compute_correlations
from xned.errors import InputError
from xned.labelled.aliases import LengthsLike, QuantityLike
from xned.labelled.numbers import read_real_option
from xned.labelled.results import attach_unit, build_data_array
from xned.labelled.units import Unit

type DistanceFunction = Callable[[Any], ArrayLike]  # takes an array, or one float at a time
type DecayLike = Decay | DistanceFunction

_FINGERPRINT_DISTANCES = np.geomspace(1e-12, 1e12, 1025)  # 5% apart, over any plausible unit of distance


@dataclass(frozen=True)
class Decay:
    """``scale * profile(r / length)``, for a non-increasing profile."""

    scale: QuantityLike
    length: LengthsLike | None

    @property
    def terms(self) -> tuple[Decay, ...]:
        return (self,)

    @property
    def length_multiplier(self) -> float:
        """The factor on `length` with which the decay holds for the Euclidean combination of the scaled axes."""
        return 1.0

    def compute_profile(self, scaled_distances: Floats) -> Floats:
        raise NotImplementedError

    def to_floats(self, unit: Unit, length: float, argument: str) -> FloatDecay:
        """Convert `scale` to `unit`, and replace `length` by a float."""
        scale = convert_amount(self.scale, unit, f"{argument}: scale")
        return FloatDecay(replace(self, scale=1.0, length=1.0), scale, length)

    def multiply_by(self, factor: QuantityLike) -> Self:
        return replace(self, scale=multiply_amounts(self.scale, factor))

    def __call__(self, distance: AmountsLike) -> xr.DataArray:
        """Evaluate the decay at one or several distances. Bare numbers are in the unit of `length`."""
        length = 1.0 if self.length is None else self.length
        length_unit, unit = build_distance_space(length).axes[0].unit, read_amount(self.scale, "scale").unit
        distances = convert_amounts(distance, length_unit, "distance")
        decay = self.to_floats(unit, convert_amount(length, length_unit, "length"), "decay")
        values = xr.Variable(distances.dims, decay.evaluate(distances.values))
        return build_data_array(attach_unit(values, unit), distances.coords, "decay")


@dataclass(frozen=True)
class FloatDecay:
    """A decay without units, which may enter a dask graph."""

    profile: Decay
    scale: float
    length: float

    def evaluate(self, distances: ArrayLike) -> Floats:
        distances = np.asarray(distances, float)
        if not self.scale:
            return np.zeros(distances.shape)
        with np.errstate(over="ignore", divide="ignore", under="ignore"):
            return self.scale * self.profile.compute_profile(distances / self.length)

    def find_distance(self, ceiling: float, fraction: float) -> float:
        """Return the distance at which the decay, capped at `ceiling`, falls to `fraction` of its initial value."""
        if self.length == np.inf:
            return np.inf
        low, high = 1e-30 * self.length, 1e15 * self.length
        initial_value = min(float(self.evaluate(low)), ceiling)
        if initial_value == 0:
            return 0.0
        while high > low * (1 + 1e-13):
            candidates = np.geomspace(low, high, 65)
            above_count = int(np.count_nonzero(self.evaluate(candidates) > fraction * initial_value))
            if above_count == len(candidates):
                return np.inf
            low, high = candidates[max(above_count - 1, 0)], candidates[above_count]
        return float(high)


def _check_parameters(scale: object, length: object, power: object) -> None:
    read_amount(scale, "scale")
    check_length(length, "length")
    read_real_option(power, "power", 0, strict=True)


@dataclass(frozen=True)
class Geometric(Decay):
    """``scale * exp(-(r / length) ** power)``.

    Parameters
    ----------
    scale : amount
        In the data's unit for `decay`, in its square for `covariance`, and a bare number for `mixing`.
    length : length or mapping
        With a mapping, ``r / length`` is the Euclidean norm of the lags, each divided by its length.
    power : float, optional

    Examples
    --------
    >>> import xned
    >>> round(float(xned.Geometric(2.0, "5 km")("5000 m")), 4)
    0.7358
    """

    power: float = 1

    def __post_init__(self) -> None:
        _check_parameters(self.scale, self.length, self.power)

    def compute_profile(self, scaled_distances: Floats) -> Floats:
        return np.exp(-(scaled_distances**self.power))


@dataclass(frozen=True)
class Algebraic(Decay):
    """``scale * (r / length) ** -power``. See `Geometric` for the parameters.

    Examples
    --------
    >>> import xned
    >>> float(xned.Algebraic(1.0, "5 km", 2)("10 km"))
    0.25
    """

    power: float

    def __post_init__(self) -> None:
        _check_parameters(self.scale, self.length, self.power)

    def compute_profile(self, scaled_distances: Floats) -> Floats:
        return scaled_distances ** -float(self.power)


@dataclass(frozen=True)
class StepDecay(Decay):
    """``scale * values[k]`` from the distance ``starts[k] * length`` on. ``starts[0]`` is 0."""

    starts: Floats = field(repr=False)
    values: Floats = field(repr=False)
    is_max_norm: bool = field(default=False, repr=False)  # each length of a mapping limits its lag separately

    @property
    def length_multiplier(self) -> float:
        return len(self.length) ** 0.5 if self.is_max_norm and isinstance(self.length, Mapping) else 1.0

    def compute_profile(self, scaled_distances: Floats) -> Floats:
        return self.values[np.searchsorted(self.starts, scaled_distances, "right") - 1]


@dataclass(frozen=True)
class CorrelationDecay(Decay):
    """One component of a `Dependence`. `length` holds along the major axis of `anisotropy`."""

    family: str
    shape: float
    anisotropy: Anisotropy | None

    def compute_profile(self, scaled_distances: Floats) -> Floats:
        return compute_correlations(scaled_distances, FAMILIES.index(self.family), self.shape)


@dataclass(frozen=True)
class DecaySum(Decay):
    """A covariance envelope that is a sum of decays, each with its own lengths."""

    scale: QuantityLike = field(default=1.0, init=False, repr=False)
    length: None = field(default=None, init=False, repr=False)
    summands: tuple[Decay, ...] = ()

    @property
    def terms(self) -> tuple[Decay, ...]:
        return self.summands

    def multiply_by(self, factor: QuantityLike) -> Self:
        return replace(self, summands=tuple(term.multiply_by(factor) for term in self.summands))

    def __call__(self, distance: AmountsLike) -> xr.DataArray:
        first, *others = (term(distance) for term in self.summands)
        return first.copy(data=functools.reduce(operator.add, (other.data for other in others), first.data))


@dataclass(frozen=True)
class FunctionDecay(Decay):
    """A user's function of the distance: in km on the sphere, in days along time, else in the first axis's unit."""

    function: DistanceFunction
    # Dask hashes an importable function by its name, so sampled values stand in for the state that it reads.
    fingerprint: bytes = field(default=b"", repr=False)

    def to_floats(self, unit: Unit, length: float, argument: str) -> FloatDecay:
        sampled = replace(self, fingerprint=self.compute_profile(_FINGERPRINT_DISTANCES).tobytes())
        return Decay.to_floats(sampled, unit, length, argument)

    def compute_profile(self, scaled_distances: Floats) -> Floats:
        distances, inverse = np.unique(scaled_distances, return_inverse=True)
        outputs: object
        with np.errstate(all="ignore"):
            try:
                outputs = self.function(distances.copy())
            except TypeError, ValueError:  # the function takes scalars only
                outputs = [self.function(distance) for distance in distances]
        if isinstance(outputs[0] if isinstance(outputs, list) and outputs else outputs, pint.Quantity):
            raise InputError(f"{self.function!r} returns a Quantity. Return bare numbers in the data's unit.")
        values = np.broadcast_to(np.asarray(outputs, float), distances.shape)
        is_invalid = ~(values >= 0)
        is_invalid[1:] |= values[1:] > values[:-1] * (1 + 1e-9) + 1e-300
        if is_invalid.any():
            index = is_invalid.argmax()
            raise InputError(
                f"{self.function!r} returns {values[index]:g} at the distance {distances[index]:g}, so it is negative "
                "or NaN, or rises with distance. Give a non-increasing function that is defined from 0 up."
            )
        return values[inverse].reshape(np.shape(scaled_distances))


def read_decay(value: object, argument: str) -> Decay | None:
    if isinstance(value, DecaySum) and argument != "covariance":
        raise InputError(f"{argument}={value!r} is a sum of covariances. Give it as covariance.")
    if value is None or isinstance(value, Decay):
        return value
    if not callable(value):
        raise InputError(
            f"{argument}={value!r} is not a decay. Give xned.Geometric(...), xned.Algebraic(...) or a function of "
            "distance."
        )
    return FunctionDecay(1.0, None, value)
