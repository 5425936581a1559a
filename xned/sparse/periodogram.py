"""A periodogram test of the residuals, for oscillations that low-degree polynomials do not detect.

A sinusoid has a frequency in each of a few variables. A beam search starts from all univariate sinusoids, and extends
those of highest power by one variable. Each step is one matrix product.
"""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import minimize

from xned.engine.compiling import Floats, Integers
from xned.engine.threads import split_range
from xned.sparse.screening import Proposal, compute_critical_value, screen_columns, select_largest

_FREQUENCIES = np.array([1.5, 3.0, 4.5], np.float32)  # radians per standard deviation; a peak is about one wide
_MAX_ROW_COUNT = 1024
_MAX_VARIABLE_COUNT = 4
_MAX_PAIR_OPERATIONS = 1.7e9  # sinusoids squared, times rows
_MAX_BEAM_OPERATIONS = 2e8


def _select_highest_powers(
    phases: Floats, residuals: Floats, sinusoids: Floats, count: int, is_symmetric: bool
) -> Integers:
    """Return (phase, sinusoid, sign) of the `count` highest powers among sums and differences of angles.

    `sinusoids` holds cosines and sines, with shape (sinusoids, 2, rows). `is_symmetric` means that `phases` are their
    angles.
    """
    powers, candidates = [], []
    for phase_slice in split_range(len(phases), 128):
        first = phase_slice.start * is_symmetric
        weighted = np.r_[np.cos(phases[phase_slice]) * residuals, np.sin(phases[phase_slice]) * residuals]
        sums = weighted @ sinusoids[first:].reshape(-1, len(residuals)).T
        (cos_cos, cos_sin), (sin_cos, sin_sin) = sums.reshape(2, len(sums) // 2, -1, 2).transpose(0, 3, 1, 2)
        for sign in 1, -1:
            power = (cos_cos - sign * sin_sin) ** 2 + (sin_cos + sign * cos_sin) ** 2
            best = np.argpartition(power, -3, axis=1)[:, -3:] if len(sinusoids) < 64 else power.argmax(axis=1)[:, None]
            rows = np.broadcast_to(np.arange(len(power))[:, None], best.shape)
            powers.append(power[rows, best].ravel())
            candidates.append(np.c_[phase_slice.start + rows.ravel(), first + best.ravel(), np.full(best.size, sign)])
    return np.concatenate(candidates)[select_largest(np.concatenate(powers), count)]


def _find_peak(columns: Floats, residuals: Floats, frequencies: Floats) -> tuple[float, Floats]:
    """Return the power and frequencies of the periodogram's local maximum nearest to `frequencies`."""

    def compute_negative_power(candidate: Floats) -> tuple[float, Floats]:
        terms = residuals * np.exp(1j * (candidate @ columns)) * np.sqrt(2 / len(residuals))
        total = terms.sum()
        return -(abs(total) ** 2), 2 * (total.conjugate() * (columns @ terms)).imag

    result = minimize(compute_negative_power, frequencies, jac=True, method="L-BFGS-B", options={"maxiter": 10})
    return -result.fun, result.x


def propose_sinusoid(columns: Floats, residuals: Floats) -> Iterator[Proposal]:
    """Yield the sinusoid of highest power in the normalised `residuals`, if it is significant."""
    row_count = min(len(residuals), _MAX_ROW_COUNT)
    max_sinusoid_count = int(np.sqrt(_MAX_PAIR_OPERATIONS / row_count))
    frequencies = _FREQUENCIES[: 3 if 3 * len(columns) <= max_sinusoid_count else 2]
    kept = screen_columns(columns, residuals, max_sinusoid_count // len(frequencies))
    sinusoid_variables, sinusoid_frequencies = np.repeat(kept, len(frequencies)), np.tile(frequencies, len(kept))
    angles = columns[sinusoid_variables, :row_count] * sinusoid_frequencies[:, None]
    sinusoids = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    beam_width = int(np.clip(_MAX_BEAM_OPERATIONS / angles.size, 16, 1024))

    phases, members, signs = angles, np.arange(len(angles))[:, None], np.ones((len(angles), 1))
    max_excess, proposal = 0.0, None
    for size in range(2, _MAX_VARIABLE_COUNT + 1):
        phase, sinusoid, sign = _select_highest_powers(
            phases, residuals[:row_count], sinusoids, beam_width, size == 2
        ).T
        phases = phases[phase] + sign[:, None].astype(np.float32) * angles[sinusoid]
        members, signs = np.c_[members[phase], sinusoid], np.c_[signs[phase], sign]
        variables, inverse = np.unique(sinusoid_variables[members[0]], return_inverse=True)
        start = np.bincount(inverse, signs[0] * sinusoid_frequencies[members[0]]).astype(float)
        power, peak = _find_peak(columns[variables].astype(float), residuals, start)
        excess = power - compute_critical_value(2, float(len(angles)) ** len(variables), 0.1)
        if excess > max_excess:
            max_excess, proposal = excess, Proposal(variables, peak[:, None])
    if proposal is not None:
        yield proposal
