"""The constants of known models, as keyword arguments for `NED`."""

import functools
import itertools
from collections.abc import Mapping
from math import prod
from typing import NotRequired, TypedDict

import numpy as np
import scipy  # scipy.signal is slow to import, and loads on first use
import xarray as xr
from numpy.typing import ArrayLike
from scipy import sparse

from xned.bounds.amounts import check_length, convert_amount, format_amount, multiply_amounts, read_amount
from xned.bounds.decay import CorrelationDecay, Decay, DecayLike, DecaySum, StepDecay
from xned.bounds.field import MAX_MIXING
from xned.bounds.influence import Cone, Filter, Influence, Network, Structure, check_cell_count, compute_row_norms
from xned.diagnostics.model import Dependence
from xned.engine.compiling import Floats
from xned.errors import InputError
from xned.labelled.aliases import LengthLike, LengthsLike, QuantityLike
from xned.labelled.lengths import read_length
from xned.labelled.numbers import read_choice_option, read_real_option
from xned.labelled.settings import with_default_settings
from xned.labelled.units import Unit, strip_unit

_BOUND_TO_STD_RATIOS = {"gaussian": None, "uniform": 3**0.5, "sign": 1.0}
_TRUNCATION_ERROR = 1e-10  # the absolute sum that is dropped from an infinite impulse response
_MAX_LAG_COUNT = 1000  # finding the roots takes cubic time
_MAX_POWER_ENTRY_COUNT = 1 << 23  # nonzeros in the stored powers of a neighbor matrix
_CUTOFF_STEPS = np.array([0.0, 1.0]), np.array([1.0, 0.0])


class ModelConstants(TypedDict):
    std: QuantityLike | None
    bound: NotRequired[QuantityLike | None]
    decay: NotRequired[Decay | None]
    mixing: NotRequired[Decay]
    covariance: NotRequired[DecayLike | None]
    distribution: NotRequired[str | None]
    subgaussian: NotRequired[float | None]
    influence: NotRequired[Influence]


def read_innovations(
    std: QuantityLike | None, bound: QuantityLike | None, distribution: str | None, prefix: str = "innovation_"
) -> Influence:
    """Validate the innovations' parameters, and derive whichever of `std` and `bound` follows from the other."""
    for value, name in (std, "std"), (bound, "bound"):
        if value is not None:
            read_amount(value, prefix + name)
    max_std = bound if std is None else std
    if max_std is None:
        raise InputError(f"Neither {prefix}std nor {prefix}bound is given. Give at least one.")
    if distribution is None:
        return Influence(Structure(), max_std, bound, None)
    distribution = read_choice_option(distribution, "distribution", tuple(_BOUND_TO_STD_RATIOS))
    ratio = _BOUND_TO_STD_RATIOS[distribution]
    if bound is None:
        return Influence(Structure(), max_std, ratio and multiply_amounts(max_std, ratio), distribution)
    if ratio is None:
        raise InputError(f"A Gaussian variable has no bound. Leave out {prefix}bound={bound!r} or distribution.")
    implied_std = multiply_amounts(bound, 1 / ratio)
    number, unit = read_amount(implied_std, "bound")
    if std is not None and not np.isclose(convert_amount(std, unit, f"{prefix}std"), number, 1e-3, 0):
        raise InputError(
            f"{prefix}std={std!r} and {prefix}bound={bound!r} disagree for distribution={distribution!r}. Give one."
        )
    return Influence(Structure(), implied_std, bound, distribution)


def _build_constants(
    influence: Influence, l2_norm: float, l1_norm: float, decay: Decay | None, covariance: Decay | None = None
) -> ModelConstants:
    """`l2_norm` and `l1_norm` bound the norms of the innovations' influences on one site."""
    is_subgaussian = influence.is_linear and influence.distribution is not None
    return {
        "std": multiply_amounts(influence.std, l2_norm),
        "bound": multiply_amounts(influence.bound, l1_norm),
        "decay": decay,
        "covariance": covariance,
        "distribution": "gaussian" if is_subgaussian and influence.distribution == "gaussian" else None,
        "subgaussian": 1.0 if is_subgaussian else None,
        "influence": influence,
    }


def build_independent(innovations: Influence) -> ModelConstants:
    return _build_constants(innovations, 1.0, 1.0, StepDecay(0.0, None, *_CUTOFF_STEPS))


def build_finite_range_mixing(distance: LengthsLike) -> StepDecay:
    check_length(distance, "range")
    return StepDecay(MAX_MIXING, distance, *_CUTOFF_STEPS, is_max_norm=True)


def _reduce_beyond_distances(values: Floats, origin: np.ndarray, operation: np.ufunc) -> tuple[Floats, Floats]:
    """Return the distinct lattice distances from `origin`, and `values` reduced over the cells beyond each."""
    offsets = (np.arange(size) - index for size, index in zip(values.shape, origin, strict=True))
    squared_distances = functools.reduce(np.add.outer, (offset**2 for offset in offsets))
    distinct_squares, inverse = np.unique(squared_distances, return_inverse=True)
    shell_values = np.zeros(len(distinct_squares) + 1)
    operation.at(shell_values, inverse.ravel(), values.ravel())
    return np.sqrt(distinct_squares), operation.accumulate(shell_values[::-1])[-2::-1]


def _build_filter_constants(
    innovations: Influence, structure: Filter, step: LengthsLike, is_centered: bool
) -> ModelConstants:
    check_length(step, "step")
    check_cell_count(prod(2.0 * kernel.size for kernel in structure.kernels))
    response, remainder = functools.reduce(np.multiply, structure.kernels), structure.truncation_error
    shape, norm = np.array(response.shape), float(np.linalg.norm(response)) + remainder
    starts, tail_squares = _reduce_beyond_distances(response**2, shape // 2 * is_centered, np.add)
    decay = StepDecay(innovations.std, step, starts, np.sqrt(tail_squares) + remainder)
    autocovariance = np.abs(scipy.signal.correlate(response, response))
    starts, tail_maxima = _reduce_beyond_distances(autocovariance, shape - 1, np.maximum)
    std, unit = read_amount(innovations.std, "innovation_std")
    starts, values = np.r_[0, starts * (1 + 1e-12) + 1e-12], np.r_[norm**2, tail_maxima + 2 * norm * remainder]
    covariance = StepDecay(format_amount(std**2, unit.get_squared_unit()), step, starts, values)
    influence = innovations._replace(structure=structure, step=step)
    return _build_constants(influence, norm, np.abs(response).sum() + remainder, decay, covariance)


def _read_array(value: object, argument: str) -> Floats:
    try:
        array = np.atleast_1d(np.asarray(value))
    except ValueError:  # ragged
        array = np.empty(0)
    check_cell_count(array.size)
    if array.dtype.kind not in "biuf" or not array.size or not np.isfinite(array).all():
        raise InputError(f"{argument}={value!r} is not allowed. Give a rectangular array of finite numbers.")
    return array.astype(float)


@with_default_settings
def build_moving_average(
    innovations: Influence, coefficients: ArrayLike | None, radius: LengthLike | None, step: LengthsLike
) -> ModelConstants:
    if (coefficients is None) == (radius is None):
        raise InputError("Give either coefficients, for sites on a lattice, or radius, for sites anywhere.")
    if radius is None:
        return _build_filter_constants(innovations, Filter((_read_array(coefficients, "coefficients"),)), step, True)
    spacing = read_length(step, "step")
    step_count = convert_amount(radius, spacing.unit, "radius") / spacing.number
    influence = innovations._replace(structure=Cone(read_real_option(step_count, "radius", 0, strict=True)), step=step)
    return _build_constants(influence, 1.0, 1.0, StepDecay(innovations.std, radius, *_CUTOFF_STEPS))


def _compute_impulse_response(coefficients: Floats) -> Floats:
    """Return the impulse response of an autoregression, truncated where the remainder is negligible."""
    denominator = np.r_[1.0, -coefficients]
    spectral_radius = np.abs(np.roots(denominator)).max(initial=0)
    if spectral_radius > 1 - 1e-5:
        raise InputError(
            f"coefficients={coefficients.tolist()} give no stationary series, or one whose correlation time exceeds "
            "100,000 steps. Give coefficients whose roots lie inside the unit circle."
        )
    # After this many steps, a root of any multiplicity has decayed far below rounding.
    step_count = int((60 + 10 * len(denominator)) / (1 - spectral_radius))
    check_cell_count(step_count)
    response = scipy.signal.lfilter([1.0], denominator, scipy.signal.unit_impulse(step_count))
    return response[np.cumsum(np.abs(response[::-1]))[::-1] > _TRUNCATION_ERROR / 2]


@with_default_settings
def build_autoregression(innovations: Influence, coefficients: ArrayLike, step: LengthsLike) -> ModelConstants:
    rows = np.atleast_2d(_read_array(coefficients, "coefficients"))
    if rows.ndim > 2 or rows.size > _MAX_LAG_COUNT:
        raise InputError(
            f"coefficients has the shape {rows.shape}. Give one row of lags for each axis, with at most "
            f"{_MAX_LAG_COUNT} lags in total."
        )
    check_cell_count(2.0 ** len(rows))
    responses = [_compute_impulse_response(row) for row in rows]
    remainder = len(rows) * _TRUNCATION_ERROR * np.prod([np.abs(response).sum() for response in responses])
    kernels = tuple(np.meshgrid(*responses, indexing="ij", sparse=True))
    return _build_filter_constants(innovations, Filter(kernels, remainder), step, False)


@with_default_settings
def build_network(
    innovations: Influence,
    neighbors: ArrayLike | sparse.sparray,
    coefficient: float,
    reach: LengthsLike | None,
    tobit_intercept: float | None = None,
) -> ModelConstants:
    """Build a spatial autoregression, which is censored at 0 if `tobit_intercept` is given."""
    matrix: sparse.sparray = neighbors if sparse.issparse(neighbors) else _read_array(neighbors, "neighbors")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise InputError(f"neighbors has the shape {matrix.shape}. Give a square matrix with one row for each site.")
    links = sparse.csr_array(matrix, dtype=float, copy=True)
    try:
        links.check_format(full_check=True)
    except ValueError as error:
        raise InputError(f"neighbors is not a valid sparse matrix: {error}. Check its shape and indices.") from error
    links.sum_duplicates()
    links *= read_real_option(coefficient, "coefficient", -np.inf, strict=True)
    contraction = float(abs(links).sum(axis=1).max())
    if not contraction <= 0.999:
        raise InputError(
            f"coefficient times the largest row sum of neighbors is {contraction:.4g}, and must be at most 0.999. "
            "Divide each row by its sum, or give a smaller coefficient."
        )
    is_linear = tobit_intercept is None
    norms, decay = _compute_tail_norms(links if is_linear else abs(links), contraction), None
    if reach is not None:
        check_length(reach, "reach")
        decay = StepDecay(innovations.std, reach, np.arange(len(norms) - 1.0), norms[1:], is_max_norm=True)
    structure = Network(links, contraction, -np.inf if is_linear else 0.0, tobit_intercept or 0.0)
    influence = innovations._replace(structure=structure, is_linear=is_linear)
    return _build_constants(influence, norms[0], 1 / (1 - contraction), decay)


def _compute_tail_norms(links: sparse.csr_array, contraction: float) -> Floats:
    """Return, for each k, an upper bound on the Euclidean row norms of ``links**k + links**(k + 1) + ...``."""
    powers, max_degree = [sparse.eye_array(links.shape[0], format="csr"), links], int(np.diff(links.indptr).max())
    while sum(p.nnz for p in powers) * max_degree < _MAX_POWER_ENTRY_COUNT and contraction ** len(powers) > 1e-4:
        powers.append(powers[-1] @ links)
    # The rows of each further power are combinations of the previous rows, with weights that sum to `contraction`.
    remainder = compute_row_norms(powers[-1])[0].max() * contraction / (1 - contraction)
    norms = [compute_row_norms(suffix)[0].max() + remainder for suffix in itertools.accumulate(reversed(powers))]
    return np.minimum.accumulate(np.r_[norms[::-1], remainder * contraction ** np.arange(60 / (1 - contraction))])


def _get_maximum(array: xr.DataArray) -> tuple[float, Unit]:
    """Return the maximum of a parameter over the slices, and its unit."""
    values, unit = strip_unit(array.variable)
    if np.isnan(values).all():
        raise InputError(f"dependence has no {array.name}: it was fitted to too few observations.")
    return float(np.nanmax(values)), unit


def _get_max_range(array: xr.DataArray) -> LengthLike:
    number, unit = _get_maximum(array)
    return np.inf if number == np.inf else format_amount(number, unit)


def build_correlation_decay(component: Dependence) -> CorrelationDecay:
    ranges = component.range
    length = (
        {k: _get_max_range(v) for k, v in ranges.items()} if isinstance(ranges, Mapping) else _get_max_range(ranges)
    )
    sill = format_amount(*_get_maximum(component.sill))
    return CorrelationDecay(sill, length, component.family, component.shape or 0.0, component.anisotropy)


def has_scalar_parameters(model: Dependence) -> bool:
    """Return whether the sill and the ranges of every component are the same in all slices."""
    return all(array.size == 1 for component in model.components for array in (component.sill, *component.ranges))


def build_gaussian(model: object) -> ModelConstants:
    if not isinstance(model, Dependence):
        raise InputError(f"dependence must be an xned.Dependence, not {type(model).__name__}.")
    terms = tuple(build_correlation_decay(component) for component in model.components)
    sill, unit = _get_maximum(model.sill)
    return {
        "std": format_amount(np.sqrt(sill + _get_maximum(model.nugget)[0]), unit.get_root_unit()),
        "covariance": terms[0] if len(terms) == 1 else DecaySum(terms),
        "distribution": "gaussian",
    }
