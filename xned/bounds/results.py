"""The variables of a bound's Dataset, which are the same for a mean and for a fit."""

import functools
from collections.abc import Sequence

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from xned.bounds.inequality import Terms
from xned.bounds.radii import METHODS, TRIVIAL
from xned.labelled.axes import Axis
from xned.labelled.numbers import map_elementwise
from xned.labelled.results import attach_unit, build_length_variable
from xned.labelled.units import Unit

METHOD_LEGEND = (
    "trivial: from bound alone; B1: Chebyshev's inequality, from the covariances; B2: Gaussian or sub-Gaussian tail; "
    "B3: from the influence of each independent innovation; B4: Bennett's inequality on separated neighborhoods; "
    "B5: Bennett's inequality on separated blocks; theorem: Bernstein's inequality under near-epoch dependence; "
    "plug-in: from a variance that was estimated from the data; none: no data"
)
_INEQUALITY_NAMES = (  # in the order of `METHODS`
    "range of the values",
    "Chebyshev",
    "Gaussian tail",
    "martingale",
    "Bennett, neighborhoods",
    "Bennett, blocks",
    "Bernstein, near-epoch",
    "estimated variance",
    "no data",
)
_TERM_LONG_NAMES = {
    "exponential": "Bernstein term",
    "coupling": "coupling term, the smaller of its two forms",
    "approximation": "near-epoch approximation term",
    "truncation": "truncation term",
    "coupling_bounded": "coupling term, from the bound",
    "coupling_mean": "coupling term, from the mean absolute value",
    "blocks": "number of blocks of each color",
    "block_sites": "maximum number of sites in a block",
}


def _look_up_names(codes: ArrayLike, names: tuple[str, ...]) -> np.ndarray:
    table = np.array(names)
    return np.asarray(table[np.asarray(codes, int)], table.dtype)


def _decode_methods(method: xr.Variable, names: tuple[str, ...]) -> xr.Variable:
    function = functools.partial(_look_up_names, names=names)
    return xr.Variable(method.dims, map_elementwise(function, method.data, dtype=np.array(names).dtype))


def build_limit_variables(lower: xr.Variable, upper: xr.Variable, unit: Unit) -> dict[str, xr.Variable]:
    return {"lower": attach_unit(lower, unit, "lower limit"), "upper": attach_unit(upper, unit, "upper limit")}


def build_bound_variables(
    estimate: xr.Variable, radius: xr.Variable, method: xr.Variable, unit: Unit, *, guaranteed: bool = True
) -> dict[str, xr.Variable]:
    """Build the estimate, the radius, the limits, the method and the flags; lazy if the arguments are.

    The arguments are bare numbers that broadcast by name. `method` holds indices into `METHODS`; `unit` is the data's.
    """
    is_vacuous = (method == TRIVIAL) | ~(radius < np.inf)
    return {
        "estimate": attach_unit(estimate, unit, "estimate"),
        "radius": attach_unit(radius, unit.get_difference_unit(), "radius"),
        **build_limit_variables(estimate - radius, estimate + radius, unit),
        "method": attach_unit(
            _decode_methods(method, METHODS), Unit(), "bound that gave the radius", comment=METHOD_LEGEND
        ),
        "inequality": attach_unit(
            _decode_methods(method, _INEQUALITY_NAMES), Unit(), "inequality that gave the radius"
        ),
        "vacuous": attach_unit(is_vacuous, Unit(), "the radius is no smaller than the assumed bound alone gives"),
        "guaranteed": attach_unit(xr.Variable((), guaranteed), Unit(), "the radius is proved, given the assumptions"),
    }


def build_term_variables(arrays: Sequence[xr.Variable], axis: Axis, unit: Unit) -> dict[str, xr.Variable]:
    """Attach units and long names to the fields of the theorem's `Terms`."""
    terms = dict(zip(Terms._fields, arrays, strict=True))
    return {name: attach_unit(terms[name], Unit(), long_name) for name, long_name in _TERM_LONG_NAMES.items()} | {
        "block_size": build_length_variable(terms["block_size"], axis, unit, "side of a block"),
        "variance": attach_unit(terms["variance"], unit.get_squared_unit(), "variance of a block's sum, per site"),
        "truncation_level": attach_unit(terms["truncation_level"], unit.get_difference_unit(), "truncation level"),
    }
