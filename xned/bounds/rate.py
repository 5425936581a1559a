"""A check that dependence decays fast enough for local polynomial regression to keep its optimal uniform rate."""

from typing import NamedTuple

import numpy as np

from xned.bounds.assumptions import NED
from xned.bounds.decay import Algebraic, Decay, Geometric, StepDecay
from xned.errors import InputError
from xned.labelled.numbers import read_integer_option, read_real_option


class RateCheck(NamedTuple):
    """`failed` explains each condition that does not hold. `required` has the threshold of each."""

    assured: bool
    failed: tuple[str, ...]
    required: dict[str, float]
    bandwidth: float  # this and the rate are orders of magnitude, with unknown constants
    rate: float


def _get_decay_power(decay: object) -> float:
    if isinstance(decay, Algebraic):
        return decay.power
    if decay is None or isinstance(decay, Geometric | StepDecay):
        return np.inf
    raise InputError(f"decay={decay!r} has no known power of decay. Give the power itself, as a number.")


def check_rate(
    decay: NED | Decay | float,
    *,
    n: int,
    moments: float,
    smoothness: float = 2,
    degree: int = 1,
    predictors: int = 1,
    effective_dimension: int = 1,
    p: float | None = None,
    support_growth: float = 0,
) -> RateCheck:
    """Check the corrected Assumption 11, under which the largest error is of order ``(log n / n) ** (a / (2a + D))``.

    The rate also needs sites that stay apart in a box of volume O(n), and a density of the predictors that is
    bounded below.

    Parameters
    ----------
    decay : NED, Algebraic, Geometric or float
        The assumptions, or the power at which dependence decays.
    n : int
    moments : float
        The order up to which the response has moments.
    smoothness : float
        Of the mean function (a).
    degree : int
        Of the local polynomial, which can use a smoothness of at most ``degree + 1``.
    predictors, effective_dimension : int
        The number of predictors (D), and the effective dimension of the sites.
    p : float, optional
        The norm of the decay: by default that of the assumptions, or 2.
    support_growth : float
        The region of interest has the radius ``n ** support_growth``.

    Examples
    --------
    >>> import xned
    >>> xned.check_rate(6, n=10_000, moments=6).failed
    ('R2: the power of decay is 6, and must exceed 8.429',)
    """
    if isinstance(decay, NED):
        if decay.decay is None and decay.mixing is None:
            raise InputError("The assumptions have neither decay nor mixing, so they do not determine the rate.")
        gamma, p = min(_get_decay_power(decay.decay), _get_decay_power(decay.mixing)), decay.p if p is None else p
    else:
        gamma = _get_decay_power(decay) if callable(decay) else read_real_option(decay, "decay", 0, strict=True)
    a, p0 = (
        read_real_option(smoothness, "smoothness", 0, strict=True),
        read_real_option(moments, "moments", 0, strict=True),
    )
    d, d2 = (
        read_integer_option(predictors, "predictors", 1),
        read_integer_option(effective_dimension, "effective_dimension", 1),
    )
    p, theta = read_real_option(2 if p is None else p, "p", 1), read_real_option(support_growth, "support_growth", 0)
    k, q, size = 2 * a + d, min(p, 2), read_integer_option(n, "n", 2)
    required, failed, excess = {"R1": 2 + d / a}, [], a * p0 - k
    if excess <= 0:
        failed.append(f"R1: moments is {p0:g}, and must exceed {required['R1']:.4g}")
    else:
        powers = {
            "R2": d2 * (((2 * a + 3) * d + a) * p0 + k * (1 + 2 * theta * d * p0)) / excess,
            "R3": d2 * (k * (theta * d * p0 / p + 1) + p0 * ((a + 1) * d / p + a + d + 1)) / excess,
            "R4": d2 * max(1 + 1 / q + (1 + 2 * k / (q * p0)) / d, (2 * p0 - 2) / (p0 - 2)),
        }
        required |= powers
        message = "{}: the power of decay is {:g}, and must exceed {:.4g}"
        failed += [message.format(name, gamma, limit) for name, limit in powers.items() if gamma <= limit]
    if a > (max_smoothness := read_integer_option(degree, "degree", 0) + 1):
        failed.append(f"smoothness: a fit of degree {degree} gains nothing beyond {max_smoothness}")
    if isinstance(decay, NED) and decay.tau:
        failed.append("tau: the rate is proved only for mixing that does not grow with the number of sites")
    if theta > 0:
        failed.append("support_growth: no density is bounded below on a growing region")
    bandwidth = float(np.log(size) / size) ** (1 / k)
    return RateCheck(not failed, tuple(failed), required, bandwidth, bandwidth**a)
