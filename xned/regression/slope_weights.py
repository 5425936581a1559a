"""The weights with which observations enter a local polynomial's slope."""

import numpy as np

from xned.engine.compiling import Floats
from xned.engine.local.moments import Windows, compute_local_moments

_RIDGE = 1e-13  # on a unit diagonal; keeps the system solvable where a term is degenerate and no slope is reported


def compute_slope_polynomials(windows: Windows, term: int) -> Floats:
    """Return the polynomials that convert kernel weights into the weights of the coefficient of `term`.

    They are (packets, slices, terms, WIDTH): that column of each window's inverse moment matrix.
    """
    indices = np.arange(windows.smoother.term_count)
    rows, columns = np.maximum.outer(indices, indices), np.minimum.outer(indices, indices)
    matrices = np.nan_to_num(np.moveaxis(compute_local_moments(windows), -1, 2)[..., rows * (rows + 1) // 2 + columns])
    diagonals = matrices.diagonal(axis1=-2, axis2=-1)
    scales = np.where(diagonals > 0, diagonals, np.inf) ** -0.5
    matrices = matrices * scales[..., None] * scales[..., None, :] + _RIDGE * np.eye(len(indices))
    solutions = np.linalg.solve(matrices, (indices == term).astype(float)) * scales * scales[..., term, None]
    return np.ascontiguousarray(np.moveaxis(solutions, 2, -1))
