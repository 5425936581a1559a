"""`adjust_pvalues`: control of the false discovery rate among many tests."""

import numpy as np
import xarray as xr

from xned.engine.compiling import Floats
from xned.errors import InputError
from xned.labelled.aliases import DimsLike
from xned.labelled.lookup import read_dimensions
from xned.labelled.numbers import check_value_range, read_floats
from xned.labelled.results import build_data_array
from xned.labelled.settings import with_default_settings


@with_default_settings
def adjust_pvalues(pvalue: xr.DataArray, dim: DimsLike | None = None) -> xr.DataArray:
    """Adjust p-values for the false discovery rate, by the method of Benjamini and Hochberg (1995).

    Among the tests whose adjusted value is below 0.05, at most 5% are expected to be false findings. This also holds
    for positively dependent tests, such as those of neighboring cells.

    Parameters
    ----------
    pvalue : DataArray
        NaN marks a test that was not made. It stays NaN, and does not count.
    dim : str or list of str, optional
        The dimensions along which the tests form one family. By default, all.

    Examples
    --------
    >>> import xarray as xr, xned
    >>> xned.adjust_pvalues(xr.DataArray([0.01, 0.04, float("nan"), 0.5], dims="cell")).values
    array([0.03, 0.06,  nan, 0.5 ])
    """
    if not isinstance(pvalue, xr.DataArray):
        raise InputError(f"pvalue must be a DataArray, such as result.pvalue, not {type(pvalue).__name__}.")
    dims = pvalue.dims if dim is None else read_dimensions(pvalue, dim, "dim")
    message = "pvalue holds {found}, but p-values lie between 0 and 1. Mark missing tests with NaN."
    values = check_value_range(read_floats(pvalue.variable, "pvalue")[0], 0, 1, message)
    adjusted = xr.apply_ufunc(
        _adjust_families,
        values if values.chunks is None else values.chunk(dict.fromkeys(dims, -1)),
        kwargs={"axis_count": len(dims)},
        input_core_dims=[dims],
        output_core_dims=[dims],
        dask="parallelized",
        output_dtypes=[float],
    ).transpose(*pvalue.dims)
    adjusted.attrs = {"long_name": "p-value adjusted for the false discovery rate"}
    return build_data_array(adjusted, pvalue.coords, pvalue.name)


def _adjust_families(pvalues: Floats, axis_count: int) -> Floats:
    if not pvalues.size:
        return pvalues
    flat = pvalues.reshape(*pvalues.shape[: pvalues.ndim - axis_count], -1)
    order = np.argsort(flat, axis=-1)  # NaN is last
    scaled = np.take_along_axis(flat, order, -1) / np.arange(1, flat.shape[-1] + 1)
    scaled *= np.isfinite(flat).sum(axis=-1, keepdims=True)
    np.put_along_axis(
        flat := np.empty(flat.shape), order, np.fmin.accumulate(scaled[..., ::-1], axis=-1)[..., ::-1], -1
    )
    return flat.reshape(pvalues.shape)
