"""Realizations of a zero-mean Gaussian field with a given `CovarianceModel`.

Each component is simulated in its own metric. Its distinct sites are put in a random order. The first ones are drawn
jointly, and each later one conditionally on its nearest predecessors (Vecchia's approximation).
"""

import functools
import operator
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import spsolve_triangular
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from xned.covariance.model import Component, CovarianceModel
from xned.engine.compiling import Floats, Integers
from xned.engine.covariance import compute_correlations
from xned.engine.likelihood.innovations import QuadraticModel, compute_innovations, pack_blocks
from xned.engine.threads import raise_if_cancelled, split_range

MAX_EXACT_SITE_COUNT = 2000  # the Cholesky factorization then takes about 0.1 s

_JOINT_SITE_COUNT = 512  # of a larger sample; these carry the long lags
_NEIGHBOR_COUNT = 30  # reproduces correlations to about 0.01
_CANDIDATE_COUNT = 40  # nearest sites in a tree, of which at least `_NEIGHBOR_COUNT` usually precede the site
_TREE_GROWTH = 1.25  # ratio of the sizes of successive search trees
_BATCH_SITE_COUNT = 2048  # bounds the workspace, and the response time to a KeyboardInterrupt
_JITTER = 1e-9  # of the sill: keeps the matrices of smooth families positive definite
_RESOLUTION = 2.0**-30  # in ranges: coordinates are rounded to it, so that their unit affects no order or tie


def _draw_noise(generators: Sequence[np.random.Generator], site_count: int, count: int) -> Floats:
    return np.hstack([generator.standard_normal((site_count, count)) for generator in generators])


def _order_distinct_sites(component: Component, points: Floats) -> tuple[Floats, Integers]:
    """Return the distinct sites in ranges, as (sites, axes) in a fixed random order, and the index of each point."""
    scaled = component.scaling_matrix @ (points - points.min(axis=1, keepdims=True)) / component.range
    scaled = np.rint(scaled / _RESOLUTION) * _RESOLUTION
    order = np.lexsort(scaled[::-1])
    is_new_site = np.append(True, np.diff(scaled[:, order]).any(axis=0))
    ranks = np.random.default_rng(0).permutation(np.count_nonzero(is_new_site))
    site_indices, sites = np.empty_like(order), np.empty((len(ranks), len(scaled)))
    site_indices[order] = ranks[np.cumsum(is_new_site) - 1]
    sites[site_indices] = scaled.T
    return sites, site_indices


def _iterate_neighbor_blocks(sites: Floats, start: int) -> Iterator[Integers]:
    """Yield batches of rows, each with leading padding of -1, the nearest predecessors of a site, and that site."""
    while start < len(sites):
        stop = min(int(start * _TREE_GROWTH), len(sites))
        tree = KDTree(sites[:stop], balanced_tree=False)
        for batch in split_range(stop - start, _BATCH_SITE_COUNT):
            raise_if_cancelled()
            indices = np.arange(start + batch.start, start + batch.stop)[:, None]
            nearest = tree.query(sites[indices[:, 0]], _CANDIDATE_COUNT)[1]
            columns = np.argsort(nearest >= indices, axis=1, kind="stable")[:, :_NEIGHBOR_COUNT]
            nearest = np.take_along_axis(nearest, columns, axis=1)
            yield np.hstack([np.where(nearest < indices, nearest, -1)[:, ::-1], indices])
        start = stop


def _build_whitening_matrix(component: Component, sites: Floats, blocks: Integers) -> sparse.csr_array:
    """Return the rows that map a field of unit variance to the independent innovations of the sites of `blocks`."""
    axes = np.arange(sites.shape[1], dtype=float)
    model = QuadraticModel(
        np.array([component.family], float),
        np.array([component.shape], float),
        np.column_stack([axes, axes]),
        np.ones((1, len(axes) + 1)),
        _JITTER,
        np.empty((0, 1, len(axes) + 1)),
        np.empty(0),
    )
    ones = np.broadcast_to(1.0, len(sites))
    weights = compute_innovations(pack_blocks(sites.T, ones[None], ones, blocks), model, with_weights=True).weights
    is_site = blocks >= 0
    row_starts = np.append(0, np.cumsum(is_site.sum(axis=1)))
    return sparse.csr_array((weights.T[: len(blocks)][is_site], blocks[is_site], row_starts), (len(blocks), len(sites)))


def _simulate_component(
    component: Component, points: Floats, count: int, generators: Sequence[np.random.Generator]
) -> Floats:
    """Return the fields as (points, fields). They are built in that array, at one point of each site."""
    sites, site_indices = _order_distinct_sites(component, points)
    site_rows = np.empty(len(sites), np.int64)
    site_rows[site_indices] = np.arange(len(site_indices))
    joint_count = len(sites) if len(sites) <= MAX_EXACT_SITE_COUNT else _JOINT_SITE_COUNT
    matrix = compute_correlations(cdist(sites[:joint_count], sites[:joint_count]), component.family, component.shape)
    matrix.flat[:: joint_count + 1] += _JITTER
    values = np.zeros((len(site_indices), count * len(generators)))
    values[site_rows[:joint_count]] = linalg.cholesky(matrix, lower=True) @ _draw_noise(generators, joint_count, count)
    for blocks in _iterate_neighbor_blocks(sites, joint_count):
        batch, whitening = slice(blocks[0, -1], blocks[-1, -1] + 1), _build_whitening_matrix(component, sites, blocks)
        by_row = sparse.csr_array(
            (whitening.data, site_rows[whitening.indices], whitening.indptr), (len(blocks), len(values))
        )
        innovations = _draw_noise(generators, len(blocks), count) - by_row @ values  # the batch is still zero
        values[site_rows[batch]] = spsolve_triangular(whitening[:, batch], innovations)
    if len(sites) < len(values):
        for batch in split_range(len(values), _BATCH_SITE_COUNT):
            values[batch] = values[site_rows[site_indices[batch]]]
    values *= np.sqrt(component.sill)
    return values


def simulate_fields(
    model: CovarianceModel,
    points: Floats,
    count: int,
    rng: np.random.Generator | Sequence[np.random.Generator],
    with_nugget: bool = False,
) -> Floats:
    """Draw `count` fields from each generator in `rng`, as (fields, points), whatever the order of the points.

    `model` has scalar arrays, and `points` is (axes, points) of finite engine coordinates.
    """
    generators = [rng] if isinstance(rng, np.random.Generator) else rng
    terms = (_simulate_component(c, points, count, generators) for c in model.components if c.sill > 0 and points.size)
    if (fields := next(terms, None)) is None:
        fields = np.zeros((points.shape[1], count * len(generators)))
    fields = functools.reduce(operator.iadd, terms, fields)
    if with_nugget and model.nugget > 0:
        order = np.lexsort(points[::-1].astype(np.float32) if model.components[0].metric.sphere else points[::-1])
        for batch in split_range(len(fields), _BATCH_SITE_COUNT):
            fields[order[batch]] += np.sqrt(model.nugget) * _draw_noise(generators, batch.stop - batch.start, count)
    return fields.T
