"""The covariance model that `krige` fits by default, or for a named family, allowing for known measurement errors."""

from dataclasses import replace

import numpy as np
import xarray as xr

from xned.covariance.likelihood import LikelihoodResult
from xned.covariance.local_scale import fit_local_scale
from xned.covariance.model import CovarianceModel
from xned.diagnostics.likelihood_fit import build_fitted_dependence, estimate_slices, fit_family, fit_structure
from xned.diagnostics.model import Dependence
from xned.labelled.observations import Observations

_WEIGHTING_ITERATION_COUNT = 3  # the weights and the nugget then agree to within the nugget's sampling error
_MIN_NUGGET_RATIO = 1e-3  # of the typical error variance, so that no weight is infinite


def _fit_structure(observations: Observations, family: str | None) -> LikelihoodResult:
    return fit_family(observations, family) if family else fit_structure(observations)


def _fit_with_known_errors(observations: Observations, family: str | None, error_variance: xr.Variable) -> Dependence:
    """Fit a model whose nugget is the noise in excess of `error_variance`.

    The likelihood estimates one factor of the noise variances, whose ratios it takes as weights. The nugget is
    iterated until that factor is one, or until the nugget vanishes.
    """
    error_variance = error_variance.compute()
    known = error_variance.values[np.isfinite(error_variance.values)]
    typical = nugget = float(np.quantile(known[known > 0], 0.1))  # the precise observations determine the nugget

    def compute_excess(factors: np.ndarray) -> np.ndarray:
        """Regress the fitted noise, ``factors * (known + nugget)``, less `known` on a constant."""
        weights = (known + nugget) ** -2.0
        return np.maximum(factors * np.average(known + nugget, weights=weights) - np.average(known, weights=weights), 0)

    for iteration in range(_WEIGHTING_ITERATION_COUNT):
        weighted = replace(observations, table=observations.table._replace(weights=(1 / (error_variance + nugget),)))
        result = _fit_structure(weighted, family)
        if iteration + 1 < _WEIGHTING_ITERATION_COUNT and result.replicates:
            nugget = max(
                float(compute_excess(np.array(np.nanmedian(result.model.nugget)))), _MIN_NUGGET_RATIO * typical
            )
    estimates = estimate_slices(weighted, result)
    model = CovarianceModel(estimates.model.components, compute_excess(estimates.model.nugget))
    return build_fitted_dependence(observations, result, replace(estimates, model=model), fit_local_scale(result))


def fit_dependence(observations: Observations, family: str | None, error_variance: xr.Variable | None) -> Dependence:
    """Return the model of every slice. Lazy data are computed."""
    if error_variance is not None and (error_variance > 0).any():
        return _fit_with_known_errors(observations, family, error_variance)
    result = _fit_structure(observations, family)
    return build_fitted_dependence(observations, result, estimate_slices(observations, result), fit_local_scale(result))
