"""Weighted quantile regression in one window, by the simplex method with a line search (Barrodale and Roberts).

Each column of the tableau is a direction that changes the fit at one interpolated observation and at no other.
"""

import numpy as np

from xned.engine.compiling import Floats, compile_inline, compile_loop

# The rows of the workspace, after which come the columns of the tableau.
VALUE, WEIGHT, FITTED, _RESIDUAL, _STEP, _SLOPE_CHANGE, _ROW, TABLEAU = range(8)

_UNASSIGNED, _COLLINEAR = -1.0, -2.0  # the states of a column without an interpolated observation
_PIVOT_TOLERANCE = 1e-9  # the columns have a maximum of about 1
_PERTURBATION = 1e-9  # of the scale; it breaks ties, so that the method cannot cycle


@compile_inline
def _choose_direction(workspace: Floats, basis: Floats, count: int, quantile: float) -> tuple[int, float, float]:
    """Return the column, the sign and the slope of the steepest descent; the column is -1 at the optimum."""
    best_column, best_sign, best_slope = -1, 0.0, 0.0
    for column in range(len(basis)):
        if basis[column] == _COLLINEAR:
            continue
        gradient = magnitude = 0.0
        for row in range(count):
            residual, term = workspace[_RESIDUAL, row], workspace[WEIGHT, row] * workspace[TABLEAU + column, row]
            gradient += term * (quantile if residual > 0 else quantile - 1 if residual < 0 else 0.0)
            magnitude += abs(term)
        if basis[column] == _UNASSIGNED:
            return column, 1.0 if gradient >= 0 else -1.0, -abs(gradient)
        weight = workspace[WEIGHT, int(basis[column])]
        upward, downward = weight * (1 - quantile) - gradient, weight * quantile + gradient
        if min(upward, downward) < min(best_slope, -1e-12 * magnitude):
            best_column, best_sign, best_slope = column, 1.0 if upward < downward else -1.0, min(upward, downward)
    return best_column, best_sign, best_slope


@compile_inline
def _search_line(workspace: Floats, count: int, column: int, sign: float, slope: float) -> int:
    """Return the row whose residual reaches zero where the loss stops falling, by quickselect; -1 if there is none."""
    size = 0
    for row in range(count):
        change = sign * workspace[TABLEAU + column, row]
        if abs(change) > _PIVOT_TOLERANCE and workspace[_RESIDUAL, row] * change > 0:
            workspace[_STEP, size], workspace[_ROW, size] = workspace[_RESIDUAL, row] / change, row
            workspace[_SLOPE_CHANGE, size] = workspace[WEIGHT, row] * abs(change)
            size += 1
    selected = -1
    while size:
        pivot, selected = workspace[_STEP, size // 2], int(workspace[_ROW, size // 2])
        below = through = 0.0
        for entry in range(size):
            below += workspace[_SLOPE_CHANGE, entry] * (workspace[_STEP, entry] < pivot)
            through += workspace[_SLOPE_CHANGE, entry] * (workspace[_STEP, entry] <= pivot)
        is_lower = below > 0 and slope + below >= 0
        if not is_lower and slope + through >= 0:
            break
        slope, kept_count = slope if is_lower else slope + through, 0
        for entry in range(size):
            step = workspace[_STEP, entry]
            for field in range(_STEP, TABLEAU):
                workspace[field, kept_count] = workspace[field, entry]
            kept_count += step < pivot if is_lower else step > pivot
        size = kept_count
    return selected


@compile_inline
def _pivot_tableau(workspace: Floats, count: int, terms: int, column: int, pivot_row: int) -> None:
    """Move along `column` until the fit interpolates `pivot_row`, and eliminate that row from the other columns."""
    direction = workspace[TABLEAU + column]
    inverse, step = 1.0 / direction[pivot_row], workspace[_RESIDUAL, pivot_row]
    unperturbed_step = workspace[VALUE, pivot_row] - workspace[FITTED, pivot_row]
    for row in range(count):
        direction[row] = 1.0 if row == pivot_row else direction[row] * inverse
        workspace[_RESIDUAL, row] -= step * direction[row]
        workspace[FITTED, row] += unperturbed_step * direction[row]
    for other in range(terms):
        factor = workspace[TABLEAU + other, pivot_row]
        for row in range(count if other != column else 0):
            workspace[TABLEAU + other, row] -= factor * direction[row]


@compile_loop
def solve_quantile(workspace: Floats, basis: Floats, count: int, quantile: float, scale: float) -> None:
    """Fill the row `FITTED`, given the rows `VALUE` and `WEIGHT` and the design in the tableau, for `count` entries.

    The weights are positive, and the values are centered. `basis` is workspace with one entry for each term.
    """
    terms = len(basis)
    for row in range(count):
        value, uniform = workspace[VALUE, row], (row + 1.0) ** 2 * 0.6180339887498949
        uniform = 0.5 + uniform - np.floor(uniform)
        workspace[_RESIDUAL, row] = value + _PERTURBATION * (scale + 1e-3 * abs(value)) * uniform**2.5
        workspace[FITTED, row] = 0.0
    for column in range(terms):
        basis[column], largest = _UNASSIGNED, 1e-300
        for row in range(count):
            largest = max(largest, abs(workspace[TABLEAU + column, row]))
        for row in range(count):
            workspace[TABLEAU + column, row] /= largest
    for _ in range(200 * terms):  # a few pivots for each term are typical
        column, sign, slope = _choose_direction(workspace, basis, count, quantile)
        if column < 0:
            return
        row = _search_line(workspace, count, column, sign, slope)
        if row >= 0:
            _pivot_tableau(workspace, count, terms, column, row)
        basis[column] = row if row >= 0 else _COLLINEAR
