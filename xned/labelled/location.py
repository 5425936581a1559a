"""The location of the observations: the coordinates along which their errors are dependent."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from xned.errors import InputError
from xned.labelled.crs import find_grid_mapping
from xned.labelled.geographic import find_lon_lat_pair
from xned.labelled.geometries import holds_geometries
from xned.labelled.lookup import expand_composites, find_variables
from xned.labelled.observations import Observations, collect_dims
from xned.labelled.periods import Periodic
from xned.labelled.roles import find_horizontal_pair
from xned.labelled.space import Space
from xned.labelled.times import holds_times

ROWS = "row"


class Location(NamedTuple):
    """The observations with their location as predictors."""

    sites: Observations
    predictors: tuple[int, ...] | None  # indices of the location's columns among the predictors', if all are there

    def __str__(self) -> str:
        names = self.sites.space.names
        return "the order of the rows" if names == [ROWS] else ", ".join(names)


def _find_in_predictors(space: Space) -> list[str]:
    """Return the names of the horizontal pair and the first time among the predictors."""
    horizontal_names = space.horizontal_names
    time_names = [space.axes[index].names[0] for index in space.time_indices]
    return (horizontal_names if len(horizontal_names) == 2 else []) + time_names[:1]


def _find_in_coordinates(observations: Observations) -> list[str]:
    """Return the names of a horizontal pair and a time among the coordinates along the sample dimensions."""
    variables = {
        name: variable
        for name, variable in observations.data.coords.variables.items()
        if isinstance(name, str) and not set(observations.sample_dims).isdisjoint(variable.dims)
    }
    numeric_attrs = {name: variable.attrs for name, variable in variables.items() if variable.dtype.kind in "iuf"}
    pair = find_lon_lat_pair(variables, find_grid_mapping(observations.data))
    pair = pair or list(find_horizontal_pair(numeric_attrs) or ())
    time_names = [
        name for name, v in variables.items() if holds_times(v) or (name in numeric_attrs and name.lower() == "time")
    ]
    pair = pair or [name for name in variables if holds_geometries(observations.data[name])][:1]
    return [*pair, *sorted(time_names, key=lambda name: name.lower() != "time")[:1]]


def _build_row_index(observations: Observations) -> dict[str, xr.Variable]:
    shape = [observations.data.sizes[dim] for dim in observations.sample_dims]
    return {ROWS: xr.Variable(observations.sample_dims, np.arange(observations.row_count).reshape(shape))}


def read_location(
    observations: Observations, location: object = None, *, default_to_row_index: bool = False
) -> Location:
    """Resolve the `location` argument.

    The default is the horizontal position and time among the predictors, or else among the sample's coordinates.
    If neither has any, it is the predictors or, with `default_to_row_index`, the row index.
    """
    data, space = observations.data, observations.space
    is_explicit = location is not None
    if not is_explicit:
        sources = [] if default_to_row_index else [_find_in_predictors(space)]
        # Errors are dependent along time itself, which a periodic predictor folds.
        sources.insert(0 if space.unwrapped is not space else 1, _find_in_coordinates(observations))
        location = next(filter(None, sources), None)
    if location is None and not default_to_row_index:
        return Location(*observations.select_axes(space.axes))
    data, items = expand_composites(data, location, "location")
    names = [str(item.name if isinstance(item, xr.DataArray) else item) for item in items]
    axes = [axis for axis in space.axes if set(axis.names) <= set(names) and not isinstance(axis, Periodic)]
    if not default_to_row_index and items and sorted(name for axis in axes for name in axis.names) == sorted(names):
        return Location(*observations.select_axes(axes, names if is_explicit else ()))

    variables = _build_row_index(observations) if location is None else find_variables(data, items, "location")
    if collect_dims(variables.values()).isdisjoint(observations.sample_dims):
        raise InputError(
            f"location={list(variables)} does not vary along {list(observations.sample_dims)}. "
            "Give coordinates that differ between the observations."
        )
    location_space = Space.from_variables(variables, None, "location", find_grid_mapping(data))
    return Location(
        observations.replace_coordinates(location_space, location_space.convert_to_columns(variables, "location")), None
    )
