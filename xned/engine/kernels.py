"""Kernel profiles, as functions of the squared distance in bandwidths."""

import functools
from typing import NamedTuple

import numpy as np

from xned.engine.compiling import Floats, compile_inline, compile_loop
from xned.engine.elementary import evaluate_polynomial, exp
from xned.engine.lanes import WIDTH, Lanes, Mask, Stack, load, minimum, splat, sqrt, store, where
from xned.engine.metric import TIE_TOLERANCE, compute_squared_length

KERNEL_NAMES = ("uniform", "triangular", "epanechnikov", "biweight", "triweight", "tricube", "cressman", "gaussian")
UNIFORM, TRIANGULAR, EPANECHNIKOV, BIWEIGHT, TRIWEIGHT, TRICUBE, CRESSMAN, GAUSSIAN = range(len(KERNEL_NAMES))
GAUSSIAN_CUTOFF = 6.0


class KernelParameters(NamedTuple):
    """The parameters of a kernel, in the form that compiled loops accept."""

    shape: int
    edge: float  # u² from which the profile is zero
    support2: float  # u² beyond which no site has weight
    product: bool
    polynomials: Floats  # (2, terms) in u², raising the order of the first factor and of the others

    @property
    def is_compound(self) -> bool:
        return self.product or self.polynomials.size > 0


@functools.cache
def build_kernel_parameters(name: str, order: int, product: bool, dimensions: int, sphere: bool) -> KernelParameters:
    """Build the parameters of a kernel. A product kernel has one factor for each predictor or lon/lat pair."""
    shape = KERNEL_NAMES.index(name)
    cutoff2 = GAUSSIAN_CUTOFF**2 if shape == GAUSSIAN else 1.0
    edge = cutoff2 * (1 + TIE_TOLERANCE if shape in (UNIFORM, GAUSSIAN) else 1 - TIE_TOLERANCE)
    factors = dimensions - sphere if product else 1
    polynomials = np.empty((2, 0))
    if order > 2:
        first_dimensions = 1 + sphere if product else dimensions
        polynomials = np.stack(
            [_compute_order_polynomial(shape, cutoff2, order, size) for size in (first_dimensions, 1)]
        )
    return KernelParameters(shape, edge, factors * cutoff2 * (1 + 2 * TIE_TOLERANCE), factors > 1, polynomials)


def _compute_order_polynomial(shape: int, cutoff2: float, order: int, dimensions: int) -> Floats:
    """Return the polynomial in u², highest power first, that cancels the moments of the profile below `order`."""
    nodes, quadrature = np.polynomial.legendre.leggauss(64)
    u = (nodes + 1) / 2 * np.sqrt(cutoff2)
    mass = quadrature * u ** (dimensions - 1) * tabulate_profile(u * u, shape)
    powers = np.vander(u * u, order // 2)
    coefficients = np.linalg.solve(powers.T @ (mass[:, None] * powers), np.eye(order // 2)[-1])
    return coefficients / coefficients[-1]


@compile_inline
def evaluate_profile(u2: Lanes, shape: int, edge: float) -> Lanes:
    complement = 1.0 - u2
    if shape == EPANECHNIKOV:
        weight = complement
    elif shape == BIWEIGHT:
        weight = complement * complement
    elif shape == TRIWEIGHT:
        weight = complement * complement * complement
    elif shape == TRICUBE:
        complement = 1.0 - u2 * sqrt(u2)
        weight = complement * complement * complement
    elif shape == TRIANGULAR:
        weight = 1.0 - sqrt(u2)
    elif shape == CRESSMAN:
        weight = complement / (1.0 + u2)
    elif shape == GAUSSIAN:
        weight = exp(-0.5 * u2)
    else:
        weight = splat(1.0)
    return where(u2 < edge, weight, 0.0)


@compile_inline
def evaluate_extended_profile(u2: Lanes, negative: Mask, shape: int) -> Lanes:
    """Evaluate a polynomial profile beyond its support too, and for negative u where `negative` is set."""
    if shape in (TRIANGULAR, TRICUBE):
        u = where(negative, -1.0, 1.0) * sqrt(u2)
        complement = 1.0 - u * u2
        return 1.0 - u if shape == TRIANGULAR else complement * complement * complement
    return evaluate_profile(u2, shape, np.inf)


@compile_loop
def _evaluate_profile_in_place(u2: Floats, shape: int) -> None:
    for row in range(len(u2)):
        store(u2, (row,), evaluate_profile(load(u2, (row,)), shape, np.inf))


def tabulate_profile(u2: Floats, shape: int) -> Floats:
    """Evaluate the profile at squared distances inside its support. `u2.size` must be a multiple of `WIDTH`."""
    values = u2.reshape(-1, WIDTH).copy()
    _evaluate_profile_in_place(values, shape)
    return values.ravel()


@compile_inline
def compute_compound_weight(
    offset: Stack, distance2: Lanes, inverse_h2: Lanes, kernel: KernelParameters, scale: Floats, axes: int, sphere: bool
) -> Lanes:
    """Evaluate a product kernel or a higher-order kernel."""
    weight = where(distance2 < np.inf, 1.0, 0.0)
    for factor in range(axes - 2 * sphere if kernel.product else 1):
        if not kernel.product:
            u2 = distance2
        elif sphere and factor == 0:
            u2 = compute_squared_length(offset, scale, 3, True)
        else:
            step = offset[factor + 2 * sphere] * scale[factor + 2 * sphere]
            u2 = step * step
        u2 = minimum(u2 * inverse_h2, kernel.edge)
        weight *= evaluate_profile(u2, kernel.shape, kernel.edge)
        if kernel.polynomials.shape[1]:
            weight *= evaluate_polynomial(kernel.polynomials[min(factor, 1)], u2)
    return weight
