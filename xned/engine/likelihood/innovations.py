"""Standardized errors of predicting each site from its neighbors, and their derivatives. Each lane holds one term.

A term's block lists its padding, its neighbors, and last its own site. With L the Cholesky factor of the block's
covariance K and u the last row of L⁻¹, every derivative follows from the vector L⁻¹ dK u (Guinness, 2021, "Gaussian
process learning via Fisher scoring of Vecchia's approximation").
"""

from typing import NamedTuple

import numpy as np

from xned.engine.compiling import Floats, Integers, allocate_aligned, as_readonly_floats, compile_inline, compile_loop
from xned.engine.covariance import evaluate_family
from xned.engine.elementary import ln
from xned.engine.lanes import WIDTH, Lanes, any_lane, load, maximum, splat, sqrt, store, where

_MIN_CORRELATION = 1e-26  # products of smaller ones would be slow subnormal numbers
_MIN_PIVOT = 1e-14  # of a block whose diagonal is near one
_PACKETS_PER_CALL = 512  # about 10 ms, so that a KeyboardInterrupt is handled promptly


class Blocks(NamedTuple):
    """The data of all terms. The last two axes are (block rows, WIDTH)."""

    points: Floats  # (packets, axes, ...)
    columns: Floats  # (packets, columns, ...): the regressors and the response; zero in the padding
    nugget_factors: Floats  # (packets, ...): reciprocal weights; zero in the padding


class QuadraticModel(NamedTuple):
    """A covariance whose squared distances are linear in products of two coordinate differences."""

    families: Floats  # (components,)
    shapes: Floats  # (components,)
    axis_pairs: Floats  # (products, 2)
    coefficients: Floats  # (components, products + 1): of each product, then the sill
    nugget: float
    coefficient_jacobian: Floats  # (parameters, components, products + 1)
    nugget_jacobian: Floats  # (parameters,)

    def convert_to_readonly(self) -> QuadraticModel:
        """Return the one set of types for which the loops are compiled."""
        return QuadraticModel(*(field if isinstance(field, float) else as_readonly_floats(field) for field in self))  # type: ignore[arg-type]


class Innovations(NamedTuple):
    """The last axis is the term, in the order of the blocks. Padding terms have unit variance and zero elsewhere."""

    errors: Floats  # (columns, terms): prediction errors over their standard deviation
    log_variances: Floats  # (terms,)
    error_gradients: Floats  # (parameters, columns, terms)
    log_variance_gradients: Floats  # (parameters, terms)
    weights: Floats  # (block rows, terms): of the block's values in `errors`; empty unless requested
    information: Floats  # (parameters, parameters): Fisher's, summed over the terms


@compile_inline
def correlate_with_slope(squared: Lanes, family: int, shape: float) -> tuple[Lanes, Lanes]:
    """Return the correlation, and its derivative with respect to the squared distance."""
    correlation, slope = evaluate_family(squared, family, shape)
    is_negligible = correlation < _MIN_CORRELATION
    return where(is_negligible, 0.0, correlation), where(is_negligible, 0.0, slope)


@compile_inline
def _dot_rows(left: Floats, left_row: int, right: Floats, right_row: int, start: int, stop: int) -> Lanes:
    total = splat(0.0)
    for i in range(start, stop):
        total += load(left, (left_row, i)) * load(right, (right_row, i))
    return total


@compile_inline
def _solve_lower(factor: Floats, vectors: Floats, start: int) -> None:
    """Solve in place for each row of `vectors`. The diagonal of `factor` holds reciprocals."""
    for i in range(start, len(factor)):
        for row in range(len(vectors)):
            remainder = load(vectors, (row, i)) - _dot_rows(factor, i, vectors, row, start, i)
            store(vectors, (row, i), remainder * load(factor, (i, i)))


@compile_loop
def _factorize_block(
    points: Floats,
    nugget_factors: Floats,
    start: int,
    model: QuadraticModel,
    products: Floats,
    correlations: Floats,
    slopes: Floats,
    factor: Floats,
) -> None:
    """Fill the last four arrays. The first three of them list the pairs below the diagonal, row by row."""
    size, product_count = len(factor), len(products)
    pair_count = (size - start) * (size - start - 1) // 2
    for product in range(product_count):
        a, b, pair = int(model.axis_pairs[product, 0]), int(model.axis_pairs[product, 1]), 0
        for i in range(start, size):
            first, second = load(points, (a, i)), load(points, (b, i))
            for j in range(start, i):
                store(products, (product, pair), (first - load(points, (a, j))) * (second - load(points, (b, j))))
                pair += 1
    variance = 0.0
    for component in range(len(correlations)):
        family, shape = int(model.families[component]), model.shapes[component]
        variance += model.coefficients[component, product_count]
        for pair in range(pair_count):
            squared = splat(0.0)
            for product in range(product_count):
                squared += load(products, (product, pair)) * model.coefficients[component, product]
            store(slopes, (component, pair), squared)
        for pair in range(pair_count):
            correlation, slope = correlate_with_slope(load(slopes, (component, pair)), family, shape)
            store(correlations, (component, pair), correlation)
            store(slopes, (component, pair), slope)
    for j in range(start, size):
        nugget_factor = load(nugget_factors, (j,))
        is_site = nugget_factor > 0.0
        pivot = variance + nugget_factor * model.nugget - _dot_rows(factor, j, factor, j, start, j)
        reciprocal = where(is_site, 1.0 / sqrt(maximum(pivot, _MIN_PIVOT)), 1.0)
        store(factor, (j, j), reciprocal)
        for i in range(j + 1, size):
            pair = (i - start) * (i - start - 1) // 2 + j - start
            entry = 0.0 - _dot_rows(factor, i, factor, j, start, j)
            for component in range(len(correlations)):
                entry += load(correlations, (component, pair)) * model.coefficients[component, product_count]
            store(factor, (i, j), where(is_site, entry * reciprocal, 0.0))


@compile_loop
def _differentiate_block(
    nugget_factors: Floats,
    start: int,
    model: QuadraticModel,
    products: Floats,
    correlations: Floats,
    slopes: Floats,
    factor: Floats,
    vectors: Floats,
    directions: Floats,
) -> None:
    """Fill `directions` with L⁻¹ dK u for each parameter. `vectors` holds u, and a row of workspace."""
    size, product_count = len(factor), len(products)
    for i in range(start, size):
        weight = load(vectors, (0, i))
        for parameter in range(len(directions)):
            store(directions, (parameter, i), weight * load(nugget_factors, (i,)) * model.nugget_jacobian[parameter])
    for component in range(len(correlations)):
        for product in range(product_count + 1):
            is_sill, is_used, pair = product == product_count, False, 0
            for parameter in range(len(directions)):
                is_used |= model.coefficient_jacobian[parameter, component, product] != 0.0
            if not is_used:
                continue
            for i in range(start, size):
                weight = load(vectors, (0, i))
                total = weight if is_sill else splat(0.0)
                for j in range(start, i):
                    if is_sill:
                        entry = load(correlations, (component, pair))
                    else:
                        entry = load(slopes, (component, pair)) * load(products, (product, pair))
                    total += entry * load(vectors, (0, j))
                    store(vectors, (1, j), load(vectors, (1, j)) + entry * weight)
                    pair += 1
                store(vectors, (1, i), total)
            sill = 1.0 if is_sill else model.coefficients[component, product_count]
            for parameter in range(len(directions)):
                multiplier = sill * model.coefficient_jacobian[parameter, component, product]
                if multiplier != 0.0:
                    for i in range(start, size):
                        entry = where(load(nugget_factors, (i,)) > 0.0, load(vectors, (1, i)) * multiplier, 0.0)
                        store(directions, (parameter, i), load(directions, (parameter, i)) + entry)
    _solve_lower(factor, directions, start)


@compile_loop
def _evaluate_packets(
    blocks: Blocks,
    packets: Integers,
    model: QuadraticModel,
    out: Innovations,
    products: Floats,
    correlations: Floats,
    slopes: Floats,
    factor: Floats,
    vectors: Floats,
    directions: Floats,
    whitened: Floats,
) -> None:
    size, last = len(factor), len(factor) - 1
    for packet in packets:
        nugget_factors = blocks.nugget_factors[packet]
        start: int = np.int64(0)  # type: ignore[assignment]  # a literal would compile each callee twice
        while start < last and not any_lane(load(nugget_factors, (start,)) > 0.0):
            start += 1
        _factorize_block(blocks.points[packet], nugget_factors, start, model, products, correlations, slopes, factor)
        store(out.log_variances, (packet,), -2.0 * ln(load(factor, (last, last))))
        for column in range(len(whitened)):
            for i in range(start, size):
                store(whitened, (column, i), load(blocks.columns, (packet, column, i)))
        _solve_lower(factor, whitened, start)
        for column in range(len(whitened)):
            store(out.errors, (column, packet), load(whitened, (column, last)))
        for i in range(last, -1, -1):
            remainder = splat(1.0 if i == last else 0.0)
            for j in range(i + 1, size if i >= start else 0):
                remainder -= load(factor, (j, i)) * load(vectors, (0, j))
            store(vectors, (0, i), where(load(nugget_factors, (i,)) > 0.0, remainder * load(factor, (i, i)), 0.0))
            if len(out.weights):
                store(out.weights, (i, packet), load(vectors, (0, i)))
        if len(directions):
            _differentiate_block(
                nugget_factors, start, model, products, correlations, slopes, factor, vectors, directions
            )
        for parameter in range(len(directions)):
            half = 0.5 * load(directions, (parameter, last))
            store(out.log_variance_gradients, (parameter, packet), 2.0 * half)
            for column in range(len(whitened)):
                product = _dot_rows(directions, parameter, whitened, column, start, size)
                store(out.error_gradients, (parameter, column, packet), half * load(whitened, (column, last)) - product)
            for other in range(parameter + 1):
                product = _dot_rows(directions, parameter, directions, other, start, size)
                total = load(out.information, (parameter, other)) + product - half * load(directions, (other, last))
                store(out.information, (parameter, other), total)
                store(out.information, (other, parameter), total)


def pack_blocks(points: Floats, columns: Floats, nugget_factors: Floats, rows: Integers) -> Blocks:
    """Gather the sites `rows`, of shape (terms, block rows), in which -1 marks the leading padding."""
    padded = np.full((-(-len(rows) // WIDTH) * WIDTH, rows.shape[1]), -1)
    padded[: len(rows)] = rows
    indices = padded.reshape(-1, WIDTH, rows.shape[1]).transpose(0, 2, 1)

    def gather_rows(array: Floats) -> Floats:
        gathered = allocate_aligned(len(indices), len(array), *indices.shape[1:])
        for index, row in enumerate(array):
            gathered[:, index] = np.where(indices >= 0, row[indices], 0.0)
        return gathered

    return Blocks(gather_rows(points), gather_rows(columns), gather_rows(nugget_factors[None])[:, 0])


def compute_innovations(blocks: Blocks, model: QuadraticModel, *, with_weights: bool = False) -> Innovations:
    """Evaluate every term. A model with no parameters skips the derivatives."""
    packet_count, column_count, size, _ = blocks.columns.shape
    parameter_count, component_count = len(model.nugget_jacobian), len(model.families)
    pair_count = size * (size - 1) // 2
    term_shapes = (column_count,), (), (parameter_count, column_count), (parameter_count,), (size * with_weights,)
    information = np.zeros((parameter_count, parameter_count, WIDTH))
    out = Innovations(*[*(np.empty((*shape, packet_count, WIDTH)) for shape in term_shapes), information])
    workspace = [
        allocate_aligned(count, pair_count, WIDTH) for count in (len(model.axis_pairs), *2 * [component_count])
    ]
    workspace += [allocate_aligned(count, size, WIDTH) for count in (size, 2, parameter_count, column_count)]
    model = model.convert_to_readonly()
    for first in range(0, packet_count, _PACKETS_PER_CALL):
        packets = np.arange(first, min(first + _PACKETS_PER_CALL, packet_count), dtype=np.int64)
        _evaluate_packets(blocks, packets, model, out, *workspace)
    flattened = [array.reshape(*array.shape[:-2], packet_count * WIDTH) for array in out[:-1]]
    return Innovations(*[*flattened, information.sum(axis=-1)])
