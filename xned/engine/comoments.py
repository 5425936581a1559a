"""Weighted means and centred sums of products of each slice, with a numerically stable merge."""

from typing import NamedTuple

import numpy as np

from xned.engine.compiling import Floats, as_readonly_floats, compile_loop
from xned.engine.table import Table
from xned.engine.threads import run_jobs, split_range


class Comoments(NamedTuple):
    """The moments of the coordinates, the covariates and the values, in that order."""

    weight: Floats  # (slices, groups)
    mean: Floats  # (slices, groups, columns)
    products: Floats  # (slices, groups, columns, columns), about the mean


@compile_loop
def _accumulate_comoments(sites: Floats, values: Floats, weights: Floats, deviation: Floats, out: Comoments) -> None:
    value_column = len(sites)
    for slice_index in range(values.shape[0]):
        for group in range(values.shape[1]):
            total, mean, products = 0.0, out.mean[slice_index, group], out.products[slice_index, group]
            for row in range(values.shape[2]):
                weight = weights[slice_index, group, row]
                if weight > 0:  # Welford's update
                    fraction = weight / (total + weight)
                    for a in range(value_column + 1):
                        value = values[slice_index, group, row] if a == value_column else sites[a, group, row]
                        deviation[a] = value - mean[a]
                        mean[a] += fraction * deviation[a]
                        for b in range(a + 1):
                            products[a, b] += fraction * total * deviation[a] * deviation[b]
                    total += weight
            out.weight[slice_index, group] = total


def compute_comoments(table: Table) -> Comoments:
    slices, groups, rows = table.shape
    sites = as_readonly_floats(np.concatenate([*table.coordinates, *table.covariates]))
    count = len(sites) + 1
    out = Comoments(*(np.zeros((slices, groups, *[count] * power)) for power in range(3)))

    def accumulate_slices(slice_range: slice) -> None:
        subset = table.select_slices(slice_range)
        weights = as_readonly_floats(
            np.where(subset.compute_valid_mask(), subset.weights[0] if subset.weights else 1.0, 0.0)
        )
        values = as_readonly_floats(subset.values[0]) if subset.values else weights
        _accumulate_comoments(
            sites, values, weights, np.empty(count), Comoments(*(field[slice_range] for field in out))
        )

    run_jobs(accumulate_slices, split_range(slices, (1 << 17) // (groups * rows + 1)))
    return out._replace(products=out.products + np.tril(out.products, -1).swapaxes(2, 3))


def compute_unweighted_comoments(table: Table) -> Comoments:
    """Compute the moments with a weight of one for each usable observation."""
    return compute_comoments(table._replace(weights=tuple(np.sign(weights) for weights in table.weights)))


def merge_comoments(*summaries: Comoments) -> Comoments:
    weight, mean, products = summaries[0]
    for summary in summaries[1:]:
        fraction = (summary.weight / np.maximum(weight + summary.weight, 1e-300))[..., None]
        deviation = summary.mean - mean
        between = (fraction * weight[..., None] * deviation)[..., None] * deviation[..., None, :]
        products = products + summary.products + between
        weight, mean = weight + summary.weight, mean + fraction * deviation
    return Comoments(weight, mean, products)


def get_sums_of_squares(sums: Comoments) -> Floats:
    """Return the weight, then the sum of squares of each coordinate and covariate, as (outputs, slices, groups)."""
    return np.concatenate([sums.weight[None], np.einsum("sgaa->asg", sums.products)[:-1]])


def compute_covariate_slopes(sums: Comoments, covariates: int) -> Floats:
    """Return the covariates' slopes in each slice's least-squares plane, as (covariates, slices, groups)."""
    squares = np.einsum("sgaa->sga", sums.products)[..., :-1]
    varying = squares > 1e-24 * sums.weight[..., None] * sums.mean[..., :-1] ** 2
    scale = np.where(varying, 1 / np.sqrt(np.where(varying, squares, 1.0)), 0.0)
    correlation = sums.products[..., :-1, :-1] * scale[..., None] * scale[..., None, :]
    coordinates = np.arange(scale.shape[-1] - covariates)
    correlation[..., coordinates, coordinates] += 1e-10  # attributes any collinear part to the covariate
    inverse = np.linalg.pinv(correlation, 1e-13, hermitian=True)
    slopes = np.einsum("sgab,sgb->sga", inverse, sums.products[..., :-1, -1] * scale) * scale
    return np.moveaxis(slopes[..., -covariates:], -1, 0)
