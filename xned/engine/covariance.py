"""The correlation families, as functions of the squared distance in ranges.

To add a family, append its record and its code below, and its formula and derivative to `evaluate_family`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from xned.engine.compiling import Floats, compile_inline, compile_loop
from xned.engine.elementary import exp, ln
from xned.engine.lanes import WIDTH, Lanes, load, maximum, minimum, sqrt, store


class Family(NamedTuple):
    """What callers need to know of a family, apart from its formula."""

    name: str
    decay: str = "geometric"  # or "algebraic", if the correlation falls as a power of the distance
    default_shape: float | None = None
    accepts_shape: Callable[[float], bool] = lambda shape: False
    shape_description: str = "no shape"


FAMILY_RECORDS = (
    Family("exponential"),
    Family("spherical"),
    Family("matern", "geometric", 1.5, lambda shape: shape in (0.5, 1.5, 2.5), "0.5, 1.5 or 2.5"),
    Family("gaussian"),
    Family("cauchy", "algebraic", 2.0, lambda shape: 0 < shape <= 100, "a power above 0 and up to 100"),
)
EXPONENTIAL, SPHERICAL, MATERN, GAUSSIAN, CAUCHY = range(len(FAMILY_RECORDS))
FAMILIES = tuple(family.name for family in FAMILY_RECORDS)


class PackedCovariance(NamedTuple):
    """A covariance model as arrays, so that the number of components adds no compilation."""

    families: Floats  # (components,) indices into FAMILIES
    shapes: Floats  # (components,)
    scaling_matrices: Floats  # (components, axes, axes)
    sills: Floats  # (components, slices, groups)
    ranges: Floats  # (components, slices, groups)
    nuggets: Floats  # (slices, groups)


@compile_inline
def evaluate_family(u2: Lanes, family: int, shape: float) -> tuple[Lanes, Lanes]:
    """Return the correlation, and its derivative with respect to the squared distance `u2`.

    `shape` is the Matérn smoothness (0.5, 1.5 or 2.5), or the power at which the Cauchy family decays.
    """
    u2 = minimum(u2, 1e200)
    if family == SPHERICAL:
        u = minimum(sqrt(u2), 1.0)
        return (1.0 - u) * (1.0 - u) * (1.0 + 0.5 * u), -0.75 * (1.0 - u) * (1.0 + u) / maximum(u, 1e-30)
    if family == GAUSSIAN:
        decay = exp(0.0 - u2)
        return decay, 0.0 - decay
    if family == CAUCHY:
        decay = exp(ln(1.0 + u2) * (-0.5 * shape))
        return decay, decay * (-0.5 * shape) / (1.0 + u2)
    u = minimum(sqrt(u2), 300.0)
    decay = exp(0.0 - u)
    if family == EXPONENTIAL or shape < 1:
        return decay, -0.5 * decay / maximum(u, 1e-30)
    if shape < 2:
        return decay * (1.0 + u), -0.5 * decay
    return decay * (1.0 + u + u * u * (1 / 3)), decay * (1.0 + u) * (-1 / 6)


@compile_inline
def evaluate_correlation(u2: Lanes, family: int, shape: float) -> Lanes:
    return evaluate_family(u2, family, shape)[0]  # the compiler drops the unused derivative


@compile_loop
def _correlation_loop(u2: Floats, family: int, shape: float) -> None:
    for row in range(len(u2)):
        store(u2, (row,), evaluate_correlation(load(u2, (row,)), family, shape))


def compute_correlations(u: ArrayLike, family: int, shape: float = 0.0) -> Floats:
    """The correlation at distances of `u` ranges; NaN where they are."""
    u = np.asarray(u, float)
    padded = np.zeros((-(-u.size // WIDTH), WIDTH))
    padded.ravel()[: u.size] = np.minimum(np.abs(u.ravel()), 1e100) ** 2
    _correlation_loop(padded, int(family), float(shape))
    return np.where(np.isnan(u), np.nan, padded.ravel()[: u.size].reshape(u.shape))
