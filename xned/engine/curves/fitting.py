"""Local fits among listed neighbours: constant, linear in the distance, or linear in leading scores."""

from typing import NamedTuple

import numpy as np

from xned.engine.compiling import Floats, Integers, as_readonly_floats, compile_loop
from xned.engine.curves.cloud import Neighbors
from xned.engine.kernels import KernelParameters, build_kernel_parameters, tabulate_profile
from xned.engine.lanes import WIDTH, allocate_stack, splat, store
from xned.engine.local.losses import LEAST_SQUARES, NO_LOSS, Loss
from xned.engine.local.reweighting import WindowRows, compute_reweighted_moments, sum_rows
from xned.engine.local.solve import build_design_blocks, solve_moments
from xned.engine.metric import TIE_TOLERANCE
from xned.engine.threads import split_range

CONSTANT, DISTANCE, SCORES = LOCALS = "constant", "distance", "scores"

MAX_COMPONENTS, MAX_COVARIATES = 60, 30
_MAX_TERM_COUNT = MAX_COMPONENTS + MAX_COVARIATES + 1
_MAX_SUM_COUNT = _MAX_TERM_COUNT * (_MAX_TERM_COUNT + 3) // 2


class CloudSmoother(NamedTuple):
    """Options of a local fit. The bandwidth is the larger of `radius` and the `neighbors`-th distance."""

    kernel: str
    radius: float = 0.0
    neighbors: int = 0
    local: str = CONSTANT
    components: int = 0  # number of scores used as regressors
    ridge: float = 0.0  # added to the variance of the distances, in squared bandwidths, or to that of each score
    robust: Loss | None = None
    covariates: int = 0  # number of scalar regressors, which precede the scores
    is_global: bool = False  # the functional linear model, whose slopes need no guard

    @property
    def kernel_parameters(self) -> KernelParameters:
        return build_kernel_parameters(self.kernel, 2, False, 1, False)

    @property
    def term_count(self) -> int:
        return 1 + self.regressor_count + (self.local == DISTANCE)

    @property
    def regressor_count(self) -> int:
        return self.covariates + self.components


class KernelWindows(NamedTuple):
    """The kernel windows of a block of targets, as (targets, neighbours)."""

    rows: Integers
    distances: Floats
    weights: Floats
    h2: Floats  # (targets,): squared bandwidths


class CloudEstimates(NamedTuple):
    estimate: Floats
    scale: Floats  # of a robust fit
    polynomials: Floats  # (targets, terms): coefficients that map kernel weights to equivalent-kernel weights


def build_windows(neighbors: Neighbors, smoother: CloudSmoother) -> KernelWindows:
    kernel, h2 = smoother.kernel_parameters, np.full(len(neighbors.rows), smoother.radius**2)
    if smoother.neighbors:
        h2 = np.maximum(neighbors.get_kth_distance2(smoother.neighbors), h2)
    column_count = int(np.sum((neighbors.distances2 <= kernel.support2 * h2[:, None]).any(axis=0)))
    distances2 = neighbors.distances2[:, : WIDTH * max(-(-column_count // WIDTH), 1)]
    u2 = np.minimum(distances2, np.maximum(2 * kernel.edge * h2, 1e-290)[:, None]) / np.maximum(h2, 1e-300)[:, None]
    u2 = np.minimum(u2, 2 * kernel.edge)
    weights = tabulate_profile(u2.ravel(), kernel.shape).reshape(u2.shape) * (u2 < kernel.edge)
    if smoother.neighbors and (is_tied := weights[:, 0] == 0).any():  # every neighbour lies on the window's edge
        weights[is_tied] = distances2[is_tied] <= h2[is_tied, None] * (1 + TIE_TOLERANCE)
    rows = np.ascontiguousarray(neighbors.rows[:, : u2.shape[1]])
    return KernelWindows(rows, np.sqrt(np.where(weights > 0, distances2, 0.0)), weights, h2)


@compile_loop
def _accumulate_moments(
    windows: KernelWindows,
    values: Floats,
    scores: Floats,
    target_scores: Floats,
    components: int,
    loss: int,
    cutoff: float,
    rows: WindowRows,
    moments: Floats,
    scales: Floats,
) -> None:
    neighbor_count, term_count = windows.rows.shape[1], rows.design.shape[1]
    running_sums, design = allocate_stack(_MAX_SUM_COUNT), allocate_stack(_MAX_TERM_COUNT)
    for packet in range(len(moments)):
        for lane in range(WIDTH):
            target = min(packet * WIDTH + lane, len(target_scores) - 1)
            for row in range(neighbor_count):
                neighbor, weight = windows.rows[target, row], windows.weights[target, row]
                rows.weights[row, lane], rows.values[row, lane] = weight, values[neighbor] if weight > 0 else 0.0
                rows.design[row, term_count - 1, lane] = windows.distances[target, row]
                rows.design[row, 0, lane] = 1.0
                for component in range(components):
                    rows.design[row, 1 + component, lane] = (
                        scores[neighbor, component] - target_scores[target, component]
                    )
        sums = moments[packet, 0]
        if loss != LEAST_SQUARES:
            store(
                scales,
                (packet,),
                compute_reweighted_moments(rows, neighbor_count, term_count, loss, cutoff, sums, running_sums, design),
            )
        else:
            sum_rows(
                rows,
                neighbor_count,
                term_count,
                LEAST_SQUARES,
                splat(0.0),
                splat(0.0),
                True,
                sums,
                running_sums,
                design,
            )


def _extrapolate_to_zero(sums: Floats, h2: Floats, ridge: float) -> tuple[Floats, Floats]:
    """Evaluate the linear fit in the distance at 0. This always extrapolates, so no guard applies."""
    weight_sum, distance_sum, distance2_sum, value_sum, product_sum = sums
    weight_sum = np.where(weight_sum > 0, weight_sum, np.nan)
    mean = distance_sum / weight_sum
    variance = distance2_sum / weight_sum - mean**2
    slope = -mean / np.where(variance > 1e-12 * h2, variance + ridge * h2, np.inf)
    return (value_sum + slope * (product_sum - mean * value_sum)) / weight_sum, np.c_[
        1 - slope * mean, slope
    ] / weight_sum[:, None]


def _solve_without_guard(sums: Floats, polynomials: Floats, is_unguarded: np.ndarray) -> None:
    """Correct `polynomials`, as (targets, terms), so that the fit reproduces the regressors that are `is_unguarded`."""
    term_count = polynomials.shape[1]
    high, low = (function.outer(np.arange(term_count), np.arange(term_count)) for function in (np.maximum, np.minimum))
    for span in split_range(len(sums), (1 << 20) // term_count**2):
        totals, coefficients = np.where(sums[span, :1] > 0, sums[span, :1], np.inf), polynomials[span]
        products = (sums[span] / totals)[:, high * (high + 1) // 2 + low]
        means, scales = products[:, 1:, 0], np.sqrt(np.einsum("tii->ti", products)[:, 1:]) + 1e-150
        covariances = products[:, 1:, 1:] - means[:, :, None] * means[:, None]
        errors = (np.matvec(covariances, coefficients[:, 1:]) + means / totals) * is_unguarded / scales
        rows = np.flatnonzero((np.abs(errors) > 1e-11 / totals).any(axis=1))
        variances, axes = np.linalg.eigh(covariances[rows] / scales[rows, :, None] / scales[rows, None])
        steps = np.matvec(axes, np.vecmat(errors[rows], axes) / np.where(variances > 1e-10, variances, np.inf))
        coefficients[rows, 1:] -= steps / scales[rows]
        coefficients[:, 0] = np.where(totals[:, 0] < np.inf, 1 / totals[:, 0], np.nan)
        coefficients[:, 0] -= np.vecdot(means, coefficients[:, 1:])


def fit_windows(
    windows: KernelWindows, values: Floats, scores: Floats, target_scores: Floats, smoother: CloudSmoother
) -> CloudEstimates:
    """Fit each window; an empty one gives NaN. `scores` belong to the observations, `target_scores` to the targets."""
    (target_count, neighbor_count), term_count, loss = (
        windows.rows.shape,
        smoother.term_count,
        smoother.robust or NO_LOSS,
    )
    packet_count = -(-target_count // WIDTH)
    moments, scales = (
        np.zeros((packet_count, 1, term_count * (term_count + 3) // 2, WIDTH)),
        np.zeros((packet_count, WIDTH)),
    )
    inputs = as_readonly_floats(values), as_readonly_floats(scores), as_readonly_floats(target_scores)
    _accumulate_moments(
        windows,
        *inputs,
        smoother.regressor_count,
        loss.code,
        loss.tuning_constant,
        WindowRows.empty(neighbor_count, term_count, loss),
        moments,
        scales,
    )

    def unpack_lanes(array: Floats) -> Floats:
        return array[:, 0].swapaxes(1, 2).reshape(packet_count * WIDTH, -1)[:target_count]

    if smoother.local == DISTANCE:
        estimate, polynomials = _extrapolate_to_zero(unpack_lanes(moments).T, windows.h2, smoother.ridge)
        return CloudEstimates(estimate, scales.ravel()[:target_count], polynomials)
    if smoother.ridge:
        terms = np.arange(1 + smoother.covariates, term_count)
        moments[:, :, terms * (terms + 3) // 2] += smoother.ridge * moments[:, :, :1]
    # A window so wide that its kernel is flat is the functional linear model too.
    is_flat = neighbor_count > len(scores) and windows.weights[:, : len(scores)].min(initial=1) > 0.999
    is_unguarded = (np.arange(term_count - 1) < smoother.covariates) | smoother.is_global | is_flat
    lane_polynomials = np.zeros((packet_count, 1, term_count, WIDTH))
    if not (smoother.is_global or is_flat) or term_count == 1:
        estimate = solve_moments(moments, build_design_blocks(0, 0, term_count - 1), 0, lane_polynomials).ravel()
    polynomials = unpack_lanes(lane_polynomials)
    if is_unguarded.any():
        sums = unpack_lanes(moments)
        _solve_without_guard(sums, polynomials, is_unguarded)
        estimate = np.vecdot(polynomials, sums[:, -term_count:])
    return CloudEstimates(estimate[:target_count], scales.ravel()[:target_count], polynomials)


def compute_equivalent_weights(
    windows: KernelWindows, scores: Floats, target_scores: Floats, smoother: CloudSmoother
) -> Floats:
    """Compute the weight of each neighbour in the non-robust estimate, as (targets, neighbours)."""
    polynomials = fit_windows(
        windows, np.zeros(len(scores)), scores, target_scores, smoother._replace(robust=None)
    ).polynomials
    factors = polynomials[:, :1] + polynomials[:, -1:] * windows.distances * (smoother.local == DISTANCE)
    for component in range(smoother.regressor_count):
        factors += polynomials[:, 1 + component, None] * (
            scores[:, component][windows.rows] - target_scores[:, component, None]
        )
    return windows.weights * factors
