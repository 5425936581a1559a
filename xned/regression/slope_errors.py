"""The standard errors of a local polynomial's slopes."""

import functools
from dataclasses import replace

import dask
import dask.array as da
import numpy as np
import xarray as xr

from xned.chunked.local import Operation
from xned.diagnostics.model import Dependence
from xned.engine.compiling import Floats
from xned.engine.local.smoother import Smoother
from xned.engine.search.index import Index
from xned.engine.table import Table
from xned.fits.error_model import ErrorModel, apply_with_model
from xned.labelled.aliases import ChunksLike
from xned.labelled.observations import Dims
from xned.labelled.targets import Targets
from xned.regression.error_source import FIELD, ErrorSource
from xned.regression.operations import _rescale_slopes
from xned.regression.propagation import Propagation, propagate_block
from xned.regression.window import Window


def _compute_block(index: Index, targets: Table, smoother: Smoother, *, model: ErrorModel, is_field: bool) -> Floats:
    """A field's correlated part is signal, so only the nugget is an error in its smoothed slope."""
    if is_field:
        covariance = model.covariance.scale_variance(np.zeros(()))
        model = replace(model, covariance=replace(covariance, nugget=model.covariance.nugget))
    errors = [np.zeros(())]  # in the place of the estimate
    for term in range(1, 1 + smoother.slope_count):
        result = Propagation(*propagate_block(index, targets, smoother, model=model, term=term))
        errors.append(np.sqrt(result.variance.clip(0) * result.local_scale))
    return _rescale_slopes(np.array(np.broadcast_arrays(*errors)), smoother)


def _propagate_errors(
    source: ErrorSource, window: Window, targets: Targets, chunks: ChunksLike | None
) -> list[xr.Variable]:
    function = functools.partial(_compute_block, is_field=source.estimand == FIELD)
    operation = Operation(function, window.options.slope_count, window.is_fixed)
    return apply_with_model(source.sample, operation, source.model, targets, window.get_smoother(), chunks)


def _compute_array(source: ErrorSource, window: Window, targets: Targets, dims: Dims) -> Floats:
    errors = _propagate_errors(source, window, targets, None)
    return np.array(dask.compute(*(error.transpose(*dims).data for error in errors)))


def compute_slope_errors(
    source: ErrorSource, window: Window, targets: Targets, chunks: ChunksLike | None, like: xr.Variable
) -> list[xr.Variable]:
    """Return the standard error of each output of the slope operation, one of which is `like`.

    Fitting the error model computes lazy data, which a given window must not. So it is deferred to one task.
    """
    is_lazy = any(column.chunks for column in source.sample.table.columns)
    if not is_lazy or window.candidate_scores or isinstance(source.dependence, Dependence):
        return _propagate_errors(source, window, targets, chunks)
    task = dask.delayed(functools.partial(_compute_array, source, window, targets, like.dims), pure=True)()
    errors = da.from_delayed(task, (window.options.slope_count, *like.shape), float)
    return [xr.Variable(like.dims, error).chunk(like.chunksizes) for error in errors]
