"""The nodes of a regular grid."""

import datetime
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from math import ceil, exp, floor, isclose, log
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xned.engine.compiling import Floats
from xned.errors import InputError
from xned.labelled.axes import DEGREE, KM_PER_DEGREE, Axis, Sphere, Time
from xned.labelled.extents import Bounds, compute_group_spans, compute_unit_lengths
from xned.labelled.lengths import read_length
from xned.labelled.numbers import read_integer_option
from xned.labelled.space import Space

MAX_AXIS_NODES = 10_000_000  # coordinates are held in memory, even for a lazy grid

_DEFAULT_NODE_COUNTS = (500, 200, 40, 10)  # along the longest axis, in 1, 2, 3 and more dimensions
_STEP_TOLERANCE = 1e-4  # in steps; rounding of float32 coordinates must not add a node
_ASPECT_RESOLUTION = 0.02  # of log(cos(latitude)); nearly equal extents get the same longitude step
_DAY_SECONDS = 86400


def _check_node_count(count: float, name: str, option: str) -> None:
    if not count <= MAX_AXIS_NODES:
        raise InputError(
            f"{option} gives {count:.3g} nodes along {name!r}, over the limit of {MAX_AXIS_NODES:,}. "
            "Use a coarser spacing or shape, or a smaller region."
        )


def _read_shape(shape: Any, dims: list[str]) -> dict[str, int]:
    counts = [shape] * len(dims) if not np.iterable(shape) else shape if isinstance(shape, Mapping) else list(shape)
    if len(counts) != len(dims) or (isinstance(counts, Mapping) and set(counts) != set(dims)):
        raise InputError(f"shape={shape!r} does not match the grid. Give a count for each of {dims}.")
    count_by_name = counts if isinstance(counts, Mapping) else dict(zip(dims, counts, strict=True))
    return {name: read_integer_option(count_by_name[name], "shape", 1) for name in dims}


def _split_spacing(space: Space, spacing: object) -> dict[str, object]:
    """Return the spacing of each predictor. Unlike other lengths, it may differ between longitude and latitude."""
    if not isinstance(spacing, Mapping):
        space.read_lengths(spacing, "spacing")  # raises unless it applies to every axis
        return dict.fromkeys(space.names, spacing)
    items = [(name, value) for key, value in spacing.items() for name in (key if isinstance(key, tuple) else [key])]
    if len(items) != len(space.names) or set(dict(items)) != set(space.names):
        raise InputError(f"spacing has the keys {list(spacing)}. Give one length for each of {space.names}.")
    return dict(items)


def _read_step(axis: Axis, spacing: object, unit_length: float, *, aligned: bool) -> Fraction:
    """Return the step in the predictor's floats, as a fraction so that three steps of 0.1 are exactly 0.3."""
    step = float(Space((axis,)).read_lengths(spacing, "spacing")[0])
    if isinstance(axis, Sphere):
        log_aspect = log(unit_length / KM_PER_DEGREE)
        if read_length(spacing, "spacing").unit.compute_conversion(DEGREE):
            log_aspect = 0.0
        elif aligned:
            log_aspect = round(log_aspect / _ASPECT_RESOLUTION) * _ASPECT_RESOLUTION
        step /= KM_PER_DEGREE * exp(log_aspect)
    fraction = Fraction(step).limit_denominator(10**9)
    return fraction if isclose(fraction, step, rel_tol=1e-14) else Fraction(step)


def _compute_multiples(step: Fraction, first: int, last: int) -> Floats:
    return (first + np.arange(last - first + 1.0)) * float(step.numerator) / float(step.denominator)


def _compute_nodes(bounds: Floats, step: Fraction, origin: float | None) -> Floats:
    """Return nodes on multiples of `step` from `origin` that cover `bounds`.

    If `origin` is None, the nodes start at the lower bound and do not exceed the upper one.
    """
    if origin is None:
        return bounds[0] + _compute_multiples(step, 0, floor(np.ptp(bounds) / float(step) + 1e-9))
    first, last = (bounds - origin) / float(step)
    return origin + _compute_multiples(step, floor(first + _STEP_TOLERANCE), ceil(last - _STEP_TOLERANCE))


def _count_months(spacing: object) -> int:
    """Return the number of calendar months in `spacing`; 0 unless it is whole and given in months or years."""
    if isinstance(spacing, np.timedelta64):
        return int(spacing.astype("m8[M]").astype(int)) if np.datetime_data(spacing.dtype)[0] in ("Y", "M") else 0
    length = read_length(spacing, "spacing")
    months = length.number * (length.unit.month_count or 0)
    return round(months) if isclose(months, round(months)) else 0


def _convert_to_date(axis: Time, seconds: float) -> Any:
    """Return the whole second as a pandas Timestamp or a cftime date; None if the axis holds durations."""
    label = axis.to_labels(np.array([np.floor(seconds)]))[0]
    if isinstance(label, np.datetime64 | pd.Timestamp):
        return pd.Timestamp(label).as_unit("s")
    return None if isinstance(label, np.timedelta64 | datetime.timedelta) else label


def _compute_month_nodes(bounds: Floats, dates: list[Any], month_count: int, *, aligned: bool) -> Floats:
    """Return nodes `month_count` calendar months apart. `dates` are the `bounds` in whole seconds."""
    first, last = (12 * date.year + date.month - 1 for date in dates)
    start = dates[0]
    if aligned:
        start = start.replace(day=1, hour=0, minute=0, second=0)
        first -= first % month_count
    nodes: list[float] = []
    for month_index in range(first, last + 2 * month_count, month_count):
        year, month = divmod(max(month_index, 12) if start.year > 0 else month_index, 12)  # few calendars have a year 0
        date = start.replace(year=year, month=month + 1, day=1)
        day_count = date.days_in_month if isinstance(date, pd.Timestamp) else date.daysinmonth
        date = date.replace(day=min(start.day, day_count))
        nodes.append((floor(bounds[0]) if aligned else bounds[0]) + (date - dates[0]).total_seconds())
        if nodes[-1] >= bounds[1]:
            break
    return np.array(nodes if aligned or nodes[-1] <= bounds[1] else nodes[:-1])


def _compute_time_nodes(axis: Time, bounds: Floats, step: Fraction, spacing: object, *, aligned: bool) -> Floats:
    """Return nodes that follow the calendar. Multiples of `step` count from 1970-01-01 in the data's time zone."""
    epoch_seconds = int(axis.time_reference.origin)
    axis = replace(
        axis, time_reference=replace(axis.time_reference, origin=epoch_seconds)
    )  # compute a lazy origin once
    dates = [_convert_to_date(axis, seconds) for seconds in bounds]
    if dates[0] is not None and (month_count := _count_months(spacing)):
        return _compute_month_nodes(bounds, dates, month_count, aligned=aligned)
    zone = axis.time_reference.time_zone
    utc_offsets = [int(date.utcoffset().total_seconds()) if zone else 0 for date in dates]
    if not zone or step % _DAY_SECONDS:
        return _compute_nodes(bounds, step, -float((epoch_seconds + utc_offsets[0]) % step) if aligned else None)
    # Days keep their local time across changes of daylight saving time.
    local_seconds = _compute_nodes(bounds + epoch_seconds + utc_offsets, step, 0.0 if aligned else None)
    times = pd.DatetimeIndex(np.round(local_seconds * 1e6).astype("M8[us]"))
    times = times.tz_localize(zone, ambiguous=np.ones(len(times), bool), nonexistent="shift_forward")
    return (times.as_unit("us").asi8 - epoch_seconds * 10**6) / 1e6


def _compute_spaced_nodes(space: Space, bounds: Bounds, region: Bounds, spacing: object) -> dict[str, Floats]:
    """Return each predictor's nodes for a given `spacing`: on its multiples, unless `region` sets the start."""
    spacings, unit_lengths, nodes = _split_spacing(space, spacing), compute_unit_lengths(space, bounds), {}
    for axis in space.axes:
        for name in axis.names:
            aligned = name not in region
            step = _read_step(axis, spacings[name], unit_lengths[name], aligned=aligned)
            _check_node_count(np.ptp(bounds[name]) / float(step) + 1, name, f"spacing={spacing!r}")
            if not np.ptp(bounds[name]):
                nodes[name] = bounds[name][:1]
            elif isinstance(axis, Time):
                nodes[name] = _compute_time_nodes(axis, bounds[name], step, spacings[name], aligned=aligned)
            else:
                # Both longitude conventions give the same meridians.
                origin = 360 * ((bounds[name][0] + 180) // 360) if isinstance(axis, Sphere) else 0.0
                nodes[name] = _compute_nodes(bounds[name], step, origin if aligned else None)
    return nodes


def _compute_default_nodes(space: Space, bounds: Bounds, region: Bounds) -> dict[str, Floats]:
    """Return each predictor's nodes, with square cells among the predictors that share a scale."""
    node_count, nodes = _DEFAULT_NODE_COUNTS[min(len(space.names), len(_DEFAULT_NODE_COUNTS)) - 1], {}
    for name, span in compute_group_spans(space, bounds).items():
        step = (span or 1.0) / (node_count - 1)
        ratio = np.ptp(bounds[name]) / step
        step_count = floor(ratio + 1e-9) if name in region else ceil(ratio - 1e-9)
        nodes[name] = bounds[name][0] + step * np.arange(step_count + 1)
    return nodes


def _order_dims(space: Space) -> list[str]:
    """Return the predictors' names in reverse order, with an eastward one last."""
    x_name = space.axes[space.horizontal_indices[0]].names[0] if space.horizontal_indices else None
    return sorted(
        space.names, key=lambda name: (name == x_name or name.lower() in ("x", "easting"), -space.names.index(name))
    )


def build_grid(space: Space, bounds: Bounds, region: Bounds, spacing: object, shape: object) -> xr.Dataset:
    """Return the coordinates of a grid that covers the `bounds` of the data, and never exceeds `region`."""
    if spacing is not None and shape is not None:
        raise InputError(f"Both spacing={spacing!r} and shape={shape!r} were given. Give one of them.")
    bounds, dims = bounds | region, _order_dims(space)
    if shape is not None:
        nodes = {}
        for name, count in _read_shape(shape, dims).items():
            _check_node_count(count, name, f"shape={shape!r}")
            nodes[name] = np.linspace(bounds[name][0], bounds[name][1], count if np.ptp(bounds[name]) else 1)
    elif spacing is not None:
        nodes = _compute_spaced_nodes(space, bounds, region, spacing)
    else:
        nodes = _compute_default_nodes(space, bounds, region)
    if space.sphere:
        lon, *lat = space.axes[0].names
        nodes[lon] = nodes[lon][nodes[lon] <= nodes[lon][0] + 360]
        nodes |= {name: nodes[name][abs(nodes[name]) <= 90 + 1e-9] for name in lat}
    coords = {
        name: xr.Variable(name, axis.to_labels(nodes[name]), attrs)
        for axis in space.axes
        for name, attrs in zip(axis.names, axis.attrs, strict=True)
    }
    return xr.Dataset(coords={name: coords[name] for name in dims})
