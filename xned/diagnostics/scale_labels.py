"""Converting a `LocalScale` to a Dataset that applies to the same predictors in any unit, and back."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.spatial import KDTree

from xned.covariance.local_scale import LocalScale
from xned.labelled.axes import Axis, Sphere, Time
from xned.labelled.periods import Periodic
from xned.labelled.space import Space
from xned.labelled.units import Unit

_CF_CALENDARS = {"datetime64 dates": "proleptic_gregorian", "durations": "none"}


def _describe_axis(axis: Axis) -> dict[str, Any]:
    """Describe what the engine's coordinates along `axis` measure, in JSON types."""
    if isinstance(axis, Periodic):
        kind = "sphere" if isinstance(axis, Sphere) else "circle"
        return {"kind": kind, "name": axis.names[0], "period": float(axis.period)}
    if isinstance(axis, Sphere):
        return {"kind": "sphere"}
    if isinstance(axis, Time):
        reference = axis.time_reference
        calendar = _CF_CALENDARS.get(reference.calendar, reference.calendar)
        return {"kind": "time", "name": axis.names[0], "calendar": calendar, "origin": float(reference.origin)}
    positive = str(axis.attrs[0].get("positive", "")).strip().lower()
    return {"kind": "number", "name": axis.names[0], "units": axis.unit.attribute_value, "positive": positive}


def _compute_conversion(source: dict[str, Any], target: dict[str, Any]) -> tuple[float, float] | None:
    """Return the factor and offset from the coordinates of one described axis to another's, if they are related."""
    if any(source.get(key) != target.get(key) for key in ("kind", "name", "calendar", "period")):
        return None
    if source["kind"] != "number":
        return 1.0, source.get("origin", 0.0) - target.get("origin", 0.0)
    units = Unit(source["units"]), Unit(target["units"])
    conversion = units[0].compute_conversion(units[1]) if all(unit.is_declared for unit in units) else (1.0, 0.0)
    sign = -1 if {source["positive"], target["positive"]} == {"up", "down"} else 1
    return conversion and (sign * conversion[0], sign * conversion[1])


def label_local_scale(scale: LocalScale, space: Space) -> xr.Dataset:
    variables = {
        "variance_ratio": ("node", scale.variance_ratios),
        "radius": ("node", scale.radii),
        "position": (("node", "scaled_axis"), np.array(scale.tree.data)),
        "matrix": (("scaled_axis", "predictor_axis"), scale.matrix),
    }
    return xr.Dataset(variables, attrs={"predictors": [_describe_axis(axis) for axis in space.axes]})


def read_local_scale(dataset: xr.Dataset, space: Space) -> LocalScale | None:
    """Return the scale in the engine's coordinates of `space`, or None if it was fitted on other predictors."""
    stored_axes, matrix = dataset.attrs["predictors"], dataset["matrix"].values
    if len(stored_axes) != len(space.axes):
        return None
    first_columns = np.cumsum([0] + [3 if stored["kind"] == "sphere" else 1 for stored in stored_axes])
    columns, shift = [], np.zeros(len(matrix))
    for described in map(_describe_axis, space.axes):
        conversions = ((i, _compute_conversion(described, stored)) for i, stored in enumerate(stored_axes))
        index, conversion = next((item for item in conversions if item[1]), (0, None))
        if conversion is None:
            return None
        block = matrix[:, first_columns[index] : first_columns[index + 1]]
        columns.append(block * conversion[0])
        shift += block.sum(axis=1) * conversion[1]
    tree = KDTree(dataset["position"].values - shift)
    return LocalScale(np.hstack(columns), tree, dataset["variance_ratio"].values, dataset["radius"].values)
