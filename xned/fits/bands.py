"""The correction that makes limits hold at many targets at once."""

from math import comb
from typing import NamedTuple

import numpy as np
from scipy import optimize, special


class FieldSize(NamedTuple):
    """The size of a smooth random field, in units of its own correlation length."""

    degrees_of_freedom: float
    dimension_count: int


def compute_band_tail(confidence: float, target_count: int, field_size: FieldSize | None = None) -> float:
    """The upper tail probability at each target with which a band holds at all of them with `confidence`.

    It is Bonferroni's for these targets. Where the errors form a smooth field, it is at least the one for the whole
    region, which follows from the field's expected Euler characteristic.
    """
    bonferroni_tail = (1 - confidence) / 2 / max(target_count, 1)
    if field_size is None:
        return bonferroni_tail
    volume, dimension_count = field_size

    def compute_excess_probability(level: float) -> float:
        density = np.exp(-(level**2) / 2) / np.sqrt(2 * np.pi)
        terms = (
            comb(dimension_count, j) * volume ** (j / dimension_count) * level ** (j - 1)
            for j in range(1, dimension_count + 1)
        )
        return 2 * (special.ndtr(-level) + density * sum(terms)) - (1 - confidence)

    bonferroni_level = -special.ndtri(bonferroni_tail)
    if compute_excess_probability(bonferroni_level) >= 0:
        return bonferroni_tail
    return float(special.ndtr(-optimize.brentq(compute_excess_probability, 0, bonferroni_level)))
