"""`ErrorTerm`: what relates the kriging errors at different targets, and its evaluation slice by slice."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import xarray as xr

from xned.covariance.conditional import Points
from xned.covariance.model import CovarianceModel
from xned.engine.compiling import Floats
from xned.engine.metric import convert_to_cartesian
from xned.engine.table import Table
from xned.fits.error_model import unstack_parameters
from xned.labelled.observations import Dims, arrange_axes

TARGET_DIM, _SITE_DIM = "xned target", "xned site"


def flatten_dims(variable: xr.Variable, sizes: Mapping[Hashable, int], name: str = TARGET_DIM) -> xr.Variable:
    """Broadcast `variable` to the dimensions in `sizes`, and merge those into one last dimension of one chunk."""
    other_dims = [dim for dim in variable.dims if dim not in sizes]
    if variable.chunks:
        variable = variable.chunk({dim: -1 for dim in variable.dims if dim in sizes})
    data = arrange_axes(variable, (*other_dims, *sizes), sizes)
    flat = xr.Variable((*other_dims, name), data.reshape(*data.shape[: len(other_dims)], prod(sizes.values())))
    return flat.chunk({name: -1}) if flat.chunks else flat


def _stack_points(columns: Table, noise_variances: Floats, sphere: bool) -> Points:
    coordinates = np.array(convert_to_cartesian(columns.coordinates, sphere), float)
    return Points(coordinates, np.array(columns.covariates, float).reshape(-1, len(noise_variances)), noise_variances)


@dataclass(frozen=True, eq=False)
class ErrorTerm:
    """One of the independent parts of the error at the targets: `scale` times a standardized kriging error."""

    scale: xr.Variable
    sites: Table  # its extras hold any known error variances
    site_sizes: Mapping[Hashable, int]
    targets: Table
    model_structure: CovarianceModel
    model_parameters: xr.Variable  # its first dimension holds the rows of `stack_parameters`
    slice_indices: xr.Variable  # slices with equal indices have the same errors
    with_noise: bool

    def select_slices(self, indexers: Mapping[str, xr.Variable]) -> ErrorTerm:
        def select_variable(variable: xr.Variable) -> xr.Variable:
            return variable.isel(indexers, missing_dims="ignore")

        return replace(
            self,
            scale=select_variable(self.scale),
            sites=self.sites.map_columns(select_variable),
            model_parameters=select_variable(self.model_parameters),
            slice_indices=select_variable(self.slice_indices),
        )

    def apply_to_slices(
        self,
        function: Callable[..., Floats],
        columns: Sequence[xr.Variable],
        target_sizes: Mapping[Hashable, int],
        output_sizes: Mapping[str, int],
    ) -> xr.Variable:
        """Call ``function(model, sites, targets, columns, is_valid, slice_index)`` on each slice.

        The targets and their `columns` are those at which no column is NaN. The model is None if nothing is random.
        The result is lazy if any input is.
        """
        sites = self.sites.map_columns(lambda column: flatten_dims(column, self.site_sizes, _SITE_DIM))
        targets = self.targets._replace(extras=tuple(columns)).map_columns(lambda c: flatten_dims(c, target_sizes))
        core_dims: list[Dims] = [(), self.model_parameters.dims[:1]]
        core_dims += [(_SITE_DIM,)] * len(sites.columns) + [(TARGET_DIM,)] * len(targets.columns)
        site_layout, target_layout = (table.map_columns(lambda _: None) for table in (sites, targets))
        return xr.apply_ufunc(
            functools.partial(
                _call_on_slice, function, self.model_structure, site_layout, target_layout, self.with_noise
            ),
            self.slice_indices,
            self.model_parameters,
            *sites.columns,
            *targets.columns,
            input_core_dims=core_dims,
            output_core_dims=[tuple(output_sizes)],
            vectorize=True,
            dask="parallelized",
            output_dtypes=[float],
            dask_gufunc_kwargs={"output_sizes": dict(output_sizes)},
        )


def _call_on_slice(
    function: Callable[..., Floats],
    structure: CovarianceModel,
    site_layout: Table,
    target_layout: Table,
    with_noise: bool,
    slice_index: int,
    parameters: Floats,
    *columns: Floats,
) -> Floats:
    model = unstack_parameters(structure, parameters[:, None, None]).map_slices(np.squeeze)
    sites = site_layout.replace_columns(columns)
    targets = target_layout.replace_columns(columns[len(site_layout.columns) :])
    sites = sites.take_rows(np.flatnonzero(~np.isnan(sites.columns).any(axis=0)))
    is_valid = ~np.isnan(targets.columns).any(axis=0)
    targets, sphere = targets.take_rows(np.flatnonzero(is_valid)), structure.components[0].metric.sphere
    if not (model.variance > 0 and is_valid.any() and sites.shape[0]):
        return function(None, None, None, np.array(targets.extras), is_valid, slice_index)
    site_noise = np.full(sites.shape, model.nugget)
    if sites.extras:
        site_noise = np.where(sites.extras[0] > 0, site_noise + sites.extras[0], 0.0)
    target_noise = np.full(targets.shape, model.nugget * with_noise)
    points = _stack_points(sites, site_noise, sphere), _stack_points(targets, target_noise, sphere)
    return function(model, *points, np.array(targets.extras), is_valid, slice_index)
