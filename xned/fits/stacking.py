"""Variables on the same sites as the slices of one fit, so that they share its neighbour search."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xned.fits.fit import Fit
from xned.labelled.directions import is_direction
from xned.labelled.numbers import is_given
from xned.labelled.observations import read_values
from xned.labelled.results import attach_unit, build_data_array, get_descriptive_attrs
from xned.labelled.units import Unit

VARIABLE_DIM = "xned_variable"
# With a given window, these parameters of `regress` mean the same for every variable, and choose nothing from values.
_SHARED_PARAMETERS = {
    *("on", "dim", "group_by", "period", "sphere", "linear", "weights", "location", "dependence", "estimand"),
    *("bandwidth", "neighbors", "degree", "kernel", "robust"),
}


class _Description(NamedTuple):
    unit: Unit
    dtype: np.dtype
    attrs: dict[str, str]


@dataclass(frozen=True, eq=False)
class StackedFit:
    """A fit whose estimates in each slice along `VARIABLE_DIM` equal those of that variable's own fit."""

    fit: Fit
    values: xr.DataArray  # decoded, with coordinates; the caller cannot modify either
    descriptions: Mapping[Hashable, _Description]

    def extract_variable(self, name: Hashable) -> xr.DataArray:
        """Return the data of one variable, as they were when the fit was built."""
        unit, dtype, attrs = self.descriptions[name]
        array = self.values.isel({VARIABLE_DIM: list(self.descriptions).index(name)})
        variable = attach_unit(array.variable.astype(dtype, copy=False), unit, **attrs, **array.attrs)
        return xr.DataArray(variable, array.coords, name=name)

    def split_estimate(self, estimate: xr.DataArray) -> dict[Hashable, xr.DataArray]:
        """Return each variable's estimate with its own unit, dtype and attributes."""
        results = {}
        for index, (name, (unit, dtype, attrs)) in enumerate(self.descriptions.items()):
            numbers = estimate.variable.isel({VARIABLE_DIM: index}).astype(dtype, copy=False)
            results[name] = build_data_array(
                attach_unit(numbers, unit, **attrs, **estimate.attrs), estimate.coords, name
            )
        return results


def _has_common_scales(fit: Fit, values: xr.Variable, arguments: Mapping[str, Any]) -> bool:
    """Test whether the scales that follow from the observed sites are the same for every variable."""
    observations = fit._observations
    has_fixed_metric = is_given(arguments.get("bandwidth")) or observations.space.has_single_scale
    if has_fixed_metric and len(observations.covariates) < 2:
        return True
    return not values.chunks and bool((values.isnull() == values[0].isnull()).all())


def _stack_variables(arrays: Mapping[Hashable, xr.DataArray]) -> tuple[xr.DataArray, dict[Hashable, _Description]]:
    first = next(iter(arrays.values()))
    columns: Any = [None] * len(arrays) if first.chunks else np.empty((len(arrays), *first.shape))
    descriptions = {}
    for index, (name, array) in enumerate(arrays.items()):
        column, unit = read_values(array)
        columns[index], descriptions[name] = column.data, _Description(unit, column.dtype, get_descriptive_attrs(array))
    values = np.stack(columns).astype(float) if first.chunks else columns
    attrs = {key: value for key, value in (first.encoding | first.attrs).items() if key in ("crs", "grid_mapping")}
    return xr.DataArray(values, first.coords.copy(deep=True), (VARIABLE_DIM, *first.dims), attrs=attrs), descriptions


def build_stacked_fits(
    function: Callable[..., Fit], arrays: Mapping[Hashable, xr.DataArray], arguments: Mapping[str, Any]
) -> list[StackedFit]:
    """Return one fit for each set of two or more `arrays` that can share it without changing their estimates."""
    has_given_window = is_given(arguments.get("bandwidth")) or is_given(arguments.get("neighbors"))
    parameters = {key for key, value in arguments.items() if value is not None}
    if function.__name__ != "regress" or not has_given_window or not parameters <= _SHARED_PARAMETERS:
        return []
    names_by_layout: dict[Hashable, list[Hashable]] = {}
    for name, array in arrays.items():
        if not is_direction(array):
            crs_metadata = [str((array.encoding | array.attrs).get(key)) for key in ("crs", "grid_mapping")]
            names_by_layout.setdefault((array.dims, bool(array.chunks), *crs_metadata), []).append(name)
    stacked_fits = []
    for names in (names for names in names_by_layout.values() if len(names) > 1):
        values, descriptions = _stack_variables({name: arrays[name] for name in names})
        # Estimates with a given window do not depend on the model of the errors, whose unit suits only one variable.
        is_model = not isinstance(arguments.get("dependence"), str | None)
        fit = function(values, **({**arguments, "dependence": "independent"} if is_model else arguments))
        if _has_common_scales(fit, values.variable, arguments):
            stacked_fits.append(StackedFit(fit, values, descriptions))
    return stacked_fits
