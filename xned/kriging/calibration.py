"""The shape of an amount's latent errors, from held-out observations.

No transform makes rain Gaussian: its errors stay peaked, and are skewed where little falls. So a new observation's
standardized error is mapped through the quantiles of held-out ones at a like level, the estimate in standard errors.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy import special

from xned.engine.compiling import Floats
from xned.fits.distribution import Distribution, ValueTransform
from xned.fits.error_terms import TARGET_DIM, flatten_dims

_LEVEL_COUNT = 4  # the shape changes slowly with the level
_SCORES = np.linspace(-2.5, 2.5, 21)  # normal scores of the tabulated quantiles; beyond them the tails stay normal
_PRIOR_COUNT = 100  # of normal errors that join those at each level, so that a small sample stays nearly normal
_MIN_SLOPE = 0.05  # keeps the map invertible
_MAX_ERROR_COUNT = 1 << 17
_TABLE_SIZES = {"xned level": _LEVEL_COUNT, "xned score": 1 + len(_SCORES)}


def _compute_censored_quantiles(errors: Floats, is_exact: np.ndarray, weights: Floats) -> Floats:
    """Return the Kaplan-Meier quantiles at `_SCORES`. An error that is not exact is an upper bound."""
    prior = special.ndtri((np.arange(10 * _PRIOR_COUNT) + 0.5) / (10 * _PRIOR_COUNT))
    errors, weights = np.append(errors, prior), np.append(weights, np.full(prior.shape, 0.1))
    order = np.argsort(errors, kind="stable")
    is_exact, weights = np.append(is_exact, np.ones(prior.shape, bool))[order], weights[order]
    hazards = is_exact * weights / weights.cumsum()
    probabilities = np.cumprod((1 - hazards)[::-1])[::-1]  # of a smaller error
    quantiles = np.interp(special.ndtr(_SCORES), probabilities[is_exact], errors[order][is_exact])
    return np.maximum.accumulate(quantiles - _MIN_SLOPE * _SCORES) + _MIN_SLOPE * _SCORES


def _fit_table(latent: Floats, center: Floats, scale: Floats, *, censored_value: float) -> Floats:
    """Return one row for each level: that level, then the quantiles of the errors there."""
    rows = np.flatnonzero(~np.isnan(latent + center) & (scale > 0))
    if not rows.size:
        return np.column_stack([np.arange(_LEVEL_COUNT), np.tile(_SCORES, (_LEVEL_COUNT, 1))])
    levels = center[rows] / scale[rows]
    order = np.argsort(levels)[:: len(rows) // _MAX_ERROR_COUNT + 1]
    rows, levels = rows[order], levels[order]
    errors, is_exact = (latent[rows] - center[rows]) / scale[rows], latent[rows] > censored_value
    nodes = np.quantile(levels, (np.arange(_LEVEL_COUNT) + 0.5) / _LEVEL_COUNT)
    weights = (np.interp(levels, nodes, indicator) for indicator in np.eye(_LEVEL_COUNT))
    quantiles = [_compute_censored_quantiles(errors[w > 0], is_exact[w > 0], w[w > 0]) for w in weights]
    return np.column_stack([nodes, quantiles])


def fit_error_table(held_out: Distribution, latent: xr.Variable, *, is_censored: bool) -> xr.Variable:
    """Tabulate the errors of the `latent` values, pooled over all slices. Zeros are upper bounds if `is_censored`."""
    center, scale, _ = held_out.candidates[0]
    return xr.apply_ufunc(
        _fit_table,
        *(flatten_dims(variable, latent.sizes) for variable in (latent, center, scale)),
        kwargs={"censored_value": 0.0 if is_censored else -np.inf},
        input_core_dims=[[TARGET_DIM]] * 3,
        output_core_dims=[list(_TABLE_SIZES)],
        dask="parallelized",
        output_dtypes=[float],
        dask_gufunc_kwargs={"output_sizes": _TABLE_SIZES},
    )


def _map_scores(scores: Floats, levels: Floats, table: Floats) -> Floats:
    inner, total = np.clip(scores, _SCORES[0], _SCORES[-1]), 0.0
    for indicator, quantiles in zip(np.eye(_LEVEL_COUNT), table[:, 1:], strict=True):
        total = total + np.interp(levels, table[:, 0], indicator) * np.interp(inner, _SCORES, quantiles)
    return total + (scores - inner)


def _invert_scores(errors: Floats, levels: Floats, table: Floats) -> Floats:
    lower = np.interp(levels, table[:, 0], table[:, 1])
    scores = _SCORES[0] + np.minimum(errors - lower, 0)
    for step, quantiles in zip(np.diff(_SCORES), table[:, 2:].T, strict=True):
        upper = np.interp(levels, table[:, 0], quantiles)
        scores, lower = scores + step * np.clip((errors - lower) / (upper - lower), 0, 1), upper
    return scores + np.maximum(errors - lower, 0)


@dataclass(frozen=True, eq=False)
class CalibratedTransform:
    """Reshapes the error about `center`, and then applies `outer`."""

    outer: ValueTransform
    center: xr.Variable
    scale: xr.Variable
    table: xr.Variable

    def compute_values(self, latent: xr.Variable) -> xr.Variable:
        return self.outer.compute_values(self._reshape_errors(_map_scores, latent))

    def compute_threshold(self, values: xr.Variable) -> xr.Variable:
        return self._reshape_errors(_invert_scores, self.outer.compute_threshold(values))

    def _reshape_errors(self, function: Callable[[Floats, Floats, Floats], Floats], latent: xr.Variable) -> xr.Variable:
        scale = self.scale.where(self.scale > 0)
        errors = xr.apply_ufunc(
            lambda scores, levels, table: function(scores, levels, table.reshape(table.shape[-2:])),
            (latent - self.center) / scale,
            self.center / scale,
            self.table,
            input_core_dims=[[], [], list(_TABLE_SIZES)],
            dask="parallelized",
            output_dtypes=[float],
        )
        return (self.center + scale * errors).where(self.scale != 0, latent)
