"""Long memory along one dimension, by the local Whittle estimator."""

import functools
from collections.abc import Hashable

import dask.array as da
import numpy as np
import xarray as xr
from scipy import fft, sparse

from xned.diagnostics.sample import build_diagnostic_dataset, check_name_conflicts, list_index_names
from xned.diagnostics.series import MAX_SLOTS_PER_SITE, MIN_SERIES_LENGTH, assign_grid_slots
from xned.engine.compiling import Floats, Integers
from xned.engine.threads import split_range
from xned.errors import InputError
from xned.labelled.axes import Time, build_single_axis
from xned.labelled.directions import check_not_direction
from xned.labelled.lookup import read_dimensions
from xned.labelled.numbers import read_integer_option
from xned.labelled.observations import read_values
from xned.labelled.results import attach_unit
from xned.labelled.settings import with_default_settings
from xned.labelled.units import Unit

_D_BOUNDS = (-1.0, 2.0)  # wider than the interval in which the estimator is consistent
_CRITICAL_Z = 2.326  # one-sided, at 1%
_SHORT_MEMORY_GAIN = 1.0  # in log likelihood, by which an autoregression explains the rise at low frequencies
_SCALAR_NAMES = {
    "d": "memory parameter",
    "stderr": "standard error of d",
    "long_memory": "d is above zero, and no autoregression explains that",
    "frequencies": "number of frequencies used",
}


@with_default_settings
def memory(data: xr.DataArray, dim: Hashable, *, frequencies: int | None = None) -> xr.Dataset:
    """Estimate d in a spectrum that behaves as f ** (-2 d) near frequency zero.

    d is 0 for short memory, between 0 and 0.5 for stationary long memory, and 1 for a random walk. A trend or a
    shift in the mean looks like long memory, so remove those first.

    Parameters
    ----------
    dim : str
        The dimension of the series. Its coordinate, if it holds numbers or times, orders and spaces them.
        Short gaps are interpolated linearly, and long ones filled with the mean.
    frequencies : int, optional
        How many of the lowest Fourier frequencies to use; by default the length to the power 0.65.

    Returns
    -------
    Dataset
        ``d``, ``hurst`` (d + 0.5), their ``stderr``, ``long_memory`` and ``frequencies``; and along ``harmonic``,
        the ``frequency`` and ``periodogram`` that were fitted. A constant or very short series gives NaN.

    References
    ----------
    Robinson (1995), Gaussian semiparametric estimation of long range dependence.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xned
    >>> noise = xr.DataArray(np.random.default_rng(0).normal(size=2000), dims="time")
    >>> bool(noise.ned.memory("time").long_memory), bool(noise.cumsum().ned.memory("time").long_memory)
    (False, True)
    """
    check_not_direction(data, "memory")
    series_dims = read_dimensions(data, dim, "dim")
    if len(series_dims) != 1:
        raise InputError(f"dim={dim!r} is not one dimension. Give the dimension of the series.")
    (dim,), batch_dims = series_dims, tuple(other for other in data.dims if other not in series_dims)
    check_name_conflicts(
        list_index_names(data, batch_dims), "harmonic", "hurst", "frequency", "periodogram", *_SCALAR_NAMES
    )
    if data.sizes[dim] < MIN_SERIES_LENGTH:
        raise InputError(
            f"dim={dim!r} has {data.sizes[dim]} entries, too few to estimate d. Give at least {MIN_SERIES_LENGTH}."
        )
    values, unit = read_values(data, keep_float32=False)
    grid_indices, step, step_unit = _read_regular_grid(data, dim)
    length = int(grid_indices.max()) + 1
    max_frequency_count = (
        int(length**0.65)
        if frequencies is None
        else read_integer_option(frequencies, "frequencies", 3, (length - 1) // 2)
    )

    block_function = functools.partial(
        _compute_block,
        grid_indices=grid_indices,
        max_frequency_count=max_frequency_count,
        is_fixed=frequencies is not None,
    )
    series, output_count = values.transpose(*batch_dims, dim).data, len(_SCALAR_NAMES) + 2 * max_frequency_count
    if isinstance(series, da.Array):
        series = series.rechunk(
            {**dict.fromkeys(range(len(batch_dims)), "auto"), -1: -1} if series.numblocks[-1] > 1 else {}
        )
        outputs = series.map_blocks(
            block_function, chunks=(*series.chunks[:-1], (output_count,)), meta=np.empty((0,) * data.ndim)
        )
    else:
        outputs = block_function(series)
    dtypes = float, float, bool, np.int64
    variables = {
        name: attach_unit(xr.Variable(batch_dims, outputs[..., i].astype(dtype)), Unit(), long_name)
        for i, ((name, long_name), dtype) in enumerate(zip(_SCALAR_NAMES.items(), dtypes, strict=True))
    }
    variables["hurst"] = attach_unit(variables["d"] + 0.5, Unit(), "Hurst exponent")
    frequency, power = (
        xr.Variable((*batch_dims, "harmonic"), outputs[..., len(_SCALAR_NAMES) + i :: 2]) for i in range(2)
    )
    frequency_unit = Unit().divide_by(step_unit).with_style_of(unit)
    variables["frequency"] = attach_unit(frequency / step, frequency_unit, "frequency")
    variables["periodogram"] = attach_unit(power, unit.get_squared_unit(), "periodogram")
    return build_diagnostic_dataset(
        "memory", data, variables, {"harmonic": xr.Variable("harmonic", np.arange(1, max_frequency_count + 1))}
    )


def _read_regular_grid(data: xr.DataArray, dim: Hashable) -> tuple[Integers, float, Unit]:
    """Return each entry's index on a regular grid (-1 if its coordinate is missing), the step, and the step's unit."""
    default_grid = np.arange(data.sizes[dim]), 1.0, Unit()
    if dim not in data.coords:
        return default_grid
    variable = data.coords.variables[dim]
    axis = build_single_axis(str(dim), variable)
    if variable.dtype.kind not in "iuf" and not isinstance(axis, Time):
        return default_grid
    coordinates = axis.to_floats([variable], "dim")[0].values
    if (label_count := len(np.unique(coordinates[coordinates == coordinates]))) < MIN_SERIES_LENGTH:
        raise InputError(f"dim={dim!r} has only {label_count} distinct labels. Give at least {MIN_SERIES_LENGTH}.")
    grid_indices, step = assign_grid_slots(coordinates)
    if grid_indices.max() > MAX_SLOTS_PER_SITE * label_count:
        raise InputError(
            f"dim={dim!r} is mostly gaps: its labels fill less than 1 in {MAX_SLOTS_PER_SITE} of their typical steps. "
            "Resample to a longer step, or select a contiguous segment."
        )
    factor, unit = axis.reporting_scale
    return grid_indices, step * factor, unit


def _compute_block(series: Floats, grid_indices: Integers, max_frequency_count: int, is_fixed: bool) -> Floats:
    """Return the scalars, then each frequency with its periodogram, along the last axis."""
    flat, valid_indices = series.reshape(-1, len(grid_indices)), np.flatnonzero(grid_indices >= 0)
    out = np.full((len(flat), len(_SCALAR_NAMES) + 2 * max_frequency_count), np.nan)
    out[:, 2:4] = 0
    binning_matrix = sparse.csr_array(
        (np.ones(len(valid_indices)), (grid_indices[valid_indices], valid_indices)),
        shape=(grid_indices.max() + 1, len(grid_indices)),
    )
    for row_slice in split_range(len(flat), (1 << 20) // binning_matrix.shape[0]):
        values = flat[row_slice] - np.fmin.reduce(flat[row_slice], axis=1, keepdims=True)
        counts = (binning_matrix @ (values == values).T).T
        binned = (binning_matrix @ np.nan_to_num(values).T).T / np.where(counts > 0, counts, np.nan)
        is_usable = (np.count_nonzero(counts, axis=1) >= MIN_SERIES_LENGTH) & (np.fmax.reduce(binned, axis=1) > 0)
        extents = np.c_[(counts > 0).argmax(axis=1), binned.shape[1] - (counts > 0)[:, ::-1].argmax(axis=1)]
        for start, stop in np.unique(extents[is_usable], axis=0):
            rows = np.flatnonzero(is_usable & (extents == [start, stop]).all(axis=1))
            frequency_count = min(
                max_frequency_count if is_fixed else int((stop - start) ** 0.65), (stop - start - 1) // 2
            )
            outputs = _fit_local_whittle(binned[rows, start:stop], frequency_count)
            out[row_slice.start + rows, : outputs.shape[1]] = outputs
    return out.reshape(*series.shape[:-1], out.shape[1])


def _fill_gaps(series: Floats, max_gap: int) -> tuple[Floats, Floats]:
    """Center `series` and interpolate gaps of up to `max_gap` steps; also return the fraction not filled with zero."""
    series = series - np.nanmean(series, axis=1, keepdims=True)
    steps, is_valid = np.arange(series.shape[1]), series == series
    if is_valid.all():
        return series, np.ones(len(series))
    previous_indices = np.maximum.accumulate(np.where(is_valid, steps, 0), axis=1)
    next_indices = np.minimum.accumulate(np.where(is_valid, steps, steps[-1])[:, ::-1], axis=1)[:, ::-1]
    left, right = (np.take_along_axis(series, side, axis=1) for side in (previous_indices, next_indices))
    is_short = next_indices - previous_indices <= max_gap + 1
    return np.where(
        is_short, left + (right - left) * (steps - previous_indices) / np.maximum(next_indices - previous_indices, 1), 0
    ), is_short.mean(1)


def _fit_local_whittle(series: Floats, frequency_count: int) -> Floats:
    length = series.shape[1]
    series, valid_fraction = _fill_gaps(series, max(length // (3 * frequency_count), 1))
    frequency = np.arange(1, frequency_count + 1) / length
    power = np.abs(fft.rfft(series)[:, 1 : frequency_count + 1]) ** 2 / (length * valid_fraction[:, None])
    mean_power = power.mean(axis=1, keepdims=True)
    relative_power = power / np.where(mean_power > 1e-24 * series.var(axis=1, keepdims=True), mean_power, np.nan)
    log_frequencies = np.log(frequency) - np.log(frequency).mean()

    low, high = (np.full(len(series), limit) for limit in _D_BOUNDS)
    for _ in range(36):  # the objective is convex, so its slope changes sign once
        d = (low + high) / 2
        whitened = relative_power * np.exp(2 * d[:, None] * log_frequencies)
        is_increasing = whitened @ log_frequencies > 0
        low, high = np.where(is_increasing, low, d), np.where(is_increasing, d, high)
    d = np.where(np.isnan(relative_power[:, 0]), np.nan, d)
    stderr = 0 * d + 0.5 / np.sqrt(log_frequencies @ log_frequencies * valid_fraction)

    corner_frequencies = np.geomspace(frequency[0] / 4, 1, 48)[:, None]
    inverse_spectra = np.log(corner_frequencies**2 + np.sin(np.pi * frequency) ** 2)
    autoregression = (relative_power @ np.exp(inverse_spectra - inverse_spectra.mean(axis=1, keepdims=True)).T).min(
        axis=1
    )
    gain = frequency_count * np.log(whitened.sum(axis=1) / autoregression)
    has_long_memory = (d > _CRITICAL_Z * stderr) & (gain < _SHORT_MEMORY_GAIN)
    spectrum = np.stack(np.broadcast_arrays(frequency, power), axis=-1).reshape(len(series), -1)
    return np.c_[d, stderr, has_long_memory, np.full(len(d), frequency_count), spectrum]
