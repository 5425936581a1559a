"""Moran's I, with normal and permutation inference."""

import functools
import warnings
from dataclasses import replace

import numpy as np
import xarray as xr
from scipy import sparse, special

from xned.chunked.gather import apply_to_slices
from xned.chunked.row_order import sort_rows
from xned.diagnostics.pair_counts import estimate_min_pair_count
from xned.diagnostics.patterns import center_values, map_gap_patterns
from xned.diagnostics.sample import (
    build_diagnostic_dataset,
    check_distinct_sites,
    check_name_conflicts,
    compute_default_metric,
    list_index_names,
    summarize_slices,
)
from xned.diagnostics.sites import compute_neighbor_distances
from xned.engine.compiling import Floats, Integers
from xned.engine.diagnostics.permutations import compute_permuted_forms
from xned.engine.metric import TIE_TOLERANCE, Metric
from xned.engine.search.pairs import build_unmerged_index, find_neighbor_links
from xned.engine.table import Table
from xned.errors import InputError, XnedWarning
from xned.labelled.aliases import DimsLike, LengthsLike, VariablesLike
from xned.labelled.directions import check_not_direction
from xned.labelled.numbers import read_integer_option
from xned.labelled.observations import read_observations
from xned.labelled.results import attach_unit
from xned.labelled.settings import with_default_settings
from xned.labelled.units import Unit

MAX_LINKS = 50_000_000  # for each slice
MAX_PERMUTATIONS = 10_000_000
MAX_DRAWS = 20_000_000_000  # for each slice
MAX_LINK_EVALUATIONS = 2 * 10**12  # permutations times links, over the slices in memory or in one chunk

_LONG_NAMES = {
    "statistic": "Moran's I",
    "expected": "Moran's I expected under independence",
    "stderr": "standard deviation of Moran's I under independence",
    "z": "z score",
    "pvalue": "two-sided p-value",
    "pvalue_normal": "two-sided p-value of the z score",
    "isolated": "number of sites without a neighbour",
}


@with_default_settings
def moran(
    data: xr.DataArray,
    on: VariablesLike,
    *,
    neighbors: int = 8,
    bandwidth: LengthsLike | None = None,
    permutations: int = 999,
    seed: int = 0,
    dim: DimsLike | None = None,
    sphere: bool | None = None,
) -> xr.Dataset:
    """Test whether neighbouring observations are similar, by Moran's I with row-standardised weights.

    Parameters
    ----------
    on : str, DataArray, or a list of them
        The sites. Every dimension that they do not span is kept, and each of its slices has its own gaps.
    neighbors : int
        Each site's neighbours are this many of the nearest valid others, and any that tie with the last.
    bandwidth : length or mapping, optional
        Instead, its neighbours are all within this distance. Sites that have none cause a warning.
    permutations : int
        The number of random permutations for ``pvalue``. With 0 it comes from the normal approximation.
    seed : int
        The random seed of the permutations.
    dim, sphere
        As for `regress`.

    Returns
    -------
    Dataset
        ``statistic``; its ``expected`` value, ``stderr`` and ``z`` for independent normal data; the two-sided
        ``pvalue`` and ``pvalue_normal``; and the number of ``isolated`` sites. Constant data give NaN.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xned
    >>> wave = xr.DataArray(np.sin(np.arange(100) / 5), coords={"x": np.arange(100)})
    >>> float(wave.ned.moran("x", neighbors=2).pvalue)
    0.002
    """
    check_not_direction(data, "moran")
    observations = read_observations(data, on, dim=dim, sphere=sphere)
    check_name_conflicts(list_index_names(data, observations.batch_dims), *_LONG_NAMES)
    space, table, neighbor_count = (
        observations.space,
        observations.table,
        read_integer_option(neighbors, "neighbors", 1),
    )
    if bandwidth is None and neighbor_count >= observations.row_count - 1:
        raise InputError(
            f"neighbors={neighbor_count} links each of the {observations.row_count} observations to all others, which "
            "makes Moran's I a constant. Give fewer."
        )
    permutations = read_integer_option(permutations, "permutations", 0, MAX_PERMUTATIONS)
    if (draw_count := permutations * observations.row_count) > MAX_DRAWS:
        raise InputError(
            f"permutations={permutations:,} of {observations.row_count:,} observations are {draw_count:,} draws, "
            f"over the limit of {MAX_DRAWS:,}. Give fewer, or 0 for the normal approximation."
        )
    block_function = functools.partial(
        _compute_block,
        metric=compute_default_metric(observations)
        if bandwidth is None
        else space.build_metric(space.read_lengths(bandwidth, "bandwidth")),
        neighbor_count=neighbor_count if bandwidth is None else 0,
        permutations=permutations,
        seed=read_integer_option(seed, "seed", 0),
    )
    row_count = table.compute_valid_mask().sum(observations.sample_dims)
    is_testable = check_distinct_sites(observations, summarize_slices(observations), row_count)
    observations = replace(observations, table=table._replace(values=(table.values[0].where(is_testable),)))
    outputs = apply_to_slices(observations.build_blocks(), block_function, len(_LONG_NAMES))
    variables = {
        name: attach_unit(xr.Variable(observations.block_dims, outputs[index, ...]), Unit(), long_name)
        for index, (name, long_name) in enumerate(_LONG_NAMES.items())
    }
    variables["isolated"] = variables["isolated"].astype(np.int64)
    return build_diagnostic_dataset("moran", data, variables, permutations=permutations)


def _compute_block(sample: Table, metric: Metric, neighbor_count: int, permutations: int, seed: int) -> Floats:
    """Return (outputs, slices, groups). With a `neighbor_count` of 0, neighbours lie within unit distance."""
    out = np.full((len(_LONG_NAMES), *sample.shape[:2]), np.nan)
    out[-1] = 0

    def process_pattern(slice_indices: Integers, group: int, table: Table) -> None:
        row_count = table.shape[2]
        values, links = _find_links(table, metric, neighbor_count)
        # The block's other slices are assumed to have as many links, so that the first one raises.
        if (evaluation_count := permutations * len(links) * out[0].size) > MAX_LINK_EVALUATIONS:
            raise InputError(
                f"permutations={permutations:,} of {len(links):,} links in {out[0].size:,} slices take "
                f"{evaluation_count:.1e} evaluations, over the limit of {MAX_LINK_EVALUATIONS:.0e}. Give fewer "
                "permutations or neighbors, or permutations=0 for the normal approximation."
            )
        degrees = np.bincount(links[:, 0], minlength=row_count)
        out[-1, slice_indices, group] = np.count_nonzero(degrees == 0)
        if len(links):
            out[:-1, slice_indices, group] = _compute_statistics(values, links, degrees, permutations, seed)

    map_gap_patterns(sample, process_pattern, 3)
    if out[-1].any():
        message = f"Up to {out[-1].max():.0f} sites are isolated: they have no neighbour within the bandwidth."
        warnings.warn(f"{message} See `isolated`; widen the bandwidth, or give neighbors.", XnedWarning, stacklevel=3)
    return out


def _find_links(table: Table, metric: Metric, neighbor_count: int) -> tuple[Floats, np.ndarray]:
    """Return the values as (slices, sites), and rows of (site, neighbour), independently of the row order."""
    row_count = table.shape[2]
    min_link_count: float = row_count * min(neighbor_count, row_count - 1)
    if not neighbor_count and row_count**2 > MAX_LINKS:
        min_link_count = 2 * estimate_min_pair_count(table.select_slices(slice(1)), metric, 1.0)
    if min_link_count <= MAX_LINKS:
        index = build_unmerged_index(sort_rows(table, metric.sphere), metric)
        points = index.tree.points
        radii = compute_neighbor_distances(points, metric, neighbor_count) if neighbor_count else np.ones(row_count)
        if (links := find_neighbor_links(index, metric, radii**2 * (1 + TIE_TOLERANCE), MAX_LINKS)) is not None:
            return index.values, links
    raise InputError(
        f"The neighbourhoods of {row_count:,} observations hold more than {MAX_LINKS:,} links. Give a smaller "
        "bandwidth or fewer neighbors, and average any observations that share a site."
    )


def _compute_statistics(values: Floats, links: np.ndarray, degrees: Integers, permutations: int, seed: int) -> Floats:
    """Return all outputs but `isolated` for (slices, sites) `values`. n, s0, s1 and s2 are as in Cliff and Ord."""
    n, s0, weights = len(degrees), np.count_nonzero(degrees), 1 / degrees[links[:, 0]]
    sources, targets = links.T
    upper_indices = np.minimum(sources, targets), np.maximum(sources, targets)
    upper_weights = sparse.csr_array((weights, upper_indices), shape=(n, n))
    s1, s2 = (upper_weights.data**2).sum(), (((degrees > 0) + np.bincount(targets, weights, n)) ** 2).sum()
    expected = -1 / (n - 1)
    variance = (n * n * s1 - n * s2 + 3 * s0 * s0) / ((n * n - 1.0) * s0 * s0) - expected**2
    stderr = np.sqrt(variance) if variance > 1e-9 * expected**2 else np.nan

    values = center_values(values)
    norms = np.linalg.norm(values, axis=1, keepdims=True)
    values *= np.sqrt(n / s0) / np.where(norms > 0, norms, np.nan)
    statistic = np.einsum("sn,ns->s", values, upper_weights @ values.T)
    z_score = (statistic - expected) / stderr
    normal_pvalue = 2 * special.ndtr(-np.abs(z_score))
    pvalue = normal_pvalue.copy()
    for index in np.flatnonzero(np.isfinite(z_score)) if permutations else ():
        # The seed depends on the data: otherwise all slices share one Monte Carlo error, which biases the test level.
        seeds = seed, abs(round(statistic[index] * 1e6))
        permuted = compute_permuted_forms(np.sort(values[index]), upper_weights, permutations, seeds)
        differences = permuted - statistic[index]
        tail_count = min(np.count_nonzero(differences >= -1e-12), np.count_nonzero(differences <= 1e-12))
        pvalue[index] = min(2 * (tail_count + 1) / (permutations + 1), 1)
    return np.stack(np.broadcast_arrays(statistic, expected, stderr, z_score, pvalue, normal_pvalue))
