"""`robust=True`: each observation that its neighbors contradict gets an error variance of its own."""

from dataclasses import replace

import xarray as xr

from xned.diagnostics.model import Dependence
from xned.fits.distribution import Distribution, LocationScale
from xned.fits.estimator import Estimator
from xned.fits.folds import Folds
from xned.fits.wrapper import EstimatorWrapper
from xned.kriging.options import KrigingOptions
from xned.kriging.pipeline import EstimatorBuilder
from xned.kriging.transformed import replace_values
from xned.labelled.observations import Observations

_THRESHOLD = 2.5  # in held-out standard errors; 1% of normal errors exceed it
_REJECTION_THRESHOLD = 3.5  # beyond it an observation takes no part in fitting the model
_MAX_INFLATION = 1e10  # of a variance; more would cancel the other terms in rounding
_MODEL_FIT_COUNT = 3  # each reveals the outliers that larger ones concealed from the previous model
_REWEIGHTING_COUNT = 3  # for each model; the first also distrusts an outlier's neighbors, and the others restore them
_NEGLIGIBLE_VARIANCE = 1e-300  # an error variance of exactly zero would remove the nugget too


class RobustEstimator(EstimatorWrapper):
    def __init__(self, inner: Estimator, added_variance: xr.Variable) -> None:
        super().__init__(inner.observations, inner)
        self._added_variance = added_variance

    def get_repr_fields(self) -> dict[str, str]:
        return super().get_repr_fields() | {"robust": "yes"}

    def compute_held_out_distribution(self, folds: Folds | None) -> Distribution:
        """Without an observation's own added variance, which would hide that it is an outlier."""
        distribution = self.inner.compute_held_out_distribution(folds)
        center, scale, errors = distribution.candidates[0]
        stderr = (scale**2 - self._added_variance).clip(0) ** 0.5
        return replace(distribution, stderr=stderr, candidates=[LocationScale(center, stderr, errors)])


def build_robust_estimator(
    build_field: EstimatorBuilder, observations: Observations, options: KrigingOptions
) -> RobustEstimator:
    """Alternate between fitting the model without the outliers, and finding them by their held-out errors."""
    values, is_model_given = observations.table.values[0], isinstance(options.dependence, Dependence)
    known_variance = _NEGLIGIBLE_VARIANCE if options.error_variance is None else options.error_variance
    added_variance, inflation = xr.Variable((), 0.0), xr.Variable((), 1.0)

    def build_estimator(dependence: Dependence) -> RobustEstimator:
        final_options = options._replace(dependence=dependence, error_variance=added_variance + known_variance)
        return RobustEstimator(build_field(observations, final_options), added_variance)

    for _ in range(1 if is_model_given else _MODEL_FIT_COUNT):
        is_rejected = inflation > (_REJECTION_THRESHOLD / _THRESHOLD) ** 4
        dependence = build_field(replace_values(observations, values.where(~is_rejected)), options).get_dependence()
        for _ in range(_REWEIGHTING_COUNT):
            held_out = build_estimator(dependence).compute_held_out_distribution(None)
            scores = (values - held_out.estimate) / held_out.stderr.where(held_out.stderr > 0)
            inflation = ((scores / _THRESHOLD) ** 4).fillna(1.0).clip(1.0, _MAX_INFLATION)
            added_variance = ((inflation - 1) * held_out.stderr**2).fillna(0.0)
            if not is_model_given and values.chunks:  # later fits would compute each earlier iteration again
                inflation, added_variance = (v.compute().chunk(v.chunksizes) for v in (inflation, added_variance))
    return build_estimator(dependence)
