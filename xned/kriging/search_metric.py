"""The metric in which the sites that matter most under a covariance model are the nearest."""

import numpy as np

from xned.chunked.aliases import MaybeDelayed
from xned.chunked.reduce import call_or_delay
from xned.chunked.subsample import Subsample, draw_subsample
from xned.covariance.anisotropy import Anisotropy
from xned.covariance.model import Component, CovarianceModel
from xned.engine.covariance import compute_correlations
from xned.engine.metric import Metric
from xned.labelled.observations import Observations

_MIN_SCALE_RATIO = 1e-9  # stands for an axis along which the field is constant
_MAX_VOLUME_FRACTION = 0.2  # of the domain, that a neighborhood is taken to fill


def _list_typical_components(correlation: CovarianceModel) -> list[Component]:
    """Return the components with their mean sills and ranges: only those that vary along all axes, if any do."""
    is_fitted = correlation.sill > 0
    model = correlation.map_slices(lambda array: np.array(array[is_fitted].mean() if is_fitted.any() else 1.0))
    components = [c for c in model.components if c.sill > 0]
    return [c for c in components if c.metric.scale.all()] or components


def find_search_anisotropy(correlation: CovarianceModel) -> Anisotropy | None:
    """Return the anisotropy of the component whose semivariance rises fastest."""
    return max(_list_typical_components(correlation), key=lambda c: c.sill / c.range * c.metric.scale[0]).anisotropy


def list_aligned_axes(correlation: CovarianceModel) -> tuple[tuple[bool, ...], ...]:
    """Return the axes along which each component varies, for those that are constant along some, as in a panel."""
    masks = (tuple((c.metric.scale > 0).tolist()) for c in correlation.components if not c.metric.scale.all())
    return tuple(dict.fromkeys(masks))


def _equalize_semivariances(subsample: Subsample, components: list[Component], neighbor_count: int) -> Metric:
    """Return the metric in which the semivariance is equal along all axes at the edge of a typical neighborhood."""
    table, metric = subsample.table, components[0].metric
    is_valid = np.broadcast_to(table.compute_valid_mask(), table.shape)
    is_site = is_valid.any(axis=0)
    if not is_site.any():
        return metric._replace(scale=np.ones(metric.axis_count))
    variances = np.array([np.broadcast_to(column[0], is_site.shape)[is_site].var() for column in table.coordinates])
    if metric.sphere:
        variances[:3] = variances[:3].sum() / 2
    log_extents, log_fractions = np.log(np.where(variances > 0, 12 * variances, 1.0)) / 2, np.linspace(-14, 14, 113)
    lags = np.exp(log_extents[:, None] + log_fractions)
    semivariances = sum(
        c.sill * (1 - compute_correlations(lags * c.metric.scale[:, None] / c.range, c.family, c.shape))
        for c in components
    )
    log_semivariances = np.log(np.maximum(semivariances, 0) + 1e-10 * np.exp(log_fractions / 2))  # strictly increasing
    levels = np.sort(log_semivariances.ravel())
    fractions = np.array([np.interp(levels, row, log_fractions) for row in log_semivariances])
    log_volumes = np.minimum(fractions[metric.sphere :] + np.log(2), 0)[variances[metric.sphere :] > 0].sum(axis=0)
    site_count = is_valid.sum() / is_valid.any(axis=-1).sum() / subsample.sampling_fraction
    log_volume = np.log(min(neighbor_count / site_count, _MAX_VOLUME_FRACTION))
    scale = np.exp(-log_extents - [np.interp(log_volume, log_volumes, row) for row in fractions])
    return metric._replace(scale=scale * (metric.scale[0] or 1.0) / scale[0])


def build_search_metric(
    correlation: CovarianceModel, observations: Observations, neighbor_count: int
) -> MaybeDelayed[Metric]:
    """Return the scale of each axis. It depends on the sites only if the components' ratios of scales differ."""
    components = _list_typical_components(correlation)
    metric, scales = components[0].metric, np.array([c.metric.scale / c.metric.scale.max() for c in components])
    if np.allclose(scales, scales[0], rtol=1e-9, atol=0):
        return metric._replace(scale=np.where(metric.scale > 0, metric.scale, _MIN_SCALE_RATIO * metric.scale.max()))
    subsample = draw_subsample(observations.build_blocks())
    return call_or_delay(_equalize_semivariances, subsample, components, neighbor_count)
