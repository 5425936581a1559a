"""`EstimatorWrapper`: the base of estimators that change the values of another, at the same sites and targets."""

from collections.abc import Hashable, Mapping
from typing import Any

import xarray as xr

from xned.diagnostics.model import Dependence
from xned.errors import InputError
from xned.fits import summary
from xned.fits.bound_methods import BoundRequest, ErrorBound, SupportsErrorBound
from xned.fits.distribution import Distribution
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
from xned.labelled.observations import Observations
from xned.labelled.targets import Targets


class EstimatorWrapper:
    """Delegates everything to `inner`. `observations` are the caller's, whereas those of `inner` may be derived."""

    def __init__(self, observations: Observations, inner: Estimator) -> None:
        self.observations, self.inner = observations, inner

    def __getattr__(self, name: str) -> Any:
        """Forward the members that only one kind of estimator has."""
        if name.startswith("_") or name == "inner":
            raise AttributeError(name)
        return getattr(self.inner, name)

    def get_settings(self) -> EstimatorSettings:
        return self.inner.get_settings()

    def get_dependence(self) -> Dependence:
        return self.inner.get_dependence()

    def get_repr_fields(self) -> dict[str, str]:
        return self.inner.get_repr_fields() | summary.describe_observations(self.observations)

    def explain_unsupported(self, member: str) -> str:
        return self.inner.explain_unsupported(member)

    def read_targets(self, targets: TargetsLike | None, indexers: Mapping[str, object]) -> Targets:
        return self.inner.read_targets(targets, indexers)

    def compute_mask(
        self, targets: Targets, max_distance: MaxDistance, chunks: ChunksLike | None
    ) -> xr.Variable | None:
        return self.inner.compute_mask(targets, max_distance, chunks)

    def compute_estimate(self, targets: Targets, chunks: ChunksLike | None = None) -> xr.Variable:
        return self.inner.compute_estimate(targets, chunks)

    def compute_distribution(self, targets: Targets, *, with_noise: bool, chunks: ChunksLike | None) -> Distribution:
        return self.inner.compute_distribution(targets, with_noise=with_noise, chunks=chunks)

    def compute_held_out_distribution(self, folds: Folds | None) -> Distribution:
        return self.inner.compute_held_out_distribution(folds)

    def build_panels(self, slice_indices: Mapping[Hashable, int]) -> list[Panel]:
        return self.inner.build_panels(slice_indices)

    def compute_scales(self) -> LabelledLengths:
        assert isinstance(self.inner, SupportsGrid)
        return self.inner.compute_scales()

    def build_grid(
        self, options: GridOptions, max_distance: MaxDistance, chunks: ChunksLike | None
    ) -> tuple[Targets, xr.Variable | None]:
        assert isinstance(self.inner, SupportsGrid)
        return self.inner.build_grid(options, max_distance, chunks)

    def compute_gradient(self, targets: Targets, chunks: ChunksLike | None) -> dict[str, Slope]:
        if not isinstance(self.inner, SupportsGradient):
            raise InputError(self.explain_unsupported("gradient"))
        return self.inner.compute_gradient(targets, chunks)

    def compute_error_bound(
        self, targets: Targets, request: BoundRequest, chunks: ChunksLike | None
    ) -> tuple[ErrorBound[xr.Variable], bool]:
        if not isinstance(self.inner, SupportsErrorBound):
            raise InputError(self.explain_unsupported("bernstein"))
        return self.inner.compute_error_bound(targets, request, chunks)

    def compute_robustness(self) -> xr.Variable:
        assert isinstance(self.inner, SupportsRobustness)
        return self.inner.compute_robustness()
