"""`da.ned.bernstein`: a radius around the mean that holds with a stated probability."""

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from math import prod

import numpy as np
import xarray as xr

from xned.bounds.amounts import AmountsLike, check_list_length, convert_amounts
from xned.bounds.assumptions import NED
from xned.bounds.consistency import REJECTION_LEVEL
from xned.bounds.conversion import build_field
from xned.bounds.inequality import check_theorem_applies
from xned.bounds.limits import compute_limits, count_tails, read_value_range, restrict_field
from xned.bounds.means import MeanBound
from xned.bounds.plug_in import MeanOptions, estimate_plug_in
from xned.bounds.radii import CANDIDATES
from xned.bounds.results import METHOD_LEGEND, build_bound_variables, build_limit_variables, build_term_variables
from xned.chunked.aliases import Array
from xned.chunked.gather import apply_to_slices
from xned.diagnostics.sample import build_diagnostic_dataset, check_name_conflicts, list_index_names
from xned.errors import InputError
from xned.labelled.aliases import DimsLike, LengthsLike, QuantityLike, VariableLike, VariablesLike
from xned.labelled.areas import apply_area_weights
from xned.labelled.directions import check_not_direction
from xned.labelled.lookup import find_variable, find_variables, read_dimensions
from xned.labelled.numbers import read_choice_option, read_floats, read_probability_option
from xned.labelled.observations import Observations, collect_dims, read_observations
from xned.labelled.results import attach_unit, build_length_variable
from xned.labelled.settings import with_default_settings
from xned.labelled.units import Unit, get_magnitude_variable

_MAX_ROW_COUNT = 50_000_000  # one task holds a whole slice, with about 100 bytes of workspace for each row
_MAX_OUTPUT_COUNT = 1 << 27  # 1 GB of results in one block


@with_default_settings
def bernstein(
    data: xr.DataArray,
    on: VariablesLike,
    assumptions: NED | None = None,
    *,
    confidence: float | Sequence[float] | xr.DataArray = 0.95,
    t: AmountsLike | None = None,
    weights: VariableLike | None = None,
    value_range: tuple[QuantityLike | None, QuantityLike | None] | None = None,
    alternative: str = "two-sided",
    method: str = "best",
    cutoff: LengthsLike | None = None,
    dim: DimsLike | None = None,
    sphere: bool | None = None,
) -> xr.Dataset:
    """Bound how far the mean of each slice can be from its expectation, at any sample size.

    Parameters
    ----------
    on : str, DataArray, or a list of them
        The sites. Every dimension that they do not span is kept, and each of its slices has its own gaps.
    assumptions : NED, optional
        Without them the result is a plug-in estimate, and `guaranteed` is false.
    confidence : float, list or DataArray
    t : amount, list or DataArray, optional
        Errors at which to bound the tail `probability`.
    weights : str or DataArray, optional
        Of either sign, and not derived from the values. They are divided by their sum. By default, the cells of a
        lon/lat grid count by their area, except in the theorem, which is for the plain mean.
    value_range : (low, high), optional
        Limits that no value can exceed; one may be None. They tighten `std` and `bound`, and clip the limits.
    alternative : {"two-sided", "less", "greater"}
        "less" gives only an upper limit, and "greater" only a lower one. `probability` is then one-sided too.
    method : {"best", "theorem"}
        The minimum of five bounds that use the actual sites, or the paper's corrected inequality.
    cutoff : length or mapping, optional
        For a plug-in estimate: Conley's variance is shown at this cutoff, at half of it and at twice it.
    dim, sphere
        As for `regress`.

    Returns
    -------
    Dataset
        ``estimate``, ``radius``, ``lower``, ``upper``, the selected ``method`` and its ``inequality`` in words,
        ``guaranteed``, and ``vacuous`` where the radius is no less than `bound` alone gives. "best" adds every bound's
        radius as ``candidates``, and "theorem" its terms: at `t` if that is given, and else at the radius.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xned
    >>> flips = xr.DataArray(np.arange(400) % 2, coords={"toss": np.arange(400)})
    >>> bound = flips.ned.bernstein("toss", xned.NED.independent(std=0.5, bound=0.5))
    >>> float(bound.estimate.round(3)), float(bound.radius.round(3)), bound.method.item()
    (0.5, 0.068, 'B3')
    """
    check_not_direction(data, "bernstein")
    use_theorem = read_choice_option(method, "method", ("best", "theorem")) == "theorem"
    tail_count = count_tails(alternative)
    if assumptions is None and use_theorem:
        raise InputError("method='theorem' needs assumptions. Give an xned.NED.")
    if assumptions is not None and cutoff is not None:
        raise InputError(f"cutoff={cutoff!r} is for the plug-in estimate. Leave out either it or the assumptions.")
    if assumptions is not None and isinstance(data, xr.DataArray):
        _check_row_count(data, on, dim)
    observations = read_observations(data, on, dim=dim, sphere=sphere)
    unit, limits = observations.unit, read_value_range(value_range, observations.unit)
    confidences = _read_confidence(confidence)
    thresholds = None if t is None else convert_amounts(t, unit, "t")
    requested = [confidences] if thresholds is None else [confidences, thresholds]
    new_dims = [str(name) for array in requested for name in array.dims]
    check_name_conflicts(
        list_index_names(data, observations.batch_dims), "candidate", "cutoff", "confidence", *new_dims
    )
    _check_output_count(observations, sum(array.size for array in requested))

    is_convex: xr.Variable | bool = True
    if assumptions is None:
        options = MeanOptions(weights=weights, dim=dim, sphere=sphere)
        variables, coords = estimate_plug_in(
            observations, on, options, cutoff, confidences, thresholds, tail_count, limits
        )
    else:
        if weights is not None:
            signed_weights = read_floats(find_variable(data, weights, "weights"), "weights")[0]
            observations = replace(observations, table=observations.table._replace(weights=(signed_weights,)))
        elif not use_theorem:
            observations = apply_area_weights(observations, sphere)
        block_function = MeanBound(
            field=restrict_field(build_field(assumptions, observations), limits),
            levels=1 - confidences.values.ravel(),
            thresholds=np.empty(0) if thresholds is None else thresholds.values.ravel(),
            use_theorem=use_theorem,
            tail_count=tail_count,
            value_range=limits,
            rejection_level=REJECTION_LEVEL * observations.row_count / data.size,
            is_tentative=assumptions.is_tentative,
        )
        variables = _compute_proved(observations, block_function, confidences, thresholds, not assumptions.is_estimated)
        is_convex = variables.pop("is_convex")
        candidate = xr.Variable("candidate", np.array(CANDIDATES), {"comment": METHOD_LEGEND})
        coords = {} if use_theorem else {"candidate": candidate}
    estimate, radius = (get_magnitude_variable(xr.DataArray(variables[name])) for name in ("estimate", "radius"))
    variables |= build_limit_variables(*compute_limits(estimate, radius, alternative, limits, is_convex), unit)
    coords |= {str(name): variable for array in requested for name, variable in array.coords.variables.items()}
    if not confidences.dims:
        coords["confidence"] = confidences.variable
    attrs = {} if assumptions is None else {"assumptions": assumptions.describe(value_range=value_range)}
    return build_diagnostic_dataset("bernstein", data, variables, dict(coords.items()), **attrs)


def _check_row_count(data: xr.DataArray, on: VariablesLike, dim: DimsLike | None) -> None:
    """Check the size of a slice before any value is read."""
    sample_dims = read_dimensions(
        data, collect_dims(find_variables(data, on, "on").values()) if dim is None else dim, "dim"
    )
    if (row_count := prod(data.sizes[name] for name in sample_dims)) > _MAX_ROW_COUNT:
        raise InputError(
            f"A slice has {row_count:,} sites, and the limit is {_MAX_ROW_COUNT:,}. Average neighboring sites first."
        )


def _check_output_count(observations: Observations, level_count: int) -> None:
    values = observations.table.values[0]
    slice_count = prod(max(values.chunksizes.get(name, [values.sizes[name]])) for name in observations.batch_dims)
    if (output_count := slice_count * level_count * 12) > _MAX_OUTPUT_COUNT:  # at most 12 variables for each level
        raise InputError(
            f"{level_count:,} values of confidence and t on {slice_count:,} slices give {output_count:.3g} results, "
            f"and the limit is {_MAX_OUTPUT_COUNT:.3g}. Give fewer values, or chunk the data into fewer slices."
        )


def _read_confidence(confidence: object) -> xr.DataArray:
    if isinstance(confidence, np.ndarray | xr.DataArray):  # before a broadcast view is copied
        check_list_length(confidence.size, "confidence")
    items = np.asarray(confidence, object)
    check_list_length(items.size, "confidence")
    values = np.reshape([read_probability_option(item, "confidence") for item in items.flat], items.shape)
    if isinstance(confidence, xr.DataArray):
        return xr.DataArray(values, confidence.coords, confidence.dims)
    if values.ndim > 1:
        raise InputError(
            f"confidence has the shape {values.shape} without dimension names. Give a list or a DataArray."
        )
    return xr.DataArray(values, {"confidence": values} if values.ndim else None)


def _compute_proved(
    observations: Observations,
    block_function: MeanBound,
    confidences: xr.DataArray,
    thresholds: xr.DataArray | None,
    is_guaranteed: bool,
) -> dict[str, xr.Variable]:
    unit, axis, batch_dims = observations.unit, observations.space.axes[0], observations.block_dims
    if block_function.use_theorem:
        check_theorem_applies(block_function.field)
    shapes = block_function.output_shapes
    offsets = list(itertools.accumulate(map(prod, shapes.values()), initial=0))
    stacked = apply_to_slices(observations.build_blocks(), block_function, offsets[-1])
    outputs = dict(zip(shapes, (stacked[start:stop] for start, stop in itertools.pairwise(offsets)), strict=True))

    def label_output(array: Array, like: xr.DataArray | None = None, **leading_sizes: int) -> xr.Variable:
        sizes: dict[Hashable, int] = dict([*leading_sizes.items(), *({} if like is None else like.sizes).items()])
        variable = xr.Variable((*sizes, *batch_dims), array.reshape((*sizes.values(), *array.shape[1:])))
        return variable.transpose(*batch_dims, ...)

    radius, method = (label_output(outputs[name], confidences) for name in ("radius", "method"))
    variables = build_bound_variables(label_output(outputs["estimate"]), radius, method, unit, guaranteed=is_guaranteed)
    variables["n"] = attach_unit(label_output(outputs["n"]).astype(np.int64), Unit(), "number of observations")
    variables["is_convex"] = label_output(outputs["is_convex"]) > 0
    if block_function.is_tentative:
        is_rejected = label_output(outputs["rejected"]) > 0
        variables["rejected"] = attach_unit(
            is_rejected, Unit(), "neighboring values contradict the assumed independence"
        )
    if thresholds is not None:
        variables["probability"] = attach_unit(
            label_output(outputs["probability"], thresholds), Unit(), "tail probability"
        )
    if not block_function.use_theorem:
        candidates = label_output(outputs["candidates"], confidences, candidate=len(CANDIDATES))
        return variables | {"candidates": attach_unit(candidates, unit.get_difference_unit(), "radius of each bound")}
    variables["vacuous"] = variables["vacuous"].copy(data=(~(radius < block_function.field.bound)).data)
    like, terms, layout = confidences if thresholds is None else thresholds, outputs["terms"], outputs["layout"]
    term_arrays = [label_output(terms[i : i + like.size], like) for i in range(0, len(terms), like.size)]
    spacing, dimension, width, strip_count = (label_output(layout[i : i + 1]) for i in range(len(layout)))
    return {
        **variables,
        **build_term_variables(term_arrays, axis, unit),
        "min_distance": build_length_variable(spacing, axis, unit, "minimum distance between two observations"),
        "effective_dimension": attach_unit(dimension, Unit(), "effective dimension"),
        "width": build_length_variable(width, axis, unit, "maximum width of a strip"),
        "strips": attach_unit(strip_count, Unit(), "number of strips"),
    }
