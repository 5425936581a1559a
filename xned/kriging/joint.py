"""A kriging estimator whose distributions also say how the errors at different targets are related."""

import functools
from dataclasses import replace
from math import prod

import numpy as np
import xarray as xr

from xned.errors import InputError
from xned.fits.distribution import Distribution
from xned.fits.error_model import stack_parameters
from xned.fits.error_terms import ErrorTerm
from xned.fits.estimator import Estimator, HasPeriod
from xned.fits.wrapper import EstimatorWrapper
from xned.kriging.estimator import build_kriging_estimator
from xned.kriging.options import KrigingOptions
from xned.labelled.aliases import ChunksLike
from xned.labelled.observations import Observations
from xned.labelled.sample import label_parameters
from xned.labelled.targets import Targets


class JointEstimator(EstimatorWrapper):
    def __init__(self, observations: Observations, options: KrigingOptions) -> None:
        estimator = build_kriging_estimator(observations, options)
        super().__init__(observations, estimator)
        self._kriging, self._error_variance = estimator, options.error_variance

    def compute_distribution(self, targets: Targets, *, with_noise: bool, chunks: ChunksLike | None) -> Distribution:
        distribution = self.inner.compute_distribution(targets, with_noise=with_noise, chunks=chunks)
        build_terms = functools.partial(self._build_error_terms, targets, distribution.stderr, with_noise)
        return replace(distribution, build_error_terms=build_terms)

    def _build_error_terms(self, targets: Targets, scale: xr.Variable, with_noise: bool) -> list[ErrorTerm]:
        observations, model = self.observations, self._kriging.error_model.covariance
        sizes, dims = observations.data.sizes, observations.block_dims
        batch_shape = [sizes[dim] for dim in observations.batch_dims]
        term = ErrorTerm(
            scale,
            observations.table._replace(extras=() if self._error_variance is None else (self._error_variance,)),
            {dim: sizes[dim] for dim in observations.sample_dims},
            targets.table,
            model.map_slices(lambda array: np.empty((0, 0))),
            label_parameters(dims, stack_parameters(model).reshape(-1, *(sizes[dim] for dim in dims))),
            xr.Variable(observations.batch_dims, np.arange(prod(batch_shape)).reshape(batch_shape)),
            with_noise,
        )
        return [term]


def compute_joint_distribution(
    estimator: Estimator, targets: Targets, method_name: str, *, with_noise: bool, chunks: ChunksLike | None
) -> tuple[Distribution, list[ErrorTerm]]:
    """Return the distribution at the targets, and the independent parts of its error on the latent scale."""
    if isinstance(estimator, HasPeriod):
        raise InputError(f"{method_name} does not support directions. Krige their sine and cosine, or the components.")
    distribution = estimator.compute_distribution(targets, with_noise=with_noise, chunks=chunks)
    assert distribution.build_error_terms is not None
    return distribution, distribution.build_error_terms()
