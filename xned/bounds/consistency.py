"""Checks that the data do not contradict the assumptions. All of them take the expectation to be constant."""

import numpy as np

from xned.bounds.field import Field
from xned.engine.compiling import Floats
from xned.engine.search.ordering import compute_spatial_order
from xned.errors import InputError

REJECTION_LEVEL = 1e-6
MIN_TESTED_SIZE = 64  # the independence test has no power with fewer values
_EXPONENT_RATES = 2.0 ** np.arange(-16, 4)  # the optimal rate is about 1 / sqrt(size) to 1, in units of the variance


def check_value_range(values: np.ndarray, value_range: tuple[float, float]) -> np.ndarray:
    """Return `values`, or raise InputError if one is outside `value_range` at the precision of its dtype."""
    low, high = (values.dtype.type(limit) for limit in value_range)
    if (is_outside := (values < low) | (values > high)).any():
        raise InputError(
            f"The data hold {values[is_outside][0]:.6g}, which is outside value_range={value_range} in their unit. "
            "Widen value_range, or correct the data."
        )
    return values


def measure_interquartile_range(values: np.ndarray, bound: float) -> float:
    """Return a lower bound on the interquartile range. Raise InputError if the values span more than 2 `bound`."""
    ordered = np.sort(values)
    span, rounding = float(ordered[-1]) - float(ordered[0]), 2 * float(np.spacing(np.abs(ordered[[0, -1]]).max()))
    if span > 2 * bound * (1 + 1e-9) + rounding:
        raise InputError(
            f"The values span {span:.6g}, more than twice bound ({bound:.6g} in their unit), so the assumptions are "
            "false. Give a larger bound, check its unit, or remove a trend first."
        )
    return float(ordered[-1 - len(ordered) // 4]) - float(ordered[len(ordered) // 4]) - rounding


def check_std(interquartile_ranges: Floats, n_eff: Floats, std: float) -> None:
    """No distribution's quartiles are 3 standard deviations apart. The second term allows for sampling error."""
    is_too_wide = interquartile_ranges > std * (3 + 30 / np.sqrt(np.maximum(n_eff, 1)))
    if is_too_wide.any():
        raise InputError(
            f"The quartiles of the values are {interquartile_ranges[is_too_wide].max():.6g} apart, which std "
            f"({std:.6g} in their unit) rules out, so the assumptions are false. Give a larger std, check its unit, "
            "or remove a trend first."
        )


def average_independent_groups(field: Field, coordinates: Floats, values: Floats) -> Floats:
    """Return the means of groups of `values` that are assumed to be independent, along a space-filling curve."""
    points = field.distance_map.matrix @ coordinates
    points = points - points.min(axis=1, keepdims=True)
    if distance := field.independence_distance:
        tolerance = field.distance_map.compute_tolerance(np.abs(coordinates).max(axis=1, keepdims=True))
        cells = np.floor(points / ((distance + tolerance) * (1 + 1e-6)))
        parities = cells % 2  # every second cell along each axis is kept, of the parity that has more sites
        is_kept = (parities == parities.mean(axis=1, keepdims=True).round()).all(axis=0)
        points, values = cells[:, is_kept], values[is_kept]
    if not len(values):
        return values
    extents = points.max(axis=1)
    order = compute_spatial_order(list(points), 1 / np.where(extents > 0, extents, 1), np.ones((1, len(values)), bool))
    starts = np.flatnonzero(np.diff(order.codes, prepend=-1))
    return np.add.reduceat(values[order.rows], starts) / np.diff(starts, append=len(values))


def compute_log_e_value(sequence: Floats, allowance: float = 0.0) -> float:
    """Return the evidence that the products of consecutive terms sum to more than `allowance`.

    If the terms are independent and centered, with variances of at most 1, those products are martingale increments,
    and Delyon's inequality (2009) bounds their sum.
    """
    products = sequence[1:] * sequence[:-1]
    penalty = (np.sum(products**2) + 2 * np.sum(sequence[:-1] ** 2)) / 6
    exponents = _EXPONENT_RATES * (products.sum() - allowance) - _EXPONENT_RATES**2 * penalty
    return float(exponents.max() - np.log(len(_EXPONENT_RATES)))


def find_dependence(field: Field, coordinates: Floats, values: np.ndarray, level: float) -> str | None:
    """Return an error message if neighboring values reject the assumed independence at the significance `level`.

    Differences between the two halves of the sequence cancel the unknown mean.
    """
    if field.independence_distance is None or len(values) < MIN_TESTED_SIZE or not field.std:
        return None
    standardized = (values - np.float64(values[0])) / field.std
    means = average_independent_groups(field, coordinates, standardized)
    half = len(means) // 2
    differences = (means[:half] - means[half : 2 * half]) / np.sqrt(2)  # of variance at most 1
    if compute_log_e_value(differences) <= -np.log(level):
        return None
    correlation = differences[1:] @ differences[:-1] / np.sum(differences[:-1] ** 2)
    return (
        "The data contradict the assumptions: neighboring values that should be independent have a correlation of "
        f"{correlation:.2f} over {half - 1:,} pairs (p < {REJECTION_LEVEL:g}). "
        "Assume a longer range, as with NED.finite_range, or remove a trend or a seasonal cycle first."
    )
