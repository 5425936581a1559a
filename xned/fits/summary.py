"""The fields of a `Fit`'s repr that every estimator has."""

import numpy as np
import xarray as xr

from xned.diagnostics.model import Dependence
from xned.fits.error_model import DependenceLike
from xned.fits.estimator import LabelledLengths
from xned.labelled.location import Location
from xned.labelled.observations import Dims, Observations
from xned.labelled.reprs import format_value_range
from xned.labelled.results import attach_unit
from xned.labelled.units import Unit


def format_lengths(lengths: LabelledLengths) -> str:
    if not isinstance(lengths, dict):
        return format_value_range(lengths)
    return ", ".join(
        f"{format_value_range(length)} in {'/'.join(np.atleast_1d(key))}" for key, length in lengths.items()
    )


def describe_observations(observations: Observations) -> dict[str, str]:
    data, space = observations.data, observations.space

    def format_sizes(dims: Dims) -> str:
        return ", ".join(f"{dim}: {data.sizes[dim]}" for dim in dims)

    return {
        "data": f"{data.name or 'unnamed'}" + f" [{observations.unit.label}]" * observations.unit.is_specified,
        "on": ", ".join(space.unwrapped.names) + " (on the sphere)" * space.is_geographic,
        "linear": ", ".join(dict.fromkeys(axis.names[0] for axis in observations.covariates)),
        "sample": format_sizes(observations.sample_dims),
        "batch": format_sizes(observations.batch_dims),
    }


def describe_errors(location: Location, dependence: DependenceLike) -> dict[str, str]:
    if isinstance(dependence, Dependence):
        dependence = " + ".join(component.family for component in dependence.components)
    return {"location": str(location), "errors": dependence or "estimated for each slice"}


def label_scores(scores: xr.Variable, unit: Unit, is_absolute: bool) -> xr.Variable:
    if is_absolute:
        return attach_unit(scores, unit.get_difference_unit(), "mean absolute error")
    return attach_unit(scores, unit.get_squared_unit(), "mean squared error")
