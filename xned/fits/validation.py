"""What `Fit.validate` holds out, and the scores of the predictions there."""

from dataclasses import replace
from math import tau
from numbers import Integral
from typing import NamedTuple, Protocol, runtime_checkable

import dask.array as da
import numpy as np
import xarray as xr
from dask.delayed import Delayed

from xned.chunked.gather import compute_row_ids
from xned.chunked.reduce import call_or_delay
from xned.chunked.subsample import draw_subsample
from xned.engine.compiling import Floats
from xned.engine.search.neighbors import LEAVE_FOLD_OUT, LEAVE_SITE_OUT
from xned.engine.table import hash_to_uniform
from xned.errors import InputError
from xned.fits.distribution import Distribution
from xned.fits.estimator import Estimator, HasPeriod, SupportsGrid, compute_errors
from xned.fits.folds import Folds, compute_block_codes, compute_fold_codes
from xned.fits.gaps import AxisRoles, select_block_sides
from xned.labelled.numbers import read_integer_option
from xned.labelled.observations import Observations
from xned.labelled.results import attach_unit, build_dataset, select_coords
from xned.labelled.scales import build_default_metric
from xned.labelled.space import Space
from xned.labelled.targets import Targets, build_observation_targets
from xned.labelled.units import Unit

_CONFIDENCE = 0.95


class HeldOutDesign(NamedTuple):
    folds: Folds | None  # None holds out each site
    description: str


_LEAVE_ONE_OUT = HeldOutDesign(None, "each site")


@runtime_checkable
class _SelectsPredictors(Protocol):
    """An estimator whose predictors are fitted to the values, and whose `problem` defines its default folds."""

    problem: object


def _get_axis_roles(space: Space) -> AxisRoles:
    times, verticals = space.time_indices, space.vertical_indices
    others = tuple(index for index in range(len(space.axes)) if index not in (*times, *verticals))
    location = space.horizontal_indices or others or (times if verticals else ())
    return AxisRoles(location, next(iter(times), None), next(iter(verticals), None))


def _describe_blocks(space: Space, sides: Floats) -> str:
    divided = [(axis, side) for axis, side in zip(space.axes, sides, strict=True) if side < np.inf]
    if not any(side for _, side in divided):
        return f"all observations at each {'/'.join(name for axis, _ in divided for name in axis.names)}"
    lengths = [
        f"{side * axis.reporting_scale[0]:.3g} {axis.reporting_scale[1].label or ''}".rstrip()
        + f" in {'/'.join(axis.names)}"
        for axis, side in divided
    ]
    return f"blocks of {', '.join(lengths)}"


def design_gaps(observations: Observations) -> HeldOutDesign:
    """Hold out gaps like those of a map. They depend on the sites alone, so fits of the same data are comparable."""
    space, subsample = observations.space, draw_subsample(observations.build_blocks())
    sides = call_or_delay(select_block_sides, subsample, build_default_metric(observations), _get_axis_roles(space))
    if isinstance(sides, Delayed):
        sides, description = da.from_delayed(sides, (len(space.axes),), float), "gaps like those among the sites"
    elif sides.any():
        description = _describe_blocks(space, sides)
    else:
        return _LEAVE_ONE_OUT
    return HeldOutDesign(Folds(by=xr.DataArray(compute_block_codes(observations, sides))), description)


def _assign_random_folds(row_ids: np.ndarray, row_count: int, fold_count: int) -> Floats:
    return np.argsort(hash_to_uniform(np.arange(row_count)))[row_ids] % fold_count


def _design_random_folds(observations: Observations, fold_count: int) -> HeldOutDesign:
    """Split the rows into folds of equal size, independently of their order."""
    dims = (*observations.split_batch_dims()[1], *observations.sample_dims)
    ranks = compute_row_ids(observations.build_site_blocks())
    row_ids = xr.Variable(dims, ranks[(0,) * (ranks.ndim - len(dims))])
    options = {"row_count": observations.row_count, "fold_count": fold_count}
    labels = xr.apply_ufunc(_assign_random_folds, row_ids, kwargs=options, dask="parallelized", output_dtypes=[int])
    return HeldOutDesign(Folds(by=xr.DataArray(labels)), f"{fold_count} random folds")


def read_held_out_design(estimator: Estimator, folds: object) -> HeldOutDesign:
    """Validate the `folds` of `Fit.validate`, and resolve its default."""
    if folds is None:
        if isinstance(estimator, SupportsGrid) and not isinstance(estimator, _SelectsPredictors):
            return design_gaps(estimator.observations)
        return HeldOutDesign(None, "the fit's own folds")
    if isinstance(folds, Folds):
        name = folds.by.name or "label" if isinstance(folds.by, xr.DataArray) else folds.by
        return HeldOutDesign(folds, f"blocks of {folds.block}" if name is None else f"each {name}")
    if isinstance(folds, str) and folds.lower() == "loo":
        return _LEAVE_ONE_OUT
    if isinstance(folds, Integral):
        return _design_random_folds(estimator.observations, read_integer_option(folds, "folds", 2))
    raise InputError(
        f"folds={folds!r} is not understood. Give xned.Folds(by=...), xned.Folds(block=...), 'loo' or a number."
    )


def build_held_out_targets(observations: Observations, folds: Folds | None) -> tuple[Targets, int]:
    """The observations as targets that know their fold, and the engine's code for what each must leave out."""
    targets = build_observation_targets(observations)
    if folds is None:
        return targets, LEAVE_SITE_OUT
    return replace(
        targets, table=targets.table._replace(folds=(compute_fold_codes(folds, observations, "folds"),))
    ), LEAVE_FOLD_OUT


def score_distribution(estimator: Estimator, distribution: Distribution, description: str) -> xr.Dataset:
    """Score the held-out `distribution` of each observation, for each slice."""
    observations = estimator.observations
    dims, batch_dims, unit = observations.sample_dims, observations.batch_dims, observations.unit.get_difference_unit()
    errors = compute_errors(estimator, distribution.estimate).where(observations.table.compute_valid_mask())
    observed = observations.table.values[0].where(errors.notnull())
    if isinstance(estimator, HasPeriod):
        observed = distribution.estimate - errors  # the equivalent angle that is nearest to the estimate
    lower, upper = distribution.compute_limits(_CONFIDENCE)
    misses = xr.ufuncs.maximum(lower - observed, observed - upper).clip(0)

    def compute_mean(values: xr.Variable) -> xr.Variable:
        count = values.count(dims)
        return (values.sum(dims) / count.where(count > 0)).transpose(*batch_dims)

    if isinstance(estimator, HasPeriod):
        angles = observed * (tau / estimator.period)
        mean = xr.ufuncs.arctan2(*(compute_mean(function(angles)) for function in (xr.ufuncs.sin, xr.ufuncs.cos)))
        mean = mean * (estimator.period / tau)
    else:
        mean = compute_mean(observed)
    baseline_errors = compute_errors(estimator, mean).where(errors.notnull())
    interval_scores = upper - lower + 2 / (1 - _CONFIDENCE) * misses
    is_covered = (misses == 0).where(misses.notnull())
    variables = {
        "rmse": attach_unit(compute_mean(errors**2) ** 0.5, unit, "root mean squared error"),
        "mae": attach_unit(compute_mean(abs(errors)), unit, "mean absolute error"),
        "bias": attach_unit(compute_mean(errors), unit, "mean of prediction less observation"),
        "coverage": attach_unit(compute_mean(is_covered), Unit(), "fraction inside 95% prediction intervals"),
        "crps": attach_unit(compute_mean(distribution.compute_crps(observed)), unit, "ranked probability score"),
        "interval_score": attach_unit(compute_mean(interval_scores), unit, "score of 95% prediction intervals"),
        "baseline_rmse": attach_unit(compute_mean(baseline_errors**2) ** 0.5, unit, "error of the slice's mean"),
        "count": attach_unit(errors.count(dims).transpose(*batch_dims), Unit(), "observations predicted"),
    }
    return build_dataset(variables, select_coords(observations.data, batch_dims), held_out=description)
