"""`Fit.bernstein`, and the protocol through which it asks an estimator for a proved bound."""

from typing import NamedTuple, Protocol, runtime_checkable

import xarray as xr

from xned.bounds.assumptions import NED
from xned.bounds.conversion import build_field
from xned.bounds.field import Field
from xned.bounds.limits import compute_limits, count_tails, read_value_range, restrict_field
from xned.bounds.radii import NONE
from xned.bounds.results import build_bound_variables, build_limit_variables
from xned.bounds.smoothness import DerivativeLimitLike
from xned.errors import InputError
from xned.fits.estimator import MaxDistance
from xned.fits.fit_base import FitBase
from xned.labelled.aliases import ChunksLike, QuantityLike, TargetsLike
from xned.labelled.numbers import read_boolean_option, read_probability_option
from xned.labelled.observations import Observations
from xned.labelled.results import attach_unit, build_dataset
from xned.labelled.settings import with_default_settings_in_members
from xned.labelled.targets import Targets


class BoundRequest(NamedTuple):
    assumptions: NED
    level: float  # the error probability at one target
    tail_count: int = 2
    value_range: tuple[float, float] = (-float("inf"), float("inf"))
    max_gradient: DerivativeLimitLike | None = None
    max_curvature: DerivativeLimitLike | None = None

    def build_field(self, sites: Observations) -> Field:
        return restrict_field(build_field(self.assumptions, sites), self.value_range)


class ErrorBound[T](NamedTuple):
    estimate: T
    noise_radius: T
    method: T  # the code of the inequality that gave `noise_radius`
    bias: T  # zero without a limit on the gradient or the curvature
    total_weight: T  # the sum of the absolute weights


@runtime_checkable
class SupportsErrorBound(Protocol):
    def compute_error_bound(
        self, targets: Targets, request: BoundRequest, chunks: ChunksLike | None
    ) -> tuple[ErrorBound[xr.Variable], bool]:
        """The bound, and whether the weights are independent of the values."""


@with_default_settings_in_members
class BoundMethods(FitBase):
    def bernstein(
        self,
        targets: TargetsLike | None,
        assumptions: NED,
        *,
        max_gradient: DerivativeLimitLike | None = None,
        max_curvature: DerivativeLimitLike | None = None,
        confidence: float = 0.95,
        simultaneous: bool = False,
        value_range: tuple[QuantityLike | None, QuantityLike | None] | None = None,
        alternative: str = "two-sided",
        max_distance: MaxDistance = None,
        chunks: ChunksLike | None = None,
    ) -> xr.Dataset:
        """A proved bound on the estimate's error: its noise and, if the mean function's smoothness is given, its bias.

        Parameters
        ----------
        targets
            See `Fit`. None stands for the observations.
        assumptions : NED
            About the errors, with distances along the fit's location.
        max_gradient, max_curvature : amount or mapping, optional
            Limits on the mean function's first and second derivative in any direction, such as "0.01 K/km". A bare
            number is in the unit of `gradient`. Predictors in different units need a mapping, with one limit for
            each predictor or tuple of them. Covariates in `linear` are taken to have constant coefficients.
        confidence : float
        simultaneous : bool
            Whether the bound is to hold at all the targets of a slice at once.
        value_range, alternative
            As for `xned.bernstein`.
        max_distance, chunks
            See `Fit`.

        Returns
        -------
        Dataset
            `estimate`, `radius`, `lower`, `upper`, the selected `method` and its `inequality` in words, `vacuous` and
            `guaranteed`. A window that was chosen from the values is not guaranteed; see `MinimumRadius`. With a limit
            on a derivative, `bias` is the part of the radius that covers smoothing. It is infinite where the fit does
            not reproduce planes and only `max_curvature` is given.

        Examples
        --------
        >>> import numpy as np, xarray as xr, xned
        >>> y = xr.DataArray(np.zeros(100), coords={"x": np.arange(100)})
        >>> fit = y.ned.regress("x", degree=0, kernel="uniform", bandwidth=100)
        >>> bound = fit.bernstein({"x": 50}, xned.NED.independent(std=1, bound=1), max_gradient=0.01)
        >>> round(float(bound.radius), 3), round(float(bound.bias), 3)
        (0.522, 0.25)
        """
        estimator, unit = self._estimator, self._estimator.observations.unit
        if not isinstance(estimator, SupportsErrorBound):
            raise InputError(estimator.explain_unsupported("bernstein"))
        points = estimator.read_targets(targets, {})
        test_count = max(points.target_count, 1) if read_boolean_option(simultaneous, "simultaneous") else 1
        level = (1 - read_probability_option(confidence, "confidence")) / test_count
        limits = read_value_range(value_range, unit)
        request = BoundRequest(assumptions, level, count_tails(alternative), limits, max_gradient, max_curvature)
        bound, has_fixed_weights = estimator.compute_error_bound(points, request, chunks)

        mask = estimator.compute_mask(points, max_distance, chunks)
        is_valid = bound.estimate.notnull() if mask is None else bound.estimate.notnull() & mask
        estimate, noise_radius, method, bias, total_weight = (v.where(is_valid).transpose(*points.order) for v in bound)
        radius, is_guaranteed = noise_radius + bias, has_fixed_weights and not assumptions.is_estimated
        variables = build_bound_variables(estimate, radius, method.fillna(NONE), unit, guaranteed=is_guaranteed)
        covers, is_in_range = "the noise in the estimate, not its smoothing bias", total_weight < 1 + 1e-9
        if max_gradient is not None or max_curvature is not None:
            variables["bias"] = attach_unit(bias, unit.get_difference_unit(), "maximum smoothing bias")
            covers, is_in_range = "the mean function: noise and smoothing bias", estimate.notnull()
        variables |= build_limit_variables(*compute_limits(estimate, radius, alternative, limits, is_in_range), unit)
        stated = {"max_gradient": max_gradient, "max_curvature": max_curvature, "value_range": value_range}
        return build_dataset(
            variables,
            points.coords,
            confidence=confidence,
            simultaneous=int(simultaneous),
            covers=covers,
            assumptions=assumptions.describe(**stated),
        )
