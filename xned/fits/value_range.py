"""`value_range=`: an estimator that keeps another's estimate and limits within the limits of the quantity."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from xned.bounds.limits import read_value_range
from xned.errors import InputError
from xned.fits.amounts import ValueProbe, classify_metadata
from xned.fits.directions import DirectionEstimator
from xned.fits.distribution import Distribution, ValueTransform
from xned.fits.estimator import Estimator
from xned.fits.folds import Folds
from xned.fits.wrapper import EstimatorWrapper
from xned.labelled.aliases import ChunksLike, QuantityLike
from xned.labelled.numbers import check_value_range
from xned.labelled.observations import Observations
from xned.labelled.targets import Targets

type ValueRangeLike = tuple[QuantityLike | str | None, QuantityLike | str | None] | str | None

_ROUNDING_TOLERANCE = 1e-6  # relative; float32 data and converted limits may differ by this


@dataclass(frozen=True, eq=False)
class ValueRange:
    """The transform that clips values, after any `inner` one. Probability beyond a limit moves onto it."""

    low: xr.Variable | float  # it may differ between slices
    high: float
    description: str
    inner: ValueTransform | None = None

    def wrap_transform(self, inner: ValueTransform | None) -> ValueRange:
        return replace(self, inner=inner)

    def clip_values(self, values: xr.Variable) -> xr.Variable:
        return xr.ufuncs.minimum(xr.ufuncs.maximum(values, self.low), self.high)

    def compute_values(self, latent: xr.Variable) -> xr.Variable:
        return self.clip_values(latent if self.inner is None else self.inner.compute_values(latent))

    def compute_threshold(self, values: xr.Variable) -> xr.Variable:
        threshold = values if self.inner is None else self.inner.compute_threshold(values)
        return xr.where(values < self.low, -np.inf, xr.where(values >= self.high, np.inf, threshold))


class RangeEstimator(EstimatorWrapper):
    """Clipping to a range that holds the true value can only reduce an estimate's error."""

    def __init__(self, observations: Observations, inner: Estimator, value_range: ValueRange) -> None:
        super().__init__(observations, inner)
        self.value_range = value_range

    def get_repr_fields(self) -> dict[str, str]:
        return super().get_repr_fields() | {"value range": self.value_range.description}

    def compute_estimate(self, targets: Targets, chunks: ChunksLike | None = None) -> xr.Variable:
        return self.value_range.clip_values(self.inner.compute_estimate(targets, chunks))

    def compute_distribution(self, targets: Targets, *, with_noise: bool, chunks: ChunksLike | None) -> Distribution:
        return self._clip_distribution(super().compute_distribution(targets, with_noise=with_noise, chunks=chunks))

    def compute_held_out_distribution(self, folds: Folds | None) -> Distribution:
        return self._clip_distribution(super().compute_held_out_distribution(folds))

    def _clip_distribution(self, distribution: Distribution) -> Distribution:
        return replace(
            distribution,
            estimate=self.value_range.clip_values(distribution.estimate),
            transform=self.value_range.wrap_transform(distribution.transform),
        )


def is_automatic(value_range: object) -> bool:
    return isinstance(value_range, str) and value_range.lower() == "auto"


def check_values(observations: Observations, low: float, high: float, message: str) -> Observations:
    """Return `observations`, which raise `message` when they are computed if a valid one lies outside the limits."""
    table = observations.table
    values = table.values[0].where(table.weights[0] > 0) if table.weights else table.values[0]
    low, high = low - _ROUNDING_TOLERANCE * abs(low), high + _ROUNDING_TOLERANCE * abs(high)
    return replace(observations, table=table._replace(values=(check_value_range(values, low, high, message),)))


def resolve_value_range(
    observations: Observations, value_range: object, probe: ValueProbe | None
) -> tuple[Observations, ValueRange | None]:
    """Validate the option and the values against it. Without a `probe`, only metadata identify an amount."""
    if not is_automatic(value_range):
        low, high = read_value_range(value_range, observations.unit)
        if np.isinf([low, high]).all():
            return observations, None
        message = f"The data hold {{value}}, which is outside value_range={value_range!r}. Mask it, or widen the range."
        return check_values(observations, low, high, message), ValueRange(low, high, f"{low:g} to {high:g}")
    if not (probe.is_amount if probe else classify_metadata(observations.data, observations.unit)):
        return observations, None
    has_negative = (observations.table.values[0] < 0).any(observations.sample_dims)
    return observations, ValueRange(xr.where(has_negative, -np.inf, 0.0), np.inf, "not negative")


def build_with_value_range(
    observations: Observations,
    transform: str | None,
    value_range: object,
    build_estimator: Callable[[Observations], Estimator],
) -> Estimator:
    """Return ``build_estimator(observations)``, wrapped for directions or to apply `value_range`."""
    if transform == "direction":
        check_no_range_for_directions(value_range)
        return DirectionEstimator(observations, build_estimator)
    observations, limits = resolve_value_range(observations, value_range, ValueProbe(observations))
    estimator = build_estimator(observations)
    return estimator if limits is None else RangeEstimator(observations, estimator, limits)


def check_no_range_for_directions(value_range: object) -> None:
    if value_range is not None and not is_automatic(value_range):
        raise InputError(f"value_range={value_range!r} does not apply to directions. Omit it, or pass transform=None.")
