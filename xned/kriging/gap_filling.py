"""`fill_gaps`: an array with its missing values kriged."""

import functools
import inspect
from dataclasses import replace
from typing import Any

import xarray as xr

from xned.covariance.transforms import LINKS
from xned.errors import InputError
from xned.fits.estimator import MaxDistance
from xned.fits.fit import Fit
from xned.kriging.krige import krige
from xned.kriging.network import NetworkEstimator, split_network
from xned.kriging.options import read_kriging_options
from xned.kriging.pipeline import ValueOptions, build_value_estimator
from xned.labelled.aliases import VariablesLike
from xned.labelled.directions import read_transform
from xned.labelled.numbers import read_probability_option
from xned.labelled.observations import Observations, read_observations, read_values
from xned.labelled.results import attach_unit, build_data_array, build_dataset
from xned.labelled.settings import with_default_settings
from xned.labelled.units import get_array_unit, get_magnitude_variable

_NETWORK_OPTIONS = frozenset({"linear", "sphere", "neighbors", "transform", "value_range"})
_PACKING_ATTRS = "_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned", "actual_range"


def _load_observations(observations: Observations) -> Observations:
    return replace(observations, table=observations.table.map_columns(xr.Variable.compute))


def _fit_network(
    data: xr.DataArray, on: VariablesLike, max_distance: MaxDistance, options: dict[str, Any]
) -> Fit | None:
    """Return the fit of a station network, or None if the data or the options call for plain kriging."""
    defaults = inspect.signature(krige).parameters
    if max_distance not in (None, False) or any(
        value is not defaults[name].default for name, value in options.items() if name not in _NETWORK_OPTIONS
    ):
        return None
    observations = read_observations(data, on, sphere=options.get("sphere"), linear=options.get("linear"))
    transform = read_transform(data, options.get("transform", "auto"), tuple(LINKS))
    if transform == "direction" or split_network(observations) is None:
        return None
    network = split_network(_load_observations(observations))
    assert network is not None
    kriging_options = read_kriging_options(options.get("neighbors"), None, network.maps.row_count)
    values = ValueOptions(transform, options.get("value_range", "auto"), may_calibrate=False)
    return Fit(
        build_value_estimator(
            network.maps, kriging_options, values, functools.partial(NetworkEstimator, network.series)
        )
    )


@with_default_settings
def fill_gaps(
    data: xr.DataArray,
    on: VariablesLike,
    max_distance: MaxDistance = None,
    *,
    confidence: float | None = None,
    **krige_options: Any,
) -> xr.DataArray | xr.Dataset:
    """Replace missing values by kriged ones, in a series, an image or a station network.

    In data by station and time, with the sites and the time in `on`, each station has its own level and its own
    relation to its neighbours. That loads lazy data, and applies with the options `linear`, `neighbors`, `transform`,
    `value_range` and `sphere`; with any other, the network is kriged in place and time.

    Parameters
    ----------
    on : str, DataArray, or a list of them
        As for `krige`.
    max_distance : length, mapping or False, optional
        Gaps farther than this from every observation stay NaN. See `Fit`.
    confidence : float, optional
        If given, the result is a Dataset that also has the prediction limits of each filled value.
    **krige_options
        As for `krige`.

    Returns
    -------
    DataArray or Dataset
        The data as floats, with observed values unchanged. With `confidence`: that as `estimate`, and `stderr`,
        `lower` and `upper`, in which an observed value has no error.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xned
    >>> y = xr.DataArray([1.0, np.nan, 3], coords={"x": [0, 1, 2]})
    >>> y.ned.fill_gaps("x", dependence=xned.Dependence("exponential", sill=1, range=2)).values.round(6)
    array([1., 2., 3.])
    """
    if unknown_names := krige_options.keys() - inspect.signature(krige).parameters.keys():
        raise InputError(f"{unknown_names.pop()!r} is not an option of fill_gaps or of krige. Remove it.")
    level = 0.5 if confidence is None else read_probability_option(confidence, "confidence")
    network_fit = _fit_network(data, on, max_distance, krige_options)
    fit = network_fit or krige(data, on, **krige_options)
    if network_fit or confidence is not None:
        results = fit.interval(kind="prediction", confidence=level, max_distance=max_distance)
    else:
        results = fit.predict(max_distance=max_distance).to_dataset(name="estimate")
    values, unit = read_values(data)

    def fill_values(name: str, observed: xr.Variable) -> xr.Variable:
        predicted = get_magnitude_variable(results[name]).transpose(*values.dims).astype(values.dtype)
        return observed.where(values.notnull(), predicted)

    attrs = {key: value for key, value in data.attrs.items() if key not in _PACKING_ATTRS}
    estimate = attach_unit(fill_values("estimate", values), unit)
    estimate.attrs = attrs | estimate.attrs | {key: attrs[key] for key in ["units"] if key in attrs}
    if confidence is None:
        return build_data_array(estimate, data.coords, data.name)
    variables = {
        name: attach_unit(fill_values(name, observed), get_array_unit(results[name]), results[name].attrs["long_name"])
        for name, observed in {"stderr": 0 * values, "lower": values, "upper": values}.items()
    }
    return build_dataset({"estimate": estimate} | variables, data.coords, confidence=level)
