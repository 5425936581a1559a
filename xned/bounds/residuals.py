"""Checks that the residuals of a regression do not contradict the assumptions on its errors.

Any data could be an exact mean function, so a check needs that function to be smooth. With stated limits, each
residual is allowed its proved bias. Without them, only structure that two fits both leave counts as dependence.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from xned.bounds.consistency import (
    MIN_TESTED_SIZE,
    REJECTION_LEVEL,
    average_independent_groups,
    check_value_range,
    compute_log_e_value,
)
from xned.bounds.field import Field
from xned.chunked.gather import apply_to_slices
from xned.engine.compiling import Floats
from xned.engine.table import Table
from xned.errors import InputError
from xned.labelled.observations import Observations

_TOLERATED_CORRELATION = 0.1  # exceeds what smoothing induces between the residuals of independent errors
_MAX_ROW_COUNT = 1 << 20  # of a slice that one task tests


class Residuals[T](NamedTuple):
    """At the observations. There is either `of_fit`, or `max_bias` and `total_weight`."""

    of_narrow_fit: T
    of_fit: T | None = None
    max_bias: T | None = None  # of the narrow fit
    total_weight: T | None = None  # the sum of the narrow fit's absolute weights


def _find_correlation(
    field: Field, coordinates: Floats, residuals: Floats, max_bias: Floats | None, level: float
) -> str | None:
    """Describe the correlation of neighboring `residuals`, if it rejects the assumed independence at `level`."""
    standardized = residuals / field.std
    means = average_independent_groups(field, coordinates, standardized)
    if max_bias is None:  # variance beyond `std` can only be the mean function's
        allowance = len(means) * max(float(np.mean(standardized**2)) - 1, 0)
    else:
        bias_means = average_independent_groups(field, coordinates, max_bias / field.std)
        allowance = float(bias_means[1:] @ bias_means[:-1])
    if compute_log_e_value(means, allowance + _TOLERATED_CORRELATION * float(means @ means)) <= -np.log(level):
        return None
    return f"a correlation of {means[1:] @ means[:-1] / (means @ means):.2f} over {len(means) - 1:,} pairs"


def _check_independence(field: Field, coordinates: Floats, residuals: Residuals[Floats], level: float) -> None:
    finding = _find_correlation(field, coordinates, residuals.of_narrow_fit, residuals.max_bias, level)
    if finding and residuals.of_fit is not None:
        finding = _find_correlation(field, coordinates, residuals.of_fit, None, level)
    if finding:
        remedy = "state max_gradient or max_curvature" if residuals.max_bias is None else "raise its limits"
        raise InputError(
            f"The data contradict the assumptions: neighboring residuals that should be independent have {finding} "
            f"(p < {REJECTION_LEVEL:g}). Assume a longer range, as with NED.finite_range; or, if the mean function "
            f"varies that fast, {remedy}."
        )


def _check_magnitudes(field: Field, residuals: Floats, max_bias: Floats, total_weight: Floats) -> None:
    """A residual less its bias is a sum of errors whose absolute weights total at most 1 + `total_weight`."""
    min_errors = (np.abs(residuals) - max_bias) / (1 + total_weight)
    if (largest := min_errors.max()) > field.bound * (1 + 1e-6):
        raise InputError(
            f"The data contradict the assumptions: one error is at least {largest:.6g}, but bound is "
            f"{field.bound:.6g} in their unit. Raise bound, max_gradient or max_curvature."
        )
    # By Markov's inequality, the median exceeds k standard deviations with a probability of at most 2 / k².
    if (median := np.median(min_errors)) > field.std * np.sqrt(2 / REJECTION_LEVEL):
        raise InputError(
            f"The data contradict the assumptions: half of the errors are at least {median:.6g}, but std is "
            f"{field.std:.6g} in their unit. Raise std, max_gradient or max_curvature, or check their units."
        )


@dataclass(frozen=True, eq=False)
class _SliceCheck:
    """A block function that raises InputError, or returns zeros. The extras are the given fields of `Residuals`."""

    field: Field
    value_range: tuple[float, float]
    names: tuple[str, ...]
    level: float  # for one slice

    def __call__(self, table: Table) -> Floats:
        shape, is_valid = table.shape, table.compute_valid_mask()
        check_value_range(np.broadcast_to(table.values[0], shape)[np.broadcast_to(is_valid, shape)], self.value_range)
        for column in table.extras:
            is_valid = is_valid & np.isfinite(column)
        for index in np.ndindex(shape[:2] if self.names else (0,)):
            mask = np.broadcast_to(is_valid, shape)[index]
            columns = np.array([np.broadcast_to(c, shape)[index][mask] for c in (*table.coordinates, *table.extras)])
            coordinates, extras = np.split(columns, [len(table.coordinates)])
            residuals = Residuals(**dict(zip(self.names, extras, strict=True)))
            if residuals.max_bias is not None and residuals.total_weight is not None and mask.any():
                rounding = 1e-6 * np.abs(np.broadcast_to(table.values[0], shape)[index][mask]).max()
                _check_magnitudes(
                    self.field, residuals.of_narrow_fit, residuals.max_bias + rounding, residuals.total_weight
                )
            if self.field.independence_distance is not None and self.field.std and mask.sum() >= MIN_TESTED_SIZE:
                _check_independence(self.field, coordinates, residuals, self.level)
        return np.zeros((1, *shape[:2]))


def check_observations(
    sites: Observations, field: Field, value_range: tuple[float, float], residuals: Residuals[xr.Variable] | None = None
) -> xr.Variable | float:
    """Return zeros on the batch dimensions, whose computation raises InputError if the data reject the assumptions."""
    if residuals is None and np.isinf(value_range).all():
        return 0.0
    columns = {
        name: column for name, column in (residuals._asdict() if residuals else {}).items() if column is not None
    }
    function = _SliceCheck(field, value_range, tuple(columns), REJECTION_LEVEL * sites.row_count / sites.data.size)
    blocks = sites.build_blocks(sites.table._replace(extras=tuple(columns.values())))
    max_rows = _MAX_ROW_COUNT if sites.row_count > _MAX_ROW_COUNT else None
    return xr.Variable(sites.block_dims, apply_to_slices(blocks, function, 1, max_rows)[0, ...])
