"""The square root and the logarithm as links between an amount and a latent Gaussian field, on bare floats."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from xned.engine.compiling import Floats

# Gauss-Hermite quadrature for a standard normal variable, exact for polynomials up to degree 17.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(9)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()


class Link(NamedTuple):
    """An amount is ``compute_mean(latent + noise, 0)``, where the latent value and the noise are normal."""

    name: str
    compute_latent: Callable[[Floats], Floats]
    compute_log_jacobian: Callable[[Floats], Floats]  # of `compute_latent`, at positive amounts
    compute_mean: Callable[[Floats, Floats], Floats]  # of the amount, from the latent mean and variance
    # From the latent mean, its variance and the noise variance: the standard deviation of the amount's mean over the
    # noise, and the part of it that is linear in the latent value.
    compute_deviations: Callable[[Floats, Floats, Floats], tuple[Floats, Floats]]


def _compute_square_mean(mean: Floats, variance: Floats) -> Floats:
    """Return the mean of ``max(z, 0) ** 2``. A negative latent value is a dry gauge."""
    deviation = np.sqrt(variance)
    score = np.clip(mean / np.maximum(deviation, 1e-150), -40, 40)
    density = np.exp(-(score**2) / 2) / np.sqrt(2 * np.pi)
    return np.maximum((mean**2 + variance) * special.ndtr(score) + mean * deviation * density, 0.0)


def _compute_square_deviations(mean: Floats, variance: Floats, noise_variance: Floats) -> tuple[Floats, Floats]:
    overall_mean = _compute_square_mean(mean, variance + noise_variance)
    total = linear = np.zeros_like(overall_mean)
    for node, weight in zip(_NODES, _WEIGHTS, strict=True):
        difference = _compute_square_mean(mean + node * np.sqrt(variance), noise_variance) - overall_mean
        total, linear = total + weight * difference**2, linear + weight * node * difference
    return np.sqrt(total), linear


def _compute_exponential_mean(mean: Floats, variance: Floats) -> Floats:
    return np.exp(mean + variance / 2)


def _compute_exponential_deviations(mean: Floats, variance: Floats, noise_variance: Floats) -> tuple[Floats, Floats]:
    overall_mean = _compute_exponential_mean(mean, variance + noise_variance)
    return overall_mean * np.sqrt(np.expm1(variance)), overall_mean * np.sqrt(variance)


def _compute_root_log_jacobian(values: Floats) -> Floats:
    return -np.log(4 * values) / 2


def _compute_logarithm_log_jacobian(values: Floats) -> Floats:
    return -np.log(values)


SQRT = Link("sqrt", np.sqrt, _compute_root_log_jacobian, _compute_square_mean, _compute_square_deviations)
LOG = Link("log", np.log, _compute_logarithm_log_jacobian, _compute_exponential_mean, _compute_exponential_deviations)
LINKS = {link.name: link for link in (SQRT, LOG)}
