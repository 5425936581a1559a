"""The option `measurement_error`."""

import numpy as np
import xarray as xr

from xned.errors import InputError
from xned.fits.thresholds import read_value
from xned.kriging.transformed import replace_values
from xned.labelled.lengths import split_amount
from xned.labelled.lookup import find_variable
from xned.labelled.numbers import check_value_range, read_floats
from xned.labelled.observations import Observations
from xned.labelled.units import convert_units


def read_error_variance(
    observations: Observations, measurement_error: object
) -> tuple[Observations, xr.Variable | None]:
    """Return the observations whose standard error is known, and its square in their unit."""
    if measurement_error is None:
        return observations, None
    data, unit, argument = observations.data, observations.unit.get_difference_unit(), "measurement_error"
    is_number = not (isinstance(measurement_error, str) and measurement_error in data.coords)
    if is_number and not np.isnan(split_amount(measurement_error)[0]):
        errors = xr.Variable((), read_value(measurement_error, argument, unit, is_difference=True))
    elif isinstance(measurement_error, float):
        raise InputError("measurement_error=nan is not allowed. Give a standard error from 0 up, or None.")
    else:
        errors, error_unit = read_floats(find_variable(data, measurement_error, argument), argument)
        errors = errors.copy(data=convert_units(errors.data, error_unit.get_difference_unit(), unit, argument))
    message = "measurement_error holds {value}. Standard errors must not be negative; give NaN to leave a value out."
    errors = check_value_range(errors, 0, 1e150, message)
    return replace_values(observations, observations.table.values[0].where(errors.notnull())), errors.fillna(0.0) ** 2
