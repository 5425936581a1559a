"""Placing the coordinates of a series on a regular grid with gaps."""

import numpy as np

from xned.engine.compiling import Floats, Integers

MIN_SERIES_LENGTH = 16  # fewer values leave too few frequencies for any estimate
MAX_SLOTS_PER_SITE = 20  # a sparser grid is mostly gaps


def assign_grid_slots(coordinates: Floats) -> tuple[Integers, float]:
    """Return each coordinate's index on the grid, or -1 for NaN, and the grid's step."""
    is_valid = ~np.isnan(coordinates)
    distinct, inverse = np.unique(coordinates[is_valid], return_inverse=True)
    slots, step = np.zeros(len(distinct)), 1.0
    if len(spacings := np.diff(distinct)):
        is_single_step = (spacings / np.quantile(spacings, 0.25, method="lower")).round() == 1
        step = spacings[is_single_step].mean()  # months differ in length
        step_counts = spacings / step
        slots[1:] = np.cumsum(step_counts.round())
        if (np.abs(step_counts - step_counts.round()) >= 0.25).any() or step_counts.min() <= 0.5:
            step = max(np.median(spacings), spacings[spacings <= np.quantile(spacings, 0.99)].mean())
            slots = ((distinct - distinct[0]) / step + 1e-6).round()
    indices = np.full(len(coordinates), -1)
    indices[is_valid] = slots[inverse].clip(None, 2.0**62)
    return indices, float(step)
