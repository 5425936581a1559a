"""`CovarianceModel`: a nugget plus any number of stationary components, on bare floats."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from xned.covariance.anisotropy import Anisotropy, Plane, compute_scaling_matrix
from xned.engine.compiling import Floats, as_readonly_floats
from xned.engine.covariance import PackedCovariance, compute_correlations
from xned.engine.metric import Metric


@dataclass(frozen=True, eq=False)
class Component:
    """The covariance ``sill * correlation(|scaling_matrix @ lag| / range)``.

    A lag is a difference of the engine's coordinates, so on the sphere its length is the chord. `sill` and `range`
    have one value for each slice; the other fields hold for all slices.
    """

    family: int
    shape: float
    sill: Floats  # zero for independent observations, and NaN for a slice with too few
    range: Floats  # in the lengths of `metric`
    metric: Metric  # the component is constant along an axis whose scale is zero
    anisotropy: Anisotropy | None = None
    plane: Plane | None = None

    @property
    def scaling_matrix(self) -> Floats:
        return compute_scaling_matrix(self.metric, self.anisotropy, self.plane)

    def compute_covariance(self, distances: Floats) -> Floats:
        """At scaled `distances`, along a last axis that `sill` and `range` lack."""
        return self.sill[..., None] * compute_correlations(distances / self.range[..., None], self.family, self.shape)


@dataclass(frozen=True, eq=False)
class CovarianceModel:
    """The sum of `components`, plus the variance `nugget` that no two observations share."""

    components: tuple[Component, ...]
    nugget: Floats  # of the same shape as every sill and range

    def __add__(self, other: CovarianceModel) -> CovarianceModel:
        return CovarianceModel(self.components + other.components, self.nugget + other.nugget)

    @property
    def sill(self) -> Floats:
        return np.sum([component.sill for component in self.components], axis=0)

    @property
    def variance(self) -> Floats:
        """Of one observation."""
        return self.nugget + self.sill

    def compute_covariance(self, lags: Floats) -> Floats:
        """Between distinct observations at `lags` of shape (axes, pairs), as (*slices, pairs)."""
        terms = [c.compute_covariance(np.linalg.norm(c.scaling_matrix @ lags, axis=0)) for c in self.components]
        return np.sum(terms, axis=0)

    def compute_correlation_model(self) -> CovarianceModel:
        """The model scaled to a variance of one. A slice with no variance, or no model, becomes a pure nugget."""
        is_valid = np.all([(c.sill >= 0) & (c.range > 0) for c in self.components], axis=0)
        is_valid &= (self.sill > 0) & (self.nugget >= 0)
        variance = np.where(is_valid, self.variance, 1.0)
        components = tuple(
            replace(c, sill=np.where(is_valid, c.sill / variance, 0.0), range=np.where(is_valid, c.range, 1.0))
            for c in self.components
        )
        return CovarianceModel(components, np.where(is_valid, self.nugget / variance, 1.0))

    def scale_variance(self, factor: Floats) -> CovarianceModel:
        """The model with each slice's covariance multiplied by its `factor`."""
        components = tuple(replace(c, sill=c.sill * factor) for c in self.components)
        return CovarianceModel(components, self.nugget * factor)

    def map_slices(self, function: Callable[[Floats], Floats]) -> CovarianceModel:
        """Apply `function`, such as a selection or a reshape, to each array that varies with the slice."""
        components = tuple(replace(c, sill=function(c.sill), range=function(c.range)) for c in self.components)
        return CovarianceModel(components, function(self.nugget))

    def pack_parameters(self) -> PackedCovariance:
        """The only form that the engine accepts. The arrays must have the shape (slices, groups)."""
        return PackedCovariance(
            as_readonly_floats([component.family for component in self.components]),
            as_readonly_floats([component.shape for component in self.components]),
            as_readonly_floats([component.scaling_matrix for component in self.components]),
            as_readonly_floats([component.sill for component in self.components]),
            as_readonly_floats([component.range for component in self.components]),
            as_readonly_floats(self.nugget),
        )
