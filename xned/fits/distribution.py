"""`Distribution`: what a fit knows about the true value at each target, and the limits that follow from it."""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple, Protocol

import numpy as np
import xarray as xr
from scipy import special

from xned.engine.compiling import Floats
from xned.fits.bands import FieldSize, compute_band_tail
from xned.fits.error_terms import ErrorTerm

# An empirical quantile is trusted once this many errors lie beyond it.
_MIN_TAIL_COUNT = 20
# Midpoints of equal steps in the normal score. They integrate a score over both tails to about 0.3% at one target.
_QUADRATURE_SCORES = (np.arange(32) + 0.5) * 0.14
_ERROR_DIM = "xned held-out error"


class StandardizedErrors(Protocol):
    """A symmetric distribution of errors, in units of their scale."""

    def compute_radius(self, confidence: float, tail: float) -> xr.Variable | float:
        """The value that is exceeded with probability `tail`: ``(1 - confidence) / 2``, or less in a band."""

    def compute_tail(self, radius: xr.Variable) -> xr.Variable:
        """The probability of an error above `radius`, which is not negative. It inverts `compute_radius`."""


class ValueTransform(Protocol):
    """A nondecreasing function from the latent scale, on which errors are symmetric, to the data's values."""

    def compute_values(self, latent: xr.Variable) -> xr.Variable: ...

    def compute_threshold(self, values: xr.Variable) -> xr.Variable:
        """The greatest latent value that maps to at most `values`; infinite outside the function's range."""


@dataclass(frozen=True, eq=False)
class StudentErrors:
    degrees_of_freedom: xr.Variable | float = np.inf

    def compute_radius(self, confidence: float, tail: float) -> xr.Variable | float:
        return -xr.apply_ufunc(special.stdtrit, self.degrees_of_freedom, tail)

    def compute_tail(self, radius: xr.Variable) -> xr.Variable:
        return xr.apply_ufunc(special.stdtr, self.degrees_of_freedom, -radius, dask="allowed")


def compute_empirical_radius(absolute_errors: Floats, confidence: float) -> float:
    """The quantile of `absolute_errors` if enough lie beyond it, else Student's for their root mean square."""
    absolute_errors, tail = absolute_errors[~np.isnan(absolute_errors)], (1 - confidence) / 2
    if not (count := absolute_errors.size):
        return -special.ndtri(tail)
    max_confidence = 1 - _MIN_TAIL_COUNT / count
    quantile = float(np.quantile(absolute_errors, min(confidence, max_confidence))) if max_confidence > 0 else 0.0
    if count * (1 - confidence) >= _MIN_TAIL_COUNT:
        return quantile
    return max(quantile, float(-special.stdtrit(count, tail) * np.sqrt(np.mean(absolute_errors**2))))


def _compute_empirical_tail(absolute_errors: Floats, radii: Floats) -> Floats:
    """The inverse of `compute_empirical_radius`, as the probability of the upper tail."""
    errors = np.sort(absolute_errors[~np.isnan(absolute_errors)])
    if not (count := errors.size):
        return special.ndtr(-radii)
    student_tail = special.stdtr(count, -radii / max(np.sqrt(np.mean(errors**2)), 1e-150))
    min_empirical_tail = min(_MIN_TAIL_COUNT / count, 1) / 2
    empirical_tail = np.interp(radii, errors, np.linspace(0.5, 0, count))
    return np.where(empirical_tail > min_empirical_tail, empirical_tail, np.minimum(student_tail, min_empirical_tail))


def _compute_tails_by_slice(radii: Floats, absolute_errors: Floats) -> Floats:
    """The leading axes of `absolute_errors` broadcast against `radii`."""
    tails = np.empty(np.broadcast_shapes(radii.shape, absolute_errors.shape[:-1]))
    radii, batch_shape = np.broadcast_to(radii, tails.shape), absolute_errors.shape[:-1]
    for index in np.ndindex(batch_shape):
        key = ..., *(i if size > 1 else slice(None) for i, size in zip(index, batch_shape, strict=True))
        tails[key] = _compute_empirical_tail(absolute_errors[index], radii[key])
    return tails


@dataclass(frozen=True, eq=False)
class EmpiricalErrors:
    """Held-out errors, which take in what a model omits: smoothing bias, and tails that are not normal."""

    absolute_errors: xr.Variable  # along a last dimension; any others are batch dimensions

    def compute_radius(self, confidence: float, tail: float) -> xr.Variable:
        *dims, _ = self.absolute_errors.dims
        errors = self.absolute_errors.values
        radii = [compute_empirical_radius(errors[index], confidence) for index in np.ndindex(errors.shape[:-1])]
        # Too few errors reach a band's tail, so that part is normal.
        widening = special.ndtri(tail) / special.ndtri((1 - confidence) / 2)
        return xr.Variable(dims, widening * np.reshape(radii, errors.shape[:-1]))

    def compute_tail(self, radius: xr.Variable) -> xr.Variable:
        return xr.apply_ufunc(
            _compute_tails_by_slice,
            radius,
            self.absolute_errors,
            input_core_dims=[[], [self.absolute_errors.dims[-1]]],
            dask="parallelized",
            output_dtypes=[float],
        )


class LocationScale(NamedTuple):
    """The distribution of ``center + scale * error``."""

    center: xr.Variable
    scale: xr.Variable
    errors: StandardizedErrors

    def compute_cdf(self, value: xr.Variable) -> xr.Variable:
        offset = value - self.center
        radius = (abs(offset) / self.scale.where(self.scale > 0)).where(self.scale != 0, abs(offset) + np.inf)
        tail = self.errors.compute_tail(radius)
        return tail.where(offset < 0, 1 - tail)


class Limits(NamedTuple):
    lower: xr.Variable
    upper: xr.Variable


@dataclass(frozen=True, eq=False)
class Distribution:
    """Of the true value at each target. Its limits enclose those of all its `candidates`.

    A fit has several candidates where it cannot tell which describes the error: beyond the data, or where a less
    biased fit disagrees. With a `transform` the candidates are on its latent scale, but `estimate`, `stderr` and all
    arguments and results of the methods are in the data's unit. Every method is lazy if the fields are.
    """

    estimate: xr.Variable
    stderr: xr.Variable
    n_eff: xr.Variable
    candidates: Sequence[LocationScale]
    compute_field_size: Callable[[], FieldSize] | None = None  # deferred, since only a band needs it
    caution: str = ""
    transform: ValueTransform | None = None
    noise_variance: xr.Variable | None = None  # of a new observation about the estimand, on the latent scale
    build_error_terms: Callable[[], list[ErrorTerm]] | None = None  # deferred, since only joint results need them

    def compute_limits(self, confidence: float, simultaneous_count: int | None = None) -> Limits:
        """Limits for each target, or for `simultaneous_count` targets at once."""
        tail = (1 - confidence) / 2
        if simultaneous_count is not None:
            field_size = self.compute_field_size() if self.compute_field_size else None
            tail = compute_band_tail(confidence, simultaneous_count, field_size)
        radii = [(c.center, c.scale * c.errors.compute_radius(confidence, tail)) for c in self.candidates]
        (lower, upper), *others = [(center - radius, center + radius) for center, radius in radii]
        for other_lower, other_upper in others:
            lower, upper = xr.ufuncs.minimum(lower, other_lower), xr.ufuncs.maximum(upper, other_upper)
        if self.transform is None:
            return Limits(lower, upper)
        return Limits(self.transform.compute_values(lower), self.transform.compute_values(upper))

    def compute_quantile(self, probability: float) -> xr.Variable:
        """The value that is not exceeded with `probability`: one of the limits of `compute_limits`."""
        lower, upper = self.compute_limits(max(abs(2 * probability - 1), 1e-12))
        return (lower + upper) / 2 if probability == 0.5 else lower if probability < 0.5 else upper

    def compute_cdf(self, value: xr.Variable) -> xr.Variable:
        """The probability of at most `value`. It inverts `compute_quantile`."""
        threshold = value if self.transform is None else self.transform.compute_threshold(value)
        probabilities = [candidate.compute_cdf(threshold) for candidate in self.candidates]
        # Limits that enclose all candidates give the probability that is nearest to one half.
        min_probability, max_probability = (
            functools.reduce(f, probabilities) for f in (xr.ufuncs.minimum, xr.ufuncs.maximum)
        )
        return xr.ufuncs.minimum(xr.ufuncs.maximum(min_probability, 0.5), max_probability)

    def compute_crps(self, observed: xr.Variable) -> xr.Variable:
        """The continuous ranked probability score at each target: twice the quantile loss, averaged over levels."""
        weights = np.exp(-(_QUADRATURE_SCORES**2) / 2)
        score = xr.Variable((), 0.0)
        for tail, weight in zip(special.ndtr(-_QUADRATURE_SCORES), weights / weights.sum(), strict=True):
            lower, upper = self.compute_limits(1 - 2 * tail)
            miss = xr.ufuncs.maximum(xr.ufuncs.maximum(lower - observed, observed - upper), 0.0)
            score = score + weight * (tail * (upper - lower) + miss)
        return score

    def add_offset(self, offset: xr.Variable | float) -> Distribution:
        """Shift a distribution that has no `transform`."""
        candidates = [c._replace(center=c.center + offset) for c in self.candidates]
        return replace(self, estimate=self.estimate + offset, candidates=candidates)


def merge_distributions(pieces: Sequence[tuple[xr.Variable, Distribution]]) -> Distribution:
    """Take each distribution where its mask is true, and NaN where none is. None of them has a `transform`."""

    def merge_field(get_field: Callable[[Distribution], xr.Variable]) -> xr.Variable:
        merged = xr.Variable((), np.nan)
        for mask, piece in pieces:
            merged = get_field(piece).where(mask, merged)
        return merged

    # Outside its mask a candidate is a point at the center, which lies within the other candidates' limits.
    center = merge_field(lambda piece: piece.candidates[0].center)
    candidates = [
        LocationScale(c.center.where(mask, center), c.scale.where(mask, 0.0), c.errors)
        for mask, piece in pieces
        for c in piece.candidates
    ]
    estimate, stderr, n_eff = (merge_field(attrgetter(name)) for name in ("estimate", "stderr", "n_eff"))
    return Distribution(estimate, stderr, n_eff, candidates)


def compute_effective_size(
    variance: xr.Variable, error_variance: xr.Variable, squared_weights: xr.Variable
) -> xr.Variable:
    """The variance of an observation over that of the estimate; if neither has any, as if they were independent."""
    return 1 / (variance / error_variance.where(error_variance > 0)).where(variance > 0, squared_weights)


def label_errors(absolute_errors: Floats, dims: Sequence[Hashable] = ()) -> EmpiricalErrors:
    """Held-out errors whose leading axes are the batch dimensions `dims`."""
    return EmpiricalErrors(xr.Variable((*dims, _ERROR_DIM), absolute_errors))
