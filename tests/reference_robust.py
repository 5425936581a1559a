"""Reference implementation of the robust location estimate."""

import numpy as np


def compute_weighted_median(values, weights):
    order = np.argsort(values)
    cumulative_fraction = np.cumsum(weights[order]) / weights.sum()
    return (
        values[order][cumulative_fraction >= 0.5 - 1e-12][0] + values[order][cumulative_fraction > 0.5 + 1e-12][0]
    ) / 2


def compute_m_estimate(values, weights, robust):
    centre = compute_weighted_median(values, weights)
    scale = 1.4826 * compute_weighted_median(np.abs(values - centre), weights)
    for _ in range(300 if scale and robust != "median" else 0):
        u = np.abs(values - centre) / scale
        robustness_weights = (
            1.345 / np.maximum(u, 1.345) if robust == "huber" else np.maximum(1 - (u / 4.685) ** 2, 0) ** 2
        )
        centre = np.average(values, weights=weights * robustness_weights)
    return centre
