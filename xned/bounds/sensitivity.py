"""The radius as a function of the assumed range, for when the range is unknown."""

import copy
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import xarray as xr

from xned.bounds.amounts import convert_amounts
from xned.bounds.assumptions import NED
from xned.bounds.bernstein import bernstein
from xned.diagnostics.sample import check_name_conflicts
from xned.errors import InputError
from xned.labelled.aliases import LengthLike, VariablesLike
from xned.labelled.lengths import read_length
from xned.labelled.settings import with_default_settings
from xned.labelled.units import Unit

_MAX_RANGE_COUNT = 1000  # each range is one call of `bernstein`


def _mark_tentative(assumptions: object) -> NED:
    if not isinstance(assumptions, NED):
        raise InputError(f"assumptions must return an xned.NED, not {type(assumptions).__name__}.")
    tentative = copy.copy(assumptions)
    tentative.is_tentative = True
    return tentative


@with_default_settings
def sensitivity[Range: LengthLike](
    data: xr.DataArray, on: VariablesLike, assumptions: Callable[[Range], NED], ranges: Iterable[Range], **options: Any
) -> xr.Dataset:
    """Run `bernstein` under each of several assumed ranges. The data cannot identify the true one.

    Parameters
    ----------
    data, on
        As for `bernstein`, and so are any further options.
    assumptions : callable
        Takes one of the ranges, and returns an `NED`.
    ranges : list of lengths

    Returns
    -------
    Dataset
        As from `bernstein`, along ``range``, which is in the unit of the first. ``rejected`` is true for a range that
        the data show to be too short, where `bernstein` would raise `InputError`.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xned
    >>> z = xr.DataArray(np.arange(1000) % 2, coords={"x": np.arange(1000)})
    >>> curve = xned.sensitivity(z, "x", lambda r: xned.NED.finite_range(r, std=0.5, bound=1), [1, 10])
    >>> curve.radius.values.round(2)
    array([0.08, 0.22])
    """
    if not callable(assumptions):
        raise InputError("assumptions must be a function of the range, such as lambda r: NED.finite_range(r, ...).")
    is_iterable = np.iterable(ranges) and not isinstance(ranges, str)
    lengths = list(itertools.islice(ranges, _MAX_RANGE_COUNT + 1)) if is_iterable else []
    if not lengths:
        raise InputError(f"ranges={ranges!r} is not a list of lengths. Give one such as ['10 km', '50 km'].")
    if len(lengths) > _MAX_RANGE_COUNT:
        raise InputError(f"ranges has more than {_MAX_RANGE_COUNT:,} lengths. Give fewer, evenly spaced in logarithm.")
    labels = convert_amounts(lengths, Unit(read_length(lengths[0], "ranges").unit.label), "range")
    results = [bernstein(data, on, _mark_tentative(assumptions(length)), **options) for length in lengths]
    check_name_conflicts(tuple(results[0].dims), "range")
    varying = [name for name in results[0].data_vars if name not in ("estimate", "n", "guaranteed")]
    combined = xr.concat(results, "range", data_vars=varying, coords="minimal", compat="override")
    guaranteed = combined["guaranteed"].copy(data=np.all([result["guaranteed"] for result in results]))
    return combined.assign(guaranteed=guaranteed).assign_coords(labels.coords)
