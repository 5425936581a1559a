"""The Kalman filter for bin means of a sum of exponential processes and white noise, with one series in each lane.

It gives the exact terms of generalized least squares at any spacing, in one pass for each model.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xned.engine.compiling import Floats, allocate_aligned, as_readonly_floats, compile_inline, compile_variants
from xned.engine.elementary import exp, ln
from xned.engine.lanes import WIDTH, Lanes, allocate_stack, any_lane, load, maximum, splat, store, where
from xned.engine.linear.aggregation import Bins

_GAP, _WIDTH, _NUGGET_FACTOR, _FORM, _COLUMNS = range(5)
_LOG_DETERMINANT, _FORM_VARIANCE, _PRODUCTS = range(3)
_MAX_SERIES_WIDTH = 1e-3  # in ranges; below this, Taylor series avoid cancellation
_MIN_VARIANCE = 1e-14
_ROWS_PER_LOGARITHM = 8  # a product of this many variances neither overflows nor underflows


class Family(NamedTuple):
    """The models that combine each range set with each variant."""

    ranges: Floats  # (range sets, components, series)
    variances: Floats  # (variants, components + 1, series): the last multiplies the bins' nugget factors
    is_smoothed: bool = False  # whether each bin also averages the process up to halfway to its nearest neighbor


class WhitenedSums(NamedTuple):
    """For the covariance matrix C of each model and series, which are the last two axes."""

    products: Floats  # (columns, columns, models, series): columns' C⁻¹ columns
    log_determinants: Floats
    form_variances: Floats  # form' C form


@compile_inline
def _integrate_correlation(width: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Return the covariances of an interval's two ends, of its mean with an end, and of its mean with itself."""
    decay, is_narrow, reciprocal = exp(0.0 - width), width < _MAX_SERIES_WIDTH, 1.0 / width
    loading = where(is_narrow, 1.0 + width * (width * (1 / 6) - 0.5), (1.0 - decay) * reciprocal)
    return decay, loading, where(is_narrow, 1.0 + width * (width * (1 / 12) - 1 / 3), 2 * (1.0 - loading) * reciprocal)


@compile_variants
def _build_filter(count: int) -> Callable[..., None]:
    """`count` is the number of exponential components."""
    # The state of a model: the covariance that earlier bins explain, the covariance of the partial form with each
    # component, the product of recent variances, and each column's predicted components.
    form_index = count * count
    product_index = form_index + count
    mean_index = product_index + 1

    def filter_series(rows: Floats, rates: Floats, sills: Floats, state: Floats, errors: Floats, out: Floats) -> None:
        column_count, last_row = rows.shape[2] - _COLUMNS, rows.shape[1] - 1
        transitions, loadings, end_loadings = allocate_stack(count), allocate_stack(count), allocate_stack(count)
        variances, covariances = allocate_stack(count), allocate_stack(count)
        for packet in range(len(rows)):
            for rate_set in range(rates.shape[1]):
                for variant in range(len(state)):
                    for index in range(state.shape[1]):
                        store(state, (variant, index), 1.0 * (index == product_index))
                for row in range(last_row + 1):
                    nugget_factor, form = load(rows, (packet, row, _NUGGET_FACTOR)), load(rows, (packet, row, _FORM))
                    is_valid, gap = nugget_factor > 0.0, load(rows, (packet, row, _GAP))
                    for j in range(count):
                        rate = load(rates, (packet, rate_set, j))
                        width, gap_decay = load(rows, (packet, row, _WIDTH)) * rate, exp(0.0 - gap * rate)
                        decay, loading, variance = splat(1.0), splat(1.0), splat(1.0)
                        if any_lane(width > 0.0):
                            decay, loading, variance = _integrate_correlation(width)
                        transitions[j], loadings[j] = decay * gap_decay, loading * gap_decay
                        end_loadings[j], variances[j] = loading, variance

                    for variant in range(len(state)):
                        marginal = load(sills, (packet, variant, count)) * nugget_factor
                        explained, form_covariance = splat(0.0), splat(0.0)
                        for j in range(count):
                            sill, projection = load(sills, (packet, variant, j)), splat(0.0)
                            for k in range(count):
                                projection += load(state, (variant, j * count + k)) * loadings[k]
                            marginal += sill * variances[j]
                            explained += projection * loadings[j]
                            covariances[j] = sill * end_loadings[j] - transitions[j] * projection
                            partial = load(state, (variant, form_index + j))
                            form_covariance += partial * loadings[j]
                            partial = partial * transitions[j] + form * sill * end_loadings[j]
                            store(state, (variant, form_index + j), partial)
                        variance = where(is_valid, maximum(marginal - explained, _MIN_VARIANCE), 1.0)
                        precision = where(is_valid, 1.0 / variance, 0.0)
                        for j in range(count):
                            for k in range(count):
                                carried = load(state, (variant, j * count + k)) * transitions[j] * transitions[k]
                                gained = covariances[j] * covariances[k] * precision
                                store(state, (variant, j * count + k), carried + gained)

                        target = (packet, rate_set, variant, _FORM_VARIANCE)
                        store(out, target, load(out, target) + form * (form * marginal + 2.0 * form_covariance))
                        product = load(state, (variant, product_index)) * variance
                        if row % _ROWS_PER_LOGARITHM == 0 or row == last_row:
                            target = (packet, rate_set, variant, _LOG_DETERMINANT)
                            store(out, target, load(out, target) + ln(product))
                            product = splat(1.0)
                        store(state, (variant, product_index), product)

                        pair = _PRODUCTS
                        for column in range(column_count):
                            error, first = load(rows, (packet, row, _COLUMNS + column)), mean_index + column * count
                            for j in range(count):
                                error -= load(state, (variant, first + j)) * loadings[j]
                            scaled = error * precision
                            for j in range(count):
                                carried = load(state, (variant, first + j)) * transitions[j]
                                store(state, (variant, first + j), carried + covariances[j] * scaled)
                            store(errors, (column,), error)
                            for other in range(column + 1):
                                target = (packet, rate_set, variant, pair)
                                store(out, target, load(out, target) + scaled * load(errors, (other,)))
                                pair += 1

    return filter_series


def _pack_series(array: Floats) -> Floats:
    """Convert (..., series) to (packets, ..., WIDTH), padded with zeros."""
    padded = np.zeros((*array.shape[:-1], -(-array.shape[-1] // WIDTH) * WIDTH))
    padded[..., : array.shape[-1]] = array
    return as_readonly_floats(np.moveaxis(padded.reshape(*array.shape[:-1], -1, WIDTH), -2, 0))


def _pack_rows(bins: Bins, form: Floats, is_smoothed: bool) -> Floats:
    gaps, widths = np.maximum(bins.starts - np.roll(bins.stops, 1, axis=0), 0), bins.stops - bins.starts
    if is_smoothed:
        is_used = bins.weights > 0
        spacings = np.where(is_used[1:], gaps[1:], np.inf)
        padded = np.pad(spacings, ((1, 1), (0, 0)), constant_values=np.inf)
        extensions = np.where(is_used, np.nan_to_num(np.minimum(padded[:-1], padded[1:]), posinf=0.0), 0.0)
        gaps, widths = np.maximum(gaps - (extensions + np.roll(extensions, 1, axis=0)) / 2, 0), widths + extensions
    return _pack_series(np.stack([gaps, widths, bins.nugget_factors, form, *bins.means], axis=1))


def compute_whitened_sums(bins: Bins, form: Floats, families: list[Family]) -> WhitenedSums:
    """Filter `bins.means` under the models of `families`. `form` is (bins, series)."""
    column_count, series_count, outputs = len(bins.means), form.shape[-1], []
    packed_rows = {key: _pack_rows(bins, form, key) for key in {family.is_smoothed for family in families}}
    for ranges, variances, is_smoothed in families:
        rows = packed_rows[is_smoothed]
        set_count, count = ranges.shape[:2]
        state = allocate_aligned(len(variances), count * (count + 1 + column_count) + 1, WIDTH)
        sum_count = _PRODUCTS + column_count * (column_count + 1) // 2
        out = allocate_aligned(len(rows), set_count, len(variances), sum_count, WIDTH)
        out.fill(0.0)
        errors = allocate_aligned(column_count, WIDTH)
        _build_filter(count)(rows, _pack_series(1 / ranges), _pack_series(variances), state, errors, out)
        outputs.append(out.transpose(3, 1, 2, 0, 4).reshape(sum_count, set_count * len(variances), -1))
    sums = np.concatenate(outputs, axis=1)[..., :series_count]
    larger, smaller = (extreme.outer(*[np.arange(column_count)] * 2) for extreme in (np.maximum, np.minimum))
    products = sums[_PRODUCTS + larger * (larger + 1) // 2 + smaller]
    return WhitenedSums(products, sums[_LOG_DETERMINANT], sums[_FORM_VARIANCE])
