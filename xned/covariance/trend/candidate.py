"""A covariance model whose leading components are a random trend, and whose other components are errors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from xned.covariance.anisotropy import Plane
from xned.covariance.candidate import Candidate, ComponentSpec
from xned.covariance.domain import Domain, measure_domain
from xned.covariance.model import Component, CovarianceModel
from xned.covariance.replicates import Replicate
from xned.engine.compiling import Floats, Integers
from xned.engine.covariance import CAUCHY, EXPONENTIAL
from xned.engine.metric import Metric

_MAX_SEPARATE_AXIS_COUNT = 3  # more predictors share one range, which bounds the number of parameters
_MIN_SITE_COUNT = 20  # as in a profile, whose few levels are placed to resolve its structure
_MIN_PATCH_COUNT = 5.0  # errors with fewer independent patches in the domain cannot be distinguished from a trend

# The log prior density of each parameter is flat between two bounds, and falls linearly outside them.
_TREND_ODDS, _ERROR_ODDS, _ODDS_SLOPE = (-2.0, 12.0), (-1.0, 8.0), 0.5  # of a sill against the nugget
_TREND_LENGTHS, _ERROR_LENGTHS, _LENGTH_SLOPE = (2.0, 1.0), (0.5, 0.2), 1.5  # in spacings, and in extents

type Structure = tuple[ComponentSpec, Floats]  # a component's form, and its row of `component_parameters`


class Axes(NamedTuple):
    """The axes of a joint table: first the location's, then those of the predictors that are not among them."""

    location: Metric
    plane: Plane | None  # of the location
    other_predictors: Metric
    is_located: bool  # whether the location's axes are predictors too
    error_lengths: Floats | None = None  # along the location's axes: structure of shorter range is an error

    @property
    def predictor_rows(self) -> slice:
        return slice(0 if self.is_located else self.location.axis_count, None)

    def compute_log_error_lengths(self, domain: Domain) -> Floats:
        """Return `error_lengths` like a row of lengths in `component_parameters`; infinite for other axis groups."""
        assert self.error_lengths is not None
        lengths = np.append(self.error_lengths * self.location.scale, np.full(self.other_predictors.axis_count, np.inf))
        return np.log([lengths[group.axes[0]] / group.extent for group in domain.groups])


def measure_joint_domain(replicates: Sequence[Replicate], axes: Axes) -> Domain:
    """Describe the location and the other predictors as separate axis groups of one domain."""
    count, others = axes.location.axis_count, axes.other_predictors
    location = measure_domain(
        [r._replace(points=r.points[:count]) for r in replicates], axes.location, axes.plane, True
    )
    if not others.axis_count:
        return location
    has_own_ranges = others.axis_count <= _MAX_SEPARATE_AXIS_COUNT
    rest = measure_domain([r._replace(points=r.points[count:]) for r in replicates], others, None, has_own_ranges)
    projection = np.zeros((count + others.axis_count,) * 2)
    projection[:count, :count], projection[count:, count:] = location.projection, rest.projection
    groups = (*location.groups, *(g._replace(axes=tuple(count + a for a in g.axes)) for g in rest.groups))
    metric = Metric(np.append(axes.location.scale, others.scale), axes.location.sphere)
    return location._replace(metric=metric, groups=groups, projection=projection)


@dataclass(frozen=True, eq=False)
class TrendCandidate(Candidate):
    """The first `trend_count` components are the trend."""

    trend_count: int = 0

    @classmethod
    def from_structures(
        cls, domain: Domain, trends: Sequence[Structure], errors: Sequence[Structure]
    ) -> TrendCandidate:
        structures = *trends, *errors
        parameters = np.concatenate([np.zeros(2), *(row for _, row in structures)])
        return cls(domain, tuple(spec for spec, _ in structures), parameters, trend_count=len(trends))

    @property
    def trends(self) -> list[Structure]:
        return list(zip(self.specs, self.component_parameters, strict=True))[: self.trend_count]

    @property
    def errors(self) -> list[Structure]:
        return list(zip(self.specs, self.component_parameters, strict=True))[self.trend_count :]

    @property
    def free_directions(self) -> Floats:
        """The range of a power law stays below the spacing, so that it is rough."""
        is_free = np.array([spec.family != CAUCHY for spec in self.specs], bool)[:, None] & self.length_mask
        mask = np.column_stack([np.ones(len(self.specs), bool), is_free])
        return np.eye(len(self.parameters))[np.append([False, False], mask)]

    def is_resolved_along(self, axes: Axes) -> bool:
        """Test whether the errors decorrelate often enough within the domain to be distinguished from a trend."""
        if not (self.errors and axes.is_located) or axes.error_lengths is not None:
            return True
        return not self.is_sparse and self.count_patches(self.errors[0]) >= _MIN_PATCH_COUNT

    @property
    def is_sparse(self) -> bool:
        """Whether the domain has so few sites that any correlation among them may be a trend."""
        return bool(
            np.prod([group.spacing for group in self.domain.groups] ** self._dimension_counts) > 1 / _MIN_SITE_COUNT
        )

    @property
    def _dimension_counts(self) -> Integers:
        return np.array([len(g.axes) - (self.domain.metric.sphere and 0 in g.axes) for g in self.domain.groups])

    def count_patches(self, structure: Structure) -> float:
        """Count the boxes of two correlation lengths that tile the domain."""
        spec, row = structure
        log_counts = self._dimension_counts * np.maximum(-row[1:] - np.log(2), 0)
        return float(np.exp(log_counts[list(spec.groups)].sum()))

    def compute_penalty(self) -> tuple[float, Floats, Floats]:
        spacings = np.log([group.spacing for group in self.domain.groups])
        bounds = np.zeros((2, *self.component_parameters.shape))
        for rows, odds, (shortest, longest) in (
            (slice(self.trend_count), _TREND_ODDS, _TREND_LENGTHS),
            (slice(self.trend_count, None), _ERROR_ODDS, _ERROR_LENGTHS),
        ):
            bounds[:, rows, 0] = np.array(odds)[:, None]
            bounds[0, rows, 1:], bounds[1, rows, 1:] = spacings + np.log(shortest), np.log(longest)
        slopes = np.tile([_ODDS_SLOPE, *[_LENGTH_SLOPE] * len(spacings)], len(self.specs))
        slopes = slopes * self.free_directions.any(axis=0)[2:]
        (lower, upper), values = bounds.reshape(2, -1), self.parameters[2:]
        excesses = np.array([values - upper, lower - values])
        penalty = slopes @ (np.logaddexp(0, excesses) - np.logaddexp(0, (lower - upper) / 2)).sum(axis=0)
        sigmoids = 0.5 + 0.5 * np.tanh(excesses / 2)
        gradient, curvatures = sigmoids[0] - sigmoids[1], (sigmoids * (1 - sigmoids)).sum(axis=0) + 0.02
        return float(penalty), np.append([0, 0], slopes * gradient), np.diag(np.append([0, 0], slopes * curvatures))

    def build_error_model(self, location: Metric) -> CovarianceModel:
        """Return the errors' share of a unit variance, along the axes of `location` alone."""
        model, plane = self.build_model(), None if location.sphere else self.domain.plane
        components = [
            replace(component, metric=location._replace(scale=component.metric.scale[: location.axis_count]))
            for component in model.components[self.trend_count :]
        ]
        independence = Component(EXPONENTIAL, 0.0, np.array(0.0), model.components[0].range, location, None, plane)
        return CovarianceModel(tuple(components if self.errors else [independence]), model.nugget)
