"""`estimate_correlation`: the correlation of two variables that are each dependent along their location."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import xarray as xr
from scipy import special, stats

from xned.diagnostics.linear_model.averaging import Inference
from xned.diagnostics.linear_model.inference import (
    STATISTIC_NAMES,
    align_pair,
    build_table_fit,
    describe_model,
    evaluate_slices,
    label_statistics,
)
from xned.diagnostics.linear_model.series import LeastSquares
from xned.engine.compiling import Floats
from xned.engine.table import Table
from xned.engine.threads import split_range
from xned.labelled.aliases import DimsLike, VariablesLike
from xned.labelled.areas import apply_area_weights
from xned.labelled.numbers import read_choice_option, read_probability_option
from xned.labelled.observations import read_observations, read_values
from xned.labelled.settings import with_default_settings
from xned.labelled.units import Unit

_BLOCK_SIZE = 1 << 20  # values whose temporary copies are held at once
_SPEARMAN_VARIANCE_RATIO = 1.06  # of Fisher's z to Pearson's (Fieller, Hartley and Pearson, 1957)


@with_default_settings
def estimate_correlation(
    data: xr.DataArray,
    other: xr.DataArray,
    on: VariablesLike,
    *,
    method: str = "pearson",
    confidence: float = 0.95,
    dim: DimsLike | None = None,
    sphere: bool | None = None,
) -> xr.Dataset:
    """Estimate the correlation with `other`, with limits and a p-value that allow for dependence in both.

    A trend or a seasonal cycle counts as variation. Remove it first to correlate anomalies.

    Parameters
    ----------
    other : DataArray
        It is aligned and broadcast with the data, as in `xarray.corr`. Only pairs of valid values are used.
    on : str, DataArray, or a list of them
        The location along which both are dependent: times, sites, or both. Other dimensions are kept. The cells of a
        lon/lat grid are weighted by area.
    method : {"pearson", "spearman"}
    confidence : float
        The confidence level of the limits.
    dim, sphere
        As for `regress`.

    Returns
    -------
    Dataset
        ``correlation``, ``stderr``, ``lower``, ``upper``, the two-sided ``pvalue`` of no correlation, and ``n_eff``:
        the number of independent pairs that would give this error.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xned
    >>> steps = np.random.default_rng(1).normal(size=(2, 300))
    >>> first, second = xr.DataArray(steps.cumsum(axis=1), coords={"walk": [0, 1], "day": np.arange(300)})
    >>> bool(first.ned.estimate_correlation(second, "day").n_eff < 30)
    True
    """
    data, other = align_pair(data, other, "estimate_correlation")
    observations = apply_area_weights(read_observations(data, on, dim=dim, sphere=sphere), sphere)
    method = read_choice_option(method, "method", ("pearson", "spearman"))
    confidence = read_probability_option(confidence, "confidence")
    observations = replace(observations, table=observations.table._replace(extras=(read_values(other)[0],)))
    fit = build_table_fit(observations.space, LeastSquares(is_last_only=True, is_ordinary=True))
    function = functools.partial(_correlate_slices, fit=fit, is_ranked=method == "spearman", confidence=confidence)
    statistics = evaluate_slices(observations, function, 1 + len(STATISTIC_NAMES))
    attrs = {"method": method, "model": describe_model(observations.space), "confidence": confidence}
    return label_statistics("correlation", data, statistics, Unit(), attrs)


def _correlate_slices(table: Table, fit: Callable[[Table], Floats], is_ranked: bool, confidence: float) -> Floats:
    slice_ranges = split_range(table.shape[0], _BLOCK_SIZE // (table.shape[1] * table.shape[2]))
    return np.hstack(
        [_correlate_block(table.select_slices(slice_range), fit, is_ranked, confidence) for slice_range in slice_ranges]
    )


def _correlate_block(table: Table, fit: Callable[[Table], Floats], is_ranked: bool, confidence: float) -> Floats:
    is_valid = np.broadcast_to(table.compute_valid_mask() & np.isfinite(table.extras[0]), table.shape)
    pair = np.array([np.where(is_valid, column, np.inf) for column in (table.values[0], table.extras[0])], float)
    pair = np.where(is_valid, stats.rankdata(pair, axis=-1) if is_ranked else pair, np.nan)
    # The correlation is the slope of either standardized variable on the other, so each gives its variance.
    fits = [Inference(*fit(table._replace(covariates=(x,), values=(y,), extras=()))) for x, y in (pair, pair[::-1])]
    correlation = np.sign(fits[0].estimate) * np.sqrt(np.abs(fits[0].estimate * fits[1].estimate)).clip(max=1)
    inflation = np.nan_to_num(np.sqrt(fits[0].inflation * fits[1].inflation), nan=1.0)
    degrees_of_freedom = 4 / (1 / fits[0].degrees_of_freedom + 1 / fits[1].degrees_of_freedom)
    residual_count = (fits[0].row_count - 2) / np.where(np.isfinite(correlation), inflation, np.nan)

    deviation = np.sqrt((_SPEARMAN_VARIANCE_RATIO if is_ranked else 1) / residual_count)  # of Fisher's z
    with np.errstate(divide="ignore"):  # a correlation of one
        z = np.arctanh(correlation)
    radius = deviation * special.stdtrit(degrees_of_freedom, (1 + confidence) / 2)
    pvalue = 2 * special.stdtr(degrees_of_freedom, -np.abs(z) / deviation)
    stderr = (1 - correlation**2) * deviation
    return np.stack([correlation, stderr, np.tanh(z - radius), np.tanh(z + radius), pvalue, residual_count + 2])
