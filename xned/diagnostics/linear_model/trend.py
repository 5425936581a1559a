"""`estimate_trend`: the slope along one axis, for each series or for a network."""

import functools
import re
from collections.abc import Callable
from dataclasses import replace
from math import prod

import numpy as np
import pandas as pd
import xarray as xr

from xned.diagnostics.linear_model import ranks
from xned.diagnostics.linear_model.averaging import Inference
from xned.diagnostics.linear_model.inference import FIELD_COUNT, compute_statistics, evaluate_slices, label_statistics
from xned.diagnostics.linear_model.network import Network, extract_network, fit_network, fit_network_theil_sen
from xned.diagnostics.linear_model.season import Season
from xned.diagnostics.linear_model.series import LeastSquares, SeriesBlock, fit_series, map_series
from xned.diagnostics.linear_model.series_models import MODEL_DESCRIPTION
from xned.engine.compiling import Floats
from xned.engine.table import Table
from xned.engine.threads import run_jobs
from xned.errors import InputError
from xned.labelled.aliases import DimsLike, LengthLike, VariableLike, VariablesLike
from xned.labelled.areas import apply_area_weights
from xned.labelled.axes import Axis, Time
from xned.labelled.directions import check_not_direction
from xned.labelled.geographic import find_lon_lat_pair
from xned.labelled.groups import with_grouped_statistics
from xned.labelled.lengths import Length, read_length
from xned.labelled.lookup import find_variable, read_dimensions
from xned.labelled.numbers import read_choice_option, read_probability_option
from xned.labelled.observations import Observations, read_observations
from xned.labelled.settings import with_default_settings
from xned.labelled.units import Unit

_YEAR = Unit("year")
_DAYS_PER_YEAR = 365.25  # as pint defines it
_CALENDAR_DAYS = {"360_day": 360, "noleap": 365, "all_leap": 366}
_DECADE = re.compile("decades?", re.IGNORECASE)  # pint reads it as a factor of ten


@with_default_settings
@with_grouped_statistics
def estimate_trend(
    data: xr.DataArray,
    on: VariableLike,
    *,
    per: LengthLike | None = None,
    season: LengthLike | None = "auto",
    method: str = "gls",
    pool: DimsLike | xr.DataArray | None = None,
    linear: VariablesLike | None = None,
    confidence: float = 0.95,
    group_by: VariableLike | None = None,
    dim: DimsLike | None = None,
) -> xr.Dataset:
    """Estimate the linear trend along one axis, with limits and a p-value that allow for dependent errors.

    Parameters
    ----------
    on : str or DataArray
        The axis, usually time. It may be uneven and unsorted. Every dimension that it does not span is kept, and each
        series has its own gaps and its own dependence.
    per : str or length, optional
        The slope's denominator, such as "decade", "year" or "100 m". By default, a day or the unit of `on`.
    season : "auto", length or None
        The period of a cycle to allow for. "auto" is a year, if `on` holds dates finer than yearly that span one.
    method : {"gls", "theil-sen"}
        Generalized least squares, averaged over covariance models; or the median slope of all pairs, which resists
        outliers, with the Mann-Kendall test corrected for dependence and ties. With a season, pairs share a phase.
    pool : str, list of str or DataArray, optional
        The dimensions or the label of stations that share one slope. Each keeps its own level and cycle, and their
        errors may be correlated. With "gls", the cells of a lon/lat grid are weighted by area.
    linear : str, DataArray, or a list of them, optional
        Covariates to allow for, such as a climate index. Only for "gls".
    confidence : float
        The confidence level of the limits.
    group_by, dim
        As for `regress`.

    Returns
    -------
    Dataset
        ``slope``, ``stderr``, ``lower``, ``upper``, the two-sided ``pvalue`` of no trend, and ``n_eff``: the number of
        independent observations that would give this error. All are NaN for a series that is constant, or has fewer
        than five values.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xned
    >>> time = xr.date_range("1980", periods=480, freq="MS")
    >>> noise = np.random.default_rng(0).normal(scale=0.2, size=480)
    >>> warming = xr.DataArray(np.arange(480) / 400 + noise, coords={"time": time}, attrs={"units": "K"})
    >>> trend = warming.ned.estimate_trend("time", per="decade")
    >>> round(float(trend.slope), 1), bool(trend.pvalue < 0.01)
    (0.3, True)
    """
    check_not_direction(data, "estimate_trend")
    observations = read_observations(data, on, dim=dim, sphere=False, linear=linear)
    if len(observations.space.axes) > 1:
        raise InputError(
            f"on={observations.space.names} names several axes, but a trend has one. For a network, give the time "
            "and pool='station'; for a plane, use estimate_coefficients."
        )
    method = read_choice_option(method, "method", ("gls", "theil-sen"))
    confidence, axis = read_probability_option(confidence, "confidence"), observations.space.axes[0]
    if method == "theil-sen" and linear is not None:
        raise InputError("method='theil-sen' takes no covariates. Omit linear, or use method='gls'.")
    if not axis.unit.is_specified and axis.names[0].lower() in ("year", "years"):
        axis = replace(axis, unit=_YEAR)
    factor, unit = _read_slope_unit(per, axis, observations.unit)
    cycle = _read_season(season, axis)
    if pool is not None:
        observations = _add_stations(observations, pool)

    if method == "gls":
        statistics = _evaluate_trends(observations, _fit_block, fit_network, FIELD_COUNT, season=cycle)
        statistics = compute_statistics(Inference(*statistics), confidence)
    else:
        functions = ranks.fit_series_theil_sen, fit_network_theil_sen
        statistics = _evaluate_trends(observations, *functions, ranks.OUTPUT_COUNT, season=cycle, confidence=confidence)
    statistics[:4] = [statistic * factor for statistic in statistics[:4]]
    attrs = {"method": method, "model": MODEL_DESCRIPTION, "confidence": confidence}
    return label_statistics("slope", data, statistics, unit, attrs)


def _evaluate_trends(
    observations: Observations,
    series_function: Callable[..., Floats],
    network_function: Callable[..., Floats],
    output_count: int,
    **options: object,
) -> list[xr.Variable]:
    """Apply `network_function` if the observations have stations, and otherwise `series_function`."""
    map_table, fit = (_map_networks, network_function) if observations.table.folds else (map_series, series_function)
    function = functools.partial(map_table, function=functools.partial(fit, **options), output_count=output_count)
    return evaluate_slices(observations, function, output_count)


def _fit_block(block: SeriesBlock, season: Season | None) -> Floats:
    columns = np.insert(block.columns, -1, block.times, axis=1)
    return np.concatenate(fit_series(block._replace(columns=columns), LeastSquares(is_last_only=True), season))


def _map_networks(table: Table, function: Callable[[Network], Floats], output_count: int) -> Floats:
    def process_slice(index: tuple[int, ...]) -> Floats:
        network = extract_network(table, index)
        return np.ravel(function(network)) if len(network.times) else np.full(output_count, np.nan)

    outputs = run_jobs(process_slice, list(np.ndindex(table.shape[:2])), "xned")
    return np.transpose(outputs).reshape(output_count, *table.shape[:2])


def _get_year_ratio(axis: Axis) -> float:
    """Return the length of the calendar's year, in years as pint defines them."""
    calendar = axis.time_reference.calendar if isinstance(axis, Time) else axis.unit.calendar
    return 1.0 if axis.unit.month_count else _CALENDAR_DAYS.get(calendar or "", _DAYS_PER_YEAR) / _DAYS_PER_YEAR


def _read_interval(value: object, argument: str, axis: Axis) -> tuple[Length, float]:
    """Read a length or the name of a unit, and convert it to the floats of `axis`. Years follow its calendar."""
    length = read_length(f"1 {value}" if isinstance(value, str) and value[:1].isalpha() else value, argument)
    converted = Length(10 * length.number, _YEAR) if _DECADE.fullmatch(length.unit.label or "") else length
    size = axis.convert_length(converted)
    if size is None:
        raise InputError(f"{argument}={value!r} does not apply: {axis.describe_valid_lengths()}.")
    return length, size * (_get_year_ratio(axis) if converted.unit.month_count else 1.0)


def _read_slope_unit(per: object, axis: Axis, value_unit: Unit) -> tuple[float, Unit]:
    """Return the factor from slopes along the floats of `axis` to those reported, and their unit."""
    if per is None:
        factor, unit = axis.reporting_scale
        return 1 / factor, value_unit.divide_by(unit)
    (number, unit), size = _read_interval(per, "per", axis)
    if not unit.is_specified:
        unit = axis.reporting_scale[1]
    elif _DECADE.fullmatch(unit.label or "") and value_unit.quantity_prototype is not None:
        number, unit = 10 * number, _YEAR
    if number != 1 and unit.is_specified:
        unit = Unit(f"{number!r} {unit.label}")
    return size, value_unit.divide_by(unit)


def _read_season(season: object, axis: Axis) -> Season | None:
    if season is None:
        return None
    if not (isinstance(season, str) and season.lower() == "auto"):
        return Season(_read_interval(season, "season", axis)[1], is_automatic=False)
    year = axis.convert_length(Length(1.0, _YEAR))
    return Season(year * _get_year_ratio(axis), is_automatic=True) if year else None


def _add_stations(observations: Observations, pool: object) -> Observations:
    """Add the dimensions of `pool` to the sample, with each row's station as its fold."""
    data, weights = observations.data, ()
    if isinstance(pool, xr.DataArray) or (isinstance(pool, str) and pool in data.coords and pool not in data.dims):
        labels = find_variable(data, pool, "pool")
        codes = pd.factorize(labels.values.ravel())[0].reshape(labels.shape)
        stations = xr.Variable(labels.dims, np.where(codes < 0, np.nan, codes))
    else:
        dims = read_dimensions(data, pool, "pool")
        if set(observations.sample_dims) <= set(dims) or not dims:
            raise InputError(f"pool={pool!r} must name the stations, not the axis of the trend, as in pool='station'.")
        shape = [data.sizes[dim] for dim in dims]
        stations = xr.Variable(dims, np.arange(prod(shape), dtype=float).reshape(shape))
        variables = {str(name): v for name, v in data.coords.variables.items() if v.dims and set(v.dims) <= set(dims)}
        if pair := find_lon_lat_pair(variables, None):
            weights = apply_area_weights(read_observations(data, list(pair), dim=dims)).table.weights
    sample_dims = tuple(dim for dim in data.dims if dim in (*observations.sample_dims, *stations.dims))
    table = observations.table._replace(folds=(stations,), weights=weights)
    return replace(observations, table=table, sample_dims=sample_dims)
