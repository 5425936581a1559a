"""What the error in the directions adds to the error of an estimate, by the delta method.

Perturbing direction k towards a combination u of the selected variables that the indices leave out moves the
estimate by u times its slope along k. The perturbations have the covariance of least squares on these products.
"""

from dataclasses import replace

import numpy as np
import xarray as xr

from xned.engine.compiling import Floats
from xned.fits.distribution import Distribution
from xned.sparse.predictors import COMBINATION


def _build_design(complement: Floats, *slopes: Floats) -> Floats:
    return np.concatenate([slope[..., None] * complement for slope in slopes], axis=-1)


def estimate_perturbation_covariance(complement: Floats, slopes: list[Floats], residuals: Floats) -> Floats:
    """From the observations' left-out combinations, of (rows, combinations), their slopes and their residuals."""
    design = _build_design(complement, *slopes)
    variance = residuals @ residuals / max(len(residuals) - design.shape[1] - 2, 1)
    return variance * np.linalg.pinv(design.T @ design, hermitian=True)


def _compute_added_variance(complement: Floats, *slopes: Floats, covariance: Floats) -> Floats:
    design = _build_design(complement, *slopes)
    return np.sum(design @ covariance * design, axis=-1)


def compute_direction_variance(complement: xr.Variable, slopes: list[xr.Variable], covariance: Floats) -> xr.Variable:
    return xr.apply_ufunc(
        _compute_added_variance,
        complement,
        *slopes,
        input_core_dims=[[COMBINATION], *([] for _ in slopes)],
        kwargs={"covariance": covariance},
        dask="parallelized",
        output_dtypes=[float],
    )


def add_variance(distribution: Distribution, added_variance: xr.Variable | float, with_noise: bool) -> Distribution:
    """Add an independent error to `distribution`."""
    variance = distribution.stderr**2 + added_variance
    fraction = 1.0 if with_noise else (distribution.stderr**2 / variance.where(variance > 0)).fillna(1.0)
    return replace(
        distribution,
        stderr=variance**0.5,
        n_eff=distribution.n_eff * fraction,
        candidates=[c._replace(scale=(c.scale**2 + added_variance) ** 0.5) for c in distribution.candidates],
        compute_field_size=None,  # the added error varies along other combinations than the indices
    )
