"""From the arguments of `regress` to its window, given or selected."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xned.chunked.reduce import compute_together
from xned.chunked.subsample import draw_subsample
from xned.engine.local.smoother import Smoother
from xned.engine.search.neighbors import LEAVE_FOLD_OUT, LEAVE_SITE_OUT
from xned.engine.table import Table
from xned.errors import InputError
from xned.fits.folds import Folds, compute_fold_codes
from xned.fits.validation import design_gaps
from xned.labelled.aliases import LengthsLike
from xned.labelled.numbers import is_given, read_integer_option
from xned.labelled.periods import PeriodicChord
from xned.labelled.sample import Sample
from xned.labelled.scales import build_default_metric
from xned.regression import selection
from xned.regression.error_source import ErrorSource
from xned.regression.expected_error import ExpectedError
from xned.regression.minimum_radius import MinimumRadius
from xned.regression.window import Window


class WindowRequest(NamedTuple):
    options: Smoother  # all but the window's size and metric
    bandwidth: LengthsLike | None
    neighbors: int | str | None
    select: str | Folds | MinimumRadius  # "auto" holds out gaps like those of a map
    is_binned: bool


def resolve_window(sample: Sample, source: ErrorSource, request: WindowRequest) -> Window:
    observations, (options, bandwidth, neighbors, select, _) = sample.observations, request
    if is_given(bandwidth):
        metric = observations.space.build_metric(observations.space.read_lengths(bandwidth, "bandwidth"))
        return Window(options._replace(radius=1.0), metric)
    if is_given(neighbors):
        count = read_integer_option(neighbors, "neighbors", 1)
        if count > observations.row_count:
            raise InputError(f"neighbors={count} is more than the {observations.row_count} observations. Give fewer.")
        return Window(options._replace(neighbors=count), build_default_metric(observations))
    if isinstance(select, MinimumRadius):
        return select.select_window(
            source.sample, source.location, options, by_radius=neighbors is None, by_neighbors=bandwidth is None
        )
    kinds = [selection.NEIGHBORS] * (bandwidth is None) + [selection.RADIUS] * (neighbors is None)
    return _select_window(sample, source, options, kinds, select)


def _select_window(
    sample: Sample, source: ErrorSource, options: Smoother, kinds: list[str], select: str | Folds
) -> Window:
    observations = sample.observations
    criterion: Callable[[Table, Smoother], selection.Criterion]
    description = str(select)
    if select == "auto":
        folds, held_out = design_gaps(observations)
        select, description = folds or "loo", f"holding out {held_out}"
    if select == "dependence":
        subsample, metric, model, *_ = source.subsample_fit
        criterion = functools.partial(
            ExpectedError, model=model, trend_evidence=source.trend_evidence, min_radius=source.min_radius
        )
        kinds = kinds[::-1]  # a neighbour count must score clearly better than a radius
    else:
        if isinstance(select, Folds):
            sample = sample.replace_fields(folds=(compute_fold_codes(select, observations, "select"),))
        subsample, metric = compute_together(draw_subsample(sample.get_blocks()), build_default_metric(observations))
        leave_out = LEAVE_FOLD_OUT if isinstance(select, Folds) else LEAVE_SITE_OUT
        criterion = functools.partial(selection.CrossValidation, leave_out=leave_out)
    options = options._replace(metric=metric)
    if select == "minimax":
        return Window(selection.build_minimax_window(subsample, options, kinds[-1]), metric, (), select)

    space = observations.space
    first_kind, *other_kinds = space.get_engine_scale_groups()
    planar_kinds = other_kinds if space.sphere else [first_kind, *other_kinds]
    single_axes = sorted(
        [axis]
        for axes in planar_kinds
        for axis in axes[1:]
        if not isinstance(space.axes[axis - 2 * space.sphere], PeriodicChord)
    )
    best, candidate_scores = selection.search_windows(
        subsample,
        options,
        criterion,
        kinds,
        other_kinds if selection.RADIUS in kinds else (),
        single_axes if len(kinds) > 1 else (),
    )
    if isinstance(select, Folds) and np.isnan(candidate_scores[0][1]):
        raise InputError(f"select={select!r} puts all observations in one fold. Use smaller blocks or other labels.")
    return Window(best, best.metric, candidate_scores, description)
