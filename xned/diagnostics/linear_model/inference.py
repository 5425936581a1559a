"""Linear models of labelled observations: the choice of a route for their location, and labelled results."""

import functools
from collections.abc import Callable, Hashable, Mapping

import numpy as np
import xarray as xr
from scipy import special

from xned.chunked.gather import apply_to_slices
from xned.covariance.anisotropy import Plane
from xned.diagnostics.linear_model import series_models, sites
from xned.diagnostics.linear_model.averaging import Inference
from xned.diagnostics.linear_model.series import LeastSquares, SeriesBlock, fit_series, map_series
from xned.diagnostics.sample import build_diagnostic_dataset
from xned.engine.compiling import Floats
from xned.engine.metric import Metric
from xned.engine.table import Table
from xned.errors import InputError
from xned.labelled.directions import check_not_direction
from xned.labelled.observations import Dims, Observations
from xned.labelled.results import attach_unit, select_coords
from xned.labelled.space import Space
from xned.labelled.units import Unit

FIELD_COUNT = len(Inference._fields)
STATISTIC_NAMES = ("stderr", "lower", "upper", "pvalue", "n_eff")

_LONG_NAMES = ("standard error", "lower limit", "upper limit", "two-sided p-value", "effective sample size")


def align_pair(
    data: xr.DataArray, other: object, call_name: str, exclude: Dims = ()
) -> tuple[xr.DataArray, xr.DataArray]:
    """Return both at their common labels, with `data` broadcast to `other`, except along the dimensions `exclude`."""
    if not isinstance(other, xr.DataArray):
        raise InputError(f"other must be a DataArray, not {type(other).__name__}.")
    for array in data, other:
        check_not_direction(array, call_name)
    try:
        data, other = xr.align(data, other, copy=False, exclude=exclude)
    except ValueError as error:
        raise InputError(f"other cannot be aligned with the data: {error}") from error
    if empty_dims := [dim for dim, size in other.sizes.items() if not size]:
        raise InputError(f"other and the data have no label in common along {empty_dims}. Give both the same labels.")
    new_sizes = {dim: size for dim, size in other.sizes.items() if dim not in (*data.dims, *exclude)}
    coords = select_coords(other, set(other.dims) - set(exclude), without=data.coords)
    return data.expand_dims(new_sizes).assign_coords(coords), other


def is_series(space: Space) -> bool:
    return len(space.axes) == 1 and not space.sphere


def describe_model(space: Space) -> str:
    return (series_models if is_series(space) else sites).MODEL_DESCRIPTION


def build_unit_metric(space: Space) -> tuple[Metric, Plane | None]:
    """Return a metric that needs no pass over the data, and the horizontal axes. The others get their own ranges."""
    return space.build_metric(1 / space.get_scale_groups()[1]), space.plane if space.horizontal_indices else None


def _fit_block(block: SeriesBlock, method: LeastSquares) -> Floats:
    return np.concatenate(fit_series(block, method))


def _fit_all_series(table: Table, method: LeastSquares) -> Floats:
    coefficient_count = 1 if method.is_last_only else 1 + len(table.covariates)
    return map_series(table, functools.partial(_fit_block, method=method), FIELD_COUNT * coefficient_count)


def build_table_fit(space: Space, method: LeastSquares) -> Callable[[Table], Floats]:
    """Return the function from a table to the fields of `Inference`, as (fields * coefficients, slices, groups)."""
    if is_series(space):
        return functools.partial(_fit_all_series, method=method)
    metric, plane = build_unit_metric(space)
    return functools.partial(sites.fit_sites, metric=metric, plane=plane, method=method)


def evaluate_slices(
    observations: Observations, function: Callable[[Table], Floats], output_count: int, max_rows: int | None = None
) -> list[xr.Variable]:
    """Apply `function` to whole slices, and label each output with the batch dimensions."""
    outputs = apply_to_slices(observations.build_blocks(), function, output_count, max_rows)
    return [xr.Variable(observations.block_dims, outputs[index, ...]) for index in range(output_count)]


def _compute_radius(variance: Floats, degrees_of_freedom: Floats, confidence: float) -> Floats:
    return np.asarray(np.sqrt(variance) * special.stdtrit(degrees_of_freedom, (1 + confidence) / 2))


def _compute_pvalue(estimate: Floats, variance: Floats, degrees_of_freedom: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):  # an exact fit has no variance
        return np.asarray(2 * special.stdtr(degrees_of_freedom, -np.abs(estimate) / np.sqrt(variance)))


def _map_variables(function: Callable[..., Floats], *variables: xr.Variable) -> xr.Variable:
    return xr.apply_ufunc(function, *variables, dask="parallelized", output_dtypes=[float], keep_attrs=False)


def compute_radius(inference: Inference[xr.Variable], confidence: float) -> xr.Variable:
    function = functools.partial(_compute_radius, confidence=confidence)
    return _map_variables(function, inference.variance, inference.degrees_of_freedom)


def compute_statistics(inference: Inference[xr.Variable], confidence: float) -> list[xr.Variable]:
    """Return the estimate, and then the variables of `STATISTIC_NAMES`."""
    estimate, variance, _, inflation, row_count = inference
    radius, pvalue = compute_radius(inference, confidence), _map_variables(_compute_pvalue, *inference[:3])
    return [estimate, variance**0.5, estimate - radius, estimate + radius, pvalue, row_count / inflation]


def label_statistics(
    name: str,
    data: xr.DataArray,
    statistics: list[xr.Variable],
    unit: Unit,
    attrs: Mapping[str, object],
    coords: Mapping[Hashable, xr.Variable] | None = None,
) -> xr.Dataset:
    """Build the result from the estimate, which is called `name`, and the variables of `STATISTIC_NAMES`."""
    units = [unit] * 4 + [Unit()] * 2
    arguments = zip((name, *STATISTIC_NAMES), statistics, units, (name, *_LONG_NAMES), strict=True)
    variables = {key: attach_unit(variable, unit, long_name) for key, variable, unit, long_name in arguments}
    return build_diagnostic_dataset(name, data, variables, coords, **attrs)
