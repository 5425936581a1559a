"""The estimators that the options of `krige` wrap around the kriging estimator, outermost first."""

import copy
import functools
from collections.abc import Callable
from typing import NamedTuple

import xarray as xr

from xned.covariance.transforms import LINKS, SQRT, Link
from xned.diagnostics.model import Dependence
from xned.errors import InputError
from xned.fits.amounts import ValueProbe
from xned.fits.directions import DirectionEstimator
from xned.fits.estimator import Estimator
from xned.fits.value_range import RangeEstimator, ValueRange, check_no_range_for_directions, resolve_value_range
from xned.kriging.dry_sites import impute_dry_sites
from xned.kriging.estimator import build_kriging_estimator
from xned.kriging.options import KrigingOptions
from xned.kriging.transform_selection import select_link
from xned.kriging.transformed import (
    TransformedEstimator,
    compute_latent_observations,
    compute_latent_variance,
    replace_values,
)
from xned.labelled.observations import Observations
from xned.labelled.scales import build_default_metric

type EstimatorBuilder = Callable[[Observations, KrigingOptions], Estimator]


class ValueOptions(NamedTuple):
    transform: str | None  # as `read_transform` returns it
    value_range: object
    may_calibrate: bool = True  # whether held-out predictions have errors like those at the targets


def build_value_estimator(
    observations: Observations, options: KrigingOptions, values: ValueOptions, build_field: EstimatorBuilder
) -> Estimator:
    """Apply `transform` and `value_range` around `build_field`, which estimates a Gaussian field."""
    if values.transform == "direction":
        check_no_range_for_directions(values.value_range)
        return DirectionEstimator(observations, functools.partial(_call_builder, build_field, options))
    probe = None if isinstance(options.dependence, Dependence) else ValueProbe(observations)
    observations, value_range = resolve_value_range(observations, values.value_range, probe)
    link = _resolve_link(probe, options.dependence, values, value_range)
    if link is None:
        estimator = build_field(observations, options)
    else:
        latent_estimator = _build_latent(observations, options, link, build_field)
        is_stated = isinstance(options.dependence, Dependence) and not options.dependence.is_estimated
        is_calibrated = values.may_calibrate and not is_stated
        estimator = TransformedEstimator(observations, latent_estimator, link, is_calibrated=is_calibrated)
    return estimator if value_range is None else RangeEstimator(observations, estimator, value_range)


def _call_builder(build_field: EstimatorBuilder, options: KrigingOptions, observations: Observations) -> Estimator:
    return build_field(observations, options)


def _resolve_link(
    probe: ValueProbe | None, dependence: object, values: ValueOptions, value_range: ValueRange | None
) -> Link | None:
    if isinstance(dependence, Dependence) and dependence.transform:
        if values.transform not in ("auto", dependence.transform):
            raise InputError(
                f"transform={values.transform!r} contradicts dependence, which was fitted with "
                f"transform={dependence.transform!r}. Omit transform, or fit the model again with this one."
            )
        return LINKS[dependence.transform]
    if values.transform != "auto":
        return None if values.transform is None else LINKS[values.transform]
    if probe is None:
        return None
    if value_range is None:
        is_eligible = values.value_range is None and probe.is_amount
    else:
        is_eligible = isinstance(value_range.low, xr.Variable) or value_range.low == 0
    return select_link(probe) if is_eligible else None


def _build_latent(
    observations: Observations, options: KrigingOptions, link: Link, build_field: EstimatorBuilder
) -> Estimator:
    latent = compute_latent_observations(observations, link)
    if isinstance(options.dependence, Dependence):
        options = options._replace(dependence=copy.replace(options.dependence, transform=None))
    if options.error_variance is not None:
        options = options._replace(error_variance=compute_latent_variance(observations, options.error_variance, link))
    has_zero = (latent.table.values[0] == 0).any()
    is_deferred = isinstance(options.dependence, Dependence) and has_zero.chunks is not None
    if link == SQRT and (is_deferred or has_zero):
        if observations.space.has_single_scale:
            metric = build_default_metric(observations)
        else:
            metric = build_kriging_estimator(latent, options).get_smoother().metric
        latent = replace_values(latent, impute_dry_sites(latent, metric))
    return build_field(latent, options)
