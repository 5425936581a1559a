"""`transform="direction"`: an estimator of angles, built on one of their sines and cosines."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from math import tau

import xarray as xr

from xned.diagnostics.model import Dependence
from xned.errors import InputError
from xned.fits import summary
from xned.fits.distribution import Distribution, LocationScale
from xned.fits.estimator import (
    Estimator,
    EstimatorSettings,
    GridOptions,
    LabelledLengths,
    MaxDistance,
    Panel,
    Slope,
    SupportsGradient,
    SupportsGrid,
    SupportsRobustness,
)
from xned.fits.folds import Folds
from xned.labelled.aliases import ChunksLike, TargetsLike
from xned.labelled.directions import Directions, compute_tangential_stderr, read_directions
from xned.labelled.observations import Observations
from xned.labelled.targets import Targets

COMPONENT_DIM = "vector_component"


def _split_components(variable: xr.Variable) -> tuple[xr.Variable, xr.Variable]:
    """The sine's and the cosine's part of `variable`."""
    sine, cosine = (variable.isel({COMPONENT_DIM: index}, missing_dims="ignore") for index in range(2))
    return sine, cosine


def _compute_arc(directions: Directions, vector: xr.Variable, radius: xr.Variable) -> xr.Variable:
    """The half-width in angle that corresponds to a `radius` about each component of `vector`."""
    components = _split_components(vector)
    return directions.compute_radius(*components, compute_tangential_stderr(*components, *_split_components(radius)))


@dataclass(frozen=True, eq=False)
class _AngularErrors:
    directions: Directions
    components: LocationScale

    def compute_radius(self, confidence: float, tail: float) -> xr.Variable:
        center, scale, errors = self.components
        return _compute_arc(self.directions, center, scale * errors.compute_radius(confidence, tail))

    def compute_tail(self, radius: xr.Variable) -> xr.Variable:
        raise InputError("Directions have no order, so none lies above or below another. Use interval for an arc.")


class DirectionEstimator:
    """Fits both components of each direction's vector as slices, so that they share one window or model.

    The vectors are one radian long in the data's unit, so a small error has the same size in a component as in the
    angle, and a covariance model of the angles suits the components.
    """

    def __init__(self, observations: Observations, build_estimator: Callable[[Observations], Estimator]) -> None:
        self.observations, self._directions = observations, read_directions(observations.data)
        self.period = self._directions.period
        components = xr.Variable.concat([self._directions.sine, self._directions.cosine], COMPONENT_DIM)
        components = components * (self.period / tau)
        data = xr.DataArray(components, observations.data.coords, name=observations.data.name)
        table = observations.table._replace(values=(components,))
        self._inner = build_estimator(replace(observations, data=data, table=table))
        self.estimand = getattr(self._inner, "estimand", None)

    def get_settings(self) -> EstimatorSettings:
        return self._inner.get_settings()

    def get_dependence(self) -> Dependence:
        return self._inner.get_dependence()

    def get_repr_fields(self) -> dict[str, str]:
        fields = self._inner.get_repr_fields() | summary.describe_observations(self.observations)
        return fields | {"transform": "direction"}

    def explain_unsupported(self, member: str) -> str:
        return f"{member} needs an estimate that is linear in the values, which that of a direction is not."

    def read_targets(self, targets: TargetsLike | None, indexers: Mapping[str, object]) -> Targets:
        return self._drop_component(self._inner.read_targets(targets, indexers))

    def compute_mask(
        self, targets: Targets, max_distance: MaxDistance, chunks: ChunksLike | None
    ) -> xr.Variable | None:
        mask = self._inner.compute_mask(targets, max_distance, chunks)
        return None if mask is None else _split_components(mask)[0]

    def compute_scales(self) -> LabelledLengths:
        assert isinstance(self._inner, SupportsGrid)
        return self._inner.compute_scales()

    def build_grid(
        self, options: GridOptions, max_distance: MaxDistance, chunks: ChunksLike | None
    ) -> tuple[Targets, xr.Variable | None]:
        assert isinstance(self._inner, SupportsGrid)
        nodes, mask = self._inner.build_grid(options, max_distance, chunks)
        return self._drop_component(nodes), None if mask is None else _split_components(mask)[0]

    def compute_estimate(self, targets: Targets, chunks: ChunksLike | None = None) -> xr.Variable:
        return self._compute_angle(self._inner.compute_estimate(targets, chunks))

    def compute_distribution(self, targets: Targets, *, with_noise: bool, chunks: ChunksLike | None) -> Distribution:
        return self._convert_distribution(
            self._inner.compute_distribution(targets, with_noise=with_noise, chunks=chunks)
        )

    def compute_held_out_distribution(self, folds: Folds | None) -> Distribution:
        return self._convert_distribution(self._inner.compute_held_out_distribution(folds))

    def _convert_distribution(self, inner: Distribution) -> Distribution:
        estimate, components = self._compute_angle(inner.estimate), _split_components(inner.estimate)
        tangential_stderr = compute_tangential_stderr(*components, *_split_components(inner.stderr))

        def convert_candidate(candidate: LocationScale) -> LocationScale:
            offset = (
                self._compute_angle(candidate.center) - estimate + self.period / 2
            ) % self.period - self.period / 2
            return LocationScale(estimate + offset, xr.Variable((), 1.0), _AngularErrors(self._directions, candidate))

        return replace(
            inner,
            estimate=estimate,
            stderr=self._directions.compute_stderr(*components, tangential_stderr),
            n_eff=inner.n_eff.min(COMPONENT_DIM, skipna=False),
            candidates=[convert_candidate(candidate) for candidate in inner.candidates],
        )

    def compute_gradient(self, targets: Targets, chunks: ChunksLike | None) -> dict[str, Slope]:
        if not isinstance(self._inner, SupportsGradient):
            raise InputError(self._inner.explain_unsupported("gradient"))
        sine, cosine = _split_components(self._inner.compute_estimate(targets, chunks))
        squared_length = (sine**2 + cosine**2) * (tau / self.period)

        def convert_slope(slope: Slope) -> Slope:
            sine_slope, cosine_slope = _split_components(slope.values)
            turn = cosine * sine_slope - sine * cosine_slope
            divisor = squared_length.where(squared_length > 0)
            if slope.stderr is None:
                return slope._replace(values=turn / divisor)
            stderr = compute_tangential_stderr(sine, cosine, *_split_components(slope.stderr))
            return Slope(turn / divisor, slope.unit, stderr * xr.ufuncs.hypot(sine, cosine) / divisor)

        return {name: convert_slope(slope) for name, slope in self._inner.compute_gradient(targets, chunks).items()}

    def compute_robustness(self) -> xr.Variable:
        assert isinstance(self._inner, SupportsRobustness)
        return self._inner.compute_robustness().min(COMPONENT_DIM, skipna=False)

    def build_panels(self, slice_indices: Mapping[Hashable, int]) -> list[Panel]:
        return self._inner.build_panels({**slice_indices, COMPONENT_DIM: 0})

    def _compute_angle(self, vector: xr.Variable) -> xr.Variable:
        return self._directions.compute_angle(*_split_components(vector))

    def _drop_component(self, targets: Targets) -> Targets:
        return replace(targets, order=tuple(dim for dim in targets.order if dim != COMPONENT_DIM))
