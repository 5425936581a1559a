"""The robust fit in one window: a weighted median, a MAD scale, and then reweighted least squares or the simplex.

Every lane stops by its own tests, so no estimate depends on the targets that share its packet.
"""

from typing import NamedTuple

import numpy as np

from xned.engine.compiling import Floats, allocate_aligned, compile_inline
from xned.engine.lanes import (
    WIDTH,
    Lanes,
    Mask,
    Stack,
    abs_lanes,
    any_lane,
    extract_lane,
    load,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
    where,
)
from xned.engine.local.losses import BISQUARE, LEAST_SQUARES, MEDIAN, QUANTILE, TABLE_MIDPOINT, TABULATED, Loss
from xned.engine.local.moments import add_site
from xned.engine.local.quantile import FITTED, TABLEAU, VALUE, WEIGHT, solve_quantile

MAD_TO_SIGMA = 1.4826

_TOLERANCE = 1e-8  # of the scale, in the last step
_MAX_STEP_COUNT = 100  # bounds the time in a window that does not converge
_MAX_SCALE_UPDATES = 30  # in which the scale follows the residuals of a fit with slopes
_MIN_SCALE_RATIO = 0.7  # the scale is fixed once an update leaves more than this fraction


class WindowRows(NamedTuple):
    """The observations in each lane's window, and workspace. The last axis of each array is the lanes."""

    design: Floats  # (rows, terms)
    values: Floats
    weights: Floats
    residuals: Floats
    median_candidates: Floats  # (rows, 2): values and weights inside the median's bracket
    step: Floats  # (terms,)
    table_entries: Floats  # (2,): the weight and the slope that `score_table` gives a residual
    # The following have no lanes.
    score_table: Floats  # `Loss.table`
    quantile: float
    simplex: Floats  # (fields, rows): the workspace of `solve_quantile`
    basis: Floats  # (terms,)

    @classmethod
    def empty(cls, rows: int, terms: int, loss: Loss) -> WindowRows:
        values, weights, residuals = allocate_aligned(3, rows, WIDTH)
        return cls(
            allocate_aligned(rows, terms, WIDTH),
            values,
            weights,
            residuals,
            allocate_aligned(rows, 2, WIDTH),
            allocate_aligned(terms, WIDTH),
            allocate_aligned(2, WIDTH),
            loss.table,
            loss.quantile,
            np.empty((TABLEAU + terms, rows if loss.code == QUANTILE else 0)),
            np.empty(terms),
        )


@compile_inline
def _compute_weighted_quantile(rows: WindowRows, count: int, total: Lanes, unsigned: bool, quantile: float) -> Lanes:
    """Return the weighted `quantile` of the residuals, or if `unsigned` of their absolute values.

    An even split gives the midpoint. The search narrows a bracket of data values by interpolation.
    """
    low, high, weight_below, weight_through, candidates = (
        splat(np.inf),
        splat(-np.inf),
        splat(0.0),
        total,
        rows.median_candidates,
    )
    for row in range(count):
        value, weight = load(rows.residuals, (row,)), load(rows.weights, (row,))
        value = where(weight > 0.0, abs_lanes(value) if unsigned else value, np.nan)
        low, high = minimum(value, low), maximum(value, high)
        store(candidates, (row, 0), value)
        store(candidates, (row, 1), weight)
    goal, tolerance = quantile * total, 1e-12 * total
    while any_lane(low < high):
        pivot = low + (high - low) * minimum(maximum((goal - weight_below) / (weight_through - weight_below), 0.1), 0.9)
        pivot = where(pivot < high, pivot, low)
        mass, below, above, kept_count = weight_below, low, high, 0
        for row in range(count):  # rows outside every lane's bracket are dropped as it goes
            value, weight = load(candidates, (row, 0)), load(candidates, (row, 1))
            left = (value >= low) & (value <= pivot)
            mass = where(left, mass + weight, mass)
            below, above = (
                maximum(where(left, value, np.nan), below),
                minimum(where(value > pivot, value, np.nan), above),
            )
            store(candidates, (kept_count, 0), value)
            store(candidates, (kept_count, 1), weight)
            kept_count += any_lane((value >= low) & (value <= high) & (low < high))
        count = kept_count
        go_lower, go_higher = (low < high) & (mass > goal + tolerance), (low < high) & (mass < goal - tolerance)
        middle = where(low < high, 0.5 * (below + above), low)
        low, high = (
            where(go_lower, low, where(go_higher, above, middle)),
            where(go_higher, high, where(go_lower, below, middle)),
        )
        weight_below, weight_through = where(go_higher, mass, weight_below), where(go_lower, mass, weight_through)
    return where(total > 0.0, low, 0.0)


@compile_inline
def _evaluate_loss(rows: WindowRows, residual: Lanes, threshold: Lanes, loss: int) -> tuple[Lanes, Lanes]:
    """Return psi(u) / u and a positive approximation of psi'(u). A zero `threshold` keeps only zero residuals."""
    size = abs_lanes(residual)
    if loss == TABULATED:
        table, entries = rows.score_table, rows.table_entries
        store(entries, (0,), where(size > 0.0, minimum(size / (size + TABLE_MIDPOINT * threshold), 1.0), 0.0))
        for lane in range(WIDTH):
            position = entries[0, lane] * (len(table) - 1)
            node = min(int(position), len(table) - 2) if position > 0 else 0
            entries[0, lane] = table[node, 0] + (position - node) * (table[node + 1, 0] - table[node, 0])
            entries[1, lane] = table[node, 1]
        return load(entries, (0,)), maximum(load(entries, (1,)), 0.02 * load(entries, (0,)))
    if loss == BISQUARE:
        ratio = where(size > 0.0, minimum(size / threshold, 1.0), 0.0)
        remainder = 1.0 - ratio * ratio
        return remainder * remainder, remainder * maximum(5.0 * remainder - 4.0, 0.02 * remainder)
    weight = minimum(threshold / size, 1.0)
    return weight, where(size > threshold, 0.02 * weight, 1.0)


@compile_inline
def sum_rows(
    rows: WindowRows,
    count: int,
    terms: int,
    loss: int,
    threshold: Lanes,
    newton: Lanes,
    final: bool,
    sums: Floats,
    accumulators: Stack,
    design: Stack,
) -> None:
    """Fill `sums` with the moments for a step from the residuals, or if `final` for the fit to the values."""
    for entry in range(terms * (terms + 3) // 2):
        accumulators[entry] = splat(0.0)
    for row in range(count):
        residual, weight = load(rows.residuals, (row,)), load(rows.weights, (row,))
        robust_weight, slope = (
            (splat(1.0), splat(1.0)) if loss == LEAST_SQUARES else _evaluate_loss(rows, residual, threshold, loss)
        )
        response = load(rows.values, (row,)) if final else residual
        curvature = robust_weight if final else where(newton > 0.0, slope, robust_weight)
        for a in range(terms):
            design[a] = load(rows.design, (row, a)) if a else splat(1.0)
        add_site(accumulators, 0, weight * curvature, design, weight * robust_weight * response, terms)
    for entry in range(terms * (terms + 3) // 2):
        store(sums, (entry,), accumulators[entry])


@compile_inline
def _solve_step(sums: Floats, terms: int, step: Floats) -> None:
    """Solve for `step` by in-place Cholesky factorisation, dropping collinear terms. It needs no guard."""
    for a in range(terms):
        row_start = a * (a + 1) // 2
        for b in range(a + 1):
            column_start, remainder = b * (b + 1) // 2, load(sums, (row_start + b,))
            for c in range(b):
                remainder -= load(sums, (row_start + c,)) * load(sums, (column_start + c,))
            if b < a:
                store(sums, (row_start + b,), remainder * load(sums, (column_start + b,)))
            else:
                store(
                    sums,
                    (row_start + a,),
                    where(remainder > 1e-11 * load(sums, (row_start + a,)), 1.0 / sqrt(remainder), 0.0),
                )
        remainder = load(sums, (terms * (terms + 1) // 2 + a,))
        for c in range(a):
            remainder -= load(sums, (row_start + c,)) * load(step, (c,))
        store(step, (a,), remainder * load(sums, (row_start + a,)))
    for a in range(terms - 1, -1, -1):
        remainder = load(step, (a,))
        for c in range(a + 1, terms):
            remainder -= load(sums, (c * (c + 1) // 2 + a,)) * load(step, (c,))
        store(step, (a,), remainder * load(sums, (a * (a + 3) // 2,)))


@compile_inline
def _apply_step(rows: WindowRows, count: int, terms: int, active: Mask) -> Lanes:
    """Subtract the step from the residuals of the `active` lanes, and return its weighted sum of squares."""
    squares = splat(0.0)
    for row in range(count):
        change = splat(0.0)
        for a in range(terms):
            change += load(rows.design, (row, a)) * load(rows.step, (a,))
        change = where(active, change, 0.0)
        store(rows.residuals, (row,), load(rows.residuals, (row,)) - change)
        squares += load(rows.weights, (row,)) * change * change
    return squares


@compile_inline
def _fit_quantile(rows: WindowRows, count: int, terms: int, center: Lanes, scale: Lanes) -> None:
    """Replace the values by their linear quantile fit, and the residuals about `center` by the residuals about it."""
    simplex = rows.simplex
    for lane in range(WIDTH):
        size = np.int64(0)  # a literal would compile a second signature of the solver
        for row in range(count):
            simplex[VALUE, size], simplex[WEIGHT, size] = rows.residuals[row, lane], rows.weights[row, lane]
            for term in range(terms):
                simplex[TABLEAU + term, size] = rows.design[row, term, lane]
            size += rows.weights[row, lane] > 0
        solve_quantile(simplex, rows.basis, size, rows.quantile, extract_lane(scale, lane))  # type: ignore[arg-type]
        for row in range(count - 1, -1, -1):
            if rows.weights[row, lane] > 0:
                size -= 1
                rows.values[row, lane] = extract_lane(center, lane) + simplex[FITTED, size]
                rows.residuals[row, lane] -= simplex[FITTED, size]


@compile_inline
def compute_reweighted_moments(
    rows: WindowRows,
    count: int,
    terms: int,
    loss: int,
    threshold: float,
    sums: Floats,
    accumulators: Stack,
    design: Stack,
) -> Lanes:
    """Fill `sums` with the moments under the robust weights, and return the local scale. The stacks are scratch."""
    total = squares = splat(0.0)
    for row in range(count):
        weight = load(rows.weights, (row,))
        total, squares = total + weight, squares + weight * weight
        store(rows.residuals, (row,), load(rows.values, (row,)))
    center = _compute_weighted_quantile(rows, count, total, False, rows.quantile)
    equal = absolute_sum = splat(0.0)
    for row in range(count):
        residual, weight = load(rows.residuals, (row,)) - center, load(rows.weights, (row,))
        store(rows.residuals, (row,), residual)
        equal += where((residual == 0.0) & (weight > 0.0), 1.0, 0.0)
        absolute_sum += weight * abs_lanes(residual)
    scale = MAD_TO_SIGMA * _compute_weighted_quantile(rows, count, total, True, 0.5)
    if terms == 1 and loss in (MEDIAN, QUANTILE):
        store(sums, (0,), where(total > 0.0, 1.0, 0.0))
        store(sums, (1,), center)
        return scale

    if loss == QUANTILE:  # least squares reproduces the fitted values, and applies the guard
        _fit_quantile(rows, count, terms, center, where(scale > 0.0, scale, absolute_sum / total))
        sum_rows(rows, count, terms, LEAST_SQUARES, scale, scale, True, sums, accumulators, design)
        return MAD_TO_SIGMA * _compute_weighted_quantile(rows, count, total, True, 0.5)

    if terms > 1:  # a zero MAD from a few heavily weighted sites does not imply an exact fit
        scale = where((scale == 0.0) & (equal <= float(terms)), absolute_sum / total, scale)
    min_scale, dof_correction = (
        1e-10 * scale,
        1.0 / sqrt(maximum(1.0 - float(terms - 1) * squares / (total * total), 0.25)),
    )
    # Flags, stored as 1.0 or 0.0 in each lane.
    active, newton = where(scale > 0.0, 1.0, 0.0), splat(0.0)
    scaling, previous_step = active * (1.0 if terms > 1 else 0.0), splat(np.inf)
    for iteration in range(_MAX_SCALE_UPDATES + _MAX_STEP_COUNT + 1):
        done = iteration == _MAX_SCALE_UPDATES + _MAX_STEP_COUNT or not any_lane(active > 0.0)
        limit = scale * where(scaling > 0.0, max(threshold, 1.0), threshold)
        sum_rows(rows, count, terms, loss, limit, newton, done, sums, accumulators, design)
        if done:
            break
        _solve_step(sums, terms, rows.step)
        step_size = sqrt(_apply_step(rows, count, terms, active > 0.0) / total)
        active = where((step_size > _TOLERANCE * scale + 1e-4 * min_scale) | (scaling > 0.0), active, 0.0)
        # Newton's method converges in a few iterations. A lane where it diverges falls back on reweighting.
        previous_step = where(
            (scaling > 0.0) | (step_size < previous_step), where(scaling > 0.0, np.inf, step_size), 0.0
        )
        newton = where((scaling == 0.0) & (previous_step > 0.0) & (step_size < 0.3 * limit), 1.0, 0.0)
        if any_lane(scaling > 0.0):
            new_scale = maximum(
                MAD_TO_SIGMA * dof_correction * _compute_weighted_quantile(rows, count, total, True, 0.5), min_scale
            )
            shrinking = new_scale < (_MIN_SCALE_RATIO if iteration < _MAX_SCALE_UPDATES else 0.0) * scale
            scale, scaling = where(scaling > 0.0, new_scale, scale), where(shrinking, scaling, 0.0)
    return scale
