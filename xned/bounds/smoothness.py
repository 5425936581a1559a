"""Limits on the derivatives of the mean function, and the bias of a weighted sum that they imply."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from xned.bounds.amounts import convert_amount, read_amount
from xned.bounds.distances import split_key
from xned.engine.compiling import Floats, Integers
from xned.engine.metric import EARTH_RADIUS_KM
from xned.errors import InputError
from xned.labelled.aliases import QuantityLike
from xned.labelled.periods import PeriodicChord
from xned.labelled.space import Space
from xned.labelled.units import Unit

type DerivativeLimitLike = QuantityLike | Mapping[str | tuple[str, ...], QuantityLike]

MOMENT_TOLERANCE = 1e-8  # relative; a larger first moment of the weights means that a slope was shrunk


class DerivativeLimit(NamedTuple):
    """A norm N such that the derivative of order k along a vector v is at most ``N(v) ** k``."""

    scales: Floats  # for each axis, the k-th root of its limit
    groups: tuple[list[int], ...]  # the norm is Euclidean within each group of axes, and the groups' norms add

    def compute_norms(self, lengths: Floats) -> Floats:
        """`lengths` has the shape (axes, vectors)."""
        scaled = self.scales[:, None] * lengths
        return np.sum([np.linalg.norm(scaled[group], axis=0) for group in self.groups], axis=0)


def _read_derivative_limit(value: object, order: int, space: Space, unit: Unit, argument: str) -> DerivativeLimit:
    if any(isinstance(axis, PeriodicChord) for axis in space.axes):
        raise InputError(
            f"{argument} is not available where a periodic predictor accompanies a position or another period, since "
            "the fit then measures chords. Fit without period."
        )
    keys = [axis.key for axis in space.axes]
    items = value.items() if isinstance(value, Mapping) else [(tuple(space.names), value)]
    scales, groups = np.empty(len(space.axes)), []
    for key, amount in items:
        groups.append([index for index, axis in enumerate(space.axes) if set(axis.names) <= set(split_key(key))])
        subspace = Space(tuple(space.axes[index] for index in groups[-1]))
        has_unit = read_amount(amount, argument).unit.is_specified
        if not subspace.has_common_unit or not (has_unit or np.allclose(subspace.get_scale_groups()[1], 1)):
            raise InputError(
                f"{argument}={value!r} is ambiguous, since the units of {subspace.names} differ. Give a mapping with "
                f"one limit for each of {keys}."
            )
        for index in groups[-1]:
            factor, axis_unit = space.axes[index].reporting_scale
            scales[index] = (
                convert_amount(amount, unit.multiply_by(axis_unit, -order), argument) ** (1 / order) * factor
            )
    if not all(groups) or sorted(index for group in groups for index in group) != list(range(len(keys))):
        raise InputError(f"{argument} has the keys {[key for key, _ in items]}. Give one limit for each of {keys}.")
    return DerivativeLimit(scales, tuple(groups))


def _compute_tangents(sites: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Return the tangent vector of the great circle from each target to its site, and its length in km."""
    offsets = sites - targets
    tangents = offsets - targets * np.sum(offsets * targets, axis=0)
    sines = np.linalg.norm(tangents, axis=0)
    arcs = EARTH_RADIUS_KM * np.arctan2(sines, np.sum(sites * targets, axis=0))
    # An antipode gets the mean of two opposite tangents.
    return tangents * np.divide(arcs, sines, out=np.zeros_like(arcs), where=sines > 1e-14), arcs


class Smoothness(NamedTuple):
    """At least one of the limits is given."""

    gradient: DerivativeLimit | None
    curvature: DerivativeLimit | None
    sphere: bool

    def compute_bias(
        self, sites: Floats, targets: Floats, weights: Floats, window_indices: Integers, window_count: int
    ) -> Floats:
        """Bound the bias of each window. `sites` and `targets` are (engine axes, entries); weights sum to one."""

        def sum_windows(rows: Floats) -> Floats:
            return np.array([np.bincount(window_indices, row, window_count) for row in np.atleast_2d(rows)])

        offsets = (sites - targets)[3 * self.sphere :]
        tangents, arcs = _compute_tangents(sites[:3], targets[:3]) if self.sphere else (offsets[:0], offsets[:0])
        lengths, magnitudes = np.vstack([arcs, offsets]), np.abs(weights)
        bias = np.full(window_count, np.inf)
        if self.gradient:
            bias = sum_windows(magnitudes * self.gradient.compute_norms(lengths))[0]
        if not self.curvature:
            return bias

        moments = np.zeros((len(lengths), window_count))
        for axis, offset in enumerate(offsets, self.sphere):
            moment, scale = np.abs(sum_windows(np.array([weights * offset, np.abs(weights * offset)])))
            moments[axis] = np.where(moment > MOMENT_TOLERANCE * scale, moment, 0.0)
        linear_term = np.where(moments.any(axis=0), np.inf, 0.0)
        if self.sphere:  # m is periodic along a great circle, so its curvature limits its gradient
            moments[0] = np.linalg.norm(sum_windows(weights * tangents), axis=0)
            linear_term += moments[0] * self.curvature.scales[0] ** 2 * np.pi * EARTH_RADIUS_KM / 2
        if self.gradient:
            linear_term = self.gradient.compute_norms(moments)
        remainder = sum_windows(magnitudes * self.curvature.compute_norms(lengths) ** 2)[0] / 2
        return np.minimum(bias, linear_term + remainder)


def read_smoothness(max_gradient: object, max_curvature: object, space: Space, unit: Unit) -> Smoothness | None:
    """Convert the limits for predictors in `space` and data in `unit`; None if neither is given."""
    gradient, curvature = (
        None if value is None else _read_derivative_limit(value, order, space, unit, argument)
        for order, value, argument in ((1, max_gradient, "max_gradient"), (2, max_curvature, "max_curvature"))
    )
    return Smoothness(gradient, curvature, space.sphere) if gradient or curvature else None
