"""`transform="sqrt"` and `"log"`: an estimator of an amount, built on one of its latent values."""

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from xned.covariance.transforms import LOG, SQRT, Link
from xned.diagnostics.model import Dependence
from xned.engine.compiling import Floats
from xned.fits.distribution import Distribution
from xned.fits.estimator import Estimator
from xned.fits.folds import Folds
from xned.fits.value_range import check_values
from xned.fits.wrapper import EstimatorWrapper
from xned.kriging.calibration import CalibratedTransform, fit_error_table
from xned.labelled.aliases import ChunksLike
from xned.labelled.observations import Observations
from xned.labelled.targets import Targets
from xned.labelled.units import Unit


def _apply_link(function: Callable[..., Floats], *variables: xr.Variable | float) -> xr.Variable:
    return xr.apply_ufunc(function, *variables, dask="parallelized", output_dtypes=[float])


def compute_deviations(link: Link, *arguments: xr.Variable | float) -> tuple[xr.Variable, xr.Variable]:
    """Apply `link.compute_deviations` to labelled arguments."""
    return xr.apply_ufunc(
        link.compute_deviations, *arguments, output_core_dims=[[], []], dask="parallelized", output_dtypes=[float] * 2
    )


@dataclass(frozen=True, eq=False)
class AmountTransform:
    """Maps a latent value to the amount's mean over a noise of `noise_variance`, which is zero for an observation."""

    link: Link
    noise_variance: xr.Variable | float = 0.0

    def compute_values(self, latent: xr.Variable) -> xr.Variable:
        return _apply_link(self.link.compute_mean, latent, self.noise_variance)

    def compute_threshold(self, values: xr.Variable) -> xr.Variable:
        assert isinstance(self.noise_variance, float), "probabilities are those of a new observation"
        is_attained = values > 0 if self.link == LOG else values >= 0
        threshold = _apply_link(self.link.compute_latent, values.where(is_attained))
        return threshold.where(is_attained | values.isnull(), -np.inf)


class TransformedEstimator(EstimatorWrapper):
    """The estimate is the amount's mean, and not the median that the inverse transform alone would give."""

    def __init__(self, observations: Observations, inner: Estimator, link: Link, *, is_calibrated: bool) -> None:
        super().__init__(observations, inner)
        self.link, self._is_calibrated = link, is_calibrated

    def get_dependence(self) -> Dependence:
        return copy.replace(self.inner.get_dependence(), transform=self.link.name)

    def get_repr_fields(self) -> dict[str, str]:
        return super().get_repr_fields() | {"transform": self.link.name}

    def compute_estimate(self, targets: Targets, chunks: ChunksLike | None = None) -> xr.Variable:
        latent = self.inner.compute_distribution(targets, with_noise=True, chunks=chunks)
        return _apply_link(self.link.compute_mean, latent.estimate, latent.stderr**2)

    def compute_distribution(self, targets: Targets, *, with_noise: bool, chunks: ChunksLike | None) -> Distribution:
        latent = self.inner.compute_distribution(targets, with_noise=with_noise, chunks=chunks)
        if with_noise:
            return self._convert_prediction(latent)
        assert latent.noise_variance is not None
        return self._convert_distribution(latent, latent.noise_variance)

    def compute_held_out_distribution(self, folds: Folds | None) -> Distribution:
        return self._convert_prediction(super().compute_held_out_distribution(folds))

    @functools.cached_property
    def _error_table(self) -> xr.Variable:
        latent = compute_latent_observations(self.observations, self.link).table.values[0]
        return fit_error_table(self.inner.compute_held_out_distribution(None), latent, is_censored=self.link == SQRT)

    def _convert_prediction(self, latent: Distribution) -> Distribution:
        distribution = self._convert_distribution(latent, 0.0)
        if not self._is_calibrated:
            return distribution
        transform = CalibratedTransform(AmountTransform(self.link), latent.estimate, latent.stderr, self._error_table)
        return replace(distribution, transform=transform)

    def _convert_distribution(self, latent: Distribution, noise_variance: xr.Variable | float) -> Distribution:
        variance = latent.stderr**2
        return replace(
            latent,
            estimate=_apply_link(self.link.compute_mean, latent.estimate, variance + noise_variance),
            stderr=compute_deviations(self.link, latent.estimate, variance, noise_variance)[0],
            transform=AmountTransform(self.link, noise_variance),
        )


def replace_values(observations: Observations, values: xr.Variable, unit: Unit | None = None) -> Observations:
    """Return other `values` at the same sites, by default in the same unit."""
    table = observations.table._replace(values=(values.transpose(*observations.data.dims),))
    return replace(observations, table=table, unit=observations.unit if unit is None else unit)


def compute_latent_observations(observations: Observations, link: Link) -> Observations:
    """Apply `link` to the values, which raise InputError when they are computed if it does not apply to one."""
    requirement = "positive values. Use 'sqrt' for data with zeros" if link == LOG else "values from 0. Mask the others"
    message = f"The data hold {{value}}, but transform={link.name!r} needs {requirement}, or pass transform=None."
    checked = check_values(observations, 1e-300 if link == LOG else 0.0, np.inf, message).table.values[0]
    return replace_values(observations, _apply_link(link.compute_latent, checked.astype(float)), Unit())


def compute_latent_variance(observations: Observations, error_variance: xr.Variable, link: Link) -> xr.Variable:
    """Convert the variances of measurement errors to the latent scale, by a difference that is finite at zero."""
    values, errors = observations.table.values[0].astype(float).clip(0), error_variance**0.5
    if link == LOG:  # exact for a lognormal error
        return xr.ufuncs.log1p(error_variance / values**2)
    return ((values + errors) ** 0.5 - (values - errors).clip(0) ** 0.5) ** 2 / 4
