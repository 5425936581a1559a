"""Removing the spectral lines of a series, such as annual and daily cycles, before its covariance is fitted.

A cycle is part of the trend at any period. No Matérn model has a spectral line, so a weak or short cycle would
otherwise pass for correlated errors.
"""

from collections.abc import Sequence

import numpy as np
from scipy import fft, ndimage

from xned.covariance.replicates import Replicate
from xned.engine.compiling import Floats

_MIN_SITE_COUNT = 48
_MIN_CYCLE_COUNT = 5  # in the record; a random trend describes slower cycles
_MAX_LINE_COUNT, _SITES_PER_LINE = 8, 32  # a line has four regressors
_MAX_SLOT_COUNT, _PADDING = 1 << 16, 4
_BACKGROUND_WIDTH = 41  # Fourier frequencies in the running median
_MIN_POWER_RATIO = 25.0  # to that median: a continuous spectrum of 1000 frequencies exceeds it in about 2% of samples
_MAX_EXAMINED_COUNT = 4  # replicates


def _compute_taper(times: Floats) -> Floats:
    """Return Hann's weights, which keep a slow trend from leaking into other frequencies."""
    return np.sin(np.pi * (0.005 + 0.99 * (times - times.min()) / np.ptp(times))) ** 2


def _compute_cycles(replicate: Replicate, frequencies: Sequence[float]) -> Floats:
    """Return the fitted sinusoids. Their amplitudes may change linearly, which also absorbs errors in `frequencies`."""
    times, (*regressors, values) = replicate.points[0] - replicate.points[0].mean(), replicate.columns
    phases = 2 * np.pi * np.outer(frequencies, times)
    waves = np.vstack([np.sin(phases), np.cos(phases)])
    design = np.vstack([waves, waves * times / np.ptp(times), *regressors])
    weighted = design * _compute_taper(times)
    coefficients = np.linalg.lstsq(weighted @ design.T, weighted @ values, rcond=1e-6)[0]
    return coefficients[: 2 * len(waves)] @ design[: 2 * len(waves)]


def remove_cycles(replicate: Replicate, frequencies: Sequence[float]) -> Replicate:
    """Return a replicate of one axis without sinusoids of `frequencies`, as far as its size allows."""
    frequencies = frequencies[: replicate.site_count // _SITES_PER_LINE]
    if not frequencies or replicate.is_constant or not np.ptp(replicate.points[0]):
        return replicate
    # The factor restores the variance that the regressors remove from the errors.
    factor = np.sqrt(replicate.site_count / (replicate.site_count - 4 * len(frequencies)))
    values = replicate.columns[-1] - _compute_cycles(replicate, frequencies)
    return replicate._replace(columns=np.vstack([replicate.columns[:-1], factor * values]))


def _find_strongest_line(replicate: Replicate, known: Sequence[float]) -> float | None:
    """Return the frequency of the highest peak of the periodogram that is far above its surroundings."""
    times, span = replicate.points[0] - replicate.points[0].min(), np.ptp(replicate.points[0])
    gaps = np.diff(np.sort(times))
    slot_count = int(min(round(span / np.median(gaps[gaps > 1e-9 * span])), _MAX_SLOT_COUNT))
    slots = np.floor(times / span * slot_count + 0.49).astype(int)
    length = fft.next_fast_len(_PADDING * slot_count, real=True)
    power = np.abs(fft.rfft(np.bincount(slots, replicate.columns[-1] * _compute_taper(times)), length)) ** 2
    background = np.repeat(ndimage.median_filter(power[::_PADDING], _BACKGROUND_WIDTH, mode="mirror"), _PADDING)
    cycle_counts = np.arange(len(power)) * slot_count / length
    is_line = (power > _MIN_POWER_RATIO * background[: len(power)]) & (cycle_counts >= _MIN_CYCLE_COUNT)
    is_line &= np.abs(np.subtract.outer(cycle_counts, span * np.array(known))).min(axis=1, initial=np.inf) > 1.5
    for index in sorted(np.flatnonzero(is_line[:-1]), key=lambda index: -power[index]):
        # On the flank of a red spectrum the running median lags behind, so a line must also exceed both sides.
        lower, upper = power[max(index - 6 * _PADDING, 0) : index - 2 * _PADDING], power[index + 2 * _PADDING :]
        left, peak, right = np.log(power[index - 1 : index + 2] + 1e-300)
        sides = np.median(lower), np.median(upper[: 4 * _PADDING]) if upper.size else 0.0
        if peak >= max(left, right) and power[index] > _MIN_POWER_RATIO / 3 * max(sides):
            return float((index + (left - right) / (2 * (left - 2 * peak + right))) * slot_count / length / span)
    return None


def find_frequencies(replicates: Sequence[Replicate]) -> tuple[float, ...]:
    """Return the frequencies of the lines in replicates of one axis, in cycles for each unit of it."""
    frequencies: tuple[float, ...] = ()
    for replicate in replicates[:_MAX_EXAMINED_COUNT]:
        is_series = replicate.site_count >= _MIN_SITE_COUNT and len(np.unique(replicate.points[0])) >= _MIN_SITE_COUNT
        while is_series and len(frequencies) < min(_MAX_LINE_COUNT, replicate.site_count // _SITES_PER_LINE):
            if (frequency := _find_strongest_line(remove_cycles(replicate, frequencies), frequencies)) is None:
                break
            frequencies += (frequency,)
    return frequencies
