"""The cross-validated loss of a penalised local polynomial in a few indices, and its gradient in them.

The kernel is Gaussian with bandwidth one: the indices carry the scale. With weights p that sum to one, terms f of
the offset d from the target, A = sum(p f f') + ridge, coefficients b and a = A⁻¹(1, 0, ...), the estimate moves with
one neighbour's offset as

    p (e grad(a'f) - a'f grad(b'f) - (e a'f - a'(penalty's gradient)) d),    e = y - b'f.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xned.engine.compiling import Floats, allocate_aligned, compile_inline, compile_variants
from xned.engine.elementary import exp
from xned.engine.lanes import (
    WIDTH,
    Lanes,
    Stack,
    abs_lanes,
    allocate_stack,
    any_lane,
    load,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
    where,
)
from xned.engine.local.moments import add_site, fill_design
from xned.engine.local.smoother import count_terms

_LARGE_VALUE = 1e30


class LocalFitOptions(NamedTuple):
    """The degree of the local polynomial, and the L2 and L1 penalties on its non-constant terms."""

    degree: int
    ridge: float
    lasso: float


class HeldOutFit(NamedTuple):
    fitted: Floats  # (rows,)
    slopes: Floats  # (indices, rows)
    gradient: Floats  # (indices, rows), of the summed loss; valid only if it was requested


@compile_inline
def _eliminate_column(system: Floats, k: int) -> None:
    """Apply step `k` of Gauss-Jordan elimination to `system`."""
    inverse = 1.0 / load(system, (k, k))
    for column in range(k + 1, system.shape[1]):
        scaled = load(system, (k, column)) * inverse
        for row in range(len(system)):
            store(system, (row, column), load(system, (row, column)) - scaled * load(system, (row, k)))
        store(system, (k, column), scaled)


@compile_inline
def _restrict_to_active_terms(system: Floats, lasso: float, signs: Floats) -> None:
    """Find the lasso's signs by coordinate descent, and reduce `system` to the equations given those signs."""
    terms = len(system)
    for _ in range(200):
        max_change = splat(0.0)
        for a in range(1, terms):
            old_value, diagonal = load(signs, (a,)), load(system, (a, a))
            correlation = load(system, (a, terms)) + diagonal * old_value
            for b in range(1, terms):
                correlation -= load(system, (a, b)) * load(signs, (b,))
            new_value = (correlation - maximum(minimum(correlation, lasso), -lasso)) / diagonal
            max_change = maximum(max_change, abs_lanes(new_value - old_value))
            store(signs, (a,), new_value)
        if not any_lane(max_change > 1e-9):
            break
    for a in range(1, terms):
        value = load(signs, (a,))
        store(signs, (a,), where(value > 0.0, lasso, where(value < 0.0, -lasso, 0.0)))
        store(system, (a, terms), load(system, (a, terms)) - load(signs, (a,)))
        store(system, (a, a), where(value == 0.0, _LARGE_VALUE, load(system, (a, a))))


@compile_inline
def _solve_system(system: Floats, ridge: float, lasso: float, signs: Floats) -> Lanes:
    """Store b and a in the last two columns of `system`, and return a'(penalty's gradient)."""
    terms = len(system)
    for a in range(terms):
        store(system, (a, a), load(system, (a, a)) + (ridge if a else 0.0))
        store(system, (a, terms + 1), 0.0 if a else 1.0)
        store(signs, (a,), 0.0)
    for k in range(terms):
        if k == 1 and lasso > 0:
            _restrict_to_active_terms(system, lasso, signs)
        _eliminate_column(system, k)
    shrinkage = splat(0.0)
    for a in range(1, terms):
        shrinkage += load(system, (a, terms + 1)) * (ridge * load(system, (a, terms)) + load(signs, (a,)))
    return shrinkage


@compile_inline
def _evaluate_with_gradient(coefficients: Stack, offset: Stack, slope: Stack, rank: int, degree: int) -> Lanes:
    """Return the polynomial's value at `offset`, and store its gradient in `slope`."""
    value, square, cube = coefficients[0], 1 + rank, 1 + rank * (rank + 3) // 2
    for a in range(rank):
        slope[a] = coefficients[1 + a] if degree else splat(0.0)
        if degree:
            value += slope[a] * offset[a]
    for a in range(rank if degree > 1 else 0):
        for b in range(a + 1):
            value += coefficients[square] * offset[a] * offset[b]
            slope[a] += coefficients[square] * offset[b]
            slope[b] += coefficients[square] * offset[a]
            square += 1
            for c in range(b + 1 if degree > 2 else 0):
                value += coefficients[cube] * offset[a] * offset[b] * offset[c]
                slope[a] += coefficients[cube] * offset[b] * offset[c]
                slope[b] += coefficients[cube] * offset[a] * offset[c]
                slope[c] += coefficients[cube] * offset[a] * offset[b]
                cube += 1
    return value


@compile_variants
def _build_loss_loop(rank: int, degree: int) -> Callable[..., None]:
    terms = count_terms(rank, degree, 0)
    products = terms * (terms + 1) // 2
    size = products + terms

    def compute_loss(
        sites: Floats,
        targets: Floats,
        local_fit: LocalFitOptions,
        huber_threshold: float,
        ones: Floats,
        weights: Floats,
        system: Floats,
        signs: Floats,
        out: Floats,
        neighbor_gradients: Floats,
    ) -> None:
        centre, offset, design, sums = (
            allocate_stack(rank),
            allocate_stack(rank),
            allocate_stack(terms),
            allocate_stack(size),
        )
        fit, kernel, fit_slope, kernel_slope, target_gradient = (
            allocate_stack(terms),
            allocate_stack(terms),
            allocate_stack(rank),
            allocate_stack(rank),
            allocate_stack(rank),
        )
        for packet in range(targets.shape[1]):
            for k in range(rank):
                centre[k], target_gradient[k] = load(targets, (k, packet)), splat(0.0)
            fold, nearest = load(targets, (rank + 1, packet)), splat(_LARGE_VALUE)
            for site in range(len(sites)):
                distance2 = splat(0.0)
                for k in range(rank):
                    step = sites[site, k] - centre[k]
                    distance2 += step * step
                distance2 = where(fold == sites[site, rank + 1], _LARGE_VALUE, distance2)
                nearest = minimum(distance2, nearest)
                store(weights, (site,), distance2)
            for site in range(len(sites)):
                store(weights, (site,), exp(0.5 * (nearest - load(weights, (site,)))))

            for entry in range(size):
                sums[entry] = splat(0.0)
            for site in range(len(sites)):
                for k in range(rank):
                    offset[k] = sites[site, k] - centre[k]
                fill_design(design, offset, (fold, fold, fold, fold, fold), ones, rank, False, degree, 0)
                weight, y = load(weights, (site,)), sites[site, rank]
                add_site(sums, 0, weight, design, weight * y, terms)
            inverse_weight_sum = 1.0 / sums[0]
            for a in range(terms):
                for b in range(a + 1):
                    store(system, (a, b), sums[a * (a + 1) // 2 + b] * inverse_weight_sum)
                    store(system, (b, a), sums[a * (a + 1) // 2 + b] * inverse_weight_sum)
                store(system, (a, terms), sums[products + a] * inverse_weight_sum)
            shrinkage = _solve_system(system, local_fit.ridge, local_fit.lasso, signs)
            for a in range(terms):
                fit[a], kernel[a] = load(system, (a, terms)), load(system, (a, terms + 1))
            for a in range(1 + rank if degree else 1):
                store(out, (a, packet), fit[a])

            error = fit[0] - load(targets, (rank, packet))
            loss_derivative = where(
                fold == fold,
                2.0 * inverse_weight_sum * error / sqrt(1.0 + error * error / (huber_threshold * huber_threshold)),
                0.0,
            )
            for site in range(len(neighbor_gradients)):
                for k in range(rank):
                    offset[k] = sites[site, k] - centre[k]
                weight = loss_derivative * load(weights, (site,))
                residual = sites[site, rank] - _evaluate_with_gradient(fit, offset, fit_slope, rank, degree)
                leverage = _evaluate_with_gradient(kernel, offset, kernel_slope, rank, degree)
                weight_derivative = shrinkage - leverage * residual
                for k in range(rank):
                    contribution = weight * (
                        weight_derivative * offset[k] + residual * kernel_slope[k] - leverage * fit_slope[k]
                    )
                    store(neighbor_gradients, (site, k), load(neighbor_gradients, (site, k)) + contribution)
                    target_gradient[k] += contribution
            for k in range(rank):
                store(out, (1 + rank + k, packet), target_gradient[k])

    return compute_loss


def compute_robust_loss(errors: Floats, huber_threshold: float) -> Floats:
    """Return the pseudo-Huber loss: quadratic below `huber_threshold`, and linear above it."""
    return 2 * errors**2 / (1 + np.sqrt(1 + (errors / huber_threshold) ** 2))


def predict_held_out(
    indices: Floats, values: Floats, folds: Floats, local_fit: LocalFitOptions, huber_threshold: float, gradient: bool
) -> HeldOutFit:
    """Predict each row from the rows of other folds. `indices` is (indices, rows)."""
    rank, row_count = indices.shape
    terms, packet_count = count_terms(rank, local_fit.degree, 0), -(-row_count // WIDTH)
    targets = np.zeros((rank + 2, packet_count * WIDTH))
    targets[:rank, :row_count], targets[rank, :row_count], targets[-1, :row_count], targets[-1, row_count:] = (
        indices,
        values,
        folds,
        np.nan,
    )
    out, neighbor_gradients = (
        np.zeros((1 + 2 * rank, packet_count, WIDTH)),
        np.zeros((row_count * gradient, rank, WIDTH)),
    )
    workspace = (
        np.ones(rank),
        allocate_aligned(row_count, WIDTH),
        allocate_aligned(terms, terms + 2, WIDTH),
        allocate_aligned(terms, WIDTH),
    )
    sites = targets[:, :row_count].T.copy()
    _build_loss_loop(rank, local_fit.degree)(
        sites, targets.reshape(-1, packet_count, WIDTH), local_fit, huber_threshold, *workspace, out, neighbor_gradients
    )
    flat = out.reshape(len(out), -1)[:, :row_count]
    neighbor_gradient = (
        (neighbor_gradients.reshape(-1, WIDTH) @ np.ones(WIDTH)).reshape(row_count, rank).T if gradient else 0.0
    )
    return HeldOutFit(flat[0], flat[1 : 1 + rank], neighbor_gradient - flat[1 + rank :])
