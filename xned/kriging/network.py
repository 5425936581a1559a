"""The gaps of a station network, from each station's own level, its neighbors, and its record on either side."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from xned.engine.metric import convert_to_cartesian
from xned.engine.table import Table
from xned.fits.distribution import Distribution, LocationScale, StudentErrors
from xned.fits.wrapper import EstimatorWrapper
from xned.kriging.climatology import NORMAL_DIM, ClimatologyEstimator, Grouping
from xned.kriging.estimator import build_kriging_estimator
from xned.kriging.options import KrigingOptions
from xned.kriging.season import build_with_season
from xned.kriging.station_regression import regress_on_neighbors
from xned.labelled.aliases import ChunksLike
from xned.labelled.observations import Observations, collect_dims
from xned.labelled.targets import Targets, build_observation_targets
from xned.labelled.times import holds_times
from xned.labelled.units import Unit

_MIN_STATION_COUNT, _MIN_TIME_COUNT = 3, 24  # a smaller panel is kriged in place and time
_MIN_YEAR_COUNT = 3  # for a normal of each calendar month
_SERIES_OPTIONS = KrigingOptions(neighbor_count=8)  # along a line, the nearest values screen the others


class Network(NamedTuple):
    """The same values as a map at each time, and as a series at each station."""

    maps: Observations
    series: Observations


def split_network(observations: Observations) -> Network | None:
    """Return the network, if one predictor is a time and the others are the fixed sites of stations."""
    space, sizes, columns = observations.space, observations.data.sizes, observations.table.coordinates
    if len(observations.sample_dims) != 2 or space.unwrapped is not space or len(space.axes) < 2:
        return None
    for index in space.time_indices or range(space.sphere, len(space.axes)):
        maps, place_columns = observations.select_axes([*space.axes[:index], *space.axes[index + 1 :]])
        series, _ = observations.select_axes([space.axes[index]])
        time_dims, station_dims = series.table.coordinates[0].dims, tuple(collect_dims(maps.table.coordinates))
        has_place = len(place_columns) >= 2 or (space.time_indices and len(columns) == 2 and not _is_axis(maps))
        if has_place and len(time_dims) == len(station_dims) == 1 and time_dims != station_dims:
            if sizes[station_dims[0]] < _MIN_STATION_COUNT or sizes[time_dims[0]] < _MIN_TIME_COUNT:
                return None
            table = maps.table._replace(covariates=observations.table.covariates)
            maps = replace(maps, covariates=observations.covariates, table=table, sample_dims=station_dims)
            return Network(maps, replace(series, sample_dims=time_dims))
    return None


def _is_axis(observations: Observations) -> bool:
    """Whether the only predictor is a dimension, as that of a section is."""
    return observations.space.names[0] in observations.data.dims


def _group_times(series: Observations) -> Grouping:
    (dim,), dates = series.sample_dims, series.data.coords.variables.get(series.space.names[0])
    if dates is not None and dates.dtype.kind != "m" and holds_times(dates) and dates.notnull().all():
        _, codes = np.unique(xr.DataArray(dates.to_base_variable()).dt.month, return_inverse=True)
        if np.ptp(series.table.coordinates[0].values) >= _MIN_YEAR_COUNT * 360 * 86400:
            return Grouping(dim, codes, "month")
    return Grouping(dim, np.zeros(series.data.sizes[dim], int), str(dim))


def _krige_series(series: Observations, values: xr.Variable, season: str | None) -> Distribution:
    table = Table(series.table.coordinates, values=(values.transpose(*series.data.dims),))
    estimator = build_with_season(
        season, build_kriging_estimator, replace(series, table=table, unit=Unit()), _SERIES_OPTIONS
    )
    return estimator.compute_distribution(
        build_observation_targets(estimator.observations), with_noise=True, chunks=None
    )


def _complete_normals(climatology: ClimatologyEstimator) -> tuple[xr.Variable, xr.Variable]:
    """Return a normal for every station and time, and its error variance where the station has none of its own."""
    kriged = climatology.normal_estimator.compute_held_out_distribution(None)
    offsets = climatology.normals - kriged.estimate
    count = offsets.count(NORMAL_DIM)
    normals = climatology.normals.fillna(kriged.estimate + offsets.sum(NORMAL_DIM) / count.clip(1))
    variance = (kriged.stderr**2).where(climatology.normals.isnull(), 0.0)
    return climatology.expand_normals(normals), climatology.expand_normals(variance)


class NetworkEstimator(EstimatorWrapper):
    """Predicts new observations at the stations and the times of in-memory data, and nowhere else."""

    def __init__(self, series: Observations, maps: Observations, options: KrigingOptions) -> None:
        self._series, self._grouping = series, _group_times(series)
        self._climatology = ClimatologyEstimator(self._grouping, build_kriging_estimator, maps, options)
        super().__init__(maps, self._climatology)

    def compute_distribution(self, targets: Targets, *, with_noise: bool, chunks: ChunksLike | None) -> Distribution:
        values, anomaly_estimator = self.observations.table.values[0], self._climatology.inner
        regional = anomaly_estimator.compute_held_out_distribution(None)
        scales = regional.stderr.where(regional.stderr > 0)
        corrections, errors = self._regress_stations(
            anomaly_estimator.observations.table.values[0], regional.estimate, scales
        )
        persistence = _krige_series(self._series, errors * self._compute_error_inflation(values), None)
        normals, normal_variance = _complete_normals(self._climatology)
        estimate = normals + regional.estimate + (scales * (corrections + persistence.estimate.fillna(0.0))).fillna(0.0)
        stderr = ((regional.stderr * persistence.stderr.fillna(1.0)) ** 2 + normal_variance) ** 0.5
        if (is_unfilled := estimate.isnull() & values.isnull()).any():  # as when no station reports
            alone = _krige_series(self._series, values.where(values.notnull(), estimate), "auto")
            estimate, stderr = alone.estimate.where(is_unfilled, estimate), alone.stderr.where(is_unfilled, stderr)
        return Distribution(estimate, stderr, stderr * np.nan, [LocationScale(estimate, stderr, StudentErrors())])

    def _regress_stations(self, *variables: xr.Variable) -> tuple[xr.Variable, xr.Variable]:
        """Apply `regress_on_neighbors` in the order of time."""
        maps, times = self.observations, self._series.table.coordinates[0]
        dims: list[Hashable] = [*maps.sample_dims, *times.dims]
        coordinates = convert_to_cartesian([column.values for column in maps.table.coordinates], maps.space.sphere)
        positions = np.transpose(coordinates) * self._climatology.get_smoother().metric.scale
        order = np.argsort(times.values, kind="stable")
        results = xr.apply_ufunc(
            regress_on_neighbors,
            *(variable.isel({dims[1]: order}) for variable in variables),
            kwargs={"positions": positions},
            input_core_dims=[dims] * 3,
            output_core_dims=[dims] * 2,
            vectorize=True,
        )
        corrections, errors = (result.isel({dims[1]: np.argsort(order)}) for result in results)
        return corrections, errors

    def _compute_error_inflation(self, values: xr.Variable) -> xr.Variable:
        """Return the factor that corrects for each value's share in its own normal; NaN if it is the only one."""
        dim, codes, _ = self._grouping
        counts = [values.isel({dim: codes == code}).count([dim]) for code in range(codes.max() + 1)]
        count = self._climatology.expand_normals(xr.Variable.concat(counts, NORMAL_DIM))
        return count / (count - 1).where(count > 1)
