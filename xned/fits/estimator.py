"""The protocols through which `Fit` uses any kind of estimator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

import xarray as xr

from xned.chunked.aliases import MaybeDelayed
from xned.diagnostics.model import Dependence
from xned.engine.local.smoother import Smoother
from xned.fits import masking
from xned.fits.distribution import Distribution
from xned.fits.folds import Folds
from xned.labelled.aliases import Axes, ChunksLike, LengthsLike, TargetsLike
from xned.labelled.observations import Observations
from xned.labelled.sample import Sample
from xned.labelled.targets import Targets, read_targets
from xned.labelled.units import Unit

type LabelledLengths = xr.DataArray | dict[Any, xr.DataArray]
type MaxDistance = LengthsLike | bool | None
type Panel = Callable[[Axes], None]


class EstimatorSettings(NamedTuple):
    """What was given or chosen when the estimator was built."""

    bandwidth: LabelledLengths | None
    neighbors: int | None
    scores: xr.DataArray | None
    estimand: str | None = None  # "field" or "trend", where the estimator distinguishes them


class GridOptions(NamedTuple):
    """The arguments of `Fit.grid` that place its nodes."""

    spacing: LengthsLike | None
    shape: object
    region: object
    fixed: Mapping[str, object]


class Slope(NamedTuple):
    values: xr.Variable
    unit: Unit
    stderr: xr.Variable | None = None


class Estimator(Protocol):
    """Results are bare floats on the batch dimensions and the targets'; `Fit` validates, masks and labels."""

    @property
    def observations(self) -> Observations: ...

    def get_settings(self) -> EstimatorSettings: ...

    def get_dependence(self) -> Dependence: ...

    def get_repr_fields(self) -> dict[str, str]:
        """Only what construction computed, so that the repr does not depend on earlier calls."""

    def explain_unsupported(self, member: str) -> str:
        """Why a `member` of `Fit` is not available, and what to use instead."""

    def read_targets(self, targets: TargetsLike | None, indexers: Mapping[str, object]) -> Targets: ...

    def compute_mask(
        self, targets: Targets, max_distance: MaxDistance, chunks: ChunksLike | None
    ) -> xr.Variable | None:
        """Which targets get a result; None if all do."""

    def compute_estimate(self, targets: Targets, chunks: ChunksLike | None = None) -> xr.Variable: ...

    def compute_distribution(self, targets: Targets, *, with_noise: bool, chunks: ChunksLike | None) -> Distribution:
        """Of the estimand at the targets or, `with_noise`, of a new observation there."""

    def compute_held_out_distribution(self, folds: Folds | None) -> Distribution:
        """Of each observation, given those outside its fold or, if `folds` is None, at other sites."""

    def build_panels(self, slice_indices: Mapping[Hashable, int]) -> list[Panel]:
        """The diagnostics that `Fit.plot` draws after the estimate."""


@runtime_checkable
class SupportsGrid(Protocol):
    def compute_scales(self) -> LabelledLengths: ...

    def build_grid(
        self, options: GridOptions, max_distance: MaxDistance, chunks: ChunksLike | None
    ) -> tuple[Targets, xr.Variable | None]:
        """The nodes, and which of them get a result."""


@runtime_checkable
class SupportsGradient(Protocol):
    def compute_gradient(self, targets: Targets, chunks: ChunksLike | None) -> dict[str, Slope]:
        """The slope along each predictor and covariate, by name."""


@runtime_checkable
class SupportsRobustness(Protocol):
    def compute_robustness(self) -> xr.Variable:
        """The weight that each observation keeps in the fit at its own site."""


@runtime_checkable
class HasPeriod(Protocol):
    period: float  # after which the values repeat


def compute_errors(estimator: Estimator, estimate: xr.Variable) -> xr.Variable:
    """`estimate` at the observations less their values; for angles, the shorter way round."""
    errors = estimate - estimator.observations.table.values[0]
    if isinstance(estimator, HasPeriod):
        return (errors + estimator.period / 2) % estimator.period - estimator.period / 2
    return errors


class CoordinateEstimator(ABC):
    """Targets, masks and grids for an estimator whose predictors are coordinates."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample

    @property
    def observations(self) -> Observations:
        return self.sample.observations

    @abstractmethod
    def get_smoother(self) -> MaybeDelayed[Smoother]:
        """The window that says how far an estimate is supported."""

    def read_targets(self, targets: TargetsLike | None, indexers: Mapping[str, object]) -> Targets:
        return read_targets(self.observations, targets, indexers)

    def compute_mask(
        self, targets: Targets, max_distance: MaxDistance, chunks: ChunksLike | None
    ) -> xr.Variable | None:
        return masking.compute_support_mask(self.sample, self.get_smoother(), targets, max_distance, chunks)

    def build_grid(
        self, options: GridOptions, max_distance: MaxDistance, chunks: ChunksLike | None
    ) -> tuple[Targets, xr.Variable | None]:
        spacing, shape, region, fixed = options
        return masking.build_masked_grid(
            self.sample, self.get_smoother(), spacing, shape, region, max_distance, chunks, fixed
        )
