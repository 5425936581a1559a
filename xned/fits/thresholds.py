"""The thresholds and quantile levels of a call, and the dimensions that they add to its result."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from xned.errors import InputError
from xned.labelled.aliases import QuantityLike
from xned.labelled.lengths import is_sequence, split_amount
from xned.labelled.lookup import align_to_data
from xned.labelled.numbers import read_floats, read_probability_option
from xned.labelled.results import merge_coords, select_coords
from xned.labelled.targets import Targets
from xned.labelled.units import Unit, convert_units

type ThresholdLike = QuantityLike | str | Sequence[QuantityLike | str]


def read_value(value: object, argument: str, unit: Unit, *, is_difference: bool = False) -> float:
    """Convert one value of the fitted quantity to the data's `unit`."""
    number, value_unit = split_amount(value)
    if np.isnan(number):
        raise InputError(f"{argument}={value!r} is not a value. Give a number, or one with a unit, such as '10 cm'.")
    if value_unit.is_specified and not unit.is_declared:
        raise InputError(f"{argument}={value!r} has a unit, but the data have none. Give a bare number, or set units.")
    value_unit = value_unit.get_difference_unit() if is_difference else value_unit
    return float(convert_units(number, value_unit, unit, argument))


def add_result_dim(targets: Targets, name: str, labels: xr.Variable) -> Targets:
    """Return `targets` whose result has the coordinate `name`, and first its dimension if `labels` has one."""
    if name in targets.order or (labels.ndim and name in targets.coords):
        raise InputError(f"The result gains the coordinate {name!r}, which the input already has. Rename that one.")
    coords = merge_coords(targets.coords, xr.Coordinates({name: labels}))
    return replace(targets, coords=coords, order=(*labels.dims, *targets.order))


def read_thresholds(
    thresholds: object, argument: str, unit: Unit, targets: Targets, sizes: Mapping[Hashable, int]
) -> tuple[xr.Variable, Targets]:
    """Return the thresholds in `unit`, and the targets of a result of `sizes` that also spans them."""
    if isinstance(thresholds, xr.DataArray):
        result = xr.DataArray(xr.Variable(tuple(sizes), np.broadcast_to(0.0, tuple(sizes.values()))), targets.coords)
        aligned = align_to_data(thresholds, result, [dim for dim in thresholds.dims if dim in sizes], argument)
        new_dims = tuple(dim for dim in aligned.dims if dim not in sizes)
        coords = merge_coords(select_coords(aligned, new_dims), targets.coords) if new_dims else targets.coords
        values = read_floats(aligned.variable, argument, unit)[0]
        return values, replace(targets, coords=coords, order=(*new_dims, *targets.order))
    attrs = {"units": unit.attribute_value} if unit.label else {}
    if is_sequence(thresholds):
        numbers = [read_value(value, argument, unit) for value in thresholds]  # type: ignore[attr-defined]
        values = xr.Variable("threshold", numbers, attrs)
        return xr.Variable(values.dims, values.data), add_result_dim(targets, "threshold", values)
    return xr.Variable((), read_value(thresholds, argument, unit)), targets


def read_quantile_levels(q: object, targets: Targets) -> tuple[xr.Variable, Targets]:
    """Return the validated levels, and the targets of a result that has them as its coordinate `quantile`."""
    array = np.asarray(q, object)
    if array.ndim > 1 or not array.size:
        raise InputError(f"q={q!r} is not allowed. Give a fraction between 0 and 1, or a flat list of them.")
    numbers = np.reshape([read_probability_option(level, "q") for level in array.flat], array.shape)
    levels = xr.Variable(("quantile",) * array.ndim, numbers)
    return levels, add_result_dim(targets, "quantile", levels)
