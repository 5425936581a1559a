"""Predictors and labels that name a component of a date, such as "time.month"."""

from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd
import xarray as xr

from xned.errors import InputError
from xned.labelled.times import TimeReference, holds_times


def split_component_name(data: xr.DataArray, name: object) -> tuple[str, str] | None:
    """Return the coordinate and the component that `name` denotes; None if it is no such name."""
    if not isinstance(name, str) or name in data.coords:
        return None
    source, _, component = name.rpartition(".")
    return (source, component) if source in data.coords else None


def find_component_sources(data: xr.DataArray, items: Iterable[object]) -> dict[str, str]:
    """Return the coordinate of each date component among `items`."""
    return {parts[1]: parts[0] for item in items if (parts := split_component_name(data, item))}


def compute_component(dates: xr.Variable, source: Hashable, component: str, argument: str) -> xr.Variable:
    """Return a component of `dates`, in their time zone. It is NaN at missing dates."""
    if dates.dtype.kind == "m" or not (holds_times(dates) or dates.dtype == object):
        raise InputError(f"{argument}: {source!r} holds no dates, so it has no {component!r}. Decode it as dates.")
    if not dates.chunks and (reference := TimeReference.from_variable(dates)) and reference.time_zone:
        times = pd.to_datetime(np.asarray(dates.data, object).ravel(), utc=True).tz_convert(reference.time_zone)
        dates = xr.Variable(dates.dims, times.tz_localize(None).to_numpy().reshape(dates.shape))
    try:
        values = getattr(xr.DataArray(dates.to_base_variable()).dt, component).variable
    except (AttributeError, TypeError) as error:
        raise InputError(
            f"{argument}: the dates {source!r} have no component {component!r}. Give one such as 'month' or 'hour'."
        ) from error
    unit = {"dayofyear": "day", "hour": "hour"}.get(component)
    return xr.Variable(values.dims, values.data, {"units": unit} if unit else {})
