"""A correlation model in unconstrained parameters, its prior, and its conversion to a `CovarianceModel`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from xned.covariance.anisotropy import Anisotropy
from xned.covariance.domain import Domain
from xned.covariance.model import Component, CovarianceModel
from xned.engine.compiling import Floats
from xned.engine.covariance import CAUCHY, EXPONENTIAL, MATERN, SPHERICAL
from xned.engine.likelihood.innovations import QuadraticModel
from xned.engine.metric import Metric

_MIN_NUGGET_FRACTION = 1e-10  # keeps the covariance matrices of smooth, noiseless data well conditioned
_COMPLEX_STEP = 1e-30  # the imaginary part of f(x + ih) / h is the derivative, to rounding
_LENGTH_PRIOR_SLOPE = 1.5  # the log density falls at this rate for log lengths outside (spacing, half the extent)
_LENGTH_PRIOR_PRECISION = 0.02  # gives the optimum a unique position where the likelihood is flat
_ANISOTROPY_PRIOR_SLOPE = 2.0  # the prior median of the axis ratio is then about 3
_NUGGET_CONCENTRATION = 0.25  # of a Dirichlet prior on variance fractions; the components share a concentration of 1
_MAX_RESOLVED_LENGTH = 1 / 3  # of the extent
_MIN_RELEVANT_FRACTION = 0.1  # of the variance: the ranges of smaller components need not be resolved


class ComponentSpec(NamedTuple):
    """A component without its parameters. It is constant along the axis groups that are not in `groups`."""

    family: int
    shape: float
    groups: tuple[int, ...]

    @property
    def length_ratio(self) -> float:
        """The correlation length, at which the correlation is about 1/e, in ranges."""
        if self.family == MATERN:
            return {0.5: 1.0, 1.5: 2.15, 2.5: 2.9}[self.shape]
        return {SPHERICAL: 0.45, CAUCHY: 2.0}.get(self.family, 1.0)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model of unit variance.

    `parameters` begins with two of the anisotropy: the matrix logarithm of its quadratic form is [[a, b], [b, -a]].
    Then each component has log(sill / nugget), and log(correlation length / extent) for each axis group.
    """

    domain: Domain
    specs: tuple[ComponentSpec, ...]
    parameters: Floats
    is_anisotropic: bool = False

    @property
    def component_parameters(self) -> Floats:
        return self.parameters[2:].reshape(len(self.specs), 1 + len(self.domain.groups))

    @cached_property
    def length_mask(self) -> np.ndarray:
        """Whether each component varies along each axis group."""
        group_count = len(self.domain.groups)
        mask = [[group in spec.groups for group in range(group_count)] for spec in self.specs]
        return np.array(mask, bool).reshape(len(self.specs), group_count)

    @property
    def free_directions(self) -> Floats:
        """The unit vectors of the parameters that affect the model, as rows."""
        anisotropy = [self.is_anisotropic, self.is_anisotropic and not self.domain.is_global]
        components = np.column_stack([np.ones(len(self.specs), bool), self.length_mask])
        return np.eye(len(self.parameters))[np.concatenate([anisotropy, components.ravel()])]

    @property
    def variance_fractions(self) -> Floats:
        """Of each component, and last of the nugget."""
        odds = np.append(np.exp(self.component_parameters[:, 0]), 1.0)
        return odds / odds.sum()

    @property
    def is_resolved(self) -> bool:
        """Whether every large component decays well within the domain, along at least one axis."""
        lengths = np.where(self.length_mask, np.exp(self.component_parameters[:, 1:]), np.inf)
        is_short = lengths.min(axis=1, initial=np.inf) <= _MAX_RESOLVED_LENGTH
        return bool(np.all(is_short | (self.variance_fractions[:-1] < _MIN_RELEVANT_FRACTION)))

    def shift_parameters(self, step: Floats) -> Candidate:
        return replace(self, parameters=self.parameters + step)

    def replace_components(self, specs: tuple[ComponentSpec, ...], component_parameters: Floats) -> Candidate:
        return replace(self, specs=specs, parameters=np.append(self.parameters[:2], component_parameters))

    def compute_penalty(self) -> tuple[float, Floats, Floats]:
        """Return the negative log prior density, which is near zero at the mode, with its gradient and Hessian."""
        gradient, hessian = np.zeros(len(self.parameters)), np.zeros((len(self.parameters),) * 2)
        if not self.specs:
            return 0.0, gradient, hessian
        indices = np.arange(2, len(self.parameters)).reshape(len(self.specs), -1)
        sill_indices, length_indices = indices[:, 0], indices[:, 1:][self.length_mask]

        fractions, total = self.variance_fractions, 1 + _NUGGET_CONCENTRATION
        concentrations = np.append(np.full(len(self.specs), 1 / len(self.specs)), _NUGGET_CONCENTRATION)
        penalty = concentrations @ np.log(concentrations / (total * fractions))
        gradient[sill_indices] = (total * fractions - concentrations)[:-1]
        hessian[np.ix_(sill_indices, sill_indices)] = (
            total * (np.diag(fractions) - np.outer(fractions, fractions))[:-1, :-1]
        )

        lower = np.log([group.spacing for group in self.domain.groups])[np.nonzero(self.length_mask)[1]]
        half_width = (np.log(0.5) - lower) / 2
        offsets = self.parameters[length_indices] - lower - half_width
        excesses = np.array([offsets - half_width, -offsets - half_width])
        slopes = 0.5 + 0.5 * np.tanh(excesses / 2)
        penalty += _LENGTH_PRIOR_SLOPE * (np.logaddexp(0, excesses) - np.logaddexp(0, -half_width)).sum()
        penalty += 0.5 * _LENGTH_PRIOR_PRECISION * offsets @ offsets
        gradient[length_indices] = _LENGTH_PRIOR_SLOPE * (slopes[0] - slopes[1]) + _LENGTH_PRIOR_PRECISION * offsets
        curvatures = _LENGTH_PRIOR_SLOPE * (slopes * (1 - slopes)).sum(axis=0) + _LENGTH_PRIOR_PRECISION
        hessian[length_indices, length_indices] = curvatures

        root = np.sqrt(1 + self.parameters[:2] @ self.parameters[:2])  # exponential tails in the log axis ratio
        hessian[:2, :2] = _ANISOTROPY_PRIOR_SLOPE / root * np.eye(2)
        gradient[:2] = _ANISOTROPY_PRIOR_SLOPE / root * self.parameters[:2]
        return float(penalty + _ANISOTROPY_PRIOR_SLOPE * (root - 1)), gradient, hessian

    def build_quadratic_model(self, directions: Floats | None = None) -> QuadraticModel:
        """Return the engine's form, in projected coordinates, with derivatives along the rows of `directions`."""
        domain, component_count = self.domain, len(self.specs)
        steps = np.zeros((1, len(self.parameters)))
        parameters = self.parameters + 1j * _COMPLEX_STEP * (
            steps if directions is None else np.vstack([steps, directions])
        )
        components = parameters[:, 2:].reshape(len(parameters), component_count, 1 + len(domain.groups))
        odds = np.exp(components[..., 0])
        nuggets = 1 / (1 + odds.sum(axis=1))
        ratios = np.array([spec.length_ratio for spec in self.specs])[:, None]
        group_coefficients = np.exp(-2 * components[..., 1:]) * (ratios**2 * self.length_mask)

        factors = self._compute_anisotropy_factors(parameters[:, 0], parameters[:, 1])
        pairs = {(axis, axis): index for index, group in enumerate(domain.groups) for axis in group.axes}
        pairs |= {pair: 0 for pair in factors if pair not in pairs}
        coefficients = np.empty((len(parameters), component_count, len(pairs) + 1), complex)
        for index, (pair, group) in enumerate(pairs.items()):
            coefficients[..., index] = group_coefficients[..., group] * np.reshape(factors.get(pair, 1.0), (-1, 1))
        coefficients[..., -1] = odds * nuggets[:, None]
        return QuadraticModel(
            np.array([spec.family for spec in self.specs], float),
            np.array([spec.shape for spec in self.specs], float),
            np.array(list(pairs), float).reshape(-1, 2),
            coefficients[0].real,
            float(nuggets[0].real) + _MIN_NUGGET_FRACTION,
            coefficients[1:].imag / _COMPLEX_STEP,
            nuggets[1:].imag / _COMPLEX_STEP,
        )

    def _compute_anisotropy_factors(self, a: np.ndarray, b: np.ndarray) -> dict[tuple[int, int], np.ndarray]:
        """Return the multiplier of each product of lags that the anisotropy affects."""
        if not (self.is_anisotropic and self.domain.plane):
            return {}
        east, north = self.domain.plane
        if self.domain.is_global:
            return {(north, north): np.exp(-2 * a)}
        norm = np.sqrt(a * a + b * b + 1e-20)
        cosh, sinhc = np.cosh(norm), np.sinh(norm) / norm
        factors = {(axis, axis): np.exp(-norm) for axis in self.domain.groups[0].axes}
        return factors | {
            (east, east): cosh + a * sinhc,
            (north, north): cosh - a * sinhc,
            (east, north): 2 * b * sinhc,
        }

    def build_model(self) -> CovarianceModel:
        """Return the model with scalar sills and ranges. Independence is one component of zero sill."""
        domain, fractions = self.domain, self.variance_fractions
        anisotropy, elongation, (a, b) = None, 1.0, self.parameters[:2]
        if self.is_anisotropic and domain.is_global:
            anisotropy = Anisotropy(float(np.exp(a)), 90.0, domain.centre)
        elif self.is_anisotropic:
            norm, azimuth = np.hypot(a, b), -np.degrees(np.arctan2(b, a)) / 2 % 180
            anisotropy, elongation = Anisotropy(float(np.exp(-norm)), float(azimuth), domain.centre), np.exp(norm / 2)
        plane = None if domain.metric.sphere else domain.plane
        extents = np.array([group.extent * (elongation if i == 0 else 1) for i, group in enumerate(domain.groups)])
        components = []
        for spec, parameters, sill in zip(self.specs, self.component_parameters, fractions[:-1], strict=True):
            ranges = np.exp(parameters[1:]) * extents / spec.length_ratio
            reference, scale = ranges[spec.groups[0]], np.array(domain.metric.scale, float)
            for index, group in enumerate(domain.groups):
                scale[list(group.axes)] *= reference / ranges[index] if index in spec.groups else 0.0
            metric, component_anisotropy = Metric(scale, domain.metric.sphere), anisotropy if 0 in spec.groups else None
            components.append(
                Component(
                    spec.family, spec.shape, np.array(sill), np.array(reference), metric, component_anisotropy, plane
                )
            )
        if not components:
            spacing = domain.groups[0].extent * domain.groups[0].spacing if domain.groups else 1.0
            components.append(Component(EXPONENTIAL, 0.0, np.array(0.0), np.array(spacing), domain.metric, None, plane))
        return CovarianceModel(tuple(components), np.array(fractions[-1] + _MIN_NUGGET_FRACTION))
