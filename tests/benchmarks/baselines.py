"""Optimised NumPy and SciPy implementations of the benchmark jobs.

They are about as fast as the fastest exact packages, so speed is reported relative to them. They have no guards.
Points are (n, 2) arrays in the unit square.
"""

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist


def make_sample(n, seed=0):
    """Uniform points with a smooth signal and noise."""
    rng = np.random.default_rng(seed)
    points = rng.random((n, 2))
    signal = np.sin(6 * points[:, 0]) * np.cos(4 * points[:, 1])
    return points, signal + 0.3 * rng.standard_normal(n)


def make_cell_centres(side):
    """Targets on a square grid, x varying fastest."""
    axis = (np.arange(side) + 0.5) / side
    return np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)


def _argsort_by_strip(points, height=0.01):
    return np.lexsort((points[:, 0], (points[:, 1] / height).astype(int)))


def fit_within_radius(points, values, targets, radius):
    """Epanechnikov local linear fit within a radius."""
    order = _argsort_by_strip(points, radius)
    points, z = points[order], values[order]
    tree = cKDTree(points, balanced_tree=False, compact_nodes=False, leafsize=32)
    centre = points.mean(0)
    x, y = (points - centre).T
    columns = np.c_[np.ones(len(z)), z, x, y, x * x, x * y, y * y, x * z, y * z]
    out = np.empty(len(targets))
    for start in range(0, len(targets), 2000):
        block = targets[start : start + 2000]
        pairs = cKDTree(block).sparse_distance_matrix(tree, radius, output_type="ndarray")
        weight = 1 - (pairs["v"] / radius) ** 2
        sums = coo_array((weight, (pairs["i"], pairs["j"])), shape=(len(block), len(z))) @ columns
        _, mz, mx, my, xx, xy, yy, xz, yz = (sums / sums[:, :1]).T
        xx, xy, yy, xz, yz = xx - mx * mx, xy - mx * my, yy - my * my, xz - mx * mz, yz - my * mz
        dx, dy = (block - centre - np.c_[mx, my]).T
        slope_term = (yy * xz - xy * yz) * dx + (xx * yz - xy * xz) * dy
        out[start : start + 2000] = mz + slope_term / (xx * yy - xy * xy)
    return out


def _solve_tricube_intercept(cubed_distance, design):
    weight = 1 - cubed_distance / cubed_distance[:, -1:]
    normal = (design[:, :3] * (weight * weight * weight)[:, None]) @ design.transpose(0, 2, 1)
    return np.linalg.solve(normal[..., :3], normal[..., 3:])[:, 0, 0]


def _build_design(x, y, z, index, block):
    return np.stack([np.ones(index.shape), x[index] - block[:, :1], y[index] - block[:, 1:], z[index]], 1)


def fit_nearest_neighbors(points, values, targets, k):
    """Tricube local linear fit on the k nearest points."""
    from pykdtree.kdtree import KDTree

    order = _argsort_by_strip(points)
    points, z = points[order], values[order]
    x, y = points.T.copy()
    tree, target_order, out = KDTree(points), _argsort_by_strip(targets), np.empty(len(targets))
    for start in range(0, len(targets), 1000):
        rows = target_order[start : start + 1000]
        d, index = tree.query(targets[rows], k)
        out[rows] = _solve_tricube_intercept(d * d * d, _build_design(x, y, z, index.astype(np.intp), targets[rows]))
    return out


def fit_cube(points, values, side, radius, degree):
    """Epanechnikov fit of (station, time) values with gaps; side is a multiple of 5."""
    targets = make_cell_centres(side)
    pairs = cKDTree(targets).sparse_distance_matrix(cKDTree(points), radius, output_type="ndarray")
    weights = csr_array((1 - (pairs["v"] / radius) ** 2, (pairs["i"], pairs["j"])), shape=(len(targets), len(points)))
    is_valid = values == values
    filled, mask, steps = np.where(is_valid, values, 0), is_valid.astype(float), values.shape[1]
    out = np.empty((len(targets), steps))
    tiles = np.arange(side**2).reshape(side // 5, 5, side // 5, 5).transpose(0, 2, 1, 3)
    for tile in tiles.reshape(-1, 25):
        w = weights[tile]
        neighbor_indices = np.unique(w.indices)
        w = w[:, neighbor_indices].toarray()
        if degree == 0:
            out[tile] = (w @ filled[neighbor_indices]) / (w @ mask[neighbor_indices])
            continue
        dx, dy = points[neighbor_indices, 0] - targets[tile, :1], points[neighbor_indices, 1] - targets[tile, 1:]
        terms = np.concatenate([w, w * dx, w * dy, w * dx * dx, w * dx * dy, w * dy * dy])
        n, x, y, xx, xy, yy = (terms @ mask[neighbor_indices]).reshape(6, -1, steps)
        z, xz, yz = (terms[:75] @ filled[neighbor_indices]).reshape(3, -1, steps)
        c0, c1, c2 = xx * yy - xy * xy, xy * y - x * yy, x * xy - xx * y
        out[tile] = (c0 * z + c1 * xz + c2 * yz) / (c0 * n + c1 * x + c2 * y)
    return out


def fit_series(values, radius):
    """Epanechnikov mean along the first axis of evenly spaced (time, cell) values with gaps."""
    steps, is_valid = np.arange(len(values)), values == values
    weights = (1 - ((steps[:, None] - steps) / radius) ** 2).clip(0)
    return (weights @ np.where(is_valid, values, 0)) / (weights @ is_valid.astype(float))


def compute_leave_one_out_errors(points, values, counts):
    """Mean squared leave-one-out error of `fit_nearest_neighbors` at each of the ascending counts."""
    tree, (x, y), total = cKDTree(points), points.T.copy(), np.zeros(len(counts))
    for start in range(0, len(values), 100):
        block, observed = points[start : start + 100], values[start : start + 100]
        d, index = tree.query(block, counts[-1] + 1)
        cubed, design = (d * d * d)[:, 1:], _build_design(x, y, values, index[:, 1:], block)
        for j, k in enumerate(counts):
            total[j] += ((_solve_tricube_intercept(cubed[:, :k], design[..., :k]) - observed) ** 2).sum()
    return total / len(values)


def compute_variogram(points, values, cutoff, bins=15):
    """Semivariance in equal bins."""
    size = int(1.5 / cutoff * bins) + 2
    squares, count = np.zeros(size), np.zeros(size)
    for distance, difference in (_iterate_tree_pairs if cutoff < 0.1 else _iterate_all_pairs)(points, values, cutoff):
        bin_indices = (distance * (bins / cutoff)).astype(np.intp)
        squares += np.bincount(bin_indices, difference**2, size)
        count += np.bincount(bin_indices, minlength=size)
    return squares[:bins] / count[:bins] / 2


def _iterate_tree_pairs(points, values, cutoff):
    order = _argsort_by_strip(points, cutoff)
    (x, y), z = points[order].T.copy(), values[order]
    pairs = cKDTree(points[order]).query_pairs(cutoff, output_type="ndarray")
    for start in range(0, len(pairs), 50_000):
        i, j = pairs[start : start + 50_000].T
        yield np.sqrt((x[i] - x[j]) ** 2 + (y[i] - y[j]) ** 2), z[i] - z[j]


def _iterate_all_pairs(points, values, cutoff):
    order = np.argsort(points[:, 0])
    points, z = points[order], values[order]
    for start in range(0, len(z), 16):
        rows = slice(start, start + 16)
        columns = slice(start, np.searchsorted(points[:, 0], points[rows, 0].max() + cutoff, "right"))
        distance = cdist(points[rows], points[columns])
        distance[np.tril_indices(len(distance))] = 1.5
        yield distance.ravel(), (z[rows, None] - z[columns]).ravel()


def compute_conley_stderr(lon, lat, values, cutoff_km, earth_km=6371.0088):
    """Conley standard error of the mean, uniform kernel."""
    lon, lat = np.radians(lon), np.radians(lat)
    tree = cKDTree(np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    chord = 2 * np.sin(cutoff_km / earth_km / 2)
    return np.sqrt(tree.count_neighbors(tree, chord, weights=values - values.mean())) / len(values)


def compute_moran(points, values, k=8, permutations=999):
    """Moran's I, then its value under each permutation."""
    order = _argsort_by_strip(points)
    points, z, n = points[order], values[order] - values.mean(), len(values)
    index = cKDTree(points).query(points, k + 1)[1][:, 1:].ravel().astype("i4")
    weights = csr_array((np.full(k * n, 1 / k), index, np.arange(0, k * n + 1, k, dtype="i4")))
    rng, out = np.random.default_rng(0), []
    for _ in range(permutations + 1):
        out.append(z @ (weights @ z))
        rng.shuffle(z)
    return np.array(out) / (z @ z)


def fit_curves(curves, values, new_curves):
    """Epanechnikov regression on curves, with up to 100 neighbours chosen by leave-one-out."""
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=101, algorithm="brute").fit(curves)
    d, index = search.kneighbors()
    d2, z = d * d, values[index]

    def sum_cumulatively(a):
        return np.cumsum(a, 1)[:, :-1]

    fitted = (sum_cumulatively(z) * d2[:, 1:] - sum_cumulatively(z * d2)) / (
        np.arange(1, 101) * d2[:, 1:] - sum_cumulatively(d2)
    )
    k = np.nanargmin(((fitted - values[:, None]) ** 2).mean(0)) + 1
    d, index = search.kneighbors(new_curves, k + 1)
    weight = 1 - (d / d[:, -1:]) ** 2
    return (weight * values[index]).sum(1) / weight.sum(1)
