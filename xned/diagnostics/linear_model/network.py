"""One trend for a network whose stations have their own levels, come and go, and share errors.

Least squares with an effect for each station and for each time bin reduces the network to one regional series. Errors
that stations share, at any distance, are then part of that series, whose dependence is modelled like any other's.
"""

from typing import NamedTuple

import numpy as np

from xned.diagnostics.linear_model.averaging import MIN_DEGREES_OF_FREEDOM, RANK_TOLERANCE, Inference
from xned.diagnostics.linear_model.ranks import fit_theil_sen
from xned.diagnostics.linear_model.season import Season, assign_seasons, remove_season, resolve_period
from xned.diagnostics.linear_model.series import BIN_COUNT, fit_bins
from xned.engine.compiling import Floats, Integers
from xned.engine.linear.aggregation import aggregate_rows
from xned.engine.table import Table, group_equal_arrays

_MAX_SEASON_INFLATION = 10.0  # a station whose record confounds the cycle with a trend more than this is omitted
_UNDETERMINED = Inference(*np.full((len(Inference._fields), 1), np.nan))


class Network(NamedTuple):
    """Valid rows, ordered by station and then by time."""

    stations: Integers
    times: Floats
    weights: Floats
    columns: Floats  # (covariates + 2, rows): the covariates, the times and the values

    def select_rows(self, rows: np.ndarray) -> Network:
        return Network(self.stations[rows], self.times[rows], self.weights[rows], self.columns[:, rows])


def extract_network(table: Table, index: tuple[int, ...]) -> Network:
    """Return one slice and group of `table`, whose folds are the stations."""
    columns = table.folds[0], *(table.weights or (np.ones(1),)), *table.covariates, *table.coordinates, *table.values
    rows = np.array([np.broadcast_to(column, table.shape)[index] for column in columns], float)
    rows = rows[:, np.isfinite(rows).all(axis=0) & (rows[1] > 0)]
    rows = rows[:, np.lexsort((rows[-2], rows[0]))]
    return Network(np.unique(rows[0], return_inverse=True)[1], rows[-2].copy(), rows[1], rows[2:])


def _remove_station_seasons(network: Network, period: float) -> tuple[Network, float]:
    """Remove each station's own cycle, in place. Also return the fraction of the degrees of freedom that this uses."""
    station_rows = np.split(np.arange(len(network.times)), np.flatnonzero(np.diff(network.stations)) + 1)
    indices = np.delete(np.arange(len(network.columns)), -2)[:, None]
    is_retained, term_count = np.zeros(len(network.times), bool), 0.0
    for stations in group_equal_arrays(network.times[rows] for rows in station_rows):
        rows = np.array([station_rows[station] for station in stations])
        columns = network.columns[indices, rows[:, None]]
        counts, inflation = remove_season(network.times[rows[0]], columns, np.ones(rows.shape, bool), period)
        network.columns[indices, rows[:, None]] = columns
        is_retained[rows[inflation <= _MAX_SEASON_INFLATION]] = True
        term_count += counts[inflation <= _MAX_SEASON_INFLATION].sum()
    return network.select_rows(is_retained), term_count / max(is_retained.sum(), 1)


def _fit_regional_series(network: Network, is_ordinary: bool, spent_fraction: float) -> Inference:
    stations, times, weights, columns = network
    distinct_times, time_indices = np.unique(times, return_inverse=True)
    if len(distinct_times) < MIN_DEGREES_OF_FREEDOM + 2 or not columns[-1].any():
        return _UNDETERMINED
    ones = np.ones((1, len(distinct_times)))
    bins = aggregate_rows(distinct_times, ones[None], ones, BIN_COUNT)
    shape = stations[-1] + 1, len(bins.weights)
    cells = stations * shape[1] + np.repeat(np.arange(shape[1]), bins.weights[:, 0].astype(int))[time_indices]
    station_weights = np.maximum(np.bincount(stations, weights), np.finfo(float).tiny)
    columns = columns - np.array([np.bincount(stations, weights * c) / station_weights for c in columns])[:, stations]
    sums = np.array([np.bincount(cells, weights * c, np.prod(shape)) for c in (1, *columns)]).reshape(-1, *shape)
    cell_weights, sums = sums[0], sums[1:]

    bin_weights, shares = cell_weights.sum(axis=0), cell_weights / station_weights[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(np.diag(bin_weights) - cell_weights.T @ shares)
    is_linked = eigenvalues > RANK_TOLERANCE * bin_weights.max()
    inverse = eigenvectors[:, is_linked] / eigenvalues[is_linked] @ eigenvectors[:, is_linked].T
    effects = sums.sum(axis=1) @ inverse
    # Periods that no station links have unrelated levels. The constant is among these regressors.
    series = np.vstack(
        [eigenvectors[:, ~is_linked].T, effects / [*[[1.0]] * (len(effects) - 2), [np.ptp(times)], [1.0]]]
    )
    coefficients = np.linalg.lstsq(series[:-1].T, series[-1])[0]
    residuals = series[-1] - coefficients @ series[:-1]
    combination = np.r_[-coefficients[1 - len(effects) : -1], -coefficients[-1] / np.ptp(times), 1.0]
    cell_sums, effect = np.tensordot(combination, sums, 1), combination @ effects
    cell_sums -= cell_weights * (effect - (shares @ effect)[:, None])  # what neither kind of effect explains

    station_count, is_occupied = cell_weights.any(axis=1).sum(), cell_weights > 0
    cell_count = max(is_occupied.sum() - station_count - is_linked.sum(), 1)
    station_variances = (cell_sums[is_occupied] ** 2 / cell_weights[is_occupied]).sum() / cell_count / bin_weights
    shared_variance = max(np.mean(np.diff(residuals) ** 2) / 2 - station_variances.mean(), 0.0)
    nugget_factors = np.maximum(shared_variance + station_variances, np.finfo(float).tiny ** 0.25)
    precisions = bin_weights if is_ordinary else nugget_factors.min() / nugget_factors
    bins = bins._replace(weights=precisions[:, None], nugget_factors=nugget_factors[:, None], means=series[..., None])
    contrast = np.eye(len(series))[-1:, :, None] / np.ptp(times)
    options = is_ordinary, np.array([len(distinct_times)]), spent_fraction
    estimate, variance, degrees_of_freedom, factor = (array[0] for array in fit_bins(bins, contrast, *options))
    if not np.isfinite(factor * variance).all():
        return _UNDETERMINED

    # Drifts of single stations look like signal in the regional series. They show in the scatter between stations.
    form = np.linalg.pinv((series[:-1] * np.sqrt(precisions)).T)[-1] * np.sqrt(precisions) / np.ptp(times)
    cluster_variance = ((cell_sums @ (inverse @ form)) ** 2).sum() * station_count / max(station_count - 1, 1)
    if station_count > 1 and cluster_variance > variance[0]:
        variance, degrees_of_freedom = np.array([cluster_variance]), np.minimum(degrees_of_freedom, station_count - 1)
    squares = (weights * (combination @ columns) ** 2).sum() / max(len(times) * (1 - spent_fraction) - station_count, 1)
    inflation = variance * (weights @ columns[-2] ** 2) / (squares or np.nan)
    return Inference(estimate, variance, degrees_of_freedom, inflation, np.array([len(times)]))


def _subtract_first_rows(network: Network) -> Network:
    """Make each station's constant columns exactly zero."""
    first_rows = np.searchsorted(network.stations, network.stations)
    return network._replace(columns=network.columns - network.columns[:, first_rows])


def fit_network(network: Network, season: Season | None) -> Floats:
    """Return the fields of `Inference` for the common slope, by generalized least squares."""
    network, spent_fraction = _subtract_first_rows(network), 0.0
    if period := resolve_period(season, network.times):
        network, spent_fraction = _remove_station_seasons(network, period)
    return np.array(_fit_regional_series(network, False, spent_fraction))


def fit_network_theil_sen(network: Network, season: Season | None, confidence: float) -> Floats:
    """Return the outputs of `fit_theil_sen`, from the pairs within each station and phase."""
    strata, times = network.stations.astype(float), network.times
    if period := resolve_period(season, times):
        phases = assign_seasons(times, period)
        strata = strata * (phases.max() + 1) + phases
    spent_fraction = (len(np.unique(strata)) - network.stations[-1] - 1) / len(times)

    def fit_ranks(ranks: Floats) -> Inference:
        ranked = network._replace(columns=np.vstack([times, ranks]), weights=np.ones(len(times)))
        return _fit_regional_series(ranked, True, spent_fraction)

    return fit_theil_sen(times, strata, network.columns[-1:], confidence, fit_ranks)
