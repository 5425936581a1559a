"""The covariance envelope that assumptions imply, evaluated without data."""

import functools
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from xned.bounds.amounts import (
    AmountsLike,
    convert_amounts,
    is_unlimited,
    list_amounts,
    read_amount,
)
from xned.bounds.conversion import convert_assumptions
from xned.bounds.distances import DistanceMap, split_key
from xned.bounds.stated import StatedAssumptions
from xned.engine.compiling import Floats
from xned.engine.metric import TIE_TOLERANCE
from xned.errors import InputError
from xned.labelled.axes import Axis
from xned.labelled.results import attach_unit, build_data_array, merge_coords
from xned.labelled.space import Space
from xned.labelled.units import Unit

type DistancesLike = AmountsLike | Mapping[Any, AmountsLike]


def _get_length_units(assumptions: StatedAssumptions) -> dict[Hashable, list[Unit]]:
    """Return the units of the finite lengths along each coordinate that the assumptions name."""
    decays = [decay for decay in (assumptions.decay, assumptions.mixing, assumptions.covariance) if decay]
    lengths = [term.length for decay in decays for term in decay.terms if term.length is not None]
    names = [name for length in lengths if isinstance(length, Mapping) for key in length for name in split_key(key)]
    units: dict[Hashable, list[Unit]] = {name: [] for name in names or ["distance"]}
    for length in lengths:
        for key, value in length.items() if isinstance(length, Mapping) else [(tuple(units), length)]:
            for name in () if is_unlimited(value) else split_key(key):
                units[name].append(read_amount(value, "length").unit)
    return units


def compute_covariance_bound(assumptions: StatedAssumptions, distance: DistancesLike) -> xr.DataArray:
    """Implement `NED.covariance_bound`."""
    length_units = _get_length_units(assumptions)
    names, is_mapping = list(length_units), isinstance(distance, Mapping)
    lags = distance if isinstance(distance, Mapping) else {tuple(names): distance}
    lag_names = [name for key in lags for name in split_key(key)]
    if not lag_names or not set(lag_names) <= set(names) or len(set(lag_names)) < len(lag_names):
        raise InputError(f"distance has the keys {list(lags)}. Give one length, or a mapping with keys from {names}.")

    axis_units = {name: units[0] if units else Unit() for name, units in length_units.items()}
    labels: list[xr.DataArray] = []
    unit_sizes: list[dict[int, float]] = []  # for each lag, its labels' unit along each of its axes
    for key, lag in lags.items():
        argument = "_".join(map(str, split_key(key))) + "_distance" if is_mapping else "distance"
        lag_unit = read_amount(list_amounts(lag, argument)[0], argument).unit
        label_unit = next((length_units[name][0] for name in split_key(key) if length_units[name]), None)
        label_unit = label_unit or (Unit() if names == ["distance"] else lag_unit)
        labels.append(convert_amounts(lag, label_unit, argument))
        for name in split_key(key):
            # Measuring lengths in the unit of the lag gives a month or a year its longest duration.
            if lag_unit.is_specified and all(
                unit.is_specified and unit.compute_conversion(lag_unit) for unit in length_units[name]
            ):
                axis_units[name] = lag_unit
        sizes = {names.index(name): label_unit.compute_conversion(axis_units[name]) for name in split_key(key)}
        if label_unit.is_specified and any(size is None and length_units[names[axis]] for axis, size in sizes.items()):
            raise InputError(f"distance={distance!r} is ambiguous. Give a mapping with keys from {names}.")
        unit_sizes.append({axis: size[0] if size else 1.0 for axis, size in sizes.items()})

    space = Space(tuple(Axis((str(name),), ({},), unit) for name, unit in axis_units.items()))
    unit = read_amount(assumptions.std, "std").unit
    field = convert_assumptions(assumptions, space, unit)
    variables = [label.variable for label in xr.broadcast(*labels)]

    def compute_min_distance(distance_map: DistanceMap) -> Floats:
        scales = [min(distance_map.axis_scales[axis] * size for axis, size in sizes.items()) for sizes in unit_sizes]
        components = (variable.values * scale for variable, scale in zip(variables, scales, strict=True))
        return np.asarray(functools.reduce(np.hypot, components) * (1 - TIE_TOLERANCE) - 1e-300)

    values = np.full(variables[0].shape, field.std**2)
    if terms := field.covariance_terms:
        summands = [term.decay.evaluate(np.maximum(compute_min_distance(term.distance_map), 0)) for term in terms]
        values = np.minimum(values, np.sum(summands, axis=0))
    if field.is_near_epoch:
        splits = field.compute_splits(compute_min_distance(field.distance_map))
        values = np.minimum(values, field.compute_near_epoch_envelope(*splits))
    variable = attach_unit(xr.Variable(variables[0].dims, values), unit.get_squared_unit())
    return build_data_array(variable, merge_coords(*(label.coords for label in labels)), "covariance")
