"""The local least-squares solve, with its guard against slopes that the neighbours cannot support.

The design's terms are orthogonalised block by block: the constant, the slopes, the covariates, the squares and the
cubes. The estimate is then a sum of uncorrelated contributions, one for each principal direction of each block. Let D
be the target's offset along a direction in weighted standard deviations. Up to a limit (3 for slopes, 9 for squares,
27 for cubes) the contribution is that of least squares. Beyond it, the guard acts in one of two ways:

- Saturation, with one predictor: D is replaced by an increasing function that tends to 4/3 of the limit.
- Decay, with several predictors and for covariates: the contribution is multiplied by (limit / D)⁴. There a one-sided
  window is a thin strip, and a saturated slope across it makes maps overshoot.
"""

import functools
from math import comb

import numpy as np

from xned.engine.compiling import Floats, Integers, allocate_aligned, compile_inline, compile_loop
from xned.engine.lanes import WIDTH, Lanes, abs_lanes, any_lane, load, maximum, minimum, splat, sqrt, store, where

GUARD_DISTANCE = 3.0  # in weighted standard deviations; a target at the edge of uniform sites is below 2
_LIMIT2 = GUARD_DISTANCE**2
# The saturated distance rises by this fraction of the limit, which offsets the drift of the kernel weights as the
# target recedes.
_MARGIN = 1 / 3
# A square or cube whose variance is below this fraction of the sites' variance to that power decays in any case.
_DEGENERATE_FRACTION = 1e-3
# From this squared distance on the sites are one cluster, whose curvature would only amplify the noise.
_CLUSTER_DISTANCE2 = 100.0**2
# Variances along a direction, as fractions of its block's mean square about the target.
_SINGULAR = 1e-12  # a smaller variance is rounding error
_ILL_CONDITIONED = 1e-6  # below this no slope is reported, and the principal directions are needed

_STOP, _POWER, _IS_SLOPE, _SATURATES = range(4)
FACTOR_COUNT = 5
_RESPONSE, _SUPPORT, _INVERSE, _KERNEL, _DISTANCE2 = range(FACTOR_COUNT)


@functools.cache
def build_design_blocks(dimensions: int, degree: int, covariates: int) -> Integers:
    """Return a row for each block after the constant: its stop index, its power, and two flags.

    The flags tell whether it holds the slopes, and whether the guard may saturate it.
    """
    blocks = [
        (comb(dimensions + power - 1, power), power, power == 1, dimensions == 1) for power in range(1, degree + 1)
    ]
    if covariates:
        blocks.insert(1, (covariates, 1, False, False))
    table = np.array(blocks, np.int64).reshape(-1, 4)
    table[:, _STOP] = 1 + np.cumsum(table[:, _STOP])
    return table


@compile_inline
def _rotate_rows(matrix: Floats, p: int, q: int, cos: Lanes, sin: Lanes) -> None:
    for column in range(matrix.shape[1]):
        first, second = load(matrix, (p, column)), load(matrix, (q, column))
        store(matrix, (p, column), cos * first - sin * second)
        store(matrix, (q, column), sin * first + cos * second)


@compile_inline
def _diagonalize_block(system: Floats, start: int, stop: int) -> None:
    """Rotate the terms from `start` to `stop` into their principal directions, by Jacobi's method."""
    scale = splat(0.0)
    for p in range(start, stop):
        scale += abs_lanes(load(system, (p, p)))
    for _ in range(30):
        converged = True
        for p in range(start, stop):
            for q in range(p + 1, stop):
                cross = load(system, (p, q))
                rotating = abs_lanes(cross) > 1e-15 * scale
                if not any_lane(rotating):
                    continue
                converged = False
                ratio = (load(system, (q, q)) - load(system, (p, p))) / (2.0 * cross)
                tan = where(ratio < 0.0, -1.0, 1.0) / (abs_lanes(ratio) + sqrt(1.0 + ratio * ratio))
                tan = where(rotating, tan, 0.0)
                cos = 1.0 / sqrt(1.0 + tan * tan)
                sin = tan * cos
                _rotate_rows(system, p, q, cos, sin)
                for row in range(start, len(system)):
                    first, second = load(system, (row, p)), load(system, (row, q))
                    store(system, (row, p), cos * first - sin * second)
                    store(system, (row, q), sin * first + cos * second)
        if converged:
            return


@compile_inline
def _compute_saturation(distance2: Lanes, limit2: Lanes) -> Lanes:
    """Return the factor that leaves a distance unchanged up to the limit, and bounds it beyond."""
    excess = sqrt(distance2 / limit2) - 1.0
    return where(excess > 0.0, (1.0 + _MARGIN * excess / (_MARGIN + excess)) / (1.0 + excess), 1.0)


@compile_inline
def orthogonalize_terms(sums: Floats, blocks: Integers, guarded: bool, system: Floats, factors: Floats) -> bool:
    """Orthogonalise the terms. Return False if a lane needs the guard and `guarded` is False.

    Row k of `system` holds term k's covariances with the others, its coefficients in the original terms, and the
    target's offset along it. `factors` receives the equivalent kernel, each row's inverse variance and support flag,
    and the target's squared Mahalanobis distance.
    """
    terms = len(system)
    offset_column = 2 * terms
    nonempty = load(sums, (0,)) > 0.0
    inverse_weight = where(nonempty, 1.0 / load(sums, (0,)), 0.0)
    store(factors, (_KERNEL, 0), 1.0)
    for a in range(1, terms):
        mean = load(sums, (a * (a + 1) // 2,)) * inverse_weight
        store(system, (a, offset_column), 0.0 - mean)
        for b in range(1, a + 1):
            covariance = load(sums, (a * (a + 1) // 2 + b,)) * inverse_weight + mean * load(system, (b, offset_column))
            store(system, (a, b), covariance)
            store(system, (b, a), covariance)
        for b in range(1, terms):
            store(system, (a, terms + b), 1.0 if a == b else 0.0)
        store(system, (a, terms), 0.0 - mean)
        store(factors, (_KERNEL, a), 0.0)

    start, slope_retention, site_variance = 1, splat(1.0), splat(0.0)
    linear_stop = blocks[1, _STOP] if len(blocks) > 1 and blocks[1, _POWER] == 1 else 0  # of any covariates
    for block in range(len(blocks)):
        stop, power = blocks[block, _STOP], blocks[block, _POWER]
        limit2 = _LIMIT2 + (0.0 if power == 1 else 72.0 if power == 2 else 720.0) * slope_retention
        scale = distance2 = inverse_trace = splat(0.0)
        for k in range(start, stop):
            scale += load(sums, (k * (k + 3) // 2,)) * inverse_weight
        if guarded:
            _diagonalize_block(system, start, stop)
            for k in range(start, stop if blocks[block, _IS_SLOPE] else start):
                site_variance += load(system, (k, k))
        for k in range(start, stop):
            variance, offset = load(system, (k, k)), load(system, (k, offset_column))
            rounding = splat(0.0)  # eliminating nearly collinear terms amplifies rounding error
            for b in range(start if guarded else 0):
                coefficient = load(system, (k, terms + b))
                rounding += coefficient * coefficient * load(sums, (b * (b + 3) // 2,))
            inverse = where(variance > _SINGULAR * (scale + 0.05 * rounding * inverse_weight), 1.0 / variance, 0.0)
            support = where(variance > _ILL_CONDITIONED * scale, 1.0, 0.0)
            standardized2 = offset * offset * inverse
            distance2 += standardized2
            polynomial_offset = offset  # from which the offsets of the squares and cubes follow
            if guarded:
                decay = minimum(limit2 / standardized2, 1.0)
                fraction = variance / _DEGENERATE_FRACTION
                for _ in range(power):
                    fraction /= site_variance
                fraction = minimum(fraction, 1.0)
                # The fraction of the saturated contribution that remains at any distance.
                retained = (
                    fraction
                    * fraction
                    * (slope_retention if power > 1 else splat(1.0))
                    * float(blocks[block, _SATURATES])
                )
                decay *= decay
                polynomial_offset = offset * maximum(retained, decay)
                offset *= maximum(retained * _compute_saturation(standardized2, limit2), decay)
                if blocks[block, _IS_SLOPE]:
                    retained *= minimum(_CLUSTER_DISTANCE2 / standardized2, 1.0)
                    slope_retention, support = (
                        minimum(slope_retention, maximum(retained, decay)),
                        where(decay < 1.0, 0.0, support),
                    )
                else:
                    support = where(inverse > 0.0, 1.0, 0.0)
            else:
                for b in range(start, k + 1):  # the inverse's trace bounds the minimum variance along any direction
                    inverse_trace += load(system, (k, terms + b)) * load(system, (k, terms + b)) * inverse
                if any_lane(
                    nonempty
                    & ((distance2 > limit2) | (support == 0.0) | (inverse_trace * scale > 1 / _ILL_CONDITIONED))
                ):
                    return False
            store(factors, (_INVERSE, k), inverse)
            store(factors, (_SUPPORT, k), support)
            for b in range(terms):
                step = offset * inverse * load(system, (k, terms + b))
                store(factors, (_KERNEL, b), load(factors, (_KERNEL, b)) + step)
            for row in range(stop if guarded else k + 1, terms):
                ratio = load(system, (row, k)) * inverse
                for column in range(k + 1, offset_column):
                    store(system, (row, column), load(system, (row, column)) - ratio * load(system, (k, column)))
                shift = ratio * (offset if row < linear_stop else polynomial_offset)
                store(system, (row, offset_column), load(system, (row, offset_column)) - shift)
        if block == 0:
            store(factors, (_DISTANCE2, 0), distance2)
        start = stop
    return True


@compile_inline
def compute_estimate(sums: Floats, factors: Floats) -> tuple[Lanes, Lanes]:
    """Return the estimate and the inverse of the total weight, after `orthogonalize_terms`."""
    terms = factors.shape[1]
    products = terms * (terms + 1) // 2
    inverse_weight = where(load(sums, (0,)) > 0.0, 1.0 / load(sums, (0,)), np.nan)
    estimate = mean = load(sums, (products,)) * inverse_weight
    for a in range(1, terms):
        covariance = (load(sums, (products + a,)) - mean * load(sums, (a * (a + 1) // 2,))) * inverse_weight
        store(factors, (_RESPONSE, a), covariance)
        estimate += load(factors, (_KERNEL, a)) * covariance
    return estimate, inverse_weight


@compile_inline
def get_distance2(factors: Floats) -> Lanes:
    return load(factors, (_DISTANCE2, 0))


@compile_loop
def _solve_packets(
    moments: Floats,
    blocks: Integers,
    system: Floats,
    factors: Floats,
    out: Floats,
    polynomials: Floats,
    distances2: Floats,
) -> None:
    terms = len(system)
    for packet in range(moments.shape[0]):
        for slice_index in range(moments.shape[1]):
            sums, guarded = moments[packet, slice_index], False
            while not orthogonalize_terms(sums, blocks, guarded, system, factors):
                guarded = True
            estimate, inverse_weight = compute_estimate(sums, factors)
            store(out, (0, slice_index, packet), estimate)
            if len(distances2):
                store(distances2, (packet, slice_index), get_distance2(factors))
            for a in range(terms if len(polynomials) else 0):
                store(polynomials, (packet, slice_index, a), load(factors, (_KERNEL, a)) * inverse_weight)

            for a in range(1, len(out)):
                store(out, (a, slice_index, packet), 0.0 * inverse_weight)
            for k in range(1, terms if len(out) > 1 else 0):
                slope, length2 = splat(0.0), splat(0.0)
                for a in range(1, terms):
                    coefficient = load(system, (k, terms + a))
                    slope += coefficient * load(factors, (_RESPONSE, a))
                    length2 += coefficient * coefficient
                slope *= load(factors, (_INVERSE, k))
                unsupported = load(factors, (_SUPPORT, k)) == 0.0
                for a in range(1, len(out)):
                    coefficient = load(system, (k, terms + a))
                    step = where(
                        unsupported,
                        where(coefficient * coefficient > 1e-12 * length2, np.nan, 0.0),
                        coefficient * slope,
                    )
                    store(out, (a, slice_index, packet), load(out, (a, slice_index, packet)) + step)


def solve_moments(
    moments: Floats,
    blocks: Integers,
    slopes: int = 0,
    polynomials: Floats | None = None,
    distances2: Floats | None = None,
) -> Floats:
    """Return the estimate and its first `slopes` coefficients, as (1 + slopes, slices, packets, WIDTH).

    `polynomials`, of (packets, slices, terms, WIDTH), receives the polynomial that converts kernel weights into the
    weights of the estimate. `distances2`, of (packets, slices, WIDTH), receives the target's squared Mahalanobis
    distance from the weighted centroid of the sites.
    """
    terms = int(blocks[-1, _STOP]) if len(blocks) else 1
    out = allocate_aligned(1 + slopes, moments.shape[1], moments.shape[0], WIDTH)
    system, factors = allocate_aligned(terms, 2 * terms + 1, WIDTH), allocate_aligned(FACTOR_COUNT, terms, WIDTH)
    system[:] = factors[:] = 0
    polynomials = np.empty((0, 0, 0, WIDTH)) if polynomials is None else polynomials
    distances2 = np.empty((0, 0, WIDTH)) if distances2 is None else distances2
    _solve_packets(moments, blocks, system, factors, out, polynomials, distances2)
    return out
