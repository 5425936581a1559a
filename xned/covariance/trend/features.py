"""Excluding localized features of the trend, such as steps and peaks, from the likelihood.

A stationary model would explain them by rough errors. Terms in random order resemble wavelet coefficients: each
octave of the order is one scale. Within a scale, a localized feature affects few terms, whereas errors affect all
(Johnstone and Silverman, 1997, "Wavelet threshold estimators for data with correlated noise").
"""

import numpy as np
from scipy.spatial import KDTree

from xned.covariance.vecchia import Terms
from xned.engine.compiling import Floats

_MIN_LEVEL_SIZE = 16  # terms in the coarsest level
_NEIGHBOR_COUNT = 7  # terms of one level whose squared residuals are averaged
_MIN_CONE_COUNT, _MIN_CONE_FRACTION = 4, 0.007  # of the terms: fewer outliers may be chance
_CONE_NEIGHBOR_COUNT = 2  # for each axis: the neighbors that carry most of a term's weight
_MAX_EXCLUDED_FRACTION = 0.6
_NORMAL_MEDIAN_SQUARE = 0.455
_MAX_SQUARE, _MAX_MEAN_SQUARE = 14.0, 4.5  # in variances: normal residuals exceed each with probability below 2e-4


def find_feature_terms(terms: Terms, residuals: Floats, points: Floats) -> np.ndarray:
    """Return the mask of terms whose `residuals` are outliers of their level, singly or as a cluster.

    `points`, of shape (axes, sites), are in fractions of the extent.
    """
    is_feature = np.zeros(len(residuals), bool)
    starts, sites = np.cumsum(terms.counts) - terms.counts, terms.rows[:, -1]
    owners = np.repeat(np.arange(len(starts)), terms.counts)
    squares = residuals**2 / np.maximum(np.add.reduceat(residuals**2, starts) / terms.counts, 1e-300)[owners]
    ranks = sites - sites[starts][owners]
    levels = np.log2(np.maximum(ranks / _MIN_LEVEL_SIZE, 1)).astype(int)
    levels = np.minimum(levels, max(int(np.log2(max(ranks.max(), 1) / _MIN_LEVEL_SIZE) - 0.5), 0))
    is_candidate = ranks >= _MIN_LEVEL_SIZE // 2  # the first terms determine the mean
    positions = np.column_stack([points[:, sites].T, 1e3 * owners])
    for level in np.unique(levels):
        members = np.flatnonzero((levels == level) & is_candidate)
        if len(members) < _MIN_LEVEL_SIZE:
            continue
        ratios = squares[members] * _NORMAL_MEDIAN_SQUARE / max(np.median(squares[members]), 1e-300)
        ratios /= 1 + 8 / len(members)  # the median of few terms is imprecise
        nearest = KDTree(positions[members]).query(positions[members], _NEIGHBOR_COUNT)[1]
        is_cluster = np.minimum(ratios, _MAX_SQUARE)[nearest].mean(axis=1) > _MAX_MEAN_SQUARE
        is_feature[members[ratios > _MAX_SQUARE]] = is_feature[members[nearest[is_cluster]]] = True
    max_counts = _MAX_EXCLUDED_FRACTION * terms.degrees_of_freedom
    is_feature &= (np.add.reduceat(1 * is_feature, starts) < max_counts)[owners]
    if is_feature.sum() < max(_MIN_CONE_COUNT, _MIN_CONE_FRACTION * len(sites)):
        return is_feature
    # A feature also disturbs the coarser terms that reach it, where it is no outlier: its cone of influence.
    neighbors = terms.rows[:, max(-terms.rows.shape[1], -2 - _CONE_NEIGHBOR_COUNT * len(points))]
    radii = np.linalg.norm(points[:, sites] - points[:, neighbors], axis=0)
    is_in_cone = is_feature | is_candidate & (KDTree(positions[is_feature]).query(positions)[0] < 0.999 * radii)
    return np.where((np.add.reduceat(1 * is_in_cone, starts) < max_counts)[owners], is_in_cone, is_feature)


def exclude_terms(terms: Terms, is_excluded: np.ndarray) -> Terms:
    """Return `terms` with those of the mask turned into padding."""
    blocks = terms.blocks
    factors = np.ones((len(blocks.points), 1, blocks.points.shape[-1]))
    factors.flat[np.flatnonzero(is_excluded)] = 0.0
    columns, nugget_factors = blocks.columns * factors[:, None], blocks.nugget_factors * factors
    excluded_counts = np.add.reduceat(1 * is_excluded, np.cumsum(terms.counts) - terms.counts)
    return terms._replace(
        blocks=blocks._replace(columns=columns, nugget_factors=nugget_factors),
        degrees_of_freedom=terms.degrees_of_freedom - excluded_counts,
    )
