"""Bennett's radius, and the searches that tune the neighborhood and shifted-block bounds.

Every candidate that a search visits is a valid bound, so pruning can widen a radius but not invalidate it.
`level` is the error probability, and `x` is ``log(tail_count / level)``.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from xned.engine.compiling import Floats, Integers, as_readonly_floats, compile_inline, compile_loop
from xned.engine.threads import split_range

_RELATIVE_TOLERANCE = 1e-5  # of the best radius so far
_MAX_STEPS_PER_CALL = 1 << 25  # about 0.1 s, so that Ctrl-C is prompt


class CandidateDistances(NamedTuple):
    """The distances rho that the searches try, ascending within each window that `indptr` delimits.

    The last axis of `error` and `mixing` lists the splits of rho into two radii r and the gap between them.
    """

    indptr: Integers
    pair_mass: Floats  # M(rho)
    max_ball: Floats  # the maximum weight within rho of a site
    error: Floats  # Delta(r)
    mixing: Floats  # 4 A alpha(rho - 2 r)
    block_side: Floats  # of the largest block in which all sites are within rho
    cut_axis_count: Floats  # the number of axes along which the sites extend beyond that block
    block_mass: Floats  # the maximum weight in that block
    distance: Floats


@compile_inline
def _compute_bernstein(variance: float, bound: float, x: float) -> float:
    return np.sqrt(2 * variance * x) + bound * x / 3


@compile_inline
def _solve_bennett(variance: float, bound: float, x: float) -> float:
    if variance == 0:
        return 0.0
    y = bound * bound * x / variance
    if not 1e-8 <= y < 1e200:
        return _compute_bernstein(variance, bound, x)
    u = np.sqrt(2 * y) + y / 3
    for _ in range(40):  # Newton's iterates stay above the root
        slope = np.log1p(u)
        step = ((1 + u) * slope - u - y) / slope
        u -= step
        if step < 1e-6 * u:
            break
    return variance / bound * u * (1 + 1e-15 / min(u, 1.0))  # covers the cancellation in `step`


@compile_loop
def _solve_bennett_loop(variances: Floats, bounds: Floats, x: Floats, out: Floats) -> None:
    for i in range(len(out)):
        out[i] = _solve_bennett(variances[i], bounds[i], x[i])


def compute_bennett_radius(variance: ArrayLike, bound: ArrayLike, level: ArrayLike, tail_count: int = 2) -> Floats:
    """Return the radius of a sum of independent terms with the total `variance`, each at most `bound` in magnitude."""
    arrays = np.broadcast_arrays(variance, bound, np.log(tail_count / np.asarray(level)))
    out = np.empty(arrays[0].shape)
    variances, bounds, x = (as_readonly_floats(array).reshape(-1) for array in arrays)
    _solve_bennett_loop(variances, bounds, x, out.reshape(-1))
    return out


@compile_inline
def _compute_layer_radius(variance: float, bound: float, x: float, level: float) -> float:
    return min(_solve_bennett(variance, bound, x), np.sqrt(variance / level))


@compile_inline
def _tune_neighborhoods(
    candidates: CandidateDistances,
    window: int,
    std: float,
    bound: float,
    total_weight: float,
    level: float,
    x: float,
    paths: Floats,
) -> float:
    """Find a shortest path through the distances. `paths` stores the cost and the error of each path to extend."""
    markov = 1 / np.sqrt(level)
    best, path_count = total_weight * min(bound, std * markov), 0
    for k in range(candidates.indptr[window], candidates.indptr[window + 1]):
        pair_mass, term_bound = candidates.pair_mass[k], bound * candidates.max_ball[k]
        normal, chebyshev = np.sqrt(2 * x * pair_mass), markov * np.sqrt(pair_mass)
        first_cost = _compute_layer_radius(std * std * pair_mass, term_bound, x, level)
        parent, min_estimate, extended_cost = -1, np.inf, np.inf
        for i in range(path_count):
            estimate = paths[i, 0] + min(paths[i, 1] * normal + 2 * term_bound * x / 3, paths[i, 1] * chebyshev)
            if estimate < min_estimate:
                parent, min_estimate = i, estimate
        if parent >= 0:
            layer_variance = paths[parent, 1] ** 2 * pair_mass
            extended_cost = paths[parent, 0] + _compute_layer_radius(layer_variance, 2 * term_bound, x, level)
        has_converged = False
        for split in range(candidates.error.shape[1]):
            coupling, error = total_weight * candidates.mixing[k, split] / level, candidates.error[k, split]
            cost = min(first_cost + coupling, extended_cost + 2 * coupling)
            best = min(best, cost + total_weight * error * markov)
            has_converged |= coupling + total_weight * error * markov <= _RELATIVE_TOLERANCE * best
            # A path may step to a smaller r, since omitting that layer would only cost less.
            if cost + error * min(normal, chebyshev) < best and error < std:
                paths[path_count, 0], paths[path_count, 1] = cost, error
                path_count += 1
        if has_converged:
            break
    return best


@compile_inline
def _tune_blocks(
    candidates: CandidateDistances,
    window: int,
    variance: float,
    bound: float,
    total_weight: float,
    level: float,
    x: float,
) -> float:
    best, start, stop = total_weight * bound, candidates.indptr[window], candidates.indptr[window + 1]
    for k in range(start, stop):
        cost = np.inf
        for split in range(candidates.error.shape[1]):
            unit_cost = candidates.mixing[k, split] / level + candidates.error[k, split] / np.sqrt(level)
            cost = min(cost, total_weight * unit_cost)
        if cost + np.sqrt(2 * variance * x) >= best:
            continue
        min_estimate, best_inflation, mass = np.inf, 1.0, total_weight
        for b in range(start, stop):
            if candidates.block_side[b] > 0:
                period_ratio, inflation = 1 + candidates.distance[k] / candidates.block_side[b], 1.0
                for _ in range(int(candidates.cut_axis_count[b])):
                    inflation *= period_ratio
                estimate = _compute_bernstein(inflation * variance, inflation * bound * candidates.block_mass[b], x)
                if estimate < min_estimate:
                    min_estimate, best_inflation, mass = estimate, inflation, candidates.block_mass[b]
        best = min(best, cost + _solve_bennett(best_inflation * variance, best_inflation * bound * mass, x))
        if cost <= _RELATIVE_TOLERANCE * best:
            break
    return best


@compile_loop
def _tune_windows(
    candidates: CandidateDistances,
    variances: Floats,
    total_weights: Floats,
    std: float,
    bound: float,
    levels: Floats,
    tail_count: float,
    start: int,
    stop: int,
    paths: Floats,
    out: Floats,
) -> None:
    """Fill the flat (windows, levels) indices from `start` to `stop`."""
    for index in range(start, stop):
        window, i = divmod(index, levels.shape[1])
        level, total_weight = levels[window, i], total_weights[window]
        x = np.log(tail_count / level)
        out[0, window, i] = _tune_neighborhoods(candidates, window, std, bound, total_weight, level, x, paths)
        if bound < np.inf:
            out[1, window, i] = _tune_blocks(candidates, window, variances[window], bound, total_weight, level, x)


def compute_tuned_radii(
    candidates: CandidateDistances,
    variances: Floats,
    total_weights: Floats,
    std: float,
    bound: float,
    levels: Floats,
    tail_count: int = 2,
) -> Floats:
    """Return the neighborhood and shifted-block radii, as (2, windows, levels). The second is NaN without `bound`."""
    max_size = int(np.diff(candidates.indptr).max())
    out, paths = np.full((2, *levels.shape), np.nan), np.empty((max_size * candidates.error.shape[1], 2))
    arguments = (
        as_readonly_floats(variances),
        as_readonly_floats(total_weights),
        float(std),
        float(bound),
        as_readonly_floats(levels),
    )
    for batch in split_range(levels.size, _MAX_STEPS_PER_CALL // (max_size * len(paths) + 1)):
        _tune_windows(candidates, *arguments, float(tail_count), batch.start, batch.stop, paths, out)
    return out
