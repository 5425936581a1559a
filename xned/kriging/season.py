"""`season=`: harmonics of a cycle as further covariates of the mean."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import tau
from typing import NamedTuple

import numpy as np
import xarray as xr

from xned.chunked.aliases import MaybeDelayed
from xned.chunked.reduce import compute_together
from xned.diagnostics.likelihood_fit import fit_structure
from xned.diagnostics.model import Dependence
from xned.engine.compiling import Floats
from xned.engine.local.smoother import Smoother
from xned.engine.table import Table
from xned.errors import InputError
from xned.fits.distribution import Distribution
from xned.fits.estimator import CoordinateEstimator, Estimator, GridOptions, MaxDistance
from xned.fits.wrapper import EstimatorWrapper
from xned.kriging.options import KrigingOptions
from xned.kriging.pipeline import EstimatorBuilder
from xned.labelled.aliases import ChunksLike, TargetsLike
from xned.labelled.axes import Axis, Sphere, Time
from xned.labelled.lengths import read_length
from xned.labelled.observations import Observations
from xned.labelled.periods import Periodic, get_component_period
from xned.labelled.sample import Sample
from xned.labelled.targets import Targets
from xned.labelled.units import Unit

_DAY = 86400.0
_HARMONIC_COUNT = 4  # the covariance model follows any finer structure of a cycle
_STATED_HARMONIC_COUNT = 2  # under a stated model, for which nothing is computed to select them
_MIN_CYCLE_COUNT = 1.5  # in the record, for a cycle to be told from a slow fluctuation
_MIN_ROWS_PER_HARMONIC = 8
_MIN_RESIDUAL_POWER = 0.05  # of a harmonic beside the lower ones: 0.5 if all phases are sampled, and 0 for an alias
_MIN_WALD_STATISTIC = 12.0  # of two coefficients: a test at the 0.25% level
_TERM_COUNT = 1500
_MAX_TIME_COUNT = 100_000  # that are examined for aliases


class Cycle(NamedTuple):
    column_index: int  # of the coordinate
    period: float
    name: str


class Harmonic(NamedTuple):
    cycle: Cycle
    order: int


def read_cycles(observations: Observations, season: object) -> tuple[list[Cycle], bool]:
    """Validate the option `season`. Return the cycles to consider, and whether the caller stated them."""
    space = observations.space
    if season is None:
        return [], False
    if isinstance(season, str) and season.lower() == "auto":
        axes = [space.axes[index] for index in space.time_indices]
        cycles = []
        for axis in axes[:1]:
            dates = observations.data.coords.variables.get(axis.names[0])
            is_date = dates is not None and dates.dtype.kind == "O" and not dates.chunks
            year = _DAY * ((get_component_period("dayofyear", dates) if is_date else None) or 365.2425)  # type: ignore[arg-type]
            index = space.column_names.index(axis.names[0])
            cycles += [Cycle(index, year, "annual"), Cycle(index, _DAY, "daily")]
        return cycles, False
    length = read_length(season, "season")
    axes = [a for a in space.axes if not isinstance(a, Sphere | Periodic) and a.convert_length(length)]
    axes = [axis for axis in axes if isinstance(axis, Time)] or axes
    if len(axes) != 1:
        raise InputError(
            f"season={season!r} applies to {len(axes)} of the predictors {space.names}; expected one. Give a period in "
            "the unit of the time predictor, such as '1 year', or None."
        )
    return [Cycle(space.column_names.index(axes[0].names[0]), axes[0].convert_length(length) or 0.0, str(season))], True


def _append_harmonics(table: Table, harmonics: Sequence[Harmonic]) -> Table:
    angles = [table.coordinates[cycle.column_index] * (tau * order / cycle.period) for cycle, order in harmonics]
    columns = [function(angle) for angle in angles for function in (xr.ufuncs.cos, xr.ufuncs.sin)]
    return table._replace(covariates=(*table.covariates, *columns))


def _add_covariates(observations: Observations, harmonics: Sequence[Harmonic]) -> Observations:
    axes = [Axis(("season",), ({},), Unit()) for _ in range(2 * len(harmonics))]
    table = _append_harmonics(observations.table, harmonics)
    return replace(observations, covariates=(*observations.covariates, *axes), table=table)


def _find_resolved_harmonics(times: Floats, cycle: Cycle) -> list[Harmonic]:
    """Return the leading harmonics that the distinct `times` can tell from each other and from a constant."""
    times = times[:: len(times) // _MAX_TIME_COUNT + 1]
    count = min(_HARMONIC_COUNT, len(times) // _MIN_ROWS_PER_HARMONIC)
    if not count:
        return []
    waves = np.exp(1j * tau / cycle.period * np.outer(times, np.arange(1, count + 1))).view(float)
    powers = np.diag(np.linalg.qr(waves - waves.mean(axis=0), "r")) ** 2 / len(times)
    is_resolved = np.logical_and.accumulate(powers.reshape(-1, 2).min(axis=1) > _MIN_RESIDUAL_POWER)
    return [Harmonic(cycle, order + 1) for order in range(is_resolved.sum())]


def _compute_wald_statistics(observations: Observations, harmonics: Sequence[Harmonic]) -> Floats:
    """Test each harmonic by generalized least squares, since correlated errors can resemble a cycle."""
    result = fit_structure(
        _add_covariates(observations, harmonics), None, False, max_structure_count=1, term_count=_TERM_COUNT
    )
    if not result.replicates:  # the harmonics reproduce the values
        return np.full(len(harmonics), np.inf)
    estimates = replace(result, table=result.table.map_columns(lambda column: column[:8, :8])).estimates
    first_indices = 1 + len(observations.covariates) + 2 * np.arange(len(harmonics))
    statistics = []
    for pair in (slice(index, index + 2) for index in first_indices):
        coefficients = estimates.coefficients[..., pair]
        precisions = np.linalg.pinv(np.nan_to_num(estimates.coefficient_covariance[..., pair, pair]))
        statistics.append(np.nan_to_num(np.vecdot(coefficients, np.matvec(precisions, coefficients))).mean())
    return np.array(statistics)


def select_harmonics(observations: Observations, season: object, dependence: object) -> list[Harmonic]:
    """Return the harmonics that the data show. Nothing is computed for a model that the caller stated."""
    cycles, is_stated = read_cycles(observations, season)
    if not cycles or (isinstance(dependence, Dependence) and not dependence.is_estimated):
        orders = range(1, _STATED_HARMONIC_COUNT + 1)
        return [Harmonic(cycle, order) for cycle in cycles for order in orders if is_stated]
    (times,) = compute_together(observations.table.coordinates[cycles[0].column_index].data)
    times = np.unique(times[~np.isnan(times)])
    cycles = [
        cycle for cycle in cycles if times.size and (is_stated or np.ptp(times) >= _MIN_CYCLE_COUNT * cycle.period)
    ]
    candidates = [harmonic for cycle in cycles for harmonic in _find_resolved_harmonics(times, cycle)]
    statistics = _compute_wald_statistics(observations, candidates) if candidates else np.empty(0)
    selected = []
    for cycle in cycles:
        orders_shown = [
            h.order for h, s in zip(candidates, statistics, strict=True) if h.cycle == cycle and s > _MIN_WALD_STATISTIC
        ]
        selected += [Harmonic(cycle, order + 1) for order in range(max(orders_shown, default=int(is_stated)))]
    return selected


class _SiteGeometry(CoordinateEstimator):
    """Targets and masks without the harmonics, which the caller does not supply."""

    def __init__(self, observations: Observations, inner: Estimator) -> None:
        super().__init__(Sample.from_observations(observations))
        self._inner = inner

    def get_smoother(self) -> MaybeDelayed[Smoother]:
        return self._inner.get_smoother()  # type: ignore[attr-defined]


class SeasonEstimator(EstimatorWrapper):
    def __init__(self, observations: Observations, inner: Estimator, harmonics: Sequence[Harmonic]) -> None:
        super().__init__(observations, inner)
        self._harmonics, self._geometry = harmonics, _SiteGeometry(observations, inner)

    def get_repr_fields(self) -> dict[str, str]:
        orders = {cycle.name: order for cycle, order in self._harmonics}
        cycles = [f"{name} ({order} harmonic{'s' * (order > 1)})" for name, order in orders.items()]
        return super().get_repr_fields() | {"season": ", ".join(cycles)}

    def read_targets(self, targets: TargetsLike | None, indexers: Mapping[str, object]) -> Targets:
        return self._geometry.read_targets(targets, indexers)

    def compute_mask(
        self, targets: Targets, max_distance: MaxDistance, chunks: ChunksLike | None
    ) -> xr.Variable | None:
        return self._geometry.compute_mask(targets, max_distance, chunks)

    def build_grid(
        self, options: GridOptions, max_distance: MaxDistance, chunks: ChunksLike | None
    ) -> tuple[Targets, xr.Variable | None]:
        return self._geometry.build_grid(options, max_distance, chunks)

    def compute_estimate(self, targets: Targets, chunks: ChunksLike | None = None) -> xr.Variable:
        return self.inner.compute_estimate(self._extend_targets(targets), chunks)

    def compute_distribution(self, targets: Targets, *, with_noise: bool, chunks: ChunksLike | None) -> Distribution:
        return self.inner.compute_distribution(self._extend_targets(targets), with_noise=with_noise, chunks=chunks)

    def _extend_targets(self, targets: Targets) -> Targets:
        return replace(targets, table=_append_harmonics(targets.table, self._harmonics))


def build_with_season(
    season: object, build_field: EstimatorBuilder, observations: Observations, options: KrigingOptions
) -> Estimator:
    if not (harmonics := select_harmonics(observations, season, options.dependence)):
        return build_field(observations, options)
    return SeasonEstimator(observations, build_field(_add_covariates(observations, harmonics), options), harmonics)
