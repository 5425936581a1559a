"""Resolving `estimand`, `select` and `error_range`, which imply one another."""

from typing import NamedTuple

from xned.errors import InputError
from xned.fits.error_model import INDEPENDENT, DependenceLike
from xned.fits.folds import Folds
from xned.labelled.aliases import LengthsLike
from xned.labelled.location import Location, read_location
from xned.labelled.numbers import read_choice_option
from xned.labelled.observations import Observations
from xned.labelled.space import Space
from xned.regression.minimum_radius import MinimumRadius

FIELD, TREND = "field", "trend"


class ErrorOptions(NamedTuple):
    """The arguments of `regress` that decide what counts as an error."""

    estimand: object
    location: object
    dependence: DependenceLike
    error_range: LengthsLike | None


def _has_position(space: Space) -> bool:
    return sum(len(space.axes[index].names) for index in space.horizontal_indices) == 2


def resolve_estimand(observations: Observations, options: ErrorOptions, select: object) -> tuple[str, Location]:
    """Return `FIELD` or `TREND`, and the location along which its covariance is modelled."""
    estimand, dependence = read_choice_option(options.estimand, "estimand", ("auto", FIELD, TREND)), options.dependence
    has_error_range = options.error_range is not None
    if has_error_range and dependence is not None:
        raise InputError(
            f"error_range={options.error_range!r} guides the estimate of the errors, but dependence is given. "
            "Give only one of them."
        )
    if estimand == FIELD and (has_error_range or select == "dependence" or dependence == INDEPENDENT):
        name, value = ("dependence", dependence) if dependence == INDEPENDENT else ("select", select)
        name, value = ("error_range", options.error_range) if has_error_range else (name, value)
        raise InputError(
            f"estimand='field' conflicts with {name}={value!r}, which describes errors about a trend. Remove one."
        )
    location = read_location(observations, options.location)
    if estimand == "auto":
        implies_trend = (
            has_error_range or dependence is not None or select == "dependence" or isinstance(select, MinimumRadius)
        )
        implies_field = select == "loo" or isinstance(select, Folds) or _has_position(observations.space)
        estimand = FIELD if implies_field and not implies_trend else TREND
    if estimand == TREND or location.predictors is None:  # a function of covariates is a mean in either case
        return TREND, location
    return FIELD, location if dependence is not None else Location(*observations.select_axes(observations.space.axes))
