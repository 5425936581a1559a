"""``.ned``: each method is the top-level function of its name, applied to a DataArray or to a Dataset's variables."""

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any

import xarray as xr

import xned
lazy from xned.fits.dataset_fit import call_on_dataset


class _ForwardedMethod:
    """Looks the function up on first use, which triggers its lazy import."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, accessor: NedAccessor | None, owner: type) -> Callable[..., Any]:
        function = getattr(xned, self._name)
        if accessor is None:
            return function
        if isinstance(accessor._data, xr.Dataset):
            function = functools.wraps(function)(functools.partial(call_on_dataset, function))
        return MethodType(function, accessor._data)


@xr.register_dataset_accessor("ned")
@xr.register_dataarray_accessor("ned")
class NedAccessor:
    """Regression, dependence diagnostics and bounds along labelled dimensions.

    On a Dataset, each method applies to every numeric variable that spans the sample, and names in its arguments may
    be data variables. Results are one Dataset, and fits are a `DatasetFit`.
    """

    def __init__(self, data: xr.DataArray | xr.Dataset) -> None:
        self._data = data

    regress = _ForwardedMethod()
    krige = _ForwardedMethod()
    fill_gaps = _ForwardedMethod()
    regress_curves = _ForwardedMethod()
    regress_sparse = _ForwardedMethod()

    variogram = _ForwardedMethod()
    dependence = _ForwardedMethod()
    mean = _ForwardedMethod()
    moran = _ForwardedMethod()
    memory = _ForwardedMethod()
    geometry = _ForwardedMethod()
    small_ball = _ForwardedMethod()

    estimate_trend = _ForwardedMethod()
    estimate_coefficients = _ForwardedMethod()
    estimate_correlation = _ForwardedMethod()
    compare_means = _ForwardedMethod()

    bernstein = _ForwardedMethod()
