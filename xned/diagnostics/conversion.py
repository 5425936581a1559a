"""Converting between a labelled `Dependence` and a `CovarianceModel` of bare floats."""

import functools
import operator

import numpy as np
import xarray as xr

from xned.chunked.reduce import compute_together, reduce_rows
from xned.covariance.anisotropy import convert_to_lon_lat
from xned.covariance.local_scale import LocalScale
from xned.covariance.model import Component, CovarianceModel
from xned.diagnostics.model import Dependence
from xned.diagnostics.parameters import convert_parameter, drop_unit, is_infinite
from xned.diagnostics.scale_labels import read_local_scale
from xned.engine import comoments
from xned.engine.compiling import Floats
from xned.engine.covariance import FAMILIES
from xned.engine.metric import Metric
from xned.errors import InputError
from xned.labelled.lookup import find_variable
from xned.labelled.observations import Dims, Observations, arrange_axes
from xned.labelled.results import attach_unit, build_data_array, build_length_variable, select_coords
from xned.labelled.space import Space, get_metric_lengths
from xned.labelled.units import Unit, get_array_unit


def _sum_unit_vectors(sums: comoments.Comoments) -> Floats:
    return np.moveaxis(sums.mean[..., :3] * sums.weight[..., None], -1, 0)


def _compute_centroid(observations: Observations) -> tuple[float, float]:
    (sums,) = compute_together(
        reduce_rows(
            observations.build_site_blocks(),
            comoments.compute_unweighted_comoments,
            comoments.merge_comoments,
            _sum_unit_vectors,
            3,
        )
    )
    return convert_to_lon_lat(sums.reshape(3, -1).sum(axis=1))


def _build_metric(dependence: Dependence, space: Space, reference_range: xr.DataArray) -> Metric:
    """The metric in which a lag of `reference_range`, taken as a bare number, is one range along every axis."""

    def compute_ratio(length: xr.DataArray) -> xr.DataArray:
        ratios = (drop_unit(length) / reference_range).values.ravel()
        ratios = ratios[np.isfinite(ratios)] if np.isfinite(ratios).any() else np.ones(1)
        if not np.allclose(ratios, ratios[0], rtol=1e-9, atol=0):
            raise InputError("dependence has ranges whose ratio varies between slices. Give them one ratio.")
        return xr.DataArray(attach_unit(xr.Variable((), ratios[0]), Unit(get_array_unit(length).label)))

    if not isinstance(dependence.range, dict):
        return space.build_metric(space.read_lengths(compute_ratio(dependence.range), "dependence: range"))
    ratios = {key: compute_ratio(length) for key, length in dependence.range.items() if not is_infinite(length)}
    names = {name for key in dependence.range for name in (key if isinstance(key, tuple) else [key])}
    return space.build_metric(space.read_lengths(ratios, "dependence: range", partial=names == set(space.names)))


def _broadcast_to_slices(array: xr.DataArray, data: xr.DataArray, dims: Dims) -> Floats:
    if other_dims := [dim for dim in array.dims if dim not in dims]:
        raise InputError(f"dependence varies along {other_dims}, which are not batch dimensions. Select one slice.")
    return np.array(arrange_axes(find_variable(data, drop_unit(array), "dependence"), dims, data.sizes), float)


def _build_structure(dependence: Dependence, observations: Observations, dims: Dims) -> CovarianceModel:
    space, anisotropy = observations.space, dependence.anisotropy
    broadcast_to_slices = functools.partial(_broadcast_to_slices, data=observations.data, dims=dims)
    reference_range = drop_unit(next(length for length in dependence.ranges if not is_infinite(length)))
    if anisotropy and space.plane is None:
        raise InputError(f"dependence is anisotropic, but {space.names} has no plane. Leave out the anisotropy.")
    if anisotropy and space.sphere and anisotropy.centre is None:
        anisotropy = anisotropy._replace(centre=_compute_centroid(observations))
    nugget, sill = (
        broadcast_to_slices(convert_parameter(array, observations.unit.get_squared_unit()))
        for array in (dependence.nugget, dependence.sill)
    )
    family, metric = FAMILIES.index(dependence.family), _build_metric(dependence, space, reference_range)
    ranges = broadcast_to_slices(reference_range)
    component = Component(family, dependence.shape or 0.0, sill, ranges, metric, anisotropy, space.plane)
    return CovarianceModel((component,), nugget)


def build_covariance_model(dependence: Dependence, observations: Observations, dims: Dims) -> CovarianceModel:
    """`dependence` for these observations, with one array axis for each of the batch dimensions `dims`."""
    if dependence.transform:
        raise InputError(
            f"dependence has transform={dependence.transform!r}, so it does not describe the values themselves. "
            "Pass it to krige, or fit a model with da.ned.dependence."
        )
    return functools.reduce(operator.add, (_build_structure(c, observations, dims) for c in dependence.components))


def build_degrees_of_freedom(dependence: Dependence, observations: Observations, dims: Dims) -> Floats:
    """The degrees of freedom of `dependence`, with one array axis for each of the batch dimensions `dims`."""
    return _broadcast_to_slices(dependence.degrees_of_freedom, observations.data, dims)


def build_local_scale(dependence: Dependence, observations: Observations) -> LocalScale | None:
    """The local scale of `dependence`, if it has one and was fitted on the predictors of `observations`."""
    return None if dependence.local_scale is None else read_local_scale(dependence.local_scale, observations.space)


def build_dependence(
    model: CovarianceModel,
    observations: Observations,
    dims: Dims,
    is_resolved: np.ndarray | None = None,
    degrees_of_freedom: Floats | None = None,
) -> Dependence:
    """The public form of an estimated `model`, whose arrays may have any shape that is in the order of `dims`."""
    data, space, unit = observations.data, observations.space, observations.unit
    coords = select_coords(data, dims)

    def label_slices(values: np.ndarray) -> xr.Variable:
        variable = xr.Variable(dims, np.reshape(values, [data.sizes[dim] for dim in dims]))
        return variable.transpose(*(dim for dim in data.dims if dim in dims))

    def build_structure(component: Component, nugget: Floats) -> Dependence:
        with np.errstate(divide="ignore"):
            lengths = get_metric_lengths(component.metric)
        ranges = {
            axis.key: build_data_array(
                build_length_variable(label_slices(component.range * length), axis, unit), coords, "range"
            )
            if length < np.inf
            else np.inf
            for axis, length in zip(space.axes, lengths, strict=True)
        }
        structure = Dependence(
            FAMILIES[component.family],
            sill=build_data_array(attach_unit(label_slices(component.sill), unit.get_squared_unit()), coords, "sill"),
            nugget=build_data_array(attach_unit(label_slices(nugget), unit.get_squared_unit()), coords, "nugget"),
            range=ranges[space.axes[0].key] if space.are_lengths_equal(lengths) else ranges,
            anisotropy=component.anisotropy,
            shape=component.shape or None,
            sphere=space.sphere,
        )
        structure.is_estimated = True
        if is_resolved is not None:
            structure.resolved = build_data_array(label_slices(is_resolved), coords, "resolved")
        if degrees_of_freedom is not None:
            structure.degrees_of_freedom = build_data_array(
                label_slices(degrees_of_freedom), coords, "degrees_of_freedom"
            )
        return structure

    structures = (build_structure(c, model.nugget * (index == 0)) for index, c in enumerate(model.components))
    return functools.reduce(operator.add, structures)
