"""Converting labelled curves and their arguments to floats."""

from collections.abc import Hashable, Mapping
from math import prod
from typing import NamedTuple

import numpy as np
import xarray as xr

from xned.chunked.aliases import Array
from xned.curves.metrics import MetricLike, SemiMetric
from xned.errors import InputError
from xned.labelled.aliases import VariableLike
from xned.labelled.axes import Axis, build_single_axis
from xned.labelled.lookup import find_variable
from xned.labelled.numbers import read_floats
from xned.labelled.observations import Dims, arrange_axes
from xned.labelled.units import Unit


def flatten_curves(variable: xr.Variable, dims: Dims, level: Hashable, sizes: Mapping[Hashable, int]) -> Array:
    """Reshape `variable` to (curves, levels), or to one row if it has only the dimension `level`."""
    if dims and variable.dims == (level,):
        return variable.data[None]
    return arrange_axes(variable, (*dims, level), sizes).reshape(prod(sizes[dim] for dim in dims), sizes[level])


def _find_argument(curves: xr.DataArray, along: VariableLike) -> xr.Variable:
    """Look up `along`. A dimension without a numeric or time coordinate gets the indices 0, 1, ..."""
    if isinstance(along, str) and along in curves.dims:
        labels = curves.coords.variables.get(along)
        if labels is None or labels.dtype.kind in "SUT" or any(isinstance(v, str) for v in labels.values[:1]):
            return xr.Variable(along, np.arange(curves.sizes[along]))
    return find_variable(curves, along, "along")


class CurveMetadata(NamedTuple):
    """Metadata of the training curves, to which target curves are converted."""

    name: Hashable
    unit: Unit
    level: Hashable  # the dimension along each curve
    axis: Axis
    shared: xr.Variable | None  # the arguments, if all curves have the same

    def convert_arguments(self, variable: xr.Variable, parameter_name: str) -> xr.Variable:
        """Convert `variable` to the reported unit of the training curves' argument."""
        return self.axis.to_floats([variable], parameter_name)[0] * self.axis.reporting_scale[0]

    def get_distance_unit(self, metric: MetricLike) -> Unit:
        if not isinstance(metric, SemiMetric) or not self.unit.is_specified:
            return Unit()
        value_unit, argument = self.unit.get_difference_unit(), self.axis.reporting_scale[1]
        return value_unit.multiply_by(argument, metric.unit_exponent) if metric.unit_exponent else value_unit

    def find_target_curves(
        self, targets: object, indexers: Mapping[str, object]
    ) -> tuple[xr.DataArray, xr.DataArray | None]:
        """Return the target curves, and their argument if it is given apart from them."""
        argument_name = self.axis.names[0]
        variables = {} if isinstance(targets, xr.DataArray) or not isinstance(targets, Mapping) else targets
        curves = indexers.get(str(self.name), variables.get(self.name) if variables else targets)
        if not isinstance(curves, xr.DataArray) or self.level not in curves.dims:
            raise InputError(
                f"targets must be curves along {self.level!r}. Give a DataArray with that dimension, or a Dataset "
                f"that holds {self.name!r}."
            )
        along = indexers.get(
            argument_name,
            variables.get(argument_name) if argument_name in variables and argument_name not in curves.dims else None,
        )
        if along is not None and not isinstance(along, xr.DataArray):
            along = xr.DataArray(along, dims=[self.level])
        return curves, along

    def convert_target_curves(
        self, curves: xr.DataArray, along: xr.DataArray | None
    ) -> tuple[xr.Variable, xr.Variable]:
        """Return the values and the arguments of target curves."""
        values, argument_name = read_floats(curves.variable, "targets", self.unit)[0], self.axis.names[0]
        if along is not None or argument_name in curves.coords:
            variable = _find_argument(curves, argument_name if along is None else along)
            return values, self.convert_arguments(variable, "targets")
        if self.shared is None or self.shared.size != curves.sizes[self.level]:
            raise InputError(
                f"targets lack {argument_name!r}, the argument of the curves. Make it a coordinate, "
                f"or pass it as {argument_name}=..."
            )
        return values, self.shared


def read_curves(
    curves: object, along: VariableLike, sample_dims: Dims | None = None
) -> tuple[CurveMetadata, xr.Variable, xr.Variable]:
    """Return the metadata, values and arguments of `curves`.

    If `along` has several dimensions, the level dimension is the one not in `sample_dims`, or else the one along which
    it has the largest range.
    """
    if not isinstance(curves, xr.DataArray):
        raise InputError(f"curves must be a DataArray, not {type(curves).__name__}. Select one variable.")
    values, unit = read_floats(curves.variable, "curves")
    variable = _find_argument(curves, along)
    name = str((along.name or "along") if isinstance(along, xr.DataArray) else along)
    metadata = CurveMetadata(curves.name, unit, None, build_single_axis(name, variable), None)
    arguments = metadata.convert_arguments(variable, "along")
    levels = [dim for dim in variable.dims if dim not in (sample_dims or ())]
    if len(levels) > 1 and sample_dims is None:
        ranges = {dim: abs(arguments.max([dim]) - arguments.min([dim])).fillna(0).mean() for dim in levels}
        levels = [max(levels, key=lambda dim: float(ranges[dim].values))]
    if len(levels) != 1:
        raise InputError(
            f"along={name!r} must run along exactly one dimension that the data lack, but it has "
            f"{list(variable.dims)}. Name the curves' own argument, such as a wavelength or a depth."
        )
    shared = arguments if arguments.ndim == 1 else None
    return metadata._replace(level=levels[0], shared=shared), values, arguments
